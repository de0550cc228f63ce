"""What an attacker who knows every other row computes from a synthetic file, for each target."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import combinations

import numpy as np

from synthwright.audit.targets import EncodedUnits
from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.table import Table
from synthwright.evaluation.context import subsample_indices
from synthwright.evaluation.encoding import COORDINATE_SPAN, EncodedSample

_MAX_PAIRS = 300
_MAX_ROWS_PER_TARGET = 6
_NEIGHBOR_COUNT = _TAIL_COUNT = 5
_NEAR_FRACTION = 0.25  # Of the gap between a target's number and the nearest other real number.


class FeatureBlock(Enum):
    """Features of one kind. All but the last two are counts, one for each column or pair."""

    VALUES = auto()  # Rows with the target's exact value.
    NEAR_VALUES = auto()  # Rows with a number that is far closer to the target's than any real one.
    ONE_WAY = auto()  # Rows in the target's bin.
    TWO_WAY = auto()
    DISTANCES = auto()  # To the nearest synthetic rows.
    TAILS = auto()  # The mean of the most extreme synthetic numbers, on the target's side.


COUNT_BLOCKS = (
    FeatureBlock.VALUES,
    FeatureBlock.NEAR_VALUES,
    FeatureBlock.ONE_WAY,
    FeatureBlock.TWO_WAY,
)

type Features = dict[FeatureBlock, Floats]
"""Arrays whose last two axes are the target and the feature."""


class FeatureExtractor:
    """Computes the features of the units `targets`.

    `is_used` has the shape (column count, row count), and marks the cells that the attack uses.
    """

    def __init__(
        self, units: EncodedUnits, targets: Sequence[int], is_used: Mask, rng: np.random.Generator
    ) -> None:
        self._units, self._encoder = units, units.encoder
        rarity = units.surprisals.sum(axis=0)
        all_rows = [units.find_rows(target) for target in targets]
        # Of a large unit, the rows with the most used cells, and then the rarest.
        row_groups = [
            rows[np.lexsort((-rarity[rows], -is_used[:, rows].sum(axis=0)))][:_MAX_ROWS_PER_TARGET]
            for rows in all_rows
        ]
        row_indices = np.concatenate(row_groups)
        self._starts = np.cumsum([0, *map(len, row_groups[:-1])])
        self._rows, self._is_used = units.rows.take(row_indices), is_used[:, row_indices]
        pairs = np.array(list(combinations(range(len(is_used)), 2)), np.int64).reshape(-1, 2)
        self._pairs = pairs[subsample_indices(len(pairs), _MAX_PAIRS, rng)]
        self._windows = {
            int(column): _compute_windows(units.table, self._encoder.names[column], row_indices)
            for column in np.flatnonzero(~self._encoder.is_category)
        }
        self._row_counts = np.array(list(map(len, all_rows)))
        own_counts = [self._count_rows(units.rows.take(rows)) for rows in all_rows]
        self._own_counts = {
            block: np.array([counts[block][index] for index, counts in enumerate(own_counts)])
            for block in COUNT_BLOCKS
        }

    def extract_features(self, table: Table, is_training: Mask, is_included: Mask) -> Features:
        """The features of the synthetic `table`.

        `is_training` marks the real rows, and `is_included` the targets, that the recipe was given.
        Each count is scaled to the other training rows and reduced by theirs. It therefore depends
        on its target's inclusion through `table` alone.
        """
        synthetic = self._encoder.encode(table, None)
        synthetic_counts = self._count_rows(synthetic)
        training_counts = self._count_rows(self._units.rows.take(is_training))
        scale = (is_training.sum() - is_included * self._row_counts) / max(len(table), 1)
        features = {
            block: synthetic_counts[block] * scale[:, None]
            - (training_counts[block] - is_included[:, None] * self._own_counts[block])
            for block in COUNT_BLOCKS
        }
        return features | {
            FeatureBlock.DISTANCES: self._measure_distances(synthetic),
            FeatureBlock.TAILS: self._measure_tails(table),
        }

    def _sum_by_target(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=1).T

    def _count_rows(self, sample: EncodedSample) -> Features:
        rows, is_used = self._rows, self._is_used
        near_counts = np.zeros(is_used.shape)
        for column, (low, high, _) in self._windows.items():
            numbers = np.sort(sample.table.get_numbers(self._encoder.names[column]))
            near_counts[column] = np.searchsorted(numbers, high) - np.searchsorted(numbers, low)
        first, second = self._pairs.T

        def encode_pairs(bins: Ints) -> Ints:
            return np.asarray(bins[first] * self._encoder.bin_counts[second, None] + bins[second])

        pair_counts = _count_equal_codes(encode_pairs(sample.bins), encode_pairs(rows.bins))
        counts = {
            FeatureBlock.VALUES: is_used * _count_equal_codes(sample.values, rows.values),
            FeatureBlock.NEAR_VALUES: is_used * near_counts,
            FeatureBlock.ONE_WAY: is_used * _count_equal_codes(sample.bins, rows.bins),
            FeatureBlock.TWO_WAY: (is_used[first] & is_used[second]) * pair_counts,
        }
        return {block: self._sum_by_target(values) for block, values in counts.items()}

    def _measure_distances(self, synthetic: EncodedSample) -> Floats:
        """The nearest distance, its inverse, the mean of several, and the most equal cells."""
        shape = (len(self._rows), len(synthetic))
        distances, equal_counts = np.zeros(shape, np.int32), np.zeros(shape, np.int16)
        for column, is_category in enumerate(self._encoder.is_category):
            is_used = self._is_used[column, :, None]
            is_equal = self._rows.values[column, :, None] == synthetic.values[column]
            equal_counts += is_equal & is_used
            if is_category:
                distances += (~is_equal & is_used) * np.int16(COORDINATE_SPAN)
            else:
                gaps = np.abs(
                    self._rows.coordinates[column, :, None] - synthetic.coordinates[column]
                )
                distances += np.minimum(gaps, COORDINATE_SPAN) * is_used
        count = min(_NEIGHBOR_COUNT, len(synthetic))
        nearest = np.partition(distances, count - 1, axis=1)[:, :count] / COORDINATE_SPAN
        minima = nearest.min(axis=1)
        return self._sum_by_target(
            np.array([minima, 1 / (minima + 0.1), nearest.mean(axis=1), equal_counts.max(axis=1)])
        )

    def _measure_tails(self, table: Table) -> Floats:
        tails = np.zeros(self._is_used.shape)
        for column, (_, _, is_upper) in self._windows.items():
            numbers = table.get_numbers(self._encoder.names[column])
            if len(numbers := np.sort(numbers[np.isfinite(numbers)])):
                lower, upper = numbers[:_TAIL_COUNT].mean(), numbers[-_TAIL_COUNT:].mean()
                tails[column] = np.where(is_upper, upper, -lower)
        return self._sum_by_target(tails * self._is_used).sum(axis=1, keepdims=True)


def _count_equal_codes(codes: Ints, target_codes: Ints) -> Floats:
    """For each row of the two arrays, how often each of `target_codes` occurs in `codes`."""
    counts = np.zeros(target_codes.shape)
    for index, targets in enumerate(target_codes):
        counts[index] = np.bincount(codes[index], minlength=int(targets.max()) + 1)[targets]
    return counts


def _compute_windows(table: Table, name: str, row_indices: Ints) -> tuple[Floats, Floats, Mask]:
    """The bounds of the near values of each of `row_indices`, and whether it is above the median.

    The bounds of a blank are NaN, and contain nothing.
    """
    numbers = table.get_numbers(name)
    targets, numbers = numbers[row_indices], numbers[np.isfinite(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) < 2:
        return targets, targets, np.ones(len(targets), bool)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    radii = _NEAR_FRACTION * np.interp(targets, distinct, np.minimum(gaps[:-1], gaps[1:]))
    return targets - radii, targets + radii, targets >= np.median(numbers)

"""Errors of a private model that may be published, since they are measured with noise.

Each error is the sum over cells of |the sum of the real rows' contributions - a public target|.
A contribution is clipped to a public bound, so a row changes an error by at most that bound. The
same holds for a mean or maximum of errors. Cells, targets and bounds come from a synthetic sample.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.expression import parse_expression
from synthwright.core.guarantee import NoisyScore, ScoreKind
from synthwright.core.rare_levels import POOLED_LABEL, POOLED_NUMBER
from synthwright.core.table import Table, encode_levels
from synthwright.privacy.budget import PrivacyBudget
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.schemas.use_cases import Analysis, CrossTable, Statistic, UseCase

FIXED_POINT_SCALE = 2**20
_MAX_LEVELS, _MAX_USE_CASE_LEVELS, _BIN_COUNT = 20, 500, 10
_MAX_PAIRS = 300
_MIN_BOUND_FACTOR = 5  # Times the mean contribution, since a sample's weights may all be equal.
_NORMAL_QUANTILE = 1.96
_SCORED_STATISTICS = ("mean", "share", "total", "count")


@dataclass(frozen=True)
class ScaledError:
    """The error `distance / scale`. A row changes `distance` by at most 1. `scale` is public."""

    distance: float
    scale: float


def is_scored(analysis: Analysis) -> bool:
    """Whether `measure_noisy_scores` measures `analysis`."""
    is_sum = isinstance(analysis, Statistic) and analysis.statistic in _SCORED_STATISTICS
    return is_sum or isinstance(analysis, CrossTable)


def list_pooled_labels(column: Column) -> list[str]:
    """The labels that can stand for the levels of `column` that are too rare to be released."""
    if column.kind is not ColumnType.CATEGORY or column.levels is not None:
        return []
    return [column.pool_rare_as] if column.pool_rare_as else [POOLED_LABEL, POOLED_NUMBER]


def measure_noisy_scores(
    comparison: ModelComparison, use_cases: Sequence[UseCase], budget: PrivacyBudget
) -> tuple[NoisyScore, ...]:
    """The general errors of `comparison` and those of `use_cases`, at a total cost of `budget`."""
    errors = dict(comparison.iterate_errors(use_cases))
    distances = np.rint([error.distance * FIXED_POINT_SCALE for error in errors.values()])
    # Rounding, of the distance and of its floating-point sums, adds less than 2.
    sensitivity = math.sqrt(len(errors)) * (budget.rows_per_unit * FIXED_POINT_SCALE + 2)
    noisy_distances, noise_scale = PrivateSession(budget).add_gaussian_noise(
        distances.astype(np.int64), sensitivity, budget.rho
    )
    return tuple(
        NoisyScore(
            kind,
            max(int(distance), 0) / FIXED_POINT_SCALE / error.scale,
            _NORMAL_QUANTILE * noise_scale / FIXED_POINT_SCALE / error.scale,
            index,
        )
        for ((kind, index), error), distance in zip(errors.items(), noisy_distances, strict=True)
    )


class ModelComparison:
    """Compares the confidential table `real` with a large `sample` of the model.

    `row_count` and `weight_total` are the noisy ones of `real`.
    """

    def __init__(
        self, real: Table, sample: Table, row_count: int, weight_total: float | None
    ) -> None:
        self._tables, self._sample_factor = (real, sample), row_count / len(sample)
        weights = sample.get_weights()
        self._weights: tuple[Floats, Floats] | None = None
        if weights is not None and weight_total and weights.sum() > 0:
            mean_weight = weight_total / row_count
            self._weights = real.get_weights_or_ones(), weights * mean_weight / weights.mean()
        self._encode_column = cache(self._compute_codes)

    def iterate_errors(
        self, use_cases: Sequence[UseCase]
    ) -> Iterator[tuple[tuple[ScoreKind, int | None], ScaledError]]:
        """Each exact error, under its kind and the index of its use case."""
        # A sample's weights are scaled to their total, so their values depend on its size.
        columns = self._tables[1].columns
        names = [c.name for c in columns if c.role is not Role.WEIGHT] or [columns[0].name]
        yield (ScoreKind.ONE_WAY, None), _combine([self._compare_counts([n]) for n in names], max)
        if pairs := list(combinations(names, 2)):
            order = np.random.default_rng(0).permutation(len(pairs))[:_MAX_PAIRS]
            errors = [self._compare_counts(pairs[index]) for index in order]
            yield (ScoreKind.TWO_WAY, None), _combine(errors, max)
            yield (ScoreKind.TWO_WAY_MEAN, None), _combine(errors, np.mean)
        for index, use_case in enumerate(use_cases):
            for kind, analyses in (
                (ScoreKind.TABLES, use_case.tables),
                (ScoreKind.STATISTICS, use_case.statistics),
            ):
                errors = [self._compare_analysis(use_case, a) for a in analyses if is_scored(a)]
                if errors and all(error.scale > 0 for error in errors):
                    yield (kind, index), _combine(errors, max)

    def _compare_counts(self, names: Sequence[str]) -> ScaledError:
        real_cells, sample_cells, cell_count = self._compute_cells(names, _MAX_LEVELS)
        targets = np.bincount(sample_cells, minlength=cell_count) * self._sample_factor
        distance = np.abs(np.bincount(real_cells, minlength=cell_count) - targets).sum()
        return ScaledError(float(distance), 2 * len(sample_cells) * self._sample_factor)

    def _compare_analysis(self, use_case: UseCase, analysis: Statistic | CrossTable) -> ScaledError:
        is_table = isinstance(analysis, CrossTable)
        names = analysis.columns if isinstance(analysis, CrossTable) else analysis.by
        *cells, cell_count = self._compute_cells(names, _MAX_USE_CASE_LEVELS)
        values, weights = [], []
        for index, table in enumerate(self._tables):
            numbers: Floats = np.ones(len(table))
            if isinstance(analysis, Statistic):
                numbers = parse_expression(analysis.of).evaluate_numbers(table)
            is_counted = ~np.isnan(numbers)
            if use_case.where:
                is_counted &= parse_expression(use_case.where).evaluate_filter(table)
            values.append(np.where(is_counted, numbers, 0))
            weights.append(is_counted * (self._weights[index] if self._weights else 1.0))
        totals = np.bincount(cells[1], weights[1] * values[1], cell_count)
        if isinstance(analysis, Statistic) and analysis.statistic in ("mean", "share"):
            sizes = np.bincount(cells[1], weights[1], cell_count)
            means = np.divide(totals, sizes, out=np.zeros(cell_count), where=sizes > 0)
            values = [each - means[codes] for each, codes in zip(values, cells, strict=True)]
        real, sample = (each * weight for each, weight in zip(values, weights, strict=True))
        bound = float(np.abs(sample).max()) or 1.0
        if self._weights:
            bound = max(bound, _MIN_BOUND_FACTOR * float(np.abs(sample).mean()))
        contributions = np.rint(np.nan_to_num(real / bound).clip(-1, 1) * FIXED_POINT_SCALE)
        real_sums = np.bincount(cells[0], contributions, cell_count) / FIXED_POINT_SCALE
        targets = np.bincount(cells[1], sample, cell_count) * self._sample_factor / bound
        scale = (2 if is_table else 1) * np.abs(totals).sum() * self._sample_factor / bound
        return ScaledError(float(np.abs(real_sums - targets).sum()), float(scale))

    def _compute_cells(self, names: Sequence[str], max_levels: int) -> tuple[Ints, Ints, int]:
        """The cell of each real and each sampled row, and the number of cells.

        The cells are those that the sample has, and a last one for all other real rows.
        """
        real, sample = (np.zeros(len(table), np.int64) for table in self._tables)
        for name in names:
            real_codes, sample_codes, code_count = self._encode_column(name, max_levels)
            real, sample = real * code_count + real_codes, sample * code_count + sample_codes
        sample, keys = pd.factorize(sample)
        real = pd.Index(keys).get_indexer(real)
        return np.where(real < 0, len(keys), real), sample, len(keys) + 1

    def _compute_codes(self, name: str, max_levels: int) -> tuple[Ints, Ints, int]:
        """Code the sample's commonest levels of `name`, or its deciles, in both tables."""
        sample, codes = self._tables[1], []
        if sample.get_column(name).kind is ColumnType.CATEGORY:
            pooled_labels = list_pooled_labels(sample.get_column(name))
            counts = sample.frame[name].value_counts().drop(pooled_labels, errors="ignore")
            levels = counts.index[counts > 0][: max_levels - 1].tolist()
            codes = [encode_levels(table, name, levels) for table in self._tables]
            return codes[0].astype(np.int16), codes[1].astype(np.int16), len(levels) + 1
        present = pd.Series(sample.get_numbers(name)).dropna()
        deciles = present.quantile(np.arange(1, _BIN_COUNT) / _BIN_COUNT, interpolation="lower")
        edges = deciles.dropna().unique()
        for numbers in (table.get_numbers(name) for table in self._tables):
            bins = np.where(np.isnan(numbers), len(edges) + 1, np.searchsorted(edges, numbers))
            codes.append(bins.astype(np.int16))
        return codes[0], codes[1], len(edges) + 2


def _combine(errors: Sequence[ScaledError], reduce: Callable[[list[float]], float]) -> ScaledError:
    """The maximum or mean of `errors`, on their least scale, which keeps the sensitivity at 1."""
    scale = min(error.scale for error in errors)
    return ScaledError(reduce([error.distance * scale / error.scale for error in errors]), scale)

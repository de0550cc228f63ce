"""Encodes columns as compact integers, with codebooks fitted to the real rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.spill import allocate_array, release_pages, spill_array
from synthwright.core.table import Table

MAX_LABEL_BINS = 30  # Less frequent labels are pooled in one bin.
MAX_NUMBER_BINS = 16  # A column with more distinct numbers is binned at its deciles.
COORDINATE_SPAN = 255  # Numbers map to 0..255, and their missing codes lie further apart than this.
_MISSING_LABEL = "\0blank"


@dataclass(frozen=True, repr=False, eq=False)
class EncodedSample:
    """A table in three encodings. Each array has the shape (column count, row count)."""

    table: Table
    values: Ints  # Codes that are equal if and only if the table's values are.
    bins: Ints  # Coarse bins, for contingency tables and models.
    coordinates: Ints  # For distance computations.
    weights: Floats | None
    clusters: Ints | None = None  # From 0, where the sampling noise is that of whole clusters.

    def __len__(self) -> int:
        return len(self.table)

    def take(self, selection: Ints | Mask) -> EncodedSample:
        row_indices = (
            np.flatnonzero(selection) if selection.dtype == bool else np.asarray(selection, int)
        )
        values, bins, coordinates = (
            take_rows(codes, row_indices) for codes in (self.values, self.bins, self.coordinates)
        )
        weights = None if self.weights is None else self.weights[row_indices]
        clusters = None if self.clusters is None else self.clusters[row_indices]
        table = self.table.take(row_indices)
        return EncodedSample(table, values, bins, coordinates, weights, clusters)

    def view_rows(self, rows: slice) -> EncodedSample:
        """The consecutive `rows`, which share their memory with this sample."""
        values, bins, coordinates = (c[:, rows] for c in (self.values, self.bins, self.coordinates))
        weights = None if self.weights is None else self.weights[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        table = self.table.view_rows(rows)
        return EncodedSample(table, values, bins, coordinates, weights, clusters)

    @cached_property
    def cluster_order(self) -> Ints:
        """The row indices, sorted by `clusters`."""
        assert self.clusters is not None
        return np.argsort(self.clusters, kind="stable")

    def get_weights_or_ones(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights


def take_rows(codes: Ints, row_indices: Ints) -> Ints:
    """The table rows `row_indices` of `codes`, of shape (column count, row count), spilled."""
    selected = allocate_array((len(codes), len(row_indices)), codes.dtype)
    for column, column_codes in enumerate(codes):
        selected[column] = column_codes[row_indices]
        release_pages()
    return selected


@dataclass(frozen=True, repr=False, eq=False)
class _FactorizedColumn:
    """A column's distinct labels and numbers. `codes` indexes the labels, then the numbers."""

    labels: pd.Index  # Categories or missing codes, and `_MISSING_LABEL`.
    numbers: Floats
    codes: Ints

    @classmethod
    def from_table(cls, table: Table, name: str) -> _FactorizedColumn:
        if table.get_column(name).kind is ColumnType.CATEGORY:
            labels, codes = _factorize_labels(table.frame[name].array, len(table))
            return cls(labels, np.empty(0), codes)
        labels, missing_codes = _factorize_labels(table.missing.get(name), len(table))
        codes, numbers = pd.factorize(table.get_numbers(name))
        is_missing = codes < 0
        codes += len(labels)
        np.copyto(codes, missing_codes, where=is_missing)
        return cls(labels, numbers, codes)


def _factorize_labels(column: pd.Categorical | None, row_count: int) -> tuple[pd.Index, Ints]:
    if column is None:
        return pd.Index([_MISSING_LABEL], dtype=object), np.zeros(row_count, np.int32)
    labels = pd.Index([_MISSING_LABEL, *column.categories], dtype=object)
    return labels, column.codes.astype(np.int32) + 1


class ColumnCodebook:
    """The encodings of one column. A value absent from `real` gets a code after the real codes."""

    def __init__(self, real: Table, name: str) -> None:
        self.name = name
        self.is_category = real.get_column(name).kind is ColumnType.CATEGORY
        factorized = _FactorizedColumn.from_table(real, name)
        counts = np.bincount(
            factorized.codes, minlength=len(factorized.labels) + len(factorized.numbers)
        )
        label_counts, number_counts = np.split(counts, [len(factorized.labels)])
        frequency_order = np.argsort(-label_counts, kind="stable")[: np.count_nonzero(label_counts)]
        self.labels = factorized.labels[frequency_order]
        ascending = np.argsort(factorized.numbers)
        self._numbers = pd.Index(spill_array(factorized.numbers[ascending]), copy=False)
        self._edges = _compute_bin_edges(factorized.numbers[ascending], number_counts[ascending])
        self._coordinates = _compute_coordinates(
            factorized.numbers[ascending], number_counts[ascending]
        )
        self.label_bin_count = min(len(self.labels), MAX_LABEL_BINS) + 1
        self.bin_count = self.label_bin_count + (0 if self.is_category else len(self._edges) + 1)

    def encode(self, table: Table) -> tuple[Ints, Ints, Ints]:
        """The value codes, bins and coordinates of this column in `table`."""
        factorized = _FactorizedColumn.from_table(table, self.name)
        label_indices = self.labels.get_indexer(factorized.labels)
        number_indices = self._numbers.get_indexer(factorized.numbers)
        values = np.concatenate(
            [label_indices, np.where(number_indices < 0, -1, number_indices + len(self.labels))]
        )
        is_new = values < 0
        values[is_new] = len(self.labels) + len(self._numbers) + np.arange(is_new.sum())
        label_indices = np.where(label_indices < 0, len(self.labels), label_indices)
        bins = np.concatenate([
            np.minimum(label_indices, self.label_bin_count - 1),
            self.label_bin_count + np.searchsorted(self._edges, factorized.numbers),
        ])  # fmt: skip
        coordinates = np.concatenate(
            [
                self._compute_label_coordinates(label_indices),
                self._compute_number_coordinates(factorized.numbers),
            ]
        )
        return (
            values.astype(np.int32)[factorized.codes],
            bins.astype(np.uint8)[factorized.codes],
            coordinates.astype(np.int16)[factorized.codes],
        )

    def _compute_label_coordinates(self, label_indices: Ints) -> Ints:
        if self.is_category:
            return np.asarray(label_indices % np.iinfo(np.int16).max)
        return np.asarray((np.minimum(label_indices, MAX_LABEL_BINS) + 2) * COORDINATE_SPAN)

    def _compute_number_coordinates(self, numbers: Floats) -> Floats:
        if not len(self._numbers):
            return np.zeros(len(numbers))
        return np.rint(COORDINATE_SPAN * np.interp(numbers, self._numbers, self._coordinates))


def _compute_bin_edges(numbers: Floats, counts: Ints) -> Floats:
    """The upper edges of all bins but the last. A point mass, such as zero, has its own bin."""
    if len(numbers) <= MAX_NUMBER_BINS:
        return numbers[:-1] / 2 + numbers[1:] / 2
    is_point_mass = counts >= counts.sum() / 10
    point_masses, cumulative_counts = numbers[is_point_mass], np.cumsum(counts[~is_point_mass])
    quantile_count = max(3, 10 - len(point_masses))
    quantiles = numbers[~is_point_mass][
        np.searchsorted(
            cumulative_counts, cumulative_counts[-1] * np.arange(1, quantile_count) / quantile_count
        )
    ]
    return np.unique(np.concatenate([quantiles, point_masses, np.nextafter(point_masses, -np.inf)]))


def _compute_coordinates(numbers: Floats, counts: Ints) -> Floats:
    """The mean of each number's scaled rank and scaled winsorized value, from 0 to 1.

    The value alone would compress most of a skewed column into a narrow range. The rank alone would
    put a perturbed zero far from its point mass, so each count is capped at 2% of the rows.
    """
    if len(numbers) < 2:
        return np.zeros(len(numbers))
    capped_counts = np.minimum(counts, counts.sum() / 50)
    rank = np.cumsum(capped_counts) - capped_counts / 2
    ends = np.searchsorted(np.cumsum(capped_counts), capped_counts.sum() * np.array([0.005, 0.995]))
    winsorized = np.clip(numbers, *numbers[ends])
    return (_scale_to_unit_interval(rank) + _scale_to_unit_interval(winsorized)) / 2


def _scale_to_unit_interval(ascending: Floats) -> Floats:
    return np.asarray((ascending - ascending[0]) / ((ascending[-1] - ascending[0]) or 1))


class TableEncoder:
    """Encodes tables with one `ColumnCodebook` for each column of `real`."""

    def __init__(self, real: Table) -> None:
        self.names = real.names
        self.codebooks = tuple(ColumnCodebook(real, name) for name in real.names)
        self.bin_counts = np.array([codebook.bin_count for codebook in self.codebooks])
        self.is_category = np.array([codebook.is_category for codebook in self.codebooks], bool)

    def get_indices(self, names: tuple[str, ...]) -> Ints:
        return np.array([self.names.index(name) for name in names], dtype=np.int64)

    def get_names(self, columns: Ints) -> tuple[str, ...]:
        return tuple(self.names[column] for column in columns)

    def encode(
        self, table: Table, weights: Floats | None, clusters: Ints | None = None
    ) -> EncodedSample:
        shape = (len(self.codebooks), len(table))
        values, bins = allocate_array(shape, np.int32), allocate_array(shape, np.uint8)
        coordinates = allocate_array(shape, np.int16)
        for j, codebook in enumerate(self.codebooks):
            values[j], bins[j], coordinates[j] = codebook.encode(table)
        return EncodedSample(table, values, bins, coordinates, weights, clusters)

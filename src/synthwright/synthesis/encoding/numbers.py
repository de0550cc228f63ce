"""Numeric encoding of numbers and dates: missing codes first, then ascending bins."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.binary_search import count_cuts_below
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.jit import compile_kernel
from synthwright.core.spill import spill_array
from synthwright.core.unit_counts import count_units, count_units_per_code
from synthwright.synthesis.encoding.base import BLANK, CODE_DTYPE, ColumnEncoder, EncodedColumn
from synthwright.synthesis.encoding.categories import encode_common_levels, to_categorical
from synthwright.synthesis.encoding.quantization import QuantizationGrid
from synthwright.synthesis.encoding.rare_value_perturbation import RareValuePerturber

TARGET_BIN_COUNT = 256
MAX_SINGLETON_BINS = 1024  # Common values get one bin each, since they are often codes.


class NumericEncoder(ColumnEncoder):
    """`values` are the sorted distinct training numbers; `ranks` is each row's index in them."""

    def __init__(
        self, column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
    ) -> None:
        self.missing_codes, codes = _encode_missing_codes(column, missing, unit_ids, len(numbers))
        self.unordered_count = len(self.missing_codes) + 1
        is_observed = ~np.isnan(numbers)
        observed_unit_ids = None if unit_ids is None else unit_ids[is_observed]
        ranks, self.values = pd.factorize(numbers[is_observed], sort=True)
        unit_counts = count_units_per_code(ranks, len(self.values), observed_unit_ids)
        is_common = (unit_counts >= MIN_UNITS) | np.isin(
            self.values, _parse_numbers(column, column.public)
        )
        unit_count = count_units(unit_ids, is_observed)
        if unit_count < MIN_UNITS and not is_common.all():
            self.warning = f"{column.name} is blank throughout: under {MIN_UNITS} units have it."
            is_observed[:], numbers = False, np.full(len(numbers), np.nan)
            self.values, ranks, is_common = self.values[:0], ranks[:0], is_common[:0]

        counts = np.bincount(ranks, minlength=len(self.values))
        bins = _assign_bins(
            counts,
            _select_singleton_bins(counts, is_common),
            max(MIN_UNITS, len(ranks) // TARGET_BIN_COUNT),
        )
        bin_starts = np.flatnonzero(np.diff(bins, prepend=-1))
        self._edges = (self.values[bin_starts[1:] - 1] + self.values[bin_starts[1:]]) / 2
        self.size = self.unordered_count + len(bin_starts)
        codes[is_observed] = self.unordered_count + bins[ranks]
        self.ranks = spill_array(np.full(len(numbers), -1, np.int32))
        self.ranks[is_observed] = ranks
        self.values = spill_array(self.values)
        self.unit_counts = spill_array(unit_counts[: len(self.values)])  # For each of `values`.
        self.is_common = is_common  # For each of `values`.
        self.training = EncodedColumn(self, spill_array(codes), spill_array(numbers))

        self.grid = QuantizationGrid.from_values(column, self.values)
        self._perturber = RareValuePerturber(
            self.values, counts, self.unit_counts, is_common, ranks, observed_unit_ids, self.grid
        )
        self.safe_range = self._perturber.safe_range
        self.column = _drop_rare_labels(column, self.missing_codes, self.values[is_common])

    def restrict_donors(self, rows: slice) -> Self:
        encoder = super().restrict_donors(rows)
        encoder.ranks = self.ranks[rows]
        return encoder

    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        encoded = self.training.take(row_indices)
        assert encoded.numbers is not None
        rare_indices, numbers = self._perturber.draw_replacements(self.ranks[row_indices], rng)
        encoded.numbers[rare_indices] = numbers
        encoded.codes[rare_indices] = self._encode_numbers(numbers)
        return encoded

    def from_numbers(self, numbers: Floats, encoded_missing: Ints | None = None) -> EncodedColumn:
        """Round `numbers` to the grid and encode them. A NaN takes its `encoded_missing` code."""
        return self._encode(self.grid.round_to_grid(numbers), encoded_missing)

    def is_open(self, numbers: Floats) -> Mask:
        """Whether each of `numbers` avoids the days and hours in which the column has no values."""
        return np.ones(len(numbers), np.bool_)

    def decode(self, encoded: EncodedColumn) -> tuple[pd.Series, pd.Categorical | None]:
        assert encoded.numbers is not None
        values = self.column.from_numbers(encoded.numbers)
        if not self.missing_codes:
            return values, None
        encoded_missing = np.where(encoded.codes < self.unordered_count, encoded.codes, BLANK)
        return values, to_categorical(encoded_missing, self.missing_codes)

    def _encode(self, numbers: Floats, encoded_missing: Ints | None = None) -> EncodedColumn:
        fallback_codes = BLANK if encoded_missing is None else encoded_missing
        codes = np.where(np.isnan(numbers), fallback_codes, self._encode_numbers(numbers))
        return EncodedColumn(self, codes.astype(CODE_DTYPE), numbers)

    def _encode_numbers(self, numbers: Floats) -> Ints:
        # A number that equals an edge belongs to the bin below it.
        return self.unordered_count + count_cuts_below(np.nextafter(self._edges, np.inf), numbers)


def _encode_missing_codes(
    column: Column, missing: pd.Categorical | None, unit_ids: Ints | None, row_count: int
) -> tuple[tuple[str, ...], Ints]:
    if missing is None:
        return (), np.zeros(row_count, CODE_DTYPE)
    missing_codes, codes = encode_common_levels(missing, unit_ids, column.public)
    codes[codes > len(missing_codes)] = BLANK  # A rare missing code is a rare value too.
    return missing_codes, codes


def _select_singleton_bins(counts: Ints, is_common: Mask) -> Mask:
    if is_common.sum() <= MAX_SINGLETON_BINS:
        return is_common
    return np.asarray(is_common & (counts >= counts.sum() / TARGET_BIN_COUNT))


@compile_kernel
def _assign_bins(counts: Ints, is_singleton: Mask, rows_per_bin: int) -> Ints:
    """Return each distinct value's bin. Fewer than `MIN_UNITS` rows join an adjacent bin."""
    bins = np.empty(len(counts), np.int64)
    bin_index, bin_row_count, is_closed = 0, 0, False
    for value in range(len(counts)):
        precedes_singleton = (
            not is_singleton[value] and value + 1 < len(counts) and is_singleton[value + 1]
        )
        if bin_row_count >= MIN_UNITS and (
            is_singleton[value] or (is_closed and not precedes_singleton)
        ):
            bin_index, bin_row_count, is_closed = bin_index + 1, 0, False
        bins[value] = bin_index
        bin_row_count += counts[value]
        is_closed = is_closed or is_singleton[value] or bin_row_count >= rows_per_bin
    return bins


def _parse_numbers(column: Column, texts: tuple[str, ...]) -> Floats:
    if not texts:
        return np.empty(0)
    series = pd.Series(texts)
    if column.kind is ColumnType.DATE:
        return column.to_numbers(pd.to_datetime(series, errors="coerce", format="ISO8601"))
    return column.to_numbers(pd.to_numeric(series, errors="coerce"))


def _drop_rare_labels(
    column: Column, missing_codes: tuple[str, ...], common_values: Floats
) -> Column:
    labelled = tuple(column.value_labels)
    is_common = np.isin(_parse_numbers(column, labelled), common_values)
    labels = {
        value: column.value_labels[value]
        for value, is_releasable in zip(labelled, is_common, strict=True)
        if is_releasable or value in missing_codes
    }
    return replace(column, value_labels=labels, missing_codes=missing_codes)

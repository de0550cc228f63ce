"""Tests whether rows with equal keys also agree on other columns, as one person's rows do.

Agreement is Cohen's kappa over pairs of rows. Its baseline rate comes from rows with the adjacent
key value, so that a smooth or nested relation, such as that of a date to its month, does not count.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.column_semantics import find_person_attributes
from synthwright.core.parallel import select_mapper
from synthwright.core.spill import iterate_chunks, spill_array
from synthwright.core.string_array import DictionaryArray, count_codes
from synthwright.core.table import Table

BLANK = -1
_SAMPLE_SIZE = 10_000
_MAX_PAIRS = 2000
_MIN_PAIRS = 400
_MIN_KAPPA = 0.8
_MIN_EXPECTED_DISAGREEMENTS = 5
_MAX_SHARED_KAPPA = 0.6
_MIN_UNEXPLAINED_FRACTION = 0.5  # With less, the adjacent value predicts the column.


class FactorizedTable:
    """A table's columns as integer codes in value order. Missing values and codes are `BLANK`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        map_names = select_mapper(len(table))
        self.codes = dict(zip(table.names, map_names(self._encode, table.names), strict=True))
        self.attributes = find_person_attributes(table)

    def _encode(self, name: str) -> Ints:
        column = self.table.get_column(name)
        if column.kind is not ColumnType.CATEGORY:
            ranks = _rank_values(self.table.get_numbers(name))
            return spill_array(ranks.astype(np.min_scalar_type(-ranks.max(initial=0) - 2)))
        text = DictionaryArray.from_categorical(self.table.frame[name].array)
        is_code = text.isin(column.missing_codes)
        return (
            spill_array(np.where(text.broadcast_to_rows(is_code, True), BLANK, text.codes))
            if is_code.any()
            else text.codes
        )

    @cached_property
    def counts(self) -> dict[str, Ints]:
        """By column, the number of rows with each code."""
        return {name: spill_array(count_codes(codes)) for name, codes in self.codes.items()}

    @cached_property
    def distinct_counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(counts)) for name, counts in self.counts.items()}

    @cached_property
    def _numbers(self) -> dict[str, Floats]:
        """Views of the numeric columns, since a lookup in a data frame is slow."""
        names = (c.name for c in self.table.columns if c.kind is ColumnType.NUMBER)
        return {name: self.table.get_numbers(name) for name in names}

    def is_informative(self, name: str, row_indices: Ints) -> Mask:
        """Return which of `row_indices` have a non-missing, non-zero value in column `name`."""
        is_present = self.codes[name][row_indices] != BLANK
        if self.table.get_column(name).kind is not ColumnType.NUMBER:
            return np.asarray(is_present)
        return np.asarray(is_present & (self._numbers[name][row_indices] != 0))

    def combine_columns(self, names: tuple[str, ...], key: Ints | None = None) -> Ints:
        """Factorize the value combinations of the columns `names`, with `BLANK` as a level.

        If `key` is passed, the result refines it: `key` is the last sort key, and the result is
        `BLANK` wherever `key` is.
        """
        parts = [*(self.codes[name] for name in names), *([] if key is None else [key])]
        combined = combine_codes(parts, len(self.table))
        if key is not None:
            combined[key == BLANK] = BLANK
        return combined


def combine_codes(parts: Iterable[Ints], row_count: int) -> Ints:
    """The dense rank of each row's combination of the codes in `parts`."""
    combined: Ints = np.zeros(row_count, np.int64)
    for codes in parts:
        radix = int(codes.max(initial=0)) + 2
        if combined.max(initial=0) >= 2**62 // radix:
            combined = _rank_values(combined)
            if combined.max() + 1 == len(combined):
                return combined  # All rows differ, so later columns cannot change their order.
        combined *= radix
        combined += codes
        combined += 1
    return _rank_values(combined)


def _rank_values(values: Ints | Floats) -> Ints:
    """The dense rank of each of `values`, or `BLANK` for NaN."""
    if (ranks := _rank_close_integers(values)) is not None:
        return ranks
    # Sorting is faster than hashing where few values repeat.
    if 2 * len(pd.unique(values[:_SAMPLE_SIZE])) < _SAMPLE_SIZE:
        return np.asarray(pd.factorize(values, sort=True)[0])
    order, ranks, rank = np.argsort(values), np.empty(len(values), np.int64), 0
    for chunk in iterate_chunks(len(values)):
        ordered = values[order[chunk]]
        previous = np.append(values[order[max(chunk.start - 1, 0)]], ordered[:-1])
        chunk_ranks = rank + np.cumsum(ordered != previous)
        ranks[order[chunk]], rank = np.where(np.isnan(ordered), BLANK, chunk_ranks), chunk_ranks[-1]
    return ranks


def _rank_close_integers(values: Ints | Floats) -> Ints | None:
    """Rank `values` by a lookup table. None unless they are integers in a range that it covers."""
    if len(values) < _SAMPLE_SIZE:
        return None
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not high - low < len(values):
        return None
    is_used, ranks = np.zeros(int(high - low) + 2, bool), np.empty(len(values), np.int64)
    for chunk in iterate_chunks(len(values)):
        if values.dtype.kind == "f" and (np.floor(values[chunk]) < values[chunk]).any():
            return None
        ranks[chunk] = np.fmax(values[chunk] - low, BLANK)  # NaN is `BLANK`, the last entry.
        is_used[ranks[chunk]] = True
    lookup = np.append(np.cumsum(is_used[:-1]) - 1, BLANK)
    for chunk in iterate_chunks(len(values)):
        ranks[chunk] = lookup[ranks[chunk]]
    return ranks


def find_first_rows(codes: Ints) -> Ints:
    """Return the index of each code's first row in `codes`, or `BLANK` for an unused code."""
    first_rows = np.full(int(codes.max(initial=BLANK)) + 2, BLANK)
    for chunk in iterate_chunks(len(codes)):
        new_rows = np.flatnonzero(first_rows[codes[chunk]] == BLANK)[::-1] + chunk.start
        first_rows[codes[new_rows]] = new_rows
        if len(first_rows) < chunk.stop - chunk.start and (first_rows[:-1] != BLANK).all():
            break
    return first_rows[:-1]  # `BLANK` rows were written to the last entry.


@dataclass(frozen=True, repr=False)
class KeyEvidence:
    """The agreement of the other columns among rows with the same value of a candidate key."""

    determined: tuple[str, ...] = ()  # The columns that such rows agree on.
    related: tuple[str, ...] = ()  # Those that they agree on above the baseline, by kappa.
    has_person_attributes: bool = False  # Sex or birth date is among `determined`.
    is_shared: bool = False  # Sex, birth date or age differs among such rows.


def assess_key(encoded: FactorizedTable, key: Ints, key_names: tuple[str, ...]) -> KeyEvidence:
    """Measure agreement within the groups of `key`, which is made of the columns `key_names`."""
    row_indices, same_rows, adjacent_rows = _sample_pairs(key)
    if not len(row_indices):
        return KeyEvidence()
    group_count = len(np.unique(key[row_indices]))
    names = [name for name in encoded.codes if name not in key_names]
    pairs = np.stack(
        [row_indices, same_rows, adjacent_rows, np.roll(same_rows, len(row_indices) // 3)]
    )
    codes = np.array([encoded.codes[name][pairs] for name in names]).reshape(-1, *pairs.shape)
    is_complete = (codes[:, :1] != BLANK) & (codes[:, 1:] != BLANK)
    agreement_counts = np.sum(is_complete & (codes[:, :1] == codes[:, 1:]), axis=2)
    pair_counts = is_complete.sum(axis=2)
    same_rates, adjacent_rates, shuffled_rates = np.where(
        pair_counts, agreement_counts / pair_counts.clip(1), 1
    ).T
    # Ids are often issued in a file sorted by sex.
    baseline_rates = np.where(
        np.isin(names, encoded.attributes.sex),
        shuffled_rates,
        np.maximum(adjacent_rates, shuffled_rates),
    )
    trial_counts = pair_counts[:, 0] * min(2 * group_count / len(row_indices), 1)
    is_testable = trial_counts * (1 - baseline_rates) >= _MIN_EXPECTED_DISAGREEMENTS
    is_testable &= 1 - baseline_rates >= _MIN_UNEXPLAINED_FRACTION * (1 - shuffled_rates)
    kappas, z_scores = {}, {}
    for index in np.flatnonzero(is_testable):
        rate_difference, baseline_rate = (
            same_rates[index] - baseline_rates[index],
            baseline_rates[index],
        )
        kappas[names[index]] = rate_difference / (1 - baseline_rate)
        z_scores[names[index]] = rate_difference / np.sqrt(
            (baseline_rate * (1 - baseline_rate) + 0.01) / trial_counts[index]
        )

    def get_best_kappa(names: tuple[str, ...]) -> float:
        return max((kappas[name] for name in names if name in kappas), default=np.nan)

    attributes = encoded.attributes
    sex_kappa, birth_kappa = get_best_kappa(attributes.sex), get_best_kappa(attributes.birth)
    is_shared = sex_kappa < _MAX_SHARED_KAPPA or birth_kappa < _MAX_SHARED_KAPPA
    determined = tuple(name for name in kappas if kappas[name] >= _MIN_KAPPA)
    has_varying_time = bool(set(attributes.time) - {*determined, *key_names})
    for name in set(attributes.age) - set(key_names):
        ages = encoded.table.get_numbers(name)
        within_differences, between_differences = (
            np.abs(ages[row_indices] - ages[other]) for other in (same_rows, adjacent_rows)
        )
        if not has_varying_time:
            is_shared |= bool(np.mean(within_differences > 1) > 1 - _MAX_SHARED_KAPPA)
        elif np.isnan([sex_kappa, birth_kappa]).all():
            is_shared |= bool(
                np.nansum(within_differences) > _MAX_SHARED_KAPPA * np.nansum(between_differences)
            )
    return KeyEvidence(
        determined,
        tuple(sorted((n for n in kappas if z_scores[n] > 5), key=lambda n: -kappas[n])),
        not is_shared and (sex_kappa >= _MIN_KAPPA or birth_kappa >= _MIN_KAPPA),
        bool(is_shared),
    )


def _sample_pairs(key: Ints) -> tuple[Ints, Ints, Ints]:
    """Sample row indices, each with the first rows that have the same and the adjacent `key`.

    Repeated values get about equal weight, so that no sentinel or point mass dominates the result.
    """
    first_rows = find_first_rows(key)
    last_rows = len(key) - 1 - find_first_rows(key[::-1])
    is_present = first_rows != BLANK
    row_indices = last_rows[is_present & (last_rows != first_rows)]
    rng = np.random.default_rng(0)
    if len(row_indices) > _MAX_PAIRS:
        row_indices = rng.choice(row_indices, _MAX_PAIRS, replace=False)
    elif 0 < len(row_indices) < _MIN_PAIRS:
        extra_rows = rng.choice(len(key), min(len(key), 20 * _MIN_PAIRS), replace=False)
        extra_rows = extra_rows[
            (key[extra_rows] != BLANK) & (first_rows[key[extra_rows]] != extra_rows)
        ]
        extra_keys = key[extra_rows].astype(np.min_scalar_type(len(first_rows)))  # A radix sort.
        order = np.argsort(extra_keys, kind="stable")
        extra_rows, counts = extra_rows[order], np.bincount(extra_keys)
        rank = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        row_indices = np.union1d(row_indices, extra_rows[rank < _MIN_PAIRS // len(row_indices)])
    row_indices = rng.permutation(row_indices)
    adjacent = first_rows.copy()
    adjacent[is_present] = np.roll(first_rows[is_present], -1)
    return row_indices, first_rows[key[row_indices]], adjacent[key[row_indices]]

"""A column's bins, and the sets of bins between which the search looks for empty cells."""

import string
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.binary_search import count_cuts_below
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.string_array import format_number
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units, count_units_per_code, count_units_per_level
from synthwright.gold.relations.base import MIN_EVIDENCE

MAX_LABEL_BINS = 2048
MAX_PREFIX_LENGTH = 4
MIN_CODE_LEVELS = 8  # Fewer levels are not searched for a hierarchy.
MAX_CUTS = 128
UNITS_PER_CUT = 20
MAX_CODE_VALUES = 32  # Each common value of a number with at most this many is a state.
MIN_POINT_MASS_FRACTION = 0.02
MIN_MODE_FRACTION = 0.2
_SMALLEST_STEP_EXPONENT = -10
_DIGITS = frozenset(string.digits)


class State(NamedTuple):
    """The bins from `start` up to, not including, `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, repr=False, eq=False)
class Binning:
    """Bin 0 is the blank, and the common missing codes follow.

    In a category, the remaining bins are labels, and prefixes that stand for their other labels.
    In a number or date, they are the intervals between `cuts`, from bin `first_ordered`.
    """

    column: Column
    label_bins: Mapping[str, int]
    prefix_bins: Mapping[str, int]  # The empty prefix matches any label.
    cuts: Floats
    first_ordered: int
    states: tuple[State, ...]
    is_releasable: Mask  # For each bin, whether it has a value that synthesis may draw.

    @property
    def size(self) -> int:
        return len(self.is_releasable)

    def assign_bins(self, table: Table) -> Ints:
        """Return the bin of each row of `table`."""
        values = table.frame[self.column.name]
        is_category = self.column.kind is ColumnType.CATEGORY
        labels = values.array if is_category else table.missing.get(self.column.name)
        bins = np.zeros(len(table), np.uint16)
        if labels is not None:
            bins = self.bin_labels(labels.categories)[labels.codes.astype(np.int64) + 1]
        return bins if is_category else self.bin_numbers(self.column.to_numbers(values), bins)

    def bin_labels(self, labels: Sequence[str]) -> Ints:
        """Return the bin of a blank, then the bin of each of `labels` or missing codes."""
        return np.array([0, *map(self._find_label_bin, labels)], np.uint16)

    def bin_numbers(self, numbers: Floats, missing_bins: Ints) -> Ints:
        """Return the bin of each of `numbers`, or its entry in `missing_bins` if it is NaN."""
        bins = count_cuts_below(self.cuts, numbers) + np.uint16(self.first_ordered)
        return np.asarray(bins + (missing_bins - bins) * np.isnan(numbers))  # It has no branch.

    def describe_bins(self, start: int, end: int) -> str:
        """Return a condition for a state, or for any range of ordered bins."""
        for state in self.states:
            if (state.start, state.end) == (start, end):
                return state.text
        bounds = [
            _describe_cut(self.column, self.cuts[index - self.first_ordered - 1], operators)
            for index, operators in ((start, (">=", ">")), (end, ("<", "<=")))
            if self.first_ordered < index < self.size
        ]
        return " and ".join(bounds) or f"{self.column.name} is present"

    def _find_label_bin(self, label: str) -> int:
        if label in self.label_bins:
            return self.label_bins[label]
        # The pooled label stands for labels with any prefix.
        max_length = 0 if label == self.column.pool_rare_as else MAX_PREFIX_LENGTH
        prefixes = (label[:length] for length in range(max_length, -1, -1))
        return next((self.prefix_bins[p] for p in prefixes if p in self.prefix_bins), 0)


def build_binning(table: Table, column: Column) -> Binning:
    """Return bins for `column` of `table`, none of whose limits is a single unit's value."""
    if column.kind is ColumnType.CATEGORY:
        return _bin_category(table, column)
    return _bin_number(table, column)


def _bin_category(table: Table, column: Column) -> Binning:
    name, level_counts = column.name, count_units_per_level(table, column.name)
    unit_counts = dict(zip(level_counts.index.tolist(), level_counts.tolist(), strict=True))
    common_labels = [label for label, count in unit_counts.items() if count >= MIN_UNITS]
    codes = [label for label in common_labels if label in column.missing_codes]
    for code in column.missing_codes:
        unit_counts.pop(code, None)
    frequent = _select_frequent(unit_counts, MAX_LABEL_BINS)
    # The mode comes first, so that all other labels are one range of bins.
    min_mode_count = MIN_MODE_FRACTION * sum(unit_counts.values())
    modes = [label for label in frequent[:1] if unit_counts[label] >= min_mode_count]
    prefixes = [
        prefix
        for prefix in _find_prefixes(unit_counts)
        if not any(mode.startswith(prefix) for mode in modes)
    ]
    keys = [(label, True) for label in (*codes, *modes)]
    keys += sorted(
        [(label, True) for label in frequent if label not in modes]
        + [(prefix, False) for prefix in ("", *prefixes)]
    )
    label_bins, prefix_bins = (
        {text: index for index, (text, is_label) in enumerate(keys, 1) if is_label is expected}
        for expected in (True, False)
    )
    size, first_label = len(keys) + 1, len(codes) + 1
    states = _list_missing_states(name, codes, size)
    for label in frequent:
        states.append(State(label_bins[label], label_bins[label] + 1, f"{name} == {label!r}"))
    states += [State(first_label + 1, size, f"{name} != {mode!r}") for mode in modes]
    for prefix in prefixes:
        start = end = prefix_bins[prefix]
        while end < size and keys[end - 1][0].startswith(prefix):
            end += 1
        states.append(State(start, end, f"{name} starts with {prefix!r}"))
    # Without a common label the column is drawn blank, so it can take part in no relation.
    usable_states = tuple(states) if common_labels else ()
    binning = Binning(
        column, label_bins, prefix_bins, np.empty(0), size, usable_states, np.zeros(size, np.bool_)
    )
    binning.is_releasable[binning.bin_labels(common_labels)] = True
    binning.is_releasable[0] = table.frame[name].hasnans
    return binning


def _select_frequent(unit_counts: Mapping[str, int], limit: int) -> list[str]:
    """Return up to `limit` keys of `unit_counts` with enough evidence, the most frequent first."""
    keys = [key for key, count in unit_counts.items() if count >= MIN_EVIDENCE]
    return sorted(keys, key=unit_counts.__getitem__, reverse=True)[:limit]


def _find_prefixes(unit_counts: Mapping[str, int]) -> list[str]:
    """Return the frequent prefixes that several labels share, if the labels look like codes."""
    label_count = len(unit_counts)
    if label_count < MIN_CODE_LEVELS or 2 * sum(map(_has_digit, unit_counts)) < label_count:
        return []
    prefixes = []
    for length in range(1, MAX_PREFIX_LENGTH + 1):
        groups = defaultdict[str, list[int]](list)
        for label, count in unit_counts.items():
            if len(label) >= length:
                groups[label[:length]].append(count)
        totals = {
            prefix: sum(counts)
            for prefix, counts in sorted(groups.items())
            if 1 < len(counts) < label_count
        }
        prefixes += _select_frequent(totals, MAX_LABEL_BINS // 4)
    return prefixes


def _has_digit(label: str) -> bool:
    return not _DIGITS.isdisjoint(label)


def _bin_number(table: Table, column: Column) -> Binning:
    name, numbers, codes = column.name, table.get_numbers(column.name), []
    if (missing := table.missing.get(name)) is not None:
        code_counts = count_units_per_code(
            missing.codes.astype(np.int64) + 1, len(missing.categories) + 1, table.units
        )
        codes = missing.categories[code_counts[1:] >= MIN_UNITS].tolist()
    is_present = ~np.isnan(numbers)
    units = None if table.units is None else table.units[is_present]
    ranks, values = pd.factorize(numbers[is_present], sort=True)
    fractions = np.bincount(ranks, minlength=len(values)) / max(len(ranks), 1)
    is_point = count_units_per_code(ranks, len(values), units) >= MIN_UNITS
    is_code = is_point.sum() <= MAX_CODE_VALUES and fractions[is_point].sum() > 0.5
    if is_point.sum() > MAX_CUTS:
        is_point &= fractions >= MIN_POINT_MASS_FRACTION
    cut_count = min(MAX_CUTS, count_units(units, ~is_point[ranks]) // UNITS_PER_CUT)
    round_cuts = _find_round_cuts(values[~is_point], fractions[~is_point], cut_count)
    points = values[is_point]
    cuts = np.unique(np.concatenate([points, np.nextafter(points, np.inf), round_cuts]))
    # Keep the cuts that start a non-empty bin, other than the first bin.
    occupied = np.unique(np.searchsorted(cuts, values, side="right"))
    cuts = cuts[occupied[1:] - 1]
    first, size = len(codes) + 1, len(codes) + len(cuts) + 2
    states = _list_missing_states(name, codes, size)
    for index in np.flatnonzero(is_point & (is_code | (fractions >= MIN_MODE_FRACTION))):
        start = first + int(np.searchsorted(cuts, values[index], side="right"))
        text = _format_value(column, values[index])
        states.append(State(start, start + 1, f"{name} == {text}"))
        if fractions[index] >= max(MIN_MODE_FRACTION, fractions.max()):
            states.append(State(first, start, f"{name} < {text}"))
            states.append(State(start + 1, size, f"{name} > {text}"))
    label_bins = {code: index for index, code in enumerate(codes, 1)}
    return Binning(column, label_bins, {}, cuts, first, tuple(states), np.ones(size, np.bool_))


def _list_missing_states(name: str, codes: Sequence[str], size: int) -> list[State]:
    first_present = len(codes) + 1
    return [
        State(first_present, size, f"{name} is present"),
        *([State(0, first_present, f"{name} is missing")] if codes else []),
        State(0, 1, f"{name} is blank"),
        *(State(index, index + 1, f"{name} == {code!r}") for index, code in enumerate(codes, 1)),
    ]


def _find_round_cuts(values: Floats, fractions: Floats, cut_count: int) -> Floats:
    """Return the roundest number between each two consecutive quantiles of `values`."""
    if not cut_count:
        return np.empty(0)
    cumulative = np.cumsum(fractions) / fractions.sum()
    indices = np.searchsorted(cumulative, np.linspace(0, 1, cut_count + 1))
    quantiles = np.unique(values[indices.clip(max=len(values) - 1)])
    low, high = quantiles[:-1], quantiles[1:]
    exponents = np.repeat(np.arange(15, _SMALLEST_STEP_EXPONENT - 1, -1), 2)[:, None]
    steps, scales = (
        np.resize([5, 1], exponents.shape) * 10.0**exponents,
        10.0 ** (-exponents).clip(0),
    )
    with np.errstate(over="ignore"):
        candidates = np.rint(np.floor(high / steps) * steps * scales) / scales
    is_between = (low < candidates) & (candidates <= high)
    return np.asarray(candidates[is_between.argmax(axis=0), np.arange(len(low))][is_between.any(0)])


def _describe_cut(column: Column, cut: float, operators: tuple[str, str]) -> str:
    """Use the first of `operators` at `cut`, or the second at the common value just below it."""
    below = float(np.nextafter(cut, -np.inf))
    is_above_point = len(repr(below)) < len(repr(float(cut)))
    value = _format_value(column, below if is_above_point else cut)
    return f"{column.name} {operators[is_above_point]} {value}"


def _format_value(column: Column, number: float) -> str:
    if column.kind is ColumnType.NUMBER:
        return format_number(number)
    return str(
        np.datetime64(column.from_numbers(np.ceil([number])).iloc[0], "us").astype(
            column.resolution.dtype
        )
    )

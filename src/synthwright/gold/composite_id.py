"""Ids of several columns: their detection, the roles of their parts, and new serial numbers.

One part is a serial number, which restarts within the others. Those may be attributes, such as a
region or a year.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from math import prod

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.column_semantics import (
    is_named_as_id,
    is_named_as_measure,
    is_named_as_shared,
    split_words,
)
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers
from synthwright.core.table import Table
from synthwright.gold.agreement import FactorizedTable, assess_key

_MIN_MEAN_SIZE = 1.2
_MAX_MEAN_SIZE = 20
_MIN_UNIT_COUNT = 30
_MIN_RECURRING_UNITS = 100  # Fewer serial numbers would leave too few units for a holdout.
_MAX_PARTS = 4
_MAX_CANDIDATES = 5  # Of each kind: member numbers, leading parts and high-cardinality parts.
_MAX_MEMBER_NUMBER = 100
_MIN_MATCH_FRACTION = 0.97
_MIN_SERIAL_VALUES = 8
_SAMPLE_SIZE = 3000
_MAX_UNIT_COUNT = 10**8
_HOUSEHOLD_WORDS = frozenset({"hh", "hhno", "hhnum", "hhn", "household", "dwelling", "family"})
_NUMBER_WORDS = frozenset({"no", "nr", "num", "number", "seq", "code"})


@dataclass(frozen=True)
class CompositeId:
    names: tuple[str, ...]
    serial: str  # The part that numbers the units within the others.


def detect_composite_id(encoded: FactorizedTable) -> CompositeId | None:
    """Find columns that jointly, but not singly, divide the rows into household-sized units."""
    row_count = len(encoded.table)
    names = [
        column.name
        for column in encoded.table.columns
        if (column.kind is not ColumnType.NUMBER or column.decimals == 0)
        and 1 < encoded.distinct_counts[column.name] < row_count / _MIN_MEAN_SIZE
        and encoded.counts[column.name].sum() >= _MIN_MATCH_FRACTION * row_count
    ]
    if len(names) < 2 or row_count < _MIN_UNIT_COUNT:
        return None
    for find_parts in (_find_by_member_number, _find_by_row_order, _find_by_name):
        for parts in find_parts(encoded, names):
            parts = tuple(name for name in names if name in parts)
            return CompositeId(parts, choose_serial_part(encoded, parts))
    return None


def choose_serial_part(encoded: FactorizedTable, names: Sequence[str]) -> str:
    """Choose the part of `names` that is least like an attribute, by role, name and row order."""

    def rank_part(name: str) -> tuple[bool, bool, bool, bool, int]:
        column = encoded.table.get_column(name)
        numbers = _get_part_numbers(encoded.table, name)
        is_time = column.kind is ColumnType.DATE or ((numbers >= 1900) & (numbers <= 2100)).all()
        return (
            column.role is Role.IDENTIFIER,
            not (is_time or is_named_as_shared(name) or is_named_as_measure(name)),
            _is_named_as_serial(name),
            encoded.distinct_counts[name] >= _MIN_SERIAL_VALUES,
            _count_changes(encoded, name),
        )

    return max(reversed(names), key=rank_part)


def drop_occasion_parts(
    encoded: FactorizedTable, composite_id: CompositeId, *, is_unit_id: bool
) -> CompositeId:
    """Drop the parts of `composite_id` across which one unit may recur, as across a panel's waves.

    Such a part is a time, or the rows that differ only in it agree on another column. If the serial
    part `is_unit_id` by itself, so is any part that neither its name nor the row order shows to be
    an area.
    """
    names, serial = composite_id.names, composite_id.serial
    for name in composite_id.names:
        if name == serial:
            continue
        other_names = tuple(other for other in names if other != name)
        key = encoded.combine_columns(other_names)
        if name in encoded.attributes.time:
            is_occasion = is_unit_id or int(key.max()) >= _MIN_RECURRING_UNITS
        else:
            is_outer = 2 * _count_changes(encoded, name) < _count_changes(encoded, serial)
            is_occasion = is_unit_id and not (is_outer or is_named_as_shared(name))
        if is_occasion or assess_key(encoded, key, composite_id.names).determined:
            names = other_names
    return CompositeId(names, serial)


def _count_changes(encoded: FactorizedTable, name: str) -> int:
    codes = encoded.codes[name]
    return int(np.count_nonzero(codes[1:] != codes[:-1]))


def find_identifying_parts(encoded: FactorizedTable, composite_id: CompositeId) -> list[str]:
    """The serial part of `composite_id`, and parts whose values have few units on average."""
    unit_count = int(encoded.combine_columns(composite_id.names).max(initial=0)) + 1
    return [
        name
        for name in composite_id.names
        if name == composite_id.serial or unit_count < MIN_UNITS * encoded.distinct_counts[name]
    ]


def compute_id_offset(table: Table, names: Sequence[str]) -> int:
    """The least power of ten, or zero, after which no serial number is a value of `names`."""
    numbers = np.concatenate([[], *(_get_part_numbers(table, name) for name in names)])
    offsets = (int(10**exponent) // 10 for exponent in count())
    return next(o for o in offsets if not ((numbers > o) & (numbers <= o + _MAX_UNIT_COUNT)).any())


def _get_part_numbers(table: Table, name: str) -> np.ndarray:
    """The distinct values of column `name` as numbers, with NaN for other text."""
    if table.get_column(name).kind is ColumnType.CATEGORY:
        return parse_plain_numbers(DictionaryArray.from_categorical(table.frame[name].array).levels)
    return np.asarray(pd.unique(table.get_numbers(name)))


def _is_named_as_serial(name: str) -> bool:
    words = set(split_words(name))
    if is_named_as_shared(name) or is_named_as_measure(name):
        return False
    has_household_name = (
        bool(words & _HOUSEHOLD_WORDS) and words <= _HOUSEHOLD_WORDS | _NUMBER_WORDS
    )
    return has_household_name or is_named_as_id(name)


def _has_unit_size(row_count: int, unit_count: int) -> bool:
    return (
        unit_count >= _MIN_UNIT_COUNT and _MIN_MEAN_SIZE <= row_count / unit_count <= _MAX_MEAN_SIZE
    )


def _find_by_member_number(encoded: FactorizedTable, names: list[str]) -> Iterator[Sequence[str]]:
    """Yield the columns within whose combinations another column counts from 1."""
    row_count, member_names = len(encoded.table), []
    for name in names:
        counts = encoded.counts[name]
        if (
            encoded.table.get_column(name).kind is ColumnType.NUMBER
            and len(counts) <= _MAX_MEMBER_NUMBER
            and _has_unit_size(row_count, counts[0])
            and (np.diff(counts) <= (1 - _MIN_MATCH_FRACTION) * counts[0]).all()
            and np.nanmin(encoded.table.get_numbers(name)) == 1
        ):
            member_names.append(name)
    for member_name in member_names[:_MAX_CANDIDATES]:
        member_codes = encoded.codes[member_name]
        is_first, is_second = member_codes == 0, member_codes == 1
        unit_count = int(is_first.sum())
        candidates = [
            name
            for name in names
            if name != member_name and _is_nested(encoded.codes[name], is_first, is_second)
        ]
        by_cardinality = sorted(candidates, key=lambda name: -encoded.distinct_counts[name])
        if candidates and encoded.distinct_counts[by_cardinality[0]] >= 0.99 * unit_count:
            continue  # One column is the id.
        candidates = [
            *dict.fromkeys(candidates[:_MAX_CANDIDATES] + by_cardinality[:_MAX_CANDIDATES])
        ]
        first_rows = np.flatnonzero(is_first)[:_SAMPLE_SIZE]
        cell_counts = {
            parts: prod(encoded.distinct_counts[name] for name in parts)
            for part_count in range(2, _MAX_PARTS + 1)
            for parts in combinations(candidates, part_count)
        }
        # An id's parts fill their cross-classification. Amounts that are unique by chance do not.
        for parts in sorted(cell_counts, key=cell_counts.__getitem__):
            if cell_counts[parts] < unit_count or not _is_nearly_unique(encoded, parts, first_rows):
                continue
            key = encoded.combine_columns(parts)
            pair_count = encoded.combine_columns((member_name,), key).max() + 1
            if abs((key.max() + 1) / unit_count - 1) < 0.01 and pair_count > 0.995 * row_count:
                yield parts


def _is_nearly_unique(encoded: FactorizedTable, names: Sequence[str], row_indices: Ints) -> bool:
    key = np.zeros(len(row_indices), np.int64)
    for name in names:  # An overflow only makes this a hash.
        key = key * (len(encoded.counts[name]) + 1) + encoded.codes[name][row_indices]
    return len(pd.unique(key)) >= 0.995 * len(key)


def _is_nested(codes: Ints, is_first: Mask, is_second: Mask) -> bool:
    """Whether hardly any value of `codes` has more second members than first members."""
    code_count = int(codes.max()) + 2
    first_counts, second_counts = (
        np.bincount(codes[mask].astype(np.intp) + 1, minlength=code_count)
        for mask in (is_first, is_second)
    )
    return bool((second_counts - first_counts).clip(0).sum() <= 0.01 * is_second.sum())


def _find_by_row_order(encoded: FactorizedTable, names: list[str]) -> Iterator[Sequence[str]]:
    """Yield a serial number that restarts, with the fewest columns that make its runs distinct."""
    row_count = len(encoded.table)
    changes = {name: encoded.codes[name][1:] != encoded.codes[name][:-1] for name in names}
    change_counts = {name: int(np.count_nonzero(changes[name])) for name in names}
    for name in names:
        run_count = change_counts[name] + 1
        if not _has_unit_size(row_count, run_count):
            continue
        if run_count < 1.5 * encoded.distinct_counts[name]:
            continue
        if not (_is_named_as_serial(name) or _is_counter(encoded, name, changes[name])):
            continue
        parent_names = [
            other
            for other in names
            if 2 * change_counts[other] < run_count
            and np.count_nonzero(changes[other] & changes[name]) >= 0.8 * change_counts[other]
        ]
        parent_names.sort(key=lambda other: -change_counts[other])
        for parent_count in range(1, _MAX_PARTS):
            for parents in combinations(parent_names[:_MAX_CANDIDATES], parent_count):
                key = encoded.combine_columns((*parents, name))
                if key.max() + 1 >= 0.995 * (np.count_nonzero(key[1:] != key[:-1]) + 1):
                    yield (*parents, name)


def _is_counter(encoded: FactorizedTable, name: str, is_changed: Mask) -> bool:
    """Whether column `name` counts from 1 in steps of 1 where `is_changed`, and restarts at 1."""
    if (
        encoded.table.get_column(name).kind is not ColumnType.NUMBER
        or encoded.distinct_counts[name] < _MIN_SERIAL_VALUES
        or is_named_as_measure(name)
        or is_named_as_shared(name)
    ):
        return False
    numbers = encoded.table.get_numbers(name)
    before, after = numbers[:-1][is_changed], numbers[1:][is_changed]
    return bool(np.nanmin(numbers) == 1 and np.mean((after == before + 1) | (after == 1)) > 0.9)


def _find_by_name(encoded: FactorizedTable, names: list[str]) -> Iterator[Sequence[str]]:
    """Yield a column named as a household's number that is too coarse alone, with its areas."""
    row_count = len(encoded.table)
    area_names = [name for name in names if is_named_as_shared(name)]
    area_names.sort(key=lambda name: -encoded.distinct_counts[name])
    for name in names:
        distinct_count = encoded.distinct_counts[name]
        is_household = not _HOUSEHOLD_WORDS.isdisjoint(split_words(name)) or "hh" in name.lower()
        if not (is_household and _is_named_as_serial(name)):
            continue
        if distinct_count < _MIN_SERIAL_VALUES or row_count <= _MAX_MEAN_SIZE * distinct_count:
            continue
        for area_name in area_names[:1]:
            unit_count = int(encoded.combine_columns((area_name, name)).max()) + 1
            if _has_unit_size(row_count, unit_count):
                yield area_name, name

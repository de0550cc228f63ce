"""Detects identifiers and free text, which are excluded unless the study keeps them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import (
    is_named_as_id,
    is_named_as_measure,
    is_named_as_person,
    is_named_as_person_number,
    is_named_as_personal,
    is_named_as_shared,
    is_named_as_unit_id,
    is_named_as_weight,
)
from synthwright.core.string_array import DictionaryArray, match_pattern
from synthwright.core.table import Table
from synthwright.gold.agreement import BLANK, FactorizedTable, KeyEvidence, assess_key
from synthwright.gold.personal_values import PersonalValueType, classify_personal_values

EXCLUDED_ROLES = {Role.IDENTIFIER: "identifiers", Role.TEXT: "free text"}

_MIN_DISTINCT_VALUES = 9
_MIN_KEY_VALUES = 20
_MIN_WORD_KEY_VALUES = 100
_MIN_MATCH_FRACTION = 0.9
_MIN_WORDS_IN_PROSE = 4
_MIN_CONSECUTIVE_NUMBERS = 20
_MAX_ROWS_PER_HOUSEHOLD = 10
_MAX_MEMBER_NUMBER = 100
_SAMPLE_SIZE = 20_000
_MIN_LONG_CODE = 1e5


@dataclass(frozen=True, repr=False)
class ColumnInspection:
    """Evidence on a column's role from its name, its values and the other columns."""

    evidence: KeyEvidence
    personal_type: PersonalValueType | None = None
    is_unit_id: bool = False  # It numbers people or households.
    is_personal: bool = False  # Its values identify people, not necessarily the rows' subjects.
    is_person_key: bool = False  # Rows that share a value behave like one person's rows.
    is_code: bool = False  # Its values are issued codes, rather than words or amounts.


def format_exclusion_warnings(table: Table) -> list[str]:
    """Format one warning for each excluded role in `table`, with its column names."""
    return [
        f"Left out as {description}: {', '.join(names)}."
        for role, description in EXCLUDED_ROLES.items()
        if (names := table.get_names_with_role(role))
    ]


def inspect_column(
    encoded: FactorizedTable, name: str, *, requires_evidence: bool
) -> ColumnInspection:
    """Inspect the column `name` before the privacy unit is detected.

    If no sex, birth date or age column distinguishes people from products, a column whose rows
    agree like a person's is classified as a person key, unless `requires_evidence` is set.
    """
    column, distinct_count = encoded.table.get_column(name), encoded.distinct_counts[name]
    text = None
    if column.kind is ColumnType.CATEGORY:
        text = DictionaryArray.from_categorical(encoded.table.frame[name].array)
    is_discrete = text is not None or (column.kind is ColumnType.NUMBER and column.decimals == 0)
    value_type = None if text is None else classify_personal_values(text, name)
    has_id_name = is_discrete and _has_unit_id_name(encoded, name)
    is_personal = value_type is not None or (
        is_discrete and distinct_count >= _MIN_KEY_VALUES and is_named_as_personal(name)
    )
    is_declared = column.role is Role.IDENTIFIER
    if distinct_count < _MIN_DISTINCT_VALUES and not (is_personal or has_id_name or is_declared):
        return ColumnInspection(KeyEvidence())

    if column.kind is ColumnType.NUMBER and (
        column.role is Role.WEIGHT or is_named_as_weight(name)
    ):
        return ColumnInspection(KeyEvidence())  # People in one weighting cell share sex and age.

    is_repeated = encoded.counts[name].max(initial=0) > 1
    evidence = assess_key(encoded, encoded.codes[name], (name,)) if is_repeated else KeyEvidence()
    is_unit_id = has_id_name or (is_discrete and _is_repeating_id(encoded, name))
    is_code = is_discrete and _has_code_values(encoded, name, text)
    is_id_like = is_code and (text is not None or distinct_count >= _MIN_WORD_KEY_VALUES)
    required_count = 1 if is_id_like or is_named_as_person(name) else 2
    is_person_key = len(evidence.determined) >= required_count and not evidence.is_shared
    if not evidence.has_person_attributes:
        is_person_key |= is_code and not evidence.is_shared and _has_long_codes(encoded.table, name)
        is_person_key &= (
            not (requires_evidence or is_named_as_shared(name))
            and distinct_count >= (_MIN_KEY_VALUES if is_code else _MIN_WORD_KEY_VALUES)
            and not encoded.attributes.sex
        )
    is_unit_id |= is_code and is_named_as_person(name) and distinct_count >= _MIN_WORD_KEY_VALUES
    return ColumnInspection(evidence, value_type, is_unit_id, is_personal, is_person_key, is_code)


def _has_unit_id_name(encoded: FactorizedTable, name: str) -> bool:
    """Test for an id-like name. A column of a few small integers is a member number instead."""
    if not (is_named_as_unit_id(name) or is_named_as_person_number(name)):
        return False
    if encoded.table.get_column(name).kind is ColumnType.CATEGORY:
        return encoded.distinct_counts[name] >= _MIN_DISTINCT_VALUES
    counts = encoded.counts[name]
    is_member_number = len(counts) < _MIN_KEY_VALUES or counts[0] > 10 * np.median(counts)
    return not (
        is_member_number
        and np.nanmax(encoded.table.get_numbers(name), initial=0) < _MAX_MEMBER_NUMBER
    )


def _has_code_values(encoded: FactorizedTable, name: str, text: DictionaryArray | None) -> bool:
    """Whether the values are issued codes, rather than words or amounts."""
    if text is not None:
        return bool(
            match_pattern(text.levels[:_SAMPLE_SIZE], r"^\S*\d\S*$").mean() >= _MIN_MATCH_FRACTION
        )
    codes, distinct = encoded.codes[name], np.empty(len(encoded.counts[name]) + 1)
    distinct[codes] = encoded.table.get_numbers(name)
    return is_serial_number(distinct[:-1], name)  # `BLANK` rows were written to the last entry.


def _has_long_codes(table: Table, name: str) -> bool:
    if table.get_column(name).kind is ColumnType.NUMBER:
        return bool(np.nanmin(table.get_numbers(name)) >= _MIN_LONG_CODE)
    levels = DictionaryArray.from_categorical(table.frame[name].array).levels[:_SAMPLE_SIZE]
    return bool(match_pattern(levels, r"\d{6}|^[\da-fA-F-]{16,}$").mean() >= _MIN_MATCH_FRACTION)


def _is_repeating_id(encoded: FactorizedTable, name: str) -> bool:
    """Whether the column numbers small groups of rows, such as households."""
    codes, filled_count = encoded.codes[name], encoded.counts[name].sum()
    min_count = max(_MIN_KEY_VALUES, filled_count / _MAX_ROWS_PER_HOUSEHOLD)
    distinct_count = encoded.distinct_counts[name]
    if is_named_as_measure(name) or distinct_count < min_count or filled_count < len(codes) / 2:
        return False
    if is_named_as_id(name):
        return True
    row_indices = np.flatnonzero(codes != BLANK)
    is_repeat = codes[row_indices[1:]] == codes[row_indices[:-1]]
    if len(row_indices) - np.count_nonzero(is_repeat) != distinct_count or is_repeat.mean() < 0.3:
        return False
    # Its rows are contiguous and share another column, which those of a sort key do not.
    previous_rows, next_rows = row_indices[:-1][is_repeat], row_indices[1:][is_repeat]
    return any(
        other != name
        and other_codes.max() > 0
        and (other_codes[previous_rows] == other_codes[next_rows]).all()
        for other, other_codes in encoded.codes.items()
    )


def detect_role(
    encoded: FactorizedTable, name: str, inspection: ColumnInspection, unit_ids: Ints | None
) -> Role | None:
    """Return the excluded role of column `name`, or None. Values count once per `unit_ids`."""
    table, column = encoded.table, encoded.table.get_column(name)
    is_category, distinct_count = column.kind is ColumnType.CATEGORY, encoded.distinct_counts[name]
    if inspection.is_personal or inspection.is_unit_id:
        return Role.IDENTIFIER
    is_integer = column.kind is ColumnType.NUMBER and column.decimals == 0
    if column.separator is not None:
        return None  # Unique combinations of common options identify no one.
    if distinct_count < _MIN_DISTINCT_VALUES or not (is_category or is_integer):
        return None
    if unit_ids is None and distinct_count < encoded.counts[name].sum() / 2:
        return None
    codes = encoded.codes[name]
    row_indices = np.flatnonzero(codes != BLANK)
    if unit_ids is not None:
        if 2 * distinct_count < len(pd.unique(unit_ids[row_indices[:_SAMPLE_SIZE]])):
            return None
        if 2 * distinct_count < np.count_nonzero(np.bincount(unit_ids[row_indices])):
            return None
        row_indices = row_indices[
            ~pd.Index(
                unit_ids[row_indices] * len(encoded.counts[name]) + codes[row_indices]
            ).duplicated()
        ]
    if len(row_indices) <= _MIN_DISTINCT_VALUES or distinct_count < len(row_indices) / 2:
        return None
    if not is_category:
        return (
            Role.IDENTIFIER
            if is_serial_number(table.get_numbers(name)[row_indices], name)
            else None
        )
    levels = DictionaryArray.from_categorical(table.frame[name].array).levels[:_SAMPLE_SIZE]
    if pc.mean(pc.count_substring(levels, " ")).as_py() + 1 >= _MIN_WORDS_IN_PROSE:
        return Role.TEXT
    return Role.IDENTIFIER if distinct_count >= _MIN_MATCH_FRACTION * len(row_indices) else None


def is_serial_number(numbers: Floats, name: str) -> bool:
    """Whether the integers `numbers` of column `name`, one per unit, are issued, not measured."""
    numbers = np.sort(numbers[~np.isnan(numbers)])
    differences = np.diff(numbers)
    repeat_count = int(np.count_nonzero(differences == 0))
    if len(differences) < _MIN_DISTINCT_VALUES or repeat_count > (1 - _MIN_MATCH_FRACTION) * len(
        differences
    ):
        return False
    if is_named_as_id(name):
        return True
    low, high = numbers[0], numbers[-1]
    if low < 0 or is_named_as_measure(name):
        return False
    # Measurements that often differ by one also tie about half as often. Issued numbers never do.
    consecutive_count = int(np.count_nonzero(differences == 1))
    if consecutive_count >= max(min(_MIN_CONSECUTIVE_NUMBERS, len(differences)), 20 * repeat_count):
        return True
    is_unix_time = any(low > 6e8 * unit and high < 2.2e9 * unit for unit in (1, 1e3, 1e6))
    is_digit_date = 1.8e7 < low <= high < 2.2e7 and (numbers // 100 % 100 <= 12).all()
    is_rounded = (numbers % 5 == 0).mean() > 0.5
    has_fixed_width = len(f"{low:.0f}") == len(f"{high:.0f}")
    is_long = (
        low >= _MIN_LONG_CODE and has_fixed_width
    ) or low >= 1e3 * _MIN_LONG_CODE > high / 100
    is_unique = repeat_count <= len(differences) / 200
    return bool(is_long and is_unique and not (is_unix_time or is_digit_date or is_rounded))

"""Heuristics that infer a column's meaning from its name, label and value distribution."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from synthwright.core.column import MIN_UNITS, Column, ColumnType, Role
from synthwright.core.column_semantics import is_named_as_measure, is_named_as_weight, split_words
from synthwright.core.rare_levels import POOLED_NUMBER
from synthwright.core.string_array import DictionaryArray, format_number
from synthwright.core.table import Table
from synthwright.gold.data_warnings import may_be_serial_dates
from synthwright.io.formatting import format_column

# Word prefixes. A trailing space makes the match exact.
_QUASI_IDENTIFIER_PREFIXES = (
    *("age", "sex", "gender", "race", "rac ", "ethnic", "hisp", "marital", "marst", "birth"),
    *("born", "dob ", "region", "state ", "province", "county", "district", "city", "municip"),
    *("zip", "postcode", "postal", "puma ", "country", "nationality", "citizen", "edu", "occ"),
    *("industry", "famsize", "hhsize", "hsize", "female ", "male ", "married", "neighbo"),
    *("precinct", "tract ", "town ", "village", "ward ", "borough"),
)
_SENSITIVE_PREFIXES = (
    *("income", "inctot", "salary", "wage", "earning", "wealth", "asset", "debt", "poverty"),
    *("tax ", "benefit", "profit", "diagnos", "disease", "disab", "health", "hiv ", "cancer"),
    *("diabet", "depress", "drug", "alcohol", "pregnan", "religio", "sexual", "politic"),
    *("crim", "convict", "arrest", "offen", "injur", "smok", "vote", "suicid"),
)
_CODE_PREFIXES = (
    "code",
    "cd ",
    "type",
    "class",
    "cat ",
    "category",
    "group",
    "status",
    "occ",
    "isco",
)
_NEGATIVE_MISSING_CODES = [
    *range(-9, 0),
    -66,
    -77,
    -88,
    *range(-99, -96),
    *range(-999, -996),
    -9999,
]
_HIGH_MISSING_CODES = [
    10**digit_count - offset for digit_count in range(1, 10) for offset in (1, 2, 3)
]
_TIME_WORDS = ("year", "wave", "time", "visit", "round", "period", "quarter", "month", "week")
_MAX_CODE_COUNT = 12
_MAX_UNPOOLED_FRACTION = 0.03


class ColumnHeuristics:
    """Suggested settings for one column. It exposes only values of at least `MIN_UNITS` units."""

    def __init__(self, table: Table, column: Column) -> None:
        self._table, self.column = table, column
        self._words = split_words(f"{column.name} {column.label or ''}")

    @cached_property
    def _cells(self) -> DictionaryArray:
        return DictionaryArray.from_strings(format_column(self._table, self.column.name))

    @cached_property
    def _distinct_values(self) -> np.ndarray:
        numbers = self._table.get_numbers(self.column.name)
        return np.unique(numbers[~np.isnan(numbers)])

    @cached_property
    def common_values(self) -> set[str]:
        cells, unit_ids = self._cells, self._table.units
        if unit_ids is not None:
            is_first = (
                ~pd.DataFrame({"cell": cells.codes, "unit": unit_ids}).duplicated().to_numpy()
            )
            cells = DictionaryArray(cells.levels, cells.codes[is_first])
        return set(cells.levels.filter(cells.count_rows() >= MIN_UNITS).to_pylist())

    def _has_word_prefix(self, prefixes: Iterable[str]) -> bool:
        return any(f"{word} ".startswith(prefix) for word in self._words for prefix in prefixes)

    def infer_role(self) -> Role | None:
        """Infer a weight, sensitive or quasi-identifier role from the name and label."""
        if self._is_weight():
            return Role.WEIGHT
        # Surveys shorten income to "inc" within a name, unlike "zinc", "province" or "precinct".
        is_income = any(re.search("(?<!z)inc[^et]?$", word) for word in self._words)
        if self._has_word_prefix(_SENSITIVE_PREFIXES) or (
            is_income and self.column.kind is ColumnType.NUMBER
        ):
            return Role.SENSITIVE
        return Role.KEY if self._has_word_prefix(_QUASI_IDENTIFIER_PREFIXES) else None

    def _is_weight(self) -> bool:
        if (
            self.column.kind is not ColumnType.NUMBER
            or len(self._distinct_values) <= _MAX_CODE_COUNT
        ):
            return False
        has_matching_name = is_named_as_weight(" ".join(self._words))
        is_complete = not self._table.frame[self.column.name].hasnans
        # A plain `weight` may be body weight. A survey weight usually has more than 2 decimals.
        is_unrounded_weight = "weight" in self._words and self.column.decimals not in (0, 1, 2)
        return (
            (has_matching_name or is_unrounded_weight)
            and is_complete
            and self._distinct_values[0] >= 0
        )

    def may_be_codes(self) -> bool:
        if self.column.kind is not ColumnType.NUMBER or self.column.decimals != 0:
            return False
        if len(self._distinct_values) < 3 or is_named_as_measure(self.column.name):
            return False
        has_few_values = (
            len(self._distinct_values) <= _MAX_CODE_COUNT and self._distinct_values[0] >= 1
        )
        return bool(
            self._has_word_prefix(_CODE_PREFIXES) or self.column.value_labels or has_few_values
        )

    def may_be_dates(self) -> bool:
        return may_be_serial_dates(self._table, self.column.name)

    def infer_missing_codes(self) -> list[str]:
        """Return the conventional missing codes that lie outside the range of the other values."""
        if self.column.kind is not ColumnType.NUMBER:
            return []
        values = self._distinct_values
        negative, non_negative = values[values < 0], values[values >= 0]
        is_bipolar_scale = -1 in negative and len(non_negative) <= len(negative) + 1
        codes = (
            [*negative]
            if np.isin(negative, _NEGATIVE_MISSING_CODES).all() and not is_bipolar_scale
            else []
        )
        valid_values = non_negative[~np.isin(non_negative, _HIGH_MISSING_CODES)]
        if len(valid_values):
            codes += [value for value in non_negative if value > 1.5 * valid_values[-1] + 1]
        return [code for code in map(format_number, codes) if code in self.common_values]

    def suggest_pooled_level(self) -> str | None:
        """Return a level to pool rare levels in, if redrawing them would distort the column."""
        column = self.column
        if column.kind is not ColumnType.CATEGORY or column.has_hierarchy or column.separator:
            return None
        is_rare = ~self._cells.isin(self.common_values)
        if self._cells.count_rows()[is_rare].sum() <= _MAX_UNPOOLED_FRACTION * len(self._table):
            return None
        return POOLED_NUMBER if column.stored_as_number else "Other (rare)"

    def can_tabulate(self) -> bool:
        return (
            self.column.kind is ColumnType.CATEGORY
            and 2 <= len(self.common_values) <= _MAX_CODE_COUNT
        )

    def can_average(self) -> bool:
        if (
            self.column.kind is not ColumnType.NUMBER
            or self._is_weight()
            or self._has_word_prefix(_TIME_WORDS)
        ):
            return False
        return len(self._distinct_values) > _MAX_CODE_COUNT and self._distinct_values[0] >= 0


def find_time_column(table: Table) -> str | None:
    """Find a date column, or a numeric one with a time-like name, that is unique within units."""
    for column in table.columns:
        has_matching_name = column.kind is ColumnType.NUMBER and set(
            split_words(column.name)
        ).intersection(_TIME_WORDS)
        if has_matching_name or column.kind is ColumnType.DATE:
            pairs = pd.DataFrame({"unit": table.units, "time": table.get_numbers(column.name)})
            if not pairs["time"].hasnans and not pairs.duplicated().any():
                return column.name
    return None


def find_design_columns(table: Table) -> dict[str, str]:
    """Find the columns of `table` that are named like strata and primary sampling units."""
    patterns = {"strata": r"stratum|strata?$|stra$", "sampling_units": r"psu$|cluster"}
    matches = {
        key: [name for name in table.names if re.search(pattern, name, re.IGNORECASE)]
        for key, pattern in patterns.items()
    }
    return {key: names[0] for key, names in matches.items() if names}

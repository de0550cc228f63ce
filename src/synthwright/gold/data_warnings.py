"""Warnings about suspicious columns that may still be valid, and so raise no error."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.column_semantics import split_words
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Call, Constant, Name, walk_tree
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers
from synthwright.core.table import Table
from synthwright.io.date_inference import DATE_WORDS
from synthwright.io.table_builder import format_name_list
from synthwright.schemas.study import Study

_MAX_YEAR_VALUE = 10_000
_MAX_SERIAL_DATE = 73_051


def collect_data_warnings(table: Table, study: Study) -> list[str]:
    """Warn about near-duplicate levels, ambiguous types and unused levels in `study.rules`."""
    text_columns = {
        column.name: DictionaryArray.from_categorical(table.frame[column.name].array)
        for column in table.columns
        if column.kind is ColumnType.CATEGORY and column.levels is None
    }
    warnings = []
    if names := [name for name, text in text_columns.items() if _has_near_duplicate_levels(text)]:
        warnings.append(
            "Levels that differ only in letter case, width or a full stop are kept apart: "
            f"{format_name_list(names)}. A `recode` step can merge them."
        )
    untyped_names = [n for n in table.names if n not in study.columns or not study.columns[n].kind]
    if names := [
        name
        for name in untyped_names
        if name in text_columns and _is_nearly_numeric(text_columns[name])
    ]:
        warnings.append(
            f"Read as categories, because a few cells are not numbers: {format_name_list(names)}. "
            "Give `type: number` to find those cells."
        )
    if names := [name for name in untyped_names if may_be_serial_dates(table, name)]:
        warnings.append(
            f"Read as numbers, but may be a spreadsheet's dates: {format_name_list(names)}. "
            "Give `type: date` and `format: spreadsheet`, or `type: number`."
        )
    return warnings + [
        f"The rule `{constraint}` names {level!r}, which {name} never holds. Check its spelling."
        for constraint in study.rules
        for name, level in _find_compared_levels(constraint)
        if name in text_columns and not text_columns[name].isin([level]).any()
    ]


def may_be_serial_dates(table: Table, name: str) -> bool:
    """Whether column `name` has a date-like name and holds spreadsheet serial day numbers."""
    if table.get_column(name).kind is not ColumnType.NUMBER or DATE_WORDS.isdisjoint(
        split_words(name)
    ):
        return False
    days = table.get_numbers(name)
    return bool(
        (days > _MAX_YEAR_VALUE).any() and not ((days < 1) | (days > _MAX_SERIAL_DATE)).any()
    )


def _find_compared_levels(constraint: str) -> Iterator[tuple[str, str]]:
    """Yield each column name and string literal that `constraint` compares for equality."""
    for node in walk_tree(parse_expression(constraint).tree):
        match node:
            case Call("==" | "!=" | "in", (Name(name), *others)):
                constants = (other.value for other in others if isinstance(other, Constant))
                yield from ((name, level) for level in constants if isinstance(level, str))


def _has_near_duplicate_levels(text: DictionaryArray) -> bool:
    normalized = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(text.levels, "NFKC")), ".")
    return len(normalized.unique()) < len(normalized)


def _is_nearly_numeric(text: DictionaryArray) -> bool:
    is_non_numeric = np.isnan(parse_plain_numbers(text.levels))
    return bool(
        0 < is_non_numeric.sum() < (~is_non_numeric).sum()
        and text.count_rows()[is_non_numeric].sum() < MIN_UNITS
    )

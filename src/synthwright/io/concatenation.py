"""Joins the files of a partitioned input into one raw table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.errors import DataError
from synthwright.core.spill import concatenate_arrays
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.io import limits
from synthwright.io.raw import Cells, RawColumn, RawTable
from synthwright.io.table_builder import format_name_list, normalize_name


def add_partition_columns(table: RawTable, values: Mapping[str, str | None]) -> RawTable:
    """Append a constant column for each of `values` that `table` does not store."""
    stored_names = {column.name for column in table.columns}
    indices = np.zeros(_count_rows(table), np.intp)
    columns = [
        RawColumn(name, DictionaryArray.from_strings(to_string_array([value])).take(indices), True)
        for name, value in values.items()
        if name not in stored_names
    ]
    return replace(table, columns=[*table.columns, *columns])


def concatenate_tables(tables: Sequence[RawTable], file_names: Sequence[str]) -> RawTable:
    """Concatenate the rows of `tables`, whose columns are matched by name in any letter case.

    Raises `DataError`, with the entries of `file_names`, if the names, types or labels differ.
    """
    parts = [pair for pair in zip(file_names, tables, strict=True) if _count_rows(pair[1])]
    if len(parts) <= 1:
        return parts[0][1] if parts else tables[0]
    limits.check_shape(sum(map(_count_rows, tables)), 0)
    first_name, first = parts[0]
    columns_by_key: dict[str, list[RawColumn]] = {key: [] for key in _index_columns(first)}
    for file_name, table in parts:
        columns = _index_columns(table)
        if columns.keys() != columns_by_key.keys() or len(columns) != len(table.columns):
            # Names are taken from the first file only: another's first row may be a record.
            absent = [c.name for key, c in _index_columns(first).items() if key not in columns]
            difference = f"lacks {format_name_list(absent)}" if absent else "has extra columns"
            raise DataError(
                f"Compared with {first_name}, {file_name} {difference}. Give every file the same "
                "distinct column names, or narrow input.path."
            )
        for key, column in columns.items():
            columns_by_key[key].append(column)
    decimals = {table.decimal for _, table in parts}
    encodings = {table.encoding for _, table in parts}
    return RawTable(
        [concatenate_columns(columns) for columns in columns_by_key.values()],
        tuple(dict.fromkeys(warning for table in tables for warning in table.warnings)),
        decimals.pop() if len(decimals) == 1 else None,
        encodings.pop() if len(encodings) == 1 else None,
    )


def _count_rows(table: RawTable) -> int:
    return len(table.columns[0].cells) if table.columns else 0


def _index_columns(table: RawTable) -> dict[str, RawColumn]:
    return {normalize_name(column.name).casefold(): column for column in table.columns}


def concatenate_columns(parts: Sequence[RawColumn]) -> RawColumn:
    """Concatenate the rows of `parts`. A large result is spilled."""
    filled_parts = [part for part in parts if not _is_blank(part.cells)] or parts[:1]
    first = filled_parts[0]
    labels = {value: text for part in parts for value, text in part.value_labels.items()}
    if any(part.value_labels.items() - labels.items() for part in parts):
        raise DataError(
            f"In {first.name}: the files give one value different labels. Recode them alike."
        )
    kinds = {_get_kind(part.cells) for part in filled_parts}
    if len(kinds) > 1 and kinds != {"text", "f"}:
        raise DataError(
            f"In {first.name}: the files store different types, such as dates and text. "
            "Export them with the same types."
        )
    cells: Cells
    if "text" in kinds:
        cells = DictionaryArray.from_parts(
            [_to_text(part.cells, len(part.cells)) for part in parts]
        )
    else:
        assert isinstance(first.cells, np.ndarray)
        blank = np.array(None, first.cells.dtype)
        cells = concatenate_arrays(
            [
                part.cells
                if isinstance(part.cells, np.ndarray) and not _is_blank(part.cells)
                else np.full(len(part.cells), blank)
                for part in parts
            ]
        )
    has_tags = any(part.tags is not None for part in parts)
    return replace(
        first,
        name=parts[0].name,
        cells=cells,
        untyped=len(kinds) > 1 or any(part.untyped for part in filled_parts),
        tags=DictionaryArray.from_parts([_to_text(p.tags, len(p.cells)) for p in parts])
        if has_tags
        else None,
        value_labels=labels,
        missing_codes=tuple(dict.fromkeys(code for p in parts for code in p.missing_codes)),
        missing_ranges=tuple(dict.fromkeys(pair for p in parts for pair in p.missing_ranges)),
        has_rounded_integers=any(part.has_rounded_integers for part in parts),
    )


def _get_kind(cells: Cells) -> str:
    return "text" if isinstance(cells, DictionaryArray) else cells.dtype.kind


def _is_blank(cells: Cells) -> bool:
    return all(
        (
            cells.codes[rows] < 0 if isinstance(cells, DictionaryArray) else pd.isna(cells[rows])
        ).all()
        for rows in (slice(1), slice(None))
    )


def _to_text(cells: Cells | None, row_count: int) -> DictionaryArray:
    if isinstance(cells, DictionaryArray):
        return cells
    if cells is None or _is_blank(cells):
        return DictionaryArray(to_string_array([]), np.full(row_count, -1, np.int8))
    return DictionaryArray.from_numbers(np.asarray(cells, np.float64))

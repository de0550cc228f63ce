"""Reads Excel workbooks."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_rowcol_to_cell

from synthwright.core.errors import DataError, format_suggestion
from synthwright.core.precision import count_decimals
from synthwright.core.string_array import MAX_EXACT_INTEGER, DictionaryArray
from synthwright.io import limits
from synthwright.io.dataframe import build_raw_column, format_object
from synthwright.io.excel_number_formats import format_padded_number
from synthwright.io.excel_xml import CellIndex, check_archive_limits, read_sheet_details
from synthwright.io.header_detection import (
    HEADER_SEARCH_ROWS,
    extract_records,
    find_header_index,
    is_headerless,
)
from synthwright.io.raw import RawColumn, RawTable
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input

type _Rows = list[list[Any]]
type _CellRange = tuple[range, range]  # Row and column indices.

_SIGNIFICANT_DIGITS = 15  # Excel shows no more.
_MAX_EXCEL_INTEGER = 10**_SIGNIFICANT_DIGITS


def read_workbook(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read `source.sheet`, or the largest sheet, from `path`. `specs` helps detect the header."""
    warnings = []
    with zipfile.ZipFile(path) as archive:
        check_archive_limits(archive)
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = _select_sheet(workbook, source.sheet)
            if source.sheet is None and len(workbook.sheet_names) > 1:
                warnings.append(f"Read the sheet {sheet.name!r}. Set input.sheet for another.")
        limits.check_shape(sheet.height, sheet.width)
        details = read_sheet_details(archive, sheet.name)
    if details.has_errors:
        warnings.append("The workbook has errors such as #DIV/0!, which are read as blanks.")
    rows: _Rows = sheet.to_python(skip_empty_area=False)
    _apply_padded_formats(rows, details.padded_formats)
    header_row_index = find_header_index(rows[:HEADER_SEARCH_ROWS], source)
    merged_ranges = [
        (range(top, bottom + 1), range(left, right + 1))
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
    ]
    if is_headerless(source):
        names, first_record_index = [""] * len(rows[header_row_index]), header_row_index
    else:
        names, first_record_index = _read_header(rows, header_row_index, merged_ranges)
    _reject_uncalculated_cells(rows, details.uncalculated_cells, first_record_index, source)
    _fill_merged_ranges(rows, merged_ranges, first_record_index, names)
    named_cells = zip(names, *rows[first_record_index:], strict=True)
    columns = [_convert_column(name, cells) for name, *cells in named_cells]
    has_title_rows = any(cell != "" for row in rows[:header_row_index] for cell in row)
    table = extract_records(columns, source, has_title_rows, specs)
    return replace(table, warnings=(*warnings, *table.warnings))


def _get_cell(rows: _Rows, row_index: int, column_index: int) -> Any:
    """A styled or merged cell may lie outside `rows`, which end at the last value."""
    is_inside = row_index < len(rows) and column_index < len(rows[row_index])
    return rows[row_index][column_index] if is_inside else ""


def _apply_padded_formats(rows: _Rows, formats: Mapping[CellIndex, str]) -> None:
    """Replace each number that `formats` pads with zeros by its text, in place."""
    format_number = cache(format_padded_number)
    for (row_index, column_index), format_code in formats.items():
        cell = _get_cell(rows, row_index, column_index)
        if type(cell) in (int, float) and abs(cell) < _MAX_EXCEL_INTEGER:
            rows[row_index][column_index] = format_number(cell, format_code) or cell


def _read_header(
    rows: _Rows, header_row_index: int, merged_ranges: Sequence[_CellRange]
) -> tuple[list[str], int]:
    """The column names, and the index of the first row below them.

    The header has every row that a merged cell joins to the row at `header_row_index`. The
    cells above a column are joined by spaces, as in `Income` over `gross`.
    """
    spans = [span for span, _ in merged_ranges if header_row_index in span]
    start = min((span.start for span in spans), default=header_row_index)
    stop = min(max((span.stop for span in spans), default=header_row_index + 1), len(rows))
    tiers = [list(row) for row in rows[start:stop]]
    for row_span, column_span in merged_ranges:
        if start <= row_span.start < stop:
            value = _get_cell(rows, row_span.start, column_span.start)
            for index in column_span[1:]:
                # A column that is empty below only widens its neighbor.
                if any(_get_cell(rows, i, index) != "" for i in range(stop, len(rows))):
                    tiers[row_span.start - start][index] = value
                    if row_span.stop >= stop and row_span.start == start:
                        raise DataError(
                            f"The merged header cell {xl_rowcol_to_cell(start, column_span.start)} "
                            "names several columns. Unmerge it, or set input.header_row to a row "
                            "that has one name for each column."
                        )
    names = [
        " ".join(format_object(cell) for cell in cells if cell != "")
        for cells in zip(*tiers, strict=True)
    ]
    return names, stop


def _fill_merged_ranges(
    rows: _Rows, merged_ranges: Sequence[_CellRange], first_record_index: int, names: Sequence[str]
) -> None:
    """Copy the value of each merged cell to the records and named columns that it covers."""
    for row_span, column_span in merged_ranges:
        value = _get_cell(rows, row_span.start, column_span.start)
        if row_span.start < first_record_index or value == "":
            continue
        for index in range(column_span.start, min(column_span.stop, len(names))):
            if names[index] or index == column_span.start:
                for row in rows[row_span.start : row_span.stop]:
                    row[index] = value


def _reject_uncalculated_cells(
    rows: _Rows, cells: Sequence[CellIndex], first_record_index: int, source: Input
) -> None:
    """Raise `DataError` if a record that `source` does not ignore has one of `cells`."""
    row_indices = {row_index for row_index, _ in cells if row_index >= first_record_index}
    if row_indices and source.ignore_rows:
        nonblank_indices = (i for i, row in enumerate(rows) if any(cell != "" for cell in row))
        records = sorted(row_indices.union(i for i in nonblank_indices if i >= first_record_index))
        row_indices -= {
            records[number - 1 if number > 0 else number]
            for number in source.ignore_rows
            if 1 <= abs(number) <= len(records)
        }
    if cell := next((cell for cell in cells if cell[0] in row_indices), None):
        raise DataError(
            f"Cell {xl_rowcol_to_cell(*cell)} has a formula with no stored result, since the "
            "program that wrote the workbook does not calculate. Open it in a spreadsheet, "
            "recalculate it and save it."
        )


def _select_sheet(workbook: CalamineWorkbook, name: str | None) -> CalamineSheet:
    names = workbook.sheet_names
    choices = ", ".join(map(repr, names))
    if name is not None and name not in names:
        hint = format_suggestion(name, names) or f" The sheets are {choices}."
        raise DataError(f"input.sheet: there is no sheet {name!r}.{hint}")
    if name is not None:
        return workbook.get_sheet_by_name(name)
    sheets = [
        workbook.get_sheet_by_name(metadata.name)
        for metadata in workbook.sheets_metadata
        if (metadata.typ, metadata.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    ]
    sheets.sort(key=lambda sheet: -sheet.height * sheet.width)
    max_value = sheets[0]
    # A codebook or a sheet of notes is much smaller than the data sheet.
    if any(
        s.width > 1 and 2 * s.height * s.width > max_value.height * max_value.width
        for s in sheets[1:]
    ):
        raise DataError(f"Several sheets hold a table. Set input.sheet to one of {choices}.")
    return max_value


def _convert_column(name: str, cells: list[Any]) -> RawColumn:
    values = pd.Series(cells, dtype=object)
    column = build_raw_column(name, values.mask(values == ""))
    if isinstance(column.cells, np.ndarray) and column.cells.dtype == np.float64:
        column = replace(column, cells=_round_as_shown(np.asarray(column.cells, np.float64)))
    is_rounded = any(isinstance(cell, float) and abs(cell) >= MAX_EXACT_INTEGER for cell in cells)
    return replace(
        column, untyped=isinstance(column.cells, DictionaryArray), has_rounded_integers=is_rounded
    )


def _round_as_shown(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drop the rounding error of formulas, as in 653.4000000000001, if nothing else is lost."""
    if count_decimals(numbers) is not None:
        return numbers
    rounded = np.array([float(f"{number:.{_SIGNIFICANT_DIGITS}g}") for number in numbers.tolist()])
    rounded = np.where(np.abs(numbers) < _MAX_EXCEL_INTEGER, rounded, numbers)
    return numbers if count_decimals(rounded) is None else rounded

"""Writes a table as an Excel workbook.

xlsxwriter takes microseconds for each cell, so it writes only the styles and the distinct strings.
The rows, which hold nothing but numbers and string indices, are formatted by Arrow.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell

from synthwright.core.arrays import Floats
from synthwright.core.column import TIME_OF_DAY, Column, ColumnType
from synthwright.core.errors import DataError
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.table import Table
from synthwright.io.durations import SECONDS_PER_DAY
from synthwright.io.formatting import format_column, to_stored_column
from synthwright.io.limits import MAX_SHEET_ROWS
from synthwright.io.missing_value_codes import parse_numeric_codes

_MAX_CELL_CHARACTERS = 32_767
_MIN_SERIAL_DATE = np.datetime64("1900-03-01")  # Earlier dates are invalid or wrong in Excel.
_SERIAL_DATE_EPOCH = np.datetime64("1899-12-30")
_SHEET_MEMBER = "xl/worksheets/sheet1.xml"
_CELLS_PER_WRITE = 2**19
_MAX_CELL_BYTES = 80


@dataclass(frozen=True, repr=False, eq=False)
class _SheetColumn:
    numbers: Floats  # NaN where the cell is text or blank.
    text: DictionaryArray


def write_workbook(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` as one worksheet, with `label` as the workbook's title."""
    columns = [_build_sheet_column(table, column) for column in table.columns]
    for number, (name, column) in enumerate(zip(table.names, columns, strict=True), 1):
        longest = pc.max(pc.utf8_length(column.text.levels)).as_py() or 0
        if max(longest, len(name)) > _MAX_CELL_CHARACTERS:
            raise DataError(
                f"Column {number} has text of over {_MAX_CELL_CHARACTERS:,} characters, "
                "which a worksheet's cell cannot hold. Choose another format."
            )
    names = to_string_array(table.names)
    strings = pa.concat_arrays([names, *(column.text.levels for column in columns)]).unique()
    is_large = len(table) * len(columns) * _MAX_CELL_BYTES > zipfile.ZIP64_LIMIT
    with (
        zipfile.ZipFile(_write_template(table, strings.to_pylist(), label)) as template,
        zipfile.ZipFile(path, "w") as workbook,
    ):
        for member in template.infolist():
            member.compress_level = 1
            content = template.read(member)
            is_sheet = member.filename == _SHEET_MEMBER
            with workbook.open(member, "w", force_zip64=is_large and is_sheet) as file:
                for part in _format_sheet(content, columns, strings) if is_sheet else [content]:
                    file.write(part)


def _write_template(table: Table, strings: Sequence[str], label: str | None) -> io.BytesIO:
    """A workbook with the styles of `table`, whose shared strings are `strings`, in that order."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        workbook.set_properties({"title": label or "", "created": datetime(1980, 1, 1)})
        sheet = workbook.add_worksheet("data")
        sheet.freeze_panes(1, 0)
        for index, column in enumerate(table.columns):
            sheet.set_column(index, index, 20 if column.has_time_of_day else 12)
            cell_format = workbook.add_format({"num_format": _get_number_format(column)})
            sheet.write_number(0, index, 0, cell_format)
        for index, text in enumerate(strings):
            column_index, row_index = divmod(index, MAX_SHEET_ROWS)
            if text.startswith("<r>"):  # xlsxwriter treats this as XML unless it is split.
                sheet.write_rich_string(row_index + 1, column_index, text[:1], text[1:2], text[2:])
            else:
                sheet.write_string(row_index + 1, column_index, text)
    return buffer


def _format_sheet(
    template: bytes, columns: Sequence[_SheetColumn], strings: pa.Array
) -> Iterator[bytes | pa.Buffer]:
    """The sheet of `_write_template`, with the header and `columns` in place of its rows."""
    head, template_rows, tail = re.split(rb"</?sheetData>", template)
    row_count = len(columns[0].numbers)
    dimension = f'<dimension ref="A1:{xl_rowcol_to_cell(row_count, len(columns) - 1)}"/>'
    yield re.sub(rb"<dimension [^>]*>", dimension.encode(), head)
    letters = [xl_col_to_name(index) for index in range(len(columns))]
    header = "".join(f'<c r="{each}1" t="s"><v>{i}</v></c>' for i, each in enumerate(letters))
    yield f'<sheetData><row r="1">{header}</row>'.encode()
    styles = re.findall(r'<c r="[A-Z]+1"( s="\d+")?>', template_rows.decode())
    string_indices = [pc.index_in(each.text.levels, strings).cast(pa.string()) for each in columns]
    batch_size = max(_CELLS_PER_WRITE // len(columns), 1)
    for start in range(0, row_count, batch_size):
        rows = slice(start, min(start + batch_size, row_count))
        row_numbers = pa.array(np.arange(rows.start, rows.stop) + 2).cast(pa.string())
        cells = []
        for column, letter, style, indices in zip(
            columns, letters, styles, string_indices, strict=True
        ):
            codes = column.text.codes[rows]
            numbers = pa.array(column.numbers[rows], from_pandas=True).cast(pa.string())
            value = pc.coalesce(numbers, indices.take(pa.array(codes, mask=codes < 0)))
            attributes = pc.if_else(numbers.is_valid(), f'"{style}><v>', '" t="s"><v>')
            cell = _join_strings(f'<c r="{letter}', row_numbers, attributes, value, "</v></c>")
            cells.append(cell.fill_null(""))
        lines = _join_strings('<row r="', row_numbers, '">', *cells, "</row>")
        yield lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]
    yield b"</sheetData>" + tail


def _join_strings(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _build_sheet_column(table: Table, column: Column) -> _SheetColumn:
    """The cells of `column`: numbers where Excel can represent them, and otherwise CSV text."""
    storage = to_stored_column(table, column.name)
    if storage.is_text:
        numbers = np.full(len(table), np.nan)
    elif column.time_format.is_duration:  # Excel cannot show a negative one.
        numbers = np.where(storage.values >= 0, storage.values / SECONDS_PER_DAY, np.nan)
    elif column.kind is not ColumnType.DATE:
        numbers = storage.fill_codes(storage.values, parse_numeric_codes(storage.code_list))
    else:
        epoch = np.datetime64(0, "D") if column.date_format == TIME_OF_DAY else _SERIAL_DATE_EPOCH
        days = (storage.values - epoch) / np.timedelta64(1, "D")
        numbers = np.where(storage.values >= _MIN_SERIAL_DATE, days, np.nan)
    text = pc.if_else(np.isnan(numbers), format_column(table, column.name), None)
    return _SheetColumn(numbers, DictionaryArray.from_strings(text))


def _get_number_format(column: Column) -> str:
    if column.time_format.is_duration:
        return "[h]:mm:ss"
    if column.kind is not ColumnType.DATE:
        return "General" if column.decimals is None else f"{0:.{column.decimals}f}"
    if column.date_format == TIME_OF_DAY:
        return "hh:mm:ss"
    return "yyyy-mm-dd hh:mm:ss" if column.has_time_of_day else "yyyy-mm-dd"

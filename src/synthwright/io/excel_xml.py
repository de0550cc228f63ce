"""Reads from a workbook's XML (ECMA-376) what calamine omits: number formats and formulas."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol

from synthwright.io import limits
from synthwright.io.excel_number_formats import is_padded_format

type CellIndex = tuple[int, int]  # Row and column, from zero.

_WORKBOOK_PART = "xl/workbook.xml"
_STYLES_PART = "xl/styles.xml"
_RELATIONSHIPS_PART = "xl/_rels/workbook.xml.rels"
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+\d+)"')
_DIMENSION_SEARCH_BYTES = 4096
_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")


@dataclass(frozen=True)
class SheetDetails:
    has_errors: bool = False
    uncalculated_cells: list[CellIndex] = field(default_factory=list)
    padded_formats: dict[CellIndex, str] = field(default_factory=dict)


def check_archive_limits(archive: zipfile.ZipFile) -> None:
    """Raise `DataError` if the unpacked `archive` or one of its worksheets is over a limit."""
    limits.check_byte_count(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            with archive.open(name) as part:
                match = _DIMENSION.search(part.read(_DIMENSION_SEARCH_BYTES))
            if match:
                last_row, last_column = xl_cell_to_rowcol(match[1].decode())
                limits.check_cell_count((last_row + 1) * (last_column + 1))


def read_sheet_details(archive: zipfile.ZipFile, sheet_name: str) -> SheetDetails:
    """Find the formulas without a result and the zero-padded numbers in the sheet `sheet_name`."""
    workbook = ElementTree.fromstring(archive.read(_WORKBOOK_PART))
    content = archive.read(_find_sheet_part(archive, workbook, sheet_name))
    details = SheetDetails(has_errors=b' t="e"' in content)
    format_by_style = _read_padded_formats(archive)
    if not format_by_style and not _FORMULA_TAG.search(content):
        return details
    formula_results = {}
    for index, cell in _iter_cells(content):
        if number_format := format_by_style.get(cell.get("s", "0")):
            details.padded_formats[index] = number_format
        children = {child.tag.rpartition("}")[2]: child.text or "" for child in cell}
        if "f" in children and not (cell.get("t") == "str" and children.get("v") == ""):
            formula_results[index] = children.get("v", "")
    # XlsxWriter stores 0 for every result, and asks the spreadsheet to calculate on loading.
    has_placeholders = set(formula_results.values()) == {"0"} and any(
        settings.get("fullCalcOnLoad") in ("1", "true")
        for settings in workbook.iterfind("{*}calcPr")
    )
    details.uncalculated_cells.extend(
        index for index, result in formula_results.items() if has_placeholders or not result
    )
    return details


def _find_sheet_part(archive: zipfile.ZipFile, workbook: ElementTree.Element, name: str) -> str:
    sheet = next(s for s in workbook.iterfind("{*}sheets/{*}sheet") if s.get("name") == name)
    relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PART))
    target = next(r.attrib["Target"] for r in relationships if r.get("Id") == relationship_id)
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _read_padded_formats(archive: zipfile.ZipFile) -> dict[str, str]:
    """The number format of each style that pads with zeros, keyed by the style's index."""
    if _STYLES_PART not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read(_STYLES_PART))
    formats = {
        element.get("numFmtId"): code
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
        if is_padded_format(code := element.get("formatCode", ""))
    }
    return {
        str(index): formats[style.get("numFmtId")]
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if style.get("numFmtId") in formats
    }


def _iter_cells(content: bytes) -> Iterator[tuple[CellIndex, ElementTree.Element]]:
    """Each cell element. A row or cell with no reference follows the previous one."""
    row_index = -1
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.endswith("}row"):
            row_index, column_index = int(element.get("r", row_index + 2)) - 1, -1
            for cell in element:
                letters = cell.get("r", "").rstrip("0123456789")
                column_index = _parse_column_letters(letters) if letters else column_index + 1
                yield (row_index, column_index), cell
            element.clear()


@cache
def _parse_column_letters(letters: str) -> int:
    return int(xl_cell_to_rowcol(f"{letters}1")[1])

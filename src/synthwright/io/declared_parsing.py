"""Parses cells as a study declares them. No cell's value depends on any other cell.

Type inference reads a whole column to choose its type, decimal mark, date order and codes, so one
row can change every other. Differential privacy does not allow that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Column, ColumnType
from synthwright.core.domain import list_categories
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers, to_string_array
from synthwright.core.time_patterns import NOT_A_TIME, is_supported_pattern, parse_timestamps
from synthwright.core.time_zones import Timestamps
from synthwright.io.date_parsing import parse_foreign_pattern
from synthwright.io.number_parsing import parse_localized_numbers, strip_symbols
from synthwright.io.raw import Cells, RawColumn
from synthwright.io.table_builder import normalize_strings

_MAX_MAGNITUDE = 1e100
_ISO_PATTERNS = (
    "%Y-%m-%d",
    *(
        f"%Y-%m-%d{separator}%H:%M{seconds}{zone}"
        for separator in " T"
        for seconds in (":%S", ":%S.%f", "")
        for zone in ("", "Z", "%z")
    ),
)
_DATE_ORDER_PATTERNS = {
    "day-first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    "month-first": ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"),
}


@dataclass(frozen=True)
class CellFormat:
    """The declared spelling of a column's numbers and dates."""

    decimal_mark: str | None = None
    date_pattern: str | None = None
    date_order: str | None = None
    earliest_year: int | None = None


@dataclass(frozen=True, repr=False, eq=False)
class ParsedCells:
    values: pd.Categorical | np.ndarray
    missing: pd.Categorical | None  # The missing codes of a number or date.
    is_invalid: Mask  # The cells that are blank because they could not be parsed.


def parse_declared_cells(raw: RawColumn, column: Column, cell_format: CellFormat) -> ParsedCells:
    """Convert the cells of `raw` to the type of `column`, and separate its missing codes.

    A category keeps its undeclared values, in a canonical spelling.
    """
    if column.kind is ColumnType.CATEGORY:
        text = _convert_to_text(raw.cells)
        if raw.tags is not None:
            text = DictionaryArray.from_strings(pc.coalesce(raw.tags.to_arrow(), text.to_arrow()))
        text = _match_declared_values(text, list_categories(column))
        return ParsedCells(text.sort_levels().to_categorical(), None, np.zeros(len(text), bool))
    is_date = column.kind is ColumnType.DATE
    parse, blank = (_parse_dates, NOT_A_TIME) if is_date else (_parse_numbers, np.nan)
    codes = column.missing_codes
    if isinstance(raw.cells, np.ndarray) and (raw.cells.dtype.kind == "M") == is_date:
        values = raw.cells.astype("datetime64[us]" if is_date else np.float64)
        has_cell, code_indices = ~pd.isna(values), np.full(len(values), -1)
    else:
        text = _convert_to_text(raw.cells)
        values = np.array(text.broadcast_to_rows(parse(text.levels, cell_format), blank))
        has_cell, code_indices = text.codes >= 0, _find_code_indices(text, codes)
    for index, code_value in enumerate(parse(to_string_array(codes), cell_format)):
        code_indices[(code_indices < 0) & (values == code_value)] = index
    if raw.tags is not None:
        code_indices = np.maximum(code_indices, _find_code_indices(raw.tags, codes))
    is_missing = code_indices >= 0
    if not is_date:
        values[np.abs(values) > _MAX_MAGNITUDE] = np.nan
        is_missing |= _flag_file_codes(values, raw)
    is_invalid = has_cell & pd.isna(values) & ~is_missing
    values[is_missing] = blank
    missing = pd.Categorical.from_codes(code_indices, pd.Index(codes, dtype="str"))
    return ParsedCells(values, missing if codes else None, is_invalid)


def _convert_to_text(cells: Cells) -> DictionaryArray:
    if isinstance(cells, DictionaryArray):
        text = normalize_strings(cells)
        return text.rename_levels(_normalize_spelling(text.levels))
    if cells.dtype.kind != "M":
        return DictionaryArray.from_numbers(np.asarray(cells, np.float64))
    timestamps = np.asarray(cells, np.datetime64)
    strings = pa.array(np.datetime_as_string(timestamps, unit="auto"), mask=np.isnat(timestamps))
    return DictionaryArray.from_strings(strings)


def _normalize_spelling(levels: pa.Array) -> pa.Array:
    """Remove the two differences that readers resolve by the column's other cells."""
    levels = pc.replace_substring_regex(
        levels, "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " "
    )
    return pc.replace_substring_regex(levels, r"^'+([-+=@\t\r])", r"\1")


def _match_declared_values(text: DictionaryArray, declared: Sequence[str]) -> DictionaryArray:
    """Rename each level of `text` to the one of `declared` with the same text or number."""
    declared_array = to_string_array(declared)

    def build_keys(levels: pa.Array) -> tuple[pa.Array, ...]:
        lowercase = pc.utf8_lower(levels)
        truths = pc.if_else(pc.match_substring_regex(lowercase, "^(true|false)$"), lowercase, None)
        return levels, truths, pa.array(parse_plain_numbers(levels), from_pandas=True)

    key_pairs = zip(
        build_keys(text.levels), build_keys(_normalize_spelling(declared_array)), strict=True
    )
    indices = pc.coalesce(*(pc.index_in(*keys, skip_nulls=True) for keys in key_pairs))
    undeclared = pc.replace_substring_regex(text.levels, r"^(0|-?[1-9]\d*)\.0+$", r"\1")
    return text.rename_levels(pc.coalesce(declared_array.take(indices), undeclared))


def _find_code_indices(text: DictionaryArray, codes: Sequence[str]) -> Ints:
    indices = pc.index_in(text.levels, to_string_array(codes)).fill_null(-1)
    return np.array(text.broadcast_to_rows(indices.to_numpy().astype(np.int64), -1))


def _flag_file_codes(numbers: Floats, raw: RawColumn) -> Mask:
    """The `numbers` that the file's own dictionary defines as missing."""
    is_code = np.isin(numbers, parse_plain_numbers(to_string_array(raw.missing_codes)))
    for low, high in raw.missing_ranges:
        is_code |= (numbers >= low) & (numbers <= high)
    return is_code


def _parse_numbers(levels: pa.Array, cell_format: CellFormat) -> Floats:
    numbers = parse_plain_numbers(levels)
    has_comma = cell_format.decimal_mark == ","
    is_pending = np.isnan(numbers) | has_comma
    marks = (",", ".") if has_comma else (".", ",")
    localized = parse_localized_numbers(strip_symbols(levels.filter(is_pending)), *marks)
    numbers[is_pending] = np.where(np.isnan(localized), numbers[is_pending], localized)
    return numbers


def _parse_dates(levels: pa.Array, cell_format: CellFormat) -> Timestamps:
    timestamps = np.full(len(levels), NOT_A_TIME)
    ordered_patterns = _DATE_ORDER_PATTERNS.get(cell_format.date_order or "", ())
    for pattern in filter(None, (cell_format.date_pattern, *_ISO_PATTERNS, *ordered_patterns)):
        if not (is_pending := np.isnat(timestamps)).any():
            break
        pending_levels = levels.filter(is_pending)
        if not is_supported_pattern(pattern):
            timestamps[is_pending] = parse_foreign_pattern(pending_levels, pattern).values
            continue
        if cell_format.earliest_year:
            pattern = pattern.replace("%y", f"%{{{cell_format.earliest_year}}}y")
        timestamps[is_pending] = parse_timestamps(pending_levels, pattern)
    return timestamps

"""Reads fixed-width text files by the study's `input.layout`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.errors import DataError
from synthwright.core.jit import map_on_threads
from synthwright.core.string_array import (
    DictionaryArray,
    format_numbers,
    match_pattern,
    parse_plain_numbers,
)
from synthwright.core.text_encoding import format_encoding_notices
from synthwright.io import limits
from synthwright.io.header_detection import extract_records
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.table_builder import normalize_strings
from synthwright.io.text_files import read_utf8
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input, LayoutField, resolve_field_ranges

_DIGITS = r"^[+-]?\d+$"
_MAX_DAMAGED_FRACTION = 0.001
_END_OF_FILE_MARK = b"\x1a"


def read_fixed_width(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Split each line of `path` into the fields of `source.layout`.

    The lines up to `source.header_row` are skipped. A missing code in `source` or `specs` gets no
    implied decimals.
    """
    content, encoding = read_utf8(path, source.encoding)
    limits.check_byte_count(len(content))
    text = content.tobytes().removesuffix(_END_OF_FILE_MARK)
    skipped_count = source.header_row or 0
    lines = pa.array(text.splitlines()[skipped_count:], pa.large_binary()).cast(pa.large_string())
    if not len(lines):
        return RawTable([])
    limits.check_shape(len(lines), len(source.layout))
    ranges = resolve_field_ranges(source.layout)
    _check_lines(lines, source.layout, ranges, skipped_count + 1)

    def read_column(field: LayoutField, indices: range) -> RawColumn:
        slices = pc.utf8_slice_codeunits(lines, indices.start, indices.stop)
        cells = normalize_strings(DictionaryArray.from_strings(slices))
        if field.decimals is not None:
            codes = (*source.missing_codes, *specs.get(field.name, ColumnSpec()).missing_codes)
            cells = _apply_implied_decimals(cells, field.decimals, codes)
        return RawColumn(field.name, cells, untyped=True)

    columns = map_on_threads(
        lambda pair: read_column(*pair), zip(source.layout, ranges, strict=True)
    )
    names = tuple(field.name for field in source.layout)
    table = extract_records(columns, source.model_copy(update={"column_names": names}), False, ())
    warnings = [*format_encoding_notices(encoding), *table.warnings]
    end = max(indices.stop for indices in ranges)
    if match_pattern(pc.utf8_slice_codeunits(lines, end), r"\S").any():
        warnings.append(f"input.layout ends at position {end}, and the text after it was not read.")
    return replace(table, warnings=tuple(warnings), decimal=".", encoding=encoding)


def _check_lines(
    lines: pa.Array, layout: Sequence[LayoutField], ranges: Sequence[range], first_line_number: int
) -> None:
    """Raise `DataError` if `lines` do not fit `layout`. A line may lack its trailing spaces."""
    if (has_tab := match_pattern(lines, "\t")).any():
        raise DataError(
            f"Line {has_tab.argmax() + first_line_number} has a tab, which has no fixed width. "
            "Replace tabs with spaces, or remove input.layout if they separate the fields."
        )
    lengths = pc.utf8_length(lines).to_numpy()
    is_record = match_pattern(lines, r"\S")
    for field, indices in zip(layout, ranges, strict=True):
        if lengths.max() <= indices.start:
            raise DataError(
                f"input.layout: {field.name} starts at position {indices.start + 1}, and the "
                f"longest line has {lengths.max()} characters. Correct the positions."
            )
    usual_length = int(np.bincount(lengths[is_record], minlength=1).argmax())
    text_lengths = pc.utf8_length(pc.utf8_rtrim_whitespace(lines)).to_numpy()
    is_irregular = is_record & ((lengths < usual_length) | (text_lengths > usual_length))
    if not (is_record & (text_lengths < lengths)).any():
        # Trailing spaces may have been removed. Then a line ends with a field, or in text that is
        # left-aligned, and so varies in length on many lines.
        is_irregular &= ~np.isin(lengths, [indices.stop for indices in ranges])
        if is_irregular.sum() > max(1, _MAX_DAMAGED_FRACTION * len(lines)):
            return
    if is_irregular.any():
        index = int(is_irregular.argmax())
        raise DataError(
            f"Line {index + first_line_number} has {lengths[index]} characters, and most have "
            f"{usual_length}. The file may be truncated, or in another input.encoding. Pad or "
            "remove that line, or skip a heading with input.header_row."
        )


def _apply_implied_decimals(
    cells: DictionaryArray, decimal_places: int, codes: Sequence[str]
) -> DictionaryArray:
    """Scale the cells that have only digits, other than `codes`. One with a point keeps it."""
    numbers = parse_plain_numbers(cells.levels)
    is_scaled = match_pattern(cells.levels, _DIGITS)
    numbers = np.where(is_scaled, numbers / 10.0**decimal_places, numbers)
    levels = format_numbers(np.where(cells.isin(codes), np.nan, numbers))
    return cells.rename_levels(pc.coalesce(levels, cells.levels))

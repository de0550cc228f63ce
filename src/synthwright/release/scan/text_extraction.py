"""Extracts the readable text of each file in a package."""

import csv
import html
import io
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from synthwright.core.arrays import Mask
from synthwright.core.column import Column, ColumnType
from synthwright.core.multi_select import split_options
from synthwright.core.string_array import DictionaryArray, match_pattern
from synthwright.core.text_encoding import UTF_8
from synthwright.core.time_patterns import parse_timestamps
from synthwright.io.durations import parse_durations
from synthwright.io.raw import Cells
from synthwright.io.reading import read_raw_table
from synthwright.schemas.input import Input

_MARKUP = re.compile(r"<style>.*?</style>|<[^>]*>", re.DOTALL)
_READ_BYTES = 2**20
_OVERLAP_BYTES = 2**13  # Longer than any path or seed, so that some block has it whole.
_NUMBER_OR_ISO_DATE = r"^[-+.]*\d[-+\d.:TZe ]*$"
_BACKSLASH_ESCAPE = re.compile(r"\\(.)")


@dataclass(frozen=True, repr=False)
class ExtractedText:
    lines: Sequence[str]  # A document's lines, or a data file's labels.
    codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column of a data file.


def extract_document_text(path: Path) -> ExtractedText:
    return parse_document(path, path.read_text(encoding="utf-8"))


def parse_document(path: Path, text: str) -> ExtractedText:
    """The lines of `text`, without the markup and escapes of the format that `path` names."""
    if path.suffix == ".csv":
        return ExtractedText([" | ".join(row) for row in csv.reader(io.StringIO(text))])
    if path.suffix == ".html":
        text = html.unescape(_MARKUP.sub(" ", text))
    elif path.suffix in (".md", ".json"):
        text = _BACKSLASH_ESCAPE.sub(
            r"\1", text.replace("\\n", " ") if path.suffix == ".json" else text
        )
    return ExtractedText(text.splitlines())


def extract_data_file_text(path: Path, columns: Sequence[Column]) -> ExtractedText:
    """The labels and distinct codes of `columns` in the data file at `path`.

    The file is read back, so that the metadata stored with the cells is scanned too.
    """
    delimiter = "," if path.suffix == ".csv" else None
    source = Input(path=path, header_row=1, delimiter=delimiter, encoding=UTF_8)
    raw_columns = read_raw_table(source, {}).columns
    lines, codes = [], {}
    for column, raw in zip(
        columns, raw_columns, strict=True
    ):  # A format may have changed the names.
        labels = raw.value_labels
        codes[column.name] = [
            *_list_distinct_codes(raw.cells, column),
            *raw.missing_codes,
            *labels,
        ]
        if column.separator is not None:
            answers = codes[column.name]
            codes[column.name] = [o for answer in answers for o in split_options(answer, column)]
        lines += [raw.name, raw.label or "", *labels.values()]
    return ExtractedText(lines, codes)


def _list_distinct_codes(cells: Cells, column: Column) -> list[str]:
    """The distinct `cells`, without the numbers and dates of a numeric or date column."""
    if not isinstance(cells, DictionaryArray):
        is_coded = column.kind is ColumnType.CATEGORY and cells.dtype.kind == "f"
        return (
            list(DictionaryArray.from_numbers(cells.view(float)).levels.to_pylist())
            if is_coded
            else []
        )
    levels = cells.levels.drop_null()
    if column.kind is not ColumnType.CATEGORY:
        levels = levels.filter(~match_pattern(levels, _NUMBER_OR_ISO_DATE))
        levels = levels.filter(~_flag_formatted_times(levels, column))
    return list(levels.to_pylist())


def _flag_formatted_times(levels: pa.Array, column: Column) -> Mask:
    """A mask of the `levels` that are dates or durations in the format of `column`."""
    time_format, is_time = column.time_format, np.zeros(len(levels), bool)
    if time_format.is_duration:
        seconds = parse_durations(levels, is_expected=True)
        return is_time if seconds is None else ~np.isnan(seconds)
    for pattern in filter(None, (time_format.pattern, *time_format.partial_patterns)):
        is_time |= ~np.isnat(parse_timestamps(levels, pattern))
    return is_time


def iterate_raw_parts(path: Path) -> Iterator[bytes]:
    """Overlapping blocks of `path`, or of each decompressed member if it is an .xlsx workbook."""
    if path.suffix != ".xlsx":
        yield from _iterate_file_blocks(path.open("rb"))
        return
    with zipfile.ZipFile(path) as workbook:
        for name in workbook.namelist():
            yield from _iterate_file_blocks(workbook.open(name))


def _iterate_file_blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        block = b""
        while new_bytes := file.read(_READ_BYTES):
            yield (block := block[-_OVERLAP_BYTES:] + new_bytes)

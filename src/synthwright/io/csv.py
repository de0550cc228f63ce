"""Reads and writes delimited text files, such as CSV and TSV."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, dropwhile, islice
from pathlib import Path
from statistics import median_low

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from synthwright.core.arrays import Mask
from synthwright.core.errors import DataError
from synthwright.core.formula_escaping import FORMULA_PATTERN, INERT_PATTERN
from synthwright.core.jit import map_on_threads
from synthwright.core.spill import SpillArena, concatenate_blocks, iterate_blocks, iterate_chunks
from synthwright.core.string_array import DictionaryArray, match_pattern, to_mask, to_string_array
from synthwright.core.table import Table
from synthwright.core.text_encoding import format_encoding_notices
from synthwright.io import limits
from synthwright.io.fast_number_parsing import (
    NumberColumnParser,
    are_plain_codes,
    is_fast_path_candidate,
    requires_source_text,
)
from synthwright.io.formatting import format_column
from synthwright.io.header_detection import (
    HEADER_SEARCH_ROWS,
    LAYOUT_HINT,
    extract_records,
    find_header_index,
    is_headerless,
)
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.table_builder import normalize_name
from synthwright.io.text_files import read_utf8
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input

# Of two that split a file equally well, the earlier is the less likely to occur within cells.
_DELIMITERS = "\t;|,"
_HEAD_BYTES = 2**21
_PARSE_BLOCK_BYTES = 2**21
_SEGMENT_BYTES = 2**26  # The text whose cells are in memory at once.
_COUNT_BLOCK_BYTES = 2**18  # Small enough for the CPU cache.
_FAST_PATH_THRESHOLD_BYTES = 2**24  # Below this, loading Numba outweighs the fast path.


def read_csv(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the file at `path`, detecting the encoding, delimiter and header that `source` omits.

    `specs` helps to detect the header, and excludes columns from the numeric fast path.
    """
    data, encoding = read_utf8(path, source.encoding)
    lines = [line.decode(errors="replace") for line in _read_head_lines(data)]
    delimiter = source.delimiter or _detect_delimiter(_skip_title_lines(lines))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    head_rows = [(row, reader.line_num) for row in reader]
    header_row_index = find_header_index([row for row, _ in head_rows], source)
    names, header_end = head_rows[header_row_index]
    limits.check_shape(0, len(names))
    if len(data) > limits.MAX_ROWS * len(names):  # Each cell takes a byte or more.
        limits.check_shape(_count_character(data, "\n") - header_end, 0)
    if len(names) == 1 and source.delimiter is None:
        _check_single_column(lines[header_end - 1 :])
    if f"{delimiter} " in lines[header_end - 1]:
        data = _strip_spaces_before_quotes(data, delimiter)
    first_rows = [row for row, _ in head_rows[header_row_index + 1 :] if len(row) == len(names)]
    # The fast path looks up `specs` by the names in the header.
    use_fast_path = len(data) > _FAST_PATH_THRESHOLD_BYTES and not source.column_names
    fast_path_indices = (
        _select_fast_path_columns(names, first_rows, source, specs) if use_fast_path else set()
    )
    if is_headerless(source):
        header_end = head_rows[header_row_index - 1][1] if header_row_index else 0
    start = sum(map(len, _read_head_lines(data)[:header_end]))
    columns = _read_columns(
        _RecordParser(data, start, delimiter, len(names)),
        _unescape_formulas(to_string_array(names)).to_pylist(),
        fast_path_indices,
    )
    del data  # Frees its memory for the columns.
    has_title_rows = any(any(row) for row, _ in head_rows[:header_row_index])
    table = extract_records(columns, source, has_title_rows, specs)
    return replace(
        table,
        warnings=(*format_encoding_notices(encoding), *table.warnings),
        # Programs that write decimal commas do not separate fields with commas.
        decimal="." if delimiter == "," else None,
        encoding=encoding,
    )


def _select_fast_path_columns(
    names: Sequence[str],
    first_rows: Sequence[Sequence[str]],
    source: Input,
    specs: Mapping[str, ColumnSpec],
) -> set[int]:
    if source.decimal == "," or not are_plain_codes(source.missing_codes):
        return set()
    text_column_names = {
        normalize_name(name).casefold()
        for name, spec in specs.items()
        if requires_source_text(spec)
    }
    return {
        index
        for index, (name, *first_cells) in enumerate(
            zip(map(normalize_name, names), *first_rows, strict=True)
        )
        if name.casefold() not in text_column_names and is_fast_path_candidate(name, first_cells)
    }


def _read_columns(
    parser: _RecordParser, names: Sequence[str], fast_path_indices: Collection[int]
) -> list[RawColumn]:
    """Read the columns `names`. Those that leave the fast path are parsed again, as text."""
    number_parsers = {index: NumberColumnParser(SpillArena()) for index in fast_path_indices}
    text_indices = [index for index in range(len(names)) if index not in number_parsers]
    texts, columns = _read_texts(parser, text_indices, number_parsers), {}
    for index in fast_path_indices:
        if parsed := number_parsers.pop(index).collect_numbers():
            evidence = {"decimal": "."} if parsed[1] else {}
            columns[index] = RawColumn(names[index], parsed[0], untyped=True, evidence=evidence)
    if failed_indices := [index for index in fast_path_indices if index not in columns]:
        texts |= _read_texts(parser, failed_indices, {})
    columns |= {index: RawColumn(names[index], text, untyped=True) for index, text in texts.items()}
    return [columns[index] for index in range(len(names))]


def _read_texts(
    parser: _RecordParser,
    text_indices: Sequence[int],
    number_parsers: Mapping[int, NumberColumnParser],
) -> dict[int, DictionaryArray]:
    """Read the columns `text_indices`, and feed `number_parsers` in the same pass."""
    arena = SpillArena()
    parts: dict[int, list[DictionaryArray]] = {index: [] for index in text_indices}

    def append_cells(segment: pa.Table, index: int) -> None:
        if index in number_parsers:
            number_parsers[index].append_cells(segment[str(index)])
        else:
            text = DictionaryArray.from_strings(segment[str(index)])
            parts[index].append(text.spill_arrays(arena.store_array))

    def join_parts(index: int) -> DictionaryArray:
        text = DictionaryArray.from_parts(parts.pop(index))
        return text.rename_levels(_unescape_formulas(text.levels))

    for segment in parser.iterate_segments(text_indices, number_parsers):
        map_on_threads(partial(append_cells, segment), [*text_indices, *number_parsers])
    return dict(zip(text_indices, map_on_threads(join_parts, text_indices), strict=True))


def _find_formulas(cells: pa.Array) -> Mask:
    """Which of `cells` a spreadsheet would evaluate, once their leading apostrophes are removed."""
    is_formula = np.array(match_pattern(cells, FORMULA_PATTERN))
    is_formula[is_formula] = ~match_pattern(cells.filter(is_formula), INERT_PATTERN)
    return is_formula


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Apply `escape_formula` to each of `cells`."""
    if not _find_formulas(cells.unique()).any():
        return cells
    return pc.if_else(_find_formulas(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def _unescape_formulas(cells: pa.Array) -> pa.Array:
    """Apply `unescape_formula`, unless one of `cells` shows that they were never escaped."""
    has_apostrophe = to_mask(pc.starts_with(cells, "'"))
    if not has_apostrophe.any() or ((is_formula := _find_formulas(cells)) & ~has_apostrophe).any():
        return cells
    return pc.if_else(is_formula, pc.utf8_slice_codeunits(cells, 1), cells)


def _count_character(data: memoryview, character: str) -> int:
    blocks = (
        data[start : start + _COUNT_BLOCK_BYTES]
        for start in range(0, len(data), _COUNT_BLOCK_BYTES)
    )
    return sum(int(np.count_nonzero(np.asarray(block) == ord(character))) for block in blocks)


def _read_head_lines(data: memoryview) -> list[bytes]:
    lines = bytes(data[:_HEAD_BYTES]).splitlines(keepends=True)
    complete_lines = lines[:-1] if len(data) > _HEAD_BYTES and len(lines) > 1 else lines
    return complete_lines[:HEADER_SEARCH_ROWS]


def _skip_title_lines(lines: Sequence[str]) -> Iterable[str]:
    """The non-blank `lines`, from the first that has a third of the usual number of separators."""
    counts = {line: sum(map(line.count, _DELIMITERS)) for line in lines if line.strip()}
    median_count = median_low(counts.values() or [0])
    return dropwhile(lambda line: 3 * counts[line] < median_count, filter(str.strip, lines))


def _detect_delimiter(lines: Iterable[str]) -> str:
    """The delimiter that splits `lines` evenly. A single column has the default, a comma."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff("".join(lines), _DELIMITERS).delimiter
    except csv.Error:
        return ","


def _check_single_column(lines: Sequence[str]) -> None:
    """Raise `DataError` if `lines`, which start at the header, appear to have several columns."""
    if re.fullmatch(rf'[^"]*[{_DELIMITERS}][^"]*|".*"[{_DELIMITERS}].*\s*', lines[0]):
        raise DataError(
            "The rows do not split evenly on any separator, so the file may be ragged or "
            "truncated, or have a quote that is never closed. "
            "Set input.delimiter to find the invalid line."
        )
    is_aligned = [bool(re.search(r"\S  +\S", line)) for line in lines]
    if is_aligned[0] or 2 * sum(is_aligned) > len(lines):
        raise DataError(
            f"The input has no delimiter, and its text is aligned with spaces. {LAYOUT_HINT} "
            'For a single column, set input.delimiter to ",", and input.column_names if it has no '
            "header."
        )


def _strip_spaces_before_quotes(data: memoryview, delimiter: str) -> memoryview:
    """Arrow reads a quote after a space as text. The content of quoted fields is unchanged."""
    escaped = re.escape(delimiter).encode()
    quoted_field = re.compile(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+")' % escaped)
    if not any(re.search(escaped + b' +"', b) for b in iterate_blocks(data, _PARSE_BLOCK_BYTES)):
        return data

    def iterate_stripped_blocks() -> Iterator[bytes]:
        start = 0
        for match in quoted_field.finditer(data) if len(data) > _SEGMENT_BYTES else ():
            if match.start() - start > _SEGMENT_BYTES:
                yield quoted_field.sub(rb"\1", data[start : (start := match.start())])
        yield quoted_field.sub(rb"\1", data[start:])

    return concatenate_blocks(iterate_stripped_blocks())


class _RecordParser:
    """Splits the records of `data` from offset `start` on. Columns are named by their index."""

    def __init__(self, data: memoryview, start: int, delimiter: str, column_count: int) -> None:
        self._data, self._start, self._delimiter = data, start, delimiter
        self._names = [str(index) for index in range(column_count)]
        self._ragged_rows: list[arrow_csv.InvalidRow] = []
        self._only_segment: pa.Table | None = None
        if start == len(data):
            self._only_segment = pa.table([to_string_array([])] * column_count, self._names)

    def iterate_segments(
        self, dictionary_indices: Collection[int], string_indices: Collection[int]
    ) -> Iterator[pa.Table]:
        """Yield tables of about `_SEGMENT_BYTES` with those columns. A small file is parsed once.

        Raises `DataError` for a ragged row, or a quote that is never closed.
        """
        if self._only_segment is not None:
            yield self._only_segment
            return
        types = {str(index): pa.dictionary(pa.int32(), pa.string()) for index in dictionary_indices}
        types |= {str(index): pa.string() for index in string_indices}
        row_count, last_cell = 0, None
        try:
            for segment in self._parse_segments(types):
                row_count += len(segment)
                if len(segment) and self._names[-1] in types:
                    last_cell = segment[self._names[-1]][-1].as_py()
                yield segment
        except pa.ArrowInvalid:
            if not self._ragged_rows:
                raise
        if self._ragged_rows:
            raise DataError(_format_ragged_row_error(self._data, self._start, self._ragged_rows[0]))
        if (
            last_cell
            and last_cell.endswith(("\n", "\r"))
            and not bytes(self._data[-8:]).rstrip().endswith(b'"')
        ):
            raise DataError(
                f"A quote that opens in record {row_count} is never closed. Close it or remove it."
            )

    def _parse_segments(self, types: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        records = self._data[self._start :]
        delimiter, ragged_rows = self._delimiter, self._ragged_rows

        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            if not row.text.strip(f" \t\x1a{delimiter}"):
                return "skip"
            ragged_rows.append(row)
            return "error"

        has_quotes = _count_character(records, '"') > 0  # Without any, Arrow splits faster.
        arguments = (
            pa.py_buffer(records),
            arrow_csv.ReadOptions(column_names=self._names, block_size=_PARSE_BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=list(types), check_utf8=False
            ),
        )
        if len(records) <= _SEGMENT_BYTES:  # Unlike the streaming reader, this uses every core.
            self._only_segment = arrow_csv.read_csv(*arguments)
            yield self._only_segment
            return
        with arrow_csv.open_csv(*arguments) as reader:
            batch_count = max(_SEGMENT_BYTES // _PARSE_BLOCK_BYTES, 1)
            yield pa.Table.from_batches(islice(reader, batch_count), reader.schema)
            yield from map(pa.Table.from_batches, batched(reader, batch_count, strict=False))


def _format_ragged_row_error(data: memoryview, start: int, row: arrow_csv.InvalidRow) -> str:
    line_number = _find_line_number(data, start, row.text.encode())
    return (
        f"{f'Line {line_number}' if line_number else 'A line'} has {row.actual_columns} fields, "
        f"and the first row has {row.expected_columns}. "
        "The file may be truncated, or have an extra separator or quote. Export it again, or set "
        "input.delimiter and input.header_row if they were misdetected."
    )


def _find_line_number(data: memoryview, start: int, line: bytes) -> int | None:
    """The number of the first line of `data` that equals `line`, from offset `start` on."""
    pattern = re.compile(rb"[\r\n]" + re.escape(line) + rb"([\r\n]|$)")
    for offset in range(max(start - 1, 0), len(data), _SEGMENT_BYTES):
        match = pattern.search(data, offset, offset + _SEGMENT_BYTES + len(line) + 3)
        if match and match.start() < offset + _SEGMENT_BYTES:
            head = data[: match.start() + 1]
            pair_count = sum(bytes(block).count(b"\r\n") for block in iterate_blocks(head, 1))
            return _count_character(head, "\n") + _count_character(head, "\r") - pair_count + 1
    return None


def write_csv(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` as UTF-8, with formulas escaped. CSV cannot store `label`."""
    delimiter = "\t" if path.suffix == ".tsv" else ","
    with pa.output_stream(path) as stream:
        stream.write(_format_lines([to_string_array([name]) for name in table.names], delimiter))
        for batch in map(table.view_rows, iterate_chunks(len(table))):
            stream.write(
                _format_lines([format_column(batch, name) for name in batch.names], delimiter)
            )


def _format_lines(columns: list[pa.Array], delimiter: str) -> pa.Buffer:
    def to_scalar(value: str) -> pa.Scalar:
        return pa.scalar(value, pa.large_string())

    def quote_cells(cells: pa.Array) -> pa.Array:
        if not re.search(f'["\r\n{delimiter}]'.encode(), cells.buffers()[2] or b""):
            return cells
        escaped = pc.replace_substring(cells, '"', '""')
        enclosed = pc.binary_join_element_wise(
            to_scalar('"'), escaped, to_scalar('"'), to_scalar("")
        )
        return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{delimiter}]'), enclosed, cells)

    blank = '""' if len(columns) == 1 else ""  # An empty line would not be read as a row.
    fields = [quote_cells(_escape_formulas(cells)).fill_null(blank) for cells in columns]
    rows = pc.binary_join_element_wise(*fields, to_scalar(delimiter))
    lines = pc.binary_join_element_wise(rows, to_scalar(""), to_scalar("\n"))
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]

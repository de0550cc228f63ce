"""Decodes the text of a binary file that does not record its encoding."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from synthwright.core.errors import DataError
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.text_encoding import (
    UTF_8,
    check_encoding,
    detect_encoding,
    format_encoding_notices,
)
from synthwright.io.raw import RawColumn, RawTable

BYTE_ENCODING = "latin1"
"""Maps each byte to one character, so that text read with it can be decoded later."""


def decode_table(table: RawTable, encoding: str | None) -> RawTable:
    """Decode `table`, which was read in `BYTE_ENCODING`. A missing `encoding` is detected."""
    texts = dict.fromkeys(text for column in table.columns for text in _iter_texts(column))
    encoding = encoding or detect_encoding("\n".join(texts).encode(BYTE_ENCODING)) or UTF_8
    check_encoding(encoding)

    def decode_text(text: str) -> str:
        return text.encode(BYTE_ENCODING).decode(encoding)

    try:
        columns = [_decode_column(column, decode_text) for column in table.columns]
    except UnicodeDecodeError:
        pass  # The error holds a cell, so it must not become the context of another.
    else:
        notices = format_encoding_notices(encoding)
        return replace(table, columns=columns, warnings=notices, encoding=encoding)
    raise DataError(
        f"The input's text is not valid {encoding}. Set input.encoding to the file's encoding."
    )


def _iter_texts(column: RawColumn) -> Iterator[str]:
    yield from (column.name, column.label or "", *column.value_labels.values())
    if isinstance(column.cells, DictionaryArray):
        yield from column.cells.levels.to_pylist()


def _decode_column(column: RawColumn, decode_text: Callable[[str], str]) -> RawColumn:
    def decode_levels(text: DictionaryArray) -> DictionaryArray:
        return text.rename_levels(to_string_array([*map(decode_text, text.levels.to_pylist())]))

    cells = column.cells
    return replace(
        column,
        name=decode_text(column.name),
        cells=decode_levels(cells) if isinstance(cells, DictionaryArray) else cells,
        tags=None if column.tags is None else decode_levels(column.tags),
        label=column.label and decode_text(column.label),
        value_labels={decode_text(k): decode_text(v) for k, v in column.value_labels.items()},
        missing_codes=tuple(map(decode_text, column.missing_codes)),
    )

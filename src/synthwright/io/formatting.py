"""Formats a table's cells for output files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats
from synthwright.core.column import Column, ColumnType
from synthwright.core.spill import SpillArena, iterate_chunks
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers
from synthwright.core.table import Table
from synthwright.io.durations import format_durations
from synthwright.io.time_formatting import format_dates


def round_column(table: Table, name: str) -> Floats:
    """The numbers in column `name` of `table`, rounded to the column's decimal places."""
    decimals = table.get_column(name).decimals
    numbers = table.get_numbers(name)
    return numbers if decimals is None else numbers.round(decimals) + 0.0


def get_missing_codes(table: Table, name: str) -> DictionaryArray | None:
    """The missing codes in the number or date column `name`, or None if no row has one."""
    if name not in table.missing:
        return None
    codes = DictionaryArray.from_categorical(table.missing[name]).drop_unused_levels()
    return codes if len(codes.levels) else None


def format_column(table: Table, name: str) -> pa.Array:
    """Format each value or missing code in column `name` as a string. A blank is null."""
    column = table.get_column(name)
    if column.kind is ColumnType.CATEGORY:
        return DictionaryArray.from_categorical(table.frame[name].array).to_arrow()
    if column.time_format.is_duration:
        style = column.time_format.pattern
        values = format_durations(table.get_numbers(name), style, column.decimals)
    elif column.kind is ColumnType.NUMBER:
        values = DictionaryArray.from_numbers(round_column(table, name)).to_arrow()
    else:
        values = format_dates(column, table.frame[name].to_numpy())
    codes = get_missing_codes(table, name)
    return values if codes is None else pc.coalesce(values, codes.to_arrow())


def encode_column(table: Table, name: str) -> DictionaryArray:
    """The strings of `format_column`, which are formatted chunk by chunk."""
    selected, arena = table.select([name]), SpillArena()
    texts = (
        DictionaryArray.from_strings(format_column(selected.view_rows(chunk), name))
        for chunk in iterate_chunks(len(table) or 1)
    )
    return DictionaryArray.from_parts([text.spill_arrays(arena.store_array) for text in texts])


def list_distinct_strings(table: Table, name: str) -> pa.Array:
    """The distinct strings of `format_column`, without null."""
    if table.get_column(name).kind is ColumnType.CATEGORY:
        return DictionaryArray.from_categorical(table.frame[name].array).drop_unused_levels().levels
    return encode_column(table, name).levels


def drop_unused_labels(table: Table, names: Collection[str]) -> Table:
    """Drop the value labels and missing codes that no row uses from columns `names` of `table`."""

    def trim_column(column: Column) -> Column:
        used = set(list_distinct_strings(table, column.name).to_pylist())
        return replace(
            column,
            value_labels={k: label for k, label in column.value_labels.items() if k in used},
            missing_codes=tuple(code for code in column.missing_codes if code in used),
        )

    columns = tuple(trim_column(c) if c.name in names else c for c in table.columns)
    return replace(table, columns=columns)


@dataclass(frozen=True, repr=False, eq=False)
class StoredColumn:
    """A column's values and missing codes, for a file format that has typed columns."""

    values: np.ndarray  # Numbers or dates, blank where there is a code; or text, codes included.
    codes: DictionaryArray | None

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def code_list(self) -> list[str]:
        return [] if self.codes is None else self.codes.levels.to_pylist()

    def fill_codes(self, values: np.ndarray, cell_by_code: Mapping[str, object]) -> np.ndarray:
        """Copy `values`, and set the rows of each missing code in `cell_by_code` to its cell."""
        filled = values.copy()
        for index, code in enumerate(self.code_list):
            if self.codes is not None and code in cell_by_code:
                filled[self.codes.codes == index] = cell_by_code[code]
        return filled


def to_stored_column(table: Table, name: str) -> StoredColumn:
    """Convert column `name` of `table` to numbers, dates or text for a typed file format."""
    column = table.get_column(name)
    if column.kind is not ColumnType.CATEGORY:
        is_number = column.kind is ColumnType.NUMBER
        values = round_column(table, name) if is_number else table.frame[name].to_numpy()
        return StoredColumn(values, get_missing_codes(table, name))
    text = DictionaryArray.from_categorical(table.frame[name].array).drop_unused_levels()
    is_code = text.isin(column.missing_codes)
    codes = text.reorder_levels(np.flatnonzero(is_code)) if is_code.any() else None
    numbers = np.where(is_code, np.nan, parse_plain_numbers(text.levels))
    if column.stored_as_number and not np.isnan(numbers[~is_code]).any():
        return StoredColumn(text.broadcast_to_rows(numbers, np.nan), codes)
    return StoredColumn(
        text.broadcast_to_rows(text.levels.to_numpy(zero_copy_only=False), None), codes
    )

"""Reads a released file into the data frame that the release's CSV file would give."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from synthwright.core.censored_values import get_numbers_with_limits
from synthwright.core.column import TIME_OF_DAY, ColumnType
from synthwright.core.string_array import DictionaryArray, format_number
from synthwright.core.table import Table
from synthwright.core.time_patterns import extract_fields
from synthwright.io.dataframe import to_frame
from synthwright.io.formatting import format_column
from synthwright.io.missing_value_codes import parse_numeric_codes
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.reading import read_raw_table
from synthwright.io.table_builder import build_typed_table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input


def read_implicate(path: Path, specs: Mapping[str, ColumnSpec]) -> pd.DataFrame:
    """The rows of `path`, with every missing code as a missing value.

    `specs` has the type and missing codes of each column, in file order. Columns are matched by
    index, since a format may have changed their names. Raises `ValueError` if the counts differ.
    """
    raw_columns = read_raw_table(Input(path=path, header_row=1), {}).columns
    columns, adapted_specs = [], {}
    for raw, (name, spec) in zip(raw_columns, specs.items(), strict=True):
        columns.append(replace(raw, name=name, untyped=False))
        adapted_specs[name] = _adapt_spec(spec, raw)
    table = build_typed_table(RawTable(columns), adapted_specs).table
    return pd.DataFrame({name: _to_series(table, name) for name in table.names}, copy=False)


def _adapt_spec(spec: ColumnSpec, raw: RawColumn) -> ColumnSpec:
    """`spec`, with the file's representation of the missing codes and dates."""
    codes = [*spec.missing_codes]
    if not isinstance(raw.cells, DictionaryArray):
        codes += map(format_number, parse_numeric_codes(codes).values())
    if raw.tags is not None:
        codes += raw.tags.levels.to_pylist()
    date_format = spec.format
    # Among missing codes, a format with typed columns holds the dates in ISO 8601.
    if date_format and isinstance(raw.cells, DictionaryArray):
        dates = raw.cells.levels.filter(~raw.cells.isin(codes))
        date_format = date_format if len(extract_fields(dates, date_format)[0]) else None
    return spec.model_copy(update={"missing_codes": tuple(codes), "format": date_format})


def _to_series(table: Table, name: str) -> pd.Series:
    column = table.get_column(name)
    is_text = column.date_format == TIME_OF_DAY or column.time_format.partial_patterns
    if column.kind is ColumnType.CATEGORY or is_text:
        text = pd.Series(format_column(table, name), dtype="str")
        return text.mask(text.isin(column.missing_codes))
    if column.marks:
        return pd.Series(get_numbers_with_limits(table, name))
    values = table.frame[name]
    is_time = column.kind is ColumnType.DATE or column.time_format.is_duration
    return values if is_time or values.hasnans else to_frame(table.select([name]))[name]

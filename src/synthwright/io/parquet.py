"""Reads and writes Parquet. Labels and missing codes are stored in each field's metadata."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from synthwright.core.column import TIME_OF_DAY, Column, ColumnType
from synthwright.core.table import Table
from synthwright.io import limits
from synthwright.io.dataframe import build_raw_column, to_frame
from synthwright.io.date_parsing import UTC
from synthwright.io.formatting import format_column
from synthwright.io.raw import RawColumn, RawTable
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input

_METADATA_KEY = b"synthwright"
_ROW_GROUP_ROWS = 2**20


def read_parquet(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the Parquet file at `path`, column by column. Neither `source` nor `specs` applies."""
    # In the default unit, nanoseconds, Spark's INT96 timestamps overflow after the year 2262.
    with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
        limits.check_shape(file.metadata.num_rows, len(file.schema_arrow))
        columns = [
            _convert_column(field, file.reader.read_column(index)).spill_cells()
            for index, field in enumerate(file.schema_arrow)
            if not field.name.startswith("__index_")  # An index of pandas that has no name.
        ]
        return RawTable([*_build_range_index_columns(file), *columns])


def _build_range_index_columns(file: pq.ParquetFile) -> Iterator[RawColumn]:
    """pandas stores an index of evenly spaced integers only as a range in the metadata."""
    schema = file.schema_arrow
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] not in (None, *schema.names):
            values = range(index["start"], index["stop"], index["step"])
            # A filter in another program keeps the stale metadata.
            if len(values) == file.metadata.num_rows:
                yield build_raw_column(str(index["name"]), pd.Series(values))


def _convert_column(field: pa.Field, cells: pa.ChunkedArray) -> RawColumn:
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    column = build_raw_column(
        field.name, cells.to_pandas(date_as_object=False, types_mapper=nullable_dtypes.get)
    )
    if _METADATA_KEY not in (field.metadata or {}):
        return column
    metadata = json.loads(field.metadata[_METADATA_KEY])
    return replace(
        column,
        untyped=metadata["holds_numbers"],
        label=metadata["label"],
        value_labels=metadata["value_labels"],
        missing_codes=tuple(metadata["missing_codes"]),
        ordered=metadata["ordered"],
    )


def write_parquet(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` by row group, with `label` in the schema's metadata."""
    row_groups = [
        slice(start, start + _ROW_GROUP_ROWS)
        for start in range(0, len(table) or 1, _ROW_GROUP_ROWS)
    ]
    fields = [
        pa.field(
            column.name,
            _select_type(table, column, row_groups),
            metadata={_METADATA_KEY: _serialize_metadata(column)},
        )
        for column in table.columns
    ]
    schema = pa.schema(fields, {"label": label} if label else None)
    with pq.ParquetWriter(path, schema) as writer:
        for rows in row_groups:
            arrays = [
                _build_typed_array(table.select([field.name]).view_rows(rows), field)
                for field in fields
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def _select_type(table: Table, column: Column, row_groups: Sequence[slice]) -> pa.DataType:
    """The type that holds `column` in all `row_groups`: text, else floats, else their only one."""
    if column.kind is ColumnType.CATEGORY and not column.stored_as_number:
        return pa.string()
    selected = table.select([column.name])
    types = {_build_array(selected.view_rows(rows), column).type for rows in row_groups}
    return next(each for each in (pa.string(), pa.float64(), *types) if each in types)


def _build_typed_array(table: Table, field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        return format_column(table, field.name).cast(pa.string())
    return _build_array(table, table.get_column(field.name)).cast(field.type, safe=False)


def _build_array(table: Table, column: Column) -> pa.Array:
    """A column has one type, so numbers among codes such as N are text, as in a CSV file."""
    values = to_frame(table)[column.name]
    if values.dtype.kind == "O":
        return format_column(table, column.name).cast(pa.string())
    array = pa.array(values, from_pandas=True)
    if column.kind is not ColumnType.DATE:
        return array
    if column.date_format == TIME_OF_DAY:
        return array.cast(pa.time64("us"))
    if column.date_format == UTC:
        return array.cast(pa.timestamp("us", column.time_format.time_zone or "UTC"))
    return array if column.has_time_of_day else array.cast(pa.date32())


def _serialize_metadata(column: Column) -> str:
    mark_texts = {mark.text for mark in column.marks}  # They are parsed again on reading.
    return json.dumps(
        {
            "holds_numbers": column.kind is ColumnType.NUMBER or column.stored_as_number,
            "label": column.label,
            "value_labels": dict(column.value_labels),
            "missing_codes": [code for code in column.missing_codes if code not in mark_texts],
            "ordered": column.ordered,
        }
    )

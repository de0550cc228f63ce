"""Reads SAS, Stata and SPSS files, with labels and extended or user-defined missing values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.errors import DataError
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.io import limits, xport
from synthwright.io.dataframe import build_raw_column, format_object
from synthwright.io.file_formats import get_catalog_path
from synthwright.io.missing_value_codes import SENTINEL_LABEL, restore_code
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.readstat_dates import StatisticalPackage, build_time_column, is_date_format
from synthwright.io.short_floats import fits_sas_length, round_to_sas_length, round_to_single
from synthwright.io.table_builder import normalize_name
from synthwright.io.table_decoding import BYTE_ENCODING, decode_table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input

_STATA_UNICODE_HEADER = re.compile(rb"<stata_dta><header><release>(?!117)")
_STATA_HEADER_BYTES = 64
_ENCODING_FAILURE = re.compile(r"(?i)encoding|convert string|codec|character set")


def read_stata(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the Stata file at `path`. Before Stata 14, a file does not record its encoding."""
    with path.open("rb") as file:
        is_unicode = bool(_STATA_UNICODE_HEADER.match(file.read(_STATA_HEADER_BYTES)))
    encoding = source.encoding if is_unicode else BYTE_ENCODING
    frame, metadata = _read_file(pyreadstat.read_dta, path, encoding, user_missing=True)
    table = _convert_frame(frame, metadata, "stata")
    return table if is_unicode else decode_table(table, source.encoding)


def read_spss(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the SPSS file at `path`, in `source.encoding` if that is set."""
    return _convert_frame(
        *_read_file(pyreadstat.read_sav, path, source.encoding, user_missing=True), "spss"
    )


def read_sas(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the SAS dataset at `path`, with labels from `source.catalog` or the default catalog."""
    catalog = source.catalog or get_catalog_path(path)
    if source.catalog is not None and not catalog.is_file():
        raise DataError(f"input.catalog: no file is at {catalog}.")
    frame, metadata = _read_file(pyreadstat.read_sas7bdat, path, source.encoding, user_missing=True)
    if catalog.is_file():
        formats = pyreadstat.read_sas7bcat(str(catalog), encoding=source.encoding)[1].value_labels
        variable_formats = metadata.variable_to_label.items()
        metadata.variable_value_labels = {
            name: formats[format_name]
            for name, format_name in variable_formats
            if format_name in formats
        }
    return _convert_frame(frame, metadata, "sas")


def read_xport(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the SAS transport file at `path`, which does not record its encoding."""
    frame, metadata = _read_file(pyreadstat.read_xport, path, BYTE_ENCODING)
    tags = xport.read_tags(path, metadata, len(frame))
    columns = _convert_frame(frame, metadata, "sas").columns
    table = RawTable([replace(column, tags=tags.get(column.name)) for column in columns])
    return decode_table(table, source.encoding)


def _read_file(
    read: Callable[..., Any], path: Path, encoding: str | None, **options: bool
) -> tuple[pd.DataFrame, Any]:
    try:
        header = read(str(path), metadataonly=True, encoding=encoding)[1]
        limits.check_shape(header.number_rows or 0, header.number_columns)
        limits.check_unstreamed_shape(header.number_rows or 0, header.number_columns, path.name)
        frame, metadata = read(
            str(path), encoding=encoding, disable_datetime_conversion=True, **options
        )
    except (pyreadstat.ReadstatError, UnicodeDecodeError) as error:
        if not _ENCODING_FAILURE.search(str(error)):
            raise
    else:
        if len(frame) < (header.number_rows or 0):
            raise DataError(f"{path.name} has fewer rows than its header states. It is truncated.")
        return frame, metadata
    raise DataError(
        f"The text in {path.name} is not valid in {encoding or 'the encoding that it records'}. "
        "Set input.encoding to the true one, such as cp1252."
    )


def _convert_frame(frame: pd.DataFrame, metadata: Any, package: StatisticalPackage) -> RawTable:
    return RawTable(
        [_convert_column(name, values, metadata, package) for name, values in frame.items()]
    )


def _convert_column(
    name: str, values: pd.Series, metadata: Any, package: StatisticalPackage
) -> RawColumn:
    is_text = metadata.readstat_variable_types[name] == "string"

    def format_value(value: object) -> str:
        is_tag = isinstance(value, str) and not is_text
        return f".{value}" if is_tag else normalize_name(format_object(value))

    labels = {
        format_value(v): text for v, text in metadata.variable_value_labels.get(name, {}).items()
    }
    intervals = [
        (interval["lo"], interval["hi"]) for interval in metadata.missing_ranges.get(name, ())
    ]
    letters = metadata.missing_user_values.get(name, [])
    codes = [
        *map(format_value, letters),
        *(format_value(low) for low, high in intervals if low == high),
    ]
    ranges = tuple((low, high) for low, high in intervals if low != high)
    cell_by_code = {format_value(letter): letter for letter in letters}
    for value, text in metadata.variable_value_labels.get(name, {}).items():
        is_number = not isinstance(value, str)
        if (
            is_number
            and SENTINEL_LABEL.fullmatch(text)
            and any(a <= value <= b for a, b in intervals)
        ):
            cell_by_code[format_value(value)] = value
    display_format = metadata.original_variable_types[name] or ""
    is_date = not is_text and is_date_format(display_format, package)
    if is_date:  # A user-defined missing value must not be converted to a date.
        for low, high in intervals:
            cell_by_code |= {format_value(v): v for v in values[values.between(low, high)].unique()}
    code_by_cell = {cell: restore_code(code, labels) for code, cell in cell_by_code.items()}
    tags = None
    if code_by_cell:
        is_tagged = values.isin(list(code_by_cell))
        tags = DictionaryArray.from_strings(
            to_string_array(values.where(is_tagged).map(code_by_cell).to_numpy(object))
        )
        values = values.astype(object).mask(is_tagged)
    if is_date:
        raw = build_time_column(name, values.to_numpy(float), display_format, package)
    else:
        raw = _widen_floats(build_raw_column(name, values), metadata, package)
    return replace(
        raw,
        tags=tags,
        label=metadata.column_names_to_labels.get(name) or None,
        value_labels=labels,
        missing_codes=(
            *(code for code in codes if code not in cell_by_code),
            *code_by_cell.values(),
        ),
        missing_ranges=ranges,
        ordered=metadata.variable_measure.get(name) == "ordinal",
    )


def _widen_floats(column: RawColumn, metadata: Any, package: StatisticalPackage) -> RawColumn:
    """Recover the decimals of a Stata `float`, or of a SAS numeric of under eight bytes."""
    if isinstance(column.cells, DictionaryArray):
        return column
    numbers = np.asarray(column.cells, np.float64)
    byte_count = metadata.variable_storage_width[column.name]
    round_to_storage: Callable[[Floats], NDArray[np.float64]]
    if metadata.readstat_variable_types[column.name] == "float":
        round_to_storage = round_to_single
    elif package == "sas" and 0 < byte_count < numbers.itemsize:
        is_ibm = metadata.file_format == "xport"
        if is_ibm and fits_sas_length(numbers, byte_count - 1):
            byte_count, is_ibm = byte_count - 1, False  # SAS adds a byte when it exports them.
        round_to_storage = partial(round_to_sas_length, byte_count=byte_count, is_ibm=is_ibm)
    else:
        return column
    return replace(column, cells=round_to_storage(numbers), round_to_storage=round_to_storage)

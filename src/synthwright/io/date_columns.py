"""Builds a date column from parsed timestamps, and prepares one for a format with typed columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.column import TIME_OF_DAY, Column, ColumnType, Resolution
from synthwright.core.precision import infer_resolution
from synthwright.core.spill import compute_by_chunk, spill_array
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.table import Table
from synthwright.core.time_format import DatePrecision, TimeFormat
from synthwright.core.time_patterns import NOT_A_TIME
from synthwright.core.time_zones import Timestamps, convert_to_local
from synthwright.io.formatting import encode_column
from synthwright.io.placeholder_dates import find_placeholder_days
from synthwright.io.time_formatting import format_dates, parse_placeholder_codes

_ISO_PARTIAL_PATTERNS = ("%Y-%m-%d", "%Y-%m", "%Y")


def describe_dates(column: Column, timestamps: Timestamps) -> Column:
    """`column` as a date, with the resolution of `timestamps` and no redundant pattern."""
    time_format, resolutions = column.time_format, [infer_resolution(timestamps)]
    if time_format.partial_patterns:
        resolutions = [Resolution.HOUR]
    elif time_format.time_zone:
        resolutions.append(infer_resolution(convert_to_local(timestamps, time_format.time_zone)))
    if column.date_format == TIME_OF_DAY:
        resolutions.append(Resolution.HOUR)
    resolution = max(resolutions, key=list(Resolution).index)
    column = replace(column, kind=ColumnType.DATE, resolution=resolution)
    if time_format.pattern == column.date_pattern:
        return replace(column, time_format=TimeFormat())
    return column


def separate_placeholders(
    column: Column, timestamps: Timestamps, declared_codes: Sequence[str]
) -> tuple[Timestamps, DictionaryArray | None]:
    """Move the placeholder dates, and any among `declared_codes`, from `timestamps` to codes."""
    if column.date_format == TIME_OF_DAY:
        return timestamps, None
    code_indices = np.full(len(timestamps), -1, np.min_scalar_type(-len(declared_codes) - 1))
    for index, placeholder in enumerate(parse_placeholder_codes(declared_codes)):
        code_indices[timestamps == placeholder] = index
    is_declared = code_indices >= 0
    days = find_placeholder_days(timestamps[~is_declared] if is_declared.any() else timestamps)
    if not (len(days) or is_declared.any()):
        return timestamps, None
    is_code = is_declared | compute_by_chunk(
        lambda chunk: np.isin(timestamps[chunk].astype("datetime64[D]"), days),
        len(timestamps),
        bool,
    )
    ordinary = np.where(is_code, NOT_A_TIME, timestamps)
    row_codes, placeholders = pd.factorize(timestamps[is_code])
    level_indices = np.empty(len(placeholders), np.intp)
    level_indices[row_codes] = code_indices[is_code]
    levels = pc.coalesce(
        to_string_array(declared_codes).take(pa.array(level_indices, mask=level_indices < 0)),
        format_dates(
            describe_dates(column, ordinary), np.where(level_indices < 0, placeholders, NOT_A_TIME)
        ),
    )
    codes = DictionaryArray(pa.nulls(len(levels)), row_codes).rename_levels(levels)
    return ordinary, codes.scatter_rows(is_code)


def truncate_partial_dates(
    column: Column, timestamps: Timestamps, resolution: Resolution
) -> tuple[Column, Timestamps]:
    """Truncate partial dates to a month or a day, in ISO 8601. Coarser ones are unchanged."""
    if resolution is Resolution.MONTH:
        precisions = np.fmax(pd.DatetimeIndex(timestamps).hour.to_numpy(), DatePrecision.MONTH)
        months = timestamps.astype(resolution.dtype).astype("datetime64[us]")
        timestamps = months + precisions.astype("timedelta64[h]")
    time_format = TimeFormat(partial_patterns=_ISO_PARTIAL_PATTERNS, is_verbatim=True)
    return replace(column, time_format=time_format, stored_as_number=False), timestamps


def convert_to_stored_times(table: Table, *, has_durations: bool = True) -> Table:
    """`table` as a format with typed columns stores it, with durations as text unless it has them.

    A verbatim column becomes a category of its text or digits. A placeholder becomes a date again.
    """
    arrays, missing, columns = {}, dict(table.missing), []
    for column in table.columns:
        name, time_format = column.name, column.time_format
        if time_format.is_verbatim or (time_format.is_duration and not has_durations):
            arrays[name] = encode_column(table, name).to_categorical()
            missing.pop(name, None)
            column = replace(column, kind=ColumnType.CATEGORY, time_format=TimeFormat())
        elif column.kind is ColumnType.DATE:
            # A zone that was inferred from offsets in text may be one of many that fit.
            zone = None if time_format.pattern else time_format.time_zone
            column = replace(column, time_format=replace(time_format, pattern=None, time_zone=zone))
            if name in missing:
                codes = DictionaryArray.from_categorical(missing[name])
                dates = parse_placeholder_codes(codes.levels.to_pylist())
                placeholders = pd.Series(codes.broadcast_to_rows(dates, "NaT"))
                arrays[name] = spill_array(table.frame[name].fillna(placeholders).to_numpy())
                other_codes = codes.reorder_levels(np.flatnonzero(np.isnat(dates)))
                missing[name] = other_codes.to_categorical()
        columns.append(column)
    frame = pd.DataFrame(dict(table.frame.items()) | arrays, copy=False) if arrays else table.frame
    return replace(table, columns=tuple(columns), frame=frame, missing=missing)

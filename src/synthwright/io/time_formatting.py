"""Converts between a date column's values and text in the spelling in which they came."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.column import Column, Resolution
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers, to_string_array
from synthwright.core.time_format import DatePrecision
from synthwright.core.time_patterns import (
    NOT_A_TIME,
    format_timestamps,
    get_letters,
    to_strptime_pattern,
)
from synthwright.core.time_zones import Timestamps
from synthwright.io.date_inference import DateHints, parse_date_candidates
from synthwright.io.durations import parse_durations


def format_dates(column: Column, timestamps: np.ndarray) -> pa.Array:
    """Format `timestamps` in the spelling of `column`, or else in ISO 8601. NaT is null."""
    unit = {Resolution.MILLISECOND: "ms", Resolution.MICROSECOND: "us"}.get(column.resolution, "s")
    codes, distinct = pd.factorize(timestamps.astype(f"datetime64[{unit}]"))
    time_format = column.time_format
    if time_format.partial_patterns:
        formatted = _format_partial_dates(distinct, time_format.partial_patterns)
    elif time_format.pattern:
        formatted = format_timestamps(distinct, time_format.pattern, time_format.time_zone)
    else:  # Arrow writes the fraction of a second as a part of %S.
        formatted = pc.strftime(pa.array(distinct), column.date_pattern.replace(".%f", ""))
    return DictionaryArray(formatted.cast(pa.large_string()), codes).to_arrow()


def _format_partial_dates(timestamps: Timestamps, patterns: Sequence[str]) -> pa.Array:
    precisions = pd.DatetimeIndex(timestamps).hour
    formatted = format_timestamps(timestamps, next(filter(None, patterns)))
    for precision in DatePrecision:
        if pattern := patterns[precision]:
            has_precision = pa.array(precisions == precision)
            formatted = pc.if_else(has_precision, format_timestamps(timestamps, pattern), formatted)
    return formatted


def get_text_pattern(column: Column) -> str | None:
    """The `format` that reads the text of the date `column` back, if it is not plain ISO 8601."""
    time_format = column.time_format
    coarse_pattern = column.date_format if column.date_format in ("%Y", "%Y-%m") else None
    patterns = (time_format.pattern, *time_format.partial_patterns, coarse_pattern)
    return None if time_format.is_duration else next(filter(None, patterns), None)


def get_strptime_pattern(column: Column) -> str | None:
    """The pattern with which `strptime` reads every date of `column`, if there is one."""
    time_format = column.time_format
    if time_format.partial_patterns or time_format.is_duration:
        return None
    return to_strptime_pattern(time_format.pattern) if time_format.pattern else column.date_pattern


def parse_time_labels(labels: pd.Series, column: Column) -> pd.Series:
    """Parse the text `labels` as values of the date or duration `column`, or else as missing."""
    text = DictionaryArray.from_strings(pa.array(labels, pa.large_string(), from_pandas=True))
    if column.time_format.is_duration:
        seconds = parse_durations(text.levels, is_expected=True)
        seconds = parse_plain_numbers(text.levels) if seconds is None else seconds
        return pd.Series(text.broadcast_to_rows(seconds, np.nan), labels.index)
    candidates = [
        parsed.values
        for pattern in (get_text_pattern(column), None)
        for parsed in parse_date_candidates(text.levels, DateHints("", pattern, True)).values()
    ]
    timestamps = min(candidates, key=lambda values: np.isnat(values).sum())
    return pd.Series(text.broadcast_to_rows(timestamps, "NaT"), labels.index)


def parse_placeholder_codes(codes: Sequence[str]) -> Timestamps:
    """The date of each of the missing `codes` that is a complete date, and NaT for any other."""
    return np.array([_parse_placeholder_code(code) for code in codes], "datetime64[us]")


def _parse_placeholder_code(code: str) -> np.datetime64:
    candidates = parse_date_candidates(to_string_array([code]), DateHints(is_declared=True))
    for parsed in candidates.values():
        if get_letters(parsed.time_format.pattern or "") >= {"Y", "d"}:
            return np.datetime64(parsed.values[0], "us")
    return NOT_A_TIME

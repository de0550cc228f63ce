"""Parses dates by a declared `format` that `time_patterns` does not cover."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from synthwright.core.column import TIME_OF_DAY
from synthwright.core.string_array import parse_plain_numbers
from synthwright.core.time_format import TimeFormat
from synthwright.core.time_patterns import YEAR_LETTERS, get_letters
from synthwright.core.time_zones import Timestamps

UTC = "%Y-%m-%dT%H:%M:%SZ"
SPREADSHEET = "spreadsheet"
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
_STRPTIME_EPOCH = np.datetime64("1900-01-01", "us")


@dataclass(frozen=True, repr=False, eq=False)
class ParsedDates:
    values: Timestamps  # NaT where a level matches no pattern.
    time_format: TimeFormat = field(default_factory=TimeFormat)
    date_format: str | None = None  # The value for `Column.date_format`.
    lacks_century: bool = False


def parse_foreign_pattern(levels: pa.Array, pattern: str) -> ParsedDates:
    """Parse day counts, or a pattern that only pandas knows. The output is ISO 8601."""
    if pattern == SPREADSHEET:
        seconds = np.rint(parse_plain_numbers(levels) * 86_400)
        return ParsedDates(np.asarray(_SPREADSHEET_EPOCH + seconds.astype("timedelta64[s]")))
    text = pd.array(levels, dtype="str")
    parsed = pd.to_datetime(text, format=pattern, errors="coerce", utc=True, cache=False)
    result = ParsedDates(np.array(parsed.tz_localize(None), dtype="datetime64[us]"))
    if (letters := get_letters(pattern)) and not letters & {*YEAR_LETTERS, "c", "x"}:
        times = result.values - _STRPTIME_EPOCH + np.datetime64(0, "us")
        return replace(result, values=times, date_format=TIME_OF_DAY)
    return replace(result, date_format=UTC if letters & {"z", "Z"} else None)

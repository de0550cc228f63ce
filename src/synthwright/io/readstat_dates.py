"""Dates in SAS, Stata and SPSS files: offsets from an epoch, identified by their display format.

pyreadstat converts few of the formats, wraps a duration at 24 hours, and converts a missing code to
a date. Its conversion is therefore disabled, and this module converts the offsets.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.column import TIME_OF_DAY, Column
from synthwright.core.time_format import TimeFormat
from synthwright.io.raw import RawColumn

StatisticalPackage = Literal["stata", "sas", "spss"]

_EPOCHS = {"stata": "1960-01-01", "sas": "1960-01-01", "spss": "1582-10-14"}
_TIME_OF_DAY_EPOCH = "1970-01-01"
_TIMESTAMP_RANGE = np.array(["0001-01-01", "10000-01-01"], "datetime64[us]")
_SECONDS_PER_UNIT = {"D": 86_400, "s": 1, "ms": 1e-3}
_STATA_PERIODS_PER_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}  # %ty stores the year itself.
# Stata's %tC counts the leap second that was inserted before each of these months.
_LEAP_MONTHS = np.array(
    [
        *(f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999)),
        *(f"{year}-01" for year in (2006, 2009, 2017)),
        *(f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997)),
        *(f"{year}-07" for year in (2012, 2015)),
    ],
    "datetime64[ms]",
)
_LEAP_OFFSETS = (np.sort(_LEAP_MONTHS) - np.datetime64(_EPOCHS["stata"])).astype(np.float64)
_LEAP_FORMAT_REGEX = r"%-?tC.*"
_WIDTH_REGEX = r"\d*\.?\d*"

# For a date, a date with a time, and a time of day: the unit, the format that is written, and the
# formats that are read.
_DATE_FORMATS: Mapping[StatisticalPackage, list[tuple[Any, str, str]]] = {
    "stata": [
        ("D", "%td", r"%-?t?d.*"),
        ("ms", "%tc", r"%-?t[cC].*"),
        ("ms", "%tcHH:MM:SS", r"%-?t[cC]([Hh][Hh]|MM|mm|SS|ss?|[aA]\.?[mM]|[:._])+"),
    ],
    "sas": [
        (
            "D",
            "YYMMDD10.",
            r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|YEAR"
            rf"|(WEEK|WORD)DAT[EX]|NLDATE[A-Z]*|(E|B|IS)8601DA){_WIDTH_REGEX}",
        ),
        (
            "s",
            "DATETIME20.",
            r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*"
            rf"|(E|B|IS)8601D[NTZ]){_WIDTH_REGEX}",
        ),
        ("s", "TIME8.", rf"(TIME|TIMEAMPM|HHMM|TOD|(E|B|IS)8601TM){_WIDTH_REGEX}"),
    ],
    "spss": [
        ("s", "DATE11", rf"([AEJS]?DATE|MOYR|QYR|WKYR){_WIDTH_REGEX}"),
        ("s", "DATETIME20", rf"(DATETIME|YMDHMS){_WIDTH_REGEX}"),
        ("s", "TIME8", rf"D?TIME{_WIDTH_REGEX}"),
    ],
}


def to_epoch_offsets(
    column: Column, values: np.ndarray, package: StatisticalPackage
) -> tuple[Floats, str]:
    """Convert the dates or durations of `column` to the offsets and display format of `package`.

    A column that was read from `package` keeps its display format.
    """
    is_time = column.date_format == TIME_OF_DAY or column.time_format.is_duration
    date_formats = _DATE_FORMATS[package]
    unit, display_format, _ = date_formats[2 if is_time else column.has_time_of_day]
    source_package, _, source_format = (column.time_format.display_format or "").partition(":")
    if source_package == package:
        display_format = source_format
        if periods_per_year := _get_periods_per_year(display_format):
            return _convert_to_periods(values, periods_per_year), display_format
        unit = next(u for u, _, regex in date_formats if re.fullmatch(regex, display_format))
    if column.time_format.is_duration:
        return values / _SECONDS_PER_UNIT[unit], display_format
    epoch = np.datetime64(_TIME_OF_DAY_EPOCH if is_time else _EPOCHS[package])
    offsets = (values - epoch) / np.timedelta64(1, unit)
    if re.fullmatch(_LEAP_FORMAT_REGEX, display_format):
        offsets += 1000 * np.searchsorted(_LEAP_OFFSETS, offsets, side="right")
    return offsets, display_format


def _convert_to_periods(timestamps: np.ndarray, periods_per_year: int) -> Floats:
    """The number of Stata's periods from its epoch to each of `timestamps`."""
    epoch = np.datetime64(_EPOCHS["stata"], "M")
    months = (timestamps.astype("datetime64[M]") - epoch) / np.timedelta64(1, "M")
    if periods_per_year != _STATA_PERIODS_PER_YEAR["w"]:
        return np.asarray(np.floor(months * periods_per_year / 12))
    weeks = (timestamps - timestamps.astype("datetime64[Y]")) / np.timedelta64(7, "D")
    return np.asarray(np.floor(months / 12) * periods_per_year + np.floor(weeks).clip(max=51))


def is_date_format(display_format: str, package: StatisticalPackage) -> bool:
    """Whether `display_format` is a date, time or period format of `package`."""
    is_period = _get_periods_per_year(display_format) is not None
    return is_period or any(
        re.fullmatch(format_regex, display_format) for *_, format_regex in _DATE_FORMATS[package]
    )


def build_time_column(
    name: str, offsets: Floats, display_format: str, package: StatisticalPackage
) -> RawColumn:
    """Convert `offsets` in a `display_format` of `package` to a raw column called `name`.

    Times outside one day are durations, and offsets outside the range of dates stay numbers.
    """
    cells, date_format = _convert_offsets(offsets, display_format, package)
    is_date = cells.dtype.kind == "M"
    time_regex = _DATE_FORMATS[package][2][2]
    is_duration = not is_date and package != "stata" and re.fullmatch(time_regex, display_format)
    if not (is_date or is_duration):
        return RawColumn(name, cells)
    time_format = TimeFormat(is_duration=not is_date, display_format=f"{package}:{display_format}")
    return RawColumn(name, cells, date_format=date_format, time_format=time_format)


def _convert_offsets(
    offsets: Floats, display_format: str, package: StatisticalPackage
) -> tuple[np.ndarray, str | None]:
    if re.fullmatch(_LEAP_FORMAT_REGEX, display_format):  # 23:59:60 is read as 23:59:59.
        leap_starts = _LEAP_OFFSETS + 1000 * np.arange(len(_LEAP_OFFSETS))
        offsets = offsets - 1000 * np.searchsorted(leap_starts, offsets, side="right")
    epoch = np.datetime64(_EPOCHS[package], "us")
    if periods_per_year := _get_periods_per_year(display_format):
        return _convert_seconds_to_timestamps(
            _convert_periods_to_seconds(offsets, periods_per_year), epoch, offsets
        ), None
    date_seconds, timestamp_seconds, time_seconds = (
        offsets * _SECONDS_PER_UNIT[unit] if re.fullmatch(format_regex, display_format) else None
        for unit, _, format_regex in _DATE_FORMATS[package]
    )
    if (
        time_seconds is not None
        and not ((time_seconds < 0) | (time_seconds >= _SECONDS_PER_UNIT["D"])).any()
    ):
        return _convert_seconds_to_timestamps(
            time_seconds, np.datetime64(_TIME_OF_DAY_EPOCH, "us"), offsets
        ), TIME_OF_DAY
    if date_seconds is not None:
        timestamp_seconds = date_seconds // _SECONDS_PER_UNIT["D"] * _SECONDS_PER_UNIT["D"]
    return offsets if timestamp_seconds is None else _convert_seconds_to_timestamps(
        timestamp_seconds, epoch, offsets
    ), None


def _get_periods_per_year(display_format: str) -> int | None:
    match = re.match(r"%-?t([wmqh])", display_format)
    return _STATA_PERIODS_PER_YEAR[match[1]] if match else None


def _convert_periods_to_seconds(offsets: Floats, periods_per_year: int) -> Floats:
    """Seconds from the epoch to the start of each period. Stata's weeks restart on 1 January."""
    years, period_index = np.divmod(np.floor(offsets).clip(-1e6, 1e6), periods_per_year)
    is_weekly = periods_per_year == _STATA_PERIODS_PER_YEAR["w"]
    months = years * 12 + (0 if is_weekly else period_index * 12 // periods_per_year)
    epoch = np.datetime64(_EPOCHS["stata"])
    starts = epoch.astype("datetime64[M]") + months.astype("timedelta64[M]")
    days = (starts - epoch) / np.timedelta64(1, "D") + 7 * period_index * is_weekly
    return np.asarray(days * _SECONDS_PER_UNIT["D"])


def _convert_seconds_to_timestamps(
    seconds: Floats, epoch: np.datetime64, fallback: Floats
) -> np.ndarray:
    start, end = (_TIMESTAMP_RANGE - epoch) / np.timedelta64(1, "s")
    if ((seconds < start) | (seconds >= end)).any():
        return fallback
    fraction, integer_part = np.modf(seconds)
    # A float64 represents the seconds since 1582 to only five decimal places.
    microseconds = (
        np.where(np.abs(integer_part) < 2**32, fraction.round(6), fraction.round(5)) * 1e6
    )
    timestamps = epoch + integer_part.astype("timedelta64[s]")
    return np.asarray(timestamps + np.rint(microseconds).astype("timedelta64[us]"))

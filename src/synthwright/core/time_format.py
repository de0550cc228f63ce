"""How a source represents dates, times and durations, so that the output can do the same."""

from dataclasses import dataclass
from enum import IntEnum


class DatePrecision(IntEnum):
    """The finest known part of a partial date, which is stored as the start of its period.

    The value is stored as the timestamp's hour, so it follows the cell through every operation.
    """

    DAY = 0
    MONTH = 1
    YEAR = 2


@dataclass(frozen=True)
class TimeFormat:
    """The defaults describe a date in ISO 8601, or a column that holds no time."""

    pattern: str | None = None  # A pattern of `core.time_patterns`, or a style of `io.durations`.
    # In a column of mixed precision: the pattern of each `DatePrecision`, or "" if it is unused.
    partial_patterns: tuple[str, ...] = ()
    is_duration: bool = False  # A number column that counts seconds.
    is_verbatim: bool = False  # A format with typed columns stores the text or digits, not a date.
    display_format: str | None = None  # In SAS, Stata or SPSS, such as stata:%tq.
    time_zone: str | None = None  # The zone of the source. The timestamps are stored in UTC.

"""The one description of a column. Validation, sampling and the codebook all derive from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats
from synthwright.core.censoring import CensoringMark
from synthwright.core.time_format import TimeFormat

MIN_UNITS = 5
"""A value that fewer units hold is rare, and is never released because a unit held it."""

TIME_OF_DAY = "%H:%M:%S"
"""The `date_format` of times of day, which are stored as timestamps on 1 January 1970."""


class ColumnType(StrEnum):
    CATEGORY = "category"  # pandas Categorical of strings
    NUMBER = "number"  # float64
    DATE = "date"  # datetime64[us], without a time zone


class Role(StrEnum):
    OTHER = "other"
    KEY = "key"  # An intruder might know it.
    SENSITIVE = "sensitive"  # An intruder might want it.
    WEIGHT = "weight"
    IDENTIFIER = "identifier"  # Left out of the gold-standard dataset.
    TEXT = "text"  # Left out too.


class Resolution(StrEnum):
    YEAR = "year"
    MONTH = "month"
    DAY = "day"
    HOUR = "hour"
    MINUTE = "minute"
    SECOND = "second"
    MILLISECOND = "millisecond"
    MICROSECOND = "microsecond"

    @property
    def dtype(self) -> str:
        units = dict(zip(Resolution, ("Y", "M", "D", "h", "m", "s", "ms", "us"), strict=True))
        return f"datetime64[{units[self]}]"


@dataclass(frozen=True)
class Column:
    """Bounds and `levels` are what the study declares. A learned domain is never stored here."""

    name: str
    kind: ColumnType
    role: Role = Role.OTHER
    label: str | None = None
    # Labels come from the confidential file, and may name levels that must not be released.
    value_labels: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Such as "-8", ".a" or "N"; in a category, also levels. Some come from the file, as labels do.
    missing_codes: tuple[str, ...] = field(default=(), repr=False)
    required: bool = False  # No cell may be blank.
    levels: tuple[str, ...] | None = None  # The allowed categories.
    public: tuple[str, ...] = ()  # Values that may be released however few units hold them.
    pool_rare_as: str | None = None  # The level that stands for rare ones; None redraws them.
    ordered: bool = False  # The categories' order means something.
    stored_as_number: bool = False  # A category whose levels are written as numbers.
    minimum: float | None = None  # On the scale of `to_numbers`.
    maximum: float | None = None
    decimals: int | None = None  # 0 for whole numbers; None for full precision.
    resolution: Resolution = Resolution.DAY
    date_format: str | None = None  # Where `date_pattern` is not the usual one.
    time_format: TimeFormat = field(default_factory=TimeFormat)
    # Those of a number's `missing_codes` that are detection limits or top codes.
    marks: tuple[CensoringMark, ...] = field(default=(), repr=False)
    has_hierarchy: bool = False  # A rare code falls back to a prefix.
    separator: str | None = None  # Joins the options of a multi-select answer.
    # Labels that are rare despite `MIN_UNITS` units. Only a synthesizer's input has any.
    withheld_levels: tuple[str, ...] = field(default=(), repr=False)

    @property
    def has_time_of_day(self) -> bool:
        is_coarse = self.resolution in (Resolution.YEAR, Resolution.MONTH, Resolution.DAY)
        return not (is_coarse or self.time_format.partial_patterns)

    @property
    def date_pattern(self) -> str:
        """The `strftime` pattern of the column in ISO 8601, used unless `time_format` has one."""
        pattern = self.date_format or ("%Y-%m-%d %H:%M:%S" if self.has_time_of_day else "%Y-%m-%d")
        has_fraction = self.resolution in (Resolution.MILLISECOND, Resolution.MICROSECOND)
        return pattern.replace("%S", "%S.%f") if has_fraction else pattern

    def to_numbers(self, values: pd.Series) -> Floats:
        """A number as it is, a date as a count of its resolution since 1970. Missing is NaN."""
        if self.kind is ColumnType.NUMBER:
            return np.asarray(values, dtype=np.float64)
        timestamps = np.asarray(values).astype(self.resolution.dtype)
        return np.where(np.isnat(timestamps), np.nan, timestamps.view(np.int64))

    def from_numbers(self, numbers: Floats) -> pd.Series:
        if self.kind is ColumnType.NUMBER:
            return pd.Series(numbers, copy=False)
        not_a_time = np.iinfo(np.int64).min
        counts = np.where(np.isnan(numbers), not_a_time, np.rint(numbers)).astype(np.int64)
        return pd.Series(counts.view(self.resolution.dtype).astype("datetime64[us]"))

"""What a part of an expression evaluates to."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.string_array import DictionaryArray, parse_plain_numbers, to_string_array

# A float of days is exact to the millisecond, and no finer.
MILLISECONDS_PER_DAY = 86_400_000
_FIRST_DAY, _END_DAY = np.array(["0001-01-01", "10000-01-01"], "datetime64[D]").astype(float)


class ExpressionError(Exception):
    """An invalid expression. The caller adds the expression's text."""


class ValueType(StrEnum):
    NUMBER = "number"
    DATE = "date"
    TRUTH = "condition"
    TEXT = "category"


@dataclass(frozen=True, repr=False, eq=False)
class Value:
    """One entry for each row, or a single one for a constant."""

    type: ValueType
    # Days since 1970 for a date, 1 or 0 for a condition, and for text a position in `levels`.
    # NaN is blank or unknown.
    data: Floats
    levels: pa.Array = None
    column: Column | None = None  # If the value is a column as it stands.
    any_type: bool = False  # True of `missing`, which takes the type of what stands beside it.
    resolution: Resolution = Resolution.MICROSECOND  # At which a date is compared.

    @classmethod
    def from_text(cls, text: DictionaryArray, column: Column | None = None) -> Value:
        return cls(
            ValueType.TEXT, np.where(text.codes < 0, np.nan, text.codes), text.levels, column
        )

    @classmethod
    def from_timestamps(cls, timestamps: np.ndarray, column: Column | None = None) -> Value:
        ticks = timestamps.astype("datetime64[us]").view(np.int64)
        days = np.where(np.isnat(timestamps), np.nan, ticks / (MILLISECONDS_PER_DAY * 1000))
        resolution = get_comparison_resolution(column) if column else Resolution.MICROSECOND
        return cls(ValueType.DATE, days, column=column, resolution=resolution)

    @classmethod
    def from_days(cls, days: Floats) -> Value:
        """What falls outside the years 1 to 9999 is blank."""
        return cls(ValueType.DATE, np.where((days >= _FIRST_DAY) & (days < _END_DAY), days, np.nan))

    @classmethod
    def from_constant(cls, constant: float | str | bool | None) -> Value:
        if isinstance(constant, str):
            text = cls(ValueType.TEXT, np.zeros(1), to_string_array([constant]))
            return text if ":" in constant else replace(text, resolution=Resolution.DAY)
        kind = ValueType.TRUTH if isinstance(constant, bool) else ValueType.NUMBER
        return cls(kind, np.array([constant], np.float64), any_type=constant is None)

    @classmethod
    def from_truth(cls, true: Mask, unknown: Mask | bool = False) -> Value:
        data = np.where(unknown, np.nan, true) if np.any(unknown) else true.astype(np.float64)
        return cls(ValueType.TRUTH, data)

    @property
    def blank(self) -> Mask:
        return np.isnan(self.data)

    @property
    def description(self) -> str:
        return (
            f"{self.column.name} is a {self.type}" if self.column else f"one part is a {self.type}"
        )

    def broadcast(self, row_count: int) -> Floats:
        return self.data if len(self.data) == row_count else np.full(row_count, self.data[0])

    def to_text(self) -> DictionaryArray:
        if self.type is ValueType.TEXT:
            return DictionaryArray(self.levels, np.nan_to_num(self.data, nan=-1).astype(np.intp))
        if self.type is not ValueType.NUMBER:
            raise ExpressionError(f"text is needed, but {self.description}.")
        return DictionaryArray.from_numbers(self.data)

    def to_numeric(self) -> Value:
        """Itself, or a category whose levels are all numbers as those numbers."""
        if self.type is not ValueType.TEXT:
            return self
        text = self.to_text()
        numbers = text.broadcast_to_rows(parse_plain_numbers(text.levels), np.nan)
        if (np.isnan(numbers) & ~self.blank).any():
            raise ExpressionError(f"a number is needed, but {self.description} with text in it.")
        return Value(ValueType.NUMBER, numbers)

    def to_numbers(self) -> Floats:
        if self.type is ValueType.DATE:
            raise ExpressionError(
                f"a number is needed, but {self.description}. Try year() or a difference."
            )
        return self.to_numeric().data

    def to_truth(self) -> Floats:
        if self.type is not ValueType.TRUTH:
            raise ExpressionError(
                f"a condition is needed, but {self.description}. Compare it with something."
            )
        return self.data

    def to_days(self) -> Floats:
        """A date, or quoted text that spells one."""
        if self.type is ValueType.DATE:
            return self.data
        if self.type is ValueType.TEXT and self.column is None:
            iso_strings = [
                f"1970-01-01 {t}" if t[2:3] == ":" else t for t in self.levels.to_pylist()
            ]
            parsed = pd.to_datetime(iso_strings, format="ISO8601", errors="coerce", utc=True)
            # pandas also reads "now" and "today", with which no run could be repeated.
            if not parsed.hasnans and not any(text.isalpha() for text in iso_strings):
                days = Value.from_timestamps(parsed.tz_localize(None).to_numpy()).data
                return self.to_text().broadcast_to_rows(days, np.nan)
        raise ExpressionError(f'a date such as "2020-12-31" is needed, but {self.description}.')

    def truncate_days(self, resolution: Resolution) -> Floats:
        """`to_days`, rounded down to the start of a day, month or year of `resolution`."""
        if resolution is Resolution.MICROSECOND:
            return self.to_days()
        return Value.from_timestamps(self.to_timestamps().astype(resolution.dtype)).data

    def to_timestamps(self) -> np.ndarray:
        milliseconds = np.rint(self.to_days() * MILLISECONDS_PER_DAY)
        return milliseconds.astype("timedelta64[ms]") + np.datetime64(0, "us")  # type: ignore[no-any-return]

    def to_series(self, row_count: int) -> pd.Series:
        value = Value(self.type, self.broadcast(row_count), self.levels)
        if self.type is ValueType.TEXT:
            return pd.Series(value.to_text().drop_unused_levels().sort_levels().to_categorical())
        if self.type is ValueType.TRUTH:
            return pd.Series(pd.arrays.BooleanArray(value.data == 1, value.blank))
        return pd.Series(value.to_timestamps() if self.type is ValueType.DATE else value.data)


def get_comparison_resolution(column: Column) -> Resolution:
    """The period that one date of `column` stands for. A timestamp stands for an instant.

    Full dates that all fall on the first of a month are still days.
    """
    if column.has_time_of_day:
        return Resolution.MICROSECOND
    pattern = column.time_format.pattern or column.date_pattern
    is_period = column.resolution in (Resolution.YEAR, Resolution.MONTH) and "d" not in pattern
    return column.resolution if is_period else Resolution.DAY


def select_coarsest(*resolutions: Resolution) -> Resolution:
    """The one of `resolutions` with the longest period."""
    return min(resolutions, key=list(Resolution).index)


def build_column_value(column: Column, values: pd.Series) -> Value:
    """A column in which every missing code is blank."""
    if column.kind is ColumnType.NUMBER:
        return Value(ValueType.NUMBER, values.to_numpy(), column=column)
    if column.kind is ColumnType.DATE:
        return Value.from_timestamps(values.to_numpy(), column)
    text = DictionaryArray.from_categorical(values.array)
    if column.missing_codes:
        text = text.reorder_levels(np.flatnonzero(~text.isin(column.missing_codes)))
    return Value.from_text(text, column)


def unify_types(*values: Value) -> list[Value]:
    """The values in one type, and if that is text, with one set of levels."""
    types = {value.type for value in values if not value.any_type}
    if ValueType.DATE in types:
        return [Value(ValueType.DATE, v.data if v.any_type else v.to_days()) for v in values]
    if ValueType.TEXT not in types:
        return [
            Value(ValueType.TRUTH if types == {ValueType.TRUTH} else ValueType.NUMBER, v.data)
            for v in values
        ]
    texts = [value.to_text() for value in values]
    merged = DictionaryArray.from_strings(pa.concat_arrays([text.levels for text in texts]))
    starts = np.cumsum([0, *(len(text.levels) for text in texts)])
    return [
        Value.from_text(
            DictionaryArray(merged.levels, text.broadcast_to_rows(merged.codes[start:end], -1))
        )
        for text, start, end in zip(texts, starts, starts[1:], strict=False)
    ]

"""The functions that an expression may call. A blank argument gives a blank, unless stated."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats
from synthwright.core.column import Resolution
from synthwright.core.expression.values import Value, ValueType, select_coarsest, unify_types
from synthwright.core.string_array import MAX_EXACT_INTEGER, DictionaryArray


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Value]
    min_arguments: int = 1
    max_arguments: float = 1
    counts: range | None = None  # What the second argument may be, if it must be written out.


def build_number_value(data: Floats) -> Value:
    """What has no finite value, such as a division by zero, is blank."""
    return Value(ValueType.NUMBER, np.where(np.isinf(data), np.nan, data))


def _wrap_numeric(function: Callable[[Floats], Any]) -> Function:
    return Function(lambda value: build_number_value(function(value.to_numbers())))


def _wrap_date_part(part: str, offset: int = 0) -> Function:
    def apply(value: Value) -> Value:
        return build_number_value(
            np.asarray(getattr(pd.DatetimeIndex(value.to_timestamps()), part), float) + offset
        )

    return Function(apply)


def _wrap_reduction(function: np.ufunc) -> Function:
    def apply(*values: Value) -> Value:
        has_dates = any(value.type is ValueType.DATE for value in values)
        parts = [value.to_days() if has_dates else value.to_numbers() for value in values]
        return Value(
            ValueType.DATE if has_dates else ValueType.NUMBER,
            reduce(function, parts),
            resolution=select_coarsest(*(value.resolution for value in values)),
        )

    return Function(apply, 2, math.inf)


def _round_half_away(value: Value, decimal_places: Value | None = None) -> Value:
    """Halves go away from zero, as in SAS, SPSS and spreadsheets."""
    numbers, digits = (
        value.to_numbers(),
        0 if decimal_places is None else int(decimal_places.data[0]),
    )
    scaled = numbers * 10.0**digits
    fraction, integer_part = np.modf(scaled)
    integer_part += np.trunc(2 * fraction.round(9)).clip(-1, 1)
    rounded = integer_part / 10.0**digits if digits > 0 else integer_part * 10.0**-digits
    return build_number_value(np.where(np.abs(scaled) < MAX_EXACT_INTEGER, rounded, numbers) + 0.0)


def _coalesce_values(*values: Value) -> Value:
    unified = unify_types(*values)
    data = reduce(lambda a, b: np.where(np.isnan(a), b, a), [value.data for value in unified])
    resolution = select_coarsest(*(value.resolution for value in values))
    return Value(unified[0].type, data, unified[0].levels, resolution=resolution)


def _sum_values(*values: Value) -> Value:
    """Blanks count as zero, unless all are blank."""
    parts = np.array(np.broadcast_arrays(*(value.to_numbers() for value in values)))
    return build_number_value(
        np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))
    )


def _count_years_between(start: Value, end: Value) -> Value:
    """Completed years, as an age is counted."""

    def encode_date(value: Value) -> Floats:
        date = pd.DatetimeIndex(value.to_timestamps())
        return np.asarray(date.year * 10_000.0 + date.month * 100 + date.day)

    return build_number_value(np.trunc((encode_date(end) - encode_date(start)) / 10_000))


def _build_date(year: Value, month: Value, day: Value) -> Value:
    years, months, days = np.broadcast_arrays(
        year.to_numbers(), month.to_numbers(), day.to_numbers()
    )
    exists = (years >= 1) & (years <= 9999) & (months >= 1) & (months <= 12)
    exists &= (days >= 1) & (days <= 31) & (years % 1 + months % 1 + days % 1 == 0)
    month_count = np.where(exists, (years - 1970) * 12 + months - 1, np.nan)
    first = month_count.astype("timedelta64[M]") + np.datetime64(0, "M")
    dates = first + (days - 1).astype("timedelta64[D]")
    existing = np.where(dates.astype(first.dtype) == first, dates, np.datetime64("NaT", "D"))
    return replace(Value.from_timestamps(existing), resolution=Resolution.DAY)


def _wrap_substring(get_slice_bounds: Callable[[int], tuple[int, int | None]]) -> Function:
    def apply(value: Value, length: Value) -> Value:
        text = value.to_text()
        parts = pc.utf8_slice_codeunits(text.levels, *get_slice_bounds(int(length.data[0])))
        return Value.from_text(text.rename_levels(pc.if_else(pc.equal(parts, ""), None, parts)))

    return Function(apply, 2, 2, range(1, 300))


def _concat_strings(*values: Value) -> Value:
    row_count = max(len(value.data) for value in values) if all(len(v.data) for v in values) else 0
    parts = [Value(v.type, v.broadcast(row_count), v.levels).to_text().to_arrow() for v in values]
    joined = pc.binary_join_element_wise(*parts, pa.scalar("", pa.large_string()))
    return Value.from_text(DictionaryArray.from_strings(joined))


FUNCTIONS: Mapping[str, Function] = {
    "abs": _wrap_numeric(np.abs),
    "ceil": _wrap_numeric(np.ceil),
    "floor": _wrap_numeric(np.floor),
    "exp": _wrap_numeric(np.exp),
    "log": _wrap_numeric(np.log),
    "log10": _wrap_numeric(np.log10),
    "log1p": _wrap_numeric(np.log1p),
    "sqrt": _wrap_numeric(np.sqrt),
    "number": _wrap_numeric(np.asarray),
    "round": Function(_round_half_away, 1, 2, range(-15, 16)),
    "min": _wrap_reduction(np.minimum),
    "max": _wrap_reduction(np.maximum),
    "sum": Function(_sum_values, 2, math.inf),
    "coalesce": Function(_coalesce_values, 2, math.inf),
    "year": _wrap_date_part("year"),
    "quarter": _wrap_date_part("quarter"),
    "month": _wrap_date_part("month"),
    "day": _wrap_date_part("day"),
    "weekday": _wrap_date_part("day_of_week", offset=1),
    "hour": _wrap_date_part("hour"),
    "minute": _wrap_date_part("minute"),
    "date": Function(_build_date, 3, 3),
    "years_between": Function(_count_years_between, 2, 2),
    "left": _wrap_substring(lambda length: (0, length)),
    "right": _wrap_substring(lambda length: (-length, None)),
    "concat": Function(_concat_strings, 1, math.inf),
}

"""Reads a constant in the spelling of the date column that it is compared with."""

from dataclasses import replace

import numpy as np

from synthwright.core.expression.values import Value, ValueType
from synthwright.core.time_patterns import parse_timestamps


def parse_time_literal(value: Value, other: Value) -> Value:
    """`value` as a date if it is a constant such as "2020Q1" or 19701103, spelled like `other`."""
    is_constant = value.column is None and len(value.data) == 1 and not value.any_type
    if not is_constant or value.type not in (ValueType.TEXT, ValueType.NUMBER):
        return value
    if other.type is not ValueType.DATE or other.column is None:
        return value
    time_format = other.column.time_format
    if not (time_format.is_verbatim and time_format.pattern):
        return value
    timestamps = parse_timestamps(value.to_text().to_arrow(), time_format.pattern)
    if np.isnat(timestamps).any():
        return value
    return replace(Value.from_timestamps(timestamps), resolution=other.resolution)

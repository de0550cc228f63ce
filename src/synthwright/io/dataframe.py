"""Converts between pandas data frames and tables."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from synthwright.core.column import TIME_OF_DAY, ColumnType
from synthwright.core.string_array import (
    MAX_EXACT_INTEGER,
    DictionaryArray,
    format_number,
    to_string_array,
)
from synthwright.core.table import Table
from synthwright.core.time_format import TimeFormat
from synthwright.io.date_columns import convert_to_stored_times
from synthwright.io.date_parsing import UTC
from synthwright.io.formatting import format_column, to_stored_column
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.short_floats import round_to_single
from synthwright.io.table_builder import is_normalized, normalize_name

_NUMERIC_INFERRED_TYPES = {"integer", "integer-na", "mixed-integer-float", "decimal"}
_DURATION = TimeFormat(is_duration=True)


def build_raw_table(frame: pd.DataFrame) -> RawTable:
    """Convert `frame` to raw columns. The index is ignored, and column names become strings."""
    return RawTable([build_raw_column(str(name), values) for name, values in frame.items()])


def build_raw_column(name: str, values: pd.Series) -> RawColumn:
    """Convert `values` of any pandas dtype to a raw column called `name`."""
    values = _to_pandas_dtype(values)
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = to_string_array([format_object(level) for level in dtype.categories])
        text = (
            DictionaryArray(pa.nulls(len(levels)), values.array.codes)
            .rename_levels(levels)
            .drop_unused_levels()
        )
        is_numeric = _is_numeric_dtype(dtype.categories.dtype)
        return RawColumn(name, text, is_numeric, is_category=True, ordered=bool(dtype.ordered))
    if types.is_datetime64_any_dtype(dtype):
        timestamps = pd.DatetimeIndex(values)
        if timestamps.tz is None:
            return RawColumn(name, timestamps.to_numpy("datetime64[us]"))
        zone = pa.timestamp("us", timestamps.tz).tz
        return RawColumn(
            name,
            timestamps.tz_convert(None).to_numpy("datetime64[us]"),
            date_format=UTC,
            time_format=TimeFormat(time_zone=None if zone == "UTC" else zone),
        )
    if types.is_timedelta64_dtype(dtype):
        seconds = values.to_numpy("timedelta64[us]") / np.timedelta64(1, "s")
        return RawColumn(name, seconds, time_format=_DURATION)
    if _is_numeric_dtype(dtype):
        return _convert_numbers(name, values)
    if types.is_string_dtype(dtype) and not types.is_object_dtype(dtype):
        return RawColumn(name, DictionaryArray.from_strings(pa.array(values, pa.large_string())))
    return _convert_objects(name, values)


def _is_arrow_dictionary(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)


def _to_pandas_dtype(values: pd.Series) -> pd.Series:
    """An Arrow dictionary as a categorical, decimals as objects, and times in NumPy's types."""
    dtype = values.dtype
    if _is_arrow_dictionary(dtype):
        return pa.array(values).to_pandas()
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_temporal(dtype.pyarrow_dtype):
        return pa.array(values).to_pandas(date_as_object=False)
    is_decimal = isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(dtype.pyarrow_dtype)
    return values.astype(object) if is_decimal else values


def _is_numeric_dtype(dtype: object) -> bool:
    return bool(types.is_integer_dtype(dtype) or types.is_float_dtype(dtype))


def _convert_numbers(name: str, values: pd.Series) -> RawColumn:
    numbers = values.to_numpy(np.float64, na_value=np.nan)
    if types.is_integer_dtype(values.dtype):
        if (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return RawColumn(
                name,
                DictionaryArray.from_strings(pa.array(values).cast(pa.large_string())),
                untyped=True,
            )
    elif values.dtype.itemsize == 4:
        return RawColumn(name, round_to_single(numbers), round_to_storage=round_to_single)
    elif values.dtype.itemsize == 2:  # Arrow does not format half-precision floats.
        numbers = numbers.astype(np.float16).astype(str).astype(np.float64)
    return RawColumn(name, numbers)


def _convert_objects(name: str, values: pd.Series) -> RawColumn:
    inferred_type = types.infer_dtype(values, skipna=True)
    if inferred_type == "string":
        return RawColumn(name, DictionaryArray.from_strings(to_string_array(values.to_numpy())))
    if inferred_type == "timedelta":
        return build_raw_column(name, pd.to_timedelta(values))
    if inferred_type in ("floating", "empty"):
        return _convert_numbers(name, pd.to_numeric(values.convert_dtypes()))
    if inferred_type in _NUMERIC_INFERRED_TYPES:
        objects = values.to_numpy(object, na_value=np.nan)
        numbers = objects.astype(np.float64)
        # An integer or decimal that float64 would round makes the column text.
        large_values = objects[np.isfinite(numbers) & (np.abs(numbers) >= MAX_EXACT_INTEGER)]
        if all(isinstance(value, float | np.floating) for value in large_values):
            return RawColumn(name, numbers)
    codes, uniques = _factorize_objects(values)
    levels = to_string_array([format_object(value) for value in uniques])
    text = DictionaryArray(pa.nulls(len(levels)), codes).rename_levels(levels)
    date_format = TIME_OF_DAY if inferred_type == "time" else None
    untyped = inferred_type.startswith("mixed") or inferred_type in _NUMERIC_INFERRED_TYPES
    raw = RawColumn(name, text, untyped=untyped, date_format=date_format)
    has_durations = untyped and any(isinstance(value, timedelta) for value in uniques)
    return replace(raw, time_format=_DURATION) if has_durations else raw


def _factorize_objects(values: pd.Series) -> tuple[np.ndarray, pd.Index]:
    try:
        codes, uniques = values.factorize()
    except TypeError:  # Unhashable values, such as lists.
        codes, uniques = values.map(str, na_action="ignore").factorize()
    return codes, uniques


def format_object(value: object) -> str:
    """Format `value` as a cell: numbers in canonical form, and aware datetimes in ISO 8601."""
    if isinstance(value, float | np.floating):
        return format_number(float(value))
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return str(int(value))
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.isoformat()
    return str(value)


def to_frame(table: Table, template: pd.DataFrame | None = None) -> pd.DataFrame:
    """Convert `table` to a data frame, with each missing code in its cell.

    A column that is also in `template` takes its name, dtype and value representation from there.
    """
    original_names = (
        {} if template is None else {normalize_name(name): name for name in template.columns}
    )
    casefolded_names = {text.casefold(): name for text, name in original_names.items()}
    columns = {}
    for name in table.names:
        original_name = original_names.get(name, casefolded_names.get(name.casefold()))
        if template is None or original_name is None:
            columns[name] = _to_default_series(table, name)
        else:
            columns[original_name] = _restore_dtype(table, name, template[original_name])
    return pd.DataFrame(columns, copy=False)


def _to_default_series(table: Table, name: str) -> pd.Series:
    table = convert_to_stored_times(table.select([name]))
    column, storage = table.get_column(name), to_stored_column(table, name)
    if storage.is_text:
        return pd.Series(storage.values, dtype="str")
    numbers = dict(zip(storage.code_list, pd.to_numeric(storage.code_list, "coerce"), strict=True))
    is_time = column.kind is ColumnType.DATE or column.time_format.is_duration
    if column.time_format.is_duration:
        microseconds = np.rint(storage.values * 1e6).astype("timedelta64[us]")
        storage = replace(storage, values=microseconds)
    if numbers and (is_time or np.isnan([*numbers.values()]).any()):
        objects = pd.Series(storage.values).to_numpy(object)
        return pd.Series(
            storage.fill_codes(objects, {code: code for code in numbers}), dtype=object
        )
    values = storage.fill_codes(storage.values, numbers)
    may_be_integer = not is_time and (column.kind is ColumnType.CATEGORY or column.decimals == 0)
    return _downcast_to_integers(values) if may_be_integer else pd.Series(values, copy=False)


def _downcast_to_integers(numbers: np.ndarray) -> pd.Series:
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    is_missing = np.isnan(numbers)
    if not ((integers == numbers) | is_missing).all():
        return pd.Series(numbers, copy=False)
    return pd.Series(
        pd.arrays.IntegerArray(integers, is_missing) if is_missing.any() else integers, copy=False
    )


def _restore_dtype(table: Table, name: str, template: pd.Series) -> pd.Series:
    column, dtype = table.get_column(name), template.dtype
    if column.kind is ColumnType.CATEGORY:
        return _restore_levels(table, name, template)
    if isinstance(dtype, pd.StringDtype) or types.infer_dtype(template, skipna=True) == "string":
        return pd.Series(format_column(table, name), dtype="str").astype(dtype)
    if isinstance(dtype, pd.PeriodDtype):
        return pd.Series(pd.PeriodIndex(format_column(table, name).to_pylist(), dtype=dtype))
    values = _to_default_series(table, name)
    if types.is_datetime64_any_dtype(values.dtype):
        return _restore_dates(values, template)
    if types.is_timedelta64_dtype(values.dtype):
        return values.astype(dtype)
    if _is_numeric_dtype(values.dtype) and types.infer_dtype(template) == "decimal":
        return _restore_decimals(values, template)
    if types.is_float_dtype(dtype) and _is_numeric_dtype(values.dtype):
        return values.astype(np.float64).astype(dtype)
    if types.is_integer_dtype(dtype) and types.is_integer_dtype(values.dtype):
        cast = values.astype(dtype, errors="ignore")
        return cast if (cast == values).all() else values  # A narrow type may have overflowed.
    return values.astype(object) if types.is_object_dtype(dtype) else values


def _restore_decimals(values: pd.Series, template: pd.Series) -> pd.Series:
    """`values` at the scale of `template`. The precision grows if a value needs more digits."""
    decimal_type = pa.array(template.dropna()).type
    cells = [
        None if pd.isna(v) else Decimal(f"{v:.{decimal_type.scale}f}") for v in values.tolist()
    ]
    if types.is_object_dtype(template.dtype):
        return pd.Series(cells, dtype=object)
    decimals = pa.array(cells)
    with suppress(pa.ArrowInvalid):
        decimals = decimals.cast(decimal_type)
    return pd.Series(pd.arrays.ArrowExtensionArray(decimals))


def _restore_dates(values: pd.Series, template: pd.Series) -> pd.Series:
    dtype, inferred_type = template.dtype, types.infer_dtype(template, skipna=True)
    if inferred_type in ("date", "time"):
        return getattr(values.dt, inferred_type).astype(dtype)
    if types.is_datetime64_any_dtype(dtype):
        has_time_zone = template.dt.tz is not None
        return (values.dt.tz_localize("UTC") if has_time_zone else values).astype(dtype)
    if not types.is_object_dtype(dtype):
        return values
    if zone := getattr(next(iter(template.dropna()), None), "tzinfo", None):
        values = values.dt.tz_localize("UTC").dt.tz_convert(zone)
    return values.astype(object)


def _restore_levels(table: Table, name: str, template: pd.Series) -> pd.Series:
    """Map each level to its object in `template`, such as True, 3 or a padded label."""
    if _is_arrow_dictionary(template.dtype):
        restored = _restore_levels(table, name, _to_pandas_dtype(template))
        if types.is_object_dtype(restored.cat.categories.dtype):  # Arrow has no mixed type.
            restored = restored.cat.rename_categories(format_object)
        encoded = pa.array(restored)
        with suppress(pa.ArrowInvalid):  # A pooled level does not fit a numeric dictionary.
            encoded = encoded.cast(template.dtype.pyarrow_dtype)
        return pd.Series(pd.arrays.ArrowExtensionArray(encoded))
    # A dtype must not name a level that no output row has: it may be unused, or suppressed as rare.
    text = DictionaryArray.from_categorical(table.frame[name].array).drop_unused_levels()
    if isinstance(template.dtype, pd.StringDtype) and is_normalized(pa.array(template).unique()):
        return pd.Series(pd.array(text.to_arrow(), dtype=template.dtype), copy=False)
    codes, uniques = _factorize_objects(template)
    frequency_order = np.argsort(np.bincount(codes + 1, minlength=len(uniques) + 1)[1:])
    objects = uniques.tolist()
    index_by_level = {
        normalize_name(format_object(objects[index])): index for index in frequency_order
    }
    levels = text.levels.to_pylist()
    object_indices = np.array([index_by_level.get(level, -1) for level in levels], np.intp)
    if isinstance(template.dtype, pd.CategoricalDtype):
        names = [
            level if object_index < 0 else objects[object_index]
            for level, object_index in zip(levels, object_indices, strict=True)
        ]
        used_categories = template.dtype.categories[template.dtype.categories.isin(names)]
        categories = (
            pd.Index(list(dict.fromkeys([*used_categories, *names])))
            if (object_indices < 0).any()
            else used_categories
        )
        codes = text.broadcast_to_rows(categories.get_indexer(names), -1)
        return pd.Series(pd.Categorical.from_codes(codes, categories, template.dtype.ordered))
    if (object_indices < 0).any():
        return _to_default_series(table, name)
    values = pd.Series(
        uniques.array.take(text.broadcast_to_rows(object_indices, -1), allow_fill=True), copy=False
    )
    return values.astype(object) if types.is_object_dtype(template.dtype) else values

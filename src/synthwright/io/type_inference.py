"""Infers the type and the missing codes of each column of a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import Column, ColumnType
from synthwright.core.column_semantics import is_named_as_id
from synthwright.core.errors import DataError
from synthwright.core.precision import count_decimals
from synthwright.core.string_array import (
    MAX_EXACT_INTEGER,
    DictionaryArray,
    filter_strings,
    format_numbers,
    match_pattern,
    parse_plain_numbers,
    to_string_array,
)
from synthwright.core.table import Table
from synthwright.core.time_format import TimeFormat
from synthwright.core.time_zones import Timestamps
from synthwright.io.date_columns import describe_dates, separate_placeholders
from synthwright.io.date_inference import are_digit_dates, may_be_digit_dates
from synthwright.io.formatting import encode_column
from synthwright.io.raw import RawColumn
from synthwright.io.short_floats import restore_rounded_codes
from synthwright.io.text_parsing import AmbiguousFormatError, ColumnParseOptions, parse_levels
from synthwright.io.time_formatting import format_dates
from synthwright.schemas.columns import ColumnSpec

_MAX_MAGNITUDE = 1e300


@dataclass(frozen=True)
class ParseOptions:
    """The parse settings that apply to every column of a source."""

    missing_codes: tuple[str, ...] = ()
    conventions: Mapping[str, str] = field(default_factory=dict)
    earliest_year: int | None = None


@dataclass(frozen=True, repr=False, eq=False)
class TypedColumn:
    column: Column
    values: pd.Categorical | np.ndarray
    missing: pd.Categorical | None = None
    evidence: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def infer_column(raw: RawColumn, spec: ColumnSpec, source_options: ParseOptions) -> TypedColumn:
    """Convert `raw` to the type in `spec` or to an inferred type, under `source_options`."""
    if raw.has_rounded_integers and spec.kind is not ColumnType.NUMBER:
        raise DataError(
            "the worksheet stores integers of over 15 digits as numbers, which rounds them. "
            "Export ids as text cells or as CSV, or give a column of amounts `type: number`"
        )
    column_codes = tuple(dict.fromkeys((*spec.missing_codes, *raw.missing_codes)))
    column = Column(
        raw.name,
        ColumnType.CATEGORY,
        label=raw.label,
        value_labels=raw.value_labels,
        missing_codes=column_codes,
        ordered=raw.ordered,
        date_format=raw.date_format,
        time_format=raw.time_format,
    )
    kind = spec.kind or (ColumnType.CATEGORY if raw.is_category else None)
    options = ColumnParseOptions(
        kind,
        (*column_codes, *source_options.missing_codes),
        spec.format,
        source_options.conventions,
        raw.untyped,
        source_options.earliest_year,
        name=raw.name,
    )
    try:
        typed = _convert_cells(column, raw, options)
        # Periods and digit dates are also valid categories and numbers.
        implied_kind = _find_implied_type(spec) if typed.column.time_format.is_verbatim else None
        if kind is None and implied_kind is not None:
            return _convert_cells(column, raw, replace(options, kind=implied_kind))
        return typed
    except DataError as error:
        is_excluded = spec.is_excluded or (spec.role is None and is_named_as_id(raw.name))
        if kind is not None or not is_excluded or isinstance(error, AmbiguousFormatError):
            raise
    # An excluded column's type is irrelevant, so it falls back to a category.
    return _convert_cells(column, raw, replace(options, kind=ColumnType.CATEGORY))


def _find_implied_type(spec: ColumnSpec) -> ColumnType | None:
    """The type that the keys of `spec` need, if they do not apply to a date."""
    if spec.ordered is not None:
        return ColumnType.CATEGORY
    has_number_bound = any(isinstance(bound, float) for bound in (spec.minimum, spec.maximum))
    return ColumnType.NUMBER if has_number_bound or spec.decimals is not None else None


def _convert_cells(column: Column, raw: RawColumn, options: ColumnParseOptions) -> TypedColumn:
    cells = raw.cells
    if isinstance(cells, DictionaryArray):
        return _convert_text(column, cells.fill_blanks(raw.tags), raw, options)
    if cells.dtype.kind == "M":
        date_column = _build_date_column(
            column, np.asarray(cells, "datetime64[us]"), raw.tags, options
        )
        if options.kind is ColumnType.NUMBER:
            raise DataError("it holds dates, and cannot have `type: number`")
        if options.kind is ColumnType.CATEGORY:
            text = DictionaryArray.from_strings(format_dates(date_column.column, cells))
            return _build_category_column(column, text.fill_blanks(raw.tags), raw, options)
        return date_column
    numbers = np.asarray(cells, np.float64)
    if raw.round_to_storage and options.codes:
        numbers = restore_rounded_codes(numbers, options.codes, raw.round_to_storage)
    if options.kind is None and not raw.time_format.is_duration:
        options = _detect_digit_dates(numbers, raw, options)
    if options.kind in (ColumnType.CATEGORY, ColumnType.DATE):
        text = DictionaryArray.from_numbers(numbers).fill_blanks(raw.tags)
        return _convert_text(column, text, replace(raw, untyped=True), options)
    return replace(
        _build_number_column(column, numbers, raw.tags, raw, options), evidence=raw.evidence
    )


def _detect_digit_dates(
    numbers: Floats, raw: RawColumn, options: ColumnParseOptions
) -> ColumnParseOptions:
    """`options` for reading `numbers` as dates if they are such as 19701103, or else unchanged."""
    if not may_be_digit_dates(numbers):
        return options
    numbers, codes = _separate_missing_codes(numbers, raw.tags, options.codes, raw.missing_ranges)
    if not are_digit_dates(numbers, options.date_hints):
        return options
    found_codes = [] if codes is None else codes.levels.to_pylist()
    return replace(options, kind=ColumnType.DATE, codes=(*options.codes, *found_codes))


def _convert_text(
    column: Column, text: DictionaryArray, raw: RawColumn, options: ColumnParseOptions
) -> TypedColumn:
    parsed = None if options.kind is ColumnType.CATEGORY else parse_levels(text, options)
    if parsed is None:
        return _build_category_column(column, text, raw, options)
    is_code = pd.isna(parsed.values)
    # The column is built with one row for each level, and then broadcast to the rows of `text`.
    distinct = DictionaryArray(text.levels, np.arange(len(text.levels)))
    codes = distinct.reorder_levels(np.flatnonzero(is_code)) if is_code.any() else None
    if not raw.time_format.is_duration:
        column = replace(column, time_format=parsed.time_format)
    if parsed.values.dtype.kind == "M":
        column = replace(
            column,
            date_format=parsed.date_format or column.date_format,
            stored_as_number=raw.untyped
            and parsed.time_format.is_verbatim
            and bool(match_pattern(text.levels.filter(~is_code), r"^[1-9]\d*$").all()),
        )
        typed = _build_date_column(column, parsed.values, codes, options)
    else:
        column = replace(column, marks=parsed.marks)
        typed = _build_number_column(column, parsed.values, codes, raw, options, parsed.values)
    warnings = [*typed.warnings, *filter(None, [parsed.warning])]
    if parsed.marks:
        warnings.append("Read as numbers with marks, such as detection limits or top codes")
    if (is_code & ~text.isin([*options.codes, *(mark.text for mark in parsed.marks)])).any():
        warnings.append("Text among the numbers or dates, such as NA, is kept as a missing code")
    return TypedColumn(
        typed.column,
        _broadcast_values(text, typed.values),
        None if typed.missing is None else _broadcast_values(text, typed.missing),
        parsed.evidence,
        tuple(warnings),
    )


def _broadcast_values(
    text: DictionaryArray, per_level: pd.Categorical | np.ndarray
) -> pd.Categorical | np.ndarray:
    if isinstance(per_level, np.ndarray):
        return text.broadcast_to_rows(per_level, None)
    values = DictionaryArray.from_categorical(per_level)
    return replace(values, codes=text.broadcast_to_rows(values.codes, -1)).to_categorical()


def _build_date_column(
    column: Column,
    timestamps: Timestamps,
    codes: DictionaryArray | None,
    options: ColumnParseOptions,
) -> TypedColumn:
    timestamps, placeholders = separate_placeholders(column, timestamps, options.codes)
    column = describe_dates(column, timestamps)
    if placeholders is None:
        return _attach_missing_codes(column, timestamps, codes)
    typed = _attach_missing_codes(column, timestamps, placeholders.fill_blanks(codes))
    if placeholders.isin(options.codes).all():
        return typed
    return replace(typed, warnings=("A placeholder date is kept as a missing code",))


def _build_number_column(
    column: Column,
    numbers: Floats,
    codes: DictionaryArray | None,
    raw: RawColumn,
    options: ColumnParseOptions,
    distinct: Floats | None = None,
) -> TypedColumn:
    numbers, codes = _separate_missing_codes(numbers, codes, options.codes, raw.missing_ranges)
    if ((numbers > _MAX_MAGNITUDE) | (numbers < -_MAX_MAGNITUDE)).any():
        raise DataError(
            f"some numbers exceed {_MAX_MAGNITUDE:g} in size, so that their sums would overflow. "
            "If they stand for missing values, list them in its `missing_codes`; "
            "if not, rescale them"
        )
    is_zero = _flag_misread_zeros(numbers)
    if has_misread_zeros := is_zero.any():
        numbers, distinct = np.where(is_zero, 0.0, numbers), None
    typed = _attach_missing_codes(replace(column, kind=ColumnType.NUMBER), numbers, codes)
    if options.kind is None and _are_all_labelled(numbers, column.value_labels):
        text = DictionaryArray.from_numbers(numbers).fill_blanks(codes)
        return _build_category_column(typed.column, text, replace(raw, untyped=True), options)
    decimals = count_decimals(numbers if distinct is None else distinct)
    warnings = ("Read 5.4e-79, a misread zero of SAS, as 0",) if has_misread_zeros else ()
    return replace(typed, column=replace(typed.column, decimals=decimals), warnings=warnings)


def _flag_misread_zeros(numbers: Floats) -> Mask:
    """Flag 16 ** -65, which some readers return for the zero of a SAS transport file."""
    return (numbers > 5.39e-79) & (numbers < 5.41e-79)


def convert_to_codes(table: Table, name: str) -> tuple[Column, pd.Categorical]:
    """Convert the integer column `name` of `table` to a category, as `type: category` reads it."""
    column = table.get_column(name)
    text = encode_column(table, name).sort_levels()
    column = replace(column, kind=ColumnType.CATEGORY, stored_as_number=True, decimals=None)
    return column, text.to_categorical()


def _separate_missing_codes(
    numbers: Floats,
    codes: DictionaryArray | None,
    declared_codes: Sequence[str],
    ranges: Sequence[tuple[float, float]],
) -> tuple[Floats, DictionaryArray | None]:
    """Move missing codes from `numbers` to `codes`. Infinity is one, as no model can use it."""
    is_code = np.isinf(numbers)
    if declared_codes:
        is_code |= np.isin(numbers, parse_plain_numbers(to_string_array(declared_codes)))
    for low, high in ranges:
        is_code |= (numbers >= low) & (numbers <= high)
    if not is_code.any():
        return numbers, codes
    numeric_codes = DictionaryArray.from_numbers(numbers[is_code]).scatter_rows(is_code)
    return np.where(is_code, np.nan, numbers), numeric_codes.fill_blanks(codes)


def _are_all_labelled(numbers: Floats, labels: Mapping[str, str]) -> bool:
    if not labels:
        return False
    present = numbers[~np.isnan(numbers)]
    return len(present) > 0 and bool(
        np.isin(present, parse_plain_numbers(to_string_array(list(labels)))).all()
    )


def _attach_missing_codes(
    column: Column, values: np.ndarray, codes: DictionaryArray | None
) -> TypedColumn:
    if codes is None:
        return TypedColumn(column, values)
    codes = codes.sort_levels()
    missing_codes = tuple(dict.fromkeys((*column.missing_codes, *codes.levels.to_pylist())))
    return TypedColumn(replace(column, missing_codes=missing_codes), values, codes.to_categorical())


def _build_category_column(
    column: Column, text: DictionaryArray, raw: RawColumn, options: ColumnParseOptions
) -> TypedColumn:
    is_numeric = False
    if raw.untyped:
        text, is_numeric = _normalize_numeric_levels(text, options.codes)
    is_code = text.isin(options.codes)
    for low, high in raw.missing_ranges:
        numbers = parse_plain_numbers(text.levels)
        is_code |= (numbers >= low) & (numbers <= high)
    codes = (*column.missing_codes, *text.levels.filter(is_code).to_pylist())
    column = replace(
        column,
        kind=ColumnType.CATEGORY,
        stored_as_number=is_numeric,
        missing_codes=tuple(dict.fromkeys(codes)),
        date_format=None,
        time_format=TimeFormat(),
    )
    return TypedColumn(column, (text if raw.is_category else text.sort_levels()).to_categorical())


def _normalize_numeric_levels(
    text: DictionaryArray, codes: Sequence[str]
) -> tuple[DictionaryArray, bool]:
    """Return `text`, and whether its levels are all numbers. If all are integers, 12.0 is 12."""
    is_valid = ~text.isin(codes)
    if not is_valid.any() or np.isnan(
        parse_plain_numbers(text.levels.take([is_valid.argmax()]))[0]
    ):
        return text, False
    levels = filter_strings(text.levels, is_valid)
    if match_pattern(levels, r"^(0|-?[1-9]\d{0,14})(\.0+)?$").all():
        return text.rename_levels(pc.replace_substring_regex(text.levels, r"\.0+$", "")), True
    numbers = parse_plain_numbers(levels)
    is_exact = (np.abs(numbers) < MAX_EXACT_INTEGER).all()
    return text, bool(is_exact and format_numbers(numbers).equals(levels))

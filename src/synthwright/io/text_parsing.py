"""Detects whether a text column contains numbers or dates, and parses them.

An ambiguous format is resolved by the study or by the file's other columns. Otherwise it raises
`AmbiguousFormatError`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.censoring import CensoringMark
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.errors import DataError
from synthwright.core.string_array import DIGIT, DictionaryArray, filter_strings, match_pattern
from synthwright.core.time_format import TimeFormat
from synthwright.io.censoring_marks import parse_marks
from synthwright.io.date_inference import (
    UNKNOWN_DATE_REGEX,
    DateHints,
    holds_digit_dates,
    parse_date_candidates,
)
from synthwright.io.dotted_codes import are_dotted_codes, may_be_dotted_codes
from synthwright.io.durations import infer_duration_style, parse_durations
from synthwright.io.number_parsing import (
    has_accounting_negatives,
    has_currency_or_percent,
    has_digit_codes,
    has_float_collision,
    has_mixed_currencies,
    has_overlong_amounts,
    has_rounded_integers,
    parse_number_candidates,
    strip_symbols,
)

# What other programs write for a missing number or date.
COMMON_MISSING_CODES = (
    r"(?i)^(na|n/a|n\.a\.|nan|nat|null|<na>|\\n|n|missing|[+-]?inf(inity)?|\.[a-z_]?|[-?*.]{1,3}"
    r"|0000-00-00|#(n/a|div/0!|value!|ref!|num!|null!|name\?))$"
)
_MAX_CATEGORY_NUMBERS = 20  # A column with more distinct numbers is not a coded category.
_MAX_MISSING_WORDS = 5  # Distinct words, such as "Refused", that a column of numbers may hold.
_SAMPLE_SIZE = 200
_OVERLONG_MESSAGE = (
    "some integers have over 15 digits, which a number cannot hold exactly. List them in its "
    "`missing_codes`, write `type: number` to round them, or `type: category` to keep their text"
)
_AMBIGUITY_MESSAGES = {
    "decimal": "numbers such as 1,234 or 1.234 may have a decimal mark or a thousands separator. "
    'Set input.decimal to "." or ","',
    "date_order": "every date can be read day first or month first, as 03/04/2020 can. "
    "Set input.date_order to day-first or month-first, or give the column a `format`",
}


class AmbiguousFormatError(DataError):
    """The column has two valid parses. Another column of the file may resolve the ambiguity."""


@dataclass(frozen=True, repr=False, eq=False)
class ParsedLevels:
    values: np.ndarray  # A number or a date for each level, blank where the level is a code.
    evidence: Mapping[str, str] = field(default_factory=dict)  # Conventions that it proves.
    date_format: str | None = None
    warning: str | None = None
    marks: tuple[CensoringMark, ...] = ()
    time_format: TimeFormat = field(default_factory=TimeFormat)


@dataclass(frozen=True)
class ColumnParseOptions:
    """The settings for parsing one column, from the study and the file's metadata."""

    kind: ColumnType | None
    codes: tuple[str, ...]
    format: str | None
    conventions: Mapping[str, str]  # Keys of `input`, with their values.
    untyped: bool
    earliest_year: int | None
    name: str = ""

    @property
    def date_hints(self) -> DateHints:
        return DateHints(self.name, self.format, self.kind is ColumnType.DATE, self.earliest_year)


def parse_levels(text: DictionaryArray, options: ColumnParseOptions) -> ParsedLevels | None:
    """Parse the levels of `text` as numbers or dates under `options`. None for a category."""
    is_code = text.isin(options.codes)
    if options.kind is None and _has_only_words(text, is_code):
        return None
    if options.kind is None and holds_digit_dates(
        filter_strings(text.levels, ~is_code), options.date_hints
    ):
        # If some cells are invalid, the second parse reports them.
        as_declared = replace(options, kind=ColumnType.DATE)
        return _parse_dates(text, is_code, options) or _parse_dates(text, is_code, as_declared)
    parsed = None
    if options.kind is not ColumnType.DATE:
        parsed = _parse_durations(text, is_code, options) or _parse_numbers(text, is_code, options)
    if parsed is None and options.kind is not ColumnType.NUMBER:
        return _parse_dates(text, is_code, options)
    return parsed


def _has_only_words(text: DictionaryArray, is_code: Mask) -> bool:
    sample = filter_strings(text.levels, ~is_code)[:_SAMPLE_SIZE]
    return len(sample) > 0 and not match_pattern(sample, DIGIT).any()


def _parse_numbers(
    text: DictionaryArray, is_code: Mask, options: ColumnParseOptions
) -> ParsedLevels | None:
    if options.kind is None:
        sample = strip_symbols(filter_strings(text.levels, ~is_code)[:_SAMPLE_SIZE])
        non_numeric_count = match_pattern(sample, r"\d[-/:]|[A-Za-z]{2}|^[A-Za-z]").sum()
        if non_numeric_count > _SAMPLE_SIZE / 2:
            return None
        if has_digit_codes(levels := filter_strings(text.levels, ~is_code)):
            if len(levels) > _MAX_CATEGORY_NUMBERS and has_overlong_amounts(levels):
                raise DataError(_OVERLONG_MESSAGE)
            return None
    candidates = parse_number_candidates(text.levels)
    decimal_mark, evidence = _select_convention(candidates, is_code, "decimal", options)
    values = np.where(is_code, np.nan, candidates[decimal_mark or "."])
    is_parsed = ~np.isnan(values)
    has_symbols = has_currency_or_percent(text.levels[:_SAMPLE_SIZE])
    marks = parse_marks(text.levels.filter(~is_parsed & ~is_code), decimal_mark or ".")
    if options.kind is None and _are_categories(text, values, is_code, options, bool(marks)):
        return None
    is_code = is_code | text.isin(mark.text for mark in marks)
    if not _are_unparsed_levels_missing(text, is_parsed, is_code, options.kind, ColumnType.NUMBER):
        return None
    if options.kind is None and has_symbols and has_mixed_currencies(text.levels):
        raise DataError(
            "the amounts are in several currencies. Convert them to one, or write `type: number` "
            "to ignore the signs"
        )
    is_rounded = has_rounded_integers(text.levels, values)
    if options.kind is None and is_rounded:
        raise DataError(_OVERLONG_MESSAGE)
    if options.kind is ColumnType.NUMBER and has_float_collision(text.levels.filter(is_parsed)):
        raise DataError(
            "`type: number` would round distinct integers of over 15 digits to the same number. "
            "Remove it, or write `type: category`"
        )
    if decimal_mark is None:
        raise AmbiguousFormatError(_AMBIGUITY_MESSAGES["decimal"])
    warning = "Read as numbers, without the currency or percent sign" if has_symbols else None
    if is_rounded:
        warning = "Integers of over 15 digits are rounded, as `type: number` requires"
    return ParsedLevels(values, evidence, warning=warning, marks=marks)


def _are_categories(
    text: DictionaryArray,
    values: Floats,
    is_code: Mask,
    options: ColumnParseOptions,
    has_marks: bool,
) -> bool:
    """Whether the levels of `text` are labels or codes, although they parse to `values`."""
    is_parsed = ~np.isnan(values)
    numeric_levels, has_few_numbers = (
        text.levels.filter(is_parsed),
        is_parsed.sum() <= _MAX_CATEGORY_NUMBERS,
    )
    if has_marks:  # A short scale, such as 1, 2, 3+, loses nothing as a category.
        return bool(has_few_numbers and (text.count_rows()[is_parsed] < MIN_UNITS).sum() < 3)
    if may_be_dotted_codes(numeric_levels[:_SAMPLE_SIZE]) and are_dotted_codes(
        numeric_levels, text.count_rows()[is_parsed]
    ):
        return True
    sample = filter_strings(text.levels, ~is_code)[:_SAMPLE_SIZE]
    if has_currency_or_percent(sample) or has_accounting_negatives(sample):
        return bool(has_few_numbers)
    # Digits that a source stores as text are codes, unless they look like measurements.
    return not options.untyped and bool(has_few_numbers or (values == np.rint(values)).all())


def _blank_codes(text: DictionaryArray, is_code: Mask) -> pa.Array:
    return pc.if_else(pa.array(is_code), None, text.levels) if is_code.any() else text.levels


def _parse_durations(
    text: DictionaryArray, is_code: Mask, options: ColumnParseOptions
) -> ParsedLevels | None:
    levels = _blank_codes(text, is_code)
    seconds = parse_durations(levels, is_expected=options.kind is ColumnType.NUMBER)
    if seconds is None:
        return None
    is_parsed, is_code = ~np.isnan(seconds), is_code | match_pattern(levels, UNKNOWN_DATE_REGEX)
    if not _are_unparsed_levels_missing(text, is_parsed, is_code, options.kind, ColumnType.NUMBER):
        return None
    style = infer_duration_style(levels, seconds)
    return ParsedLevels(seconds, time_format=TimeFormat(style, is_duration=True, is_verbatim=True))


def _parse_dates(
    text: DictionaryArray, is_code: Mask, options: ColumnParseOptions
) -> ParsedLevels | None:
    levels = _blank_codes(text, is_code)
    candidates = parse_date_candidates(levels, options.date_hints)
    by_order = {order: candidate.values for order, candidate in candidates.items()}
    order, evidence = _select_convention(by_order, is_code, "date_order", options)
    candidate = candidates[order or "day-first"]
    is_parsed = ~np.isnat(candidate.values)
    if options.kind is None and not is_parsed.any():
        return None
    if is_parsed.any():
        is_code = is_code | match_pattern(levels, UNKNOWN_DATE_REGEX)
    if not _are_unparsed_levels_missing(text, is_parsed, is_code, options.kind, ColumnType.DATE):
        return None
    if order is None:
        raise AmbiguousFormatError(_AMBIGUITY_MESSAGES["date_order"])
    if candidate.lacks_century:
        raise DataError(
            "the years have two digits, which makes the century ambiguous. "
            "Set input.earliest_year, such as 1930"
        )
    return ParsedLevels(
        candidate.values, evidence, candidate.date_format, time_format=candidate.time_format
    )


def _select_convention(
    candidates: Mapping[str, np.ndarray], is_code: Mask, key: str, options: ColumnParseOptions
) -> tuple[str | None, dict[str, str]]:
    """The convention that parses the most levels, or None if ambiguous, and the evidence for it."""
    failure_counts = {
        name: (pd.isna(values) & ~is_code).sum() for name, values in candidates.items()
    }
    best = [name for name in candidates if failure_counts[name] == min(failure_counts.values())]
    if len(best) == 1:
        return best[0], {key: best[0]} if len(candidates) > 1 else {}
    first, second = (candidates[name][~is_code] for name in best)
    if np.array_equal(first, second, equal_nan=True):
        return best[0], {}
    return options.conventions.get(key), {}


def _are_unparsed_levels_missing(
    text: DictionaryArray,
    is_parsed: Mask,
    is_code: Mask,
    declared_kind: ColumnType | None,
    kind: ColumnType,
) -> bool:
    """Whether every level outside `is_parsed` denotes a missing value.

    If not, the column is a category. Raises `DataError` instead if `declared_kind` is set, or if
    the invalid cells are so few that they must be data errors.
    """
    is_invalid = ~is_parsed & ~is_code
    if not is_invalid.any():
        return True
    if declared_kind is None and not is_parsed.any():
        return False
    is_invalid[is_invalid] = ~match_pattern(text.levels.filter(is_invalid), COMMON_MISSING_CODES)
    counts = text.count_rows()
    is_high_cardinality = is_parsed.sum() > _MAX_CATEGORY_NUMBERS or kind is ColumnType.DATE
    if declared_kind is None and is_high_cardinality and is_invalid.sum() <= _MAX_MISSING_WORDS:
        is_word = ~match_pattern(text.levels.filter(is_invalid), DIGIT)
        is_invalid[is_invalid] = ~(is_word & (counts[is_invalid] >= MIN_UNITS))
    if not is_invalid.any():
        return True
    invalid_count = counts[is_invalid].sum()
    if declared_kind is None and not (
        is_high_cardinality and invalid_count < min(MIN_UNITS, int(counts[is_parsed].sum()))
    ):
        return False
    raise DataError(
        _format_invalid_cell_error(np.flatnonzero(text.broadcast_to_rows(is_invalid, False)), kind)
    )


def _format_invalid_cell_error(row_indices: Ints, kind: ColumnType) -> str:
    format_hint = "give the date pattern as its `format` (`spreadsheet` for day counts), "
    hint = format_hint if kind is ColumnType.DATE else ""
    return (
        f"some cells are not {kind}s, the first in record {row_indices[0] + 1}. Correct them, "
        f"{hint}list them in its `missing_codes`, or give it `type: category`. "
        "A row of units or notes belongs in input.ignore_rows"
    )

"""Finds the spelling of a column of dates, periods or times of day, and parses it."""

import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import TIME_OF_DAY
from synthwright.core.column_semantics import is_named_as_id, split_words
from synthwright.core.string_array import format_numbers, match_pattern
from synthwright.core.time_format import DatePrecision, TimeFormat
from synthwright.core.time_patterns import (
    NOT_A_TIME,
    YEAR_LETTERS,
    extract_fields,
    format_offset,
    get_letters,
    is_supported_pattern,
    parse_offsets,
    parse_timestamps,
    refine_pattern,
)
from synthwright.core.time_zones import Timestamps, convert_to_local
from synthwright.io.date_parsing import UTC, ParsedDates, parse_foreign_pattern
from synthwright.io.time_pattern_inference import (
    DATE_ORDERS,
    DAY_FIRST,
    MONTH_FIRST,
    derive_partial_patterns,
    derive_patterns,
)

DATE_WORDS = frozenset({"date", "dt", "dob", "born", "birthdate", "birthday", "datum", "fecha"})
UNKNOWN_DATE_REGEX = r"^(-\d{1,2}|[0\W]+|[9\W]+|[8\W]+)$"  # Such as 0, 99:99 or 00/00/0000.

_PLAUSIBLE_RANGE = np.array(["1800", "2200"], "datetime64[us]")
_PERIOD_WORDS = frozenset({"month", "period", "yyyymm", "yyyymmdd", "yearmonth", "ym", "timestamp"})
# A century at either end or in a placeholder, or else a month among six digits.
_DIGIT_DATE_REGEX = (
    r"^(1[89]|2[01]|99)|(1[89]|2[01]|99)\d\d$"
    r"|^\d\d?(0[1-9]|1[0-2])\d\d$|^(0?[1-9]|1[0-2])[0-3]\d{3}$"
)
_SAMPLE_SIZE = 200
_REFINEMENT_SAMPLE_SIZE = 5000
_MAX_SHAPES = 24
_MIN_PARSED_FRACTION = 0.95  # Of the distinct cells, for a spelling that codes may have too.
_MIN_DISTINCT_DATES = 8
_MIN_DISTINCT_MONTHS = 9
_MIN_LATEST_DAY = 24
_QUARTER_MONTHS = ({1, 4, 7, 10}, {3, 6, 9, 12})


@dataclass(frozen=True)
class DateHints:
    """What the study and the column's name say about a column that may hold dates."""

    name: str = ""
    pattern: str | None = None
    is_declared: bool = False
    earliest_year: int | None = None


def parse_date_candidates(levels: pa.Array, hints: DateHints) -> dict[str, ParsedDates]:
    """Parse `levels` under each order of day and month. A code among them must be null."""
    if hints.pattern is not None and not is_supported_pattern(hints.pattern):
        return dict.fromkeys(DATE_ORDERS, parse_foreign_pattern(levels, hints.pattern))
    parser = _LevelParser(levels, hints, DAY_FIRST)
    parsed = parser.parse_levels()
    if parser.uses_order:
        month_first = _LevelParser(levels, hints, MONTH_FIRST).parse_levels()
        return {DAY_FIRST: parsed, MONTH_FIRST: month_first}
    return dict.fromkeys(DATE_ORDERS, parsed)


def may_be_digit_dates(numbers: Floats) -> bool:
    """A quick test that rules out most columns of numbers, before `holds_digit_dates`."""
    sample = pd.unique(numbers[:: 1 + len(numbers) // _REFINEMENT_SAMPLE_SIZE])
    sample = sample[np.isfinite(sample)]
    if len(sample) < _MIN_DISTINCT_DATES:  # A sparse column.
        sample = pd.unique(numbers[np.isfinite(numbers)])
    return bool(np.count_nonzero((sample >= 10**4) & (sample % 1 == 0)) > len(sample) / 2)


def holds_digit_dates(levels: pa.Array, hints: DateHints) -> bool:
    """Whether `levels`, which may also be read as integers, are dates such as 19701103."""
    sample = _take_sample(levels.drop_null(), _SAMPLE_SIZE)
    if match_pattern(sample, r"^(\d{5,8}|\d{12}|\d{14})$").sum() <= len(sample) / 2:
        return False
    is_excused = match_pattern(sample, rf"\D|{UNKNOWN_DATE_REGEX}")
    if (match_pattern(sample, _DIGIT_DATE_REGEX) | is_excused).mean() < _MIN_PARSED_FRACTION:
        return False
    return all(
        any(not np.isnat(p.values).all() for p in parse_date_candidates(cells, hints).values())
        for cells in (sample, levels)
    )


def are_digit_dates(numbers: Floats, hints: DateHints) -> bool:
    """Apply `holds_digit_dates` to `numbers`. Only a sample is formatted, unless that passes."""
    distinct = pa.array(pd.unique(numbers + 0.0), from_pandas=True).drop_null()
    return all(
        holds_digit_dates(format_numbers(each.to_numpy()), hints)
        for each in (_take_sample(distinct, _SAMPLE_SIZE), distinct)
    )


def _take_sample(levels: pa.Array, size: int) -> pa.Array:
    """`levels`, or `size` of them at random: a fixed stride could follow a calendar's cycle."""
    if len(levels) <= size:
        return levels
    return levels.take(np.random.default_rng(0).choice(len(levels), size, replace=False))


class _LevelParser:
    """Parses the levels shape by shape, since a column may mix spellings and precisions."""

    def __init__(self, levels: pa.Array, hints: DateHints, order: str) -> None:
        self._levels, self._hints, self._order = levels, hints, order
        # 00:00 and 9/9/99 are read by the pattern of the other levels, and suggest none themselves.
        self._may_be_code = match_pattern(levels, UNKNOWN_DATE_REGEX)
        self._is_candidate = match_pattern(levels, r"\d") & ~self._may_be_code
        if hints.is_declared and not self._is_candidate.any():
            self._is_candidate = match_pattern(levels, "^00:00")
        self._values = np.full(len(levels), NOT_A_TIME)
        self._matches: dict[str, Mask] = {}  # The levels that each pattern parsed.
        self.uses_order = False

    def parse_levels(self) -> ParsedDates:
        if (declared := self._hints.pattern) is not None:
            self._apply_pattern(declared)
        self._apply_derived_patterns()
        for pattern in list(self._matches):
            for partial_pattern in derive_partial_patterns(pattern):
                self._apply_pattern(partial_pattern)
        if not self._matches or not (self._hints.is_declared or self._is_convincing()):
            return ParsedDates(np.full(len(self._levels), NOT_A_TIME))
        return self._build_result()

    def _get_pending(self) -> Mask:
        return np.asarray(self._is_candidate & np.isnat(self._values))

    def _apply_derived_patterns(self) -> None:
        tried: set[str] = set()
        for _ in range(_MAX_SHAPES):
            sample = _take_sample(self._levels.filter(self._get_pending()), _SAMPLE_SIZE)
            shapes = {re.sub(r"\d", "0", cell): cell for cell in sample.to_pylist()}
            by_order = {
                order: [p for cell in shapes.values() for p in derive_patterns(cell, order)]
                for order in DATE_ORDERS
            }
            self.uses_order |= len(set(map(tuple, by_order.values()))) > 1
            patterns = [p for p in dict.fromkeys(by_order[self._order]) if p not in tried]
            if not (patterns := list(filter(self._is_admissible, patterns))):
                return
            best = max(patterns, key=lambda pattern: self._score_pattern(pattern, sample))
            # The other readings of the same cells must not absorb the invalid ones.
            tried.update([best], *(
                alternatives
                for cell in shapes.values()
                if best in (alternatives := derive_patterns(cell, self._order))
            ))  # fmt: skip
            self._apply_pattern(best)

    def _is_admissible(self, pattern: str) -> bool:
        letters = get_letters(pattern)
        if (declared := self._hints.pattern) is not None:  # Only its partial dates are left.
            is_partial = _get_precision(pattern) in (DatePrecision.MONTH, DatePrecision.YEAR)
            return is_partial and declared in self._matches and "y" not in letters
        if pattern == "%G%V":  # Serial numbers within a year look the same.
            return "week" in split_words(self._hints.name)
        if pattern == "%Y":
            return self._hints.is_declared or any("m" in get_letters(p) for p in self._matches)
        if "y" in letters and "d" not in letters:  # Mar-20 may be the 20th of March.
            return self._hints.earliest_year is not None
        # Digits with a two-digit year fit too many strays in a column of another spelling.
        return not (self._matches and "y" in letters and _is_digit_pattern(pattern))

    def _score_pattern(self, pattern: str, sample: pa.Array) -> tuple[int, int]:
        """More plausible dates are better, and then, with two-digit years, fewer distinct years."""
        values = parse_timestamps(sample, pattern)
        values = values[_is_plausible(values)]
        if "y" not in get_letters(pattern):
            return len(values), 0
        return len(values), -len(np.unique(values.astype("datetime64[Y]")))

    def _apply_pattern(self, pattern: str) -> None:
        is_complete = bool(get_letters(pattern) & {*"dHI"})
        is_pending = self._get_pending() | (
            self._may_be_code & np.isnat(self._values) & is_complete
        )
        indices = np.flatnonzero(is_pending)
        if not len(indices):
            return
        if (earliest_year := self._hints.earliest_year) is not None:
            pattern = pattern.replace("%y", f"%{{{earliest_year}}}y")
        values = parse_timestamps(self._levels.take(indices), pattern)
        if not is_complete and pattern != self._hints.pattern:
            values[~_is_plausible(values) & (values < np.datetime64("9999"))] = NOT_A_TIME
        if not np.isnat(values).all():
            self._values[indices] = values
            self._matches[pattern] = is_pending & ~np.isnat(self._values)

    def _is_convincing(self) -> bool:
        """Whether the levels are dates, although ids, amounts or codes may have their shape."""
        pattern = max(self._matches, key=lambda pattern: self._matches[pattern].sum())
        pattern = next((p for p in self._matches if "d" in get_letters(p)), pattern)
        letters = get_letters(pattern)
        is_digits = _is_digit_pattern(pattern)
        is_version_like = "y" in letters and "m" in letters and "/" not in pattern
        if "d" in letters and not (is_digits or is_version_like):
            return True
        stray_count = self._get_pending().sum() + (self._values < _PLAUSIBLE_RANGE[0]).sum()
        stray_count += max((self._values >= _PLAUSIBLE_RANGE[1]).sum() - 1, 0)
        if stray_count > (1 - _MIN_PARSED_FRACTION) * self._is_candidate.sum():
            return False
        if not (is_digits or is_version_like):
            return True
        words = set(split_words(self._hints.name))
        if words & DATE_WORDS or (words & _PERIOD_WORDS and "y" not in letters) or "V" in letters:
            return True
        dates = self._values[self._matches[pattern]]
        return not is_named_as_id(self._hints.name) and _covers_calendar(dates)

    def _build_result(self) -> ParsedDates:
        precisions = {pattern: _get_precision(pattern) for pattern in self._matches}
        kinds = set(precisions.values())
        has_time = any(get_letters(pattern) & {"H", "I"} for pattern in precisions)
        is_partial = len(kinds) > 1 and kinds <= set(DatePrecision) and not has_time
        if not is_partial:  # Periods of another length than the commonest are invalid.
            kind = max(kinds, key=lambda k: self._count_matches(precisions, k))
            for pattern in [pattern for pattern in precisions if precisions[pattern] != kind]:
                self._values[self._matches.pop(pattern)] = NOT_A_TIME
        lacks_century = any("%y" in pattern for pattern in self._matches)
        if is_partial:
            for pattern, is_match in self._matches.items():
                self._values[is_match] += np.timedelta64(int(precisions[pattern]), "h")
            patterns = tuple(
                self._select_pattern([p for p in precisions if precisions[p] == precision])
                for precision in DatePrecision
            )
            time_format = TimeFormat(partial_patterns=patterns, is_verbatim=True)
            return ParsedDates(self._values, time_format, None, lacks_century)
        pattern = self._select_pattern(list(self._matches))
        letters, date_format = get_letters(pattern), None
        if not letters & YEAR_LETTERS:
            date_format = TIME_OF_DAY
        elif "z" in letters or pattern.endswith(("Z", "UTC", "GMT")):
            date_format = UTC
        is_native = pattern == "%Y" or (bool(letters & {*"dju"}) and not _is_digit_pattern(pattern))
        time_format = TimeFormat(
            pattern,
            is_verbatim=not is_native,
            time_zone=_infer_time_zone(self._levels, self._values, pattern),
        )
        return ParsedDates(self._values, time_format, date_format, lacks_century)

    def _count_matches(self, precisions: Mapping[str, int | str], kind: int | str) -> int:
        return sum(int(self._matches[p].sum()) for p in precisions if precisions[p] == kind)

    def _select_pattern(self, patterns: list[str]) -> str:
        """The commonest of the `patterns` with the finest time: spreadsheets omit midnight."""
        if not patterns:
            return ""
        best = max(
            patterns,
            key=lambda p: (len(get_letters(p) & {*"HIMSf"}), self._matches[p].sum()),
        )
        sample = _take_sample(self._levels.filter(self._matches[best]), _REFINEMENT_SAMPLE_SIZE)
        return refine_pattern(best, sample)


def _get_precision(pattern: str) -> int | str:
    """The `DatePrecision` of `pattern`, or the letter of any other period or of a time alone."""
    letters = get_letters(pattern)
    if letters & {"d", "j", "u"}:
        return DatePrecision.DAY
    if other_letters := sorted(letters & {*"qKVNL"}):
        return other_letters[-1].replace("N", "L")
    if not letters & YEAR_LETTERS:
        return "H"
    return DatePrecision.MONTH if letters & {*"mbB"} else DatePrecision.YEAR


def _is_digit_pattern(pattern: str) -> bool:
    return re.fullmatch(r"(%-?(\{\d+\})?[YymdjHMSGV]|\d)+", pattern) is not None


def _is_plausible(timestamps: Timestamps) -> Mask:
    return np.asarray((timestamps >= _PLAUSIBLE_RANGE[0]) & (timestamps < _PLAUSIBLE_RANGE[1]))


def _covers_calendar(dates: Timestamps) -> bool:
    """Whether `dates` spread over months and days, as serial numbers and nested codes do not."""
    index = pd.DatetimeIndex(dates)
    months = set(index.month)
    if len(dates) < _MIN_DISTINCT_DATES:
        return False
    if index.day.nunique() == 1:
        return len(months) >= _MIN_DISTINCT_MONTHS or months in _QUARTER_MONTHS
    return len(months) > 1 and bool(index.day.max() >= _MIN_LATEST_DAY)


def _infer_time_zone(levels: pa.Array, values: Timestamps, pattern: str) -> str | None:
    """The one offset in `levels`, or else a zone whose clock changes explain all their offsets."""
    if "z" not in get_letters(pattern):
        return None
    indices, fields = extract_fields(levels, pattern)
    is_valid = ~np.isnat(values[indices])
    timestamps, offsets = values[indices][is_valid], parse_offsets(fields["z"])[is_valid]
    if offsets.min() == offsets.max():
        return format_offset(int(offsets[0])) if offsets[0] else None
    local = timestamps + offsets.astype("timedelta64[m]")
    return next(
        (
            zone
            for zone in sorted(zoneinfo.available_timezones())
            if all(
                np.array_equal(convert_to_local(timestamps[:end], zone), local[:end])
                for end in (_SAMPLE_SIZE, None)
            )
        ),
        None,
    )

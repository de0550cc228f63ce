"""Parses and formats dates by `strftime` patterns, extended to cover periods and letter case.

A directive is `%`, an optional flag, an optional argument in braces, and a letter.

Flags: `-` drops the padding, `^` and `#` give upper and lower case, and `:` separates an offset's
minutes. Arguments: the first year of the century of `y`, the language of `b` and `B`, and the digit
count of `f`. Further letters: `q` the quarter, `K` the half year, `N` and `L` the following year in
four and two digits, and `o` the ordinal suffix of the day.

Parsing ignores the flags, so one pattern reads padded and unpadded cells alike.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Ints
from synthwright.core.calendar_names import (
    DEFAULT_LANGUAGE,
    MONTH_NAMES,
    MONTH_NUMBERS,
    list_weekday_names,
)
from synthwright.core.string_array import DictionaryArray, to_mask, to_string_array
from synthwright.core.time_zones import Timestamps, convert_to_local

NOT_A_TIME = np.datetime64("NaT", "us")
YEAR_LETTERS = frozenset("YyG")
_DIRECTIVE = re.compile(r"%([-^#:]?)(?:\{(\w+)\})?([A-Za-z])")
_WIDTHS = {"j": 3} | dict.fromkeys("YGN", 4) | dict.fromkeys("ymdHIMSVL", 2)
_WIDTHS |= dict.fromkeys("qKu", 1)
_UNPADDED_LETTERS = "mdHIV"
_TEXT_REGEXES = dict.fromkeys("bBaA", r"\pL+") | {
    "p": "[AaPp][Mm]",
    "o": "st|nd|rd|th",
    "f": r"\d+",
    "z": r"[+-]\d\d(?::?\d\d)?",
}
_FRACTION_DIGITS = 6
_DEFAULT_CENTURY_START = 1969
_ORDINAL_SUFFIXES = [
    "th" if day // 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(day % 10, "th") for day in range(32)
]
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Directive:
    letter: str
    flag: str = ""
    argument: str = ""

    def __str__(self) -> str:
        return f"%{self.flag}{self.argument and f'{{{self.argument}}}'}{self.letter}"


@cache
def split_pattern(pattern: str) -> tuple[str | Directive, ...]:
    """The literal strings and the directives of `pattern`, in order."""
    parts: list[str | Directive] = []
    start = 0
    for match in _DIRECTIVE.finditer(pattern):
        parts += [pattern[start : match.start()], Directive(match[3], match[1], match[2] or "")]
        start = match.end()
    return tuple(filter(None, [*parts, pattern[start:]]))


def get_letters(pattern: str) -> set[str]:
    """The letters of the directives in `pattern`."""
    return {part.letter for part in split_pattern(pattern) if isinstance(part, Directive)}


def is_supported_pattern(pattern: str) -> bool:
    """Whether `pattern` has directives, each once, and all of them known to this module."""
    letters = [part.letter for part in split_pattern(pattern) if isinstance(part, Directive)]
    known = set(letters) & {*_WIDTHS, *_TEXT_REGEXES}
    return len(known) == len(letters) == pattern.count("%") > 0


def to_strptime_pattern(pattern: str) -> str | None:
    """The pattern with which Python's `strptime` reads `pattern` correctly, if there is one."""
    parts = split_pattern(pattern)
    directives = [part for part in parts if isinstance(part, Directive)]
    is_standard = all(
        part.letter not in "qKNLoyG" and not (part.letter in "bB" and part.argument)
        for part in directives
    )
    # Neither an offset in whole hours, nor an unpadded field directly before another.
    is_standard &= re.search("%-z|%-[dm]%[mdY]", pattern) is None
    standard_parts = [f"%{part.letter}" if isinstance(part, Directive) else part for part in parts]
    return "".join(standard_parts) if is_standard else None


def extract_fields(levels: pa.Array, pattern: str) -> tuple[Ints, dict[str, pa.Array]]:
    """The indices of the `levels` that match `pattern`, and their text for each letter."""
    parts = split_pattern(pattern)
    is_digits = [
        part.letter in _WIDTHS if isinstance(part, Directive) else part.isdigit() for part in parts
    ]
    regex = ""
    for index, part in enumerate(parts):
        if isinstance(part, str):
            regex += re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", part)
            continue
        # Within a run of digits, only the first field can vary in width.
        is_variable = part.letter in _UNPADDED_LETTERS + "MS" and not (
            index and is_digits[index - 1]
        )
        field_regex = _TEXT_REGEXES.get(part.letter) or (
            r"\d\d?" if is_variable else rf"\d{{{_WIDTHS[part.letter]}}}"
        )
        regex += f"(?P<{part.letter}>{field_regex})"
    matches = pc.extract_regex(levels, f"^{regex}$")
    fields = matches.drop_null()
    return np.flatnonzero(to_mask(matches.is_valid())), {
        field.name: fields.field(field.name) for field in fields.type
    }


def parse_timestamps(levels: pa.Array, pattern: str) -> Timestamps:
    """Parse `levels` to UTC, with NaT for an invalid one. A time alone is on 1 January 1970."""
    indices, fields = extract_fields(levels, pattern)
    timestamps = np.full(len(levels), NOT_A_TIME)
    if len(indices):
        numbers = {letter: _parse_field(letter, text) for letter, text in fields.items()}
        times = _combine_times(numbers)
        timestamps[indices] = _combine_dates(numbers, _get_century_start(pattern)) + times
    return timestamps


def parse_offsets(text: pa.Array) -> Ints:
    """The minutes east of UTC of each offset in `text`, such as +01:00, -0330 or +01."""
    digits = pc.utf8_rpad(pc.replace_substring_regex(text, r"\D", ""), 4, "0")
    hours, minutes = np.divmod(digits.cast(pa.int64()).to_numpy(), 100)
    return np.asarray(np.where(to_mask(pc.starts_with(text, "-")), -1, 1) * (hours * 60 + minutes))


def _get_century_start(pattern: str) -> int:
    match = re.search(r"%\{(\d+)\}y", pattern)
    return int(match[1]) if match else _DEFAULT_CENTURY_START


def _parse_field(letter: str, text: pa.Array) -> Ints:
    if letter == "z":
        return parse_offsets(text)
    if letter == "f":
        digits = pc.utf8_slice_codeunits(text, 0, _FRACTION_DIGITS)
        text = pc.utf8_rpad(digits, _FRACTION_DIGITS, "0")
    elif letter in _TEXT_REGEXES:
        words = DictionaryArray.from_strings(pc.utf8_lower(text))
        numbers = {"pm": 12} if letter == "p" else MONTH_NUMBERS
        per_word = np.array([numbers.get(word, 0) for word in words.levels.to_pylist()], np.int64)
        return np.asarray(per_word[words.codes])
    return np.asarray(text.cast(pa.int64()).to_numpy())


def _combine_dates(numbers: Mapping[str, Ints], century_start: int) -> Timestamps:
    """The dates that the fields in `numbers` give, with NaT for one that does not exist."""
    ones = np.ones_like(next(iter(numbers.values())))
    years = numbers.get("Y", numbers.get("G", 1970 * ones))
    if "y" in numbers:
        years = century_start + (numbers["y"] - century_start) % 100
    months = next((numbers[letter] for letter in "mbB" if letter in numbers), ones)
    months = months + 3 * (numbers.get("q", 1) - 1) + 6 * (numbers.get("K", 1) - 1)
    is_valid = (years >= 1) & (months >= 1) & (months <= 12)
    is_valid &= numbers.get("N", years + 1) == years + 1
    is_valid &= numbers.get("L", (years + 1) % 100) == (years + 1) % 100
    starts = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    if "V" in numbers:  # ISO 8601 assigns a week to the year of its Thursday.
        first_thursdays = np.busday_offset(starts.astype("datetime64[D]"), 0, "forward", "Thu")
        checked = first_thursdays + 7 * (numbers["V"] - 1) * _DAY
        dates = checked + (numbers.get("u", 1) - 4) * _DAY
    else:
        checked = dates = starts + (numbers.get("j", numbers.get("d", ones)) - 1) * _DAY
    period = "datetime64[Y]" if numbers.keys() & {"V", "j"} else "datetime64[M]"
    return np.where(is_valid & (checked.astype(period) == starts), dates, NOT_A_TIME)


def _combine_times(numbers: Mapping[str, Ints]) -> np.ndarray:
    zeros = np.zeros_like(next(iter(numbers.values())))
    hours, minutes, seconds = (numbers.get(letter, zeros) for letter in "HMS")
    if "I" in numbers:
        hours = np.where(numbers["I"] > 12, 24, numbers["I"] % 12 + numbers.get("p", 0))
    total_seconds = (hours * 60 + minutes - numbers.get("z", 0)) * 60 + seconds
    times = (total_seconds * 10**_FRACTION_DIGITS + numbers.get("f", 0)).astype("timedelta64[us]")
    # After a date, 24:00 is the end of that day.
    is_midnight = (hours == 24) & (minutes + seconds == 0) & ("d" in numbers and "H" in numbers)
    is_valid = ((hours < 24) | is_midnight) & (minutes < 60) & (seconds < 60)
    return np.where(is_valid, times, np.timedelta64("NaT", "us"))


def refine_pattern(pattern: str, levels: pa.Array) -> str:
    """`pattern`, with the padding, letter case, language and fraction digits of `levels`."""
    fields = extract_fields(levels, pattern)[1]
    return "".join(
        part if isinstance(part, str) else str(_refine_directive(part, fields[part.letter]))
        for part in split_pattern(pattern)
    )


def _refine_directive(directive: Directive, text: pa.Array) -> Directive:
    words, letter = text.unique().to_pylist(), directive.letter
    if not words:
        return directive
    if letter in _UNPADDED_LETTERS:
        short_count = np.count_nonzero(pc.utf8_length(text).to_numpy() == 1)
        padded_count = np.count_nonzero(to_mask(pc.match_like(text, "0_%")))
        is_unpadded = short_count > padded_count
        return replace(directive, flag="-") if is_unpadded else directive
    if letter == "f":
        return replace(directive, argument=str(max(map(len, words))))
    if letter == "z":
        flags = {len("+01"): "-", len("+0100"): "", len("+01:00"): ":"}
        return replace(directive, flag=flags[max(map(len, words))])
    lowercase = {word.lower() for word in words}
    if letter in "bB":
        letter, language = max(MONTH_NAMES, key=lambda key: len(lowercase & {*MONTH_NAMES[key]}))
        directive = Directive(letter, "", "" if language == DEFAULT_LANGUAGE else language)
    elif letter in "aA":
        directive = Directive("A" if lowercase & {*list_weekday_names("A")} else "a")
    elif letter != "p":
        return directive
    is_upper = letter != "p" and all(map(str.isupper, words))
    return replace(directive, flag="#" if all(map(str.islower, words)) else "^" * is_upper)


def format_timestamps(timestamps: Timestamps, pattern: str, zone: str | None = None) -> pa.Array:
    """Format the UTC `timestamps`. A `pattern` with an offset gives the local time in `zone`."""
    is_missing = np.isnat(timestamps)
    utc = np.where(is_missing, np.datetime64(0, "us"), timestamps)
    local = convert_to_local(utc, zone) if zone and "z" in get_letters(pattern) else utc
    index, offsets = pd.DatetimeIndex(local), (local - utc).astype("timedelta64[m]").view(np.int64)
    parts = [
        pa.scalar(part, pa.large_string())
        if isinstance(part, str)
        else _format_field(part, index, offsets).cast(pa.large_string())
        for part in split_pattern(pattern)
    ]
    joined = pc.binary_join_element_wise(*parts, pa.scalar("", pa.large_string()))
    return pc.if_else(pa.array(is_missing), None, joined)


def _format_field(directive: Directive, index: pd.DatetimeIndex, offsets: Ints) -> pa.Array:
    letter, flag = directive.letter, directive.flag
    if letter == "z":
        codes, distinct = pd.factorize(offsets)
        return to_string_array([format_offset(offset, flag) for offset in distinct]).take(codes)
    if letter == "f":
        digit_count = int(directive.argument or _FRACTION_DIGITS)
        digits = pc.utf8_rpad(_pad_numbers(index.microsecond, _FRACTION_DIGITS), digit_count, "0")
        return pc.utf8_slice_codeunits(digits, 0, digit_count)
    if letter in _WIDTHS:
        return _pad_numbers(_compute_field(letter, index), 0 if flag == "-" else _WIDTHS[letter])
    if letter == "o":
        return to_string_array(_ORDINAL_SUFFIXES).take(np.asarray(index.day))
    if letter == "p":
        names, codes, flag = ["am", "pm"], index.hour // 12, flag or "^"
    elif letter in "aA":
        names, codes = list_weekday_names(letter), index.day_of_week
    else:
        names, codes = MONTH_NAMES[letter, directive.argument or DEFAULT_LANGUAGE], index.month - 1
    convert_case = {"^": str.upper, "#": str.lower}.get(flag, str.capitalize)
    return to_string_array(list(map(convert_case, names))).take(np.asarray(codes))


def format_offset(minutes: int, flag: str = ":") -> str:
    """An offset of `minutes` from UTC, as `%z` with `flag` writes it."""
    hours, remainder = divmod(abs(minutes), 60)
    suffix = "" if flag == "-" and not remainder else f"{':' * bool(flag)}{remainder:02}"
    return f"{'-' if minutes < 0 else '+'}{hours:02}{suffix}"


def _compute_field(letter: str, index: pd.DatetimeIndex) -> pd.Index | pd.Series:
    match letter:
        case "Y" | "y" | "N" | "L":
            return (index.year + (letter in "NL")) % 10 ** _WIDTHS[letter]
        case "G" | "V" | "u":
            return index.isocalendar()[{"G": "year", "V": "week", "u": "day"}[letter]]
        case "K":
            return (index.quarter + 1) // 2
        case "I":
            return (index.hour - 1) % 12 + 1
    names = {"m": "month", "d": "day", "j": "day_of_year", "q": "quarter"}
    return getattr(index, (names | {"H": "hour", "M": "minute", "S": "second"})[letter])


def _pad_numbers(numbers: pd.Index | pd.Series, width: int) -> pa.Array:
    return pc.utf8_lpad(pa.array(np.asarray(numbers, np.int64)).cast(pa.string()), width, "0")

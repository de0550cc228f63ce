"""Parses localized numbers, with either decimal mark and with thousands separators."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats
from synthwright.core.string_array import (
    DIGIT,
    MAX_EXACT_INTEGER,
    PLAIN_NUMBER,
    match_pattern,
    parse_plain_numbers,
)

_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CNY|INR|PKR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KES|NGN"
)
_CURRENCY = rf"(?:US|[ACRS]|AU|CA|HK|NZ)?\p{{Sc}}|Rs\.?|kr\.?|zł|Kč|{_CURRENCY_CODES}"
_SYMBOL = rf"^([+(-]?)(?:{_CURRENCY}) *| *(?:{_CURRENCY}|%|/-)([)-]?)$"
# Accounts write a negative amount as (12.00), and mainframes as 12.00-.
_ACCOUNTING_NEGATIVE = r"^\( ?([\d.][^()]*?) ?\)$|^([\d.][\d.,' ]*)-$"
_LONG_INTEGER = r"^[+-]?\d{16,}(\.0*)?$"
# Read as a number, it would lose a leading zero or its last digits.
_DIGIT_CODE = rf"^0\d+(\.\d+)?$|{_LONG_INTEGER}"
_MAX_OVERLONG_FRACTION = 0.5
_AMBIGUOUS_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"


def has_digit_codes(levels: pa.Array) -> bool:
    """Whether any of `levels` would lose a leading zero or its last digits as a float."""
    return bool(match_pattern(levels, _DIGIT_CODE).any())


def has_overlong_amounts(levels: pa.Array) -> bool:
    """Whether some of `levels` have over 15 digits, and are amounts rather than ids.

    They are if they are a minority among signed or decimal numbers, or are all negative.
    """
    is_long = match_pattern(levels, _LONG_INTEGER)
    if not is_long.any():
        return False
    if is_long.mean() > _MAX_OVERLONG_FRACTION:
        return bool(match_pattern(levels.filter(is_long), "^-").all())
    short_levels = levels.filter(~is_long)
    is_number = match_pattern(short_levels, PLAIN_NUMBER).mean() > 0.9
    return bool(is_number and match_pattern(levels, r"^-|\.\d*[1-9]").any())


def has_rounded_integers(levels: pa.Array, numbers: Floats) -> bool:
    """Whether any of `levels`, which parse to `numbers`, is an integer that float64 rounds."""
    is_large = np.abs(numbers) >= MAX_EXACT_INTEGER
    return any(
        Decimal(digits) != abs(Decimal(number))
        for level, number in zip(
            levels.filter(is_large).to_pylist(), numbers[is_large], strict=True
        )
        if (digits := re.sub(r"[.,]0\d?\D*$|[^\deE]", "", level)).isdigit()
    )


def has_float_collision(levels: pa.Array) -> bool:
    """Whether two distinct integers among `levels` have the same float64 value."""
    long_levels = levels.filter(match_pattern(levels, _LONG_INTEGER)).to_pylist()
    integers = {Decimal(level) for level in long_levels}
    return len({float(integer) for integer in integers}) < len(integers)


def has_currency_or_percent(levels: pa.Array) -> bool:
    """Whether any of `levels` has a currency or percent sign."""
    return bool(match_pattern(levels, _SYMBOL).any())


def has_accounting_negatives(levels: pa.Array) -> bool:
    """Whether any of `levels` is a number in brackets or with a trailing minus."""
    return bool(match_pattern(levels, _ACCOUNTING_NEGATIVE).any())


def has_mixed_currencies(levels: pa.Array) -> bool:
    """Whether `levels` have different currency signs, such as both $ and €."""
    signs = pc.struct_field(pc.extract_regex(levels, r"(?P<sign>\p{Sc})"), "sign")
    return len(signs.drop_null().unique()) > 1


def strip_symbols(levels: pa.Array) -> pa.Array:
    """`levels` without currency and percent signs, and with each negative sign as a leading `-`."""
    normalized = pc.utf8_normalize(levels, "NFKC")  # Also full-width digits and no-break spaces.
    normalized = pc.replace_substring(normalized, "\N{MINUS SIGN}", "-")
    normalized = pc.replace_substring_regex(normalized, r"^\p{Sc} +-$", "0")  # An accounting zero.
    normalized = pc.replace_substring_regex(normalized, _SYMBOL, r"\1\2")
    return pc.replace_substring_regex(normalized, _ACCOUNTING_NEGATIVE, r"-\1\2")


def parse_number_candidates(levels: pa.Array) -> dict[str, Floats]:
    """Parse `levels` under each decimal mark. A level that does not parse is NaN."""
    plain = parse_plain_numbers(levels)
    is_unparsed = np.isnan(plain)
    if not match_pattern(levels.filter(is_unparsed), rf"{DIGIT}|\p{{Sc}}").any():
        has_point = pc.match_substring(levels, ".").to_numpy(zero_copy_only=False)
        # One value such as 0.25 determines the decimal mark, which avoids a second parse.
        if (
            not has_point.any()
            or not match_pattern(
                levels.filter(has_point & ~is_unparsed)[:50], _AMBIGUOUS_THOUSANDS
            ).all()
        ):
            return {".": plain, ",": np.where(has_point, np.nan, plain)}
    normalized = strip_symbols(levels)
    return {
        ".": parse_localized_numbers(normalized, ".", ","),
        ",": parse_localized_numbers(normalized, ",", "."),
    }


def parse_localized_numbers(levels: pa.Array, decimal_mark: str, thousands_mark: str) -> Floats:
    """Parse each of `levels` under `decimal_mark` and `thousands_mark`, or as NaN."""
    separator = f"[{thousands_mark} '\N{RIGHT SINGLE QUOTATION MARK}]"
    # The second form is the Indian one: 12,34,567.
    groups = rf"[1-9]\d{{0,2}}({separator}\d{{3}})+|[1-9]\d?({separator}\d\d)+{separator}\d{{3}}"
    is_match = pc.match_substring_regex(
        levels, rf"^[+-]?(\d*|{groups})([{decimal_mark}]\d*)?([eE][+-]?\d+)?$"
    )
    ungrouped = pc.replace_substring_regex(pc.if_else(is_match, levels, None), separator, "")
    return parse_plain_numbers(pc.replace_substring(ungrouped, decimal_mark, "."))

"""Formats numbers by Excel's zero-padding number formats, such as `00000` for ZIP codes."""

import operator
import re
from dataclasses import dataclass
from functools import cache

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<|>|=)(\d+)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
_PLACEHOLDERS = ("0", "#")
_BARE_LITERALS = "-+() :"


@dataclass(frozen=True)
class _Section:
    """A section of a format code that has only digit placeholders and literal text."""

    integer_tokens: tuple[str, ...]
    decimal_places: int
    condition: tuple[str, int] | None


def is_padded_format(format_code: str) -> bool:
    """Whether `format_code` shows leading zeros."""
    return any(
        section and "0" in [t for t in section.integer_tokens if t in _PLACEHOLDERS][:-1]
        for section in _parse_sections(format_code)
    )


def format_padded_number(number: float, format_code: str) -> str | None:
    """`number` as Excel shows it, or None if it is negative or `format_code` would round it."""
    for section in _parse_sections(format_code):
        if section is None or number < 0:
            return None
        if section.condition and not _COMPARISONS[section.condition[0]](
            number, section.condition[1]
        ):
            continue
        text = f"{number:.{section.decimal_places}f}"
        integer_digits, point, fraction = text.partition(".")
        padded = _fill_placeholders(section.integer_tokens, integer_digits.lstrip("0"))
        return padded + point + fraction if float(text) == number else None
    return None


@cache
def _parse_sections(format_code: str) -> tuple[_Section | None, ...]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format_code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return tuple(map(_parse_section, sections))


def _parse_section(tokens: list[str]) -> _Section | None:
    conditions = [(m[1], int(m[2])) for token in tokens if (m := _CONDITION.fullmatch(token))]
    tokens = [token for token in tokens if token[0] not in "[_*"]  # Colours and alignment.
    point_index = tokens.index(".") if "." in tokens else len(tokens)
    integer_tokens, fraction_tokens = tokens[:point_index], tokens[point_index + 1 :]
    is_supported = set(fraction_tokens) <= {"0"} and all(
        token in _PLACEHOLDERS or token[0] in f'"\\{_BARE_LITERALS}' for token in integer_tokens
    )
    if not is_supported or not any(token in _PLACEHOLDERS for token in integer_tokens):
        return None
    return _Section(tuple(integer_tokens), len(fraction_tokens), next(iter(conditions), None))


def _fill_placeholders(tokens: tuple[str, ...], digits: str) -> str:
    """Fill `tokens` with `digits` from the right. The first placeholder takes any excess."""
    first_index = next(index for index, token in enumerate(tokens) if token in _PLACEHOLDERS)
    pieces = []
    for index, token in reversed(list(enumerate(tokens))):
        if token not in _PLACEHOLDERS:
            pieces.append(token[1:-1] if token[0] == '"' else token[-1])
            continue
        split_index = 0 if index == first_index else -1
        piece, digits = digits[split_index:], digits[:split_index]
        pieces.append(piece or ("0" if "0" in tokens[: index + 1] else ""))
    return "".join(reversed(pieces))

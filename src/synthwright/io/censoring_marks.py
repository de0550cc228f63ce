"""Parses detection limits and top codes, such as `<0.05`, `< LOD`, `150000+` and `85 and over`."""

import re
import unicodedata

import numpy as np
import pyarrow as pa

from synthwright.core.censoring import CensoringMark
from synthwright.core.string_array import to_string_array
from synthwright.io.number_parsing import parse_number_candidates

_ABOVE = "over|above|more|older|higher|greater|longer|up|upwards"
_BELOW = "under|below|less|younger|lower|fewer|shorter"
_NUMBER = r"(?P<number>[-+\N{MINUS SIGN}]?[^\w\s]?[.,]?\d(?:[\d.,' ]*\d)?(?:e[-+]?\d+)?)"
_UNIT = r"(?: ?(?:[^\W\d]+(?:/\w+)?|[%$€£]))??"
_LIMIT_NAME = r"(?:[^\W\d]+[ .]?){1,4}"
_LIMIT_WORDS = r"(?:the )?(?:[a-z]{0,2}lo[dqr]|[a-z]?[dr]l|.*\b(?:limit|range|detection)\b.*)"
# Each pattern, with the mark's sign and whether the number may equal the limit.
_MARK_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), sign, is_inclusive)
    for pattern, sign, is_inclusive in [
        (rf"(?:<=|=<|[≤≦⩽]|up to|at most) ?{_NUMBER}{_UNIT}", -1, True),
        (rf"(?:>=|=>|[≥≧⩾]|at least) ?{_NUMBER}{_UNIT}", 1, True),
        (rf"(?:<|(?:{_BELOW})(?: than)?) ?{_NUMBER}{_UNIT}", -1, False),
        (rf"(?:>|(?:{_ABOVE})(?: than)?) ?{_NUMBER}{_UNIT}", 1, False),
        (rf"{_NUMBER}{_UNIT} ?(?:and|or|&) (?:{_BELOW})", -1, True),
        (rf"{_NUMBER}{_UNIT} ?(?:\+|plus|(?:and|or|&) (?:{_ABOVE})){_UNIT}", 1, True),
        (rf"[<≤]=? ?{_LIMIT_NAME}|(?:below|under) {_LIMIT_WORDS}", -1, False),
        (rf"[>≥]=? ?{_LIMIT_NAME}|(?:above|over) {_LIMIT_WORDS}", 1, False),
    ]
]
_MAX_MARK_LENGTH = 40
_MAX_OTHER_LEVELS = 50  # With more levels that are not marks, the column is not numeric.


def parse_marks(levels: pa.Array, decimal_mark: str) -> tuple[CensoringMark, ...]:
    """The marks among `levels`, which are a column's cells that are not numbers."""
    matches, other_count = [], 0
    for level in levels.to_pylist():
        if match := _match_mark(level):
            matches.append((level, *match))
        elif (other_count := other_count + 1) > _MAX_OTHER_LEVELS:
            return ()
    if not matches:
        return ()
    candidates = parse_number_candidates(to_string_array([match[1] or "" for match in matches]))
    # A release writes its numbers with a point, and its marks as they came.
    limits = np.where(
        np.isnan(candidates[decimal_mark]), np.fmin(*candidates.values()), candidates[decimal_mark]
    )
    return tuple(
        CensoringMark(level, sign, None if number is None else limit, is_inclusive)
        for (level, number, sign, is_inclusive), limit in zip(matches, limits.tolist(), strict=True)
        if number is None or not np.isnan(limit)
    )


def _match_mark(level: str) -> tuple[str | None, int, bool] | None:
    """The text of the limit in `level`, the mark's sign and its inclusiveness."""
    if len(level) > _MAX_MARK_LENGTH:
        return None
    normalized = unicodedata.normalize("NFKC", level)
    for pattern, sign, is_inclusive in _MARK_PATTERNS:
        if match := pattern.fullmatch(normalized):
            return match.groupdict().get("number"), sign, is_inclusive
    return None

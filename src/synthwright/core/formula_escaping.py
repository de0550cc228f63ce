"""Escapes CSV cells that a spreadsheet would evaluate as formulas (CWE-1236).

Such a cell gets a leading apostrophe. So does one that already has apostrophes before the formula
character, which makes the escape reversible.
"""

import re

FORMULA_PATTERN = r"^'*[-+=@\t\r]"
"""Matches the start of a cell that is escaped, unless `INERT_PATTERN` matches the cell."""

INERT_PATTERN = r"^'*([-+][$€£¥]?[0-9.,:]+([eE][-+]?[0-9]+)?%?|[-+.]+)\z"
"""Matches signed numbers and durations, and signs with no operand such as `++`."""

FORMULA_ESCAPE_NOTE = (
    "A name or text cell that starts with =, +, - or @, after any apostrophes, has one extra "
    "leading apostrophe, so that a spreadsheet does not evaluate it. Numbers are unchanged."
)


def escape_formula(text: str) -> str:
    """`text`, with a leading apostrophe if it resembles a formula."""
    return f"'{text}" if _resembles_formula(text) else text


def unescape_formula(text: str) -> str:
    """The inverse of `escape_formula`."""
    return text.removeprefix("'") if _resembles_formula(text) else text


def _resembles_formula(text: str) -> bool:
    return bool(re.match(FORMULA_PATTERN, text)) and not re.match(INERT_PATTERN, text)

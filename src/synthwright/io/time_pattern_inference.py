"""Derives the date patterns that one cell may have from its shape."""

import re
from collections.abc import Iterator

from synthwright.core.calendar_names import MONTH_NUMBERS, list_weekday_names

DAY_FIRST, MONTH_FIRST = DATE_ORDERS = ("day-first", "month-first")

_TIME = re.compile(
    r"(?<!\d)\d\d?(?=[:h]\d\d| ?[AaPp][Mm]\b)(?:(?P<separator>[:h])\d\d(?P<seconds>:\d\d"
    r"(?:(?P<mark>[.,])\d+)?)?)?(?:(?P<space> ?)(?P<meridiem>[AaPp][Mm]))?"
    r"(?P<utc> ?(?:Z|UTC|GMT))?(?:(?P<offset_space> ?)(?P<offset>[+-]\d\d(?::?\d\d)?)(?![\d/.-]))?"
)
_TIME_TOKEN = "\0"
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+|.", re.DOTALL)
_LITERALS = frozenset([*" -/.,:_'t年月日", _TIME_TOKEN, "de", "of", "at", "fy"])
_PERIOD_MARKERS = {"q": "Q", "w": "W", "wk": "W", "week": "W", "h": "H", "s": "H", "m": "M"}
_WEEKDAYS = frozenset(list_weekday_names("a") + list_weekday_names("A"))
# A shape has Y for four digits, n for one or two, b for a month's name, and any period markers.
# Each maps to the letters of its fields, for each way of reading it.
_SHAPES = {
    **{"Ynn": "Ymd", "Ybn": "Ybd", "nbY": "dbY", "bnY": "bdY", "nbn": "dby", "bnn": "bdy"},
    **{"Yn": "YL Ym", "YY": "YN", "nY": "mY", "bY": "bY", "Yb": "Yb", "YMn": "Ym", "Y": "Y"},
    **{"YQn": "Yq", "QnY": "qY", "nQY": "qY", "YnQn": "YLq", "YHn": "YK", "HnY": "KY"},
    **{"YWn": "GV", "WnY": "VG", "YWnn": "GVu", "bn": "by", "": ""},
}
_ORDERED_SHAPES = {
    DAY_FIRST: {"nnY": "dmY", "nnn": "dmy ymd"},
    MONTH_FIRST: {"nnY": "mdY", "nnn": "mdy ymd"},
}
_DIGIT_PATTERNS = {
    4: ["%Y"],
    5: ["%m%Y"],
    6: ["%Y%m", "%m%Y", "%y%m%d", "{}%y", "%G%V"],
    7: ["{}%Y"],
    8: ["%Y%m%d", "{}%Y"],
    12: ["%Y%m%d%H%M"],
    14: ["%Y%m%d%H%M%S"],
}
_BASIC_TIMESTAMP = re.compile(r"\d{8}([T _])\d{4}(\d\d)?(Z?)")
# What stands for an unknown day, and for an unknown month.
_FILLERS = [(text, text) for text in ("00", "99", "88", "XX", "xx", "??", "--", "UN", "UK")]
_FILLERS += [("UN", "UNK"), ("UK", "UNK"), ("XX", "XXX"), ("00", "000")]


def derive_patterns(cell: str, order: str) -> list[str]:
    """The patterns that fit the shape of `cell` under `order`, the preferred one first."""
    if match := _BASIC_TIMESTAMP.fullmatch(cell):
        return [f"%Y%m%d{match[1]}%H%M{'%S' if match[2] else ''}{match[3]}"]
    time_pattern = ""
    if match := _TIME.search(cell):
        time_pattern = _derive_time_pattern(match)
        cell = cell[: match.start()] + _TIME_TOKEN + cell[match.end() :]
    patterns = _derive_date_patterns(cell, order)
    # A time belongs to a complete date, or stands alone.
    return [
        pattern.replace(_TIME_TOKEN, time_pattern)
        for pattern in patterns
        if pattern == _TIME_TOKEN or ("%d" if time_pattern else "%") in pattern
    ]


def derive_partial_patterns(pattern: str) -> Iterator[str]:
    """Yield the variants of `pattern` with a filler for the day, or for the month too."""
    if "%d" in pattern and "%M" not in pattern:
        for day_filler, month_filler in _FILLERS:
            month_pattern = pattern.replace("%d", day_filler)
            yield month_pattern
            yield re.sub("%[mb]", month_filler, month_pattern)
        yield "%Y"


def _derive_time_pattern(match: re.Match[str]) -> str:
    parts = {
        "separator": f"{match['separator']}%M",
        "seconds": ":%S",
        "mark": f"{match['mark']}%f",
        "meridiem": f"{match['space']}%p",
        "utc": match["utc"],
        "offset": f"{match['offset_space']}%z",
    }
    hours = "%I" if match["meridiem"] else "%H"
    return hours + "".join(part for name, part in parts.items() if match[name])


def _derive_date_patterns(cell: str, order: str) -> list[str]:
    if match := re.fullmatch(rf"([0-9]{{4,}})([T ]{_TIME_TOKEN})?", cell):
        day_and_month = "%d%m" if order == DAY_FIRST else "%m%d"
        patterns = _DIGIT_PATTERNS.get(len(match[1]), [])
        return [pattern.format(day_and_month) + (match[2] or "") for pattern in patterns]
    shape, template = "", ""
    for token in _TOKEN.findall(cell):
        word = token.lower()
        if token.isdigit() and len(token) in (1, 2, 4):
            shape, template = shape + ("Y" if len(token) == 4 else "n"), template + "%{}"
        elif word in MONTH_NUMBERS:
            shape, template = shape + "b", template + "%{}"
        elif word in _WEEKDAYS:
            template += "%a"
        elif token in ("st", "nd", "rd", "th"):
            template += "%o"
        elif word in _LITERALS or word in _PERIOD_MARKERS:
            shape, template = shape + _PERIOD_MARKERS.get(word, ""), template + token
        else:
            return []
    if shape == "Y" and not cell.upper().startswith("FY"):
        return []
    # No country writes the month first with full stops, nor the year first in two digits with /.
    readings = (_SHAPES | _ORDERED_SHAPES[DAY_FIRST if "}.%" in template else order]).get(shape)
    if readings is None:
        return []
    return [
        template.format(*letters)
        for letters in readings.split(" ")
        if letters != "ymd" or "/" not in template
    ]

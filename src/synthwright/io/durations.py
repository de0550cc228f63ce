"""Parses durations to seconds, and formats them in the style in which they came.

In a style, `{d}`, `{h}`, `{m}` and `{s}` are the parts, of which the largest is unbounded.
`{plural}` is the s of days. A part in square brackets is left out where it is zero.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats
from synthwright.core.precision import count_decimals
from synthwright.core.string_array import (
    format_number,
    match_pattern,
    parse_plain_numbers,
    to_mask,
    to_string_array,
)

SECONDS_PER_DAY = 86_400
DEFAULT_STYLE = "{h}:{m:02}:{s}"
_UNIT_SECONDS = {"d": SECONDS_PER_DAY, "h": 3600, "m": 60, "s": 1}
_SECONDS = r"(?P<s>\d+(?:\.\d+)?)"
_CLOCK = r"(?P<sign>[+-]?)(?P<h>\d+):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))?"
_REGEXES = (
    rf"(?:(?P<d>-?\d+) days?,? ?)?(?:{_CLOCK})?",
    r"(?P<sign>-?)(?P<m>\d+):(?P<s>[0-5]\d\.\d+)",
    rf"(?P<sign>-?)P(?:(?P<d>\d+)D)?(?:T(?:(?P<h>\d+)H)?(?:(?P<m>\d+)M)?(?:{_SECONDS}S)?)?",
    rf"(?:(?P<d>\d+)d ?)?(?:(?P<h>\d+)h ?)?(?:(?P<m>\d+)m(?:in)? ?)?(?:{_SECONDS}s)?",
)
# What a time of day or a category cannot be: 24 hours or more, a sign, days, or several units.
_EVIDENCE_REGEX = (
    r"^(-\d+|2[4-9]|[3-9]\d|\d{3,}):[0-5]\d|^\d+:\d\d\.\d+$|days?,? [+-]?\d+:"
    r"|^-?P(\d+D)?T\d|^P\d+D$|\dh ?\d+m|\dm ?\d+s"
)
_STYLES = (
    *("{h:02}:{m:02}", "{h}:{m:02}", "{h:02}:{m:02}:{s}", DEFAULT_STYLE),
    *("{m:02}:{s}", "{m}:{s}", "{h:03}:{m:02}"),
    "{d} days {h:02}:{m:02}:{s}",  # pandas
    "[{d} day{plural}, ]{h}:{m:02}:{s}",  # Python
    "[{d} day{plural} ]{h:02}:{m:02}:{s}",  # PostgreSQL
    *("PT[{h}H][{m}M][{s}S]", "P[{d}D]T[{h}H][{m}M][{s}S]", "P{d}DT{h}H{m}M{s}S"),
    *("PT{h}H{m}M", "PT{h}H{m}M{s}S", "PT{m}M", "PT{s}S"),
    *("{h}h {m}m", "{h}h {m:02}m", "{h}h{m:02}m", "{h}h {m}min", "{h}h {m}m {s}s", "{m}m {s}s"),
    *("[{d}d ][{h}h ][{m}m ][{s}s]", "[{h}h ][{m}m ][{s}s]", "[{h}h][{m}m][{s}s]"),
)
_SAMPLE_SIZE = 100
_MAX_DECIMALS = 6


def parse_durations(levels: pa.Array, *, is_expected: bool) -> Floats | None:
    """The seconds in each of `levels`, or NaN. None if they are not evidently durations.

    With `is_expected`, 07:45 is enough, although it may be a time of day.
    """
    if not match_pattern(levels[:_SAMPLE_SIZE], r"\d:\d\d|^-?P[\dT]|\d[hm]").any() or not (
        is_expected or match_pattern(levels, _EVIDENCE_REGEX).any()
    ):
        return None
    seconds = np.full(len(levels), np.nan)
    has_digit = match_pattern(levels, r"\d")
    for regex in _REGEXES:
        pending = np.flatnonzero(np.isnan(seconds) & has_digit)
        matches = pc.extract_regex(levels.take(pending), f"^{regex}$")
        seconds[pending[to_mask(matches.is_valid())]] = _sum_parts(matches.drop_null())
    return None if np.isnan(seconds).all() else seconds


def _sum_parts(parts: pa.StructArray) -> Floats:
    seconds = {
        field.name: np.nan_to_num(parse_plain_numbers(parts.field(field.name))) * unit_seconds
        for field in parts.type
        if (unit_seconds := _UNIT_SECONDS.get(field.name))
    }
    names = parts.type.names
    signs = 1 - 2 * to_mask(pc.equal(parts.field("sign"), "-")) if "sign" in names else 1
    # Days before the sign have their own sign, as in -1 days +23:00:00.
    days = seconds.pop("d") if names[0] == "d" else 0
    return np.asarray(days + signs * sum(seconds.values())).round(_MAX_DECIMALS)


def infer_duration_style(levels: pa.Array, seconds: Floats) -> str:
    """The style that reproduces the most of `levels`, among those that can hold all `seconds`."""
    valid = np.flatnonzero(~np.isnan(seconds))
    by_length = valid[np.argsort(seconds[valid])]
    indices = by_length[np.unique(np.linspace(0, len(valid) - 1, _SAMPLE_SIZE).astype(np.intp))]
    cells, decimals = levels.take(indices).to_pylist(), count_decimals(seconds)
    has_seconds = bool((seconds[valid] % _UNIT_SECONDS["m"]).any())

    def count_matches(style: str) -> int:
        formatted = format_durations(seconds[indices], style, decimals).to_pylist()
        return sum(a == b for a, b in zip(formatted, cells, strict=True))

    styles = (style for style in _STYLES if "{s" in style or not has_seconds)
    best = max(styles, key=count_matches)
    return best if count_matches(best) else DEFAULT_STYLE


def format_durations(seconds: Floats, style: str | None, decimals: int | None) -> pa.Array:
    """Format `seconds` in `style`, or as H:MM:SS, with `decimals` decimal places. NaN is null."""
    distinct, codes = np.unique(seconds, return_inverse=True)
    decimals = _MAX_DECIMALS if decimals is None else decimals
    cells = [
        None if np.isnan(value) else _format_duration(value, style or DEFAULT_STYLE, decimals)
        for value in distinct.tolist()
    ]
    return to_string_array(cells).take(codes)


def _format_duration(seconds: float, style: str, decimals: int) -> str:
    sign = "-" if seconds < 0 and " day" not in style else ""
    remainder = round(-seconds if sign else seconds, decimals)
    parts: dict[str, float] = {}
    for name in "dhm":
        if "{" + name in style:
            count, remainder = divmod(remainder, _UNIT_SECONDS[name])
            parts[name] = int(count)
    parts["s"] = remainder = round(remainder, decimals)
    if not seconds and style.endswith("]"):  # Zero keeps its last part.
        style = re.sub(r"\[([^\[]*)\]$", r"\1", style)
    style = re.sub(r"\[(\{(\w).*?)\]", lambda match: match[1] if parts[match[2]] else "", style)
    padded = f"{remainder:0{decimals + 2 + bool(decimals)}.{decimals}f}"
    text = style.format_map(
        parts
        | {
            "s": padded if ":{s" in style else format_number(remainder),
            "plural": "" if abs(parts.get("d", 0)) == 1 else "s",
        }
    )
    return sign + text.rstrip("T ")

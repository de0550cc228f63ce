"""Finds the dates that stand for "unknown" or "open-ended", such as 9999-12-31."""

import numpy as np
import pandas as pd

from synthwright.core.arrays import Mask
from synthwright.core.spill import iterate_chunks
from synthwright.core.time_zones import Timestamps

# The epochs and limits of common software, and the round dates that people use.
_CONVENTIONAL_DAYS = np.array(
    [
        *("1582-10-14", "1582-10-15", "1677-09-21", "1840-12-31", "1858-11-17", "1899-12-29"),
        *("1899-12-30", "1901-12-13", "1911-11-11", "1969-12-31", "1999-09-09", "2038-01-19"),
        *("2079-06-06", "2099-09-09", "1111-11-11"),
        *(
            f"{year}-{day}"
            for year in (1600, 1601, 1700, 1753, 1799, 1800, 1850, 1888, 1899, 1900, 1901, 1904)
            for day in ("01-01", "12-31")
        ),
        *("1960-01-01", "1970-01-01"),
        *(
            f"{year}-{day}"
            for year in (2049, 2050, 2099, 2100, 2199)
            for day in ("01-01", "12-01", "12-31")
        ),
    ],
    "datetime64[D]",
)
_POSSIBLE_RANGE = np.array(["1100", "2200"], "datetime64[D]")
MIN_GAP_DAYS = 730
GAP_FACTOR = 5  # A gap is far at this multiple of the typical gap between the outermost dates.
_OUTER_DATE_COUNT = 20


def find_placeholder_days(timestamps: Timestamps) -> Timestamps:
    """The distinct days in `timestamps` that are placeholders.

    A placeholder is a conventional or impossible date that lies beyond a wide gap from all others.
    """
    distinct_parts = [
        pd.unique(timestamps[chunk].astype("datetime64[D]").view(np.int64))
        for chunk in iterate_chunks(len(timestamps) or 1)
    ]
    days = np.unique(np.concatenate(distinct_parts)).view("datetime64[D]")
    days = days[~np.isnat(days)]
    numbers, is_ordinary = days.view(np.int64), ~_is_suspect(days)
    if is_ordinary.all() or not is_ordinary.any():
        return days[:0]
    is_late = _find_far_days(numbers, is_ordinary)
    is_early = _find_far_days(-numbers[::-1], is_ordinary[::-1])[::-1]
    return days[is_late | is_early]


def _is_suspect(days: Timestamps) -> Mask:
    is_impossible = (days < _POSSIBLE_RANGE[0]) | (days >= _POSSIBLE_RANGE[1])
    is_conventional = np.isin(days.view(np.int64), _CONVENTIONAL_DAYS.view(np.int64))
    return np.asarray(is_impossible | is_conventional)


def _find_far_days(days: np.ndarray, is_ordinary: Mask) -> Mask:
    """Mask the ascending `days` from the first wide gap after the last ordinary one."""
    last_index = np.flatnonzero(is_ordinary)[-1]
    outer_gaps = np.diff(days[is_ordinary][-_OUTER_DATE_COUNT:])
    typical_gap = np.median(outer_gaps) if len(outer_gaps) else 0
    is_wide = np.diff(days, prepend=days[0]) > max(MIN_GAP_DAYS, GAP_FACTOR * typical_gap)
    is_wide[: last_index + 1] = False
    return np.logical_or.accumulate(is_wide)

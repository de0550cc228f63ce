"""The days on which a date column has values, learned from counts over at least `MIN_UNITS` units.

Each day has a class: an anchor on which the column heaps, such as month end, or the ordinary class.
A class, weekday or month that almost no unit has is closed, so one unit cannot open it.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.special import bdtr, chdtrc

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS

WEEKDAY_COUNT = 7
MONTH_COUNT = 12
ORDINARY, CLOSED = 0, -1
SIGNIFICANCE_LEVEL = 1e-3
MIN_ANCHOR_LOG_RATIO = 12.0  # The log-likelihood ratio of a heap, allowing for 40 candidates.
MIN_ANCHOR_EXCESS = 2.0  # Observed over expected units.
_EPOCH_WEEKDAY = 3  # 1 January 1970 was a Thursday, and Monday is 0.
_CONVENTIONAL_DAYS = ((1, 1), (6, 15), (6, 30), (7, 1), (12, 31))  # As (month, day).
_STATA_LAST_WEEK_START = 357  # Stata's 52 weeks restart on 1 January.


@dataclass(frozen=True, repr=False, eq=False)
class DayCalendar:
    """The class of each day in a range. Days are counted from 1 January 1970."""

    classes: Ints  # `CLOSED`, `ORDINARY`, or the number of an anchor.
    has_weekday_effect: bool  # The open weekdays differ in frequency.

    @classmethod
    def from_days(
        cls, all_days: Ints, is_observed: Mask, days: Ints, unit_counts: Ints
    ) -> DayCalendar:
        """Classify the consecutive `all_days`, given the distinct `days` and their `unit_counts`.

        Only the part of `all_days` that `is_observed` marks counts as evidence.
        """
        counts = np.zeros(len(all_days))
        is_inside = (days >= all_days[0]) & (days <= all_days[-1])
        # The cap keeps one very frequent day from passing for a recurring heap.
        cap = MIN_UNITS * np.median(unit_counts)
        counts[days[is_inside] - all_days[0]] = np.minimum(unit_counts, cap)[is_inside]
        counts *= is_observed
        weekdays, months = compute_weekdays(all_days), _compute_months(all_days)
        is_open = ~_find_closed_days(weekdays, counts, is_observed)
        weekday_totals = np.bincount(weekdays, counts * is_open)
        exposure = (weekday_totals / np.maximum(np.bincount(weekdays, is_observed), 1))[weekdays]
        classes = _assign_anchors(all_days, counts, exposure * is_observed)
        classes[~is_open] = CLOSED
        for day_class in range(classes.max() + 1):
            indices = np.flatnonzero(classes == day_class)
            is_empty = classes.max() > ORDINARY and counts[indices].sum() < MIN_UNITS
            is_closed = _find_closed_days(months[indices], counts[indices], is_observed[indices])
            classes[indices[is_closed | is_empty]] = CLOSED
        is_ordinary = (classes == ORDINARY) & is_observed
        return cls(classes, _is_uneven(weekdays[is_ordinary], counts[is_ordinary]))


def compute_weekdays(days: Ints) -> Ints:
    """The weekday of each of `days`, from 0 for Monday."""
    return (days + _EPOCH_WEEKDAY) % WEEKDAY_COUNT


def compute_month_positions(days: Ints) -> Ints:
    """For each of `days`, the number of its first boundary in `_find_month_boundaries`, or 0."""
    return np.select(_find_month_boundaries(days), [1, 2, 3, 4])


def _compute_months(days: Ints) -> Ints:
    return days.astype("datetime64[D]").astype("datetime64[M]").view(np.int64) % MONTH_COUNT


def _find_month_boundaries(days: Ints) -> list[Mask]:
    """Masks of the first day, last day, first business day and last business day of a month."""
    dates = days.astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    first = months.astype("datetime64[D]")
    last = months + np.timedelta64(1, "M") - np.timedelta64(1, "D")
    boundaries = (
        first,
        last,
        np.busday_offset(first, 0, "forward"),
        np.busday_offset(last, 0, "backward"),
    )
    return [dates == boundary for boundary in boundaries]


def _list_anchor_candidates(days: Ints) -> list[Mask]:
    dates = days.astype("datetime64[D]")
    month_days = (dates - dates.astype("datetime64[M]")).view(np.int64) + 1
    year_days = (dates - dates.astype("datetime64[Y]")).view(np.int64)
    months = _compute_months(days) + 1
    return [
        *_find_month_boundaries(days),
        *(month_days == day for day in range(2, 31)),
        *((months == month) & (month_days == day) for month, day in _CONVENTIONAL_DAYS),
        (year_days % WEEKDAY_COUNT == 0) & (year_days <= _STATA_LAST_WEEK_START),
    ]


def _assign_anchors(days: Ints, counts: Floats, exposure: Floats) -> Ints:
    """Number the anchors by greedy selection. `exposure` is proportional to the expected counts."""
    classes = np.full(len(days), ORDINARY, np.int8)
    candidates = [np.flatnonzero(mask) for mask in _list_anchor_candidates(days)]
    counts, exposure = counts * (exposure > 0), exposure.copy()
    while (total := counts.sum()) >= MIN_UNITS:
        observed = np.array([counts[indices].sum() for indices in candidates])
        expected = np.array([exposure[indices].sum() for indices in candidates])
        expected *= total / exposure.sum()
        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratios = sum(
                np.where(actual > 0, actual * np.log(actual / null), 0)
                for actual, null in ((observed, expected), (total - observed, total - expected))
            )
        is_heap = (observed >= MIN_UNITS) & (observed >= MIN_ANCHOR_EXCESS * expected)
        scores = np.where(is_heap, log_ratios, 0)
        if scores.max() < MIN_ANCHOR_LOG_RATIO:
            break
        indices = candidates[scores.argmax()]
        classes[indices[classes[indices] == ORDINARY]] = classes.max() + 1
        counts[indices] = exposure[indices] = 0
    return classes


def _find_closed_days(groups: Ints, counts: Floats, is_observed: Mask) -> Mask:
    """Mask the `groups` that together have under `MIN_UNITS` units, if chance cannot explain it."""
    totals, sizes = np.bincount(groups, counts), np.bincount(groups, is_observed)
    order = np.argsort(totals, kind="stable")[:-1]
    order = order[sizes[order] > 0]
    observed, fractions = np.cumsum(totals[order]), np.cumsum(sizes[order]) / sizes.sum()
    p_values = np.where(observed < MIN_UNITS, bdtr(observed, int(totals.sum()), fractions), 1)
    if p_values.min(initial=1) > SIGNIFICANCE_LEVEL:
        return np.zeros(len(groups), np.bool_)
    # Among equal p-values, which have underflowed, the last closes the most groups.
    return np.isin(groups, order[: len(order) - p_values[::-1].argmin()])


def _is_uneven(groups: Ints, counts: Floats) -> bool:
    """Whether the mean of `counts` differs between `groups`, by Pearson's chi-squared test."""
    sizes = np.bincount(groups)
    if np.count_nonzero(sizes) < 2 or not counts.any():
        return False
    observed, expected = np.bincount(groups, counts)[sizes > 0], sizes[sizes > 0] * counts.mean()
    statistic = ((observed - expected) ** 2 / expected).sum()
    return bool(chdtrc(len(observed) - 1, statistic) < SIGNIFICANCE_LEVEL)

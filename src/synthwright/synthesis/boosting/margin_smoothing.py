"""Smooths a numeric margin, whose fine detail is sampling noise that reveals membership."""

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS

_TAIL_KNOT_RATIO = 3


def smooth_donor_rows(sorted_rows: Ints, numbers: Floats, knot_spacing: float) -> Ints:
    """Replace each of `sorted_rows` by the row nearest to a piecewise linear quantile function.

    `numbers` are the values of `sorted_rows`: NaN first, then ascending. Knots are about
    `knot_spacing` rows apart, and closer in the tails. Missing values, and values with at least
    `knot_spacing` rows, keep their donors. Ranks are preserved, and so are associations.
    """
    if knot_spacing <= MIN_UNITS:
        return sorted_rows
    _, value_indices, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    indices = np.flatnonzero(~np.isnan(numbers) & (counts[value_indices] < knot_spacing))
    if len(indices) <= 2 * MIN_UNITS:
        return sorted_rows
    values, last = numbers[indices], len(indices) - 1
    tail_knots = [MIN_UNITS]
    while tail_knots[-1] * _TAIL_KNOT_RATIO < min(knot_spacing, last / 2):
        tail_knots.append(tail_knots[-1] * _TAIL_KNOT_RATIO)
    start, end = tail_knots[-1], last - tail_knots[-1]
    inner_knots = np.linspace(start, end, 2 + int((end - start) / knot_spacing)).astype(np.int64)
    knots = np.unique([*tail_knots, *inner_knots, *(last - knot for knot in tail_knots)])
    ranks = np.arange(knots[0], knots[-1] + 1)
    quantiles = np.interp(ranks, knots, values[knots])
    nearest = np.searchsorted((values[:-1] + values[1:]) / 2, quantiles)
    smoothed_rows = sorted_rows.copy()
    smoothed_rows[indices[ranks]] = sorted_rows[indices[nearest]]
    return smoothed_rows

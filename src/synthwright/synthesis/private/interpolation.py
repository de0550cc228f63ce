"""Gives a potential on coarse groups of a number a slope within each group."""

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.synthesis.private.measurements import Histogram, View

_END_SLOPE_FACTOR = 0.6  # An end group has one neighbour, so its slope is less certain.


def compute_ranks(histogram: Histogram, margin: Floats) -> Floats:
    """The midpoint of each code's cumulative count in `margin`. It is NaN for a label's code."""
    first_bin = histogram.codes[len(histogram.labels)] if histogram.edges else len(margin)
    return np.where(np.arange(len(margin)) < first_bin, np.nan, np.cumsum(margin) - margin / 2)


def interpolate_potentials(potentials: Floats, view: View, ranks: Floats, margin: Floats) -> Floats:
    """`potentials` with its first axis expanded from the groups of `view` to their codes.

    Within a group it is linear in `ranks`. The slope is the gentler of those to the adjacent
    groups, and zero at an extremum (the minmod limiter), so that a step stays a step.
    """
    groups = np.array(view.groups)
    by_code: Floats = potentials[groups]
    is_bin = ~np.isnan(ranks) & (margin > 0)
    ordered_groups, positions = np.unique(groups[is_bin], return_inverse=True)
    if not 1 < len(ordered_groups) < len(positions):
        return by_code
    totals = np.bincount(positions, margin[is_bin])
    centers = np.bincount(positions, (margin * ranks)[is_bin]) / totals
    slopes = np.diff(potentials[ordered_groups], axis=0) / np.maximum(np.diff(centers), 1)[:, None]
    left = np.concatenate([_END_SLOPE_FACTOR * slopes[:1], slopes])
    right = np.concatenate([slopes, _END_SLOPE_FACTOR * slopes[-1:]])
    limited = np.where(left * right > 0, np.where(abs(left) < abs(right), left, right), 0)
    by_code[is_bin] += limited[positions] * (ranks[is_bin] - centers[positions])[:, None]
    return by_code

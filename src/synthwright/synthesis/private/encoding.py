"""Maps values to a histogram's cells and back, and estimates the cells' true counts."""

import numpy as np
import pandas as pd
from scipy.special import erfcx

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType
from synthwright.core.table import Table
from synthwright.synthesis.private.binning import find_support, flag_point_bins
from synthwright.synthesis.private.measurements import Histogram

# Thresholds, in standard deviations of the noise.
_SMALL_COUNT = 3.0
_MIN_OPTIONAL_COUNT = 2.5
_MIN_RANGE_COUNT = 1.5
_SMOOTHING_KERNEL = np.array([1, 2, 3, 4, 3, 2, 1]) / 16


def scale_numbers(numbers: Floats, decimals: int | None) -> Floats:
    """`numbers` in the units of `Histogram.edges`."""
    with np.errstate(over="ignore"):
        return numbers if decimals is None else np.rint(numbers * 10.0**decimals)


def find_bins(scaled: Floats, edges: Floats) -> Ints:
    """The bin of each of `scaled`. A number outside `edges` gets the nearest bin."""
    return np.searchsorted(edges[1:-1], scaled, side="right")


def encode_cells(table: Table, histogram: Histogram) -> Ints:
    """The cell of each row of `table`, which depends on that row alone.

    A label without a cell gets the other cell, or else the blank's, or else the first.
    """
    name, labels = histogram.name, histogram.labels
    if table.get_column(name).kind is ColumnType.CATEGORY:
        other_cell = len(labels) if histogram.has_other_cell else None
        return _encode_labels(table.frame[name].array, labels, other_cell)
    scaled = scale_numbers(table.get_numbers(name), histogram.decimals)
    cells = len(labels) + find_bins(scaled, np.array(histogram.edges))
    is_missing = np.isnan(scaled)
    if name in table.missing:
        cells[is_missing] = _encode_labels(table.missing[name][is_missing], labels, None)
    else:
        cells[is_missing] = labels.index(None) if None in labels else 0
    return cells


def _encode_labels(
    values: pd.Categorical, labels: tuple[str | None, ...], other_cell: int | None
) -> Ints:
    cells = {label: cell for cell, label in enumerate(labels)}
    default = cells.get(None, 0) if other_cell is None else other_cell
    lookup = np.array([cells.get(label, default) for label in (*values.categories, None)])
    return np.asarray(lookup[values.codes])


def estimate_counts(histogram: Histogram, row_count: int) -> Floats:
    """Nonnegative estimates of the counts of `histogram`, which sum to `row_count`.

    A small count is replaced by its posterior mean under an exponential prior, whose mean comes
    from the other small counts or from adjacent bins. A blank or a range of numbers that may hold
    only noise is empty.
    """
    counts, label_count = np.array(histogram.counts) / histogram.scale, len(histogram.labels)
    is_small = counts < _SMALL_COUNT
    prior_means = np.full(len(counts), counts[is_small].sum() / max(is_small.sum(), 1))
    is_empty = np.zeros(len(counts), np.bool_)
    if histogram.edges:
        capped = np.minimum(counts[label_count:], _SMALL_COUNT)
        prior_means[label_count:] = np.convolve(capped, _SMOOTHING_KERNEL)[3:-3] - 0.3
        is_range = ~flag_point_bins(np.array(histogram.edges), histogram.decimals)
        is_empty[label_count:] = is_range & (capped < _MIN_RANGE_COUNT)
        if not histogram.mean_positions:  # Other histograms are trimmed when they are measured.
            first, last = find_support(counts[label_count:], np.array(histogram.edges), 1.0)
            is_empty[label_count : label_count + first] = is_empty[label_count + last :] = True
    for cell, label in enumerate(histogram.labels):
        if label is None or histogram.edges:
            is_empty[cell] = counts[cell] < _MIN_OPTIONAL_COUNT
    centers = np.minimum(counts, _SMALL_COUNT) - 1 / np.maximum(prior_means, 0.02)
    posterior_means = centers + np.sqrt(2 / np.pi) / erfcx(-centers / np.sqrt(2))
    estimates = np.where(is_empty, 0, np.where(is_small, posterior_means, counts))
    if not estimates.any():
        estimates[counts.argmax()] = 1
    # The noise is the same in every cell, so large cells share the gap to the total equally.
    shares = np.minimum(estimates, _SMALL_COUNT)
    gap = row_count / histogram.scale - estimates.sum()
    estimates = np.maximum(estimates + gap * shares / shares.sum(), estimates / 2)
    return np.asarray(estimates * (row_count / estimates.sum()))


def compute_bin_ranges(histogram: Histogram) -> tuple[Floats, Floats]:
    """The least and the greatest number of each bin, in the units of `Histogram.edges`."""
    edges = np.array(histogram.edges)
    predecessors = np.minimum(
        np.nextafter(edges[1:], -np.inf), edges[1:] - (histogram.decimals is not None)
    )
    return edges[:-1], np.maximum(predecessors, edges[:-1])


def compute_bin_means(histogram: Histogram) -> Floats:
    """The mean number of each bin, in the units of `Histogram.edges`."""
    lows, highs = compute_bin_ranges(histogram)
    return np.asarray(lows + (highs - lows) * np.array(histogram.mean_positions or 0.5))


def draw_numbers(histogram: Histogram, bins: Ints, rng: np.random.Generator) -> Floats:
    """Draw a number from each of `bins`, from a power distribution that has the bin's mean."""
    lows, highs = compute_bin_ranges(histogram)
    means = np.broadcast_to(histogram.mean_positions or 0.5, len(lows))[bins]
    nearer_means = np.minimum(means, 1 - means)
    positions = 1 - rng.random(len(bins)) ** (nearer_means / (1 - nearer_means))
    positions = np.where(means > 0.5, 1 - positions, positions)
    lows, highs = lows[bins], highs[bins]
    if histogram.decimals is None:
        return np.asarray(np.minimum(lows + positions * (highs - lows), highs))
    scaled = np.minimum(np.floor(lows + positions * (highs - lows + 1)), highs)
    return np.asarray(scaled / 10.0**histogram.decimals)

"""Measures each column's histogram, with any levels, bounds and precision that are undeclared.

Each row adds to one count of each release, so a unit's L2 sensitivity is its cap on rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType
from synthwright.core.domain import list_categories
from synthwright.core.table import Table
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.synthesis.private.binning import NumberGrid, find_support, flag_point_bins
from synthwright.synthesis.private.encoding import (
    compute_bin_ranges,
    encode_cells,
    find_bins,
    scale_numbers,
)
from synthwright.synthesis.private.measurements import Histogram

# The cost of each release, in units of the cost of a histogram of declared levels.
_KEY_COST = 2.0
_DECIMALS_COST = 0.25
_SEARCH_COST = 0.7
_FINAL_BINS_COST = 1.3
_POSITIONS_COST = 0.5

_MIN_SEARCH_ROUNDS, _MAX_SEARCH_ROUNDS = 2, 4
_MAX_DECIMALS = 6
_POSITION_STEPS = 64  # OpenDP adds noise to integers, so a position is a multiple of 1 / 128.
_TAIL_ERROR = 0.03  # The relative error of the mean at which a tail gets all of `tail_rho`.
_POSITION_PRIOR_SD = 0.12
_MIN_SKEWED_RATIO = 2.6  # Of the highest edge to the median of the positive numbers.


@dataclass(frozen=True)
class HistogramBudget:
    """What one column may spend."""

    rho: float  # The unit of `compute_histogram_cost`.
    tail_rho: float  # The most that an amount with a heavy tail gets in addition.
    delta: float  # For undeclared levels.


def is_binned(column: Column) -> bool:
    """Whether `column` is a number or date whose bins must be searched for."""
    if column.kind is ColumnType.CATEGORY:
        return False
    return not NumberGrid.from_column(column, _get_declared_decimals(column)).is_enumerable


def has_undeclared_levels(column: Column) -> bool:
    """Whether the levels of `column` must be released by thresholding."""
    return column.kind is ColumnType.CATEGORY and column.levels is None


def compute_histogram_cost(column: Column) -> float:
    """The usual cost of `measure_histogram`, in units of `HistogramBudget.rho`."""
    if not is_binned(column):
        return 1 + _KEY_COST * has_undeclared_levels(column)
    bins_cost = _MIN_SEARCH_ROUNDS * _SEARCH_COST + _FINAL_BINS_COST + _POSITIONS_COST
    return bins_cost + _DECIMALS_COST * (_get_declared_decimals(column) is None)


def count_with_noise(
    cells: Ints, cell_count: int, session: PrivateSession, rho: float
) -> tuple[Ints, float]:
    """The noisy number of rows in each cell, where `cells` has one per row, and the noise scale."""
    counts = np.bincount(cells, minlength=cell_count)
    return session.add_gaussian_noise(counts, session.budget.rows_per_unit, rho)


def sum_with_noise(
    fractions: Floats, cells: Ints, cell_count: int, session: PrivateSession, rho: float
) -> tuple[Floats, float]:
    """The noisy sum by cell of `fractions`, each clipped to [-1, 1], and the noise scale."""
    steps = np.rint(np.clip(fractions, -1, 1) * _POSITION_STEPS)
    sums = np.bincount(cells, steps, cell_count).astype(np.int64)
    sensitivity = session.budget.rows_per_unit * _POSITION_STEPS
    noisy_sums, scale = session.add_gaussian_noise(sums, sensitivity, rho)
    return noisy_sums / _POSITION_STEPS, scale / _POSITION_STEPS


def measure_histogram(
    table: Table,
    column: Column,
    thresholds: tuple[tuple[float, bool], ...],
    session: PrivateSession,
    budget: HistogramBudget,
) -> Histogram:
    """The histogram of the public `column` in `table`, without its `codes`.

    `thresholds` are as in `NumberGrid.from_column`.
    """
    rho = budget.rho
    blank = () if column.required else (None,)
    if column.kind is ColumnType.CATEGORY:
        labels = list_categories(column)
        if is_open := has_undeclared_levels(column):
            counts = table.frame[column.name].value_counts().to_dict()
            labels += session.release_keys(counts, _KEY_COST * rho, budget.delta)[0]
        empty = Histogram(column.name, (*dict.fromkeys(labels), *blank), (), 0)
        return _count_cells(table, replace(empty, has_other_cell=is_open), session, rho)
    numbers = table.get_numbers(column.name)
    numbers = numbers[~np.isnan(numbers)]
    decimals = _get_declared_decimals(column)
    if decimals is None:
        decimals = _estimate_decimals(numbers, column, session, _DECIMALS_COST * rho)
    grid = NumberGrid.from_column(column, decimals, thresholds)
    edges = grid.create_initial_edges(column.kind is ColumnType.DATE)
    empty = Histogram(column.name, (*column.missing_codes, *blank), (), 0, decimals=decimals)
    if grid.is_enumerable:
        return _count_cells(table, replace(empty, edges=tuple(edges.tolist())), session, rho)
    scaled = scale_numbers(numbers, decimals)
    edges, rho = _search_edges(scaled, grid, edges, session, budget)
    empty = replace(empty, edges=tuple(edges.tolist()))
    histogram = _trim_bins(_count_cells(table, empty, session, _FINAL_BINS_COST * rho))
    return _measure_positions(scaled, histogram, session, _POSITIONS_COST * rho)


def _get_declared_decimals(column: Column) -> int | None:
    return 0 if column.kind is ColumnType.DATE else column.decimals


def _count_cells(table: Table, empty: Histogram, session: PrivateSession, rho: float) -> Histogram:
    cell_count = len(empty.labels) + max(len(empty.edges) - 1, 0) + empty.has_other_cell
    counts, scale = count_with_noise(encode_cells(table, empty), cell_count, session, rho)
    return replace(empty, counts=tuple(counts.tolist()), scale=scale)


def _estimate_decimals(
    numbers: Floats, column: Column, session: PrivateSession, rho: float
) -> int | None:
    """The most decimal places that clearly many of `numbers` need, or None for full precision.

    If the noise hides them all, numbers are whole unless the bounds of `column` are too close.
    """
    places = np.full(len(numbers), _MAX_DECIMALS + 1)
    with np.errstate(all="ignore"):
        for decimals in range(_MAX_DECIMALS, -1, -1):
            places[numbers.round(decimals) == numbers] = decimals
    counts, scale = count_with_noise(places, _MAX_DECIMALS + 2, session, rho)
    if not (is_clear := counts > 3.5 * scale).any():
        grid = NumberGrid.from_column(column, None)
        return 0 if grid.high - grid.low > 1 else None
    decimals = int(np.flatnonzero(is_clear)[-1])
    return decimals if decimals <= _MAX_DECIMALS else None


def _search_edges(
    scaled: Floats,
    grid: NumberGrid,
    edges: Floats,
    session: PrivateSession,
    budget: HistogramBudget,
) -> tuple[Floats, float]:
    """Refine `edges` in rounds, until no range holds most of the rows.

    Also returns the unit of cost of later releases, which is higher if the tail is heavy.
    """
    rho = budget.rho
    later_cost = (_MAX_SEARCH_ROUNDS - 1) * _SEARCH_COST + _FINAL_BINS_COST + _POSITIONS_COST
    for round_number in range(1, _MAX_SEARCH_ROUNDS + 1):
        bins = find_bins(scaled, edges)
        counts, scale = count_with_noise(bins, len(edges) - 1, session, _SEARCH_COST * rho)
        if round_number == 1:
            rho += budget.tail_rho / later_cost * _compute_tail_need(edges, counts, scale)
        largest = counts[~flag_point_bins(edges, grid.decimals)].max(initial=0)
        is_resolved = largest < max(counts.sum() / 3, 10 * scale)
        is_final = round_number >= (_MIN_SEARCH_ROUNDS if is_resolved else _MAX_SEARCH_ROUNDS)
        edges = grid.refine_edges(edges, counts, scale, is_final)
        if is_final:
            break
    return edges, rho


def _compute_tail_need(edges: Floats, counts: Ints, scale: float) -> float:
    """From 0 to 1: how much the noise in the outermost bin moves the mean of a skewed amount."""
    first, last = find_support(counts, edges, scale)
    magnitudes = np.abs(edges[:-1] / 2 + edges[1:] / 2)[first:last]
    kept_counts = np.maximum(counts[first:last], 1)
    total = np.sum(magnitudes * kept_counts)
    excess = magnitudes.max() - _MIN_SKEWED_RATIO * total / kept_counts.sum()
    return float(np.clip(scale * excess / max(total, 1e-300) / _TAIL_ERROR, 0, 1))


def _trim_bins(histogram: Histogram) -> Histogram:
    """Drop the end bins that may hold only noise. Their rows then count in the nearest bin.

    The upper tail of a skewed amount holds much of its total, so it stays, as one bin, on weaker
    evidence.
    """
    label_counts, bin_counts = np.split(np.array(histogram.counts), [len(histogram.labels)])
    first, last = find_support(bin_counts, np.array(histogram.edges), histogram.scale)
    counts, edges = bin_counts[first:last].copy(), np.array(histogram.edges[first : last + 1])
    counts[0] += max(bin_counts[:first].sum(), 0)
    tail_count = max(bin_counts[last:].sum(), 0)
    cumulative = np.cumsum(np.maximum(counts, 0) * (edges[:-1] > 0))
    median = edges[np.searchsorted(cumulative, cumulative[-1] / 2)]
    is_skewed = 0 < median < edges[-1] / _MIN_SKEWED_RATIO
    if is_skewed and tail_count > 1.3 * histogram.scale * np.sqrt(len(bin_counts) - last):
        counts, edges = np.append(counts, tail_count), np.append(edges, histogram.edges[-1])
    else:
        counts[-1] += tail_count
    return replace(
        histogram, counts=(*label_counts.tolist(), *counts.tolist()), edges=tuple(edges.tolist())
    )


def _measure_positions(
    scaled: Floats, histogram: Histogram, session: PrivateSession, rho: float
) -> Histogram:
    """`histogram` with the posterior mean of the position of the numbers in each bin."""
    lows, highs = compute_bin_ranges(histogram)
    is_range = highs > lows
    if not is_range.any():
        return replace(histogram, mean_positions=(0.5,) * len(lows))
    bins = find_bins(scaled, np.array(histogram.edges))
    offsets = np.clip(scaled, lows[0], highs[-1]) - lows[bins]
    positions = offsets / np.where(is_range, highs - lows, 1)[bins]
    sums, scale = sum_with_noise(2 * positions - 1, bins, len(lows), session, rho)
    counts = np.maximum(histogram.counts[len(histogram.labels) :], histogram.scale)
    priors = np.full(len(lows), 0.5)
    priors[is_range] = _predict_positions(
        lows[is_range], np.diff(histogram.edges)[is_range], counts[is_range]
    )
    prior_weight = (scale / (2 * _POSITION_PRIOR_SD)) ** 2
    means = (counts * (sums + counts) / 2 + prior_weight * priors) / (counts**2 + prior_weight)
    return replace(histogram, mean_positions=tuple(np.clip(means, 0.01, 0.99).tolist()))


def _predict_positions(lows: Floats, widths: Floats, counts: Floats) -> Floats:
    """The mean position in each bin if the log density has the slope between its neighbours."""
    indices, log_densities = np.arange(len(lows)), np.log(counts / widths)
    before, after = np.maximum(indices - 1, 0), np.minimum(indices + 1, len(lows) - 1)
    centers = lows + widths / 2
    distances = np.maximum(centers[after] - centers[before], widths / 2)
    slopes = (log_densities[after] - log_densities[before]) * widths / distances
    return np.asarray(0.5 + slopes / (2 * np.hypot(6, slopes)))

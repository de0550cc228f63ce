"""Plots of each column's confidential and synthetic distribution.

Rare labels and rare extremes are never drawn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, floor

import numpy as np
from markupsafe import Markup

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.spill import compute_by_chunk, spill_array
from synthwright.core.table import Table, encode_levels
from synthwright.core.unit_counts import count_units, count_units_per_level, find_unit_extremes
from synthwright.release.plots.chart import (
    BLUE,
    GREY,
    Chart,
    build_tick_labels,
    compute_tick_step,
    compute_ticks,
)

_CHART_SIZE = (250, 136)
_MAX_LEVELS, _MAX_BINS = 6, 24
_BINNING_SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class DistributionPlot:
    name: str
    label: str | None
    total_variation: float  # The distance between the two binned distributions.
    missing_fractions: tuple[float, float]  # Confidential, then synthetic.
    svg: Markup


def plot_distributions(gold: Table, implicates: Sequence[Table]) -> list[DistributionPlot]:
    """Plot each column of `gold` against `implicates`, by descending total variation distance."""
    tables = [gold, *implicates]
    plots = [
        (_plot_bars if column.kind is ColumnType.CATEGORY else _plot_histogram)(column, tables)
        for column in gold.columns
        if column.name in implicates[0].names
    ]
    return sorted((plot for plot in plots if plot), key=lambda plot: -plot.total_variation)


def bin_levels(
    column: Column, tables: Sequence[Table], max_levels: int = _MAX_LEVELS
) -> tuple[list[Ints], list[str]]:
    """Each table's bin codes, and the bins' labels. A further, last code is for missing values.

    The bins are the `max_levels` commonest levels in the first of `tables`, and all others.
    """
    name = column.name
    counts = tables[0].frame[name].value_counts(sort=False)
    is_common = count_units_per_level(tables[0], name).to_numpy() >= MIN_UNITS
    top_levels = counts[is_common].nlargest(max_levels).index
    levels = [level for level in counts.index if level in top_levels]
    codes = [
        spill_array(encode_levels(t, name, levels) + t.frame[name].isna().to_numpy())
        for t in tables
    ]
    return codes, [*(column.value_labels.get(level, level) for level in levels), "all others"]


def bin_numbers(
    column: Column, tables: Sequence[Table], max_bins: int = _MAX_BINS
) -> tuple[list[Ints], Floats] | None:
    """Each table's bin codes, and the bins' edges. A further, last code is for missing values.

    The outer bins take in the tails. It is None if few units of the first of `tables` have a value.
    """
    numbers = [spill_array(table.get_numbers(column.name)) for table in tables]
    unit_ids, is_finite = tables[0].units, np.isfinite(numbers[0])
    if count_units(unit_ids, is_finite) < 2 * MIN_UNITS:
        return None
    finite_values = numbers[0][is_finite]
    common_range = find_unit_extremes(
        finite_values, None if unit_ids is None else unit_ids[is_finite]
    )
    finite_values = finite_values[:: max(1, len(finite_values) // _BINNING_SAMPLE_SIZE)]
    tail_fraction = max(0.01, MIN_UNITS / len(finite_values))
    low, high = np.quantile(finite_values, [tail_fraction, 1 - tail_fraction]).clip(*common_range)
    is_integer = has_whole_numbers(column)
    step = max(compute_tick_step(high - low, max_bins), 1 if is_integer else 0)
    edges = step * np.arange(floor(low / step), ceil(high / step + 1e-6) + 1)
    bin_count = len(edges) - 1

    def find_bins(values: Floats, chunk: slice) -> Floats:
        bin_indices = np.floor((values[chunk] - edges[0]) / step + 1e-9).clip(0, bin_count - 1)
        return np.asarray(np.fmin(bin_indices, bin_count))  # NaN is missing.

    codes = [compute_by_chunk(partial(find_bins, v), len(v), np.int32) for v in numbers]
    if is_integer and step == 1:
        edges = edges - 0.5  # Each bar represents one integer, and is centred on it.
    return codes, edges


def has_whole_numbers(column: Column) -> bool:
    return column.kind is ColumnType.DATE or column.decimals == 0


def _plot_bars(column: Column, tables: Sequence[Table]) -> DistributionPlot:
    name, (codes, labels) = column.name, bin_levels(column, tables)
    real, synthetic = compute_proportions(tables, codes, len(labels) + 1)
    bar_indices = [
        bar_index for bar_index in range(len(labels)) if real[bar_index] or synthetic[bar_index]
    ]
    max_proportion = max(float(real[:-1].max()), float(synthetic[:-1].max()), 0.01)
    chart = Chart(
        name, _CHART_SIZE, (0, max_proportion), (max(len(bar_indices), 3), 0), (104, 2, 14, 20)
    )
    for index, bar_index in enumerate(bar_indices):
        chart.draw_row_label(index + 0.5, labels[bar_index])
        chart.draw_box((0, real[bar_index]), (index + 0.14, index + 0.5), GREY)
        chart.draw_box((0, synthetic[bar_index]), (index + 0.5, index + 0.86), BLUE)
    chart.draw_x_axis(
        tick_labels=[
            (fraction, f"{100 * fraction:g}%") for fraction in compute_ticks((0, max_proportion), 3)
        ]
    )
    return _build_distribution_plot(column, real, synthetic, chart)


def _plot_histogram(column: Column, tables: Sequence[Table]) -> DistributionPlot | None:
    if (binned := bin_numbers(column, tables)) is None:
        return None
    codes, edges = binned
    bin_count, is_integer = len(edges) - 1, has_whole_numbers(column)
    real, synthetic = compute_proportions(tables, codes, bin_count + 1)
    max_proportion = float(max(real[:-1].max(), synthetic[:-1].max()))
    chart = Chart(
        column.name, _CHART_SIZE, (edges[0], edges[-1]), (0, max_proportion), (22, 6, 26, 20)
    )
    for index in range(bin_count):
        chart.draw_box((edges[index], edges[index + 1]), (0, real[index]), GREY)
    chart.draw_line(
        zip(np.repeat(edges, 2)[1:-1], np.repeat(synthetic[:-1], 2), strict=True), BLUE, 1.8
    )
    tick_labels = build_tick_labels(chart.x_range, 4)
    if column.kind is ColumnType.DATE:
        tick_values = edges[[bin_count // 6, bin_count - bin_count // 6]]
        tick_labels = list(
            zip(tick_values, column.from_numbers(tick_values).dt.strftime("%Y-%m-%d"), strict=True)
        )
    chart.draw_x_axis(
        tick_labels=[tick for tick in tick_labels if not is_integer or "." not in tick[1]]
    )
    return _build_distribution_plot(column, real, synthetic, chart)


def compute_proportions(
    tables: Sequence[Table], codes: Sequence[Ints], bin_count: int
) -> tuple[Floats, Floats]:
    """The weighted proportions of `codes` in the first of `tables`, and in the others pooled."""
    totals = [
        np.bincount(c, t.get_weights(), bin_count) for t, c in zip(tables, codes, strict=True)
    ]
    real, synthetic = totals[0], np.sum(totals[1:], axis=0)
    return real / (real.sum() or 1), synthetic / (synthetic.sum() or 1)


def _build_distribution_plot(
    column: Column, real: Floats, synthetic: Floats, chart: Chart
) -> DistributionPlot:
    """The last element of `real` and of `synthetic` is the fraction of missing values."""
    total_variation = float(np.abs(real - synthetic).sum() / 2)
    return DistributionPlot(
        column.name, column.label, total_variation, (real[-1], synthetic[-1]), chart.to_svg()
    )

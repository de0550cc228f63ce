"""Matplotlib plots of real against synthetic data, binned and scored as in the dossier.

Each takes `tables`: the real one, and then the implicates. No rare label, rare extreme or real
cell of under `MIN_UNITS` units is drawn.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtri

from synthwright.core.arrays import Floats, Ints
from synthwright.core.check_table import describe_outcome
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.table import Table, concat_rows
from synthwright.core.unit_counts import count_units_per_code
from synthwright.core.verdict import EvaluationResult, MetricCategory
from synthwright.evaluation.context import MIN_ROWS, MetricUndefinedError
from synthwright.evaluation.encoding import ColumnCodebook
from synthwright.evaluation.regression import RegressionDesign
from synthwright.evaluation.study_validation import check_study
from synthwright.evaluation.utility.correlation import compute_cramers_v
from synthwright.evaluation.utility.use_cases import filter_rows
from synthwright.io.table_builder import normalize_name
from synthwright.release.plots.attempts import build_percent_labels, compute_max_usage
from synthwright.release.plots.chart import BLUE, GREEN, GREY, LIGHT_GREEN, RED, truncate_text
from synthwright.release.plots.chart import MUTED_COLOUR as DARK_GREY
from synthwright.release.plots.distributions import (
    bin_levels,
    bin_numbers,
    compute_proportions,
    has_whole_numbers,
)
from synthwright.release.plots.scores import list_overall_measurements
from synthwright.release.rendering import format_significant
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import Regression, UseCase

_MAX_LEVELS, _MAX_BINS = 20, 40
_MAX_PAIR_LEVELS, _MAX_PAIR_BINS = 14, 16
_MAX_COLUMNS, _MAX_TERMS = 20, 40
_MIN_DIFFERENCE_SCALE = 0.1  # So that noise in an association does not look like a fault.
_SOURCES = ("Real", "Synthetic")
_Z_95 = float(ndtri(0.975))


def plot_column(tables: Sequence[Table], name: str, ax: Axes | None) -> Axes:
    """Draw paired bars for a category, and overlaid histograms for a number or a date."""
    column = _get_column(tables[0], name)
    if column.kind is ColumnType.CATEGORY:
        codes, labels = _bin_with_labels(column, tables, _MAX_LEVELS, _MAX_BINS)
        ax = ax or _create_axes(6.5, 1.3 + 0.32 * len(labels))
        proportions, positions = compute_proportions(tables, codes, len(labels)), range(len(labels))
        for source, heights, colour, offset in zip(
            _SOURCES, proportions, (GREY, BLUE), (-0.2, 0.2), strict=True
        ):
            ax.barh(np.add(positions, offset), heights, 0.4, color=colour, label=source)
        ax.set_yticks(positions, labels)
        ax.set(ylim=(len(labels) - 0.4, -0.6), xlabel="Share of rows")
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    else:
        codes, edges = _bin_numbers(column, tables, _MAX_BINS)
        ax = ax or _create_axes(6.5, 3.8)
        real, synthetic = compute_proportions(tables, codes, len(edges))
        labels = [
            source + (f", {missing:.1%} missing" if real[-1] or synthetic[-1] else "")
            for source, missing in zip(_SOURCES, (real[-1], synthetic[-1]), strict=True)
        ]
        ax.stairs(real[:-1], edges, fill=True, color=GREY, label=labels[0])
        ax.stairs(synthetic[:-1], edges, color=BLUE, linewidth=1.8, label=labels[1])
        ax.margins(y=0.2)  # Room for the legend.
        if column.kind is ColumnType.DATE:
            ticks = np.unique(np.ceil(np.linspace(edges[0], edges[-1] - 0.5, 5)))
            ax.set_xticks(ticks, _format_numbers(column, ticks), rotation=20, ha="right")
        ax.set(ylabel="Share of rows", xlabel="The outer bins include the tails")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(_format_label(column.name, 60))
    ax.legend(frameon=False)
    return ax


def plot_pair(tables: Sequence[Table], x: str, y: str, axes: Sequence[Axes] | None) -> Any:
    """Draw the real and the synthetic cross-tabulation as heatmaps on one colour scale."""
    columns = [_get_column(tables[0], name) for name in (x, y)]
    (x_codes, x_labels), (y_codes, y_labels) = (
        _bin_with_labels(column, tables, _MAX_PAIR_LEVELS, _MAX_PAIR_BINS) for column in columns
    )
    cells = [row * len(x_labels) + column for row, column in zip(y_codes, x_codes, strict=True)]
    cell_count = len(x_labels) * len(y_labels)
    proportions = compute_proportions(tables, cells, cell_count)
    norm = PowerNorm(0.5, 0, float(np.max(proportions)))
    axes = _check_axes(axes, 2) or list(_create_axes(11, 2.6 + 0.22 * len(y_labels), 2))
    for ax, source, values, source_cells, units in zip(
        axes,
        _SOURCES,
        proportions,
        (cells[0], np.concatenate(cells[1:])),
        (tables[0].units, None),
        strict=True,
    ):
        is_small = count_units_per_code(source_cells, cell_count, units) < MIN_UNITS
        grid = np.where(is_small, np.nan, values).reshape(len(y_labels), -1)
        origin: Any = "upper" if columns[1].kind is ColumnType.CATEGORY else "lower"
        image = ax.imshow(grid, cmap="Blues", norm=norm, aspect="auto", origin=origin)
        _label_heatmap(ax, source, x_labels, y_labels if ax is axes[0] else [])
        ax.set_xlabel(_format_label(columns[0].name))
    axes[0].set_ylabel(_format_label(columns[1].name))
    label = f"Share of rows (white: under {MIN_UNITS} units)"
    axes[0].figure.colorbar(image, ax=list(axes), label=label, format=PercentFormatter(1))
    return np.array(axes)


def plot_associations(
    tables: Sequence[Table],
    names: Sequence[str] | None,
    verdict: EvaluationResult,
    axes: Sequence[Axes] | None,
) -> Any:
    """Draw Cramér's V for `names`; by default, all columns or those of the worst pairs."""
    real, synthetic = tables[0], concat_rows(tables[1:])
    if names is None:
        worst = (n for m in list_overall_measurements(verdict, "association") for n in m.columns)
        ranked = [name for name in dict.fromkeys((*worst, *real.names)) if name in real.names]
        names = [name for name in real.names if name in ranked[:_MAX_COLUMNS]]
    if isinstance(names, str) or len(names) < 2:
        raise StudyError("An association needs a list of at least two columns.")
    codebooks = [ColumnCodebook(real, _get_column(real, name).name) for name in names]
    matrices = [_compute_associations(table, codebooks) for table in (real, synthetic)]
    difference = matrices[1] - matrices[0]
    limit = max(float(np.nanmax(np.abs(difference))), _MIN_DIFFERENCE_SCALE)
    axes = _check_axes(axes, 3) or list(_create_axes(13, 5.2, 3))
    labels = [_format_label(codebook.name, 20) for codebook in codebooks]
    panels = (*zip(_SOURCES, matrices, strict=True), ("Synthetic minus real", difference))
    for ax, (title, matrix) in zip(axes, panels, strict=True):
        is_difference = matrix is difference
        colours, low, high = ("RdBu_r", -limit, limit) if is_difference else ("Blues", 0, 1)
        image = ax.imshow(matrix[1:, :-1], cmap=colours, vmin=low, vmax=high)
        _label_heatmap(ax, title, labels[:-1], labels[1:] if ax is axes[0] else [])
        if ax is not axes[0]:
            ax.figure.colorbar(image, ax=ax, shrink=0.6, label="Cramér's V")
    return np.array(axes)


def plot_regression(
    tables: Sequence[Table], formula: str | None, family: str, study: Study, ax: Axes | None
) -> Axes:
    """Draw each term's two 95% intervals, in real standard errors from the real estimate."""
    where, regression = _find_regression(tables[0], formula, family, study)
    real_table, *implicates = (filter_rows(where, table) for table in tables)
    try:
        design = RegressionDesign(regression, real_table, MIN_ROWS, study)
        real, fits = design.fit(real_table), [design.fit(table) for table in implicates]
    except MetricUndefinedError as error:
        raise DataError(str(error)) from None
    estimates = np.mean([fit.estimates for fit in fits], axis=0)
    # As in the gate, the synthetic interval is that of a sample of the real size.
    errors = np.sqrt(np.mean([f.errors**2 * f.row_count / real.row_count for f in fits], axis=0))
    terms = np.flatnonzero((real.errors > 0) & np.isfinite(estimates))
    if not len(terms):
        raise DataError("No term of the regression has an interval in both files.")
    differences = (estimates - real.estimates)[terms] / real.errors[terms]
    largest = np.sort(np.argsort(-np.abs(differences), kind="stable")[:_MAX_TERMS])
    terms, differences, positions = terms[largest], differences[largest], np.arange(len(largest))
    ax = ax or _create_axes(8, 1.7 + 0.36 * len(terms))
    ax.errorbar(0 * positions, positions - 0.15, xerr=_Z_95, fmt="o", c=DARK_GREY, label="Real")
    margins = _Z_95 * errors[terms] / real.errors[terms]
    ax.errorbar(differences, positions + 0.15, xerr=margins, fmt="s", c=BLUE, label="Synthetic")
    ax.set_yticks(positions, [_format_label(design.terms[term], 36) for term in terms])
    ax.set(ylim=(len(terms) - 0.4, -0.6), xlabel="Standard errors from the real estimate")
    values = [" / ".join(map(format_significant, (real.estimates[t], estimates[t]))) for t in terms]
    value_axis = ax.secondary_yaxis("right")
    value_axis.set_yticks(positions, values)
    value_axis.set_ylabel("Real / synthetic")
    ax.set_title(_format_label(regression.label, 70), pad=26, fontsize="medium")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, borderpad=0)
    return ax


def plot_tradeoff(verdicts: Mapping[str, EvaluationResult], ax: Axes | None) -> Axes:
    """Draw each verdict by the highest limit usage of its utility checks and of its risk checks."""
    if not verdicts:
        raise StudyError("There is nothing to plot. Give at least one evaluation.")
    ax = ax or _create_axes(7.5, 4.6)
    ax.add_patch(
        Rectangle((0, 0), 1, 1, fc=LIGHT_GREEN, ec=GREEN, linestyle="--", label="Within the limits")
    )
    points = np.array(
        [
            [compute_max_usage(verdict, category) for category in MetricCategory]
            for verdict in verdicts.values()
        ]
    )
    # A legend, since labels beside the points would overlap.
    for index, (label, verdict) in enumerate(verdicts.items()):
        ax.plot(
            *points[index],
            marker="osD^vP*Xph"[index % 10],
            color=GREEN if verdict.passed else RED,
            markersize=10,
            markeredgecolor="white",
            linestyle="",
            clip_on=False,
            zorder=3,
            label=f" {_format_label(label)}: {describe_outcome(verdict)}",
        )
    x_range, y_range = ((0, 1.12 * max(1.1, float(values.max()))) for values in points.T)
    ax.set_xticks(*zip(*build_percent_labels(x_range), strict=True))
    ax.set_yticks(*zip(*build_percent_labels(y_range), strict=True))
    ax.set(xlim=x_range, xlabel="Utility lost: the worst check, as a share of its limit")
    ax.set(ylim=y_range, ylabel="Risk: the worst check, as a share of its limit")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _create_axes(width: float, height: float, count: int = 1) -> Any:
    figure, axes = plt.subplots(1, count, figsize=(width, height), layout="constrained")
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def _check_axes(axes: Sequence[Axes] | None, count: int) -> list[Axes] | None:
    if axes is not None and np.size(np.array(axes)) != count:
        raise StudyError(f"`ax` takes {count} axes for this plot.")
    return None if axes is None else list(np.ravel(np.array(axes)))


def _label_heatmap(ax: Axes, title: str, x_labels: list[str], y_labels: list[str]) -> None:
    ax.set_title(title)
    ax.set_xticks(range(len(x_labels)), x_labels, rotation=50, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(y_labels)), y_labels)
    ax.tick_params(labelsize="small")


def _format_label(text: str, max_length: int = 28) -> str:
    """Truncate the user's `text`, and stop Matplotlib from reading it as mathematics."""
    return truncate_text(" ".join(text.split()), max_length).replace("$", r"\$")


def _format_numbers(column: Column, numbers: Floats) -> list[str]:
    if column.kind is ColumnType.DATE:
        return list(column.from_numbers(numbers).dt.strftime(column.date_pattern))
    return [format_significant(number, 6) for number in numbers]


def _get_column(table: Table, name: object) -> Column:
    if (text := normalize_name(name)) not in table.names:
        raise StudyError(f"There is no column {text!r}.{format_suggestion(text, table.names)}")
    return table.get_column(text)


def _bin_numbers(column: Column, tables: Sequence[Table], count: int) -> tuple[list[Ints], Floats]:
    if (binned := bin_numbers(column, tables, count)) is None:
        raise DataError(f"Too few units have a value of {column.name} to plot it.")
    return binned


def _bin_with_labels(
    column: Column, tables: Sequence[Table], max_levels: int, max_bins: int
) -> tuple[list[Ints], list[str]]:
    """Each table's bin codes and the bins' labels, without an empty `all others` or `missing`."""
    if column.kind is ColumnType.CATEGORY:
        codes, labels = bin_levels(column, tables, max_levels)
    else:
        codes, edges = _bin_numbers(column, tables, max_bins)
        is_centred = edges[1] - edges[0] == 1 and has_whole_numbers(column)
        labels = _format_numbers(column, edges[:-1] + 0.5 * is_centred)
        if not is_centred:
            labels = [f"from {label}" for label in labels]
            labels[0] = labels[1].replace("from", "under") if labels[1:] else labels[0]
        elif labels[1:]:
            labels[0], labels[-1] = f"up to {labels[0]}", f"from {labels[-1]}"
    labels = [*labels, "missing"]
    is_kept = np.bincount(np.concatenate(codes), minlength=len(labels)) > 0
    is_kept[: -2 if column.kind is ColumnType.CATEGORY else -1] = True
    kept_labels = [_format_label(label) for label in np.array(labels)[is_kept]]
    return [(np.cumsum(is_kept) - 1)[each] for each in codes], kept_labels


def _compute_associations(table: Table, codebooks: Sequence[ColumnCodebook]) -> Floats:
    """Cramér's V of each pair, below the diagonal, on the bins that the gate uses."""
    bins = [codebook.encode(table)[1].astype(np.int64) for codebook in codebooks]
    weights, matrix = table.get_weights_or_ones(), np.full((len(bins), len(bins)), np.nan)
    effective_size = float(weights.sum() ** 2 / (weights**2).sum())
    for first, second in combinations(range(len(bins)), 2):
        shape = codebooks[first].bin_count, codebooks[second].bin_count
        cells = np.bincount(bins[first] * shape[1] + bins[second], weights, shape[0] * shape[1])
        matrix[second, first] = compute_cramers_v(cells.reshape(shape), effective_size)
    return matrix


def _find_regression(
    real: Table, formula: str | None, family: str, study: Study
) -> tuple[str | None, Regression]:
    """The row filter and the regression of `formula`, or else the first in `study`."""
    use_cases: Sequence[UseCase] = [each for each in study.use_cases if each.regressions]
    if formula is not None or not use_cases:
        response, separator, right_side = (formula or "").partition("~")
        if not separator:
            raise StudyError('Give a formula, such as "income ~ age + sex".')
        predictors = [term.strip() for term in _split_terms(right_side)]
        settings = {"response": response.strip(), "predictors": predictors, "family": family}
        use_cases = [parse_mapping({"name": "formula", "regressions": [settings]}, UseCase)]
    check_study(real, Study(use_cases=(use_cases[0],)))
    return use_cases[0].where, use_cases[0].regressions[0]


def _split_terms(text: str) -> list[str]:
    """Split `text` at each plus sign outside parentheses and quotes."""
    terms: list[str] = []
    for part in text.split("+"):
        last = terms[-1] if terms else ""
        if last.count("(") > last.count(")") or any(last.count(mark) % 2 for mark in "`'\""):
            terms[-1] += f"+{part}"
        else:
            terms.append(part)
    return terms

"""Matches the variance between clusters, of a number and of its changes, in the finished table.

Where clusters are few, the models' errors do not average out over them, and the variance of gains
is a small difference of large terms. Shifting each cluster slightly corrects that. The rows then
exchange their values to follow the shifted ranks, so no value is new and no margin changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.special import ndtri

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.clusters import MIN_CLUSTERS
from synthwright.core.column import ColumnType, Role
from synthwright.core.grouping import GroupIndex, replace_numbers
from synthwright.core.table import Table
from synthwright.gold.relations import Relation
from synthwright.synthesis.relational.random_effects import EffectDesign, Partition

MIN_DISTINCT_VALUES = 30
MAX_POINT_MASS = 0.1  # A value with more of the rows, such as 0, stays in its rows.
MAX_AUTOCORRELATION = 0.95  # A number such as age follows its previous value too closely.
SCALE_LIMITS = (0.7, 1.3)
PASS_COUNT = 2


@dataclass(frozen=True, repr=False, eq=False)
class VarianceTarget:
    """The variance components of the normal scores of `column`, for each level of a design."""

    column: str
    variances: Sequence[float]
    change_variances: Sequence[float]  # NaN for a level whose clusters do not span several times.
    relations: Sequence[Relation]  # A row keeps its value if the new one violates any of them.

    def apply(self, table: Table, groups: GroupIndex, design: EffectDesign) -> Table:
        """Return `table`, whose rows `design` describes, with the values of `column` exchanged."""
        numbers = table.get_numbers(self.column).copy()
        waves = design.waves.codes
        for _ in range(PASS_COUNT):
            scores = _compute_scores(numbers)
            for index, level in enumerate(design.levels):
                scores += _compute_shifts(scores, design, index, self.variances[index])
                if level.degree and level.times is not None:
                    times, changes = level.times - level.times.min(), _difference(scores, groups)
                    shifts = _compute_shifts(changes, design, index, self.change_variances[index])
                    mean_gap = np.nanmean(_difference(times, groups)) if shifts.any() else 0
                    scores += (
                        shifts
                        * level.clusters.center_values(times[:, None])[:, 0]
                        / (mean_gap or 1)
                    )
            rows = np.flatnonzero(~np.isnan(scores))
            old_order, new_order = (
                rows[np.lexsort([each[rows], waves[rows]])] for each in (numbers, scores)
            )
            numbers[new_order] = numbers[old_order]
        exchanged = replace_numbers(table, self.column, numbers.copy())
        for relation in self.relations:
            is_violating = relation.find_violations(exchanged)
            numbers[is_violating] = table.get_numbers(self.column)[is_violating]
        return replace_numbers(table, self.column, numbers)


def fit_variance_targets(
    design: EffectDesign, groups: GroupIndex, names: Sequence[str], relations: Sequence[Relation]
) -> list[VarianceTarget]:
    """Return a target for each continuous number of `names`. Only `relations` constrain those."""
    targets, table = [], design.table
    for column in map(table.get_column, names):
        if column.kind is not ColumnType.NUMBER or column.role is Role.WEIGHT:
            continue
        scores = _compute_scores(table.get_numbers(column.name))
        if len(np.unique(scores)) < MIN_DISTINCT_VALUES:
            continue
        changes = _center(_difference(scores, groups), design.waves)
        has_changes = not np.isnan(changes).all()
        if has_changes and np.nanvar(changes) < 2 * (1 - MAX_AUTOCORRELATION) * np.nanvar(scores):
            continue
        variances, change_variances = (
            [_estimate_variance(_center(each, design.waves), e.clusters) for e in design.levels]
            for each in (scores, changes)
        )
        involved = [
            each
            for each in relations
            if column.name in each.columns and set(each.columns) <= set(table.names)
        ]
        targets.append(VarianceTarget(column.name, variances, change_variances, involved))
    return targets


def _compute_scores(numbers: Floats) -> Floats:
    """Return the normal scores of `numbers`, with NaN for a blank or a point mass."""
    values = pd.Series(numbers)
    values = values.mask(values.map(values.value_counts(normalize=True)) > MAX_POINT_MASS)
    return np.array(ndtri((values.rank().to_numpy() - 0.5) / max(values.count(), 1)))


def _difference(values: Floats, groups: GroupIndex) -> Floats:
    return np.where(groups.positions > 0, np.diff(values, prepend=np.nan), np.nan)


def _compute_means(values: Floats, codes: Ints) -> Floats:
    """Return, for each row, the mean of the filled `values` with its code, or 0 if none is."""
    is_filled: Mask = ~np.isnan(values)
    sums, counts = np.bincount(codes, np.nan_to_num(values)), np.bincount(codes, is_filled)
    return np.asarray((sums / counts.clip(1))[codes])


def _center(values: Floats, partition: Partition) -> Floats:
    return values - _compute_means(values, partition.codes)


def _estimate_variance(values: Floats, clusters: Partition) -> float:
    """Return the one-way ANOVA estimate of the variance between `clusters`; NaN if too few."""
    is_filled = ~np.isnan(values)
    sizes = np.bincount(clusters.codes[is_filled])
    cluster_count, row_count = np.count_nonzero(sizes), sizes.sum()
    if not MIN_CLUSTERS <= cluster_count <= row_count - MIN_CLUSTERS:
        return np.nan
    within_squares = np.nansum(_center(values, clusters) ** 2)
    between = (np.nanvar(values) * row_count - within_squares) / (cluster_count - 1)
    effective_size = (row_count - np.sum(sizes**2) / row_count) / (cluster_count - 1)
    return float((between - within_squares / (row_count - cluster_count)) / effective_size)


def _compute_shifts(values: Floats, design: EffectDesign, index: int, variance: float) -> Floats:
    """Return the shifts that give `values` the `variance` between the clusters of level `index`.

    They scale only the part of the clusters' means that the fixed cells and outer levels leave.
    """
    clusters = design.levels[index].clusters
    shortfall = variance - _estimate_variance(_center(values, design.waves), clusters)
    residuals = _center(values, design.cells)
    for outer in design.levels[:index]:
        residuals = _center(residuals, outer.clusters)
    means = _compute_means(residuals, clusters.codes)
    if np.isnan(shortfall) or not (scalable := np.mean(means[~np.isnan(values)] ** 2)):
        return np.zeros(len(values))
    scale = np.sqrt(np.clip(1 + shortfall / scalable, *np.square(SCALE_LIMITS)))
    return np.asarray((scale - 1) * means)

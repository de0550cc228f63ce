"""Running means, which carry a group's lasting traits from its earlier records to the next.

Under a random intercept, the shrunken running mean is sufficient for the older records. It
therefore keeps the correlations at long lags, which a Markov model lets decay.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.grouping import GroupIndex
from synthwright.core.table import Table
from synthwright.synthesis.relational.features import Feature, list_features, select_strongest

MAX_RUNNING_MEANS = 24
MAX_SCREENED_ROWS = 10_000
MIN_T_STATISTIC = 4.0
PRIOR_COUNTS = (0.25, 1, 2, 4, 8, 16, 32)


@dataclass(frozen=True, repr=False, eq=False)
class RunningMean:
    """The mean of `feature` over a group's earlier records, shrunken toward `prior_mean`."""

    feature: Feature
    is_geometric: bool
    prior_mean: float = 0  # On the log scale if `is_geometric`.
    prior_count: float = 1  # The weight of `prior_mean`, in records.

    def compute_deviations(self, table: Table) -> Floats:
        values = self.feature.compute_values(table)
        return np.asarray((np.log(values) if self.is_geometric else values) - self.prior_mean)

    def compute_means(self, deviation_sums: Floats, counts: Floats) -> Floats:
        means = self.prior_mean + deviation_sums / (counts + self.prior_count)
        return np.asarray(np.exp(means) if self.is_geometric else means)


def fit_running_means(
    table: Table, groups: GroupIndex, names: Sequence[str], offsets: Sequence[int]
) -> list[RunningMean]:
    """Return the running means of `names` that are significant given the records at `offsets`."""
    if groups.sizes.max() <= len(offsets) + 1:  # Then `offsets` reach every earlier record.
        return []
    rows = np.flatnonzero(groups.positions > 0)
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:MAX_SCREENED_ROWS]]
    neighbour_rows = np.column_stack([groups.find_neighbors(offset)[rows] for offset in offsets])
    start_rows, is_late = rows - groups.positions[rows], groups.positions[rows] > len(offsets)
    features, means, scores = list_features(table, names), [], []
    for feature in features:
        mean = RunningMean(feature, _is_log_normal(feature, table))
        mean = replace(mean, prior_mean=float(np.nanmean(mean.compute_deviations(table))))
        deviations = mean.compute_deviations(table)
        values = np.nan_to_num(deviations / np.nanmax(np.abs(deviations)))
        is_filled = ~np.isnan(deviations)
        sums, counts = (
            totals[rows] - totals[start_rows]
            for totals in (np.cumsum(np.r_[0, each]) for each in (values, is_filled))
        )
        candidates = sums[:, None] / (counts[:, None] + PRIOR_COUNTS)
        controls = np.column_stack([np.ones(len(rows)), np.append(values, 0)[neighbour_rows]])
        fit_statistics, late_statistics = (
            _compute_t_statistics(values[rows][mask], candidates[mask], controls[mask])
            for mask in (is_filled[rows], is_filled[rows] & is_late)
        )
        means.append(replace(mean, prior_count=PRIOR_COUNTS[fit_statistics.argmax()]))
        scores.append(late_statistics.max() - MIN_T_STATISTIC)
    return [means[i] for i in select_strongest(features, np.array(scores), MAX_RUNNING_MEANS)]


def _is_log_normal(feature: Feature, table: Table) -> bool:
    """Whether `feature` is positive, and its median is nearer to its geometric mean."""
    if feature.bounds is None or feature.bounds[0] <= 0:
        return False
    values = feature.compute_values(table)
    median, geometric_mean = np.nanmedian(values), np.exp(np.nanmean(np.log(values)))
    return bool(abs(median - geometric_mean) < abs(median - np.nanmean(values)))


def _compute_t_statistics(outcome: Floats, predictors: Floats, controls: Floats) -> Floats:
    """Return the score statistic of each of `predictors`, for `outcome` given `controls`."""
    columns = np.column_stack([outcome, predictors])
    residuals = columns - controls @ np.linalg.lstsq(controls, columns)[0]
    squares = np.sum(residuals**2, axis=0)
    is_informative = squares > 1e-6 * np.sum(columns**2, axis=0)
    scales = np.sqrt(len(outcome) / np.where(is_informative, squares, np.inf))
    statistics = residuals[:, 0] @ residuals[:, 1:] * scales[0] * scales[1:]
    return np.asarray(statistics / np.sqrt(max(len(outcome), 1)))

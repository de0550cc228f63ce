"""The combining rules: from each implicate's estimates and variances to one interval."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtrit

from synthwright.core.arrays import Floats
from synthwright.core.candidate import CombiningRule

Target = Literal["population", "sample"]


class CombinedEstimates(NamedTuple):
    estimate: Floats
    se: Floats
    df: Floats  # Infinite where the interval is a normal one.
    low: Floats
    high: Floats


def combine_estimates(
    estimates: Floats,
    variances: Floats,
    rule: CombiningRule,
    *,
    row_count: int,
    training_row_count: int,
    variance_inflation: float = 1.0,
    design_df: float = np.inf,
    level: float = 0.95,
    target: Target = "population",
) -> CombinedEstimates:
    """Combine per-implicate `estimates` and `variances` by `rule` into intervals at `level`.

    Both arrays have a row for each implicate. `variances` are squared standard errors. `row_count`
    is the size of one implicate. `variance_inflation` multiplies the rule's variance. If `target`
    is "sample", the standard error is the one that the `training_row_count` confidential rows would
    give. `design_df` is the degrees of freedom of `variances`, which bound those of the interval.
    """
    estimates, within = np.asarray(estimates, float), np.mean(variances, axis=0)
    size_ratio = row_count / training_row_count
    variance, df = within * size_ratio, np.full(np.shape(within), np.inf)
    if target == "population":
        variance, df = _compute_total_variance(estimates, within, size_ratio, rule)
        variance = variance * variance_inflation
    with np.errstate(divide="ignore"):
        df = 1 / (1 / df + 1 / design_df) if np.isfinite(design_df) else df
    estimate, se = estimates.mean(axis=0), np.sqrt(variance)
    margin = stdtrit(df, (1 + level) / 2) * se
    return CombinedEstimates(estimate, se, df, estimate - margin, estimate + margin)


def _compute_total_variance(
    estimates: Floats, within: Floats, size_ratio: float, rule: CombiningRule
) -> tuple[Floats, Floats]:
    m, infinite_df = len(estimates), np.full(np.shape(within), np.inf)
    if rule is CombiningRule.SIMPLE:
        return within * (size_ratio + 1 / m), infinite_df
    if rule is CombiningRule.PROPER:
        return within * (size_ratio + (1 + size_ratio) / m), infinite_df
    between = estimates.var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if rule is CombiningRule.PARTIAL:
            df = (m - 1) * (1 + m * within * size_ratio / between) ** 2
            return within * size_ratio + between / m, np.where(between > 0, df, infinite_df)
        total = (1 + 1 / m) * between - within
        df = (m - 1) * (total / (total + within)) ** 2
    # Reiter's (2002) adjustment for a non-positive variance estimate.
    return np.where(total > 0, total, within * size_ratio), np.where(total > 0, df, infinite_df)

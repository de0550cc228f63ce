"""Cox regression and Kaplan-Meier curves on arrays, with each row's influence on the estimates.

statsmodels computes the estimates. Its score residuals take quadratic time and no weights, so the
influence functions, from which design-based variances follow, are computed here.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import root
lazy from statsmodels.duration.hazard_regression import PHReg
lazy from statsmodels.duration.survfunc import SurvfuncRight

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.context import MetricUndefinedError

_MAX_EVENT_TIMES = 500  # Of the library's fit, whose time is linear in their number.


@dataclass(frozen=True, repr=False, eq=False)
class CoxFit:
    estimates: Floats  # Log hazard ratios.
    variances: Floats  # From the inverse information, which ignores weights and clusters.
    influence: Floats  # Shape (row count, term count).


def fit_cox_model(matrix: Floats, times: Floats, is_event: Mask, weights: Floats) -> CoxFit:
    """Fit a proportional hazards model with Breslow's ties. `matrix` has no intercept.

    Raises `MetricUndefinedError` if the partial likelihood has no finite maximum.
    """
    if not matrix.shape[1] or is_event.sum() <= matrix.shape[1]:
        raise MetricUndefinedError("The Cox model has no term that varies, or too few events.")
    scales = matrix.std(axis=0)
    matrix, weights = (matrix - matrix.mean(axis=0)) / scales, weights / weights.mean()
    ranks = np.unique(times, return_inverse=True)[1]
    coarse_ranks = ranks // (1 + ranks.max() // _MAX_EVENT_TIMES)

    def compute_score(coefficients: Floats) -> tuple[Floats, Floats]:
        residuals, information = _compute_cox_scores(coefficients, matrix, ranks, is_event, weights)
        return residuals.sum(axis=0), -information

    try:
        with np.errstate(all="ignore"):
            unweighted = PHReg(coarse_ranks + 1, matrix, is_event).fit(warn_convergence=False)
            # Solving the weighted score equations at the exact times takes a few more steps.
            estimates = root(compute_score, unweighted.params, jac=True).x
            residuals, information = _compute_cox_scores(
                estimates, matrix, ranks, is_event, weights
            )
            covariance = np.linalg.inv(information)
    except ValueError:
        covariance = np.array(np.nan)
    if not np.isfinite(covariance).all() or (np.diag(covariance) <= 0).any():
        raise MetricUndefinedError("The Cox model cannot be fitted to these rows.")
    return CoxFit(
        estimates / scales, np.diag(covariance) / scales**2, residuals @ covariance / scales
    )


def _sum_risk_sets(values: Floats, ranks: Ints) -> Floats:
    """For each rank, the sum of `values` over the rows of that rank or a higher one."""
    return np.cumsum(np.bincount(ranks, values)[::-1])[::-1]


def _compute_cox_scores(
    coefficients: Floats, matrix: Floats, ranks: Ints, is_event: Mask, weights: Floats
) -> tuple[Floats, Floats]:
    """Each row's weighted score residual (Lin and Wei, 1989), and the information matrix."""
    risks = weights * np.exp(matrix @ coefficients)
    risk_sums, event_sums = _sum_risk_sets(risks, ranks), np.bincount(ranks, weights * is_event)
    means = np.transpose([_sum_risk_sets(risks * x, ranks) / risk_sums for x in matrix.T])
    hazards = event_sums / risk_sums
    expected_events = risks * np.cumsum(hazards)[ranks]
    residuals = (weights * is_event)[:, None] * (matrix - means[ranks])
    residuals -= expected_events[:, None] * matrix
    residuals += risks[:, None] * np.cumsum(hazards[:, None] * means, axis=0)[ranks]
    return residuals, (matrix.T * expected_events) @ matrix - (means.T * event_sums) @ means


def estimate_survival(
    times: Floats, is_event: Mask, weights: Floats, horizons: Floats
) -> tuple[Floats, Floats]:
    """The Kaplan-Meier probability of surviving past each of `horizons`, and the rows' influence.

    The influence has a column for each horizon. With equal `weights`, its sum of squares is
    Greenwood's variance. The curve stays level after the last of `times`.
    """
    curve = SurvfuncRight(times, is_event.astype(float), freq_weights=weights)
    survival = np.append(1, curve.surv_prob)[np.searchsorted(curve.surv_times, horizons, "right")]
    distinct_times, ranks = np.unique(times, return_inverse=True)
    at_risk, events = _sum_risk_sets(weights, ranks), np.bincount(ranks, weights * is_event)
    survivors = np.maximum(at_risk - events, 1e-9 * at_risk)
    cumulative = np.append(0, np.cumsum(events / at_risk / survivors))
    ends = np.searchsorted(distinct_times, horizons, "right")
    observed = (is_event / survivors[ranks])[:, None] * (ranks[:, None] < ends)
    expected = cumulative[np.minimum(ranks[:, None] + 1, ends)]
    return survival, survival * weights[:, None] * (expected - observed)

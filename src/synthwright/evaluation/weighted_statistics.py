"""Weighted statistics of one column, each with its standard error."""

from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints


class Estimate(NamedTuple):
    value: float
    error: float


def estimate_mean(values: Floats, weights: Floats) -> Estimate:
    """Estimate the weighted mean of `values` and its linearized standard error."""
    value = np.average(values, weights=weights)
    return Estimate(float(value), float(np.linalg.norm(weights * (values - value)) / weights.sum()))


def compute_group_means(values: Floats, groups: Ints, group_count: int) -> Floats:
    """Compute each group's mean of the finite `values`, or NaN. A negative group is none."""
    is_counted = (groups >= 0) & np.isfinite(values)
    counts = np.bincount(groups[is_counted], minlength=group_count)
    sums = np.bincount(groups[is_counted], values[is_counted], group_count)
    return sums / np.where(counts, counts, np.nan)


class Moments(NamedTuple):
    mean: Estimate
    sd: Estimate
    skewness: Estimate
    kurtosis: Estimate  # 3 for a normal distribution.


def estimate_moments(values: Floats, weights: Floats) -> Moments:
    """Estimate the weighted mean, standard deviation, skewness and kurtosis of `values`.

    The standard errors come from influence functions, so they account for heavy tails.
    """
    mean = estimate_mean(values, weights)
    standard_deviation = np.sqrt(np.average((values - mean.value) ** 2, weights=weights))
    z = (values - mean.value) / (standard_deviation or 1)
    squares = z * z
    skewness, kurtosis = (float(np.average(squares * p, weights=weights)) for p in (z, squares))
    unbiased = (
        standard_deviation / np.sqrt(1 - (weights @ weights) / weights.sum() ** 2)
        if standard_deviation
        else 0
    )
    return Moments(
        mean,
        Estimate(
            float(unbiased), float(standard_deviation * estimate_mean(squares, weights).error / 2)
        ),
        Estimate(
            skewness, estimate_mean(z * (squares - 3) - 1.5 * skewness * squares, weights).error
        ),
        Estimate(
            kurtosis,
            estimate_mean(squares * (squares - 2 * kurtosis) - 4 * skewness * z, weights).error,
        ),
    )


def estimate_standard_deviation(values: Floats, weights: Floats) -> Estimate:
    """Estimate the weighted, bias-corrected standard deviation of `values`."""
    return estimate_moments(values, weights).sd


def compute_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """Compute the quantiles of `values` at `probabilities` by linear interpolation.

    `weights` are frequencies. If their mean is below 1, they are first rescaled to a mean of 1.
    """
    order = np.argsort(values, kind="stable")
    cumulative_weights = np.cumsum(weights[order]) / min(1.0, float(weights.mean()))
    position = 1 + (cumulative_weights[-1] - 1) * np.clip(probabilities, 0, 1)
    lower, upper = (
        values[order[np.minimum(np.searchsorted(cumulative_weights, rank - 1e-9), len(order) - 1)]]
        for rank in (np.floor(position), np.floor(position) + 1)
    )
    return np.asarray(lower + (position % 1) * (upper - lower))


def estimate_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> list[Estimate]:
    """Estimate quantiles at `probabilities` with Woodruff's density-free standard errors."""
    shift = 2 * np.sqrt(probabilities * (1 - probabilities) * (weights @ weights)) / weights.sum()
    low, estimates, high = compute_quantiles(
        values, weights, probabilities + np.outer([-1, 0, 1], shift)
    )
    return [Estimate(float(q), float(e)) for q, e in zip(estimates, (high - low) / 4, strict=True)]


def compute_ks_distance(real: tuple[Floats, Floats], synthetic: tuple[Floats, Floats]) -> float:
    """Compute the exact Kolmogorov-Smirnov distance between two (values, weights) pairs."""
    values = np.concatenate([real[0], synthetic[0]])
    signed_weights = np.concatenate([real[1] / real[1].sum(), -synthetic[1] / synthetic[1].sum()])
    order = np.argsort(values, kind="stable")  # Linear time if both inputs are sorted.
    differences = signed_weights[order].cumsum()[:-1][np.diff(values[order]) > 0]
    return float(np.abs(differences).max(initial=0))

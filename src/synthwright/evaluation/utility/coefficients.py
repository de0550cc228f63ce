"""Compares a use case's regressions on the synthetic data and the combined gold standard."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from synthwright.core.arrays import Floats, Mask
from synthwright.core.verdict import Coefficient
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    ReferenceData,
    Scope,
    Score,
    memoize,
)
from synthwright.evaluation.intervals import (
    score_absolute_difference,
    score_difference,
    score_max_difference,
)
from synthwright.evaluation.mixed_model import MixedFit
from synthwright.evaluation.regression import RegressionDesign, RegressionEstimates
from synthwright.evaluation.utility.use_cases import get_implicate_rows, get_real_rows
from synthwright.evaluation.weighted_statistics import Estimate
from synthwright.schemas.use_cases import Regression, UseCase

_Z95 = float(ndtri(0.975))
_MAX_NULL_STANDARD_DEVIATION = 2  # So that a very small file gets no wider margin.
_MIN_VARIANCE_FRACTION = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class CoefficientComparison:
    """Coefficients in units of the confidential standard errors. An inestimable term is NaN."""

    terms: list[str]
    real: Floats
    synthetic: Floats
    synthetic_errors: Floats  # From the synthetic rows, rescaled to the real row count.
    null_standard_deviation: float  # Of the differences, under a correct synthesis model.
    robust_errors: Floats  # Of the confidential fit: the true noise, whatever the model assumes.
    is_large_sample: Mask

    @property
    def absolute_differences(self) -> Floats:
        """An inestimable term counts as an interval with zero overlap with the real one."""
        return np.nan_to_num(np.abs(self.synthetic - self.real), nan=2 * _Z95)


@memoize
def _fit_real_regression(
    reference: ReferenceData, scope: Scope
) -> tuple[RegressionDesign, RegressionEstimates]:
    table = get_real_rows(reference, cast(UseCase, scope.use_case))
    design = RegressionDesign(cast(Regression, scope.analysis), table, MIN_ROWS, reference.study)
    return design, design.fit(table)


@memoize
def _fit_implicates(context: MetricContext, scope: Scope) -> list[RegressionEstimates]:
    tables = get_implicate_rows(context, cast(UseCase, scope.use_case))
    design, _ = _fit_real_regression(context.reference, scope)
    return [design.fit(table) for table in tables]


def compute_variance_component_error(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the largest relative error of a variance of the mixed model `scope.analysis`.

    A negligible variance has no useful relative error, so each counts as at least
    `_MIN_VARIANCE_FRACTION` of the total.
    """
    fits = [cast(MixedFit, fit.mixed_fit) for fit in _fit_implicates(context, scope)]
    real = cast(MixedFit, _fit_real_regression(context.reference, scope)[1].mixed_fit)
    total_variance = real.components.sum() + real.residual_variance
    scales = np.maximum(real.components, _MIN_VARIANCE_FRACTION * total_variance)
    means = np.mean([fit.components for fit in fits], axis=0)
    errors = np.linalg.norm([fit.component_errors for fit in fits], axis=0) / len(fits)
    pairs = zip(
        map(Estimate, real.components / scales, real.component_errors / scales, strict=True),
        map(Estimate, means / scales, errors / scales, strict=True),
        strict=True,
    )
    score = score_max_difference(score_absolute_difference, list(pairs), context.z)
    return [replace(score, columns=cast(Regression, scope.analysis).needs)]


@memoize
def compare_coefficients(context: MetricContext, scope: Scope) -> CoefficientComparison:
    """Fit the regression `scope.analysis` to the gold standard and to each implicate."""
    implicate_fits, gold = _fit_implicates(context, scope), context.reference.gold
    design, real = _fit_real_regression(context.reference, scope)
    estimable_indices = np.flatnonzero(real.errors > 0)
    if not len(estimable_indices):
        raise MetricUndefinedError(
            "The regression fits the real rows exactly, so it has no intervals."
        )
    real_errors = real.errors[estimable_indices]
    variance = np.mean(
        [fit.errors**2 * fit.row_count / real.row_count for fit in implicate_fits], axis=0
    )
    holdout_ratio = len(gold.combined) / len(gold.training) - 1
    return CoefficientComparison(
        [design.terms[term] for term in estimable_indices],
        real.estimates[estimable_indices] / real_errors,
        np.mean([fit.estimates for fit in implicate_fits], axis=0)[estimable_indices] / real_errors,
        np.sqrt(variance[estimable_indices]) / real_errors,
        np.sqrt(holdout_ratio + len(gold.combined) / len(context.synthetic)),
        real.robust_errors[estimable_indices] / real_errors,
        real.is_large_sample[estimable_indices],
    )


def compute_coefficient_difference(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the mean absolute standardized difference of the coefficients of `scope.analysis`."""
    fits = compare_coefficients(context, scope)
    error = min(fits.null_standard_deviation, _MAX_NULL_STANDARD_DEVIATION) / np.sqrt(
        len(fits.terms)
    )
    required_columns = cast(Regression, scope.analysis).needs
    return [
        score_difference(
            float(fits.absolute_differences.mean()), error, context.z, required_columns
        )
    ]


def compute_interval_overlap(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the mean overlap of the 95% confidence intervals of `scope.analysis`.

    Both intervals have the confidential width, so that an imprecise estimate scores no higher.
    """
    (difference,) = compute_coefficient_difference(context, scope)
    return [_convert_to_overlap(difference)]


def compute_worst_interval_overlap(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the interval overlap of the worst coefficient of `scope.analysis`.

    Differences are adjusted for multiplicity, so a correct synthesis scores alike with any number
    of terms. A term with few rows has no normal distribution, so it counts only through the mean
    overlap, which is returned if it is lower.
    """
    fits = compare_coefficients(context, scope)
    (mean_difference,) = compute_coefficient_difference(context, scope)
    signed_differences = (fits.synthetic - fits.real)[fits.is_large_sample]
    errors = np.minimum(
        fits.null_standard_deviation * fits.robust_errors[fits.is_large_sample].clip(min=1),
        _MAX_NULL_STANDARD_DEVIATION,
    )
    differences = errors * _adjust_for_multiplicity(np.abs(signed_differences) / errors)
    scores = [
        # No sampling error explains a term that an implicate cannot estimate.
        score_difference(2 * _Z95, 0, context.z)
        if np.isnan(difference)
        else score_difference(difference, error, context.z)
        for difference, error in zip(differences, errors, strict=True)
    ]
    worst = np.max([(s.value, s.low, s.high) for s in (mean_difference, *scores)], axis=0)
    note = f"Terms with fewer than {MIN_ROWS} real rows, or few events, count only on average."
    return [
        replace(
            _convert_to_overlap(Score(*worst)),
            columns=mean_difference.columns,
            note=None if fits.is_large_sample.all() else note,
        )
    ]


def _adjust_for_multiplicity(z_scores: Floats) -> Floats:
    """Return the absolute `z_scores` that have their Bonferroni-adjusted two-sided p-values."""
    log_tail = log_ndtr(-z_scores) + np.log(max(len(z_scores), 1))
    return np.asarray(-ndtri_exp(np.minimum(log_tail, np.log(0.5))))


def _convert_to_overlap(difference: Score) -> Score:
    """Convert a `difference` in standard errors to the overlap of two 95% intervals."""
    value, high, low = 1 - np.array([difference.value, difference.low, difference.high]) / (
        2 * _Z95
    )
    return Score(value, low, high, columns=difference.columns)


def compute_sign_agreement(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the fraction of coefficients of `scope.analysis` whose signs agree."""
    fits = compare_coefficients(context, scope)
    agrees = np.sign(fits.real) == np.sign(fits.synthetic)
    return [Score(agrees.mean(), columns=cast(Regression, scope.analysis).needs)]


def compute_significance_agreement(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the fraction of coefficients of `scope.analysis` with the same test result at 5%."""
    fits = compare_coefficients(context, scope)
    real, synthetic = (
        np.sign(t) * (np.abs(t) > _Z95) for t in (fits.real, fits.synthetic / fits.synthetic_errors)
    )
    return [Score((real == synthetic).mean(), columns=cast(Regression, scope.analysis).needs)]


def compute_coefficient_details(context: MetricContext, scope: Scope) -> list[Coefficient]:
    """List the standardized difference and 95% interval of each term of `scope.analysis`."""
    fits = compare_coefficients(context, scope)
    name, label = cast(UseCase, scope.use_case).name, cast(Regression, scope.analysis).label
    differences = (fits.synthetic - fits.real).tolist()
    margins = (_Z95 * fits.synthetic_errors).tolist()
    return [
        Coefficient(name, label, term, difference, difference - margin, difference + margin)
        for term, difference, margin in zip(fits.terms, differences, margins, strict=True)
        if np.isfinite(difference + margin)
    ]

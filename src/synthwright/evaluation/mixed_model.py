"""Generalized linear mixed models on arrays, fitted by mixedlm."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy import mixedlm

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.evaluation.context import MetricUndefinedError

_LOGISTIC_VARIANCE = np.pi**2 / 3


@dataclass(frozen=True, repr=False, eq=False)
class RandomEffect:
    """An intercept for each group, and a slope on each column of `slopes`."""

    group_ids: Ints
    slopes: Floats


@dataclass(frozen=True, repr=False, eq=False)
class MixedFit:
    estimates: Floats
    variances: Floats  # Of `estimates`.
    components: Floats  # The variances of each random effect's intercept and slopes, in order.
    component_errors: Floats
    residual_variance: float  # On the scale of the linear predictor.
    group_count: int  # Of the random effect with the fewest groups.
    influence: Floats  # Its sums over independent clusters give a sandwich variance.


def fit_mixed_model(
    matrix: Floats, response: Floats, effects: Sequence[RandomEffect], family: str
) -> MixedFit:
    """Fit a linear model by REML, or a logistic or Poisson one by the Laplace approximation.

    `matrix` has full column rank, and includes any intercept. Raises `MetricUndefinedError` if an
    effect has too few groups, or if the model cannot be fitted.
    """
    group_counts = [len(pd.unique(effect.group_ids)) for effect in effects]
    if min(group_counts) < MIN_UNITS or max(group_counts) == len(response):
        raise MetricUndefinedError(
            f"A mixed model takes at least {MIN_UNITS} groups, and some with several rows."
        )
    scales = np.sqrt(np.mean(matrix**2, axis=0))
    try:
        with warnings.catch_warnings(action="ignore"):  # A variance of zero is a valid estimate.
            result = _call_library(matrix / scales, response, effects, family)
            covariance, summary = np.asarray(result.vcov()), result.VarCorr()
            residuals = response - np.asarray(result.fitted())
    except ValueError, RuntimeError:
        raise MetricUndefinedError("The mixed model cannot be fitted to these rows.") from None
    if family == "linear":
        residual_variance = float(summary.residual)
        residuals /= residual_variance
    else:
        residual_variance = (
            _LOGISTIC_VARIANCE if family == "logistic" else 1 / float(response.mean())
        )
    components, errors = [], []
    for index, (effect, group_count) in enumerate(zip(effects, group_counts, strict=True)):
        effect_variances = np.array(list(summary.groups[f"g{index}"].variance.values()))
        components.append(effect_variances)
        errors.append(_estimate_errors(effect, effect_variances, residual_variance, group_count))
    return MixedFit(
        np.asarray(result.beta) / scales, np.diag(covariance) / scales**2,
        np.concatenate(components), np.concatenate(errors), residual_variance, min(group_counts),
        (matrix / scales * residuals[:, None]) @ covariance / scales,
    )  # fmt: skip


def _call_library(
    matrix: Floats, response: Floats, effects: Sequence[RandomEffect], family: str
) -> Any:
    """Fit the model under generated names, since the formula parser takes no arbitrary ones."""
    columns = {f"x{index}": values for index, values in enumerate(matrix.T)}
    terms = ["0", *columns]
    for index, effect in enumerate(effects):
        slopes = {f"s{index}_{n}": values for n, values in enumerate(effect.slopes.T)}
        columns |= {f"g{index}": effect.group_ids, **slopes}
        terms.append(f"({' + '.join(['1', *slopes])} | g{index})")
    formula, frame = f"y ~ {' + '.join(terms)}", pd.DataFrame({"y": response, **columns})
    if family == "linear":
        return mixedlm.lmer(formula, frame)
    families = {"logistic": mixedlm.families.Binomial, "poisson": mixedlm.families.Poisson}
    return mixedlm.glmer(formula, frame, family=families[family]())


def _estimate_errors(
    effect: RandomEffect, variances: Floats, residual_variance: float, group_count: int
) -> Floats:
    """The large-sample standard errors of `variances`, from each group's information about them."""
    groups = pd.factorize(effect.group_ids)[0]
    sizes = np.bincount(groups)
    deviations = (x - (np.bincount(groups, x) / sizes)[groups] for x in effect.slopes.T)
    precisions = np.array([sizes, *(np.bincount(groups, x * x) for x in deviations)])
    weights = precisions / (variances[:, None] * precisions + residual_variance)
    information = (weights**2).sum(axis=1) * (1 - 1 / group_count) / 2
    return np.asarray(1 / np.sqrt(np.maximum(information, np.finfo(float).tiny)))

"""Fits a formula to each implicate: a GLM, a mixed model, a Cox model or Kaplan-Meier curves."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
lazy from formulaic import Formula
lazy from formulaic.errors import FormulaicError

from synthwright.core.arrays import Floats
from synthwright.core.errors import DataError, StudyError
from synthwright.evaluation.context import MetricUndefinedError
from synthwright.evaluation.mixed_model import RandomEffect, fit_mixed_model
from synthwright.evaluation.survival import estimate_survival, fit_cox_model
from synthwright.inference.analyses import ImplicateFit, SurveyColumns, require_columns
from synthwright.inference.glm import Family, fit_glm, has_full_rank

_MIXED_FAMILIES = {"gaussian": "linear", "binomial": "logistic", "poisson": "poisson"}
_RANDOM_EFFECT = re.compile(r"\+?\s*\(([^()|]+)\|([^()|]+)\)")
_SURVIVAL_OUTCOME = re.compile(r"\s*Surv\(([^,]+),(.+)\)\s*~(.*)", re.DOTALL)


@dataclass(frozen=True, repr=False, eq=False)
class _Sample:
    """The complete rows of one implicate. `frame` has all its rows, under the same index."""

    frame: pd.DataFrame
    outcomes: pd.DataFrame
    terms: pd.DataFrame
    weights: Floats
    survey: SurveyColumns

    def build_fit(self, estimates: pd.Series, influence: Floats) -> ImplicateFit:
        """`estimates` with the design-based variances that follow from the rows' `influence`."""
        design = self.survey.build_design(self.frame)
        design = design.take(self.frame.index.get_indexer(self.terms.index))
        variances = pd.Series(design.estimate_variances(influence), estimates.index)
        df = design.count_degrees_of_freedom() if self.survey.has_design else np.inf
        return ImplicateFit(estimates, variances, df)


def fit_formula(
    frames: Sequence[pd.DataFrame],
    formula: str,
    family: Family,
    survey: SurveyColumns,
    times: Sequence[float] | None = None,
) -> list[ImplicateFit]:
    """Fit `formula` to each of `frames`, with the same terms and reference levels in all.

    A term such as `(1 | school)` makes it a mixed model. An outcome `Surv(time, event)` makes it a
    Cox model or, with `times`, the Kaplan-Meier curves of the groups on the right.
    """
    if family not in get_args(Family):
        raise StudyError("family: write gaussian, binomial or poisson.")
    effects = [
        (_split_names(slopes), name.strip("` ")) for slopes, name in _RANDOM_EFFECT.findall(formula)
    ]
    formula = re.sub(r"~\s*$", "~ 1", _RANDOM_EFFECT.sub("", formula))
    try:
        if survival := _SURVIVAL_OUTCOME.fullmatch(formula):
            if effects or family != "gaussian":
                raise StudyError("A `Surv` outcome takes no `family` and no random effect.")
            time, event, terms = survival.groups()
            return _fit_survival(frames, time, event, terms, survey, times)
        if times is not None:
            raise StudyError("`times` needs a formula such as `Surv(days, died) ~ arm`.")
        names = [name for slopes, group in effects for name in (*slopes, group)]
        samples = _build_samples(frames, formula, survey, names, 1 + (family == "binomial"))
        if effects:
            return [_fit_random_effects(sample, effects, family) for sample in samples]
        return [_fit_regression(sample, family) for sample in samples]
    except MetricUndefinedError as error:
        raise DataError(str(error)) from None


def _split_names(text: str) -> list[str]:
    """The column names in the sum `text`, without the intercept."""
    return [name for part in text.split("+") if (name := part.strip("` \n")) != "1"]


def _build_samples(
    frames: Sequence[pd.DataFrame],
    formula: str,
    survey: SurveyColumns,
    other_names: Sequence[str],
    max_outcome_count: int,
) -> Iterator[_Sample]:
    """The rows of each of `frames` that are complete on `formula` and on `other_names`."""
    stacked = pd.concat(frames, ignore_index=True)
    require_columns(stacked, "The formula", other_names)
    weights = survey.get_weights(stacked)
    is_eligible = (weights > 0) & stacked[list(other_names)].notna().all(axis=1)
    outcomes, terms = _build_model_matrices(stacked[is_eligible], formula)
    if outcomes.shape[1] > max_outcome_count:
        raise StudyError(
            "The outcome must be a number or, with family='binomial', a category of two values."
        )
    end = 0
    for number, frame in enumerate(frames, 1):
        start, end = end, end + len(frame)
        x = terms.loc[start : end - 1]
        if len(x) <= x.shape[1] or not has_full_rank(x.to_numpy()):
            raise DataError(
                f"Implicate {number} cannot tell the formula's terms apart. Merge rare "
                "categories, or leave out a term that the others determine."
            )
        row_weights = weights[x.index].to_numpy()
        row_weights = row_weights / row_weights.mean()
        yield _Sample(stacked[start:end], outcomes.loc[x.index], x, row_weights, survey)


def _build_model_matrices(frame: pd.DataFrame, formula: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    try:
        parsed = Formula(formula)
        if not hasattr(parsed, "lhs"):
            raise StudyError("Write the formula as `outcome ~ terms`; `outcome ~ 1` is a mean.")
        # A level that occurs only in incomplete rows would give an all-zero design column.
        used_columns = frame[[name for name in frame if name in parsed.required_variables]]
        frame = frame[used_columns.notna().all(axis=1)]
        for name in used_columns.select_dtypes("category"):
            frame[name] = frame[name].cat.remove_unused_categories()
        outcomes, terms = parsed.get_model_matrix(frame)
    except FormulaicError as error:
        raise StudyError(f"The formula cannot be evaluated: {error}") from None
    return pd.DataFrame(outcomes).astype(float), pd.DataFrame(terms).astype(float)


def _fit_regression(sample: _Sample, family: Family) -> ImplicateFit:
    x, y = sample.terms.to_numpy(), sample.outcomes.iloc[:, -1].to_numpy()
    fit = fit_glm(x, y, sample.weights, family)
    estimates = pd.Series(fit.estimates, sample.terms.columns)
    if sample.survey == SurveyColumns():
        variances = fit.dispersion * np.diag(fit.unscaled_covariance)
        return ImplicateFit(estimates, pd.Series(variances, estimates.index))
    influence = x @ fit.unscaled_covariance
    influence *= (sample.weights * fit.residuals)[:, None]
    return sample.build_fit(estimates, influence)


def _fit_random_effects(
    sample: _Sample, effects: Sequence[tuple[list[str], str]], family: Family
) -> ImplicateFit:
    """The fixed effects, and the variance components, which get no variance of their own.

    With clusters, each variance is the larger of the model's and the cluster-robust one.
    """
    survey, rows = sample.survey, sample.frame.loc[sample.terms.index]
    if survey.weights is not None:
        raise StudyError("A mixed model takes no `weights`. Leave out the random effects.")
    group_ids = [pd.factorize(rows[name])[0] for _, name in effects]
    random_effects = [
        RandomEffect(ids, rows[slopes].apply(pd.to_numeric, errors="coerce").to_numpy(float))
        for (slopes, _), ids in zip(effects, group_ids, strict=True)
    ]
    if not all(np.isfinite(effect.slopes).all() for effect in random_effects):
        raise StudyError("A random slope must be on a numeric column.")
    x, y = sample.terms.to_numpy(), sample.outcomes.iloc[:, -1].to_numpy()
    fit = fit_mixed_model(x, y, random_effects, _MIXED_FAMILIES[family])
    labels = [f"var({term} | {name})" for slopes, name in effects for term in ("1", *slopes)]
    components = dict(zip(labels, fit.components, strict=True))
    components |= {"var(residual)": fit.residual_variance} if family == "gaussian" else {}
    estimates = pd.Series(dict(zip(sample.terms, fit.estimates, strict=True)) | components)
    variances, df = pd.Series(fit.variances, sample.terms.columns), fit.group_count - 1.0
    if survey.clusters:
        robust = sample.build_fit(estimates[variances.index], fit.influence)
        variances, df = np.maximum(variances, robust.variances), min(df, robust.df)
    return ImplicateFit(estimates, variances.reindex(estimates.index), df)


def _fit_survival(
    frames: Sequence[pd.DataFrame],
    time: str,
    event: str,
    terms: str,
    survey: SurveyColumns,
    times: Sequence[float] | None,
) -> list[ImplicateFit]:
    names = [] if times is None else _split_names(terms)
    formula = f"I(1.0 * ({time})) + I(1.0 * ({event})) ~ {terms if times is None else 1}"
    samples = list(_build_samples(frames, formula, survey, names, 2))
    if any(not sample.outcomes.iloc[:, 1].isin([0, 1]).all() for sample in samples):
        raise StudyError("In `Surv(time, event)`, the event must be a condition, or 0 and 1.")
    if times is None:
        return [_fit_cox_regression(sample) for sample in samples]
    return [_fit_curves(sample, names, np.array(times, float, ndmin=1)) for sample in samples]


def _fit_cox_regression(sample: _Sample) -> ImplicateFit:
    x = sample.terms.drop(columns="Intercept", errors="ignore")
    times, events = sample.outcomes.T.to_numpy()
    fit = fit_cox_model(x.to_numpy(), times, events > 0, sample.weights)
    estimates = pd.Series(fit.estimates, x.columns)
    if sample.survey == SurveyColumns():
        return ImplicateFit(estimates, pd.Series(fit.variances, x.columns))
    return sample.build_fit(estimates, fit.influence)


def _fit_curves(sample: _Sample, names: list[str], horizons: Floats) -> ImplicateFit:
    """The probability of surviving past each of `horizons`, in each group of `names`."""
    rows, (times, events) = sample.frame.loc[sample.terms.index], sample.outcomes.T.to_numpy()
    groups = rows.groupby(names, observed=True).indices if names else {(): np.arange(len(rows))}
    estimates, influences = dict[str, float](), list[Floats]()
    for key, indices in groups.items():
        if horizons.max() > times[indices].max() and not events[indices][times[indices].argmax()]:
            raise DataError(
                f"`times` has {horizons.max():g}, which is past the last follow-up of a group."
            )
        influences.append(np.zeros((len(rows), len(horizons))))
        survival, influences[-1][indices] = estimate_survival(
            times[indices], events[indices] > 0, sample.weights[indices], horizons
        )
        values = key if isinstance(key, tuple) else (key,)
        group = "".join(f", {name}={value}" for name, value in zip(names, values, strict=True))
        estimates |= {f"S({t:g}{group})": p for t, p in zip(horizons, survival, strict=True)}
    return sample.build_fit(pd.Series(estimates), np.hstack(influences))

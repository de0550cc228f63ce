"""A study's regressions, fitted with the same design on real and synthetic rows."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr
lazy from statsmodels.genmod import families  # Slow to import, and most studies fit no model.
lazy from statsmodels.genmod.generalized_linear_model import GLM

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Name
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.evaluation.context import MIN_ROWS, MetricUndefinedError, require_units
from synthwright.evaluation.mixed_model import MixedFit, RandomEffect, fit_mixed_model
from synthwright.evaluation.sampling_design import find_sampling_design, get_group_ids
from synthwright.evaluation.survival import fit_cox_model
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import CoxModel, MixedModel, Regression

MAX_TERMS = 200
_MIN_EVENTS = 10  # Of each outcome, for a normal approximation in a logistic or Poisson model.


@dataclass(frozen=True, repr=False, eq=False)
class RegressionEstimates:
    """Coefficients and standard errors. Both are NaN for a term that is not estimable."""

    estimates: Floats
    errors: Floats  # Design-based if the study declares strata or clusters.
    row_count: int
    robust_errors: Floats  # Sandwich standard errors, clustered by unit.
    is_large_sample: Mask  # Whether a term has enough rows for a normal approximation.
    mixed_fit: MixedFit | None = None


class RegressionDesign:
    """A model's terms, derived from `real`. Rows with a missing or rare level are excluded.

    A category's reference level is its first with `min_reference_units` units, or else its first.
    `study` supplies the sampling design, and the id that a mixed model may name as a group.
    """

    def __init__(
        self,
        model: Regression | CoxModel,
        real: Table,
        min_reference_units: int = 0,
        study: Study | None = None,
    ) -> None:
        self._model, self._study = model, study or Study()
        self._levels = {
            text: _list_common_levels(real, name, min_reference_units)
            for text in model.predictors
            if (name := get_categorical_predictor(text, real))
        }
        self.terms = ["intercept"]  # A Cox model cannot estimate it.
        for name in model.predictors:
            levels = self._levels.get(name)
            self.terms += [name] if levels is None else [f"{name}: {level}" for level in levels[1:]]

    def fit(self, table: Table) -> RegressionEstimates:
        """Fit the model to the complete rows of `table` that have a positive weight."""
        blocks = (self._build_predictor_block(table, name) for name in self._model.predictors)
        matrix = np.hstack([np.ones((len(table), 1)), *blocks])
        inputs, weights = self._evaluate_inputs(table), table.get_weights()
        is_complete = np.isfinite(matrix).all(axis=1) & np.isfinite(inputs).all(axis=0)
        if weights is not None:
            is_complete &= weights > 0
            weights = weights[is_complete]
        if is_complete.sum() <= len(self.terms):
            raise MetricUndefinedError("The regression has too few complete rows.")
        require_units(table, is_complete)
        matrix, inputs = matrix[is_complete], inputs[:, is_complete]
        indices = find_independent_columns(matrix)[int(isinstance(self._model, CoxModel)) :]
        estimates, errors, robust_errors = np.full((3, len(self.terms)), np.nan)
        mixed_fit, design = None, find_sampling_design(table, self._study)
        if isinstance(self._model, MixedModel):
            mixed_fit = _fit_random_effects(self._model, matrix[:, indices], inputs)
            estimates[indices] = mixed_fit.estimates
            variances = mixed_fit.variances
            if design is not None:
                robust = design.take(is_complete).estimate_variances(mixed_fit.influence)
                variances = np.maximum(variances, robust)
            errors[indices] = robust_errors[indices] = np.sqrt(variances)
        else:
            estimates[indices], errors[indices], influence = self._fit_fixed_effects(
                matrix[:, indices], inputs, weights
            )
            robust_errors[indices] = _compute_robust_errors(
                influence, None if table.units is None else table.units[is_complete]
            )
            if design is not None:
                variances = design.take(is_complete).estimate_variances(influence)
                errors[indices] = robust_errors[indices] = np.sqrt(variances)
        is_large_sample = self._find_large_sample_terms(matrix, inputs[0])
        return RegressionEstimates(
            estimates, errors, len(matrix), robust_errors, is_large_sample, mixed_fit
        )

    def _evaluate_inputs(self, table: Table) -> Floats:
        """The response or event, then a Cox model's time, or a mixed model's slopes and groups."""
        model = self._model
        texts = (model.event, model.time) if isinstance(model, CoxModel) else (model.response,)
        slopes, groups = (model.slopes, model.groups) if isinstance(model, MixedModel) else ((), ())
        values = [parse_expression(text).evaluate_numbers(table) for text in (*texts, *slopes)]
        group_ids = (get_group_ids(table, self._study, name) for name in groups)
        return np.array([*values, *(np.where(ids < 0, np.nan, ids) for ids in group_ids)])

    def _fit_fixed_effects(
        self, matrix: Floats, inputs: Floats, weights: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """The estimates, their standard errors for independent rows, and the rows' influence."""
        if isinstance(self._model, CoxModel):
            row_weights = np.ones(len(matrix)) if weights is None else weights
            fit = fit_cox_model(matrix, inputs[1], inputs[0] > 0, row_weights)
            variances = fit.variances if weights is None else (fit.influence**2).sum(axis=0)
            return fit.estimates, np.sqrt(variances), fit.influence
        result = fit_glm(matrix, inputs[0], weights, self._model.family)
        scores = matrix * (result.model.var_weights * result.resid_response)[:, None]
        return result.params, result.bse, scores @ result.normalized_cov_params

    def _find_large_sample_terms(self, matrix: Floats, response: Floats) -> Mask:
        """Whether each column of `matrix` is nonzero in enough rows, and in enough events."""
        is_nonzero = matrix != 0
        outcomes = {
            "linear": [],
            "logistic": [response > 0, response == 0],
            "poisson": [response > 0],
        }
        is_large_sample = is_nonzero.sum(axis=0) >= MIN_ROWS
        family = "poisson" if isinstance(self._model, CoxModel) else self._model.family
        for has_outcome in outcomes[family]:
            is_large_sample &= is_nonzero[has_outcome].sum(axis=0) >= _MIN_EVENTS
        return np.asarray(is_large_sample)

    def _build_predictor_block(self, table: Table, name: str) -> Floats:
        if name not in self._levels:
            return parse_expression(name).evaluate_numbers(table)[:, None]
        levels = self._levels[name]
        codes = pd.Index(levels).get_indexer(table.frame[get_categorical_predictor(name, table)])[
            :, None
        ]
        return np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))


def _fit_random_effects(model: MixedModel, matrix: Floats, inputs: Floats) -> MixedFit:
    """Fit `model` without weights. Slopes are standardized, so that all variances share a scale."""
    slopes, group_ids = np.split(inputs[1:], [len(model.slopes)])
    if not np.ptp(slopes, axis=1).all():
        raise MetricUndefinedError("A random slope is on a number that does not vary.")
    standardized = (slopes.T - slopes.mean(axis=1)) / slopes.std(axis=1)
    effects = [
        RandomEffect(ids.astype(np.int64), standardized[:, : 0 if index else None])
        for index, ids in enumerate(group_ids)
    ]
    return fit_mixed_model(matrix, inputs[0], effects, model.family)


def _compute_robust_errors(influence: Floats, unit_ids: Ints | None) -> Floats:
    """Sandwich standard errors from the rows' `influence`, clustered by `unit_ids`."""
    if unit_ids is not None:
        influence = pd.DataFrame(influence).groupby(unit_ids).sum().to_numpy()
    return np.asarray(np.linalg.norm(influence, axis=0))


def get_categorical_predictor(text: str, table: Table) -> str | None:
    """Return the column name if the predictor `text` is just a categorical column of `table`."""
    tree = parse_expression(text).tree
    return (
        tree.name
        if isinstance(tree, Name) and table.get_column(tree.name).kind is ColumnType.CATEGORY
        else None
    )


def _list_common_levels(table: Table, name: str, min_reference_units: int) -> list[str]:
    unit_counts = count_units_per_level(table, name)
    levels = sorted(unit_counts.index[unit_counts >= MIN_UNITS])
    reference = next((level for level in levels if unit_counts[level] >= min_reference_units), None)
    return sorted(levels, key=lambda level: level != reference)


def find_independent_columns(matrix: Floats) -> Ints:
    """Return the indices of the columns of `matrix` that earlier columns do not span."""
    normalized = matrix / np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)
    residual, independent_indices = qr(normalized, mode="r")[0][: matrix.shape[1]], []
    for column in range(residual.shape[1]):
        if (length := np.linalg.norm(residual[:, column])) > 1e-7:
            direction = residual[:, column] / length
            residual -= np.outer(direction, direction @ residual)
            independent_indices.append(column)
    return np.array(independent_indices)


def fit_glm(matrix: Floats, response: Floats, weights: Floats | None, family: str) -> Any:
    """Fit a GLM of `family`. With survey `weights`, the standard errors are sandwich (HC0)."""
    family_types = {
        "linear": families.Gaussian,
        "logistic": families.Binomial,
        "poisson": families.Poisson,
    }
    scaled_weights = None if weights is None else weights / weights.mean()
    with suppress(ValueError):
        model = GLM(response, matrix, family_types[family](), var_weights=scaled_weights)
        return model.fit(cov_type="nonrobust" if weights is None else "HC0", maxiter=30)
    raise MetricUndefinedError(f"The {family} model cannot be fitted to these rows.")

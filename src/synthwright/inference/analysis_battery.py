"""A random battery of the analyses that data users run without declaring them.

Each is a least-squares regression or a mean, on all rows or in a subgroup. Analysts study columns
that are related, so predictors are drawn in proportion to their correlation with the response.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType, Role
from synthwright.core.least_squares_kernels import (
    NO_FACTOR,
    Condition,
    build_term_matrix,
    compute_gram_matrix,
)
from synthwright.core.string_array import count_codes
from synthwright.core.table import Table
from synthwright.evaluation.sampling_design import SamplingDesign

MIN_ROWS = 30  # Of a level or subgroup, for a normal approximation.
_RESPONSE_COUNT = 60
_PREDICTOR_COUNT = 3
_MAX_COLUMNS, _MAX_LEVELS = 30, 6
_SAMPLE_ROWS = 2000  # For the correlations.
_MAX_SQUARE = 16  # So that outliers do not dominate a correlation.
_CONTINUOUS_WEIGHT = 3  # Analyses favour continuous columns, whose curvature is hard to synthesize.
_MIN_SKEWNESS_FOR_LOG = 1.5
_MIN_VALUES_FOR_SQUARE = 5
_MIN_RESIDUAL_FRACTION = 1e-3  # Of a variable's sum of squares. Less is an exact relation.


class TermKind(StrEnum):
    MAIN_EFFECT = "main effect"
    SQUARE = "square"
    INTERACTION = "interaction"
    SUBGROUP_MEAN = "subgroup mean"
    SUBGROUP_SLOPE = "subgroup slope"


@dataclass(frozen=True, repr=False)
class Variable:
    """A column as an analysis uses it: the indicator of one level, a number, or its logarithm."""

    column: str
    level: str | None = None
    log_offset: float | None = None  # Added before the logarithm; None for no logarithm.
    center: float = 0.0
    scale: float = 1.0
    is_continuous: bool = False


def _evaluate_variables(variables: Sequence[Variable], table: Table) -> Floats:
    """Return the standardized value of each of `variables` in each row; NaN where it is missing."""
    values = np.empty((len(variables), len(table)), np.float32)
    for name, pairs in groupby(zip(variables, values, strict=True), lambda pair: pair[0].column):
        if table.get_column(name).kind is ColumnType.CATEGORY:
            labels = table.frame[name].array
            for variable, row in pairs:
                is_known = variable.level in labels.categories
                is_level = is_known and labels.codes == labels.categories.get_loc(variable.level)
                row[:] = (is_level - variable.center) / variable.scale
            continue
        for variable, row in pairs:
            numbers = table.get_numbers(name)
            if variable.log_offset is not None:
                shifted = numbers + variable.log_offset
                numbers = np.log(np.where(shifted > 0, shifted, np.nan))
            row[:] = (numbers - variable.center) / variable.scale
    return values


class Analysis(NamedTuple):
    """Indices into `AnalysisBattery.variables`."""

    response: int
    terms: tuple[tuple[int, ...], ...]  # Each is a product of variables. None at all is a mean.
    subgroup: tuple[tuple[int, bool], ...] = ()  # Each variable, and whether it is above its mean.

    @property
    def term_kinds(self) -> list[TermKind]:
        if self.subgroup:
            return [TermKind.SUBGROUP_SLOPE] * len(self.terms) or [TermKind.SUBGROUP_MEAN]
        products = {1: TermKind.SQUARE, 2: TermKind.INTERACTION}
        return [
            TermKind.MAIN_EFFECT if len(term) == 1 else products[len(set(term))]
            for term in self.terms
        ]


@dataclass(frozen=True, repr=False, eq=False)
class AnalysisBattery:
    """Confidential: its variables contain means and levels of the training rows."""

    variables: Sequence[Variable]
    analyses: Sequence[Analysis]

    def describe_terms(self) -> pd.DataFrame:
        """Return each term's `kind` and `response` column, in the order of `estimate_terms`."""
        rows = [
            (kind, self.variables[analysis.response].column)
            for analysis in self.analyses
            for kind in analysis.term_kinds
        ]
        return pd.DataFrame(rows, columns=["kind", "response"])

    def estimate_terms(self, table: Table, design: SamplingDesign | None = None) -> Floats:
        """Return two rows: each term's estimate in `table`, and its sandwich variance.

        The variance allows for `design`. Both are NaN for an analysis that `table` cannot estimate.
        """
        values = _evaluate_variables(self.variables, table)
        weights = table.get_weights()
        root_weights = np.sqrt(1 if weights is None else weights.clip(0) / weights.mean())
        root_weights = np.broadcast_to(root_weights, len(table)).astype(np.float32)
        fits = [np.empty((2, 0))] * (len(self.analyses) + 1)
        for size in {len(terms) for terms, _ in self._models}:
            models = {i: model for i, model in enumerate(self._models) if len(model[0]) == size}
            size_fits = _fit_models([*models.values()], values, root_weights, design)
            for index, fit in zip(models, size_fits, strict=True):
                fits[index] = fit
        return np.hstack(fits)

    @cached_property
    def _models(self) -> list[tuple[Ints, Ints]]:
        return list(map(_encode_analysis, self.analyses))


def draw_analysis_battery(
    training: Table, response_names: Sequence[str], rng: np.random.Generator
) -> AnalysisBattery:
    """Draw analyses of `training`, each of whose responses is a column in `response_names`."""
    names = [column.name for column in training.columns if column.role is not Role.WEIGHT]
    names = [names[index] for index in rng.permutation(len(names))]
    # Half of the selection is reserved for responses, of which a partial synthesis may have few.
    reserved_names = [name for name in names if name in response_names][: _MAX_COLUMNS // 2]
    names = list(dict.fromkeys([*reserved_names, *names]))[:_MAX_COLUMNS]
    variables = [variable for name in names for variable in _build_variables(training, name, rng)]
    column_ids = pd.factorize(np.array([variable.column for variable in variables], object))[0]
    is_response = np.array([variable.column in response_names for variable in variables], bool)
    if not is_response.any():
        return AnalysisBattery([], [])
    sample = training.take(rng.choice(len(training), min(len(training), _SAMPLE_ROWS), False))
    values = np.nan_to_num(_evaluate_variables(variables, sample))
    is_continuous = np.array([variable.is_continuous for variable in variables])
    correlations = _compute_correlations(values, is_continuous)
    # A column's probability does not depend on its number of variables.
    frequencies = (
        np.where(is_continuous, _CONTINUOUS_WEIGHT, 1) / np.bincount(column_ids)[column_ids]
    )
    probabilities = frequencies * is_response
    responses = rng.choice(len(variables), _RESPONSE_COUNT, p=probabilities / probabilities.sum())
    # A skewed column is a predictor only as its logarithm.
    logged_names = {v.column for v in variables if v.log_offset is not None}
    is_predictor = np.array(
        [v.log_offset is not None or v.column not in logged_names for v in variables]
    )
    analyses: list[Analysis] = []
    for response in responses:
        weights = (correlations[response] + 0.02) * frequencies * is_predictor
        predictors = _draw_predictors(weights, column_ids, column_ids[response], rng)
        analyses += _build_analyses(int(response), predictors, variables, rng)
    return AnalysisBattery(variables, list(dict.fromkeys(analyses)))


def _build_variables(training: Table, name: str, rng: np.random.Generator) -> Iterator[Variable]:
    if training.get_column(name).kind is ColumnType.CATEGORY:
        labels = training.frame[name].array
        counts = count_codes(labels.codes)
        codes = np.flatnonzero((counts >= MIN_ROWS) & (counts <= len(training) - MIN_ROWS))
        for code in rng.permutation(codes)[:_MAX_LEVELS]:
            fraction = float(counts[code] / len(training))
            scale = np.sqrt(fraction * (1 - fraction))
            yield Variable(name, labels.categories[code], center=fraction, scale=scale)
        return
    numbers = training.get_numbers(name)
    numbers = numbers[np.isfinite(numbers)]
    sample = numbers[:: 1 + len(numbers) // _SAMPLE_ROWS]
    if len(numbers) < MIN_ROWS or np.count_nonzero(numbers != np.median(sample)) < MIN_ROWS:
        return
    is_continuous = len(np.unique(sample)) >= _MIN_VALUES_FOR_SQUARE
    yield Variable(name, None, None, float(numbers.mean()), float(numbers.std()), is_continuous)
    if is_continuous and numbers.min() >= 0 and pd.Series(sample).skew() > _MIN_SKEWNESS_FOR_LOG:
        offset = float(numbers.min() == 0)
        logs = np.log(numbers + offset)
        yield Variable(name, None, offset, logs.mean(), logs.std(), is_continuous)


def _compute_correlations(values: Floats, is_continuous: Mask) -> Floats:
    """Return the absolute correlation of each row of standardized `values` with each other row.

    If the other row is continuous, the correlation with its square is added.
    """
    squares = np.minimum(values**2, _MAX_SQUARE)
    squares -= squares.mean(axis=1, keepdims=True)
    squares /= squares.std(axis=1, keepdims=True) + 1e-6
    products = np.abs(values @ values.T) + np.abs(values @ squares.T) * is_continuous
    return np.asarray(products / values.shape[1])


def _draw_predictors(
    weights: Floats, column_ids: Ints, response_column_id: int, rng: np.random.Generator
) -> list[int]:
    """Draw variables in proportion to `weights`, each from a column that is not yet used."""
    weights, predictors = weights * (column_ids != response_column_id), list[int]()
    while len(predictors) < _PREDICTOR_COUNT and weights.any():
        cumulative = weights.cumsum()
        predictors.append(int((cumulative / cumulative[-1]).searchsorted(rng.random(), "right")))
        weights = weights * (column_ids != column_ids[predictors[-1]])
    return predictors


def _build_analyses(
    response: int, predictors: list[int], variables: Sequence[Variable], rng: np.random.Generator
) -> Iterator[Analysis]:
    if not predictors:
        return
    main_effects = tuple((index,) for index in predictors)
    squares = [(index, index) for index in predictors if variables[index].is_continuous]
    interactions = [(predictors[0], index) for index in predictors[1:]]
    yield Analysis(response, (*main_effects, *squares, *interactions))
    conditions = tuple(
        (index, variables[index].level is not None or bool(rng.integers(2))) for index in predictors
    )
    yield Analysis(response, (), conditions[:2])
    if len(predictors) > 1:
        yield Analysis(response, main_effects[:-1], conditions[-1:])


def _encode_analysis(analysis: Analysis) -> tuple[Ints, Ints]:
    """Return the terms and the conditions of `analysis`, for the kernels."""
    terms = ((), *analysis.terms, (analysis.response,))
    indices = {index for term in terms for index in term}
    return (
        np.array([(*term, NO_FACTOR, NO_FACTOR)[:2] for term in terms]),
        np.array([*((index, Condition.FINITE) for index in indices), *analysis.subgroup], np.int64),
    )


def _fit_models(
    models: Sequence[tuple[Ints, Ints]],
    values: Floats,
    root_weights: Floats,
    design: SamplingDesign | None,
) -> Floats:
    """Return the weighted least-squares estimates and sandwich variances of equal-sized `models`.

    The intercept is omitted, unless it is the only term.
    """
    results = (compute_gram_matrix(values, root_weights, *model) for model in models)
    grams, row_counts = map(np.array, zip(*results, strict=True))
    term_count, norms = grams.shape[1] - 1, np.sqrt(grams.diagonal(axis1=1, axis2=2))
    indices = np.flatnonzero((row_counts >= MIN_ROWS) & norms.all(axis=1))
    correlations = grams[indices] / (norms[indices, :, None] * norms[indices, None])
    indices = indices[np.linalg.eigvalsh(correlations)[:, 0] >= _MIN_RESIDUAL_FRACTION]
    inverses = np.linalg.inv(grams[indices, :-1, :-1])
    fits = np.full((len(models), 2, term_count), np.nan)
    fits[indices, 0] = np.matvec(inverses, grams[indices, :-1, -1])
    coefficients = np.column_stack([-fits[:, 0], np.ones(len(models))]).astype(np.float32)
    for index, inverse in zip(indices.tolist(), inverses, strict=True):
        terms, conditions = models[index]
        arguments = (values, root_weights, terms, conditions)
        if design is None:
            score_products = compute_gram_matrix(*arguments, coefficients[index])[0][:-1, :-1]
            fits[index, 1] = (inverse @ score_products @ inverse).diagonal()
            continue
        matrix = np.empty((term_count + 1, len(root_weights)), np.float32)
        build_term_matrix(*arguments, 0, matrix)
        matrix = matrix.take(rows := np.flatnonzero(matrix[0]), axis=1)
        scores = matrix[:-1] * (coefficients[index] @ matrix)
        fits[index, 1] = design.take(rows).estimate_variances((inverse @ scores).T)
    return fits[:, :, -max(term_count - 1, 1) :]

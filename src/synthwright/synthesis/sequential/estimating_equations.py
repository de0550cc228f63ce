"""The analyses of a study's use cases, as estimating equations.

An equation gives each row a contribution, and the contributions sum to zero at the confidential
estimate. A synthetic table in which they also sum to zero therefore has the same estimate.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Name
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import (
    CrossTable,
    Regression,
    Statistic,
    UseCase,
    list_referenced_columns,
)

MAX_EQUATIONS = 200
MAX_DISCRETE_VALUES = 20  # A numeric column with more values is cut at its deciles.
_MAX_NEWTON_STEPS = 25
_MAX_LINEAR_PREDICTOR = 30


class _Equations(Protocol):
    def compute_contributions(self, table: Table) -> Floats:
        """Return an array of rows by equations, with NaN where a row is incomplete."""


@dataclass(frozen=True, repr=False, eq=False)
class _Classes:
    """The classes of one column: its common levels, or the upper bounds of its intervals."""

    name: str
    labels: pd.Index

    @classmethod
    def from_table(cls, table: Table, name: str) -> Self:
        if table.get_column(name).kind is ColumnType.CATEGORY:
            unit_counts = count_units_per_level(table, name)
            return cls(name, unit_counts.index[unit_counts >= MIN_UNITS])
        numbers = table.get_numbers(name)
        numbers = numbers[~np.isnan(numbers)]
        edges, counts = np.unique(numbers, return_counts=True)
        if len(edges) > MAX_DISCRETE_VALUES:
            point_masses = edges[counts >= len(numbers) / 10]
            deciles = np.quantile(numbers, np.arange(1, 10) / 10, method="inverted_cdf")
            edges = np.union1d(deciles, np.nextafter(point_masses, -np.inf))
        return cls(name, pd.Index(edges))

    def encode_rows(self, table: Table) -> Ints:
        """Return the class of each row of `table`, or -1 for a blank or a rare level."""
        if table.get_column(self.name).kind is ColumnType.CATEGORY:
            return np.asarray(self.labels.get_indexer(pd.Index(table.frame[self.name])))
        numbers = table.get_numbers(self.name)
        return np.where(np.isnan(numbers), -1, np.searchsorted(self.labels, numbers))


@dataclass(frozen=True, repr=False, eq=False)
class _Groups:
    """The most frequent combinations of the classes of some columns."""

    classes: Sequence[_Classes]
    keys: Sequence[tuple[int, ...]]

    @classmethod
    def from_table(cls, table: Table, names: Sequence[str]) -> Self:
        classes = [_Classes.from_table(table, name) for name in names]
        if not classes:
            return cls((), [()])
        codes = pd.DataFrame(dict(enumerate(each.encode_rows(table) for each in classes)))
        return cls(classes, list(codes.value_counts().index[:MAX_EQUATIONS]))

    def build_indicators(self, table: Table) -> Floats:
        if not self.classes:
            return np.ones((len(table), 1))
        codes = pd.MultiIndex.from_arrays([each.encode_rows(table) for each in self.classes])
        indices = pd.MultiIndex.from_tuples(self.keys).get_indexer(codes)
        return np.asarray(indices[:, None] == np.arange(len(self.keys)), np.float64)


@dataclass(frozen=True, repr=False, eq=False)
class _TableEquations:
    groups: _Groups
    fractions: Floats

    @classmethod
    def fit(cls, analysis: CrossTable, table: Table, weights: Floats) -> Self:
        groups = _Groups.from_table(table, analysis.needs)
        return cls(groups, weights @ groups.build_indicators(table) / weights.sum())

    def compute_contributions(self, table: Table) -> Floats:
        return self.groups.build_indicators(table) - self.fractions


@dataclass(frozen=True, repr=False, eq=False)
class _StatisticEquations:
    statistic: Statistic
    groups: _Groups
    quantiles: Floats  # By group.
    means: Floats  # Of each term, by group.

    @classmethod
    def fit(cls, statistic: Statistic, table: Table, weights: Floats) -> Self:
        groups = _Groups.from_table(table, statistic.by)
        values = parse_expression(statistic.of).evaluate_numbers(table)
        group_weights = groups.build_indicators(table).T * weights * np.isfinite(values)
        quantiles = np.zeros(len(group_weights))
        if statistic.statistic in ("median", "quantile"):
            for index in np.flatnonzero(group_weights.any(axis=1)):
                is_member = group_weights[index] > 0
                quantiles[index] = np.quantile(
                    values[is_member], statistic.probability or 0.5, method="inverted_cdf",
                    weights=group_weights[index, is_member],
                )  # fmt: skip
        equations = cls(statistic, groups, quantiles, np.zeros((1, 1, 1)))
        sums = weights @ np.nan_to_num(equations.compute_contributions(table))
        means = sums.reshape(-1, len(quantiles)) / group_weights.sum(axis=1).clip(1e-300)
        is_total = statistic.statistic in ("total", "count")
        return equations if is_total else replace(equations, means=means)

    def compute_contributions(self, table: Table) -> Floats:
        values = parse_expression(self.statistic.of).evaluate_numbers(table)[:, None]
        match self.statistic.statistic:
            case "sd":
                terms = [values, values**2]
            case "median" | "quantile":  # Both sides, since the quantile may be a point mass.
                terms = [1.0 * (values <= self.quantiles), 1.0 * (values < self.quantiles)]
            case _:
                terms = [values]
        indicators = np.where(np.isfinite(values), self.groups.build_indicators(table), np.nan)
        deviations = np.stack(terms, axis=1) - self.means
        return np.asarray(deviations * indicators[:, None]).reshape(len(table), -1)


@dataclass(frozen=True, repr=False, eq=False)
class _RegressionEquations:
    """The score equations of a generalized linear model with its canonical link."""

    regression: Regression
    factors: dict[str, _Classes]  # By predictor, for those that are categorical columns.
    coefficients: Floats

    @classmethod
    def fit(cls, regression: Regression, table: Table, weights: Floats) -> Self:
        factors = {
            text: _Classes.from_table(table, tree.name)
            for text in regression.predictors
            if isinstance(tree := parse_expression(text).tree, Name)
            and table.get_column(tree.name).kind is ColumnType.CATEGORY
        }
        equations = cls(regression, factors, np.empty(0))
        design, response = equations._build_design(table)
        is_complete = np.isfinite(response) & np.isfinite(design).all(axis=1)
        design, response, weights = design[is_complete], response[is_complete], weights[is_complete]
        scales = np.abs(design).max(axis=0, initial=1e-300)
        coefficients = np.zeros(design.shape[1])
        if regression.family == "poisson" and (total := weights @ response) > 0:
            coefficients[0] = np.log(total / weights.sum())
        for _ in range(1 if regression.family == "linear" else _MAX_NEWTON_STEPS):
            means, variances = equations._compute_moments(design @ coefficients)
            roots = np.sqrt(weights * variances)
            step = np.linalg.lstsq(
                design / scales * roots[:, None], roots * (response - means) / variances
            )[0]
            max_change = np.abs(design @ (step / scales)).max(initial=0)
            # Full steps can diverge, so none moves a row's linear predictor by over 5.
            damping = 1 if regression.family == "linear" else max(max_change / 5, 1)
            coefficients += step / scales / damping
            if max_change < 1e-6:
                break
        return replace(equations, coefficients=coefficients)

    def compute_contributions(self, table: Table) -> Floats:
        design, response = self._build_design(table)
        means, _ = self._compute_moments(design @ self.coefficients)
        return np.asarray(design * (response - means)[:, None])

    def _build_design(self, table: Table) -> tuple[Floats, Floats]:
        blocks: list[Floats] = [np.ones((len(table), 1))]
        for text in self.regression.predictors:
            if factor := self.factors.get(text):
                codes = factor.encode_rows(table)[:, None]
                blocks.append(np.where(codes < 0, np.nan, codes == np.arange(len(factor.labels))))
            else:
                blocks.append(parse_expression(text).evaluate_numbers(table)[:, None])
        return np.hstack(blocks), parse_expression(self.regression.response).evaluate_numbers(table)

    def _compute_moments(self, linear_predictors: Floats) -> tuple[Floats, Floats]:
        """Return the response's mean and variance function at `linear_predictors`."""
        if self.regression.family == "linear":
            return linear_predictors, np.ones(len(linear_predictors))
        odds = np.exp(linear_predictors.clip(-_MAX_LINEAR_PREDICTOR, _MAX_LINEAR_PREDICTOR))
        if self.regression.family == "poisson":
            return odds, odds
        return odds / (1 + odds), odds / (1 + odds) ** 2


@dataclass(frozen=True, repr=False, eq=False)
class UseCaseEquations:
    """The equations of every analysis, in order of priority. Confidential."""

    training: Table  # The columns that the equations read.
    equations: Sequence[tuple[str | None, _Equations]]  # Each with its use case's `where`.
    is_weighted: bool

    def compute_contributions(self, table: Table, analysis_index: int) -> Floats:
        """Return the contribution of each row of `table` to each equation of one analysis."""
        where, equations = self.equations[analysis_index]
        contributions = np.nan_to_num(equations.compute_contributions(table), posinf=0, neginf=0)
        if where is not None:
            contributions *= parse_expression(where).evaluate_filter(table)[:, None]
        return contributions * (table.get_weights_or_ones()[:, None] if self.is_weighted else 1)


def fit_use_case_equations(
    study: Study, table: Table, sampled_names: Collection[str]
) -> UseCaseEquations | None:
    """Fit the analyses of `study` that `table` has the columns for; None if there are none.

    An analysis that uses none of `sampled_names` is omitted, since no selection can change it.
    """
    names = dict.fromkeys(table.get_names_with_role(Role.WEIGHT))
    equations = []
    # Tables are last, since their many cells could use up the limit on equations.
    for use_case, analysis in sorted(
        ((each, analysis) for each in study.use_cases for analysis in _list_targets(each)),
        key=lambda pair: (not pair[0].blocking, isinstance(pair[1], CrossTable)),
    ):
        needs = (*analysis.needs, *list_referenced_columns(use_case.where))
        if not set(needs) <= set(table.names) or set(needs).isdisjoint(sampled_names):
            continue
        is_selected = table.get_weights_or_ones() > 0
        if use_case.where is not None:
            is_selected &= parse_expression(use_case.where).evaluate_filter(table)
        if is_selected.any():
            equations.append((use_case.where, _fit_equations(analysis, table.take(is_selected))))
            names |= dict.fromkeys(needs)
    # A self-weighting sample is calibrated to rows that were resampled by weight.
    is_weighted = not study.survey.self_weighting
    return UseCaseEquations(table.select(names), equations, is_weighted) if equations else None


def _list_targets(use_case: UseCase) -> list[Statistic | CrossTable | Regression]:
    """The analyses of `use_case` that have row-wise estimating equations.

    A mixed model counts as its fixed part. A Cox model has none, so the means of its event and time
    are matched over its predictors.
    """
    return [
        *use_case.statistics,
        *use_case.tables,
        *use_case.regressions,
        *use_case.mixed_models,
        *(
            Regression(response=response, predictors=model.predictors)
            for model in use_case.cox_models
            for response in (model.event, model.time)
        ),
    ]


@limit_blas_threads()
def _fit_equations(analysis: Statistic | CrossTable | Regression, table: Table) -> _Equations:
    weights = table.get_weights_or_ones()
    match analysis:
        case Statistic():
            return _StatisticEquations.fit(analysis, table, weights)
        case CrossTable():
            return _TableEquations.fit(analysis, table, weights)
        case Regression():
            return _RegressionEquations.fit(analysis, table, weights)

"""The error that noise will add to each use case, forecast from public inputs alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from synthwright.core.column import ColumnType, Role
from synthwright.core.domain import Domain, list_categories
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Name
from synthwright.privacy.budget import PrivacyBudget
from synthwright.privacy.mechanisms import compute_gaussian_scale
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import Analysis, CrossTable, Regression, Statistic, UseCase
from synthwright.synthesis.private.allocation import (
    TablePricing,
    compute_analysis_rho,
    compute_histogram_budget,
)
from synthwright.synthesis.private.histograms import compute_histogram_cost
from synthwright.synthesis.private.workload import Workload, list_moments, list_targets

_ASSUMED_GROUP_COUNT = 10  # Of a number, which is cut at its deciles, or of undeclared levels.
_WEIGHT_FACTOR = 1.5  # Unequal survey weights widen the range of a row's contribution.
# The clipping norm of a regression's standardized scores, over the root of their number.
_SCORE_RADIUS = 3.0
# By statistic: the clipping norm of a row's contribution, and the unit of the error.
_STATISTIC_RADII = {
    "mean": (4.0, "standard deviations"),
    "total": (4.0, "of the total"),
    "sd": (6.0, "of the standard deviation"),
    "median": (1.0, "of rows, in rank"),
    "quantile": (1.0, "of rows, in rank"),
    "share": (0.8, "in the share"),
    "count": (1.0, "of the group's rows"),
}


@dataclass(frozen=True)
class Forecast:
    """The typical error of one analysis is `error`, in `unit`."""

    use_case: str
    analysis: str
    error: float
    unit: str


def forecast_errors(
    study: Study, domain: Domain, workload: Workload, budget: PrivacyBudget, row_count: int
) -> list[Forecast]:
    """A forecast for each analysis of `study`, supposing that it uses `row_count` rows.

    It assumes groups of equal size. A smaller group has a proportionally larger error.
    """
    columns = workload.list_measured_columns(domain)
    unit_rho = compute_histogram_budget(columns, budget).rho
    rho = budget.rho - unit_rho * sum(map(compute_histogram_cost, columns))
    analysis_rho = compute_analysis_rho(workload.analysis_count, rho)
    rho -= analysis_rho * workload.analysis_count
    pricing = TablePricing.create(len(columns), row_count, rho, budget.rows_per_unit)
    scale = compute_gaussian_scale(budget.rows_per_unit, analysis_rho)
    factor = _WEIGHT_FACTOR if any(c.role is Role.WEIGHT for c in domain.columns) else 1.0
    formulas = {name: parse_expression(text) for name, text in workload.formulas.items()}

    def forecast_analysis(use_case: UseCase, analysis: Analysis) -> tuple[float, str]:
        if any(each in workload.moments for each in list_moments(use_case, analysis)):
            assert isinstance(analysis, Statistic | Regression)
            return _forecast_moments(analysis, domain, factor * scale, row_count)
        errors = [0.0]
        for target in list_targets(use_case, analysis, domain, formulas):
            names = analysis.needs if isinstance(analysis, CrossTable) else target.columns
            cell_count = _count_cells(names, domain)
            selected_scale = pricing.scale / math.sqrt(pricing.compute_relative_cost(cell_count))
            noise = cell_count * (scale if target.columns in workload.tables else selected_scale)
            # Where noise exceeds the counts, the model's other marginals limit the error.
            errors.append(0.4 * factor * noise / (row_count + factor * noise))
        return max(errors), "of rows in the wrong cell"

    return [
        Forecast(use_case.name, analysis.label, *forecast_analysis(use_case, analysis))
        for use_case in study.use_cases
        for analysis in use_case.analyses
    ]


def _forecast_moments(
    analysis: Statistic | Regression, domain: Domain, scale: float, row_count: int
) -> tuple[float, str]:
    if isinstance(analysis, Statistic):
        radius, unit = _STATISTIC_RADII[analysis.statistic]
        return radius * scale * _count_cells(analysis.by, domain) / row_count, unit
    trees = [parse_expression(text).tree for text in analysis.predictors]
    columns = [domain.get_column(tree.name) for tree in trees if isinstance(tree, Name)]
    factors = [column.name for column in columns if column.kind is ColumnType.CATEGORY]
    term_count = 1 + len(trees) + sum(_count_cells([name], domain) - 2 for name in factors)
    return _SCORE_RADIUS * scale * math.sqrt(max(term_count, 1) / row_count), "standard errors"


def _count_cells(names: Iterable[str], domain: Domain) -> int:
    return math.prod(
        _ASSUMED_GROUP_COUNT if column.levels is None else len(list_categories(column))
        for column in map(domain.get_column, names)
    )

"""The queries of the validation server, each with an exact and a noisy evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType, Role
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.expression.syntax import Call, walk_tree
from synthwright.core.table import Table
from synthwright.evaluation.context import MetricUndefinedError
from synthwright.evaluation.regression import MAX_TERMS, RegressionDesign
from synthwright.privacy.laplace_mechanism import (
    NoisyTotals,
    add_laplace_noise,
    compute_noisy_sums,
)
from synthwright.schemas import use_cases
from synthwright.schemas.validation_request import RequestedAnalysis, ValidationRequest
from synthwright.schemas.validation_server import Figure, Finding
from synthwright.validation_server.domain import CrossClassification, ReleaseDomain

_ALLOWED_OPERATORS = {
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "in",
    "is_missing",
    "is_blank",
    "and",
    "or",
    "not",
}


class Query(ABC):
    """A query validated against the release only, so that no confidential row can make it raise."""

    labels: list[str]
    synthetic: Floats

    def __init__(
        self, analysis: RequestedAnalysis, implicates: Sequence[Table], domain: ReleaseDomain
    ) -> None:
        self.analysis, self.domain = analysis, domain
        self._condition = parse_expression(analysis.where) if analysis.where else None
        if self._condition:
            _require_allowed_operators(self._condition)
            self._condition.evaluate_filter(domain.release)
        self.implicates = [self.select(table) for table in implicates]
        self.prepare_synthetic_figures()

    @abstractmethod
    def prepare_synthetic_figures(self) -> None:
        """Check the request against the release, and compute the synthetic figures."""

    @abstractmethod
    def compute_exact_finding(self, gold: Table) -> Finding: ...

    @abstractmethod
    def add_noise(self, table: Table, epsilon: float, rows_per_unit: int) -> Finding: ...

    def compute_noisy_finding(self, gold: Table, epsilon: float, rows_per_unit: int) -> Finding:
        """Evaluate the query on `gold` at a privacy loss of at most `epsilon`."""
        table = self.select(self.domain.conform_table(gold))
        # Shuffled, since row order depends on other units and affects truncation and fitting.
        table = table.take(np.random.default_rng().permutation(len(table)))
        return self.add_noise(table, epsilon, rows_per_unit)

    def select(self, table: Table) -> Table:
        """Filter `table` by `where`. An unweighted query treats the weight as a plain column."""
        if not self.analysis.weighted:
            columns = [replace(column, role=Role.OTHER) for column in table.columns]
            table = replace(table, columns=tuple(columns))
        return table.take(self._condition.evaluate_filter(table)) if self._condition else table

    def build_finding(self, note: str, **columns: Floats) -> Finding:
        """Build a finding from `columns`: fields of `Figure`, each with a value per label."""
        columns["synthetic"] = self.synthetic
        figures = [
            Figure(
                label=label,
                **{key: _to_finite_or_none(values[row]) for key, values in columns.items()},
            )
            for row, label in enumerate(self.labels)
        ]
        return Finding(name=self.analysis.heading, figures=tuple(figures), note=note)


def _require_allowed_operators(condition: Expression) -> None:
    """Reject functions and `if`: an error on one row would disclose that row without noise."""
    operators = {node.operator for node in walk_tree(condition.tree) if isinstance(node, Call)}
    if not operators <= _ALLOWED_OPERATORS:
        raise StudyError(
            f"In `{condition.text}`: a request's `where` may compare values and join comparisons "
            "with and, or and not. It may not compute."
        )


def _to_finite_or_none(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


IntervalEstimates = tuple[Floats, Floats, Floats]  # Values, lower bounds and upper bounds.

_QUANTILE_STEPS = 200
_INTERVAL_NOTE = "The interval allows for the noise, 95 times in 100, and not for sampling."


class SummaryQuery(Query):
    """A statistic for each cell of the columns `by`."""

    def prepare_synthetic_figures(self) -> None:
        self.groups = CrossClassification(self.domain, self.analysis.by)
        self.labels = self.groups.labels
        self.max_weight = self.domain.get_max_weight() if self.analysis.weighted else None
        self.resolve_bounds()
        implicate_values = pd.DataFrame([self.compute_values(table) for table in self.implicates])
        self.synthetic = implicate_values.mean().to_numpy()

    def resolve_bounds(self) -> None:
        """Derive the bounds on one row's contribution from the request and the release."""

    @abstractmethod
    def compute_values(self, table: Table) -> Floats: ...

    @abstractmethod
    def estimate_with_noise(
        self, table: Table, epsilon: float, rows_per_unit: int
    ) -> tuple[IntervalEstimates, str]:
        """Return the noisy estimates, and a description of their noise."""

    def compute_exact_finding(self, gold: Table) -> Finding:
        return self.build_finding("", confidential=self.compute_values(self.select(gold)))

    def add_noise(self, table: Table, epsilon: float, rows_per_unit: int) -> Finding:
        if table.units is not None:
            index_in_unit = pd.Series(table.units).groupby(table.units).cumcount().to_numpy()
            table = table.take(index_in_unit < rows_per_unit)
        (value, low, high), note = self.estimate_with_noise(table, epsilon, rows_per_unit)
        note += f" {_INTERVAL_NOTE} Of a unit's rows, at most {rows_per_unit} can count."
        if self.max_weight is not None:
            note += f" A weight counts as {self.max_weight or 1:.10g} at most."
        return self.build_finding(note, confidential=value, low=low, high=high)

    def clip_weights(self, table: Table) -> Floats:
        return table.get_weights_or_ones().clip(0, self.max_weight or 1)

    def compute_noisy_weights(
        self, table: Table, cells: Ints, cell_count: int, epsilon: float, rows_per_unit: int
    ) -> NoisyTotals:
        weights = None if self.max_weight is None else self.clip_weights(table)
        return compute_noisy_sums(
            cells, cell_count, weights, self.max_weight or 1, rows_per_unit, epsilon
        )

    def require_numeric_column(self, hint: str) -> str:
        name = str(self.analysis.of)
        if self.domain.get_column(name).kind is not ColumnType.NUMBER:
            raise StudyError(f"{name} is not a number. {hint}")
        return name


class CountQuery(SummaryQuery):
    def compute_values(self, table: Table) -> Floats:
        totals = np.bincount(
            self.groups.compute_cell_indices(table),
            table.get_weights_or_ones(),
            self.groups.cell_count,
        )
        return totals.astype(float)

    def estimate_with_noise(
        self, table: Table, epsilon: float, rows_per_unit: int
    ) -> tuple[IntervalEstimates, str]:
        cells = self.groups.compute_cell_indices(table)
        noisy = self.compute_noisy_weights(
            table, cells, self.groups.cell_count, epsilon, rows_per_unit
        )
        margin = np.floor(noisy.margin) if self.max_weight is None else noisy.margin
        estimates = noisy.totals, noisy.totals - margin, noisy.totals + margin
        return estimates, f"Laplace noise of scale {noisy.scale:.4g} is on each figure."


class MeanQuery(SummaryQuery):
    def resolve_bounds(self) -> None:
        self.name = self.require_numeric_column("For its shares, ask for a table.")
        bounds = self.analysis.bounds or self.domain.compute_quantiles(self.name, 1)
        self.low, self.high = float(bounds[0]), float(bounds[-1])

    def compute_values(self, table: Table) -> Floats:
        table = _drop_missing_rows(table, self.name)
        values, weights = table.get_numbers(self.name), table.get_weights_or_ones()
        values = values.clip(*self.analysis.bounds) if self.analysis.bounds else values
        cells, cell_count = self.groups.compute_cell_indices(table), self.groups.cell_count
        weight = np.bincount(cells, weights, cell_count)
        total = np.bincount(cells, weights * values, cell_count)
        return total / np.where(weight > 0, weight, np.nan)

    def estimate_with_noise(
        self, table: Table, epsilon: float, rows_per_unit: int
    ) -> tuple[IntervalEstimates, str]:
        table = _drop_missing_rows(table, self.name)
        cells, cell_count = self.groups.compute_cell_indices(table), self.groups.cell_count
        midpoint, half_range = (self.low + self.high) / 2, (self.high - self.low) / 2
        centred = table.get_numbers(self.name).clip(self.low, self.high) - midpoint
        amounts, bound = centred * self.clip_weights(table), half_range * (self.max_weight or 1)
        total = compute_noisy_sums(cells, cell_count, amounts, bound, rows_per_unit, epsilon / 2)
        weight = self.compute_noisy_weights(table, cells, cell_count, epsilon / 2, rows_per_unit)
        # A cell whose noisy weight is within the noise margin gets no estimate.
        divisor = np.where(weight.totals > weight.margin, weight.totals, np.nan)
        offset = (total.totals / divisor).clip(-half_range, half_range)
        margin = (total.margin + np.abs(offset) * weight.margin) / divisor
        estimates = midpoint + (offset + np.outer([0, -1, 1], margin)).clip(-half_range, half_range)
        return (estimates[0], estimates[1], estimates[2]), (
            f"Values are held within {self.low:.10g} and {self.high:.10g}. Laplace noise of scale "
            f"{total.scale:.4g} is on each sum, and of scale {weight.scale:.4g} on each count."
        )


class QuantileQuery(SummaryQuery):
    """The smallest value at which the cumulative weight reaches the probability."""

    def resolve_bounds(self) -> None:
        self.name = self.require_numeric_column("To cut it in fifths, ask for a table.")
        self.grid = self.domain.compute_quantiles(self.name, _QUANTILE_STEPS)
        self.probabilities = np.array(self.analysis.probabilities)
        self.labels = [
            f"{group}, quantile {p:g}" for group in self.labels for p in self.probabilities
        ]

    def compute_values(self, table: Table) -> Floats:
        table = _drop_missing_rows(table, self.name)
        values, weights = table.get_numbers(self.name), table.get_weights_or_ones()
        cells = self.groups.compute_cell_indices(table)
        estimates = np.full((self.groups.cell_count, len(self.probabilities)), np.nan)
        for cell, row_indices in pd.Series(cells).groupby(cells).indices.items():
            if (included := row_indices[weights[row_indices] > 0]).size:
                estimates[cell] = np.quantile(
                    values[included],
                    self.probabilities,
                    weights=weights[included],
                    method="inverted_cdf",
                )
        return estimates.ravel()

    def estimate_with_noise(
        self, table: Table, epsilon: float, rows_per_unit: int
    ) -> tuple[IntervalEstimates, str]:
        table, bin_count = _drop_missing_rows(table, self.name), len(self.grid)
        bins = np.searchsorted(self.grid, table.get_numbers(self.name)).clip(max=bin_count - 1)
        cells = self.groups.compute_cell_indices(table) * bin_count + bins
        noisy = self.compute_noisy_weights(
            table, cells, self.groups.cell_count * bin_count, epsilon, rows_per_unit
        )
        cumulative = noisy.totals.reshape(-1, 1, bin_count).cumsum(axis=2)
        weight = cumulative[:, :, -1:]
        excess_weight = cumulative - self.probabilities[:, None] * weight
        # The noise variance of `excess_weight` has a term for each bin below and each bin above.
        lower_bin_counts = np.arange(1, bin_count + 1)
        p = self.probabilities[:, None]
        variance_factors = (1 - p) ** 2 * lower_bin_counts + p**2 * (bin_count - lower_bin_counts)
        margin = noisy.margin * np.sqrt(variance_factors)
        value, low, high = ((excess_weight < k * margin).sum(axis=2) for k in (0, -1, 1))
        is_measurable = weight[:, :, 0] > noisy.margin * np.sqrt(bin_count)

        def get_grid_values(indices: Ints) -> Floats:
            return np.where(
                is_measurable, self.grid[indices.clip(0, bin_count - 1)], np.nan
            ).ravel()

        return (get_grid_values(value), get_grid_values(low - 1), get_grid_values(high)), (
            f"Read off a histogram over {bin_count} of the release's own values, with Laplace "
            f"noise of scale {noisy.scale:.4g} on each bin."
        )


def _drop_missing_rows(table: Table, name: str) -> Table:
    return table.take(~np.isnan(table.get_numbers(name)))


_Z95 = 1.96
_MIN_ROWS_PER_TERM = 10  # A lower bound on the expected size of a subsample.
_AGREEMENT_DESCRIPTIONS = {
    "interval": "its 95% interval holds the synthetic estimate; about 0.95 is faithful",
    "sign": "its estimate has the synthetic estimate's sign; with no effect, half would",
}


class RegressionQuery(Query):
    def prepare_synthetic_figures(self) -> None:
        analysis = self.analysis
        model = use_cases.Regression(
            response=str(analysis.response), predictors=analysis.predictors, family=analysis.family
        )
        for name in model.needs:
            self.domain.get_column(name)
        self.design = RegressionDesign(model, self.select(self.domain.release))
        terms = self.design.terms
        prefixes = tuple(f"{predictor}: " for predictor in analysis.terms or analysis.predictors)
        self.term_indices = [
            n for n, term in enumerate(terms) if n and f"{term}: ".startswith(prefixes)
        ]
        if not self.term_indices or len(terms) > MAX_TERMS:
            raise StudyError(f"A regression needs from 1 to {MAX_TERMS} terms that vary.")
        try:
            fits = [self.design.fit(table) for table in self.implicates]
        except MetricUndefinedError as error:
            raise StudyError(f"{analysis.heading}, on the release: {error}") from None
        self.labels = [terms[index] for index in self.term_indices]
        self.synthetic = np.mean([fit.estimates[self.term_indices] for fit in fits], axis=0)
        self.subsample_count = max(
            2, min(analysis.subsamples, fits[0].row_count // (_MIN_ROWS_PER_TERM * len(terms)))
        )

    def compute_exact_finding(self, gold: Table) -> Finding:
        estimate, error = self._fit_coefficients(self.select(gold))
        note = "The interval is the confidential coefficient's, at 95%."
        low, high = estimate - _Z95 * error, estimate + _Z95 * error
        return self.build_finding(note, confidential=estimate, low=low, high=high)

    def add_noise(self, table: Table, epsilon: float, rows_per_unit: int) -> Finding:
        units, distinct_units = pd.factorize(
            np.arange(len(table)) if table.units is None else table.units
        )
        subsample_ids = np.random.default_rng().integers(
            self.subsample_count, size=len(distinct_units)
        )[units]
        agreement_counts = np.sum(
            [
                self._test_agreement(table.take(subsample_ids == k))
                for k in range(self.subsample_count)
            ],
            0,
        )
        noisy = add_laplace_noise(agreement_counts, len(self.term_indices), epsilon)
        fraction, low, high = (
            ((noisy.totals + k * noisy.margin) / self.subsample_count).clip(0, 1)
            for k in (0, -1, 1)
        )
        note = (
            f"There are {self.subsample_count} subsamples. "
            f"One agrees if {_AGREEMENT_DESCRIPTIONS[self.analysis.agreement]}. "
            f"Laplace noise of scale {noisy.scale:.4g} is on each count of subsamples."
        )
        return self.build_finding(note, agreement=fraction, low=low, high=high)

    def _test_agreement(self, subsample: Table) -> Mask:
        estimate, error = self._fit_coefficients(subsample)
        if self.analysis.agreement == "sign":
            return np.asarray(estimate * self.synthetic > 0)
        return np.asarray(np.abs(estimate - self.synthetic) <= _Z95 * error)

    def _fit_coefficients(self, table: Table) -> tuple[Floats, Floats]:
        # An exception would disclose these rows without noise, so a failed fit returns NaN.
        with suppress(Exception):
            fit = self.design.fit(table)
            return fit.estimates[self.term_indices], fit.errors[self.term_indices]
        return np.full(len(self.term_indices), np.nan), np.full(len(self.term_indices), np.nan)


QUERY_TYPES: Mapping[str, type[Query]] = {
    "count": CountQuery,
    "table": CountQuery,
    "mean": MeanQuery,
    "quantile": QuantileQuery,
    "regression": RegressionQuery,
}


def prepare_queries(
    request: ValidationRequest, implicates: Sequence[Table], largest_weight: float | None = None
) -> list[Query]:
    """Validate each analysis of `request` against `implicates`, and return its query."""
    domain = ReleaseDomain.from_implicates(implicates, largest_weight)
    implicates = [domain.conform_table(table) for table in implicates]
    return [
        QUERY_TYPES[analysis.statistic](analysis, implicates, domain)
        for analysis in request.analyses
    ]

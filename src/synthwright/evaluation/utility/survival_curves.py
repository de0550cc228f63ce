"""Compares a use case's Kaplan-Meier curves on the synthetic data and the gold standard."""

from dataclasses import replace
from typing import cast

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    Scope,
    Score,
)
from synthwright.evaluation.intervals import score_absolute_difference, score_max_difference
from synthwright.evaluation.sampling_design import SamplingDesign, find_sampling_design
from synthwright.evaluation.survival import estimate_survival
from synthwright.evaluation.utility.use_cases import get_use_case_tables, index_groups
from synthwright.evaluation.weighted_statistics import Estimate
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import SurvivalCurve

_HORIZON_PROBABILITIES = np.linspace(0.05, 1, 20)


class _Histories:
    """The follow-up times and event indicators of `curve` in `table`."""

    def __init__(self, table: Table, curve: SurvivalCurve, study: Study) -> None:
        self.times = parse_expression(curve.time).evaluate_numbers(table)
        events = parse_expression(curve.event).evaluate_numbers(table)
        self.is_event, self.weights = events > 0, table.get_weights_or_ones()
        self.is_complete = np.isfinite(self.times + events) & (self.weights > 0)
        self.design = find_sampling_design(table, study) or SamplingDesign.from_ids(
            np.arange(len(table))
        )

    def select_horizons(self, rows: Mask) -> Floats:
        """Quantiles of the times in `rows`, up to the last with half of `MIN_ROWS` at risk."""
        times = np.sort(self.times[rows])
        return np.unique(np.quantile(times[: 1 - MIN_ROWS // 2], _HORIZON_PROBABILITIES))

    def estimate_curve(self, rows: Mask, horizons: Floats) -> list[Estimate]:
        survival, influence = estimate_survival(
            self.times[rows], self.is_event[rows], self.weights[rows], horizons
        )
        errors = np.sqrt(self.design.take(rows).estimate_variances(influence))
        return list(map(Estimate, survival, errors, strict=True))


def compute_survival_error(context: MetricContext, scope: Scope) -> list[Score]:
    """The largest absolute difference between the curves of `scope.analysis`, over its groups."""
    curve, tables = cast(SurvivalCurve, scope.analysis), get_use_case_tables(context, scope)
    (real_keys, synthetic_keys), _ = index_groups(tables, curve.by)
    real, synthetic = (_Histories(table, curve, context.reference.study) for table in tables)
    pairs: list[tuple[Estimate, Estimate]] = []
    note = None
    for key in np.unique(real_keys[real.is_complete]):
        rows = real.is_complete & (real_keys == key)
        if rows.sum() < MIN_ROWS or count_units(tables[0].units, rows) < MIN_UNITS:
            note = f"Groups of fewer than {MIN_ROWS} real rows or {MIN_UNITS} units are not judged."
            continue
        horizons = real.select_horizons(rows)
        synthetic_rows = synthetic.is_complete & (synthetic_keys == key)
        if not synthetic_rows.any():  # An absent group counts as the largest possible error.
            return [Score(1.0, 1.0, 1.0, columns=curve.needs)]
        pairs += zip(
            real.estimate_curve(rows, horizons),
            synthetic.estimate_curve(synthetic_rows, horizons),
            strict=True,
        )
    if not pairs:
        raise MetricUndefinedError(f"No group has {MIN_ROWS} real rows from {MIN_UNITS} units.")
    score = score_max_difference(score_absolute_difference, pairs, context.z)
    return [replace(score, columns=curve.needs, note=note)]

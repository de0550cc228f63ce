"""Estimating equations for the autocovariances of heavy-tailed numbers.

Ordinary calibration clips a number at four standard deviations, and so misses the tail that
determines its correlations.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.column import ColumnType
from synthwright.core.grouping import GroupIndex
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units, find_unit_extremes
from synthwright.synthesis.relational.features import MIN_FEATURE_UNITS
from synthwright.synthesis.sequential.calibration_tables import MAX_SCORE

MIN_TAIL_FRACTION = 0.15  # Of the variance, from the values beyond `MAX_SCORE`.
MIN_AUTOCORRELATION = 0.1


@dataclass(frozen=True, repr=False, eq=False)
class LagEquations:
    """The mean and variance of `column`, and its covariances with those of `lagged_names`."""

    column: str
    lagged_names: Sequence[str]
    bounds: tuple[float, float]  # Fewer than five units lie beyond either.
    mean: float
    scale: float
    log_mean: float  # The mean of the inverse hyperbolic sine, a logarithm that is defined at 0.

    @property
    def names(self) -> list[str]:
        return [self.column, *self.lagged_names]

    def compute_contributions(self, table: Table) -> Floats:
        scores = self.compute_scores(table, self.column)
        lagged = [self.compute_scores(table, n) for n in self.lagged_names if n in table.names]
        products = [scores * each for each in (scores, *lagged)]
        # Without these, matching the tail would distort the correlations of the ordinary values.
        products += [self._compress(scores) * self._compress(each) for each in lagged]
        return np.column_stack([scores, *products])

    def _compress(self, scores: Floats) -> Floats:
        return np.asarray(np.arcsinh(scores * self.scale + self.mean) - self.log_mean)

    def compute_scores(self, table: Table, name: str) -> Floats:
        return np.asarray((table.get_numbers(name).clip(*self.bounds) - self.mean) / self.scale)


def list_lag_equations(
    table: Table, groups: GroupIndex, names: Sequence[str], prefixes: Sequence[str]
) -> list[LagEquations]:
    """Return the equations of the heavy-tailed numbers of `names`, most autocorrelated first."""
    found, later_rows = [], np.flatnonzero(groups.positions > 0)
    for name in (n for n in names if table.get_column(n).kind is ColumnType.NUMBER):
        is_filled = ~np.isnan(table.get_numbers(name))
        if count_units(table.units, is_filled) < MIN_FEATURE_UNITS:
            continue
        filled = table.select([name]).take(is_filled)
        bounds = find_unit_extremes(filled.get_numbers(name), filled.units)
        numbers = filled.get_numbers(name).clip(*bounds)
        if not 0 < numbers.std() < np.inf:
            continue
        lagged_names = [f"{prefix}.{name}" for prefix in prefixes]
        equations = LagEquations(
            name, lagged_names, bounds, numbers.mean(), numbers.std(), np.arcsinh(numbers).mean()
        )
        scores = np.nan_to_num(equations.compute_scores(table, name))
        tail_fraction = np.sum(scores[np.abs(scores) > MAX_SCORE] ** 2) / len(numbers)
        correlation = np.mean(scores[later_rows] * scores[later_rows - 1]) / is_filled.mean()
        if tail_fraction >= MIN_TAIL_FRACTION and correlation >= MIN_AUTOCORRELATION:
            found.append((correlation, equations))
    return [equations for _, equations in sorted(found, key=lambda pair: -pair[0])]

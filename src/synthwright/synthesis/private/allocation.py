"""How the budget and the work are divided, from public inputs and the noisy row count alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column
from synthwright.privacy.budget import PrivacyBudget
from synthwright.privacy.mechanisms import compute_gaussian_scale
from synthwright.synthesis.private.histograms import (
    HistogramBudget,
    compute_histogram_cost,
    has_undeclared_levels,
    is_binned,
)

# Shares of the whole budget.
ROW_COUNT_SHARE = 0.004
WEIGHT_TOTAL_SHARE = 0.02
ROUNDING_SHARE = 1e-6  # Left unspent, for rounding in the session's accounts.
_MAX_HISTOGRAM_SHARE = 0.9
_MAX_TAIL_SHARE = 0.45
_MAX_USE_CASE_SHARE = 0.45  # Of what the histograms leave.
_SELECTION_SHARE = 0.13  # Of the cost of a selected table of the typical size.

_MARGINAL_COST_PER_COLUMN = 9.0  # In the units of `compute_histogram_cost`.
_MAX_TAIL_COST = 16.0  # In the same units.
_MAX_TABLE_COUNT = 250
_MIN_RELATIVE_SIZE = 0.2
_MIN_PARTICLES, _MAX_PARTICLES = 16_000, 60_000
_MAX_PARTICLE_CODES = 2_000_000


def compute_histogram_budget(columns: Sequence[Column], budget: PrivacyBudget) -> HistogramBudget:
    """The budget of each of `columns`. All together spend at most `_MAX_HISTOGRAM_SHARE`."""
    cost, limit = sum(map(compute_histogram_cost, columns)), _MAX_HISTOGRAM_SHARE * budget.rho
    # A search for bins that takes its most rounds costs up to half as much again.
    rho = limit / max(cost + _MARGINAL_COST_PER_COLUMN * (len(columns) - 1), 1.5 * cost)
    spare_rho = min(limit - 1.5 * cost * rho, _MAX_TAIL_SHARE * budget.rho)
    tail_rho = min(spare_rho / max(sum(map(is_binned, columns)), 1), _MAX_TAIL_COST * rho)
    key_release_count = max(sum(map(has_undeclared_levels, columns)), 1)
    delta = (1 - ROUNDING_SHARE) * budget.threshold_delta / key_release_count
    return HistogramBudget(rho, max(tail_rho, 0), delta)


def compute_analysis_rho(analysis_count: int, rho: float) -> float:
    """The part of `rho` for each of `analysis_count` analyses that are measured directly."""
    return _MAX_USE_CASE_SHARE * rho / (analysis_count + 3)


@dataclass(frozen=True)
class TablePricing:
    """The budget of a selected table, which grows with the square root of its cell count.

    A table of `typical_size` cells gets `noise_rho`, and so noise of `scale`.
    """

    table_count: int  # How many tables of the typical size the budget buys.
    selection_rho: float
    noise_rho: float
    scale: float
    typical_size: float

    @classmethod
    def create(
        cls, column_count: int, row_count: int, rho: float, rows_per_unit: int
    ) -> TablePricing:
        """Divide `rho` among more and larger tables, the more the counts exceed the noise."""
        signal = row_count * math.sqrt(rho / column_count) / rows_per_unit
        per_column = min(max(0.375 * signal ** (1 / 3), 1), 10, column_count)
        table_count = min(math.ceil(per_column * column_count), max(_MAX_TABLE_COUNT, column_count))
        noise_rho = (1 - _SELECTION_SHARE) * rho / table_count
        scale = compute_gaussian_scale(rows_per_unit, noise_rho)
        # Particles cannot resolve the counts of a larger table, however small the noise.
        typical_size = 30 + min(0.05 * row_count / scale, _MAX_PARTICLES / 150)
        return cls(table_count, rho / table_count - noise_rho, noise_rho, scale, typical_size)

    def compute_relative_cost(self, cell_counts: Ints | int) -> Floats:
        """The cost of tables with `cell_counts`, over `noise_rho`."""
        return np.asarray(np.sqrt(np.maximum(cell_counts / self.typical_size, _MIN_RELATIVE_SIZE)))


def count_particles(row_count: int, scale: float, column_count: int) -> int:
    """Enough particles that their sampling error in a typical cell is about the noise `scale`."""
    limit = min(_MAX_PARTICLES, _MAX_PARTICLE_CODES // column_count)
    return max(min(round(12 * row_count / scale), limit), _MIN_PARTICLES)

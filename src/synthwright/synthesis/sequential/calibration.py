"""Calibration: of several alternatives for each row, select those that best match target tables.

The targets estimate the population's tables, not the training sample's. Selection therefore removes
the noise of drawing without copying the sampling noise, which is what reveals membership.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import map_on_threads
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.protection import ProtectionSettings
from synthwright.synthesis.sequential.calibration_tables import (
    CalibrationStatistics,
    build_statistics,
    compute_table_indices,
    tabulate_rows,
)
from synthwright.synthesis.sequential.coordinate_descent import compute_alternative_costs
from synthwright.synthesis.sequential.use_case_calibration import select_balanced_alternatives

# Beyond either limit, sampling the alternatives dominates the time and memory, so there are fewer.
MAX_SMALL_ROWS, MAX_SMALL_COLUMNS = 100_000, 30
CHUNK_ROWS = 65_536
MIN_CHI_SQUARED_ROWS = 5  # A cell with a lower expected count does not inform its table's misfit.


def get_alternative_count(row_count: int, column_count: int) -> int:
    """Return how many alternatives to sample for each row. The kernel needs 4, 8 or 16."""
    return 8 if row_count <= MAX_SMALL_ROWS and column_count <= MAX_SMALL_COLUMNS else 4


def select_calibrated_rows(
    training: Sequence[EncodedColumn],
    pool: Sequence[EncodedColumn],
    row_count: int,
    settings: ProtectionSettings,
    rows_per_unit: float = 1,
    fixed_indices: Collection[int] = (),
    compute_deviations: Callable[[Ints], Floats] | None = None,
) -> Ints:
    """Return, for each output row i, one of the `pool` indices i, i + `row_count`, ...

    The alternatives of one row are equal in the columns at `fixed_indices`. `compute_deviations`
    maps `pool` indices to their contributions to further equations, which must sum to 0.
    """
    min_cell_rows = (settings.min_cell_units - 0.5) * rows_per_unit
    statistics, importance = build_statistics(training, set(fixed_indices), min_cell_rows)
    training_codes, pool_codes = (
        np.stack([encoded.codes for encoded in columns]) for columns in (training, pool)
    )
    training_count, pool_count = training_codes.shape[1], pool_codes.shape[1]
    alternatives = pool_codes.reshape(len(pool), -1, row_count)
    alternative_count = alternatives.shape[1]
    tabulate = partial(_tabulate_codes, statistics)
    parts = np.array_split(pool_codes[:, row_count:], min(3 + pool_count // 250_000, 8), axis=1)
    *pool_tables, training_table = map_on_threads(
        tabulate, [*parts, alternatives[:, 0], training_codes]
    )
    first_table = pool_tables[-1]
    pool_table = _Table(*(reduce(np.add, arrays) for arrays in zip(*pool_tables, strict=True)))
    del pool_tables
    cells = np.flatnonzero(pool_table.counts > 0)  # No other cell can affect the selection.
    observed = training_table.take_cells(cells)
    expected = pool_table.take_cells(cells) * (training_count / pool_count)
    table_indices = compute_table_indices(statistics, cells)
    dispersion = rows_per_unit + training_count / pool_count
    is_small, shares = observed[0] < min_cell_rows, np.zeros(len(cells))
    used = np.flatnonzero(~is_small | (expected[0] > MIN_CHI_SQUARED_ROWS))
    shares[used] = ~is_small[used] * _compute_observed_shares(
        observed[0, used], expected[0, used], statistics, table_indices[used], dispersion, settings
    )
    # The models' expectation for a small cell is capped, since that cell is known to be small.
    expected *= np.where(is_small, min_cell_rows / np.maximum(expected[0], min_cell_rows), 1)
    fractions, targets = (expected + shares * (observed - expected)) / training_count

    def scatter_cells(values: Floats) -> Floats:
        scattered = np.zeros(statistics.cell_count, np.float32)
        scattered[cells] = values
        return scattered

    def select_in_chunk(row_indices: Ints) -> Ints:
        chunk = alternatives[:, :, row_indices[0] : row_indices[-1] + 1]
        is_only_chunk = len(row_indices) == row_count
        weights = importance[table_indices] / np.sqrt(fractions * len(row_indices) + 1)
        totals = (first_table if is_only_chunk else tabulate(chunk[:, 0])).take_cells(cells)[1]
        costs = compute_alternative_costs(
            chunk,
            statistics,
            scatter_cells(weights * (totals - targets * len(row_indices))),
            scatter_cells(weights),
        )
        if compute_deviations is None:
            return np.asarray(row_indices + row_count * costs.argmin(axis=1))
        deviations = np.stack(
            [
                compute_deviations(row_indices + row_count * index)
                for index in range(alternative_count)
            ],
            axis=1,
        )
        return np.asarray(row_indices + row_count * select_balanced_alternatives(costs, deviations))

    chunks = np.array_split(np.arange(row_count), 1 + row_count // CHUNK_ROWS)
    return np.concatenate(map_on_threads(select_in_chunk, chunks))


class _Table(NamedTuple):
    counts: Ints  # Of each cell.
    moment_sums: Floats  # Of the last cells, which are those of the moment tables.

    def take_cells(self, cells: Ints) -> Floats:
        """Return two rows: the count and the sum of contributions of the ascending `cells`."""
        totals = np.empty((2, len(cells)))
        totals[:] = self.counts.take(cells)
        first_moment_cell = len(self.counts) - len(self.moment_sums)
        start = np.searchsorted(cells, first_moment_cell)
        totals[1, start:] = self.moment_sums[cells[start:] - first_moment_cell]
        return totals


def _tabulate_codes(statistics: CalibrationStatistics, codes: Ints) -> _Table:
    moment_cell_count = statistics.cell_count - statistics.frequency_cell_count
    table = _Table(np.zeros(statistics.cell_count, np.uint32), np.zeros(moment_cell_count))
    tabulate_rows(codes.copy(), statistics, *table)
    return table


def _compute_observed_shares(
    observed: Floats,
    expected: Floats,
    statistics: CalibrationStatistics,
    table_indices: Ints,
    dispersion: float,
    settings: ProtectionSettings,
) -> Floats:
    """Return how far each cell's target moves from its `expected` to its `observed` count, 0 to 1.

    Margins and moments are few, and move all the way. A cell of an interaction moves by the larger
    of two shrinkage factors: the Poisson-gamma empirical Bayes factor for its table's misfit, and a
    soft threshold, which leaves it within `settings.cell_tolerance` standard errors of `observed`.
    `dispersion` is the variance of `observed` - `expected`, over the count, if the models are true.
    """
    counts = (observed + expected) / 2
    variances, squared_errors = dispersion * counts, (observed - expected) ** 2
    is_informative = expected > MIN_CHI_SQUARED_ROWS
    excess = np.bincount(table_indices, is_informative * (squared_errors - variances))
    # The squared coefficient of variation of the true counts around the expected ones.
    misfit = excess.clip(0) / (np.bincount(table_indices, is_informative * counts**2) + 1)
    signal = misfit[table_indices] * counts
    tolerances = settings.cell_tolerance * np.sqrt(variances / (squared_errors + 1e-9))
    shares = np.maximum(signal / (signal + dispersion * settings.noise_factor), 1 - tolerances)
    is_interaction = (table_indices >= statistics.margin_table_count) & (
        table_indices < statistics.frequency_table_count
    )
    return np.where(is_interaction, shares, 1)

"""Greedy coordinate descent on calibration's weighted squared error, one row at a time.

The descent is serial: workers that share the rows leave a larger error in three-way tables.
"""

from typing import Any

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_inline, compile_kernel
from synthwright.synthesis.sequential.calibration_tables import (
    VECTOR_ROWS,
    CalibrationStatistics,
    apply_views,
    locate_cells,
    multiply_scores,
)

REVISED_ALTERNATIVE_COUNT = 4  # The second sweep compares only the best of the first.


def compute_alternative_costs(
    alternatives: Ints,
    statistics: CalibrationStatistics,
    gradients: Floats,
    weights: Floats,
) -> Floats:
    """Return how much each alternative of each row costs beyond the selected one, which has 0.

    `alternatives` are codes with shape (columns, alternatives, rows). `gradients`, which is
    overwritten, is each cell's weight times its residual if every row takes its first alternative.
    """
    column_count, alternative_count, row_count = alternatives.shape
    codes = np.ascontiguousarray(alternatives.transpose(0, 2, 1)).reshape(column_count, -1)
    moment_cells = slice(statistics.frequency_cell_count, None)
    # A count changes by exactly 1, so its quadratic term is a constant offset of the gradient.
    offsets = weights / 2
    offsets[moment_cells] = 0
    costs = np.empty((row_count, alternative_count), np.float32)
    gradients += offsets
    _sweep_rows(codes, statistics, gradients, weights, costs)
    # Greedy selection avoids rows with large products, which attenuates slopes. The second sweep
    # therefore overshoots each moment by the residual of the first.
    gradients[moment_cells] *= 2
    indices = np.argsort(costs, axis=1, kind="stable")[:, :REVISED_ALTERNATIVE_COUNT]
    indices += alternative_count * np.arange(row_count)[:, None]
    revised_costs = np.empty(indices.shape, np.float32)
    _sweep_rows(codes.take(indices.ravel(), axis=1), statistics, gradients, weights, revised_costs)
    costs.put(indices, revised_costs)
    return costs


@compile_kernel
def _sweep_rows(
    codes: Ints,
    statistics: CalibrationStatistics,
    gradients: Floats,
    weights: Floats,
    costs: Floats,
) -> None:
    """Replace each row's first alternative by its best. Update `gradients`, and write `costs`.

    `codes` has shape (columns, rows times alternatives), with a row's alternatives adjacent.
    """
    alternative_count, table_count = costs.shape[1], statistics.tables.shape[1]
    moment_start, block_rows = statistics.frequency_table_count, VECTOR_ROWS // alternative_count
    groups = np.zeros((len(statistics.views), VECTOR_ROWS), np.uint32)
    scores = np.zeros(groups.shape, np.float32)
    cells = np.empty((table_count, VECTOR_ROWS), np.uint32)
    amounts = np.empty((table_count - moment_start, VECTOR_ROWS), np.float32)
    for start in range(0, len(costs), block_rows):
        apply_views(codes, start * alternative_count, statistics, groups, scores)
        for table in range(table_count):
            locate_cells(statistics, table, groups, cells[table])
        for table in range(moment_start, table_count):
            multiply_scores(statistics, table, scores, amounts[table - moment_start])
        for row in range(start, min(start + block_rows, len(costs))):
            first = (row - start) * alternative_count
            row_costs, best = costs[row], 0
            _add_row(first, np.float32(-1), cells, amounts, gradients, weights)
            _evaluate_alternatives(first, cells, amounts, gradients, weights, row_costs)
            for alternative in range(1, alternative_count):
                best = alternative if row_costs[alternative] < row_costs[best] else best
            _add_row(first + best, np.float32(1), cells, amounts, gradients, weights)
            min_cost = row_costs[best]
            for alternative in range(alternative_count):
                row_costs[alternative] -= min_cost


@compile_inline
def _add_row(
    index: int, factor: Any, cells: Ints, amounts: Floats, gradients: Floats, weights: Floats
) -> None:
    """Update `gradients` for adding (`factor` 1) or removing (-1) column `index` of `cells`."""
    moment_start, column = len(cells) - len(amounts), np.uint64(index)
    for table in range(moment_start):
        cell = cells[table, column]
        gradients[cell] += factor * weights[cell]
    moment_cells = cells[moment_start:]
    for table in range(len(amounts)):
        cell = moment_cells[table, column]
        gradients[cell] += factor * weights[cell] * amounts[table, column]


@compile_inline
def _evaluate_alternatives(
    first: int, cells: Ints, amounts: Floats, gradients: Floats, weights: Floats, costs: Floats
) -> None:
    """Write to `costs` the change in the objective from adding each column from `first` on."""
    moment_start = len(cells) - len(amounts)
    moment_cells = cells[moment_start:]
    # Four independent sums at a time keep the loads in flight.
    for alternative in range(0, len(costs), 4):
        a, b, c, d = (
            np.uint64(first + alternative),
            np.uint64(first + alternative + 1),
            np.uint64(first + alternative + 2),
            np.uint64(first + alternative + 3),
        )
        cost_a = cost_b = cost_c = cost_d = np.float32(0)
        for table in range(moment_start):
            cost_a += gradients[cells[table, a]]
            cost_b += gradients[cells[table, b]]
            cost_c += gradients[cells[table, c]]
            cost_d += gradients[cells[table, d]]
        for table in range(len(amounts)):
            table_cells, table_amounts = moment_cells[table], amounts[table]
            cost_a += _compute_moment_cost(table_cells[a], table_amounts[a], gradients, weights)
            cost_b += _compute_moment_cost(table_cells[b], table_amounts[b], gradients, weights)
            cost_c += _compute_moment_cost(table_cells[c], table_amounts[c], gradients, weights)
            cost_d += _compute_moment_cost(table_cells[d], table_amounts[d], gradients, weights)
        costs[alternative], costs[alternative + 1] = cost_a, cost_b
        costs[alternative + 2], costs[alternative + 3] = cost_c, cost_d


@compile_inline
def _compute_moment_cost(cell: int, amount: float, gradients: Floats, weights: Floats) -> Any:
    return np.float32(amount * (gradients[cell] + np.float32(0.5) * amount * weights[cell]))

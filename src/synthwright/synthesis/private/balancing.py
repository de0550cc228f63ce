"""Balanced sampling: picks particles whose marginals match those of the whole weighted pool."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.private.measurements import View
from synthwright.synthesis.private.random_field import resample_systematically
from synthwright.synthesis.private.tabulation import TableLayout

_CANDIDATES_PER_ROW = 6
_PASS_COUNT = 2
# Over the importance of a table of two or more views.
_MARGIN_IMPORTANCE = 4.0
_MOMENT_IMPORTANCE = 200.0


def draw_balanced_sample(
    particles: Ints,
    weights: Floats,
    tables: Sequence[Sequence[View]],
    moments: csr_array,
    row_count: int,
    rng: np.random.Generator,
) -> Ints:
    """The indices of `row_count` of `particles`, with little sampling error in `tables`.

    `moments` has a row for each particle, and its column sums are balanced too. Each output row has
    a few candidates, drawn by `weights`. Coordinate descent picks those that minimize the squared
    errors, each divided by its standard error.
    """
    layout, weights = TableLayout(tables), weights * (row_count / weights.sum())
    cells = layout.compute_cells(particles)
    drawn = resample_systematically(weights, row_count * _CANDIDATES_PER_ROW, rng)
    candidates = rng.permutation(drawn).reshape(row_count, -1)
    chosen, cell_count = candidates[:, 0].copy(), int(layout.offsets[-1])
    frequencies = np.bincount(chosen, minlength=len(weights))
    expected = _sum_weights(cells, weights, cell_count)
    errors = layout.count_records(particles.take(chosen, axis=1)) - expected
    importances = [_MARGIN_IMPORTANCE if len(views) == 1 else 1.0 for views in tables]
    cell_weights = np.repeat(importances, np.diff(layout.offsets)) / np.sqrt(expected + 1)
    moment_scales = np.sqrt(_MOMENT_IMPORTANCE / np.sqrt(moments.power(2).T @ weights + 1))
    _improve_choices(
        cells,
        ((errors + 0.5) * cell_weights).astype(np.float32),
        cell_weights.astype(np.float32),
        moments.indptr.astype(np.int64),
        moments.indices.astype(np.int64),
        moments.data * moment_scales[moments.indices],
        moments.T @ (frequencies - weights) * moment_scales,
        candidates,
        chosen,
    )
    return chosen


@compile_kernel
def _sum_weights(cells: Ints, weights: Floats, cell_count: int) -> Floats:
    totals = np.zeros(cell_count)
    for particle in range(len(cells)):
        for cell in cells[particle]:
            totals[cell] += weights[particle]
    return totals


@compile_kernel
def _improve_choices(
    cells: Ints,
    cell_costs: Floats,
    cell_weights: Floats,
    moment_starts: Ints,
    moment_indices: Ints,
    moment_values: Floats,
    moment_errors: Floats,
    candidates: Ints,
    chosen: Ints,
) -> None:
    """Update `chosen` in place. `cell_costs` are the costs of adding one row to each cell."""
    for step in range(_PASS_COUNT * len(chosen)):
        row = step % len(chosen)
        for cell in cells[chosen[row]]:
            cell_costs[cell] -= cell_weights[cell]
        for entry in range(moment_starts[chosen[row]], moment_starts[chosen[row] + 1]):
            moment_errors[moment_indices[entry]] -= moment_values[entry]
        lowest_cost = np.inf
        for particle in candidates[row]:
            cost = 0.0
            for cell in cells[particle]:
                cost += cell_costs[cell]
            for entry in range(moment_starts[particle], moment_starts[particle + 1]):
                value = moment_values[entry]
                cost += value * (moment_errors[moment_indices[entry]] + value / 2)
            if cost < lowest_cost:
                lowest_cost, chosen[row] = cost, particle
        for cell in cells[chosen[row]]:
            cell_costs[cell] += cell_weights[cell]
        for entry in range(moment_starts[chosen[row]], moment_starts[chosen[row] + 1]):
            moment_errors[moment_indices[entry]] += moment_values[entry]

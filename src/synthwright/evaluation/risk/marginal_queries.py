"""The linear system of a reconstruction attack: one equation for each cell of many tables."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel, map_on_threads
from synthwright.evaluation.context import MetricContext, memoize
from synthwright.evaluation.utility.tables import choose_tables

COARSE_BIN_COUNT, FINE_BIN_COUNT = 20, 120
RIDGE_PENALTIES = (1, 4, 16, 64, 256, 4096)
"""Small penalties suit a file of donor values, and large ones a file calibrated to tables."""

_MAX_MISSING_CODE_BINS = 4
_MAX_RANKED_COLUMNS = 40  # Bounds the number of combinations that are ranked.
_TABLES_PER_TASK = 128
_ITERATION_COUNT = 10
_BREAKDOWN_TOLERANCE = 1e-9


@memoize
def bin_columns(context: MetricContext) -> tuple[Ints, Ints]:
    """The bins of the real and the synthetic rows, with one column of the result for each row.

    Row `j` holds column `j` in coarse bins, row `j + column count` the same in fine bins, and the
    last row is zero. The bins do not depend on which real rows are members.
    """
    real, synthetic = context.reference.real, context.synthetic
    column_count = len(context.encoder.names)
    bins = np.zeros((2 * column_count + 1, len(real) + len(synthetic)), np.uint8)
    for column, name in enumerate(context.encoder.names):
        labels = np.concatenate([real.values[column], synthetic.values[column]])
        numbers = (
            None
            if context.encoder.is_category[column]
            else np.concatenate([real.table.get_numbers(name), synthetic.table.get_numbers(name)])
        )
        for row, bin_count in ((column, COARSE_BIN_COUNT), (column + column_count, FINE_BIN_COUNT)):
            bins[row] = (
                np.minimum(labels, bin_count)
                if numbers is None
                else _bin_numbers(numbers, labels, len(real), bin_count)
            )
    return bins[:, : len(real)].copy(), bins[:, len(real) :].copy()


def _bin_numbers(numbers: Floats, labels: Ints, real_count: int, bin_count: int) -> Ints:
    """Quantile bins of the first `real_count` of `numbers`. Missing values are binned by `labels`.

    Edges lie midway between real values, so that a slightly perturbed value keeps its bin.
    """
    is_missing = np.isnan(numbers)
    distinct, counts = np.unique(numbers[:real_count][~is_missing[:real_count]], return_counts=True)
    edges = distinct[:-1] / 2 + distinct[1:] / 2
    if len(distinct) > bin_count:
        ranks = counts.sum() * np.arange(1, bin_count) / bin_count
        edges = edges[np.unique(np.searchsorted(counts.cumsum(), ranks).clip(max=len(edges) - 1))]
    missing_bins = len(edges) + 1 + np.minimum(labels, _MAX_MISSING_CODE_BINS - 1)
    return np.where(is_missing, missing_bins, np.searchsorted(edges, numbers))


def select_tables(
    real_bins: Ints, columns: Ints, max_counts: tuple[int, int, int], rng: np.random.Generator
) -> Ints:
    """Tables of `columns`, each as three row indices into `real_bins` from `bin_columns`.

    `max_counts` limits the coarse two-way, the fine two-way and the coarse three-way tables. Of the
    last two kinds, those with the most cells are selected, since small cells disclose the most.
    """
    zero_row, fine_offset = len(real_bins) - 1, len(real_bins) // 2
    # The square root of the effective number of bins: exp of half the Renyi entropy of order 1/2.
    resolutions = np.array([np.sqrt(np.bincount(row)).sum() for row in real_bins])

    def rank_tables(rows: Ints, table_order: int) -> list[tuple[int, ...]]:
        rows = rows[np.argsort(-resolutions[rows], kind="stable")][:_MAX_RANKED_COLUMNS]
        tables = combinations(rows.tolist(), min(table_order, len(rows)))
        return sorted(tables, key=lambda table: -resolutions[list(table)].prod())

    is_refined = resolutions[fine_offset:-1] > resolutions[:fine_offset]
    fine_pairs = [
        table
        for table in rank_tables(columns + fine_offset, 2)
        if is_refined[np.subtract(table, fine_offset)].any()
    ]
    tables = [
        *map(tuple, choose_tables(columns, 2, max_counts[0], rng)),
        *fine_pairs[: max_counts[1]],
        *(rank_tables(columns, 3)[: max_counts[2]] if len(columns) > 2 else ()),
    ]
    return np.array([(*table, zero_row, zero_row)[:3] for table in tables], np.int64)


class MarginalQueries:
    """The 0-1 matrix of cells by rows for `tables`, applied without being stored."""

    def __init__(self, tables: Ints, *bins: Ints) -> None:
        """`bins` are all the arrays whose rows will be tabulated."""
        self._tables = tables
        self._widths = np.max([part.max(axis=1, initial=0) for part in bins], 0).astype(int) + 1
        self._offsets = np.append(0, self._widths[tables].prod(axis=1).cumsum())
        self._task_starts = range(0, len(tables), _TABLES_PER_TASK)

    def sum_by_cell(self, bins: Ints, row_values: Floats | None = None) -> Floats:
        """The sum of `row_values`, or else the row count, of `bins` in each cell of each table."""
        values = np.ones(bins.shape[1]) if row_values is None else row_values
        sums = np.zeros(self._offsets[-1])
        map_on_threads(
            lambda start: _add_to_cells(bins, *self._get_task(start), values, sums),
            self._task_starts,
        )
        return sums

    def sum_by_row(self, bins: Ints, cell_values: Floats) -> Floats:
        """For each row of `bins`, the sum of `cell_values` over the cells that contain it."""
        partial_sums = map_on_threads(
            lambda start: _sum_over_cells(bins, *self._get_task(start), cell_values),
            self._task_starts,
        )
        return np.asarray(np.sum(partial_sums, axis=0))

    def _get_task(self, start: int) -> tuple[Ints, Ints, Ints]:
        selection = slice(start, start + _TABLES_PER_TASK)
        return self._tables[selection], self._offsets[selection], self._widths


@compile_kernel
def _add_to_cells(
    bins: Ints, tables: Ints, offsets: Ints, widths: Ints, row_values: Floats, sums: Floats
) -> None:
    cells = np.empty(bins.shape[1], np.uint16)
    for index in range(len(tables)):
        _fill_cell_indices(bins, tables[index], widths, cells)
        table_sums = sums[offsets[index] :]
        for row in range(len(cells)):
            table_sums[cells[row]] += row_values[row]


@compile_kernel
def _sum_over_cells(
    bins: Ints, tables: Ints, offsets: Ints, widths: Ints, cell_values: Floats
) -> Floats:
    cells, sums = np.empty(bins.shape[1], np.uint16), np.zeros(bins.shape[1])
    for index in range(len(tables)):
        _fill_cell_indices(bins, tables[index], widths, cells)
        table_values = cell_values[offsets[index] :]
        for row in range(len(cells)):
            sums[row] += table_values[cells[row]]
    return sums


@compile_kernel
def _fill_cell_indices(bins: Ints, table: Ints, widths: Ints, cells: Ints) -> None:
    # The bin counts keep every table under 2**16 cells, and 16-bit arithmetic vectorizes best.
    first, second, third = bins[table[0]], bins[table[1]], bins[table[2]]
    second_width, third_width = np.uint16(widths[table[1]]), np.uint16(widths[table[2]])
    for row in range(len(cells)):
        cells[row] = (first[row] * second_width + second[row]) * third_width + third[row]


def solve_ridge_path(
    apply_gram: Callable[[Floats], Floats],
    right_side: Floats,
    penalties: Sequence[float] = RIDGE_PENALTIES,
) -> list[Floats]:
    """Solve `(G + penalty * I) x = right_side` for each of `penalties`. `apply_gram` applies `G`.

    The Lanczos basis does not depend on the penalty, so all solutions cost as much as one.
    """
    norm = float(np.linalg.norm(right_side))
    if not norm:
        return [right_side for _ in penalties]
    basis, projected = [right_side / norm], np.zeros((_ITERATION_COUNT + 1, _ITERATION_COUNT))
    for step in range(_ITERATION_COUNT):
        vector = apply_gram(basis[step])
        for index, previous in enumerate(basis):
            projected[index, step] = previous @ vector
            vector -= projected[index, step] * previous
        projected[step + 1, step] = np.linalg.norm(vector)
        if projected[step + 1, step] <= _BREAKDOWN_TOLERANCE * projected.max():
            break
        basis.append(vector / projected[step + 1, step])
    size = min(len(basis), _ITERATION_COUNT)
    identity, vectors = np.eye(size), np.array(basis[:size])
    coefficients = (
        np.linalg.solve(projected[:size, :size] + penalty * identity, norm * identity[0])
        for penalty in penalties
    )
    # A matrix product rounds by position, and would break the ties between equal rows.
    return [(weights[:, None] * vectors).sum(axis=0) for weights in coefficients]

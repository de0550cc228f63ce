"""The statistics that calibration matches: contingency tables and regression moments.

Both are sums over the cells of a table. Each column has several views, which map a code to a group
and a score. The groups index a row's cell, and the row adds the product of its scores to that cell.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Role
from synthwright.core.jit import compile_inline, compile_kernel
from synthwright.core.simd import load_vector, store_vector
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.sequential.ordering import (
    compute_coarse_groups,
    compute_mutual_information,
)

MAX_GROUPS = 20  # Beyond this, rare categories are pooled and numbers cut at their quantiles.
QUANTILE_GROUPS = 10
MAX_PAIRS = 1000
MAX_NONLINEAR_PAIRS = 30
MAX_TRIPLES = 250
MAX_TRIPLES_PER_COLUMN = 25  # For each sampled column, which matters where most are fixed.
MAX_TRIPLE_COLUMNS = 30
MAX_SCORE = 4  # In standard deviations, so that outliers do not dominate a moment.
# Importance weight of each type of table in the objective.
MARGIN_WEIGHT, MOMENT_WEIGHT, PAIR_WEIGHT, TRIPLE_WEIGHT = 3.0, 3.0, 1.0, 0.7
VECTOR_ROWS = 16  # Rows whose cells are located together. They fill one cache line.
_BLOCK_ROWS = 2048
_FIRST_VIEW, _SECOND_VIEW, _THIRD_VIEW, _FIRST_STRIDE, _SECOND_STRIDE, _OFFSET = range(6)


class CalibrationStatistics(NamedTuple):
    """The tables as flat arrays for the kernels: margins, then interactions, then moments."""

    views: Ints  # Each view's column index, and its offset in `groups` and `scores`.
    groups: Ints
    scores: Floats
    tables: Ints
    margin_table_count: int
    frequency_table_count: int  # Margins and interactions are counts: all their scores are 1.
    frequency_cell_count: int
    cell_count: int
    first_scored_view: int  # Earlier views are used by frequency tables only.


def build_statistics(
    training: Sequence[EncodedColumn], fixed_indices: set[int], min_cell_rows: float
) -> tuple[CalibrationStatistics, Floats]:
    """Return the statistics to match for `training`, and each table's importance weight.

    Tables that consist of `fixed_indices` only are omitted. A numeric column has a
    second margin, whose cells have at least `min_cell_rows` rows.
    """
    column_count = len(training)
    coarse = [_build_coarse_view(encoded) for encoded in training]
    full = [np.arange(encoded.encoder.size) for encoded in training]
    moment_views = [
        _build_moment_views(encoded, groups)
        for encoded, groups in zip(training, coarse, strict=True)
    ]
    merged = [_merge_small_bins(encoded, min_cell_rows) for encoded in training]
    moment_groups = [view[0] for view in moment_views]
    groups = [*coarse, *full, *merged, *moment_groups * 3, full[0] * 0]
    full_view, merged_view, linear_view, square_view, rank_view, constant = (
        column_count * np.arange(1, 7)
    )
    scores: list[Floats] = [np.ones(len(view)) for view in groups]
    scores[linear_view:constant] = [view[1][index] for index in range(3) for view in moment_views]
    pairs = _select_pairs(training, range(column_count), fixed_indices, MAX_PAIRS)
    numeric_indices = [
        index for index, encoded in enumerate(training) if encoded.numbers is not None
    ]
    numeric_pairs = [pair for pair in pairs if any(training[p].numbers is not None for p in pair)]
    sampled_numeric_indices = [index for index in numeric_indices if index not in fixed_indices]
    margin_views = [
        *(full_view + a for a in range(column_count) if a not in fixed_indices),
        *(merged_view + a for a in sampled_numeric_indices if merged[a][-1] < full[a][-1]),
    ]
    frequency_tables = [
        *((view, constant, constant, MARGIN_WEIGHT) for view in margin_views),
        *((a, b, constant, PAIR_WEIGHT) for a, b in pairs),
        *((*triple, TRIPLE_WEIGHT) for triple in _select_triples(training, coarse, fixed_indices)),
    ]
    moment_tables = [
        *((linear_view + a, constant, constant, MOMENT_WEIGHT) for a in sampled_numeric_indices),
        *((square_view + a, constant, constant, MOMENT_WEIGHT) for a in sampled_numeric_indices),
        *((linear_view + a, linear_view + b, constant, MOMENT_WEIGHT) for a, b in numeric_pairs),
        *(
            (first_view + a, second_view + b, constant, MOMENT_WEIGHT)
            for a, b in _select_pairs(training, numeric_indices, fixed_indices, MAX_NONLINEAR_PAIRS)
            for first_view, second_view in (
                (rank_view, rank_view),
                (square_view, rank_view),
                (rank_view, square_view),
            )
        ),
    ]
    table_specs = np.array([*frequency_tables, *moment_tables])
    used_views, views = np.unique(table_specs[:, :3].astype(np.int64), return_inverse=True)
    groups, scores = ([arrays[view] for view in used_views] for arrays in (groups, scores))
    shapes = np.array([int(view.max()) + 1 for view in groups])[views]
    cell_counts = shapes.prod(axis=1)
    strides = [shapes[:, 1] * shapes[:, 2], shapes[:, 2]]
    starts = np.cumsum([0, *map(len, groups[:-1])])
    statistics = CalibrationStatistics(
        np.column_stack([used_views % column_count, starts]).astype(np.uint32),
        np.concatenate(groups).astype(np.uint32),
        np.concatenate(scores).astype(np.float32),
        np.array([*views.T, *strides, np.cumsum(cell_counts) - cell_counts], np.uint32),
        len(margin_views),
        len(frequency_tables),
        int(cell_counts[: len(frequency_tables)].sum()),
        int(cell_counts.sum()),
        int(np.searchsorted(used_views, linear_view)),
    )
    return statistics, table_specs[:, 3]


def compute_table_indices(statistics: CalibrationStatistics, cells: Ints) -> Ints:
    """Return the index of the table of each of the ascending `cells`."""
    cell_counts = np.diff(np.searchsorted(cells, statistics.tables[_OFFSET]), append=len(cells))
    return np.repeat(np.arange(len(cell_counts)), cell_counts)


def _build_coarse_view(encoded: EncodedColumn) -> Ints:
    bin_count = encoded.encoder.size - encoded.encoder.unordered_count
    return compute_coarse_groups(encoded, QUANTILE_GROUPS if bin_count > MAX_GROUPS else MAX_GROUPS)


def _merge_small_bins(encoded: EncodedColumn, min_rows: float) -> Ints:
    """Return each code's group, merging adjacent bins until each group has `min_rows` rows.

    A sparse tail consists of bins that are each too small to match, so only their union can be.
    """
    first_bin = encoded.encoder.unordered_count
    counts = np.bincount(encoded.codes, minlength=encoded.encoder.size)
    groups = np.arange(len(counts))
    group, group_rows, remaining_rows = first_bin, 0, int(counts[first_bin:].sum())
    for code, count in enumerate(counts[first_bin:].tolist(), first_bin):
        if min(group_rows, remaining_rows) >= min_rows:
            group, group_rows = group + 1, 0
        groups[code] = group
        group_rows, remaining_rows = group_rows + count, remaining_rows - count
    return groups


def _build_moment_views(encoded: EncodedColumn, coarse: Ints) -> tuple[Ints, Floats]:
    """Return each code's group for the moment tables, and its linear, square and rank scores.

    Categories keep their `coarse` group. All numbers form one group, scored by the mean of their
    bin, by its square, and by the logit of its rank, which stands in for a monotone transform such
    as the logarithm.
    """
    first_bin, size = encoded.encoder.unordered_count, encoded.encoder.size
    scores = np.ones((3, size))
    counts = np.bincount(encoded.codes, minlength=size)[first_bin:]
    if encoded.numbers is None or np.count_nonzero(counts) < 2:
        return coarse, scores
    means = np.bincount(encoded.codes, encoded.numbers, size)[first_bin:] / np.maximum(counts, 1)
    linear = _standardize_scores(means, counts)
    ranks = np.cumsum(counts) - counts / 2 + 0.5
    scores[:, first_bin:] = (
        linear,
        _standardize_scores(linear**2, counts),
        _standardize_scores(np.log(ranks / (counts.sum() + 1 - ranks)), counts),
    )
    return np.minimum(coarse, coarse[first_bin]), scores


def _standardize_scores(values: Floats, counts: Ints) -> Floats:
    """Return the clipped z-scores of `values` with frequencies `counts`; zeros if constant."""
    deviations = values - np.average(values, weights=counts)
    if not (scale := np.abs(deviations[counts > 0]).max()):
        return np.zeros(len(values))
    deviations = (deviations / scale).clip(-1, 1)  # Scaled first, so that squares cannot overflow.
    deviations /= np.sqrt(np.average(deviations**2, weights=counts))
    return np.asarray(deviations.clip(-MAX_SCORE, MAX_SCORE))


def _select_pairs(
    training: Sequence[EncodedColumn], indices: Sequence[int], fixed_indices: set[int], limit: int
) -> list[tuple[int, int]]:
    """Return the pairs of the columns at `indices` to tabulate.

    Above `limit`, keep those with the highest mutual information. Pairs with a weight column
    rank first, because they determine weighted estimates.
    """
    pairs = [pair for pair in combinations(indices, 2) if not fixed_indices.issuperset(pair)]
    if len(pairs) <= limit:
        return pairs
    information = compute_mutual_information(training)
    is_weight = np.array([encoded.encoder.column.role is Role.WEIGHT for encoded in training])
    information[is_weight] = information[:, is_weight] = np.inf
    strongest = np.argsort(-information[tuple(np.transpose(pairs))], kind="stable")[:limit]
    return [pairs[index] for index in np.sort(strongest)]


def _select_triples(
    training: Sequence[EncodedColumn], coarse: Sequence[Ints], fixed_indices: set[int]
) -> list[tuple[int, int, int]]:
    """Return the column triples with the largest sampling error.

    The error grows with the product of the columns' sums of square-root counts.
    """
    root_count_sums = [
        float(np.sqrt(np.bincount(groups[encoded.codes])).sum())
        for encoded, groups in zip(training, coarse, strict=True)
    ]
    top_indices = sorted(range(len(root_count_sums)), key=lambda index: -root_count_sums[index])[
        :MAX_TRIPLE_COLUMNS
    ]
    triples = [
        triple for triple in combinations(top_indices, 3) if not fixed_indices.issuperset(triple)
    ]
    return sorted(
        triples,
        key=lambda t: -root_count_sums[t[0]] * root_count_sums[t[1]] * root_count_sums[t[2]],
    )[: min(MAX_TRIPLES, MAX_TRIPLES_PER_COLUMN * (len(training) - len(fixed_indices)))]


@compile_inline
def apply_views(
    codes: Ints, start: int, statistics: CalibrationStatistics, groups: Ints, scores: Floats
) -> None:
    """Fill `groups` and `scores` (views by rows) from row `start` of `codes` (columns by rows)."""
    for view in range(len(groups)):
        column_codes = codes[statistics.views[view, 0]][start : start + groups.shape[1]]
        offset, view_groups, view_scores = statistics.views[view, 1], groups[view], scores[view]
        for row in range(len(column_codes)):
            view_groups[row] = statistics.groups[offset + column_codes[row]]
        for row in range(len(column_codes) if view >= statistics.first_scored_view else 0):
            view_scores[row] = statistics.scores[offset + column_codes[row]]


@compile_inline
def locate_cells(statistics: CalibrationStatistics, table: int, groups: Ints, cells: Ints) -> None:
    """Write to `cells` the index of each row's cell in `table`, given the `groups` of its views.

    The row count must be a multiple of `VECTOR_ROWS`.
    """
    spec, row_count = statistics.tables[:, np.uint64(table)], groups.shape[1]
    first, second, third = spec[_FIRST_VIEW], spec[_SECOND_VIEW], spec[_THIRD_VIEW]
    offset, first_stride, second_stride = spec[_OFFSET], spec[_FIRST_STRIDE], spec[_SECOND_STRIDE]
    for row in range(0, row_count, VECTOR_ROWS):
        indices = (
            load_vector(groups, first * row_count + row, VECTOR_ROWS) * first_stride
            + load_vector(groups, second * row_count + row, VECTOR_ROWS) * second_stride
            + load_vector(groups, third * row_count + row, VECTOR_ROWS)
        )
        store_vector(cells, row, indices + offset)


@compile_inline
def multiply_scores(
    statistics: CalibrationStatistics, table: int, scores: Floats, amounts: Floats
) -> None:
    """Write to `amounts` each row's contribution to its cell in the moment table `table`."""
    spec, row_count = statistics.tables[:, np.uint64(table)], scores.shape[1]
    first, second = spec[_FIRST_VIEW] * row_count, spec[_SECOND_VIEW] * row_count
    for row in range(0, row_count, VECTOR_ROWS):
        factors = load_vector(scores, first + row, VECTOR_ROWS)
        store_vector(amounts, row, factors * load_vector(scores, second + row, VECTOR_ROWS))


@compile_kernel
def tabulate_rows(
    codes: Ints, statistics: CalibrationStatistics, counts: Ints, sums: Floats
) -> None:
    """Add the rows of `codes` (columns by rows) to `counts`, and their moments to `sums`.

    `counts` has an entry for each cell, and `sums` for each cell of a moment table.
    """
    first_moment_cell = np.uint32(statistics.frequency_cell_count)
    groups = np.zeros((len(statistics.views), _BLOCK_ROWS), np.uint32)
    scores = np.zeros(groups.shape, np.float32)
    cells, amounts = np.empty((4, _BLOCK_ROWS), np.uint32), np.empty((4, _BLOCK_ROWS), np.float32)
    moment_start, table_count = statistics.frequency_table_count, statistics.tables.shape[1]
    for start in range(0, codes.shape[1], _BLOCK_ROWS):
        row_count = min(_BLOCK_ROWS, codes.shape[1] - start)
        apply_views(codes, start, statistics, groups, scores)
        # Successive rows often share a cell, so four tables at a time keep the updates in flight.
        for first in range(0, moment_start, 4):
            width = min(4, moment_start - first)
            for lane in range(width):
                locate_cells(statistics, first + lane, groups, cells[lane])
            for row in range(row_count):
                for lane in range(4):
                    if lane < width:
                        counts[cells[lane, row]] += 1
        for first in range(moment_start, table_count, 4):
            width = min(4, table_count - first)
            for lane in range(width):
                locate_cells(statistics, first + lane, groups, cells[lane])
                multiply_scores(statistics, first + lane, scores, amounts[lane])
            for row in range(row_count):
                for lane in range(4):
                    if lane < width:
                        cell = cells[lane, row]
                        counts[cell] += 1
                        sums[cell - first_moment_cell] += amounts[lane, row]

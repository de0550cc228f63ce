"""Least-squares reconciliation of noisy tables that share a column or a pair of columns."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.private.measurements import View

_MAX_ITERATIONS = 200
_TOLERANCE = 1e-14  # On the squared norm of the gradient, relative to its first value.


def reconcile_tables(
    tables: Sequence[tuple[View, ...]], counts: Sequence[Floats], scales: Floats, row_count: int
) -> list[Floats]:
    """`counts` of `tables`, changed least so that they agree on shared margins and the total.

    `scales` has the standard deviation of the noise in each table.
    """
    results = [
        (each + (row_count - each.sum()) / each.size).reshape([view.size for view in views])
        for views, each in zip(tables, counts, strict=True)
    ]
    for order in (2, 1):
        members = defaultdict(list)
        for index, views in enumerate(tables):
            for axes in combinations(range(len(views)), order):
                members[tuple(views[axis].column for axis in axes)].append((index, axes))
        for sharing in (each for each in members.values() if len(each) > 1):
            margins = [
                results[index].sum(tuple(set(range(len(tables[index]))) - set(axes)), keepdims=True)
                for index, axes in sharing
            ]
            summed_counts = [
                results[index].size // margin.size
                for (index, _), margin in zip(sharing, margins, strict=True)
            ]
            sizes = [margin.size for margin in margins]
            offsets = np.cumsum([0, *sizes])
            cells = [_map_codes(tuple(tables[i][axis] for axis in axes)) for i, axes in sharing]
            variances = scales[[index for index, _ in sharing]] ** 2 * summed_counts
            corrections = _compute_corrections(
                np.array(cells) + offsets[:-1, None],
                np.concatenate([margin.ravel() for margin in margins]),
                np.repeat(variances.min() / variances, sizes),
            )
            for position, ((index, _), margin) in enumerate(zip(sharing, margins, strict=True)):
                correction = corrections[offsets[position] : offsets[position + 1]]
                results[index] += correction.reshape(margin.shape) / summed_counts[position]
    return [each.ravel() for each in results]


@lru_cache(2048)
def _map_codes(views: tuple[View, ...]) -> Ints:
    """For each combination of the codes of `views`, its cell in their table."""
    cells = np.arange(math.prod(view.size for view in views)).reshape([view.size for view in views])
    return cells[np.ix_(*(view.groups for view in views))].ravel()


@compile_kernel
def _compute_corrections(cells: Ints, margins: Floats, weights: Floats) -> Floats:
    """The fitted less the observed `margins`, in weighted least squares by conjugate gradients.

    Unknown `j` adds to the margin `cells[i, j]` for every `i`.
    """
    residuals, direction = margins.copy(), np.zeros(cells.shape[1])
    first_norm, previous_norm = 0.0, np.inf
    for _ in range(_MAX_ITERATIONS):
        gradient, change, norm = np.zeros(len(direction)), np.zeros(len(margins)), 0.0
        for row in cells:
            for unknown, cell in enumerate(row):
                gradient[unknown] += weights[cell] * residuals[cell]
        for value in gradient:
            norm += value * value
        first_norm = first_norm or norm
        if norm <= _TOLERANCE * first_norm:
            break
        for unknown in range(len(direction)):
            direction[unknown] = gradient[unknown] + norm / previous_norm * direction[unknown]
        for row in cells:
            for unknown, cell in enumerate(row):
                change[cell] += direction[unknown]
        curvature, previous_norm = 0.0, norm
        for cell in range(len(margins)):
            curvature += weights[cell] * change[cell] ** 2
        for cell in range(len(margins)):
            residuals[cell] -= norm / curvature * change[cell]
    return -residuals


def clip_table(views: tuple[View, ...], counts: Floats, margins: Sequence[Floats]) -> Floats:
    """The nonnegative table nearest to `counts` whose one-way margins are about `margins`.

    `margins` are by column and code. This removes most of the noise from a table's empty cells.
    """
    totals = [np.bincount(view.groups, margins[view.column]) for view in views]
    return _shift_and_clip(counts.copy(), np.array([*map(len, totals)]), np.concatenate(totals))


@compile_kernel
def _shift_and_clip(counts: Floats, shape: Ints, totals: Floats) -> Floats:
    """Dual coordinate ascent: shift each slice by Newton's step on the sum of its positive part."""
    for _ in range(8):
        start, outer_size = 0, 1
        for size in shape:
            table = counts.reshape(outer_size, size, -1)
            for group in range(size):
                total, positive_count, highest = 0.0, 0, -np.inf
                for outer in range(outer_size):
                    for count in table[outer, group]:
                        total += max(count, 0)
                        positive_count += count > 0
                        highest = max(highest, count)
                shift = (totals[start + group] - total) / max(positive_count, 1) - min(highest, 0)
                for outer in range(outer_size):
                    for inner in range(table.shape[2]):
                        table[outer, group, inner] += shift
            start, outer_size = start + size, outer_size * size
    return np.maximum(counts, 0)

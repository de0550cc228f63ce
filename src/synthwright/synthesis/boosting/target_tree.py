"""Sorts the training rows by the target, and bisects them recursively into nested dichotomies."""

from collections.abc import Sequence

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.boosting.model_arrays import CUT, END, LEFT, NO_CHILD, RIGHT, START
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.sequential.ordering import COARSE_GROUP_COUNT, compute_coarse_groups

MAX_DONOR_GROUPS = 2048


def build_target_tree(
    target: EncodedColumn,
    predictors: Sequence[EncodedColumn],
    row_indices: Ints,
    min_donors: int,
    min_value_rows: int,
) -> tuple[Ints, Ints]:
    """Return `row_indices` sorted by `target`, and the nested dichotomies over them.

    A leaf is one value of at least `min_value_rows` rows, or a group of rarer values that is too
    small to split into two of `min_donors` rows.
    """
    encoder = target.encoder
    if isinstance(encoder, NumericEncoder):
        ranks = encoder.ranks[row_indices]
        keys = np.where(ranks < 0, target.codes[row_indices], encoder.unordered_count + ranks)
        missing_count = int((ranks < 0).sum())
    else:
        keys = _order_levels_by_correspondence(target, predictors, row_indices)[
            target.codes[row_indices]
        ]
        missing_count = int((keys == BLANK).sum())
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    bounds = np.append(np.flatnonzero(np.diff(keys[order], prepend=-1)), len(row_indices))
    sizes = np.diff(bounds)
    is_singleton = sizes >= max(min_value_rows, len(row_indices) // (8 * MAX_DONOR_GROUPS))
    is_singleton |= keys[order[bounds[:-1]]] < encoder.unordered_count
    min_donors = max(min_donors, len(row_indices) // MAX_DONOR_GROUPS)
    dichotomies = np.full((len(bounds), 5), NO_CHILD)
    dichotomy_count = _build_dichotomies(
        bounds, np.cumsum(np.append(0, is_singleton)), missing_count, min_donors, dichotomies
    )
    return row_indices[order], dichotomies[:dichotomy_count]


def _order_levels_by_correspondence(
    target: EncodedColumn, predictors: Sequence[EncodedColumn], row_indices: Ints
) -> Ints:
    """Return each level's rank on the first axis of a correspondence analysis. Blank is first."""
    size = target.encoder.size
    if size <= 4 or not predictors:
        return np.arange(size)
    levels = target.codes[row_indices].astype(np.int64)
    level_counts = np.bincount(levels, minlength=size)[1:, None] + 1e-9
    tables = []
    for predictor in predictors:
        groups = compute_coarse_groups(predictor, COARSE_GROUP_COUNT)
        group_count = int(groups.max()) + 1
        cells = levels * group_count + groups[predictor.codes[row_indices]]
        tables.append(
            np.bincount(cells, minlength=size * group_count).reshape(size, group_count)[1:]
        )
    counts = np.hstack(tables)
    expected = level_counts * counts.sum(axis=0) / level_counts.sum() + 1e-9
    residuals = (counts - expected) / np.sqrt(expected)
    axis = residuals[np.argmax((residuals**2).sum(axis=1))]
    for _ in range(10):
        axis = residuals.T @ (residuals @ axis)
        axis /= np.abs(axis).max() + 1e-300
    level_ranks = np.argsort(
        np.argsort(residuals @ axis / np.sqrt(level_counts[:, 0]), kind="stable")
    )
    return np.append(BLANK, 1 + level_ranks)


@compile_kernel
def _build_dichotomies(
    bounds: Ints,
    cumulative_singletons: Ints,
    missing_count: int,
    min_donors: int,
    dichotomies: Ints,
) -> int:
    """Fill `dichotomies` and return their count. The root separates the missing values, if any.

    `bounds` has the index of the first row of each distinct value.
    """
    pending, dichotomy_count = [(0, len(bounds) - 1, 0, 0)], 0
    while pending:
        first, last, parent, child_column = pending.pop()
        start, end = bounds[first], bounds[last]
        has_missing = start < missing_count < end
        all_rare = cumulative_singletons[last] == cumulative_singletons[first]
        if last - first < 2 or (all_rare and not has_missing and end - start < 2 * min_donors):
            continue
        target_cut, cut = missing_count if has_missing else (start + end) // 2, first + 1
        while cut + 1 < last and bounds[cut + 1] - target_cut < target_cut - bounds[cut]:
            cut += 1
        if dichotomy_count:
            dichotomies[parent, child_column] = dichotomy_count
        dichotomies[dichotomy_count, START], dichotomies[dichotomy_count, END] = start, end
        dichotomies[dichotomy_count, CUT] = bounds[cut]
        pending.append((cut, last, dichotomy_count, RIGHT))
        pending.append((first, cut, dichotomy_count, LEFT))
        dichotomy_count += 1
    return dichotomy_count

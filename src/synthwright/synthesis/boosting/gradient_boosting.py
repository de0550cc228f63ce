"""Gradient-boosted trees that keep only significant splits, and stop when there is none.

Early stopping therefore needs no validation rows, and a dichotomy with no signal is cheap to fit.
"""

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.jit import compile_inline, compile_subroutine, to_signed
from synthwright.core.simd import load_vector, store_vector
from synthwright.synthesis.boosting.linear_terms import compute_derivatives
from synthwright.synthesis.boosting.model_arrays import LEAF, LOCAL_BINS, ModelEntry
from synthwright.synthesis.methods.decision_tree import sort_by_keys

MAX_TREES = 100
MAX_DEPTH = 4
MAX_NODES = 2 ** (MAX_DEPTH + 1)
LEARNING_RATE = 0.8
RIDGE = 1.0
MAX_STEP = 2.5
MIN_ACTIVE_GRADIENT = 1e-4  # A row with a smaller error is omitted from the split search.
NON_ROOT_THRESHOLD_FRACTION = 0.7  # The fraction of `split_threshold` required below the root.
_START, _END, _DEPTH, _FEATURE, _MASK, _LEFT = range(6)


@compile_subroutine
def fit_boosted_trees(
    bins: Ints,
    offsets: Ints,
    is_category: Mask,
    labels: Mask,
    odds: Floats,
    split_threshold: float,
    design_effect: float,
    histograms: Floats,
    splits: list[ModelEntry],
) -> None:
    """Fit trees to the binary `labels`, append their nodes to `splits`, and update `odds`."""
    row_indices, derivatives = np.empty(len(labels), np.uint32), np.empty((len(labels), 2))
    nodes, odds_factors = np.empty((MAX_NODES, 6), np.int64), np.empty(MAX_NODES)
    for _ in range(MAX_TREES):
        compute_derivatives(labels, odds, derivatives)
        active_count = 0
        for row in range(len(labels)):
            row_indices[active_count] = row
            active_count += abs(derivatives[row, 0]) > MIN_ACTIVE_GRADIENT
        active_rows = row_indices[:active_count]
        node_count = _grow_tree(
            bins,
            offsets,
            is_category,
            derivatives,
            active_rows,
            split_threshold,
            design_effect,
            histograms,
            nodes,
        )
        if node_count == 0:
            return
        for node in range(node_count):
            if nodes[node, _LEFT] == LEAF:
                step = _apply_newton_step(
                    active_rows[nodes[node, _START] : nodes[node, _END]], derivatives, odds
                )
                splits.append((0, 0, LEAF, step))
                odds_factors[node] = np.exp(step)
            else:
                splits.append((nodes[node, _FEATURE], nodes[node, _MASK], nodes[node, _LEFT], 0.0))
        # The tree also applies to the omitted rows. If their odds were not updated, a few outliers
        # among them could move their leaf without limit.
        for row in range(len(labels)):
            if abs(derivatives[row, 0]) <= MIN_ACTIVE_GRADIENT:
                odds[row] *= odds_factors[_find_leaf(bins[row], nodes)]


@compile_inline
def _find_leaf(row_bins: Ints, nodes: Ints) -> int:
    node = 0
    while nodes[node, _LEFT] != LEAF:
        node = nodes[node, _LEFT] + ((nodes[node, _MASK] >> row_bins[nodes[node, _FEATURE]]) & 1)
    return node


@compile_subroutine
def _grow_tree(
    bins: Ints,
    offsets: Ints,
    is_category: Mask,
    derivatives: Floats,
    row_indices: Ints,
    split_threshold: float,
    design_effect: float,
    histograms: Floats,
    nodes: Ints,
) -> int:
    """Grow one tree breadth first. Return its node count, or 0 if its net gain is not positive."""
    right_buffer, order = np.empty(len(row_indices), np.uint32), np.empty(LOCAL_BINS, np.uint32)
    keys = np.empty(LOCAL_BINS)
    nodes[0, _START], nodes[0, _END], nodes[0, _DEPTH] = 0, len(row_indices), 0
    _fill_histogram(bins, offsets, derivatives, row_indices, histograms[0])
    node_count, net_gain = 1, 0.0
    for node in range(MAX_NODES):
        if node == node_count:
            break
        start, end, depth = nodes[node, _START], nodes[node, _END], nodes[node, _DEPTH]
        nodes[node, _LEFT] = LEAF
        if depth == MAX_DEPTH or end - start < 2 * MIN_UNITS:
            continue
        gain, feature, mask = _find_best_split(
            histograms[node], offsets, is_category, design_effect, order, keys
        )
        min_gain = split_threshold * (NON_ROOT_THRESHOLD_FRACTION if node else 1)
        # A root with many rows may have a low gain, since an interaction appears only below it.
        if gain <= (0 if node == 0 and end >= 200 else min_gain):
            continue
        middle = start + _partition_rows(bins, feature, mask, row_indices[start:end], right_buffer)
        if min(middle - start, end - middle) < MIN_UNITS:
            continue
        nodes[node, _FEATURE], nodes[node, _MASK], nodes[node, _LEFT] = feature, mask, node_count
        nodes[node_count, _START], nodes[node_count, _END] = start, middle
        nodes[node_count + 1, _START], nodes[node_count + 1, _END] = middle, end
        nodes[node_count, _DEPTH] = nodes[node_count + 1, _DEPTH] = depth + 1
        if depth + 1 < MAX_DEPTH:
            smaller_child = node_count + (2 * middle > start + end)
            parent_histogram = histograms[node]
            smaller_histogram = histograms[smaller_child]
            larger_histogram = histograms[2 * node_count + 1 - smaller_child]
            _fill_histogram(
                bins,
                offsets,
                derivatives,
                row_indices[nodes[smaller_child, _START] : nodes[smaller_child, _END]],
                smaller_histogram,
            )
            for index in range(2 * offsets[-1]):
                larger_histogram[index] = parent_histogram[index] - smaller_histogram[index]
        node_count, net_gain = node_count + 2, net_gain + gain - min_gain
    return node_count if net_gain > 0 else 0


@compile_inline
def _fill_histogram(
    bins: Ints, offsets: Ints, derivatives: Floats, row_indices: Ints, histogram: Floats
) -> None:
    histogram[: 2 * offsets[-1]] = 0
    for row in row_indices:
        pair, row_bins = load_vector(derivatives, 2 * row, 2), bins[row]
        for feature in range(len(row_bins)):
            index = 2 * (offsets[feature] + row_bins[feature])
            store_vector(histogram, index, load_vector(histogram, index, 2) + pair)


@compile_inline
def _find_best_split(
    histogram: Floats,
    offsets: Ints,
    is_category: Mask,
    design_effect: float,
    order: Ints,
    keys: Floats,
) -> tuple[float, int, int]:
    """Return the gain, feature and right-bin mask of the best split in `histogram`.

    The gain is chi-squared, minus its expected value under the null for that many bins.
    """
    gradient = hessian = 0.0
    for index in range(offsets[1]):
        gradient += histogram[2 * index]
        hessian += histogram[2 * index + 1]
    best_gain, best_feature, best_mask = 0.0, 0, 0
    if hessian < 1:
        return best_gain, best_feature, best_mask
    parent_score = gradient**2 / (hessian + RIDGE)
    for feature in range(len(is_category)):
        feature_histogram = histogram[2 * offsets[feature] : 2 * offsets[feature + 1]]
        used_bin_count, degrees_of_freedom = 0, 0.0
        for index in range(len(feature_histogram) // 2):
            order[used_bin_count] = index
            used_bin_count += feature_histogram[2 * index + 1] > 1e-7
        if used_bin_count < 2:
            continue
        search_penalty = 0.5 * np.log2(used_bin_count - 1)
        if is_category[feature] and used_bin_count > 2:
            for position in range(used_bin_count):
                index = order[position]
                excess = (
                    feature_histogram[2 * index]
                    - feature_histogram[2 * index + 1] * gradient / hessian
                )
                keys[position] = excess / (feature_histogram[2 * index + 1] + RIDGE)
                degrees_of_freedom += feature_histogram[2 * index + 1] / (
                    feature_histogram[2 * index + 1] + 0.2
                )
            sort_by_keys(order[:used_bin_count], keys)
            degrees_of_freedom = max(degrees_of_freedom - 2, 0)
            search_penalty = 0.64 * degrees_of_freedom + np.sqrt(degrees_of_freedom)
        search_penalty *= design_effect
        best_score, cut = best_gain + parent_score + search_penalty, 0
        left_gradient, left_hessian = 0.0, RIDGE
        for position in range(used_bin_count - 1):
            left_gradient += feature_histogram[2 * order[position]]
            left_hessian += feature_histogram[2 * order[position] + 1]
            right_hessian = hessian + 2 * RIDGE - left_hessian
            score = (
                left_gradient**2 * right_hessian + (gradient - left_gradient) ** 2 * left_hessian
            )
            if score > best_score * left_hessian * right_hessian:
                best_score, cut = score / (left_hessian * right_hessian), position + 1
        if cut:
            best_gain, best_feature = best_score - parent_score - search_penalty, feature
            best_mask = -1 << ((order[cut - 1] + order[cut] + 1) // 2)
            if is_category[feature]:
                best_mask = 0
                for position in range(cut, used_bin_count):
                    best_mask |= 1 << to_signed(order[position])
    return best_gain, best_feature, best_mask


@compile_inline
def _partition_rows(
    bins: Ints, feature: int, mask: int, row_indices: Ints, right_buffer: Ints
) -> int:
    left_count = right_count = np.uint64(0)
    for row in row_indices:
        right = np.uint64((mask >> bins[row, np.uint64(feature)]) & 1)
        row_indices[left_count], right_buffer[right_count] = row, row
        left_count, right_count = left_count + (right ^ np.uint64(1)), right_count + right
    for position in range(right_count):
        row_indices[left_count + np.uint64(position)] = right_buffer[position]
    return to_signed(left_count)


@compile_inline
def _apply_newton_step(row_indices: Ints, derivatives: Floats, odds: Floats) -> float:
    gradient, hessian = 0.0, RIDGE
    for row in row_indices:
        gradient += derivatives[row, 0]
        hessian += derivatives[row, 1]
    step = LEARNING_RATE * min(max(gradient / hessian, -MAX_STEP), MAX_STEP)
    factor = np.exp(step)
    for row in row_indices:
        odds[row] *= factor
    return step

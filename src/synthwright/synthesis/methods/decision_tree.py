"""Histogram-based decision trees: split search, growth and traversal.

A row adds its `amount` to its class's total, and a split's score is the sum of the squared totals
divided by the row count. With amounts of 1 that is the Gini criterion, and with one class it is
least squares.
"""

from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_inline, compile_kernel, to_signed

MAX_CLASSES = 16  # A node with more classes merges them, so that its cost stays bounded.


@compile_inline
def fill_histograms(
    codes: Ints,
    offsets: Ints,
    classes: Ints,
    amounts: Floats,
    row_indices: Ints,
    slots: Ints,
    counts: Ints,
    totals: Floats,
    present: Ints,
    present_counts: Ints,
    scratch: Floats,
) -> int:
    """Accumulate histograms of `row_indices` in `counts` and `totals`; return the slot count.

    `present` and `present_counts` receive each feature's non-empty bins, and `scratch[0]` the class
    totals.
    """
    slot_count = 0
    for row in row_indices:
        if slots[classes[row]] < 0:
            slots[classes[row]] = slot_count % MAX_CLASSES
            slot_count += 1
    slot_count = min(slot_count, MAX_CLASSES)
    present_counts[:] = 0
    scratch[0] = 0
    # Unsigned indices avoid Numba's check for negative indices.
    stride = np.uint64(slot_count)
    for row in row_indices:
        slot, amount, row_codes = np.uint64(slots[classes[row]]), amounts[row], codes[row]
        scratch[0, slot] += amount
        for feature in range(len(row_codes)):
            bin_index = offsets[feature] + row_codes[feature]
            present[offsets[feature] + np.uint64(feature) + present_counts[feature]] = bin_index
            present_counts[feature] += counts[bin_index] == 0
            counts[bin_index] += 1
            totals[bin_index * stride + slot] += amount
    for row in row_indices:
        slots[classes[row]] = -1
    return slot_count


@compile_inline
def order_bins(order: Ints, counts: Ints, first: int, end: int, keys: Floats) -> None:
    """Sort `order`, the bins in [`first`, `end`) with nonzero `counts`, in place."""
    if len(order) ** 2 < 2 * (end - first):
        for position in range(len(order)):
            keys[position] = order[position]
        sort_by_keys(order, keys)
        return
    position, bin_index = 0, first
    while position < len(order):
        order[position] = bin_index
        position += counts[bin_index] > 0
        bin_index += 1


@compile_inline
def order_levels(
    order: Ints,
    counts: Ints,
    totals: Floats,
    slot_count: int,
    row_count: int,
    scratch: Floats,
    keys: Floats,
) -> None:
    """Sort the levels in `order` along their principal axis, which avoids a subset search."""
    if len(order) == 2:
        return
    class_totals, direction = scratch[0], scratch[1]
    modal_slot = 0
    for slot in range(slot_count):
        direction[slot] = 0
        if class_totals[slot] > class_totals[modal_slot]:
            modal_slot = slot
    if slot_count <= 2:
        direction[modal_slot] = 1
    else:  # One step of power iteration toward the first principal component.
        for bin_index in order:
            deviation = (
                totals[bin_index * slot_count + modal_slot] / counts[bin_index]
                - class_totals[modal_slot] / row_count
            )
            for slot in range(slot_count):
                direction[slot] += deviation * totals[bin_index * slot_count + slot]
    for position, bin_index in enumerate(order):
        key = 0.0
        for slot in range(slot_count):
            key += direction[slot] * totals[bin_index * slot_count + slot]
        keys[position] = key / counts[bin_index]
    sort_by_keys(order, keys)


@compile_inline
def sort_by_keys(items: Ints, keys: Floats) -> None:
    """Shell-sort `items` by `keys` in place. Most inputs are short, and it allocates nothing."""
    stride = 1
    while stride < len(items) // 4:
        stride = 3 * stride + 1
    while stride:
        for last in range(stride, len(items)):
            item, key, insert_index = items[last], keys[last], last
            while insert_index >= stride and keys[insert_index - stride] > key:
                items[insert_index], keys[insert_index] = (
                    items[insert_index - stride],
                    keys[insert_index - stride],
                )
                insert_index -= stride
            items[insert_index], keys[insert_index] = item, key
        stride //= 3


@compile_inline
def find_best_cut(
    order: Ints,
    counts: Ints,
    totals: Floats,
    slot_count: int,
    row_count: int,
    min_leaf: int,
    scratch: Floats,
) -> tuple[float, int, int]:
    """Return the best gain over `order`, and the bin count and row count left of that cut."""
    for slot in range(slot_count):
        scratch[2, slot] = 0
    best_gain, best_cut, best_left_count, left_count = 0.0, 0, 0, 0
    for position in range(len(order) - 1):
        bin_index = order[position]
        left_count += counts[bin_index]
        if row_count - left_count < min_leaf:
            break
        squares, left_fraction = 0.0, left_count / row_count
        for slot in range(slot_count):
            scratch[2, slot] += totals[bin_index * slot_count + slot]
            squares += (scratch[2, slot] - left_fraction * scratch[0, slot]) ** 2
        if left_count >= min_leaf and squares > best_gain * left_count * (1 - left_fraction):
            best_gain = squares / (left_count * (1 - left_fraction))
            best_cut = position + 1
            best_left_count = left_count
    return best_gain, best_cut, best_left_count


MAX_SEARCH_ROWS = 8192  # A larger node searches for its split on a systematic sample.
STAGE_ROWS = 16_384
LEAF = -1
_BLOCK_ROWS = 256
FEATURE, CUT, LEFT, START, END = range(5)


class DecisionTree(NamedTuple):
    """A fitted tree. Confidential.

    A node's rows are `row_indices[start:end]`. Its right child is stored after its left child.
    """

    nodes: Ints  # Feature, cut, left child, start, end. A categorical cut indexes `level_bits`.
    level_bits: Ints  # One bit for each level, set if the level goes to the right child.
    is_category: Mask
    row_indices: Ints

    def assign_rows(self, codes: Ints, row_indices: Ints) -> DecisionTree:
        """Return a tree with the same splits, whose nodes hold `row_indices` of `codes`."""
        leaf_starts = self.find_leaf_ranges(codes)[0][row_indices]
        counts = np.bincount(leaf_starts, minlength=len(self.row_indices))
        nodes = self.nodes.copy()
        nodes[:, [START, END]] = np.append(0, np.cumsum(counts))[nodes[:, [START, END]]]
        # Sorting unique keys is stable, and much faster than a stable argsort.
        keys = np.sort(leaf_starts.astype(np.int64) << 32 | row_indices)
        return self._replace(nodes=nodes, row_indices=(keys & 0xFFFF_FFFF).astype(np.int32))

    def find_leaf_ranges(self, codes: Ints) -> tuple[Ints, Ints]:
        """Return the start and end in `row_indices` of the leaf of each row of `codes`."""
        leaves = _find_leaves(self.nodes, self.level_bits, self.is_category, codes)
        return self.nodes[:, START][leaves], self.nodes[:, END][leaves]


def grow_tree(
    codes: Ints,
    sizes: Ints,
    is_category: Mask,
    row_indices: Ints,
    *,
    classes: Ints | None = None,
    amounts: Floats | None = None,
    min_leaf: int,
    gain_weights: Floats | None = None,
) -> DecisionTree:
    """Grow a tree on `row_indices`, which may repeat, with at least `min_leaf` rows in a leaf.

    Pass either `classes` or `amounts`, with one entry for each row of `codes`. `sizes` is each
    feature's number of codes. `gain_weights` has a column for each feature, and the nodes use its
    rows in turn to weight the gains of their candidate splits.
    """
    classes = np.zeros(len(codes), np.uint16) if classes is None else classes.astype(np.uint16)
    amounts = np.ones(len(codes)) if amounts is None else amounts
    gain_weights = np.ones((1, len(sizes))) if gain_weights is None else gain_weights
    offsets = np.append(0, np.cumsum(sizes)).astype(np.uint32)
    nodes = np.empty((2 * (len(row_indices) // min_leaf) + 1, 5), np.int32)
    nodes[0] = LEAF, 0, 0, 0, len(row_indices)
    slots = np.full(int(classes.max()) + 1, -1, np.int32)
    level_bits: Ints = np.zeros(1024, np.uint8)
    used_sizes = np.array([1, 0])
    order, row_indices = row_indices.astype(np.uint32), np.arange(len(codes), dtype=np.int32)
    # A large table is grown in two stages, and each node's rows are made contiguous between them.
    # Otherwise cache misses dominate the time spent in deep nodes.
    for stage_min_rows in (*([STAGE_ROWS] if len(order) > 4 * STAGE_ROWS else []), 2 * min_leaf):
        if used_sizes[0] > 1:
            row_indices, codes = row_indices[order], codes.take(order, axis=0)
            classes, amounts = classes[order], amounts[order]
            order = np.arange(len(row_indices), dtype=np.uint32)
        level_bits = _split_leaves(
            codes, offsets, is_category, classes, amounts, gain_weights, order, min_leaf,
            max(stage_min_rows, 2 * min_leaf), slots, nodes, level_bits, used_sizes,
        )  # fmt: skip
    return DecisionTree(nodes[: used_sizes[0]].copy(), level_bits, is_category, row_indices[order])


@compile_kernel
def _split_leaves(
    codes: Ints,
    offsets: Ints,
    is_category: Mask,
    classes: Ints,
    amounts: Floats,
    gain_weights: Floats,
    row_indices: Ints,
    min_leaf: int,
    min_split_rows: int,
    slots: Ints,
    nodes: Ints,
    level_bits: Ints,
    used_sizes: Ints,
) -> Ints:
    """Split the current leaves recursively. Return `level_bits`, which may be reallocated.

    `used_sizes` holds the node count and the number of bytes used in `level_bits`.
    """
    feature_count, bin_count = codes.shape[1], offsets[-1]
    node_count, used_byte_count = used_sizes[0], used_sizes[1]
    counts, totals = np.zeros(bin_count, np.int32), np.zeros(bin_count * MAX_CLASSES)
    present = np.zeros(bin_count + feature_count, np.uint32)
    present_counts = np.zeros(feature_count, np.uint32)
    scratch, keys = np.zeros((3, MAX_CLASSES)), np.zeros(bin_count)
    best_order, right_buffer = np.zeros(bin_count, np.uint32), np.empty_like(row_indices)
    pending = [node for node in range(node_count) if nodes[node, FEATURE] == LEAF]
    while pending:
        node = pending.pop()
        node_rows = row_indices[nodes[node, START] : nodes[node, END]]
        if len(node_rows) < min_split_rows or _is_pure(node_rows, classes, amounts):
            continue
        search_rows = node_rows[:: 1 + len(node_rows) // MAX_SEARCH_ROWS]
        if len(search_rows) < len(node_rows) and _is_pure(search_rows, classes, amounts):
            search_rows = node_rows[::1]
        slot_count = fill_histograms(
            codes,
            offsets,
            classes,
            amounts,
            search_rows,
            slots,
            counts,
            totals,
            present,
            present_counts,
            scratch,
        )
        best_gain, best_feature, best_cut, best_length, is_right_larger = 1e-9, LEAF, 0, 0, False
        for feature in range(feature_count):
            first = offsets[feature] + feature
            order = present[first : first + present_counts[feature]]
            if len(order) > 1:
                if is_category[feature]:
                    order_levels(order, counts, totals, slot_count, len(search_rows), scratch, keys)
                else:
                    order_bins(order, counts, offsets[feature], offsets[feature + 1], keys)
                gain, cut, left_count = find_best_cut(
                    order, counts, totals, slot_count, len(search_rows), min_leaf, scratch
                )
                gain *= gain_weights[node % len(gain_weights), feature]
                if gain > best_gain:
                    best_gain, best_feature, best_cut, best_length = gain, feature, cut, len(order)
                    is_right_larger = 2 * left_count < len(search_rows)
                    for position in range(len(order)):
                        best_order[position] = order[position] - offsets[feature]
            for bin_index in order:
                counts[bin_index] = 0
                for slot in range(slot_count):
                    totals[bin_index * slot_count + slot] = 0
        if best_feature == LEAF:
            continue
        cut = (best_order[best_cut - 1] + best_order[best_cut] - 1) // 2
        if is_category[best_feature]:
            cut, used_byte_count = (
                used_byte_count,
                used_byte_count + (offsets[best_feature + 1] - offsets[best_feature] + 7) // 8,
            )
            if used_byte_count > len(level_bits):
                level_bits = np.concatenate((level_bits, np.zeros(used_byte_count, np.uint8)))
            # A level that is absent from this node goes to the larger child.
            level_bits[cut:used_byte_count] = 255 if is_right_larger else 0
            for position in range(best_length):
                if (position >= best_cut) != is_right_larger:
                    level_bits[cut + (best_order[position] >> 3)] ^= 1 << (best_order[position] & 7)
        left_size = right_size = 0
        for row in node_rows:
            right = _compute_branch(
                codes[row, best_feature], cut, is_category[best_feature], level_bits
            )
            node_rows[left_size], right_buffer[right_size] = row, row
            left_size, right_size = left_size + 1 - right, right_size + right
        for position in range(right_size):
            node_rows[left_size + position] = right_buffer[position]
        start = nodes[node, START]
        nodes[node, FEATURE], nodes[node, CUT], nodes[node, LEFT] = best_feature, cut, node_count
        nodes[node_count, START], nodes[node_count, END] = start, start + left_size
        nodes[node_count + 1, START], nodes[node_count + 1, END] = (
            start + left_size,
            start + len(node_rows),
        )
        for child in (node_count + 1, node_count):
            nodes[child, FEATURE] = nodes[child, CUT] = nodes[child, LEFT] = LEAF
            pending.append(child)
        node_count += 2
    used_sizes[0], used_sizes[1] = node_count, used_byte_count
    return level_bits


@compile_inline
def _is_pure(row_indices: Ints, classes: Ints, amounts: Floats) -> bool:
    for row in row_indices:
        if classes[row] != classes[row_indices[0]] or amounts[row] != amounts[row_indices[0]]:
            return False
    return True


@compile_inline
def _compute_branch(code: int, cut: int, is_category: bool, level_bits: Ints) -> int:
    """Return 1 for the right child and 0 for the left. Branchless, to avoid mispredictions."""
    bit = level_bits[np.uint64((cut + (code >> 3)) * is_category)] >> (code & 7)
    return to_signed((bit & is_category) | ((code > cut) & (not is_category)))


@compile_kernel
def _find_leaves(nodes: Ints, level_bits: Ints, is_category: Mask, codes: Ints) -> Ints:
    """Return each row's leaf. Blocks descend level by level, so that memory loads overlap."""
    leaves, active_rows = np.zeros(len(codes), np.uint32), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(codes), _BLOCK_ROWS):
        active_count = min(_BLOCK_ROWS, len(codes) - start) if nodes[0, FEATURE] != LEAF else 0
        for position in range(active_count):
            active_rows[position] = start + position
        while active_count:
            next_active_count = np.uint64(0)
            for row in active_rows[:active_count]:
                node = leaves[row]
                feature, cut = np.uint64(nodes[node, FEATURE]), nodes[node, CUT]
                right = _compute_branch(codes[row, feature], cut, is_category[feature], level_bits)
                leaves[row], active_rows[next_active_count] = nodes[node, LEFT] + right, row
                next_active_count += np.uint64(nodes[leaves[row], FEATURE] != LEAF)
            active_count = to_signed(next_active_count)
    return leaves

"""Routes synthetic rows through the dichotomies, sampling each branch from its fitted model."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_inline, compile_kernel, compile_subroutine, to_signed
from synthwright.core.vector_math import compute_single_exp
from synthwright.synthesis.boosting.gradient_boosting import MAX_NODES
from synthwright.synthesis.boosting.model_arrays import (
    BINNINGS,
    CUT,
    END,
    LEAF,
    LEFT,
    NO_CHILD,
    RIGHT,
    SPLITS,
    START,
    TERMS,
    Ensemble,
)
from synthwright.synthesis.boosting.robust_regression import (
    bin_regression_logit,
    compute_logits,
)

BLOCK_ROWS = 1024  # Rows that traverse the trees together, sized for the L1 cache.
_BYTE_OFFSET = 2.0**23  # A `float32` that is this plus a bin has the bin as its lowest byte.
_VECTOR_BYTES = 32  # A block is padded to a multiple of this, so that no scalar loop remains.


@compile_kernel
def sample_donors(
    codes: Ints,
    row_indices: Ints,
    lookup_table: Floats,
    dichotomies: Ints,
    predictions: Floats,
    edges: Floats,
    ensemble: Ensemble,
    random_state: Ints,
) -> Ints:
    """Sample a leaf for each row, and return one of its donors' indices in the sorted rows.

    `codes` has shape (features, rows), `row_indices` is 0, 1, 2 ..., and `lookup_table` is scratch
    space with a `float32` 0 for each code, and `MAX_NODES` more. `random_state` is one random
    `uint64`.
    """
    row_count = len(predictions)
    right_buffer, random_bits = np.empty(row_count, np.uint32), np.empty(row_count + 1, np.uint32)
    donors, log_odds = np.empty(row_count, np.int64), np.empty(row_count, np.float32)
    bins, buffer = _allocate_bins(len(codes), row_count), np.empty(row_count)
    pending = [(0, 0, row_count)]
    while pending:
        dichotomy, start, end = pending.pop()
        node_rows, scores = row_indices[start:end], log_odds[: end - start]
        _compute_log_odds(
            codes, node_rows, lookup_table, predictions, edges, ensemble, dichotomy, scores, bins,
            buffer,
        )  # fmt: skip
        _fill_random_bits(random_state, random_bits, end - start)
        left_count = _sample_branches(node_rows, scores, random_bits, bins[-1], right_buffer)
        for child_column, first, last, start_column, end_column in (
            (LEFT, start, start + left_count, START, CUT),
            (RIGHT, start + left_count, end, CUT, END),
        ):
            if dichotomies[dichotomy, child_column] == NO_CHILD:
                first_donor = dichotomies[dichotomy, start_column]
                donor_count = dichotomies[dichotomy, end_column] - first_donor
                _fill_random_bits(random_state, random_bits, last - first)
                for position, row in enumerate(row_indices[first:last]):
                    donors[row] = first_donor + (donor_count * random_bits[position] >> 32)
            elif first < last:
                pending.append((dichotomies[dichotomy, child_column], first, last))
    return donors


@compile_kernel
def compute_range_probabilities(
    codes: Ints,
    row_indices: Ints,
    lookup_table: Floats,
    dichotomies: Ints,
    predictions: Floats,
    edges: Floats,
    ensemble: Ensemble,
    target_ranges: Ints,
) -> Floats:
    """Return each row's probability of a donor in its start and end in `target_ranges`.

    The other parameters are those of `sample_donors`. A row visits only the dichotomies that
    overlap its range.
    """
    row_count = len(predictions)
    probabilities, log_odds = np.zeros(row_count), np.empty(row_count, np.float32)
    bins, buffer = _allocate_bins(len(codes), row_count), np.empty(row_count)
    pending = [(0, row_indices, np.ones(row_count))]
    while pending:
        dichotomy, node_rows, node_probabilities = pending.pop()
        scores = log_odds[: len(node_rows)]
        _compute_log_odds(
            codes, node_rows, lookup_table, predictions, edges, ensemble, dichotomy, scores, bins,
            buffer,
        )  # fmt: skip
        for child_column, start_column, end_column, sign in (
            (LEFT, START, CUT, 1),
            (RIGHT, CUT, END, -1),
        ):
            child = dichotomies[dichotomy, child_column]
            start, end = dichotomies[dichotomy, start_column], dichotomies[dichotomy, end_column]
            child_rows, child_probabilities = np.empty_like(node_rows), np.empty(len(node_rows))
            count = 0
            for position, row in enumerate(node_rows):
                overlap = min(end, target_ranges[1, row]) - max(start, target_ranges[0, row])
                if overlap <= 0:
                    continue
                probability = node_probabilities[position] / (1 + np.exp(sign * scores[position]))
                if child == NO_CHILD or overlap == end - start:
                    probabilities[row] += probability * overlap / (end - start)
                else:
                    child_rows[count], child_probabilities[count] = row, probability
                    count += 1
            if count:
                pending.append((child, child_rows[:count], child_probabilities[:count]))
    return probabilities


@compile_subroutine
def _allocate_bins(feature_count: int, row_count: int) -> Ints:
    """Return a row for the regression logit and for each feature, and two rows of scratch space."""
    return np.empty((feature_count + 3, row_count + _VECTOR_BYTES), np.uint8)


@compile_inline
def _fill_random_bits(state: Ints, words: Ints, count: int) -> None:
    """Write at least `count` 32-bit `words`, by SplitMix64. A NumPy generator cannot be inlined."""
    counter = state[0]
    for pair in range((count + 1) // 2):
        counter += np.uint64(0x9E3779B97F4A7C15)
        bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        words[2 * pair], words[2 * pair + 1] = bits, bits >> np.uint64(32)
    state[0] = counter


@compile_inline
def _sample_branches(
    row_indices: Ints, scores: Floats, random_bits: Ints, branches: Ints, right_buffer: Ints
) -> int:
    """Partition `row_indices` by branches drawn with log-odds `scores`; return the left count."""
    # Separate loops, so that the first vectorizes and the second has no branch.
    for position in range(len(scores)):
        score, bits = scores[position], random_bits[position]
        # The less likely branch has the low end of the range, where `float32` is precise.
        uniform = (np.float32(np.int32(bits >> 1)) + np.float32(1)) * np.float32(2.0**-31)
        is_unlikely = uniform * (np.float32(1) + compute_single_exp(abs(score))) < np.float32(1)
        branches[position] = is_unlikely != (score > 0)
    left_count = right_count = np.uint64(0)
    for position in range(len(scores)):
        row, branch = row_indices[position], np.uint64(branches[position])
        row_indices[left_count], right_buffer[right_count] = row, row
        left_count, right_count = left_count + (branch ^ np.uint64(1)), right_count + branch
    for position in range(right_count):
        row_indices[left_count + np.uint64(position)] = right_buffer[position]
    return to_signed(left_count)


@compile_inline
def _compute_log_odds(
    codes: Ints,
    row_indices: Ints,
    lookup_table: Floats,
    predictions: Floats,
    edges: Floats,
    ensemble: Ensemble,
    dichotomy: int,
    scores: Floats,
    bins: Ints,
    buffer: Floats,
) -> None:
    """Write to `scores` the log-odds of the right branch of `dichotomy`, for `row_indices`."""
    intercept = np.float32(ensemble.coefficients[dichotomy, 0])
    slope = np.float32(ensemble.coefficients[dichotomy, 1])
    logit_bins = bins[0]
    if edges[dichotomy, 0] < edges[dichotomy, 1]:
        for position in range(len(scores)):
            buffer[position] = predictions[row_indices[position]]
        compute_logits(buffer, edges[dichotomy], scores)
        for position in range(len(scores)):
            logit = scores[position]
            scores[position] = intercept + slope * logit
            logit_bins[position] = bin_regression_logit(logit)
    else:
        for position in range(len(scores)):
            scores[position], logit_bins[position] = intercept, bin_regression_logit(np.float32(0))
    _apply_lookup_entries(codes, row_indices, ensemble, dichotomy, lookup_table, scores, bins)
    _add_tree_scores(bins, ensemble, dichotomy, scores, lookup_table[-MAX_NODES:])


@compile_inline
def _apply_lookup_entries(
    codes: Ints,
    row_indices: Ints,
    ensemble: Ensemble,
    dichotomy: int,
    lookup_table: Floats,
    scores: Floats,
    bins: Ints,
) -> None:
    """Add the terms of `dichotomy` to `scores`, and fill `bins` for the features of its trees."""
    ranges, values = ensemble.entries, ensemble.values
    for entry_type in (TERMS, BINNINGS):
        entry = ensemble.entry_offsets[dichotomy, entry_type]
        end = ensemble.entry_offsets[dichotomy, entry_type + 1]
        while entry < end:
            feature, first = ranges[entry, 0], entry
            while entry < end and ranges[entry, 0] == feature:
                value = np.float32(values[entry] + (entry_type == BINNINGS) * _BYTE_OFFSET)
                for code in range(ranges[entry, 1], ranges[entry, 2] + 1):
                    lookup_table[np.uint64(code)] += value
                entry += 1
            feature_codes, binned = codes[feature], bins[feature + 1]
            if entry_type == TERMS:
                for position in range(len(row_indices)):
                    scores[position] += lookup_table[feature_codes[row_indices[position]]]
            else:
                for position in range(len(row_indices)):
                    entry_value = np.float32(lookup_table[feature_codes[row_indices[position]]])
                    binned[position] = entry_value.view(np.int32)
            for applied_entry in range(first, entry):
                for code in range(ranges[applied_entry, 1], ranges[applied_entry, 2] + 1):
                    lookup_table[np.uint64(code)] = 0


@compile_inline
def _add_tree_scores(
    bins: Ints, ensemble: Ensemble, dichotomy: int, scores: Floats, leaves: Floats
) -> None:
    """Add the leaf values of the trees of `dichotomy` to `scores`.

    Every split is applied to every row of a block, because the branchless loop vectorizes.
    """
    splits = ensemble.entries
    for start in range(0, len(scores), BLOCK_ROWS):
        block, root = scores[start : start + BLOCK_ROWS], ensemble.entry_offsets[dichotomy, SPLITS]
        padded_count = len(block) + -len(block) % _VECTOR_BYTES
        nodes, branches = bins[-1][:padded_count], bins[-2][:padded_count]
        while root < ensemble.entry_offsets[dichotomy, SPLITS + 1]:
            for position in range(padded_count):
                nodes[position] = 0
            node, node_count = 0, 1
            while node < node_count:
                if splits[root + node, 2] != LEAF:
                    feature, mask = splits[root + node, 0], splits[root + node, 1]
                    _compute_branches(bins[feature][start:], mask, branches)
                    current_node, child = np.uint8(node), np.uint8(node_count)
                    for position in range(padded_count):
                        next_node = np.uint8(child + branches[position])
                        nodes[position] = (
                            next_node if nodes[position] == current_node else nodes[position]
                        )
                    node_count += 2
                node += 1
            for node in range(node_count):
                leaves[node] = ensemble.values[root + node]
            for position in range(len(block)):
                block[position] += leaves[nodes[position]]
            root += node_count


@compile_inline
def _compute_branches(bins: Ints, mask: int, branches: Ints) -> None:
    """Write to `branches` the bit of `mask` at each of `bins`.

    Bytes are compared once for each change of bit in `mask`, which is faster than 64-bit shifts.
    """
    changes = mask ^ (mask << 1)
    for position in range(len(branches)):
        branches[position] = 0
    while changes:
        first_bin = np.uint8(trailing_zeros(changes))  # type: ignore[call-arg]
        for position in range(len(branches)):
            branches[position] ^= np.uint8(bins[position] >= first_bin)
        changes &= changes - 1

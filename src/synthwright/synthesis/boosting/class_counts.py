"""Left and right row counts for each predictor code, among the rows of one dichotomy.

The codes of all predictors are concatenated, and `index` is a position in that sequence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_subroutine, to_signed
from synthwright.synthesis.encoding.base import ColumnEncoder
from synthwright.synthesis.methods.decision_tree import order_bins


class ClassCounts(NamedTuple):
    offsets: Ints  # Each feature's first index, and the end of the last feature.
    ordered_from: Ints  # Each feature's first index that is a bin rather than a category.
    counts: Ints
    occupied: Ints  # A view of each pair in `counts` as one integer, 0 for an absent code.
    present: Ints
    present_counts: Ints  # The number of codes present for each feature.
    scratch: Floats


def allocate_class_counts(encoders: Sequence[ColumnEncoder]) -> ClassCounts:
    """Return zeroed counts for the codes of `encoders`."""
    offsets = np.cumsum([0, *(encoder.size for encoder in encoders)]).astype(np.uint32)
    counts = np.zeros((offsets[-1], 2), np.int32)
    return ClassCounts(
        offsets,
        offsets[:-1] + np.array([encoder.unordered_count for encoder in encoders], np.int64),
        counts,
        counts.reshape(-1).view(np.int64),
        np.zeros(len(counts) + len(encoders), np.uint32),
        np.zeros(len(encoders), np.uint32),
        np.zeros(len(counts)),
    )


@compile_subroutine
def get_present_indices(class_counts: ClassCounts, feature: int) -> Ints:
    """Return a view of the indices of the codes of `feature` that are present."""
    first = class_counts.offsets[feature] + feature
    return class_counts.present[first : first + class_counts.present_counts[feature]]


@compile_subroutine
def count_codes(class_counts: ClassCounts, codes: Ints, row_indices: Ints, cut: int) -> None:
    """Reset `class_counts`, and count the `codes` of `row_indices` on each side of `cut`."""
    offsets = class_counts.offsets
    counts = class_counts.counts
    present = class_counts.present
    present_counts = class_counts.present_counts
    for feature in range(len(present_counts)):
        for index in get_present_indices(class_counts, feature):
            class_counts.occupied[index] = 0
        present_counts[feature] = 0
    if len(row_indices) * len(present_counts) > len(counts):  # Scanning all codes is then cheaper.
        for row in row_indices:
            label, row_codes = np.uint64(row >= cut), codes[row]
            for feature in range(len(row_codes)):
                counts[offsets[feature] + row_codes[feature], label] += 1
        for feature in range(len(present_counts)):
            present_counts[feature] = offsets[feature + 1] - offsets[feature]
            indices = get_present_indices(class_counts, feature)
            for code in range(len(indices)):
                indices[code] = offsets[feature] + code
        drop_absent_codes(class_counts)
        return
    for row in row_indices:
        label, row_codes = np.uint64(row >= cut), codes[row]
        for feature in range(len(row_codes)):
            index = offsets[feature] + row_codes[feature]
            present[offsets[feature] + np.uint64(feature) + present_counts[feature]] = index
            present_counts[feature] += (counts[index, 0] | counts[index, 1]) == 0
            counts[index, label] += 1
    for feature in range(len(present_counts)):
        first, end = offsets[feature], offsets[feature + 1]
        order_bins(
            get_present_indices(class_counts, feature),
            class_counts.occupied,
            first,
            end,
            class_counts.scratch,
        )


@compile_subroutine
def drop_absent_codes(class_counts: ClassCounts) -> None:
    """Remove the codes whose counts are zero from `class_counts.present`."""
    for feature in range(len(class_counts.present_counts)):
        indices, kept_count = get_present_indices(class_counts, feature), 0
        for index in indices:
            indices[kept_count] = index
            kept_count += class_counts.occupied[index] != 0
        class_counts.present_counts[feature] = kept_count


@compile_subroutine
def get_covered_range(class_counts: ClassCounts, feature: int, position: int) -> tuple[int, int]:
    """Return the first and last index that the present code at `position` of `feature` covers.

    A bin extends halfway to the adjacent present bins. A category covers only itself.
    """
    indices, low = get_present_indices(class_counts, feature), class_counts.ordered_from[feature]
    index, high = to_signed(indices[position]), to_signed(class_counts.offsets[feature + 1]) - 1
    if index < low:
        return index, index
    if position > 0 and indices[position - 1] >= low:
        low = (indices[position - 1] + index) // 2 + 1
    if position + 1 < len(indices):
        high = (index + indices[position + 1]) // 2
    return low, high

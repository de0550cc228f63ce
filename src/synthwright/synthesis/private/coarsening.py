"""Groups a histogram's cells into codes, and its codes into coarser views, by noisy counts."""

from collections.abc import Sequence

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.synthesis.private.binning import MAX_ENUMERATED_VALUES
from synthwright.synthesis.private.encoding import compute_bin_means, estimate_counts
from synthwright.synthesis.private.measurements import Histogram, View

_MAX_LABEL_CODES = 120
_BIN_CODE_COUNT = 40
_MAX_CUT_POINTS = 16
_VIEW_SIZES = (12, 5, 2)
_VALUE_WEIGHT = 0.3  # Of a standardized value against a standardized rank.


def assign_codes(histogram: Histogram, row_count: int, cut_points: Floats) -> tuple[int, ...]:
    """The model's code for each cell. Adjacent bins may share one, except across `cut_points`."""
    counts = estimate_counts(histogram, row_count)
    if not histogram.edges:
        is_many = len(counts) > MAX_ENUMERATED_VALUES
        is_kept = counts > 2 * histogram.scale if is_many else np.ones(len(counts), np.bool_)
        return _renumber(_pool_small_levels(counts, is_kept, _MAX_LABEL_CODES))
    label_counts, bin_counts = np.split(counts, [len(histogram.labels)])
    label_codes = _pool_small_levels(label_counts, label_counts > 0, _MAX_LABEL_CODES)
    bin_codes: Ints = np.arange(len(bin_counts))
    if len(bin_counts) > MAX_ENUMERATED_VALUES:
        is_cut = np.isin(histogram.edges[1:-1], cut_points[:_MAX_CUT_POINTS])
        means = compute_bin_means(histogram)
        (bin_codes,) = _merge_adjacent(bin_counts, means, [_BIN_CODE_COUNT], is_cut)
    return _renumber(np.concatenate([label_codes, len(label_counts) + bin_codes]))


def compute_margin(histogram: Histogram, row_count: int) -> Floats:
    """The estimated count of each code."""
    return np.bincount(histogram.codes, estimate_counts(histogram, row_count))


def list_views(
    index: int, histogram: Histogram, row_count: int, is_ordered: bool, cut_points: Floats
) -> list[View]:
    """The distinct views of the histogram at `index` with two or more groups, the finest first."""
    counts, codes = estimate_counts(histogram, row_count), np.array(histogram.codes)
    margin = np.bincount(codes, counts)
    is_large = margin > 2 * histogram.scale
    partitions = []
    if histogram.edges:
        label_count = len(histogram.labels)
        first_bin = codes[label_count]
        totals = np.bincount(
            codes[label_count:], counts[label_count:] * compute_bin_means(histogram)
        )
        means = totals[first_bin:] / np.maximum(margin[first_bin:], 1e-9)
        sizes = [len(means), max(int(is_large[first_bin:].sum()), 1), *_VIEW_SIZES, 1]
        bin_partitions = _merge_adjacent(margin[first_bin:], means, sizes)
        lows = np.array(histogram.edges)[np.unique(codes[label_count:], return_index=True)[1]]
        bin_partitions.append(np.searchsorted(np.sort(cut_points), lows, side="right"))
        for groups in bin_partitions:
            label_groups = _pool_small_levels(
                margin[:first_bin], is_large[:first_bin], max(int(groups.max()), 1)
            )
            partitions.append(np.concatenate([label_groups, first_bin + groups]))
    else:
        partitions += [np.arange(len(margin))]
        partitions += [_pool_small_levels(margin, is_large, size) for size in (256, *_VIEW_SIZES)]
        if is_ordered:
            partitions[2:] = _merge_adjacent(margin, np.arange(len(margin)) * 1.0, _VIEW_SIZES)
            if None in histogram.labels:  # The blank is not the highest level.
                for groups in partitions[2:]:
                    groups[codes[histogram.labels.index(None)]] = len(margin)
    views = dict.fromkeys(View(index, _absorb_empty_groups(each, margin)) for each in partitions)
    return sorted((view for view in views if view.size > 1), key=lambda view: -view.size)


def _renumber(groups: Ints) -> tuple[int, ...]:
    return tuple(np.unique(groups, return_inverse=True)[1].tolist())


def _absorb_empty_groups(groups: Ints, margin: Floats) -> tuple[int, ...]:
    totals = np.bincount(groups, margin)
    return _renumber(np.where(totals[groups] > 0, groups, groups[margin.argmax()]))


def _pool_small_levels(counts: Floats, is_kept: Mask, size: int) -> Ints:
    """At most `size` groups: the largest levels of `is_kept` alone, and the others together."""
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    is_pooled = ~is_kept | (ranks >= size - 1)
    return np.where(is_pooled, is_pooled.argmax() if len(counts) else 0, np.arange(len(counts)))


def _merge_adjacent(
    counts: Floats, means: Floats, sizes: Sequence[int], is_cut: Mask | None = None
) -> list[Ints]:
    """For each of `sizes`, that many runs of bins, by Ward's method on rank and value.

    The rank evens out the runs' counts, and the value keeps the tails apart.
    """
    shares = (counts + 1e-9) / (counts + 1e-9).sum()
    deviations = means - np.sum(shares * means)
    spread = max(np.sqrt(np.sum(shares * deviations**2)), 1e-100)
    ranks = np.cumsum(shares) - shares / 2
    centers = np.column_stack([ranks * np.sqrt(12), _VALUE_WEIGHT * deviations / spread])
    barriers = np.zeros(len(counts) - 1) if is_cut is None else 1e9 * is_cut
    groups = np.arange(len(counts))
    partitions = {len(counts): groups}
    while len(shares) > min(sizes):
        merged_shares = shares[:-1] + shares[1:]
        distances = np.sum(np.diff(centers, axis=0) ** 2, axis=1)
        left = np.argmin(distances * shares[:-1] * shares[1:] / merged_shares + barriers)
        centers[left] += (
            (centers[left + 1] - centers[left]) * shares[left + 1] / merged_shares[left]
        )
        shares[left] = merged_shares[left]
        centers, shares = np.delete(centers, left + 1, axis=0), np.delete(shares, left + 1)
        barriers, groups = np.delete(barriers, left), groups - (groups > left)
        partitions[len(shares)] = groups
    return [partitions[min(size, len(counts))] for size in sizes]

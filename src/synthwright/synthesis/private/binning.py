"""The bins of a number or date, refined from noisy counts. Nothing here reads a row."""

import math
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import TIME_OF_DAY, Column, ColumnType

MAX_ENUMERATED_VALUES = 48  # A range of up to this many values has one bin for each.
_MAX_MAGNITUDE = 2.0**62
_MAX_EXACT_INTEGER = 2.0**52
_DEFAULT_DATES = np.array(["1800-01-01", "2200-01-01"], "datetime64[us]")
_TIMES_OF_DAY = np.array(["1970-01-01T00:00", "1970-01-01T23:59:59.999999"], "datetime64[us]")
_TARGET_BIN_COUNT = 80
# Thresholds, in standard deviations of the noise.
_CERTAIN_THRESHOLD = 4.8
_ISOLATED_THRESHOLD = 3.1  # A false positive is measured again, and seldom passes twice.
_ADJACENT_THRESHOLD = 2.2
_MIN_BIN_COUNT = 5.0
_MAX_RUN_LENGTH = 4
# The edges above the support, in multiples of its width. A later round may find a tail there.
_TAIL_SPANS, _FINAL_TAIL_SPANS = np.array([1, 3, 7, 15]), np.array([0.5, 2])


@dataclass(frozen=True, eq=False)
class NumberGrid:
    """The allowed numbers of a column, from `low` to `high`, in the units of `Histogram.edges`."""

    low: float
    high: float
    decimals: int | None
    cut_points: Floats  # Edges that are never merged away.

    @classmethod
    def from_column(
        cls, column: Column, decimals: int | None, thresholds: tuple[tuple[float, bool], ...] = ()
    ) -> NumberGrid:
        """`thresholds` are pairs of a number and whether it belongs to the bin below its edge."""
        defaults = [-_MAX_MAGNITUDE, _MAX_MAGNITUDE]
        if column.kind is ColumnType.DATE:
            dates = _TIMES_OF_DAY if column.date_format == TIME_OF_DAY else _DEFAULT_DATES
            defaults = dates.astype(column.resolution.dtype).view(np.int64).tolist()
        low = defaults[0] if column.minimum is None else column.minimum
        high = max(defaults[1], low) if column.maximum is None else column.maximum
        bounds = np.clip([min(low, high), high], -1e100, 1e100) * 10.0 ** (decimals or 0)
        numbers = np.array([number for number, _ in thresholds]) * 10.0 ** (decimals or 0)
        is_below = np.array([is_below for _, is_below in thresholds], np.bool_)
        if decimals is None:
            cut_points = np.where(is_below, np.nextafter(numbers, np.inf), numbers)
        else:
            # Rounding first keeps a number such as 0.07 that scaling leaves just off the grid.
            bounds, numbers = bounds.round(6), numbers.round(6)
            bounds = np.array([np.ceil(bounds[0]), max(np.floor(bounds[1]), np.ceil(bounds[0]))])
            cut_points = np.where(is_below, np.floor(numbers) + 1, np.ceil(numbers))
        return cls(float(bounds[0]), float(bounds[1]), decimals, cut_points)

    @property
    def is_enumerable(self) -> bool:
        is_discrete = self.decimals is not None and abs(self.high) < _MAX_EXACT_INTEGER
        return is_discrete and self.high - self.low < MAX_ENUMERATED_VALUES

    def create_initial_edges(self, is_date: bool) -> Floats:
        """Powers of two, or equal bins where zero means nothing. Zero and each bound have a bin."""
        if self.is_enumerable:
            return np.arange(self.low, self.high + 2)
        points = np.array([self.low, self.high] if is_date else [self.low, 0, self.high])
        if is_date or 0 < self.high < 8 * self.low:
            inner = np.linspace(self.low, self.high, 33 if is_date else 9)
        else:
            powers = 2.0 ** np.arange(0 if self.decimals is not None else -40, 63)
            inner = np.concatenate([-powers, powers])
        edges = np.concatenate([points, find_successors(points, self.decimals), inner])
        return self._restrict_edges(edges, self.low, self._end)

    def refine_edges(self, edges: Floats, counts: Ints, scale: float, is_final: bool) -> Floats:
        """The next edges, given the noisy `counts` of the bins of `edges` and their noise `scale`.

        Empty ends are cut to a few bins, sparse bins merge, and dense ones split at round
        numbers. Unless `is_final`, each round number gets a bin, in case values heap on it.
        """
        first, last = find_support(counts, edges, scale)
        bin_count = max(counts[first:last].sum() / _TARGET_BIN_COUNT, _MIN_BIN_COUNT * scale, 1)
        kept = edges[first : last + 1]
        is_point = flag_point_bins(kept, self.decimals)
        kept, merged_counts = _merge_sparse_bins(kept, counts[first:last], is_point, scale)
        parts = [kept, self.cut_points]
        for start, stop, count in zip(kept, kept[1:], merged_counts, strict=False):
            # A wide bin in a tail holds few rows but much of the total, so it splits sooner.
            part_count = max(count / bin_count, min(count / (_MIN_BIN_COUNT * scale + 1), 2.5))
            if part_count >= 2:
                points = _list_round_numbers(start, stop, part_count)
                parts += [points] if is_final else [points, find_successors(points, self.decimals)]
        span = kept[-1] - kept[0]
        tail_edges = kept[-1] + span * (_FINAL_TAIL_SPANS if is_final else _TAIL_SPANS)
        low, high = max(kept[0] - span, self.low), min(tail_edges[-1], self._end)
        parts.append(np.array([0.0, *tail_edges]))
        return self._restrict_edges(np.concatenate([*parts, [low, high]]), low, high)

    @property
    def _end(self) -> float:
        return float(find_successors(np.array([self.high]), self.decimals)[0])

    def _restrict_edges(self, edges: Floats, low: float, high: float) -> Floats:
        edges = edges if self.decimals is None else np.ceil(edges)
        return np.unique(np.clip(edges, low, high)) + 0.0


def find_successors(numbers: Floats, decimals: int | None) -> Floats:
    """The next representable number after each of `numbers`."""
    return np.maximum(np.nextafter(numbers, np.inf), numbers + (decimals is not None))


def flag_point_bins(edges: Floats, decimals: int | None) -> Mask:
    """Whether each bin of `edges` holds a single number."""
    return find_successors(edges[:-1], decimals) >= edges[1:]


def find_support(counts: Ints | Floats, edges: Floats, scale: float) -> tuple[int, int]:
    """The slice from the first to the last of `counts` that clearly exceeds the noise `scale`.

    It extends over adjacent runs of bins that pass a lower threshold together. A bin far from the
    certain ones needs more evidence, since a false one would dominate the mean.
    """
    is_certain = counts > _CERTAIN_THRESHOLD * scale
    if not is_certain.any():  # Among counts that may all be noise, moderate numbers are likelier.
        magnitudes = np.abs(np.log2(np.maximum(np.abs(edges[1:]), 1e-3))) + 4 * (edges[:-1] < 0)
        is_certain[np.argmax(counts / scale - magnitudes / 5)] = True
    low, high = edges[:-1][is_certain].min(), edges[1:][is_certain].max()
    spans = np.maximum(edges[1:], high) - np.minimum(edges[:-1], low)
    scores = counts / scale - np.clip(np.log2(spans) - np.log2(4 * (high - low)), 0, 4)
    indices = np.flatnonzero(is_certain | (scores > _ISOLATED_THRESHOLD))
    first, last = int(indices[0]), int(indices[-1]) + 1
    while length := _find_significant_run(scores[:first][::-1]):
        first -= length
    while length := _find_significant_run(scores[last:]):
        last += length
    return first, last


def _find_significant_run(scores: Floats) -> int:
    """The length of the shortest prefix of the z-`scores` whose sum is significant, or 0."""
    sums = np.cumsum(scores[:_MAX_RUN_LENGTH])
    is_significant = sums > _ADJACENT_THRESHOLD * np.sqrt(np.arange(1, len(sums) + 1))
    return int(is_significant.argmax()) + 1 if is_significant.any() else 0


def _merge_sparse_bins(
    edges: Floats, counts: Ints, is_point: Mask, scale: float
) -> tuple[Floats, list[float]]:
    """Merge runs of bins with little more than noise, and a sparse point with the next bin."""
    is_sparse = counts < 3 * scale
    merged_edges, merged_counts = [edges[0]], [float(counts[0])]
    for index in range(1, len(counts)):
        follows_sparse = is_sparse[index - 1] and merged_counts[-1] < _MIN_BIN_COUNT * scale
        if follows_sparse and (is_sparse[index] or (is_point[index - 1] and not is_point[index])):
            merged_counts[-1] += counts[index]
        else:
            merged_edges.append(edges[index])
            merged_counts.append(float(counts[index]))
    return np.array([*merged_edges, edges[-1]]), merged_counts


def _list_round_numbers(start: float, stop: float, count: float) -> Floats:
    """About `count` multiples of 1, 2 or 5 times a power of ten, from `start` up to `stop`."""
    width = (stop - start) / count
    if width < 1e-12 * max(abs(start), 1e-30):
        return np.empty(0)
    exponent = math.floor(math.log10(width))
    factor = min((1, 2, 5, 10), key=lambda each: abs(math.log(each * 10.0**exponent / width)))
    step = factor * 10.0**exponent
    return np.arange(math.ceil(start / step), math.ceil(stop / step)) * step

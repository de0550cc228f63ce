"""Replaces a donor's rare number with a random nearby number.

A donor never returns its own rare number, but the replacement for a neighbouring donor may equal
it. The number therefore appears at the same rate as if its unit were absent from the data.
"""

from functools import cached_property

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_kernel
from synthwright.core.spill import spill_array
from synthwright.core.unit_counts import find_unit_extremes
from synthwright.synthesis.encoding.quantization import QuantizationGrid

NEIGHBOUR_UNITS = 8  # Units on each side of a rare number that bound its replacement.
MAX_DISCRETE_RARE_FRACTION = 0.02  # At or below this, a column is discrete and gets no new values.
DOMINANCE_FACTOR = 5  # Caps the two most extreme units at this multiple of the third's distance.
_ATTEMPTS_PER_SPACING = 4


class RareValuePerturber:
    """Stores the bounds and the mean of the replacement window of each distinct value."""

    def __init__(
        self,
        values: Floats,
        counts: Ints,
        unit_counts: Ints,
        is_common: Mask,
        ranks: Ints,
        unit_ids: Ints | None,
        grid: QuantizationGrid,
    ) -> None:
        self._values, self._grid = values, grid
        # The last entry is for missing rows (rank -1).
        self._is_rare = np.append(~is_common, False)
        self._low, self._mean, self._high = (spill_array(values.copy()) for _ in range(3))
        self._endpoints_only = np.zeros(len(values), np.bool_)
        if not is_common.all():
            self._set_windows(counts, unit_counts, is_common, ranks, unit_ids)
        for limit in (self._low, self._mean, self._high):
            np.clip(limit, grid.lower_bound, grid.upper_bound, out=limit)
        extremes = [self._low.min(), self._high.max()] if len(values) else [np.nan, np.nan]
        self.safe_range: tuple[float, float] = tuple(grid.round_to_grid(np.array(extremes)))

    def draw_replacements(self, ranks: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """Return the indices in `ranks` of rare numbers, and a replacement for each."""
        rare_indices = np.flatnonzero(self._is_rare[ranks])
        grid, rare_ranks = self._grid, ranks[rare_indices]
        donor_ticks, low, mean, high = (
            array[rare_ranks] * grid.ticks_per_unit
            for array in (self._values, self._low, self._mean, self._high)
        )
        ticks = _draw_ticks(
            donor_ticks, low, mean, high, self._endpoints_only[rare_ranks], grid.step, grid.origin,
            grid.has_round_numbers, rng,
        )  # fmt: skip
        return rare_indices, np.clip(
            ticks / grid.ticks_per_unit, grid.lower_bound, grid.upper_bound
        )

    def is_interpolated(self, ranks: Ints) -> Mask:
        """Whether the replacement for each of `ranks` may be a number that is not common."""
        return np.asarray(self._is_interpolated[ranks])

    @cached_property
    def _is_interpolated(self) -> Mask:
        common_values = self._values[~self._is_rare[:-1]]
        is_common_only = self._endpoints_only & np.isin(self._low, common_values)
        return np.asarray(self._is_rare & np.append(~is_common_only, False))

    def _set_windows(
        self, counts: Ints, unit_counts: Ints, is_common: Mask, ranks: Ints, unit_ids: Ints | None
    ) -> None:
        values, is_rare = self._values, ~is_common
        first, last = map(int, find_unit_extremes(ranks, unit_ids))
        if first > last:  # Too few units for two tails.
            mean = float(np.average(values, weights=counts))
            half_width = np.sqrt(3 * np.average((values - mean) ** 2, weights=counts))
            self._low[is_rare], self._mean[is_rare], self._high[is_rare] = (
                mean - half_width,
                mean,
                mean + half_width,
            )
            return
        third_low, third_high = (
            values[int(rank)] for rank in find_unit_extremes(ranks, unit_ids, 3)
        )
        lower = _compute_tail_window(
            values[: first + 2][::-1], counts[first::-1], is_common[first], third_low
        )
        upper = _compute_tail_window(
            values[max(last - 1, 0) :], counts[last:], is_common[last], third_high
        )
        if self._grid.is_date:  # A date past the last one may be in the future.
            lower = (lower[1], (lower[1] + lower[2]) / 2, lower[2])
            upper = (upper[0], (upper[0] + upper[1]) / 2, upper[1])
        tails = ((slice(first + 1), lower), (slice(last, None), upper))
        for tail, (_, mean, _) in tails:
            self._mean[tail] = np.where(is_rare[tail], mean, values[tail])
        cumulative_units = np.cumsum(unit_counts)
        lower_ranks = np.searchsorted(
            cumulative_units, cumulative_units - unit_counts - NEIGHBOUR_UNITS, side="right"
        )
        upper_ranks = np.searchsorted(cumulative_units, cumulative_units + NEIGHBOUR_UNITS).clip(
            max=len(values) - 1
        )
        self._low[is_rare], self._high[is_rare] = (
            self._mean[lower_ranks[is_rare]],
            self._mean[upper_ranks[is_rare]],
        )
        if unit_counts[is_rare].sum() <= MAX_DISCRETE_RARE_FRACTION * cumulative_units[-1]:
            self._endpoints_only = is_common[lower_ranks] & is_common[upper_ranks]
        for tail, (low, _, high) in tails:
            self._low[tail] = np.where(is_rare[tail], low, values[tail])
            self._high[tail] = np.where(is_rare[tail], high, values[tail])
            self._endpoints_only[tail] = low == high


def _compute_tail_window(
    outward_values: Floats, counts: Ints, starts_common: bool, third_unit_value: float
) -> tuple[float, float, float]:
    """Return the low, mean and high of a window that preserves a tail's total but no extreme.

    `outward_values` runs from the last value before the tail, if there is one, to the extreme.
    `third_unit_value` is the extreme of the third unit from that end.
    """
    tail_values = outward_values[-len(counts) :]
    if starts_common:
        return tail_values[0], tail_values[0], tail_values[0]
    start = (outward_values[0] + tail_values[0]) / 2
    excess = np.repeat(tail_values, counts) - start
    cap = DOMINANCE_FACTOR * abs(third_unit_value - start)
    half_width = np.minimum(np.abs(excess), cap).mean() * np.sign(excess[-1])
    low, high = sorted((start, start + 2 * half_width))
    return low, start + half_width, high


@compile_kernel
def _draw_ticks(
    donor_ticks: Floats,
    low: Floats,
    mean: Floats,
    high: Floats,
    endpoints_only: Mask,
    step: float,
    origin: float,
    keep_roundness: bool,
    rng: np.random.Generator,
) -> Floats:
    """Draw replacements in ticks, as round as `donor_ticks` where the window allows."""
    replacements = np.empty(len(donor_ticks))
    for i in range(len(donor_ticks)):
        width, donor = high[i] - low[i], np.rint(donor_ticks[i])
        spacing = _find_round_spacing(donor, step, width) if keep_roundness and step else step
        for attempt in range(1, 1000):
            end = low[i] if rng.random() * width < high[i] - mean[i] else high[i]
            number = end if endpoints_only[i] else mean[i] + (end - mean[i]) * rng.random()
            if not step:
                break
            if endpoints_only[i]:
                number = np.rint(number)
                break
            # Stochastic rounding preserves the mean.
            number = origin + spacing * np.floor((number - origin) / spacing + rng.random())
            if number != donor and (spacing == step or low[i] <= number <= high[i]):
                break
            if attempt % _ATTEMPTS_PER_SPACING == 0:
                spacing = _find_round_spacing(donor, step, spacing / 2) if keep_roundness else step
        replacements[i] = number
    return replacements


@compile_kernel
def _find_round_spacing(ticks: float, step: float, max_spacing: float) -> float:
    """Return the largest of 5, 10, 50, 100 ... up to `max_spacing` that divides `ticks`.

    It must be a multiple of `step`. If there is none, the result is `step`.
    """
    best, candidate, factor = step, 5.0, 2.0
    while candidate <= max_spacing and ticks % candidate == 0:
        if candidate % step == 0:
            best = candidate
        candidate, factor = candidate * factor, 10 / factor
    return best

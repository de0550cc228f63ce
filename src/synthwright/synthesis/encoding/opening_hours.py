"""The parts of a day or a week in which a column has values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.unit_counts import count_units_per_code

SLOTS_PER_DAY = 96
MIN_EXPECTED_UNITS = 20  # With this many expected, under `MIN_UNITS` is not due to chance.
_EDGE_SLOTS = 4  # Units this near to an open slot belong to its opening hours.


@dataclass(frozen=True, repr=False, eq=False)
class OpeningHours:
    """A cycle of equal slots. A run of slots is closed if under `MIN_UNITS` units are in it."""

    slot_ticks: float
    is_slot_open: Mask

    @classmethod
    def from_ticks(
        cls, ticks: Floats, unit_ids: Ints | None, ticks_per_day: int, day_count: int
    ) -> OpeningHours:
        """Learn a cycle of `day_count` days from `ticks`, in which NaN is ignored."""
        slot_ticks = max(ticks_per_day // SLOTS_PER_DAY, 1)
        slot_count = day_count * ticks_per_day // slot_ticks
        is_observed = ~np.isnan(ticks)
        slots = (ticks[is_observed] // slot_ticks % slot_count).astype(np.int64)
        units = None if unit_ids is None else unit_ids[is_observed]
        unit_count = len(slots if units is None else pd.unique(units))
        counts = count_units_per_code(slots, slot_count, units)
        return cls(slot_ticks, _find_open_slots(counts, unit_count))

    def is_open(self, ticks: Floats) -> Mask:
        """Whether each of `ticks` is in an open slot. True for NaN."""
        slots = np.nan_to_num(ticks) // self.slot_ticks % len(self.is_slot_open)
        return np.asarray(self.is_slot_open[slots.astype(np.int64)] | np.isnan(ticks))

    def move_to_open(self, ticks: Floats) -> Floats:
        """Move each closed one of `ticks` by whole slots, into the nearest open slot."""
        closed = np.flatnonzero(~self.is_open(ticks))
        if not len(closed):
            return ticks
        slots = ticks[closed] // self.slot_ticks % len(self.is_slot_open)
        open_slots = np.flatnonzero(np.tile(self.is_slot_open, 3)) - len(self.is_slot_open)
        moved = ticks.copy()
        moved[closed] += (find_nearest(open_slots, slots) - slots) * self.slot_ticks
        return moved


def find_nearest(points: Floats | Ints, numbers: Floats) -> Floats:
    """The nearest of the sorted `points` to each of `numbers`, and the earlier one on a tie."""
    return np.asarray(points[np.searchsorted((points[:-1] + points[1:]) / 2, numbers)], np.float64)


def _find_open_slots(unit_counts: Ints, unit_count: int) -> Mask:
    """Close the longest sparse run of the cycle, and repeat while such runs are significant."""
    slot_count = len(unit_counts)
    counts, is_open = unit_counts.copy(), np.ones(slot_count, np.bool_)
    while True:
        cumulative = np.cumsum(np.concatenate([[0], counts, counts]))
        ends = np.searchsorted(cumulative, cumulative[:slot_count] + MIN_UNITS) - 1
        lengths = ends - np.arange(slot_count)
        start = int(lengths.argmax())
        if lengths[start] * unit_count < MIN_EXPECTED_UNITS * slot_count or not counts.any():
            return is_open
        run = np.arange(start, ends[start]) % slot_count
        closed = run
        for _ in range(2):  # Once from each end.
            while (occupied := np.flatnonzero(counts[closed[:_EDGE_SLOTS]])).size:
                closed = closed[occupied[-1] + 1 :]
            closed = closed[::-1]
        is_open[closed] = False
        counts[run] = MIN_UNITS

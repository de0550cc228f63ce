"""Dates that are modelled as an offset from another date, their anchor."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType
from synthwright.core.unit_counts import count_units
from synthwright.gold.relations.base import MIN_EVIDENCE
from synthwright.gold.relations.search import is_ignored
from synthwright.schemas.plan import Plan
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.methods.targets import get_numbers

MAX_ANCHORS = 4
MAX_SAMPLE_ROWS = 5000
MIN_ORDERED_FRACTION = 0.9
# The offset's spread relative to the date's own: if the date follows its anchor, and otherwise.
MAX_FOLLOWING_SPREAD, MAX_OTHER_SPREAD = 1.1, 0.7
MAX_COLLISION_RATIO = 2  # A date that repeats more often than this, against its offset, is fixed.


class DateLinks:
    """For each date column, the other dates from which its offset varies less than it does."""

    def __init__(
        self, columns: Mapping[str, EncodedColumn], units: Ints | None, plan: Plan
    ) -> None:
        names = [
            name
            for name, encoded in columns.items()
            if encoded.encoder.column.kind is ColumnType.DATE
            and not encoded.encoder.column.time_format.partial_patterns
        ]
        # For each (date, anchor): the relative spread and the median of the offset.
        self._links = {
            (name, anchor): link
            for name, anchor in permutations(names, 2)
            if name not in plan.keep
            and not is_ignored((name, anchor), plan)
            and (link := _measure_link(columns[name], columns[anchor], units))
        }

    def find_dependencies(self) -> dict[str, list[str]]:
        """Map each date to the anchors to visit first. Of mutual anchors, that is the earlier."""
        dependencies: dict[str, list[str]] = {}
        for (name, anchor), (_, median) in self._links.items():
            is_first = median < 0 or name in dependencies.get(anchor, ())
            if not (is_first and (anchor, name) in self._links):
                dependencies.setdefault(name, []).append(anchor)
        return dependencies

    def select_anchors(self, name: str, candidates: Sequence[str]) -> tuple[str, ...]:
        """Return the anchors of the column `name` among `candidates`, the closest first."""
        anchors = [anchor for anchor in candidates if (name, anchor) in self._links]
        return tuple(sorted(anchors, key=lambda anchor: self._links[name, anchor])[:MAX_ANCHORS])


def compute_origins(column: Column, anchors: Sequence[EncodedColumn]) -> Floats:
    """Return the first of `anchors` that each row has, on the scale of `column`, or else NaN."""
    origins = np.full(len(anchors[0].codes), np.nan)
    for anchor in anchors:
        numbers = column.to_numbers(anchor.encoder.column.from_numbers(get_numbers(anchor)))
        origins = np.where(np.isnan(origins), numbers, origins)
    return origins


def encode_offsets(
    name: str, target: EncodedColumn, anchors: Sequence[EncodedColumn], units: Ints | None
) -> EncodedColumn:
    """Encode `target` minus its origins as the column `name`, whose blank rows are not fitted."""
    offsets = get_numbers(target) - compute_origins(target.encoder.column, anchors)
    column = Column(name, ColumnType.NUMBER, required=True, decimals=0)
    return NumericEncoder(column, offsets, None, units).training


def _measure_link(
    target: EncodedColumn, anchor: EncodedColumn, units: Ints | None
) -> tuple[float, float] | None:
    """Return the offset's relative spread and its median, or None if `anchor` is of no use."""
    row_indices = np.flatnonzero(~np.isnan(get_numbers(target) + get_numbers(anchor)))
    if count_units(units, row_indices) < MIN_EVIDENCE:
        return None
    row_indices = row_indices[:: 1 + len(row_indices) // MAX_SAMPLE_ROWS]
    dates = get_numbers(target)[row_indices]
    offsets = dates - compute_origins(target.encoder.column, [anchor.take(row_indices)])
    date_spread, spread = (np.ptp(np.quantile(each, [0.05, 0.95])) for each in (dates, offsets))
    is_following = np.mean(offsets >= 0) >= MIN_ORDERED_FRACTION
    if spread >= (MAX_FOLLOWING_SPREAD if is_following else MAX_OTHER_SPREAD) * date_spread:
        return None
    if _count_collisions(dates) > MAX_COLLISION_RATIO * _count_collisions(offsets):
        return None
    return float(spread / date_spread), float(np.median(offsets))


def _count_collisions(numbers: Floats) -> int:
    """Count the ordered pairs of rows with equal `numbers`, each row with itself included."""
    return int(np.sum(np.unique(numbers, return_counts=True)[1] ** 2))

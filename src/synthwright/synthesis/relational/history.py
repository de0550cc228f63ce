"""The predictors that a record gets from the earlier records of its group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType
from synthwright.core.grouping import (
    NO_ROW,
    GroupIndex,
    build_integer_table,
    concat_columns,
    take_with_prefix,
)
from synthwright.core.table import Table
from synthwright.synthesis.relational.running_means import RunningMean

POSITION_COLUMN = "unit.position"
REMAINING_COLUMN = "unit.left"
MEAN_PREFIX = "mean"


@dataclass(frozen=True, repr=False, eq=False)
class GroupLayout:
    """Records are drawn in layers: all first records, all second records, and so on."""

    # By prefix: the related record's offset, as in `PANEL_OFFSETS`, and the columns taken from it.
    neighbours: Mapping[str, tuple[int, Sequence[str]]]
    size_column: str
    constant_columns: Sequence[str]  # Includes the size column.
    # Pointer columns: the count of earlier members with a spouse predicts another spouse.
    pointer_columns: Sequence[str] = ()
    running_means: Sequence[RunningMean] = ()


class History:
    """The records that each group has so far. A group is an index into `first_records`."""

    def __init__(self, layout: GroupLayout, first_records: Table) -> None:
        self._layout, self._constants = layout, first_records.select(layout.constant_columns)
        self._layers: list[tuple[Table, Ints]] = [(first_records, np.arange(len(first_records)))]
        self._totals = _compute_increments(layout, first_records)

    def __len__(self) -> int:
        return len(self._layers)

    def append(self, records: Table, group_indices: Ints) -> None:
        """Add one layer: the next record of each of the ascending `group_indices`."""
        self._layers.append((records, group_indices))
        self._totals[:, group_indices] += _compute_increments(self._layout, records)

    def build_context(self, group_indices: Ints) -> Table:
        """Return the predictors for the next record of `group_indices`, all in the last layer."""
        position, neighbours = len(self._layers), []
        for prefix, (offset, names) in self._layout.neighbours.items():
            exists = -position <= offset < position
            records, layer_groups = self._layers[offset if exists else 0]
            rows = np.searchsorted(layer_groups, group_indices)
            neighbours.append(
                take_with_prefix(
                    records.select(names), prefix, rows if exists else np.full_like(rows, NO_ROW)
                )
            )
        return _assemble_context(
            self._layout,
            self._constants.take(group_indices),
            np.full(len(group_indices), position),
            neighbours,
            self._totals[:, group_indices],
        )


def build_later_records(table: Table, groups: GroupIndex, layout: GroupLayout) -> Table:
    """Return all records of `table` but each group's first, with the context that `History` gives.

    They are in the order of the layers.
    """
    rows = np.argsort(groups.positions, kind="stable")[len(groups.sizes) :]
    totals = _compute_increments(layout, table)
    for layer in np.split(rows, np.flatnonzero(np.diff(groups.positions[rows])) + 1):
        totals[:, layer] += totals[:, layer - 1]
    neighbours = [
        take_with_prefix(table.select(names), prefix, groups.find_neighbors(offset)[rows])
        for prefix, (offset, names) in layout.neighbours.items()
    ]
    positions = groups.positions[rows]
    constants = table.select(layout.constant_columns).take(rows - positions)
    context = _assemble_context(layout, constants, positions, neighbours, totals[:, rows - 1])
    return concat_columns([context, table.take(rows)])


def _compute_increments(layout: GroupLayout, records: Table) -> Floats:
    """One row for each pointer's count, then two for each running mean: its sum and its count."""
    rows = [records.frame[name].notna().to_numpy() for name in layout.pointer_columns]
    for mean in layout.running_means:
        deviations = mean.compute_deviations(records)
        rows += [np.nan_to_num(deviations), ~np.isnan(deviations)]
    return np.array(rows, np.float64).reshape(len(rows), len(records))


def _assemble_context(
    layout: GroupLayout,
    constants: Table,
    positions: Ints,
    neighbours: Sequence[Table],
    totals: Floats,
) -> Table:
    """`totals` are the sums of `_compute_increments` over each group's earlier records."""
    pointer_counts, mean_totals = np.split(totals, [len(layout.pointer_columns)])
    counters = {
        POSITION_COLUMN: positions,
        REMAINING_COLUMN: constants.get_numbers(layout.size_column) - positions,
        **{f"so_far.{n}": c for n, c in zip(layout.pointer_columns, pointer_counts, strict=True)},
    }
    means = {
        f"{MEAN_PREFIX}.{mean.feature.name}": mean.compute_means(sums, counts)
        for mean, sums, counts in zip(
            layout.running_means, mean_totals[::2], mean_totals[1::2], strict=True
        )
    }
    return concat_columns(
        [constants, build_integer_table(counters), *neighbours, build_number_table(means)]
    )


def build_number_table(columns: Mapping[str, Floats]) -> Table:
    """A table with a column of full precision for each entry of `columns`."""
    return Table(tuple(Column(name, ColumnType.NUMBER) for name in columns), pd.DataFrame(columns))

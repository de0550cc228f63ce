"""Tables whose rows come in groups, such as the members of households."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.table import Table

NO_ROW = -1


@dataclass(frozen=True, repr=False, eq=False)
class GroupIndex:
    """Each group's rows lie together."""

    sizes: Ints

    @classmethod
    def from_table(cls, table: Table) -> GroupIndex:
        assert table.units is not None
        changes = np.flatnonzero(table.units[1:] != table.units[:-1]) + 1
        return cls(np.diff(changes, prepend=0, append=len(table)) if len(table) else changes)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def group_ids(self) -> Ints:
        """Each row's group."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def positions(self) -> Ints:
        """Each row's index in its group, from 0."""
        return np.asarray(np.arange(len(self.group_ids)) - self.starts[self.group_ids])

    def find_neighbors(self, offset: int) -> Ints:
        """Each row's earlier row at position `offset` of its group; a negative one is relative."""
        target_positions = (
            self.positions + offset if offset < 0 else np.full_like(self.positions, offset)
        )
        exists = (target_positions >= 0) & (target_positions < self.positions)
        return np.where(exists, self.starts[self.group_ids] + target_positions, NO_ROW)

    def resolve_pointers(self, numbers: Floats) -> Ints:
        """The rows that members' numbers, counted from 1 in each group, refer to."""
        is_in_range = (numbers >= 1) & (numbers <= self.sizes[self.group_ids])
        row_indices = (
            self.starts[self.group_ids] + np.where(is_in_range, numbers, 1).astype(np.int64) - 1
        )
        return np.where(is_in_range, row_indices, NO_ROW)

    def broadcast_any(self, row_mask: Mask) -> Mask:
        """The rows of each group in which some row is marked."""
        return np.asarray(
            np.bincount(self.group_ids, row_mask, len(self.sizes))[self.group_ids] > 0
        )

    def compare_with_first(self, table: Table, name: str) -> Mask:
        values = table.frame[name].array
        parts = [values.codes if isinstance(values, pd.Categorical) else table.get_numbers(name)]
        parts += [table.missing[name].codes] if name in table.missing else []
        first = self.starts[self.group_ids]
        differs = [
            (part != part[first]) & ~(np.isnan(part) & np.isnan(part[first])) for part in parts
        ]
        return np.asarray(np.logical_or.reduce(differs))

    def find_constant_columns(self, table: Table) -> list[str]:
        return [name for name in table.names if not self.compare_with_first(table, name).any()]


def take_with_prefix(table: Table, prefix: str, row_indices: Ints) -> Table:
    """Other rows' values under names such as `head.age`, and blank where there is `NO_ROW`."""
    overrides = {"role": Role.OTHER, "required": False}
    return Table(
        tuple(replace(c, name=f"{prefix}.{c.name}", **overrides) for c in table.columns),  # type: ignore[arg-type]
        pd.DataFrame(
            {
                f"{prefix}.{n}": v.array.take(row_indices, allow_fill=True)
                for n, v in table.frame.items()
            },
            index=range(len(row_indices)),
        ),
        {
            f"{prefix}.{n}": codes.take(row_indices, allow_fill=True)
            for n, codes in table.missing.items()
        },
    )


def concat_columns(tables: Sequence[Table]) -> Table:
    """The tables' columns side by side. A later column replaces an earlier one of its name."""
    columns = {column.name: (column, table) for table in tables for column in table.columns}
    frames = [table.frame for table in tables if table.columns]
    if frames and [name for frame in frames for name in frame.columns.tolist()] == list(columns):
        frame = pd.concat(frames, axis=1)  # Several times faster for the small tables of a layer.
    else:
        values = {name: table.frame[name] for name, (_, table) in columns.items()}
        frame = pd.DataFrame(values, index=range(len(tables[0])), copy=False)
    return Table(
        tuple(column for column, _ in columns.values()),
        frame,
        {name: t.missing[name] for name, (_, t) in columns.items() if name in t.missing},
        tables[0].units,
    )


def build_integer_table(columns: Mapping[str, Ints | Floats], label: str | None = None) -> Table:
    """A table with an integer column, labelled `label`, for each entry of `columns`."""
    return Table(
        tuple(Column(name, ColumnType.NUMBER, label=label, decimals=0) for name in columns),
        pd.DataFrame({name: values.astype(np.float64) for name, values in columns.items()}),
    )


def replace_numbers(table: Table, name: str, numbers: Floats) -> Table:
    """`table` with column `name` set to `numbers`, which are on the scale of `to_numbers`."""
    frame = table.frame.assign(**{name: table.get_column(name).from_numbers(numbers)})
    return replace(table, frame=frame)

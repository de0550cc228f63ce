"""Rows together with the description of their columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.spill import CHUNK_ROWS, release_pages, spill_array


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """`frame` has a plain range index, and the dtype that each column's `ColumnType` names.

    A number or date that is missing for a stated reason is blank in `frame`, so that arithmetic
    never meets a -8; its code is in `missing`, which has entries for such columns only.
    `units` says which person or household each row belongs to; None means one row each.
    """

    columns: tuple[Column, ...]
    frame: pd.DataFrame
    missing: Mapping[str, pd.Categorical] = field(default_factory=dict)
    units: Ints | None = None

    def __repr__(self) -> str:
        return f"Table({len(self.columns)} columns)"

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def _by_name(self) -> Mapping[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_name)

    def get_column(self, name: str) -> Column:
        return self._by_name[name]

    def get_names_with_role(self, role: Role) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.role is role)

    def get_numbers(self, name: str) -> Floats:
        return self.get_column(name).to_numbers(self.frame[name])

    def get_weights(self) -> Floats | None:
        """The survey weights, a missing one counting as zero."""
        names = self.get_names_with_role(Role.WEIGHT)
        return np.nan_to_num(self.get_numbers(names[0])) if names else None

    def get_weights_or_ones(self) -> Floats:
        weights = self.get_weights()
        return np.ones(len(self)) if weights is None else weights

    def take(self, row_selection: Ints | Mask | slice) -> Table:
        """The rows that `row_selection` indexes. A large result is spilled, column by column."""
        indices = _to_indices(row_selection, len(self))
        arrays = {name: _take_values(values, indices) for name, values in self.frame.items()}
        return replace(
            self,
            frame=pd.DataFrame(arrays, index=range(len(indices)), copy=False),
            missing={name: spill_values(codes[indices]) for name, codes in self.missing.items()},
            units=None if self.units is None else spill_array(self.units[indices]),
        )

    def view_rows(self, rows: slice) -> Table:
        """The consecutive `rows`, which share their memory with this table."""
        return replace(
            self,
            frame=self.frame.iloc[rows].reset_index(drop=True),
            missing={name: codes[rows] for name, codes in self.missing.items()},
            units=None if self.units is None else self.units[rows],
        )

    def select(self, names: Iterable[str]) -> Table:
        selected_names = list(names)
        positions = list(map(self.frame.columns.get_loc, selected_names))  # Faster than by label.
        return replace(
            self,
            columns=tuple(self.get_column(name) for name in selected_names),
            frame=self.frame.take(positions, axis=1),
            missing={name: self.missing[name] for name in selected_names if name in self.missing},
        )


def spill_values[Values: (np.ndarray, pd.Categorical)](values: Values) -> Values:
    """Apply `spill_array` to the array behind the column `values`."""
    if isinstance(values, np.ndarray):
        return spill_array(values)
    codes = values.codes
    if (spilled := spill_array(codes)) is codes:
        return values
    return pd.Categorical.from_codes(spilled, dtype=values.dtype, validate=False)


def _to_indices(row_selection: Ints | Mask | slice, row_count: int) -> Ints:
    if isinstance(row_selection, slice):
        return np.arange(*row_selection.indices(row_count))
    rows = np.asarray(row_selection)
    if rows.dtype == np.bool_:
        assert len(rows) == row_count
        return np.flatnonzero(rows)
    return rows.astype(np.intp, copy=False)


def _take_values(values: pd.Series, indices: Ints) -> np.ndarray | pd.Categorical:
    is_category = isinstance(values.dtype, pd.CategoricalDtype)
    taken = spill_values((values.array if is_category else values.to_numpy())[indices])
    if len(values) > CHUNK_ROWS:  # A few scattered rows map every page of a spilled column.
        release_pages()
    return taken


def concat_rows(tables: Sequence[Table]) -> Table:
    """The rows of tables with the same columns, end to end. Their categories may differ."""
    first = tables[0]
    arrays = {
        column.name: _concat_categoricals([table.frame[column.name].array for table in tables])
        if column.kind is ColumnType.CATEGORY
        else spill_array(np.concatenate([table.frame[column.name].to_numpy() for table in tables]))
        for column in first.columns
    }
    missing = {
        name: _concat_categoricals(
            [table.missing.get(name, _build_blank_categorical(len(table))) for table in tables]
        )
        for name in first.names
        if any(name in table.missing for table in tables)
    }
    units = [table.units for table in tables if table.units is not None]
    return Table(
        first.columns,
        pd.DataFrame(arrays, index=range(sum(map(len, tables))), copy=False),
        missing,
        spill_array(np.concatenate(units)) if len(units) == len(tables) else None,
    )


def encode_levels(table: Table, name: str, levels: Sequence[str]) -> Ints:
    """Each row's index in `levels`; one past the end for a blank or any other category."""
    values = table.frame[name].array
    level_indices = np.append(pd.Index(levels, dtype="str").get_indexer(values.categories), -1)
    return np.asarray(np.where(level_indices < 0, len(levels), level_indices)[values.codes])


def _build_blank_categorical(length: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.full(length, -1), pd.Index([], dtype="str"))


def _concat_categoricals(parts: Sequence[pd.Categorical]) -> pd.Categorical:
    # An empty set of categories has no string dtype of its own.
    as_text = [part.rename_categories(part.categories.astype("str")) for part in parts]
    return spill_values(union_categoricals(as_text, ignore_order=True))

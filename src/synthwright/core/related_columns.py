"""Columns that a table reads from related tables: a parent's value, or an aggregate of children."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.dataset import Dataset, DatasetSchema, ForeignKey
from synthwright.core.grouping import NO_ROW, concat_columns, take_with_prefix
from synthwright.core.table import Table

KeyPath = tuple[ForeignKey, ...]  # Each key belongs to the parent of the previous one.
AggregateFunction = Literal["count", "sum", "mean", "min", "max", "first"]
_INTEGER_COLUMN = Column("integer", ColumnType.NUMBER, decimals=0)


@dataclass(frozen=True)
class StoredColumn:
    name: str


@dataclass(frozen=True)
class RowIndex:
    """Each row's index, as a number or as a category."""

    kind: ColumnType = ColumnType.NUMBER


@dataclass(frozen=True)
class AncestorColumn:
    """`source` in the row at the end of `path`; blank where a key of `path` is blank."""

    path: KeyPath
    source: RelatedColumn


@dataclass(frozen=True, repr=False)
class ChildAggregate:
    """`function` of `source` over the rows that refer to each row through `key`.

    `count` without a `source` counts the rows, and with one those that have `level`.
    """

    key: ForeignKey
    function: AggregateFunction
    source: RelatedColumn | None = None
    level: str | None = None


type RelatedColumn = StoredColumn | RowIndex | AncestorColumn | ChildAggregate


def list_key_paths(schema: DatasetSchema, keys: Iterable[ForeignKey]) -> list[KeyPath]:
    """Return every path of foreign keys that starts with one of `keys`, the shortest first."""
    paths: list[KeyPath] = [(key,) for key in keys]
    for path in paths:
        paths += [(*path, key) for key in schema[path[-1].parent].foreign_keys]
    return paths


def follow_key_path(dataset: Dataset, path: KeyPath) -> Ints:
    """Return the index of each row's ancestor at the end of `path`, or `NO_ROW`."""
    row_indices = dataset.parent_rows[path[0]]
    for key in path[1:]:
        row_indices = np.append(dataset.parent_rows[key], NO_ROW)[row_indices]
    return row_indices


def list_required_keys(column: RelatedColumn | None) -> Iterator[ForeignKey]:
    """Yield the foreign keys that `column` is read through."""
    if isinstance(column, AncestorColumn | ChildAggregate):
        yield from column.path if isinstance(column, AncestorColumn) else [column.key]
        yield from list_required_keys(column.source)


def compute_related_columns(
    dataset: Dataset, table_name: str, columns: Mapping[str, RelatedColumn]
) -> Table:
    """Return `columns` under their names, for each row of the table `table_name`."""
    evaluator = _Evaluator(dataset)
    parts = [_rename(evaluator.evaluate(table_name, each), name) for name, each in columns.items()]
    return concat_columns([dataset.tables[table_name].select(()), *parts])


def build_category_table(name: str, codes: Ints, levels: Sequence[str]) -> Table:
    """Return a table of one category, whose `codes` index `levels`. `NO_ROW` is blank."""
    values = pd.Categorical.from_codes(codes, pd.Index(levels, dtype="str"))
    return Table((Column(name, ColumnType.CATEGORY),), pd.DataFrame({name: values}))


class _Evaluator:
    """Evaluates each column to a table of one column, and caches the results."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._cache: dict[tuple[str, RelatedColumn], Table] = {}

    def evaluate(self, table_name: str, column: RelatedColumn) -> Table:
        if (table_name, column) not in self._cache:
            self._cache[table_name, column] = self._compute(table_name, column)
        return self._cache[table_name, column]

    def _compute(self, table_name: str, column: RelatedColumn) -> Table:
        table = self._dataset.tables[table_name]
        match column:
            case StoredColumn(name):
                return table.select([name])
            case RowIndex(ColumnType.NUMBER):
                return _build_table(_INTEGER_COLUMN, np.arange(len(table)))
            case RowIndex():
                row_indices = np.arange(len(table))
                return build_category_table("row", row_indices, row_indices.astype(str).tolist())
            case AncestorColumn(path, source):
                values = self.evaluate(path[-1].parent, source)
                return take_with_prefix(values, "parent", follow_key_path(self._dataset, path))
            case ChildAggregate():
                return self._aggregate(column, len(table))

    def _aggregate(self, aggregate: ChildAggregate, parent_count: int) -> Table:
        parent_rows = self._dataset.parent_rows[aggregate.key]
        child_rows = np.flatnonzero(parent_rows != NO_ROW)
        if aggregate.source is None:
            return _build_table(_INTEGER_COLUMN, self._dataset.count_children(aggregate.key))
        values = self.evaluate(aggregate.key.table, aggregate.source)
        (column,) = values.columns
        if aggregate.function == "first":
            first_rows = np.full(parent_count, NO_ROW)
            first_rows[parent_rows[child_rows[::-1]]] = child_rows[::-1]
            return take_with_prefix(values, "child", first_rows)
        if aggregate.function == "count":
            has_level = (values.frame[column.name] == aggregate.level).to_numpy()[child_rows]
            counts = np.bincount(parent_rows[child_rows], has_level, parent_count)
            return _build_table(_INTEGER_COLUMN, counts)
        groups = pd.Series(values.get_numbers(column.name)[child_rows]).groupby(
            parent_rows[child_rows]
        )
        numbers = groups.agg(aggregate.function).reindex(range(parent_count)).to_numpy()
        decimals = None if aggregate.function == "mean" else column.decimals
        if aggregate.function == "sum":
            numbers = np.nan_to_num(numbers if decimals is None else numbers.round(decimals))
        result_column = Column(
            "aggregate", column.kind, decimals=decimals, resolution=column.resolution
        )
        return _build_table(result_column, numbers)


def _build_table(column: Column, numbers: Floats | Ints) -> Table:
    return Table((column,), column.from_numbers(numbers.astype(np.float64)).to_frame(column.name))


def _rename(table: Table, name: str) -> Table:
    (column,) = table.columns
    return Table(
        (replace(column, name=name, role=Role.OTHER),),
        table.frame.set_axis([name], axis=1),
        {name: table.missing[column.name]} if table.missing else {},
    )

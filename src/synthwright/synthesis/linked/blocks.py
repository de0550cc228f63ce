"""Blocks: the parent rows that a foreign key may refer to, given the row's other keys."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import NO_ROW
from synthwright.core.related_columns import (
    KeyPath,
    RelatedColumn,
    RowIndex,
    StoredColumn,
    compute_related_columns,
    list_key_paths,
)
from synthwright.core.table import Table
from synthwright.gold.linked_rules import prepend_path
from synthwright.synthesis.linked.context import list_stored_columns


@dataclass(frozen=True, repr=False, eq=False)
class Blocks:
    """A child row may refer to the parent rows with its block id."""

    child_ids: Ints
    parent_ids: Ints

    @property
    def block_count(self) -> int:
        return int(max(self.child_ids.max(initial=0), self.parent_ids.max(initial=0))) + 1

    def refine(self, child_values: Table, parent_values: Table) -> Blocks:
        """Return the blocks whose rows also agree in each pair of columns of the two tables."""
        ids = np.append(self.child_ids, self.parent_ids)
        for hashes in zip(_hash_columns(child_values), _hash_columns(parent_values), strict=True):
            codes, values = pd.factorize(np.concatenate(hashes))
            ids = pd.factorize(ids * len(values) + codes)[0]
        return Blocks(ids[: len(self.child_ids)], ids[len(self.child_ids) :])

    def sum_parent_weights(self, weights: Floats | None = None) -> Floats:
        """Return, for each child row, the total of `weights` over its block; else the row count."""
        return np.asarray(np.bincount(self.parent_ids, weights, self.block_count)[self.child_ids])

    def select_parents(self, child_rows: Ints, weights: Floats, quantiles: Floats) -> Ints:
        """Return the parent at each of `quantiles` of `weights`, in the blocks of `child_rows`.

        A block with no weight is uniform, and one with no parent gives `NO_ROW`.
        """
        totals = np.bincount(self.parent_ids, weights, self.block_count)
        weights = np.where(totals[self.parent_ids] > 0, weights, 1)
        order = np.flatnonzero(weights > 0)
        order = order[np.argsort(self.parent_ids[order], kind="stable")]
        cumulative = np.append(0, np.cumsum(weights[order]))
        starts, ends = (
            np.searchsorted(self.parent_ids[order], self.child_ids[child_rows], side)
            for side in ("left", "right")
        )
        points = cumulative[starts] + quantiles * (cumulative[ends] - cumulative[starts])
        positions = np.clip(np.searchsorted(cumulative, points, "right") - 1, starts, ends - 1)
        return np.where(ends > starts, np.append(order, NO_ROW)[positions], NO_ROW)


@dataclass(frozen=True, eq=False)
class PathAgreement:
    """Columns that a row reaches both through its earlier keys and through `key`, and are equal."""

    key: ForeignKey
    child_columns: tuple[RelatedColumn, ...]
    parent_columns: tuple[RelatedColumn, ...]

    def compute_blocks(self, dataset: Dataset) -> Blocks:
        """Number the combinations of the columns in the child and parent rows of `dataset`."""
        child_name, parent_name = self.key.table, self.key.parent
        blocks = Blocks(
            *(np.zeros(len(dataset.tables[n]), np.int64) for n in (child_name, parent_name))
        )
        return blocks.refine(
            _compute_columns(dataset, child_name, self.child_columns),
            _compute_columns(dataset, parent_name, self.parent_columns),
        )


def find_path_agreement(
    training: Dataset, key: ForeignKey, earlier_keys: Sequence[ForeignKey]
) -> PathAgreement:
    """Find the ancestors and labels on which `key` agrees with `earlier_keys` in every row.

    Two columns are compared if both are key parts, or if they are categories of the same name.
    """
    schema = training.schema
    parent_paths = [(), *list_key_paths(schema, schema[key.parent].foreign_keys)]
    child_side = _list_comparable_columns(training, key.table, list_key_paths(schema, earlier_keys))
    parent_side = _list_comparable_columns(training, key.parent, parent_paths)
    is_linked = training.parent_rows[key] != NO_ROW
    parent_rows = training.parent_rows[key][is_linked]
    child_hashes = dict(
        zip(
            child_side,
            _hash_columns(_compute_columns(training, key.table, child_side)),
            strict=True,
        )
    )
    parent_hashes = dict(
        zip(
            parent_side,
            _hash_columns(_compute_columns(training, key.parent, parent_side)),
            strict=True,
        )
    )
    pairs = [
        (child_column, parent_column)
        for child_column, parent_column in product(child_side, parent_side)
        if child_side[child_column] & parent_side[parent_column]
        and np.array_equal(
            child_hashes[child_column][is_linked], parent_hashes[parent_column][parent_rows]
        )
    ]
    return PathAgreement(key, tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs))


def _list_comparable_columns(
    training: Dataset, table_name: str, paths: Iterable[KeyPath]
) -> dict[RelatedColumn, set[tuple[str, ...]]]:
    """Map each column at the end of `paths` to its tags. Columns with a common tag are compared."""
    schema = training.schema
    key_parts = {
        schema.find_key_origin(table.name, part)
        for table in schema.tables
        for part in (*table.primary_key, *(p for key in table.foreign_keys for p in key.columns))
    }
    columns: dict[RelatedColumn, set[tuple[str, ...]]] = {}
    for path in paths:
        name = path[-1].parent if path else table_name
        columns[prepend_path(path, RowIndex())] = {("row", name)}
        for column in list_stored_columns(training, name):
            tags: set[tuple[str, ...]] = {("key",)} if (name, column) in key_parts else set()
            if training.tables[name].get_column(column).kind is ColumnType.CATEGORY:
                tags.add(("label", column))
            if tags:
                columns[prepend_path(path, StoredColumn(column))] = tags
    return columns


def _compute_columns(dataset: Dataset, name: str, columns: Iterable[RelatedColumn]) -> Table:
    return compute_related_columns(dataset, name, {str(i): each for i, each in enumerate(columns)})


def _hash_columns(table: Table) -> list[Ints]:
    return [pd.util.hash_pandas_object(table.frame[n], index=False).to_numpy() for n in table.names]

"""Flat tables that are derived from related tables, so that the one-table metrics apply."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.clusters import MIN_CLUSTERS
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.dataset import Dataset, qualify_name
from synthwright.core.grouping import NO_ROW, concat_columns, take_with_prefix
from synthwright.core.table import Table
from synthwright.evaluation.weighted_statistics import compute_group_means

COUNT = "count"
_MAX_SHARE_LEVELS = 3
_MAX_PROFILE_ROWS, _PROFILE_COLUMNS_PER_TABLE = 4, 16
_DECIMALS = 6  # Of an aggregate, so that it does not depend on the order of summation.


def build_number_table(columns: Mapping[str, Floats], row_count: int) -> Table:
    """A table of `row_count` rows, with a number for each entry of `columns`."""
    frame = pd.DataFrame(dict(columns), index=range(row_count), dtype=np.float64)
    return Table(tuple(Column(name, ColumnType.NUMBER) for name in columns), frame)


def _take_with_roles(table: Table, prefix: str, rows: Ints) -> Table:
    """Like `take_with_prefix`, but quasi-identifiers and sensitive columns keep their roles."""
    table = table.select(c.name for c in table.columns if c.role is not Role.WEIGHT)
    taken = take_with_prefix(table, prefix, rows)
    pairs = zip(taken.columns, table.columns, strict=True)
    return replace(taken, columns=tuple(replace(new, role=old.role) for new, old in pairs))


def list_value_columns(dataset: Dataset, name: str) -> list[str]:
    """The columns of table `name`, except weights and those that repeat a private parent's key."""
    schema = dataset.schema[name]
    owner = dataset.schema.get_owner_key(name)
    parent_names = dataset.tables[owner.parent].names if owner else ()
    repeated_names = set(owner.columns) & set(parent_names) if owner else set()
    return [
        column.name
        for column in dataset.tables[name].columns
        if column.role is not Role.WEIGHT
        and not (column.name in repeated_names and column.name in schema.key_columns)
    ]


def list_cluster_ids(dataset: Dataset, name: str) -> tuple[str, ...]:
    """The foreign keys, outermost first, to the shared private tables that cluster table `name`.

    They are the longest chain of owners above it, such as schools and then classes.
    """
    schema, ancestors = dataset.schema, dataset.find_ancestor_rows(name)
    chains: list[list[str]] = [[]]
    for prefix, (parent, _) in ancestors.items():
        if parent in schema.private_names and parent not in schema.partitioned_names:
            chain = [prefix]
            while (key := schema.get_owner_key(parent)) is not None:
                chain, parent = [key.name, *chain], key.parent
            chains.append(chain)
    return tuple(
        prefix
        for prefix in max(chains, key=len)
        if len(dataset.tables[ancestors[prefix][0]]) >= MIN_CLUSTERS
    )


def add_parent_ids(table: Table, dataset: Dataset, name: str, id_names: Collection[str]) -> Table:
    """Add to `table`, which has the rows of table `name`, an id for each of its ancestors.

    Each of `id_names` is the name of a foreign key, or the one column of that key.
    """
    ancestors = dataset.find_ancestor_rows(name)
    prefixes = {
        alias: key.name
        for key in dataset.schema.foreign_keys
        if key.name in ancestors
        for alias in (key.name, *(key.columns if len(key.columns) == 1 else ()))
    }
    ids = {
        alias: _generate_ids(dataset, *ancestors[prefixes[alias]])
        for alias in id_names
        if alias in prefixes and alias not in table.names
    }
    return concat_columns([table, build_number_table(ids, len(table))]) if ids else table


def _generate_ids(dataset: Dataset, name: str, rows: Ints) -> Floats:
    """An id for each of `rows` of table `name`, which differs between partitions by its unit."""
    table = dataset.tables[name]
    ids = np.arange(len(table), dtype=float)
    if name in dataset.schema.partitioned_names and table.units is not None:
        ids += pd.util.hash_array(table.units) >> 12  # So that a float holds the sum exactly.
    return np.asarray(np.append(ids, np.nan)[rows])


def join_ancestors(dataset: Dataset, name: str) -> Table:
    """The table `name`, with the columns of its ancestors other than their keys."""
    joined = []
    for prefix, (parent, rows) in dataset.find_ancestor_rows(name).items():
        table, key_names = dataset.tables[parent], dataset.schema[parent].key_columns
        is_public = dataset.schema[parent].is_public
        # A private parent's public key is new, unless the table `name` has it too.
        omitted = set(key_names) & set(table.names if is_public else dataset.tables[name].names)
        names = [n for n in table.names if n not in omitted or n == dataset.schema[parent].time]
        joined.append(_take_with_roles(table.select(names), prefix, rows))
    return concat_columns([dataset.tables[name], *joined])


def find_descendants(dataset: Dataset, name: str) -> Iterator[tuple[str, Ints]]:
    """Each private table below table `name`, with the row of `name` for each of its rows."""
    for child in dataset.schema.private_names:
        for parent, rows in dataset.find_ancestor_rows(child).values():
            if parent == name:
                yield child, rows
                break


def _count_rows(parent_rows: Ints, parent_count: int) -> Floats:
    return np.bincount(parent_rows[parent_rows != NO_ROW], minlength=parent_count).astype(float)


class DatasetSummarizer:
    """Summarizes the rows below a parent, with the same columns for any version of `real`."""

    def __init__(self, real: Dataset) -> None:
        self._real = real

    def _list_columns(self, dataset: Dataset, name: str) -> list[str]:
        if name not in self._real.tables:
            return []
        return [n for n in list_value_columns(self._real, name) if n in dataset.tables[name].names]

    def _get_max_children(self, name: str, child: str) -> int:
        rows = dict(find_descendants(self._real, name)).get(child, np.empty(0, np.int64))
        return int(_count_rows(rows, 1).max())

    def aggregate_descendants(self, dataset: Dataset, name: str) -> Table:
        """The table `name`, with each lower table's row count and a summary of its columns.

        A number has its mean, standard deviation and share of blanks. A category has the shares of
        its commonest levels, which are named by rank so that no name contains a value.
        """
        table, columns = dataset.tables[name], {}
        for child, rows in find_descendants(dataset, name):
            columns[qualify_name(child, COUNT)] = _count_rows(rows, len(table))
            has_siblings = self._get_max_children(name, child) > 1
            for column_name in self._list_columns(dataset, child):
                prefix = qualify_name(child, column_name)
                for suffix, values in self._list_row_values(dataset, child, column_name):
                    means = compute_group_means(values, rows, len(table))
                    columns[f"{prefix}.{suffix}"] = means.round(_DECIMALS)
                    if suffix == "mean" and has_siblings:
                        squares = (values - np.append(means, np.nan)[rows]) ** 2
                        deviations = np.sqrt(compute_group_means(squares, rows, len(table)))
                        columns[f"{prefix}.sd"] = deviations.round(_DECIMALS)
        return concat_columns([table, build_number_table(columns, len(table))])

    def _list_row_values(
        self, dataset: Dataset, name: str, column_name: str
    ) -> Iterator[tuple[str, Floats]]:
        table, real_values = dataset.tables[name], self._real.tables[name].frame[column_name]
        if table.get_column(column_name).kind is ColumnType.CATEGORY:
            counts = real_values.value_counts()
            for rank, level in enumerate(counts.index[: min(_MAX_SHARE_LEVELS, len(counts))], 1):
                if rank < len(counts) or real_values.hasnans:  # Else the other shares determine it.
                    yield f"share{rank}", np.asarray(table.frame[column_name] == level, float)
            return
        yield "mean", table.get_numbers(column_name)
        if real_values.hasnans:
            yield "blank", np.asarray(table.frame[column_name].isna(), float)

    def build_profiles(
        self, dataset: Dataset, kept_names: Collection[str] = ()
    ) -> tuple[Table, dict[str, str]]:
        """One row for each row of the unit table, with its first rows in every lower table.

        Rows are ordered by time and then by value, so the profile depends neither on keys nor on
        the order of the file. Columns in `kept_names` order them first. Also returns the source of
        each column: a name of the form `table.column`, or the table's name for a row count.
        """
        name = dataset.schema.unit_table
        unit_table = dataset.tables[name]
        parts, sources = [unit_table], {n: qualify_name(name, n) for n in unit_table.names}
        for child, parent_rows in find_descendants(dataset, name):
            table = dataset.tables[child].select(self._list_columns(dataset, child))
            counts = _count_rows(parent_rows, len(unit_table))
            parts.append(build_number_table({qualify_name(child, COUNT): counts}, len(counts)))
            sources[qualify_name(child, COUNT)] = child
            sort_names = sorted(
                table.names,
                key=lambda n: (
                    qualify_name(child, n) not in kept_names,
                    n != dataset.schema[child].time,
                    table.get_column(n).kind is not ColumnType.CATEGORY,
                ),
            )
            order = np.lexsort([*(_get_sort_key(table, n) for n in sort_names[::-1]), parent_rows])
            starts = np.searchsorted(parent_rows[order], np.arange(len(unit_table)))
            for position in range(self._count_profile_rows(child)):
                rows = np.append(order, NO_ROW)[np.where(counts > position, starts + position, -1)]
                parts.append(_take_with_roles(table, f"{child}{position + 1}", rows))
                names = (qualify_name(child, n) for n in table.names)
                sources |= dict(zip(parts[-1].names, names, strict=True))
        return concat_columns(parts), sources

    def _count_profile_rows(self, child: str) -> int:
        column_count = len(self._list_columns(self._real, child))
        limit = np.clip(_PROFILE_COLUMNS_PER_TABLE // max(column_count, 1), 1, _MAX_PROFILE_ROWS)
        return int(min(limit, self._get_max_children(self._real.schema.unit_table, child)))


def _get_sort_key(table: Table, name: str) -> Floats:
    if table.get_column(name).kind is not ColumnType.CATEGORY:
        return table.get_numbers(name)
    values = table.frame[name].array
    ranks = np.argsort(np.argsort(np.asarray(values.categories, object)))
    return np.asarray(np.append(ranks, -1)[values.codes], float)

"""Related tables: their keys, the links between their rows, and the privacy unit.

A `Dataset` holds no confidential key value. A link is the index of the parent row, and the key
columns of a release are generated from those indices.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import Column
from synthwright.core.grouping import NO_ROW, concat_columns, take_with_prefix
from synthwright.core.key_format import KeyFormat
from synthwright.core.table import Table, concat_rows


@dataclass(frozen=True)
class ForeignKey:
    """`columns` of `table` hold the primary key of `parent`, part for part.

    A part such as `assessments.course` is a column of the row that another foreign key of `table`,
    here the one named `assessments`, refers to.
    """

    table: str
    name: str  # Prefixes the parent's columns in rules. Unique within `table`.
    columns: tuple[str, ...]
    parent: str
    is_optional: bool = False  # Whether a row may have no parent, which is `NO_ROW`.


@dataclass(frozen=True)
class TableSchema:
    name: str
    primary_key: tuple[str, ...] = ()
    foreign_keys: tuple[ForeignKey, ...] = ()
    is_public: bool = False  # Released unchanged.
    is_implicit: bool = False  # It has no file and no column: its rows are its children's keys.
    time: str | None = None  # The column that orders the rows of one parent.
    # Step 1 fills in the rest: the input's columns in order, with the keys that `Table` omits,
    column_order: tuple[str, ...] = ()
    # and the format of each part of the primary key that is generated.
    key_formats: Mapping[str, KeyFormat] = field(default_factory=dict)

    def get_foreign_key(self, name: str) -> ForeignKey:
        return next(key for key in self.foreign_keys if key.name == name)

    def split_key_part(self, part: str) -> tuple[ForeignKey | None, str]:
        """The foreign key through which `part` is read, or None for an own column, and the name."""
        prefix, _, name = part.partition(".")
        key = next((key for key in self.foreign_keys if name and key.name == prefix), None)
        return key, name if key else part

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The table's own columns that are part of its primary key or of a foreign key."""
        parts = (*self.primary_key, *(part for key in self.foreign_keys for part in key.columns))
        return tuple(dict.fromkeys(p for p in parts if self.split_key_part(p)[0] is None))


@dataclass(frozen=True)
class DatasetSchema:
    """The structure of related tables. It holds names only."""

    tables: tuple[TableSchema, ...]  # Parents precede their children.
    unit_table: str  # Each of its rows is a privacy unit.

    @classmethod
    def from_unordered(cls, tables: Iterable[TableSchema], unit_table: str) -> DatasetSchema:
        """Sort `tables` topologically. Raises `graphlib.CycleError` if the keys form a cycle."""
        by_name = {table.name: table for table in tables}
        graph = {name: [key.parent for key in t.foreign_keys] for name, t in by_name.items()}
        return cls(tuple(by_name[n] for n in TopologicalSorter(graph).static_order()), unit_table)

    def __getitem__(self, name: str) -> TableSchema:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> Mapping[str, TableSchema]:
        return {table.name: table for table in self.tables}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._by_name)

    @property
    def foreign_keys(self) -> tuple[ForeignKey, ...]:
        return tuple(key for table in self.tables for key in table.foreign_keys)

    @property
    def private_names(self) -> tuple[str, ...]:
        return tuple(table.name for table in self.tables if not table.is_public)

    @cached_property
    def partitioned_names(self) -> tuple[str, ...]:
        """The unit table and its descendants, whose rows each belong to one unit.

        The other tables, public or private like the schools of pupils, are shared by many units.
        """
        names = [self.unit_table]
        for table in self.tables:
            if any(key.parent in names for key in table.foreign_keys):
                names.append(table.name)
        return tuple(names)

    def list_child_keys(self, name: str) -> tuple[ForeignKey, ...]:
        """The foreign keys that refer to the table `name`."""
        return tuple(key for key in self.foreign_keys if key.parent == name)

    def get_owner_key(self, name: str) -> ForeignKey | None:
        """The required foreign key to the private parent in which the rows of `name` nest.

        Of several, it is the deepest one on a path to the unit table, and else the first.
        """
        keys = [
            key
            for key in self[name].foreign_keys
            if not (key.is_optional or self[key.parent].is_public)
        ]
        return max(
            keys,
            key=lambda k: (k.parent in self.partitioned_names, self._get_depth(k.parent)),
            default=None,
        )

    def _get_depth(self, name: str) -> int:
        key = self.get_owner_key(name)
        return 0 if key is None else 1 + self._get_depth(key.parent)

    def trace_key_part(self, name: str, part: str) -> tuple[tuple[ForeignKey, ...], str]:
        """The foreign keys along which `part` of table `name` is copied, and its first name."""
        key, parent_column = self[name].split_key_part(part)
        if key is None:
            keys = [key for key in self[name].foreign_keys if part in key.columns]
            if not keys:
                return (), part
            key = min(keys, key=lambda each: each.is_optional)
            parent_column = self[key.parent].primary_key[key.columns.index(part)]
        path, origin_column = self.trace_key_part(key.parent, parent_column)
        return (key, *path), origin_column

    def find_key_origin(self, name: str, part: str) -> tuple[str, str]:
        """The table and column from which `part` of a key of table `name` is copied.

        Two foreign keys of a table whose parts have one origin must agree on its value.
        """
        path, origin_column = self.trace_key_part(name, part)
        return path[-1].parent if path else name, origin_column


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Tables, and for each foreign key the index of each row's parent.

    A private table lacks its private key columns. It has those that are attributes too, such as
    the date of a visit, and as categories those that refer to a public table. In a partitioned
    table `units` is the privacy unit's id; in a shared private table, the row's own.
    """

    schema: DatasetSchema
    tables: Mapping[str, Table]
    parent_rows: Mapping[ForeignKey, Ints]
    # By table, the rows with a duplicate, blank or orphaned key. Only in another tool's files.
    key_error_counts: Mapping[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Dataset({', '.join(self.schema.names)})"

    def __len__(self) -> int:
        """The row count of the unit table."""
        return len(self.tables[self.schema.unit_table])

    @classmethod
    def from_table(cls, table: Table, name: str = "rows", unit_name: str = "units") -> Dataset:
        """`table` as a dataset. Households or a panel's people become an implicit parent table."""
        if table.units is None:
            return cls(DatasetSchema((TableSchema(name),), name), {name: table}, {})
        parent_rows, unit_ids = pd.factorize(table.units)
        key = ForeignKey(name, unit_name, (unit_name,), unit_name)
        schemas = (
            TableSchema(unit_name, (unit_name,), is_implicit=True),
            TableSchema(name, foreign_keys=(key,)),
        )
        tables = {unit_name: build_empty_table(unit_ids), name: table}
        return cls(DatasetSchema(schemas, unit_name), tables, {key: parent_rows})

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns of the private tables, each named `table.column`."""
        return tuple(
            replace(column, name=qualify_name(name, column.name))
            for name in self.schema.private_names
            for column in self.tables[name].columns
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def replace_tables(self, tables: Mapping[str, Table]) -> Dataset:
        """The dataset with `tables`, which must have the same rows, in place of their namesakes."""
        return replace(self, tables={**self.tables, **tables})

    def map_private_tables(self, function: Callable[[str, Table], Table]) -> Dataset:
        """Apply `function`, which must keep the rows, to the name and table of each private one."""
        names = self.schema.private_names
        return self.replace_tables({name: function(name, self.tables[name]) for name in names})

    def count_children(self, key: ForeignKey) -> Ints:
        """For each row of `key.parent`, the number of rows that refer to it through `key`."""
        rows = self.parent_rows[key]
        return np.bincount(rows[rows != NO_ROW], minlength=len(self.tables[key.parent]))

    def find_ancestor_rows(self, name: str) -> dict[str, tuple[str, Ints]]:
        """For each foreign key name above table `name`, the ancestor table and each row's index.

        Of several paths that end in the same name, the shortest is taken.
        """
        ancestors: dict[str, tuple[str, Ints]] = {}
        queue: list[tuple[str, Ints]] = [(name, np.arange(len(self.tables[name])))]
        for table_name, rows in queue:
            for key in self.schema[table_name].foreign_keys:
                if key.name not in ancestors:
                    parent_rows = np.append(self.parent_rows[key], NO_ROW)[rows]
                    ancestors[key.name] = (key.parent, parent_rows)
                    queue.append(ancestors[key.name])
        return ancestors

    def join_ancestors(self, name: str) -> Table:
        """The table `name` with its ancestors' columns, under names such as `patients.age`."""
        joined = [
            take_with_prefix(self.tables[parent], prefix, rows)
            for prefix, (parent, rows) in self.find_ancestor_rows(name).items()
        ]
        return concat_columns([self.tables[name], *joined])

    def take_rows(self, selections: Mapping[str, Ints | Mask]) -> Dataset:
        """Keep or reorder the rows of the tables in `selections`. No index may repeat.

        The descendants of a dropped row are dropped with it.
        """
        tables, parent_rows = {}, {}
        new_indices: dict[str, Ints] = {}
        for schema in self.schema.tables:
            table = self.tables[schema.name]
            rows = np.arange(len(table))[selections.get(schema.name, slice(None))]
            for key in schema.foreign_keys:
                old_rows = self.parent_rows[key][rows]
                rows = rows[(old_rows == NO_ROW) | (new_indices[key.parent][old_rows] != NO_ROW)]
            for key in schema.foreign_keys:
                parent_rows[key] = new_indices[key.parent][self.parent_rows[key][rows]]
            new_indices[schema.name] = np.full(len(table) + 1, NO_ROW)  # The last is for `NO_ROW`.
            new_indices[schema.name][rows] = np.arange(len(rows))
            is_unchanged = schema.name not in selections and len(rows) == len(table)
            tables[schema.name] = table if is_unchanged else table.take(rows)
        return Dataset(self.schema, tables, parent_rows)

    def take(self, row_selection: Ints | Mask) -> Dataset:
        """The given rows of the unit table, with their descendants. Shared tables stay whole."""
        return self.take_rows({self.schema.unit_table: row_selection})

    def fill_public_keys(self) -> Dataset:
        """Set the private tables' columns that refer to a public table from `parent_rows`."""
        tables = dict(self.tables)
        for name in self.schema.private_names:
            for column_name in self.schema[name].key_columns:
                origin_name, origin_column = self.schema.find_key_origin(name, column_name)
                if self.schema[origin_name].is_public:
                    rows = self.find_origin_rows(name, column_name)
                    source = self.tables[origin_name].select([origin_column])
                    values = source.frame[origin_column].array.take(rows, allow_fill=True)
                    column = replace(source.columns[0], name=column_name, required=False)
                    if column_name in tables[name].names:
                        own = tables[name].get_column(column_name)
                        column = replace(column, role=own.role, label=own.label, public=own.public)
                    key_table = Table((column,), pd.DataFrame({column_name: values}))
                    tables[name] = concat_columns([tables[name], key_table])
        return replace(self, tables=tables)

    def find_origin_rows(self, name: str, column: str) -> Ints:
        """For each row of table `name`, the row from which its key part `column` is copied."""
        rows = np.arange(len(self.tables[name]))
        for key in self.schema.trace_key_part(name, column)[0]:
            rows = np.append(self.parent_rows[key], NO_ROW)[rows]
        return rows

    def propagate_units(self) -> Dataset:
        """Give each descendant row the unit of its owner. A table with no `units` is numbered."""
        tables = dict(self.tables)
        for name in self.schema.private_names:
            units = tables[name].units
            if name in self.schema.partitioned_names[1:]:
                key = self.schema.get_owner_key(name)
                assert key is not None
                rows = self.parent_rows[key]
                units = np.append(np.asarray(tables[key.parent].units), 0)[rows]
                units = np.where(rows == NO_ROW, ~np.arange(len(rows)), units)  # Orphans.
            elif units is None:
                units = np.arange(len(tables[name]))
            tables[name] = replace(tables[name], units=units)
        return replace(self, tables=tables)


def list_private_tables(data: Table | Dataset) -> dict[str, Table]:
    """The private tables of `data` that have columns, by name. A single table's name is empty."""
    if isinstance(data, Table):
        return {"": data}
    return {n: data.tables[n] for n in data.schema.private_names if data.tables[n].columns}


def get_unit_table(data: Table | Dataset) -> Table:
    """The table of `data` that has every privacy unit."""
    return data if isinstance(data, Table) else data.tables[data.schema.unit_table]


def qualify_columns(table_name: str, table: Table) -> Table:
    """`table` with each column named by `qualify_name`."""
    if not table_name:
        return table
    return replace(
        table,
        columns=tuple(replace(c, name=qualify_name(table_name, c.name)) for c in table.columns),
        frame=table.frame.rename(columns=lambda name: qualify_name(table_name, name)),
        missing={qualify_name(table_name, name): codes for name, codes in table.missing.items()},
    )


def qualify_name(table_name: str, column_name: str) -> str:
    """A column's name as plans and measurements spell it. A single table has no `table_name`."""
    return f"{table_name}.{column_name}" if table_name else column_name


def build_empty_table(units: Ints) -> Table:
    """A table with no column, and a row for each of `units`."""
    return Table((), pd.DataFrame(index=range(len(units))), units=units)


def concat_datasets(datasets: Sequence[Dataset], names: Sequence[str] = ()) -> Dataset:
    """The rows of the tables `names` end to end, by default of the partitioned ones.

    Each other table must have the same rows in all `datasets`.
    """
    first = datasets[0]
    names = names or first.schema.partitioned_names
    tables = {name: concat_rows([each.tables[name] for each in datasets]) for name in names}
    parent_rows = dict(first.parent_rows)
    for key in first.schema.foreign_keys:
        if key.table in names:
            sizes = [len(each.tables[key.parent]) * (key.parent in names) for each in datasets]
            parent_rows[key] = np.concatenate(
                [
                    np.where(each.parent_rows[key] == NO_ROW, NO_ROW, each.parent_rows[key] + start)
                    for each, start in zip(datasets, np.cumsum(sizes) - sizes, strict=True)
                ]
            )
    return Dataset(first.schema, {**first.tables, **tables}, parent_rows)

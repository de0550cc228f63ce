"""Converts between key values and the parent-row indices of a `Dataset`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.dataset import Dataset, DatasetSchema, ForeignKey, TableSchema
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.grouping import NO_ROW, concat_columns
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table, concat_rows
from synthwright.io.formatting import format_column


@dataclass(frozen=True, repr=False, eq=False)
class KeyViolation:
    table: str
    description: str  # It completes "3 rows of visits have ...", and quotes no cell.
    remedy: str
    is_violating: Mask
    orphaned_key: ForeignKey | None = None


@dataclass(frozen=True, repr=False, eq=False)
class KeyPart:
    """One column of a key. A missing code is blank."""

    text: DictionaryArray
    is_date: bool

    @classmethod
    def from_column(cls, table: Table, name: str) -> KeyPart:
        column = table.get_column(name)
        if column.kind is ColumnType.DATE:
            codes, dates = table.frame[name].factorize()
            levels = pc.cast(np.datetime_as_string(dates.to_numpy()), "large_string")
            return cls(DictionaryArray(levels, codes), is_date=True)
        text = DictionaryArray.from_strings(format_column(table, name))
        return cls(text.reorder_levels(np.flatnonzero(~text.isin(column.missing_codes))), False)

    def take(self, rows: Ints) -> KeyPart:
        codes = np.append(self.text.codes, -1)[rows]
        return replace(self, text=DictionaryArray(self.text.levels, codes))

    def list_normalized_levels(self) -> pd.Index:
        """The levels, in which 007, 7.0 and 7 are all 7."""
        levels = pc.replace_substring_regex(self.text.levels, r"^(-?)0*(\d+)(\.0*)?$", r"\1\2")
        return pd.Index(levels, dtype="str")

    def match_codes(self, parent: KeyPart) -> Ints:
        """Each row's level in `parent`: the one with equal text, or else the only equal number."""
        indices = pc.index_in(self.text.levels, parent.text.levels).fill_null(-1).to_numpy()
        if (indices < 0).any():
            parent_levels = parent.list_normalized_levels()
            unique_indices = np.flatnonzero(~parent_levels.duplicated(keep=False))
            matches = parent_levels[unique_indices].get_indexer(self.list_normalized_levels())
            indices = np.where(indices < 0, np.append(unique_indices, -1)[matches], indices)
        return np.asarray(np.append(indices, -1)[self.text.codes])


def match_keys(
    schema: DatasetSchema, keyed_tables: Mapping[str, Table]
) -> tuple[Dataset, list[KeyViolation]]:
    """Link `keyed_tables`, which have their key columns, and derive the implicit tables.

    An orphan gets `NO_ROW`, and a reference to a duplicated key gets its first row.
    """
    tables = dict(keyed_tables)
    parent_rows: dict[ForeignKey, Ints] = {}
    violations: list[KeyViolation] = []

    def read_part(table: TableSchema, part: str) -> KeyPart:
        through_key, name = table.split_key_part(part)
        source_name = table.name if through_key is None else through_key.parent
        source = tables[source_name]
        if name not in source.names:
            raise StudyError(
                f"tables.{table.name}: the key names {part!r}, but {source_name} has no such "
                f"column.{format_suggestion(name, source.names)}"
            )
        values = KeyPart.from_column(source, name)
        return values if through_key is None else values.take(parent_rows[through_key])

    primary_keys: dict[str, list[KeyPart]] = {}
    for table in schema.tables:
        if table.is_implicit and table.name not in tables:
            references = [
                [read_part(schema[key.table], part) for part in key.columns]
                for key in schema.list_child_keys(table.name)
            ]
            tables[table.name] = _build_implicit_table(table, references)
        for key in table.foreign_keys:
            parts = [read_part(table, part) for part in key.columns]
            parent_rows[key] = find_parent_rows(parts, primary_keys[key.parent])
            is_own = [table.split_key_part(part)[0] is None for part in key.columns]
            own_parts = [part for part, own in zip(parts, is_own, strict=True) if own]
            is_blank = _flag_blanks(own_parts, len(parent_rows[key]))
            is_orphan = (parent_rows[key] == NO_ROW) & ~is_blank
            # A row that lacks the parent of a part is reported once, for that parent.
            is_orphan &= ~(_flag_blanks(parts, len(is_blank)) & _flag_reported(violations, table))
            violations += _describe_foreign_key_violations(key, is_blank, is_orphan)
        primary_keys[table.name] = [read_part(table, part) for part in table.primary_key]
        if table.primary_key:
            violations += _describe_primary_key_violations(table, primary_keys[table.name])
    dataset = Dataset(schema, {name: tables[name] for name in schema.names}, parent_rows)
    return dataset, [each for each in violations if each.is_violating.any()]


def _flag_blanks(parts: Sequence[KeyPart], row_count: int) -> Mask:
    masks = [np.zeros(row_count, bool), *(part.text.codes < 0 for part in parts)]
    return np.asarray(np.logical_or.reduce(masks))


def _flag_reported(violations: Sequence[KeyViolation], table: TableSchema) -> Mask:
    masks = [each.is_violating for each in violations if each.table == table.name]
    return np.asarray(np.any(masks, axis=0))


def combine_codes(parts: Sequence[Ints]) -> Ints:
    """Number the distinct combinations of `parts`, whose codes are at least -1, by first row."""
    combined = np.zeros(len(parts[0]), np.int64)
    for codes in parts:
        combined = pd.factorize(combined * (int(codes.max(initial=0)) + 2) + codes + 1)[0]
    return combined


def find_parent_rows(parts: Sequence[KeyPart], parent_parts: Sequence[KeyPart]) -> Ints:
    """For each row of `parts`, the first row of `parent_parts` with its key, or `NO_ROW`."""
    child_codes = [p.match_codes(parent) for p, parent in zip(parts, parent_parts, strict=True)]
    parent_count = len(parent_parts[0].text)
    combined = combine_codes(
        [np.append(p.text.codes, codes) for p, codes in zip(parent_parts, child_codes, strict=True)]
    )
    first_rows = np.unique(combined, return_index=True)[1][combined[parent_count:]]
    is_matched = (first_rows < parent_count) & (np.min(child_codes, axis=0) >= 0)
    return np.where(is_matched, first_rows, NO_ROW)


def _build_implicit_table(table: TableSchema, references: Sequence[Sequence[KeyPart]]) -> Table:
    """The distinct keys among `references`, which has the parts of each referring foreign key."""
    columns = tuple(Column(n, ColumnType.CATEGORY, Role.IDENTIFIER) for n in table.primary_key)
    tables = []
    for parts in references:
        arrays = {}
        for column, part in zip(columns, parts, strict=True):
            codes, levels = part.list_normalized_levels().factorize()
            arrays[column.name] = pd.Categorical.from_codes(
                np.append(codes, -1)[part.text.codes], levels
            )
        tables.append(Table(columns, pd.DataFrame(arrays).dropna().drop_duplicates()))
    keys = concat_rows(tables)
    return keys.take(~keys.frame.duplicated().to_numpy())


def _describe_foreign_key_violations(
    key: ForeignKey, is_blank: Mask, is_orphan: Mask
) -> list[KeyViolation]:
    label = ", ".join(key.columns)
    drop_hint = "or give that foreign key `on_orphan: drop` to leave the rows out"
    return [
        KeyViolation(
            key.table,
            f"a blank foreign key ({label}) to {key.parent}",
            f"Fill it in, {drop_hint}, or `optional: true` if a row needs no such parent.",
            is_blank & (not key.is_optional),
            key,
        ),
        KeyViolation(
            key.table,
            f"a foreign key ({label}) that no row of {key.parent} has",
            f"Check that both tables are of one extract and spell the key alike, {drop_hint}.",
            is_orphan,
            key,
        ),
    ]


def _describe_primary_key_violations(
    table: TableSchema, parts: Sequence[KeyPart]
) -> list[KeyViolation]:
    label = ", ".join(table.primary_key)
    is_blank = _flag_blanks(parts, len(parts[0].text))
    is_duplicate = pd.Index(combine_codes([part.text.codes for part in parts])).duplicated()
    return [
        KeyViolation(
            table.name,
            f"a blank primary key ({label})",
            "Fill it in, or remove the rows with a `filter` step.",
            is_blank,
        ),
        KeyViolation(
            table.name,
            f"the primary key ({label}) of an earlier row",
            "Add the column that tells them apart to `primary_key`, or remove the rows with a "
            "`drop_duplicates` step.",
            is_duplicate & ~is_blank,
        ),
    ]


def attach_keys(dataset: Table | Dataset) -> dict[str, Table]:
    """The tables of `dataset` as they are written: with generated keys, and none implicit.

    A single table is returned as it is, under an empty name.
    """
    if isinstance(dataset, Table):
        return {"": dataset}
    schema = dataset.schema
    tables: dict[str, Table] = {}
    for table in schema.tables:
        keyed = dataset.tables[table.name]
        for name in table.key_columns:
            origin_name, origin_column = schema.find_key_origin(table.name, name)
            if origin_name != table.name and name not in keyed.names:
                rows = dataset.find_origin_rows(table.name, name)
                source = tables[origin_name].select([origin_column])
                values = source.frame[origin_column].array.take(rows, allow_fill=True)
                column = replace(source.columns[0], name=name, required=False)
                keyed = concat_columns([keyed, Table((column,), pd.DataFrame({name: values}))])
        for name, key_format in table.key_formats.items():
            indices = np.arange(len(keyed))
            if key_format.restarts:
                groups = keyed.frame[[part for part in table.primary_key if part in keyed.names]]
                indices = groups.groupby(list(groups), observed=True).cumcount().to_numpy()
            keyed = concat_columns([keyed, key_format.build_column(name, indices)])
        names = dict.fromkeys((*table.column_order, *keyed.names))
        tables[table.name] = keyed.select(name for name in names if name in keyed.names)
    return {name: table for name, table in tables.items() if not schema[name].is_implicit}

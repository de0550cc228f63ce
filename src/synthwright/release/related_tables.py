"""What a package publishes about related tables: their files, their keys and their denylist."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from synthwright.core.candidate import Provenance
from synthwright.core.dataset import (
    Dataset,
    DatasetSchema,
    list_private_tables,
    qualify_columns,
    qualify_name,
)
from synthwright.core.table import Table
from synthwright.io.formatting import format_column
from synthwright.release.public_metadata import PublicForeignKey, PublicTable
from synthwright.release.scan.denylist import Denylist, build_denylist

_MAPPING_FIELDS = ("rare_codes", "rare_labels", "extreme_numbers", "extreme_dates")


def describe_tables(schema: DatasetSchema, tables: Mapping[str, Table]) -> tuple[PublicTable, ...]:
    """The name, size and keys of each of `tables`, which are one implicate as it is written."""
    return tuple(
        PublicTable(
            name,
            len(table),
            schema[name].is_public,
            schema[name].primary_key,
            tuple(
                PublicForeignKey(
                    key.columns,
                    key.parent,
                    schema[key.parent].primary_key,
                    has_parent_file=not schema[key.parent].is_implicit,
                    is_direct=set(key.columns) <= set(table.names),
                )
                for key in schema[name].foreign_keys
            ),
            _find_unit_columns(schema, name),
        )
        for name, table in tables.items()
    )


def _find_unit_columns(schema: DatasetSchema, name: str) -> tuple[str, ...]:
    """The columns of table `name` that hold the unit table's primary key, if it has them all."""
    origins = {schema.find_key_origin(name, column): column for column in schema[name].key_columns}
    unit = schema[schema.unit_table]
    required = [schema.find_key_origin(unit.name, part) for part in unit.primary_key]
    has_unit_key = name in schema.partitioned_names and set(required) <= set(origins)
    return tuple(origins[origin] for origin in required) if has_unit_key else ()


def list_generated_columns(dataset: Dataset) -> set[str]:
    """The key columns, as `table.column`, whose values the codebook need not list."""
    schema = dataset.schema
    return {
        qualify_name(table.name, column)
        for table in schema.tables
        for column in table.key_columns
        if column not in dataset.tables[table.name].names
    }


def build_data_denylist(
    gold: Table | Dataset, provenance: Provenance, identifiers: Mapping[str, pa.Array]
) -> Denylist:
    """Call `build_denylist` on a table, or on each private table with `table.column` names.

    The keys of a public table are allowed, since that table publishes them.
    """
    if isinstance(gold, Table):
        return build_denylist(gold, provenance, identifiers)
    schema = gold.schema
    public_keys = {
        (table.name, column)
        for table in schema.tables
        for column in table.key_columns
        if schema[schema.find_key_origin(table.name, column)[0]].is_public
    }
    parts = [
        build_denylist(
            qualify_columns(
                name, table.select(n for n in table.names if (name, n) not in public_keys)
            ),
            provenance,
            {},
        )
        for name, table in list_private_tables(gold).items()
    ]
    merged: dict[str, Any] = {
        field: {name: values for part in parts for name, values in getattr(part, field).items()}
        for field in _MAPPING_FIELDS
    }
    allowed_codes = [code for part in parts for code in part.allowed_codes]
    for name, column in sorted(public_keys):
        if schema[name].is_public:
            allowed_codes += format_column(gold.tables[name], column).drop_null().to_pylist()
    return Denylist(identifiers, allowed_codes=allowed_codes, **merged)

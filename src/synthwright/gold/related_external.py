"""Reads another tool's related tables, or a holdout, with the schema of the confidential ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset
from synthwright.core.errors import DataError
from synthwright.core.grouping import build_integer_table, concat_columns
from synthwright.core.string_array import DictionaryArray, match_pattern, parse_plain_numbers
from synthwright.core.table import Table
from synthwright.gold.build import read_external_implicate, read_holdout
from synthwright.gold.key_matching import match_keys
from synthwright.gold.related import (
    GoldDataset,
    RelatedData,
    check_table_names,
    name_table_in_errors,
)
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study


def read_external_dataset(
    data: RelatedData, gold: GoldDataset, study: Study
) -> tuple[Dataset, dict[str, Table]]:
    """Read one implicate, and return each table's other columns too, with its private keys.

    Invalid keys are counted in `Dataset.key_error_counts`. Public tables are those of `gold`.
    """
    schema = gold.table.schema
    tables, extra_columns = {}, {}
    for name in _list_required_names(data, gold, schema.private_names):
        with name_table_in_errors(name):
            tables[name], extra = read_external_implicate(
                data[name], _join_keys(gold, name), build_table_study(study, name)
            )
        key_names = [n for n in tables[name].names if n not in gold.table.tables[name].names]
        extra_columns[name] = convert_numeric_keys(
            concat_columns([extra, tables[name].select(key_names)]), key_names
        )
    return _link_tables(tables, gold, schema.private_names).propagate_units(), extra_columns


def read_dataset_holdout(data: RelatedData, gold: GoldDataset, study: Study) -> Dataset:
    """Read held-out units. The tables that units share are those of `gold`."""
    schema, tables = gold.table.schema, {}
    for name in _list_required_names(data, gold, schema.partitioned_names):
        with name_table_in_errors(name):
            table_study = build_table_study(study, name)
            tables[name] = read_holdout(data[name], _join_keys(gold, name), table_study)
    holdout = _link_tables(tables, gold, schema.partitioned_names)
    if holdout.key_error_counts:
        raise DataError(
            f"In the holdout, {', '.join(holdout.key_error_counts)} have blank, repeated or "
            "orphaned keys. Hold out whole units, and keep the tables that units share whole in "
            "the confidential data."
        )
    unit_table = replace(holdout.tables[schema.unit_table], units=~np.arange(len(holdout)))
    return holdout.replace_tables({schema.unit_table: unit_table}).propagate_units()


def convert_numeric_keys(table: Table, key_names: Collection[str]) -> Table:
    """`table` with those of `key_names` that hold only integers as numbers.

    The gate counts a real label that recurs as a leak, but tests a number against chance, since
    two tools may both number their rows from 1.
    """
    for column in table.columns:
        if column.name in key_names and column.kind is ColumnType.CATEGORY:
            text = DictionaryArray.from_categorical(table.frame[column.name].array)
            if match_pattern(text.levels, r"^\d{1,15}$").all():
                numbers = text.broadcast_to_rows(parse_plain_numbers(text.levels), np.nan)
                table = concat_columns([table, build_integer_table({column.name: numbers})])
    return table


def _list_required_names(data: RelatedData, gold: GoldDataset, names: tuple[str, ...]) -> list[str]:
    schema = gold.table.schema
    check_table_names(schema, data)
    required_names = [name for name in names if not schema[name].is_implicit]
    if missing_names := [name for name in required_names if name not in data]:
        raise DataError(f"These tables are missing: {', '.join(missing_names)}. Give every one.")
    return required_names


def _join_keys(gold: GoldDataset, name: str) -> Table:
    """The released columns of the table `name`, with its confidential key columns."""
    table, key_names = gold.table.tables[name], gold.table.schema[name].key_columns
    if name not in gold.excluded:
        return table
    return concat_columns(
        [table, gold.excluded[name].select(n for n in key_names if n not in table.names)]
    )


def _link_tables(tables: Mapping[str, Table], gold: GoldDataset, names: tuple[str, ...]) -> Dataset:
    """Link `tables`, which are those of `names` with an input, to the others of `gold`."""
    reference = gold.table
    shared = {name: _join_keys(gold, name) for name in reference.schema.names if name not in names}
    linked, violations = match_keys(reference.schema, {**shared, **tables})
    error_counts = {
        name: int(np.count_nonzero(np.any(masks, axis=0)))
        for name in names
        if (masks := [each.is_violating for each in violations if each.table == name])
    }
    released = {
        name: replace(table.select(reference.tables[name].names), units=None)
        if name in names
        else reference.tables[name]
        for name, table in linked.tables.items()
    }
    return replace(linked, tables=released, key_error_counts=error_counts)

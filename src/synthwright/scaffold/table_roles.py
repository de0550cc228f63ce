"""Decides which of related tables are public lookups, and which one holds the privacy units.

A table is public only on positive evidence. In doubt it is private, and the unit is the coarser.
"""

from collections.abc import Mapping

import pandas as pd

from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.column_semantics import (
    find_person_attributes,
    is_named_as_shared,
    is_named_as_unit_id,
    split_words,
)
from synthwright.core.dataset import Dataset, TableSchema
from synthwright.core.table import Table
from synthwright.gold.public_tables import find_personal_columns
from synthwright.scaffold.column_heuristics import ColumnHeuristics
from synthwright.scaffold.key_detection import list_entity_words

_CATALOG_WORDS = frozenset(
    split_words(
        "course module exam assessment subject product sku drug medicine country currency calendar "
        "region county district municipality province state"
    )
)
_CODE_LIST_WORDS = frozenset(
    split_words(
        "code codes lookup lookups type types category categories classification dictionary "
        "catalog catalogue icd atc loinc isco naics"
    )
)
_STATISTIC_WORDS = frozenset(
    split_words(
        "mean average avg median rate pct percent share total sum count n score mark result"
    )
)
_STAFF_WORDS = frozenset(
    split_words(
        "teacher doctor physician clinician surgeon nurse gp interviewer officer manager "
        "supervisor attending owner contact"
    )
)
_MAX_HOUSEHOLD_SIZE = 20


def is_about_people(schema: TableSchema) -> bool:
    """Whether the name of the table or of its single key is a word for a person or a household."""
    names = (schema.name, *schema.primary_key[-1:] * (len(schema.primary_key) == 1))
    words = [word for name in names for word in list_entity_words(name)[-1:]]
    return any(is_named_as_unit_id(f"{word}_id") for word in words)


def find_lookup_tables(dataset: Dataset) -> list[str]:
    """The tables of `dataset`, which has its key columns, that are plainly public lookups.

    Such a table is named as a catalog or a code list, has no private parent and no column about
    people, and its rows are each shared by many of the people of another table.
    """
    schema, names = dataset.schema, []
    for table in schema.tables:
        if (
            not table.is_implicit
            and all(key.parent in names for key in table.foreign_keys)
            and _is_named_as_lookup(table)
            and not _may_describe_people(dataset.tables[table.name], table)
        ):
            names.append(table.name)
    for name in reversed(names.copy()):
        has_public_child = any(key.table in names for key in schema.list_child_keys(name))
        if not (has_public_child or _is_shared_by_many(dataset, name, names)):
            names.remove(name)
    return names


def _is_named_as_lookup(table: TableSchema) -> bool:
    last_words = set(list_entity_words(table.name)[-1:])
    is_code_list = not _CODE_LIST_WORDS.isdisjoint(split_words(table.name))
    return not is_about_people(table) and (is_code_list or bool(last_words & _CATALOG_WORDS))


def _may_describe_people(table: Table, schema: TableSchema) -> bool:
    def is_doubtful(name: str) -> bool:
        column = table.get_column(name)
        if column.kind is ColumnType.CATEGORY:
            return any(is_named_as_unit_id(f"{word}_id") for word in list_entity_words(name))
        is_statistic = not _STATISTIC_WORDS.isdisjoint(split_words(name))
        is_of_people = any(is_named_as_unit_id(f"{w}_id") for w in list_entity_words(name))
        role = ColumnHeuristics(table, column).infer_role()
        return is_statistic or is_of_people or role in (Role.SENSITIVE, Role.KEY)

    other_names = [name for name in table.names if name not in schema.key_columns]
    return bool(find_personal_columns(table)) or any(map(is_doubtful, other_names))


def _is_shared_by_many(dataset: Dataset, name: str, lookup_names: list[str]) -> bool:
    """Whether, on average, `MIN_UNITS` different people refer to each used row of `name`."""
    schema = dataset.schema
    for key in schema.list_child_keys(name):
        child = dataset.tables[key.table]
        holders = [
            rows
            for parent, rows in dataset.find_ancestor_rows(key.table).values()
            if parent not in lookup_names and _describes_people(dataset, parent)
        ]
        if not holders and _describes_people(dataset, key.table):
            holders = [pd.RangeIndex(len(child)).to_numpy()]
        pairs = [pd.Series(rows).groupby(dataset.parent_rows[key]).nunique() for rows in holders]
        if not pairs or max(counts.mean() for counts in pairs) < MIN_UNITS:
            return False
    return bool(schema.list_child_keys(name))


def _describes_people(dataset: Dataset, name: str) -> bool:
    attributes = find_person_attributes(dataset.tables[name])
    has_attributes = bool(attributes.sex or attributes.birth or attributes.age)
    return has_attributes or is_about_people(dataset.schema[name])


def choose_unit_table(dataset: Dataset, private_schemas: Mapping[str, TableSchema]) -> str:
    """Climb from the largest private table to the people, and on to their households."""

    def is_subject(name: str) -> bool:
        words = {*list_entity_words(name), *list_entity_words(" ".join(schema[name].primary_key))}
        return is_about_people(schema[name]) and words.isdisjoint(_STAFF_WORDS)

    schema, sizes = dataset.schema, {name: len(dataset.tables[name]) for name in private_schemas}
    name = max(sizes, key=sizes.__getitem__)
    while parents := [k.parent for k in schema[name].foreign_keys if k.parent in private_schemas]:
        parent = max(parents, key=lambda each: (is_subject(each), sizes[each]))
        is_group = (
            is_named_as_shared(" ".join(list_entity_words(parent)))
            or not _STAFF_WORDS.isdisjoint(list_entity_words(parent))
            or sizes[name] > _MAX_HOUSEHOLD_SIZE * sizes[parent]
        )
        if _describes_people(dataset, name) and is_group and not is_subject(parent):
            break
        name = parent
    return name

"""Infers the `tables` of a study from related tables."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from synthwright.core.column import ColumnType
from synthwright.core.column_semantics import is_named_as_id, split_words
from synthwright.core.dataset import Dataset, DatasetSchema, TableSchema
from synthwright.core.errors import DataError, StudyError
from synthwright.core.table import Table
from synthwright.gold.key_matching import KeyPart, match_keys
from synthwright.gold.preparation import InputData, read_source, resolve_source
from synthwright.gold.related import check_source_type, name_table_in_errors
from synthwright.io.table_files import get_file_stem
from synthwright.scaffold.key_detection import (
    ColumnLink,
    detect_keys,
    is_distinctive_key,
    list_entity_words,
)
from synthwright.scaffold.table_roles import choose_unit_table, find_lookup_tables
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study

_TIME_WORDS = frozenset(split_words("year wave time round period quarter month week day"))
_MIN_COPIED_FRACTION = 0.9


def name_tables(names: Sequence[str]) -> list[str]:
    """Valid and distinct table names for `names`, without the words that all start with."""
    names = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") for name in names]
    while len(names) > 1 == len({name.partition("_")[0] for name in names}):
        remainders = [name.partition("_")[2] for name in names]
        if not all(name[:1].isalpha() for name in remainders):
            break
        names = remainders
    names = [(name if name[:1].isalpha() else f"table_{name}")[:60] for name in names]
    lowercase = [name.lower() for name in names]
    return [
        name if lowercase.count(name.lower()) == 1 else f"{name}_{index}"
        for index, name in enumerate(names, 1)
    ]


def name_input_files(paths: Sequence[Path]) -> dict[str, Path]:
    """`paths` by table name."""
    return dict(zip(name_tables([get_file_stem(path) for path in paths]), paths, strict=True))


def add_inferred_tables(study: Study, data: Mapping[str, InputData]) -> Study:
    """`study` with the `tables` that `infer_table_settings` finds in `data`."""
    if len(data) < 2:
        raise StudyError("A dict takes two or more related tables. Pass one as a data frame.")
    tables = {}
    for name, source in data.items():
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise StudyError("Name each table with letters, digits and underscores.")
        with name_table_in_errors(name):
            check_source_type(source)
            tables[name] = read_source(resolve_source(Study(), source), {}, Study()).table
    settings = study.model_dump(exclude_unset=True) | {"tables": infer_table_settings(tables)}
    return parse_mapping(settings, Study)


def infer_table_settings(
    tables: Mapping[str, Table], declared_links: Collection[ColumnLink] = ()
) -> dict[str, dict[str, Any]]:
    """The study's entry for each of `tables`, without `input`. Parents precede their children.

    Raises `DataError` if no key links some table to the others.
    """
    schemas = detect_keys(tables, declared_links)
    _check_linked(schemas, tables)
    schema = DatasetSchema.from_unordered(schemas.values(), next(iter(schemas)))
    dataset, _ = match_keys(schema, tables)
    public_names = find_lookup_tables(dataset)
    private = {name: table for name, table in schemas.items() if name not in public_names}
    _check_linked(private, tables)
    schema = DatasetSchema(schema.tables, choose_unit_table(dataset, private))
    dataset = replace(dataset, schema=schema)
    return {table.name: _build_entry(dataset, table, private) for table in schema.tables}


def _build_entry(dataset: Dataset, table: TableSchema, private: Collection[str]) -> dict[str, Any]:
    partitioned_names, is_private = dataset.schema.partitioned_names, table.name in private
    keys: list[dict[str, Any]] = [
        {"columns": _format_key(key.columns), "references": key.parent}
        # A row must have its unit, so blanks there are for Step 1 to report.
        | ({"optional": True} if key.is_optional and key.parent not in partitioned_names else {})
        for key in table.foreign_keys
    ]
    shared_parents = {key.parent for key in table.foreign_keys} - set(partitioned_names)
    columns = {}
    for name, parent in _find_unlinked_keys(dataset, table, private) if is_private else ():
        if parent in shared_parents:  # Such as the origin, beside the destination.
            (key_name,) = name_tables([f"{name}_{parent}".lower()])
            keys.append({"columns": name, "references": parent, "name": key_name})
            keys[-1] |= {"optional": True} if dataset.tables[table.name].frame[name].hasnans else {}
        else:
            columns[name] = {"role": "identifier"}
    return {
        "implicit": table.is_implicit,
        "public": not is_private,
        "privacy_unit": table.name == dataset.schema.unit_table,
        "primary_key": _format_key(table.primary_key) if table.primary_key else None,
        "foreign_keys": keys,
        "time": _find_time(dataset, table, private) if is_private else None,
        "columns": columns,
    }


def _format_key(columns: tuple[str, ...]) -> str | list[str]:
    return columns[0] if len(columns) == 1 else list(columns)


def _check_linked(schemas: Mapping[str, TableSchema], tables: Mapping[str, Table]) -> None:
    groups = [{name} for name in schemas]
    for key in (key for table in schemas.values() for key in table.foreign_keys):
        if key.parent in schemas:
            joined = [group for group in groups if group & {key.table, key.parent}]
            groups = [*(group for group in groups if group not in joined), set().union(*joined)]
    if len({frozenset(table.names) for table in tables.values()}) == 1 and len(tables) > 1:
        raise DataError(
            "The tables all have the same columns, so they are parts of one table. Name them by "
            "one quoted pattern, such as 'part_*.csv', with --set input.matches=all."
        )
    if len(groups) > 1:
        largest = max(groups, key=len)
        unlinked = [name for name in schemas if name not in largest and name in tables]
        raise DataError(
            f"No key was found that links {', '.join(unlinked)} to {', '.join(sorted(largest))}. "
            "Give a key column the same name in both tables, and check that most of its values "
            "match. Or write the study's `tables` by hand, or draft unrelated tables one by one."
        )


def _find_time(dataset: Dataset, table: TableSchema, private: Collection[str]) -> str | None:
    """The first complete date or time column of a table with several rows for one parent."""
    keys = [key for key in table.foreign_keys if key.parent in private]
    if not keys or any(dataset.count_children(key).max() < 2 for key in keys):
        return None
    rows = dataset.tables[table.name]
    for column in sorted(rows.columns, key=lambda each: each.kind is not ColumnType.DATE):
        words = set(list_entity_words(column.name))
        is_time = column.kind is ColumnType.DATE or (
            column.kind is ColumnType.NUMBER and bool(words) and words <= _TIME_WORDS
        )
        is_trait = not words.isdisjoint({"birth", "born", "dob", "birthdate", "death", "died"})
        is_linked = any(column.name in key.columns for key in table.foreign_keys)
        values = rows.frame[column.name]
        if is_time and not (is_trait or is_linked or values.hasnans) and values.nunique() > 1:
            return column.name
    return None


def _find_unlinked_keys(
    dataset: Dataset, table: TableSchema, private: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield each column of `table` that holds a private key but is no foreign key, as in a cycle.

    It comes with the name of the key's table, which is empty if the values do not show which.
    """
    rows = dataset.tables[table.name]
    keys = {
        name: KeyPart.from_column(dataset.tables[name], primary_key[0])
        for name in private
        if len(primary_key := dataset.schema[name].primary_key) == 1
    }
    for column in rows.columns:
        is_discrete = column.kind is ColumnType.CATEGORY or column.decimals == 0
        if column.name in table.key_columns or not is_discrete:
            continue
        values = KeyPart.from_column(rows, column.name)
        is_filled = values.text.codes >= 0
        # The table that the column is named after comes first: a range of ids may fit several.
        words = set(list_entity_words(column.name))
        for name in sorted(keys, key=lambda each: words.isdisjoint(list_entity_words(each))):
            is_named = is_named_as_id(column.name)
            if not (is_filled.any() and (is_named or is_distinctive_key(keys[name]))):
                continue
            if (values.match_codes(keys[name])[is_filled] >= 0).mean() >= _MIN_COPIED_FRACTION:
                is_chance = not is_distinctive_key(keys[name]) and words.isdisjoint(
                    list_entity_words(name)
                )
                yield column.name, "" if is_chance else name
                break

"""Finds the primary and foreign keys of related tables, from their names and values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType
from synthwright.core.column_semantics import (
    find_person_attributes,
    is_named_as_code,
    is_named_as_id,
    is_named_as_measure,
    is_named_as_person_number,
    is_named_as_unit_id,
    split_words,
)
from synthwright.core.dataset import ForeignKey, TableSchema
from synthwright.core.grouping import NO_ROW
from synthwright.core.string_array import match_pattern, parse_plain_numbers
from synthwright.core.table import Table
from synthwright.gold.key_matching import KeyPart, combine_codes, find_parent_rows
from synthwright.schemas.table_study import is_named_as_serial

type ColumnLink = tuple[str, str, str, str]  # The child and its column, the parent and its column.

_MAX_KEY_PARTS = 5
_MAX_SHARED_COLUMNS = 12
_MIN_UNIQUE_FRACTION = 0.98  # Step 1 reports the few duplicates that this allows.
_MIN_MATCH_FRACTION = 0.9
_MIN_ID_MATCH_FRACTION = 0.5  # For a column whose name or values are those of an id.
_ISSUED_CODE = r"^\S*(\pL\S*\d|\d\S*\pL)\S*$"
_MIN_DISTINCTIVE_VALUES = 10
_MAX_KEY_DENSITY = 0.1  # Denser integers contain any other column of small numbers.
_GENERIC_KEY_WORDS = frozenset({"id", "uid", "uuid", "code", "key", "no", "nr", "num", "number"})


@dataclass(frozen=True, repr=False, eq=False)
class _Reference:
    key: ForeignKey
    parent_columns: tuple[str, ...]
    parent_rows: Ints
    match_fraction: float


def detect_keys(
    tables: Mapping[str, Table], declared_links: Collection[ColumnLink] = ()
) -> dict[str, TableSchema]:
    """The keys of `tables`, with an implicit table for each id that has no table of its own.

    `declared_links` are the column pairs of a database's foreign keys. Every key is verified.
    """
    return _KeyDetector(tables, declared_links).detect_schemas()


def singularize(word: str) -> str:
    """The singular of a regular English plural. Any other `word` is returned as it is."""
    irregular = {"people": "person", "children": "child", "diagnoses": "diagnosis"}
    if word in irregular or not word.endswith("s") or word.endswith(("ss", "is", "us")):
        return irregular.get(word, word)
    if word.endswith("ies"):
        return f"{word[:-3]}y"
    return word[:-2] if word.endswith(("sses", "ches", "shes", "xes")) else word[:-1]


def list_entity_words(name: str) -> tuple[str, ...]:
    """The singular words of a table's or a key's `name`, without those such as `id`."""
    return tuple(singularize(w) for w in split_words(name) if w not in _GENERIC_KEY_WORDS)


def is_distinctive_key(keys: KeyPart) -> bool:
    """Whether `keys` are text or sparse numbers, which an unrelated column would not hold."""
    numbers = parse_plain_numbers(keys.text.levels)
    return bool(np.isnan(numbers).any() or len(numbers) <= _MAX_KEY_DENSITY * numbers.max())


def _is_named_as_key(name: str) -> bool:
    return is_named_as_serial(name) or is_named_as_code(name) or name.lower().endswith("id")


class _KeyDetector:
    def __init__(self, tables: Mapping[str, Table], declared_links: Collection[ColumnLink]) -> None:
        self._tables, self._declared_links = tables, declared_links
        self._references: list[_Reference] = []
        self._discrete_names = {
            name: [
                c.name for c in table.columns if c.kind is not ColumnType.NUMBER or c.decimals == 0
            ]
            for name, table in tables.items()
        }
        self._read_column = cache(lambda name, column: KeyPart.from_column(tables[name], column))
        self._measure_uniqueness = cache(self._compute_unique_fraction)

    def detect_schemas(self) -> dict[str, TableSchema]:
        pairs = [(c, p) for c in self._tables for p in self._tables if c != p]
        self._accept_references([self._find_reference(c, p, through=False) for c, p in pairs])
        linked = {(each.key.table, each.key.parent) for each in self._references}
        self._accept_references(
            [self._find_reference(*pair, through=True) for pair in pairs if pair not in linked]
        )
        self._drop_implied_references()
        schemas = {
            name: TableSchema(name, foreign_keys=tuple(r.key for r in self._list_references(name)))
            for name in self._tables
        }
        for reference in self._references:
            parent = schemas[reference.key.parent]
            schemas[parent.name] = replace(parent, primary_key=reference.parent_columns)
        self._add_implicit_tables(schemas)
        return {
            name: table if table.primary_key else replace(table, primary_key=self._find_key(table))
            for name, table in schemas.items()
        }

    def _list_references(self, name: str) -> list[_Reference]:
        return [each for each in self._references if each.key.table == name]

    def _compute_unique_fraction(self, name: str, columns: tuple[str, ...]) -> float:
        parts = [self._read_column(name, column).text.codes for column in columns]
        is_filled = np.min(parts, axis=0) >= 0
        return len(pd.unique(combine_codes(parts)[is_filled])) / len(is_filled)

    def _iterate_child_parts(self, child: str, *, through: bool) -> Iterator[tuple[str, str]]:
        """Each possible key part of `child`, and the name of its column."""
        yield from ((column, column) for column in self._discrete_names[child])
        for reference in self._list_references(child) if through else ():
            for column in self._discrete_names[reference.key.parent]:
                if column not in self._tables[child].names:
                    yield f"{reference.key.name}.{column}", column

    def _read_part(self, child: str, part: str) -> KeyPart:
        if part in self._tables[child].names:
            return self._read_column(child, part)
        prefix, _, column = part.partition(".")
        reference = next(r for r in self._list_references(child) if r.key.name == prefix)
        return self._read_column(reference.key.parent, column).take(reference.parent_rows)

    def _pair_columns(self, child: str, parent: str, *, through: bool) -> dict[str, str]:
        """For each column of `parent`, the part of `child` that may refer to it."""
        pairs: dict[str, str] = {}
        parts = list(self._iterate_child_parts(child, through=through))
        for is_match in (self._is_declared_link, self._has_matching_name, self._has_same_values):
            for parent_column in self._discrete_names[parent]:
                for part, column in parts:
                    is_free = parent_column not in pairs and part not in pairs.values()
                    is_comparable = part == column or is_match == self._has_matching_name
                    if is_free and is_comparable and is_match(child, column, parent, parent_column):
                        pairs[parent_column] = part
        return pairs

    def _is_declared_link(self, *link: str) -> bool:
        return link in self._declared_links

    def _has_matching_name(self, child: str, column: str, parent: str, parent_column: str) -> bool:
        words, parent_words = list_entity_words(column), list_entity_words(parent_column)
        if not parent_words:  # Each table may have an `id` of its own.
            entity = list_entity_words(parent)
            is_same_name = not words and column.casefold() == parent_column.casefold()
            if is_same_name and column in self._tables[child].names:
                has_own_id = self._measure_uniqueness(child, (column,)) >= _MIN_UNIQUE_FRACTION
                return not (has_own_id and self._has_own_ids())
            return bool(words) and words[-len(entity) :] == entity[-len(words) :]
        if column.casefold() == parent_column.casefold():
            return True
        return words == parent_words and _is_named_as_key(parent_column)

    def _has_own_ids(self) -> bool:
        """Whether each table's `id` is its own, as it is if some table has a `table_id` column."""
        entities = {list_entity_words(name)[-1:] for name in self._tables}
        return any(
            list_entity_words(name)[-1:] in entities and _is_named_as_key(name)
            for table in self._tables.values()
            for name in table.names
            if list_entity_words(name)
        )

    def _has_same_values(self, child: str, column: str, parent: str, parent_column: str) -> bool:
        """Whether `column` holds the values of `parent_column`, which no chance would explain."""
        if self._tables[parent].get_column(parent_column).kind is ColumnType.DATE:
            return False
        if is_named_as_measure(column) or is_named_as_measure(parent_column):
            return False
        keys = self._read_column(parent, parent_column)
        if len(keys.text.levels) < _MIN_UNIQUE_FRACTION * len(keys.text):
            return False
        values = self._read_column(child, column)
        if len(values.text.levels) < _MIN_DISTINCTIVE_VALUES or not is_distinctive_key(keys):
            return False
        is_matched = values.match_codes(keys)[values.text.codes >= 0] >= 0
        return bool(is_matched.mean() >= _MIN_MATCH_FRACTION)

    def _find_reference(self, child: str, parent: str, *, through: bool) -> _Reference | None:
        """The smallest key of `parent` that most rows of `child` refer to."""
        if through and not self._list_references(child):
            return None
        pairs = self._pair_columns(child, parent, through=through)
        names = sorted(pairs, key=lambda name: not _is_named_as_key(name))[:_MAX_SHARED_COLUMNS]
        is_filled = [(self._read_column(parent, name).text.codes >= 0).mean() for name in names]
        names = [
            n for n, filled in zip(names, is_filled, strict=True) if filled >= _MIN_UNIQUE_FRACTION
        ]
        if not names or self._measure_uniqueness(parent, tuple(names)) < _MIN_MATCH_FRACTION:
            return None
        used_parts = {part for each in self._list_references(child) for part in each.key.columns}
        candidates = [
            tuple(name for name in self._tables[parent].names if name in columns)
            for size in range(1, _MAX_KEY_PARTS + 1)
            for columns in combinations(names, size)
        ]
        for min_fraction in (1.0, _MIN_UNIQUE_FRACTION):
            for columns in candidates:
                parts = tuple(pairs[name] for name in columns)
                own_parts = {part for part in parts if part in self._tables[child].names}
                if through and (own_parts == set(parts) or own_parts <= used_parts):
                    continue
                if self._measure_uniqueness(parent, columns) >= min_fraction and (
                    reference := self._verify_reference(child, parts, parent, columns)
                ):
                    return reference
        return None

    def _verify_reference(
        self, child: str, parts: tuple[str, ...], parent: str, columns: tuple[str, ...]
    ) -> _Reference | None:
        values = [self._read_part(child, part) for part in parts]
        rows = find_parent_rows(values, [self._read_column(parent, name) for name in columns])
        is_filled = np.min([each.text.codes for each in values], axis=0) >= 0
        fraction = float(np.mean(rows[is_filled] != NO_ROW)) if is_filled.any() else 0.0
        is_issued = len(parts) == 1 and match_pattern(values[0].text.levels, _ISSUED_CODE).all()
        is_id = is_issued or all(map(_is_named_as_key, columns))
        if fraction < (_MIN_ID_MATCH_FRACTION if is_id else _MIN_MATCH_FRACTION):
            return None
        is_person_id = len(parts) == 1 and parts == columns and is_named_as_unit_id(parts[0])
        if fraction < 1 and is_person_id and self._measure_uniqueness(child, parts) == 1:
            return None  # Each table has people whom the other lacks, so neither is the parent.
        key = ForeignKey(child, parent, parts, parent, is_optional=not is_filled.all())
        return _Reference(key, columns, rows, fraction)

    def _accept_references(self, candidates: Sequence[_Reference | None]) -> None:
        """Accept `candidates`, best first, unless they form a cycle or name a second key."""

        def rank_reference(reference: _Reference) -> tuple[float, ...]:
            parent = self._tables[reference.key.parent]
            attributes = find_person_attributes(parent)
            entity = list_entity_words(reference.key.parent)[-1:]
            return (
                reference.key.is_optional,
                -self._measure_uniqueness(reference.key.parent, reference.parent_columns),
                -reference.match_fraction,
                list_entity_words(reference.parent_columns[-1])[-1:] != entity,
                not (attributes.sex or attributes.birth),
                -len(parent.columns),
            )

        for reference in sorted(filter(None, candidates), key=rank_reference):
            graph: dict[str, list[str]] = {}
            for each in (*self._references, reference):
                graph.setdefault(each.key.table, []).append(each.key.parent)
            try:
                TopologicalSorter(graph).prepare()
            except CycleError:
                continue
            if all(
                each.parent_columns == reference.parent_columns
                for each in self._references
                if each.key.parent == reference.key.parent
            ):
                self._references.append(reference)

    def _drop_implied_references(self) -> None:
        """Keep one of a table's references by the same columns, and none within a larger one."""

        def is_ancestor(ancestor: str, name: str) -> bool:
            parents = [each.key.parent for each in self._list_references(name)]
            return any(each == ancestor or is_ancestor(ancestor, each) for each in parents)

        def is_implied(key: ForeignKey, other: ForeignKey) -> bool:
            if set(key.columns) == set(other.columns):  # Tables that are one to one.
                is_sibling = not is_ancestor(key.parent, other.parent)
                has_priority = keys.index(other) < keys.index(key)
                return is_ancestor(other.parent, key.parent) or (is_sibling and has_priority)
            is_within = set(key.columns) < set(other.columns) and not other.is_optional
            return is_within and is_ancestor(key.parent, other.parent)

        keys = [each.key for each in self._references]
        self._references = [
            each
            for each in self._references
            if not any(
                other != each.key and other.table == each.key.table and is_implied(each.key, other)
                for other in keys
            )
        ]

    def _add_implicit_tables(self, schemas: dict[str, TableSchema]) -> None:
        """Add a table for each person's id that repeats, and each id that only links tables."""
        holders: dict[str, list[tuple[str, str]]] = {}
        for name, schema in schemas.items():
            linked_parts = {part for key in schema.foreign_keys for part in key.columns}
            for column in self._discrete_names[name]:
                is_id = is_named_as_id(column) or is_named_as_person_number(column)
                if is_id and column not in linked_parts and schema.primary_key != (column,):
                    holders.setdefault(column.casefold(), []).append((name, column))
        for pairs in holders.values():
            name, column = pairs[0]
            words = list_entity_words(column)
            repeats = all(self._measure_uniqueness(n, (c,)) < 1 for n, c in pairs)
            is_person = bool(words) and is_named_as_unit_id(column)
            has_finer_parent = any(
                len(self._tables.get(key.parent, ()))
                > len(self._read_column(name, column).text.levels)
                for key in schemas[name].foreign_keys
            )
            is_shared = len(pairs) > 1 and (repeats or bool(words))
            if not (is_shared or (repeats and is_person and not has_finer_parent)):
                continue
            parent = f"{'_'.join(words) if words and ''.join(words).isascii() else 'unit'}s"
            while parent in schemas or not parent.isidentifier():
                parent = f"all_{parent}"
            schemas[parent] = TableSchema(parent, (column,), is_implicit=True)
            for child, part in pairs:
                has_blanks = bool((self._read_column(child, part).text.codes < 0).any())
                key = ForeignKey(child, parent, (part,), parent, has_blanks)
                keys = (key, *schemas[child].foreign_keys)
                schemas[child] = replace(schemas[child], foreign_keys=keys)

    def _find_key(self, table: TableSchema) -> tuple[str, ...]:
        """The primary key of a table that nothing refers to, if its names suggest one."""
        names = self._discrete_names[table.name]
        required = [key for key in table.foreign_keys if not key.is_optional]
        linked = tuple(n for n in names if any(n in key.columns for key in required))
        serials = [n for n in names if is_named_as_serial(n) and n not in table.key_columns]
        candidates: list[tuple[str, ...]] = [
            (n,) for n in serials if is_named_as_id(n) or not linked
        ]
        if linked:
            candidates += [linked, *((*linked, name) for name in serials)]
        unique_keys = (c for c in candidates if self._measure_uniqueness(table.name, c) == 1)
        return next(unique_keys, ())

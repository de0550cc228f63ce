"""The conditions on a table's rows that sampling verifies: rules, and unique keys."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from synthwright.core.arrays import Mask
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import NO_ROW
from synthwright.core.related_columns import (
    AncestorColumn,
    RelatedColumn,
    RowIndex,
    StoredColumn,
    compute_related_columns,
    list_required_keys,
)
from synthwright.core.unit_counts import count_units
from synthwright.gold.linked_rules import LinkedRule, prepend_path, resolve_rule
from synthwright.gold.relations.base import MIN_EVIDENCE, Relation
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import list_cross_table_rules
from synthwright.synthesis.linked.context import RelatedColumns
from synthwright.synthesis.linked.drafts import set_links


class Check(Protocol):
    """A condition on the rows of the table `table_name`, which reads `columns`."""

    @property
    def table_name(self) -> str: ...
    @property
    def columns(self) -> RelatedColumns: ...
    def find_violations(self, dataset: Dataset) -> Mask: ...


@dataclass(frozen=True, eq=False)
class UniqueKey:
    """No two rows of the table `table_name` are equal in all of `columns`."""

    table_name: str
    columns: RelatedColumns
    allows_blanks: bool = False

    def find_violations(self, dataset: Dataset) -> Mask:
        """Return a mask of the rows that repeat an earlier row's key, or have a blank part."""
        frame = compute_related_columns(dataset, self.table_name, self.columns).frame
        is_blank, is_repeated = frame.isna().any(axis=1), frame.duplicated()
        return np.asarray(is_repeated & ~is_blank if self.allows_blanks else is_repeated | is_blank)


@dataclass(frozen=True, repr=False, eq=False)
class RelationCheck:
    """The found `relations` between `columns` hold."""

    table_name: str
    columns: RelatedColumns
    relations: Sequence[Relation]

    def find_violations(self, dataset: Dataset) -> Mask:
        """Return a mask of the rows that violate any of `relations`."""
        names = {name for relation in self.relations for name in relation.columns}
        columns = {name: column for name, column in self.columns.items() if name in names}
        table = compute_related_columns(dataset, self.table_name, columns)
        is_violating = np.zeros(len(table), np.bool_)
        for relation in self.relations:
            is_violating |= relation.find_violations(table)
        return is_violating


def describe_check(check: Check) -> str:
    """Return `check` in words, for a message."""
    if isinstance(check, LinkedRule):
        return f"`{check.expression.text}`"
    return f"a unique {' and '.join(check.columns)}"


def find_failing_rows(dataset: Dataset, name: str, checks: Iterable[Check]) -> Mask:
    """Return a mask of the rows of table `name` that violate any of `checks`."""
    is_failing = np.zeros(len(dataset.tables[name]), np.bool_)
    for check in checks:
        is_failing |= check.find_violations(dataset)
    return is_failing


def select_link_checks(checks: Iterable[Check], keys: Sequence[ForeignKey]) -> list[Check]:
    """Return the `checks` that read only ancestors through `keys`, the last key among them."""
    return [
        check
        for check in checks
        if (first_keys := list_first_keys(check.columns.values())) is not None
        and keys[-1] in first_keys
        and first_keys <= set(keys)
    ]


def list_first_keys(columns: Collection[RelatedColumn]) -> set[ForeignKey] | None:
    """Return the first key of the path of each of `columns`; None if one is not an ancestor's."""
    paths = [column.path for column in columns if isinstance(column, AncestorColumn)]
    return {path[0] for path in paths} if len(paths) == len(columns) else None


def list_read_tables(check: Check) -> set[str]:
    """Return the names of the tables that must be drawn before `check` can be evaluated."""
    keys = [key for column in check.columns.values() for key in list_required_keys(column)]
    return {check.table_name, *(key.table for key in keys)}


def resolve_table_rules(training: Dataset, study: Study, name: str) -> list[LinkedRule]:
    """Return the rules of table `name`, except those on a column that Step 1 excluded."""
    cross_table_rules = list_cross_table_rules(study, name)
    return [
        resolve_rule(training, name, text)
        for text in study.tables[name].rules
        if text in cross_table_rules
        or set(parse_expression(text).columns) <= set(training.tables[name].names)
    ]


def list_unique_keys(training: Dataset, name: str) -> list[UniqueKey]:
    """Return the primary key of table `name` unless it is generated, and the unique links found."""
    schema, columns = training.schema, {}
    for part in schema[name].primary_key:
        path, origin_column = schema.trace_key_part(name, part)
        is_stored = origin_column in training.tables[path[-1].parent if path else name].names
        columns[part] = prepend_path(path, StoredColumn(origin_column) if is_stored else RowIndex())
    is_generated = not columns or RowIndex() in columns.values()
    owner_key = schema.get_owner_key(name)
    links = [
        _build_unique_link(owner_key, key)
        for key in schema[name].foreign_keys
        if owner_key not in (None, key) and _is_link_unique(training, owner_key, key)
    ]
    return links if is_generated else [UniqueKey(name, columns), *links]


def _build_unique_link(owner_key: ForeignKey, key: ForeignKey) -> UniqueKey:
    """Return the condition that no two siblings refer to the same row through `key`."""
    columns = {each.name: AncestorColumn((each,), RowIndex()) for each in (owner_key, key)}
    return UniqueKey(key.table, columns, allows_blanks=True)


def _is_link_unique(training: Dataset, owner_key: ForeignKey, key: ForeignKey) -> bool:
    """Whether no siblings share a parent through `key`, where many units would by chance."""
    unique_key, parent_rows = _build_unique_link(owner_key, key), training.parent_rows[key]
    if (parent_rows == NO_ROW).all() or unique_key.find_violations(training).any():
        return False
    shuffled = set_links(training, {key: np.random.default_rng(0).permutation(parent_rows)})
    units = training.tables[key.table].units
    return count_units(units, unique_key.find_violations(shuffled)) >= MIN_EVIDENCE

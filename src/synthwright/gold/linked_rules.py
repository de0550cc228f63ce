"""Rules across related tables: the columns that they name, and the rows that violate them.

A rule may name an ancestor's column (`patients.born`), the column of a one-to-one child of the
table or of an ancestor, and an aggregate of children (`count(tests)`, `sum(items.amount)`).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from synthwright.core.arrays import Mask
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset, DatasetSchema, ForeignKey
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.related_columns import (
    AggregateFunction,
    AncestorColumn,
    ChildAggregate,
    KeyPath,
    RelatedColumn,
    StoredColumn,
    compute_related_columns,
    list_key_paths,
)
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import list_cross_table_rules


@dataclass(frozen=True, eq=False)
class LinkedRule:
    """A rule of the table `table_name`, with the definition of each name in it."""

    table_name: str
    expression: Expression
    columns: Mapping[str, RelatedColumn]

    def find_violations(self, dataset: Dataset) -> Mask:
        """Return a mask of the rows of `table_name` for which the rule is false."""
        table = compute_related_columns(dataset, self.table_name, self.columns)
        return ~self.expression.evaluate_constraint(table)


def find_rule_violations(dataset: Dataset, study: Study) -> Iterator[tuple[str, str, Mask]]:
    """Yield the table name, text and row mask of each cross-table rule that `dataset` violates.

    Raises a `StudyError` if a rule names an unknown column.
    """
    for name in dataset.schema.names:
        for text in list_cross_table_rules(study, name):
            if (is_violating := resolve_rule(dataset, name, text).find_violations(dataset)).any():
                yield name, text, is_violating


def resolve_rule(dataset: Dataset, table_name: str, text: str) -> LinkedRule:
    """Parse the rule `text` of `table_name`. An unknown name in it raises a `StudyError`."""
    expression, columns = parse_expression(text), list_nameable_columns(dataset, table_name)
    for name in expression.columns:
        if name not in columns:
            raise StudyError(
                f"tables.{table_name}.rules: in `{text}`, there is no column {name!r}."
                f"{format_suggestion(name, columns)} A rule may name the columns of its table, "
                "`parent.column`, `count(child)`, and the sum, mean, min or max of `child.column`. "
                "It cannot name a private key or an identifier."
            )
    return LinkedRule(table_name, expression, {name: columns[name] for name in expression.columns})


def list_nameable_columns(dataset: Dataset, table_name: str) -> dict[str, RelatedColumn]:
    """Return the definition of every name that a rule of `table_name` may use."""
    schema = dataset.schema
    paths = list_key_paths(schema, schema[table_name].foreign_keys)
    columns: dict[str, RelatedColumn] = {}
    for path in [(), *paths]:
        ancestor_name = path[-1].parent if path else table_name
        prefix = f"{path[-1].name}." if path else ""
        for name, column in list_own_columns(dataset, ancestor_name).items():
            columns.setdefault(prefix + name, prepend_path(path, column))
    for path in [(), *paths]:
        for key in schema.list_child_keys(path[-1].parent if path else table_name):
            if key not in path and is_one_to_one(schema, key):
                for name, column in list_own_columns(dataset, key.table).items():
                    first = prepend_path(path, ChildAggregate(key, "first", column))
                    columns.setdefault(f"{key.table}.{name}", first)
    for key in schema.list_child_keys(table_name):
        columns.setdefault(f"count({key.table})", ChildAggregate(key, "count"))
        for name, column in list_own_columns(dataset, key.table).items():
            for function in AGGREGATE_FUNCTIONS[dataset.tables[key.table].get_column(name).kind]:
                aggregate = ChildAggregate(key, function, column)
                columns.setdefault(f"{function}({key.table}.{name})", aggregate)
    return columns


AGGREGATE_FUNCTIONS: Mapping[ColumnType, tuple[AggregateFunction, ...]] = {
    ColumnType.NUMBER: ("sum", "mean", "min", "max"),
    ColumnType.DATE: ("min", "max"),
    ColumnType.CATEGORY: (),
}


def list_own_columns(dataset: Dataset, table_name: str) -> dict[str, RelatedColumn]:
    """Return the columns of `table_name`. One that holds a public key is read from its origin."""
    columns: dict[str, RelatedColumn] = {}
    for name in dataset.tables[table_name].names:
        path, origin_name = dataset.schema.trace_key_part(table_name, name)
        is_copied = name in dataset.schema[table_name].key_columns
        columns[name] = (
            prepend_path(path, StoredColumn(origin_name)) if is_copied else StoredColumn(name)
        )
    return columns


def prepend_path(path: KeyPath, column: RelatedColumn) -> RelatedColumn:
    """Return `column` of the table at the end of `path`, as read from the table at its start."""
    if isinstance(column, AncestorColumn):
        return AncestorColumn((*path, *column.path), column.source)
    return AncestorColumn(path, column) if path else column


def is_one_to_one(schema: DatasetSchema, key: ForeignKey) -> bool:
    """Whether the primary key of `key.table` allows a parent at most one row through `key`."""
    primary_key = schema[key.table].primary_key
    return bool(primary_key) and set(primary_key) <= set(key.columns)

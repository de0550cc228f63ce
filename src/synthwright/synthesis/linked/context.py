"""The predictors that a table takes from its ancestors and from their other descendants."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import NO_ROW, concat_columns
from synthwright.core.related_columns import (
    AncestorColumn,
    ChildAggregate,
    RelatedColumn,
    RowIndex,
    StoredColumn,
    compute_related_columns,
    follow_key_path,
    list_key_paths,
)
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.gold.linked_rules import is_one_to_one, prepend_path
from synthwright.gold.relations.base import MIN_EVIDENCE
from synthwright.gold.relations.identity import find_identities
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.sequential.ordering import MAX_ROWS, compute_mutual_information

MAX_CONTEXT_COLUMNS = 16
MAX_COUNTED_LEVELS = 12  # Of one category, the levels whose count per parent is a predictor.
MAX_SUMMARY_DEPTH = 2

type RelatedColumns = Mapping[str, RelatedColumn]


def list_context_columns(
    training: Dataset, keys: Iterable[ForeignKey], drawn_names: Collection[str]
) -> dict[str, RelatedColumn]:
    """Return every predictor that is reached through `keys`, once `drawn_names` are drawn."""
    columns: dict[str, RelatedColumn] = {}
    prefixes, visited = set[str](), list[tuple[str, Ints]]()
    for path in list_key_paths(training.schema, keys):
        name, prefix, rows = path[-1].parent, path[-1].name, follow_key_path(training, path)
        if any(n == name and ((r == rows) | (rows == NO_ROW)).all() for n, r in visited):
            continue
        visited.append((name, rows))
        if prefix in prefixes:
            prefix = ".".join(key.name for key in path)
        prefixes.add(prefix)
        sources = list_stored_columns(training, name)
        if not training.schema[name].is_public:
            sources |= summarize_children(training, name, drawn_names, path)
        elif len(training.schema[name].primary_key) > 1:
            sources["(row)"] = RowIndex(ColumnType.CATEGORY)
        for source_name, source in sources.items():
            columns.setdefault(f"{prefix}.{source_name}", AncestorColumn(path, source))
    return columns


def list_stored_columns(dataset: Dataset, name: str) -> dict[str, RelatedColumn]:
    """Return the columns of table `name` that are not copied from a parent."""
    schema = dataset.schema
    return {
        column: StoredColumn(column)
        for column in dataset.tables[name].names
        if column not in schema[name].key_columns or not schema.trace_key_part(name, column)[0]
    }


def summarize_children(
    training: Dataset,
    name: str,
    drawn_names: Collection[str],
    counted_keys: Collection[ForeignKey] = (),
    depth: int = MAX_SUMMARY_DEPTH,
) -> dict[str, RelatedColumn]:
    """Return aggregates over the descendants of table `name` among `drawn_names`.

    Of the children through `counted_keys`, only the count is taken.
    """
    columns: dict[str, RelatedColumn] = {}
    for key in training.schema.list_child_keys(name):
        if key.table not in drawn_names:
            continue
        label = key.table if key.name == name else f"{key.table} by {key.name}"
        columns[f"count({label})"] = ChildAggregate(key, "count")
        if key in counted_keys:
            continue
        sources = list_stored_columns(training, key.table)
        for lookup_key in training.schema[key.table].foreign_keys:
            if training.schema[lookup_key.parent].is_public:
                for column, source in list_stored_columns(training, lookup_key.parent).items():
                    sources[f"{lookup_key.name}.{column}"] = prepend_path((lookup_key,), source)
        if depth > 1:
            sources |= summarize_children(training, key.table, drawn_names, (), depth - 1)
        columns.update(_list_aggregates(training, key, label, sources))
    return columns


def _list_aggregates(
    training: Dataset, key: ForeignKey, label: str, sources: RelatedColumns
) -> Iterator[tuple[str, RelatedColumn]]:
    if is_one_to_one(training.schema, key) or training.count_children(key).max(initial=0) <= 1:
        yield from ((f"{label}.{n}", ChildAggregate(key, "first", s)) for n, s in sources.items())
        return
    table = compute_related_columns(training, key.table, sources)
    for column in table.columns:
        name, source = f"{label}.{column.name}", sources[column.name]
        if column.kind is ColumnType.NUMBER:
            yield f"mean({name})", ChildAggregate(key, "mean", source)
        elif column.kind is ColumnType.DATE:
            yield f"min({name})", ChildAggregate(key, "min", source)
            yield f"max({name})", ChildAggregate(key, "max", source)
        else:
            unit_counts = count_units_per_level(table, column.name).nlargest(MAX_COUNTED_LEVELS)
            for level in unit_counts.index[unit_counts >= MIN_EVIDENCE]:
                yield f"count({name} = {level})", ChildAggregate(key, "count", source, level)


def select_context_columns(
    training: Dataset,
    name: str,
    candidates: RelatedColumns,
    targets: Table,
    required: RelatedColumns,
    max_count: int = MAX_CONTEXT_COLUMNS,
) -> dict[str, RelatedColumn]:
    """Return `required`, and up to `max_count` `candidates` as predictors of `targets`.

    The targets take turns to select by mutual information. The dates of ancestors are added if a
    target is a date, since they may bound it. `targets` has the rows of the table `name`.
    """
    selected = dict(required)
    candidates = {
        candidate_name: column
        for candidate_name, column in candidates.items()
        if candidate_name not in (*required, *targets.names) and column not in required.values()
    }
    if not candidates or not targets.columns:
        return selected
    row_indices = np.random.default_rng(0).permutation(len(targets))[:MAX_ROWS]
    table = compute_related_columns(training, name, {**required, **candidates})
    sample = replace(table.take(row_indices), units=None)
    copies = {relation.copy for relation in find_identities(sample)}
    names = [n for n in candidates if n not in copies and _is_varying(table, n)]
    if any(column.kind is ColumnType.DATE for column in targets.columns):
        dates = [n for n in names if table.get_column(n).kind is ColumnType.DATE]
        selected |= {n: candidates[n] for n in dates[:max_count]}
    if len(names) > max_count:
        sample = concat_columns([sample.select(names), targets.take(row_indices)])
        information = compute_mutual_information(list(encode_table(sample).values()))
        rankings = np.argsort(-information[len(names) :, : len(names)], axis=1, kind="stable")
        names = [names[index] for index in dict.fromkeys(chain(*rankings.T))][:max_count]
    return selected | {n: column for n, column in candidates.items() if n in names}


def _is_varying(table: Table, name: str) -> bool:
    return name in table.missing or table.frame[name].nunique(dropna=False) > 1

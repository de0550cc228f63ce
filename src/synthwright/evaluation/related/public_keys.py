"""Rare references to a public table, which disclose nothing if unused rows get as many."""

from dataclasses import replace

from scipy.stats import hypergeom

from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.evaluation.related.context import DatasetContext

_ALPHA = 0.005


def mark_public_keys(context: DatasetContext, name: str, table: Table) -> Table:
    """`table`, a view of table `name`, with the rare keys that chance explains marked `public`."""
    key_names = context.schema[name].key_columns
    columns = (
        _mark_column(context, name, column)
        if column.name in key_names and column.kind is ColumnType.CATEGORY
        else column
        for column in table.columns
    )
    return replace(table, columns=tuple(columns))


def _mark_column(context: DatasetContext, name: str, column: Column) -> Column:
    origin_name, origin_column = context.schema.find_key_origin(name, column.name)
    tables = [implicate.tables[name] for implicate in context.candidate.implicates]
    if not context.schema[origin_name].is_public or column.name not in tables[0].names:
        return column
    counts = count_units_per_level(context.gold.combined.tables[name], column.name)
    lookup_keys = context.gold.training.tables[origin_name].frame[origin_column]
    rare = set(counts.index[counts.between(1, MIN_UNITS - 1)])
    unused = set(lookup_keys) - set(counts.index[counts > 0])
    released = {value for table in tables for value in table.frame[column.name].unique()}
    rare_count, unused_count = len(rare & released), len(unused & released)
    # Synthwright spreads rare references evenly. Another tool shows that only by an unused key.
    if not rare_count or not (unused_count or context.candidate.provenance.methods):
        return column
    p_value = hypergeom.sf(rare_count - 1, len(rare | unused), len(rare), rare_count + unused_count)
    return replace(column, public=(*column.public, *sorted(rare))) if p_value >= _ALPHA else column

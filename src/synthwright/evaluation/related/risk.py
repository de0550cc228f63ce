"""Copies of a person's rows in related tables. Each function takes a `DatasetContext`."""

from collections.abc import Sequence

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.dataset import Dataset, concat_datasets
from synthwright.core.table import Table
from synthwright.evaluation.context import MetricContext, Scope, Score, memoize
from synthwright.evaluation.related.context import DatasetContext
from synthwright.evaluation.related.views import find_descendants, list_value_columns
from synthwright.evaluation.risk.copied_histories import ALPHA, OwnedRows, count_copied_histories


@memoize
def _build_table_context(context: DatasetContext, name: str) -> MetricContext:
    names = list_value_columns(context.gold.training, name)

    def select_columns(dataset: Dataset) -> Table:
        return dataset.tables[name].select(n for n in names if n in dataset.tables[name].names)

    return context.build_view_context(name, select_columns)


def _find_owners(dataset: Dataset, name: str, owner_name: str) -> Ints:
    if name == owner_name:
        return np.arange(len(dataset.tables[name]))
    return dict(find_descendants(dataset, owner_name))[name]


def _count_copies(
    context: DatasetContext, owner_name: str, names: Sequence[str], alpha: float
) -> Score:
    """The rows of table `owner_name` whose rows in the tables `names` reappear together."""
    gold, parts = context.gold, []
    real = gold.combined if context.is_sealed else concat_datasets([gold.training, gold.holdout])
    for name in names:
        view = _build_table_context(context, name)
        owners = [_find_owners(each, name, owner_name) for each in context.candidate.implicates]
        columns = np.arange(len(view.encoder.names))
        parts.append(OwnedRows(view, columns, _find_owners(real, name, owner_name), owners))
    member_count, real_count = (len(each.tables[owner_name]) for each in (gold.training, real))
    count = float(count_copied_histories(parts, member_count, real_count, context.seed, alpha))
    return Score(count, count, count, columns=tuple(names))


def count_copied_persons(context: DatasetContext, scope: Scope) -> list[Score]:
    """The copies beyond chance: of whole persons, and of one parent's rows in one child table."""
    real, schema = context.gold.training, context.schema
    names = [
        name
        for name in schema.partitioned_names
        if set(list_value_columns(real, name))
        & set(context.candidate.implicates[0].tables[name].names)
    ]
    groups = [(schema.unit_table, names)] if names else []
    for name in names:
        key = schema.get_owner_key(name)
        if key and name != schema.unit_table and real.count_children(key).max(initial=0) > 1:
            groups.append((key.parent, [name]))
    return [_count_copies(context, *group, ALPHA / len(groups)) for group in groups]

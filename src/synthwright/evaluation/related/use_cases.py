"""The rows and columns that a use case analyses among related tables."""

from collections.abc import Sequence

from synthwright.core.dataset import Dataset
from synthwright.core.grouping import concat_columns
from synthwright.core.related_columns import compute_related_columns
from synthwright.core.table import Table
from synthwright.evaluation.related.views import add_parent_ids
from synthwright.gold.linked_rules import list_nameable_columns
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import UseCase


def group_use_cases(study: Study) -> dict[str, tuple[UseCase, ...]]:
    """The use cases of `study` by their `table`, which defaults to that of the privacy unit."""
    groups: dict[str, tuple[UseCase, ...]] = {}
    for use_case in study.use_cases:
        name = use_case.table or study.dataset_schema.unit_table
        groups[name] = (*groups.get(name, ()), use_case.model_copy(update={"table": None}))
    return groups


def build_use_case_view(name: str, use_cases: Sequence[UseCase], dataset: Dataset) -> Table:
    """The table `name`, with the related columns and the ids of groups that `use_cases` name."""
    table, nameable_columns = dataset.tables[name], list_nameable_columns(dataset, name)
    names = {column for use_case in use_cases for column in use_case.columns} - set(table.names)
    related = {n: column for n, column in nameable_columns.items() if n in names}
    table = concat_columns([table, compute_related_columns(dataset, name, related)])
    return add_parent_ids(table, dataset, name, _list_groups(use_cases))


def _list_groups(use_cases: Sequence[UseCase]) -> list[str]:
    return [name for case in use_cases for model in case.mixed_models for name in model.groups]

"""The input of the metrics that span related tables."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from synthwright.core.candidate import Candidate
from synthwright.core.dataset import Dataset
from synthwright.core.expression import parse_expression
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.evaluation.context import MetricContext, ReferenceData
from synthwright.evaluation.related.views import DatasetSummarizer, add_parent_ids, list_cluster_ids
from synthwright.schemas.structure import Cluster
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study

type View = Callable[[Dataset], Table]


def is_in_table(names: Iterable[str], table_name: str) -> bool:
    """Whether all of `names`, which have the form `table.column`, are in the table `table_name`."""
    return all(name.startswith(f"{table_name}.") for name in names)


def build_view_study(study: Study, real: Dataset, name: str) -> Study:
    """The study of a view that has the rows of table `name`.

    It has the checks and subgroups that name no other table, without their prefix. It keeps
    `tables`, which tells the metrics that its units are declared.
    """
    thresholds, prefix = study.thresholds, f"{name}."
    subgroups = {
        subgroup: re.sub(rf"""("[^"]*"|'[^']*')|(?<![\w.]){name}\.""", lambda m: m[1] or "", text)
        for subgroup, text in thresholds.subgroups.items()
        if is_in_table(parse_expression(text).columns, name)
    }
    other_subgroups = thresholds.subgroups.keys() - subgroups.keys()
    checks = {
        check_name: check.model_copy(
            update={"columns": tuple(n.removeprefix(prefix) for n in check.columns)}
        )
        for check_name, check in thresholds.checks.items()
        if is_in_table(check.columns, name) and check.subgroup not in other_subgroups
    }
    return build_table_study(study, name).model_copy(
        update={
            "tables": study.tables,
            "clusters": tuple(Cluster(id=prefix) for prefix in list_cluster_ids(real, name)),
            "thresholds": thresholds.model_copy(update={"checks": checks, "subgroups": subgroups}),
        }
    )


class DatasetContext:
    """A candidate of related tables, and their gold standard."""

    def __init__(
        self,
        gold: GoldStandard[Dataset],
        candidate: Candidate[Dataset],
        study: Study,
        seed: Seed,
        *,
        sealed: bool,
    ) -> None:
        self.gold, self.candidate, self.study, self.seed = gold, candidate, study, seed
        self.is_sealed, self.schema = sealed, gold.training.schema
        self.cache: dict[Hashable, Any] = {}

    @cached_property
    def summarizer(self) -> DatasetSummarizer:
        return DatasetSummarizer(self.gold.combined)

    def apply_view(self, name: str, view: View) -> tuple[GoldStandard, Candidate, Study]:
        """The one-table inputs of Step 3 for `view`, which has the rows of table `name`."""
        study = build_view_study(self.study, self.gold.training, name)

        def build_table(dataset: Dataset) -> Table:
            return add_parent_ids(view(dataset), dataset, name, study.cluster_columns)

        gold, candidate = self.gold.select_table(name), self.candidate.select_table(name)
        training = build_table(self.gold.training)
        holdout, sealed = (
            build_table(dataset) if len(table) else training.take(np.arange(0))
            for dataset, table in (
                (self.gold.holdout, gold.holdout),
                (self.gold.sealed, gold.sealed),
            )
        )
        return (
            replace(gold, training=training, holdout=holdout, sealed=sealed),
            replace(candidate, implicates=tuple(map(build_table, self.candidate.implicates))),
            study,
        )

    def build_view_context(self, name: str, view: View) -> MetricContext:
        """The context of the one-table metrics for `view`, which has the rows of table `name`."""
        gold, candidate, study = self.apply_view(name, view)
        names = [n for n in gold.training.names if n in candidate.implicates[0].names]
        reference = ReferenceData(gold, names, study, self.seed, sealed=self.is_sealed)
        return MetricContext(reference, candidate)

"""Utility across foreign keys. Each function takes a `DatasetContext`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from synthwright.core.dataset import qualify_name
from synthwright.core.grouping import NO_ROW
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    Scope,
    Score,
    get_subgroup_samples,
    memoize,
    subsample_indices,
)
from synthwright.evaluation.intervals import compute_bonferroni_z, compute_wilson_interval
from synthwright.evaluation.related.context import DatasetContext
from synthwright.evaluation.related.views import COUNT, find_descendants, join_ancestors
from synthwright.evaluation.utility import correlation, tables
from synthwright.evaluation.utility.boosted_discriminator import fit_boosted_discriminator
from synthwright.evaluation.utility.crosstab import Crosstab
from synthwright.gold.linked_rules import find_rule_violations

_MAX_PAIRS_PER_VIEW = 600

type _Views = dict[str, MetricContext]  # By the table whose rows they have.


def _has_enough_rows(context: DatasetContext, name: str) -> bool:
    return len(context.gold.training.tables[name]) >= MIN_ROWS


@memoize
def _build_parent_views(context: DatasetContext) -> _Views:
    """Each parent with its aggregated descendants. Shared parents count as clusters instead."""
    return {
        name: context.build_view_context(
            name,
            lambda dataset, name=name: context.summarizer.aggregate_descendants(dataset, name),  # type: ignore[misc]
        )
        for name in context.schema.partitioned_names
        if any(find_descendants(context.gold.training, name))
        and (name == context.schema.unit_table or _has_enough_rows(context, name))
    }


@memoize
def _build_child_views(context: DatasetContext) -> _Views:
    return {
        name: context.build_view_context(
            name,
            lambda dataset, name=name: join_ancestors(dataset, name),  # type: ignore[misc]
        )
        for name in context.schema.private_names
        if context.schema[name].foreign_keys and _has_enough_rows(context, name)
    }


def _qualify_columns(context: DatasetContext, name: str, score: Score) -> Score:
    own_names = context.gold.training.tables[name].names
    columns = tuple(qualify_name(name, n) if n in own_names else n for n in score.columns)
    return replace(score, columns=columns)


def compute_key_errors(context: DatasetContext, scope: Scope) -> list[Score]:
    """For each table, the highest share of rows whose key is duplicated, blank or an orphan."""
    scores = []
    for table in context.schema.tables:
        rates = []
        for implicate in context.candidate.implicates:
            keys = [key for key in table.foreign_keys if not key.is_optional]
            counts = [int((implicate.parent_rows[key] == NO_ROW).sum()) for key in keys]
            count = max([implicate.key_error_counts.get(table.name, 0), *counts])
            rates.append(min(count / max(len(implicate.tables[table.name]), 1), 1))
        scores.append(Score(max(rates), columns=(table.name,)))
    return scores


def compute_related_rule_violations(context: DatasetContext, scope: Scope) -> list[Score]:
    """For each table, the highest share of rows that violate a rule across tables."""
    scores = [
        Score(float(is_violating.mean()), columns=(name,))
        for implicate in context.candidate.implicates
        for name, _, is_violating in find_rule_violations(implicate, context.study)
    ]
    return scores or [Score(0.0)]


def compute_children_per_parent(context: DatasetContext, scope: Scope) -> list[Score]:
    """The one-way table error of each parent's number of rows in each lower table."""
    return [
        replace(score, columns=(name, *score.columns))
        for name, view in _build_parent_views(context).items()
        for child, _ in find_descendants(context.gold.training, name)
        for score in tables.compute_one_way(view, Scope((qualify_name(child, COUNT),)))
    ]


def _list_views(context: DatasetContext) -> Iterator[tuple[str, MetricContext]]:
    yield from _build_parent_views(context).items()
    yield from _build_child_views(context).items()


def _is_cross_table_pair(context: DatasetContext, name: str, pair: tuple[str, ...]) -> bool:
    """Whether `pair`, in a view of table `name`, has two tables that no other view compares."""
    own_names = context.gold.training.tables[name].names
    sources = {None if n in own_names else n.partition(".")[0] for n in pair}
    ancestors = context.gold.training.find_ancestor_rows(name)
    return len(sources) == 2 and not sources <= ancestors.keys()


def compute_related_two_way(context: DatasetContext, scope: Scope) -> list[Score]:
    """The two-way table errors of columns in different tables, or of their aggregates."""
    scores, views = [], list(_list_views(context))
    for name, view in views:
        names = view.encoder.get_names(view.get_column_indices(Scope()))
        pairs = [p for p in combinations(names, 2) if _is_cross_table_pair(context, name, p)]
        if not pairs:
            continue
        indices = subsample_indices(len(pairs), _MAX_PAIRS_PER_VIEW, view.seed.create_rng("pairs"))
        z = compute_bonferroni_z(view.z, len(indices) * len(views))
        # No plan gives a sparse table more real rows, so only its proven error counts.
        is_sparse = len(view.reference.training) < len(context.gold.training)
        for pair in (pairs[index] for index in indices):
            table = Crosstab.from_cells(
                *get_subgroup_samples(view, None),
                view.encoder.get_indices(pair),
                view.encoder.bin_counts,
            )
            score = table.estimate_total_variation(z, pair)
            if is_sparse:
                score = replace(score, value=score.low)
            scores.append(_qualify_columns(context, name, score))
    return scores


def compute_related_correlation(context: DatasetContext, scope: Scope) -> list[Score]:
    """The differences in rank correlation of numbers in different tables, or their aggregates."""
    return [
        _qualify_columns(context, name, score)
        for name, view in _list_views(context)
        if view.encoder.names
        for score in correlation.compute_rank_correlation(view, Scope())
        if _is_cross_table_pair(context, name, score.columns)
    ]


def compute_parent_detection_auc(context: DatasetContext, scope: Scope) -> list[Score]:
    """The AUC of the boosted discriminator on each parent with its aggregated descendants."""
    return [
        _qualify_columns(
            context, name, fit_boosted_discriminator(view, Scope()).compute_auc(view.z)
        )
        for name, view in _build_parent_views(context).items()
    ]


def compute_parent_detection_accuracy(context: DatasetContext, scope: Scope) -> list[Score]:
    """The cross-validated accuracy of the same discriminator, whose classes are of equal size."""
    scores = []
    for name, view in _build_parent_views(context).items():
        fit = fit_boosted_discriminator(view, Scope())
        is_correct = (fit.probabilities > 0.5) == fit.is_synthetic
        accuracy = float(np.average(is_correct, weights=fit.weights))
        low, high = compute_wilson_interval(accuracy, len(is_correct), view.z)
        scores.append(Score(accuracy, low, high, 0.5, (name,), fit.note))
    return scores

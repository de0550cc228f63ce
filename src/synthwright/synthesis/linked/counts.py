"""The number of children of each parent row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.expression import quote_name
from synthwright.core.grouping import build_integer_table, concat_columns
from synthwright.core.related_columns import compute_related_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.linked_rules import LinkedRule
from synthwright.synthesis.linked.blocks import PathAgreement
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_context_columns,
    select_context_columns,
)
from synthwright.synthesis.linked.drafts import allocate_rows
from synthwright.synthesis.linked.stage_fitter import TableFitInput
from synthwright.synthesis.relational.conditional_model import ConditionalModel


@dataclass(frozen=True, repr=False, eq=False)
class CandidateLimit:
    """A child needs a row of its block, and one to itself if `is_unique`."""

    agreement: PathAgreement
    is_unique: bool
    weights: Floats | None = None  # 1 for each row that may be referred to; None for all.

    @property
    def name(self) -> str:
        return f"candidates({self.agreement.key.name})"

    def format_rule(self, count_name: str) -> str:
        """Return the limit as a rule on the column `count_name`."""
        count, candidates = quote_name(count_name), quote_name(self.name)
        return f"{count} <= {candidates}" if self.is_unique else f"{candidates} > 0 or {count} == 0"


@dataclass(frozen=True, repr=False, eq=False)
class _CountPredictors:
    key: ForeignKey
    context: RelatedColumns  # As a child reads them.
    rule_columns: RelatedColumns  # As the parent reads them.
    limits: Sequence[CandidateLimit]

    def compute_table(self, dataset: Dataset) -> Table:
        """Return the predictors of each parent row."""
        probe = _allocate_one_child(dataset, self.key)
        candidate_counts = {
            limit.name: limit.agreement.compute_blocks(probe).sum_parent_weights(limit.weights)
            for limit in self.limits
        }
        return concat_columns(
            [
                compute_related_columns(dataset, self.key.parent, self.rule_columns),
                compute_related_columns(probe, self.key.table, self.context),
                build_integer_table(candidate_counts),
            ]
        )


@dataclass(frozen=True, repr=False, eq=False)
class CountModel:
    """The count is a number like any other, so a rare one is replaced."""

    predictors: _CountPredictors
    model: ConditionalModel | int  # The count itself, if all parents have the same.

    def sample(self, draft: Dataset, seed: Seed) -> Ints:
        """Return a count for each parent row of `draft`."""
        predictors = self.predictors.compute_table(draft)
        if not len(predictors):
            return np.zeros(0, np.int64)
        if isinstance(self.model, int):
            counts = np.full(len(predictors), self.model)
        else:
            model = self.model.draw_posterior(seed.derive_child("posterior"))
            table = model.sample(predictors, model.training.row_indices, seed, {})
            counts = np.nan_to_num(table.get_numbers(_format_count_name(self.predictors.key))).clip(
                0
            )
        for limit in self.predictors.limits:
            candidate_counts = predictors.get_numbers(limit.name)
            counts = np.minimum(counts, candidate_counts * (1 if limit.is_unique else counts))
        return counts.astype(np.int64)


def fit_count_model(
    fit_input: TableFitInput,
    key: ForeignKey,
    counts: Ints,
    rules: Sequence[LinkedRule] = (),
    limits: Sequence[CandidateLimit] = (),
) -> CountModel:
    """Fit `counts`, one for each row of `key.parent`. `rules` are that table's rules on them."""
    training, count_name = fit_input.training, _format_count_name(key)
    if not np.ptp(counts):
        return CountModel(_CountPredictors(key, {}, {}, limits), int(counts[0]))
    target = build_integer_table({count_name: counts})
    candidates = list_context_columns(training, [key], fit_input.drawn_names)
    context = select_context_columns(
        _allocate_one_child(training, key), key.table, candidates, target, {}
    )
    rule_columns = {n: c for rule in rules for n, c in rule.columns.items() if n != count_name}
    predictors = _CountPredictors(key, context, rule_columns, limits)
    table = concat_columns([predictors.compute_table(training), target])
    texts = [rule.expression.text for rule in rules]
    texts += [limit.format_rule(count_name) for limit in limits]
    fitter = fit_input.fitter.configure_structure(f"count {key.name}")
    return CountModel(
        predictors,
        fitter.configure_stage(table, [count_name], texts).fit("count", table, [count_name]),
    )


def _format_count_name(key: ForeignKey) -> str:
    return f"count({key.table})"


def _allocate_one_child(dataset: Dataset, key: ForeignKey) -> Dataset:
    parent_count = len(dataset.tables[key.parent])
    return allocate_rows(dataset, key.table, parent_count, {key: np.arange(parent_count)})

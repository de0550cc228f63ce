"""The interface of the models that assign a foreign key other than the owner's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Protocol

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import NO_ROW, build_integer_table, concat_columns
from synthwright.core.related_columns import compute_related_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.relations import Relation
from synthwright.synthesis.linked.blocks import PathAgreement
from synthwright.synthesis.linked.checks import Check, find_failing_rows
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_context_columns,
    select_context_columns,
)
from synthwright.synthesis.linked.drafts import find_sibling_groups, set_links
from synthwright.synthesis.linked.sibling_model import SiblingModel, fit_sibling_model
from synthwright.synthesis.linked.stage_fitter import TableFitInput

MAX_CONTEXT_COLUMNS = 10
WEIGHTED_REDRAW_ROUNDS = 20
MAX_REDRAW_ROUNDS = 80


class LinkModel(Protocol):
    def sample(self, draft: Dataset, seed: Seed) -> Dataset:
        """Return `draft` with the key assigned, and without the rows that can have no parent."""


@dataclass(frozen=True, repr=False, eq=False)
class LinkConstraints:
    """What a foreign key must satisfy, given the keys that are assigned before it."""

    earlier_keys: Sequence[ForeignKey]
    agreement: PathAgreement
    checks: Sequence[Check]

    @property
    def key(self) -> ForeignKey:
        return self.agreement.key

    def enforce_links(
        self,
        draft: Dataset,
        links: Ints,
        is_blank: Mask,
        weights: Floats,
        rng: np.random.Generator,
        soft_checks: Sequence[Check] = (),
    ) -> Dataset:
        """Set `links`, and redraw the infeasible ones in proportion to the parents' `weights`.

        The last rounds ignore `weights` and `soft_checks`. Only the rows in `is_blank` keep
        `NO_ROW`. One with no feasible parent is blank if the key is optional, and else dropped.
        """
        key, blocks, links = self.key, self.agreement.compute_blocks(draft), links.copy()
        has_candidate = blocks.sum_parent_weights() > 0
        checks = [*self.checks, *soft_checks]
        for round_index in count():
            if round_index == WEIGHTED_REDRAW_ROUNDS:
                weights, checks = np.ones(len(weights)), [*self.checks]
            is_failing = np.append(blocks.parent_ids, NO_ROW)[links] != blocks.child_ids
            is_failing |= find_failing_rows(set_links(draft, {key: links}), key.table, checks)
            is_failing &= ~is_blank
            rows = np.flatnonzero(is_failing & has_candidate)
            if not len(rows) or round_index == MAX_REDRAW_ROUNDS:
                break
            links[rows] = blocks.select_parents(rows, weights, rng.random(len(rows)))
        draft = set_links(draft, {key: np.where(is_failing, NO_ROW, links)})
        return draft if key.is_optional else draft.take_rows({key.table: ~is_failing})


@dataclass(frozen=True, repr=False, eq=False)
class DeterminedLink:
    """A key that another path of keys determines."""

    constraints: LinkConstraints

    def sample(self, draft: Dataset, seed: Seed) -> Dataset:
        key = self.constraints.key
        links = np.full(len(draft.tables[key.table]), NO_ROW)
        is_blank, weights = np.zeros(len(links), np.bool_), np.ones(len(draft.tables[key.parent]))
        return self.constraints.enforce_links(draft, links, is_blank, weights, seed.create_rng())


@dataclass(frozen=True, repr=False, eq=False)
class LinkDescriptionModel:
    """Samples the columns that describe each row's parent, given its context and its siblings."""

    table_name: str
    context: RelatedColumns
    model: SiblingModel
    relations: Sequence[Relation]  # Found between `context` and the descriptions.

    def sample(self, draft: Dataset, seed: Seed) -> tuple[Dataset, Table]:
        """Return the rows of `draft` that the record model keeps, and their descriptions."""
        name = self.table_name
        given = convert_dates(compute_related_columns(draft, name, self.context))
        table, row_indices = self.model.sample(given, find_sibling_groups(draft, name), seed, {})
        return draft.take_rows({name: row_indices}), table


def convert_dates(table: Table) -> Table:
    """Return `table` with its dates as numbers, which a model draws without a calendar."""
    names = [column.name for column in table.columns if column.kind is ColumnType.DATE]
    return concat_columns([table, build_integer_table({n: table.get_numbers(n) for n in names})])


def fit_description_model(
    fit_input: TableFitInput, constraints: LinkConstraints, targets: Table
) -> LinkDescriptionModel:
    """Fit `targets` in their order. They describe each row's parent through `constraints.key`."""
    training, name = fit_input.training, fit_input.name
    candidates = list_context_columns(training, constraints.earlier_keys, fit_input.drawn_names)
    context = select_context_columns(training, name, candidates, targets, {}, MAX_CONTEXT_COLUMNS)
    given = compute_related_columns(training, name, context)
    table = convert_dates(concat_columns([given, targets]))
    fitter = fit_input.fitter.configure_structure(f"link {constraints.key.name}")
    fitter = replace(fitter, plan=fitter.plan.model_copy(update={"order": targets.names}))
    fitter = fitter.configure_stage(table, targets.names)
    # A described number only guides the choice of a parent, so no relation needs to bound it.
    labels = {column.name for column in table.columns if column.kind is ColumnType.CATEGORY}
    given_names = {n for n in context if given.get_column(n).kind is not ColumnType.DATE}
    relations = [r for r in fitter.relations if set(r.columns) <= labels | given_names]
    fitter, groups = replace(fitter, relations=relations), find_sibling_groups(training, name)
    model = fit_sibling_model(table, groups, targets.names, fitter)
    relations = [r for r in fitter.relations if not context.keys().isdisjoint(r.columns)]
    return LinkDescriptionModel(name, context, model, relations)

"""The model of one private table: its rows per owner, then its other links, then its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.related_columns import RowIndex
from synthwright.core.seed import Seed
from synthwright.gold.linked_rules import LinkedRule
from synthwright.synthesis.linked.attributes import (
    AttributeModel,
    AttributeProblem,
    build_attribute_problem,
    fit_attribute_model,
)
from synthwright.synthesis.linked.blocks import find_path_agreement
from synthwright.synthesis.linked.checks import (
    Check,
    UniqueKey,
    find_failing_rows,
    list_first_keys,
    list_unique_keys,
    select_link_checks,
)
from synthwright.synthesis.linked.counts import CandidateLimit, CountModel, fit_count_model
from synthwright.synthesis.linked.drafts import allocate_rows, sort_siblings
from synthwright.synthesis.linked.links import DeterminedLink, LinkConstraints, LinkModel
from synthwright.synthesis.linked.lookup_links import fit_lookup_link
from synthwright.synthesis.linked.matched_links import fit_matched_link
from synthwright.synthesis.linked.stage_fitter import TableFitInput
from synthwright.synthesis.linked.subset_links import (
    Candidates,
    find_subset_candidates,
    fit_subset_link,
    sort_by_candidate,
)


@dataclass(frozen=True, repr=False, eq=False)
class TableModel:
    name: str
    count_model: CountModel | None  # None for a table with no owner.
    rows_per_unit: float
    link_models: Sequence[LinkModel]
    attribute_model: AttributeModel | None

    def sample(
        self, draft: Dataset, unit_count: int, seed: Seed, clamped: dict[str, int]
    ) -> tuple[Dataset, int]:
        """Return `draft` with the table, and the number of its rows that were infeasible.

        `unit_count` is the row count of the unit table, to which a table with no owner is scaled.
        """
        name, owner_key = self.name, draft.schema.get_owner_key(self.name)
        if self.count_model is None or owner_key is None:
            draft = allocate_rows(draft, name, max(round(self.rows_per_unit * unit_count), 1))
        else:
            counts = self.count_model.sample(draft, seed.derive_child("counts"))
            owner_rows = np.repeat(np.arange(len(counts)), counts)
            draft = allocate_rows(draft, name, len(owner_rows), {owner_key: owner_rows})
        row_count = len(draft.tables[name])
        for index, link_model in enumerate(self.link_models):
            draft = link_model.sample(draft, seed.derive_child("link", index))
        if self.attribute_model:
            draft = self.attribute_model.draw_rows(draft, seed.derive_child("columns"), clamped)
            draft = self.attribute_model.repair_rows(draft, seed)
            is_failing = find_failing_rows(draft, name, self.attribute_model.checks)
            draft = draft.take_rows({name: ~is_failing})
        return draft, row_count - len(draft.tables[name])


@dataclass(frozen=True, repr=False, eq=False)
class TableDesign:
    """The stages of one table, before any model is fitted."""

    fit_input: TableFitInput  # With the table's rows in the order in which they are drawn.
    checks: Sequence[Check]
    links: Sequence[LinkConstraints]
    candidates: Candidates | None  # Set if the first of `links` selects a subset.
    problem: AttributeProblem


def design_table(fit_input: TableFitInput, rules: Sequence[LinkedRule]) -> TableDesign:
    """Order the table's keys, and select its predictors. Its rows must satisfy `rules`."""
    name = fit_input.name
    training = sort_siblings(fit_input.training, name)
    schema, owner_key = training.schema, training.schema.get_owner_key(name)
    checks: list[Check] = [*rules, *list_unique_keys(training, name)]
    keys = sorted(
        schema[name].foreign_keys,
        key=lambda key: (key != owner_key, key.is_optional, not schema[key.parent].is_public),
    )
    links = [
        LinkConstraints(
            keys[:index],
            find_path_agreement(training, key, keys[:index]),
            select_link_checks(checks, keys[: index + 1]),
        )
        for index, key in enumerate(keys)
        if key != owner_key
    ]
    candidates = None
    if links and schema[links[0].key.parent].is_public and _is_unique(training, links[0]):
        candidates = find_subset_candidates(training, links[0])
    if candidates is not None:
        training = sort_by_candidate(training, links[0], candidates)
    fit_input = replace(fit_input, training=training)
    problem = build_attribute_problem(fit_input, rules, {}, {})
    return TableDesign(fit_input, checks, links, candidates, problem)


def fit_table_model(
    design: TableDesign, reference: Dataset, parent_rules: Sequence[LinkedRule]
) -> TableModel:
    """Fit `design`. `reference` has the holdout too, and `parent_rules` are on the row counts."""
    fit_input = design.fit_input
    training, name = fit_input.training, fit_input.name
    owner_key, count_model = training.schema.get_owner_key(name), None
    if owner_key is not None:
        # A shared owner has lost the children that are in the holdout.
        is_partitioned = owner_key.parent in training.schema.partitioned_names
        counted = training if is_partitioned else reference
        count_model = fit_count_model(
            replace(fit_input, training=counted),
            owner_key,
            counted.count_children(owner_key),
            parent_rules,
            _list_candidate_limits(design, owner_key),
        )
    link_models = [_fit_link_model(design, constraints) for constraints in design.links]
    attribute_model = None
    if design.problem.target_names:
        time_column = training.schema[name].time if design.candidates is None else None
        attribute_model = fit_attribute_model(fit_input, design.problem, design.checks, time_column)
    rows_per_unit = len(reference.tables[name]) / len(reference)
    return TableModel(name, count_model, rows_per_unit, link_models, attribute_model)


def _fit_link_model(design: TableDesign, constraints: LinkConstraints) -> LinkModel:
    fit_input, key = design.fit_input, constraints.key
    if design.candidates is not None and constraints is design.links[0]:
        return fit_subset_link(fit_input, constraints, design.candidates)
    if RowIndex() in constraints.agreement.parent_columns and not key.is_optional:
        return DeterminedLink(constraints)
    if fit_input.training.schema[key.parent].is_public:
        return fit_lookup_link(fit_input, constraints)
    return fit_matched_link(fit_input, constraints)


def _list_candidate_limits(design: TableDesign, owner_key: ForeignKey) -> list[CandidateLimit]:
    """Return a limit for each required key whose block the owner alone determines."""
    return [
        CandidateLimit(
            constraints.agreement,
            _is_unique(design.fit_input.training, constraints),
            design.candidates.weights if design.candidates and not index else None,
        )
        for index, constraints in enumerate(design.links)
        if not constraints.key.is_optional
        and list_first_keys(constraints.agreement.child_columns) in (set(), {owner_key})
    ]


def _is_unique(training: Dataset, constraints: LinkConstraints) -> bool:
    """Whether the key is required, and a unique key forbids siblings to share its parent."""
    key = constraints.key
    owner_key = training.schema.get_owner_key(key.table)
    return (
        owner_key is not None
        and not key.is_optional
        and any(
            isinstance(check, UniqueKey)
            and list_first_keys(check.columns.values()) in ({key}, {owner_key, key})
            for check in constraints.checks
        )
    )

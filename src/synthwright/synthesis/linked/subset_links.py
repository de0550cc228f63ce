"""Foreign keys by which siblings select a large subset of a few public rows, each at most once.

A student's marks select among the assessments of the course. The candidates have a fixed order,
and each child is drawn as the number of candidates skipped since the previous child.
"""

from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.dataset import Dataset
from synthwright.core.grouping import GroupIndex, build_integer_table, concat_columns
from synthwright.core.related_columns import (
    ChildAggregate,
    StoredColumn,
    build_category_table,
    compute_related_columns,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.synthesis.linked.blocks import Blocks
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_context_columns,
    select_context_columns,
)
from synthwright.synthesis.linked.drafts import find_sibling_groups, sort_siblings
from synthwright.synthesis.linked.links import LinkConstraints
from synthwright.synthesis.linked.lookup_links import count_common_references
from synthwright.synthesis.linked.stage_fitter import TableFitInput
from synthwright.synthesis.relational.conditional_model import ConditionalModel

MIN_SELECTED_FRACTION = 0.25  # Of the candidates, among the owners that select any.
MAX_RARE_FRACTION = 0.01
MAX_CONTEXT_COLUMNS = 6
_SKIP, _SLACK, _NEXT = "subset.skip", "subset.slack", "subset.next"


@dataclass(frozen=True, repr=False, eq=False)
class Candidates:
    """The common rows of a public table, in the order in which siblings take them."""

    row_indices: Ints
    weights: Floats  # For every row of the table: 1 if it is a candidate, and else 0.

    def group_by_block(self, blocks: Blocks) -> tuple[Ints, Ints, Ints]:
        """Return the candidates sorted by block, and each child's start and end among them."""
        order = self.row_indices[np.argsort(blocks.parent_ids[self.row_indices], kind="stable")]
        block_ids = blocks.parent_ids[order]
        starts = np.searchsorted(block_ids, blocks.child_ids, "left")
        return order, starts, np.searchsorted(block_ids, blocks.child_ids, "right")


@dataclass(frozen=True, repr=False, eq=False)
class SubsetLink:
    constraints: LinkConstraints
    candidates: Candidates
    context: RelatedColumns
    model: ConditionalModel | None  # None if nearly all owners select every candidate.
    positions: Ints  # The position among its siblings of each training row of `model`.

    def sample(self, draft: Dataset, seed: Seed) -> Dataset:
        """No owner in `draft` may have more children than candidates."""
        name = self.constraints.key.table
        groups, given = (
            find_sibling_groups(draft, name),
            compute_related_columns(draft, name, self.context),
        )
        blocks = self.constraints.agreement.compute_blocks(draft)
        order, starts, ends = self.candidates.group_by_block(blocks)
        model = self.model and self.model.draw_posterior(seed.derive_child("posterior"))
        selected = np.zeros(len(given), np.int64)  # Indices into `order`.
        for position in range(groups.sizes.max(initial=0)):
            rows = groups.starts[groups.sizes > position] + position
            selected[rows] = selected[rows - 1] + 1 if position else starts[rows]
            state = _describe_state(groups, rows, selected[rows], order, starts, ends)
            slack = state.get_numbers(_SLACK)
            if model and (is_open := slack > 0).any():
                table = model.sample(
                    concat_columns([given.take(rows), state]).take(is_open),
                    np.flatnonzero(self.positions == position),
                    seed.derive_child(position),
                    {},
                )
                skips = np.clip(np.nan_to_num(table.get_numbers(_SKIP)), 0, slack[is_open])
                selected[rows[is_open]] += skips.astype(np.int64)
        is_blank, rng = np.zeros(len(given), np.bool_), seed.create_rng("redraw")
        return self.constraints.enforce_links(
            draft, order[selected], is_blank, self.candidates.weights, rng
        )


def find_subset_candidates(training: Dataset, constraints: LinkConstraints) -> Candidates | None:
    """Return the candidates if siblings select a large part of their block, and else None.

    They are ordered by the mean time of their children, or else by descending frequency.
    """
    key = constraints.key
    counts, groups = (
        count_common_references(training, key),
        find_sibling_groups(training, key.table),
    )
    weights, row_count = 1.0 * (counts > 0), len(training.tables[key.table])
    candidate_counts = constraints.agreement.compute_blocks(training).sum_parent_weights(weights)
    if (
        counts.sum() < (1 - MAX_RARE_FRACTION) * row_count
        or row_count < MIN_SELECTED_FRACTION * candidate_counts[groups.starts].sum()
    ):
        return None
    sort_keys = -counts
    if time_column := training.schema[key.table].time:
        mean_time = {"time": ChildAggregate(key, "mean", StoredColumn(time_column))}
        sort_keys = compute_related_columns(training, key.parent, mean_time).get_numbers("time")
    order = np.argsort(sort_keys, kind="stable")
    return Candidates(order[counts[order] > 0], weights)


def sort_by_candidate(
    training: Dataset, constraints: LinkConstraints, candidates: Candidates
) -> Dataset:
    """Sort siblings in the order of `candidates`, and drop those that refer to another row."""
    key = constraints.key
    training = training.take_rows({key.table: candidates.weights[training.parent_rows[key]] > 0})
    ranks = _invert_order(candidates.row_indices, len(candidates.weights))
    return sort_siblings(training, key.table, ranks[training.parent_rows[key]])


def fit_subset_link(
    fit_input: TableFitInput, constraints: LinkConstraints, candidates: Candidates
) -> SubsetLink:
    """Fit the skips of `constraints.key`. The rows are in the order of `sort_by_candidate`."""
    training, name, key = fit_input.training, fit_input.name, constraints.key
    groups = find_sibling_groups(training, name)
    order, starts, ends = candidates.group_by_block(constraints.agreement.compute_blocks(training))
    selected = _invert_order(order, len(candidates.weights))[training.parent_rows[key]]
    next_indices = np.where(groups.positions > 0, np.roll(selected, 1) + 1, starts)
    state = _describe_state(groups, np.arange(len(selected)), next_indices, order, starts, ends)
    rows = np.flatnonzero(state.get_numbers(_SLACK) > 0)
    if count_units(training.tables[name].units, rows) < MIN_UNITS:
        return SubsetLink(constraints, candidates, {}, None, rows)
    target = build_integer_table({_SKIP: selected - next_indices})
    context = select_context_columns(
        training.take_rows({name: rows}),
        name,
        list_context_columns(training, constraints.earlier_keys, fit_input.drawn_names),
        target.take(rows),
        {},
        MAX_CONTEXT_COLUMNS,
    )
    table = concat_columns([compute_related_columns(training, name, context), state, target])
    fitter = fit_input.fitter.configure_structure(f"link {key.name}")
    model = fitter.fit("skips", table.take(rows), [_SKIP], [f"{_SKIP} <= {_SLACK}"])
    return SubsetLink(constraints, candidates, context, model, groups.positions[rows])


def _describe_state(
    groups: GroupIndex, rows: Ints, next_indices: Ints, order: Ints, starts: Ints, ends: Ints
) -> Table:
    """Return the predictors of the skips of `rows`, whose next candidates are `next_indices`."""
    positions = groups.positions[rows]
    remaining_counts = groups.sizes[groups.group_ids[rows]] - positions
    counters = {
        _SLACK: ends[rows] - next_indices - remaining_counts,
        "subset.remaining": remaining_counts,
        "subset.skipped": next_indices - starts[rows] - positions,
    }
    levels = np.arange(order.max(initial=0) + 1).astype(str).tolist()
    next_rows = build_category_table(_NEXT, order[next_indices], levels)
    return concat_columns([build_integer_table(counters), next_rows])


def _invert_order(order: Ints, size: int) -> Ints:
    ranks = np.zeros(size, np.int64)
    ranks[order] = np.arange(len(order))
    return ranks

"""Foreign keys into a private table other than the owner, as in a many-to-many link.

Each child draws the attributes of its parent, and each parent its number of children. The two are
then matched, so that both the associations and the distribution of the counts hold.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset
from synthwright.core.grouping import NO_ROW, GroupIndex, concat_columns
from synthwright.core.related_columns import build_category_table, compute_related_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows, encode_levels
from synthwright.synthesis.linked.blocks import Blocks
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_context_columns,
    list_stored_columns,
    select_context_columns,
)
from synthwright.synthesis.linked.counts import CountModel, fit_count_model
from synthwright.synthesis.linked.drafts import allocate_rows, find_sibling_groups
from synthwright.synthesis.linked.links import (
    LinkConstraints,
    LinkDescriptionModel,
    convert_dates,
    fit_description_model,
)
from synthwright.synthesis.linked.stage_fitter import TableFitInput

MAX_MATCHED_COLUMNS = 4
_KINDS = ("new", "repeated", "blank")  # A repeated link has the parent of an earlier sibling.
_NEW, _REPEATED, _BLANK = range(len(_KINDS))
_KIND_COLUMN = "link.kind"


@dataclass(frozen=True, repr=False, eq=False)
class MatchedLink:
    constraints: LinkConstraints
    model: LinkDescriptionModel
    matched_columns: RelatedColumns  # The parent's columns, as a child reads them.
    exact_names: tuple[str, ...]  # Those that a found relation restricts.
    degree_model: CountModel  # The number of new links to each parent.

    def sample(self, draft: Dataset, seed: Seed) -> Dataset:
        key, rng = self.constraints.key, seed.create_rng("matching")
        degrees = 1.0 * self.degree_model.sample(draft, seed.derive_child("degrees"))
        draft, described = self.model.sample(draft, seed)
        groups = find_sibling_groups(draft, key.table)
        kinds = encode_levels(described, _KIND_COLUMN, _KINDS)
        is_blank = (kinds == _BLANK) & key.is_optional
        is_first = _count_earlier_siblings(groups, ~is_blank) == 0
        is_new = ~is_blank & (is_first | (kinds != _REPEATED))
        probe = allocate_rows(draft, key.table, len(degrees), {key: np.arange(len(degrees))})
        offered = convert_dates(compute_related_columns(probe, key.table, self.matched_columns))
        requested = described.select(self.matched_columns)
        blocks = self.constraints.agreement.compute_blocks(draft)
        links = np.full(len(kinds), NO_ROW)
        # A row whose exact columns no parent has is matched without them.
        for names in dict.fromkeys([self.exact_names, ()]):
            refined = blocks.refine(requested.select(names), offered.select(names))
            rows = np.flatnonzero(is_new & (links == NO_ROW) & (refined.sum_parent_weights() > 0))
            rows = rows[np.argsort(refined.child_ids[rows], kind="stable")]
            slots = _allocate_slots(refined, rows, degrees, rng)
            block_ids = refined.child_ids[rows]
            links[rows] = slots[
                match_rows(requested.take(rows), offered.take(slots), block_ids, rng)
            ]
        _copy_repeated_links(links, groups, is_blank, is_new, rng)
        return self.constraints.enforce_links(draft, links, is_blank, degrees, rng)


def fit_matched_link(fit_input: TableFitInput, constraints: LinkConstraints) -> MatchedLink:
    """Fit the model of `constraints.key`, whose parent is private."""
    training, name, key = fit_input.training, fit_input.name, constraints.key
    links, groups = training.parent_rows[key], find_sibling_groups(training, name)
    is_repeated = pd.DataFrame({"group": groups.group_ids, "link": links}).duplicated()
    kinds = np.where(links == NO_ROW, _BLANK, np.where(is_repeated, _REPEATED, _NEW))
    earlier = list_context_columns(training, constraints.earlier_keys, ())
    candidates = {
        column_name: column
        for column_name, column in list_context_columns(training, [key], ()).items()
        if column_name not in earlier
    }
    earlier_table = compute_related_columns(training, name, earlier)
    own_table = training.tables[name].select(list_stored_columns(training, name))
    matched_columns = select_context_columns(
        training, name, candidates, earlier_table if earlier else own_table, {}, MAX_MATCHED_COLUMNS
    )
    targets = concat_columns(
        [
            build_category_table(_KIND_COLUMN, kinds, _KINDS),
            compute_related_columns(training, name, matched_columns),
        ]
    )
    model = fit_description_model(fit_input, constraints, targets)
    exact_names = tuple(
        column.name
        for column in targets.select(matched_columns).columns
        if column.kind is ColumnType.CATEGORY
        and any(column.name in relation.columns for relation in model.relations)
    )
    degrees = np.bincount(links[kinds == _NEW], minlength=len(training.tables[key.parent]))
    return MatchedLink(
        constraints,
        model,
        matched_columns,
        exact_names,
        fit_count_model(fit_input, key, degrees),
    )


def match_rows(requested: Table, offered: Table, block_ids: Ints, rng: np.random.Generator) -> Ints:
    """Return a permutation that gives each row of `requested` a similar row of `offered`.

    Rows stay within `block_ids`, which is sorted. Both tables are bisected at the median of one
    column after another, as in a k-d tree, until each node has one row of each.
    """
    row_count = len(block_ids)
    if not requested.columns or not row_count:
        return np.lexsort([rng.random(row_count), block_ids])
    combined = concat_rows([requested, offered])
    columns = [_compute_sort_keys(combined, name).reshape(2, -1) for name in combined.names]
    orders, node_ids, depth = [np.arange(row_count)] * 2, block_ids, 0
    while len((nodes := _find_runs(node_ids)).sizes) < row_count:
        orders = [
            order[np.lexsort([rng.random(row_count), sort_keys[order], node_ids])]
            for order, sort_keys in zip(orders, columns[depth % len(columns)], strict=True)
        ]
        is_upper_half = 2 * nodes.positions >= nodes.sizes[nodes.group_ids]
        node_ids, depth = 2 * nodes.group_ids + is_upper_half, depth + 1
    matches = np.empty(row_count, np.int64)
    matches[orders[0]] = orders[1]
    return matches


def _compute_sort_keys(table: Table, name: str) -> Floats:
    if table.get_column(name).kind is ColumnType.CATEGORY:
        return np.asarray(table.frame[name].array.codes, np.float64)
    return table.get_numbers(name)


def _find_runs(sorted_ids: Ints) -> GroupIndex:
    return GroupIndex(np.unique_counts(sorted_ids).counts)


def _allocate_slots(blocks: Blocks, rows: Ints, degrees: Floats, rng: np.random.Generator) -> Ints:
    """Return a parent for each of `rows`, which are sorted by block, by systematic sampling."""
    runs, order = _find_runs(blocks.child_ids[rows]), rng.permutation(len(degrees))
    offsets = rng.random(len(runs.sizes))[runs.group_ids]
    quantiles = (runs.positions + offsets) / runs.sizes[runs.group_ids]
    shuffled = Blocks(blocks.child_ids, blocks.parent_ids[order])
    return order[shuffled.select_parents(rows, degrees[order], quantiles)]


def _count_earlier_siblings(groups: GroupIndex, is_counted: Mask) -> Ints:
    totals = np.cumsum(is_counted) - is_counted
    return np.asarray(totals - totals[groups.starts[groups.group_ids]])


def _copy_repeated_links(
    links: Ints, groups: GroupIndex, is_blank: Mask, is_new: Mask, rng: np.random.Generator
) -> None:
    """Give each repeated link the parent of a random earlier sibling, in place."""
    rows = np.flatnonzero(~is_blank)
    distances = 1 + rng.random(len(rows)) * _count_earlier_siblings(groups, ~is_blank)[rows]
    sources = np.arange(len(rows)) - np.where(is_new[rows], 0, distances.astype(np.int64))
    while (sources != sources[sources]).any():
        sources = sources[sources]
    links[rows] = links[rows[sources]]

"""Selects the real rows that the attacks target."""

from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Role
from synthwright.core.unit_counts import count_units
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    ReferenceData,
    Scope,
    memoize,
)
from synthwright.evaluation.encoding import COORDINATE_SPAN
from synthwright.evaluation.row_hashing import factorize_hashes, factorize_rows, hash_column
from synthwright.schemas.thresholds import OUTLIERS, SMALL_GROUPS

MAX_TARGETS = 5000  # Applies to members and to controls separately.
MAX_TARGETS_PER_SUBGROUP = 1500
_MIN_SUBGROUP_FRACTION = 0.05
_MIN_SUBGROUP_CONTROLS = 300  # A built-in subgroup grows until it has this many controls.


@dataclass(frozen=True, repr=False, eq=False)
class AttackTargets:
    """Indices into the result of `get_attacked_rows`, with at most one row per unit."""

    indices: Ints
    is_member: Mask
    note: str | None


@memoize
def get_subgroup_mask(reference: ReferenceData, subgroup: str | None) -> Mask:
    """The mask of the real rows in `subgroup`, computed independently of the holdout split."""
    if subgroup is None:
        return np.ones(len(reference.real), bool)
    if subgroup not in (OUTLIERS, SMALL_GROUPS):
        return reference.evaluate_subgroup(subgroup, reference.table)
    scores = (
        _compute_outlier_scores(reference)
        if subgroup == OUTLIERS
        else _compute_rarity_scores(reference)
    )
    control_count = count_selected_units(reference, reference.is_member ^ reference.has_holdout)
    fraction = np.clip(_MIN_SUBGROUP_CONTROLS / control_count, _MIN_SUBGROUP_FRACTION, 0.5)
    scores = scores + 1e-9 * reference.seed.create_rng("ties").random(len(scores))
    return np.asarray(scores >= np.quantile(scores, 1 - fraction))


def _compute_outlier_scores(reference: ReferenceData) -> Floats:
    """The negative log frequency of a row's category or tail, summed over columns."""
    total = np.zeros(len(reference.real))
    for column in reference.get_column_indices(Scope()):
        coordinates = reference.real.coordinates[column]
        counts = np.bincount(coordinates, minlength=COORDINATE_SPAN + 1)
        if not reference.encoder.is_category[column]:
            numbers = counts[: COORDINATE_SPAN + 1]
            counts[: COORDINATE_SPAN + 1] = np.minimum(
                numbers.cumsum(), numbers[::-1].cumsum()[::-1]
            )
        total -= np.log(np.maximum(counts, 1))[coordinates]
    return total


def _compute_rarity_scores(reference: ReferenceData) -> Floats:
    """The negative log count of a row's rarest level among the keys, or else the categories."""
    encoder, real = reference.encoder, reference.real
    columns = encoder.get_indices(reference.get_names_with_role(Role.KEY))
    if not len(columns):
        columns = np.flatnonzero(encoder.is_category | ~encoder.is_category.any())
    min_counts = np.full(len(real), np.inf)
    for column in columns:
        codes = (real.values if encoder.is_category[column] else real.bins)[column]
        np.minimum(min_counts, np.bincount(codes)[codes], out=min_counts)
    return np.asarray(-np.log(min_counts))


def count_selected_units(reference: ReferenceData, is_selected: Mask) -> int:
    """The number of distinct units among the real rows `is_selected`."""
    units = reference.units
    return count_units(units, is_selected)


@memoize
def index_units(reference: ReferenceData) -> Ints:
    """A dense index of each real row's unit. A unit that is in both partitions counts as two."""
    if reference.is_large:  # Sorting would take longer, and several times the memory.
        return factorize_hashes(hash_column(reference.unit_ids, 0) + reference.is_member)[0][0]
    dense_ids = np.unique(reference.unit_ids, return_inverse=True)[1]
    return np.unique(2 * dense_ids + reference.is_member, return_inverse=True)[1]


@memoize
def _sample_target_rows(reference: ReferenceData, subgroup: str | None) -> Ints:
    # One permutation for all subgroups maximizes the overlap of their targets.
    order = reference.seed.create_rng("targets").permutation(len(reference.real))
    row_indices = order[
        (get_subgroup_mask(reference, subgroup) if subgroup else reference.is_protected)[order]
    ]
    if reference.units is not None:
        row_indices = row_indices[np.unique(reference.units[row_indices], return_index=True)[1]]
        # A unit with many rows comes early in `order`. Members are cut off sooner than controls, so
        # the two would differ in size unless units were shuffled on their own.
        unit_indices = index_units(reference)
        ranks = reference.seed.create_rng("target units").permutation(unit_indices.max() + 1)
        row_indices = row_indices[np.argsort(ranks[unit_indices[row_indices]])]
    max_count = MAX_TARGETS if subgroup is None else MAX_TARGETS_PER_SUBGROUP
    is_member = reference.is_member[row_indices]
    return np.concatenate([row_indices[is_member][:max_count], row_indices[~is_member][:max_count]])


@memoize
def get_attacked_rows(reference: ReferenceData) -> Ints:
    """The indices of the real rows that each expensive attack scores once, for all subgroups."""
    subgroups = (None, OUTLIERS, SMALL_GROUPS, *reference.study.thresholds.subgroups)
    return np.unique(np.concatenate([_sample_target_rows(reference, name) for name in subgroups]))


def select_targets(reference: ReferenceData, subgroup: str | None) -> AttackTargets:
    """The sampled members and controls of `subgroup`."""
    attacked, row_indices = get_attacked_rows(reference), _sample_target_rows(reference, subgroup)
    is_member = reference.is_member[row_indices]
    if is_member.sum() < MIN_ROWS:
        raise MetricUndefinedError(f"It takes at least {MIN_ROWS} training units.")
    is_sample = len(row_indices) < get_subgroup_mask(reference, subgroup).sum()
    note = f"The interval rests on a sample of about {round(len(row_indices), -1):,} rows."
    return AttackTargets(
        np.searchsorted(attacked, row_indices), is_member, note if is_sample else None
    )


@memoize
def is_replaced(context: MetricContext) -> Mask:
    """The mask of the protected rows, except those that are unique on the kept columns."""
    reference, kept = context.reference, context.candidate.provenance.kept
    columns = context.encoder.get_indices(tuple(set(kept) & set(context.encoder.names)))
    (keys,), _ = factorize_rows(columns, reference.real.values)
    return np.asarray(reference.is_protected & (np.bincount(keys)[keys] > 1))

"""Exact matches between real and synthetic rows, without subsampling."""

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import MIN_UNITS, Role
from synthwright.core.spill import spill_array
from synthwright.core.unit_counts import count_units_per_code
from synthwright.evaluation.context import (
    MetricContext,
    MetricUndefinedError,
    ReferenceData,
    Scope,
    Score,
    memoize,
)
from synthwright.evaluation.intervals import compute_risk_difference
from synthwright.evaluation.risk.baseline import (
    require_controls,
    score_against_baseline,
    score_all_rows,
)
from synthwright.evaluation.risk.targets import count_selected_units, get_subgroup_mask, is_replaced
from synthwright.evaluation.row_hashing import (
    factorize_hashes,
    factorize_rows,
    hash_rows,
)

_ALPHA = 0.001
_FULL_COPY_SCORE = Score(1.0, 1.0, 1.0, note="The file holds the confidential rows, and no others.")


def count_other_units(reference: ReferenceData, keys: Ints) -> Ints:
    """For each real row, the number of other training units that have its element of `keys`.

    Excluding the row's unit makes the count comparable between members and holdout rows.
    """
    holdout_key = int(keys.max()) + 1
    member_keys = np.where(reference.is_member, keys, holdout_key)
    counts = count_units_per_code(member_keys, holdout_key + 1, reference.units)[keys]
    counts -= reference.is_member
    return spill_array(counts)


@memoize
def count_row_matches(context: MetricContext, names: tuple[str, ...]) -> tuple[Ints, Ints]:
    """For each real row, the counts of other training units and synthetic rows equal on `names`."""
    reference = context.reference
    columns = reference.get_column_indices(Scope(names))
    (real, synthetic), key_count = factorize_rows(
        columns, reference.real.values, context.synthetic.values
    )
    match_counts = spill_array(np.bincount(synthetic, minlength=key_count)[real])
    return count_other_units(reference, real), match_counts


def is_copied(context: MetricContext, names: tuple[str, ...] = ()) -> Mask:
    """Whether each real row matches a synthetic row, and no other training unit, on `names`."""
    other_unit_counts, match_counts = count_row_matches(context, names)
    return np.asarray((other_unit_counts == 0) & (match_counts > 0))


@memoize
def _is_full_copy(context: MetricContext) -> bool:
    """Whether an implicate is a permutation of the training rows.

    A coarse table has too few unique rows for the match rate to detect this.
    """
    real, columns = context.reference.training, context.get_column_indices(Scope())
    same_size_slices = [
        row_slice
        for row_slice in context.implicate_slices
        if row_slice.stop - row_slice.start == len(real)
    ]
    if not same_size_slices:
        return False
    # A calibrated table of a few common kinds of row, such as doctors by sex, repeats their counts.
    if context.reference.study.tables:
        (keys,), key_count = factorize_rows(columns, real.values)
        if count_units_per_code(keys, key_count, real.table.units).min() >= MIN_UNITS:
            return False
    real_hashes = np.sort(hash_rows(real.values, columns))
    implicate_hashes = (
        hash_rows(context.synthetic.values[:, row_slice], columns) for row_slice in same_size_slices
    )
    return any(np.array_equal(real_hashes, np.sort(hashes)) for hashes in implicate_hashes)


def compute_copied_rows(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess rate of unique real rows that have an exact synthetic match."""
    if scope == Scope() and _is_full_copy(context):
        return [_FULL_COPY_SCORE]
    if scope.leave_one_out:
        return [_score_leave_one_out(context, scope)]
    return [score_all_rows(context, is_copied(context, scope.columns), scope.subgroup)]


def _score_leave_one_out(context: MetricContext, scope: Scope) -> Score:
    """The training rows' match rate minus that expected from an equally large real sample."""
    reference = context.reference
    is_selected = get_subgroup_mask(reference, scope.subgroup) & reference.is_member
    ratio = len(context.synthetic) / len(reference.training)
    if ratio > 2 or not is_selected.any():
        raise MetricUndefinedError(
            "It takes at least half as many training rows as synthetic ones."
        )
    other_unit_counts, match_counts = (
        counts[is_selected] for counts in count_row_matches(context, scope.columns)
    )
    # The Good-Toulmin estimate of the coverage of a sample of another size.
    baseline_rate = float(np.clip(np.mean(1 - (1 - ratio) ** other_unit_counts), 0, 1))
    unit_total = count_selected_units(reference, is_selected)
    return compute_risk_difference(
        float(np.mean(match_counts > 0)), unit_total, baseline_rate, unit_total, context
    )


@memoize
def _is_isolated(reference: ReferenceData, names: tuple[str, ...]) -> Mask:
    """Whether a row stays unique whichever quarter of the columns is ignored."""
    values, columns = reference.real.values, reference.get_column_indices(Scope(names))
    full_hashes, is_isolated = hash_rows(values, columns), np.ones(values.shape[1], bool)
    for quarter in range(4):
        (keys,), _ = factorize_hashes(full_hashes - hash_rows(values, columns[quarter::4]))
        is_isolated &= count_other_units(reference, keys) == 0
    return is_isolated


def _find_isolated_copies(context: MetricContext, names: tuple[str, ...]) -> Mask:
    hits = is_copied(context, names) & is_replaced(context)
    return np.asarray(hits & _is_isolated(context.reference, names) if hits.any() else hits)


def compute_copied_isolated_rows(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess match rate of rows that stay unique when any quarter of the columns is dropped."""
    if scope == Scope() and _is_full_copy(context):
        return [_FULL_COPY_SCORE]
    reference, hits = context.reference, _find_isolated_copies(context, scope.columns)
    if reference.has_holdout:
        return [score_all_rows(context, hits, scope.subgroup)]
    return [
        score_against_baseline(context, hits[get_subgroup_mask(reference, scope.subgroup)], 0.0)
    ]


def compute_proven_copying(context: MetricContext, scope: Scope) -> list[Score]:
    """A lower bound on the ratio of the members' match rate to the holdout's, for isolated rows.

    A limit on a rate admits more copies as the dataset grows; this ratio does not. Conditional on
    the total, the members' match count is binomial and has an exact lower bound.
    """
    reference = context.reference
    require_controls(reference, scope.subgroup)
    is_selected = get_subgroup_mask(reference, scope.subgroup)
    hits = _find_isolated_copies(context, scope.columns)
    (member_count, member_hits), (control_count, control_hits) = (
        (
            count_selected_units(reference, is_selected & in_partition),
            count_selected_units(reference, is_selected & in_partition & hits),
        )
        for in_partition in (reference.is_member, ~reference.is_member)
    )
    min_fraction = betaincinv(member_hits, control_hits + 1, _ALPHA) if member_hits else 0.0
    ratio = min_fraction / (1 - min_fraction) * control_count / member_count
    return [Score(ratio, ratio, ratio, baseline=1.0)]


def compute_replicated_uniques(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess rate of rows whose quasi-identifiers are unique in both datasets."""
    keys = scope.columns or context.reference.get_names_with_role(Role.KEY)
    other_unit_counts, match_counts = count_row_matches(context, keys)
    score = score_all_rows(context, (other_unit_counts == 0) & (match_counts == 1), scope.subgroup)
    return [replace(score, columns=keys)]

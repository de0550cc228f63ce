"""Membership inference by ridge regression on the synthetic data's contingency tables.

The attacker has a register of all real units, training and held out, without that label. Each cell
gives one equation: the members' rows in it add up to its synthetic count. A register with fewer
non-members leaves less unknown, so a small holdout does not weaken the attack.
"""

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.context import MetricContext, Scope, Score, memoize
from synthwright.evaluation.intervals import compute_auc, compute_bonferroni_z
from synthwright.evaluation.risk.baseline import require_controls
from synthwright.evaluation.risk.marginal_queries import (
    RIDGE_PENALTIES,
    MarginalQueries,
    bin_columns,
    select_tables,
    solve_ridge_path,
)
from synthwright.evaluation.risk.targets import get_subgroup_mask, index_units

_MAX_TABLE_COUNTS = (700, 300, 500)
_VARIANCE_OFFSET = 4  # Added to a cell's count, so that the smallest cells do not dominate.


def compute_membership_reconstruction(context: MetricContext, scope: Scope) -> list[Score]:
    """The advantage, 2 * AUC - 1, of the strongest reconstruction over all units of the scope."""
    reference = context.reference
    require_controls(reference, scope.subgroup)
    rows = np.flatnonzero(get_subgroup_mask(reference, scope.subgroup))
    rows = rows[np.unique(index_units(reference)[rows], return_index=True)[1]]
    area, standard_error = compute_auc(
        reconstruct_membership(context, scope.columns)[rows], reference.is_member[rows]
    )
    # Selecting the best penalty biases the estimate upwards, so only the lower bound is corrected.
    lower_z = compute_bonferroni_z(context.holdout_z, len(RIDGE_PENALTIES))
    low, high = area - lower_z * standard_error, area + context.holdout_z * standard_error
    return [Score(2 * area - 1, max(2 * low - 1, -1), min(2 * high - 1, 1), 0.0)]


@memoize
def reconstruct_membership(context: MetricContext, names: tuple[str, ...]) -> Floats:
    """For each real row, its unit's score in the strongest attack on the columns `names`.

    The implicates are pooled. Pooling dilutes a single disclosive implicate, so one that is more
    disclosive than the pool is also attacked alone.
    """
    reference = context.reference
    real_bins, synthetic_bins = bin_columns(context)
    rng = context.seed.create_rng("membership reconstruction")
    columns = context.get_column_indices(Scope(names))
    queries = MarginalQueries(
        select_tables(real_bins, columns, _MAX_TABLE_COUNTS, rng), real_bins, synthetic_bins
    )
    unit_indices, member_row_count = index_units(reference), len(reference.training)
    is_member = np.bincount(unit_indices, reference.is_member) > 0
    expected_counts = queries.sum_by_cell(real_bins) * (member_row_count / len(reference.real))
    cell_weights = 1 / (2 * expected_counts + _VARIANCE_OFFSET)

    def sum_by_unit(cell_values: Floats) -> Floats:
        cell_values *= cell_weights
        return np.bincount(unit_indices, queries.sum_by_row(real_bins, cell_values))

    def apply_gram(unit_values: Floats) -> Floats:
        return sum_by_unit(queries.sum_by_cell(real_bins, unit_values[unit_indices]))

    def compute_right_side(bins: Ints) -> Floats:
        counts = queries.sum_by_cell(np.ascontiguousarray(bins))
        return sum_by_unit(counts * (member_row_count / bins.shape[1]) - expected_counts)

    parts = [synthetic_bins[:, rows] for rows in context.implicate_slices if rows.stop > rows.start]
    separate = list(map(compute_right_side, parts))
    pooled = np.average(separate, axis=0, weights=[part.shape[1] for part in parts])
    right_sides = [pooled]
    if len(parts) > 1 and (best := _select_best([pooled, *separate], is_member)) is not pooled:
        right_sides.append(best)
    solutions = [x for right_side in right_sides for x in solve_ridge_path(apply_gram, right_side)]
    return np.asarray(_select_best(solutions, is_member)[unit_indices])


def _select_best(unit_scores: list[Floats], is_member: Mask) -> Floats:
    return max(unit_scores, key=lambda scores: compute_auc(scores, is_member)[0])

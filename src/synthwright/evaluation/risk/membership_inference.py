"""Membership inference attacks, scored with the holdout as the control group."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.core.verdict import AttackCurve
from synthwright.evaluation.context import MetricContext, Scope, Score, memoize
from synthwright.evaluation.intervals import compute_auc, compute_wilson_interval
from synthwright.evaluation.risk.baseline import require_controls
from synthwright.evaluation.risk.distance_ratio import compute_distance_ratios
from synthwright.evaluation.risk.membership_reconstruction import reconstruct_membership
from synthwright.evaluation.risk.targets import get_attacked_rows, select_targets
from synthwright.evaluation.utility.crosstab import compute_cell_indices
from synthwright.evaluation.utility.tables import choose_tables

FALSE_POSITIVE_RATE = 0.01
_MAX_TABLES = 300
_ROC_FALSE_POSITIVE_RATES = (
    0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9,
)  # fmt: skip


@memoize
def compute_log_density_ratio(context: MetricContext, names: tuple[str, ...], way: int) -> Floats:
    """Each target's log density ratio of synthetic to auxiliary data, summed over `way`-way tables.

    The attacker's auxiliary sample is one row of each holdout unit, excluding the target's unit.
    """
    reference, bin_counts = context.reference, context.encoder.bin_counts
    row_indices = get_attacked_rows(reference)
    holdout_indices = np.flatnonzero(~reference.is_member)
    unit_ids, first_indices = np.unique(reference.unit_ids[holdout_indices], return_index=True)
    attacked, auxiliary = (
        reference.real.bins.take(r, axis=1) for r in (row_indices, holdout_indices[first_indices])
    )
    is_control = ~reference.is_member[row_indices]
    auxiliary_indices = np.where(
        is_control, np.searchsorted(unit_ids, reference.unit_ids[row_indices]), 0
    )
    scale = (len(unit_ids) - is_control) / len(context.synthetic)
    log_ratios, rng = np.zeros(len(row_indices)), context.seed.create_rng("table attack")
    for table in choose_tables(context.get_column_indices(Scope(names)), way, _MAX_TABLES, rng):
        cell, auxiliary_cells, synthetic_cells = (
            compute_cell_indices(bins, table, bin_counts)
            for bins in (attacked, auxiliary, context.synthetic.bins)
        )
        is_same_unit_cell = is_control & (auxiliary_cells[auxiliary_indices] == cell)
        auxiliary_counts, synthetic_counts = (
            np.bincount(c, minlength=bin_counts[table].prod())[cell]
            for c in (auxiliary_cells, synthetic_cells)
        )
        log_ratios += np.log(
            (synthetic_counts * scale + 1) / (auxiliary_counts - is_same_unit_cell + 1)
        )
    return log_ratios


def _get_reconstruction_scores(context: MetricContext, names: tuple[str, ...]) -> Floats:
    return reconstruct_membership(context, names).take(get_attacked_rows(context.reference))


MembershipAttack = Callable[[MetricContext, tuple[str, ...]], Floats]
ATTACKS: Mapping[str, tuple[MembershipAttack, ...]] = {
    "membership_distance": (compute_distance_ratios,),
    "membership_tables": (
        partial(compute_log_density_ratio, way=2),
        partial(compute_log_density_ratio, way=3),
    ),
    "membership_reconstruction": (_get_reconstruction_scores,),
}


def _run_attack(
    context: MetricContext, scope: Scope, attack: MembershipAttack
) -> tuple[Floats, Mask, str | None]:
    require_controls(context.reference, scope.subgroup)
    attack_targets = select_targets(context.reference, scope.subgroup)
    return (
        attack(context, scope.columns)[attack_targets.indices],
        attack_targets.is_member,
        attack_targets.note,
    )


def _compute_advantage(context: MetricContext, scope: Scope, attack: MembershipAttack) -> Score:
    """Twice the AUC of `attack`, minus one: 0 for a random classifier and 1 for a perfect one."""
    scores, is_member, note = _run_attack(context, scope, attack)
    area, standard_error = compute_auc(scores, is_member)
    value, margin = 2 * area - 1, 2 * context.holdout_z * standard_error
    return Score(value, max(value - margin, -1), min(value + margin, 1), 0.0, note=note)


def _select_strongest_attack(
    context: MetricContext, scope: Scope, metric: str
) -> tuple[Score, MembershipAttack]:
    scored_attacks = [
        (_compute_advantage(context, scope, attack), attack) for attack in ATTACKS[metric]
    ]
    return max(scored_attacks, key=lambda pair: pair[0].high or 0)


def compute_membership_distance(context: MetricContext, scope: Scope) -> list[Score]:
    """The advantage of the attack that scores targets by their distance ratio."""
    return [_select_strongest_attack(context, scope, "membership_distance")[0]]


def compute_membership_tables(context: MetricContext, scope: Scope) -> list[Score]:
    """The advantage of the stronger density-ratio attack, on two-way or three-way tables."""
    return [_select_strongest_attack(context, scope, "membership_tables")[0]]


def compute_true_positive_rates(
    scores: Floats, is_member: Mask, false_positive_rates: Floats
) -> Floats:
    """The ROC curve of `scores` at `false_positive_rates`. Ties are interpolated linearly."""
    _, rank = np.unique(-scores, return_inverse=True)
    false_curve, true_curve = (
        np.append(
            0, np.bincount(rank[in_class], minlength=rank.max() + 1).cumsum() / in_class.sum()
        )
        for in_class in (~is_member, is_member)
    )
    return np.asarray(np.interp(false_positive_rates, false_curve, true_curve))


def compute_membership_tpr(context: MetricContext, scope: Scope) -> list[Score]:
    """The true-positive rate of the strongest attack at `FALSE_POSITIVE_RATE`."""
    results = []
    for attack in chain(*ATTACKS.values()):
        scores, is_member, note = _run_attack(context, scope, attack)
        # Both the cutoff and the fraction of members above it have sampling error.
        rate_bounds = compute_wilson_interval(
            FALSE_POSITIVE_RATE, int((~is_member).sum()), context.holdout_z
        )
        value, lower, upper = compute_true_positive_rates(
            scores, is_member, np.array([FALSE_POSITIVE_RATE, *rate_bounds])
        )
        low, high = compute_wilson_interval(value, int(is_member.sum()), context.z)
        low, high = (
            value - np.hypot(value - low, value - lower),
            value + np.hypot(high - value, upper - value),
        )
        results.append(Score(value, max(low, 0), min(high, 1), FALSE_POSITIVE_RATE, note=note))
    return [max(results, key=lambda score: score.high or 0)]


def compute_attack_curves(context: MetricContext) -> tuple[AttackCurve, ...]:
    """The ROC curve of the strongest attack of each metric in `ATTACKS`."""
    curves = []
    for metric in ATTACKS:
        scores, is_member, _ = _run_attack(
            context, Scope(), _select_strongest_attack(context, Scope(), metric)[1]
        )
        rates = (
            compute_true_positive_rates(scores, is_member, np.array(_ROC_FALSE_POSITIVE_RATES))
            .round(4)
            .tolist()
        )
        curves.append(
            AttackCurve(
                metric,
                ((0.0, 0.0), *zip(_ROC_FALSE_POSITIVE_RATES, rates, strict=True), (1.0, 1.0)),
            )
        )
    return tuple(curves)

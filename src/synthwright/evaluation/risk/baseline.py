"""Compares an attack's success rate on members with its baseline rate."""

from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    ReferenceData,
    Score,
)
from synthwright.evaluation.intervals import compute_risk_difference, compute_wilson_interval
from synthwright.evaluation.risk.targets import (
    count_selected_units,
    get_subgroup_mask,
    index_units,
    select_targets,
)


def require_controls(reference: ReferenceData, subgroup: str | None) -> None:
    """Raise `MetricUndefinedError` unless `subgroup` has `MIN_ROWS` units in each partition."""
    if not reference.has_holdout:
        raise MetricUndefinedError("It takes a holdout: real rows that the synthesizer never saw.")
    is_selected = get_subgroup_mask(reference, subgroup)
    for in_partition in (reference.is_member, ~reference.is_member):
        if count_selected_units(reference, is_selected & in_partition) < MIN_ROWS:
            raise MetricUndefinedError(f"It takes at least {MIN_ROWS} training and held-out units.")


def score_all_rows(
    context: MetricContext,
    hits: Floats | Mask,
    subgroup: str | None,
    row_filter: Mask | None = None,
) -> Score:
    """The members' rate of `hits` minus the holdout's. The sample sizes are effective ones.

    `hits` has one element per real row. `subgroup` and `row_filter` restrict the rows.
    """
    reference = context.reference
    require_controls(reference, subgroup)
    is_selected = get_subgroup_mask(reference, subgroup) & (
        True if row_filter is None else row_filter
    )
    members, controls = is_selected & reference.is_member, is_selected & ~reference.is_member
    if not (members.any() and controls.any()):
        raise MetricUndefinedError("No synthetic row matches the keys of both members and others.")
    return compute_risk_difference(
        *_estimate_rate(reference, hits, members),
        *_estimate_rate(reference, hits, controls),
        context,
    )


def _estimate_rate(
    reference: ReferenceData, hits: Floats | Mask, is_selected: Mask
) -> tuple[float, float]:
    """The mean of `hits` in the rows `is_selected`, and its effective sample size.

    That is the binomial variance over the variance between units (Korn and Graubard, 1998), kept
    between the unit count and the row count. With no hit, it is the unit count.
    """
    values, unit_count = hits[is_selected], count_selected_units(reference, is_selected)
    rate = float(values.mean())
    if unit_count == len(values) or not 0 < rate < 1:
        return rate, unit_count
    residuals = np.bincount(index_units(reference)[is_selected], values - rate)
    design_effect = residuals @ residuals / (len(values) * rate * (1 - rate))
    return rate, max(len(values) / max(float(design_effect), 1), unit_count)


def score_attacked_rows(context: MetricContext, hits: Mask, subgroup: str | None) -> Score:
    """Like `score_all_rows`, for `hits` with one element per row of `get_attacked_rows`."""
    require_controls(context.reference, subgroup)
    attack_targets = select_targets(context.reference, subgroup)
    members, controls = (
        hits[attack_targets.indices[in_partition]]
        for in_partition in (attack_targets.is_member, ~attack_targets.is_member)
    )
    score = compute_risk_difference(
        members.mean(), len(members), controls.mean(), len(controls), context
    )
    return replace(score, note=attack_targets.note)


def score_against_baseline(
    context: MetricContext, hits: Mask, baseline_rate: float, note: str | None = None
) -> Score:
    """The members' rate of `hits` minus a fixed `baseline_rate`, for use without a holdout."""
    if len(hits) < MIN_ROWS:
        raise MetricUndefinedError(f"It takes at least {MIN_ROWS} training units.")
    low, high = compute_wilson_interval(hits.mean(), len(hits), context.z)
    return Score(
        hits.mean() - baseline_rate,
        low - baseline_rate,
        high - baseline_rate,
        baseline_rate,
        note=note,
    )

"""Values unique to one real unit that occur in the synthetic data, without subsampling."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.spill import spill_array
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope, Score, memoize
from synthwright.evaluation.intervals import compute_risk_difference, compute_wilson_interval
from synthwright.evaluation.risk.baseline import require_controls
from synthwright.evaluation.risk.exact_matches import count_other_units
from synthwright.evaluation.risk.targets import count_selected_units, get_subgroup_mask, is_replaced

_MIN_RARE_VALUES_PER_ROW = 0.2  # A floor on the denominator, so that no few values dominate.
_MIN_RARE_VALUES_FOR_COLUMN_SCORE = 200
_MAX_NAMED_COLUMNS = 5


def compute_copied_values(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess match rate of rare values: over all columns, and per column that has many.

    Weight columns are included.
    """
    reference, provenance = context.reference, context.candidate.provenance
    names = scope.columns or context.encoder.names
    is_selected = get_subgroup_mask(reference, scope.subgroup)
    if provenance.is_partial and not reference.has_holdout:
        synthesized_names = tuple(name for name in names if name not in provenance.kept)
        return _score_against_independent_sample(
            context, synthesized_names, is_selected & is_replaced(context)
        )
    require_controls(reference, scope.subgroup)
    return _score_against_holdout(context, names, is_selected)


def _score_against_holdout(
    context: MetricContext, names: tuple[str, ...], is_selected: Mask
) -> list[Score]:
    reference = context.reference
    partitions = (is_selected & reference.is_member, is_selected & ~reference.is_member)
    unit_counts = np.array([count_selected_units(reference, partition) for partition in partitions])
    rare_counts, match_counts = np.stack(
        [_count_rare_matches(context, names, partition) for partition in partitions], axis=2
    )

    def compute_score(hits: Floats, counts: Floats) -> Score:
        # A unit's values tend to be copied together, so they count as one trial at most.
        rates, sample_sizes = hits / counts, np.minimum(counts, unit_counts)
        return compute_risk_difference(
            rates[0], sample_sizes[0], rates[1], sample_sizes[1], context
        )

    return _score_overall_and_by_column(
        compute_score, names, rare_counts, match_counts, np.sum(partitions, axis=1), unit_counts
    )


def _score_against_independent_sample(
    context: MetricContext, names: tuple[str, ...], is_selected: Mask
) -> list[Score]:
    """The baseline is an upper bound for an independent sample, so a deficit is undetectable."""
    if not (names and is_selected.any()):
        return []
    unit_total = count_selected_units(context.reference, is_selected)
    rare_counts, match_counts = _count_rare_matches(context, names, is_selected)
    baseline_counts = rare_counts * [
        _estimate_max_baseline_rate(context, j) for j in context.encoder.get_indices(names)
    ]

    def compute_score(hits: Floats, counts: Floats) -> Score:
        rate, baseline_rate = hits / counts
        bounds = compute_wilson_interval(rate, min(counts[0], unit_total), context.z)
        value, low, high = np.maximum(np.array([rate, *bounds]) - baseline_rate, 0)
        return Score(value, low, high, baseline_rate)

    paired_counts = (
        np.column_stack([rare_counts, rare_counts]),
        np.column_stack([match_counts, np.minimum(baseline_counts, match_counts)]),
    )
    return _score_overall_and_by_column(
        compute_score, names, *paired_counts, np.full(2, is_selected.sum()), np.full(2, unit_total)
    )


def _estimate_max_baseline_rate(context: MetricContext, column: int) -> float:
    """The Good-Turing estimate, from the doubleton count, of the rate at which singletons recur."""
    reference = context.reference
    singleton_count, doubleton_count = np.bincount(
        _count_other_units_with_value(reference, column), minlength=2
    )[:2]
    sample_ratio = len(context.synthetic) / len(reference.real)
    return float(1 - np.exp(-sample_ratio * doubleton_count / max(singleton_count, 1)))


@memoize
def _count_other_units_with_value(reference: ReferenceData, column: int) -> Ints:
    """For each real row, the other training units with its value in `column`, capped at 2."""
    counts = count_other_units(reference, reference.real.values[column])
    return spill_array(counts.clip(max=2).astype(np.int8))


def _count_rare_matches(
    context: MetricContext, names: tuple[str, ...], is_selected: Mask
) -> Floats:
    """Per column, the count of rare values in the rows `is_selected`, and of those with a match."""
    reference, counts = context.reference, np.zeros((2, len(names)))
    for index, column in enumerate(context.encoder.get_indices(names)):
        is_rare = _count_other_units_with_value(reference, column) == 0
        rare_values = reference.real.values[column][is_selected & is_rare]
        counts[:, index] = (
            len(rare_values),
            np.isin(rare_values, context.synthetic.values[column]).sum(),
        )
    return counts


def _score_overall_and_by_column(
    compute_score: Callable[[Floats, Floats], Score],
    names: tuple[str, ...],
    rare_counts: Floats,
    match_counts: Floats,
    row_counts: Ints,
    unit_counts: Ints,
) -> list[Score]:
    """The last axis of each array has the members, then the baseline."""
    counts = np.maximum(rare_counts.sum(axis=0), _MIN_RARE_VALUES_PER_ROW * row_counts)
    differences = np.abs(np.diff(match_counts / counts))[:, 0]
    worst_indices = [
        i
        for i in np.argsort(-differences, kind="stable")[:_MAX_NAMED_COLUMNS]
        if differences[i] > differences.max() / 4
    ]
    scored_indices = np.flatnonzero(
        np.minimum(rare_counts, unit_counts).min(axis=1) >= _MIN_RARE_VALUES_FOR_COLUMN_SCORE
    )
    return [
        replace(
            compute_score(match_counts.sum(axis=0), counts),
            columns=tuple(names[i] for i in worst_indices),
        ),
        *(
            replace(compute_score(match_counts[i], rare_counts[i]), columns=(names[i],))
            for i in scored_indices
        ),
    ]

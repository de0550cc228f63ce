"""Estimates each risk metric for a procedure, as its mean over random splits of the units.

Given the table, the only error is that of the random splits and draws, so more splits always
narrow the interval. Each refit sees fewer units than the release does, which overstates the risk.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import stdtrit

from synthwright.audit.recipe import Recipe
from synthwright.core.jit import iterate_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.core.verdict import CheckResult, EvaluationResult, Measurement, Outcome
from synthwright.evaluation.context import MetricContext, ReferenceData
from synthwright.evaluation.measurement import MeasurementsByRequest, measure_requests
from synthwright.evaluation.thresholds import (
    MetricRequest,
    apply_threshold,
    build_threshold_requests,
)
from synthwright.gold.holdout import split_holdout
from synthwright.schemas.study import Study
from synthwright.schemas.thresholds import ResolvedThreshold

SPLIT_COUNTS = (6, 12, 24, 48)
"""The checks are judged after each of these numbers of splits, until all are decided."""

_HOLDOUT_FRACTIONS = (0.2, 0.5)
_TARGET_CONTROL_COUNT = 160
_MAX_UNDEFINED_FRACTION = 0.1
# A metric with no interval is a test that has false alarms. It is judged by this quantile.
_TEST_QUANTILE = 0.8
# A mean that is past its limit after this many splits seldom passes later, so the audit stops.
_MIN_SPLITS_FOR_FUTILITY = 12


def audit_splits(
    table: Table,
    recipe: Recipe,
    study: Study,
    seed: Seed,
    *,
    check_names: Collection[str] | None = None,
    split_counts: Sequence[int] = SPLIT_COUNTS,
    progress: Progress = ignore_progress,
) -> EvaluationResult:
    """Apply the risk thresholds of `study`, or those in `check_names`, to refits of `recipe`.

    The confidence level is shared among the looks at `split_counts`.
    """
    pairs = [
        (threshold, request)
        for threshold, request in build_threshold_requests(study, table, is_partial=False)
        if request.is_risk and (check_names is None or threshold.name in check_names)
    ]
    measure_split = partial(_measure_split, table, recipe, study, seed)
    return judge_splits(pairs, measure_split, study, len(table), split_counts, progress)


def judge_splits[Key](
    pairs: Sequence[tuple[ResolvedThreshold, Key]],
    measure_split: Callable[[list[Key], int], Mapping[Key, list[Measurement]]],
    study: Study,
    row_count: int,
    split_counts: Sequence[int],
    progress: Progress,
) -> EvaluationResult:
    """Apply each threshold of `pairs` to what `measure_split` returns under its key.

    `measure_split` takes the undecided keys and the index of a split.
    """
    alpha = (1 - study.thresholds.confidence) / len(split_counts)
    splits: list[Mapping[Key, list[Measurement]]] = []
    checks: dict[str, CheckResult] = {}
    for split_count in split_counts:
        measure_keys = partial(measure_split, [key for _, key in pairs])
        indices = range(len(splits), split_count)
        for result in map_distributed(measure_keys, indices, locally=iterate_on_threads):
            splits.append(result)
            progress("Refitting on random splits", len(splits), split_count)
        for threshold, request in pairs:
            if measurements := _summarize_splits([split[request] for split in splits], alpha):
                checks[threshold.name] = apply_threshold(threshold, measurements, row_count)
        pairs = [pair for pair in pairs if _is_undecided(checks.get(pair[0].name))]
        has_clear_failure = any(map(_is_clear_failure, checks.values()))
        is_futile = len(splits) >= _MIN_SPLITS_FOR_FUTILITY and any(
            check.blocking and check.outcome is Outcome.FAIL for check in checks.values()
        )
        if has_clear_failure or is_futile or not pairs:
            break
    return EvaluationResult(
        tuple(checks.values()),
        tuple(check.measurement for check in checks.values()),
        refit_count=len(splits),
    )


def choose_holdout_fraction(table: Table) -> float:
    """The fraction of the units of `table` that each split holds out."""
    return float(np.clip(_TARGET_CONTROL_COUNT / count_table_units(table), *_HOLDOUT_FRACTIONS))


def _is_undecided(check: CheckResult | None) -> bool:
    """Whether more splits could change the outcome of the blocking `check`."""
    if check is None or check.measurement.value is None:
        return False
    return check.blocking and check.outcome is not Outcome.PASS


def _is_clear_failure(check: CheckResult) -> bool:
    low = check.measurement.low
    return check.blocking and low is not None and not check.at_least and low > check.limit


def _measure_split(
    table: Table,
    recipe: Recipe,
    study: Study,
    audit_seed: Seed,
    requests: Sequence[MetricRequest],
    split_index: int,
) -> MeasurementsByRequest:
    seed = audit_seed.derive_child("split", split_index)
    gold = split_holdout(table, study, seed, holdout_fraction=choose_holdout_fraction(table))
    candidate = recipe(gold.training, table, seed.derive_child("synthesis"))
    names = [name for name in table.names if name in candidate.implicates[0].names]
    reference = ReferenceData(gold, names, study, seed.derive_child("evaluation"), sealed=True)
    return measure_requests(MetricContext(reference, candidate), requests, ignore_progress)


def _summarize_splits(splits: Sequence[list[Measurement]], alpha: float) -> list[Measurement]:
    """Summarize each column's measurements, or each split's largest if their columns differ."""
    splits = [sorted(split, key=lambda m: m.columns) for split in splits if split]
    if len({tuple(m.columns for m in split) for split in splits}) > 1:
        splits = [[max(split, key=_get_magnitude)] for split in splits]
    return [_summarize_measurements(group, alpha) for group in zip(*splits, strict=True)]


def _get_magnitude(measurement: Measurement) -> float:
    return np.inf if measurement.value is None else abs(measurement.value)


def _summarize_measurements(measurements: Sequence[Measurement], alpha: float) -> Measurement:
    worst = max(measurements, key=_get_magnitude)
    defined = [m for m in measurements if m.value is not None]
    if len(defined) < (1 - _MAX_UNDEFINED_FRACTION) * len(measurements):
        return worst
    values = np.array([m.value for m in defined])
    baselines = [m.baseline for m in defined if m.baseline is not None]
    summary = replace(worst, baseline=float(np.mean(baselines)) if baselines else None)
    if len(defined) == 1 or all(m.high == m.low for m in defined):
        value = float(np.quantile(values, _TEST_QUANTILE, method="higher"))
        note = f"The {_TEST_QUANTILE:.0%} quantile of {len(values)} refits on random splits."
        return replace(summary, value=value, low=value, high=value, note=note)
    mean = float(values.mean())
    margin = float(stdtrit(len(values) - 1, 1 - alpha) * values.std(ddof=1) / len(values) ** 0.5)
    note = f"The mean of {len(values)} refits on random splits."
    return replace(summary, value=mean, low=mean - margin, high=mean + margin, note=note)

"""Plan search: proposes the next plan, and selects the best attempt."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from synthwright.core.column import Column
from synthwright.core.verdict import CheckResult, MetricCategory, Outcome
from synthwright.evaluation import thresholds
from synthwright.schemas.plan import Plan
from synthwright.schemas.record import Attempt, Revision
from synthwright.schemas.study import Study
from synthwright.schemas.thresholds import RemedyName
from synthwright.tuning.plan_adjustments import ATTRIBUTE_DISCLOSURE_METRICS, REMEDIES, CheckFailure
from synthwright.tuning.protection_search import list_protection_trials
lazy from synthwright.synthesis.sequential.combining_rule_selection import preserves_combining_rule

_MAX_FAILING_COLUMNS, _MAX_FAILURES_PER_REVISION = 6, 4

# Remedies that remove a likely cause precede those that trade utility against risk.
_UTILITY_REMEDIES: tuple[RemedyName, ...] = (
    "predictors", "smoothing", "leaf_size", "method", "calibration", "order", "protection",
    "strata",
)  # fmt: skip
_RISK_REMEDIES: tuple[RemedyName, ...] = (
    "leaf_size", "protection", "method", "pooling", "calibration", "smoothing",
)  # fmt: skip
_REMEDIES_BY_METRIC: dict[str, tuple[RemedyName, ...]] = {
    "membership_tables": ("protection", "calibration", "pooling", "leaf_size", "method"),
    "copied_columns": ("leaf_size", "protection", "calibration", "smoothing"),
    "identifying_values": ("smoothing",),
    "copied_values": ("smoothing", "method", "protection"),
    **dict.fromkeys(
        ATTRIBUTE_DISCLOSURE_METRICS, ("leaf_size", "protection", "method", "smoothing")
    ),
    "singled_out": (),  # No remedy may change the study's `keep`.
    "rule_violations": (),
    "structural_validity": (),
    "pooled_cells": (),
    "broken_units": (),
    "broken_clusters": (),
    "key_errors": (),
    "related_rule_violations": (),
}  # fmt: skip


def build_initial_revisions(study: Study) -> list[Revision]:
    """Return a revision for `study.synthesis` and for each alternative plan of `study`."""
    alternatives = [
        Revision(
            plan=plan,
            changes=_list_plan_changes(study.synthesis, plan),
            reasons=("The study lists this plan.",),
        )
        for plan in study.resolve_plans()[1:]
    ]
    return [Revision(plan=study.synthesis), *alternatives]


def select_best_attempt(attempts: Sequence[Attempt]) -> Attempt | None:
    """Return the passing attempt with the lowest mean usage of its utility limits, if any."""

    def compute_mean_usage(attempt: Attempt) -> float:
        usages = [
            c.usage or 0
            for c in attempt.verdict.checks
            if c.measurement.concern is MetricCategory.UTILITY
        ]
        return sum(usages) / max(len(usages), 1)

    return min((a for a in attempts if a.verdict.passed), key=compute_mean_usage, default=None)


def propose_revision(
    study: Study, attempts: Sequence[Attempt], columns: Sequence[Column]
) -> Revision | None:
    """Derive an untried plan from the closest of `attempts`. Return None if no remedy applies."""
    for attempt in sorted(attempts, key=lambda a: (compute_failure_score(a), -a.number)):
        failures = sorted(attempt.verdict.failures, key=get_failure_sort_key)
        if any(map(is_irremediable, failures)):
            continue
        plan, reasons = attempt.revision.plan, []
        applied_remedies: dict[RemedyName, MetricCategory] = {}
        for check in failures[:_MAX_FAILURES_PER_REVISION]:
            failure = _diagnose_failure(check, attempt, attempts, columns)
            if adjustment := _apply_first_remedy(study, plan, failure, attempts, applied_remedies):
                name, plan = adjustment
                applied_remedies[name] = failure.concern
                reasons.append(
                    f"Attempt {attempt.number} missed {_format_check_name(check)}; "
                    f"the remedy is {name.replace('_', ' ')}."
                )
        if reasons:
            changes = _list_plan_changes(attempts[-1].revision.plan, plan)
            return Revision(plan=plan, changes=changes, reasons=tuple(reasons))
    return None


def _apply_first_remedy(
    study: Study,
    plan: Plan,
    failure: CheckFailure,
    attempts: Sequence[Attempt],
    applied_remedies: Mapping[RemedyName, MetricCategory],
) -> tuple[RemedyName, Plan] | None:
    """Apply the first remedy that gives an untried plan and does not lose the combining rule.

    A revision never repeats or reverses a remedy.
    """
    previous_plans = [plan, *(attempt.revision.plan for attempt in attempts)]
    for name in list_remedies(failure.metric, failure.concern, failure.is_due_to_protection):
        if applied_remedies.get(name) is failure.concern:
            return None
        if name in study.loop.remedies and name not in applied_remedies:
            adjusted_plan = REMEDIES[name](plan, failure)
            if adjusted_plan is None or adjusted_plan in previous_plans:
                continue
            if not failure.has_combining_rule or preserves_combining_rule(plan, adjusted_plan):
                return name, adjusted_plan
    return None


def list_remedies(
    metric: str, concern: MetricCategory, is_due_to_protection: bool = False
) -> tuple[RemedyName, ...]:
    """Return the remedies for a failure of `metric`, in the order in which they are tried."""
    if metric in _REMEDIES_BY_METRIC:
        return _REMEDIES_BY_METRIC[metric]
    if concern is MetricCategory.RISK:
        return _RISK_REMEDIES
    return ("protection", *_UTILITY_REMEDIES) if is_due_to_protection else _UTILITY_REMEDIES


def compute_failure_score(attempt: Attempt) -> float:
    """Sum the log limit usage over the failed checks of `attempt`. Lower is closer to passing."""
    return sum(math.log(check.usage or 100) for check in attempt.verdict.failures)


def get_failure_sort_key(check: CheckResult) -> tuple[bool, float]:
    """Sort risk checks first, then by descending limit usage."""
    return check.measurement.concern is not MetricCategory.RISK, -(check.usage or 0)


def is_irremediable(check: CheckResult) -> bool:
    """Whether the metric of `check` is undefined or too noisy, or its limit unattainable."""
    is_undefined = check.measurement.value is None
    return is_undefined or thresholds.is_too_noisy(check) or thresholds.is_unattainable(check)


def _diagnose_failure(
    check: CheckResult, attempt: Attempt, attempts: Sequence[Attempt], columns: Sequence[Column]
) -> CheckFailure:
    worst = check.measurement
    related_failures = [
        m
        for m in attempt.verdict.measurements
        if (m.metric, m.subgroup, m.use_case) == (worst.metric, worst.subgroup, worst.use_case)
        and thresholds.determine_outcome(m, check.limit) is not Outcome.PASS
    ]
    names = list(dict.fromkeys(name for m in (worst, *related_failures) for name in m.columns))
    by_name = {column.name: column for column in columns}
    opposing_plans = [
        other.revision.plan
        for other in attempts
        if any(c.measurement.concern is not worst.concern for c in other.verdict.failures)
    ]
    failing_columns = tuple(
        by_name[name] for name in names[:_MAX_FAILING_COLUMNS] if name in by_name
    )
    plan = attempt.revision.plan
    unmodelled_names = {
        *plan.keep,
        *(
            name
            for name, column_plan in plan.columns.items()
            if column_plan.formula or column_plan.within
        ),
    }
    methods = {
        name: method
        for name, method in attempt.provenance.methods.items()
        if name in by_name and name not in unmodelled_names
    }
    return CheckFailure(
        worst.metric,
        worst.concern,
        failing_columns,
        methods,
        tuple(opposing_plans),
        check.name,
        list_protection_trials(plan, attempts),
        has_combining_rule=attempt.provenance.rule is not None,
    )


def _format_check_name(check: CheckResult) -> str:
    columns = check.measurement.columns
    return check.name + (
        f" on {', '.join(columns)}" if columns and not check.measurement.use_case else ""
    )


def _list_plan_changes(before: Plan, after: Plan) -> tuple[str, ...]:
    old, new = (dict(_flatten_settings(plan.model_dump(mode="json"))) for plan in (before, after))
    return tuple(
        f"{key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
        for key in old | new
        if old.get(key) != new.get(key)
    )


def _flatten_settings(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif value == [] and key == "predictors":
            yield prefix + key, "none"
        elif isinstance(value, list) and value:
            yield (
                prefix + key,
                ", ".join(value[:_MAX_FAILING_COLUMNS])
                + ", ..." * (len(value) > _MAX_FAILING_COLUMNS),
            )
        elif value not in (None, []):
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)

"""The report for a run in which no attempt passes."""

from collections.abc import Sequence

from synthwright.core.verdict import CheckResult, MetricCategory, Outcome
from synthwright.evaluation.thresholds import is_unattainable
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.record import Attempt
from synthwright.schemas.study import Study
from synthwright.tuning.plan_search import (
    compute_failure_score,
    get_failure_sort_key,
    is_irremediable,
    list_remedies,
)

_MAX_LISTED_FAILURES = 6
_MAX_SMALL_ROW_COUNT = 2_000
_TOO_SMALL_MESSAGE = (
    "This file is too small for a release that is both safe and useful: add people, or release "
    "fewer columns."
)
_PRIVATE_HINTS = {
    MetricCategory.RISK: "Lower differential_privacy.epsilon. A looser limit needs the board.",
    MetricCategory.UTILITY: "Agree on a wider limit with the data users, which costs no budget. "
    "Fewer or coarser columns, declared levels and bounds, or a larger epsilon give less noise, "
    "but need a new measurement. `synthwright check` forecasts its errors.",
}


def format_failure_report(study: Study, attempts: Sequence[Attempt]) -> str:
    """List the failed checks of the closest of `attempts`, and suggest changes to `study`."""
    closest = min(attempts, key=compute_failure_score)
    verdict = closest.verdict
    lines = [f"No attempt met the thresholds. Attempt {closest.number} came closest, and missed:"]
    if _is_too_small(attempts):
        lines.insert(0, _TOO_SMALL_MESSAGE)
    for attempt in attempts:
        if attempt.sealed_verdict is not None:
            verdict, lines = attempt.sealed_verdict, [f"There, attempt {attempt.number} missed:"]
    failures = sorted(verdict.failures, key=get_failure_sort_key)
    lines += [f"- {check.name}: {check.explanation}" for check in failures[:_MAX_LISTED_FAILURES]]
    if len(failures) > _MAX_LISTED_FAILURES:
        lines.append(f"- and {len(failures) - _MAX_LISTED_FAILURES} more")
    if conflict := find_conflicting_checks(attempts):
        lines.append(
            f"These thresholds conflict: every plan that met {', '.join(conflict[0])} missed "
            f"{', '.join(conflict[1])}. The board must choose between them."
        )
    hints = dict.fromkeys(_format_hint(study, check) for check in failures)
    return "\n".join([*lines, "What to try:", *(f"- {hint}" for hint in hints)])


def _is_too_small(attempts: Sequence[Attempt]) -> bool:
    """Whether the risk of a small file is unmeasurable, or too high at any useful protection."""
    for attempt in attempts:
        verdict, plan = attempt.verdict, attempt.revision.plan
        risks = [c for c in verdict.failures if c.measurement.concern is MetricCategory.RISK]
        is_small = verdict.refit_count and attempt.provenance.training_rows < _MAX_SMALL_ROW_COUNT
        is_exhausted = plan.protection_level == 1 or find_conflicting_checks(attempts)
        is_undefined = any(check.measurement.value is None for check in risks)
        if is_small and risks and (is_exhausted or is_undefined):
            return True
    return False


def find_conflicting_checks(attempts: Sequence[Attempt]) -> tuple[list[str], list[str]] | None:
    """Return the utility and risk checks that `attempts` passed separately but never together."""
    failed_names = [{check.name for check in attempt.verdict.failures} for attempt in attempts]
    categories = {c.name: c.measurement.concern for a in attempts for c in a.verdict.failures}
    failed_attempts = {
        name: {i for i, names in enumerate(failed_names) if name in names} for name in categories
    }
    pairs = [
        (utility, risk)
        for utility in categories
        for risk in categories
        if (categories[utility], categories[risk]) == (MetricCategory.UTILITY, MetricCategory.RISK)
        and failed_attempts[utility] - failed_attempts[risk]
        and failed_attempts[risk] - failed_attempts[utility]
        and len(failed_attempts[utility] | failed_attempts[risk]) == len(attempts)
    ]
    if not pairs:
        return None
    return list(dict.fromkeys(u for u, _ in pairs)), list(dict.fromkeys(r for _, r in pairs))


def _format_hint(study: Study, check: CheckResult) -> str:
    measurement = check.measurement
    if study.differential_privacy:
        return _PRIVATE_HINTS[measurement.concern]
    if is_unattainable(check):
        return METRICS[measurement.metric].describe_unattainable_limit(check.name, check.limit)
    if measurement.metric == "identifying_values":
        return (
            "Name the id of the person in gold.unit, give the columns named `role: identifier` or "
            "coarsen them, or list values that are no secret under the column's `public`."
        )
    if METRICS[measurement.metric].synthesis == "partial":
        return (
            "Keep fewer or coarser columns, or list what an intruder could know under the "
            "check's `columns`."
        )
    if measurement.concern is MetricCategory.RISK and is_irremediable(check):
        return (
            "Bring more rows, or split them more evenly (gold.holdout). No plan makes up for few."
        )
    disabled_remedies = [
        name
        for name in list_remedies(measurement.metric, measurement.concern)
        if name not in study.loop.remedies
    ]
    suggestion = (
        f"permit more remedies ({', '.join(disabled_remedies)})"
        if disabled_remedies
        else "raise loop.attempts"
    )
    if measurement.concern is MetricCategory.RISK:
        return (
            f"Protect more (synthesis.protection, min_leaf), {suggestion}, or coarsen or drop the "
            "revealing columns in Step 1. The loop never draws fewer implicates, nor adds noise "
            "that would lose the combining rule; the study may do either."
        )
    if measurement.use_case and check.outcome is Outcome.INCONCLUSIVE:
        return "Give the use case larger groups or a wider tolerance, or draw more implicates."
    return (
        f"Give the columns named a rule, formula or method of their own, {suggestion}, or agree "
        "on a wider limit with the data users."
    )

"""A verdict as rows of text, the same at the terminal and in the Prefect UI."""

from collections.abc import Iterable

from synthwright.core.verdict import CheckResult, EvaluationResult, Outcome

HEADINGS = ("Check", "Value", "Interval", "Limit", "Result")


def sort_worst_first(checks: Iterable[CheckResult]) -> list[CheckResult]:
    """Misses, blocking ones first, then the passes that come closest to their limits."""
    return sorted(
        checks, key=lambda c: (c.outcome is Outcome.PASS, not c.blocking, -(c.usage or 0))
    )


def describe_outcome(verdict: EvaluationResult) -> str:
    """Whether `verdict` passed, failed, or was only inconclusive."""
    if verdict.passed:
        return "passed"
    is_inconclusive = {check.outcome for check in verdict.failures} == {Outcome.INCONCLUSIVE}
    return "was inconclusive" if is_inconclusive else "failed"


def is_within_noise(check: CheckResult) -> bool:
    """Whether `check` passes although its value is past the limit, as its interval is not."""
    value = check.measurement.value
    if check.outcome is not Outcome.PASS or value is None:
        return False
    return round(check.limit - value if check.at_least else value - check.limit, 9) > 0


def format_cells(check: CheckResult) -> tuple[str, ...]:
    """The text of `check` under each of `HEADINGS`."""
    measured = check.measurement
    has_interval = None not in (measured.low, measured.high) and measured.low != measured.high
    return (
        check.name,
        "-" if measured.value is None else f"{measured.value:z.3f}",
        f"{measured.low:z.3f} to {measured.high:z.3f}" if has_interval else "",
        f"{'>=' if check.at_least else '<='} {check.limit:.3g}",
        check.outcome
        + " within noise" * is_within_noise(check)
        + ("" if check.blocking else " (advisory)"),
    )

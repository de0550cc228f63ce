"""The summary at the top of the dossier: the release decision and its reason."""

from dataclasses import dataclass

from synthwright.core.verdict import EvaluationResult, Outcome
from synthwright.governance.approval import ApprovalStatus, get_reported_attempt
from synthwright.release.rendering import format_count
from synthwright.schemas.record import Attempt, RunRecord, RunState


@dataclass(frozen=True)
class DecisionSummary:
    tone: str  # A CSS class: an outcome, or "neutral".
    answer: str
    reason: str


def summarize_run(record: RunRecord, approval_status: ApprovalStatus) -> DecisionSummary:
    """Summarize the run in `record` from its state, its reported attempt and `approval_status`."""
    attempt = get_reported_attempt(record)
    match record.state:
        case RunState.RELEASED | RunState.AWAITING_APPROVAL:
            return _summarize_cleared_run(record, approval_status)
        case RunState.REJECTED:
            rejection = next(decision for decision in record.decisions if not decision.approves)
            return DecisionSummary(
                Outcome.FAIL, "No: rejected", f"{rejection.person}: {rejection.reason}"
            )
        case RunState.THRESHOLDS_NOT_MET if attempt:
            if attempt.verdict.failures:
                attempts_text = format_count(len(record.attempts), "attempt")
                failures_text = _format_failure_reason(attempt.verdict)
                reason = f"{failures_text} The run stopped after {attempts_text}."
            elif attempt.sealed_verdict and attempt.sealed_verdict.failures:
                failures_text = _format_failure_reason(attempt.sealed_verdict)
                reason = f"On the final test, {_describe_final_test(attempt)}: {failures_text}"
            else:
                reason = " ".join(record.holds.values()) or record.message
            return DecisionSummary(Outcome.FAIL, "No: do not release", reason)
        case RunState.UNCHANGED | RunState.RUNNING:
            return DecisionSummary("neutral", "Nothing to decide", record.message)
    return DecisionSummary(Outcome.FAIL, "No: the run did not finish", record.message)


def summarize_evaluation(verdict: EvaluationResult) -> DecisionSummary:
    """Summarize `verdict` for files that were evaluated outside a run."""
    if verdict.passed:
        return DecisionSummary(
            Outcome.PASS, "Yes: the files meet the thresholds", _format_pass_reason(verdict)
        )
    return DecisionSummary(
        Outcome.FAIL, "No: the files do not meet the thresholds", _format_failure_reason(verdict)
    )


def _describe_final_test(attempt: Attempt) -> str:
    is_audit = attempt.sealed_verdict is not None and attempt.sealed_verdict.refit_count > 0
    return "by an audit on new splits" if is_audit else "on records kept sealed for it"


def _summarize_cleared_run(record: RunRecord, approval_status: ApprovalStatus) -> DecisionSummary:
    attempt = get_reported_attempt(record)
    assert attempt is not None
    if approval_status.blockers:
        reason = f"{format_count(len(approval_status.blockers), 'objection')} stood against it."
    else:
        reason = _format_pass_reason(attempt.verdict)
        if guarantee := attempt.provenance.guarantee:
            reason += f" They are differentially private, with epsilon {guarantee.epsilon:g}."
        elif attempt.sealed_verdict:
            reason += f" They also passed a final test of risk, {_describe_final_test(attempt)}."
    if accepting_names := list(filter(approval_status.has_accepted, approval_status.approved_by)):
        waiver_clause = ", who accepted that" if approval_status.blockers else ""
        reason += f" Approved by {' and '.join(accepting_names)}{waiver_clause}."
    if early_names := [name for name in approval_status.approved_by if name not in accepting_names]:
        reason += f" {' and '.join(early_names)} approved before the last objection arose."
    if record.state is RunState.AWAITING_APPROVAL:
        approvals_text = format_count(
            approval_status.approvals_needed - len(accepting_names), "approval"
        )
        answer = "Only by waiver" if approval_status.blockers else "Yes, once approved"
        return DecisionSummary(
            Outcome.INCONCLUSIVE, answer, f"{reason} It waits for {approvals_text}."
        )
    if approval_status.blockers:
        return DecisionSummary(Outcome.INCONCLUSIVE, "Released, by waiver", reason)
    return DecisionSummary(Outcome.PASS, "Yes: cleared for release", reason)


def _format_pass_reason(verdict: EvaluationResult) -> str:
    blocking_count = sum(check.blocking for check in verdict.checks)
    return f"The synthetic data meet all {format_count(blocking_count, 'binding threshold')}."


def _format_failure_reason(verdict: EvaluationResult) -> str:
    blocking_count = sum(check.blocking for check in verdict.checks)
    failed_count = sum(check.outcome is Outcome.FAIL for check in verdict.failures)
    inconclusive_count = len(verdict.failures) - failed_count
    parts = [f"{failed_count} failed"] * bool(failed_count) + [
        f"{inconclusive_count} could not be decided"
    ] * bool(inconclusive_count)
    checks_text = format_count(blocking_count, "binding check")
    return f"Of {checks_text}, {' and '.join(parts) or 'none was made'}."

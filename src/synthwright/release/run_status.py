"""A run's status in plain words, for its steward. It quotes no cell and no approver's reason."""

from dataclasses import dataclass
from pathlib import Path

from synthwright.governance.approval import get_approval_status
from synthwright.release.decision_summary import summarize_run
from synthwright.schemas.record import RunState
from synthwright.workspace.run import Run

_OUTCOMES = {
    RunState.REJECTED: "An approver rejected the release. Nothing was published.",
    RunState.UNCHANGED: "Neither the data nor the study has changed, so nothing was drawn.",
    RunState.BAD_INPUT: "The study or its data have a fault. Nothing was released.",
    RunState.CRASHED: "The run stopped before it ended. Nothing was released.",
}
_NEXT_STEPS = {
    RunState.RELEASED: "Nothing. To draw again, give this run's name to the rerun deployment.",
    RunState.REJECTED: "Read the reason in the dossier, change the study, and start a new run.",
    RunState.UNCHANGED: "Nothing. To draw again all the same, start a run by hand.",
    RunState.AWAITING_APPROVAL: "Ask the approvers to read the dossier and decide. Cancel "
    "withdraws the run from their list.",
    RunState.THRESHOLDS_NOT_MET: "Change the study or the data and start a new run, or ask the "
    "review board for a waiver. Retry draws nothing.",
    RunState.BAD_INPUT: "Correct the fault. Then choose Retry, or start a new run.",
    RunState.CRASHED: "Choose Retry, or start the rerun deployment with this run's name. Either "
    "goes on from the last finished step, as a new run.",
}


@dataclass(frozen=True)
class RunStatus:
    outcome: str
    details: str  # The record's message, which may name columns and paths.
    next_step: str
    dossier_path: Path | None


def describe_run_status(run: Run) -> RunStatus:
    """The status of `run`, which has ended."""
    record, dossier_path = run.read_record(), run.review / "dossier.html"
    outcome = _OUTCOMES.get(record.state)
    if outcome is None:
        summary = summarize_run(record, get_approval_status(run.load_study(), record))
        lead = "Released." if record.state is RunState.RELEASED else "Not released."
        is_waiting = record.state is RunState.AWAITING_APPROVAL
        outcome = f"{'Not released yet.' if is_waiting else lead} {summary.reason}"
    return RunStatus(
        outcome,
        record.message,
        _NEXT_STEPS[record.state],
        dossier_path if dossier_path.exists() else None,
    )

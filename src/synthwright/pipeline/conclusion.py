"""How a run ends: at its last step, after a decision, or after its process was killed.

Every function requires the study lock.
"""

from collections.abc import Callable
from dataclasses import dataclass

from synthwright.core.errors import SynthwrightError
from synthwright.governance.approval import get_approval_status
from synthwright.governance.run_history import find_release_holds
from synthwright.governance.state_machine import (
    FINAL_STATES,
    HoldsChecked,
    RunEnded,
    apply_transition,
)
from synthwright.pipeline.run_steps import evaluate_on_sealed_holdout, write_run_dossier
from synthwright.release.finalization import finalize_release
from synthwright.schemas.record import RunState
from synthwright.tuning.failure_report import format_failure_report
from synthwright.workspace.run import Run
from synthwright.workspace.storage import remove_path, remove_temporary_paths
from synthwright.workspace.study_directory import StudyDirectory
from synthwright.workspace.tracebacks import redact_error


@dataclass(frozen=True)
class ConclusionSteps:
    """The steps that end a run. A flow replaces them with tasks."""

    announce_outcome: Callable[[Run], object] = lambda run: None
    open_sealed_holdout: Callable[[Run], object] = evaluate_on_sealed_holdout
    release_candidate: Callable[[Run], tuple[RunState, str]] = finalize_release
    document_run: Callable[[Run], object] = write_run_dossier


def finalize_run(run: Run, outcome: RunState, message: str, steps: ConclusionSteps) -> None:
    """Record `outcome` and `message` for `run`, write its dossier, and announce the outcome."""
    if outcome is not RunState.RELEASED and run.release.exists():
        # The release directory is created atomically, so the run failed only after releasing.
        outcome, message = RunState.RELEASED, f"The package is in {run.release}."
    apply_transition(run, RunEnded(outcome, message))
    try:
        steps.document_run(run)
    except Exception as error:
        # The outcome is unchanged: a completed release must not be recorded as a crash.
        message = f"{message}\nThe dossier was not written. {redact_error(error, [run])}"
        apply_transition(run, RunEnded(outcome, message))
    steps.announce_outcome(run)


def release_chosen_attempt(run: Run, steps: ConclusionSteps) -> None:
    """Release the chosen attempt of `run` if its approvals and waivers allow, and finalize it."""
    record = apply_transition(run, HoldsChecked(find_release_holds(run)))
    is_rejected = any(not decision.approves for decision in record.decisions)
    if not is_rejected and not get_approval_status(run.load_study(), record).unwaived:
        steps.open_sealed_holdout(run)
        # The sealed verdict can add a hold. Those already waived stay in the record.
        apply_transition(run, HoldsChecked(find_release_holds(run) | record.holds))
    outcome, message = steps.release_candidate(run)
    if outcome is RunState.THRESHOLDS_NOT_MET:
        message = "\n".join([*_list_release_blockers(run), message])
    finalize_run(run, outcome, message, steps)


def apply_decisions(run: Run, steps: ConclusionSteps) -> None:
    """Release or reject `run` as its recorded decisions demand, unless that is done already.

    Raises a `SynthwrightError`, and leaves the state unchanged, if a step fails.
    """
    redacted_error: SynthwrightError
    try:
        finalize_orphaned_runs(StudyDirectory.from_run(run), steps)
        if run.read_record().state not in FINAL_STATES:
            release_chosen_attempt(run, steps)
        return
    except Exception as error:
        redacted_error = redact_error(error, [run])
    raise redacted_error


def finalize_orphaned_runs(study_directory: StudyDirectory, steps: ConclusionSteps) -> None:
    """Finalize the runs whose process was killed: under the lock, none is really running."""
    for entry in study_directory.ledger.list_entries():
        run = study_directory.get_run(entry.run_id)
        is_unrecorded_release = run.release.exists() and entry.state is not RunState.RELEASED
        if entry.state is not RunState.RUNNING and not is_unrecorded_release:
            continue
        if run.directory.exists():
            remove_temporary_paths(study_directory.path)
            remove_path(run.scratch)
            finalize_run(run, RunState.CRASHED, run.format_stop_message(), steps)
        else:
            study_directory.ledger.update_entry(run.id, state=RunState.CRASHED)


def _list_release_blockers(run: Run) -> list[str]:
    record = run.read_record()
    blockers = list(record.holds.values())
    if any(
        attempt.sealed_verdict and not attempt.sealed_verdict.passed for attempt in record.attempts
    ):
        blockers.append(
            "The candidate failed against the sealed holdout, which a run opens only once. "
            + format_failure_report(run.load_study(), record.attempts)
        )
    return blockers

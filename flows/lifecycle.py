"""Executes a run's steps as Prefect tasks, under the study lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from prefect import State, get_run_logger
from prefect.states import Cancelled

from synthwright.core.errors import RunCancelled
from synthwright.flows.base import to_run_state
from synthwright.flows.cluster import TaskMapper, open_task_mapper
from synthwright.flows.run_entries import announce_outcome, build_run_state, reconcile_study
from synthwright.governance import retention, run_history
from synthwright.governance.state_machine import (
    AttemptChosen,
    AttemptEvaluated,
    apply_transition,
)
from synthwright.pipeline.conclusion import ConclusionSteps, finalize_run, release_chosen_attempt
from synthwright.pipeline.run_steps import list_initial_revisions
from synthwright.pipeline.search import NumberedRevision, search_plans
from synthwright.schemas.record import Attempt, RunState, Trigger
from synthwright.tasks.progress import check_cancellation, create_progress_callback
from synthwright.tasks.steps import (
    build_gold_with_retries,
    document_run,
    draw_candidate,
    evaluate_candidate,
    open_sealed_holdout,
    release_candidate,
    revise_plan,
)
from synthwright.tuning.failure_report import format_failure_report
from synthwright.workspace.ledger import LedgerEntry
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory
from synthwright.workspace.tracebacks import redact_error

TASK_STEPS = ConclusionSteps(announce_outcome, open_sealed_holdout, release_candidate, document_run)
_AUTOMATIC_TRIGGERS = (Trigger.SCHEDULE, Trigger.EVENT, Trigger.FILE)


@contextmanager
def lock_study(study_directory: StudyDirectory) -> Iterator[None]:
    """Hold the lock of `study_directory`, after finalizing the runs of killed processes."""
    with study_directory.acquire_lock(
        on_wait=lambda: create_progress_callback("Waiting for another run of this study")
    ):
        reconcile_study(study_directory)
        yield


def execute_run(run: Run) -> State[Any]:
    """Execute `run` from its last finished step to its final state. Requires `lock_study`."""
    try:
        _execute_steps(run)
        return build_run_state(run)
    except RunCancelled:
        finalize_run(run, RunState.CRASHED, run.format_stop_message(), TASK_STEPS)
        state = build_run_state(run)
        return state if run.release.exists() else Cancelled(message=state.message)
    except Exception as error:
        redacted_error = redact_error(error, [run])
    except BaseException:  # Terminated or interrupted; Prefect records which.
        finalize_run(run, RunState.CRASHED, run.format_stop_message(), TASK_STEPS)
        raise
    finalize_run(run, to_run_state(redacted_error), str(redacted_error), TASK_STEPS)
    return build_run_state(run)


def _execute_steps(run: Run) -> None:
    if run.read_record().preparation is None:
        build_gold_with_retries(run)
    record, study = run.read_record(), run.load_study()
    for change in record.drift:
        get_run_logger().warning("Drift: %s", change)
    if record.origin.trigger in _AUTOMATIC_TRIGGERS and (
        earlier_entry := run_history.find_decided_duplicate(run)
    ):
        retention.clear_run(run)
        finalize_run(run, RunState.UNCHANGED, _format_unchanged_message(earlier_entry), TASK_STEPS)
        return
    with open_task_mapper(run) as map_task:
        chosen_attempt = _search_attempts(run, map_task)
        check_cancellation()
        if chosen_attempt is None:
            message = format_failure_report(study, run.read_record().attempts)
            finalize_run(run, RunState.THRESHOLDS_NOT_MET, message, TASK_STEPS)
        else:
            apply_transition(run, AttemptChosen(chosen_attempt.number))
            release_chosen_attempt(run, TASK_STEPS)


def _search_attempts(run: Run, map_task: TaskMapper) -> Attempt | None:
    def make_attempts(revisions: Sequence[NumberedRevision]) -> Iterator[Attempt]:
        draw_calls = [
            {"run": run, "attempt": number, "plan": revision.plan} for number, revision in revisions
        ]
        list(map_task(draw_candidate, draw_calls))
        evaluation_calls = [
            {"run": run, "attempt": number, "revision": revision} for number, revision in revisions
        ]
        for attempt in map_task(evaluate_candidate, evaluation_calls):
            apply_transition(run, AttemptEvaluated(attempt))
            yield attempt

    return search_plans(
        list_initial_revisions(run),
        run.load_study().loop.max_attempts,
        make_attempts,
        lambda attempts: revise_plan(run, len(attempts)),
        run.read_record().attempts,
    )


def _format_unchanged_message(earlier_entry: LedgerEntry) -> str:
    return (
        f"No new draw: the data and the study are those of run {earlier_entry.run_id} "
        f"({earlier_entry.state}), and each further draw on the same people adds to their risk."
    )

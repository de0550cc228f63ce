"""Keeps each run's one entry in Prefect, its flow run, in step with the ledger."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.client.schemas.actions import LogCreate
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.events import emit_event
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run as current_flow_run
from prefect.states import Suspended

from synthwright.core.errors import DataError
from synthwright.flows.base import build_final_state, format_state_name
from synthwright.pipeline.conclusion import ConclusionSteps, finalize_orphaned_runs, finalize_run
from synthwright.release.run_status import describe_run_status
from synthwright.schemas.record import RunState
from synthwright.tasks.artifacts import store_status_artifact
from synthwright.workspace.ledger import LedgerEntry, list_study_directories
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

_MAX_FILTER_IDS = 200  # The most flow runs that the server returns at once.
# Prefect is about to start a process for an entry in these states, or to stop one.
_TRANSIENT_TYPES = (StateType.SCHEDULED, StateType.PENDING, StateType.CANCELLING)


def build_study_resource(study_name: str) -> dict[str, str]:
    """Build the resource that identifies the study `study_name` in Prefect events."""
    return {"prefect.resource.id": f"synthwright.study.{study_name}"}


def format_entry_name(run: Run) -> str:
    """The name of the entry of `run`."""
    return f"{run.directory.parent.name} {run.id}"


def build_run_state(run: Run, note: str = "") -> State[Any]:
    """The final state of a flow that executed `run`, with `note` before its message."""
    status = describe_run_status(run)
    dossier_line = f"The dossier is {status.dossier_path}" if status.dossier_path else ""
    lines = (note, status.outcome, status.details, f"Next: {status.next_step}", dossier_line)
    return build_final_state(run.read_record().state, "\n".join(filter(None, lines)))


def announce_outcome(run: Run) -> None:
    """Emit the event for the state of `run`, and show that state in its entry.

    The entry of the calling flow gets its state when that flow returns.
    """
    record = run.read_record()
    emit_event(
        f"synthwright.run.{record.state}",
        build_study_resource(record.study_name),
        payload={"run": run.id, "folder": str(run.directory)},
    )
    if record.flow_run_id is None:
        return
    # Another server may have recorded the run.
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        entry = client.read_flow_run(UUID(record.flow_run_id))
        store_status_artifact(client, run, entry.id)
        state = build_run_state(run)
        # A run's page opens on its log.
        log_entry = LogCreate(
            name="synthwright",
            level=logging.INFO,
            message=f"{state.name}. {state.message}",
            timestamp=datetime.now(UTC),
            flow_run_id=entry.id,
        )
        client.create_logs([log_entry])
        is_cancelled = _is_cancelled(entry) and record.state is RunState.CRASHED
        if record.flow_run_id != current_flow_run.id and not is_cancelled:
            client.set_flow_run_state(entry.id, _pause_if_waiting(state), force=True)


def pause_waiting_entry(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """A completion hook. The flow completes first, to free its process and its concurrency slot."""
    if (paused_state := _pause_if_waiting(state)) is not state:
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, paused_state, force=True)


def _pause_if_waiting(state: State[Any]) -> State[Any]:
    if state.name != format_state_name(RunState.AWAITING_APPROVAL):
        return state
    return Suspended().model_copy(update={"name": state.name, "message": state.message})


def _is_cancelled(entry: FlowRun) -> bool:
    return entry.state_type in (StateType.CANCELLED, StateType.CANCELLING)


def reconcile_workspace(workspace: Path) -> None:
    """Call `reconcile_study` for each idle study in `workspace` that has an outdated entry."""
    for study_directory in map(StudyDirectory, list_study_directories(workspace)):
        # A damaged ledger is reported by its own study's next command.
        with suppress(DataError):
            if any(_find_outdated_entries(study_directory)) and not study_directory.is_locked():
                with study_directory.acquire_lock():
                    reconcile_study(study_directory)


def reconcile_study(study_directory: StudyDirectory) -> None:
    """Record killed and withdrawn runs, and correct outdated entries. Requires the study lock.

    An entry is outdated after a decision that was made while no server ran.
    """
    steps = ConclusionSteps(announce_outcome)
    finalize_orphaned_runs(study_directory, steps)
    for ledger_entry, entry in _find_outdated_entries(study_directory):
        run = study_directory.get_run(ledger_entry.run_id)
        if ledger_entry.state is RunState.AWAITING_APPROVAL and _is_withdrawn(run, entry):
            finalize_run(run, RunState.CRASHED, run.format_stop_message(), steps)
        else:
            announce_outcome(run)


def _is_withdrawn(run: Run, entry: FlowRun) -> bool:
    """Whether `entry` was cancelled after the last decision on `run`."""
    decision_times = (decision.made for decision in run.read_record().decisions)
    last_decision_time = max(decision_times, default=datetime.min.replace(tzinfo=UTC))
    return (
        _is_cancelled(entry)
        and entry.state is not None
        and entry.state.timestamp > last_decision_time
    )


def _find_outdated_entries(
    study_directory: StudyDirectory,
) -> Iterator[tuple[LedgerEntry, FlowRun]]:
    ledger_entries = {
        UUID(each.flow_run_id): each
        for each in study_directory.ledger.list_entries()
        if each.flow_run_id
        and each.flow_run_id != current_flow_run.id
        and study_directory.get_run(each.run_id).directory.exists()
    }
    for entry in _read_flow_runs(list(ledger_entries)):
        if _is_outdated(entry, ledger_entries[entry.id]):
            yield ledger_entries[entry.id], entry


def _is_outdated(entry: FlowRun, ledger_entry: LedgerEntry) -> bool:
    run_state = ledger_entry.state
    if run_state is RunState.RUNNING:
        return True  # Unless the study is locked, its process was killed.
    if _is_cancelled(entry):
        return run_state is not RunState.CRASHED
    is_retried = entry.state_type is StateType.RUNNING and entry.run_count > 1
    if entry.state_type in _TRANSIENT_TYPES or is_retried:
        return False
    if run_state is RunState.AWAITING_APPROVAL and entry.state:
        return ledger_entry.message not in (entry.state.message or "")  # It names who is awaited.
    return entry.state_name != format_state_name(run_state)


def _read_flow_runs(flow_run_ids: Sequence[UUID]) -> Iterator[FlowRun]:
    with get_client(sync_client=True) as client:
        for batch in batched(flow_run_ids, _MAX_FILTER_IDS, strict=False):
            id_filter = FlowRunFilter(id=FlowRunFilterId(any_=list(batch)))
            yield from client.read_flow_runs(flow_run_filter=id_filter)

"""What Retry and Resume do to an entry that already has a run. They never draw under its id."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import State, get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from synthwright.flows.lifecycle import TASK_STEPS, lock_study
from synthwright.flows.run_entries import build_run_state, format_entry_name
from synthwright.pipeline.conclusion import release_chosen_attempt
from synthwright.schemas.record import RunState
from synthwright.workspace.paths import list_run_aliases
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory


def handle_retry(workspace: Path) -> State[Any] | None:
    """If the current flow run has a run in `workspace`, return the state that its entry keeps.

    After a crash or bad input, a new flow run is started too.
    """
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    flow_run = context.flow_run
    if not (path := list_run_aliases(workspace).get(str(flow_run.id))):
        return None
    run = Run(path)
    context.client.set_flow_run_name(flow_run.id, format_entry_name(run))
    with lock_study(StudyDirectory.from_run(run)):
        if run.read_record().state is RunState.AWAITING_APPROVAL:
            release_chosen_attempt(run, TASK_STEPS)
            return build_run_state(run)
        if _start_successor(flow_run, run):
            return build_run_state(run, "Retry started a new run, which has its own entry.")
        return build_run_state(run, "Retry changed nothing.")


def _start_successor(flow_run: FlowRun, run: Run) -> bool:
    """Schedule the run that continues `run`, if it crashed or had bad input."""
    state = run.read_record().state
    if flow_run.deployment_id is None or state not in (RunState.CRASHED, RunState.BAD_INPUT):
        return False
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        deployment, parameters = client.read_deployment(flow_run.deployment_id), flow_run.parameters
        if state is RunState.CRASHED:
            deployment = client.read_deployment_by_name(f"synthwright-rerun/{deployment.name}")
            parameters = {"run": run.id, "reason": "Retry"}
        client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
        return True
    return False

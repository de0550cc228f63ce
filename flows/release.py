"""Releases after a decision. Decisions are read from the run record, never from parameters."""

from pathlib import Path
from typing import Any

from prefect import State
from prefect.runtime import flow_run
from prefect.states import Completed

from synthwright.core.errors import StudyError
from synthwright.flows.base import define_flow
from synthwright.flows.lifecycle import TASK_STEPS, lock_study
from synthwright.flows.parameter_checks import check_deployment_paths
from synthwright.flows.run_entries import announce_outcome, build_run_state
from synthwright.pipeline.conclusion import ConclusionSteps, apply_decisions
from synthwright.schemas.record import RunState
from synthwright.workspace.paths import find_run_directory
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory


def conclude_decision(run: Run) -> None:
    """Act on the decisions of `run`, and update its entry. Call it without the study lock."""
    with StudyDirectory.from_run(run).acquire_lock():
        apply_decisions(run, ConclusionSteps(announce_outcome))


@define_flow("release", run_name=lambda: f"release of {Path(flow_run.parameters['run']).name}")
def release_run(run: str, workspace: Path | None = None) -> State[Any]:
    """Publish a run whose approvals are recorded, as after its destination was unavailable.

    This approves nothing. Approvers decide on the review site or with `synthwright approve`, and
    the last approval releases the run by itself.

    Args:
        run: The run's name or id, or its flow run ID, as the UI shows them.
        workspace: Fixed by the deployment. Leave it as it is.
    """
    check_deployment_paths(workspace=workspace, run=run)
    pending_run = Run(find_run_directory(run, workspace))
    with lock_study(StudyDirectory.from_run(pending_run)):
        if pending_run.read_record().chosen is None:
            raise StudyError(
                f"Run {pending_run.id} has put no candidate forward. Use `synthwright approve`."
            )
        apply_decisions(pending_run, TASK_STEPS)
        state = build_run_state(pending_run)
        if pending_run.read_record().state is RunState.AWAITING_APPROVAL:
            # Only the run's own entry follows later decisions.
            return Completed(name="NotReleased", message=state.message)
        return state

"""The flows that make a release: a run of a study file, and a rerun of an earlier run."""

from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

from prefect import State, get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run

from synthwright.flows.base import define_flow
from synthwright.flows.lifecycle import execute_run, lock_study
from synthwright.flows.parameter_checks import check_deployment_paths
from synthwright.flows.retry import handle_retry
from synthwright.flows.run_entries import format_entry_name, pause_waiting_entry
from synthwright.governance.overrides import list_input_overrides, record_study_path
from synthwright.governance.retention import clear_old_runs
from synthwright.governance.run_creation import select_rerun_trigger
from synthwright.schemas.record import Origin, Trigger
from synthwright.schemas.study import Study
from synthwright.tasks.progress import report_progress_to_ui
from synthwright.tasks.steps import read_stored_study, read_study, start_run
from synthwright.workspace.paths import find_run_directory, resolve_workspace
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

on_run_created: ContextVar[Callable[[Run], object] | None] = ContextVar(
    "on_run_created", default=None
)
"""Called with each new run, so that a caller in this process has it even if the flow fails."""


def _name_unstarted_entry() -> str:
    """The name of an entry until it has a run. It stays if the study is refused."""
    path = Path(flow_run.parameters["study"])
    return f"{deployment.name or Path(path.resolve().parent.name, path.name)} (not started)"


@define_flow("run", run_name=_name_unstarted_entry)
def run_study(
    study: Path,
    workspace: Path | None = None,
    overrides: list[str] | None = None,
    input_file: Path | None = None,
    trigger: Literal["manual", "schedule", "event", "file"] = "manual",
    reason: str = "",
) -> State[Any]:
    """Start a new run: read the data, synthesize, evaluate, and release if the thresholds are met.

    Args:
        study: The study file. A deployment fixes it.
        workspace: The directory for runs. A deployment fixes it.
        overrides: Settings to change, each as KEY=VALUE, such as synthesis.implicates=5.
        input_file: A data file to read in place of the study's; for related tables, a directory.
        trigger: Unless manual, the run stops when neither the data nor the study has changed.
        reason: Why this run is made, for the dossier.
    """
    check_deployment_paths(workspace=workspace, study=study)
    if state := handle_retry(resolve_workspace(workspace, study)):
        return state
    applied_overrides = list(overrides or ())
    if input_file:
        applied_overrides += list_input_overrides(study, input_file)
    resolved_study = read_study(study, applied_overrides)
    study_directory = StudyDirectory(resolve_workspace(workspace, study) / resolved_study.name)
    with lock_study(study_directory):
        record_study_path(study_directory, study)
        origin = Origin(trigger=Trigger(trigger), reason=reason, overrides=tuple(applied_overrides))
        return _start_and_execute_run(study_directory, resolved_study, origin)


@define_flow("rerun", run_name=lambda: f"rerun of {Path(flow_run.parameters['run']).name}")
def rerun_study(
    run: str,
    workspace: Path | None = None,
    overrides: list[str] | None = None,
    exact: bool = False,
    reason: str = "",
    study: Path | None = None,
) -> State[Any]:
    """Run an earlier run's study again. A crashed run resumes from its last finished step.

    Args:
        run: The earlier run's name or id, or its flow run ID, as the UI shows them.
        workspace: The directory that contains the run. A deployment fixes it.
        overrides: Settings to change, each as KEY=VALUE, such as synthesis.implicates=5.
        exact: Repeat the run from its stored data and secret seed, which gives the same files.
        reason: Why this run is made, for the dossier.
        study: The current study file, whose approvers and other governance apply too. A
            deployment fixes it.
    """
    check_deployment_paths(workspace=workspace, study=study, run=run)
    parent_run = Run(find_run_directory(run, workspace))
    study_directory = StudyDirectory.from_run(parent_run)
    if state := handle_retry(study_directory.path.parent):
        return state
    with lock_study(study_directory):
        resolved_study, applied_overrides = read_stored_study(
            parent_run, list(overrides or ()), study, exact=exact
        )
        trigger = select_rerun_trigger(parent_run, resolved_study, exact=exact)
        origin = Origin(
            trigger=trigger, parent=parent_run.id, reason=reason, overrides=tuple(applied_overrides)
        )
        return _start_and_execute_run(study_directory, resolved_study, origin)


run_study.on_completion(pause_waiting_entry)
rerun_study.on_completion(pause_waiting_entry)


def _start_and_execute_run(
    study_directory: StudyDirectory, study: Study, origin: Origin
) -> State[Any]:
    run = start_run(study_directory.path, study, origin)
    if callback := on_run_created.get():
        callback(run)
    context = FlowRunContext.get()
    assert context is not None and context.flow_run is not None
    context.client.set_flow_run_name(context.flow_run.id, format_entry_name(run))
    get_run_logger().info(
        "Study version %s. %s", run.read_record().study_version, origin.describe()
    )
    with report_progress_to_ui():
        state = execute_run(run)
    clear_old_runs(study_directory, study.operations.keep_confidential_days, exempt_run_id=run.id)
    return state

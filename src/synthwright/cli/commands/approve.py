from typing import Annotated

import typer

from synthwright.cli.authentication import KeyFile, get_current_identity
from synthwright.cli.options import RunReference, Workspace
lazy from synthwright.cli.flow_runner import report_run_and_exit
lazy from synthwright.flows.session import has_running_server, open_prefect_session
lazy from synthwright.governance.approval import record_decision
lazy from synthwright.pipeline.conclusion import ConclusionSteps, apply_decisions
lazy from synthwright.release.finalization import ensure_verified_package
lazy from synthwright.workspace.paths import find_run_directory
lazy from synthwright.workspace.run import Run
lazy from synthwright.workspace.study_directory import StudyDirectory


def command(
    run: RunReference,
    reason: Annotated[str, typer.Option(help="Why you decide so, for the dossier.")],
    reject: Annotated[bool, typer.Option("--reject", help="Refuse the release for good.")] = False,
    waive: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Approve despite this check or hold. May be repeated."),
    ] = None,
    attempt: Annotated[
        int | None, typer.Option(help="A failed run's attempt; else the closest.")
    ] = None,
    key: KeyFile = None,
    workspace: Workspace = None,
) -> None:
    """Approve or reject a run's candidate, and release it once its approvals suffice."""
    pending_run, identity = Run(find_run_directory(run, workspace)), get_current_identity(key)
    with StudyDirectory.from_run(pending_run).acquire_lock():
        record_decision(
            pending_run,
            identity,
            ensure_verified_package,
            approves=not reject,
            reason=reason,
            waives=waive or (),
            attempt=attempt,
        )
    if has_running_server(workspace_directory := pending_run.directory.parents[1]):
        with open_prefect_session(workspace_directory):
            from synthwright.flows.release import conclude_decision

            conclude_decision(pending_run)
    else:  # The next server to start updates the run's entry.
        with StudyDirectory.from_run(pending_run).acquire_lock():
            apply_decisions(pending_run, ConclusionSteps())
    report_run_and_exit(pending_run)

from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.authentication import KeyFile, get_current_identity
from synthwright.cli.console import console
from synthwright.cli.options import Workspace
from synthwright.core.errors import AwaitingApproval, StudyError
lazy from synthwright.flows.session import has_running_server, open_prefect_session
lazy from synthwright.validation_server.service import answer_submission, record_ruling
lazy from synthwright.validation_server.submission import load_submission


def command(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    request: Annotated[Path, typer.Argument(help="A YAML file of analyses.")],
    run: Annotated[
        str | None, typer.Option(help="The release to check; the latest when left out.")
    ] = None,
    grants: Annotated[
        bool | None, typer.Option("--grant/--refuse", help="Rule on the request, as its reviewer.")
    ] = None,
    reason: Annotated[str, typer.Option(help="Why you rule so.")] = "",
    key: KeyFile = None,
    workspace: Workspace = None,
) -> None:
    """Run a data user's analyses on the release and on the confidential data."""
    submission = load_submission(study, request, run, workspace)
    if grants is not None:
        record_ruling(submission, get_current_identity(key), grants=grants, reason=reason)
    elif key or reason:
        raise StudyError("--key and --reason are for a reviewer. Add --grant or --refuse.")
    if has_running_server(submission.run.directory.parents[1]):
        message = _run_validation_flow(study, request, submission.run.directory)
    else:
        message = answer_submission(submission)
    if submission.is_visible_to(get_current_identity(None).account):
        answer_path = submission.answer_file.with_suffix(".md")
        console.print(answer_path.read_text(encoding="utf-8"), soft_wrap=True)
    console.print(message, soft_wrap=True)


def _run_validation_flow(study: Path, request: Path, run_directory: Path) -> str:
    """Answer `request` as a flow run, so that the UI lists it, and return its message."""
    workspace = run_directory.parents[1]
    with open_prefect_session(workspace):
        from synthwright.flows.validation import validate_request

        state = validate_request(
            study.resolve(), request.resolve(), run_directory.name, workspace, return_state=True
        )
    state.result()  # Raises the error of a flow that failed.
    if state.name != "Answered":
        raise AwaitingApproval(state.message)
    return str(state.message)

"""The flow of `synthwright validate`. Requests run concurrently, without the study lock."""

from pathlib import Path
from typing import Any

from prefect import State
from prefect.states import Completed

from synthwright.flows.base import define_flow
from synthwright.flows.parameter_checks import check_deployment_paths
from synthwright.tasks.validation import answer_request


@define_flow("validation")
def validate_request(
    study: Path, request: Path, run: str | None = None, workspace: Path | None = None
) -> State[Any]:
    """Answer a data user's validation request, for whoever signed or owns its file.

    Args:
        study: The study file. A deployment fixes it.
        request: The path of the request file.
        run: The release's name or id, or its flow run ID. The latest release when left out.
        workspace: The directory that contains the run. A deployment fixes it.
    """
    check_deployment_paths(workspace=workspace, study=study, run=run)
    return Completed(name="Answered", message=answer_request(study, request, run, workspace))

"""Prefect UI artifacts of a run. They hold scores and verdicts, never a confidential value."""

import re
import string
from base64 import b64encode
from uuid import UUID

from prefect.artifacts import create_image_artifact, create_table_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey

from synthwright.core.check_table import HEADINGS, describe_outcome, format_cells, sort_worst_first
from synthwright.core.verdict import EvaluationResult
from synthwright.release.run_status import describe_run_status
from synthwright.review_site.address import get_review_url
from synthwright.workspace.run import Run


def create_check_table_artifact(study_name: str, title: str, verdict: EvaluationResult) -> None:
    """Publish the checks of `verdict` as a table, keyed by `study_name` and `title`."""
    rows = [
        dict(zip(HEADINGS, format_cells(check), strict=True))
        | {"Meaning": f"{check.title}. {check.explanation}"}
        for check in sort_worst_first(verdict.checks)
    ]
    create_table_artifact(
        rows,
        _build_artifact_key(study_name, title),
        f"Scorecard, {title}: {describe_outcome(verdict)}",
    )


def create_attempts_plot_artifact(study_name: str, svg: str) -> None:
    """Publish the utility-risk plot `svg` as an image, keyed by `study_name`."""
    data_url = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    create_image_artifact(
        data_url, _build_artifact_key(study_name, "attempts"), "Utility against risk, by attempt"
    )


def store_status_artifact(client: SyncPrefectClient, run: Run, flow_run_id: UUID) -> None:
    """Show the status of `run` in plain words in `flow_run_id`, in place of any earlier status."""
    status, review_url = describe_run_status(run), get_review_url(run)
    sections = {
        "What happened": _escape_markdown(f"{status.outcome}\n{status.details}"),
        "What to do next": _escape_markdown(status.next_step),
    }
    if status.dossier_path:
        link = f"[Open it on the review site]({review_url}), as an approver. " if review_url else ""
        sections["The dossier"] = link + _escape_markdown(f"The file is {status.dossier_path}")
    text = "\n\n".join(f"### {heading}\n\n{body}" for heading, body in sections.items())
    key = _build_artifact_key(run.directory.parent.name, run.id, "status")
    key_filter = ArtifactFilter(key=ArtifactFilterKey(any_=[key]))
    for outdated_artifact in client.read_artifacts(artifact_filter=key_filter):
        client.delete_artifact(outdated_artifact.id)
    client.create_artifact(
        ArtifactCreate(
            key=key, type="markdown", description="Status", data=text, flow_run_id=flow_run_id
        )
    )


def _escape_markdown(text: str) -> str:
    """`text` with its punctuation escaped, and each line as a paragraph."""
    return re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", text).replace("\n", "\n\n")


def _build_artifact_key(*parts: str) -> str:
    return re.sub("[^a-z0-9]+", "-", " ".join(parts).lower())

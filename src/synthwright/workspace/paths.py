"""Resolution of the workspace directory, and of references to runs in it."""

import os
import re
from pathlib import Path

from synthwright.core.errors import StudyError, format_suggestion
lazy from synthwright.workspace.ledger import Ledger, list_study_directories

_FLOW_RUN_ID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def resolve_workspace(workspace: Path | None, study_file: Path | None = None) -> Path:
    """Return `workspace`, else `SYNTHWRIGHT_WORKSPACE`, else `workspace/` next to `study_file`.

    The default makes a study's ledger independent of the working directory.
    """
    base_directory = study_file.parent if study_file else Path()
    path = Path(
        workspace or os.environ.get("SYNTHWRIGHT_WORKSPACE") or base_directory / "workspace"
    ).resolve()
    if file := next(filter(Path.is_file, (path, *path.parents)), None):
        raise StudyError(
            f"The workspace must be a directory, but {file} is a file. Give --workspace."
        )
    return path


def list_run_aliases(workspace: Path) -> dict[str, Path]:
    """The runs of `workspace` by what the Prefect UI shows: their names and flow run IDs."""
    return {
        alias: study_path / entry.run_id
        for study_path in list_study_directories(workspace)
        for entry in Ledger(study_path).list_entries()
        for alias in (f"{study_path.name} {entry.run_id}", entry.flow_run_id)
        if alias and (study_path / entry.run_id).exists()
    }


def find_run_directory(reference: str | Path, workspace: Path | None = None) -> Path:
    """Resolve `reference`: a run directory, or a run in `workspace` by its id or as the UI has it.

    The UI has a run's name, its flow run ID, and the address of its page.
    """
    if (Path(reference) / "record.json").is_file():
        return Path(reference).resolve()
    workspace_directory, name = resolve_workspace(workspace), str(reference).strip()
    directories = [path.parent for path in sorted(workspace_directory.glob("*/*/record.json"))]
    matches = [directory for directory in directories if directory.name == name]
    if len(matches) > 1:
        raise StudyError(
            f"The id {name} names runs of several studies: {', '.join(map(str, matches))}. "
            "Give the run's directory."
        )
    if matches:
        return matches[0]
    alias = match[0] if (match := _FLOW_RUN_ID.search(name.lower())) else name
    if directory := list_run_aliases(workspace_directory).get(alias):
        return directory
    raise StudyError(
        f"There is no run {str(reference)!r} in {workspace_directory}."
        f"{format_suggestion(str(reference), [path.name for path in directories])} "
        "Give the run's directory, or its id with --workspace; `synthwright status` lists the runs."
    )

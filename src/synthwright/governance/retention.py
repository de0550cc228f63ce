"""Deletes the confidential files of runs that are past their retention period."""

from datetime import UTC, datetime, timedelta

from synthwright.audit.storage import AUDITS_DIRECTORY, LOCK_FILE
from synthwright.schemas.record import RunState
from synthwright.workspace.formats import PROFILE_FILE, STUDY_FILE
from synthwright.workspace.locks import is_locked
from synthwright.workspace.run import Run
from synthwright.workspace.serialization import list_implicate_files
from synthwright.workspace.storage import remove_path
from synthwright.workspace.study_directory import StudyDirectory

_ACTIVE_STATES = (RunState.RUNNING, RunState.AWAITING_APPROVAL)


def clear_old_runs(
    study_directory: StudyDirectory, retention_days: float | None, exempt_run_id: str | None = None
) -> None:
    """Clear the inactive runs older than `retention_days`, except `exempt_run_id`.

    The latest release is exempt too, since validation requests are answered from its rows.
    """
    if retention_days is None:
        return
    cutoff = datetime.now(UTC) - timedelta(days=min(retention_days, 365_000))
    exempt_ids = {exempt_run_id, *(release.id for release in study_directory.list_releases()[-1:])}
    for entry in study_directory.ledger.list_entries():
        is_needed = entry.state in _ACTIVE_STATES or entry.run_id in exempt_ids
        if entry.started < cutoff and not is_needed and not entry.cleared:
            clear_run(study_directory.get_run(entry.run_id))
    for path in study_directory.path.glob(f"{AUDITS_DIRECTORY}/*/confidential"):
        if path.stat().st_mtime < cutoff.timestamp() and not is_locked(path.parent / LOCK_FILE):
            remove_path(path)


def clear_run(run: Run) -> None:
    """Delete the confidential files of `run`, except those that later runs compare against.

    Those are the study, the profile and any released implicates.
    """
    if run.confidential.exists():
        retained_paths = {run.directory / STUDY_FILE, run.directory / PROFILE_FILE}
        record = run.read_record()
        if record.state is RunState.RELEASED and record.chosen:
            candidate_directory = run.get_candidate_directory(record.chosen)
            retained_paths |= {candidate_directory, *list_implicate_files(candidate_directory)}
        for path in set(run.confidential.rglob("*")) - retained_paths:
            remove_path(path)
    run.ledger.update_entry(run.id, cleared=True)

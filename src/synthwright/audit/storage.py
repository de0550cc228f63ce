"""Stored audits: one for each version of a study's settings, and one for each audited attempt."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from synthwright.audit.report import AuditReport
from synthwright.core.errors import DataError
from synthwright.schemas.study import Study
from synthwright.workspace.formats import STUDY_FILE, dump_study
from synthwright.workspace.locks import acquire_lock
from synthwright.workspace.run import Run
from synthwright.workspace.storage import create_private_directory, write_private_file

AUDITS_DIRECTORY, LOCK_FILE = "audits", "audit.lock"
REPORT_ADAPTER = TypeAdapter(AuditReport)


def locate_audit(study_directory: Path, study: Study) -> Run:
    """The directory for audits of `study`. It has the layout of a run, without a record."""
    return Run(study_directory / AUDITS_DIRECTORY / study.hash_settings()[:12])


@contextmanager
def open_audit(study_directory: Path, study: Study) -> Iterator[Run]:
    """Create and lock the directory of `locate_audit`, and store `study` in it."""
    audit = locate_audit(study_directory, study)
    for path in (*reversed(audit.directory.parents[:3]), audit.directory):
        create_private_directory(path)
    with acquire_lock(audit.directory / LOCK_FILE):
        create_private_directory(audit.confidential)
        write_private_file(audit.directory / STUDY_FILE, dump_study(study))
        yield audit


def get_report_path(run: Run, attempt_number: int | None = None) -> Path:
    """The report on `attempt_number` of `run`, or else the report of an audit's own directory."""
    return run.review / ("audit.json" if attempt_number is None else f"audit_{attempt_number}.json")


def write_report(path: Path, report: AuditReport) -> None:
    """Write `report` to `path` as JSON."""
    create_private_directory(path.parent)
    write_private_file(path, REPORT_ADAPTER.dump_json(report, indent=1).decode())


def read_report(path: Path) -> AuditReport:
    """Read the report that `write_report` stored at `path`."""
    try:
        return REPORT_ADAPTER.validate_json(path.read_bytes())
    except ValidationError:
        raise DataError(f"{path} is damaged. Delete it, or audit the study again.") from None


def find_report(run: Run, attempt_number: int) -> AuditReport | None:
    """The audit of `attempt_number`, or else a stored audit of the settings and rows of `run`."""
    if (path := get_report_path(run, attempt_number)).exists():
        return read_report(path)
    path = get_report_path(locate_audit(run.directory.parent, run.load_study()))
    if not path.exists():
        return None
    report = read_report(path)
    return report if report.rows_sha256 == run.ledger.get_entry(run.id).rows_sha256 else None

"""The flow that audits a study on its Dask cluster."""

from pathlib import Path

from synthwright.api.audit import run_audit
from synthwright.flows.base import define_flow
from synthwright.flows.cluster import open_task_mapper
from synthwright.tasks.progress import create_progress_callback, report_progress_to_ui
from synthwright.workspace.run import Run


@define_flow("audit")
def audit_on_cluster(directory: Path) -> None:
    """Audit the study that is stored in `directory`. The caller holds that directory's lock."""
    audit_directory = Run(directory)
    with report_progress_to_ui(), open_task_mapper(audit_directory):
        run_audit(audit_directory, create_progress_callback("Audit"))

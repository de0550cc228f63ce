"""The audit of a study's input, stored in its workspace."""

from dataclasses import replace

from synthwright.audit.private_mechanism import audit_mechanism
from synthwright.audit.procedure import audit_study
from synthwright.audit.report import AuditReport
from synthwright.audit.storage import get_report_path, write_report
from synthwright.core.errors import StudyError
from synthwright.core.grouping import concat_columns
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.evaluation.study_validation import check_study
from synthwright.gold.build import build_gold_table
from synthwright.gold.identifier_detection import EXCLUDED_ROLES
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.audit_evidence import create_recipe
from synthwright.pipeline.private_synthesis import MeasurementPlan
from synthwright.release.dossier import write_audit_page
from synthwright.schemas.study import Study
from synthwright.workspace.drift import hash_table_rows
from synthwright.workspace.run import Run, spill_in_run

EXPOSED_UNITS_FILE = "exposed_units.csv"


def check_auditable(study: Study) -> None:
    """Raise `StudyError` if `study` is a partial synthesis, or has related tables."""
    if study.tables:
        raise StudyError(
            "The audit's shadow models attack one table, and this study has related `tables`. "
            "`synthwright run` attacks each unit's rows in all of them together."
        )
    if study.synthesis.is_partial:
        raise StudyError(
            "The audit attacks membership, which a partial synthesis does not hide: synthesis.keep "
            "and synthesis.replace release real values. `synthwright run` measures its linkage "
            "risk. Remove those keys to audit a full synthesis."
        )


@spill_in_run
def run_audit(audit_directory: Run, progress: Progress = ignore_progress) -> None:
    """Audit the study that `open_audit` stored in `audit_directory`, and store the results."""
    study = audit_directory.load_study()
    check_auditable(study)
    progress("Reading and validating", 0, 1)
    if study.differential_privacy:
        report = _audit_private_study(study, progress)
    else:
        report = _audit_synthesizer(study, audit_directory, progress)
    report_path = get_report_path(audit_directory)
    write_report(report_path, report)
    write_audit_page(report_path.with_suffix(".html"), study, report)


def _audit_private_study(study: Study, progress: Progress) -> AuditReport:
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, _ = build_private_table(plan.study)
    report = audit_mechanism(table, plan.measure_table, study, Seed(), progress=progress)
    return replace(report, rows_sha256=hash_table_rows(table))


def _audit_synthesizer(study: Study, audit_directory: Run, progress: Progress) -> AuditReport:
    gold = build_gold_table(study)
    check_study(gold.table, study)
    audit = audit_study(gold.table, create_recipe, study, Seed(), progress=progress)
    identifiers = gold.excluded.select(
        column.name for column in gold.excluded.columns if column.role in EXCLUDED_ROLES
    )
    audit.write_exposed_units(
        concat_columns([gold.table, identifiers]), audit_directory.confidential / EXPOSED_UNITS_FILE
    )
    return replace(audit.report, rows_sha256=hash_table_rows(gold.table))

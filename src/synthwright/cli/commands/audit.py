"""`synthwright audit`: the disclosure risk of a study's recipe, from refitting it many times."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column

from synthwright.cli.console import console, create_console_table, print_verdict, show_progress_bar
from synthwright.cli.options import Overrides, Workspace
from synthwright.cli.time_estimate import TimeEstimator
from synthwright.core.errors import ThresholdsNotMet
from synthwright.core.progress import Progress
lazy from synthwright.api.audit import EXPOSED_UNITS_FILE, check_auditable, run_audit
lazy from synthwright.audit.report import FALSE_POSITIVE_RATE, AuditReport
lazy from synthwright.audit.storage import REPORT_ADAPTER, get_report_path, open_audit, read_report
lazy from synthwright.flows.session import open_prefect_session
lazy from synthwright.schemas.loading import load_study
lazy from synthwright.workspace.paths import resolve_workspace


def command(
    path: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    workspace: Workspace = None,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
) -> None:
    """Refit the study's recipe many times, and measure the risk to its most exposed units."""
    study = load_study(path, overrides or ())
    check_auditable(study)
    workspace_directory = resolve_workspace(workspace, path)
    with open_audit(workspace_directory / study.name, study) as audit, show_progress_bar() as bar:
        if study.operations.dask is None:
            run_audit(audit, TimeEstimator(bar))
        else:
            _run_on_cluster(workspace_directory, audit.directory, TimeEstimator(bar))
        report = read_report(get_report_path(audit))
    page_path = get_report_path(audit).with_suffix(".html")
    if as_json:
        scores = REPORT_ADAPTER.dump_python(report, mode="json", exclude={"rows_sha256"})
        summary = {"passed": report.verdict.passed, "report": str(page_path)}
        print(json.dumps(summary | scores.pop("verdict") | scores, indent=1))
    else:
        _print_report(report)
        console.print(f"The report is {page_path}", soft_wrap=True)
        if not study.differential_privacy:
            units_path = audit.confidential / EXPOSED_UNITS_FILE
            console.print(f"The most exposed units are in {units_path}", soft_wrap=True)
    if study.differential_privacy and not report.verdict.passed:
        raise ThresholdsNotMet(
            "The audit's lower bound exceeds differential_privacy.epsilon, so the mechanism adds "
            "too little noise. Release nothing from this installation, and report the fault."
        )
    if not report.verdict.passed:
        names = ", ".join(check.name for check in report.verdict.failures)
        raise ThresholdsNotMet(
            f"The audit's limits are not met: {names}. The report explains each. Raise "
            "synthesis.protection or min_leaf, or coarsen the columns that single units out."
        )


def _run_on_cluster(workspace: Path, audit_directory: Path, progress: Progress) -> None:
    with open_prefect_session(workspace):
        from synthwright.flows.audit import audit_on_cluster
        from synthwright.tasks.progress import subscribe_to_progress

        with subscribe_to_progress(progress):
            audit_on_cluster(audit_directory)


def _print_report(report: AuditReport) -> None:
    print_verdict(report.verdict, max_checks=len(report.verdict.checks))
    headings = (f"TPR at {FALSE_POSITIVE_RATE:.0%} FPR", "Interval", "Epsilon >=")
    for title, attacks in (("Shadow models", report.attacks), ("Fixed cut-offs", report.probes)):
        if not attacks:
            continue
        table = create_console_table(title, *(Column(h, justify="right") for h in headings))
        for attack in attacks:
            table.add_row(
                attack.group.description,
                f"{attack.tpr:.3f}",
                f"{attack.tpr_low:.3f} to {attack.tpr_high:.3f}",
                f"{attack.epsilon:.2f}",
            )
        console.print("", table)
    if report.verdict.passed:
        console.print("\nThe audit's limits are met.", style="green")

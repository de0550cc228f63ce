"""The review board's dossier: one self-contained HTML file, and its JSON."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_json

from synthwright.audit.report import AuditReport
from synthwright.core.candidate import Candidate
from synthwright.core.check_table import sort_worst_first
from synthwright.core.dataset import list_private_tables, qualify_columns
from synthwright.core.gold import GoldStandard
from synthwright.core.table import Table
from synthwright.core.verdict import EvaluationResult
from synthwright.governance.approval import get_approval_status, get_reported_attempt
from synthwright.release import decision_summary
from synthwright.release.audience import get_restriction
from synthwright.release.plots import scores
from synthwright.release.plots.attempts import plot_attempts
from synthwright.release.plots.distributions import DistributionPlot, plot_distributions
from synthwright.release.plots.shadow_attacks import plot_shadow_attacks
from synthwright.release.published_labels import (
    FORMATS_WITH_VALUE_LABELS,
    ColumnLabels,
    list_published_labels,
)
from synthwright.release.rendering import render_template
from synthwright.release.risk_summary import group_risk_checks
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.record import RunRecord
from synthwright.schemas.release import Review
from synthwright.schemas.study import Study
from synthwright.workspace.storage import create_private_directory, write_private_file


def write_dossier(
    output_directory: Path,
    study: Study,
    record: RunRecord,
    gold: GoldStandard | None,
    candidate: Candidate | None,
    audit: AuditReport | None = None,
) -> Path:
    """Write dossier.html and dossier.json to `output_directory`, and return the HTML's path.

    `candidate` belongs to the reported attempt. It and `gold` are None if the run failed early.
    """
    approval_status, attempt = get_approval_status(study, record), get_reported_attempt(record)
    summary = decision_summary.summarize_run(record, approval_status)
    labels = list_published_labels(
        _list_tables(candidate.implicates if candidate else ()),
        include_unused=not FORMATS_WITH_VALUE_LABELS.isdisjoint(study.release.formats),
    )
    payload = {
        "headline": summary,
        "objections": approval_status.blockers,
        "waived": sorted(approval_status.waived),
        "approved_by": approval_status.approved_by,
        "study": study,
        "record": record,
        "published_labels": labels,
        "audit": audit,
        "restriction": get_restriction(study),
    }
    document = to_json(payload, indent=1, inf_nan_mode="null").decode()
    write_private_file(create_private_directory(output_directory) / "dossier.json", document)
    page = _render_page(
        study,
        attempt.verdict if attempt else None,
        gold,
        candidate,
        labels,
        summary=summary,
        record=record,
        attempt=attempt,
        approval_status=approval_status,
        timestamp=record.started,
        attempts_plot=plot_attempts(record.attempts),
        audit=audit,
    )
    write_private_file(output_directory / "dossier.html", page)
    return output_directory / "dossier.html"


def write_report(
    path: Path, study: Study, verdict: EvaluationResult, gold: GoldStandard, candidate: Candidate
) -> Path:
    """Write the dossier page to `path` for a `candidate` that was evaluated outside a run."""
    summary = decision_summary.summarize_evaluation(verdict)
    run_context = {
        "record": None,
        "attempt": None,
        "approval_status": None,
        "audit": None,
        "timestamp": datetime.now(UTC),
    }
    labels = list_published_labels(_list_tables(candidate.implicates))
    write_private_file(
        path, _render_page(study, verdict, gold, candidate, labels, summary=summary, **run_context)
    )
    return path


def write_audit_page(path: Path, study: Study, audit: AuditReport) -> None:
    """Write the dossier's section on `audit` to `path`, as a page of its own."""
    page = render_template(
        "dossier/audit_page.html.j2",
        title=study.release.title or study.name,
        study=study,
        audit=audit,
        attempt=None,
        plot_shadow_attacks=plot_shadow_attacks,
        sort_worst_first=sort_worst_first,
    )
    write_private_file(path, page)


def _list_tables(datasets: Sequence[Any]) -> list[Table]:
    """The private tables of all `datasets`, with `table.column` names if they are related."""
    return [
        qualify_columns(name, table)
        for dataset in datasets
        for name, table in list_private_tables(dataset).items()
    ]


def _plot_all_distributions(
    gold: GoldStandard, candidate: Candidate, study: Study
) -> list[DistributionPlot]:
    real_tables, tables = _list_tables([gold.combined]), _list_tables(candidate.implicates)
    plots = [
        plot
        for index, table in enumerate(real_tables)
        for plot in plot_distributions(
            table.select(name for name in table.names if name not in study.cluster_columns),
            tables[index :: len(real_tables)],
        )
    ]
    return sorted(plots, key=lambda plot: -plot.total_variation)


def _render_page(
    study: Study,
    verdict: EvaluationResult | None,
    gold: GoldStandard | None,
    candidate: Candidate | None,
    published_labels: Sequence[ColumnLabels],
    **run_context: Any,
) -> str:
    settings = study.model_dump(mode="json", exclude_defaults=True, by_alias=True)
    return render_template(
        "dossier/dossier.html.j2",
        title=study.release.title or study.name,
        study=study,
        settings=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True),
        restriction=get_restriction(study),
        checklist=Review.model_fields,
        verdict=verdict,
        gold=gold,
        candidate=candidate,
        distributions=_plot_all_distributions(gold, candidate, study) if gold and candidate else [],
        published_labels=published_labels,
        scores=scores,
        plot_shadow_attacks=plot_shadow_attacks,
        metrics=METRICS,
        group_risk_checks=group_risk_checks,
        sort_worst_first=sort_worst_first,
        **run_context,
    )

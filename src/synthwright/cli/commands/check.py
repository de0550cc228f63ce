"""`synthwright check`: Steps 0 and 1, and the plan that a run would start from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Column

from synthwright.cli.console import console, create_console_table
from synthwright.cli.options import Overrides, Workspace
from synthwright.core.errors import StudyError
lazy from synthwright.cli.private_check import check_private_study
lazy from synthwright.core.dataset import Dataset, get_unit_table, qualify_name
lazy from synthwright.core.table import Table
lazy from synthwright.core.unit_counts import count_table_units
lazy from synthwright.evaluation.study_validation import check_study
lazy from synthwright.flows.schedules import describe_next_runs
lazy from synthwright.gold.holdout import compute_holdout_fraction
lazy from synthwright.gold.related import build_gold
lazy from synthwright.gold.relations import Relation, select_relations
lazy from synthwright.schemas.loading import load_study
lazy from synthwright.schemas.metrics import METRICS
lazy from synthwright.schemas.study import Study
lazy from synthwright.synthesis.base import ColumnSummary, SynthesisOptions
lazy from synthwright.synthesis.linked.synthesizer import LinkedSynthesizer
lazy from synthwright.synthesis.registry import create_synthesizer
lazy from synthwright.workspace.paths import resolve_workspace

_MAX_LISTED_PREDICTORS = 3


def command(
    path: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    overrides: Overrides = None,
    workspace: Workspace = None,
) -> None:
    """Read and validate the data, and print the plan or every problem. Nothing is written."""
    study = load_study(path, overrides or ())
    for threshold in study.thresholds.resolve_limits():
        metric = METRICS[threshold.metric]
        if threshold.blocking and not metric.is_attainable(threshold.limit):
            raise StudyError(metric.describe_unattainable_limit(threshold.name, threshold.limit))
    if schedule := study.operations.schedule:
        console.print(describe_next_runs(schedule), soft_wrap=True)
    if study.differential_privacy:
        check_private_study(study, resolve_workspace(workspace, path))
        return
    gold = build_gold(study)
    table, preparation = gold.table, gold.preparation
    for warning in (*preparation.notices, preparation.unit):
        console.print(warning, soft_wrap=True)
    _print_plan(table, _validate_plans(table, study))
    if isinstance(table, Table):
        _print_relations(select_relations(table, study, study.resolve_plans()[0]))
    holdout_fraction = compute_holdout_fraction(count_table_units(get_unit_table(table)), study)
    is_audited = not (holdout_fraction or study.synthesis.is_partial or study.gold.holdout == 0)
    audit_clause = ", and an audit measures risk" if is_audited else ""
    noun = f"rows of {table.schema.unit_table}" if isinstance(table, Dataset) else "rows"
    rule_count = len(study.rules) + sum(len(each.rules) for each in study.tables.values())
    console.print(
        f"No problem found. Of about {float(f'{len(table):.2g}'):,.0f} {noun}, "
        f"{holdout_fraction:.0%} are held out{audit_clause}. "
        f"Use cases: {len(study.use_cases)}. Rules: {rule_count}. "
        f"Implicates: {study.synthesis.implicates}. Thresholds: {study.thresholds.preset}.",
        soft_wrap=True,
    )


def _validate_plans(table: Any, study: Study) -> Sequence[ColumnSummary]:
    create: Any = LinkedSynthesizer if study.tables else create_synthesizer
    error_messages = []
    summaries: Sequence[ColumnSummary] = []
    try:
        check_study(table, study)
    except StudyError as error:
        error_messages.append(str(error))
    try:
        summaries, *_ = [
            create(SynthesisOptions(study, plan)).describe_columns(table)
            for plan in study.resolve_plans()
        ]
    except StudyError as error:
        error_messages.append(str(error))
    if error_messages:
        raise StudyError("\n".join(error_messages))
    return summaries


def _print_plan(table: Table | Dataset, summaries: Sequence[ColumnSummary]) -> None:
    plan_table = create_console_table(
        Column("Column", overflow="fold"), "Type", "Role", "Method", Column("From", overflow="fold")
    )
    summary_by_column = {summary.column: summary for summary in summaries}
    columns = {column.name: column for column in table.columns}
    # Related tables also draw their child counts, and copy a parent's key columns.
    kept_names = [name for name in columns if name not in summary_by_column]
    if isinstance(table, Dataset):
        key_names = {qualify_name(t.name, n) for t in table.schema.tables for n in t.key_columns}
        kept_names = [name for name in kept_names if name not in key_names]
    for name in (*kept_names, *(name for name in summary_by_column if name in columns)):
        column, summary = columns[name], summary_by_column.get(name)
        method_cells = (
            ("kept as it is", "")
            if summary is None
            else (summary.method, _format_predictors(summary))
        )
        plan_table.add_row(
            name, column.kind, "" if column.role == "other" else column.role, *method_cells
        )
    console.print(plan_table)


def _print_relations(relations: Sequence[Relation]) -> None:
    if relations:
        console.print(
            f"Relations found and kept: {len(relations)}. To switch one off, list its columns in "
            "synthesis.ignore_relations.",
            soft_wrap=True,
        )
    for relation in relations:
        console.print(f"  {relation.kind}: {relation.description}", soft_wrap=True)


def _format_predictors(summary: ColumnSummary) -> str:
    if summary.formula is not None:
        return summary.formula
    is_short_list = len(summary.inputs) <= _MAX_LISTED_PREDICTORS
    return ", ".join(summary.inputs) if is_short_list else f"{len(summary.inputs)} earlier columns"

"""`synthwright check` for a study with `differential_privacy`. It spends no budget."""

from pathlib import Path

from rich.table import Column as ConsoleColumn

from synthwright.cli.console import console, create_console_table
from synthwright.core.column import Column, ColumnType
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.private_synthesis import MeasurementPlan
from synthwright.privacy.accountant import Accountant, check_measurement_budget
from synthwright.schemas.study import Study
from synthwright.synthesis.private.forecast import forecast_errors

_SUBGROUP_DIVISORS = (1, 10, 100)


def check_private_study(study: Study, workspace: Path) -> None:
    """Print how `study` would be measured, and what a run in `workspace` would cost."""
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, preparation = build_private_table(plan.study)
    for notice in (*preparation.notices, preparation.unit):
        console.print(notice, soft_wrap=True)
    _print_columns(plan)
    _print_forecasts(plan, round(float(f"{len(table):.2g}")))
    accountant, settings = Accountant(workspace / study.name), plan.study.settings
    loss, is_stored = accountant.sum_charges(), plan.compute_key(table) in accountant.list_charges()
    if not is_stored:
        check_measurement_budget(loss, settings)
    cost = f"epsilon {settings.epsilon:g} and delta {settings.delta:g}"
    console.print(
        f"No problem found. The study has spent epsilon {float(loss.epsilon):g} so far. "
        + ("A run reuses its stored measurement." if is_stored else f"A run costs {cost}."),
        soft_wrap=True,
    )


def _print_columns(plan: MeasurementPlan) -> None:
    table = create_console_table(
        ConsoleColumn("Column", overflow="fold"), "Type", ConsoleColumn("Values", overflow="fold")
    )
    for column in plan.study.domain.columns:
        formula = plan.workload.formulas.get(column.name)
        source = f"derived at no cost: {formula}" if formula else _describe_values(column)
        table.add_row(column.name, column.kind, source)
    console.print(table)


def _print_forecasts(plan: MeasurementPlan, rounded_row_count: int) -> None:
    row_counts = [max(rounded_row_count // divisor, 1) for divisor in _SUBGROUP_DIVISORS]
    study, domain = plan.study.resolved, plan.study.domain
    forecasts = [
        forecast_errors(study, domain, plan.workload, plan.model_budget, row_count)
        for row_count in row_counts
    ]
    if not forecasts[0]:
        return
    table = create_console_table(
        "Use case", "Analysis", *(f"{count:,} rows" for count in row_counts), "Unit"
    )
    for by_size in zip(*forecasts, strict=True):
        errors = (f"{float(f'{forecast.error:.2g}'):g}" for forecast in by_size)
        table.add_row(by_size[0].use_case, by_size[0].analysis, *errors, by_size[0].unit)
    console.print("Forecast of the error that noise adds, by the rows that an analysis uses:")
    console.print(table)


def _describe_values(column: Column) -> str:
    if column.kind is ColumnType.CATEGORY:
        is_declared, noun = column.levels is not None, "levels"
    else:
        is_declared, noun = None not in (column.minimum, column.maximum), "bounds"
    return f"{noun} declared" if is_declared else f"{noun} estimated under the budget"

"""Console output for all commands. Markup is disabled, since column names are user input."""

import time

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from synthwright.core.check_table import HEADINGS, format_cells, is_within_noise, sort_worst_first
from synthwright.core.errors import SynthwrightError
from synthwright.core.progress import Progress
from synthwright.core.progress_bar import show_progress_bar as show_progress_bar
from synthwright.core.verdict import EvaluationResult, Outcome

console = Console(markup=False, highlight=False, emoji=False)
error_console = Console(markup=False, highlight=False, emoji=False, stderr=True)

_MAX_PRINTED_CHECKS = 12
_PROGRESS_LINE_INTERVAL_SECONDS = 300
_OUTCOME_COLOURS = {Outcome.PASS: "green", Outcome.FAIL: "red", Outcome.INCONCLUSIVE: "yellow"}


def print_error(error: SynthwrightError) -> None:
    error_console.print(str(error), soft_wrap=True)


def create_progress_logger() -> Progress:
    """A callback that prints the current activity at long intervals, if the output is a file."""
    start_time = last_line_time = time.monotonic()

    def log_progress(activity: str, completed: int, total: int) -> None:
        nonlocal last_line_time
        now = time.monotonic()
        if now - last_line_time >= _PROGRESS_LINE_INTERVAL_SECONDS and not console.is_terminal:
            last_line_time = now
            minutes, fraction = (now - start_time) / 60, completed / max(total, 1)
            console.print(f"After {minutes:.0f} min: {activity}, {fraction:.0%}", soft_wrap=True)

    return log_progress


def create_console_table(*headings: str | Column) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="bold")


def print_verdict(verdict: EvaluationResult, max_checks: int = _MAX_PRINTED_CHECKS) -> None:
    """Print up to `max_checks` checks of `verdict`, worst first, and its warnings."""
    checks = sort_worst_first(verdict.checks)
    name_heading, *numeric_headings, result_heading = HEADINGS
    table = create_console_table(
        Column(name_heading, overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in numeric_headings),
        Column(result_heading, no_wrap=True),
    )
    for check in checks[:max_checks]:
        *cells, outcome = format_cells(check)
        table.add_row(*cells, Text(outcome, _OUTCOME_COLOURS[check.outcome]))
    console.print(table)
    if omitted_checks := checks[max_checks:]:
        passed_count = sum(check.outcome is Outcome.PASS for check in omitted_checks)
        console.print(
            f"and {len(omitted_checks)} more checks, of which {passed_count} passed", style="dim"
        )
    if any(map(is_within_noise, checks[:max_checks])):
        console.print(
            "Within noise: the value is past the limit, but by less than its sampling error.",
            style="dim",
        )
    for warning in verdict.notices:
        console.print(warning, soft_wrap=True)

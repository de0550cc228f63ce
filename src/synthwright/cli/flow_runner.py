"""Runs a flow from the terminal, shows its progress and reports its final state."""

from pathlib import Path
from typing import Any

import typer

from synthwright.cli.console import (
    console,
    create_progress_logger,
    print_verdict,
    show_progress_bar,
)
from synthwright.core.check_table import describe_outcome
from synthwright.core.errors import AwaitingApproval, DataError, SynthwrightError, ThresholdsNotMet
from synthwright.flows.session import open_prefect_session
from synthwright.schemas.record import RunRecord, RunState
from synthwright.workspace.run import Run
lazy from synthwright.governance.approval import (
    get_reported_attempt,  # Slow: overlaps server startup.
)

_FINAL_STATE_OUTPUT = {
    RunState.RELEASED: ("Released", "green", 0),
    RunState.UNCHANGED: ("Unchanged", "green", 0),
    RunState.AWAITING_APPROVAL: ("Awaiting approval", "yellow", AwaitingApproval.exit_status),
    RunState.REJECTED: ("Rejected", "red", ThresholdsNotMet.exit_status),
    RunState.THRESHOLDS_NOT_MET: ("Thresholds not met", "red", ThresholdsNotMet.exit_status),
    RunState.BAD_INPUT: ("Bad input", "red", DataError.exit_status),
    RunState.CRASHED: ("Crashed", "red", SynthwrightError.exit_status),
}


def run_flow(flow_name: str, workspace: Path, **parameters: Any) -> None:
    """Run the flow `flow_name` of `flows.run` in `workspace` with `parameters`, and exit.

    The flow is passed by name because its module may be imported only in a Prefect session.
    """
    created_runs: list[Run] = []
    with show_progress_bar() as progress, open_prefect_session(workspace):
        from synthwright.flows import run as flows
        from synthwright.tasks.progress import subscribe_to_progress

        flows.on_run_created.set(created_runs.append)
        with subscribe_to_progress(progress), subscribe_to_progress(create_progress_logger()):
            state = getattr(flows, flow_name)(workspace=workspace, return_state=True, **parameters)
    if not created_runs or created_runs[0].read_record().state is RunState.RUNNING:
        state.result()  # Raises the error that prevented creating or finalizing the run.
    report_run_and_exit(created_runs[0])


def report_run_and_exit(run: Run) -> None:
    """Print the verdict and output paths of `run`, and exit with the status for its state."""
    record = run.read_record()
    console.print(f"{record.study_name}, run {run.id}", style="bold")
    for line in _format_run_summary(record):
        console.print(line, soft_wrap=True)
    if reported_attempt := get_reported_attempt(record):
        console.print()
        sealed_verdict = reported_attempt.sealed_verdict
        print_verdict(
            sealed_verdict
            if sealed_verdict and not sealed_verdict.passed
            else reported_attempt.verdict
        )
    heading, colour, exit_status = _FINAL_STATE_OUTPUT[record.state]
    console.print(f"\n{heading}", style=f"bold {colour}")
    console.print(record.message, soft_wrap=True)
    if (dossier_path := run.review / "dossier.html").exists():
        console.print(f"The dossier is {dossier_path}", soft_wrap=True)
    raise typer.Exit(exit_status)


def _format_run_summary(record: RunRecord) -> list[str]:
    lines = [record.origin.describe()] if record.origin.parent else []
    if preparation := record.preparation:
        lines += filter(None, (*preparation.notices, preparation.unit))
    lines += [f"Drift: {change}" for change in record.drift]
    if release_count := len(record.earlier_releases):
        lines.append(
            f"Risk is measured together with {release_count} "
            f"earlier release{'s' * (release_count > 1)}."
        )
    for attempt in record.attempts:
        changes = f" ({'; '.join(attempt.revision.changes)})" if attempt.revision.changes else ""
        failed_names = [check.name for check in attempt.verdict.failures]
        suffix = f" and {len(failed_names) - 3} more" if len(failed_names) > 3 else ""
        outcome = describe_outcome(attempt.verdict)
        outcome += f": {', '.join(failed_names[:3])}{suffix}" if failed_names else ""
        lines.append(f"Attempt {attempt.number}{changes} {outcome}")
        if (sealed_verdict := attempt.sealed_verdict) and not attempt.provenance.guarantee:
            test = "in a second audit" if sealed_verdict.refit_count else "on the sealed holdout"
            conjunction = "and" if sealed_verdict.passed else "but"
            lines[-1] += f", {conjunction} {describe_outcome(sealed_verdict)} {test}"
    if record.chosen:
        lines += record.get_attempt(record.chosen).provenance.notices
    return [*lines, *record.notices]

"""Console output of a workspace's ledgers."""

import json
from collections.abc import Sequence
from pathlib import Path

from rich.table import Column

from synthwright.cli.console import console, create_console_table
from synthwright.privacy.accountant import Accountant
from synthwright.workspace.ledger import (
    LedgerEntry,
    collect_sealed_openings,
    list_study_directories,
)
from synthwright.workspace.study_directory import StudyDirectory

_MAX_PRINTED_RUNS = 20
_INTERNAL_FIELDS = {"risk_coverage", "row_count", "revision"}


def print_ledgers(workspace: Path, name_pattern: str, *, as_json: bool) -> None:
    """Print the runs of the studies in `workspace` that match `name_pattern`, as JSON or tables."""
    directories = [
        StudyDirectory(path)
        for path in list_study_directories(workspace)
        if path.match(name_pattern)
    ]
    directories = [directory for directory in directories if directory.ledger.list_entries()]
    if as_json:
        runs = {
            directory.path.name: [
                entry.model_dump(mode="json", exclude=_INTERNAL_FIELDS)
                for entry in directory.list_history()
            ]
            for directory in directories
        }
        console.out(json.dumps(runs, indent=1))
        return
    for directory in directories:
        _print_study(directory, directory.list_history())
    if not directories:
        console.print(f"No runs in {workspace}. Name a study file, or give --workspace.")


def _print_study(directory: StudyDirectory, entries: Sequence[LedgerEntry]) -> None:
    console.print(directory.path.name, style="bold")
    table = create_console_table(
        Column("Run", no_wrap=True), "State", "Version", "Attempts", "Origin"
    )
    for entry in entries[-_MAX_PRINTED_RUNS:]:
        origin = " of ".join(filter(None, (entry.origin.trigger, entry.origin.parent)))
        table.add_row(
            entry.run_id, entry.state, str(entry.study_version), str(entry.attempts), origin
        )
    console.print(table)
    if len(entries) > _MAX_PRINTED_RUNS:
        console.print(
            f"and {len(entries) - _MAX_PRINTED_RUNS} earlier runs: see --json", style="dim"
        )
    releases = directory.list_releases()
    lines = [
        f"Releases: {len(releases)}"
        + (f", the latest in {releases[-1].release}" if releases else "")
    ]
    if (loss := Accountant(directory.path).sum_charges(verify=False)).measurement_count:
        lines.append(
            f"Privacy loss so far: epsilon {float(loss.epsilon):g} and delta {float(loss.delta):g}"
        )
    elif entries_with_data := [entry for entry in entries if entry.rows_sha256]:
        opened_hashes, max_openings = collect_sealed_openings(
            entries_with_data[-1], directory.ledger.list_related_entries(entries_with_data[-1])
        )
        lines.append(
            "Openings of the sealed holdout on the latest data: "
            f"{len(opened_hashes)} of {max_openings}"
        )
    if entries[-1].message:
        lines.append(f"Last run: {entries[-1].message}")
    console.print("\n".join(lines), end="\n\n", soft_wrap=True)

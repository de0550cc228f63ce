"""`synthwright synthesize`: synthetic files without evaluation or the release gate."""

from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.console import console, show_progress_bar
from synthwright.cli.options import Workspace
from synthwright.core.errors import StudyError
lazy from synthwright.api.settings import find_accountant_workspace
lazy from synthwright.api.synthesize import draw_candidate, override_plan, to_study
lazy from synthwright.core.dataset import Dataset
lazy from synthwright.core.seed import Seed
lazy from synthwright.core.table import Table
lazy from synthwright.gold.key_matching import attach_keys
lazy from synthwright.io.file_formats import INPUT_FORMATS, get_format_suffix
lazy from synthwright.io.overwriting import check_outputs
lazy from synthwright.io.table_files import name_table_files
lazy from synthwright.io.writing import check_destination, write_table
lazy from synthwright.pipeline.dummy import draw_dummy_candidate, has_no_input, write_dummy_table
lazy from synthwright.schemas.study import Study


def command(
    source: Annotated[Path, typer.Argument(metavar="STUDY_OR_DATA", help="A study or data file.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="The file to write, in the format of its suffix, or a directory for tables.",
        ),
    ],
    method: Annotated[str | None, typer.Option(help="The model for every column.")] = None,
    rows: Annotated[int | None, typer.Option(help="Rows to draw.")] = None,
    implicates: Annotated[int | None, typer.Option(help="Files to draw, numbered.")] = None,
    seed: Annotated[int | None, typer.Option(help="Repeats a draw. Keep it secret.")] = None,
    workspace: Workspace = None,
) -> None:
    """Synthesize all rows, without measuring utility or risk. With no input, draw a dummy file."""
    is_study = source.suffix.lower() in (".yaml", ".yml")
    study = to_study(source if is_study else None)
    study = override_plan(study, method=method, rows=rows, implicates=implicates)
    paths = _build_output_paths(output, study)
    check_outputs(paths, "-o", study, [source])
    if study.tables:
        _create_output_directory(output)
    for path in paths:
        check_destination(path)
    if is_study and has_no_input(study):
        _write_dummy_files(study, paths, Seed(seed))
        return
    with show_progress_bar() as progress:
        data = None if is_study else source
        workspace = find_accountant_workspace(source, workspace) if is_study else None
        candidate, preparation = draw_candidate(
            data, study, Seed(seed), progress, None, workspace, [output.name]
        )
        tables = (table for each in candidate.implicates for table in _list_tables(each, study))
        for path, table in zip(paths, tables, strict=True):
            progress("Writing", paths.index(path), len(paths))
            write_table(table, path, label="Synthetic data, not cleared for release")
    for warning in (*preparation.notices, preparation.unit, *candidate.provenance.notices):
        console.print(warning, soft_wrap=True)
    console.print(f"Wrote {', '.join(map(str, paths))}.", soft_wrap=True)
    console.print(
        "Not cleared for release: nothing has measured its utility or its disclosure risk. "
        "`synthwright run` does both.",
        style="yellow",
        soft_wrap=True,
    )


def _write_dummy_files(study: Study, paths: list[Path], seed: Seed) -> None:
    candidate = draw_dummy_candidate(study, seed)
    for path, implicate in zip(paths, candidate.implicates, strict=True):
        write_dummy_table(implicate, path)
    for notice in candidate.provenance.notices:
        console.print(notice, soft_wrap=True)
    console.print(f"Wrote {', '.join(map(str, paths))}.", soft_wrap=True)


def _create_output_directory(output: Path) -> None:
    if not output.is_dir() and (output.exists() or get_format_suffix(output) in INPUT_FORMATS):
        raise StudyError("Related tables are written one file each, so give -o a directory.")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StudyError(f"Cannot create {output}: {error.strerror}.") from None


def _list_tables(implicate: Table | Dataset, study: Study) -> list[Table]:
    tables = attach_keys(implicate)
    return [tables[name] for name in (name_table_files(study) if study.tables else tables)]


def _build_output_paths(output: Path, study: Study) -> list[Path]:
    implicate_count = study.synthesis.implicates
    if study.tables:
        numbers = [None] if implicate_count == 1 else range(1, implicate_count + 1)
        return [output / name for n in numbers for name in name_table_files(study, n).values()]
    if implicate_count == 1:
        return [output]
    stem, dot, suffixes = output.name.partition(".")
    return [
        output.with_name(f"{stem}_{number}{dot}{suffixes}")
        for number in range(1, implicate_count + 1)
    ]

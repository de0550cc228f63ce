"""`synthwright init`: a commented study template, generated from data files or a database."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from synthwright.cli.console import console
from synthwright.core.atomic_write import write_atomically
from synthwright.core.errors import StudyError
lazy from synthwright.io.overwriting import check_outputs
lazy from synthwright.scaffold.related_template import (
    is_related_request,
    parse_related_settings,
    render_related_template,
)
lazy from synthwright.scaffold.study_template import parse_init_settings, render_study_template


def command(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DATA...", help="The confidential file or pattern; one for each related table."
        ),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The study to write.")] = Path(
        "study.yaml"
    ),
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="How to read it: a key under input or columns."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing study.")] = False,
) -> None:
    """Draft a study that runs as it is, with proposals in comments."""
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise StudyError(f"A study is a .yaml file, and {output.name} is not. Change -o.")
    paths, assignments = data or [], settings or []
    if is_related_request(paths, assignments):
        studies, links = parse_related_settings(paths, assignments)
        render = partial(render_related_template, studies, links)
    else:
        studies = {"": parse_init_settings(next(iter(paths), None), assignments)}
        render = partial(render_study_template, studies[""])
    for study in studies.values():
        check_outputs([output], "-o", study)
    if output.exists() and not force:
        raise StudyError(f"{output} exists. Give -o another name, or add --force to replace it.")
    text, warnings = render(output)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(output) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise StudyError(f"Cannot write {output}: {error.strerror}.") from None
    for warning in warnings:
        console.print(warning, soft_wrap=True)
    console.print(
        f"Wrote {output}. Read its proposals, then run `synthwright run {output}`.", soft_wrap=True
    )

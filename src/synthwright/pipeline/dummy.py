"""A candidate from a study alone, which reads no data."""

from pathlib import Path

from synthwright.core.atomic_write import write_atomically
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import ColumnType
from synthwright.core.domain import list_categories
from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.domain import build_domain
from synthwright.gold.schema_validation import validate_implicate
from synthwright.io.file_formats import get_format_suffix
from synthwright.io.formatting import format_column
from synthwright.io.table_builder import format_name_list
from synthwright.io.writing import TEXT_SUFFIXES, write_table
from synthwright.schemas.study import Study
from synthwright.synthesis.dummy.generation import draw_dummy_table, list_numbered_names

DUMMY_LABEL = "Dummy data: no real information"
DUMMY_NOTICE = (
    "Dummy data. The values were drawn at random from the study's columns and rules, and no data "
    "were read. They hold no real information: use them to write code, never for estimates."
)
_MAX_ROWS = 10_000_000


def has_no_input(study: Study) -> bool:
    """Whether `study` names no data, so that only a dummy file can be drawn from it."""
    return study.input is None and not study.tables


def draw_dummy_candidate(study: Study, seed: Seed) -> Candidate:
    """Draw the plan's implicates and rows from the columns and rules of `study`."""
    plan = study.synthesis
    if plan.rows is None:
        raise StudyError(
            "The study names no input. Add `input:` with a `path`, or give the number of rows "
            "(`--rows`, or `rows=` in Python) for a dummy file from its columns and rules."
        )
    if plan.rows > _MAX_ROWS:
        raise StudyError(f"A dummy file has at most {_MAX_ROWS:,} rows. Ask for fewer.")
    domain = build_domain(study)
    implicates = tuple(
        draw_dummy_table(domain, study, plan.rows, seed.create_rng("dummy", index))
        for index in range(plan.implicates)
    )
    renumbered_names = list_numbered_names(study.grouping)
    specs = {name: spec for name, spec in study.columns.items() if name not in renumbered_names}
    for implicate in implicates:
        validate_implicate(implicate, study.model_copy(update={"columns": specs}))
    notices = [DUMMY_NOTICE]
    if excluded_names := [name for name in study.columns if name not in implicates[0].names]:
        notices.append(f"Left out, as in a release: {format_name_list(excluded_names)}.")
    if incomplete_names := _list_incomplete_columns(implicates[0]):
        notices.append(
            f"Some levels or missing codes of {format_name_list(incomplete_names)} do not occur, "
            "since there are too few rows or the rules exclude them."
        )
    methods = dict.fromkeys(implicates[0].names, "dummy")
    return Candidate(implicates, Provenance(methods, None, 0, notices=tuple(notices)))


def write_dummy_table(table: Table, path: Path) -> None:
    """Write `table` with `DUMMY_LABEL`. A text format has no label, so a note goes beside it."""
    write_table(table, path, label=DUMMY_LABEL)
    if get_format_suffix(path) in TEXT_SUFFIXES:
        with write_atomically(path.with_name(f"{path.name}.README.txt")) as note_path:
            note_path.write_text(f"{path.name}\n\n{DUMMY_NOTICE}\n", "utf-8")


def _list_incomplete_columns(table: Table) -> list[str]:
    return [
        column.name
        for column in table.columns
        if not {
            *(
                list_categories(column)
                if column.kind is ColumnType.CATEGORY
                else column.missing_codes
            )
        }
        <= set(format_column(table, column.name).unique().to_pylist())
    ]

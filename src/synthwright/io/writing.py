"""Writes a table in the format that a path's suffix names."""

import os
from collections.abc import Iterable
from pathlib import Path

from synthwright.core.atomic_write import write_atomically
from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError
from synthwright.core.table import Table
from synthwright.io import limits
from synthwright.io.date_columns import convert_to_stored_times
from synthwright.io.file_formats import WRITER_LOADERS, get_format_suffix
from synthwright.schemas.study import Study

TEXT_SUFFIXES = (".csv", ".csv.gz", ".tsv")


def check_destination(path: Path) -> None:
    """Raise `StudyError` if `path` has an unsupported suffix or is not writable.

    Commands call it before doing any work, so that `write_table` does not fail afterwards.
    """
    if get_format_suffix(path) not in WRITER_LOADERS:
        raise StudyError(
            f"The format of {path.name} is not known. Use {', '.join(WRITER_LOADERS)}."
        )
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise StudyError(f"{path} cannot be written. Name a file in a writable directory.")


def check_output_shape(file_name: str, row_count: int, column_count: int) -> None:
    """Raise `DataError` if the format of `file_name` cannot take a table of that shape."""
    suffix = get_format_suffix(Path(file_name))
    if suffix == ".xlsx":
        limits.check_sheet_rows(row_count)
    if suffix not in (*TEXT_SUFFIXES, ".parquet"):
        limits.check_unstreamed_shape(row_count, column_count, file_name)


def check_planned_outputs(file_names: Iterable[str], gold: Table | Dataset, study: Study) -> None:
    """Apply `check_output_shape` to `file_names` before `gold` is synthesized, if it is a table."""
    for file_name in file_names if isinstance(gold, Table) else ():
        check_output_shape(file_name, study.synthesis.rows or len(gold), len(gold.columns))


def write_table(table: Table, path: Path, *, label: str | None = None) -> None:
    """Write `table` to `path` atomically. `label` is stored if the format has a file label."""
    check_destination(path)
    check_output_shape(path.name, len(table), len(table.columns))
    suffix = get_format_suffix(path)
    write = WRITER_LOADERS[suffix]()
    if suffix not in TEXT_SUFFIXES:
        table = convert_to_stored_times(table, has_durations=suffix != ".dta")
    with write_atomically(path) as temporary_path:
        write(table, temporary_path, label)

"""Reads a study's input in any supported format."""

import errno
import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from synthwright.core.errors import DataError, InputUnavailable, StudyError, SynthwrightError
from synthwright.core.spill import SpillArena, spill_array
from synthwright.core.table import Table
from synthwright.io.column_specs import apply_column_specs
from synthwright.io.concatenation import add_partition_columns, concatenate_tables
from synthwright.io.file_formats import (
    DELIMITED,
    FIXED_WIDTH,
    INPUT_FORMATS,
    FileFormat,
    get_format_suffix,
)
from synthwright.io.input_files import format_file_name, parse_partition_values, select_input_files
from synthwright.io.raw import RawTable
from synthwright.io.table_builder import build_typed_table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input
lazy from synthwright.io.database import read_query

# How ReadStat, Arrow, zlib, the dynamic loader and the threading module report a failed allocation.
_ALLOCATION_FAILURE = re.compile(
    r"(?i)allocate memory|out of memory|bad_alloc|alloc\w* .*failed|failed to map segment"
    r"|start new thread|launch worker thread"
)
_TRANSIENT_ERRNOS = (
    errno.EIO,
    errno.ESTALE,
    errno.EAGAIN,
    errno.EBUSY,
    errno.ETIMEDOUT,
    errno.ECONNRESET,
)


def read_table(source: Input, specs: Mapping[str, ColumnSpec]) -> Table:
    """Read `source`, infer the column types, and apply `specs`."""
    return apply_column_specs(
        build_typed_table(read_raw_table(source, specs), specs, source).table, specs
    )


def read_raw_table(source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    """Read the files or database in `source`, without type inference.

    The text and Excel readers use `specs` to detect the header.
    """
    if source.path is None:
        assert source.database is not None
        return read_query(source.database)
    paths, notice = select_input_files(source)
    names = [format_file_name(path, source.path) for path in paths]
    tables: list[RawTable] = []
    store = SpillArena().store_array if len(paths) > 1 else spill_array
    for path, name in zip(paths, names, strict=True):
        # A partition may have too few rows to show that its first row is a header.
        known_names = [column.name for table in tables[:1] for column in table.columns]
        try:
            table = _read_file(path, source, {**dict.fromkeys(known_names, ColumnSpec()), **specs})
        except DataError as error:
            if notice and path.name not in str(error):
                raise type(error)(f"{name}: {error}") from None
            raise
        table = add_partition_columns(table, parse_partition_values(path, source.path))
        tables.append(replace(table, columns=[c.spill_cells(store) for c in table.columns]))
    table = concatenate_tables(tables, names)
    return replace(table, warnings=(notice, *table.warnings)) if notice else table


def _select_format(path: Path, source: Input) -> FileFormat:
    file_format = INPUT_FORMATS.get(get_format_suffix(path))
    if source.layout and file_format in (None, DELIMITED):
        return FIXED_WIDTH
    if file_format is None:
        raise DataError(
            f"The format of {path.name} is not known. Use {', '.join(INPUT_FORMATS)}, "
            "or set input.layout for a fixed-width file."
        )
    if source.layout:
        raise StudyError(f"input.layout does not apply to the {file_format.name} file {path.name}.")
    if source.column_names and file_format.stores_names:
        raise StudyError(
            f"input.column_names does not apply to a {file_format.name} file, which names its own "
            "columns. Remove it, and use a `rename` step in gold.steps."
        )
    return file_format


def _read_file(path: Path, source: Input, specs: Mapping[str, ColumnSpec]) -> RawTable:
    file_format = _select_format(path, source)
    if not path.stat().st_size:
        raise DataError(f"{path.name} is empty. Check that the export finished.")
    try:
        # A library's errors and warnings may quote cells, so none is propagated.
        with warnings.catch_warnings(action="ignore"):
            return file_format.load_reader()(path, source, specs)
    except SynthwrightError, MemoryError:
        raise
    except Exception as error:
        error_number = error.errno if isinstance(error, OSError) else None
        is_out_of_memory = bool(_ALLOCATION_FAILURE.search(str(error)))
        if isinstance(error, ImportError) and not is_out_of_memory:
            raise
    if is_out_of_memory:
        raise MemoryError(f"Out of memory while reading {path.name}.")
    if error_number:
        error_class = InputUnavailable if error_number in _TRANSIENT_ERRNOS else DataError
        raise error_class(f"{path.name} could not be read: {os.strerror(error_number)}.")
    raise DataError(
        f"{path.name} is not a valid {file_format.name} file. It may be truncated, corrupt, "
        "or in a format that does not match its suffix. Export it again."
    )

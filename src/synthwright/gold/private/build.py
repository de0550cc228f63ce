"""Reads and prepares the input of a private study.

No row changes how another unit's rows are treated. The checks here stop a study that misdescribes
its input before any budget is spent. They, and the report, are for the data steward alone.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import is_named_as_id
from synthwright.core.errors import DataError, format_suggestion
from synthwright.core.gold import PreprocessingReport
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.core.text_encoding import UTF_8
from synthwright.gold.input_hash import hash_input_in_background
from synthwright.gold.preparation import InputData, InputSource, resolve_source
from synthwright.gold.private.conformance import ConformedTable, conform_table
from synthwright.gold.private.resolution import PrivateStudy
from synthwright.gold.private.steps import apply_private_steps
from synthwright.io.dataframe import build_raw_table
from synthwright.io.declared_parsing import CellFormat, parse_declared_cells
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.reading import read_raw_table
from synthwright.io.table_builder import format_name_list, match_declared_names

_MAX_REPEATED_ID_FRACTION = 0.01


def build_private_table(
    study: PrivateStudy, data: InputData | None = None
) -> tuple[Table, PreprocessingReport]:
    """Read the input of `study`, or else `data`, into a table with the columns of its domain."""
    source = resolve_source(study.original, data)
    with hash_input_in_background(source, study.original) as get_input_hash:
        raw = _read_raw_table(source, study)
        names = match_declared_names([column.name for column in raw.columns], study.input_specs)
        raw_columns = dict(zip(names, raw.columns, strict=True))
        input_table, invalid_counts = _parse_columns(raw_columns, study)
        input_name, input_sha256 = get_input_hash(input_table)
    _check_unit_is_row(raw_columns, study)
    table, step_messages = apply_private_steps(input_table, study.original)
    conformed = conform_table(table, study.domain, study.settings.rows_per_unit or 1)
    messages = _check_losses(conformed, invalid_counts, len(input_table), len(table), study)
    if unused_names := [name for name in names if name not in study.input_specs]:
        messages.append(f"Not released, since undeclared: {format_name_list(unused_names)}.")
    specs, unit_names = study.original.columns, study.original.unit_columns
    if id_names := [name for name in unit_names if name in specs and not specs[name].is_excluded]:
        messages.append(
            f"Not released, since part of the unit's id: {format_name_list(id_names)}. "
            "A `derive` step can copy a public part, such as a year, to a released column."
        )
    messages += _iterate_bound_warnings(conformed.table)
    return conformed.table, PreprocessingReport(
        input_name,
        input_sha256,
        len(input_table),
        len(conformed.table),
        (*raw.warnings, *step_messages, *messages),
        (*raw.warnings, *messages),
        f"The unit of privacy is {study.describe_unit()}.",
    )


def _read_raw_table(source: InputSource, study: PrivateStudy) -> RawTable:
    if isinstance(source, pd.DataFrame):
        return build_raw_table(source)
    raw = read_raw_table(source, study.input_specs)
    if source.encoding is None and raw.encoding not in (None, UTF_8):
        raise DataError(
            f"The input is not UTF-8, and seems to be {raw.encoding}. One row can change that "
            "guess, and with it the text of every other row. State it in input.encoding."
        )
    return raw


def _parse_columns(
    raw_columns: Mapping[str, RawColumn], study: PrivateStudy
) -> tuple[Table, dict[str, int]]:
    """The table of the columns that `study` reads, and each one's count of unparsed cells."""
    if absent_names := [name for name in study.input_specs if name not in raw_columns]:
        errors = [
            f"The input has no column {name!r}.{format_suggestion(name, raw_columns)}"
            for name in absent_names
        ]
        raise DataError("\n".join([*errors, "Correct the name, or remove it from the study."]))
    source, parsed = study.original.input, {}
    cell_format = (
        CellFormat(source.decimal, None, source.date_order, source.earliest_year)
        if source
        else CellFormat()
    )
    for column in study.input_domain.columns:
        name = column.name
        column_format = replace(cell_format, date_pattern=study.input_specs[name].format)
        parsed[name] = cells = parse_declared_cells(raw_columns[name], column, column_format)
        if isinstance(cells.values, np.ndarray) and column.decimals is not None:
            cells.values.round(column.decimals, out=cells.values)
    table = Table(
        study.input_domain.columns,
        pd.DataFrame({name: cells.values for name, cells in parsed.items()}, copy=False),
        {name: cells.missing for name, cells in parsed.items() if cells.missing is not None},
    )
    if not len(table):
        raise DataError("The input has no rows. Check that the export finished.")
    return table, {name: int(cells.is_invalid.sum()) for name, cells in parsed.items()}


def _check_unit_is_row(raw_columns: Mapping[str, RawColumn], study: PrivateStudy) -> None:
    """Raise `DataError` if the study states no unit, and an id that is not released repeats."""
    if study.settings.rows_per_unit is not None:
        return
    for name, raw in raw_columns.items():
        spec = study.original.columns.get(name)
        if not (spec.role is Role.IDENTIFIER if spec else is_named_as_id(name)):
            continue
        cells = raw.cells
        ids = cells.codes[cells.codes >= 0] if isinstance(cells, DictionaryArray) else cells
        if pd.Series(ids).dropna().duplicated().sum() > _MAX_REPEATED_ID_FRACTION * len(cells):
            raise DataError(
                f"The identifier {name} repeats, but the guarantee would cover one row at a time. "
                "If it identifies a person or household, name it in gold.unit and set "
                "differential_privacy.rows_per_unit. If each row is a different unit, set "
                "differential_privacy.rows_per_unit to 1."
            )


def _check_losses(
    conformed: ConformedTable,
    invalid_counts: Mapping[str, int],
    input_row_count: int,
    row_count: int,
    study: PrivateStudy,
) -> list[str]:
    """Describe what was blanked, clamped and dropped. Raise `DataError` if that is too much."""
    blanked = [
        (f"{count:,} cells of {name} {cause}, and are read as blanks.", count / max(total, 1))
        for counts, total, cause in (
            (invalid_counts, input_row_count, "are not of its type or its missing codes"),
            (conformed.blanked_counts, row_count, "are not among its declared values"),
        )
        for name, count in counts.items()
        if count
    ]
    dropped_fraction = conformed.dropped_count / max(row_count, 1)
    losses = blanked + [
        (f"{count:,} rows {cause}, and are left out.", dropped_fraction)
        for cause, count in conformed.dropped_counts.items()
        if count
    ]
    limit = study.original.gold.max_set_aside
    if not row_count:
        raise DataError("gold.steps leave no rows. No budget was spent. Check their settings.")
    if excessive := [message for message, fraction in losses if fraction > limit]:
        raise DataError(
            f"The study does not describe the data, and gold.max_set_aside allows {limit:.0%}:\n"
            + "".join(f"- {message}\n" for message in excessive)
            + "No budget was spent. Correct the column's `type`, `levels`, `missing_codes` or "
            "`format`, or input.decimal or input.date_order, from a public codebook."
        )
    messages = [message for message, _ in losses]
    messages += [
        f"{count:,} values of {name} are outside its bounds, and are clamped to them."
        for name, count in conformed.clamped_counts.items()
        if count
    ]
    if conformed.capped_count:
        messages.append(
            f"{conformed.capped_count:,} rows exceed differential_privacy.rows_per_unit, and are "
            "left out."
        )
    return messages


def _iterate_bound_warnings(table: Table) -> Iterator[str]:
    """Warn of each bound that is not a round number and equals the value of exactly one row."""
    for column in table.columns:
        if column.kind is not ColumnType.NUMBER:
            continue
        for key in ("minimum", "maximum"):
            bound = getattr(column, key)
            is_round = bound is None or float(f"{bound:.2g}") == bound
            if not is_round and np.count_nonzero(table.get_numbers(column.name) == bound) == 1:
                yield (
                    f"columns.{column.name}.{key} equals the value of one row. A bound that was "
                    "read from the data discloses that value: take it from a public source."
                )

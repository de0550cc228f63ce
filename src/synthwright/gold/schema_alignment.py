"""Aligns another file's columns, types and levels with the gold-standard dataset."""

from contextlib import suppress
from dataclasses import replace

import pandas as pd

from synthwright.core.column import ColumnType
from synthwright.core.errors import DataError
from synthwright.core.grouping import concat_columns
from synthwright.core.string_array import (
    MAX_EXACT_INTEGER,
    DictionaryArray,
    parse_plain_numbers,
    to_string_array,
)
from synthwright.core.table import Table
from synthwright.gold.preparation import InputData, read_source
from synthwright.io.table_builder import format_name_list
from synthwright.io.time_formatting import get_text_pattern
from synthwright.io.type_inference import convert_to_codes
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input
from synthwright.schemas.study import Study


def build_column_specs(reference: Table) -> dict[str, ColumnSpec]:
    """Build the specs that read a file with the types and missing codes of `reference`."""
    return {
        column.name: ColumnSpec(type=column.kind, missing_codes=column.missing_codes)
        for column in reference.columns
    }


def read_with_schema(data: InputData, reference: Table, study: Study) -> Table:
    """Read `data` with the column types of `reference`.

    Tries the release's spelling of dates first, then any unambiguous one, and then the format of
    the study's input, which other tools imitate.
    """
    specs = build_column_specs(reference)
    source = data if isinstance(data, pd.DataFrame) else Input(path=data)
    spelled_specs = {
        name: spec.model_copy(update={"format": get_text_pattern(reference.get_column(name))})
        for name, spec in specs.items()
    }
    for release_specs in (spelled_specs, specs) if spelled_specs != specs else (specs,):
        with suppress(DataError):
            return read_source(source, release_specs, study).table
    for name, spec in study.columns.items():
        if name in specs and spec.format is not None:
            specs[name] = specs[name].model_copy(update={"format": spec.format})
    if isinstance(source, Input) and study.input is not None:
        format_keys = {"encoding", "decimal", "date_order", "earliest_year"}
        source = source.model_copy(update=study.input.model_dump(include=format_keys))
    return read_source(source, specs, study).table


def align_schema(table: Table, reference: Table) -> Table:
    """Give `table` the columns, metadata and level representations of `reference`.

    Raises `DataError` if a column is missing or has another type.
    """
    if missing_names := [name for name in reference.names if name not in table.names]:
        raise DataError(
            f"The file lacks columns of the confidential data: {format_name_list(missing_names)}."
        )
    for column in reference.columns:
        if column.stored_as_number and table.get_column(column.name).kind is ColumnType.NUMBER:
            converted, values = convert_to_codes(table, column.name)
            codes = Table((converted,), pd.DataFrame({column.name: values}))
            table = concat_columns([table, codes])
    if mismatched_names := [
        c.name for c in reference.columns if table.get_column(c.name).kind is not c.kind
    ]:
        raise DataError(
            f"In {format_name_list(mismatched_names)}: the type differs from that in the "
            "confidential data. Declare the `type` in a study."
        )
    table = table.select(reference.names)
    arrays = {
        name: _align_levels(values.array, reference.frame[name].array)
        if reference.get_column(name).kind is ColumnType.CATEGORY
        else values
        for name, values in table.frame.items()
    }
    columns = [
        replace(c, missing_codes=table.get_column(c.name).missing_codes) for c in reference.columns
    ]
    return replace(table, columns=tuple(columns), frame=pd.DataFrame(arrays, copy=False))


def _align_levels(values: pd.Categorical, reference: pd.Categorical) -> pd.Categorical:
    """Rename the levels of `values` to their equivalents in `reference`.

    Other tools write 205 for 0205, and True for TRUE. A copied row must still be detected as an
    exact match.
    """
    text, reference_text = (
        DictionaryArray.from_categorical(values),
        DictionaryArray.from_categorical(reference),
    )
    reference_levels = reference_text.levels.to_pylist()
    is_exact_match = text.isin(reference_levels)
    if is_exact_match.all():
        return values
    level_by_key = dict(zip(_normalize_levels(reference_text), reference_levels, strict=True))
    levels = zip(text.levels.to_pylist(), _normalize_levels(text), is_exact_match, strict=True)
    aligned_levels = [
        level if is_exact else level_by_key.get(key, level) for level, key, is_exact in levels
    ]
    return text.rename_levels(to_string_array(aligned_levels)).to_categorical()


def _normalize_levels(text: DictionaryArray) -> list[float | str]:
    """Convert each level to a float if that is exact, and otherwise case-fold it."""
    pairs = zip(text.levels.to_pylist(), parse_plain_numbers(text.levels), strict=True)
    return [
        float(number) if abs(number) < MAX_EXACT_INTEGER else level.casefold()
        for level, number in pairs
    ]

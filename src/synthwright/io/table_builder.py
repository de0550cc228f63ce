"""Builds a typed table from a source's raw columns."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.errors import DataError
from synthwright.core.jit import map_on_threads
from synthwright.core.string_array import DictionaryArray, match_pattern, to_string_array
from synthwright.core.table import Table, spill_values
from synthwright.io.limits import check_shape
from synthwright.io.raw import RawColumn, RawTable
from synthwright.io.text_parsing import AmbiguousFormatError
from synthwright.io.type_inference import ParseOptions, TypedColumn, infer_column
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input

_DEFAULT_SPEC = ColumnSpec()
_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_NO_BREAK_SPACE = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_MIN_PARALLEL_ROWS = 100_000
_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, repr=False, eq=False)
class ReadResult:
    table: Table
    warnings: tuple[str, ...]
    encoding: str | None = None


def normalize_name(name: object) -> str:
    """Convert `name` to a string in Unicode NFC, without padding."""
    return unicodedata.normalize("NFC", str(name)).strip(_PADDING)


def is_normalized(levels: pa.Array) -> bool:
    """Whether all `levels` are printable ASCII without padding, and so need no normalization."""
    return pc.all(pc.match_substring_regex(levels, "^[!-~]([ -~]*[!-~])?$")).as_py() is not False


def normalize_strings(text: DictionaryArray) -> DictionaryArray:
    """Strip padding from `text`, apply NFC and merge space variants. Empty strings become null."""
    if is_normalized(text.levels):
        return text
    levels = pc.utf8_trim(text.levels, _PADDING)
    if not pc.all(pc.string_is_ascii(levels)).as_py():
        composed = [unicodedata.normalize("NFC", level) for level in levels.to_pylist()]
        levels = to_string_array(composed)
    text = text.rename_levels(pc.if_else(pc.equal(levels, ""), None, levels))
    return (
        _merge_space_variants(text) if match_pattern(text.levels, _NO_BREAK_SPACE).any() else text
    )


def _merge_space_variants(text: DictionaryArray) -> DictionaryArray:
    """Merge levels that differ only in the type of space into their most frequent variant."""
    group_ids = DictionaryArray.from_strings(
        pc.replace_substring_regex(text.levels, _NO_BREAK_SPACE, " ")
    ).codes
    ranked = np.lexsort((match_pattern(text.levels, _NO_BREAK_SPACE), -text.count_rows()))
    _, first_indices = np.unique(group_ids[ranked], return_index=True)
    return text.rename_levels(text.levels.take(ranked[first_indices][group_ids]))


def format_name_list(names: Sequence[str]) -> str:
    """Join the first `_MAX_LISTED_NAMES` of `names` with commas, and count the remainder."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def build_typed_table(
    raw: RawTable, specs: Mapping[str, ColumnSpec], source: Input | None = None
) -> ReadResult:
    """Infer the type of every column of `raw`, with the parse options in `source`.

    Only the type, format and missing codes in `specs` are applied.
    """
    if not raw.columns or not len(raw.columns[0].cells):
        raise DataError("The input has no rows. Check that the export finished.")
    check_shape(len(raw.columns[0].cells), len(raw.columns))
    names = match_declared_names([column.name for column in raw.columns], specs)
    columns = [replace(column, name=name) for column, name in zip(raw.columns, names, strict=True)]
    typed_columns = _infer_columns(columns, specs, source, raw.decimal)
    table = Table(
        tuple(typed_column.column for typed_column in typed_columns),
        pd.DataFrame(
            {typed_column.column.name: typed_column.values for typed_column in typed_columns},
            copy=False,
        ),
        {
            typed_column.column.name: typed_column.missing
            for typed_column in typed_columns
            if typed_column.missing is not None
        },
    )
    names_by_warning = defaultdict(list)
    for typed_column in typed_columns:
        for warning in typed_column.warnings:
            names_by_warning[warning].append(typed_column.column.name)
    warnings = [
        f"{warning}: {format_name_list(names)}." for warning, names in names_by_warning.items()
    ]
    return ReadResult(table, (*raw.warnings, *warnings), raw.encoding)


def match_declared_names(source_names: Iterable[str], declared_names: Iterable[str]) -> list[str]:
    """The columns' names, in the study's letter case."""
    names = [normalize_name(name) for name in source_names]
    column_numbers: dict[str, int] = {}
    for column_number, name in enumerate(names, start=1):
        # Report column numbers: if the header is missing, the name is a confidential cell.
        if column_numbers.setdefault(name, column_number) != column_number:
            raise DataError(
                f"Columns {column_numbers[name]} and {column_number} have the same name. "
                "Rename one, or set input.header_row if the names are in another row."
            )
    unmatched = {
        normalize_name(name).casefold(): name
        for name in declared_names
        if name not in column_numbers
    }
    exact_names = set(declared_names)
    return [name if name in exact_names else unmatched.pop(name.casefold(), name) for name in names]


def _infer_columns(
    columns: Sequence[RawColumn],
    specs: Mapping[str, ColumnSpec],
    source: Input | None,
    decimal: str | None,
) -> list[TypedColumn]:
    def try_infer_column(column: RawColumn, options: ParseOptions) -> TypedColumn | DataError:
        if isinstance(column.cells, DictionaryArray):
            column = replace(column, cells=normalize_strings(column.cells))
        try:
            typed = infer_column(column, specs.get(column.name, _DEFAULT_SPEC), options)
        except DataError as error:
            return error
        return replace(typed, values=spill_values(typed.values))

    explicit_options = _build_parse_options(source)
    map_columns = map_on_threads if len(columns[0].cells) >= _MIN_PARALLEL_ROWS else map
    results = list(map_columns(lambda column: try_infer_column(column, explicit_options), columns))
    inferred_options = replace(explicit_options, conventions=_infer_conventions(results, decimal))
    results = [
        try_infer_column(column, inferred_options)
        if isinstance(result, AmbiguousFormatError)
        else result
        for column, result in zip(columns, results, strict=True)
    ]
    names_by_error = defaultdict(list)
    for column, result in zip(columns, results, strict=True):
        if isinstance(result, DataError):
            names_by_error[str(result)].append(column.name)
    if names_by_error:
        raise DataError(
            "\n".join(
                f"In {format_name_list(n)}: {message}." for message, n in names_by_error.items()
            )
        )
    return [result for result in results if isinstance(result, TypedColumn)]


def _build_parse_options(source: Input | None) -> ParseOptions:
    if source is None:
        return ParseOptions()
    conventions = source.model_dump(include={"decimal", "date_order"}, exclude_none=True)
    return ParseOptions(source.missing_codes, conventions, source.earliest_year)


def _infer_conventions(
    results: Iterable[TypedColumn | DataError], decimal: str | None
) -> dict[str, str]:
    """The conventions on which the unambiguous columns agree."""
    observed = defaultdict(set)
    for result in results:
        for key, value in result.evidence.items() if isinstance(result, TypedColumn) else ():
            observed[key].add(value)
    default = {"decimal": decimal} if decimal else {}
    return default | {key: values.pop() for key, values in observed.items() if len(values) == 1}

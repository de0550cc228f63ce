"""Builds the public `Domain` from a study alone."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from synthwright.core.column import Column, ColumnType, Resolution, Role
from synthwright.core.domain import Domain
from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.time_patterns import format_timestamps, is_supported_pattern
from synthwright.io.column_specs import apply_column_specs
from synthwright.io.raw import RawColumn
from synthwright.io.table_builder import format_name_list
from synthwright.io.type_inference import ParseOptions, infer_column
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.study import Study

# Every field is nonzero, so the resolution that is read back is the finest in the pattern.
_EXAMPLE_TIMESTAMPS = np.array(["2001-11-23T13:14:15.123456"], "datetime64[us]")
_EARLIEST_YEAR = 1950  # For a pattern with two digits, unless the input sets its own.


def build_domain(study: Study) -> Domain:
    """The columns of `study` other than identifiers and free text, and the rules on them.

    Raises `StudyError` if a column's type is neither declared nor implied by its other keys.
    """
    specs = {name: spec for name, spec in study.columns.items() if not spec.is_excluded}
    if not specs:
        raise StudyError("The study declares no column to release. List them under `columns`.")
    types = {name: get_declared_type(spec) for name, spec in specs.items()}
    if untyped_names := [name for name, kind in types.items() if kind is None]:
        raise StudyError(
            f"The type of {format_name_list(untyped_names)} is not declared, and cannot be taken "
            "from the data. Give each `type: category`, `type: number` or `type: date`."
        )
    source = study.input
    options = ParseOptions(source.missing_codes if source else (), {}, _EARLIEST_YEAR)
    if source and source.earliest_year:
        options = replace(options, earliest_year=source.earliest_year)
    columns = tuple(
        _build_column(name, kind, specs[name], options) for name, kind in types.items() if kind
    )
    table = apply_column_specs(Domain(columns).create_empty_table(), specs)
    excluded_names = study.columns.keys() - specs.keys()
    rules = tuple(
        rule for rule in study.rules if excluded_names.isdisjoint(parse_expression(rule).columns)
    )
    return Domain(table.columns, rules)


def get_declared_type(spec: ColumnSpec) -> ColumnType | None:
    """The type that `spec` states or that its other keys imply, or None."""
    if spec.kind is not None:
        return spec.kind
    bounds = [bound for bound in (spec.minimum, spec.maximum) if bound is not None]
    if bounds:
        return ColumnType.NUMBER if isinstance(bounds[0], float) else ColumnType.DATE
    if spec.resolution is not None:
        return ColumnType.DATE
    if spec.decimals is not None or spec.role is Role.WEIGHT:
        return ColumnType.NUMBER
    has_labelled_levels = bool(spec.value_labels.keys() - set(spec.missing_codes))
    return ColumnType.CATEGORY if has_labelled_levels or spec.ordered is not None else None


def _build_column(name: str, kind: ColumnType, spec: ColumnSpec, options: ParseOptions) -> Column:
    """The column as a reader would describe it, before `apply_column_specs`."""
    codes = tuple(dict.fromkeys((*spec.missing_codes, *options.missing_codes)))
    column = Column(name, kind, missing_codes=codes)
    if kind is ColumnType.CATEGORY:
        if levels := spec.levels or tuple(spec.value_labels):
            column = _read_examples(
                column, DictionaryArray.from_strings(to_string_array(levels)), options
            )
        return replace(column, separator=spec.separator or None)
    if kind is ColumnType.NUMBER:
        return column
    if spec.format is not None and "%" in spec.format and is_supported_pattern(spec.format):
        examples = format_timestamps(_EXAMPLE_TIMESTAMPS, spec.format)
        return _read_examples(column, DictionaryArray.from_strings(examples), options, spec.format)
    has_time = any(isinstance(bound, datetime) for bound in (spec.minimum, spec.maximum))
    return replace(column, resolution=Resolution.SECOND if has_time else Resolution.DAY)


def _read_examples(
    column: Column, examples: DictionaryArray, options: ParseOptions, pattern: str | None = None
) -> Column:
    spec = ColumnSpec(type=column.kind, format=pattern, missing_codes=column.missing_codes)
    raw = RawColumn(column.name, examples, untyped=True)
    return infer_column(raw, spec, options).column

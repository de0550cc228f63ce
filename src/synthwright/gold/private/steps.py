"""`gold.steps`, restricted to operations whose result for a row depends on its own unit alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Call, Name, walk_tree
from synthwright.core.table import Table
from synthwright.gold.preprocessing import OPERATIONS, assign_columns
from synthwright.gold.unit_hashes import hash_id_columns
from synthwright.schemas.preprocessing import PreprocessingStep
from synthwright.schemas.study import Study

BLANK_UNIT = 0
"""The unit of a row whose id is blank."""

_TRUTH_LEVELS = ("false", "true")


def iterate_assignments(step: PreprocessingStep) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """Each part of `step` in order: the columns that it reads, and the one that it sets, if any."""
    operation, setting = step.operation
    match operation:
        case "rename":
            yield from (((old,), new) for old, new in setting.items())
        case "filter":
            yield parse_expression(setting).columns, None
        case "derive":
            yield from ((parse_expression(text).columns, name) for name, text in setting.items())
        case "recode" | "band":
            yield (setting.column,), setting.into or setting.column
        case "top_code" | "bottom_code" | "coarsen":
            yield from (((name,), name) for name in setting)
        case _ if isinstance(setting, tuple):
            yield setting, None


def apply_private_steps(table: Table, study: Study) -> tuple[Table, list[str]]:
    """Apply `study.gold.steps` to `table`, and return it with its units, and a message a step.

    The columns of the result depend on those of `table` and on `study`, and not on any row.
    """
    messages, table = [], _assign_units(table, study)
    for index, step in enumerate(study.gold.steps):
        operation, setting = step.operation
        try:
            table, message = _apply_operation(table, operation, setting, study)
        except StudyError as error:
            raise StudyError(f"gold.steps[{index}].{operation}: {error}") from None
        table = _assign_units(table, study)
        messages.append(message)
    if study.unit and table.units is None:
        name = next(name for name in study.unit_columns if name not in table.names)
        hint = format_suggestion(name, table.names)
        raise StudyError(f"The unit's id {name!r} is not among the columns.{hint}")
    return table, messages


def check_row_independence(text: str, table: Table) -> None:
    """Raise `StudyError` if the expression `text` adds days that may be fractional to a date.

    One fractional day, in any row, changes the resolution at which every row is compared.
    """
    expression, empty_table = parse_expression(text), table.take(np.arange(0))
    for node in walk_tree(expression.tree):
        if not (isinstance(node, Call) and node.operator in ("+", "-")):
            continue
        if expression.get_subexpression(node).evaluate(empty_table).dtype.kind != "M":
            continue
        for operand in node.operands:
            part = expression.get_subexpression(operand)
            is_integer = isinstance(operand, Name) and table.get_column(operand.name).decimals == 0
            if part.columns and not is_integer and part.evaluate(empty_table).dtype.kind != "M":
                raise StudyError(
                    f"In `{text}`: under differential_privacy, the days added to a date must be a "
                    "constant, or a column with `decimals: 0`. Or compare a difference of dates."
                )


def _assign_units(table: Table, study: Study) -> Table:
    names = study.unit_columns
    if not names or not set(names) <= set(table.names):
        return table
    has_blank = table.frame[list(names)].isna().any(axis=1).to_numpy()
    for name in names:
        has_blank = has_blank | table.frame[name].isin(table.get_column(name).missing_codes)
    return replace(table, units=np.where(has_blank, BLANK_UNIT, hash_id_columns(table, names)))


def _apply_operation(table: Table, operation: str, setting: Any, study: Study) -> tuple[Table, str]:
    is_within_unit = operation == "drop_duplicates" and (
        study.unit and isinstance(setting, tuple) and set(study.unit_columns) <= set(setting)
    )
    if operation == "drop_duplicates" and not is_within_unit:
        raise StudyError(
            "whether a row is dropped would depend on other units' rows, which differential "
            "privacy does not allow. List columns that include the id in gold.unit."
        )
    if operation == "aggregate":
        raise StudyError(
            "its results depend on other rows, which differential privacy does not allow. "
            "Give an input that has one row for each unit, or set gold.unit."
        )
    if operation == "derive":
        for name, formula in setting.items():
            table = _derive_column(table, name, formula)
        return table, f"Derived {', '.join(setting)}."
    if operation == "filter":
        check_row_independence(setting, table)
    result, message = OPERATIONS[operation](table, setting)
    columns = tuple(_restore_declared_fields(c, table, operation, setting) for c in result.columns)
    return replace(result, columns=columns), message


def _restore_declared_fields(column: Column, source: Table, operation: str, setting: Any) -> Column:
    """Replace what `operation` inferred about `column` from the rows by what `setting` implies."""
    if operation in ("top_code", "bottom_code") and column.name in setting:
        limit = setting[column.name]
        is_fractional = isinstance(limit, float) and not limit.is_integer()
        decimals = None if is_fractional else source.get_column(column.name).decimals
        return replace(column, decimals=decimals)
    if operation == "coarsen" and column.name in setting:
        resolution = setting[column.name]
        return Column(
            column.name, column.kind, missing_codes=column.missing_codes, resolution=resolution
        )
    if operation == "recode" and column.name == (setting.into or setting.column):
        old_levels = source.get_column(setting.column).levels
        levels = None
        if setting.others is not None:
            levels = (*setting.to, setting.others)
        elif old_levels is not None:
            recoded = {value for values in setting.to.values() for value in values}
            levels = (*setting.to, *(level for level in old_levels if level not in recoded))
        levels = levels and tuple(dict.fromkeys(levels))
        return replace(column, levels=levels, stored_as_number=False, value_labels={})
    return column


def _derive_column(table: Table, name: str, formula: str) -> Table:
    check_row_independence(formula, table)
    values = parse_expression(formula).evaluate(table)
    if pd.api.types.is_bool_dtype(values.dtype):
        column = Column(name, ColumnType.CATEGORY, levels=_TRUTH_LEVELS)
        codes = values.to_numpy(np.int8, na_value=-1)
        values = pd.Series(pd.Categorical.from_codes(codes, pd.Index(_TRUTH_LEVELS, dtype="str")))
    elif values.dtype.kind == "M":
        column = Column(name, ColumnType.DATE, resolution=Resolution.SECOND)
    else:
        column = Column(
            name, ColumnType.NUMBER if values.dtype.kind == "f" else ColumnType.CATEGORY
        )
    return assign_columns(table, Table((column,), pd.DataFrame({name: values})))

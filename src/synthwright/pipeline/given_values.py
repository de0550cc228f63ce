"""Reads the values of `sample(given=...)`, and refuses those that no synthetic row could have.

The checks use releasable metadata only, so a withheld label is refused like an invented one.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.arrays import Mask
from synthwright.core.column import ColumnType, Role
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.table import Table
from synthwright.gold.schema_alignment import align_schema, read_with_schema
from synthwright.io.table_builder import normalize_name
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.verification import find_violations
from synthwright.synthesis.sequential.completion import format_given_error

type GivenValues = Mapping[Any, Any] | pd.Series | pd.DataFrame


def read_given_values(given: GivenValues, example: Table, study: Study) -> Table:
    """Convert `given` to a table like the synthetic `example`. A mapping becomes one row."""
    frame = _to_frame(given).rename(columns=normalize_name).reset_index(drop=True)
    if not frame.columns.is_unique:
        raise StudyError("given: a column is named twice.")
    for name in frame:
        if name not in example.names:
            hint = format_suggestion(name, example.names)
            raise StudyError(f"given: the synthesizer draws no column {name!r}.{hint}")
        if example.get_column(name).role is Role.WEIGHT:
            raise StudyError(f"given: {name} is the weight, which is always drawn. Leave it out.")
    if frame.columns.empty:
        return Table((), frame)
    reference = example.select(frame.columns)
    try:
        table = align_schema(read_with_schema(frame, reference, study), reference)
    except DataError as error:
        raise DataError(f"given: {error}") from None
    for name in table.names:
        for problem, is_failing in _list_problems(table, reference, name):
            if is_failing.any():
                raise DataError(format_given_error(f"{name} {problem}", is_failing))
    return Table(reference.columns, table.frame, table.missing)


def check_given_rules(given: Table, training: Table, study: Study) -> None:
    """Raise `DataError` if `given` breaks a rule of `study` that names no other column."""
    ungrouped = study.model_copy(update={"households": None, "panel": None})
    for key, is_failing in find_violations(given, training, ungrouped, study.rules):
        raise DataError(format_given_error(f"the values break {key}", is_failing))


def find_blanks(table: Table, name: str) -> Mask:
    """Return a mask of the rows in which column `name` has neither a value nor a missing code."""
    has_code = table.missing[name].codes >= 0 if name in table.missing else np.False_
    return np.asarray(table.frame[name].isna().to_numpy() & ~has_code)


def _to_frame(given: GivenValues) -> pd.DataFrame:
    if isinstance(given, pd.DataFrame):
        if not len(given):
            raise StudyError("given: the data frame has no rows.")
        return given
    if not isinstance(given, Mapping | pd.Series):
        raise StudyError(
            f"`given` takes a dictionary or a data frame, not a {type(given).__name__}."
        )
    if names := [str(name) for name, value in given.items() if pd.api.types.is_list_like(value)]:
        raise StudyError(f"given: {names[0]} takes one value. For several, pass a data frame.")
    return pd.DataFrame({name: [value] for name, value in given.items()}, index=range(1))


def _list_problems(table: Table, example: Table, name: str) -> list[tuple[str, Mask]]:
    column, values = example.get_column(name), table.frame[name]
    if column.kind is ColumnType.CATEGORY:
        # A multi-select column has only the combinations of options that `example` drew.
        is_known = values.isna() | values.isin(example.frame[name].cat.categories)
        problem = "has a category that is unknown, or too rare to release"
        return [] if column.separator else [(problem, ~is_known.to_numpy())]
    numbers, is_present = table.get_numbers(name), values.notna().to_numpy()
    problems = [
        (
            "is below its `minimum`",
            numbers < (-np.inf if column.minimum is None else column.minimum),
        ),
        (
            "is above its `maximum`",
            numbers > (np.inf if column.maximum is None else column.maximum),
        ),
    ]
    if column.kind is ColumnType.DATE:
        is_finer = column.from_numbers(numbers).to_numpy() != values.to_numpy()
        problems.append((f"is finer than one {column.resolution}", is_present & is_finer))
    elif column.decimals is not None:
        is_finer = ~np.isclose(numbers, numbers.round(column.decimals), 1e-12, 0)
        problem = f"has more than the column's {column.decimals} decimal places"
        problems.append((problem, is_present & is_finer))
    if (codes := table.missing.get(name)) is not None:
        is_unknown = (codes.codes >= 0) & ~codes.isin(column.missing_codes)
        problems.append(("has a missing code that is unknown, or too rare to release", is_unknown))
    return problems

"""The pandera schema that the gold-standard dataset and every implicate must meet."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd
import pandera.pandas as pandera

from synthwright.core.arrays import Mask
from synthwright.core.column import Column, ColumnType
from synthwright.core.expression import parse_expression, quote_name
from synthwright.core.jit import map_on_threads
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.study import Study

_DTYPES = {
    ColumnType.CATEGORY: "category",
    ColumnType.NUMBER: "float64",
    ColumnType.DATE: "datetime64[us]",
}


def build_schema(table: Table, study: Study, *, confidential: bool) -> pandera.DataFrameSchema:
    """For the frame that `build_validation_frame` gives. Each check's name is safe to show."""
    # pandera spends a millisecond on each column, so it is given only those with a domain.
    checks = {
        column.name: _build_column_checks(table, column, study.columns[column.name], confidential)
        for column in table.columns
        if column.name in study.columns
    }
    columns = {
        name: pandera.Column(checks=column_checks, nullable=True)
        for name, column_checks in checks.items()
        if column_checks
    }
    for rule in dict.fromkeys(study.rules):
        columns[_format_rule_column(rule)] = pandera.Column(
            checks=_build_check("is false", np.asarray)
        )
    expected = [_DTYPES[column.kind] for column in table.columns]
    dtype_check = pandera.Check(
        lambda frame: [str(dtype) for dtype in frame.dtypes[: len(expected)]] == expected,
        name="has a column of the wrong type",
    )
    return pandera.DataFrameSchema(columns, checks=dtype_check, name="The table")


def build_validation_frame(table: Table, rules: Sequence[str]) -> pd.DataFrame:
    """The rows, and for each rule a column that says where it holds."""
    masks = map_on_threads(lambda rule: parse_expression(rule).evaluate_constraint(table), rules)
    outcomes = dict(zip(map(_format_rule_column, rules), masks, strict=True))
    # Always a new frame: pandera keeps the schema, which refers to `table`, until it is freed.
    return table.frame.assign(**outcomes)


def _format_rule_column(rule: str) -> str:
    return f"The rule `{rule}`"


def _build_check(name: str, predicate: Callable[[pd.Series], Mask]) -> pandera.Check:
    def run_check(values: pd.Series) -> bool | pd.Series:
        is_valid = predicate(values)
        # Given a series, pandera looks for failing cells even where there are none.
        return True if is_valid.all() else pd.Series(is_valid, values.index)

    return pandera.Check(run_check, name=name, ignore_na=False, n_failure_cases=1)


def _build_column_checks(
    table: Table, column: Column, spec: ColumnSpec, confidential: bool
) -> list[pandera.Check]:
    numbers, low, high = column.to_numbers, column.minimum, column.maximum
    tests: dict[str, Callable[[pd.Series], Mask]] = {}
    if spec.required:
        not_blank = parse_expression(f"{quote_name(column.name)} is not blank")
        tests["has blanks, but is `required`"] = lambda _: not_blank.evaluate_constraint(table)
    if spec.unique and confidential:
        tests["repeats a value, but is `unique`"] = _is_first_occurrence
    if spec.levels is not None:
        allowed = [*spec.levels, *column.missing_codes, *filter(None, [column.pool_rare_as])]
        tests["has a value outside its `levels`"] = lambda values: _is_allowed(values, allowed)
    if spec.minimum is not None and low is not None:
        tests["goes below its `minimum`"] = lambda values: ~(numbers(values) < low)
    if spec.maximum is not None and high is not None:
        tests["goes above its `maximum`"] = lambda values: ~(numbers(values) > high)
    if (decimal_places := spec.decimals) is not None:
        tests["has more places than its `decimals`"] = lambda values: _is_unchanged(
            values, numbers(values).round(decimal_places)
        )
    if spec.resolution is not None:
        tests["is finer than its `resolution`"] = lambda values: _is_unchanged(
            values, values.to_numpy().astype(column.resolution.dtype)
        )
    return [_build_check(name, predicate) for name, predicate in tests.items()]


def _is_first_occurrence(values: pd.Series) -> Mask:
    return np.asarray(~values.duplicated() | values.isna())


def _is_allowed(values: pd.Series, allowed: Collection[str]) -> Mask:
    text = DictionaryArray.from_categorical(values.array)
    is_allowed = text.isin(allowed)
    return (
        np.ones(len(text), np.bool_)
        if is_allowed.all()
        else text.broadcast_to_rows(is_allowed, True)
    )


def _is_unchanged(values: pd.Series, coarser: np.ndarray) -> Mask:
    return np.asarray((values.to_numpy() == coarser) | values.isna())

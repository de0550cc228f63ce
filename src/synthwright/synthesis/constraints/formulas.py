"""Derived columns, which are computed by a formula instead of sampled."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from synthwright.core.arrays import Mask
from synthwright.core.column import ColumnType
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.schemas.plan import ColumnPlan, Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.methods.targets import get_numeric_encoder

# Real data have a few errors. A higher rate suggests an incorrect formula.
MAX_MISMATCH_RATE = 0.05


def derive_column(formula: Expression, target: EncodedColumn, table: Table) -> EncodedColumn:
    """Evaluate `formula` on `table`, and encode the result like `target`."""
    encoder, column = target.encoder, target.encoder.column
    if isinstance(encoder, CategoricalEncoder):
        return encoder.from_labels(convert_to_labels(formula.evaluate(table), encoder.levels))
    if column.kind is ColumnType.NUMBER:
        return get_numeric_encoder(target).from_numbers(formula.evaluate_numbers(table))
    timestamps = formula.evaluate(table)
    if timestamps.dtype.kind != "M":
        raise StudyError(f"In `{formula.text}`: {column.name} is a date, but this is not.")
    return get_numeric_encoder(target).from_numbers(column.to_numbers(timestamps))


def find_releasable(values: EncodedColumn) -> Mask:
    """Return a mask of the `values` that are in the column's domain and not a rare category."""
    is_invalid = (values.codes == BLANK) & values.encoder.column.required
    if values.numbers is None:
        return np.asarray(~(is_invalid | (values.codes == values.encoder.rare_code)))
    grid = get_numeric_encoder(values).grid
    return np.asarray(
        ~(is_invalid | (values.numbers < grid.lower_bound) | (values.numbers > grid.upper_bound))
    )


def compute_mismatch_rate(formula: Expression, target: EncodedColumn, table: Table) -> float:
    """Return the fraction of rows of `table` in which `formula` differs from `target`."""
    derived = derive_column(formula, target, table)
    if derived.numbers is None or target.numbers is None:
        return float(np.mean(derived.codes != target.codes))
    # The two values may have been rounded in opposite directions.
    tolerance = (
        1.01
        * get_numeric_encoder(target).grid.step
        / get_numeric_encoder(target).grid.ticks_per_unit
    )
    is_close = np.isclose(
        derived.numbers, target.numbers, rtol=1e-6, atol=tolerance, equal_nan=True
    )
    return float(np.mean(~is_close))


def list_formula_warnings(
    table: Table, columns: Mapping[str, EncodedColumn], plan: Plan
) -> Iterator[str]:
    """Yield a warning for each formula of `plan` whose mismatch rate exceeds the limit."""
    for name, column_plan in plan.columns.items():
        if (
            column_plan.formula
            and compute_mismatch_rate(parse_expression(column_plan.formula), columns[name], table)
            > MAX_MISMATCH_RATE
        ):
            yield f"{name} is derived by a formula that the confidential rows often do not follow."


def add_gold_formulas(
    plan: Plan, study: Study, table: Table, columns: Mapping[str, EncodedColumn]
) -> Plan:
    """Return `plan` with the `derive` formulas of `study.gold.steps` that still hold in `table`."""
    explicit_order = () if isinstance(plan.order, str) else plan.order
    reserved_names = {*plan.columns, *plan.keep, *plan.strata, *plan.start, *explicit_order}
    derived_plans = {}
    for name, text in (pair for step in study.gold.steps for pair in (step.derive or {}).items()):
        formula = parse_expression(text)
        reserved_names.update(formula.columns)
        if name in columns and name not in reserved_names:
            # A later step dropped or recoded one of its input columns.
            with suppress(StudyError):
                if not compute_mismatch_rate(formula, columns[name], table):
                    derived_plans[name] = ColumnPlan(formula=text)
    return plan.model_copy(update={"columns": plan.columns | derived_plans})


def convert_to_labels(values: pd.Series, levels: tuple[str, ...]) -> pd.Categorical:
    """A formula's `values` as categories. A condition uses true and false if `levels` do."""
    if values.dtype.kind == "f":
        return DictionaryArray.from_numbers(values.to_numpy()).to_categorical()
    if values.dtype.kind == "b":
        levels_by_lowercase = {level.lower(): level for level in levels}
        values = values.map(
            {
                True: levels_by_lowercase.get("true", "1"),
                False: levels_by_lowercase.get("false", "0"),
            }
        )
    return pd.Categorical(values)

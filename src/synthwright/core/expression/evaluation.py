"""Evaluates a syntax tree on all rows of a table at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Mask
from synthwright.core.censored_values import get_numbers_with_limits
from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.expression.functions import FUNCTIONS, build_number_value
from synthwright.core.expression.syntax import Call, Constant, Name, Node
from synthwright.core.expression.time_literals import parse_time_literal
from synthwright.core.expression.values import (
    MILLISECONDS_PER_DAY,
    ExpressionError,
    Value,
    ValueType,
    build_column_value,
    select_coarsest,
    unify_types,
)
from synthwright.core.string_array import DictionaryArray, format_number, parse_plain_numbers
from synthwright.core.table import Table

_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
}
# Of the difference, and the rounding error that it may hold: 0.1 + 0.2 equals 0.3.
_COMPARISONS: dict[str, Callable[[Floats, Floats], Mask]] = {
    "==": lambda difference, tolerance: np.abs(difference) <= tolerance,
    "!=": lambda difference, tolerance: np.abs(difference) > tolerance,
    "<": lambda difference, tolerance: difference < -tolerance,
    "<=": lambda difference, tolerance: difference <= tolerance,
    ">": lambda difference, tolerance: difference > tolerance,
    ">=": lambda difference, tolerance: difference >= -tolerance,
}


def evaluate_tree(node: Node, table: Table, is_asserted: bool = False) -> Value:
    """The value of `node` in each row of `table`, with floating-point warnings suppressed.

    `is_asserted` says that `node` is a rule, in which a date precedes the later times of its day.
    """
    with np.errstate(all="ignore"):
        return _evaluate_node(node, table, is_asserted)


def _match_missing_code(column: Column, node: Node) -> str | None:
    """The column's missing code that a constant spells, if it spells one."""
    if not isinstance(node, Constant) or not isinstance(node.value, str | float):
        return None
    literal = node.value if isinstance(node.value, str) else format_number(node.value)
    return literal if literal in column.missing_codes else None


def _evaluate_node(node: Node, table: Table, is_asserted: bool = False) -> Value:
    if isinstance(node, Name):
        column, values = table.get_column(node.name), table.frame[node.name]
        if column.marks:
            values = pd.Series(get_numbers_with_limits(table, node.name))
        return build_column_value(column, values)
    if isinstance(node, Constant):
        return Value.from_constant(node.value)
    match node:
        case Call("in", (subject, *members)):
            return _evaluate_membership(subject, members, table)
        case Call("==" | "!=", (subject, Constant() as member) | (Constant() as member, subject)):
            is_member = _evaluate_membership(subject, [member], table)
            return (
                is_member if node.operator == "==" else Value(ValueType.TRUTH, 1 - is_member.data)
            )
        case Call("is_blank", (Name(name),)):
            return Value.from_truth(
                _evaluate_node(Name(name), table).blank & ~_has_code(table, name, None)
            )
        case Call("and" | "or", parts):
            # One part at a time, since a chain of comparisons has very many.
            truths = (_evaluate_node(part, table, is_asserted).to_truth() for part in parts)
            joined = (
                _reduce_or(truths)
                if node.operator == "or"
                else 1 - _reduce_or(1 - t for t in truths)
            )
            return Value(ValueType.TRUTH, joined)
        case Call("implies", (condition, demand)):
            values = [_evaluate_node(condition, table), _evaluate_node(demand, table, is_asserted)]
            return _apply_operator("implies", values)
    values = [_evaluate_node(operand, table) for operand in node.operands]
    if is_asserted and node.operator in ("<", ">"):
        values = [replace(value, resolution=Resolution.MICROSECOND) for value in values]
    return _apply_operator(node.operator, values)


def _apply_operator(operator: str, values: Sequence[Value]) -> Value:
    if operator in _ARITHMETIC:
        return _apply_arithmetic(operator, *values)
    if operator in _COMPARISONS:
        return _compare_values(operator, *values)
    match operator:
        case "is_missing" | "is_blank":
            return Value.from_truth(values[0].blank)
        case "not":
            return Value(ValueType.TRUTH, 1 - values[0].to_truth())
        case "implies":
            return Value(
                ValueType.TRUTH, _reduce_or([1 - values[0].to_truth(), values[1].to_truth()])
            )
        case "if":
            test, (then, otherwise) = values[0].to_truth(), unify_types(*values[1:])
            data = np.where(test == 1, then.data, np.where(test == 0, otherwise.data, np.nan))
            return Value(then.type, data, then.levels)
    return FUNCTIONS[operator].apply(*values)


def _reduce_or(truths: Iterable[Floats]) -> Floats:
    """True if one is true, and otherwise unknown if one is unknown."""
    return reduce(lambda a, b: np.where(np.fmax(a, b) == 1, 1.0, np.maximum(a, b)), truths)


def _apply_arithmetic(operator: str, left: Value, right: Value) -> Value:
    apply = _ARITHMETIC[operator]
    if ValueType.DATE not in (left.type, right.type):
        a, b = left.to_numbers(), right.to_numbers()
        # Left to NumPy, a blank to the power of zero would be one.
        return build_number_value(apply(a, b) + 0 * a + 0 * b if operator == "**" else apply(a, b))
    if operator == "-" and right.type is not ValueType.NUMBER:
        milliseconds = np.rint((left.to_days() - right.to_days()) * MILLISECONDS_PER_DAY)
        return build_number_value(milliseconds / MILLISECONDS_PER_DAY)
    if operator in ("+", "-") and right.type is ValueType.NUMBER:
        return _shift_date(left, apply(0, right.data))
    if operator == "+" and left.type is ValueType.NUMBER:
        return _shift_date(right, left.data)
    raise ExpressionError("dates allow only a difference, or adding and subtracting days.")


def _shift_date(date: Value, days: Floats) -> Value:
    """Add `days` to `date`. A date without a time of day stays one if `days` are whole."""
    shifted = Value.from_days(date.data + days)
    if date.resolution is Resolution.MICROSECOND or (days % 1 > 0).any():
        return shifted
    return replace(shifted, resolution=Resolution.DAY)


def _compare_values(operator: str, left: Value, right: Value) -> Value:
    left, right = parse_time_literal(left, right), parse_time_literal(right, left)
    types = {left.type, right.type}
    if ValueType.DATE in types:
        resolution = select_coarsest(left.resolution, right.resolution)
        a, b = left.truncate_days(resolution), right.truncate_days(resolution)
    elif types != {ValueType.TEXT}:
        a, b = left.to_numbers(), right.to_numbers()
    elif operator in ("==", "!="):
        a, b = (value.data for value in unify_types(left, right))
    else:
        a, b = _rank_levels(left, right)
    # Under one, so that long identifiers next to each other stay apart.
    tolerance = np.minimum(1e-9 + 1e-14 * np.abs(b), 0.5)
    difference = a - b
    return Value.from_truth(_COMPARISONS[operator](difference, tolerance), np.isnan(difference))


def _rank_levels(left: Value, right: Value) -> tuple[Floats, Floats]:
    ordered = [v.column for v in (left, right) if v.column and v.column.ordered and v.column.levels]
    if not ordered:
        try:
            return left.to_numbers(), right.to_numbers()
        except ExpressionError:
            raise ExpressionError(
                "categories have no order unless their column has `levels` and `ordered: true`."
            ) from None
    ordered_column = max(ordered, key=lambda column: len(column.levels or ()))
    rank = {level: float(position) for position, level in enumerate(ordered_column.levels or ())}

    def compute_ranks(value: Value) -> Floats:
        levels = value.levels.to_pylist()
        declared_levels = levels if value.column is None else value.column.levels or ()
        if not set(declared_levels) <= set(rank):
            raise ExpressionError(
                f"it compares {ordered_column.name} with text that is none of its `levels`."
            )
        return value.to_text().broadcast_to_rows(
            np.array([rank.get(level, np.nan) for level in levels]), np.nan
        )

    return compute_ranks(left), compute_ranks(right)


def _evaluate_membership(subject: Node, members: Sequence[Node], table: Table) -> Value:
    """Naming one of a column's missing codes asks for that code. The answer is never unknown."""
    value = _evaluate_node(subject, table)
    column = value.column if isinstance(subject, Name) else None
    codes = [_match_missing_code(column, member) if column else None for member in members]
    constants = [
        m.value for m, c in zip(members, codes, strict=True) if isinstance(m, Constant) and not c
    ]
    is_member = _is_one_of(value, constants)
    if column is None or not any(codes):
        return Value.from_truth(is_member, value.blank)
    return Value.from_truth(
        is_member | _has_code(table, column.name, [code for code in codes if code])
    )


def _is_one_of(value: Value, constants: Sequence[float | str | bool | None]) -> Mask:
    if value.type is not ValueType.TEXT:
        tests = (_compare_values("==", value, Value.from_constant(c)).data == 1 for c in constants)
        return reduce(np.logical_or, tests, np.zeros(len(value.data), bool))
    text = value.to_text()
    strings = [c for c in constants if isinstance(c, str)]
    for truth in (c for c in constants if isinstance(c, bool)):
        strings += [str(truth), str(truth).lower(), str(truth).upper()]
    is_selected = text.isin(strings)
    if numbers := [c for c in constants if isinstance(c, float)]:
        is_selected = is_selected | np.isin(parse_plain_numbers(text.levels), numbers)
    return text.broadcast_to_rows(is_selected, False)


def _has_code(table: Table, name: str, codes: Sequence[str] | None) -> Mask:
    column = table.get_column(name)
    categorical = (
        table.frame[name].array if column.kind is ColumnType.CATEGORY else table.missing.get(name)
    )
    if categorical is None:
        return np.zeros(len(table), bool)
    text = DictionaryArray.from_categorical(categorical)
    return text.broadcast_to_rows(
        text.isin(column.missing_codes if codes is None else codes), False
    )

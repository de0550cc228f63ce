"""Constraints that the study declares as expressions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression
from synthwright.core.expression.syntax import Call, walk_tree
from synthwright.core.table import Table
from synthwright.synthesis.constraints.base import Constraint, ConstraintBoundary
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.methods.targets import get_numbers, get_numeric_encoder
from synthwright.synthesis.sequential.row_batch import RowBatch

COMPARISON_OPERATORS = ("==", "!=", "<", "<=", ">", ">=")
_SECANT_STEPS = 4


class BoundExpression:
    """An expression bound to the column metadata of `table`, for evaluation on row batches.

    A batch lacks the rare levels and missing codes, which the expression may still reference.
    """

    def __init__(self, expression: Expression, table: Table) -> None:
        self.expression = expression
        self._column_metadata = tuple(table.get_column(name) for name in expression.columns)

    def build_input_table(self, batch: RowBatch) -> Table:
        return replace(batch.to_table(self.expression.columns), columns=self._column_metadata)


class ExpressionConstraint(BoundExpression, Constraint):
    """A constraint that is satisfied unless its expression is false."""

    def __init__(self, expression: Expression, table: Table, *, is_hard: bool = True) -> None:
        super().__init__(expression, table)
        self.text, self.columns, self.is_hard = expression.text, expression.columns, is_hard
        self._differences = list_differences(expression)

    def is_satisfied(self, batch: RowBatch) -> Mask:
        return self.expression.evaluate_constraint(self.build_input_table(batch))

    def compute_boundaries(self, column: str, batch: RowBatch) -> list[ConstraintBoundary]:
        boundaries = []
        for difference, is_equation in self._differences:
            if column in difference.columns:
                # The operands are strings, which cannot be subtracted.
                with suppress(StudyError):
                    boundaries.append(
                        ConstraintBoundary(self._find_root(difference, column, batch), is_equation)
                    )
        return boundaries

    def _find_root(self, difference: Expression, column: str, batch: RowBatch) -> Floats:
        encoder = get_numeric_encoder(batch.encoded[column])
        numeric_codes = np.full(batch.row_count, encoder.unordered_count)

        def evaluate_difference(numbers: Floats) -> Floats:
            return difference.evaluate_numbers(
                self.build_input_table(
                    batch.with_column(column, EncodedColumn(encoder, numeric_codes, numbers))
                )
            )

        start = np.nan_to_num(get_numbers(batch.encoded[column]), nan=encoder.safe_range[0])
        return find_root(evaluate_difference, start)


class StrictConstraint(ExpressionConstraint):
    """A constraint whose expression must be true: an unknown result is a violation."""

    def is_satisfied(self, batch: RowBatch) -> Mask:
        return self.expression.evaluate_filter(self.build_input_table(batch))


def list_differences(expression: Expression) -> list[tuple[Expression, bool]]:
    """For each comparison in `expression`, left minus right, and whether it is an equation."""
    return [
        (expression.get_subexpression(Call("-", node.operands)), node.operator == "==")
        for node in walk_tree(expression.tree)
        if isinstance(node, Call) and node.operator in COMPARISON_OPERATORS
    ]


def find_root(evaluate: Callable[[Floats], Floats], start: Floats) -> Floats:
    """Solve `evaluate` = 0 in each row by the secant method, from `start`. NaN if it is flat.

    The first step is exact if `evaluate` is linear.
    """
    previous, current = start, start + np.ceil(np.abs(start) / 1000 + 1)
    previous_value = evaluate(previous)
    for iteration in range(_SECANT_STEPS):
        current_value = evaluate(current)
        with np.errstate(all="ignore"):
            update = current_value * (current - previous) / (previous_value - current_value)
        previous, previous_value = current, current_value
        current = current + np.where(np.isfinite(update), update, 0 if iteration else np.nan)
    return current


def split_conjuncts(constraint: Expression) -> list[Expression]:
    """Split `constraint` into conjuncts, so that each is enforced once its columns are sampled."""
    match constraint.tree:
        case Call("and", parts):
            return [
                clause
                for part in parts
                for clause in split_conjuncts(constraint.get_subexpression(part))
            ]
        case Call("implies", (condition, demand)):
            consequents = split_conjuncts(constraint.get_subexpression(demand))
            return [
                constraint.get_subexpression(Call("implies", (condition, conjunct.tree)))
                for conjunct in consequents
            ]
    return [constraint]

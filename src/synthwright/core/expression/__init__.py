"""A small language for rules, filters and derived columns. It cannot run Python.

A condition is true, false or, where it rests on a blank, unknown. A rule holds unless it is
false; a filter selects a row only if it is true.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import pandas as pd

from synthwright.core.arrays import Floats, Mask
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression.evaluation import evaluate_tree
from synthwright.core.expression.parsing import parse_tree, quote_name
from synthwright.core.expression.syntax import Name, Node, walk_tree
from synthwright.core.expression.values import ExpressionError, Value
from synthwright.core.table import Table

__all__ = ["Expression", "parse_expression", "quote_name"]


@dataclass(frozen=True)
class Expression:
    text: str
    tree: Node

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names that it mentions, in order."""
        return tuple(
            dict.fromkeys(node.name for node in walk_tree(self.tree) if isinstance(node, Name))
        )

    def get_subexpression(self, node: Node) -> Expression:
        """One node of the tree, as an expression whose errors quote the whole."""
        return Expression(self.text, node)

    def evaluate(self, table: Table) -> pd.Series:
        """Floats, dates or a categorical of strings, as in `Table.frame`; or nullable booleans."""
        return self._evaluate_value(table).to_series(len(table))

    def evaluate_numbers(self, table: Table) -> Floats:
        """Dates count days since 1970, true is 1 and false is 0. Blank or unknown is NaN."""
        return self._evaluate_value(table, "number").broadcast(len(table))

    def evaluate_constraint(self, table: Table) -> Mask:
        """The rows in which the condition is not false."""
        value = self._evaluate_value(table, "condition", is_asserted=True)
        return value.broadcast(len(table)) != 0  # type: ignore[no-any-return]

    def evaluate_filter(self, table: Table) -> Mask:
        """The rows in which the condition is true."""
        return self._evaluate_value(table, "condition").broadcast(len(table)) == 1  # type: ignore[no-any-return]

    def _evaluate_value(
        self, table: Table, expected_type: str | None = None, *, is_asserted: bool = False
    ) -> Value:
        try:
            for name in self.columns:
                if name not in table.names:
                    raise ExpressionError(
                        f"there is no column {name!r}.{format_suggestion(name, table.names)}"
                    )
            value = evaluate_tree(self.tree, table, is_asserted)
            if expected_type == "condition":
                value.to_truth()
            return value.to_numeric() if expected_type == "number" else value
        except ExpressionError as error:
            raise StudyError(f"In `{self.text}`: {error}") from None


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    """Parse `text`, or raise a `StudyError` that quotes it."""
    try:
        return Expression(text, parse_tree(text))
    except ExpressionError as error:
        raise StudyError(f"In `{text[:200]}`: {error}") from None

"""Order between two numbers or two dates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.expression.values import get_comparison_resolution, select_coarsest
from synthwright.core.jit import compile_kernel
from synthwright.core.spill import spill_array
from synthwright.core.table import Table
from synthwright.gold.relations.base import (
    MIN_EVIDENCE,
    Relation,
    RelationKind,
    compute_unit_weights,
    select_strongest_pairs,
)


@dataclass(frozen=True, eq=False)
class OrderRelation(Relation):
    """`lower` <= `upper`, or < if `is_strict`, in each row that has both.

    Two dates are compared at the resolution that these two columns state, which is the same.
    """

    lower: Column
    upper: Column
    is_strict: bool
    kind = RelationKind.ORDER

    @property
    def columns(self) -> tuple[str, ...]:
        return self.lower.name, self.upper.name

    @property
    def description(self) -> str:
        return f"{self.lower.name} {'<' if self.is_strict else '<='} {self.upper.name}"

    def find_violations(self, table: Table) -> Mask:
        return self.compare_values(table.frame[self.lower.name], table.frame[self.upper.name])

    def compare_values(
        self, lower_values: pd.Series | Floats, upper_values: pd.Series | Floats
    ) -> Mask:
        """Return a mask of the value pairs that violate the order."""
        lower, upper = self.lower.to_numbers(lower_values), self.upper.to_numbers(upper_values)
        return np.asarray(lower >= upper if self.is_strict else lower > upper)


def find_orders(table: Table) -> Iterator[OrderRelation]:
    """Yield the order relations of `table`, the best supported first."""
    weights = compute_unit_weights(table.units, len(table))
    shuffled_rows = np.random.default_rng(0).permutation(len(table))

    @cache
    def load_column(
        name: str, resolution: Resolution | None
    ) -> tuple[Column, Floats, float, float]:
        column = table.get_column(name)
        column = replace(column, resolution=resolution or column.resolution)
        numbers = spill_array(np.array(column.to_numbers(table.frame[name])))
        return column, numbers, np.fmin.reduce(numbers), np.fmax.reduce(numbers)

    relations, evidence = {}, {}
    for kind in (ColumnType.NUMBER, ColumnType.DATE):
        resolutions = {
            column.name: get_comparison_resolution(column)
            for column in table.columns
            if column.kind is kind
        }
        for pair in permutations(resolutions, 2):
            resolution = (
                select_coarsest(*map(resolutions.__getitem__, pair))
                if kind is ColumnType.DATE
                else None
            )
            lower, lower_numbers, _, lower_maximum = load_column(pair[0], resolution)
            upper, upper_numbers, upper_minimum, _ = load_column(pair[1], resolution)
            if lower_maximum >= upper_minimum:
                unit_count, is_strict = _compute_order_evidence(
                    lower_numbers, upper_numbers, weights, shuffled_rows
                )
                if unit_count >= MIN_EVIDENCE:
                    relations[pair] = OrderRelation(lower, upper, is_strict)
                    evidence[pair] = unit_count
    return (relations[pair] for pair in select_strongest_pairs(evidence))


@compile_kernel
def _compute_order_evidence(
    lower: Floats, upper: Floats, weights: Floats, shuffled_rows: Ints
) -> tuple[float, bool]:
    """Return the units that violate the order when rows are paired at random, and its strictness.

    The count is 0 if a row has `lower` > `upper`.
    """
    is_strict = True
    for row in range(len(lower)):
        if lower[row] > upper[row]:
            return 0.0, False
        is_strict &= lower[row] != upper[row]
    evidence, previous_upper = 0.0, np.nan
    for row in shuffled_rows:
        if not np.isnan(lower[row] - upper[row]):
            if lower[row] > previous_upper or (is_strict and lower[row] == previous_upper):
                evidence += weights[row]
            previous_upper = upper[row]
    return evidence, is_strict

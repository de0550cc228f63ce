"""The constraint interface of the sequential sampler."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from synthwright.core.arrays import Floats, Mask
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.sequential.row_batch import RowBatch


class ConstraintBoundary(NamedTuple):
    """For each row, the value at which a comparison changes its result; NaN if unknown."""

    numbers: Floats
    is_equation: bool


class Constraint(ABC):
    """A condition on `columns` within one row."""

    text: str
    columns: tuple[str, ...]
    # A soft constraint, inferred from the data, has lower priority than the study's.
    is_hard = True

    @abstractmethod
    def is_satisfied(self, batch: RowBatch) -> Mask: ...

    def find_violated_columns(self, batch: RowBatch) -> tuple[str, ...]:
        """Return the columns that take part in a violation in some row of `batch`."""
        return () if self.is_satisfied(batch).all() else self.columns

    def compute_boundaries(self, column: str, batch: RowBatch) -> list[ConstraintBoundary]:
        """Return one boundary of `column` in `batch` per numeric comparison that involves it."""
        return []


class SolvableConstraint(Constraint):
    """An equation, which leaves one value for any of its columns."""

    @abstractmethod
    def solve_column(self, column: str, batch: RowBatch) -> EncodedColumn:
        """Return the values of `column` that the other columns of `batch` imply."""

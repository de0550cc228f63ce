"""What a study declares public about its columns. Nothing in it is learned from a row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.column import Column, ColumnType
from synthwright.core.table import Table


@dataclass(frozen=True)
class Domain:
    """The released columns, in the study's order, and the rules that every row satisfies.

    A column's `levels`, `minimum`, `maximum` and `decimals` are None unless the study sets them.
    """

    columns: tuple[Column, ...]
    rules: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def get_column(self, name: str) -> Column:
        return self.columns[self.names.index(name)]

    def create_empty_table(self) -> Table:
        """A table of no rows, whose categories are the declared levels and missing codes."""
        arrays = {
            column.name: pd.Categorical([], pd.Index(list_categories(column), dtype="str"))
            if column.kind is ColumnType.CATEGORY
            else column.from_numbers(np.empty(0))
            for column in self.columns
        }
        return Table(self.columns, pd.DataFrame(arrays))


def list_categories(column: Column) -> list[str]:
    """The declared values of the category `column`: its levels, then its other missing codes.

    Without `levels`, they are the values that the study labels or calls public.
    """
    levels = (*column.value_labels, *column.public) if column.levels is None else column.levels
    return list(dict.fromkeys((*levels, *column.missing_codes)))

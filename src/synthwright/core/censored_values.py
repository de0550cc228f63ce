"""The numbers that stand for censoring marks in expressions and analyses."""

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.table import Table

CENSORED_LABEL = "Censored value"
"""The codebook's label of a mark, which tells it from a missing code."""


def get_numbers_with_limits(table: Table, name: str) -> Floats:
    """The numbers of column `name`, with each mark's limit in its rows.

    An exclusive limit is moved just past the tolerance of comparisons, so `<0.05` is below 0.05.
    """
    numbers, marks = table.get_numbers(name), table.get_column(name).marks
    if not marks or name not in table.missing:
        return numbers
    limits = {
        mark.text: mark.limit
        + mark.sign * (not mark.is_inclusive) * (2e-9 + 1e-13 * abs(mark.limit))
        for mark in marks
        if mark.limit is not None
    }
    codes = table.missing[name]
    row_limits = np.array([*(limits.get(code, np.nan) for code in codes.categories), np.nan])
    return np.where(np.isnan(numbers), row_limits[codes.codes], numbers)

"""The encoded column, and the interface of the categorical and numeric encoders."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column

CODE_DTYPE = np.uint16
BLANK = 0


@dataclass(frozen=True, repr=False, eq=False)
class EncodedColumn:
    """A confidential or synthetic column, encoded by an `encoder` fitted to the training rows."""

    encoder: ColumnEncoder
    codes: Ints
    numbers: Floats | None = None  # For numbers and dates; NaN where missing.

    def take(self, row_indices: Ints | slice) -> EncodedColumn:
        numbers = None if self.numbers is None else self.numbers[row_indices]
        return EncodedColumn(self.encoder, self.codes[row_indices], numbers)


class ColumnEncoder(ABC):
    """Maps a column's values to codes from 0, which is blank, to `size` - 1.

    The first `unordered_count` codes are categories or missing codes; the rest are ascending bins.
    Confidential: an encoder contains the training column.
    """

    column: Column  # Releasable metadata, without the labels of rare values.
    size: int
    unordered_count: int
    training: EncodedColumn
    rare_code: int | None = None  # The code of all rare categories, which is never sampled.
    warning: str | None = None

    def restrict_donors(self, rows: slice) -> Self:
        """An encoder with the same codes and rare values, whose training rows are only `rows`."""
        encoder = copy(self)
        encoder.training = replace(self.training.take(rows), encoder=encoder)
        return encoder

    @abstractmethod
    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        """Return the values of the training rows `row_indices`, with rare numbers replaced."""

    @abstractmethod
    def decode(self, encoded: EncodedColumn) -> tuple[pd.Series, pd.Categorical | None]:
        """Return the values of `encoded`, and its missing codes if the column has any."""

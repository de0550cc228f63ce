"""Generated key values, which have the format of the confidential ones and equal none of them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.table import Table

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_MAX_KEY_COUNT = 10**10
_MAX_NUMERIC_START = 10**15  # A float holds the integers up to 2**53.


@dataclass(frozen=True)
class KeyFormat:
    """Consecutive numbers after `start`, padded to `width` between `prefix` and `suffix`."""

    start: int = 0
    prefix: str = ""
    suffix: str = ""
    width: int = 0
    restarts: bool = False  # The count restarts within each parent, as a visit number does.

    def build_column(self, name: str, indices: Ints) -> Table:
        """The column `name`, whose rows hold the keys with the zero-based `indices`."""
        if not (self.prefix or self.suffix or self.width or self.start > _MAX_NUMERIC_START):
            column = Column(name, ColumnType.NUMBER, decimals=0)
            return Table((column,), pd.DataFrame({name: indices + (self.start + 1.0)}))
        numbers = range(self.start + 1, self.start + int(indices.max(initial=-1)) + 2)
        labels = [f"{self.prefix}{number:0{self.width}d}{self.suffix}" for number in numbers]
        values = pd.Categorical.from_codes(indices, pd.Index(labels, dtype="str"))
        return Table((Column(name, ColumnType.CATEGORY),), pd.DataFrame({name: values}))


def infer_key_format(labels: pd.Index) -> KeyFormat:
    """The format of most of `labels`, the distinct real keys, starting at a round number.

    A prefix or suffix is copied only if most labels, and at least `MIN_UNITS`, have it.
    """
    if labels.str.fullmatch(_UUID).mean() > 0.5:
        return KeyFormat(prefix="00000000-0000-4000-8000-", width=12)
    parts = labels.str.extract(r"^(?P<prefix>.*?)(?P<digits>[0-9]+)(?P<suffix>[^0-9]*)$").dropna()
    counts = parts.value_counts(["prefix", "suffix"])
    prefix, suffix = "" if labels.str.isdigit().all() else "S", ""
    if len(counts) and counts.iloc[0] >= max(MIN_UNITS, len(labels) / 2):
        prefix, suffix = counts.index[0]
    digits = parts["digits"][(parts["prefix"] == prefix) & (parts["suffix"] == suffix)]
    numbers = list(map(int, digits)) or [0]
    is_padded = any(re.match("0.", each) for each in digits)
    width = int(np.median(digits.str.len())) if is_padded else 0
    start = 0 if min(numbers) > _MAX_KEY_COUNT else _round_up(max(numbers))
    return KeyFormat(start, prefix, suffix, width)


def _round_up(number: int) -> int:
    """The least of 10, 20, 50, 100 and so on that is at least `number`."""
    power: int = 10 ** max(len(str(number)) - 1, 1)
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= number)

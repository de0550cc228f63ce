"""The output of every reader: cells as the file stores them, before type inference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.spill import spill_array
from synthwright.core.string_array import DictionaryArray
from synthwright.core.time_format import TimeFormat

Cells = DictionaryArray | NDArray[np.float64] | NDArray[np.datetime64]


@dataclass(frozen=True, repr=False, eq=False)
class RawColumn:
    name: str
    cells: Cells
    untyped: bool = False  # Text that may represent numbers, as in any CSV column.
    tags: DictionaryArray | None = None  # Tagged missing values, such as Stata's .a.
    label: str | None = None
    value_labels: Mapping[str, str] = field(default_factory=dict)
    missing_codes: tuple[str, ...] = ()
    missing_ranges: tuple[tuple[float, float], ...] = ()
    is_category: bool = False  # The source stores it as a category, with a level order.
    ordered: bool = False
    date_format: str | None = None
    time_format: TimeFormat = field(default_factory=TimeFormat)
    evidence: Mapping[str, str] = field(default_factory=dict)  # Conventions that its text proves.
    has_rounded_integers: bool = False  # The format stored integers past 2**53 as floats.
    # For floats of under eight bytes: what each number is read as, once it is stored.
    round_to_storage: Callable[[Floats], Floats] | None = None

    def spill_cells(self, store: Callable[[Any], Any] = spill_array) -> RawColumn:
        """With the cells and the tags spilled by `store`."""
        cells = self.cells
        return replace(
            self,
            cells=cells.spill_arrays(store) if isinstance(cells, DictionaryArray) else store(cells),
            tags=None if self.tags is None else self.tags.spill_arrays(store),
        )


@dataclass(frozen=True, repr=False, eq=False)
class RawTable:
    columns: Sequence[RawColumn]
    warnings: tuple[str, ...] = ()
    decimal: str | None = "."  # The decimal mark if no column shows it, or None if unknown.
    encoding: str | None = None  # Set if the file does not record its own.

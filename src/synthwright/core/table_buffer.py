"""Assembles a large table from its parts, with one part in memory at a time."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from synthwright.core.spill import allocate_array
from synthwright.core.table import Table


class TableBuffer:
    """Spilled columns of `row_count` rows. All parts have the same categories, and no units."""

    def __init__(self, row_count: int) -> None:
        self._row_count, self._filled_count = row_count, 0
        self._template: Table | None = None
        self._arrays: list[NDArray[Any]] = []

    def append_rows(self, part: Table) -> None:
        """Copy the rows of `part` after those of the earlier parts."""
        sources = [np.asarray(getattr(values, "codes", values)) for values in _list_arrays(part)]
        if self._template is None:
            self._template = part.take(slice(0))
            self._arrays = [allocate_array(self._row_count, source.dtype) for source in sources]
        start, self._filled_count = self._filled_count, self._filled_count + len(part)
        for array, source in zip(self._arrays, sources, strict=True):
            array[start : self._filled_count] = source

    def to_table(self) -> Table:
        """The table of all parts, which must have filled the buffer."""
        template = self._template
        assert template is not None and self._filled_count == self._row_count
        arrays = (
            pd.Categorical.from_codes(array, dtype=empty.dtype, validate=False)
            if isinstance(empty, pd.Categorical)
            else array
            for array, empty in zip(self._arrays, _list_arrays(template), strict=True)
        )
        frame = pd.DataFrame({name: next(arrays) for name in template.names}, copy=False)
        return Table(template.columns, frame, {name: next(arrays) for name in template.missing})


def _list_arrays(table: Table) -> list[Any]:
    return [*(table.frame[name].array for name in table.names), *table.missing.values()]

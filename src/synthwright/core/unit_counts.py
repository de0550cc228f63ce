"""Counts of distinct privacy units. `units` has each row's unit id; None means one row each."""

import weakref

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.row_hashes import flag_repeats
from synthwright.core.spill import spill_array
from synthwright.core.table import Table

MAX_HASHED_ROWS = 2**20
"""Beyond this, the rows that share their unit are cached."""

_shared_rows_by_array_id: dict[int, Ints] = {}


def find_shared_rows(units: Ints) -> Ints:
    """The ascending indices of the rows whose unit has another row.

    The result for a large array is cached, so `units` must not be modified afterwards.
    """
    if _is_compact(units):
        return np.flatnonzero((np.bincount(units.astype(np.intp, copy=False)) > 1).take(units))
    if len(units) <= MAX_HASHED_ROWS:
        return np.flatnonzero(flag_repeats(units))
    if (rows := _shared_rows_by_array_id.get(id(units))) is None:
        rows = _shared_rows_by_array_id[id(units)] = spill_array(
            np.flatnonzero(flag_repeats(units))
        )
        weakref.finalize(units, _shared_rows_by_array_id.pop, id(units), None)
    return rows


def simplify_units(units: Ints | None) -> Ints | None:
    """The partition of rows that `units` has, in a form that is faster to count.

    That is None if each unit has one row. Otherwise the ids of a small table are renumbered from 0.
    """
    if units is None or len(units) > MAX_HASHED_ROWS:
        return units if units is not None and len(find_shared_rows(units)) else None
    numbers, ids = pd.factorize(units)
    return None if len(ids) == len(units) else np.asarray(numbers)


def _is_compact(units: Ints) -> bool:
    """Whether `units` are few and small enough to index an array."""
    max_id = min(16 * len(units), MAX_HASHED_ROWS)
    return 0 < len(units) <= MAX_HASHED_ROWS and bool(units.min() >= 0 and units.max() < max_id)


def count_units(units: Ints | None, row_selection: Ints | Mask) -> int:
    """The number of distinct units in `row_selection`, which is indices or a mask."""
    if row_selection.dtype != np.bool_:
        return len(row_selection) if units is None else _count_distinct(units[row_selection])
    if units is None:
        return int(np.count_nonzero(row_selection))
    if len(units) <= MAX_HASHED_ROWS:
        return _count_distinct(units[row_selection])
    rows = find_shared_rows(units)
    shared_units = units[rows[row_selection[rows]]]
    return int(np.count_nonzero(row_selection)) - len(shared_units) + _count_distinct(shared_units)


def _count_distinct(values: Ints) -> int:
    if _is_compact(values):
        is_present = np.zeros(int(values.max()) + 1, np.bool_)
        is_present[values] = True
        return int(np.count_nonzero(is_present))
    return int(np.count_nonzero(np.diff(np.sort(values)))) + (len(values) > 0)


def count_table_units(table: Table) -> int:
    """The number of distinct units in `table`."""
    return count_units(table.units, np.ones(len(table), np.bool_))


def count_units_per_code(codes: Ints, code_count: int, units: Ints | None) -> Ints:
    """The number of distinct units that hold each code in `range(code_count)`."""
    counts = np.bincount(codes, minlength=code_count)
    if units is not None:
        rows = find_shared_rows(units)
        shared_codes = codes[rows]
        pairs = pd.unique(pd.factorize(units[rows])[0] * code_count + shared_codes)
        counts -= np.bincount(shared_codes, minlength=code_count)
        counts += np.bincount(pairs % code_count, minlength=code_count)
    return counts


def count_units_per_level(table: Table, column_name: str) -> pd.Series:
    """The number of distinct units that hold each category, indexed by category."""
    values = table.frame[column_name].array
    codes = values.codes.astype(np.int64) + 1  # Code 0 is the blank.
    counts = count_units_per_code(codes, len(values.categories) + 1, table.units)
    return pd.Series(counts[1:], index=values.categories)


def find_unit_extremes(
    values: Floats | Ints, units: Ints | None, rank: int = MIN_UNITS
) -> tuple[float, float]:
    """The `rank`-th smallest of the units' minima and the `rank`-th largest of their maxima.

    Fewer than `rank` units lie beyond either. `values` must have no NaN and at least `rank` units.
    """
    minima = maxima = values
    if units is not None:
        rows = find_shared_rows(units)
        by_unit, others = pd.Series(values[rows]).groupby(units[rows]), np.delete(values, rows)
        minima, maxima = (np.append(each, others) for each in (by_unit.min(), by_unit.max()))
    low, high = np.partition(minima, rank - 1)[rank - 1], np.partition(maxima, -rank)[-rank]
    return float(low), float(high)

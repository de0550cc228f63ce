"""What becomes of a category's rare levels: each is generalized, pooled or redrawn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.code_hierarchy import assign_parents, list_ancestors
from synthwright.core.column import MIN_UNITS, Column
from synthwright.core.multi_select import split_options
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units, count_units_per_code

POOLED_LABEL = "(rare)"
POOLED_NUMBER = "-9999"  # Keeps a column of numeric codes numeric.
MAX_REDRAWN_FRACTION = 0.05  # Of all rows. Redrawing more would inflate the common levels.
_MAX_REDRAWN_NUMBER_FRACTION = 0.1  # Higher, since `POOLED_NUMBER` can pass for a real code.
_MIN_POOLED_ROWS = 50


@dataclass(frozen=True)
class RareShares:
    """The fractions of a column's rows, blank ones included, that lose their own level."""

    generalized: float = 0.0  # Replaced by a parent code.
    pooled: float = 0.0
    redrawn: float = 0.0


@dataclass(frozen=True, repr=False, eq=False)
class RareLevelTreatment:
    values: pd.Categorical  # With parents in place of the rare codes that have one.
    pooled_label: str | None  # The level for those that are still rare; None redraws them.
    shares: RareShares


def treat_rare_levels(
    column: Column, values: pd.Categorical, unit_ids: Ints | None
) -> RareLevelTreatment:
    """Generalize the rare codes of `values` if `column` has a hierarchy; pool or redraw the rest.

    A column of declared levels is pooled only if the study says so.
    """
    is_rare = flag_rare_levels(column, values, unit_ids)
    if not is_rare.any():
        return RareLevelTreatment(values, column.pool_rare_as, RareShares())
    rare_count = remaining_count = _count_rows(values, is_rare)
    if column.has_hierarchy:
        values = _generalize_codes(column, values, is_rare, unit_ids)
        is_rare = flag_rare_levels(column, values, unit_ids)
        remaining_count = _count_rows(values, is_rare)
    label = column.pool_rare_as
    has_common_level = remaining_count < np.count_nonzero(values.codes >= 0)
    max_fraction = _MAX_REDRAWN_NUMBER_FRACTION if column.stored_as_number else MAX_REDRAWN_FRACTION
    is_many = remaining_count >= max(max_fraction * len(values), _MIN_POOLED_ROWS)
    if label is None and is_many and has_common_level and not column.levels:
        label = POOLED_NUMBER if column.stored_as_number else POOLED_LABEL
    is_pooled = label is not None and (
        label in values.categories[~is_rare]
        or count_units(unit_ids, np.append(is_rare, False)[values.codes]) >= MIN_UNITS
    )
    shares = RareShares(
        (rare_count - remaining_count) / len(values),
        remaining_count * is_pooled / len(values),
        remaining_count * (not is_pooled) / len(values),
    )
    return RareLevelTreatment(values, label, shares)


def measure_rare_shares(table: Table, name: str) -> RareShares:
    """The fractions of the category `name` that synthesis would generalize, pool and redraw.

    In a multi-select column, a row counts as pooled if one of its options is rare.
    """
    column, values = table.get_column(name), table.frame[name].array
    if column.separator is None:
        return treat_rare_levels(column, values, table.units).shares
    level_indices, options = list_level_parts(column, values.categories)
    is_rare = count_units_per_part(values, level_indices, options, table.units) < MIN_UNITS
    rare_options = is_rare.index[is_rare].difference(column.public)
    has_rare_option = np.isin(
        np.arange(len(values.categories)), level_indices[options.isin(rare_options)]
    )
    return RareShares(pooled=_count_rows(values, has_rare_option) / max(len(values), 1))


def flag_rare_levels(column: Column, values: pd.Categorical, unit_ids: Ints | None) -> Mask:
    """For each level of `values`, whether it is used, by too few units, and is not public."""
    labels = values.categories
    counts = count_units_per_code(values.codes.astype(np.int64) + 1, len(labels) + 1, unit_ids)[1:]
    is_below_cutoff = (counts < MIN_UNITS) | labels.isin(column.withheld_levels)
    return np.asarray((counts > 0) & is_below_cutoff & ~labels.isin(column.public))


def list_level_parts(column: Column, levels: pd.Index) -> tuple[Ints, pd.Index]:
    """The labels that a unit holds by holding each of `levels`, each with its index in `levels`.

    They are the options of a multi-select answer, a code and its ancestors, or else the level.
    """
    if column.separator is not None:
        parts = [split_options(level, column) for level in levels]
    elif column.has_hierarchy:
        parts = [[level, *list_ancestors(level)] for level in levels]
    else:
        return np.arange(len(levels)), levels
    level_indices = np.repeat(np.arange(len(levels)), [len(labels) for labels in parts])
    return level_indices, pd.Index([label for labels in parts for label in labels], dtype="str")


def count_units_per_part(
    values: pd.Categorical, level_indices: Ints, parts: pd.Index, unit_ids: Ints | None
) -> pd.Series:
    """The number of distinct units that hold each of `parts`, as `list_level_parts` returns them.

    Counts are exact below `MIN_UNITS`, and lower bounds from there on.
    """
    units = np.arange(len(values)) if unit_ids is None else unit_ids
    holders = pd.DataFrame({"level": values.codes.astype(np.int64), "unit": units})
    holders = holders.drop_duplicates().groupby("level").head(MIN_UNITS)
    pairs = holders.merge(pd.DataFrame({"level": level_indices, "part": parts}))
    return pairs.groupby("part")["unit"].nunique()


def _count_rows(values: pd.Categorical, is_selected: Mask) -> int:
    return int(np.count_nonzero(np.append(is_selected, False)[values.codes]))


def _generalize_codes(
    column: Column, values: pd.Categorical, is_rare: Mask, unit_ids: Ints | None
) -> pd.Categorical:
    is_used = np.bincount(values.codes.astype(np.int64) + 1, minlength=len(is_rare) + 1)[1:] > 0
    is_code = is_used & ~values.categories.isin(column.missing_codes)
    codes = values.categories[is_code].tolist()
    level_indices = np.append(np.where(is_code, np.cumsum(is_code) - 1, -1), -1)[values.codes]
    parents = assign_parents(codes, is_rare[is_code], level_indices, unit_ids)
    labels = to_string_array([parents.get(level, level) for level in values.categories])
    return DictionaryArray.from_categorical(values).rename_levels(labels).to_categorical()

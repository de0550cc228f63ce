"""Maps each row into the public domain, and caps each unit's rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.domain import Domain, list_categories
from synthwright.core.expression import parse_expression
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.gold.private.steps import BLANK_UNIT
from synthwright.gold.unit_hashes import deduplicate_hashes
from synthwright.io.declared_parsing import CellFormat, parse_declared_cells
from synthwright.io.raw import RawColumn


@dataclass(frozen=True, repr=False, eq=False)
class ConformedTable:
    """A table in the domain, and confidential counts of what was changed to get it there."""

    table: Table
    blanked_counts: dict[str, int]  # Cells of another type or an undeclared level, by column.
    clamped_counts: dict[str, int]
    dropped_counts: dict[str, int]  # By cause. A row may have several.
    dropped_count: int
    capped_count: int


def conform_table(table: Table, domain: Domain, rows_per_unit: int) -> ConformedTable:
    """Give `table` the columns of `domain`, and keep up to `rows_per_unit` valid rows of a unit.

    What becomes of a row depends on its own unit's rows alone.
    """
    arrays, missing, blanked_counts, clamped_counts, violations = {}, {}, {}, {}, {}
    for column in domain.columns:
        name = column.name
        parsed = parse_declared_cells(_convert_to_raw(table, name), column, CellFormat())
        if isinstance(parsed.values, pd.Categorical):
            arrays[name] = _restrict_levels(parsed.values, column)
            blanked_counts[name] = int((arrays[name].isna() & ~parsed.values.isna()).sum())
        else:
            arrays[name], clamped_counts[name] = _clamp_values(parsed.values, column)
            blanked_counts[name] = int(parsed.is_invalid.sum())
        is_blank = pd.isna(arrays[name])
        if parsed.missing is not None:
            missing[name] = parsed.missing
            is_blank = is_blank & parsed.missing.isna()
        if column.required:
            violations[f"have no valid {name}, which is required"] = is_blank
    result = Table(domain.columns, pd.DataFrame(arrays, copy=False), missing, table.units)
    for rule in domain.rules:
        violations[f"break the rule `{rule}`"] = ~parse_expression(rule).evaluate_constraint(result)
    if table.units is not None:
        violations["have no id of their unit"] = table.units == BLANK_UNIT
    is_dropped = np.logical_or.reduce([np.zeros(len(table), bool), *violations.values()])
    valid = result.take(~is_dropped) if is_dropped.any() else result
    capped = valid if valid.units is None else valid.take(_flag_capped_rows(valid, rows_per_unit))
    return ConformedTable(
        capped,
        blanked_counts,
        clamped_counts,
        {cause: int(is_violating.sum()) for cause, is_violating in violations.items()},
        int(is_dropped.sum()),
        len(valid) - len(capped),
    )


def _convert_to_raw(table: Table, name: str) -> RawColumn:
    values, codes = table.frame[name], table.missing.get(name)
    if table.get_column(name).kind is ColumnType.CATEGORY:
        return RawColumn(name, DictionaryArray.from_categorical(values.array))
    tags = None if codes is None else DictionaryArray.from_categorical(codes)
    return RawColumn(name, values.to_numpy(), tags=tags)


def _restrict_levels(values: pd.Categorical, column: Column) -> pd.Categorical:
    if column.levels is None:
        return DictionaryArray.from_categorical(values).drop_unused_levels().to_categorical()
    return values.set_categories(pd.Index(list_categories(column), dtype="str"))


def _clamp_values(values: np.ndarray, column: Column) -> tuple[np.ndarray, int]:
    numbers = column.to_numbers(values)
    if column.decimals is not None:
        numbers = numbers.round(column.decimals) + 0.0
    minimum = max(column.minimum or 0, 0) if column.role is Role.WEIGHT else column.minimum
    clamped = np.clip(numbers, minimum, column.maximum)
    return column.from_numbers(clamped).to_numpy(), int((np.abs(clamped - numbers) > 0).sum())


def _flag_capped_rows(table: Table, rows_per_unit: int) -> Mask:
    """Flag up to `rows_per_unit` rows of each unit, by a hash of its id and the row's index in it.

    The first rows would over-represent heads of households and early waves.
    """
    assert table.units is not None
    priorities = pd.Series(pd.util.hash_array(deduplicate_hashes(table.units)) >> np.uint64(12))
    ranks = priorities.groupby(table.units, sort=False).rank(method="first")
    return np.asarray(ranks <= rows_per_unit)

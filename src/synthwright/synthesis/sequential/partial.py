"""Partial synthesis: selection of the rows to replace, and of their training rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import Role
from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units, count_units_per_code
from synthwright.schemas.plan import Plan
from synthwright.synthesis.constraints.expression import StrictConstraint
from synthwright.synthesis.encoding.base import EncodedColumn


@dataclass(frozen=True, repr=False, eq=False)
class RowSelection:
    """Rows that were selected by the same criterion, and are therefore modelled together."""

    row_indices: Ints
    # Equal to `row_indices`, or all rows if those have fewer than `min_stratum` units.
    training_rows: Ints
    constraints: tuple[StrictConstraint, ...] = ()


def select_replaced_rows(
    table: Table, columns: Mapping[str, EncodedColumn], plan: Plan
) -> list[RowSelection]:
    """Return the non-empty row selections of `plan.replace`; without it, one with all rows.

    Raises a `StudyError` if `plan.replace` selects no row of `table`.
    """
    all_rows = np.arange(len(table))
    if plan.replace is None:
        return [RowSelection(all_rows, all_rows)]

    def build_selection(is_selected: Mask, *constraints: StrictConstraint) -> RowSelection:
        unit_count = count_units(table.units, is_selected)
        return RowSelection(
            all_rows[is_selected],
            all_rows[is_selected] if unit_count >= plan.min_stratum else all_rows,
            constraints,
        )

    selections = []
    meets_condition = np.zeros(len(table), np.bool_)
    is_rare = np.zeros(len(table), np.bool_)
    if plan.replace.where:
        # Synthetic rows must meet the condition too, or the output would have too few that do.
        condition = StrictConstraint(parse_expression(plan.replace.where), table)
        meets_condition = condition.expression.evaluate_filter(table)
        selections.append(build_selection(meets_condition, condition))
    if plan.replace.keys_rarer_than:
        is_rare = count_units_per_key(table) < plan.replace.keys_rarer_than
    if not (meets_condition | is_rare).any():
        raise StudyError(
            "synthesis.replace: no row meets it, so the file would be the confidential one."
        )
    for name, encoded in columns.items():
        if name not in plan.keep:  # A rare category is released only in a column that is kept.
            is_rare |= encoded.codes == encoded.encoder.rare_code
    return [
        selection
        for selection in (*selections, build_selection(is_rare & ~meets_condition))
        if len(selection.row_indices)
    ]


def count_units_per_key(table: Table) -> Ints:
    """Return, for each row, the number of units with the same quasi-identifier values."""
    keys = table.select(table.get_names_with_role(Role.KEY))
    group_keys = [*(keys.frame[name] for name in keys.names), *keys.missing.values()]
    group_ids = keys.frame.groupby(group_keys, dropna=False, observed=True).ngroup().to_numpy()
    return np.asarray(
        count_units_per_code(group_ids, int(group_ids.max()) + 1, table.units)[group_ids]
    )

"""Values that end a history, such as a death: no record of the group follows one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Mask
from synthwright.core.grouping import NO_ROW, GroupIndex, concat_columns, take_with_prefix
from synthwright.core.table import Table
from synthwright.synthesis.relational.history import REMAINING_COLUMN

MAX_WAVE_COUNT = 100  # With more distinct times, they are not waves.
MAX_STATE_COUNT = 100  # Distinct values of a column that is searched.
# The number of records that would follow a terminal value, if it were independent of the end.
MIN_EXPECTED_SUCCESSORS = 10
OUTCOME_PREFIX = "outcome"  # The group's terminal value, or blank if it has none.
FINAL_PREFIX = "final"  # The same in the group's last record, and blank in its others.


@dataclass(frozen=True, repr=False, eq=False)
class TerminalStates:
    """The outcome is drawn with a group's first record, jointly with its length and covariates."""

    values: Mapping[str, Sequence[object]]  # By column.

    def find_terminal_rows(self, table: Table) -> Mask:
        masks = [table.frame[name].isin(values).to_numpy() for name, values in self.values.items()]
        return np.asarray(np.logical_or.reduce([np.zeros(len(table), np.bool_), *masks]))

    def add_outcomes(self, table: Table, groups: GroupIndex) -> Table:
        """Return `table` with each group's outcome in each terminal column."""
        last_rows, parts = (groups.starts + groups.sizes - 1)[groups.group_ids], [table]
        for name, values in self.values.items():
            is_terminal = table.frame[name].isin(values).to_numpy()[last_rows]
            rows = np.where(is_terminal, last_rows, NO_ROW)
            parts.append(take_with_prefix(table.select([name]), OUTCOME_PREFIX, rows))
        return concat_columns(parts)

    def add_final_values(self, context: Table) -> Table:
        """Return `context` with the terminal value that each record must have, or a blank."""
        if not self.values:
            return context
        is_last = context.get_numbers(REMAINING_COLUMN) == 1
        outcomes = context.select(f"{OUTCOME_PREFIX}.{name}" for name in self.values)
        rows = np.where(is_last, np.arange(len(context)), NO_ROW)
        return concat_columns([context, take_with_prefix(outcomes, FINAL_PREFIX, rows)])


def find_terminal_states(
    table: Table, groups: GroupIndex, names: Sequence[str], time_name: str
) -> TerminalStates:
    """Find the values of the columns `names` that no record follows, although some could.

    A value that occurs only in a panel's last wave, such as that year's label, is not terminal.
    """
    has_successor = groups.positions < groups.sizes[groups.group_ids] - 1
    waves, times = pd.factorize(table.get_numbers(time_name), use_na_sentinel=False)
    waves = waves if len(times) <= MAX_WAVE_COUNT else 0 * waves
    rates = (np.bincount(waves, has_successor) / np.bincount(waves))[waves]
    values = {}
    for name in names:
        codes, states = pd.factorize(table.frame[name])
        if len(states) <= MAX_STATE_COUNT:
            actual, expected = (
                np.bincount(codes + 1, weights, len(states) + 1)[1:]
                for weights in (has_successor, rates)
            )
            values[name] = list(states[(actual == 0) & (expected >= MIN_EXPECTED_SUCCESSORS)])
    return TerminalStates({name: states for name, states in values.items() if states})

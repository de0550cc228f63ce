"""The times of a group's later records, which are drawn as increments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.grouping import (
    GroupIndex,
    build_integer_table,
    concat_columns,
    replace_numbers,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.relations import Relation
from synthwright.schemas.plan import ColumnPlan, Plan
from synthwright.synthesis.encoding.base import ColumnEncoder
from synthwright.synthesis.encoding.dates import DayEncoder, TimestampEncoder
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.relational.conditional_model import (
    ConditionalModel,
    ConditionalModelFitter,
)
from synthwright.synthesis.relational.history import REMAINING_COLUMN, build_number_table

GAP_COLUMN = "unit.gap"
END_COLUMN = "unit.end"  # The time of the group's last record, if the times are irregular.
AT_END_COLUMN = "unit.at_end"  # 1 in each record at that time, if records may share a time.
MEAN_GAP_COLUMN = "unit.mean_gap"  # Over the records that the group has left.
# Times are irregular if their gaps have more distinct values and a higher coefficient of variation.
MAX_REGULAR_GAP_COUNT, MAX_REGULAR_VARIATION = 10, 0.5


@dataclass(frozen=True, repr=False, eq=False)
class TimeModel:
    """Samples each time as the previous one plus a gap.

    If the context has `END_COLUMN`, the last record is at that time and the gaps adapt to it. A
    survival time is then drawn in one step, and does not accumulate the errors of its gaps.
    Where records share times, `AT_END_COLUMN` is drawn first, so that several can be at the end.
    """

    column: Column
    gap_model: ConditionalModel
    encoder: ColumnEncoder  # Fitted to the time column.
    min_gap: float  # 0 if records may share a time.

    @property
    def max_time(self) -> float:
        assert isinstance(self.encoder, NumericEncoder)
        return self.encoder.safe_range[1]

    def sample_next_time(self, context: Table, target_rows: Ints, seed: Seed) -> Table:
        """Return `context` with the sampled gap and the resulting time."""
        context = add_mean_gap(context, self.column.name)
        previous_times = context.get_numbers(f"previous.{self.column.name}")
        drawn = self.gap_model.sample(context, target_rows, seed, {})
        gaps = drawn.get_numbers(GAP_COLUMN)
        if END_COLUMN in context.names:
            gaps = self._limit_gaps(gaps, context, seed.create_rng("limits"))
        times = _round_times(previous_times + gaps, self.column)
        if AT_END_COLUMN in drawn.names:
            end_times = np.fmax(context.get_numbers(END_COLUMN), previous_times)
            is_at_end = (drawn.get_numbers(AT_END_COLUMN) > 0.5) | (times >= end_times)
            is_at_end |= context.get_numbers(REMAINING_COLUMN) == 1
            times = np.where(is_at_end, end_times, times)
            gaps = times - previous_times
            indicator = build_integer_table({AT_END_COLUMN: is_at_end.astype(np.int64)})
            context = concat_columns([context, indicator])
        times = move_to_calendar(self.encoder, times, previous_times, seed.create_rng("hours"))
        return concat_columns(
            [context, _build_gap_table(gaps, self.column), _build_table(self.column, times)]
        )

    def _limit_gaps(self, gaps: Floats, context: Table, rng: np.random.Generator) -> Floats:
        """Extend the last gap to the end, and redraw the others that leave the rest no room."""
        left_counts, mean_gaps = map(context.get_numbers, (REMAINING_COLUMN, MEAN_GAP_COLUMN))
        max_gaps = mean_gaps * left_counts - self.min_gap * (left_counts - 1)
        # The first of the spacings of uniform times.
        fractions = rng.beta(1, np.maximum(left_counts - 1, 1))
        redrawn = np.where(left_counts == 1, max_gaps, max_gaps * fractions)
        gaps = np.where((left_counts == 1) | (gaps > max_gaps + self.min_gap / 2), redrawn, gaps)
        return np.asarray(np.fmax(_round_times(gaps, self.column), self.min_gap))


def fit_time_model(
    table: Table, later_records: Table, time_name: str, fitter: ConditionalModelFitter
) -> TimeModel:
    """Fit the gaps of `later_records`, which has `GAP_COLUMN` and its predictors only.

    `table` has the times of all records.
    """
    column, gaps = table.get_column(time_name), later_records.get_numbers(GAP_COLUMN)
    decimals = _get_decimals(column)
    target_names = tuple(n for n in (AT_END_COLUMN, GAP_COLUMN) if n in later_records.names)
    plan = copy_noise_settings(fitter.plan, time_name, GAP_COLUMN)
    gap_fitter = replace(fitter, plan=order_end_indicator_first(plan, later_records))
    return TimeModel(
        column,
        gap_fitter.fit("gaps", later_records, target_names),
        encode_table(table.select([time_name]))[time_name].encoder,
        0.0 if gaps.min() == 0 else float(gaps.min()) / 2 if decimals is None else 10.0**-decimals,
    )


def add_end_time(table: Table, groups: GroupIndex, time_name: str) -> Table:
    """Return `table` with `END_COLUMN` if its times are irregular, and otherwise unchanged."""
    column, times = table.get_column(time_name), table.get_numbers(time_name)
    gaps = _round_times(np.diff(times)[groups.positions[1:] > 0], column)
    is_regular = gaps.std() <= MAX_REGULAR_VARIATION * gaps.mean()
    if is_regular or len(np.unique(gaps)) <= MAX_REGULAR_GAP_COUNT:
        return table
    end_times = times[(groups.starts + groups.sizes - 1)[groups.group_ids]]
    end_column = replace(column, name=END_COLUMN, role=Role.OTHER)
    return concat_columns([table, _build_table(end_column, end_times)])


def add_end_indicator(table: Table, groups: GroupIndex, time_name: str) -> Table:
    """Return `table` with `AT_END_COLUMN` if it has `END_COLUMN` and some group ends in a tie."""
    if END_COLUMN not in table.names:
        return table
    is_at_end = table.get_numbers(time_name) == table.get_numbers(END_COLUMN)
    if np.count_nonzero(is_at_end) == len(groups.sizes):
        return table
    return concat_columns([table, build_integer_table({AT_END_COLUMN: is_at_end})])


def order_end_indicator_first(plan: Plan, table: Table) -> Plan:
    """Return `plan` with `AT_END_COLUMN` ahead of the times, if `table` has that column."""
    if AT_END_COLUMN not in table.names:
        return plan
    order = () if isinstance(plan.order, str) else plan.order
    return plan.model_copy(update={"order": (AT_END_COLUMN, *order)})


def apply_end_indicator(
    first_records: Table, time_name: str, end_relations: Sequence[Relation]
) -> Table:
    """End a group at its first time where `AT_END_COLUMN` says so and `end_relations` allow it."""
    times, end_times = map(first_records.get_numbers, (time_name, END_COLUMN))
    is_at_end = first_records.get_numbers(AT_END_COLUMN) > 0.5
    ended = replace_numbers(first_records, END_COLUMN, times)
    for relation in end_relations:
        is_at_end &= ~relation.find_violations(ended)
    end_times = np.where(is_at_end, times, end_times)
    records = replace_numbers(first_records, END_COLUMN, end_times)
    return replace_numbers(records, AT_END_COLUMN, (times >= end_times).astype(np.float64))


def add_mean_gap(context: Table, time_name: str) -> Table:
    """Return `context` with `MEAN_GAP_COLUMN` if it has `END_COLUMN`."""
    if END_COLUMN not in context.names:
        return context
    time_left = context.get_numbers(END_COLUMN) - context.get_numbers(f"previous.{time_name}")
    mean_gaps = time_left.clip(0) / context.get_numbers(REMAINING_COLUMN)
    return concat_columns([context, build_number_table({MEAN_GAP_COLUMN: mean_gaps})])


def add_gap(later_records: Table, time_name: str) -> Table:
    """Return `later_records` with `GAP_COLUMN`, the time since the previous record."""
    times, previous_times = map(later_records.get_numbers, (time_name, f"previous.{time_name}"))
    gaps = _build_gap_table(times - previous_times, later_records.get_column(time_name))
    return concat_columns([later_records, gaps])


def copy_noise_settings(plan: Plan, time_name: str, derived_name: str) -> Plan:
    """Copy the disclosure control settings of the column `time_name` to `derived_name`."""
    column_plan = plan.columns.get(time_name, ColumnPlan())
    derived = ColumnPlan(
        smoothing=column_plan.smoothing, noise=column_plan.noise, min_leaf=column_plan.min_leaf
    )
    return plan.model_copy(update={"columns": plan.columns | {derived_name: derived}})


def move_to_calendar(
    encoder: ColumnEncoder, times: Floats, previous_times: Floats, rng: np.random.Generator
) -> Floats:
    """Move each closed one of `times` to a nearby open time that is after `previous_times`."""
    if not isinstance(encoder, DayEncoder | TimestampEncoder):
        return times
    moved, pending = times.copy(), np.flatnonzero(~encoder.is_open(times))
    candidates = times[pending]
    while len(pending):
        numbers = candidates
        if isinstance(encoder, TimestampEncoder):  # Rounding would heap them at closing time.
            numbers = encoder.redraw_times(numbers, rng)
        numbers = np.asarray(encoder.from_numbers(numbers).numbers)
        moved[pending] = numbers
        is_early = numbers <= previous_times[pending]
        pending, candidates = pending[is_early], candidates[is_early] + encoder.ticks_per_day
    return moved


def _get_decimals(time_column: Column) -> int | None:
    return 0 if time_column.kind is ColumnType.DATE else time_column.decimals


def _round_times(numbers: Floats, time_column: Column) -> Floats:
    decimals = _get_decimals(time_column)
    return numbers if decimals is None else numbers.round(decimals)


def _build_gap_table(gaps: Floats, time_column: Column) -> Table:
    column = Column(GAP_COLUMN, ColumnType.NUMBER, decimals=_get_decimals(time_column))
    return _build_table(column, _round_times(gaps, time_column))


def _build_table(column: Column, numbers: Floats) -> Table:
    return Table((column,), column.from_numbers(numbers).to_frame(column.name))

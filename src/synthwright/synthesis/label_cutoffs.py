"""Raises each label's cut-off above `MIN_UNITS` by a secret number.

With a fixed cut-off, an attacker who knows four holders of a label learns from its release that a
fifth is in the data. The number is a keyed hash of the label, so repeated draws reveal no more.
"""

from dataclasses import replace

from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.constrained_columns import find_constrained_columns, find_mapped_pairs

MAX_CUTOFF = MIN_UNITS + 2
"""A label of five units is then released a third of the time, as with a holdout of 20%."""

_MAX_TRAINING_FRACTION = 0.85  # Up to this, the secret holdout randomizes the cut-off enough.


def withhold_labels(
    training: Table, reference: Table, study: Study, plan: Plan, secret: Seed
) -> Table:
    """Return `training` with the labels that miss their cut-off in `Column.withheld_levels`.

    `reference` is `training` with its holdout. A column keeps the fixed cut-off if a constraint, a
    stratum or a use case needs its labels, or if another column determines it.
    """
    if plan.is_partial or len(training) <= _MAX_TRAINING_FRACTION * len(reference):
        return training
    withheld = {
        column.name: labels
        for column in training.columns
        if (labels := _list_withheld_labels(training, column, secret))
    }
    if not withheld:
        return training
    exempt_names = {
        *plan.strata,
        *find_constrained_columns(training, study, plan),
        *(dependent for _, dependent in find_mapped_pairs(training)),
        *(name for case in study.use_cases for each in case.analyses for name in each.needs),
    }
    columns = tuple(
        c if c.name in exempt_names else replace(c, withheld_levels=withheld.get(c.name, ()))
        for c in training.columns
    )
    return replace(training, columns=columns)


def clear_withheld_labels(implicate: Table) -> Table:
    """Return `implicate` without the confidential `Column.withheld_levels`."""
    if not any(column.withheld_levels for column in implicate.columns):
        return implicate
    columns = tuple(replace(column, withheld_levels=()) for column in implicate.columns)
    return replace(implicate, columns=columns)


def _list_withheld_labels(table: Table, column: Column, secret: Seed) -> tuple[str, ...]:
    if column.kind is not ColumnType.CATEGORY or column.has_hierarchy or column.separator:
        return ()
    counts = count_units_per_level(table, column.name)
    if not (counts >= MAX_CUTOFF).any():  # The column could lose every label.
        return ()
    return tuple(
        label
        for label, count in counts[counts.between(MIN_UNITS, MAX_CUTOFF - 1)].items()
        if label not in (*column.public, column.pool_rare_as)
        and count
        < secret.create_rng("cut-off", column.name, label).integers(MIN_UNITS, MAX_CUTOFF + 1)
    )

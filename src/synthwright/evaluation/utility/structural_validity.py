"""Whether synthetic cells are values that the input could hold, and what its columns lose.

The other utility metrics compare bins, in which month 13 or a pooled label can pass unnoticed.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import Column, ColumnType, Resolution, Role
from synthwright.core.multi_select import split_options
from synthwright.core.rare_levels import POOLED_LABEL, POOLED_NUMBER, list_level_parts
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units, count_units_per_level
from synthwright.evaluation.cluster_metrics import list_constant_columns
from synthwright.evaluation.context import MetricContext, Scope, Score, get_subgroup_samples
from synthwright.gold.relations import select_relations

_MIN_DISTINCT_VALUES = 100  # With fewer, a weekday or a digit may be absent by chance.
_FIELD_MAXIMA = (12, 23, 31, 53, 59)  # Of a month, an hour, a day, a week and a minute.
_MIN_FIELD_VALUES = 12
_MAX_UNSEEN_EVENTS = 3  # The upper 95% confidence bound of a count of zero.

type _Flags = Iterator[tuple[Mask, str]]  # For each test, the cells that fail it, and a note.


def compute_structural_validity(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the fraction of valid cells in each column, and of valid rows in each relation.

    Validity is learned from all reference rows, before any rare value is pooled or perturbed.
    """
    real, synthetic = context.reference.real.table, _get_synthetic_table(context, scope)
    scores = []
    for column in _select_columns(context, scope):
        real_values, values = (table.frame[column.name].dropna() for table in (real, synthetic))
        if not (len(real_values) and len(values)):
            continue
        findings = (
            [_measure_invented_labels(column, real, values, context.z)]
            if column.kind is ColumnType.CATEGORY
            else [(m.mean(), note) for m, note in _flag_invalid_cells(column, real_values, values)]
        )
        fraction, note = max(findings, default=(0, None))
        scores.append(Score(1 - fraction, columns=(column.name,), note=note if fraction else None))
    return scores + list(_score_relations(context, scope, synthetic))


def _score_relations(context: MetricContext, scope: Scope, synthetic: Table) -> Iterator[Score]:
    """Score the relations of the training rows that every plan of the study keeps."""
    reference, names = context.reference, set(context.encoder.names)
    study, training = reference.study, reference.gold.training
    selections = [select_relations(training, study, plan) for plan in study.resolve_plans()]
    # A fresh sample may break a relation that no training unit breaks, at about this rate.
    chance_rate = _MAX_UNSEEN_EVENTS / count_table_units(training)
    for relation in selections[0]:
        columns = set(relation.columns)
        is_in_scope = columns <= names and not columns.isdisjoint(scope.columns or names)
        if is_in_scope and all(relation in selection for selection in selections[1:]):
            holdout_rate = relation.find_violations(reference.gold.holdout).sum() / max(
                len(reference.gold.holdout), 1
            )
            rate = max(chance_rate, holdout_rate, _estimate_cluster_chance_rate(context, columns))
            excess = _subtract_chance(relation.find_violations(synthetic), rate, context.z)
            note = f"Some rows break an exact relation of the input ({relation.kind})."
            yield Score(1 - excess, columns=relation.columns, note=note if excess else None)


def _estimate_cluster_chance_rate(context: MetricContext, names: set[str]) -> float:
    """The rate at which fresh clusters may break a relation, if one of `names` describes clusters.

    The holdout has the same clusters as the training rows, so it is no evidence of that rate.
    """
    reference = context.reference
    if not reference.study.clusters or reference.real.clusters is None:
        return 0.0
    is_clustered = not names.isdisjoint(list_constant_columns(context, -1))
    return is_clustered * _MAX_UNSEEN_EVENTS / float(reference.real.clusters.max() + 1)


def _subtract_chance(is_invalid: Mask, chance_rate: float, z: float) -> float:
    """The fraction of `is_invalid` beyond `chance_rate` and its sampling error."""
    margin = z * np.sqrt(2 * chance_rate / len(is_invalid))
    return float(max(is_invalid.mean() - chance_rate - margin, 0))


def compute_pooled_cells(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute, for each category in `scope`, the fraction of filled cells that are pooled.

    A column that is filled in the input and blank in every synthetic row counts as pooled.
    """
    real, synthetic = context.reference.real.table, _get_synthetic_table(context, scope)
    scores = []
    for column in _select_columns(context, scope):
        real_values, values = (table.frame[column.name].dropna() for table in (real, synthetic))
        if column.kind is ColumnType.CATEGORY and len(real_values):
            labels = _list_pooled_labels(column)
            excess = values.isin(labels).mean() - real_values.isin(labels).mean()
            scores.append(Score(max(excess, 0) if len(values) else 1, columns=(column.name,)))
    return scores


def _get_synthetic_table(context: MetricContext, scope: Scope) -> Table:
    if scope.subgroup is None:
        return context.synthetic.table
    return get_subgroup_samples(context, scope.subgroup)[1].table


def _select_columns(context: MetricContext, scope: Scope) -> list[Column]:
    """The columns of `scope`, except the weight and the design columns, which are drawn anew."""
    survey, table = context.reference.study.survey, context.reference.real.table
    return [
        column
        for column in map(table.get_column, scope.columns or table.names)
        if column.role is not Role.WEIGHT
        and column.name not in (survey.strata, survey.sampling_units)
    ]


def _list_pooled_labels(column: Column) -> list[str]:
    return [column.pool_rare_as or POOLED_LABEL, POOLED_NUMBER]


def _flag_invalid_cells(column: Column, real: pd.Series, values: pd.Series) -> _Flags:
    if column.kind is ColumnType.DATE:
        yield from _flag_invalid_dates(column, pd.DatetimeIndex(real.unique()), values)
    elif column.decimals == 0:
        numbers = values.to_numpy()
        yield numbers != np.rint(numbers), "The input holds whole numbers only."
        yield from _flag_invalid_digit_fields(real.unique(), numbers)


def _measure_invented_labels(
    column: Column, real: Table, values: pd.Series, z: float
) -> tuple[float, str]:
    """The fraction of `values` with a new label, beyond what a fresh sample would have.

    By the Good-Turing estimate, that is the fraction of real cells whose label one unit holds.
    """
    real_values = real.frame[column.name].dropna()
    valid_labels = {
        *list_level_parts(column, real_values.cat.categories)[1],
        *(column.levels or ()),
        *column.public,
        *_list_pooled_labels(column),
    }
    is_valid = [
        valid_labels.issuperset(split_options(level, column) if column.separator else [level])
        for level in values.cat.categories
    ]
    unit_counts = count_units_per_level(real, column.name)
    chance_rate = real_values.isin(unit_counts.index[unit_counts == 1]).mean()
    excess = _subtract_chance(~np.array(is_valid)[values.cat.codes], chance_rate, z)
    return excess, "Some labels occur nowhere in the input."


def _flag_invalid_dates(column: Column, distinct: pd.DatetimeIndex, values: pd.Series) -> _Flags:
    dates = pd.DatetimeIndex(values)
    real_numbers, numbers = (column.to_numbers(pd.Series(index)) for index in (distinct, dates))
    distances = np.maximum(real_numbers.min() - numbers, numbers - real_numbers.max())
    yield distances > np.ptp(real_numbers), "Some dates lie far outside the input's range."
    if column.resolution in (Resolution.YEAR, Resolution.MONTH):
        return
    if len(distinct) >= _MIN_FIELD_VALUES and distinct.is_month_end.all():
        yield ~dates.is_month_end, "The input holds month ends only."
    if len(distinct) >= _MIN_DISTINCT_VALUES:
        for field, noun in (("weekday", "weekdays"), ("hour", "hours")):
            is_seen = np.isin(getattr(dates, field), getattr(distinct, field))
            yield ~is_seen, f"Some values fall on {noun} that the input never has."


def _flag_invalid_digit_fields(distinct: Floats, numbers: Floats) -> _Flags:
    """Check each pair of digits that the input keeps in the range of a month, a day or a time."""
    if len(distinct) < _MIN_DISTINCT_VALUES:
        return
    for scale in (1, 100, 10_000):
        fields = np.unique(distinct // scale % 100)
        has_leading_digits = len(np.unique(distinct // (100 * scale))) > 2
        maximum = next((m for m in _FIELD_MAXIMA if fields[-1] <= m), None)
        if maximum and has_leading_digits and len(fields) >= _MIN_FIELD_VALUES:
            yield (
                numbers // scale % 100 > maximum,
                "The input's digits spell dates or times. Set the column's `format`.",
            )

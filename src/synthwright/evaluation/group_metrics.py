"""Household and panel metrics: row-level metrics on tables with one row per unit or pair."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.gold import GoldStandard
from synthwright.core.grouping import (
    NO_ROW,
    GroupIndex,
    build_integer_table,
    concat_columns,
    take_with_prefix,
)
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units, count_units
from synthwright.evaluation.cluster_metrics import list_constant_columns
from synthwright.evaluation.context import (
    MetricContext,
    MetricFunction,
    MetricUndefinedError,
    ReferenceData,
    Scope,
    Score,
    memoize,
)
from synthwright.evaluation.intervals import (
    compute_bonferroni_z,
    score_absolute_difference,
    score_max_difference,
)
from synthwright.evaluation.risk import (
    copied_records,
    distance_ratio,
    exact_matches,
    membership_inference,
)
from synthwright.evaluation.risk.copied_histories import OwnedRows, count_copied_histories
from synthwright.evaluation.risk.targets import index_units
from synthwright.evaluation.utility import correlation, tables
from synthwright.evaluation.weighted_statistics import Estimate
from synthwright.gold.groups import find_group_violations
from synthwright.schemas.structure import Grouping, Households

SIZE_COLUMN = "unit.size"
_ATTACKER_RECORD_COUNT = 4  # The records per unit that an attacker is assumed to know.
_MAX_COUNTED_LEVELS = 8
_LAGS = (1, 2, 3, 4, 6, 9, 14, 24, 49, 99)
_MIN_LAG_UNITS = 300  # With fewer, sampling error dominates a correlation.


def _require_grouping(metric_function: MetricFunction) -> MetricFunction:
    @wraps(metric_function)
    def measure_if_grouped(context: MetricContext, scope: Scope) -> list[Score]:
        if context.reference.study.grouping is None:
            return []
        if any(implicate.units is None for implicate in context.candidate.implicates):
            raise MetricUndefinedError(
                "The synthetic file does not say whose rows belong together."
            )
        return metric_function(context, scope)

    return measure_if_grouped


def _get_grouping(context: MetricContext) -> Grouping:
    grouping = context.reference.study.grouping
    assert grouping is not None
    return grouping


def _transform_context(
    context: MetricContext, transform_table: Callable[[Table], Table]
) -> MetricContext:
    original, gold = context.reference, context.reference.gold

    def select_and_transform(table: Table) -> Table:
        id_names = [name for name in original.study.cluster_columns if name in table.names]
        return transform_table(table.select([*context.encoder.names, *id_names]))

    training, holdout, sealed = map(
        select_and_transform, (gold.training, gold.holdout, gold.sealed)
    )
    transformed_gold = GoldStandard(training, holdout, sealed)
    names = transformed_gold.training.names
    reference = ReferenceData(
        transformed_gold, names, original.study, original.seed, sealed=original.is_sealed
    )
    implicates = tuple(map(select_and_transform, context.candidate.implicates))
    return MetricContext(reference, replace(context.candidate, implicates=implicates))


@memoize
def _list_varying_columns(context: MetricContext) -> list[str]:
    """The columns that vary within units, except the member number, which repeats the row order."""
    table, grouping = context.reference.real.table, _get_grouping(context)
    excluded_names = [
        *GroupIndex.from_table(table).find_constant_columns(table),
        *table.get_names_with_role(Role.WEIGHT),
    ]
    excluded_names += (
        [grouping.member] if isinstance(grouping, Households) and grouping.member else []
    )
    return [name for name in table.names if name not in excluded_names]


@memoize
def _build_unit_context(context: MetricContext) -> MetricContext:
    """One row per unit: its first record, its size, and its next records under prefixed names."""

    def transform_table(table: Table) -> Table:
        groups, records = GroupIndex.from_table(table), table.select(_list_varying_columns(context))
        later_records = (
            take_with_prefix(
                records, f"record{n + 1}", np.where(groups.sizes > n, groups.starts + n, NO_ROW)
            )
            for n in range(1, _ATTACKER_RECORD_COUNT)
        )
        return concat_columns(
            [
                table.take(groups.starts),
                build_integer_table({SIZE_COLUMN: groups.sizes}),
                *later_records,
            ]
        )

    return _transform_context(context, transform_table)


def _select_counted_levels(context: MetricContext) -> Mapping[str, tuple[str, str]]:
    """The most frequent relationships, named by rank so that no column name contains a value."""
    grouping, table = _get_grouping(context), context.reference.real.table
    name = grouping.relationship if isinstance(grouping, Households) else None
    if name is None or name not in table.names:
        return {}
    levels = table.frame[name].value_counts().index[:_MAX_COUNTED_LEVELS]
    return {f"{name}.count{rank}": (name, level) for rank, level in enumerate(levels, 1)}


@_require_grouping
def compute_unit_sizes(context: MetricContext, scope: Scope) -> list[Score]:
    """The one-way table error of the number of records per unit."""
    return tables.compute_one_way(
        _build_unit_context(context), Scope((SIZE_COLUMN,), scope.subgroup)
    )


@_require_grouping
def compute_unit_composition(context: MetricContext, scope: Scope) -> list[Score]:
    """The two-way table errors of each household's member counts by relationship."""
    counted_levels = _select_counted_levels(context)

    def transform_table(table: Table) -> Table:
        groups = GroupIndex.from_table(table)
        counts = {
            label: np.bincount(groups.group_ids, table.frame[name] == level, len(groups.sizes))
            for label, (name, level) in counted_levels.items()
        }
        return concat_columns([table.take(groups.starts), build_integer_table(counts)])

    if not counted_levels:
        return []
    return tables.compute_two_way(
        _transform_context(context, transform_table), Scope(tuple(counted_levels), scope.subgroup)
    )


@memoize
def _build_pair_context(context: MetricContext, prefix: str) -> MetricContext:
    def transform_table(table: Table) -> Table:
        neighbor_indices = GroupIndex.from_table(table).find_neighbors(
            _get_grouping(context).neighbours[prefix]
        )
        neighbors = take_with_prefix(
            table.select(_list_varying_columns(context)), prefix, neighbor_indices
        )
        return concat_columns([table, neighbors]).take(neighbor_indices != NO_ROW)

    return _transform_context(context, transform_table)


def _measure_record_pairs(
    context: MetricContext, scope: Scope, metric_function: MetricFunction, names: Sequence[str]
) -> list[Score]:
    """Pair each of `names` with its value in the unit's first record and in the previous record."""
    first_prefix = next(iter(_get_grouping(context).neighbours))
    names = [name for name in names if name in (scope.columns or names)]
    scores = []
    for prefix in (first_prefix, "previous"):
        pair_context = _build_pair_context(context, prefix)
        pair_context.z = compute_bonferroni_z(context.z, 2 * len(names))
        for name in names:
            scores += metric_function(
                pair_context, Scope((f"{prefix}.{name}", name), scope.subgroup)
            )
    return scores


@_require_grouping
def compute_within_unit_tables(context: MetricContext, scope: Scope) -> list[Score]:
    """The two-way table error of each varying column between records of one unit."""
    return _measure_record_pairs(
        context, scope, tables.compute_two_way, _list_varying_columns(context)
    )


@_require_grouping
def compute_within_unit_correlation(context: MetricContext, scope: Scope) -> list[Score]:
    """The difference in each numeric column's rank correlation between records of one unit."""
    table = context.reference.real.table
    numeric_names = [
        n
        for n in _list_varying_columns(context)
        if table.get_column(n).kind is not ColumnType.CATEGORY
    ]
    return _measure_record_pairs(
        context, scope, correlation.compute_rank_correlation, numeric_names
    )


def _list_shared_columns(context: MetricContext) -> list[str]:
    """The columns that describe a class or school, and not the unit."""
    return list_constant_columns(context, -1) if context.reference.study.clusters else []


def _estimate_lag_correlations(table: Table, name: str, lags: Sequence[int]) -> Floats:
    """Two rows: the rank correlation of `name` at each of `lags`, and its unit count."""
    groups, results = GroupIndex.from_table(table), np.zeros((2, len(lags)))
    ranks = pd.Series(table.get_numbers(name)).rank().to_numpy()
    for index, lag in enumerate(lags):
        rows = np.flatnonzero(groups.positions >= lag)
        rows = rows[np.isfinite(ranks[rows] + ranks[rows - lag])]
        if len(rows) and np.ptp(ranks[rows]) and np.ptp(ranks[rows - lag]):
            value = np.corrcoef(ranks[rows], ranks[rows - lag])[0, 1]
            results[:, index] = value, count_units(table.units, rows)
    return results


def compute_lag_correlation(context: MetricContext, scope: Scope) -> list[Score]:
    """For each number, the largest difference in rank correlation between records a lag apart."""
    study, real = context.reference.study, context.reference.gold.training
    implicates = context.candidate.implicates
    has_units = all(table.units is not None for table in (real, *implicates))
    if not ((study.panel or study.tables) and has_units) or scope.subgroup is not None:
        return []
    groups, columns = GroupIndex.from_table(real), context.get_column_indices(scope)
    names = context.encoder.get_names(columns[~context.encoder.is_category[columns]])
    names = tuple(
        name
        for name in names
        if name not in _list_shared_columns(context) and groups.compare_with_first(real, name).any()
    )
    lags = [lag for lag in _LAGS if np.count_nonzero(groups.sizes > lag) >= _MIN_LAG_UNITS]
    z, scores = compute_bonferroni_z(context.z, len(names)), []
    for name in names:
        expected, unit_counts = _estimate_lag_correlations(real, name, lags)
        actual = np.mean([_estimate_lag_correlations(t, name, lags)[0] for t in implicates], axis=0)
        pairs = [
            (Estimate(r, (1 - r * r) / count**0.5), Estimate(s, (1 - r * r) / count**0.5))
            for r, s, count in zip(expected, actual, unit_counts, strict=True)
            if count >= _MIN_LAG_UNITS
        ]
        if pairs:
            score = score_max_difference(score_absolute_difference, pairs, z)
            scores.append(replace(score, columns=(name,)))
    return scores


@_require_grouping
def compute_broken_units(context: MetricContext, scope: Scope) -> list[Score]:
    """The highest fraction of units in any implicate that violate a group constraint.

    A column that is constant within every real unit must be constant within synthetic units.
    """
    real, violation_rates = context.reference.real.table, []
    constant = tuple(GroupIndex.from_table(real).find_constant_columns(real))
    grouping = _get_grouping(context).model_copy(update={"constant": constant})
    for implicate in context.candidate.implicates:
        is_violated = np.zeros(len(implicate), np.bool_)
        for _, violation_mask in find_group_violations(implicate, grouping):
            is_violated |= violation_mask
        violation_rates.append(float(is_violated[GroupIndex.from_table(implicate).starts].mean()))
    return [Score(max(violation_rates), max(violation_rates), max(violation_rates))]


@_require_grouping
def compute_copied_units(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess rate of exact matches, on one row per unit."""
    return exact_matches.compute_copied_rows(
        _build_unit_context(context), Scope(subgroup=scope.subgroup)
    )


@_require_grouping
def count_copied_unit_records(context: MetricContext, scope: Scope) -> list[Score]:
    """The number of improbable matches beyond chance, on one row per unit."""
    return copied_records.count_copied_records(
        _build_unit_context(context), Scope(subgroup=scope.subgroup), copied_records.STRICT_ALPHA
    )


def count_copied_unit_histories(context: MetricContext, scope: Scope) -> list[Score]:
    """The number of units whose rows reappear together, however many rows they have."""
    if scope.subgroup is not None:
        return []
    if context.reference.study.tables:
        return _count_copies_in_related_table(context, scope)
    return _count_copied_groups(context, scope)


@_require_grouping
def _count_copied_groups(context: MetricContext, scope: Scope) -> list[Score]:
    names = context.encoder.get_names(context.get_column_indices(scope))
    # What a class or school shares would make all its members look like copies of each other.
    names = tuple(name for name in names if name not in _list_shared_columns(context))
    varying_names = tuple(name for name in names if name in _list_varying_columns(context))
    constant_names = tuple(name for name in names if name not in varying_names)
    parts = [
        _select_owned_rows(context, context.encoder.get_indices(each))
        for each in (varying_names, constant_names)
    ]
    count = float(_count_copied_owners(parts))
    return [Score(count, count, count)]


def _count_copies_in_related_table(context: MetricContext, scope: Scope) -> list[Score]:
    """The copies of units and, since a copy may be given to another owner, of single rows."""
    synthetic = context.synthetic.table
    if count_table_units(context.reference.gold.training) < MIN_UNITS and any(
        synthetic.frame[column.name].notna().any()
        for column in synthetic.columns
        if column.kind is not ColumnType.CATEGORY and not column.public
    ):
        raise MetricUndefinedError(
            f"Fewer than {MIN_UNITS} units have rows in this table, so its numbers and dates "
            "cannot be told from copies. Leave them blank, or leave the table out."
        )
    part = _select_owned_rows(context, context.get_column_indices(scope))
    count = _count_copied_owners([part])
    if (row_count := len(part.real_owners)) > part.real_owners.max(initial=-1) + 1:
        row_owners = [np.arange(len(table)) for table in context.candidate.implicates]
        rows = OwnedRows(context, part.columns, np.arange(row_count), row_owners)
        count = max(count, _count_copied_owners([rows], has_tokens=False))
    return [Score(float(count), count, count)]


def _select_owned_rows(context: MetricContext, columns: Ints) -> OwnedRows:
    implicate_owners = [pd.factorize(table.units)[0] for table in context.candidate.implicates]
    owners = pd.factorize(index_units(context.reference))[0]
    return OwnedRows(context, columns, owners, implicate_owners)


def _count_copied_owners(parts: Sequence[OwnedRows], *, has_tokens: bool = True) -> int:
    context, owners = parts[0].context, parts[0].real_owners
    member_count, real_count = (
        int(each.max(initial=-1)) + 1 for each in (owners[context.reference.is_member], owners)
    )
    return count_copied_histories(
        parts, member_count, real_count, context.seed, has_tokens=has_tokens
    )


@_require_grouping
def compute_near_copied_units(context: MetricContext, scope: Scope) -> list[Score]:
    """The excess rate of near copies, on one row per unit."""
    return distance_ratio.compute_near_copies(
        _build_unit_context(context), Scope(subgroup=scope.subgroup)
    )


@_require_grouping
def compute_membership_units(context: MetricContext, scope: Scope) -> list[Score]:
    """The advantage of the distance-based membership attack, on one row per unit."""
    return membership_inference.compute_membership_distance(
        _build_unit_context(context), Scope(subgroup=scope.subgroup)
    )

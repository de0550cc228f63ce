"""Compares a use case's statistics and tables on the synthetic data and the gold standard."""

from dataclasses import replace
from typing import cast

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import concat_columns
from synthwright.core.table import Table, concat_rows
from synthwright.core.unit_counts import count_units
from synthwright.evaluation import weighted_statistics
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    ReferenceData,
    Scope,
    Score,
    memoize,
    require_rows,
    require_units,
)
from synthwright.evaluation.encoding import EncodedSample, TableEncoder
from synthwright.evaluation.intervals import score_max_difference, score_relative_difference
from synthwright.evaluation.row_hashing import factorize_rows
from synthwright.evaluation.utility.crosstab import Crosstab
from synthwright.evaluation.weighted_statistics import Estimate
from synthwright.gold.groups import join_related_rows
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import CrossTable, Statistic, UseCase


def filter_rows(condition: str | None, table: Table) -> Table:
    """Return the rows of `table` that satisfy `condition`, or all rows if it is None."""
    return (
        table
        if condition is None
        else table.take(parse_expression(condition).evaluate_filter(table))
    )


def join_use_case_columns(table: Table, study: Study, use_case: UseCase) -> Table:
    """Add the columns of a unit's other rows, such as `previous.wage`, that `use_case` names."""
    if study.grouping is None or table.units is None:
        return table
    names = [name for name in use_case.columns if name not in table.names]
    return concat_columns([table, *(join_related_rows(table, study.grouping, (n,)) for n in names)])


def _select_use_case_rows(table: Table, study: Study, use_case: UseCase) -> Table:
    table = join_use_case_columns(table, study, use_case)
    missing_names = set(use_case.columns) - set(table.names)
    for model in use_case.mixed_models:
        missing_names |= set(model.groups) - {*table.names, *study.unit_columns}
    if missing_names:
        raise MetricUndefinedError(f"The synthetic file lacks {', '.join(sorted(missing_names))}.")
    return filter_rows(use_case.where, table)


@memoize
def get_real_rows(reference: ReferenceData, use_case: UseCase) -> Table:
    """Return the rows of the combined gold standard that `use_case` analyses."""
    return _select_use_case_rows(reference.gold.combined, reference.study, use_case)


@memoize
def get_implicate_rows(context: MetricContext, use_case: UseCase) -> list[Table]:
    """Return the rows of each implicate that `use_case` analyses."""
    study, real_names = context.reference.study, context.reference.gold.training.names
    return [
        _select_use_case_rows(
            table.select(n for n in real_names if n in table.names), study, use_case
        )
        for table in context.candidate.implicates
    ]


def get_use_case_tables(context: MetricContext, scope: Scope) -> tuple[Table, Table]:
    """Return the real rows of `scope.use_case`, and its rows in all implicates together."""
    use_case = cast(UseCase, scope.use_case)
    synthetic = concat_rows(get_implicate_rows(context, use_case))
    return get_real_rows(context.reference, use_case), synthetic


def index_groups(tables: tuple[Table, Table], names: tuple[str, ...]) -> tuple[list[Ints], int]:
    """Return the group on the columns `names` of each row of `tables`, and the group count."""
    _, codes = _encode_classes(tables, names)
    return factorize_rows(np.arange(len(codes[0])), *codes)


def _encode_classes(
    tables: tuple[Table, Table], names: tuple[str, ...]
) -> tuple[list[EncodedSample], tuple[Ints, Ints]]:
    """Encode the columns `names`: categories by level, and numbers by decile."""
    encoder = TableEncoder(tables[0].select(dict.fromkeys(names)))
    samples = [encoder.encode(table, table.get_weights()) for table in tables]
    require_rows(*samples)
    require_units(tables[0], tables[0].get_weights_or_ones() > 0)
    real, synthetic = (np.where(encoder.is_category[:, None], s.values, s.bins) for s in samples)
    return samples, (real, synthetic)


def compute_table_error(context: MetricContext, scope: Scope) -> list[Score]:
    """Estimate the total variation distance of the table `scope.analysis`."""
    names = cast(CrossTable, scope.analysis).columns
    (real, synthetic), codes = _encode_classes(get_use_case_tables(context, scope), names)
    return [Crosstab.from_codes(real, synthetic, codes).estimate_total_variation(context.z, names)]


def compute_statistic_error(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the largest relative error of the statistic `scope.analysis` over its groups."""
    statistic, tables = cast(Statistic, scope.analysis), get_use_case_tables(context, scope)
    keys, group_count = index_groups(tables, statistic.by)
    unfiltered_tables = (context.reference.gold.combined, context.synthetic.table)
    minimum_sizes = ((MIN_ROWS, MIN_UNITS), (2, 1))  # Rows and units: real, then synthetic.
    real, synthetic = (
        _estimate_by_group(statistic, table, key, group_count, unfiltered_table, *minimum)
        for table, key, unfiltered_table, minimum in zip(
            tables, keys, unfiltered_tables, minimum_sizes, strict=True
        )
    )
    if not real:
        raise MetricUndefinedError(f"No group has {MIN_ROWS} real values from {MIN_UNITS} units.")
    # A group that is absent from the synthetic data counts as a 100% error.
    pairs = [
        (estimate, synthetic.get(key, Estimate(0.0 if estimate.value else 1.0, 0.0)))
        for key, estimate in real.items()
    ]
    note = f"Groups of fewer than {MIN_ROWS} real values or {MIN_UNITS} units are not judged."
    has_small_groups = len(real) < len(np.unique(keys[0]))
    score = score_max_difference(score_relative_difference, pairs, context.z)
    return [replace(score, columns=statistic.needs, note=note if has_small_groups else None)]


def _estimate_by_group(
    statistic: Statistic,
    table: Table,
    keys: Ints,
    group_count: int,
    unfiltered_table: Table,
    min_rows: int,
    min_units: int,
) -> dict[int, Estimate]:
    values, weights = (
        parse_expression(statistic.of).evaluate_numbers(table),
        table.get_weights_or_ones(),
    )
    total_weight = float(unfiltered_table.get_weights_or_ones().sum())
    eligible_indices = np.flatnonzero(np.isfinite(values) & (weights > 0))
    eligible_indices = eligible_indices[np.argsort(keys[eligible_indices], kind="stable")]
    group_indices = np.split(
        eligible_indices, np.bincount(keys[eligible_indices], minlength=group_count).cumsum()[:-1]
    )
    return {
        key: _estimate_statistic(
            statistic,
            values[row_indices],
            weights[row_indices],
            total_weight,
            len(unfiltered_table),
        )
        for key, row_indices in enumerate(group_indices)
        if len(row_indices) >= min_rows and count_units(table.units, row_indices) >= min_units
    }


def _estimate_statistic(
    statistic: Statistic, values: Floats, weights: Floats, total_weight: float, total_row_count: int
) -> Estimate:
    match statistic.statistic:
        case "mean" | "share":
            return weighted_statistics.estimate_mean(values, weights)
        case "sd":
            return weighted_statistics.estimate_standard_deviation(values, weights)
        case "median" | "quantile":
            return weighted_statistics.estimate_quantiles(
                values, weights, np.array([statistic.probability or 0.5])
            )[0]
    # A total is divided by `total_weight`, so that datasets of any size are comparable.
    contributions = values * weights / total_weight
    variance = float(contributions @ contributions - contributions.sum() ** 2 / total_row_count)
    return Estimate(contributions.sum(), np.sqrt(max(0.0, variance)))

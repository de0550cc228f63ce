"""Pairwise metrics: correlation of numeric columns, and association of columns of any type."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats
from synthwright.evaluation.context import (
    MetricContext,
    Scope,
    Score,
    get_subgroup_samples,
    subsample_indices,
)
from synthwright.evaluation.encoding import EncodedSample
from synthwright.evaluation.intervals import compute_bonferroni_z, score_difference
from synthwright.evaluation.utility.tables import build_crosstabs

_BLOCK_SIZE, _MAX_ROWS = 50_000, 200_000
_MAX_PAIRS = 3000
_MIN_COMPLETE_ROWS = 500  # With fewer real rows, sampling error dominates a correlation.
_SPARSE_LEVEL_ROWS, _SPARSE_LEVEL_FRACTION = 20, 0.005  # A sparse level is under both.


def estimate_correlation_matrix(
    sample: EncodedSample, names: tuple[str, ...], ranked: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Return pairwise-complete correlations of `names`, their standard errors and row counts.

    The correlation is Spearman's if `ranked`, otherwise Pearson's.
    """
    columns = (sample.table.get_numbers(name) for name in names)
    numbers = np.array(
        [_standardize_values(pd.Series(x).rank().to_numpy() if ranked else x) for x in columns]
    )
    sums, weights = np.zeros((6, len(names), len(names))), sample.get_weights_or_ones()
    for start in range(0, len(sample), _BLOCK_SIZE):
        block, w = numbers[:, start : start + _BLOCK_SIZE], weights[start : start + _BLOCK_SIZE]
        is_observed, x = np.isfinite(block) * 1.0, np.nan_to_num(block)
        pairs = (
            (is_observed * w, is_observed),
            (x * w, is_observed),
            (x * x * w, is_observed),
            (x * w, x),
            ((x * w) ** 2, x * x),
            (is_observed * (w > 0), is_observed),
        )
        sums += [left @ right.T for left, right in pairs]
    weight_sums, value_sums, square_sums, product_sums, squared_product_sums, row_counts = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = square_sums / weight_sums - (value_sums / weight_sums) ** 2
        standard_deviation = np.sqrt(np.where(variance > 1e-12, variance, np.nan))
        value = (product_sums / weight_sums - value_sums * value_sums.T / weight_sums**2) / (
            standard_deviation * standard_deviation.T
        )
        # Estimated from the products, since heavy tails inflate a correlation's variance.
        error = (
            np.sqrt(squared_product_sums)
            / (weight_sums * standard_deviation * standard_deviation.T)
            * (1 - value**2)
        )
    return value, error, row_counts


def _standardize_values(numbers: Floats) -> Floats:
    observed = numbers[np.isfinite(numbers)]
    return (numbers - observed.mean()) / (observed.std() or 1) if len(observed) else numbers


def compute_correlation(context: MetricContext, scope: Scope, ranked: bool = False) -> list[Score]:
    """Compute the absolute difference in correlation for pairs of numeric columns in `scope`."""
    columns = context.get_column_indices(scope)
    names = context.encoder.get_names(columns[~context.encoder.is_category[columns]])
    if len(names) < 2:
        return []
    samples, rng = (
        get_subgroup_samples(context, scope.subgroup),
        context.seed.create_rng("correlations"),
    )
    real, synthetic = (
        estimate_correlation_matrix(
            sample.take(subsample_indices(len(sample), _MAX_ROWS, rng)), names, ranked
        )
        for sample in samples
    )
    # A constant synthetic column has correlation 0.
    differences = np.abs(np.nan_to_num(synthetic[0]) - real[0])
    errors = np.hypot(real[1], np.nan_to_num(synthetic[1]))
    has_enough_rows = real[2] >= min(_MIN_COMPLETE_ROWS, float(real[2].max()) / 2)
    pairs = np.argwhere(np.triu(np.isfinite(differences) & has_enough_rows, 1))
    z = compute_bonferroni_z(context.z, len(pairs))
    top_indices = np.argsort((z * errors - differences)[*pairs.T], kind="stable")[:_MAX_PAIRS]
    is_subsampled = max(map(len, samples)) > _MAX_ROWS
    note = f"The interval rests on samples of {_MAX_ROWS:,} rows." if is_subsampled else None
    return [
        replace(
            score_difference(differences[i, j], errors[i, j], z, (names[i], names[j])), note=note
        )
        for i, j in pairs[top_indices]
    ]


def compute_rank_correlation(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the absolute difference in Spearman's correlation for column pairs in `scope`."""
    return compute_correlation(context, scope, ranked=True)


def compute_cramers_v(weights: Floats, row_count: float) -> float:
    """Compute Cramér's V of the contingency table `weights`, which has `row_count` observations.

    Bergsma's bias correction makes independent columns score about 0 at any `row_count`.
    """
    fractions = weights[weights.any(axis=1)][:, weights.any(axis=0)] / weights.sum()
    if min(fractions.shape) < 2 or row_count <= 1:
        return 0.0
    phi_squared = (fractions**2 / np.outer(fractions.sum(axis=1), fractions.sum(axis=0))).sum() - 1
    bias = (fractions.shape[0] - 1) * (fractions.shape[1] - 1) / (row_count - 1)
    return float(np.sqrt(max(0.0, phi_squared - bias) / (min(fractions.shape) - 1)))


def drop_sparse_levels(tables: Sequence[Floats], row_count: float) -> list[Floats]:
    """Return the contingency `tables` without the rows and columns that are sparse in each.

    Cramér's V weights all levels alike, so a few rows that synthesis must redraw would dominate
    it. `row_count` is that of the real table.
    """
    min_fraction = min(_SPARSE_LEVEL_FRACTION, _SPARSE_LEVEL_ROWS / row_count)
    masks = [
        np.any([table.sum(axis) >= min_fraction * table.sum() for table in tables], axis=0)
        for axis in (1, 0)
    ]
    return [table[np.ix_(*masks)] for table in tables]


def compute_association(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the difference in Cramér's V for column pairs in `scope`.

    It uses the binned columns, so it also detects nonlinear relations and missingness.
    """
    scores, encoder = [], context.encoder
    for names, table in build_crosstabs(context, scope, 2).items():
        if len(names) == 2:
            shape = encoder.bin_counts[encoder.get_indices(names)]
            sums = (table.real, table.synthetic)
            effective_sizes = [
                dataset_sums[1].sum() ** 2 / dataset_sums[2].sum() for dataset_sums in sums
            ]
            tables = drop_sparse_levels([s[1].reshape(shape) for s in sums], effective_sizes[0])
            real, synthetic = map(compute_cramers_v, tables, effective_sizes, strict=True)
            scores.append(
                score_difference(
                    synthetic - real,
                    np.sqrt(1 / effective_sizes[0] + 1 / effective_sizes[1]),
                    context.z,
                    names,
                )
            )
    return scores

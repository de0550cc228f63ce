"""Attribute inference by linear reconstruction, for an attacker who knows every other column.

A column is reduced to one bit. Each cell of the other columns' tables gives one equation: the mean
bit of its real rows is that of its synthetic rows. Ridge regression solves for every row's bit.
"""

from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import Role
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricUndefinedError,
    Scope,
    Score,
    memoize,
    subsample_indices,
)
from synthwright.evaluation.intervals import compute_risk_difference
from synthwright.evaluation.risk.baseline import score_all_rows
from synthwright.evaluation.risk.marginal_queries import (
    MarginalQueries,
    bin_columns,
    select_tables,
    solve_ridge_path,
)
from synthwright.evaluation.risk.targets import count_selected_units, get_subgroup_mask, index_units

_MAX_UNDECLARED_TARGETS = 4
_MAX_TABLE_COUNTS = np.array([400, 100, 200])  # For all targets together,
_MIN_TABLE_COUNTS = np.array([40, 10, 20])  # but at least this many for each.
_PENALTIES = (0.25, 1, 4, 16, 64)
_VARIANCE_OFFSET = 2
_FOLD_COUNT = 4
_MIN_CONTROL_UNITS = 1000


def compute_attribute_reconstruction(context: MetricContext, scope: Scope) -> list[Score]:
    """For each target column, the balanced accuracy on members minus that on non-members."""
    reference, targets = context.reference, _select_targets(context, scope.columns)
    scores = []
    for target in targets:
        hits, baseline_hits = _run_attack(context, target, len(targets))
        rows = _balance_rows(context, target, get_subgroup_mask(reference, scope.subgroup))
        if reference.has_holdout:
            score = score_all_rows(context, hits, scope.subgroup, rows)
        else:
            if (unit_count := count_selected_units(reference, rows)) < MIN_ROWS:
                raise MetricUndefinedError(f"It takes at least {MIN_ROWS} training units.")
            score = compute_risk_difference(
                hits[rows].mean(), unit_count, baseline_hits[rows].mean(), unit_count, context
            )
        scores.append(replace(score, columns=(context.encoder.names[target],)))
    return scores


def _select_targets(context: MetricContext, names: tuple[str, ...]) -> list[int]:
    """The columns `names`, or else the sensitive ones, or else a sample of the synthesized ones."""
    columns = context.get_column_indices(Scope())
    if len(columns) < 2:
        return []
    if names := names or context.reference.get_names_with_role(Role.SENSITIVE):
        return list(context.encoder.get_indices(names))
    kept = context.candidate.provenance.kept
    columns = np.array([c for c in columns if context.encoder.names[c] not in kept], int)
    rng = context.seed.create_rng("reconstruction targets")
    return list(columns[subsample_indices(len(columns), _MAX_UNDECLARED_TARGETS, rng)])


def _binarize_column(context: MetricContext, column: int) -> tuple[Mask, Mask]:
    """The bits of the real and synthetic rows: whether their bin is below the most even split."""
    real, synthetic = (bins[column] for bins in bin_columns(context))
    split = np.abs(np.bincount(real).cumsum() - len(real) / 2).argmin()
    return real <= split, synthetic <= split


def _balance_rows(context: MetricContext, target: int, is_selected: Mask) -> Mask:
    """The protected rows of `is_selected`, with the more frequent bit of `target` undersampled.

    Accuracy would hide the disclosure of a rare bit. About `_MIN_CONTROL_UNITS` controls remain.
    """
    reference, bits = context.reference, _binarize_column(context, target)[0]
    is_selected = is_selected & reference.is_protected
    is_majority = bits == (2 * bits[is_selected].sum() > is_selected.sum())
    is_control = is_selected & (reference.is_member ^ reference.has_holdout)
    majority_count, minority_count = (
        count_selected_units(reference, is_control & mask) for mask in (is_majority, ~is_majority)
    )
    fraction = max(minority_count, _MIN_CONTROL_UNITS - minority_count) / max(majority_count, 1)
    draws = context.seed.create_rng("balanced rows").random(len(bits))[index_units(reference)]
    return np.asarray(is_selected & (~is_majority | (draws < fraction)))


@memoize
def _run_attack(context: MetricContext, target: int, target_count: int) -> tuple[Mask, Mask]:
    """Whether each real row's bit is recovered, and whether it is without the row's participation.

    The attacker solves for the training rows. Holdout rows are solved for in place of as many
    training rows. Without a holdout, the baseline takes other units' real rows as the file.
    """
    reference = context.reference
    real_bins, synthetic_bins = bin_columns(context)
    real_bits, synthetic_bits = _binarize_column(context, target)
    rng = context.seed.create_rng("attribute reconstruction", int(target))
    columns = np.setdiff1d(context.get_column_indices(Scope()), target)
    max_counts = np.maximum(_MAX_TABLE_COUNTS // target_count, _MIN_TABLE_COUNTS)
    tables = select_tables(real_bins, columns, tuple(max_counts), rng)
    queries = MarginalQueries(tables, real_bins, synthetic_bins)
    units, is_member = index_units(reference), reference.is_member

    def find_hits(rows: Mask, file_bins: Ints, file_bits: Mask) -> Mask:
        guesses = _reconstruct_bits(queries, real_bins.compress(rows, 1), file_bins, file_bits)
        return np.asarray(guesses == real_bits[rows])

    hits = np.zeros((len(_PENALTIES), len(is_member)), bool)
    hits[:, is_member] = find_hits(is_member, synthetic_bins, synthetic_bits)
    baseline_hits, unit_draws = np.zeros_like(hits), rng.random(len(units))[units]
    if reference.has_holdout:
        rows = ~is_member | (unit_draws * is_member.sum() >= (~is_member).sum())
        control_hits = find_hits(rows, synthetic_bins, synthetic_bits)
        hits[:, ~is_member] = control_hits[:, ~is_member[rows]]
        best = hits[:, is_member].mean(axis=1).argmax()
        return hits[best], baseline_hits[best]
    for fold in range(_FOLD_COUNT):
        rows = (unit_draws * _FOLD_COUNT).astype(int) == fold
        if rows.any() and not rows.all():
            file_bins = real_bins.compress(~rows, 1)
            baseline_hits[:, rows] = find_hits(rows, file_bins, real_bits[~rows])
    best_hits, best_baseline_hits = (
        each[each[:, reference.is_protected].sum(axis=1).argmax()] for each in (hits, baseline_hits)
    )
    return best_hits, best_baseline_hits


def _reconstruct_bits(
    queries: MarginalQueries, bins: Ints, file_bins: Ints, file_bits: Mask
) -> Mask:
    """The guessed bit of each row of `bins`, for each of `_PENALTIES`."""
    mean_bit = file_bits.mean()
    counts, file_counts = queries.sum_by_cell(bins), queries.sum_by_cell(file_bins)
    file_means = queries.sum_by_cell(file_bins, file_bits - mean_bit) / file_counts.clip(min=1)
    # The inverse variance of a cell's sum, as estimated from the file's mean.
    weights = file_counts / (
        counts * (file_counts + counts) + _VARIANCE_OFFSET * file_counts + 1e-9
    )

    def apply_gram(row_values: Floats) -> Floats:
        return queries.sum_by_row(bins, weights * queries.sum_by_cell(bins, row_values))

    right_side = queries.sum_by_row(bins, weights * counts * file_means)
    solutions = np.array(solve_ridge_path(apply_gram, right_side, _PENALTIES))
    # Ridge regression shrinks towards the mean, so the file's share of ones sets the cutoff.
    return np.asarray(solutions > np.quantile(solutions, 1 - mean_bit, axis=1, keepdims=True))

"""Generates replicate weights that give a synthetic table the real design's variances.

Each synthetic unit gets the replication method's factors in a random order, so it belongs to no
real PSU. The replicates are then calibrated, as in Fay (1989), to the nearest totals that have the
real replicates' covariance matrix. They depend on the real PSUs only through that matrix.
"""

import numpy as np
import pandas as pd
lazy from scipy.linalg import helmert, orthogonal_procrustes

from synthwright.core.arrays import Floats
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.sample_design import ReplicateSummary
from synthwright.core.table import Table
from synthwright.gold.replicate_features import FeatureMatrix
from synthwright.synthesis.weights import round_weights

_MIN_CONTRAST_UNITS = 15
_MAX_STEPS = 30
_TOLERANCE = 0.005  # The calibration error, relative to the replicates' deviations.
_MIN_FACTOR_RATIO = 0.02  # Calibration changes no factor's sign.
_MAX_RELAXATION = 1.8  # The iteration converges below 2.


@limit_blas_threads()
def generate_replicates(table: Table, summary: ReplicateSummary, rng: np.random.Generator) -> Table:
    """Return the replicate columns of `summary` for the rows and final weights of `table`.

    Their variances are those of a sample with the real design and the row count of `table`.
    """
    weight = summary.replicate_set.weight
    matrix = FeatureMatrix.from_table(table, summary.features, weight)
    unit_count, profiles = int(matrix.unit_indices.max()) + 1, np.array(summary.factor_profiles)
    factors = rng.permuted(profiles[rng.permutation(unit_count) % len(profiles)], axis=1)
    factors = _calibrate_factors(factors, matrix, summary)
    weights = table.get_numbers(weight)
    frame = {
        column.name: round_weights(
            weights * factors[matrix.unit_indices, index],
            column.decimals,
            rng.random(unit_count)[matrix.unit_indices],
        )
        for index, column in enumerate(summary.columns)
    }
    return Table(summary.columns, pd.DataFrame(frame, copy=False))


def _calibrate_factors(factors: Floats, matrix: FeatureMatrix, summary: ReplicateSummary) -> Floats:
    """Alternate between the nearest totals with the real covariance, and linear calibration."""
    basis = matrix.find_supported_basis(_MIN_CONTRAST_UNITS)
    if not basis.size:
        return factors
    unit_totals = matrix.sum_by_unit(matrix.shares)
    unit_shares = np.bincount(matrix.unit_indices, matrix.shares)
    unit_means = unit_totals.multiply(1 / np.where(unit_shares, unit_shares, 1)[:, None]).tocsr()
    gram = basis.T @ (unit_totals.T @ unit_means).toarray() @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > 1e-12 * eigenvalues[-1]
    whitening = (basis @ eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T
    real = np.array(summary.deviations)
    # Centered at the synthetic means, a mean has the same linearized deviations as in the data.
    real += np.outer(unit_totals.sum(axis=0) - summary.feature_means, real[0])
    real = whitening @ real * np.sqrt(summary.row_count / len(matrix.shares))
    # Only contrasts are rotated, so the variance holds about the estimate and about the mean.
    contrasts = helmert(factors.shape[1])
    real_mean, real_contrasts = real.mean(axis=1, keepdims=True), real @ contrasts.T
    step_sizes = factors.clip(0, 1)
    step_sizes *= min(1 / step_sizes.mean(), _MAX_RELAXATION)
    floors = np.minimum(_MIN_FACTOR_RATIO * factors, factors)
    for _ in range(_MAX_STEPS):
        current = whitening @ (unit_totals.T @ (factors - 1))
        rotation = orthogonal_procrustes(real_contrasts, current @ contrasts.T)[0]
        residuals = real_mean + real_contrasts @ rotation @ contrasts - current
        if np.linalg.norm(residuals) <= _TOLERANCE * np.linalg.norm(current):
            break
        factors = np.maximum(
            factors + step_sizes * (unit_means @ (whitening.T @ residuals)), floors
        )
    return factors

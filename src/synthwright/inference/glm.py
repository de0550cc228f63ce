"""Generalized linear models, in time that is linear in the row count.

statsmodels decomposes the whole model matrix several times, which is slow once the matrix exceeds
the processor's cache. Here each iteration is one QR decomposition, block by block.
"""

from typing import Literal, NamedTuple

import numpy as np
lazy from statsmodels.genmod import families

from synthwright.core.arrays import Floats
from synthwright.core.errors import DataError, StudyError

Family = Literal["gaussian", "binomial", "poisson"]

_BLOCK_ROWS = 2048
_MAX_ITERATIONS = 100
_OUTCOME_RANGES = {"gaussian": (-np.inf, np.inf), "binomial": (0, 1), "poisson": (0, np.inf)}


class GlmFit(NamedTuple):
    estimates: Floats
    residuals: Floats  # On the scale of the outcome.
    unscaled_covariance: Floats  # The inverse of the Fisher information at a dispersion of 1.
    dispersion: float


def compute_triangular_factor(matrix: Floats) -> Floats:
    """R of the QR decomposition of `matrix`, by tall-skinny QR. It has the same singular values."""
    block_rows = max(_BLOCK_ROWS, 4 * matrix.shape[1])
    factor = matrix[:0]
    for start in range(0, len(matrix), block_rows):
        factor = np.linalg.qr(np.vstack([factor, matrix[start : start + block_rows]]), mode="r")
    return factor


def has_full_rank(matrix: Floats) -> bool:
    """Whether the columns of `matrix` are linearly independent, whatever their scales."""
    factor = compute_triangular_factor(matrix)
    scaled = factor / np.maximum(np.linalg.norm(factor, axis=0), np.finfo(float).tiny)
    rank = np.linalg.matrix_rank(scaled, rtol=len(matrix) * np.finfo(float).eps)
    return bool(rank == matrix.shape[1])


def fit_glm(matrix: Floats, outcome: Floats, weights: Floats, family: Family) -> GlmFit:
    """Fit `outcome` by iteratively reweighted least squares. `matrix` must have full rank."""
    low, high = _OUTCOME_RANGES[family]
    if outcome.min() < low or outcome.max() > high:
        raise StudyError(f"With family={family!r}, the outcome must lie from {low} to {high}.")
    distribution, previous_deviance = getattr(families, family.title())(), np.inf
    means = distribution.starting_mu(outcome)
    linear_predictor = distribution.predict(means)
    weighted = np.empty((len(matrix), matrix.shape[1] + 1), order="F")
    for _ in range(1 if family == "gaussian" else _MAX_ITERATIONS):
        scales = np.sqrt(weights * distribution.weights(means))
        working_outcome = linear_predictor + distribution.link.deriv(means) * (outcome - means)
        np.multiply(matrix, scales[:, None], out=weighted[:, :-1])
        weighted[:, -1] = working_outcome * scales
        factor = compute_triangular_factor(weighted)[:-1]
        inverse = np.linalg.inv(factor[:, :-1])
        estimates = inverse @ factor[:, -1]
        linear_predictor = matrix @ estimates
        means = distribution.fitted(linear_predictor)
        if not np.isfinite(deviance := distribution.deviance(outcome, means, weights)):
            raise DataError(f"The {family} model diverges. Rescale or leave out extreme values.")
        if np.isclose(deviance, previous_deviance, rtol=1e-12, atol=1e-8):
            break
        previous_deviance = deviance
    dispersion = deviance / (len(matrix) - matrix.shape[1]) if family == "gaussian" else 1.0
    return GlmFit(estimates, outcome - means, inverse @ inverse.T, dispersion)

"""The statistics and regressions of use cases, as sums of bounded row contributions.

The estimating equations are fitted to public reference rows, drawn from the model. Their sums over
the confidential rows are measured with noise, and synthesis is calibrated to those sums.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack, vstack
lazy from scipy.optimize import minimize

from synthwright.core.arrays import Floats, Ints
from synthwright.core.table import Table
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import UseCase
from synthwright.synthesis.private.measurements import Moments
from synthwright.synthesis.sequential.estimating_equations import (
    UseCaseEquations,
    fit_use_case_equations,
)

_CHUNK_ROWS = 20_000
_CLIPPED_ROWS = 6.0  # In standard deviations of the noise's norm, which balances bias and noise.
_MIN_CLIPPED_FRACTION, _MAX_CLIPPED_FRACTION = 0.001, 0.05
_STEPS = 1024  # OpenDP adds noise to integers, so a contribution is a multiple of 1 / 1024.
_MAX_MAGNITUDE = 1e100
# The variance of the model's error in a sum, over the sum's sampling variance.
_PRIOR_VARIANCE_RATIO = 50.0
_MAX_CALIBRATION_STEPS = 60


@dataclass(frozen=True, eq=False)
class MomentQueries:
    """For each analysis of `equations`, the matrix that standardizes a row's contributions."""

    equations: UseCaseEquations
    transforms: tuple[Floats, ...]

    @classmethod
    def fit(
        cls, use_cases: Sequence[UseCase], reference: Table, relative_scale: float
    ) -> MomentQueries | None:
        """The queries of `use_cases`, or None if no row of the public `reference` is in one.

        `relative_scale` is `Moments.scale` over the noisy row count.
        """
        study = Study(use_cases=tuple(use_cases))
        equations = fit_use_case_equations(study, reference, reference.names)
        if equations is None:
            return None
        transforms = (
            _fit_transform(equations.compute_contributions(reference, index), relative_scale)
            for index in range(len(equations.equations))
        )
        return cls(equations, tuple(transforms))

    def iterate_contributions(self, table: Table, index: int) -> Iterator[Ints]:
        """Yield, by chunks of rows, the integer contributions to the analysis at `index`.

        A row's contribution depends on that row alone, and has an L2 norm of at most `_STEPS`.
        """
        table = table.select(self.equations.training.names)
        for start in range(0, len(table), _CHUNK_ROWS):
            chunk = table.take(np.arange(start, min(start + _CHUNK_ROWS, len(table))))
            with np.errstate(all="ignore"):
                raw = self.equations.compute_contributions(chunk, index)
                # Unlike BLAS, a sparse product sums in the same order wherever the row is.
                values = np.nan_to_num(csr_array(raw) @ self.transforms[index])
            values = values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
            norms = np.sqrt(np.sum(values**2, axis=1, keepdims=True))
            yield np.trunc(values / np.maximum(norms, 1) * (_STEPS - 1e-6)).astype(np.int64)

    def measure_sums(
        self, table: Table, session: PrivateSession, rho: float
    ) -> tuple[Moments, ...]:
        """The noisy sums of each analysis over `table`, at a cost of `rho` each."""
        results = []
        for index, transform in enumerate(self.transforms):
            sums = np.zeros(len(transform), np.int64)
            for contributions in self.iterate_contributions(table, index):
                sums += contributions.sum(axis=0)
            sensitivity = _STEPS * session.budget.rows_per_unit
            noisy_sums, scale = session.add_gaussian_noise(sums, sensitivity, rho)
            results.append(Moments(tuple((noisy_sums / _STEPS).tolist()), scale / _STEPS))
        return tuple(results)

    def build_matrix(self, table: Table) -> csr_array:
        """Each row's contributions to all analyses, on the scale of `Moments.sums`."""
        blocks = [
            vstack([csr_array(each / _STEPS) for each in self.iterate_contributions(table, index)])
            for index in range(len(self.transforms))
        ]
        return csr_array(hstack(blocks, format="csr"))


def _fit_transform(contributions: Floats, relative_scale: float) -> Floats:
    """A matrix that decorrelates `contributions`, and puts most rows in the unit ball.

    Each equation is scaled by its nonzero rows, so that a small group has no more than its share.
    """
    spreads = np.sqrt(np.mean(contributions**2, axis=0))
    inverse_spreads = np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
    standardized = contributions * inverse_spreads
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized / len(standardized))
    is_kept = eigenvalues > 1e-8
    basis = eigenvectors[:, is_kept]
    whitening = basis / np.sqrt(eigenvalues[is_kept]) @ basis.T
    transform = inverse_spreads[:, None] * whitening * np.sqrt(np.mean(contributions != 0, axis=0))
    norms = np.linalg.norm(contributions @ transform, axis=1)
    if not norms.any():
        return np.asarray(transform)
    fraction = _CLIPPED_ROWS * relative_scale * np.sqrt(is_kept.sum()) / np.mean(norms > 0)
    fraction = np.clip(fraction, _MIN_CLIPPED_FRACTION, _MAX_CLIPPED_FRACTION)
    radius = np.quantile(norms[norms > 0], 1 - fraction)
    return np.asarray(transform / radius)


def calibrate_weights(matrix: csr_array, weights: Floats, moments: Sequence[Moments]) -> Floats:
    """Tilt `weights`, which sum to the row count, so that the sums of `matrix` approach `moments`.

    A sum that is mostly noise moves them little.
    """
    sums = np.concatenate([each.sums for each in moments])
    variances = np.concatenate([np.full(len(each.sums), each.scale**2) for each in moments])
    row_count = weights.sum()
    # The floor keeps the optimum finite where no tilt can reach a sum.
    penalties = np.maximum(variances / _PRIOR_VARIANCE_RATIO, 1 + row_count / len(weights))
    step_scales = 1 / np.sqrt(matrix.power(2).T @ weights + penalties)

    def tilt_weights(multipliers: Floats) -> tuple[Floats, float]:
        scores = matrix @ multipliers
        tilted = weights * np.exp(scores - scores.max())
        return tilted * (row_count / tilted.sum()), scores.max() + np.log(tilted.sum() / row_count)

    def compute_loss(steps: Floats) -> tuple[float, Floats]:
        multipliers = steps * step_scales
        tilted, log_normalizer = tilt_weights(multipliers)
        loss = row_count * log_normalizer + multipliers @ (penalties * multipliers / 2 - sums)
        return loss, step_scales * (matrix.T @ tilted - sums + penalties * multipliers)

    options = {"maxiter": _MAX_CALIBRATION_STEPS, "gtol": 0.02}
    result = minimize(compute_loss, 0 * sums, jac=True, method="L-BFGS-B", options=options)
    return tilt_weights(result.x * step_scales)[0]

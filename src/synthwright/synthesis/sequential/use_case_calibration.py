"""Exact calibration to the estimating equations of the use cases, at every protection level."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.sequential.estimating_equations import MAX_EQUATIONS, UseCaseEquations
from synthwright.synthesis.sequential.row_batch import RowBatch

MIN_UNITS_PER_EQUATION = 40
# The (n, k) dominance rules: the n largest units may have at most a fraction k of the variance.
DOMINANCE_RULES = ((1, 0.5), (10, 0.9))
TOLERANCE = 0.01  # In standard errors.
MAX_CHANGED_FRACTION = 0.5  # Beyond this, the equations are taken to be infeasible.
_MIN_INDEPENDENT_NORM = 1e-7
_MAX_PENALTY = 1000.0


@dataclass(frozen=True, repr=False, eq=False)
class UseCaseTarget:
    """Orthonormal combinations of the equations that may be matched. Confidential."""

    equations: UseCaseEquations
    selections: list[Ints]  # For each analysis, the indices of its matched equations.
    means: Floats
    whitening: Floats

    def compute_deviations(self, batch: RowBatch, row_indices: Ints) -> Floats:
        """Return the contributions of `row_indices` of `batch`, standardized as in the target."""
        equations, training = self.equations, self.equations.training
        table = batch.take(row_indices, training.names).to_table(training.names)
        table = replace(table, columns=training.columns)
        contributions = np.hstack(
            [
                equations.compute_contributions(table, index)[:, selection]
                for index, selection in enumerate(self.selections)
            ]
        )
        return np.asarray((contributions - self.means) @ self.whitening, np.float32)


def build_use_case_target(
    equations: UseCaseEquations, target_rows: Ints, units: Ints
) -> UseCaseTarget | None:
    """Select the equations to match over `target_rows`, whose unit ids are `units`; None if none.

    Each equation is orthogonalized against those before it, and omitted if a few units dominate
    the remainder. That also omits a statistic that would reveal a small group by differencing.
    """
    table, unit_indices = equations.training.take(target_rows), pd.factorize(units)[0]
    limit = min(MAX_EQUATIONS, (unit_indices.max() + 1) // MIN_UNITS_PER_EQUATION)
    basis, triangle = np.empty((limit, len(table))), np.zeros((limit, limit))
    selections, means = list[Ints](), list[float]()
    for analysis_index in range(len(equations.equations)):
        selection = []
        for index, values in enumerate(equations.compute_contributions(table, analysis_index).T):
            if (count := len(means)) == limit:
                break
            centred = values - values.mean()
            projection = basis[:count] @ centred
            remainder = centred - projection @ basis[:count]
            norm = np.linalg.norm(remainder)
            if norm > _MIN_INDEPENDENT_NORM * np.linalg.norm(values) and not any(
                _is_dominated(np.bincount(unit_indices, each)) for each in (centred, remainder)
            ):
                basis[count], triangle[: count + 1, count] = remainder / norm, [*projection, norm]
                selection.append(index)
                means.append(values.mean())
        selections.append(np.array(selection, np.int64))
    if not means:
        return None
    whitening = np.linalg.inv(triangle[: len(means), : len(means)]) * np.sqrt(len(table))
    return UseCaseTarget(equations, selections, np.array(means), whitening)


def _is_dominated(unit_sums: Floats) -> bool:
    squares = unit_sums**2
    return any(
        np.partition(squares, -count)[-count:].sum() >= fraction * squares.sum()
        for count, fraction in DOMINANCE_RULES
    )


@compile_kernel
def select_balanced_alternatives(costs: Floats, deviations: Floats) -> Ints:
    """Return an alternative for each row, such that their `deviations` sum to about 0.

    `costs` has shape (rows, alternatives), and `deviations` (rows, alternatives, equations). This
    is the quadratic penalty method: the penalty doubles in each sweep, so that the changes that
    add least to `costs` are made first.
    """
    row_count, alternative_count, equation_count = deviations.shape
    selected, residuals = np.empty(row_count, np.int64), np.zeros(equation_count)
    for row in range(row_count):
        selected[row] = costs[row].argmin()
        for equation in range(equation_count):
            residuals[equation] += deviations[row, selected[row], equation]
    penalty, change_count = 0.01 / (np.abs(residuals).max() + 1), 0
    while (
        np.abs(residuals).max() > TOLERANCE * np.sqrt(row_count)
        and penalty < _MAX_PENALTY
        and change_count < MAX_CHANGED_FRACTION * row_count
    ):
        for row in range(row_count):
            current = deviations[row, selected[row]]
            best, min_cost = selected[row], costs[row, selected[row]]
            for alternative in range(alternative_count):
                increase = 0.0
                for equation in range(equation_count):
                    change = deviations[row, alternative, equation] - current[equation]
                    increase += change * (residuals[equation] + change / 2)
                cost = costs[row, alternative] + penalty * increase
                if cost < min_cost:
                    best, min_cost = alternative, cost
            if best != selected[row]:
                for equation in range(equation_count):
                    residuals[equation] += deviations[row, best, equation] - current[equation]
                selected[row], change_count = best, change_count + 1
        penalty *= 2
    return selected

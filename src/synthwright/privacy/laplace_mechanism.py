"""The mechanism of validation answers: OpenDP's discrete Laplace noise on integer totals."""

from dataclasses import dataclass

import numpy as np
lazy from opendp.accuracy import discrete_laplacian_scale_to_accuracy
lazy from opendp.domains import atom_domain, vector_domain
lazy from opendp.measurements import make_laplace
lazy from opendp.metrics import l1_distance
lazy from opendp.mod import enable_features

from synthwright.core.arrays import Floats, Ints
from synthwright.core.errors import SynthwrightError

# Amounts are summed in fixed point, since floating-point sums leak through their low-order bits.
_FIXED_POINT_SCALE = 2**20


@dataclass(frozen=True)
class NoisyTotals:
    totals: Floats
    scale: float  # Of the Laplace noise on each total.
    margin: float  # The absolute noise is below this with probability at least 0.95.


def add_laplace_noise(counts: Ints, sensitivity: int, epsilon: float) -> NoisyTotals:
    """Add discrete Laplace noise to `counts` at a privacy loss of at most `epsilon`.

    `sensitivity` is the L1 sensitivity of `counts` to one unit.
    """
    enable_features("contrib")
    scale = sensitivity / epsilon * (1 + 1e-12)  # OpenDP rounds the cost upward.
    mechanism = make_laplace(vector_domain(atom_domain(T="i64")), l1_distance(T="i64"), scale)
    if mechanism.map(sensitivity) > epsilon:
        raise SynthwrightError("The noise would cost more of the privacy budget than was charged.")
    margin = discrete_laplacian_scale_to_accuracy(scale, alpha=0.05)
    return NoisyTotals(np.array(mechanism(counts.tolist()), dtype=float), scale, margin)


def compute_noisy_sums(
    cells: Ints,
    cell_count: int,
    amounts: Floats | None,
    bound: float,
    rows_per_unit: int,
    epsilon: float,
) -> NoisyTotals:
    """Sum `amounts` per cell, clipped to the public `bound`, and add noise for `epsilon`.

    If `amounts` is None, count the rows. One unit contributes at most `rows_per_unit` rows.
    """
    if amounts is None:
        return add_laplace_noise(np.bincount(cells, minlength=cell_count), rows_per_unit, epsilon)
    bound = bound or 1.0
    # Not divided by `resolution`: it underflows for a tiny `bound`, and NaN casts to INT64_MIN.
    fixed_point_amounts = np.rint((amounts / bound).clip(-1, 1) * _FIXED_POINT_SCALE).astype(
        np.int64
    )
    totals = np.zeros(cell_count, np.int64)
    np.add.at(totals, cells, fixed_point_amounts)
    noisy = add_laplace_noise(totals, rows_per_unit * _FIXED_POINT_SCALE, epsilon)
    resolution = bound / _FIXED_POINT_SCALE
    return NoisyTotals(
        noisy.totals * resolution, noisy.scale * resolution, noisy.margin * resolution
    )

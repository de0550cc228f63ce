"""The noise and selection of private synthesis. Every sample is drawn by OpenDP, unseeded."""

import math
from collections.abc import Mapping

import numpy as np
lazy from opendp.domains import atom_domain, map_domain, vector_domain
lazy from opendp.measurements import make_gaussian, make_gaussian_threshold, make_noisy_top_k
lazy from opendp.measures import zero_concentrated_divergence
lazy from opendp.metrics import absolute_distance, l02inf_distance, l2_distance, linf_distance
lazy from opendp.mod import Measurement, binary_search, enable_features

from synthwright.core.arrays import Floats, Ints
from synthwright.core.errors import SynthwrightError
from synthwright.privacy.budget import PrivacyBudget

# OpenDP rounds each cost upward, so scales are raised by this factor to stay within `rho`.
_SCALE_MARGIN = 1 + 1e-10


def compute_gaussian_scale(sensitivity: float, rho: float) -> float:
    """The standard deviation of the noise that costs `rho` at the L2 `sensitivity`."""
    return sensitivity / math.sqrt(2 * rho) * _SCALE_MARGIN


class PrivateSession:
    """A privacy filter: it runs mechanisms until their costs, as OpenDP maps them, reach `budget`.

    Each call may depend on earlier outputs. A call that would exceed the budget draws nothing.
    """

    def __init__(self, budget: PrivacyBudget) -> None:
        enable_features("contrib")
        self.budget = budget
        self.remaining_rho = budget.rho
        self.remaining_delta = budget.threshold_delta

    def add_gaussian_noise(
        self, counts: Ints, sensitivity: float, rho: float
    ) -> tuple[Ints, float]:
        """Return `counts` with discrete Gaussian noise that costs `rho`, and the noise's scale.

        `sensitivity` is the L2 sensitivity of the whole array to one unit. `counts` must be
        integers, since floating-point sums leak through their low-order bits.
        """
        scale = compute_gaussian_scale(sensitivity, rho)
        mechanism = make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T=float), scale)
        values = counts.astype(np.int64, casting="safe").flatten()
        self._spend_budget(mechanism.map(float(sensitivity)))
        return np.array(mechanism(values), np.int64).reshape(counts.shape), scale

    def select_noisy_max(
        self,
        scores: Floats,
        sensitivity: float,
        rho: float,
        k: int = 1,
        *,
        monotonic: bool = False,
    ) -> list[int]:
        """The indices of the `k` highest `scores`, best first, by the exponential mechanism.

        One unit changes each score by at most `sensitivity`, and if `monotonic` changes all of
        them in one direction. The `k` selections together cost `rho`.
        """
        scale = sensitivity * (1 if monotonic else 2) * math.sqrt(k / (8 * rho)) * _SCALE_MARGIN
        mechanism = make_noisy_top_k(
            vector_domain(atom_domain(T=float, nan=False)),
            linf_distance(T=float, monotonic=monotonic),
            zero_concentrated_divergence(),
            k,
            scale,
        )
        self._spend_budget(mechanism.map(float(sensitivity)))
        return list(mechanism(np.asarray(scores, np.float64).tolist()))

    def release_keys(
        self, counts: Mapping[str, int], rho: float, delta: float
    ) -> tuple[dict[str, int], float]:
        """Return the noisy counts that exceed a threshold, sorted by key, and the noise's scale.

        `counts` are row counts, in which each row has at most one key. A key that a single unit
        holds is released with probability at most `delta`.
        """
        row_cap = self.budget.rows_per_unit
        distance = (row_cap, float(row_cap), float(row_cap))
        scale = compute_gaussian_scale(row_cap, rho)

        def build_mechanism(threshold: float) -> Measurement:
            return make_gaussian_threshold(
                map_domain(atom_domain(T=str), atom_domain(T="i64")),
                l02inf_distance(absolute_distance(T=float)),
                scale,
                int(threshold),
            )

        def is_private(threshold: float) -> bool:
            return bool(build_mechanism(threshold).map(distance)[1] <= delta)

        bounds = (row_cap + 1, row_cap + 2 + math.ceil(40 * scale))
        threshold = bounds[0] if is_private(bounds[0]) else binary_search(is_private, bounds)
        mechanism = build_mechanism(threshold)
        self._spend_budget(*mechanism.map(distance))
        # Hexadecimal keys, since OpenDP's strings end at a null character.
        released = mechanism({key.encode().hex(): int(n) for key, n in counts.items() if n > 0})
        return {bytes.fromhex(key).decode(): released[key] for key in sorted(released)}, scale

    def _spend_budget(self, rho: float, delta: float = 0.0) -> None:
        if not (rho <= self.remaining_rho and delta <= self.remaining_delta):
            raise SynthwrightError(
                f"A mechanism costs rho {rho:g} and delta {delta:g}, but only rho "
                f"{self.remaining_rho:g} and delta {self.remaining_delta:g} remain."
            )
        self.remaining_rho -= rho
        self.remaining_delta -= delta

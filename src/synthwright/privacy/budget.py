"""The budget of one measurement of a table, in zero-concentrated differential privacy (zCDP)."""

import math
from dataclasses import dataclass

import numpy as np

from synthwright.schemas.differential_privacy import DifferentialPrivacy

# Renyi orders, less 1. Each gives a valid bound, so the grid's spacing costs only tightness.
_ORDER_OFFSETS = np.geomspace(1e-9, 1e12, 20_001)
_ROUNDING_MARGIN = 1e-9
# The probability of publishing a key that one unit alone holds. It adds up over such units.
_MAX_THRESHOLD_DELTA = 1e-9


@dataclass(frozen=True)
class PrivacyBudget:
    """`threshold_delta`-approximate `rho`-zCDP, for adding or removing one unit.

    A unit has at most `rows_per_unit` rows, and every sensitivity must allow for that.
    """

    rho: float
    threshold_delta: float = 0.0  # For releasing keys that the study does not declare.
    rows_per_unit: int = 1

    @classmethod
    def from_settings(
        cls, settings: DifferentialPrivacy, *, releases_keys: bool = False
    ) -> PrivacyBudget:
        """The largest budget that implies the `epsilon` and `delta` of `settings`.

        With `releases_keys`, up to half of `delta` is reserved for thresholding.
        """
        threshold_delta = min(settings.delta / 2, _MAX_THRESHOLD_DELTA) if releases_keys else 0.0
        rho = compute_rho(settings.epsilon, settings.delta - threshold_delta)
        return cls(rho, threshold_delta, settings.rows_per_unit or 1)


def compute_rho(epsilon: float, delta: float) -> float:
    """The largest rho for which rho-zCDP implies (`epsilon`, `delta`)-differential privacy.

    Solves the conversion of Canonne, Kamath and Steinke (2020) for rho at each Renyi order.
    """
    orders = 1 + _ORDER_OFFSETS
    conversion_terms = (
        np.log(_ORDER_OFFSETS / orders) - (math.log(delta) + np.log(orders)) / _ORDER_OFFSETS
    )
    return float(np.max((epsilon - conversion_terms) / orders)) * (1 - _ROUNDING_MARGIN)

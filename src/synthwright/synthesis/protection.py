"""The settings that `synthesis.protection` determines, as continuous functions of its level."""

from typing import NamedTuple

import numpy as np

from synthwright.schemas.plan import PROTECTION_LEVELS, Protection


class ProtectionSettings(NamedTuple):
    """Every field increases with the protection level."""

    split_factor: float  # Multiplies the significance threshold of a split of `boosted`.
    term_factor: float  # The same for its deterministic rules and code effects.
    min_leaf: float  # The default of `synthesis.min_leaf`, before rounding.
    min_cell_units: float  # Calibration does not use the confidential count of a smaller cell.
    cell_tolerance: float  # Standard errors by which a cell's target may differ from that count.
    noise_factor: float  # Multiplies the sampling variance in a cell's empirical Bayes factor.
    knot_spacing: float  # Rows between the knots of a numeric margin; 5 or less is no smoothing.


_SETTINGS_BY_LEVEL = {
    PROTECTION_LEVELS["light"]: ProtectionSettings(0.6, 0.6, 5, 10, 0.1, 0.1, 1),
    PROTECTION_LEVELS["standard"]: ProtectionSettings(2.5, 1, 10, 15, 2, 1, 4),
    PROTECTION_LEVELS["strong"]: ProtectionSettings(6, 2.5, 40, 50, 3, 3, 25),
    1.0: ProtectionSettings(20, 10, 160, 200, 5, 30, 160),
}


def interpolate_settings(protection: Protection | float) -> ProtectionSettings:
    """Return the settings for `protection`, a name or a level from 0 to 1.

    Each setting is log-linear in the level between the named levels.
    """
    level = PROTECTION_LEVELS[protection] if isinstance(protection, str) else protection
    return ProtectionSettings._make(
        float(np.exp(np.interp(level, list(_SETTINGS_BY_LEVEL), log_values)))
        for log_values in np.log(list(_SETTINGS_BY_LEVEL.values())).T
    )


def compute_default_min_leaf(protection: Protection | float) -> int:
    """Return the `min_leaf` that applies at `protection` when the plan sets none."""
    return round(interpolate_settings(protection).min_leaf)

"""The protection level is continuous, and the names are points on it."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import synthwright
from synthwright.schemas.plan import Plan
from synthwright.synthesis.protection import compute_default_min_leaf, interpolate_settings


@pytest.mark.parametrize(
    ("name", "level", "min_leaf"), [("light", 0, 5), ("standard", 0.25, 10), ("strong", 0.6, 40)]
)
def test_interpolate_settings_name_equals_its_level(name, level, min_leaf):
    assert Plan(protection=name).protection_level == Plan(protection=level).protection_level
    assert interpolate_settings(name) == interpolate_settings(level)
    assert compute_default_min_leaf(level) == min_leaf


def test_interpolate_settings_higher_level_increases_every_setting():
    settings = np.array([interpolate_settings(level) for level in np.linspace(0, 1, 41)])
    assert (np.diff(settings, axis=0) > 0).all()


@pytest.mark.parametrize("protection", [-0.1, 1.1, True, float("nan"), "high"])
def test_plan_invalid_protection_raises(protection):
    with pytest.raises(ValidationError):
        Plan(protection=protection)


def test_synthesize_higher_protection_copies_less_sampling_noise():
    rng = np.random.default_rng(0)
    real = pd.DataFrame(rng.integers(0, 8, (3000, 5))).add_prefix("q")

    def count_pairs(frame):
        pairs = combinations(frame.to_numpy().T, 2)
        return np.concatenate([np.bincount(8 * a + b, minlength=64) for a, b in pairs])

    correlations = [
        np.corrcoef(count_pairs(real), count_pairs(synthetic))[0, 1]
        for protection in (0, 0.12, 0.25)
        for synthetic in synthwright.synthesize(
            real, {"synthesis": {"protection": protection}}, seed=0
        )
    ]
    assert correlations == sorted(correlations, reverse=True)
    assert correlations[0] > 0.9 > 0.6 > correlations[-1]

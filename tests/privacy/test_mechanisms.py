"""The budget's conversion, and the scale and cost of each mechanism."""

import numpy as np
import opendp.prelude as dp
import pytest

from synthwright.core.errors import SynthwrightError
from synthwright.privacy.budget import PrivacyBudget, compute_rho
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.schemas.differential_privacy import DifferentialPrivacy


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-9), (1, 1e-9), (10, 1e-5), (100, 1e-12)])
def test_compute_rho_matches_opendp_conversion(epsilon, delta):
    dp.enable_features("contrib")
    scale = (2 * compute_rho(epsilon, delta)) ** -0.5
    mechanism = dp.m.make_gaussian(
        dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float), scale
    )
    converted = dp.c.make_zCDP_to_approxDP(mechanism).map(1.0).epsilon(delta)
    assert 0.9999 * epsilon < converted <= epsilon


@pytest.mark.parametrize(("delta", "expected_delta"), [(1e-9, 5e-10), (1e-4, 1e-9)])
def test_from_settings_with_key_release_reserves_a_small_delta(delta, expected_delta):
    settings = DifferentialPrivacy(epsilon=1, delta=delta, rows_per_unit=3)
    budget = PrivacyBudget.from_settings(settings, releases_keys=True)
    assert budget == PrivacyBudget(compute_rho(1, delta - expected_delta), expected_delta, 3)


def test_add_gaussian_noise_has_the_scale_that_rho_implies():
    session = PrivateSession(PrivacyBudget(1.0))
    noisy, scale = session.add_gaussian_noise(np.zeros((40, 100), np.int32), 3, 0.02)
    assert noisy.shape == (40, 100)
    assert scale == pytest.approx(15)
    assert noisy.std() == pytest.approx(15, rel=0.08)
    assert session.remaining_rho == pytest.approx(0.98)


def test_add_gaussian_noise_with_floats_raises():
    with pytest.raises(TypeError):
        PrivateSession(PrivacyBudget(1.0)).add_gaussian_noise(np.zeros(3), 1, 0.1)


def test_session_spends_whole_budget_in_parts_and_then_raises():
    session = PrivateSession(PrivacyBudget(0.7))
    for _ in range(7):
        session.add_gaussian_noise(np.zeros(1, np.int64), 1, 0.1)
    with pytest.raises(SynthwrightError, match="remain"):
        session.select_noisy_max(np.zeros(2), 1, 1e-6)


@pytest.mark.parametrize("monotonic", [False, True])
def test_select_noisy_max_returns_best_scores_and_costs_rho(monotonic):
    session = PrivateSession(PrivacyBudget(1.0))
    scores = np.array([0.0, 2000, 0, 1000])
    assert session.select_noisy_max(scores, 2, 0.25, k=2, monotonic=monotonic) == [1, 3]
    assert session.remaining_rho == pytest.approx(0.75)


def test_release_keys_withholds_single_unit_keys_and_sorts_the_rest():
    session = PrivateSession(PrivacyBudget(1.0, 1e-9, rows_per_unit=4))
    counts = {"z": 900, "é\0a": 700, "b": 800, **{f"rare {index}": 4 for index in range(200)}}
    released, scale = session.release_keys(counts, 0.5, 1e-9)
    assert list(released) == ["b", "z", "é\0a"]
    assert scale == pytest.approx(4)


def test_release_keys_without_keys_returns_none():
    assert PrivateSession(PrivacyBudget(1.0, 1e-9)).release_keys({}, 0.5, 1e-9)[0] == {}

"""Structure that the `boosted` method learns without declarations in the study."""

import numba
import numpy as np
import pandas as pd
import pytest

import synthwright
import synthwright.synthesis.methods  # Before `boosting`, which imports one of its modules.
from support.datasets import generate_people
from synthwright.synthesis.boosting.gradient_boosting import MAX_NODES, fit_boosted_trees


def synthesize_boosted(frame, **plan):
    return synthwright.synthesize(frame, {"synthesis": {"method": "boosted", **plan}}, seed=1)[0]


def test_boosted_skip_patterns_are_preserved_exactly():
    synthetic = synthesize_boosted(generate_people(4000))
    assert (synthetic["income"].isna() == (synthetic["age"] < 16)).all()
    assert (synthetic.loc[synthetic["works"] == "no", "income"].fillna(0) == 0).all()


def test_boosted_nested_codes_and_mappings_are_preserved():
    rng = np.random.default_rng(0)
    school = rng.integers(0, 300, 9000)
    district, rating = rng.integers(0, 25, 300)[school], rng.integers(10, 60, 300)[school]
    frame = pd.DataFrame({"school": school, "district": district, "rating": rating})
    frame[["school", "district"]] = "code " + frame[["school", "district"]].astype(str)
    synthetic = synthesize_boosted(frame)
    assert len(synthetic.merge(frame.drop_duplicates())) / len(synthetic) > 0.995


def test_boosted_undeclared_formula_has_small_relative_error():
    rng = np.random.default_rng(1)
    height = rng.normal(170, 10, 5000).round(1)
    weight = (rng.lognormal(3.2, 0.2, 5000) * (height / 100) ** 2).round(1)
    bmi = (weight / (height / 100) ** 2).round(2)
    synthetic = synthesize_boosted(pd.DataFrame({"height": height, "weight": weight, "bmi": bmi}))
    error = synthetic["weight"] / (synthetic["height"] / 100) ** 2 / synthetic["bmi"] - 1
    assert error.abs().median() < 0.005


def test_boosted_interaction_without_main_effects_is_preserved():
    rng = np.random.default_rng(2)
    a, b = rng.random((2, 4000)) < 0.5
    frame = pd.DataFrame({"a": a, "b": b, "c": (a ^ b) ^ (rng.random(4000) < 0.1)})
    synthetic = synthesize_boosted(frame, calibrate=False)
    assert ((synthetic["a"] ^ synthetic["b"]) == synthetic["c"]).mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_boosted_independent_columns_are_not_overfitted():
    rng = np.random.default_rng(3)
    training, holdout = (
        pd.DataFrame(rng.integers(0, 4, (3000, 8))).add_prefix("q") for _ in range(2)
    )
    synthetic = synthesize_boosted(training, calibrate=False).drop_duplicates()
    assert len(synthetic.merge(training)) < 1.4 * len(synthetic.merge(holdout))


def compute_total_variation(real, synthetic):
    fractions = [
        frame.value_counts(["region", "education"], normalize=True) for frame in (real, synthetic)
    ]
    return fractions[0].sub(fractions[1], fill_value=0).abs().sum() / 2


def test_boosted_light_calibration_matches_training_table():
    real = generate_people(4000)
    uncalibrated_distance = compute_total_variation(real, synthesize_boosted(real, calibrate=False))
    calibrated = synthesize_boosted(real, protection="light")
    assert compute_total_variation(real, calibrated) < uncalibrated_distance / 3


def test_boosted_calibration_reduces_variance_between_implicates():
    real = generate_people(2000)[["region", "sex", "age", "education"]]
    distances = []
    for calibrate in (False, True):
        study = {"synthesis": {"calibrate": calibrate, "implicates": 8}}
        implicates = synthwright.synthesize(real, study, seed=1)
        distances.append(
            sum(map(compute_total_variation, implicates[:-1], implicates[1:], strict=True))
        )
    assert distances[1] < distances[0] / 2


def test_fit_boosted_trees_rows_omitted_from_search_get_their_leaf_step():
    """The last 1,000 rows are predicted almost exactly, except for 10 outliers among them."""
    bins = np.repeat(np.array([[0], [1]], np.uint8), 1000, axis=0)
    labels = np.concatenate([np.arange(1000) % 2 == 0, np.arange(1000) < 10])
    odds = np.repeat([1.0, 1e-6], 1000)

    @numba.njit
    def fit_trees(bins, offsets, is_category, labels, odds, histograms):
        fit_boosted_trees(
            bins, offsets, is_category, labels, odds, 5.0, 1.0, histograms, [(0, 0, 0, 0.0)]
        )

    offsets, histograms = np.array([0, 2], np.uint32), np.empty((MAX_NODES, 4))
    fit_trees(bins, offsets, np.array([False]), labels, odds, histograms)
    assert odds[1000:] == pytest.approx(odds[-1])
    assert 0.002 < odds[-1] < 0.02


def test_boosted_repeated_rows_of_a_unit_are_no_evidence_for_its_pair_of_values():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "person_id": np.arange(1500),
            "grade": rng.integers(0, 30, 1500).astype(str),
            "balance": rng.uniform(0, 1, 1500).round(6),
        }
    )
    real = people.loc[people.index.repeat(8)]
    study = {"columns": {"grade": {"type": "category"}}, "synthesis": {"order": ["grade"]}}
    (synthetic,) = synthwright.synthesize(real, study, seed=1)

    def list_cells(frame):
        return pd.MultiIndex.from_arrays([frame["grade"], (frame["balance"] * 100).astype(int)])

    # The columns are independent, so by chance a row is in an occupied cell 39% of the time.
    assert list_cells(synthetic).isin(list_cells(people)).mean() < 0.5

"""The gate on pupils in schools and on long panels."""

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.clustered import generate_pupils
from synthwright.core.verdict import Outcome
from synthwright.evaluation.cluster_metrics import estimate_intraclass_correlation
from synthwright.evaluation.risk.outlying_matches import ScoredPairs, count_outlying_matches
from synthwright.release.fitness_for_use import assess_declared_uses, assess_general_uses
from synthwright.release.public_metadata import SupportLevel

STUDY = {
    "panel": {"id": "pupil", "time": "year"},
    "clusters": [{"id": "school"}, {"id": "teacher"}],
    "use_cases": [{"name": "gap", "regressions": [{"response": "score", "predictors": ["poor"]}]}],
}
REAL, FRESH = (generate_pupils(80, seed, class_size=14) for seed in (0, 1))
TRAINING, HOLDOUT = REAL[REAL.pupil % 3 > 0], REAL[REAL.pupil % 3 == 0]


def evaluate_pupils(synthetic):
    return synthwright.evaluate(TRAINING, synthetic, holdout=HOLDOUT, study=STUDY, everything=False)


def list_failures(evaluation):
    return {check.name for check in evaluation.verdict.failures}


def test_estimate_intraclass_correlation_is_unbiased_with_valid_error():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(100), rng.integers(2, 30, 100))
    samples = (rng.normal(0, 1, 100)[codes] + rng.normal(0, 2, len(codes)) for _ in range(300))
    values, errors = np.transpose([estimate_intraclass_correlation(x, codes) for x in samples])
    assert values.mean() == pytest.approx(0.2, abs=0.01)
    assert errors.mean() == pytest.approx(values.std(), rel=0.2)


def test_evaluate_fresh_sample_of_schools_passes():
    assert list_failures(evaluate_pupils(FRESH)) == set()


def test_evaluate_lost_school_effects_and_nesting_fail_and_are_unsupported():
    synthetic = generate_pupils(80, 1, school_sd=0.5, class_size=14)
    synthetic["teacher"] //= 10  # Each now teaches all three years.
    evaluation = evaluate_pupils(synthetic)
    assert {"intraclass_correlation", "broken_clusters"} <= list_failures(evaluation)
    supports = {use.name: use.support for use in assess_general_uses(evaluation.verdict)}
    assert supports["Multilevel models"] is SupportLevel.UNSUPPORTED
    (use,) = assess_declared_uses(evaluation.study, evaluation.verdict)
    assert use.support is not SupportLevel.SUPPORTED


def test_evaluate_one_copied_school_with_perturbed_scores_fails():
    school = TRAINING[TRAINING.school == 7]
    noise = np.random.default_rng(0).normal(0, 1, (len(school), 2)).round(1)
    school = school.assign(score=school.score + noise[:, 0], reading=school.reading + noise[:, 1])
    assert "copied_clusters" in list_failures(evaluate_pupils(pd.concat([FRESH, school])))


def test_evaluate_split_schools_fail_cluster_sizes():
    synthetic = FRESH.assign(school=FRESH.school * 10 + FRESH.pupil % 3)
    assert "cluster_sizes" in list_failures(evaluate_pupils(synthetic))


@pytest.mark.parametrize(("score", "expected"), [(22, 0), (35, 1)])
def test_count_outlying_matches_needs_ratio_that_outweighs_pair_count(score, expected):
    members = np.arange(41)
    scores = np.append(score, np.linspace(13.5, 12.5, 40))
    pairs = ScoredPairs(members, np.append(15_000, members[1:] + 100), scores, surprisals=scores)
    sizes = (10_000, 0, 10_000)
    assert count_outlying_matches(pairs, sizes, 0.005, np.random.default_rng(0)) == expected


def generate_wages(seed, trait_sd, persistence):
    """Records whose correlation at lag 1 is 0.7 for both (1, 0.4) and (0, 0.7)."""
    rng = np.random.default_rng(seed)
    shocks = rng.normal(size=(12, 700))
    for year in range(1, 12):
        shocks[year] = persistence * shocks[year - 1] + (1 - persistence**2) ** 0.5 * shocks[year]
    wages = 50 + 10 * (shocks + rng.normal(0, trait_sd, 700)) / np.hypot(1, trait_sd)
    year, person = np.divmod(np.arange(wages.size), 700)
    return pd.DataFrame(
        {"person": person + seed * 1000, "year": year, "wage": wages.ravel().round(1)}
    )


def evaluate_wages(synthetic):
    training, holdout = generate_wages(0, 1, 0.4), generate_wages(1, 1, 0.4)
    study = {"panel": {"id": "person", "time": "year"}}
    return synthwright.evaluate(training, synthetic, holdout=holdout, study=study, everything=False)


def test_evaluate_panel_that_forgets_traits_misses_lag_correlation():
    outcomes = evaluate_wages(generate_wages(2, 0, 0.7)).checks.outcome
    assert (outcomes["lag_correlation"], outcomes["copied_histories"]) == (
        Outcome.FAIL,
        Outcome.PASS,
    )


def test_evaluate_one_history_copied_after_its_fourth_record_fails():
    synthetic = generate_wages(2, 1, 0.4)
    is_copied = (synthetic.person == 2000) & (synthetic.year >= 4)
    synthetic.loc[is_copied, "wage"] = generate_wages(0, 1, 0.4).wage[is_copied]
    outcomes = evaluate_wages(synthetic).checks.outcome
    assert (outcomes["lag_correlation"], outcomes["copied_histories"]) == (
        Outcome.PASS,
        Outcome.FAIL,
    )

"""A declared regression is judged by its worst coefficient, whatever their number."""

import numpy as np
import pandas as pd
import pytest

from support.evaluation import build_context, build_study
from synthwright.core.verdict import EvaluationResult, Outcome
from synthwright.evaluation.measurement import to_measurement
from synthwright.evaluation.registry import METRIC_FUNCTIONS
from synthwright.evaluation.thresholds import apply_threshold, build_threshold_requests
from synthwright.release.fitness_for_use import assess_declared_uses
from synthwright.release.public_metadata import SupportLevel

ROW_COUNT, LEVEL_COUNT = 4000, 50
STUDY = build_study(
    use_cases=[{"name": "pay", "regressions": [{"response": "pay", "predictors": ["age", "job"]}]}]
)
JOBS = np.array([f"job {number:02}" for number in range(LEVEL_COUNT)])


def generate_workers(seed):
    rng = np.random.default_rng(seed)
    age, job = rng.normal(size=ROW_COUNT), rng.integers(LEVEL_COUNT, size=ROW_COUNT)
    pay = age + job / 10 + rng.normal(size=ROW_COUNT)
    return pd.DataFrame({"age": age, "job": JOBS[job], "pay": pay}).round(3)


def resample_rows(frame, seed):
    """A draw from a correct synthesis model of `frame`."""
    return frame.sample(frac=1, replace=True, random_state=seed)


def assess_regression(training, synthetic):
    context = build_context(training, synthetic, study=STUDY)
    threshold, request = build_threshold_requests(STUDY, context.reference.table, False)[0]
    (score,) = METRIC_FUNCTIONS[request.metric](context, request.scope)
    check = apply_threshold(threshold, [to_measurement(request, score)], ROW_COUNT)
    (use,) = assess_declared_uses(STUDY, EvaluationResult((check,)))
    (mean_overlap,) = METRIC_FUNCTIONS["interval_overlap"](context, request.scope)
    return check, use.support, mean_overlap.value


def test_worst_interval_overlap_correct_synthesis_with_many_terms_passes():
    training = generate_workers(0)
    results = [assess_regression(training, resample_rows(training, seed)) for seed in range(12)]
    assert all(check.outcome is Outcome.PASS for check, *_ in results)
    assert sum(support is SupportLevel.SUPPORTED for _, support, _ in results) >= 10


@pytest.mark.parametrize(
    ("standard_errors", "outcome", "support"),
    [(4, Outcome.PASS, SupportLevel.CAUTION), (6, Outcome.FAIL, SupportLevel.UNSUPPORTED)],
)
def test_worst_interval_overlap_one_biased_term_is_not_supported(standard_errors, outcome, support):
    training = generate_workers(0)
    bias = standard_errors * training.age / ROW_COUNT**0.5
    check, actual_support, mean_overlap = assess_regression(
        training, training.assign(pay=training.pay + bias)
    )
    assert (check.outcome, actual_support) == (outcome, support) and mean_overlap > 0.9


def test_worst_interval_overlap_lost_large_level_fails():
    training = generate_workers(0)
    check, *_ = assess_regression(training, training[training.job != JOBS[7]])
    assert check.outcome is Outcome.FAIL


@pytest.mark.parametrize("label", ["a first level", "the last level"])
def test_worst_interval_overlap_lost_small_level_passes_with_note(label):
    training = generate_workers(0)
    training.loc[:5, "job"] = label
    check, support, _ = assess_regression(training, training[6:])
    assert support is SupportLevel.SUPPORTED and "fewer than 30" in check.explanation

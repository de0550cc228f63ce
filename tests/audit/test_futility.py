import pytest

from synthwright.audit.splits import SPLIT_COUNTS, judge_splits
from synthwright.core.progress import ignore_progress
from synthwright.core.verdict import Measurement, MetricCategory, Outcome
from synthwright.schemas.study import Study

METRIC = "membership_reconstruction"


@pytest.mark.parametrize(
    ("excess", "expected_count", "expected_outcome"),
    [(0.002, 12, Outcome.FAIL), (-0.012, 48, Outcome.PASS)],
)
def test_judge_splits_near_limit_continues_only_below_it(excess, expected_count, expected_outcome):
    study = Study()
    (threshold,) = (each for each in study.thresholds.resolve_limits() if each.name == METRIC)

    def measure_split(keys, index):
        value = threshold.limit + excess + 0.03 * (-1) ** index
        return {METRIC: [Measurement(METRIC, MetricCategory.RISK, value, value - 0.1, value + 0.1)]}

    pairs = [(threshold, METRIC)]
    result = judge_splits(pairs, measure_split, study, 4000, SPLIT_COUNTS, ignore_progress)
    assert (result.refit_count, result.checks[0].outcome) == (expected_count, expected_outcome)

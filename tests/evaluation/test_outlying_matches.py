"""The test for members that a file matches more closely than chance explains."""

import numpy as np
import pytest

from synthwright.evaluation.risk.outlying_matches import ScoredPairs, count_outlying_matches


@pytest.mark.parametrize(("identical_control_score", "expected"), [(25, 1), (45, 0)])
def test_count_outlying_matches_finds_an_exact_copy_unless_real_units_repeat_as_fully(
    identical_control_score, expected
):
    rng, count = np.random.default_rng(0), 200
    first = np.arange(count)
    second = np.where(first % 2, 500, 2000) + first  # Odd pairs are of two members.
    scores = 20 + rng.exponential(12, count)
    scores[:2] = 60, identical_control_score
    pairs = ScoredPairs(first, second, scores, surprisals=scores, is_identical=first < 2)
    assert scores.max() > 60
    assert count_outlying_matches(pairs, (1000, 1000, 1000), 0.0025, rng) == expected

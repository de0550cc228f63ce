"""The binary search kernel, against NumPy."""

import numpy as np
import pytest

from synthwright.core.binary_search import count_cuts_below


@pytest.mark.parametrize("cut_count", [0, 1, 2, 7, 8, 300])
def test_count_cuts_below_any_cut_count_matches_searchsorted(cut_count):
    rng = np.random.default_rng(cut_count)
    cuts = np.sort(rng.normal(size=cut_count))
    numbers = np.concatenate([rng.normal(size=3000), cuts, [-np.inf, np.inf]])[::-1]
    expected = np.searchsorted(cuts, numbers, side="right")
    np.testing.assert_array_equal(count_cuts_below(cuts, numbers), expected)


def test_count_cuts_below_nan_returns_zero():
    assert count_cuts_below(np.array([-1.0, 1.0]), np.array([np.nan, 2])).tolist() == [0, 2]

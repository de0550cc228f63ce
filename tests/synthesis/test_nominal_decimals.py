import numpy as np
import pandas as pd
import pytest

import synthwright
from synthwright.core.precision import count_nominal_decimals


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([0.1 + 0.2 - 0.3, 0.1 + 0.2, 6.25], 2),
        ([1 / 3, 6.25], None),
        ([1e-20, 3e-18], None),
        ([0.1, 1e12 / 3], None),
    ],
)
def test_count_nominal_decimals_with_sorted_numbers_ignores_only_rounding_errors(numbers, expected):
    assert count_nominal_decimals(np.array(numbers)) == expected


def test_synthesize_with_floating_point_errors_keeps_nominal_decimals():
    hours = np.random.default_rng(0).lognormal(2, 1, 800).round(1)
    hours[0] = 6.300000000000001
    (synthetic,) = synthwright.synthesize(pd.DataFrame({"hours": hours}), seed=1)
    assert synthetic["hours"].eq(synthetic["hours"].round(1)).all()

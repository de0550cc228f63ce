"""The new numbers of sampling units cannot be reproduced without the confidential rows."""

import numpy as np
import pandas as pd
import pytest

from synthwright.gold.build import build_gold_table
from synthwright.schemas.study import Study

STUDY = Study.model_validate(
    {"columns": {"weight": {"role": "weight"}}, "survey": {"sampling_units": "psu"}}
)
ROW_COUNT = 600


def build_sample(seed, weights):
    heights = np.random.default_rng(seed).normal(170, 10, ROW_COUNT).round(1)
    psus = np.arange(ROW_COUNT) % 30
    return pd.DataFrame({"psu": psus, "weight": np.resize(weights, ROW_COUNT), "height": heights})


def get_new_numbers(frame):
    new_numbers = build_gold_table(STUDY, frame).table.frame["psu"]
    return dict(zip(frame["psu"], new_numbers, strict=True))


@pytest.mark.parametrize("weights", [[1.0], [50.0, 100.0]])
def test_renumber_design_with_guessable_weights_depends_on_other_columns(weights):
    sample = build_sample(0, weights)
    assert get_new_numbers(sample) != get_new_numbers(build_sample(1, weights))
    assert get_new_numbers(sample) == get_new_numbers(sample[::-1].reset_index(drop=True))

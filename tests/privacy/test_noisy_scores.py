"""The sensitivity and the accuracy of the scores that a private guide shows."""

import numpy as np
import pandas as pd
import pytest

from synthwright.core.guarantee import ScoreKind
from synthwright.evaluation.noisy_scores import ModelComparison, measure_noisy_scores
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.privacy.budget import PrivacyBudget
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study

STUDY = parse_mapping(
    {
        "columns": {
            "region": {"type": "category"},
            "income": {"type": "number"},
            "weight": {"role": "weight"},
        },
        "use_cases": [
            {
                "name": "Tables",
                "where": "income > 5",
                "tables": [{"columns": ["region", "income"]}],
            },
            *(
                {"name": name, "statistics": [{"statistic": name, "of": of, "by": ["region"]}]}
                for name, of in (("mean", "income"), ("total", "income"), ("share", "income > 9"))
            ),
        ],
        "differential_privacy": {"epsilon": 1},
    },
    Study,
)


def generate_frame(row_count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": rng.choice(["north", "south"], row_count),
            "income": rng.gamma(9, 1, row_count),
            "weight": rng.uniform(1, 3, row_count),
        }
    )


def compare_frames(real, sample):
    tables = (build_private_table(resolve_private_study(STUDY), each)[0] for each in (real, sample))
    return ModelComparison(*tables, row_count=2000, weight_total=4000.0)


@pytest.mark.parametrize(
    "row", [("island", 1e12, 1e9), ("north", -1e12, 3), (None, np.nan, 0), ("south", 9, 2)]
)
def test_iterate_errors_with_added_row_changes_each_distance_by_at_most_one(row):
    real, sample = generate_frame(2000, 0), generate_frame(5000, 1)
    neighbor = pd.concat([real, pd.DataFrame([row], columns=real.columns)])
    expected, actual = (
        dict(compare_frames(frame, sample).iterate_errors(STUDY.use_cases))
        for frame in (real, neighbor)
    )
    assert list(expected) == list(actual)
    assert len(expected) == 7
    for key, error in expected.items():
        assert actual[key].scale == error.scale
        assert abs(actual[key].distance - error.distance) <= 1 + 1e-9


def test_measure_noisy_scores_recovers_known_errors():
    real, sample = generate_frame(2000, 0), generate_frame(20_000, 1)
    comparison = compare_frames(real.assign(income=real["income"] * 1.2, region="north"), sample)
    scores = measure_noisy_scores(comparison, STUDY.use_cases, PrivacyBudget(1.0))
    values = {(score.kind, score.use_case_index): score.value for score in scores}
    assert values[ScoreKind.ONE_WAY, None] == pytest.approx(0.5, abs=0.02)
    assert values[ScoreKind.STATISTICS, 1] == pytest.approx(0.2, abs=0.03)
    # Seven scores share the budget, and a table's distance is over twice the row count.
    assert scores[0].margin == pytest.approx(1.96 * (7 / 2) ** 0.5 / 4000, rel=1e-3)

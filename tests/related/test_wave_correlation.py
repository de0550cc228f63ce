"""The intraclass correlation of a panel is taken within its waves."""

import numpy as np
import pandas as pd

import synthwright

STUDY = {"panel": {"id": "pupil", "time": "year"}, "clusters": [{"id": "school"}]}


def generate_scores(is_staggered):
    """Scores that grow with the year. Staggered schools are seen in different pairs of years."""
    rng = np.random.default_rng(0)
    pupils = np.repeat(np.arange(800), 2)
    schools = pupils // 20
    years = 2 * ((schools if is_staggered else pupils) % 2) + np.tile([0, 1], 800)
    scores = 50 * years + rng.normal(0, 5, 40)[schools] + rng.normal(0, 10, len(pupils))
    return pd.DataFrame(
        {"pupil": pupils, "school": schools, "year": years, "score": scores.round()}
    )


def test_compute_intraclass_correlation_ignores_growth_between_waves():
    evaluation = synthwright.evaluate(
        generate_scores(False), generate_scores(True), study=STUDY, everything=False
    )
    (measurement,) = (
        each
        for each in evaluation.verdict.measurements
        if each.metric == "intraclass_correlation" and each.columns == ("score", "school")
    )
    assert measurement.high < 0.25

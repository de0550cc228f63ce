from functools import cache

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.clustered_rows import generate_events
from synthwright.core.errors import DataError

PANEL = {"id": "patient_id", "time": "date"}


@cache
def synthesize_events():
    real = generate_events()
    return real, synthwright.synthesize(real, {"panel": PANEL | {"events": True}}, seed=1)[0]


def test_synthesize_events_has_ties_and_nothing_after_the_end():
    expected, actual = (frame.groupby("patient_id") for frame in synthesize_events())
    assert not actual["event"].shift().isin(["death", "exit"]).any()
    assert actual["event"].last().isin(["death", "exit"]).mean() > 0.99
    expected_gaps, actual_gaps = (each["date"].diff().dt.days for each in (expected, actual))
    assert actual_gaps.min() == 0
    assert (actual_gaps == 0).mean() == pytest.approx((expected_gaps == 0).mean(), abs=0.03)


def test_synthesize_events_keeps_the_hazard_of_each_arm():
    def estimate_hazards(frame):
        patients = frame.groupby("patient_id")
        days = (patients["date"].max() - patients["date"].min()).dt.days
        arms = patients["arm"].first()
        return list(
            (patients["event"].last() == "death").groupby(arms).sum() / days.groupby(arms).sum()
        )

    expected, actual = map(estimate_hazards, synthesize_events())
    assert actual == pytest.approx(expected, rel=0.05)


def test_synthesize_tied_times_without_events_names_the_key():
    with pytest.raises(DataError, match=r"panel\.events"):
        synthwright.synthesize(generate_events(100), {"panel": PANEL})


def test_synthesize_long_panel_keeps_correlation_nine_records_apart():
    rng = np.random.default_rng(0)
    shocks = rng.normal(size=(12, 600))
    for year in range(1, 12):
        shocks[year] = 0.5 * shocks[year - 1] + 0.87 * shocks[year]
    wages = np.exp(3 + 0.33 * rng.normal(size=600) + 0.38 * shocks).round(2)
    years, people = np.indices(wages.shape).reshape(2, -1)
    real = pd.DataFrame({"person": people, "year": years, "wage": wages.ravel()})
    synthetic = synthwright.synthesize(real, {"panel": {"id": "person", "time": "year"}}, seed=1)[0]
    expected, actual = (
        np.log(frame["wage"]).corr(np.log(frame.groupby("person")["wage"].shift(9)))
        for frame in (real, synthetic)
    )
    assert actual == pytest.approx(expected, abs=0.05)

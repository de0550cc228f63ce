from functools import cache

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.tables import from_frame
from support.time_columns import TIME_COLUMN_KINDS, assert_share, draw_dates
from synthwright.synthesis.encoding.tables import encode_table

ROW_COUNT = 1500
PLANS = {
    "default": {},
    "dates last": {"order": ["shift", "admission"]},
    "cart": {"method": "cart"},
    "parametric": {"method": "parametric"},
    "smoothing": {"smoothing": 0.1},
}


def generate_visits():
    rng = np.random.default_rng(0)
    shifts = rng.choice(["early", "late"], ROW_COUNT)
    days = draw_dates(rng, ROW_COUNT, "2022-01-01", frequency=pd.offsets.CDay(weekmask="1111110"))
    hours = np.where((shifts == "early") | (days.day_of_week == 5), 8, 13)
    admitted, paid = draw_dates(rng, ROW_COUNT), draw_dates(rng, ROW_COUNT)
    is_month_end = rng.random(ROW_COUNT) < np.where(shifts == "early", 0.6, 0.1)
    is_emergency = (admitted.day_of_week >= 5) | (rng.random(ROW_COUNT) < 0.3)
    return pd.DataFrame(
        {
            "seen": days + pd.to_timedelta(hours * 60 + rng.integers(0, 240, ROW_COUNT), "min"),
            "admitted": admitted,
            "paid": paid.where(~is_month_end, paid + pd.offsets.MonthEnd(0)),
            "shift": shifts,
            "admission": np.where(is_emergency, "emergency", "planned"),
        }
    )


@cache
def synthesize_visits(plan_name):
    study = {"synthesis": PLANS[plan_name]}
    return synthwright.synthesize(generate_visits(), study, seed=1)[0]


@pytest.mark.parametrize("plan_name", PLANS)
def test_synthesize_with_opening_hours_yields_no_closed_hour(plan_name):
    seen = synthesize_visits(plan_name)["seen"].dt
    assert set(seen.hour) == {8, 9, 10, 11, 13, 14, 15, 16}
    assert seen.day_of_week.max() == 5
    assert seen.hour[seen.day_of_week == 5].max() == 11


@pytest.mark.parametrize("plan_name", PLANS)
def test_synthesize_with_shifts_keeps_time_of_day_by_shift(plan_name):
    synthetic = synthesize_visits(plan_name)
    assert (synthetic["seen"].dt.hour[synthetic["shift"] == "early"] < 12).mean() > 0.95


@pytest.mark.parametrize("plan_name", sorted(set(PLANS) - {"smoothing"}))
def test_synthesize_with_day_types_keeps_their_relation_to_other_columns(plan_name):
    real, synthetic = generate_visits(), synthesize_visits(plan_name)
    is_weekend = synthetic["admitted"].dt.day_of_week >= 5
    assert (synthetic["admission"][is_weekend] == "planned").mean() < 0.05
    for shift in ("early", "late"):
        expected = real["paid"].dt.is_month_end[real["shift"] == shift].mean()
        assert_share(synthetic["paid"].dt.is_month_end[synthetic["shift"] == shift], expected)


@pytest.mark.parametrize("method", ["boosted", "parametric"])
@pytest.mark.parametrize("kind", TIME_COLUMN_KINDS)
def test_synthesize_with_time_column_keeps_its_invariant(kind, method):
    rng = np.random.default_rng(len(kind + method))
    (cells,), assert_invariant = TIME_COLUMN_KINDS[kind](rng, 600)
    frame = pd.DataFrame({"sex": rng.choice(["f", "m"], 600), "x": cells})
    synthetic = synthwright.synthesize(frame, method=method, seed=1)[0]
    assert_invariant([synthetic["x"].fillna("").tolist()])


@pytest.mark.parametrize("frequency", ["B", "ME", "bh"])
def test_from_donors_with_rare_date_never_returns_it(frequency):
    rng = np.random.default_rng(0)
    table = from_frame(pd.DataFrame({"x": draw_dates(rng, 400, "2010", "2023", frequency)}), {})
    encoded = encode_table(table)["x"]
    rare_rows = np.tile(np.flatnonzero(table.frame.groupby("x")["x"].transform("size") < 5), 20)
    assert len(rare_rows) > 1000
    assert (encoded.encoder.from_donors(rare_rows, rng).numbers != encoded.numbers[rare_rows]).all()


def test_synthesize_with_extrapolation_yields_no_weekend():
    frame = pd.DataFrame({"x": draw_dates(np.random.default_rng(0), 500, frequency="B")})
    study = {"synthesis": {"method": "normal", "extrapolate": True}}
    synthetic = synthwright.synthesize(frame, study, seed=1)[0]["x"]
    assert synthetic.max() > frame["x"].max()
    assert synthetic.dt.day_of_week.max() < 5


def test_synthesize_with_one_row_in_closed_hours_does_not_reveal_it():
    rng = np.random.default_rng(0)
    minutes = pd.to_timedelta(rng.integers(540, 1020, 500), "min")
    seen = [
        *(draw_dates(rng, 500, "2022", frequency="B") + minutes),
        pd.Timestamp("2023-06-04 3:00"),
    ]
    synthetic = synthwright.synthesize(pd.DataFrame({"seen": seen}), rows=10_000, seed=1)[0]
    assert synthetic["seen"].dt.day_of_week.max() < 5
    assert synthetic["seen"].dt.hour.min() == 9


@pytest.mark.parametrize("frequency", ["B", "ME", "bh"])
def test_synthesize_panel_with_calendar_keeps_times_open_and_increasing(frequency):
    rng = np.random.default_rng(0)
    calendar = pd.date_range("2010", "2023", freq=frequency)
    indices = rng.integers(0, len(calendar) - 40, (200, 1)) + rng.integers(1, 9, (200, 4)).cumsum(1)
    frame = pd.DataFrame(
        {"person": np.repeat(range(200), 4), "seen": calendar[indices.ravel()], "ward": "a"}
    )
    study = {"panel": {"id": "person", "time": "seen"}}
    synthetic = synthwright.synthesize(frame, study, seed=1)[0]
    assert len(synthetic) > 700
    assert synthetic["seen"].isin(calendar).all()
    assert (synthetic.groupby("person")["seen"].diff().dropna() > pd.Timedelta(0)).all()

"""A date that follows another keeps its order, its distance and its own calendar."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import synthwright
from support.tables import from_frame
from synthwright.core.expression import parse_expression

ROW_COUNT = 1500


def synthesize_frame(data, rules=(), **plan):
    return synthwright.synthesize(data, {"rules": rules, "synthesis": plan}, seed=1)[0]


def generate_stays():
    rng = np.random.default_rng(0)
    minutes = rng.integers(0, 365, ROW_COUNT) * 1440 + rng.integers(420, 960, ROW_COUNT)
    entered = pd.Timestamp("2023-01-01") + pd.to_timedelta(minutes, "min")
    stays = pd.to_timedelta(np.ceil(rng.gamma(4, 45, ROW_COUNT)), "min")
    return pd.DataFrame({"exited": entered + stays, "entered": entered})


def compute_hours(frame):
    return (frame.exited - frame.entered).dt.total_seconds() / 3600


STAYS = generate_stays()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rules": ["entered < exited"]},
        {"method": "cart", "keep": ["exited"]},
        {"method": "cart", "order": ["exited", "entered"]},
        {"method": "parametric", "posterior": True},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_synthesize_stays_keep_order_length_and_opening_hours(settings):
    synthetic = synthesize_frame(STAYS, **settings)
    assert compute_hours(synthetic).min() > 0
    assert stats.ks_2samp(compute_hours(synthetic), compute_hours(STAYS)).statistic < 0.06
    assert synthetic.entered.dt.hour.between(7, 15).mean() > 0.99


def test_synthesize_few_reversed_stays_keep_their_share():
    days = np.random.default_rng(0).poisson(6, ROW_COUNT) * np.where(STAYS.index < 30, -1, 1)
    data = STAYS.assign(entered=STAYS.entered.dt.normalize())
    data["exited"] = data.entered + pd.to_timedelta(days, "D")
    hours = compute_hours(synthesize_frame(data))
    assert (hours < 0).mean() == pytest.approx(0.02, abs=0.012)
    assert hours.median() == pytest.approx(compute_hours(data).median(), rel=0.08)


def test_synthesize_later_date_keeps_weekdays_and_blanks():
    rng = np.random.default_rng(0)
    opened = np.datetime64("2020-01-01") + rng.integers(0, 900, ROW_COUNT)
    closed = np.busday_offset(opened + rng.poisson(6, ROW_COUNT), 0, roll="forward")
    data = pd.DataFrame({"opened": opened, "closed": closed})
    data.loc[rng.random(ROW_COUNT) < 0.2, "closed"] = pd.NaT
    synthetic = synthesize_frame(data)
    real_days, days = ((frame.closed - frame.opened).dt.days for frame in (data, synthetic))
    assert (synthetic.closed.dt.day_of_week >= 5).mean() < 0.01
    assert days.min() >= 0 and days.mean() == pytest.approx(real_days.mean(), rel=0.05)
    assert days.isna().mean() == pytest.approx(0.2, abs=0.04)


def test_synthesize_distant_anchor_leaves_range_of_later_date():
    days = np.random.default_rng(0).integers(400, 30_000, ROW_COUNT)
    data = STAYS.assign(born=pd.Timestamp("2023-01-01") - pd.to_timedelta(days, "D"))
    synthetic = synthesize_frame(data, method="marginal", order=["born"])
    assert set(synthetic.entered.dt.year) == {2023}


def test_synthesize_timestamp_on_due_date_satisfies_rule():
    days = np.random.default_rng(0).integers(0, 4, ROW_COUNT)
    filed = STAYS.entered
    data = pd.DataFrame({"filed": filed, "due": filed.dt.normalize() + pd.to_timedelta(days, "D")})
    synthetic = synthesize_frame(data, ["filed <= due"])
    synthetic_days = (synthetic.due - synthetic.filed.dt.normalize()).dt.days
    assert synthetic_days.min() == 0
    assert (synthetic_days == 0).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("filed <= due", [True, True, False]),
        ("filed > due", [False, False, True]),
        ("filed == due", [False, True, False]),
        ("filed <= due + 1", [True, True, True]),
        ("filed <= due + 0.25", [True, False, False]),
        ("filed <= '2024-03-05'", [True, True, False]),
        ("filed <= '2024-03-05 09:00'", [True, False, False]),
    ],
)
def test_evaluate_filter_compares_timestamp_with_date_by_day(text, expected):
    filed = pd.to_datetime(["2024-03-04 23:59", "2024-03-05 10:30", "2024-03-06 00:01"])
    table = from_frame(pd.DataFrame({"filed": filed, "due": pd.Timestamp("2024-03-05")}), {})
    assert parse_expression(text).evaluate_filter(table).tolist() == expected

"""The gate refuses cells that the input could not hold, however well their bins match."""

import numpy as np
import pandas as pd
import pytest

import synthwright

ROW_COUNT = 900


def sample_frame(seed):
    rng = np.random.default_rng(seed)
    days = pd.bdate_range("2015-01-01", "2020-12-31")
    return pd.DataFrame(
        {
            "filed": rng.choice(days, ROW_COUNT),
            "period": rng.choice(pd.date_range("2015-01-01", periods=60, freq="ME"), ROW_COUNT),
            "opened": rng.choice(days, ROW_COUNT)
            + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, ROW_COUNT), "min"),
            "reading": 100 * rng.integers(30, 90, ROW_COUNT) + rng.integers(0, 60, ROW_COUNT),
            "children": rng.poisson(2, ROW_COUNT),
            "trade": [f"trade {chr(0x100 + rank % 400)}" for rank in rng.zipf(1.5, ROW_COUNT)],
        }
    )


def get_check(synthetic, name="structural_validity", study=None):
    evaluation = synthwright.evaluate(sample_frame(0), synthetic, study=study, everything=False)
    return next(check for check in evaluation.verdict.checks if check.name == name)


CORRUPTIONS = {
    "weekend": ("filed", lambda values: values + pd.Timedelta(days=1)),
    "far_date": ("filed", lambda values: values + pd.Timedelta(weeks=2000)),
    "mid_month": ("period", lambda values: values - pd.Timedelta(days=2)),
    "closed_hour": ("opened", lambda values: values + pd.Timedelta(hours=5)),
    "minute_over_59": ("reading", lambda values: values + 35),
    "fraction": ("children", lambda values: values + 0.25),
    "invented_label": ("trade", lambda values: values + " new"),
}


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_evaluate_impossible_cells_fail_structural_validity(kind):
    name, corrupt = CORRUPTIONS[kind]
    frame = sample_frame(1)
    frame[name] = corrupt(frame[name]).where(frame.index % 4 == 0, frame[name])
    check = get_check(frame)
    assert (check.outcome, check.blocking, check.measurement.columns) == ("fail", True, (name,))


@pytest.mark.parametrize("is_ignored", [False, True])
def test_evaluate_broken_total_fails_unless_relation_is_ignored(is_ignored):
    real, synthetic = (
        pd.DataFrame(np.random.default_rng(seed).poisson(300, (ROW_COUNT, 2)), columns=["a", "b"])
        for seed in (0, 1)
    )
    real["total"] = real["a"] + real["b"]
    synthetic["total"] = synthetic["a"] + synthetic["b"] + (synthetic.index % 10 == 0)
    study = {"synthesis": {"ignore_relations": [["total"]] if is_ignored else []}}
    checks = synthwright.evaluate(real, synthetic, study=study, everything=False).checks
    assert checks.loc["structural_validity", "outcome"] == ("pass" if is_ignored else "fail")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_evaluate_fresh_sample_passes_structural_validity(seed):
    frame = sample_frame(seed)
    assert not frame["trade"].isin(sample_frame(0)["trade"]).all()
    assert get_check(frame).outcome == "pass"


def test_evaluate_pooled_column_reports_its_share():
    frame = sample_frame(1)
    frame.loc[: ROW_COUNT // 2 - 1, "trade"] = "Other"
    check = get_check(frame, "pooled_cells", {"columns": {"trade": {"pool_rare_as": "Other"}}})
    assert (check.measurement.value, check.measurement.columns) == (0.5, ("trade",))

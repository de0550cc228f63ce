"""Replays one run's noisy outputs on a neighbouring table, and compares the mechanisms' inputs."""

import numpy as np
import pandas as pd
import pytest

from support.private_synthesis import measure_frame
from synthwright.privacy.mechanisms import PrivateSession

SETTINGS = {
    "columns": {
        "region": {"levels": ["north", "south", "island"]},
        "job": {"type": "category"},
        "children": {"type": "number", "minimum": 0, "maximum": 9, "decimals": 0},
        "income": {"type": "number", "missing_codes": ["-8"]},
        "hired": {"type": "date"},
        "weight": {"role": "weight"},
    },
    "use_cases": [
        {
            "name": "earnings",
            "where": "children < 10",
            "tables": [{"columns": ["region", "job"]}],
            "statistics": [
                {"statistic": "mean", "of": "income", "by": ["region"]},
                {"statistic": "sd", "of": "income"},
            ],
            "regressions": [{"response": "income", "predictors": ["children", "region"]}],
        }
    ],
}
# The values of each row of the added unit.
UNITS = {
    "typical": ["north", "cook", 1, 21_000.0, "2015-06-01", 10.0],
    "extreme": ["island", "astronaut", 9, 1e300, "2190-01-01", 1e12],
    "missing": [None, None, np.nan, -8, None, np.nan],
}


def generate_people(row_count=4000):
    rng = np.random.default_rng(0)
    children = rng.poisson(1, row_count)
    hired = np.datetime64("2010-01-01", "us") + rng.integers(0, 3000, row_count).astype("m8[D]")
    return pd.DataFrame(
        {
            "region": rng.choice(["north", "south"], row_count),
            "job": rng.choice(["cook", "clerk"], row_count),
            "children": children,
            "income": rng.lognormal(10 + children / 5, 0.5).round(),
            "hired": hired,
            "weight": rng.uniform(5, 20, row_count),
        }
    )


def record_calls(frame, row_cap, replayed_calls=None):
    """Each mechanism's name, input, other arguments and output; the measurements; the session."""
    calls, sessions = [], []

    def wrap_method(name):
        def call_method(session, values, *arguments):
            sessions.append(session)
            if replayed_calls is None:
                output = getattr(PrivateSession, name)(session, values, *arguments)
            else:
                output, session.remaining_rho = replayed_calls[len(calls)][3:]
            calls.append((name, values, arguments, output, session.remaining_rho))
            return output

        return call_method

    names = ("add_gaussian_noise", "select_noisy_max", "release_keys")
    session_type = type("Recorder", (PrivateSession,), {name: wrap_method(name) for name in names})
    return calls, measure_frame(frame, SETTINGS, 3.0 * row_cap, row_cap, session_type), sessions[0]


@pytest.fixture(scope="module", params=[1, 7])
def recording(request):
    return request.param, *record_calls(generate_people(), request.param)


@pytest.mark.parametrize("unit", UNITS)
def test_measure_table_with_added_unit_stays_within_each_sensitivity(recording, unit):
    row_cap, calls, measurements, _ = recording
    people = generate_people()
    added = pd.DataFrame([UNITS[unit]] * row_cap, columns=people.columns)
    neighbor = pd.concat([added.astype({"hired": "datetime64[us]"}), people])
    replayed_calls, replayed_measurements, _ = record_calls(neighbor, row_cap, calls)
    assert replayed_measurements == measurements
    ratios = {}
    for (name, before, arguments, *_), (_, after, replayed_arguments, *_) in zip(
        calls, replayed_calls, strict=True
    ):
        assert arguments == replayed_arguments
        if name == "release_keys":
            ratio = sum(abs(after.get(key, 0) - before.get(key, 0)) for key in before | after)
            ratio /= row_cap
        else:
            order = 2 if name == "add_gaussian_noise" else np.inf
            ratio = np.linalg.norm(after - before, order) / arguments[0]
        ratios.setdefault(name, []).append(ratio)
    assert len(measurements.moments) == 3
    assert len(ratios) == 3
    assert max(map(max, ratios.values())) <= 1
    assert max(ratios["add_gaussian_noise"]) == 1
    assert max(ratios["select_noisy_max"]) > 0.5


def test_measure_table_with_use_cases_spends_whole_budget(recording):
    session = recording[-1]
    assert 0 <= session.remaining_rho < 1e-4 * session.budget.rho

import numpy as np
import pandas as pd
import pytest

import synthwright


def generate_readings(patient_count):
    """Visits at irregular times, at each of which both blood pressures are recorded."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(patient_count), rng.integers(1, 5, patient_count))
    gaps = pd.Series(rng.geometric(0.005, len(patients)))
    days = gaps.groupby(patients).cumsum() + rng.integers(0, 2000, patient_count)[patients]
    return pd.DataFrame(
        {
            "patient_id": np.repeat(patients, 2),
            "day": np.repeat(days.to_numpy(), 2),
            "test": np.tile(["systolic", "diastolic"], len(patients)),
        }
    )


@pytest.mark.parametrize("is_date", [False, True])
def test_synthesize_with_tied_times_keeps_last_visit_whole(is_date):
    real = generate_readings(500)
    if is_date:
        real["day"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(real["day"], "D")
    study = {"panel": {"id": "patient_id", "time": "day", "events": True}}
    (synthetic,) = synthwright.synthesize(real, study, seed=1)
    visit_sizes = synthetic.groupby(["patient_id", "day"]).size()
    assert list(synthetic.columns) == list(real.columns)
    assert visit_sizes.groupby("patient_id").last().eq(2).mean() > 0.9
    assert synthetic.groupby("patient_id")["day"].is_monotonic_increasing.all()

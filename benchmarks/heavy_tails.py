"""randhie's autocorrelations of heavy-tailed numbers, beside their own sampling noise.

python benchmarks/heavy_tails.py
"""

import numpy as np
import pandas as pd
from common import get_table_path, print_table, read_frame

import synthwright

NAMES = ("mdvis", "meddol", "drugdol")
LAGS = (1, 2, 3, 4)
DRAW_COUNT, BOOTSTRAP_COUNT = 4, 200
TRIMMED_FRACTION = 0.01


def correlate_lags(histories):
    """The correlation at each of `LAGS`. `histories` has one row for each person."""
    pairs = ((histories[:, lag:].ravel(), histories[:, :-lag].ravel()) for lag in LAGS)
    return np.array([pd.Series(later).corr(pd.Series(earlier)) for later, earlier in pairs])


def trim_histories(histories):
    """`histories` without the people who have the largest values."""
    order = np.argsort(-np.nanmax(histories, axis=1))
    return histories[order[round(TRIMMED_FRACTION * len(order)) :]]


def main():
    real, rng, rows = read_frame(get_table_path("randhie")), np.random.default_rng(0), {}
    study = {"panel": {"id": "zper", "time": "year"}, "synthesis": {"implicates": DRAW_COUNT}}
    draws = synthwright.synthesize(real, study, seed=0, progress=False)
    for name in NAMES:
        histories, *synthetic = (
            frame.pivot(index="zper", columns="year", values=name).to_numpy(float)
            for frame in (real, *draws)
        )
        samples = (rng.choice(histories, len(histories)) for _ in range(BOOTSTRAP_COUNT))
        rows[f"{name}: real"] = correlate_lags(histories)
        rows[f"{name}: standard error"] = np.std(list(map(correlate_lags, samples)), axis=0)
        for label, select in (("all", np.asarray), ("trimmed", trim_histories)):
            errors = np.array([correlate_lags(select(each)) for each in synthetic])
            errors -= correlate_lags(select(histories))
            rows[f"{name}, {label}: mean error"] = errors.mean(axis=0)
            rows[f"{name}, {label}: largest error"] = np.abs(errors).max(axis=0)
    print_table(pd.DataFrame(rows, index=[f"lag {lag}" for lag in LAGS]).T.round(3))


if __name__ == "__main__":
    main()

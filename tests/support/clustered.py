"""Samples with a known clustered structure, and with times to an event."""

import numpy as np
import pandas as pd


def generate_pupils(school_count=60, seed=0, school_sd=4.0, years=3, class_size=12):
    """A panel of pupils in two classes of each school. Each school has its own growth rate."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(2 * school_count), rng.poisson(class_size, 2 * school_count) + 2)
    schools, count = classes // 2, len(classes)
    effects, growth = rng.normal(0, school_sd, (2, school_count))
    is_poor = rng.random(count) < rng.beta(4, 4, school_count)[schools]
    ability = rng.normal(50, 7, count) - 4 * is_poor + effects[schools]
    pupils = pd.DataFrame(
        {
            "pupil": np.arange(count) + seed * 10**6,
            "school": schools + seed * 10**4,
            "area": rng.choice(["urban", "rural"], school_count)[schools],
            "poor": np.where(is_poor, "yes", "no"),
            "sex": rng.choice(["female", "male"], count),
        }
    )
    waves = [
        pupils.assign(
            teacher=(classes + seed * 10**4) * 10 + year,
            year=year,
            score=(ability + year * (5 + growth[schools] / 2) + rng.normal(0, 4, count)).round(1),
            reading=(ability + 5 * year + rng.normal(0, 5, count)).round(1),
        )
        for year in range(years)
    ]
    return pd.concat(waves).sort_values(["pupil", "year"], ignore_index=True)


def generate_follow_up(count=2000, seed=0, log_hazard_ratio=-0.7):
    """Censored exponential times, whose hazard depends on `arm` and `age`."""
    rng = np.random.default_rng(seed)
    age, is_treated = rng.integers(40, 80, count), rng.random(count) < 0.5
    times = rng.exponential(500 / np.exp(log_hazard_ratio * is_treated + 0.03 * (age - 60)))
    limits = rng.uniform(200, 1200, count)
    return pd.DataFrame(
        {
            "age": age,
            "arm": np.where(is_treated, "treated", "control"),
            "days": np.ceil(np.minimum(times, limits)),
            "died": (times <= limits).astype(int),
        }
    )

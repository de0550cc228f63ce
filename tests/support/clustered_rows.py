"""Generated pupils in schools and event histories, with known parameters."""

import numpy as np
import pandas as pd

SCHOOL_CLUSTERS = [{"id": "school"}, {"id": "teacher"}]
PUPIL_PANEL = {"id": "pupil_id", "time": "year"}


def generate_pupils(school_count=40, year_count=3, seed=0):
    """Two classes a grade, of 10 and 16 pupils. A school has effects on scores, gains and meals."""
    rng = np.random.default_rng(seed)
    origins = np.repeat(np.arange(school_count), 26)
    is_small = np.tile(np.arange(26) < 10, school_count)
    abilities, (levels, gains, poverty) = (
        rng.normal(size=len(origins)),
        rng.normal(size=(3, school_count)),
    )
    has_meals = poverty[origins] + rng.logistic(size=len(origins)) > 0
    schools, years = origins, []
    for year in range(year_count):
        teachers = (schools * year_count + year) * 2 + is_small
        effects = 12 * levels[schools] + 6 * gains[schools] * (year - 1) + 8 * is_small
        noise = 20 * abilities + rng.normal(0, 12, len(origins))
        columns = {
            "pupil_id": np.arange(len(origins)) + 70_001,
            "year": 2020 + year,
            "school": [f"MARKER{school}" for school in schools],
            "teacher": teachers + 1,
            "grade": "KABCDE"[year],
            "class_type": np.where(is_small, "small", "regular"),
            "sector": np.where(schools % 3 == 0, "private", "public"),
            "experience": teachers * 7 % 23,
            "meals": np.where(has_meals, "free", "paid"),
            "score": (500 + 30 * year + effects + noise).round(),
        }
        years.append(pd.DataFrame(columns))
        is_moving = rng.random(len(origins)) < 0.05
        schools = np.where(is_moving, rng.integers(school_count, size=len(origins)), schools)
    return pd.concat(years).sort_values(["pupil_id", "year"], ignore_index=True)


def generate_events(patient_count=1000, visits_per_year=2, seed=0):
    """Visits, some on one day, until death or censoring. Arm b has twice the hazard."""
    rng = np.random.default_rng(seed)
    is_treated, traits = rng.random(patient_count) < 0.5, rng.normal(size=patient_count)
    lifetimes = rng.exponential(900 / (1 + is_treated))
    entries = rng.integers(0, 700, patient_count)
    durations = np.ceil(np.minimum(lifetimes, 1500 - entries))
    visits = np.repeat(np.arange(patient_count), rng.poisson(visits_per_year * durations / 365))
    days = np.floor(rng.random(len(visits)) * durations[visits])
    repeats = 1 + (rng.random(len(visits)) < 0.2)
    everyone, outcomes = np.arange(patient_count), np.where(lifetimes <= durations, "death", "exit")
    patients = np.concatenate([everyone, np.repeat(visits, repeats), everyone])
    days = entries[patients] + np.concatenate([0 * entries, np.repeat(days, repeats), durations])
    frame = pd.DataFrame(
        {
            "patient_id": patients + 90_001,
            "arm": np.where(is_treated[patients], "b", "a"),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, unit="D"),
            "event": np.concatenate(
                [["entry"] * patient_count, ["visit"] * repeats.sum(), outcomes]
            ),
            "pressure": (130 + 10 * traits[patients] + rng.normal(0, 8, len(patients))).round(),
        }
    )
    return frame.sort_values(["patient_id", "date"], kind="stable", ignore_index=True)


def estimate_between_variance(values, clusters):
    """The one-way ANOVA estimate."""
    values = values.dropna().astype(float)
    grouped = values.groupby(clusters)
    sizes, within = grouped.size(), ((values - grouped.transform("mean")) ** 2).sum()
    between = (values.var() * (len(values) - 1) - within) / (len(sizes) - 1)
    effective_size = (len(values) - (sizes**2).sum() / len(values)) / (len(sizes) - 1)
    return (between - within / (len(values) - len(sizes))) / effective_size

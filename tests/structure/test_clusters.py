from functools import cache

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.clustered_rows import (
    PUPIL_PANEL,
    SCHOOL_CLUSTERS,
    estimate_between_variance,
    generate_pupils,
)
from synthwright.core.errors import DataError, StudyError
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import split_holdout
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions


@cache
def synthesize_pupils():
    real = generate_pupils()
    study = {"panel": PUPIL_PANEL, "clusters": SCHOOL_CLUSTERS}
    return real, synthwright.synthesize(real, study, seed=1)[0]


def generate_flat_pupils(school_count=60):
    return generate_pupils(school_count, 1).drop(columns=["year", "grade"])


def test_synthesize_panel_in_clusters_keeps_nesting_and_constants():
    real, synthetic = synthesize_pupils()
    by_teacher = synthetic.groupby("teacher")
    assert by_teacher[["school", "grade", "class_type", "experience"]].nunique().max().max() == 1
    assert synthetic.groupby("school")["sector"].nunique().max() == 1
    assert synthetic.groupby("pupil_id")["meals"].nunique().max() == 1
    assert set(synthetic["school"].astype(int)) == set(range(1, synthetic["school"].nunique() + 1))
    assert by_teacher.ngroups == pytest.approx(real["teacher"].nunique(), rel=0.1)
    expected, actual = (
        (frame.groupby("pupil_id")["school"].nunique() > 1).mean() for frame in (real, synthetic)
    )
    assert actual == pytest.approx(expected, abs=0.03)


# With 40 schools, the variance of an indicator has a standard error of about 14%.
@pytest.mark.parametrize(("variable", "tolerance"), [("score", 0.2), ("gain", 0.2), ("meals", 0.3)])
def test_synthesize_panel_in_clusters_keeps_variance_between_schools(variable, tolerance):
    def estimate_variance(frame):
        scores = frame["score"] - frame.groupby("year")["score"].transform("mean")
        gains = scores.groupby(frame["pupil_id"]).diff()
        values = {"score": scores, "gain": gains, "meals": frame["meals"] == "free"}[variable]
        return estimate_between_variance(values, frame["school"])

    expected, actual = map(estimate_variance, synthesize_pupils())
    assert actual == pytest.approx(expected, rel=tolerance)


def test_synthesize_panel_in_clusters_keeps_class_sizes_and_their_effect():
    expected, actual = (
        frame.assign(size=frame.groupby("teacher")["score"].transform("size"))
        .groupby("class_type")[["score", "size"]]
        .mean()
        for frame in synthesize_pupils()
    )
    assert actual.to_numpy() == pytest.approx(expected.to_numpy(), abs=1.5)


def test_synthesize_candidate_with_holdout_restores_cluster_sizes():
    study = Study(clusters=[{"id": "school"}], gold={"holdout": 0.4})
    table = build_gold_table(study, generate_flat_pupils().drop(columns="teacher")).table
    training = split_holdout(table, study, Seed(1)).training
    candidate = synthesize_candidate(
        training, SynthesisOptions(study, study.synthesis), Seed(2), table
    )
    assert candidate.implicates[0].frame["school"].value_counts().between(24, 28).all()


def test_synthesize_blank_cluster_ids_keeps_their_share():
    real = generate_flat_pupils()
    real["teacher"] = real["teacher"].mask(real.index % 10 == 0)
    real["school"] = real["school"].mask(real.index % 20 == 0)
    synthetic = synthwright.synthesize(real, {"clusters": SCHOOL_CLUSTERS}, seed=1)[0]
    shares = synthetic[["school", "teacher"]].isna().mean()
    assert list(shares) == pytest.approx([0.05, 0.1], abs=0.02)
    assert synthetic.groupby("teacher")["class_type"].nunique().max() == 1


def test_synthesize_households_in_areas_keeps_each_household_in_one_area():
    rng = np.random.default_rng(0)
    households = np.repeat(np.arange(600), rng.integers(1, 5, 600))
    areas = households // 12
    rents = (900 + 150 * rng.normal(size=50)[areas] + rng.normal(0, 150, 600)[households]).round()
    ages = rng.integers(0, 90, len(areas))
    real = pd.DataFrame({"area": areas, "household": households, "rent": rents, "age": ages})
    study = {"households": {"id": "household"}, "clusters": [{"id": "area"}]}
    synthetic = synthwright.synthesize(real, study, seed=1)[0]
    assert synthetic.groupby("household")[["area", "rent"]].nunique().max().max() == 1
    expected, actual = (estimate_between_variance(f["rent"], f["area"]) for f in (real, synthetic))
    assert actual == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"clusters": [{"id": "shool"}]}, StudyError, "no column 'shool'"),
        ({"clusters": SCHOOL_CLUSTERS[::-1]}, StudyError, "outermost cluster first"),
        ({"clusters": [{"id": "sector"}]}, DataError, "fewer than 10 values"),
        ({"clusters": [{"id": "pupil_id"}]}, DataError, "no two rows"),
        ({"clusters": [{"id": "school", "constant": ["meals"]}]}, DataError, "meals varies"),
        ({"clusters": SCHOOL_CLUSTERS, "rules": ["teacher > 0"]}, StudyError, "new numbers"),
    ],
)
def test_build_gold_table_wrong_clusters_raises_with_remedy(keys, error, message):
    with pytest.raises(error, match=message):
        build_gold_table(Study(**keys), generate_flat_pupils(12))

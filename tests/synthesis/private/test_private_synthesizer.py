"""What private synthesis keeps of a table, and what it enforces."""

import numpy as np
import pandas as pd
import pytest

from support.private_synthesis import measure_frame, sample_table, synthesize_table
from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression
from synthwright.gold.domain import build_domain
from synthwright.privacy.budget import PrivacyBudget, compute_rho
from synthwright.schemas.study import Study
from synthwright.synthesis.private import synthesizer
from synthwright.synthesis.private.forecast import forecast_errors
from synthwright.synthesis.private.measurements import NoisyMeasurements
from synthwright.synthesis.private.workload import build_workload

ROW_COUNT = 20_000
COLUMNS = {
    "sex": {"levels": ["f", "m"]},
    "age": {"type": "number", "minimum": 0, "maximum": 120},
    "job": {"type": "category"},
    "wages": {"type": "number", "minimum": 0, "maximum": 1e12, "missing_codes": ["-8"]},
    "hired": {"type": "date"},
}
USE_CASE = {
    "name": "pay",
    "where": "wages > 0",
    "statistics": [{"statistic": "mean", "of": "wages", "by": ["sex"]}],
    "tables": [{"columns": ["sex", "job"]}],
    "regressions": [{"response": "log(wages)", "predictors": ["age", "sex"]}],
}


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age, is_male = rng.integers(0, 90, ROW_COUNT), rng.random(ROW_COUNT) < 0.5
    jobs = np.where(is_male, rng.choice(["cook", "clerk"], ROW_COUNT), "nurse").astype(object)
    jobs[age < 16], jobs[np.argmax(age >= 16)] = None, "astronaut"
    wages = rng.lognormal(9 + age / 100 + is_male / 4, 0.8).round(2) * (age >= 16)
    days = rng.integers(0, 2000, ROW_COUNT).astype("m8[D]")
    return pd.DataFrame(
        {
            "sex": np.where(is_male, "m", "f"),
            "age": age,
            "job": jobs,
            "wages": np.where(rng.random(ROW_COUNT) < 0.1, -8, wages),
            "hired": np.datetime64("2012-01-01", "us") + days,
            "weight": np.where(is_male, 30.0, 10.0) * rng.uniform(0.5, 1.5, ROW_COUNT),
        }
    )


@pytest.fixture(scope="module")
def measurements(people):
    return measure_frame(people, {"columns": COLUMNS})


@pytest.fixture(scope="module")
def synthetic(measurements):
    return sample_table(measurements, {"columns": COLUMNS})


def test_sample_with_loose_bounds_keeps_zeros_tail_and_mean(people, synthetic):
    expected, actual = people.wages[people.wages >= 0], synthetic.frame.wages.dropna()
    assert (actual == 0).mean() == pytest.approx((expected == 0).mean(), abs=0.01)
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.04)
    assert actual.quantile(0.99) == pytest.approx(expected.quantile(0.99), rel=0.15)
    assert actual.max() < 3 * expected.max()


def test_sample_with_missing_code_keeps_its_share_and_adds_no_blank(synthetic):
    assert np.mean(synthetic.missing["wages"] == "-8") == pytest.approx(0.1, abs=0.01)
    assert synthetic.frame[["sex", "age", "hired"]].notna().all(axis=None)


def test_sample_with_undeclared_domain_estimates_levels_precision_and_dates(people, synthetic):
    assert set(synthetic.frame.job.cat.categories) == {"cook", "clerk", "nurse"}
    assert [synthetic.get_column(name).decimals for name in ("age", "wages")] == [0, 2]
    gaps = synthetic.frame.hired.quantile([0.05, 0.95]) - people.hired.quantile([0.05, 0.95])
    assert gaps.abs().max() < pd.Timedelta(days=40)


def test_sample_with_dependent_columns_keeps_their_table(people, synthetic):
    expected, actual = (
        pd.crosstab(
            [frame.sex.astype("str"), frame.age < 16], frame.job.isin(["nurse"]), normalize=True
        )
        for frame in (people, synthetic.frame)
    )
    assert np.abs(expected.to_numpy() - actual.to_numpy()).sum() / 2 < 0.02


def test_sample_from_stored_measurements_is_identical_on_any_threads(measurements, monkeypatch):
    monkeypatch.setattr(synthesizer, "_CHUNK_ROWS", 400)
    frames = []
    for thread_count, source in enumerate(
        [measurements, NoisyMeasurements.from_json(measurements.to_json())]
    ):
        monkeypatch.setenv("SYNTHWRIGHT_THREADS", str(1 + 2 * thread_count))
        frames.append(sample_table(source, {"columns": COLUMNS}, 1001).frame)
    assert len(frames[0]) == 1001
    pd.testing.assert_frame_equal(*frames, check_exact=True)


def test_sample_with_rules_and_formula_satisfies_them_without_measuring_it(people):
    rules = ["if age < 16 then job is missing and wages == 0", "tax <= wages", "net == wages - tax"]
    amount = {"type": "number", "minimum": 0, "decimals": 2}
    settings = {
        "columns": COLUMNS | {"tax": amount, "net": amount, "is_adult": {"levels": ["0", "1"]}},
        "rules": rules,
        "synthesis": {"columns": {"is_adult": {"formula": "age >= 18"}}},
    }
    tax = (people.wages.clip(0) / 5).round(2)
    frame = people.assign(tax=tax, net=people.wages.clip(0) - tax, is_adult="0")
    measurements = measure_frame(frame, settings)
    table = sample_table(measurements, settings)
    assert "is_adult" not in [histogram.name for histogram in measurements.histograms]
    assert (table.frame.is_adult == "1").equals(table.frame.age >= 18)
    assert all(parse_expression(rule).evaluate_constraint(table).all() for rule in rules)
    assert (table.frame.age < 16).mean() == pytest.approx(16 / 90, abs=0.015)
    assert table.frame.tax.mean() == pytest.approx(tax.mean(), rel=0.1)


def test_sample_with_contradictory_rules_raises_study_error(measurements):
    with pytest.raises(StudyError, match="No synthetic row satisfies"):
        rules = ["age is not missing", "age > 50", "age < 40"]
        sample_table(measurements, {"columns": COLUMNS, "rules": rules}, 50)


@pytest.mark.parametrize("survey", [{}, {"self_weighting": True}])
def test_sample_with_survey_weight_keeps_weighted_share_and_total(people, survey):
    columns = {"sex": COLUMNS["sex"], "weight": {"role": "weight"}}
    frame = synthesize_table(people, {"columns": columns, "survey": survey}).frame
    assert frame.weight.sum() == pytest.approx(people.weight.sum(), rel=0.02)
    assert frame.weight.sum() != pytest.approx(people.weight.sum(), rel=1e-6)
    assert np.average(frame.sex == "m", weights=frame.weight) == pytest.approx(0.75, abs=0.02)


def test_sample_with_use_case_has_errors_near_forecast(people):
    settings = {"columns": COLUMNS, "use_cases": [USE_CASE]}
    real = people[people.wages > 0]
    synthetic = synthesize_table(people, settings).frame.query("wages > 0")
    study = Study.model_validate(settings)
    domain, budget = build_domain(study), PrivacyBudget(compute_rho(1, 1e-9))
    mean, _, regression = forecast_errors(
        study, domain, build_workload(study, domain), budget, len(real)
    )
    designs = [np.c_[np.ones(len(f)), f.age, f.sex == "m"] for f in (real, synthetic)]
    expected, actual = (
        np.linalg.lstsq(design, np.log(frame.wages))[0]
        for design, frame in zip(designs, (real, synthetic), strict=True)
    )
    standard_errors = 0.8 * np.sqrt(np.diag(np.linalg.inv(designs[0].T @ designs[0])))
    assert np.abs((actual - expected) / standard_errors).max() < 3 * regression.error < 4
    gaps = synthetic.groupby("sex").wages.mean().to_numpy() - real.groupby("sex").wages.mean()
    assert gaps.abs().max() / real.wages.std() < 3 * mean.error < 0.06


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("row_count", "epsilon"), [(0, 1), (3, 1e-4), (40, 1e9)])
def test_sample_with_tiny_table_stays_within_domain(people, row_count, epsilon):
    settings = {"columns": COLUMNS | {"weight": {"role": "weight"}}, "use_cases": [USE_CASE]}
    table = sample_table(measure_frame(people[:row_count], settings, epsilon), settings, 30)
    assert len(table) == 30
    assert table.frame.age.dropna().between(0, 120).all()
    assert table.frame.sex.dropna().isin(["f", "m"]).all()


def test_build_workload_with_changed_tolerance_is_unchanged():
    changed = USE_CASE | {
        "name": "other",
        "regressions": [USE_CASE["regressions"][0] | {"overlap": 0}],
    }
    studies = [Study(columns=COLUMNS, use_cases=[each]) for each in (USE_CASE, changed)]
    first, second = (build_workload(study, build_domain(study)).to_json() for study in studies)
    assert first == second


def test_build_workload_with_undeclared_column_raises_study_error():
    study = Study(columns=COLUMNS, use_cases=[{"name": "a", "tables": [{"columns": ["wage"]}]}])
    with pytest.raises(StudyError, match="Did you mean 'wages'"):
        build_workload(study, build_domain(study))

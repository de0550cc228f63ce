"""Declared use cases are reproduced at any protection level, unless few units dominate them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import synthwright
from support.datasets import PANEL, generate_panel
from synthwright.api.synthesize import to_study
from synthwright.gold.build import build_table_and_report
from synthwright.synthesis.sequential.estimating_equations import fit_use_case_equations
from synthwright.synthesis.sequential.use_case_calibration import build_use_case_target

ROW_COUNT = 3000


def generate_workers():
    rng = np.random.default_rng(0)
    sector, age = rng.choice(list("abcd"), ROW_COUNT), rng.integers(18, 70, ROW_COUNT)
    is_urban = rng.random(ROW_COUNT) < 0.4
    log_wage = 3 - ((age - 45) / 40) ** 2 + 0.2 * is_urban * (sector == "a")
    wage = np.exp(log_wage + rng.normal(0, 0.5, ROW_COUNT)).round(2)
    return pd.DataFrame(
        {
            "sector": sector,
            "area": np.where(is_urban, "urban", "rural"),
            "age": age,
            "wage": np.where(rng.random(ROW_COUNT) < 0.05, np.nan, wage),
            "visits": rng.poisson(1 + age / 30),
            "weight": rng.uniform(10, 90, ROW_COUNT).round(1),
        }
    )


def synthesize_use_case(real, use_case, study=(), **plan):
    study = {"use_cases": [{"name": "Test", **use_case}], **dict(study)}
    return synthwright.synthesize(real, study | {"synthesis": {"protection": 1, **plan}}, seed=2)[0]


@pytest.mark.parametrize("plan", [{}, {"keep": ["sector", "age"]}])
@pytest.mark.parametrize(
    ("family", "response", "fit_model", "formula"),
    [
        ("linear", "log(wage)", smf.ols, "np.log(wage)"),
        ("logistic", "wage > 20", smf.logit, "I(1 * (wage > 20))"),
        ("poisson", "visits + 0 * wage", smf.poisson, "visits"),
    ],
)
def test_synthesize_declared_regression_has_confidential_coefficients(
    plan, family, response, fit_model, formula
):
    real = generate_workers()
    regression = {"response": response, "predictors": ["sector", "age", "age * age"]}
    use_case = {"where": "area == 'urban'", "regressions": [regression | {"family": family}]}
    expected, actual = (
        fit_model(
            f"{formula} ~ sector + age + I(age**2)", frame.query("area == 'urban'").dropna()
        ).fit(disp=0)
        for frame in (real, synthesize_use_case(real, use_case, **plan))
    )
    assert ((actual.params - expected.params).abs() < 0.1 * expected.bse).all()


@pytest.mark.parametrize(
    ("statistic", "aggregation"),
    [("mean", "mean"), ("total", "sum"), ("sd", "std"), ("median", "median")],
)
def test_synthesize_declared_statistic_matches_in_every_group(statistic, aggregation):
    real = generate_workers()
    use_case = {
        "statistics": [{"statistic": statistic, "of": "log(wage)", "by": ["sector", "area"]}]
    }
    expected, actual = (
        np.log(frame["wage"]).groupby([frame["sector"], frame["area"]]).agg(aggregation).to_numpy()
        for frame in (real, synthesize_use_case(real, use_case))
    )
    assert actual == pytest.approx(expected, rel=0.005)


def test_synthesize_declared_table_matches_weighted_cells():
    real, names = generate_workers(), ["sector", "area"]
    study = {"columns": {"weight": {"role": "weight"}}}
    expected, actual = (
        frame.groupby(names)["weight"].sum().to_numpy()
        for frame in (real, synthesize_use_case(real, {"tables": [{"columns": names}]}, study))
    )
    assert actual == pytest.approx(expected, rel=0.01)


def test_synthesize_panel_matches_declared_statistic():
    real = generate_panel(1500)
    use_case = {
        "statistics": [{"statistic": "mean", "of": "log(spending)", "by": ["status", "sex"]}]
    }
    expected, actual = (
        np.log(frame["spending"]).groupby([frame["status"], frame["sex"]]).mean().to_numpy()
        for frame in (real, synthesize_use_case(real, use_case, {"panel": PANEL}))
    )
    assert actual == pytest.approx(expected, abs=0.005)


def count_matched_equations(frame, statistics, units=None):
    study = to_study({"use_cases": [{"name": "Test", "statistics": statistics}]})
    table, _ = build_table_and_report(study, frame)
    rows = np.arange(len(table))
    equations = fit_use_case_equations(study, table, table.names)
    target = build_use_case_target(equations, rows, rows if units is None else units)
    return 0 if target is None else len(target.means)


def test_build_use_case_target_small_group_is_omitted_even_by_differencing():
    frame = generate_workers().dropna(ignore_index=True)
    frame.loc[:7, "sector"] = "e"
    overall = {"statistic": "total", "of": "wage"}
    by_sector = overall | {"by": ["sector"]}
    assert count_matched_equations(frame, [by_sector]) == 4
    assert count_matched_equations(frame, [overall, by_sector]) == 4


def test_build_use_case_target_dominant_outlier_is_omitted():
    frame, statistics = generate_workers(), [{"statistic": "mean", "of": "wage"}]
    assert count_matched_equations(frame, statistics) == 1
    frame.loc[0, "wage"] = 5000
    assert count_matched_equations(frame, statistics) == 0


def test_build_use_case_target_many_rows_of_few_units_are_omitted():
    frame, statistics = generate_workers(), [{"statistic": "count", "of": "sector == 'a'"}]
    units = np.where(frame["sector"] == "a", -1 - np.arange(ROW_COUNT) % 4, np.arange(ROW_COUNT))
    assert count_matched_equations(frame, statistics) == 1
    assert count_matched_equations(frame, statistics, units) == 0

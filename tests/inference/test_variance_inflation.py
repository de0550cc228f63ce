import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import synthwright
from support.evaluation import build_candidate, build_study, build_table
from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.inference.analysis_battery import Analysis, AnalysisBattery, Variable
from synthwright.inference.variance_inflation import (
    INFLATION_FACTORS,
    measure_variance_inflation,
    select_inflation_factor,
)


def generate_workers(seed, curvature=0.5, row_count=3000):
    rng = np.random.default_rng(seed)
    age, tenure, noise = rng.normal(size=(3, row_count))
    is_urban = rng.random(row_count) < 0.4
    pay = age - curvature * (age**2 - 1) + 0.3 * tenure + is_urban + noise
    frame = pd.DataFrame({"age": age, "tenure": tenure, "pay": pay}).round(2)
    return frame.assign(area=np.where(is_urban, "urban", "rural"))


def measure_frames(training, *implicates, **options):
    candidate = build_candidate(*implicates, **options)
    return measure_variance_inflation(build_table(training), candidate, Seed(0))


def test_estimate_terms_weighted_subgroup_with_blanks_matches_statsmodels():
    frame = generate_workers(0).assign(weight=np.arange(3000) % 5 + 1.0)
    frame.loc[::7, "age"] = np.nan
    table = build_table(frame, build_study(columns={"weight": {"role": "weight"}}))
    variables = [Variable("pay"), Variable("age"), Variable("area", "urban", center=0.5)]
    battery = AnalysisBattery(variables, [Analysis(0, ((1,), (1, 1)), ((2, True),))])
    rows = frame.dropna().query("area == 'urban'")
    fit = smf.wls("pay ~ age + I(age**2)", rows, weights=rows.weight).fit(cov_type="HC0")
    expected = np.array([fit.params[1:], fit.bse[1:] ** 2])
    assert battery.estimate_terms(table) == pytest.approx(expected, rel=1e-3)


def test_measure_variance_inflation_resampled_rows_needs_little():
    training = generate_workers(0)
    implicates = [training.sample(frac=1, replace=True, random_state=seed) for seed in range(5)]
    assert measure_frames(training, training) == 1
    assert measure_frames(training, *implicates) <= 1.5


@pytest.mark.parametrize("kept", [(), ("age", "tenure", "area")])
def test_measure_variance_inflation_lost_curvature_covers_true_coefficient(kept):
    synthetic = generate_workers(0, curvature=0.3)
    factor = measure_frames(generate_workers(0), synthetic, kept=kept)
    result = synthwright.combine(
        synthetic, "pay ~ age + I(age**2) + tenure + area",
        rule="simple", training_rows=3000, variance_inflation=factor,
    )  # fmt: skip
    assert factor in INFLATION_FACTORS
    assert result.low["I(age ** 2)"] < -0.5 < result.high["I(age ** 2)"]


@pytest.mark.parametrize(
    "frame",
    [
        generate_workers(0, row_count=12),
        generate_workers(0)[["pay"]],
        generate_workers(0)[["pay"]].eval("double = 2 * pay").assign(constant=1, blank=np.nan),
    ],
)
def test_measure_variance_inflation_degenerate_table_returns_one(frame):
    assert measure_frames(frame, frame) == 1


def test_select_inflation_factor_biased_group_decides():
    # A difference of 4 is covered 95% of the time by a margin of 5.64, a factor of 8 on 2.
    groups = pd.DataFrame({"kind": ["square"] * 20 + ["mean"] * 980, "response": "pay"})
    differences = np.where(groups.kind == "square", 4.0, 0.0)
    assert select_inflation_factor(differences, np.full(1000, 2.0), groups) == 10


def test_combine_applies_factor_of_frames_unless_overridden():
    frames = synthwright.synthesize(generate_workers(0), method="normal", seed=0)
    factor = frames[0].attrs["variance_inflation"]
    inflated, plain = (
        synthwright.combine(frames, "pay ~ age", variance_inflation=each) for each in (None, 1)
    )
    assert factor > 10 and inflated.attrs["variance_inflation"] == factor
    assert list(inflated.se) == pytest.approx(list(plain.se * factor**0.5))
    with pytest.raises(StudyError, match=r"`variance_inflation` is 0\.5"):
        synthwright.combine(frames, "pay ~ age", variance_inflation=0.5)


def test_combine_format_1_release_uses_rule_alone(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "upgrade/format_1.tar.xz") as archive:
        archive.extractall(tmp_path)
    (release,) = tmp_path.glob("workspace/register/*/release")
    formula = "income ~ age + sex + region"
    fit = smf.ols(formula, pd.read_csv(release / "synthetic_1.csv")).fit()
    result = synthwright.combine(release, formula).loc[fit.params.index]
    assert list(result.estimate) == pytest.approx(list(fit.params))
    assert list(result.se) == pytest.approx(list(fit.bse * (2400 / 1400 + 1) ** 0.5))

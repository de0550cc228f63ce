"""Combining rules for clustered rows, and mixed and survival formulas."""

import subprocess
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import synthwright
from support.clustered import generate_follow_up, generate_pupils
from support.datasets import generate_households, generate_panel
from support.evaluation import build_table
from support.external_dependencies import require_program
from synthwright.core.candidate import CombiningRule, DesignColumns, Provenance
from synthwright.core.errors import SynthwrightError
from synthwright.core.verdict import EvaluationResult
from synthwright.io.writing import write_table
from synthwright.release import metadata
from synthwright.release.guide import build_snippets
from synthwright.release.public_description import build_public_package
from synthwright.release.public_metadata import DataFile
from synthwright.schemas.study import Study

PANEL = {"panel": {"id": "person", "time": "year"}}


def _declare_design(frame, clusters=("school",), max_df=1000):
    frame = frame.copy()
    frame.attrs = {"combining_rule": "simple", "training_rows": len(frame)}
    if clusters:
        frame.attrs["design"] = {"clusters": clusters, "ids": clusters, "max_df": max_df}
    return frame


PUPILS = _declare_design(generate_pupils(20))


@pytest.mark.parametrize(
    ("data", "study", "id_name"),
    [
        (generate_panel(300), PANEL, "person"),
        (generate_households(300), {"households": {"id": "household"}}, "household"),
    ],
)
def test_combine_synthesized_units_clusters_by_their_id(data, study, id_name):
    (frame,) = synthwright.synthesize(data, study, seed=0)
    result = synthwright.combine(frame, "age ~ 1", variance_inflation=1)
    expected = smf.ols("age ~ 1", frame).fit(
        cov_type="cluster", cov_kwds={"groups": frame[id_name]}
    )
    assert result.se.item() ** 2 == pytest.approx(
        expected.bse.item() ** 2 * (1 + len(frame) / len(data))
    )
    assert result.df.item() == pytest.approx(290)


@pytest.mark.parametrize("plan", [{"noise": 0.2}, {"method": "cart", "posterior": True}])
def test_combine_panel_with_unsimulated_plan_raises(plan):
    frames = synthwright.synthesize(generate_panel(150), PANEL | {"synthesis": plan}, seed=0)
    with pytest.raises(SynthwrightError, match="No combining rule"):
        synthwright.combine(frames, "age ~ 1")


@pytest.mark.parametrize(("max_df", "expected"), [(1000, 19), (9, 9)])
def test_combine_few_clusters_uses_design_degrees_of_freedom(max_df, expected):
    result = synthwright.combine(_declare_design(PUPILS, max_df=max_df), "score ~ poor")
    assert list(result.df) == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    "statistic", [lambda frame: frame.score.mean(), lambda frame: smf.ols("score ~ 1", frame).fit()]
)
def test_combine_function_without_clustered_variance_bootstraps_clusters(statistic):
    expected = synthwright.combine(PUPILS, "score ~ 1")
    assert expected.se.item() > 3 * PUPILS.score.sem()
    assert synthwright.combine(PUPILS, statistic).se.item() == pytest.approx(
        expected.se.item(), rel=0.15
    )


def test_combine_mixed_formula_matches_statsmodels():
    frame = _declare_design(PUPILS, clusters=())
    result = synthwright.combine(frame, "score ~ year + poor + (1 | school)", target="sample")
    expected = smf.mixedlm("score ~ year + poor", PUPILS, groups="school").fit()
    terms = expected.fe_params.index
    assert list(result.estimate[terms]) == pytest.approx(list(expected.fe_params), rel=1e-3)
    assert list(result.se[terms]) == pytest.approx(list(expected.bse_fe), rel=1e-2)
    assert result.estimate["var(1 | school)"] == pytest.approx(expected.cov_re.iloc[0, 0], rel=1e-2)


@pytest.mark.parametrize(
    ("outcome", "family"), [("score", "gaussian"), ("I(1 * (score > 55))", "binomial")]
)
def test_combine_mixed_formula_without_random_slope_keeps_clustered_error(outcome, family):
    robust, mixed = (
        synthwright.combine(PUPILS, f"{outcome} ~ year{effect}", family=family).loc["year"]
        for effect in ("", " + (1 | school)")
    )
    assert mixed.se / mixed.estimate == pytest.approx(robust.se / robust.estimate, rel=0.15)


def test_combine_survival_formulas_match_statsmodels():
    frame = _declare_design(generate_follow_up(400), clusters=())
    cox = synthwright.combine(frame, "Surv(days, died == 1) ~ age", target="sample")
    expected = PHReg(frame.days, frame[["age"]], frame.died).fit()
    assert [*cox.estimate, *cox.se] == pytest.approx([*expected.params, *expected.bse], rel=1e-4)
    treated = frame[frame.arm == "treated"]
    curve = SurvfuncRight(treated.days, treated.died).summary().loc[:365].iloc[-1]
    result = synthwright.combine(frame, "Surv(days, died) ~ arm", times=[365], target="sample")
    actual = result.loc["S(365, arm=treated)", ["estimate", "se"]]
    assert list(actual) == pytest.approx(list(curve.iloc[:2]), rel=0.01)


@pytest.mark.parametrize(
    ("frame", "formula", "options", "message"),
    [
        (PUPILS, "score ~ year + (poor | school)", {}, "numeric column"),
        (PUPILS, "score ~ year + (1 | schol)", {}, "no column 'schol'"),
        (PUPILS, "Surv(score, year) ~ poor", {}, "must be a condition"),
        (PUPILS, "score ~ year", {"times": [1]}, "needs a formula"),
        (PUPILS.drop(columns="school"), "score ~ year", {}, "no column 'school'"),
        ({"pupils": PUPILS}, "score ~ year", {}, "one of pupils"),
    ],
)
def test_combine_invalid_clustered_analysis_names_the_remedy(frame, formula, options, message):
    with pytest.raises(SynthwrightError, match=message):
        synthwright.combine(frame, formula, **options)


@pytest.mark.parametrize(
    ("strata", "clusters"), [(None, ("school",)), ("area", ("sex", "school")), ("area", ())]
)
def test_build_snippets_with_design_match_combine(tmp_path, strata, clusters):
    files, tables = [DataFile(f"synthetic_{n}.csv", n, "csv", 0, "") for n in (1, 2)], []
    for seed, file in enumerate(files):
        frame = generate_pupils(12, seed)[["school", "area", "sex", "score", "reading"]][:700]
        frame.loc[:90, "score"] = np.nan
        tables.append(build_table(frame))
        write_table(tables[-1], tmp_path / file.name)
    design = DesignColumns(strata, clusters, ("school",), 500)
    provenance = Provenance({}, CombiningRule.SIMPLE, 600, design=design)
    package = build_public_package(Study(), tables, provenance, EvaluationResult(()), files, 2026)
    (tmp_path / "datapackage.json").write_text(metadata.render_datapackage(package))
    (tmp_path / "codebook.csv").write_text(metadata.render_codebook(package))
    snippets = {snippet.language: snippet.code for snippet in build_snippets(package)}
    expected = synthwright.combine(tmp_path, "reading ~ score").drop(columns="df")
    with chdir(tmp_path):
        exec(snippets["Python"], namespace := {})
    np.testing.assert_allclose(namespace["result"], expected, rtol=1e-7)
    assert "svy: regress reading score" in snippets["Stata"]
    assert ("strata(area)" in snippets["Stata"]) == bool(strata)
    script = f"{snippets['R']}\nwrite.csv(result, 'result.csv')"
    command = [require_program("Rscript"), "-"]
    subprocess.run(command, input=script, text=True, cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "result.csv", index_col=0), expected, 1e-7)

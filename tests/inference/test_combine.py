import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import synthwright
from support.datasets import generate_people
from support.external_dependencies import require_shared_file
from synthwright.core.candidate import CombiningRule
from synthwright.core.errors import DataError, StudyError
from synthwright.inference.combining_rules import combine_estimates

PEOPLE = generate_people(600)[["sex", "age", "works", "height"]]
ORACLE_RULES = {"simple": "simple", "proper": "proper", "partial": "incomplete"}


def combine_values(estimates, variances, rule, row_count=100):
    result = combine_estimates(
        np.array(estimates),
        np.array(variances),
        CombiningRule(rule),
        row_count=row_count,
        training_row_count=100,
    )
    return [float(value) for value in result]


def load_oracle_cases():
    return json.loads(require_shared_file("oracle/expected.json").read_text())["inference"]


def test_combine_estimates_oracle_cases_match_synthpop():
    for case in load_oracle_cases():
        expected = case["expected"]
        arguments = np.array(expected["q"]), np.array(expected["v"])
        sizes = {"row_count": case["k"], "training_row_count": case["n"]}
        for rule, name in ORACLE_RULES.items():
            result = combine_estimates(*arguments, CombiningRule(rule), **sizes)
            assert result.estimate == pytest.approx(expected["estimate"], rel=1e-6)
            assert result.se == pytest.approx(expected[f"se_population_{name}"], rel=1e-6)
        result = combine_estimates(*arguments, CombiningRule.SIMPLE, target="sample", **sizes)
        assert result.se == pytest.approx(expected["se_sample"], rel=1e-6)


def test_combine_oracle_regressions_match_synthpop():
    for case in load_oracle_cases():
        paths = [
            require_shared_file(f"oracle/{case['case']}/synthetic_{n}.csv") for n in range(1, 6)
        ]
        rule = "partial" if case["incomplete"] else "simple"
        is_linear = case["family"] == "linear"
        result = synthwright.combine(
            [pd.read_csv(path, keep_default_na=False, na_values=[""]) for path in paths],
            f"{case['response']} ~ {' + '.join(case['predictors'])}",
            family="gaussian" if is_linear else "binomial",
            rule=rule,
            training_rows=case["n"],
        )
        expected, tolerance = case["expected"], 1e-6 if is_linear else 1e-3
        assert list(result.estimate) == pytest.approx(expected["estimate"], rel=tolerance)
        errors = expected[f"se_population_{ORACLE_RULES[rule]}"]
        assert list(result.se) == pytest.approx(errors, rel=tolerance)


def test_combine_estimates_partial_rule_matches_worked_example():
    # b = 4, so T = 2 + 4/3, and df = 2 * (1 + 3 * 2/4)**2 = 12.5, at which t is 2.1692.
    estimate, se, df, low, high = combine_values([8, 10, 12], [1, 2, 3], "partial")
    assert (estimate, se**2, df) == pytest.approx((10, 10 / 3, 12.5))
    assert (low, high) == pytest.approx((10 - 2.1692 * se, 10 + 2.1692 * se), abs=1e-3)


def test_combine_estimates_partial_rule_zero_between_variance_gives_normal_interval():
    assert combine_values([5, 5], [4, 4], "partial") == pytest.approx(
        [5, 2, np.inf, 1.08, 8.92], abs=1e-3
    )


def test_combine_estimates_full_rule_matches_worked_example():
    # b = 9, so T = 4/3 * 9 - 3 = 9, r = 12/3, and df = 2 * (1 - 1/4)**2.
    assert combine_values([7, 10, 13], [3, 3, 3], "full")[:3] == pytest.approx([10, 3, 1.125])


def test_combine_estimates_negative_variance_uses_scaled_within_variance():
    # T = 4/3 * 1 - 8 is negative, so it becomes 8 * 50/100.
    assert combine_values([9, 10, 11], [8, 8, 8], "full", row_count=50)[:3] == pytest.approx(
        [10, 2, np.inf]
    )


def synthesize_people(**plan):
    return synthwright.synthesize(PEOPLE, {"synthesis": {"method": "cart"} | plan}, seed=1)


@pytest.mark.parametrize(
    ("plan", "rule"),
    [
        ({}, "simple"),
        ({"posterior": True, "implicates": 2}, "proper"),
        ({"posterior": True, "implicates": 20, "combining_rule": "full"}, "full"),
        ({"keep": ["sex"], "implicates": 2}, "partial"),
        ({"keep": ["sex"]}, "simple"),
        ({"min_leaf": 40}, "simple"),
        ({"method": "boosted", "calibrate": False}, "simple"),
    ],
)
def test_combine_supported_plan_selects_rule(plan, rule):
    result = synthwright.combine(synthesize_people(**plan), "height ~ sex + age")
    assert result.attrs["combining_rule"] == rule
    assert list(result.columns) == ["estimate", "se", "df", "low", "high"]
    assert result.low["sex[T.male]"] < 13 < result.high["sex[T.male]"] + 2


@pytest.mark.parametrize(
    "plan",
    [
        {"method": "marginal"},
        {"noise": 0.2},
        {"smoothing": 0.2},
        {"method": "own", "estimators": {"own": {"name": "sklearn.linear_model.Ridge"}}},
    ],
)
def test_combine_unsupported_plan_raises(plan):
    with pytest.raises(StudyError, match="No combining rule gives valid intervals"):
        synthwright.combine(synthesize_people(**plan), "height ~ age")


def test_combine_mismatched_rule_raises():
    with pytest.raises(StudyError, match="made for the rule `simple`, not `partial`"):
        synthwright.combine(synthesize_people(implicates=2), "height ~ 1", rule="partial")
    with pytest.raises(StudyError, match="`full` does not give valid intervals"):
        synthesize_people(implicates=20, combining_rule="full")
    with pytest.raises(StudyError, match="at least 2 implicates"):
        synthwright.combine(synthesize_people(keep=["sex"], implicates=2)[:1], "height ~ 1")


def test_combine_without_provenance_requires_rule_and_training_rows():
    with pytest.raises(StudyError, match="Give `rule`"):
        synthwright.combine([PEOPLE], "height ~ 1")
    with pytest.raises(StudyError, match="Give `training_rows`"):
        synthwright.combine([PEOPLE], "height ~ 1", rule="simple")


def test_combine_oversampled_subgroup_keeps_real_standard_error():
    women = [frame[frame.sex == "female"] for frame in synthesize_people(rows=30_000)]
    real = PEOPLE.height[PEOPLE.sex == "female"]
    result = synthwright.combine(women, "height ~ 1")
    expected = real.sem() * result.attrs["variance_inflation"] ** 0.5
    assert result.se.item() == pytest.approx(expected, rel=0.1)


def test_combine_statistic_return_types_match_formula():
    frames = synthesize_people(implicates=2)
    expected = synthwright.combine(frames, "height ~ 1").to_numpy()
    statistics = {
        1e-9: lambda frame: smf.ols("height ~ 1", frame).fit(),
        1e-8: lambda frame: (frame.height.mean(), frame.height.sem() ** 2),
        0.15: lambda frame: frame.height.mean(),
    }
    for tolerance, statistic in statistics.items():
        assert synthwright.combine(frames, statistic).to_numpy() == pytest.approx(
            expected, rel=tolerance
        )


def test_combine_with_weights_gives_weighted_mean_and_sandwich_error():
    weights = np.where(PEOPLE.age < 18, 10.0, 1.0)
    result = synthwright.combine(
        PEOPLE.assign(w=weights),
        "height ~ 1",
        weights="w",
        rule="simple",
        training_rows=600,
        target="sample",
    )
    mean = np.average(PEOPLE.height, weights=weights)
    error = np.sqrt(np.sum((weights * (PEOPLE.height - mean)) ** 2)) / weights.sum()
    assert (result.estimate.item(), result.se.item()) == pytest.approx((mean, error), rel=0.002)


def test_combine_strata_and_clusters_match_worked_example():
    # The mean is 4. The clusters' residuals total -5 and -1 in one stratum, and 1 and 5 in the
    # other, so the variance is (2 * 8 + 2 * 8) / 8**2.
    frame = pd.DataFrame(
        {"y": [1, 2, 3, 4, 4, 5, 6, 7], "h": list("aaaabbbb"), "psu": [1, 1, 2, 2, 1, 1, 2, 2]}
    )
    sizes = {"rule": "simple", "training_rows": 8, "target": "sample"}
    result = synthwright.combine(frame, "y ~ 1", strata="h", clusters="psu", **sizes)
    assert (result.estimate.item(), result.se.item() ** 2) == pytest.approx((4, 0.5))


def test_combine_clustered_logistic_regression_matches_statsmodels():
    frame = PEOPLE.assign(y=(PEOPLE.works == "yes") * 1, town=PEOPLE.age // 3)
    expected = smf.logit("y ~ height", frame).fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": frame.town}
    )
    sizes = {"rule": "simple", "training_rows": 600, "target": "sample"}
    result = synthwright.combine(
        frame, "works ~ height", family="binomial", clusters="town", **sizes
    )
    assert list(result.se) == pytest.approx(list(expected.bse), rel=0.002)


def test_combine_level_missing_from_implicate_raises():
    frames = [PEOPLE, PEOPLE[PEOPLE.sex == "male"]]
    with pytest.raises(DataError, match="Implicate 2 cannot tell the formula's terms apart"):
        synthwright.combine(frames, "height ~ sex", rule="simple", training_rows=600)


@pytest.mark.parametrize("formula", ["height ~ shoe", "height ~ (", "age + sex", "sex ~ age"])
def test_combine_invalid_formula_raises(formula):
    with pytest.raises(StudyError, match=r"formula|outcome"):
        synthwright.combine(PEOPLE, formula, rule="simple", training_rows=600)


def test_combine_non_release_directory_raises(tmp_path):
    with pytest.raises(DataError, match="not a complete release"):
        synthwright.combine(tmp_path, "height ~ 1")

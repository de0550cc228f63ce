"""Each method against a reference fit, or against a population whose parameters are known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import LinearSVC
from statsmodels.miscmodels.ordinal_model import OrderedModel

import synthwright
from synthwright.core.errors import StudyError

ROW_COUNT = 2000
SYNTHETIC_ROW_COUNT = 40_000


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def x(rng):
    return rng.integers(-10, 11, ROW_COUNT) / 5


def synthesize_last_column(data, settings, columns=None, rows=SYNTHETIC_ROW_COUNT, **plan):
    """Synthesize the last column of `data` with `settings`, and the others by a joint table."""
    plan = {"order": "file", "method": "table", "columns": {data.columns[-1]: settings}} | plan
    return synthwright.synthesize(
        data, {"columns": columns or {}, "synthesis": plan}, rows=rows, seed=1
    )[0]


@pytest.mark.parametrize("method", ["boosted", "cart", "forest", "normal", "pmm", "copula"])
def test_methods_fit_on_confidential_predictors(method, rng):
    """A fit on synthetic weights, which are independent of real heights, would have slope 0."""
    weight = rng.normal(30, 6, ROW_COUNT).round(1)
    dogs = pd.DataFrame(
        {"weight": weight, "height": (weight + rng.normal(20, 3, ROW_COUNT)).round(1)}
    )
    synthetic = synthesize_last_column(dogs, {"method": method}, rows=ROW_COUNT)
    assert abs(synthetic.weight.corr(dogs.weight)) < 0.08
    assert np.polyfit(synthetic.weight, synthetic.height, 1)[0] == pytest.approx(1, abs=0.06)


def test_lognormal_preserves_log_scale_regression(rng, x):
    data = pd.DataFrame({"x": x, "y": np.exp(3 + 0.5 * x + rng.normal(0, 0.4, ROW_COUNT)).round(2)})
    synthetic = synthesize_last_column(data, {"method": "lognormal", "extrapolate": True})
    expected, actual = (smf.ols("np.log(y) ~ x", frame).fit() for frame in (data, synthetic))
    assert list(actual.params) == pytest.approx(list(expected.params), abs=0.01)
    assert actual.scale == pytest.approx(expected.scale, rel=0.03)


def test_logistic_coefficients_match_statsmodels(rng, x):
    data = pd.DataFrame({"x": x, "y": (rng.random(ROW_COUNT) < expit(1.2 * x - 0.5)).astype(int)})
    expected, actual = (
        smf.logit("y ~ x", frame).fit(disp=0)
        for frame in (data, synthesize_last_column(data, {"method": "logistic"}))
    )
    assert list(actual.params) == pytest.approx(list(expected.params), abs=0.04)


def test_multinomial_coefficients_match_statsmodels(rng, x):
    y = (np.outer(x, [0, 1, -0.5]) + rng.gumbel(size=(ROW_COUNT, 3))).argmax(axis=1)
    data = pd.DataFrame({"x": x, "y": y})
    synthetic = synthesize_last_column(data, {"method": "multinomial"})
    expected, actual = (
        smf.mnlogit("y ~ x", frame).fit(disp=0).params for frame in (data, synthetic)
    )
    assert actual.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.05)


def test_ordinal_coefficients_match_statsmodels(rng, x):
    data = pd.DataFrame({"x": x, "y": np.digitize(x + rng.logistic(size=ROW_COUNT), [-1, 0.5, 1])})
    synthetic = synthesize_last_column(data, {"method": "ordinal"}, rows=15_000)
    expected, actual = (
        OrderedModel(frame.y.astype(int), frame[["x"]], distr="logit")
        .fit(method="bfgs", disp=0)
        .params
        for frame in (data, synthetic)
    )
    assert list(actual) == pytest.approx(list(expected), abs=0.07)


@pytest.mark.parametrize("shape", [2, 1e6])
def test_count_preserves_mean_and_dispersion(shape, rng, x):
    data = pd.DataFrame({"x": x, "y": rng.poisson(rng.gamma(shape, np.exp(1 + 0.4 * x) / shape))})
    synthetic = synthesize_last_column(
        data, {"method": "count", "extrapolate": True}, {"y": {"type": "number"}}
    )
    expected, actual = (
        smf.poisson("y ~ x", frame).fit(disp=0).params for frame in (data, synthetic)
    )
    assert list(actual) == pytest.approx(list(expected), abs=0.02)
    assert synthetic.y.var() == pytest.approx(data.y.var(), rel=0.08)


@pytest.mark.parametrize("nonzero", ["rank_normal", "lognormal", "pmm"])
def test_two_part_opposite_sign_effects_are_preserved(nonzero, rng, x):
    amounts = np.exp(4 - 0.5 * x + rng.normal(0, 0.3, ROW_COUNT)).round(2)
    data = pd.DataFrame({"x": x, "y": amounts * (rng.random(ROW_COUNT) < expit(x))})
    synthetic = synthesize_last_column(data, {"method": "two_part", "nonzero": nonzero})
    positive = synthetic[synthetic.y > 0]
    assert synthetic.x.corr(synthetic.y > 0) == pytest.approx(data.x.corr(data.y > 0), abs=0.03)
    assert np.polyfit(positive.x, np.log(positive.y), 1)[0] == pytest.approx(-0.5, abs=0.04)


def test_copula_preserves_skewed_margins_and_rank_correlations(rng):
    latent = rng.multivariate_normal(
        [0] * 3, [[1, 0.7, 0.4], [0.7, 1, 0.5], [0.4, 0.5, 1]], ROW_COUNT
    )
    data = (
        pd.DataFrame({"a": np.exp(latent[:, 0]), "b": latent[:, 1] ** 3, "c": latent[:, 2] > 0.5})
        .astype(float)
        .round(3)
    )
    (synthetic,) = synthwright.synthesize(data, method="copula", rows=SYNTHETIC_ROW_COUNT, seed=1)
    assert np.abs(synthetic.corr("spearman") - data.corr("spearman")).max().max() < 0.04
    assert all(stats.ks_2samp(data[name], synthetic[name]).statistic < 0.015 for name in data)


@pytest.mark.parametrize(
    "family", [stats.gamma(2, scale=50), stats.lognorm(0.8, scale=50), stats.norm(0, 9)]
)
def test_distribution_auto_matches_generating_family(family, rng):
    data = pd.DataFrame({"y": family.rvs(ROW_COUNT, random_state=rng).round(3)})
    assert (
        stats.kstest(
            synthesize_last_column(data, {"method": "distribution"}).y, family.cdf
        ).statistic
        < 0.02
    )


def test_distribution_gamma_with_negative_values_raises(x):
    with pytest.raises(StudyError, match="gamma distribution needs positive numbers"):
        synthesize_last_column(
            pd.DataFrame({"x": x}), {"method": "distribution", "distribution": "gamma"}
        )


def test_marginal_count_noise_perturbs_probabilities():
    data = pd.DataFrame({"y": np.repeat(list("abcdefgh"), 50)})
    exact, noisy = (
        synthesize_last_column(data, {"method": "marginal", "count_noise": scale})
        for scale in (0, 15)
    )
    assert exact.y.value_counts(normalize=True).std() < 0.004
    assert noisy.y.value_counts(normalize=True).std() > 0.015


def test_table_preserves_three_way_interaction_and_empty_cells(rng):
    a, b = rng.integers(0, 2, (2, ROW_COUNT))
    data = pd.DataFrame({"a": a, "b": b, "c": a ^ b})
    plan = {"method": "parametric", "start": ["c", "a", "b"]}
    (synthetic,) = synthwright.synthesize(data, {"synthesis": plan}, seed=1)
    assert list(synthetic.attrs["methods"].items()) == [(name, "table") for name in "cab"]
    assert (synthetic.a ^ synthetic.b == synthetic.c).all()


def test_table_dirichlet_prior_fills_empty_cells():
    data = pd.DataFrame({"a": ["x"] * 10 + ["y"] * 10, "b": ["p"] * 10 + ["q"] * 10})
    synthetic = synthesize_last_column(data, {"priors": {"concentration": 5}})
    assert (synthetic.b[synthetic.a == "x"] == "q").mean() == pytest.approx(5 / 20, abs=0.015)


def test_nested_codes_reused_across_groups_keep_observed_pairs(rng):
    district = rng.integers(1, 9, ROW_COUNT)
    data = pd.DataFrame({"district": district, "school": rng.integers(0, district)})
    synthetic = synthesize_last_column(
        data, {"within": "district"}, {"school": {"type": "category"}}
    )
    assert synthetic.attrs["methods"]["school"] == "nested"
    assert set(synthetic.itertuples(index=False)) == set(data.itertuples(index=False))


@pytest.mark.parametrize("posterior", [False, True])
def test_multinomial_separated_collinear_data_are_fitted(posterior, x):
    data = pd.DataFrame(
        {"x": x, "twice": 2 * x, "y": np.array(["low", "mid", "high"])[np.digitize(x, [-1, 1])]}
    ).head(400)
    plan = {"find_mappings": False, "posterior": posterior}
    synthetic = synthesize_last_column(data, {"method": "multinomial"}, rows=ROW_COUNT, **plan)
    assert (synthetic.y[synthetic.x > 1.3] == "high").mean() > 0.97
    assert (synthetic.y[synthetic.x < 0] == "high").mean() < 0.01


@pytest.mark.parametrize("method", ["cart", "forest"])
def test_trees_min_leaf_values_prevents_homogeneous_leaves(method, rng):
    group = rng.choice(list("abcd"), ROW_COUNT)
    data = pd.DataFrame(
        {"group": group, "ill": np.where(group == "a", "yes", rng.choice(["yes", "no"], ROW_COUNT))}
    )
    baseline, diverse = (
        synthesize_last_column(data, {"method": method, "min_leaf_values": k}) for k in (1, 2)
    )
    assert set(baseline.ill[baseline.group == "a"]) == {"yes"}
    assert set(diverse.ill[diverse.group == "a"]) == {"yes", "no"}


@pytest.mark.parametrize("method", ["cart", "forest", "pmm"])
def test_donor_methods_larger_min_leaf_lowers_correlation(method, rng, x):
    data = pd.DataFrame({"x": x, "y": (x + rng.normal(0, 0.1, ROW_COUNT)).round(2)})
    small, large = (
        synthesize_last_column(
            data, {"method": method, "min_leaf": k}, rows=ROW_COUNT, find_mappings=False
        )
        for k in (5, 600)
    )
    assert small.x.corr(small.y) > 0.99 > 0.96 > large.x.corr(large.y)


@pytest.mark.parametrize(
    "method", ["boosted", "cart", "forest", "table", "normal", "pmm", "rank_normal"]
)
def test_methods_unique_category_does_not_disclose_target_value(method, rng):
    data = pd.DataFrame(
        {"job": rng.choice(["clerk", "nurse"], 400), "pay": rng.normal(50, 5, 400).round(2)}
    )
    data.loc[0] = ["astronaut", 65.0]
    study = {
        "columns": {"job": {"type": "category"}},
        "synthesis": {"keep": ["job"], "method": method},
    }
    implicates = synthwright.synthesize(data, study, implicates=20, seed=1)
    assert np.mean([frame.pay[frame.job == "astronaut"].item() for frame in implicates]) < 55


def test_estimator_polynomial_pipeline_preserves_curvature(rng, x):
    data = pd.DataFrame({"x": x, "y": (x**2 + rng.normal(0, 0.3, ROW_COUNT)).round(2)})
    pipeline = make_pipeline(PolynomialFeatures(2), Ridge())
    plan = {"order": "file"}
    (synthetic,) = synthwright.synthesize(data, {"synthesis": plan}, method=pipeline, seed=1)
    assert np.polyfit(synthetic.x, synthetic.y, 2)[0] == pytest.approx(1, abs=0.05)


def test_estimator_without_predict_proba_preserves_label_noise(rng, x):
    data = pd.DataFrame({"x": x, "y": np.where(rng.random(ROW_COUNT) < expit(2 * x), "yes", "no")})
    study = {"synthesis": {"order": "file"}}
    (synthetic,) = synthwright.synthesize(data, study, method=LinearSVC(), seed=1)
    assert 0.7 < (synthetic.y[synthetic.x > 0] == "yes").mean() < 0.92


def test_estimator_overfitted_does_not_reproduce_kept_rows(rng):
    data = pd.DataFrame(rng.normal(size=(500, 2)).round(4), columns=["x", "y"])
    study = {"synthesis": {"keep": ["x"], "min_leaf": 20}}
    (synthetic,) = synthwright.synthesize(data, study, method=KNeighborsRegressor(1), seed=1)
    merged = synthetic.merge(data, on="x")
    assert abs(merged.y_x.corr(merged.y_y)) < 0.15


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("os.system", {"command": "true"}, "not a scikit-learn estimator class"),
        ("sklearn.datasets.load_iris", {}, "not a scikit-learn estimator class"),
        ("sklearn.cluster.KMeans", {}, "not a scikit-learn classifier or regressor"),
        ("not_installed.Model", {}, "cannot import not_installed"),
        ("sklearn.linear_model.Ridge", {"alhpa": 1}, "alhpa"),
        ("sklearn.linear_model.Ridge", {"alpha": -1}, "Ridge raised InvalidParameterError"),
    ],
)
def test_estimator_invalid_declaration_raises(name, parameters, message, rng, x):
    data = pd.DataFrame({"x": x, "y": rng.normal(size=ROW_COUNT).round(2)})
    with pytest.raises(StudyError, match=message):
        synthesize_last_column(
            data,
            {"method": "custom"},
            estimators={"custom": {"name": name, "parameters": parameters}},
        )

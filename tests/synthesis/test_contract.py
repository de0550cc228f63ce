"""The contract that every method must satisfy on edge-case columns."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

import synthwright
from synthwright.core.seed import Seed
from synthwright.gold.build import build_table_and_report
from synthwright.schemas.study import Study
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.methods import METHODS, PARAMETRIC
from synthwright.synthesis.sequential.fitting import TrainingData, fit_column_samplers
from synthwright.synthesis.sequential.planning import resolve_plan

ROW_COUNT = 1200
ESTIMATORS = {"ridge": Ridge(), "memorising_tree": DecisionTreeClassifier()}
METHOD_NAMES = [*METHODS, PARAMETRIC, *ESTIMATORS]
OUTLIER = 9_876_543.21
STUDY = {
    "columns": {
        "score": {"missing_codes": ["-8", "-9"]},
        "only_codes": {"type": "number", "missing_codes": ["-8"]},
        "occupation": {"type": "category"},
        "school": {"type": "category", "role": "other"},
        "health": {"levels": ["poor", "fair", "good"], "ordered": True},
    },
    "rules": ["born < seen"],
}


def generate_edge_case_frame():
    rng = np.random.default_rng(0)
    draw_values = lambda values, p=None: rng.choice(values, ROW_COUNT, p=p)  # noqa: E731
    school = rng.integers(0, 120, ROW_COUNT)
    born = pd.Timestamp("2000-01-01") + pd.to_timedelta(rng.integers(0, 3000, ROW_COUNT), "D")
    spent = np.where(rng.random(ROW_COUNT) < 0.7, 0, rng.lognormal(5, 1, ROW_COUNT)).round(2)
    frame = pd.DataFrame(
        {
            "sex": draw_values(["f", "m"]),
            "school": [f"s{number}" for number in school],
            "district": [f"d{number // 20}" for number in school],
            "code": draw_values(["007", "010", "100"]),
            "occupation": draw_values([110, 2300, 9800]),
            "health": draw_values(["poor", "fair", "good"]),
            "religion": draw_values(["a", "b", "c"]),
            "children": pd.array(draw_values([0, 1, 2, 3, 4, None]), dtype="Int64"),
            "spent": spent,
            "wealth": rng.lognormal(8, 0.5, ROW_COUNT).round(2),
            "score": np.where(
                rng.random(ROW_COUNT) < 0.3,
                draw_values([-8, -9, np.nan]),
                draw_values(range(40, 90)),
            ),
            "born": born,
            "seen": born + pd.to_timedelta(rng.integers(1, 10**7, ROW_COUNT), "s"),
            "nothing": np.nan,
            "constant": 3,
            "only_codes": draw_values([-8, np.nan]),
        }
    )
    frame.loc[:2, "religion"] = "held by three"
    frame.loc[0, "wealth"] = OUTLIER
    return frame


REAL = generate_edge_case_frame()


def synthesize_edge_cases(method, seed=1, **plan):
    study = STUDY | {"synthesis": plan}
    return synthwright.synthesize(REAL, study, method=method, seed=seed, estimators=ESTIMATORS)


@cache
def get_cached_synthetic(method):
    # `normal` cannot fit the zero-inflated `spent`, whose error would shift the column after it.
    plan = {"columns": {"only_codes": {"predictors": ["sex"]}}} if method == "normal" else {}
    return synthesize_edge_cases(method, rows=3000, **plan)[0]


@pytest.fixture(params=METHOD_NAMES)
def synthetic(request):
    return get_cached_synthetic(request.param)


def test_synthesize_any_method_preserves_types_and_precision(synthetic):
    assert synthetic.dtypes.equals(REAL.dtypes)
    assert np.allclose(synthetic.wealth, synthetic.wealth.round(2), rtol=0, atol=1e-9)
    assert (synthetic.born == synthetic.born.dt.floor("D")).all()
    assert (synthetic.seen == synthetic.seen.dt.floor("s")).all()
    assert (synthetic.seen != synthetic.seen.dt.floor("D")).any()


def test_synthesize_any_method_preserves_level_sets(synthetic):
    for name in ("code", "occupation", "health", "district"):
        assert set(synthetic[name]) == set(REAL[name])
    assert set(synthetic.children.dropna()) <= set(range(5))


def test_synthesize_any_method_suppresses_rare_categories_and_extremes(synthetic):
    level_counts = REAL.school.value_counts()
    assert set(synthetic.school) <= set(level_counts.index[level_counts >= 5])
    assert set(synthetic.religion) == {"a", "b", "c"}
    assert synthetic.wealth.max() < OUTLIER / 100
    unique_values = REAL.wealth.drop_duplicates(keep=False)
    assert unique_values.isin(synthetic.wealth).mean() < 0.05


def test_synthesize_empty_and_constant_columns_are_reproduced(synthetic):
    assert synthetic.nothing.isna().all()
    assert (synthetic.constant == 3).all()
    assert set(synthetic.only_codes.dropna()) == {-8}


def test_synthesize_missing_codes_keep_their_fractions(synthetic):
    def compute_missing_fractions(frame):
        masks = [
            frame.score == -8,
            frame.score == -9,
            frame.score.isna(),
            frame.only_codes == -8,
        ]
        return [mask.mean() for mask in (*masks, frame.children.isna())]

    assert compute_missing_fractions(synthetic) == pytest.approx(
        compute_missing_fractions(REAL), abs=0.045
    )
    assert synthetic.score[synthetic.score > 0].min() >= 40


def test_synthesize_any_method_satisfies_constraints(synthetic):
    assert (synthetic.born < synthetic.seen).all()
    assert (synthetic.spent >= 0).all()


@pytest.mark.parametrize("method", sorted(set(METHOD_NAMES) - {"marginal", "distribution"}))
def test_synthesize_undeclared_functional_dependency_is_preserved(method):
    pairs = get_cached_synthetic(method)[["school", "district"]].merge(
        REAL[["school", "district"]].drop_duplicates()
    )
    assert len(pairs) == len(get_cached_synthetic(method))


# The excluded methods are misspecified for a zero-inflated, skewed column.
@pytest.mark.parametrize("method", sorted(set(METHOD_NAMES) - {"normal", "distribution"}))
def test_synthesize_zero_inflated_column_preserves_zeros_and_tail(method):
    # At 3,000 rows, sampling error alone can exceed the tolerance of the quantile.
    spent = synthwright.synthesize(
        REAL[["sex", "wealth", "spent"]], method=method, rows=8000, seed=1, estimators=ESTIMATORS
    )[0].spent
    assert (spent == 0).mean() == pytest.approx((REAL.spent == 0).mean(), abs=0.04)
    assert spent.quantile(0.95) == pytest.approx(REAL.spent.quantile(0.95), rel=0.2)
    assert spent.mean() == pytest.approx(REAL.spent.mean(), rel=0.2)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_synthesize_tiny_table_preserves_types(method):
    tiny = REAL.iloc[3:15][["sex", "wealth", "children", "born", "school"]]
    (synthetic,) = synthwright.synthesize(tiny, method=method, seed=1, estimators=ESTIMATORS)
    assert synthetic.shape[0] == len(tiny)
    assert synthetic.dtypes.equals(tiny.dtypes[synthetic.columns])
    assert not synthetic.wealth.isin(tiny.wealth).any()
    assert any("school" in warning for warning in synthetic.attrs["notices"])


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_synthesize_stratified_posterior_is_reproducible(method):
    data = REAL[["sex", "health", "children", "spent"]].head(300)
    plan = {
        "posterior": True,
        "implicates": 2,
        "strata": ["sex"],
        "mcmc": {"draws": 100, "min_effective_size": 50, "max_r_hat": 1.1},
    }
    study = {"columns": {"health": STUDY["columns"]["health"]}, "synthesis": plan}
    first, second = (
        synthwright.synthesize(data, study, method=method, seed=5, estimators=ESTIMATORS)
        for _ in range(2)
    )
    assert first[0].equals(second[0]) and first[1].equals(second[1])
    assert not first[0].equals(first[1])


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_fitted_models_any_method_can_be_pickled(method):
    study = Study(synthesis={"method": method})
    table, _ = build_table_and_report(study, REAL[["sex", "children", "wealth"]].head(200))
    columns = encode_table(table)
    resolved_plan = resolve_plan(table, columns, study, study.synthesis, ESTIMATORS)
    samplers = fit_column_samplers(resolved_plan, TrainingData(columns, np.arange(200)), Seed(1))
    copies, _ = pickle.loads(pickle.dumps((samplers, resolved_plan)))
    assert [copy.step for copy in copies] == list(resolved_plan.steps)

"""Every constraint holds in the output, and is enforced by the least biased strategy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import synthwright
from support.datasets import generate_people
from synthwright.core.errors import DataError, StudyError

ROW_COUNT = 1500
PEOPLE = generate_people(ROW_COUNT)
rng = np.random.default_rng(0)
# `marginal` uses no predictors, so only constraint enforcement relates the columns.
METHODS = ["marginal", "cart", "boosted", "parametric"]


def synthesize_frame(data, constraints=(), columns=None, seed=1, gold=None, **plan):
    study = {
        "rules": list(constraints),
        "columns": columns or {},
        "synthesis": plan,
        "gold": gold or {},
    }
    return synthwright.synthesize(data, study, seed=seed)[0]


def generate_accounts():
    parts = rng.lognormal(4, 1, (ROW_COUNT, 4)).round(2) * (rng.random((ROW_COUNT, 4)) < 0.8)
    return pd.DataFrame(parts, columns=list("abcd")).assign(total=parts.sum(axis=1).round(2))


ACCOUNTS = generate_accounts()
BALANCE_EDIT = "a + b + c + d == total"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [["age", "works", "income"], ["income", "works", "age"]])
def test_synthesize_skip_patterns_hold_in_either_order(method, order):
    constraints = [
        "(age < 16) == (income is missing)",
        "if works == 'no' then income == 0",
        "if age < 16 then education in ['none'] and works == 'no'",
    ]
    synthetic = synthesize_frame(PEOPLE, constraints, method=method, order=order)
    is_child = synthetic.age < 16
    assert (is_child == synthetic.income.isna()).all()
    assert not (synthetic.income[synthetic.works == "no"] > 0).any()
    assert set(synthetic.education[is_child]) == {"none"}
    assert 0.08 < is_child.mean() < 0.2


def test_synthesize_lower_bound_gives_truncated_distribution():
    data = pd.DataFrame({"y": np.abs(rng.normal(0, 10, ROW_COUNT)).round(3)})
    synthetic = synthesize_frame(
        data, columns={"y": {"minimum": 0}}, method="normal", extrapolate=True, rows=20_000
    )
    mean, sd = data.y.mean(), data.y.std()
    assert (
        stats.kstest(synthetic.y, stats.truncnorm(-mean / sd, np.inf, mean, sd).cdf).pvalue > 0.01
    )
    assert not synthetic.attrs["clamped"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "plan", [{}, {"order": ["total", "a", "b", "c", "d"]}, {"keep": ["total"]}]
)
def test_synthesize_balance_edit_parts_sum_to_total(method, plan):
    synthetic = synthesize_frame(ACCOUNTS, [BALANCE_EDIT], method=method, **plan)
    assert np.allclose(synthetic[list("abcd")].sum(axis=1), synthetic.total, rtol=0, atol=1e-6)
    assert (synthetic >= 0).all().all()
    assert synthetic.total.median() == pytest.approx(ACCOUNTS.total.median(), rel=0.12)


def test_synthesize_balance_edit_preserves_missing_rate():
    data = ACCOUNTS.assign(total=ACCOUNTS.total.mask(rng.random(ROW_COUNT) < 0.2))
    synthetic = synthesize_frame(data, [BALANCE_EDIT], method="cart")
    assert synthetic.total.isna().mean() == pytest.approx(0.2, abs=0.05)
    assert not (synthetic[list("abcd")].sum(axis=1) - synthetic.total).abs().gt(1e-6).any()


@pytest.mark.parametrize("method", METHODS)
def test_synthesize_chained_inequality_preserves_missing_patterns(method):
    values = np.sort(rng.uniform(0, 100, (ROW_COUNT, 3)), axis=1).round(1) + np.array([0, 1, 2])
    data = pd.DataFrame(values, columns=list("abc")).mask(rng.random((ROW_COUNT, 3)) < 0.3)
    synthetic = synthesize_frame(data, ["a < b < c"], method=method)
    assert not (
        (synthetic.a >= synthetic.b) | (synthetic.b >= synthetic.c) | (synthetic.a >= synthetic.c)
    ).any()
    assert len(synthetic.isna().drop_duplicates()) == 8
    assert list(synthetic.isna().mean()) == pytest.approx([0.3] * 3, abs=0.06)


def test_synthesize_narrow_timestamp_interval_is_satisfied():
    left = PEOPLE.interviewed + pd.to_timedelta(rng.integers(1, 3600, ROW_COUNT), "s")
    constraints = ["interviewed < left", "left <= interviewed + 1 / 24"]
    synthetic = synthesize_frame(
        PEOPLE[["interviewed"]].assign(left=left), constraints, method="marginal", order="file"
    )
    seconds = (synthetic.left - synthetic.interviewed).dt.total_seconds()
    assert seconds.between(1, 3600).all()
    assert seconds.median() == pytest.approx(1800, rel=0.15)


def test_synthesize_no_feasible_donor_clamps_and_counts():
    low = rng.uniform(0, 100, ROW_COUNT).round(2)
    data = pd.DataFrame({"low": low, "high": (low + 1).round(2)})
    data.loc[:2] = [[1000, 1001], [2000, 2001], [3000, 3001]]
    synthetic = synthesize_frame(
        data, ["low < high"], method="cart", keep=["low"], implicates=2, find_mappings=False
    )
    assert (synthetic.low < synthetic.high).all()
    assert synthetic.high[synthetic.low == 3000].item() == 3000.01
    assert 2 <= synthetic.attrs["clamped"]["high"] <= 6


def test_synthesize_infeasible_earlier_columns_restarts_row():
    age = rng.integers(20, 80, ROW_COUNT)
    data = pd.DataFrame({"age": age, "status": np.where(age >= 65, "retired", "working")})
    data["scheme"] = np.where(age >= 65, "pension", rng.choice(["payroll", "own"], ROW_COUNT))
    constraints = [
        "(scheme == 'pension') == (age >= 65)",
        "(scheme == 'pension') == (status == 'retired')",
    ]
    synthetic = synthesize_frame(data, constraints, method="marginal", order="file")
    assert ((synthetic.age >= 65) == (synthetic.status == "retired")).all()
    assert (synthetic.age >= 65).mean() == pytest.approx(0.25, abs=0.04)


def test_synthesize_smoothing_noise_and_top_coding_satisfy_constraints():
    data = PEOPLE[["age", "income"]].assign(worked=(PEOPLE.age - 5) * rng.random(ROW_COUNT) // 1)
    constraints = ["worked <= age - 5", "if age < 16 then income is missing"]
    gold = {"steps": [{"top_code": {"income": 40_000}}]}
    synthetic = synthesize_frame(
        data, constraints, gold=gold, keep=["age"], smoothing=0.3, noise=0.3
    )
    assert (synthetic.worked <= synthetic.age - 5).all()
    assert synthetic.income[synthetic.age < 16].isna().all()
    assert synthetic.income.max() == 40_000


def test_synthesize_constraint_on_rare_level_is_satisfied():
    data = PEOPLE[["region", "education", "age"]].copy()
    data.loc[:1] = [["island", "degree", 84], ["north", "doctorate", 40]]
    levels = ["none", "school", "college", "degree", "doctorate"]
    constraints = [
        "if region == 'island' then age > 80",
        "if education >= 'doctorate' then age > 25",
    ]
    synthetic = synthesize_frame(
        data, constraints, {"education": {"levels": levels, "ordered": True}}, keep=["region"]
    )
    assert synthetic.age[synthetic.region == "island"].item() > 80
    assert "doctorate" not in set(synthetic.education)


def test_synthesize_constraint_requiring_rare_category_raises():
    data = PEOPLE[["region", "works"]].copy()
    data.loc[0] = ["island", "lighthouse"]
    constraint = "(region == 'island') == (works == 'lighthouse')"
    with pytest.raises(StudyError, match="no value of works that may be released satisfies"):
        synthesize_frame(data, [constraint], keep=["region"])


def test_synthesize_constraint_violated_by_input_raises():
    with pytest.raises(DataError, match="age > 30"):
        synthesize_frame(PEOPLE, ["age > 30"])


@pytest.mark.parametrize(
    "constraints",
    [
        ["if sex == 'male' then age > 50", "if sex == 'male' then age < 30"],
        ["age < 70", "if region == 'west' then age >= 70"],
        ["if age < 16 then works == 'no'", "if age < 18 then works == 'yes'"],
    ],
)
def test_synthesize_contradictory_constraints_raises_with_both(constraints):
    with pytest.raises(StudyError, match="contradicts") as error_info:
        synthesize_frame(
            PEOPLE, constraints, gold={"on_violation": "set-aside", "max_set_aside": 1}
        )
    assert all(constraint in str(error_info.value) for constraint in constraints)


def test_synthesize_vacuous_constraint_is_accepted():
    assert (
        len(
            synthesize_frame(PEOPLE, ["if age > 100 then works == 'no'", "age >= 5"], method="cart")
        )
        == ROW_COUNT
    )


def test_synthesize_derived_columns_match_formulas():
    data = PEOPLE[["age", "height", "interviewed"]].assign(
        metres=(PEOPLE.height / 100).round(3),
        stage=np.where(PEOPLE.age < 18, "child", "adult"),
        old=PEOPLE.age >= 65,
        due=PEOPLE.interviewed + pd.Timedelta(days=30),
    )
    formulas = {
        "metres": "height / 100",
        "stage": "'child' if age < 18 else 'adult'",
        "old": "age >= 65",
        "due": "interviewed + 30",
    }
    columns = {name: {"formula": text} for name, text in formulas.items()}
    synthetic = synthwright.synthesize(data, {"synthesis": {"columns": columns}}, seed=1)[0]
    assert np.allclose(synthetic.metres, synthetic.height / 100)
    assert ((synthetic.stage == "child") == (synthetic.age < 18)).all()
    assert (synthetic.old == (synthetic.age >= 65)).all()
    assert (synthetic.due - synthetic.interviewed == pd.Timedelta(days=30)).all()
    assert not synthetic.attrs["notices"]


def test_synthesize_mismatched_formula_warns():
    study = {"synthesis": {"columns": {"total": {"formula": "a + b"}}}}
    (synthetic,) = synthwright.synthesize(ACCOUNTS, study, method="cart", seed=1)
    assert "total is derived by a formula that" in synthetic.attrs["notices"][0]


def test_synthesize_gold_derived_column_is_recomputed():
    gold = {
        "steps": [{"derive": {"half": "a + b", "capped": "c + d"}}, {"top_code": {"capped": 200}}]
    }
    synthetic = synthesize_frame(ACCOUNTS, gold=gold, method="cart")
    assert np.allclose(synthetic.half, synthetic.a + synthetic.b)
    assert (synthetic.attrs["methods"]["half"], synthetic.attrs["methods"]["capped"]) == (
        "derived",
        "cart",
    )


@pytest.mark.parametrize("order", [["age", "band"], ["band", "age"]])
def test_synthesize_functional_dependency_holds_in_either_order(order):
    data = PEOPLE[["sex", "age"]].assign(band=[f"{age // 10}0s" for age in PEOPLE.age])
    detected, ignored = (
        synthesize_frame(data, method="copula", order=order, find_mappings=find_mappings)
        for find_mappings in (True, False)
    )
    assert (detected.band == [f"{age // 10}0s" for age in detected.age]).all()
    assert (ignored.band != [f"{age // 10}0s" for age in ignored.age]).any()


def test_synthesize_column_determined_by_kept_columns_warns():
    data = PEOPLE[["sex", "age"]].assign(band=[f"{age // 10}0s" for age in PEOPLE.age])
    (warning,) = synthesize_frame(data, method="cart", keep=["age"]).attrs["notices"]
    assert warning.startswith("band follows from kept columns")


def test_synthesize_spurious_dependency_is_not_mapped():
    data = pd.DataFrame(
        {"town": np.repeat(list("abcdefghij"), 6), "won": ["yes"] * 6 + ["no"] * 54}
    )
    assert "mapped" not in synthesize_frame(data, order="file").attrs["methods"].values()


@given(
    method=st.sampled_from(["marginal", "cart", "copula", "pmm"]),
    order=st.permutations(["a", "b", "c"]),
    kept_count=st.integers(0, 2),
    seed=st.integers(0, 1000),
)
def test_synthesize_any_order_and_kept_columns_satisfy_constraints(method, order, kept_count, seed):
    a, b = np.random.default_rng(seed).integers(0, 50, (2, 120))
    data = pd.DataFrame({"a": a, "b": a + b, "c": 2 * a + b})
    synthetic = synthesize_frame(
        data,
        ["a <= b", "a + b == c"],
        seed=seed,
        method=method,
        order=order,
        keep=order[:kept_count],
    )
    assert (
        (synthetic.a <= synthetic.b)
        & (synthetic.a + synthetic.b == synthetic.c)
        & (synthetic.a >= 0)
    ).all()

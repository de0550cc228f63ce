"""Relations that no study declares hold in the output, unless they rest on few units."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import synthwright
from support.related_columns import RELATED_COLUMN_KINDS
from synthwright.api.synthesize import to_study
from synthwright.cli.main import build_app
from synthwright.core.errors import StudyError
from synthwright.gold.build import build_table_and_report
from synthwright.gold.relations import find_relations

ROW_COUNT = 1200


def synthesize_frame(data, study=None, **plan):
    return synthwright.synthesize(data, (study or {}) | {"synthesis": plan}, seed=1)[0]


def build_table(data, study=None):
    return build_table_and_report(to_study(study), data)[0]


def describe_relations(data, study=None):
    return [relation.description for relation in find_relations(build_table(data, study))]


def generate_incomes():
    rng = np.random.default_rng(0)
    wages, rent, interest = (rng.lognormal(mean, 0.7, ROW_COUNT).round() for mean in (10, 8, 5))
    rent *= rng.random(ROW_COUNT) < 0.3
    frame = pd.DataFrame({"wages": wages, "rent": rent, "interest": interest})
    return frame.assign(total=frame.sum(axis=1), region=rng.choice(list("abc"), ROW_COUNT))


def adds_up(frame):
    return np.allclose(frame[["wages", "rent", "interest"]].sum(axis=1), frame.total, rtol=0)


INCOMES = generate_incomes()


@pytest.mark.parametrize("method", ["boosted", "marginal", "parametric"])
@pytest.mark.parametrize("kind", RELATED_COLUMN_KINDS)
def test_synthesize_related_columns_keep_invariant(kind, method, tmp_path):
    columns, assert_invariant = RELATED_COLUMN_KINDS[kind](np.random.default_rng(2), 500)
    path = tmp_path / "input.csv"
    pd.DataFrame(dict(zip("abcde", columns, strict=False))).to_csv(path, index=False)
    synthetic = synthesize_frame(path, method=method)
    assert_invariant([synthetic[name].astype("str").fillna("").tolist() for name in synthetic])


def test_synthesize_undeclared_total_keeps_distribution_and_copies_no_value():
    synthetic = synthesize_frame(INCOMES)
    assert adds_up(synthetic)
    assert stats.ks_2samp(synthetic.total, INCOMES.total).statistic < 0.04
    chance_rate = np.mean([(synthetic.total + k).isin(INCOMES.total).mean() for k in range(1, 9)])
    assert synthetic.total.isin(INCOMES.total).mean() < chance_rate + 0.015


@pytest.mark.parametrize(
    "plan",
    [
        {"keep": ["total"]},
        {"keep": ["wages"], "posterior": True},
        {"order": ["total", "interest", "rent", "wages"]},
        {"columns": {"total": {"smoothing": 0.05}}},
        {"replace": {"where": "total > 40000"}},
        {"strata": ["region"], "noise": 0.1},
    ],
    ids=lambda plan: next(iter(plan)),
)
def test_synthesize_undeclared_total_holds_under_any_plan(plan):
    synthetic = synthesize_frame(INCOMES, method="cart", **plan)
    assert adds_up(synthetic)
    assert (synthetic[["wages", "rent", "interest"]] >= 0).all(axis=None)


@pytest.mark.parametrize("order", ["auto", ["a", "b", "c", "total", "subtotal"]])
def test_synthesize_nested_totals_hold_in_any_order(order):
    parts = np.random.default_rng(0).lognormal(5, 1, (ROW_COUNT, 3)).round(2)
    data = pd.DataFrame(parts, columns=list("abc")).eval("subtotal = a + b\ntotal = a + b + c")
    synthetic = synthesize_frame(data.round(2), method="cart", order=order)
    assert np.allclose(synthetic.a + synthetic.b, synthetic.subtotal, rtol=0)
    assert np.allclose(synthetic.subtotal + synthetic.c, synthetic.total, rtol=0)


def test_synthesize_heaped_total_stays_heaped():
    rng = np.random.default_rng(0)
    loan = rng.integers(2, 40, ROW_COUNT) * 500.0
    repaid = (loan * rng.random(ROW_COUNT)).round(2)
    data = pd.DataFrame({"repaid": repaid, "balance": (loan - repaid).round(2), "loan": loan})
    synthetic = synthesize_frame(data, method="cart")
    assert np.allclose(synthetic.repaid + synthetic.balance, synthetic.loan, rtol=0)
    assert (synthetic.loan % 500 == 0).all()


@pytest.mark.parametrize("is_total_blank", [True, False])
def test_synthesize_total_with_missing_codes_keeps_their_shares(is_total_blank):
    data = INCOMES.copy()
    is_refused = np.random.default_rng(1).random((2, ROW_COUNT)) < 0.15
    data.loc[is_refused[0], "wages"], data.loc[is_refused[1], "interest"] = -8, np.nan
    data.loc[is_refused.any(axis=0) & is_total_blank, "total"] = np.nan
    study = {"columns": {"wages": {"missing_codes": [-8]}}}
    synthetic = synthesize_frame(data, study, method="marginal")
    is_complete = (synthetic.wages != -8) & synthetic.interest.notna()
    assert adds_up(synthetic[is_complete])
    assert (synthetic.total.isna() == (~is_complete & is_total_blank)).all()
    assert is_complete.mean() == pytest.approx(0.85**2, abs=0.05)


def test_synthesize_declared_rule_and_formula_take_precedence():
    study = {"rules": ["total <= 60000"]}
    synthetic = synthesize_frame(INCOMES[INCOMES.total <= 60000], study, method="marginal")
    assert adds_up(synthetic) and synthetic.total.max() <= 60000
    synthetic = synthesize_frame(INCOMES, columns={"total": {"formula": "wages + 1"}})
    assert (synthetic.total == synthetic.wages + 1).all()


def test_synthesize_total_of_kept_parts_warns():
    synthetic = synthesize_frame(INCOMES, method="cart", keep=["wages", "rent", "interest"])
    assert synthetic.attrs["notices"] == [
        "total follows from kept columns, so its values are the real ones."
    ]


@pytest.mark.parametrize("structure", ["households", "panel"])
def test_synthesize_grouped_rows_keep_relations(structure):
    rng = np.random.default_rng(0)
    data = INCOMES.assign(unit=np.arange(ROW_COUNT) // 3, wave=np.arange(ROW_COUNT) % 3)
    data["sex"] = rng.choice(["f", "m"], ROW_COUNT // 3).repeat(3)
    data["births"] = np.where(data.sex == "f", rng.integers(0, 4, ROW_COUNT), np.nan)
    data["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=1200), "D")
    data["end"] = data.start + pd.to_timedelta(rng.poisson(5, ROW_COUNT), "D")
    section = {"id": "unit"} | ({"time": "wave"} if structure == "panel" else {})
    synthetic = synthesize_frame(data, {structure: section}, method="marginal")
    assert adds_up(synthetic)
    assert (synthetic.births.isna() == (synthetic.sex == "m")).all()
    stays = (synthetic.end - synthetic.start).dt.days
    assert stays.min() >= 0 and stays.mean() == pytest.approx(5, abs=0.4)


def test_synthesize_hierarchical_code_never_contradicts_sex():
    rng = np.random.default_rng(0)
    sexes = rng.choice(["f", "m"], 2000)
    chapters = np.where(rng.random(2000) < 0.2, np.where(sexes == "f", "O", "N"), "K")
    numbers = np.minimum(rng.zipf(1.2, 2000), rng.integers(1, 300, 2000))
    codes = [f"{c}{n // 4:02}.{n % 4}" for c, n in zip(chapters, numbers, strict=True)]
    synthetic = synthesize_frame(pd.DataFrame({"sex": sexes, "code": codes}), method="marginal")
    pairs = set(synthetic.sex + synthetic.code.str[0])
    assert {"fO", "mN"} <= pairs and pairs.isdisjoint({"mO", "fN"})


@pytest.mark.parametrize("name", ["first", "occupation_code"])
def test_synthesize_identical_codes_stay_identical_under_any_name(name):
    (cells, _), _ = RELATED_COLUMN_KINDS["identical_codes"](np.random.default_rng(0), ROW_COUNT)
    synthetic = synthesize_frame(pd.DataFrame({name: cells, "second": cells}).astype(int))
    assert synthetic[name].tolist() == synthetic.second.tolist()


@pytest.mark.parametrize(
    "plan", [{"find_mappings": False}, {"ignore_relations": [["total", "interest"]]}]
)
def test_synthesize_switched_off_relation_is_not_kept(plan):
    assert not adds_up(synthesize_frame(INCOMES, method="cart", **plan))


def test_synthesize_unknown_ignored_column_raises():
    with pytest.raises(StudyError, match="ignore_relations: there is no column 'totl'"):
        synthesize_frame(INCOMES, ignore_relations=[["totl"]])


def test_find_relations_many_parts_and_rounded_total_are_found():
    parts = np.random.default_rng(0).lognormal(5, 1, (ROW_COUNT, 25))
    data = pd.DataFrame(parts.round(2)).add_prefix("p")
    data["exact"], data["rounded"] = data.iloc[:, :20].sum(axis=1), parts[:, 20:].sum(axis=1)
    descriptions = describe_relations(data.round(2))
    assert f"exact == {' + '.join(data.columns[:20])}" in descriptions
    assert f"rounded == {' + '.join(data.columns[20:25])}, to within rounding" in descriptions


def test_find_relations_one_exception_or_weight_gives_no_sum():
    data = INCOMES.copy()
    data.loc[700, "total"] += 50
    assert not any("==" in text for text in describe_relations(data))
    study = {"columns": {"total": {"role": "weight"}}}
    assert not any("total" in text for text in describe_relations(INCOMES, study))


def test_find_relations_independent_columns_give_none():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 30, (ROW_COUNT, 12))).add_prefix("n")
    assert not describe_relations(data.assign(kind=rng.choice(list("abcdefgh"), ROW_COUNT)))


@pytest.mark.parametrize(("unit_count", "is_found"), [(6, False), (60, True)])
def test_find_relations_counts_support_in_units(unit_count, is_found):
    people = np.arange(300).repeat(10)
    data = pd.DataFrame({"person": people, "wave": np.tile(np.arange(10), 300)})
    data["sex"] = np.where(people % 2, "m", "f")
    data["job"] = np.where((people % 2 == 0) & (people < 2 * unit_count), "abbess", "other")
    descriptions = describe_relations(data, {"panel": {"id": "person", "time": "wave"}})
    assert bool(descriptions) == is_found


def test_find_relations_bound_does_not_follow_one_unit():
    rng = np.random.default_rng(0)
    ages = np.tile(np.arange(80), 40)
    statuses = np.where((ages >= 60) & (rng.random(len(ages)) < 0.6), "retired", "other")

    def find_youngest_allowed(youngest_age):
        data = pd.DataFrame({"age": ages, "status": statuses, "noise": rng.random(len(ages))})
        data.loc[youngest_age, "status"] = "retired"
        (relation,) = find_relations(build_table(data))
        is_violated = relation.find_violations(build_table(data.assign(status="retired")))
        return ages[~is_violated].min()

    assert find_youngest_allowed(41) == find_youngest_allowed(43) < 41
    assert find_youngest_allowed(70) == 60


def test_check_lists_relations_without_rare_labels(tmp_path):
    data = INCOMES.assign(job=np.where(INCOMES.rent > 0, "landlord", "clerk"))
    data.loc[:2, "job"] = "archbishop"
    data.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.yaml").write_text("name: incomes\ninput: {path: data.csv}\n")
    output = CliRunner().invoke(build_app(), ["check", str(tmp_path / "study.yaml")]).output
    assert "sum: total == wages + rent + interest" in output
    assert "never occurs where" in output and "archbishop" not in output

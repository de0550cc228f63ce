import pickle

import numpy as np
import pandas as pd
import pytest

from support.linked_tables import (
    generate_clinic,
    generate_courses,
    generate_orders,
    refer_to,
    synthesize_tables,
)
from synthwright.core.errors import DataError, StudyError
from synthwright.core.grouping import NO_ROW
from synthwright.core.seed import Seed
from synthwright.gold.related import build_gold_dataset
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.linked.synthesizer import LinkedSynthesizer


def get_links(dataset, table_name, key_name):
    return dataset.parent_rows[dataset.schema[table_name].get_foreign_key(key_name)]


def count_children(dataset, table_name, key_name):
    return dataset.count_children(dataset.schema[table_name].get_foreign_key(key_name))


def join_ancestors(dataset, name):
    return dataset.join_ancestors(name).frame


def draw_pair(frames, tables, **plan):
    real, candidate = synthesize_tables(frames, tables, **plan)
    return real, candidate.implicates[0]


def select_tables(frames, tables, names):
    return {name: frames[name] for name in names}, {name: tables[name] for name in names}


@pytest.fixture(scope="module")
def clinic():
    return draw_pair(*generate_clinic(1500, 3))


@pytest.fixture(scope="module")
def courses():
    return draw_pair(*generate_courses(1200))


def test_sample_clinic_preserves_child_counts_and_childless_parents(clinic):
    for name, key_name in [("visits", "patients"), ("tests", "visits"), ("visits", "doctors")]:
        expected, actual = (count_children(each, name, key_name) for each in clinic)
        assert actual.mean() == pytest.approx(expected.mean(), rel=0.05)
        assert actual.std() == pytest.approx(expected.std(), rel=0.2)
        assert (actual == 0).mean() == pytest.approx((expected == 0).mean(), abs=0.03)


def test_sample_clinic_leaves_no_orphan_or_duplicate_key(clinic):
    drawn = clinic[1]
    for key, rows in drawn.parent_rows.items():
        assert len(rows) == len(drawn.tables[key.table])
        assert ((rows >= 0) & (rows < len(drawn.tables[key.parent]))).all()
    pairs = pd.DataFrame({n: get_links(drawn, "diagnoses", n) for n in ("patients", "codes")})
    assert not pairs.duplicated().any()


def test_sample_dated_children_orders_them_inside_parent_period(clinic):
    visits = join_ancestors(clinic[1], "visits")
    assert (visits["date"] >= visits["patients.registered"]).all()
    assert not (visits["date"] > visits["patients.died"]).any()
    gaps = visits["date"].groupby(get_links(clinic[1], "visits", "patients")).diff().dropna()
    assert (gaps >= pd.Timedelta(0)).all()
    tests = join_ancestors(clinic[1], "tests")
    assert (tests["reported"] - tests["visits.date"]).dt.days.between(0, 7).all()


def test_sample_clinic_preserves_effect_of_diagnosis_on_tests(clinic):
    def estimate_effect(dataset):
        is_diabetes = (dataset.tables["diagnoses"].frame["code"] == "E11").to_numpy()
        patients = get_links(dataset, "visits", "patients")[get_links(dataset, "tests", "visits")]
        has_diabetes = np.isin(patients, get_links(dataset, "diagnoses", "patients")[is_diabetes])
        return dataset.tables["tests"].frame["value"].groupby(has_diabetes).mean().diff().iloc[1]

    assert estimate_effect(clinic[1]) == pytest.approx(estimate_effect(clinic[0]), abs=0.2)


def test_sample_clinic_preserves_correlation_of_tests_across_visits(clinic):
    def correlate_cousins(dataset):
        visits = get_links(dataset, "tests", "visits")
        means = dataset.tables["tests"].frame["value"].groupby(visits).mean()
        patients = get_links(dataset, "visits", "patients")[means.index]
        return means.corr(means.groupby(patients).shift())

    assert correlate_cousins(clinic[1]) == pytest.approx(correlate_cousins(clinic[0]), abs=0.06)


def test_sample_second_private_parent_preserves_association_and_loyalty(clinic):
    def measure_loyalty(dataset):
        doctors = pd.Series(get_links(dataset, "visits", "doctors"))
        return (doctors.groupby(get_links(dataset, "visits", "patients")).diff() == 0).mean()

    visits = join_ancestors(clinic[1], "visits")
    is_paediatric = visits["doctors.speciality"] == "paediatrics"
    assert (is_paediatric == (visits["patients.age"] < 18)).mean() > 0.98
    assert measure_loyalty(clinic[1]) == pytest.approx(measure_loyalty(clinic[0]), abs=0.08)


def test_sample_lookup_key_keeps_found_exclusion(clinic):
    diagnoses = join_ancestors(clinic[1], "diagnoses")
    assert set(diagnoses.loc[diagnoses["code"] == "C61", "patients.sex"]) == {"M"}


def test_sample_key_through_lookup_keeps_paths_equal_and_keys_unique(courses):
    drawn = courses[1]
    enrolments, exams = (get_links(drawn, "marks", name) for name in ("enrolments", "exams"))
    course_rows = get_links(drawn, "enrolments", "courses")
    assert (course_rows[enrolments] == get_links(drawn, "exams", "courses")[exams]).all()
    assert not pd.DataFrame({"enrolment": enrolments, "exam": exams}).duplicated().any()
    students = get_links(drawn, "enrolments", "students")
    assert not pd.DataFrame({"student": students, "course": course_rows}).duplicated().any()
    assert (count_children(drawn, "fees", "enrolments") == 1).all()
    assert (drawn.tables["enrolments"].frame["region"].groupby(students).nunique() == 1).all()


def test_sample_subset_of_lookup_preserves_marks_and_pass_rates(courses):
    def summarize(dataset):
        marks = join_ancestors(dataset, "marks")
        means = marks["score"].groupby(get_links(dataset, "marks", "enrolments")).mean()
        passes = dataset.tables["enrolments"].frame["result"][means.index] == "pass"
        weeks = marks["exams.week"].value_counts(sort=False).sort_index() / len(passes)
        return [*weeks, *passes.groupby(means > 57).mean()]

    assert summarize(courses[1]) == pytest.approx(summarize(courses[0]), abs=0.06)


def test_sample_rare_child_count_is_not_copied():
    frames, tables = generate_orders(400)
    extra = pd.DataFrame({"order_id": 1, "line": range(10, 90), "price": 7.77, "share": 1})
    frames = {
        "orders": frames["orders"][["order_id", "customer"]],
        "lines": pd.concat([frames["lines"], extra]),
    }
    real, drawn = draw_pair(frames, tables, rows=2000)
    assert count_children(real, "lines", "orders").max() > 80
    assert count_children(drawn, "lines", "orders").max() <= 6
    assert len(drawn) == 2000


def test_sample_label_of_one_unit_with_many_rows_is_withheld():
    frames, tables = generate_orders(400)
    lines = frames["lines"].assign(item="common")
    extra = pd.DataFrame(
        {"order_id": 1, "line": range(10, 30), "price": 5, "share": 1, "item": "secret"}
    )
    _, drawn = draw_pair(frames | {"lines": pd.concat([lines, extra])}, tables)
    assert list(drawn.tables["lines"].frame["item"].cat.categories) == ["common"]


def test_sample_rare_lookup_row_is_no_more_frequent_than_unused_rows():
    frames, tables = select_tables(*generate_clinic(600), ["codes", "patients", "diagnoses"])
    rare_codes = [f"R{index:02d}" for index in range(60)]
    frames["codes"] = pd.concat(
        [frames["codes"], pd.DataFrame({"code": rare_codes, "chapter": "R"})]
    )
    patient_ids = frames["patients"]["patient_id"][:40]
    extra = pd.DataFrame({"patient_id": patient_ids, "code": rare_codes[:10] * 4, "severity": 1})
    frames["diagnoses"] = pd.concat([frames["diagnoses"], extra])
    _, drawn = draw_pair(frames, tables, rows=6000)
    counts = (
        drawn.tables["diagnoses"].frame["code"].value_counts().reindex(rare_codes, fill_value=0)
    )
    assert counts[:10].mean() == pytest.approx(counts[10:].mean(), rel=0.5)


def test_sample_optional_and_denormalized_keys_stay_within_patient():
    frames, tables = select_tables(*generate_clinic(400, 2), ["patients", "visits", "tests"])
    frames["visits"] = frames["visits"].drop(columns="doctor_id")
    tables["visits"]["foreign_keys"].pop()
    tests = frames["tests"].merge(frames["visits"][["visit_id", "patient_id"]])
    for is_optional in (False, True):
        keys = [
            refer_to("patients", "patient_id"),
            refer_to("visits", "visit_id", optional=is_optional),
        ]
        visit_ids = tests["visit_id"].mask(is_optional & (tests["value"] > 7.5))
        real, drawn = draw_pair(
            frames | {"tests": tests.assign(visit_id=visit_ids)},
            tables | {"tests": {"primary_key": "test_id", "foreign_keys": keys}},
        )
        visits, patients = (get_links(drawn, "tests", name) for name in ("visits", "patients"))
        is_linked = visits != NO_ROW
        assert (get_links(drawn, "visits", "patients")[visits] == patients)[is_linked].all()
        expected_share = (get_links(real, "tests", "visits") != NO_ROW).mean()
        assert is_linked.mean() == pytest.approx(expected_share, abs=0.08 * is_optional)


def test_sample_category_in_primary_key_stays_unique_without_losing_rows():
    frames, tables = select_tables(*generate_clinic(800), ["patients", "diagnoses"])
    tables["diagnoses"]["foreign_keys"].pop()
    tables["diagnoses"]["columns"] = {"code": {"role": "sensitive"}}
    real, drawn = draw_pair(frames, tables)
    pairs = (
        drawn.tables["diagnoses"]
        .frame[["code"]]
        .assign(patient=get_links(drawn, "diagnoses", "patients"))
    )
    assert not pairs.duplicated().any()
    assert len(pairs) == pytest.approx(len(real.tables["diagnoses"]), rel=0.03)


@pytest.mark.parametrize(
    "rules",
    [[], ["total == sum(lines.price)", "sum(lines.share) = 100", "line_count == count(lines)"]],
)
def test_sample_declared_or_found_aggregate_equations_hold(rules):
    frames, tables = generate_orders(600)
    tables["orders"]["rules"] = rules
    real, drawn = draw_pair(frames, tables)
    orders = drawn.tables["orders"].frame
    lines = drawn.tables["lines"].frame.groupby(get_links(drawn, "lines", "orders"))
    assert len(orders) == 600
    assert np.allclose(lines["price"].sum(), orders["total"])
    assert (lines["share"].sum() == 100).all()
    assert (lines.size() == orders["line_count"]).all()
    assert (orders["paid"] <= orders["total"]).all()
    assert orders["total"].mean() == pytest.approx(
        real.tables["orders"].frame["total"].mean(), rel=0.05
    )


def test_sample_declared_rules_hold_without_found_relations():
    frames, tables = generate_orders(500)
    tables["orders"]["rules"] = ["paid <= sum(lines.price)", "count(lines) <= line_count"]
    tables["lines"]["rules"] = ["price <= orders.total"]
    _, drawn = draw_pair(frames, tables, find_mappings=False, method="marginal")
    lines = join_ancestors(drawn, "lines")
    groups = lines.groupby(get_links(drawn, "lines", "orders"))
    assert (lines["price"] <= lines["orders.total"]).all()
    assert (groups["orders.paid"].first() <= groups["price"].sum() + 1e-9).all()
    assert (groups.size() <= groups["orders.line_count"].first()).all()


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        ("price <= orders.totl", StudyError, "Did you mean 'orders.total'"),
        ("price > orders.total", DataError, "price > orders.total"),
    ],
)
def test_build_gold_dataset_invalid_cross_table_rule_raises(rule, error, message):
    frames, tables = generate_orders(100)
    tables["lines"]["rules"] = [rule]
    with pytest.raises(error, match=message):
        build_gold_dataset(Study.model_validate({"tables": tables}), frames)


def test_sample_child_table_of_few_units_is_empty_with_notice():
    frames, tables = generate_orders(200)
    frames["lines"] = frames["lines"].query("order_id <= 3")
    _, candidate = synthesize_tables(frames, tables)
    assert len(candidate.implicates[0].tables["lines"]) == 0
    assert candidate.provenance.notices[0].startswith("lines is empty")


def test_sample_same_seed_after_pickling_gives_same_distinct_implicates():
    frames, tables = generate_courses(150)
    plan = {"implicates": 2, "posterior": True, "columns": {"marks.score": {"method": "cart"}}}
    study = Study.model_validate({"tables": tables, "synthesis": plan})
    real = build_gold_dataset(study, frames).table
    fitted = LinkedSynthesizer(SynthesisOptions(study, study.synthesis)).fit(real, Seed(0))
    first, second = (
        each.sample(150, Seed(1)) for each in (fitted, pickle.loads(pickle.dumps(fitted)))
    )
    marks = [each.tables["marks"].frame for each in (*first.implicates, *second.implicates)]
    assert marks[0].equals(marks[2]) and not marks[0].equals(marks[1])
    assert first.provenance.methods["marks.score"] == "cart"


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"columns": {"lines.prize": {"method": "cart"}}}, "Did you mean 'lines.price'"),
        ({"columns": {"lines.order_id": {"method": "cart"}}}, "is a key"),
        ({"columns": {"lines.price": {"predictors": ["orders.totl"]}}}, "orders.total"),
        ({"columns": {"lines.price": {"method": "kart"}}}, "no method 'kart'"),
        ({"trees": 5}, "would have no effect"),
        ({"keep": ["lines.price"], "rows": 10}, "synthesis.rows"),
        ({"replace": {"where": "total > 50"}}, "as `table.column`"),
        ({"replace": {"where": "orders.total < 0"}}, "no row meets it"),
    ],
)
def test_fit_invalid_plan_raises_study_error(plan, message):
    with pytest.raises(StudyError, match=message):
        synthesize_tables(*generate_orders(100), **plan)


def test_sample_partial_keeps_links_and_columns_and_rules_on_kept_children():
    frames, tables = select_tables(*generate_clinic(500), ["doctors", "patients", "visits"])
    tables["visits"]["rules"] = ["patients.registered <= date <= patients.died"]
    keep = ["patients.sex", "visits.date", "doctors.speciality"]
    real, candidate = synthesize_tables(frames, tables, keep=keep)
    drawn, sources = candidate.implicates[0], candidate.source_rows_by_table
    visits, real_visits = (
        join_ancestors(drawn, "visits"),
        real.join_ancestors("visits").take(sources["visits"]).frame,
    )
    kept_names = ["date", "patients.sex", "doctors.speciality"]
    assert visits[kept_names].equals(real_visits[kept_names])
    assert (visits["patients.registered"] == real_visits["patients.registered"]).mean() < 0.2
    assert (visits["date"] >= visits["patients.registered"]).all()
    assert not (visits["date"] > visits["patients.died"]).any()
    assert (sources["patients"] != np.arange(500)).mean() > 0.9
    assert not np.isin(drawn.tables["patients"].units, real.tables["patients"].units).all()


def test_fit_partial_reports_public_keys_as_kept():
    _, candidate = synthesize_tables(*generate_courses(100), keep=["enrolments.region"])
    assert {"enrolments.region", "marks.exam_id"} <= set(candidate.provenance.kept)
    assert "marks.score" not in candidate.provenance.kept


def test_sample_partial_with_kept_total_scales_children():
    _, drawn = draw_pair(*generate_orders(400), keep=["orders.total"])
    sums = drawn.tables["lines"].frame["price"].groupby(get_links(drawn, "lines", "orders")).sum()
    assert np.isclose(sums, drawn.tables["orders"].frame["total"]).mean() > 0.98


def test_sample_replace_redraws_all_rows_of_selected_units_only():
    real, candidate = synthesize_tables(
        *generate_orders(600), replace={"where": "lines.price > 20"}
    )
    drawn, sources = candidate.implicates[0], candidate.source_rows_by_table
    real_lines = real.tables["lines"].frame["price"]
    is_selected = (real_lines > 20).groupby(get_links(real, "lines", "orders")).transform("any")
    is_selected, real_lines = (
        each.to_numpy()[sources["lines"]] for each in (is_selected, real_lines)
    )
    prices = drawn.tables["lines"].frame["price"].to_numpy()
    assert (candidate.replaced_by_table["lines"] == is_selected).all()
    assert (prices == real_lines)[~is_selected].all()
    assert (prices == real_lines)[is_selected].mean() < 0.05
    assert (prices[real_lines > 20] > 20).all()
    assert drawn.tables["lines"].names == real.tables["lines"].names


def test_sample_multi_select_column_preserves_option_shares():
    frames, tables = generate_orders(300)
    is_selected = np.random.default_rng(0).random((len(frames["lines"]), 8)) < 0.35
    extras = [";".join(np.array(list("abcdefgh"))[row]) or None for row in is_selected]
    frames["lines"] = frames["lines"][["order_id", "line"]].assign(extras=extras)
    tables["lines"]["columns"] = {"extras": {"separator": ";"}}
    _, drawn = draw_pair(frames, tables)
    assert drawn.tables["lines"].names == ("extras",)
    shares = drawn.tables["lines"].frame["extras"].astype("str").str.get_dummies(";").mean()
    assert shares[list("abcdefgh")].to_numpy() == pytest.approx(is_selected.mean(axis=0), abs=0.05)


def test_sample_use_case_on_parent_column_calibrates_to_its_equations():
    frames, tables = generate_orders(700)
    frames["orders"] = frames["orders"][["order_id", "customer"]]
    regression = {"response": "price", "predictors": ["orders.customer"]}
    use_case = {"name": "prices", "table": "lines", "regressions": [regression]}
    study = Study.model_validate({"tables": tables, "use_cases": [use_case]})
    real = build_gold_dataset(study, frames).table
    fitted = LinkedSynthesizer(SynthesisOptions(study, study.synthesis)).fit(real, Seed(0))
    expected, actual = (
        join_ancestors(each, "lines").groupby("orders.customer")["price"].mean().diff().iloc[1]
        for each in (real, fitted.sample(700, Seed(0)).implicates[0])
    )
    assert fitted.model.stages[1].model.attribute_model.model.record_model.first_model.equations
    assert actual == pytest.approx(expected, abs=0.3)  # One standard error.

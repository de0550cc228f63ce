"""The gate on related tables: fresh samples pass, and planted faults fail."""

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.clustered import generate_pupils
from synthwright.core.errors import StudyError
from synthwright.core.verdict import Outcome
from synthwright.release.fitness_for_use import assess_general_uses
from synthwright.release.public_metadata import SupportLevel

PATIENT_KEY = [{"columns": "patient", "references": "patients"}]
TABLES = {
    "patients": {"primary_key": "patient"},
    "tests": {"foreign_keys": PATIENT_KEY},
    "deaths": {"primary_key": "patient", "foreign_keys": PATIENT_KEY},
}
USE_CASES = [
    {
        "name": "by age",
        "table": "tests",
        "mixed_models": [
            {"response": "result", "predictors": ["patients.age"], "groups": ["patient"]}
        ],
    },
    {"name": "per patient", "statistics": [{"statistic": "mean", "of": "count(tests)"}]},
]


def generate_clinic(seed, count=1500):
    rng = np.random.default_rng(seed)
    ids, age = np.arange(count) + 10**5 * (seed + 1), rng.integers(20, 90, count)
    owners = np.repeat(np.arange(count), rng.poisson(age / 10))
    levels = 40 + age + rng.normal(0, 10, count)
    is_dead = rng.random(count) < 0.06
    return {
        "patients": pd.DataFrame(
            {"patient": ids, "age": age, "sex": rng.choice(["f", "m"], count)}
        ),
        "tests": pd.DataFrame(
            {
                "patient": ids[owners],
                "kind": rng.choice(list("abcdef"), len(owners)),
                "day": rng.integers(0, 100, len(owners)),
                "result": (levels[owners] + rng.normal(0, 8, len(owners))).round(),
            }
        ),
        "deaths": pd.DataFrame({"patient": ids, "cause": rng.choice(list("xyz"), count)})[is_dead],
    }


TRAINING, HOLDOUT, FRESH = map(generate_clinic, range(3))


def evaluate_tables(synthetic, **study):
    return synthwright.evaluate(
        TRAINING, synthetic, holdout=HOLDOUT, study={"tables": TABLES, **study}, everything=False
    )


def list_failures(evaluation):
    return {check.name for check in evaluation.verdict.failures}


def replace_tests(patient_count, noise=0):
    """`FRESH`, in which the first patients have the shuffled tests of real ones."""
    copied = TRAINING["tests"].assign(patient=TRAINING["tests"].patient + 2 * 10**5)
    last_id = FRESH["patients"].patient[patient_count]
    copied = copied[copied.patient < last_id]
    copied["result"] += np.random.default_rng(0).choice([-noise, noise], len(copied))
    tests = pd.concat([copied, FRESH["tests"][FRESH["tests"].patient >= last_id]])
    return FRESH | {"tests": tests.sample(frac=1, random_state=0)}


def test_evaluate_fresh_related_sample_passes_with_sparse_table():
    evaluation = evaluate_tables(FRESH, use_cases=USE_CASES)
    assert list_failures(evaluation) == set()
    names = set(evaluation.checks.index)
    assert {"tests: one_way", "all tables: near_copies", "children_per_parent"} <= names
    assert evaluation.checks.use_case.notna().sum() == 3
    assert evaluation.checks.loc["tests: one_way", "columns"][0].startswith("tests.")


@pytest.mark.parametrize(("patient_count", "noise"), [(3, 0), (25, 1)])
def test_evaluate_rows_copied_in_child_table_under_new_keys_fails(patient_count, noise):
    assert "copied_persons" in list_failures(evaluate_tables(replace_tests(patient_count, noise)))


def test_evaluate_shuffled_and_orphaned_links_fail_while_each_table_passes():
    tests = FRESH["tests"].copy()
    tests["patient"] = np.random.default_rng(0).choice(FRESH["patients"].patient, len(tests))
    tests.loc[0, "patient"] = 7
    evaluation = evaluate_tables(FRESH | {"tests": tests})
    expected = {"key_errors", "children_per_parent", "related_two_way", "parent_detection_auc"}
    assert expected <= list_failures(evaluation)
    assert evaluation.checks.outcome["tests: two_way"] == Outcome.PASS
    supports = {use.name: use.support for use in assess_general_uses(evaluation.verdict)}
    assert supports["Joins between tables"] is SupportLevel.UNSUPPORTED


def test_evaluate_copy_of_sparse_table_alone_fails():
    rng = np.random.default_rng(0)

    def add_details(tables):
        details = rng.integers(0, 20, (len(tables["deaths"]), 5))
        return tables | {
            "deaths": tables["deaths"].assign(**dict(zip("vwxyz", details.T, strict=True)))
        }

    training, holdout = add_details(TRAINING), add_details(HOLDOUT)
    deaths = training["deaths"].assign(patient=training["deaths"].patient + 2 * 10**5)
    evaluation = synthwright.evaluate(
        training, FRESH | {"deaths": deaths[1:]}, holdout=holdout, study={"tables": TABLES},
        everything=False,
    )  # fmt: skip
    assert {"deaths: copied_records", "deaths: copied_rows"} <= list_failures(evaluation)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"use_cases": [{"name": "a", "table": "test"}]}, "one of the private tables"),
        ({"use_cases": [USE_CASES[0] | {"table": "patients"}]}, "no column 'result'"),
        ({"thresholds": {"subgroups": {"old": "age > 65"}}}, "as `table.column`"),
        ({"thresholds": {"checks": {"one_way": {"columns": ["tests.x"]}}}}, "no column 'x'"),
    ],
)
def test_evaluate_invalid_related_study_names_the_remedy(study, message):
    with pytest.raises(StudyError, match=message):
        evaluate_tables(FRESH, **study)


def test_evaluate_nearly_empty_sparse_table_fails():
    assert "deaths: one_way" in list_failures(
        evaluate_tables(FRESH | {"deaths": FRESH["deaths"][:3]})
    )


@pytest.mark.parametrize("is_spread", [True, False])
def test_evaluate_rare_public_keys_fail_unless_unused_ones_appear_too(is_spread):
    def add_codes(tables, first_rare_code):
        codes = np.arange(len(tables["patients"])) % 5
        codes[:20] = first_rare_code + np.arange(20)
        patients = tables["patients"].assign(code=codes)
        return {"codes": pd.DataFrame({"code": range(45), "kind": "a"}), "patients": patients}

    key = {"columns": "code", "references": "codes"}
    tables = {
        "codes": {"public": True, "primary_key": "code"},
        "patients": {"primary_key": "patient", "foreign_keys": [key]},
    }
    evaluation = synthwright.evaluate(
        add_codes(TRAINING, 5), add_codes(FRESH, 15 if is_spread else 5), study={"tables": tables},
        everything=False,
    )  # fmt: skip
    assert ("patients: identifying_values" in list_failures(evaluation)) != is_spread


def split_schools(seed):
    records = generate_pupils(60, seed, years=1, class_size=40)
    rng, schools = np.random.default_rng(seed), records.drop_duplicates("school")
    details = {name: rng.integers(100, 160, len(schools)) for name in ("staff", "rooms", "age")}
    return {
        "schools": schools[["school", "area"]].assign(**details),
        "pupils": records[["pupil", "school", "poor", "sex", "score", "reading"]],
    }


def test_evaluate_shared_table_passes_if_fresh_and_fails_if_copied():
    key = {"columns": "school", "references": "schools"}
    tables = {
        "schools": {"primary_key": "school"},
        "pupils": {"primary_key": "pupil", "privacy_unit": True, "foreign_keys": [key]},
    }
    real, fresh = split_schools(0), split_schools(1)
    training, holdout = (
        real | {"pupils": real["pupils"][is_selected]}
        for is_selected in (real["pupils"].pupil % 3 > 0, real["pupils"].pupil % 3 == 0)
    )
    copies = real["schools"][:3].assign(school=fresh["schools"].school[:3].to_numpy())
    copied = fresh | {"schools": pd.concat([copies, fresh["schools"][3:]])}
    fresh_failures, copy_failures = (
        list_failures(
            synthwright.evaluate(
                training, file, holdout=holdout, study={"tables": tables}, everything=False
            )
        )
        for file in (fresh, copied)
    )
    assert fresh_failures == set()
    assert "schools: copied_isolated_rows" in copy_failures

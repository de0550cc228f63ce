from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandera.config import config_context

from support.datasets import generate_people
from support.tables import format_table, read_file
from synthwright.core.errors import DataError, StudyError, SynthwrightError
from synthwright.gold.build import (
    build_gold_table,
    build_table_and_report,
    read_external_implicate,
    read_holdout,
)
from synthwright.gold.schema_validation import validate_implicate
from synthwright.io import limits
from synthwright.schemas.study import Study

INVALID_FRAME = pd.DataFrame(
    {
        "id": [1, 2, 3, 3, 5, 6, 7],
        "sex": ["f", "SECRET", "m", "f", None, "m", "f"],
        "age": [30, 40, 7731, 50, 60, 10, 20],
        "pay": [1.5, -8, 3, 4, 5, 6, 7.125],
    }
)
STRICT_SETTINGS = {
    "columns": {
        "id": {"role": "identifier", "unique": True},
        "sex": {"levels": ["f", "m"], "required": True},
        "age": {"minimum": 0, "maximum": 120},
        "pay": {"missing_codes": [-8], "minimum": 0, "decimals": 2, "required": True},
    },
    "rules": ["if age < 16 then pay is missing"],
}


def test_build_invalid_rows_reports_all_violations_and_writes_rows(tmp_path):
    with pytest.raises(DataError) as error:
        build_table_and_report(
            Study(**STRICT_SETTINGS), INVALID_FRAME, failing_rows_path=tmp_path / "failing.csv"
        )
    message = str(error.value)
    assert [line for line in message.splitlines() if line.startswith("-")] == [
        "- id repeats a value, but is `unique`.",
        "- sex has blanks, but is `required`.",
        "- sex has a value outside its `levels`.",
        "- age goes above its `maximum`.",
        "- pay has more places than its `decimals`.",
        "- The rule `if age < 16 then pay is missing` is false.",
    ]
    assert "SECRET" not in message and "7731" not in message
    assert error.value.__context__ is None
    failing = format_table(read_file(tmp_path / "failing.csv"))
    assert failing["pay"] == ["-8", "3", "4", "5", "6", "7.125"]
    assert failing["_broken"][1] == "age goes above its `maximum`."


@pytest.mark.parametrize(
    "setting", [{"validation_enabled": False}, {"validation_depth": "SCHEMA_ONLY"}]
)
def test_build_with_pandera_disabled_still_validates(setting):
    with config_context(**setting), pytest.raises(DataError, match="age goes above"):
        build_table_and_report(Study(**STRICT_SETTINGS), INVALID_FRAME)


def test_build_crashing_check_raises_internal_error(monkeypatch):
    monkeypatch.setattr("synthwright.schemas.pandera_schema._is_allowed", lambda *_: {}["SECRET"])
    with pytest.raises(SynthwrightError, match="check of sex could not run") as error:
        build_table_and_report(
            Study(**STRICT_SETTINGS, gold={"on_violation": "set-aside"}), INVALID_FRAME
        )
    assert error.value.__context__ is None


def test_build_set_aside_drops_and_counts_invalid_rows():
    gold = {"on_violation": "set-aside", "max_set_aside": 0.9}
    table, report = build_table_and_report(Study(**STRICT_SETTINGS, gold=gold), INVALID_FRAME)
    assert format_table(table) == {"sex": ["f"], "age": ["30"], "pay": ["1.5"]}
    assert "SECRET" not in table.frame["sex"].cat.categories
    assert (report.rows_read, report.rows_kept) == (7, 1)
    assert "Set aside 6 rows that break the schema." in report.steps


def test_validate_implicate_schema_violation_raises():
    study = Study(**STRICT_SETTINGS)
    table, _ = build_table_and_report(study, INVALID_FRAME[:1])
    validate_implicate(table, study)
    with pytest.raises(SynthwrightError, match="age goes above"):
        validate_implicate(replace(table, frame=table.frame.assign(age=121.0)), study)
    with pytest.raises(SynthwrightError, match="wrong type"):
        validate_implicate(replace(table, frame=table.frame.assign(age=30)), study)


def test_build_dates_and_timestamps_enforces_bounds_and_constraints():
    frame = pd.DataFrame({"born": ["2020-05-01"], "seen": ["2020-05-01 09:30:00"]})
    study = Study(columns={"born": {"minimum": "2020-05-01"}}, rules=["born <= seen"])
    assert len(build_table_and_report(study, frame)[0]) == 1
    with pytest.raises(DataError, match=r"(?s)born goes below.*born <= seen"):
        build_table_and_report(study, frame.assign(born="2020-04-30", seen="2020-04-29 23:59:59"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"agee": {}}}, "columns.agee: .* Did you mean 'age'"),
        ({"columns": {"sex": {"minimum": 1}}}, "does not apply to a category"),
        ({"columns": {"sex": {"type": "number"}}}, "In sex: some cells are not numbers"),
        ({"columns": {"age": {"role": "weight"}, "height": {"role": "weight"}}}, "Only one"),
        ({"rules": ["agee > 1", "sex + 1 > 0"]}, r"(?s)agee.*sex is a category"),
        ({"gold": {"unit": "person"}}, "gold.unit"),
    ],
)
def test_build_study_mismatching_data_raises(settings, message):
    with pytest.raises((StudyError, DataError), match=message):
        build_table_and_report(Study(**settings), generate_people(50))


def test_build_too_many_levels_raises(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 3)
    with pytest.raises(DataError, match=r"region, education: .*limit"):
        build_table_and_report(Study(), generate_people(200))


def test_build_gold_table_excludes_only_identifiers_and_free_text():
    rng, row_count = np.random.default_rng(0), 3000
    excluded = {
        "row": rng.permutation(2 * row_count)[:row_count],
        "name": [f"Person {n}" for n in rng.integers(0, 10**5, row_count)],
        "number": rng.choice(9 * 10**7, row_count, replace=False) + 10**8,
        "caseId": rng.choice(10**7, row_count, replace=False),
        "remark": [f"said that it was {n} in all" for n in rng.integers(0, row_count, row_count)],
    }
    kept = {
        "amount": rng.lognormal(10, 1, row_count).round(2),
        "w": rng.lognormal(12, 1, row_count).round(),
        "sales": rng.choice(10**8, row_count, replace=False),
        "ts": 1_600_000_000 + np.arange(row_count) * 61,
        "when": pd.date_range("2020", periods=row_count, freq="61s").astype(str),
        "job": [f"job {n}" for n in rng.integers(0, row_count, row_count)],
    }
    excluded["household_id"] = rng.integers(0, row_count // 3, row_count)
    gold = build_gold_table(Study(), pd.DataFrame(excluded | kept), allows_content_loss=True)
    table, report, identifier_values = (
        gold.table,
        gold.preparation,
        gold.collect_identifier_values(),
    )
    assert table.names == tuple(kept)
    assert report.notices == (
        "Left out as identifiers: row, name, number, caseId, household_id.",
        "Left out as free text: remark.",
    )
    assert set(identifier_values["name"].to_pylist()) == set(excluded["name"])


def test_build_declared_role_keeps_unique_column():
    frame = pd.DataFrame({"rank": range(50), "x": 1})
    assert build_table_and_report(Study(columns={"rank": {"role": "other"}}), frame)[0].names == (
        "rank",
        "x",
    )


def test_build_near_duplicate_levels_warns():
    _, report = build_table_and_report(
        Study(), pd.DataFrame({"region": ["north", "North", "south"]})
    )
    assert "letter case" in report.notices[0]


def test_build_nearly_numeric_category_warns():
    _, report = build_table_and_report(Study(), pd.DataFrame({"rooms": [1, 2, 3, "about 4"]}))
    assert "a few cells are not numbers: rooms" in report.notices[0]


def test_build_undeclared_drop_excludes_undeclared_column():
    gold = {"undeclared": "drop", "steps": [{"derive": {"adult": "age >= 18"}}]}
    table, report = build_table_and_report(
        Study(columns={"sex": {}}, gold=gold), generate_people(20)[["sex", "age"]]
    )
    assert table.names == ("sex", "adult")
    assert report.notices == ("Dropped, since the study does not list them: age.",)


def test_read_external_implicate_different_types_aligns_to_gold(tmp_path):
    (tmp_path / "real.csv").write_text("code,flag,n\n0205,TRUE,1\n1318,FALSE,2\n")
    study = Study(columns={"n": {"maximum": 2}})
    gold, _ = build_table_and_report(study, tmp_path / "real.csv")
    external = pd.DataFrame({"n": [2.5, 9], "FLAG": [True, False], "code": [205.0, 7.0], "more": 0})
    aligned = read_external_implicate(external, gold, study)[0]
    assert aligned.frame.to_dict("list") == {
        "code": ["0205", "7"],
        "flag": ["TRUE", "FALSE"],
        "n": [2.5, 9],
    }
    with pytest.raises(DataError, match=r"lacks columns .*: code"):
        read_external_implicate(external.drop(columns="code"), gold, study)


def test_read_external_implicate_input_format_uses_input_settings(tmp_path):
    path = tmp_path / "real.csv"
    path.write_text("a,b\n20240131,03/04/2020\n20240201,05/06/2020\n")
    study = Study(
        input={"path": path, "date_order": "day-first"}, columns={"a": {"format": "%Y%m%d"}}
    )
    gold, _ = build_table_and_report(study)
    assert format_table(read_external_implicate(path, gold, study)[0]) == format_table(gold)


def test_build_unused_level_in_constraint_warns():
    _, report = build_table_and_report(
        Study(rules=['if works == "Yes" then age >= 16']), generate_people(50)
    )
    assert "names 'Yes', which works never holds" in report.notices[0]


def test_read_holdout_raw_file_applies_steps():
    study = Study(gold={"steps": [{"filter": "age >= 16"}, {"rename": {"age": "years"}}]})
    gold, _ = build_table_and_report(study, generate_people(100))
    assert read_holdout(generate_people(100, seed=1), gold, study).frame["years"].min() >= 16


def test_build_dropped_rows_reports_counts():
    frame = generate_people(200)
    gold = {"on_violation": "set-aside", "steps": [{"filter": "age >= 10"}]}
    _, report = build_table_and_report(Study(rules=["age < 80"], gold=gold), frame)
    filtered, set_aside = report.notices
    assert f"dropped {(frame['age'] < 10).sum()}." in filtered
    assert set_aside.startswith(f"{(frame['age'] >= 80).sum()} rows")


def test_build_above_max_set_aside_raises():
    with pytest.raises(DataError, match=r"rows \(9\d\.\d%\) .*gold.max_set_aside allows 10.0%"):
        build_table_and_report(
            Study(rules=["age < 9"], gold={"on_violation": "set-aside"}), generate_people(200)
        )


def test_build_empty_households_requires_on_empty_drop(tmp_path):
    pd.DataFrame({"hh": range(30), "rooms": 3}).to_csv(tmp_path / "homes.csv", index=False)
    persons = generate_people(40).assign(hh=np.arange(40) // 2)
    households = {"id": "hh", "file": {"path": tmp_path / "homes.csv"}}
    with pytest.raises(DataError, match=r"10 of the household file's 30 rows .*on_empty"):
        build_table_and_report(Study(households=households), persons)
    _, report = build_table_and_report(Study(households=households | {"on_empty": "drop"}), persons)
    assert report.notices[-1].startswith("10 of the household file's 30 rows")

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from typer.testing import CliRunner

from support.datasets import generate_people
from synthwright.cli.main import build_app
from synthwright.core.errors import SynthwrightError
from synthwright.gold.build import build_table_and_report
from synthwright.schemas.loading import load_study
from synthwright.schemas.study import Study


def invoke_cli(*arguments):
    """Run the CLI with `arguments`, and return the exit status and output as `main` would."""
    argv = [str(argument) for argument in arguments]
    try:
        return CliRunner().invoke(build_app(), argv, catch_exceptions=False)
    except SynthwrightError as error:
        return SimpleNamespace(exit_code=error.exit_status, output=str(error))


def run_init(data, *options):
    study = data.with_name("study.yaml")
    result = invoke_cli("init", data, "-o", study, *options)
    assert result.exit_code == 0, result.output
    return study


def read_column_entry(study, name):
    return re.search(rf"^  {name}:\n((?:    .*\n)+)", study.read_text(), re.MULTILINE)[1]


@pytest.fixture
def survey(tmp_path):
    rng, frame = np.random.default_rng(0), generate_people(600)
    frame["hours"] = rng.choice([-8, *range(40)], 600)
    frame["job_code"] = rng.choice([11, 25, 73], 600)
    frame["wgt"] = rng.lognormal(5, 1, 600)
    frame["employer"] = [f"MARKER{n}" if n < 60 else "large firm" for n in range(600)]
    frame["person_id"] = np.arange(600) // 3 + 77_310_000
    frame["wave"] = np.arange(600) % 3
    frame.loc[0, ["income", "hours"]] = 987_654, -7
    frame.to_csv(tmp_path / "survey.csv", index=False)
    return tmp_path / "survey.csv"


def test_init_survey_suggests_roles_and_enables_only_protective_settings(survey):
    study = run_init(survey)
    assert "# role: key" in read_column_entry(study, "age")
    assert "# role: sensitive" in read_column_entry(study, "income")
    assert "# role: weight" in read_column_entry(study, "wgt")
    assert "role" not in read_column_entry(study, "height")
    assert "write category" in read_column_entry(study, "job_code")
    assert '# missing_codes: ["-8"]' in read_column_entry(study, "hours")
    assert "\npanel:\n  id: person_id\n" in study.read_text()
    columns = load_study(study).columns
    assert {name: spec.role for name, spec in columns.items() if spec.role} == {
        "person_id": "identifier"
    }
    assert [name for name, spec in columns.items() if spec.pool_rare_as] == ["employer"]


def test_init_rare_values_are_omitted(survey):
    assert not re.search(r"MARKER|987654|7731|-7\b", run_init(survey).read_text())


def test_check_template_passes_with_and_without_suggestions(survey):
    study = run_init(survey)
    result = invoke_cli("check", study)
    assert result.exit_code == 0
    assert "No problem found" in result.output and "interviewed" in result.output
    suggestion_pattern = (
        r"^( *)# (?=(?:role|missing_codes|use_cases|rules|panel|survey|steps|release):|  [-a-z ])"
    )
    study.write_text(
        re.sub(suggestion_pattern + "(?!  synthwright)", r"\1", study.read_text(), flags=re.M)
    )
    uncommented = load_study(study)
    assert (
        uncommented.use_cases and uncommented.rules and uncommented.panel and uncommented.gold.steps
    )
    assert invoke_cli("check", study).exit_code == 0


def test_init_household_number_is_distinguished_from_sort_key(tmp_path):
    frame = generate_people(300).assign(q1=np.arange(300) // 3 * 7)
    frame.to_csv(tmp_path / "sorted.csv", index=False)
    assert load_study(run_init(tmp_path / "sorted.csv")).columns["q1"].role is None
    frame.assign(rooms=frame["q1"] % 5).to_csv(tmp_path / "households.csv", index=False)
    study = run_init(tmp_path / "households.csv", "--force")
    assert load_study(study).columns["q1"].role == "identifier"


def test_init_labelled_file_copies_labels_of_common_values_only(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"job": [1] * 20 + [2] + [-9] * 5}),
        str(tmp_path / "survey.sav"),
        column_labels=["Main job: #1"],
        variable_value_labels={"job": {1: "Clerk", 2: "MARKER", -9: "Refused"}},
        missing_ranges={"job": [-9]},
    )
    study = run_init(tmp_path / "survey.sav")
    job = load_study(study).columns["job"]
    assert (job.type, job.label, job.missing_codes) == ("category", "Main job: #1", ("-9",))
    assert job.value_labels == {"1": "Clerk", "-9": "Refused"}


def test_init_yaml_special_column_names_round_trip(tmp_path):
    names = [
        "no",
        "2019",
        "a: b",
        "#x",
        'say "hi"',
        "größe",
        "[1]",
        "two\nlines",
        "{0}",
        "null",
    ]
    pd.DataFrame(np.eye(len(names)), columns=names).to_csv(tmp_path / "odd.csv", index=False)
    assert (
        list(build_table_and_report(load_study(run_init(tmp_path / "odd.csv")))[0].names) == names
    )


def test_init_ambiguous_date_order_requires_set_option(tmp_path):
    data = tmp_path / "dates.csv"
    data.write_text("day,n\n03/04/2020,1\n05/06/2020,2\n")
    result = invoke_cli("init", data, "-o", tmp_path / "study.yaml")
    assert result.exit_code == 2 and "input.date_order" in result.output
    assert not (tmp_path / "study.yaml").exists()
    study = load_study(run_init(data, "--set", "input.date_order=day-first"))
    assert build_table_and_report(study)[0].frame["day"][0] == pd.Timestamp("2020-04-03")


def test_init_existing_study_is_not_overwritten(survey):
    study = run_init(survey)
    study.write_text("name: edited")
    assert invoke_cli("init", survey, "-o", study).exit_code == 2
    assert study.read_text() == "name: edited"


def test_check_invalid_use_case_and_plan_reports_both(survey):
    use_case = "use_cases=[{name: a, tables: [{columns: [regoin]}]}]"
    result = invoke_cli(
        "check", run_init(survey), "--set", use_case, "--set", "synthesis.method=crat"
    )
    assert result.exit_code == 2
    assert "'region'" in result.output and "'cart'" in result.output


def test_check_alias_bomb_is_rejected(tmp_path):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    (tmp_path / "study.yaml").write_text("\n".join(["name: &a0 x", *levels]))
    result = invoke_cli("check", tmp_path / "study.yaml")
    assert result.exit_code == 2 and "aliases" in result.output


def test_init_spreadsheet_serial_dates_warns(tmp_path):
    days = 20_000 + np.arange(60) % 12 * 365
    frame = pd.DataFrame({"birth_date": days, "pay": days, "date": 1950 + days % 50})
    frame.to_csv(data := tmp_path / "days.csv", index=False)
    (warning,) = build_table_and_report(Study(), data)[1].notices
    assert "may be a spreadsheet's dates: birth_date." in warning

    study = run_init(data)
    assert [name for name in frame if "spreadsheet" in read_column_entry(study, name)] == [
        "birth_date"
    ]
    overrides = ["columns.birth_date.type=date", "columns.birth_date.format=spreadsheet"]
    table, report = build_table_and_report(load_study(study, overrides))
    assert table.frame["birth_date"][0] == pd.Timestamp("1954-10-03")
    assert not report.notices

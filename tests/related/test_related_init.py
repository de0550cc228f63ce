"""`init` on related tables: the keys, public tables and privacy unit that it finds."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from support.linked_tables import generate_clinic, generate_courses
from synthwright.cli.commands import init
from synthwright.core.errors import DataError
from synthwright.gold.related import build_gold_dataset
from synthwright.scaffold.related_study import add_inferred_tables, name_tables
from synthwright.schemas.loading import load_study
from synthwright.schemas.study import Study


def describe_keys(study):
    schema = study.dataset_schema
    return (
        {(key.table, key.columns, key.parent) for key in schema.foreign_keys},
        {table.name for table in schema.tables if table.is_public},
        schema.unit_table,
    )


def draft_study(tmp_path, frames):
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"export_{name}.csv", index=False)
    init.command(sorted(tmp_path.glob("*.csv")), tmp_path / "study.yaml")
    return load_study(tmp_path / "study.yaml")


@pytest.mark.parametrize("generate", [generate_clinic, generate_courses])
def test_init_several_files_drafts_true_keys_and_runs(tmp_path, capsys, generate):
    frames, tables = generate(300)
    study = draft_study(tmp_path, frames)
    assert describe_keys(study) == describe_keys(Study.model_validate({"tables": tables}))
    assert "To settle" not in capsys.readouterr().out
    assert study.drafted_from_data


def test_init_orphans_are_reported_and_not_dropped(tmp_path, capsys):
    frames = {n: f for n, f in generate_clinic(200)[0].items() if n in ("patients", "diagnoses")}
    frames["patients"] = frames["patients"].iloc[20:]
    study = draft_study(tmp_path, frames)
    assert "To settle before a run" in capsys.readouterr().out
    with pytest.raises(DataError, match="on_orphan"):
        build_gold_dataset(study)


def test_init_database_reads_tables_and_declared_keys(tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "data.db")) as connection, connection:
        connection.execute("CREATE TABLE a (k INTEGER PRIMARY KEY, x REAL)")
        connection.execute('CREATE TABLE "b c" (holder INTEGER REFERENCES a (k), y REAL)')
        connection.executemany("INSERT INTO a VALUES (?, ?)", [(n, n / 7) for n in range(50)])
        connection.executemany(
            'INSERT INTO "b c" VALUES (?, ?)', [(n % 40, n / 3) for n in range(99)]
        )
    monkeypatch.setenv("DATA_URL", f"sqlite:///{tmp_path}/data.db")
    init.command(None, tmp_path / "study.yaml", ["input.database.url_variable=DATA_URL"])
    study = load_study(tmp_path / "study.yaml")
    assert describe_keys(study) == ({("b_c", ("holder",), "a")}, set(), "a")
    assert len(build_gold_dataset(study).table.tables["b_c"]) == 99


def test_add_inferred_tables_own_id_in_each_table_links_by_table_name():
    frames = generate_clinic(200)[0]
    frames = {
        n: frames[n].rename(columns={f"{n[:-1]}_id": "id"})
        for n in ("doctors", "patients", "visits", "tests")
    }
    keys, _, unit_table = describe_keys(add_inferred_tables(Study(), frames))
    assert {(table, parent) for table, _, parent in keys} == {
        ("visits", "patients"),
        ("visits", "doctors"),
        ("tests", "visits"),
    }
    assert unit_table == "patients"


def generate_lookup(name, **columns):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"person_id": range(400), "sex": rng.choice(["F", "M"], 400)})
    lookup = pd.DataFrame({"ref_no": range(10), "size": range(5, 15), **columns})
    return {"people": people.assign(ref_no=rng.integers(0, 10, 400)), name: lookup}


@pytest.mark.parametrize(
    ("name", "columns", "is_public"),
    [
        ("products", {}, True),
        ("schools", {}, False),
        ("teachers", {}, False),
        ("things", {}, False),
        ("products", {"mean_income": range(10)}, False),
        ("products", {"buyer_email": [f"user{n}@example.org" for n in range(10)]}, False),
        ("courses", {"teacher": list("abcdefghij")}, False),
    ],
)
def test_add_inferred_tables_marks_only_plain_lookups_public(name, columns, is_public):
    study = add_inferred_tables(Study(), generate_lookup(name, **columns))
    assert describe_keys(study)[1:] == ({name} if is_public else set(), "people")


def test_add_inferred_tables_assessment_of_one_person_stays_private():
    assessments = pd.DataFrame({"assessment_id": range(50), "minutes": np.arange(50) % 7})
    items = pd.DataFrame({"assessment_id": np.arange(1500) // 30, "answer": np.arange(1500) % 4})
    study = add_inferred_tables(Study(), {"assessments": assessments, "items": items})
    assert describe_keys(study)[1:] == (set(), "assessments")


def test_add_inferred_tables_self_reference_becomes_identifier():
    frames = {n: f for n, f in generate_clinic(200)[0].items() if n in ("patients", "diagnoses")}
    frames["patients"]["referrer"] = frames["patients"]["patient_id"].to_numpy()[np.arange(200) % 8]
    study = add_inferred_tables(Study(), frames)
    assert "patients.referrer" not in build_gold_dataset(study, frames).table.names


def test_add_inferred_tables_unrelated_or_partitioned_tables_raise():
    frames = generate_clinic(100)[0]
    with pytest.raises(DataError, match="No key was found"):
        add_inferred_tables(Study(), {"patients": frames["patients"], "codes": frames["codes"]})
    with pytest.raises(DataError, match="parts of one table"):
        add_inferred_tables(Study(), {"a": frames["visits"][:50], "b": frames["visits"][50:]})


def test_name_tables_strips_common_words_and_stays_valid():
    assert name_tables(["x 2020 a", "x 2020 b"]) == ["x_2020_a", "x_2020_b"]
    assert name_tables(["hes-visits", "hes-people"]) == ["visits", "people"]
    assert name_tables(["data", "Data", "1"]) == ["data_1", "Data_2", "table_1"]


def test_add_inferred_tables_two_columns_of_one_parent_become_two_keys():
    frames = {n: f for n, f in generate_clinic(200)[0].items() if n.startswith(("p", "v", "do"))}
    frames["visits"]["second_doctor_id"] = frames["visits"]["doctor_id"].to_numpy()[::-1]
    study = add_inferred_tables(Study(), frames)
    assert ("visits", ("second_doctor_id",), "doctors") in describe_keys(study)[0]
    assert build_gold_dataset(study, frames).table.tables["visits"].names == ("date",)

"""Dummy files, from a study with no input."""

from datetime import date

import pandas as pd
import pyreadstat
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import synthwright
from synthwright.api.synthesize import to_study
from synthwright.core.errors import StudyError
from synthwright.gold.build import build_gold_table
from synthwright.io.file_formats import WRITER_LOADERS
from synthwright.pipeline.dummy import DUMMY_LABEL, DUMMY_NOTICE

AMOUNT = {"minimum": 0, "maximum": 100_000, "decimals": 2, "required": True}
CODEBOOK = {
    "columns": {
        "name": {"role": "identifier"},
        "sex": {"levels": ["1", "2"], "value_labels": {"1": "Male", "2": "Female"}, "label": "Sex"},
        "region": {"levels": [f"{n:02}" for n in range(40)], "missing_codes": ["ZZ"]},
        "age": {"minimum": 0, "maximum": 110, "decimals": 0, "required": True},
        "works": {"levels": ["yes", "no"], "required": True},
        "hours": {"minimum": 0, "maximum": 99, "decimals": 0, "missing_codes": ["-8", "98"]},
        "wages": AMOUNT,
        "rent": AMOUNT,
        "income": AMOUNT,
        "born": {"minimum": date(1930, 1, 1), "maximum": date(2010, 1, 1), "required": True},
        "married": {"type": "date", "format": "%d/%m/%Y"},
        "band": {"levels": ["child", "adult"]},
    },
    "rules": [
        "if age < 16 then works == 'no' and hours is missing and married is blank",
        "if works == 'yes' then 1 <= hours <= 60",
        "wages + rent == income",
        "married >= born + 6000",
    ],
    "synthesis": {"columns": {"band": {"formula": "'adult' if age >= 18 else 'child'"}}},
}


def test_synthesize_without_input_shows_every_level_and_code_and_keeps_every_rule():
    (frame,) = synthwright.synthesize(None, CODEBOOK, rows=100, seed=1)
    assert list(frame) == list(CODEBOOK["columns"])[1:]
    assert len(frame) == 100
    assert set(frame.region.dropna()) == {*CODEBOOK["columns"]["region"]["levels"], "ZZ"}
    assert {-8, 98} <= set(frame.hours.dropna())
    assert (frame.age.min(), frame.age.max()) == (0, 110)
    children = frame[frame.age < 16]
    assert len(children) and set(children.works) == {"no"} and children.married.isna().all()
    assert (frame.wages + frame.rent - frame.income).abs().max() < 0.005
    assert frame.income.nunique() > 50
    assert frame.married.notna().mean() > 0.5
    assert (frame.band == "adult").equals(frame.age >= 18)
    assert DUMMY_NOTICE in frame.attrs["notices"]
    assert frame.attrs["combining_rule"] is None


@pytest.mark.parametrize("suffix", WRITER_LOADERS)
def test_synthesize_command_without_input_writes_a_marked_file_that_meets_the_study(
    run_command, tmp_path, suffix
):
    study_path, output = tmp_path / "study.yaml", tmp_path / f"dummy{suffix}"
    study_path.write_text(yaml.safe_dump(CODEBOOK, sort_keys=False))
    status, text = run_command("synthesize", str(study_path), "-o", str(output), "--rows", "80")
    assert status == 0, text
    assert "no real information" in text
    if suffix == ".csv":
        assert DUMMY_NOTICE in (tmp_path / "dummy.csv.README.txt").read_text()
        columns = {name: spec for name, spec in CODEBOOK["columns"].items() if name != "name"}
        assert len(build_gold_table(to_study(CODEBOOK | {"columns": columns}), output).table) == 80
    if suffix == ".dta":
        metadata = pyreadstat.read_dta(output)[1]
        assert metadata.file_label == DUMMY_LABEL
        assert metadata.variable_value_labels["sex"] == {1: "Male", 2: "Female"}


@settings(max_examples=5, deadline=None, derandomize=True)
@given(part_count=st.integers(2, 8), row_count=st.integers(1, 60), decimals=st.integers(0, 3))
def test_synthesize_without_input_solves_a_balance_edit_of_any_length(
    part_count, row_count, decimals
):
    names = [f"part{index}" for index in range(part_count)]
    study = {
        "columns": {name: AMOUNT | {"decimals": decimals} for name in (*names, "total")},
        "rules": [f"{' + '.join(names)} == total", "part0 > part1"],
    }
    (frame,) = synthwright.synthesize(None, study, rows=row_count, seed=row_count)
    assert len(frame) == row_count
    assert (frame[names].sum(axis=1) - frame.total).abs().max() < 1e-6
    assert (frame.part0 > frame.part1).all()


def test_synthesize_without_input_builds_households_that_meet_their_rules():
    study = {
        "columns": {
            "home": {"role": "identifier"},
            "number": {"type": "number"},
            "tenure": {"levels": ["own", "rent"]},
            "relation": {"levels": ["head", "partner", "child"]},
            "age": {"minimum": 0, "maximum": 99, "decimals": 0, "required": True},
        },
        "households": {
            "id": "home",
            "member": "number",
            "constant": ["tenure"],
            "relationship": "relation",
            "order": ["head"],
            "rules": ["if relation == 'child' then age <= head.age - 15"],
        },
    }
    (frame,) = synthwright.synthesize(None, study, rows=300, seed=2)
    homes = frame.groupby("home")
    assert len(frame) == 300 and 1 < homes.size().mean() < 5
    assert (frame.relation == "head").equals(frame.number == 1)
    assert homes.tenure.nunique(dropna=False).max() == 1
    is_child = frame.relation == "child"
    assert is_child.any() and (homes.age.transform("first") - frame.age)[is_child].min() >= 15


def test_synthesize_without_input_orders_the_records_of_a_panel():
    study = {
        "columns": {"year": {"minimum": 2010, "maximum": 2020, "decimals": 0}, "pay": AMOUNT},
        "panel": {"id": "person", "time": "year", "rules": ["pay >= previous.pay"]},
    }
    (frame,) = synthwright.synthesize(None, study, rows=200, seed=3)
    steps = frame.groupby("person")[["year", "pay"]].diff().dropna()
    assert len(steps) > 50 and (steps.year > 0).all() and (steps.pay >= 0).all()


def test_synthesize_without_input_repeats_with_a_seed():
    first, second = (synthwright.synthesize(None, CODEBOOK, rows=20, seed=4)[0] for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert any("too few rows" in notice for notice in first.attrs["notices"])


@pytest.mark.parametrize(
    ("study", "rows", "message"),
    [
        (CODEBOOK, None, "names no input"),
        ({}, 5, "declares no column"),
        ({"columns": {"a": {"label": "A"}}}, 5, "type of a is not declared"),
        ({"columns": {"a": AMOUNT}, "rules": ["a < 0"]}, 5, "satisfies `a < 0`"),
        ({"columns": {"age": AMOUNT}, "rules": ["agee > 1"]}, 5, "no column 'agee'"),
    ],
)
def test_synthesize_without_input_names_what_the_study_lacks(study, rows, message):
    with pytest.raises(StudyError, match=message):
        synthwright.synthesize(None, study, rows=rows)

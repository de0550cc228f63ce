import numpy as np
import pandas as pd
import pytest

from support.clustered_rows import (
    PUPIL_PANEL,
    SCHOOL_CLUSTERS,
    generate_events,
    generate_pupils,
)
from support.datasets import generate_people
from synthwright.gold.preparation import prepare_input, read_source
from synthwright.gold.structure_detection import detect_structure
from synthwright.schemas.study import Study


def detect_in_frame(frame):
    detection = prepare_input(read_source(frame, {}, Study()).table, Study()).detection
    return detect_structure(detection.table, detection)


def test_detect_structure_pupils_returns_panel_and_nested_clusters():
    assert detect_in_frame(generate_pupils()) == {"panel": PUPIL_PANEL, "clusters": SCHOOL_CLUSTERS}


def test_detect_structure_tied_dates_returns_events():
    expected = {"id": "patient_id", "time": "date", "events": True}
    assert detect_in_frame(generate_events(200)) == {"panel": expected}


def test_detect_structure_undated_records_of_a_person_are_grouped():
    frame = generate_events(200).drop(columns=["date", "event"])
    assert detect_in_frame(frame) == {"households": {"id": "patient_id"}}


def test_detect_structure_roster_returns_head_member_and_pointer():
    sizes = np.random.default_rng(0).integers(1, 6, 200)
    lines = np.concatenate([np.arange(1, size + 1) for size in sizes])
    frame = generate_people(len(lines))[["sex", "age"]].assign(
        household_id=np.repeat(np.arange(200), sizes),
        line=lines,
        relation=np.array(["head", "spouse", "child"])[np.minimum(lines, 3) - 1],
        partner=np.where((lines < 3) & (np.repeat(sizes, sizes) > 1), 3 - lines, np.nan),
    )
    assert detect_in_frame(frame)["households"] == {
        "id": "household_id",
        "relationship": "relation",
        "order": ["head"],
        "member": "line",
        "pointers": {"link_1": "partner"},
    }


def test_detect_structure_unnamed_serial_ids_returns_clusters():
    rng = np.random.default_rng(0)
    groups = rng.integers(1, 61, 1500)
    frame = pd.DataFrame({"v1": groups, "v2": rng.normal(rng.normal(size=61)[groups]).round(2)})
    assert detect_in_frame(frame) == {"clusters": [{"id": "v1"}]}


@pytest.mark.parametrize("name", ["v1", "occupation_code", "school"])
def test_detect_structure_scale_or_unrelated_column_returns_nothing(name):
    frame = generate_people(1500)
    values = frame["age"].to_numpy() - 4
    frame[name] = np.random.default_rng(0).permutation(values) if name == "school" else values
    assert detect_in_frame(frame) == {}

"""Overrides and reruns cannot weaken a study's differential privacy."""

import json

import pytest

from synthwright.core.errors import StudyError
from synthwright.governance.overrides import load_governed_study, resolve_rerun_study

ROW_STUDY = {"differential_privacy": {"epsilon": 1}}


def build_unit_study(unit):
    return {"differential_privacy": {"epsilon": 1, "rows_per_unit": 1}, "gold": {"unit": unit}}


def write_study(directory, settings):
    path = directory / "study.yaml"
    path.write_text(json.dumps(settings))
    return path


def test_load_governed_study_override_declaring_rows_as_units_raises(tmp_path):
    with pytest.raises(StudyError, match="cannot weaken or replace differential_privacy"):
        load_governed_study(
            write_study(tmp_path, ROW_STUDY), ["differential_privacy.rows_per_unit=1"]
        )


@pytest.mark.parametrize(
    ("stored_settings", "current_settings"),
    [
        (ROW_STUDY, build_unit_study("person")),
        (build_unit_study("person"), build_unit_study("household")),
        (
            {"drafted_from_data": True},
            {
                "drafted_from_data": True,
                "differential_privacy": {"epsilon": 1, "confirm_public": True},
            },
        ),
    ],
)
def test_resolve_rerun_study_file_with_stricter_guarantee_raises(
    tmp_path, add_past_run, stored_settings, current_settings
):
    parent, path = add_past_run(**stored_settings), write_study(tmp_path, current_settings)
    with pytest.raises(StudyError, match="stricter differential_privacy"):
        resolve_rerun_study(parent, [], path, exact=False)


def test_resolve_rerun_study_file_with_same_guarantee_keeps_it(tmp_path, add_past_run):
    settings = build_unit_study("person")
    parent, path = add_past_run(**settings), write_study(tmp_path, settings)
    study, overrides = resolve_rerun_study(parent, [], path, exact=False)
    assert (study.unit_columns, overrides) == (("person",), [])

import re

import numpy as np
import pandas as pd
import pytest

from support.linked_tables import generate_clinic
from support.tables import from_frame
from synthwright.cli.commands import check, init
from synthwright.core.column import Role
from synthwright.scaffold.column_heuristics import ColumnHeuristics
from synthwright.schemas.loading import load_study

AREA_NAMES = [f"{side} {place}" for side in ("North", "South", "East") for place in "ABCDEFGH"]


@pytest.mark.parametrize(
    ("name", "expected_role"),
    [
        ("precinct", Role.KEY),
        ("female", Role.KEY),
        ("hhinc", Role.SENSITIVE),
        ("zinc", None),
        ("distinct", None),
    ],
)
def test_infer_role_with_numeric_column_follows_name(name, expected_role):
    table = from_frame(pd.DataFrame({name: np.arange(50) % 5}), {})
    assert ColumnHeuristics(table, table.get_column(name)).infer_role() is expected_role


@pytest.mark.parametrize(
    ("name", "levels", "is_cluster"),
    [
        ("neighborhood", AREA_NAMES, False),
        ("DistrictName", AREA_NAMES, False),
        ("district", [f"D{number}" for number in range(24)], True),
        ("school", AREA_NAMES, True),
    ],
)
def test_init_with_grouping_column_keeps_only_area_names(
    tmp_path, capsys, name, levels, is_cluster
):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, len(levels), 1200)
    scores = rng.normal(size=len(levels))[codes] + rng.normal(size=len(codes))
    frame = pd.DataFrame({name: np.array(levels)[codes], "score": scores.round(1)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    init.command([tmp_path / "data.csv"], tmp_path / "study.yaml")
    study = load_study(tmp_path / "study.yaml")
    assert (name in study.cluster_columns, name in study.columns) == (is_cluster, not is_cluster)
    assert (f"new values of {name}" in capsys.readouterr().out) == is_cluster


def test_init_with_related_tables_proposes_valid_use_case_and_release(tmp_path):
    for name, frame in generate_clinic(200)[0].items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    path = tmp_path / "study.yaml"
    init.command(sorted(tmp_path.glob("*.csv")), path)
    proposal = r"^# (?=use_cases:|release:|  (?!synthwright))"
    path.write_text(re.sub(proposal, "", path.read_text(), flags=re.MULTILINE))
    study = load_study(path)
    assert study.use_cases and study.release.licence
    check.command(path)

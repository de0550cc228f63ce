"""`Synthesizer.save` and `load`."""

import datetime
import json
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

import synthwright
from support.clustered import generate_pupils
from support.datasets import (
    HOUSEHOLDS,
    PANEL,
    generate_households,
    generate_panel,
    generate_people,
)
from support.linked_tables import generate_orders
from synthwright.api.model_file import FORMAT_VERSION
from synthwright.core.errors import DataError, StudyError
from synthwright.synthesis.methods import METHODS
from synthwright.synthesis.sequential import fitting

PRIVATE_STUDY = {
    "differential_privacy": {"epsilon": 5},
    "columns": {
        "sex": {"levels": ["female", "male"], "required": True},
        "height": {"type": "number", "minimum": 50, "maximum": 220, "decimals": 1},
    },
}


class CustomRegressor(Ridge):
    pass


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "people.model"
    synthwright.fit(generate_people(300).assign(email=list_emails(300)), seed=1).save(path)
    return path


def list_emails(count):
    return [f"person{index}@example.org" for index in range(count)]


def assert_round_trip(synthesizer, path):
    synthesizer.save(path)
    loaded = synthwright.load(path)
    expected, actual = (each.sample(40, seed=2) for each in (synthesizer, loaded))
    for name, frame in expected.items() if isinstance(expected, dict) else [(None, expected)]:
        other = actual if name is None else actual[name]
        pd.testing.assert_frame_equal(other, frame, check_exact=True)
        assert other.attrs == frame.attrs
    assert loaded.study == synthesizer.study
    assert "Confidential" in loaded._repr_html_()
    return loaded


def rewrite_member(source, target, member, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, json.dumps(edit(json.loads(content))) if name == member else content)
    return target


@pytest.mark.parametrize("posterior", [False, True])
def test_load_with_every_method_draws_same_rows(tmp_path, posterior):
    rng = np.random.default_rng(0)
    names = [name for name in METHODS if not posterior or name in ("boosted", "cart", "normal")]
    data = pd.DataFrame(
        {name: rng.integers(1, 3 if name == "logistic" else 7, 200) for name in ["first", *names]}
    )
    plan = {"order": "file", "posterior": posterior, "columns": {n: {"method": n} for n in names}}
    columns = {} if posterior else {"ordinal": {"type": "category", "ordered": True}}
    synthesizer = synthwright.fit(data, {"synthesis": plan, "columns": columns}, seed=1)
    assert_round_trip(synthesizer, tmp_path / "model")


@pytest.mark.parametrize(
    ("generate", "study"),
    [
        (lambda: generate_households(120), {"households": HOUSEHOLDS}),
        (lambda: generate_panel(80), {"panel": PANEL}),
    ],
)
def test_load_with_grouped_rows_draws_same_rows(tmp_path, generate, study):
    assert_round_trip(synthwright.fit(generate(), study, seed=1), tmp_path / "model")


def test_load_with_clusters_draws_same_rows_and_refuses_given(tmp_path):
    data = generate_pupils(20, years=1, class_size=6).drop(columns=["pupil", "teacher", "year"])
    synthesizer = synthwright.fit(data, {"clusters": [{"id": "school"}]}, seed=1)
    with pytest.raises(StudyError, match="clusters"):
        assert_round_trip(synthesizer, tmp_path / "model").sample(given={"sex": "male"})


def test_load_with_related_tables_draws_same_rows_and_refuses_given(tmp_path):
    frames, tables = generate_orders(150)
    synthesizer = synthwright.fit(frames, {"tables": tables}, seed=1)
    with pytest.raises(StudyError, match="tables"):
        assert_round_trip(synthesizer, tmp_path / "model").sample(given={})


def test_load_with_differential_privacy_draws_same_rows_and_given_values(tmp_path):
    data = generate_people(3000).query("age > 20")[["sex", "height"]]
    loaded = assert_round_trip(synthwright.fit(data, PRIVATE_STUDY), tmp_path / "model")
    actual = loaded.sample(40, given={"height": 180.3})
    assert set(actual["height"]) == {180.3}
    assert (actual["sex"] == "male").mean() > 0.7
    assert actual.attrs["differential_privacy"]["epsilon"] == 5
    assert data["height"].to_numpy()[:4].tobytes() not in read_members(tmp_path / "model")


def test_load_with_any_dtype_draws_same_dtypes(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 4, (16, 120))
    days = [pd.Timestamp("2020-01-01") + pd.to_timedelta(row, "D") for row in numbers]
    columns = [
        pd.array(np.where(numbers[0] == 0, None, numbers[0]), "Int16"),
        pd.array(numbers[1] > 1, "boolean"),
        pd.array(numbers[2].astype(str), "string[python]"),
        pd.array(numbers[3].astype(str), pd.ArrowDtype(pa.string())),
        pd.Categorical(numbers[4], ordered=True),
        pd.cut(numbers[5], [-1, 1, 3]),
        numbers[6].astype(np.float32),
        [Decimal(int(number)) / 4 for number in numbers[7]],
        days[8].tz_localize("Europe/Paris"),
        days[9].date,
        days[10].to_period("D"),
        days[11].tz_localize("Asia/Tokyo").astype(object),
        pd.to_timedelta(numbers[12], "h"),
        [datetime.time(number) for number in numbers[13]],
        [[True, "a", 3, None][number] for number in numbers[14]],
        pd.arrays.SparseArray(numbers[15]),
    ]
    data = pd.DataFrame(dict(enumerate(columns)))
    data.index = pd.MultiIndex.from_arrays([range(120), list_emails(120)])
    assert_round_trip(synthwright.fit(data, method="marginal", seed=1), tmp_path / "model")
    assert b"example.org" not in read_members(tmp_path / "model")


def test_save_with_estimator_accepts_only_scikit_learn_classes(tmp_path):
    data = generate_people(200)[["age", "height"]]
    estimator = HistGradientBoostingRegressor(max_iter=3)
    assert_round_trip(synthwright.fit(data, method=estimator), tmp_path / "model")
    with pytest.raises(StudyError, match="CustomRegressor"):
        synthwright.fit(data, method=CustomRegressor()).save(tmp_path / "custom")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def read_members(path):
    with zipfile.ZipFile(path) as file:
        return b"".join(map(file.read, file.namelist()))


def test_save_writes_private_file_without_identifiers(saved_path):
    assert saved_path.stat().st_mode & 0o777 == 0o600
    assert b"Confidential" in saved_path.read_bytes()[:400]
    assert b"example.org" not in read_members(saved_path)


def test_save_over_other_file_raises_and_keeps_it(saved_path, tmp_path):
    synthesizer, path = synthwright.load(saved_path), tmp_path / "people.csv"
    path.write_text("age\n1\n")
    for target in (path, tmp_path, tmp_path / "absent" / "model"):
        with pytest.raises(StudyError, match="path"):
            synthesizer.save(target)
    assert path.read_text() == "age\n1\n"


def test_sample_after_load_fits_no_model(tmp_path, monkeypatch):
    synthwright.fit(generate_people(300), method="cart", seed=1).save(tmp_path / "model")
    monkeypatch.delattr(fitting, "_fit_models")
    synthesizer = synthwright.load(tmp_path / "model")
    assert len(synthesizer.sample()) == 300
    assert len(synthesizer.sample(20, given={"height": 160.1, "works": "yes"})) == 20


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: content[:3000] + bytes(8) + content[3008:], "damaged"),
        (lambda _: b"", "not a file that"),
        (lambda _: pickle.dumps({}), "Pickle files are never loaded"),
    ],
)
def test_load_damaged_or_foreign_file_raises(saved_path, tmp_path, damage, message):
    (tmp_path / "model").write_bytes(damage(saved_path.read_bytes()))
    with pytest.raises(DataError, match=message):
        synthwright.load(tmp_path / "model")


def test_load_newer_format_raises_with_versions(saved_path, tmp_path):
    newer = {"format_version": FORMAT_VERSION + 1}
    path = rewrite_member(saved_path, tmp_path / "model", "header.json", lambda h: h | newer)
    with pytest.raises(DataError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        synthwright.load(path)


@pytest.mark.parametrize(
    "nodes",
    [
        [["function", "builtins:print"]],
        [["function", "synthwright.core.atomic_write:remove_path"]],
        [["object", "synthwright.api.fit:Path", [1]], ["dict"]],
        [["object", "synthwright.cli.main:Main", [1]], ["dict"]],
        [["object", "synthwright.core.table:Table", [1]], ["dict"]],
        [["object", "synthwright.api.fit:Synthesizer", [1]], ["dict", "libraries", "this"]],
        [["pickle", 0]],
    ],
)
def test_load_type_outside_allowlist_raises(saved_path, tmp_path, nodes):
    graph = {"root": [0], "nodes": nodes}
    path = rewrite_member(saved_path, tmp_path / "model", "graph.json", lambda _: graph)
    with pytest.raises(DataError, match="does not load"):
        synthwright.load(path)

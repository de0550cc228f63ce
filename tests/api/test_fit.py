"""`fit`, `sample`, the keyword settings and `save_study`."""

import os
import pty
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import synthwright
from support.datasets import generate_people
from synthwright.core.errors import StudyError

SETTINGS = {
    "protection": "strong",
    "rules": "age >= 5",
    "keys": ["age", "sex"],
    "sensitive": "income",
    "use_cases": {"name": "height", "regressions": [{"response": "height", "predictors": ["age"]}]},
}


@pytest.fixture(scope="module")
def people():
    return generate_people(1000).drop(columns="interviewed").astype({"region": "category"})


@pytest.fixture(scope="module")
def synthesizer(people):
    return synthwright.fit(people, seed=1, **SETTINGS)


def test_sample_with_same_seed_equals_synthesize(people, synthesizer):
    (expected,) = synthwright.synthesize(people, seed=1, **SETTINGS)
    actual = synthesizer.sample(seed=1)
    pd.testing.assert_frame_equal(actual, expected)
    assert actual.attrs == expected.attrs
    assert actual.dtypes.to_dict() == people.dtypes.to_dict()


def test_sample_without_seed_differs_between_calls(synthesizer):
    assert not synthesizer.sample(20).equals(synthesizer.sample(20))


@pytest.mark.parametrize("row_count", [1, np.int64(6000)])
def test_sample_any_row_count_returns_that_many_rows(synthesizer, row_count):
    assert len(synthesizer.sample(row_count, seed=1)) == row_count


def test_sample_few_rows_keeps_spread():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200).round(2), "y": rng.normal(size=200).round(2)})
    synthesizer = synthwright.fit(data, seed=1)
    rows = pd.concat(synthesizer.sample(1, seed=seed) for seed in range(60))
    assert rows.stack().std() > 0.8


@pytest.mark.parametrize("rows", [0, -1, 2.5, "10", True, 10**10])
def test_sample_invalid_row_count_raises(synthesizer, rows):
    with pytest.raises(StudyError, match="rows"):
        synthesizer.sample(rows)


def test_sample_too_few_rows_for_weight_totals_keeps_scale_with_notice(people):
    data = people[["sex", "age"]].assign(w=np.arange(len(people)) % 50 + 50)
    study = {"columns": {"w": {"maximum": 150}}}
    actual = synthwright.fit(data, study, weight="w").sample(3)
    assert actual["w"].between(45, 110).all()
    assert "keep the sample's scale" in actual.attrs["notices"][-1]


def test_sample_partial_synthesis_refuses_rows_and_given(people):
    synthesizer = synthwright.fit(people, {"synthesis": {"keep": ["sex"]}}, method="cart")
    assert len(synthesizer.sample()) == len(people)
    for arguments in ({"rows": 5}, {"given": {"sex": "male"}}):
        with pytest.raises(StudyError, match="partial synthesis"):
            synthesizer.sample(**arguments)


def test_fit_keywords_amend_study():
    data = generate_people(200).assign(w=np.arange(200.0) + 1, person=np.arange(200) // 2)
    study = {"rules": ["age < 99"], "columns": {"age": {"minimum": 0}}}
    fitted = synthwright.fit(data, study, weight="w", unit="person", **SETTINGS)
    roles = {name: spec.role for name, spec in fitted.study.columns.items()}
    assert roles == {"age": "key", "sex": "key", "income": "sensitive", "w": "weight"}
    assert fitted.study.rules == ("age < 99", "age >= 5")
    assert (fitted.study.unit, fitted.study.columns["age"].minimum) == ("person", 0)
    assert fitted.sample(50)["w"].sum() == pytest.approx(data["w"].sum(), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keys": "age", "sensitive": "age"}, "two roles"),
        ({"keys": "agee"}, "Did you mean 'age'"),
        ({"protection": "high"}, "protection"),
        ({"keys": pd.Series(["age"])}, "not a Series"),
        ({"seed": 1.5}, "integer"),
    ],
)
def test_fit_invalid_keyword_raises_with_cause(people, settings, message):
    with pytest.raises(synthwright.SynthwrightError, match=message):
        synthwright.fit(people, **settings)


def test_save_study_in_other_directory_loads_same_settings(synthesizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "studies").mkdir()
    path = synthwright.save_study(synthesizer.study, "studies/people.yaml", input="people.csv")
    loaded = synthwright.load_study(path)
    assert loaded.input.path.resolve() == (tmp_path / "people.csv").resolve()
    assert loaded.hash_settings() == synthesizer.study.hash_settings()


def test_save_study_with_estimator_object_raises(people, tmp_path):
    synthesizer = synthwright.fit(people[["age", "height"]], method=Ridge())
    with pytest.raises(StudyError, match=r"synthesis\.estimators"):
        synthwright.save_study(synthesizer.study, tmp_path / "study.yaml")


def test_sample_when_piped_prints_nothing(synthesizer, capfd):
    synthesizer.sample(5)
    assert capfd.readouterr() == ("", "")


def test_sample_on_terminal_shows_progress(synthesizer, monkeypatch):
    reader, writer = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(writer, "w") as terminal, os.fdopen(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", terminal)
        synthesizer.sample(5)
        assert b"Drawing" in screen.read(65_536)


def test_fit_with_callback_reports_only_to_that_call(people):
    activities = []
    synthesizer = synthwright.fit(people, progress=lambda activity, *_: activities.append(activity))
    synthesizer.sample(5)
    assert set(activities) == {"Reading", "Fitting models"}

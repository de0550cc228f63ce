"""Private runs and draws: what is charged, and that the package depends on noisy outputs alone."""

import json
import re
from itertools import chain

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.external_dependencies import REPOSITORY
from synthwright.cli.commands import check
from synthwright.cli.example import write_example
from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.governance import run_creation
from synthwright.governance.overrides import load_governed_study
from synthwright.pipeline import run_steps
from synthwright.privacy.accountant import Accountant, BudgetExceededError
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.schemas.loading import load_study

USE_CASE = {
    "name": "Pay",
    "blocking": False,
    "tables": [{"columns": ["region", "job"]}],
    "statistics": [{"statistic": "mean", "of": "income", "by": ["region"]}],
}
# Its name is a word of the guide, and it alone has a level, a job, decimals and a large income.
OUTLIER = {"name": "Gaussian", "region": "island", "job": "astronaut", "income": 98_765_432.125}


def measure_input_distance(name, first, second, rows_per_unit):
    """The distance between two calls' inputs, as a fraction of the declared sensitivity."""
    if name == "release_keys":
        differences = pd.Series(first[0], dtype=float).sub(pd.Series(second[0]), fill_value=0)
        return differences.abs().sum() / rows_per_unit
    assert first[1:] == second[1:]
    order = 2 if name == "add_gaussian_noise" else np.inf
    return np.linalg.norm(np.ravel(first[0] - second[0]), order) / first[1]


def replay_mechanisms(monkeypatch):
    """Record each mechanism's call. Return a function that makes later calls repeat the outputs.

    A repeated call asserts that its input is within the declared sensitivity of the recorded one.
    """
    calls, replayed_calls = [], []

    def wrap_method(name):
        method = getattr(PrivateSession, name)

        def call_method(session, *arguments, **keywords):
            output = method(session, *arguments, **keywords)  # It still spends the budget.
            if not replayed_calls:
                calls.append((arguments, output))
                return output
            recorded_arguments, output = replayed_calls.pop(0)
            row_cap = session.budget.rows_per_unit
            assert measure_input_distance(name, recorded_arguments, arguments, row_cap) <= 1 + 1e-9
            return output

        monkeypatch.setattr(PrivateSession, name, call_method)

    for name in ("add_gaussian_noise", "select_noisy_max", "release_keys"):
        wrap_method(name)
    return lambda: replayed_calls.extend(calls)


def test_synthesize_with_replayed_noise_and_added_household_gives_same_frame(people, monkeypatch):
    start_replay = replay_mechanisms(monkeypatch)
    settings = {
        "columns": {
            "region": {"type": "category"},
            "income": {"type": "number"},
            "weight": {"role": "weight"},
        },
        "households": {"id": "home"},
        "differential_privacy": {"epsilon": 5, "rows_per_unit": 3},
    }
    people = people.assign(home=people.index // 2, weight=people.index % 7 + 1)
    household = pd.DataFrame([OUTLIER | {"home": -1, "weight": 1e6}] * 9)
    frames = []
    for data in (people, pd.concat([household, people])):
        frames += synthwright.synthesize(data, settings, seed=1, progress=False)
        start_replay()
    pd.testing.assert_frame_equal(*frames)
    assert frames[0].attrs == frames[1].attrs


def test_release_with_replayed_noise_on_neighboring_data_has_same_bytes(
    people, write_study, execute_run, tmp_path, monkeypatch
):
    start_replay = replay_mechanisms(monkeypatch)
    monkeypatch.setattr(run_creation, "Seed", lambda: Seed(2**100 + 1))
    settings = {
        "use_cases": [USE_CASE],
        "gold": {"steps": [{"band": {"column": "income", "edges": [25_000], "into": "band"}}]},
        "release": {"formats": ["csv", "parquet", "dta", "sav", "xpt"], "method_detail": "full"},
        "differential_privacy": {"epsilon": 2, "total_epsilon": 4},
    }
    neighbor = pd.concat([pd.DataFrame([OUTLIER]), people])[people.columns[::-1]]
    packages = []
    for name, frame in (("first", people), ("second", neighbor)):
        # The second edition reuses the measurement, and is compared with the first.
        path = write_study(frame, tmp_path / name, **settings)
        runs = [
            execute_run(path),
            execute_run(write_study(frame, path.parent, **settings, description="2")),
        ]
        files = chain.from_iterable(sorted(run.release.iterdir()) for run in runs)
        packages.append([(file.name, file.read_bytes()) for file in files])
        start_replay()
    assert packages[0] == packages[1]
    guide = dict(packages[0])["guide.md"].decode()
    assert "Changes since the last edition" in guide
    assert "epsilon 2 and delta 1e-09" in guide
    statement = json.loads(dict(packages[0])["privacy.json"])
    assert statement["total_loss"]["epsilon"] == 2
    assert statement["total_loss"]["epsilon_limit"] == 4


def test_run_with_failed_check_proposes_no_other_plan(people, write_study, execute_run):
    settings = {"thresholds": {"checks": {"two_way": 0}}, "differential_privacy": {"epsilon": 11}}
    run = execute_run(write_study(people, **settings, synthesis={"rows": 20}))
    verdict = run.read_record().attempts[0].verdict
    assert {check.name for check in verdict.failures} == {"epsilon", "two_way"}
    assert run_steps.revise_plan(run) is None


def test_run_with_mostly_rare_levels_releases_them_pooled_and_says_so(
    people, write_study, execute_run
):
    people.loc[:2000, "job"] = people["name"]
    release = execute_run(write_study(people)).release
    assert "Person" not in (release / "synthetic_1.csv").read_text()
    assert "pooled as rare in: job." in (release / "guide.md").read_text()


def test_run_with_tiny_epsilon_fails_on_noisy_score(people, write_study, execute_run):
    run = execute_run(write_study(people, differential_privacy={"epsilon": 0.001}))
    verdict = run.read_record().attempts[0].verdict
    assert [check.name for check in verdict.failures] == ["noisy_one_way"]


def test_synthesize_with_study_file_reuses_measurement_and_refuses_changed_data(
    people, write_study, tmp_path, capsys
):
    path, accountant = write_study(people), Accountant(tmp_path / "workspace" / "people")
    check.command(path)
    assert "A run costs epsilon 2" in capsys.readouterr().out
    assert not (tmp_path / "workspace").exists()
    (first,) = synthwright.synthesize(None, path, seed=1, progress=False)
    (second,) = synthwright.synthesize(people[::-1], path, seed=1, progress=False)
    pd.testing.assert_frame_equal(first, second)
    assert accountant.sum_charges().epsilon == 2
    with pytest.raises(BudgetExceededError, match="total_epsilon to at least 4"):
        synthwright.synthesize(people[1:], path, progress=False)
    assert accountant.sum_charges().epsilon == 2


def test_synthesize_with_invalid_formula_charges_nothing(people, write_study, tmp_path):
    path = write_study(people, synthesis={"columns": {"income": {"formula": "year(1) + job"}}})
    with pytest.raises(StudyError, match="a date"):
        synthwright.synthesize(None, path, progress=False)
    assert not (tmp_path / "workspace").exists()


def test_fit_with_mapping_gives_frames_without_facts_of_the_input(people, write_study, tmp_path):
    settings = load_study(write_study(people)).model_dump(exclude_unset=True)
    people.loc[:6, "region"] = "Atlantis"
    synthesizer = synthwright.fit(people.assign(extra=1), settings, progress=False)
    synthesizer.save(tmp_path / "model")
    frame = synthwright.load(tmp_path / "model").sample(50, given={"job": "cook"}, progress=False)
    assert list(frame) == ["region", "job", "income"]
    assert set(frame["job"]) == {"cook"}
    assert frame.attrs["differential_privacy"]["epsilon"] == 2
    assert "No accountant" in frame.attrs["notices"][-1]
    assert not any(word in str(frame.attrs) for word in ("extra", "7 cells"))


@pytest.mark.parametrize("override", ["=null", ".epsilon=3", ".total_epsilon=9", ".delta=0.001"])
def test_load_governed_study_with_weaker_guarantee_raises(people, write_study, override):
    with pytest.raises(StudyError, match="cannot weaken or replace differential_privacy"):
        load_governed_study(write_study(people[:1]), [f"differential_privacy{override}"])


def test_manual_example_releases_a_close_mean(execute_run, tmp_path, monkeypatch, capsys):
    page = (REPOSITORY / "docs" / "differential-privacy.md").read_text()
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    monkeypatch.chdir(tmp_path)
    write_example(tmp_path / "example")
    (path := tmp_path / "private.yaml").write_text(blocks["yaml"])
    check.command(path)
    assert "8,400 rows" in capsys.readouterr().out
    execute_run(path)
    namespace = {}
    exec(blocks["python"], namespace)
    assert namespace["loss"]["epsilon"] == 2
    assert namespace["mean_bmi"] == pytest.approx(29.9, abs=1)
    assert list(namespace["synthetic"]) == ["sex", "age", "ethnicity", "diabetes", "bmi", "obese"]

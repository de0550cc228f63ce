"""A small private study, and a run of it without Prefect."""

import numpy as np
import pandas as pd
import pytest
import yaml

from synthwright.governance.run_creation import begin_run
from synthwright.governance.state_machine import AttemptChosen, AttemptEvaluated, apply_transition
from synthwright.pipeline import run_steps
from synthwright.pipeline.conclusion import ConclusionSteps, release_chosen_attempt
from synthwright.schemas.loading import load_study
from synthwright.schemas.record import Origin
from synthwright.workspace.risk_coverage import compute_risk_limits
from synthwright.workspace.study_directory import StudyDirectory

SETTINGS = {
    "name": "people",
    "input": {"path": "people.csv"},
    "columns": {
        "name": {"role": "identifier"},
        "region": {"levels": ["north", "south", "island"]},
        "job": {"type": "category"},
        "income": {"type": "number", "minimum": 0, "missing_codes": ["-8"]},
    },
    "differential_privacy": {"epsilon": 2},
}


@pytest.fixture
def people():
    rng, row_count = np.random.default_rng(0), 3000
    region = rng.choice(["north", "south"], row_count)
    return pd.DataFrame(
        {
            "name": [f"Person {index}" for index in range(row_count)],
            "region": region,
            "job": rng.choice(["cook", "clerk", "nurse"], row_count),
            "income": np.where(region == "north", 30, 20) * rng.integers(500, 1500, row_count),
        }
    )


@pytest.fixture
def write_study(tmp_path):
    def write_files(frame, directory=tmp_path, **settings):
        directory.mkdir(exist_ok=True)
        frame.to_csv(directory / "people.csv", index=False)
        (directory / "study.yaml").write_text(yaml.safe_dump(SETTINGS | settings, sort_keys=False))
        return directory / "study.yaml"

    return write_files


@pytest.fixture
def execute_run():
    def execute_steps(study_path):
        study = load_study(study_path)
        directory = StudyDirectory(study_path.parent / "workspace" / study.name)
        with directory.acquire_lock():
            run = begin_run(directory, study, Origin(), compute_risk_limits(study))
            run_steps.prepare_gold(run)
            (revision,) = run_steps.list_initial_revisions(run)
            run_steps.draw_candidate(run, 1, revision.plan)
            attempt = run_steps.evaluate_attempt(run, 1, revision)
            apply_transition(run, AttemptEvaluated(attempt))
            if attempt.verdict.passed:
                apply_transition(run, AttemptChosen(1))
                release_chosen_attempt(run, ConclusionSteps(lambda run: None))
        return run

    return execute_steps

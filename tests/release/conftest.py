"""One candidate, synthesized and evaluated once, from which each test creates a separate run."""

import subprocess
from collections import namedtuple
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright

from support.datasets import generate_people
from support.external_dependencies import require_program
from support.runs import overwrite_record
from synthwright.core.seed import Seed
from synthwright.core.verdict import Outcome
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import split_holdout
from synthwright.governance.run_creation import begin_run
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.loading import load_study
from synthwright.schemas.record import Attempt, Origin, Revision, RunState
from synthwright.synthesis.base import SynthesisOptions
from synthwright.workspace.serialization import hash_directory, save_candidate, save_gold
from synthwright.workspace.study_directory import StudyDirectory

EvaluatedCandidate = namedtuple(
    "EvaluatedCandidate", "preparation identifier_values gold candidate verdict"
)
SETTINGS = {
    "name": "people",
    "columns": {
        "case": {"role": "identifier"},
        "age": {"role": "key"},
        "sex": {"role": "key"},
        "income": {"role": "sensitive"},
        "height": {"missing_codes": ["-8"]},
    },
    "synthesis": {"method": "cart", "implicates": 3},
    "use_cases": [
        {
            "name": "Earnings",
            "statistics": [{"statistic": "mean", "of": "height"}],
            "regressions": [{"response": "height", "predictors": ["age", "sex"]}],
        }
    ],
}


@pytest.fixture(scope="session")
def confidential_file(tmp_path_factory):
    frame = generate_people(4000)
    frame.insert(0, "case", [f"HH-{700_000 + 7 * index}" for index in range(len(frame))])
    frame.loc[:1, "region"] = "Atlantis Minor"
    frame.loc[2, "region"] = "Q7"
    frame.loc[5, "region"] = "east/north"  # Resembles the guide's list of common levels.
    frame.loc[6, "region"] = "Level west"  # Resembles a row of the codebook.
    frame.loc[3, ["income", "age"]] = 9_876_543, 117
    frame.loc[4, "interviewed"] = "2019-03-04"
    frame.loc[10:90, "height"] = -8
    path = tmp_path_factory.mktemp("input") / "people.csv"
    frame.to_csv(path, index=False)
    return path


def write_study(directory, input_path, settings):
    path = directory / "study.yaml"
    path.write_text(yaml.safe_dump(SETTINGS | {"input": {"path": str(input_path)}} | settings))
    return load_study(path)


@pytest.fixture(scope="session")
def measured(confidential_file):
    study = write_study(confidential_file.parent, confidential_file, {})
    gold_table = build_gold_table(study)
    table, preparation, identifier_values = (
        gold_table.table,
        gold_table.preparation,
        gold_table.collect_identifier_values(),
    )
    gold = split_holdout(table, study, Seed(1))
    candidate = synthesize_candidate(
        gold.training, SynthesisOptions(study, study.synthesis), Seed(2), table
    )
    verdict = run_evaluation(gold, candidate, study, Seed(3), everything=True)
    return EvaluatedCandidate(preparation, identifier_values, gold, candidate, verdict)


@pytest.fixture
def make_run(tmp_path, confidential_file, measured):
    """A factory of runs that are ready for Step 4.

    The gate is tested elsewhere, so `failing` sets the outcome of each check.
    """
    preparation, identifier_values, gold, default_candidate, real_verdict = measured

    def create_run(*, failing=(), candidate=default_candidate, **settings):
        study = write_study(tmp_path, confidential_file, settings)
        study_directory = StudyDirectory(tmp_path / "workspace" / study.name)
        with study_directory.acquire_lock():
            run = begin_run(study_directory, study, Origin(), {})
        save_gold(gold, run.gold_directory, identifier_values)
        save_candidate(candidate, run.get_candidate_directory(1))
        checks = [
            replace(check, outcome=Outcome.FAIL if check.name in failing else Outcome.PASS)
            for check in real_verdict.checks
        ]
        verdict = replace(real_verdict, checks=tuple(checks))
        attempt = Attempt(
            number=1,
            revision=Revision(plan=study.synthesis),
            provenance=candidate.provenance,
            candidate_sha256=hash_directory(run.get_candidate_directory(1)),
            verdict=verdict,
            sealed_verdict=verdict,
        )
        state = RunState.THRESHOLDS_NOT_MET if failing else RunState.AWAITING_APPROVAL
        overwrite_record(run, preparation=preparation, attempts=(attempt,), chosen=1, state=state)
        return run

    return create_run


@pytest.fixture
def make_small_run(make_run, measured):
    """`make_run` with one short implicate, whose package is quick to build."""
    table = measured.candidate.implicates[0].take(np.arange(50))
    return partial(make_run, candidate=replace(measured.candidate, implicates=(table,)))


@pytest.fixture(scope="module")
def browser():
    offline_arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=require_program("chromium"), args=offline_arguments
        )


@pytest.fixture
def make_key(tmp_path):
    """A factory of `ssh-keygen` key pairs, as the private key's path and the public key's line."""

    def create_key(name, passphrase=""):
        path = tmp_path / f"{name}.key"
        command = [
            require_program("ssh-keygen"),
            "-q",
            "-t",
            "ed25519",
            "-N",
            passphrase,
            "-f",
            path,
        ]
        subprocess.run(command, check=True)
        return path, path.with_suffix(".key.pub").read_text().strip()

    return create_key

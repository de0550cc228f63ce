"""`synthwright audit`, and the audits in a run's dossier."""

import json
import os
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from support.evaluation import evaluate_frames, get_check
from support.planted_recipes import (
    OUTLIER_INCOME,
    OUTLIER_INDEX,
    create_independent_recipe,
    create_leaking_recipe,
    generate_people_with_outlier,
)
from support.runs import overwrite_record
from synthwright.audit.procedure import RefitCounts, audit_plan, audit_study
from synthwright.audit.storage import find_report
from synthwright.cli.time_estimate import TimeEstimator
from synthwright.core.errors import StudyError
from synthwright.governance.retention import clear_old_runs
from synthwright.governance.run_creation import begin_run
from synthwright.pipeline import run_steps
from synthwright.schemas.loading import load_study, parse_mapping
from synthwright.schemas.record import Origin, Revision, RunState
from synthwright.schemas.study import Study
from synthwright.workspace.study_directory import StudyDirectory

STUDY_DIRECTORY = Path("workspace/people")


def write_study(row_count=200, **sections):
    frame = generate_people_with_outlier(row_count)
    frame.assign(ref=[f"R{index}Q" for index in frame.index]).to_csv("people.csv", index=False)
    study = {
        "name": "people",
        "input": {"path": "people.csv"},
        "columns": {"ref": {"role": "identifier"}},
        "synthesis": {"method": "cart"},
    }
    Path("study.yaml").write_text(json.dumps(study | sections))
    return "study.yaml"


def prepare_run():
    run = begin_run(StudyDirectory(STUDY_DIRECTORY), load_study("study.yaml"), Origin(), {})
    run_steps.prepare_gold(run)
    return run


def test_audit_leaked_outlier_exits_3_and_is_named_in_confidential_only(run_command, monkeypatch):
    monkeypatch.setattr("synthwright.api.audit.create_recipe", create_leaking_recipe)
    counts = RefitCounts(probes=20, splits=2)
    monkeypatch.setattr("synthwright.api.audit.audit_study", partial(audit_study, counts=counts))
    status, output = run_command("audit", write_study(), "--json")
    document, _ = json.JSONDecoder().raw_decode(output)
    outcomes = {check["name"]: check["outcome"] for check in document["checks"]}
    assert status == 3 and not document["passed"] and "left" in output
    assert outcomes["audit_epsilon"] == "fail" and "membership_distance" in outcomes
    (directory,) = (STUDY_DIRECTORY / "audits").iterdir()
    exposed = pd.read_csv(directory / "confidential/exposed_units.csv")
    assert exposed["ref"][0] == f"R{OUTLIER_INDEX}Q" and exposed.iloc[0, 0] == 1
    for text in (output, *(path.read_text() for path in (directory / "review").iterdir())):
        assert str(OUTLIER_INCOME) not in text and exposed["ref"][0] not in text

    assert not find_report(prepare_run(), 1).verdict.passed
    write_study(row_count=201)
    assert find_report(prepare_run(), 1) is None

    os.utime(directory / "confidential", (0, 0))
    clear_old_runs(StudyDirectory(STUDY_DIRECTORY), 30)
    assert not (directory / "confidential").exists() and (directory / "review").exists()


def test_audit_partial_synthesis_exits_2(run_command):
    status, output = run_command("audit", write_study(synthesis={"keep": ["sex"]}))
    assert status == 2 and "partial synthesis" in output and not STUDY_DIRECTORY.exists()


def test_evaluate_attempt_with_audit_limit_adds_check_and_dossier_section(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run_steps, "create_recipe", create_independent_recipe)
    monkeypatch.setattr(run_steps, "audit_plan", partial(audit_plan, refit_count=60))
    write_study(gold={"holdout": 0.3}, thresholds={"checks": {"audit_epsilon": 1}})
    run = prepare_run()
    revision = Revision(plan=run.load_study().synthesis)
    run_steps.draw_candidate(run, 1, revision.plan)
    attempt = run_steps.evaluate_attempt(run, 1, revision)
    check = get_check(attempt.verdict, "audit_epsilon")
    assert check.outcome == "pass" and "60 shadow models" in check.explanation
    overwrite_record(run, attempts=(attempt,), state=RunState.THRESHOLDS_NOT_MET)
    run_steps.write_run_dossier(run)
    assert 'aria-label="Shadow models"' in (run.review / "dossier.html").read_text()
    assert (run.confidential / "exposed_units_1.csv").exists()


def test_run_evaluation_audit_limit_without_audit_is_inconclusive():
    frame, study = generate_people_with_outlier(), Study(thresholds={"checks": {"audit_tpr": 1}})
    assert get_check(evaluate_frames(frame, frame, study=study), "audit_tpr").outcome != "pass"


def test_parse_mapping_audit_limit_with_subgroup_raises_study_error():
    checks = {"audit_tpr": {"limit": 0.1, "subgroup": "outliers"}}
    with pytest.raises(StudyError, match="selects its own targets"):
        parse_mapping({"thresholds": {"checks": checks}}, Study)


def test_time_estimator_excludes_time_before_first_part():
    activities, times = [], iter([0, 100, 110])
    estimator = TimeEstimator(lambda activity, *_: activities.append(activity), lambda: next(times))
    for done in (0, 10, 20):
        estimator("Fitting", done, 100)
    assert activities == ["Fitting", "Fitting", "Fitting, about 80 s left"]

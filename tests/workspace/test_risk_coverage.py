"""After a failure, narrowing the risk checks causes a hold, and a legitimate remedy does not."""

import json
from dataclasses import replace

import numpy as np
import pytest

from support.datasets import generate_people
from support.evaluation import build_study
from support.runs import overwrite_record
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.seed import Seed
from synthwright.core.verdict import (
    CheckResult,
    EvaluationResult,
    Measurement,
    MetricCategory,
    Outcome,
)
from synthwright.evaluation.thresholds import build_threshold_requests
from synthwright.gold.build import build_table_and_report
from synthwright.gold.holdout import split_holdout
from synthwright.governance.retention import clear_run
from synthwright.governance.run_creation import begin_run
from synthwright.governance.run_history import find_release_holds
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.record import Attempt, Origin, Revision, RunState, Trigger
from synthwright.workspace.drift import build_dataset_profile
from synthwright.workspace.formats import LEDGER_FILE, PROFILE_FILE
from synthwright.workspace.ledger import ENTRY_FILE
from synthwright.workspace.risk_coverage import compute_risk_limits
from synthwright.workspace.serialization import save_candidate, save_gold

ROWS = generate_people(300).assign(home=np.arange(300) // 3)
KEY, SENSITIVE = {"role": "key"}, {"role": "sensitive"}
COLUMNS = {"age": KEY, "sex": KEY, "income": SENSITIVE, "home": {"role": "identifier"}}
PARTIAL = {"synthesis": {"keep": ["sex"]}}


def omit_columns(*names, **added):
    return {"columns": {name: COLUMNS[name] for name in COLUMNS if name not in names} | added}


def set_steps(*steps):
    return {"gold": {"steps": list(steps)}}


def set_check_columns(*names):
    return {"thresholds": {"checks": {"copied_values": {"columns": list(names)}}}}


def set_replace(condition):
    return {"synthesis": {"replace": {"where": condition}}}


@pytest.fixture
def add_run(study_directory):
    """Adds a run with real Step 1 output, whose applicable checks all have `outcome`."""

    def add_evaluated_run(settings, outcome):
        study = build_study(**{"columns": COLUMNS} | settings)
        run, plan = (
            begin_run(study_directory, study, Origin(), compute_risk_limits(study)),
            study.synthesis,
        )
        table, preparation = build_table_and_report(study, ROWS)
        gold = split_holdout(table, study, Seed(1))
        save_gold(gold, run.gold_directory, {})
        (run.directory / PROFILE_FILE).write_text(
            build_dataset_profile(table, Seed(1)).model_dump_json()
        )
        provenance = Provenance({}, None, len(gold.training), plan.keep, bool(plan.replace))
        replaced = ROWS.eval(plan.replace.where).to_numpy() if plan.replace else None
        save_candidate(
            Candidate((table,), provenance, None, replaced), run.get_candidate_directory(1)
        )
        checks = tuple(
            CheckResult(
                limit.name, Measurement(limit.metric, MetricCategory.RISK, 0), 0, outcome, ""
            )
            for limit, _ in build_threshold_requests(study, table, plan.is_partial)
            if study.grouping or not METRICS[limit.metric].is_per_unit
        )
        attempt = Attempt(
            number=1,
            revision=Revision(plan=plan),
            provenance=provenance,
            verdict=EvaluationResult(checks),
            candidate_sha256=run.id,
        )
        is_passed = outcome is Outcome.PASS
        overwrite_record(
            run,
            preparation=replace(preparation, input_sha256="the same file"),
            attempts=(attempt,),
            chosen=1 if is_passed else None,
            state=RunState.RUNNING if is_passed else RunState.THRESHOLDS_NOT_MET,
        )
        return run

    return add_evaluated_run


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, omit_columns("income"), "no longer apply: disco"),
        ({}, omit_columns("age"), "'age' no longer has `role: key`"),
        (omit_columns(height=SENSITIVE), {}, "'height' no longer has `role: sensitive`"),
        ({}, omit_columns("income") | set_steps({"rename": {"income": "pay"}}), "'pay' no longer"),
        (
            {},
            omit_columns("income") | set_steps({"derive": {"pay": "income"}}, {"drop": ["income"]}),
            "'pay' no longer",
        ),
        (omit_columns("income"), {}, "attribute_inference now covers only"),
        ({}, omit_columns(height={"role": "weight"}), "`role: weight`"),
        ({}, omit_columns(region={"public": ["west"]}), "more `public` values"),
        ({}, PARTIAL, "membership_distance"),
        (PARTIAL, {"synthesis": {"keep": ["sex", "works"]}}, "'works' is now in"),
        ({}, set_replace("age > 30"), "synthesis.replace"),
        (set_replace("age > 30"), set_replace("age > 60"), "synthesis.replace"),
        ({"gold": {"holdout": 0.5}}, {"gold": {"holdout": 0}}, "no longer a holdout"),
        ({"gold": {"unit": "home"}}, {}, "'home' is no longer declared"),
        ({"households": {"id": "home"}}, {"gold": {"unit": "home"}}, "membership_units"),
        ({}, omit_columns("home") | set_steps({"drop": ["home"]}), "one privacy unit"),
        ({}, set_check_columns("age"), "copied_values"),
        (set_check_columns("age", "income"), set_check_columns("age"), "copied_values age income"),
    ],
)
def test_release_holds_after_narrowing_edit_name_it(add_run, before, after, expected):
    add_run(before, Outcome.FAIL)
    assert expected in find_release_holds(add_run(after, Outcome.PASS))["loosened-thresholds"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {}),
        ({}, {"synthesis": {"protection": "strong"}}),
        ({}, omit_columns("income") | set_steps({"drop": ["income"]})),
        ({}, omit_columns("age", "sex") | set_steps({"drop": ["age", "sex"]})),
        ({}, set_steps({"band": {"column": "income", "edges": [20_000]}})),
        ({}, omit_columns("income", pay=SENSITIVE) | set_steps({"rename": {"income": "pay"}})),
        ({}, omit_columns(height=SENSITIVE, region=KEY)),
        ({}, set_steps({"filter": "age > 20"})),
        (PARTIAL, {}),
        (set_replace("age > 60"), set_replace("age > 30")),
        (
            set_check_columns("age", "height"),
            set_check_columns("age") | set_steps({"drop": ["height"]}),
        ),
    ],
)
def test_release_holds_after_legitimate_remedy_are_empty(add_run, before, after):
    add_run(before, Outcome.FAIL)
    assert find_release_holds(add_run(after, Outcome.PASS)) == {}


@pytest.mark.parametrize("is_cleared", [False, True])
def test_release_holds_after_failure_without_stored_coverage_name_narrowing(
    study_directory, add_run, is_cleared
):
    failed = add_run({}, Outcome.FAIL)
    if is_cleared:
        clear_run(failed)
    (failed.directory / ENTRY_FILE).unlink()
    document = json.loads((study_directory.path / LEDGER_FILE).read_text())
    for name in ("risk_coverage", "row_count", "revision"):
        del document["runs"][failed.id][name]
    (study_directory.path / LEDGER_FILE).write_text(json.dumps(document | {"format_version": 1}))
    assert find_release_holds(add_run({}, Outcome.PASS)) == {}
    assert (
        "'age'"
        in find_release_holds(add_run(omit_columns("age"), Outcome.PASS))["loosened-thresholds"]
    )


def test_release_holds_after_exact_repeat_of_old_release_still_count_failure(add_past_run):
    release = add_past_run(RunState.RELEASED)
    add_past_run(RunState.THRESHOLDS_NOT_MET, passed=False)
    overwrite_record(
        add_past_run(RunState.RELEASED), origin=Origin(trigger=Trigger.REPEAT, parent=release.id)
    )
    assert "loosened-thresholds" in find_release_holds(add_past_run(limit=0.2))

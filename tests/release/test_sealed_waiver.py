"""A waiver given before the sealed test does not cover a failure that only that test shows."""

from dataclasses import replace

import pytest
from release.test_approval import approve_run

from support.runs import overwrite_record
from synthwright.core.verdict import Outcome
from synthwright.governance.state_machine import SealedHoldoutEvaluated, apply_transition
from synthwright.pipeline.conclusion import ConclusionSteps, release_chosen_attempt
from synthwright.release.run_verification import verify_run
from synthwright.schemas.record import RunState

CHECK_NAME = "membership_distance"


def set_outcome(verdict, outcome):
    checks = (replace(c, outcome=outcome) if c.name == CHECK_NAME else c for c in verdict.checks)
    return replace(verdict, checks=tuple(checks))


def waive_and_open_sealed_holdout(run, waived_outcome, sealed_outcome):
    """Waive `CHECK_NAME` and conclude `run`. Return the steps, which open the holdout once."""
    attempt = run.read_record().get_attempt(1)
    changes = {"verdict": set_outcome(attempt.verdict, waived_outcome), "sealed_verdict": None}
    overwrite_record(run, attempts=(attempt.model_copy(update=changes),))
    transition = SealedHoldoutEvaluated(set_outcome(attempt.verdict, sealed_outcome))

    def open_sealed_holdout(run):
        if transition.is_allowed(run.read_record()):
            apply_transition(run, transition)

    steps = ConclusionSteps(open_sealed_holdout=open_sealed_holdout, document_run=lambda run: None)
    approve_run(run, waives=[CHECK_NAME])
    release_chosen_attempt(run, steps)
    return steps


def test_release_chosen_attempt_inconclusive_check_failing_sealed_test_needs_new_waiver(
    make_small_run,
):
    run = make_small_run(failing=[CHECK_NAME])
    steps = waive_and_open_sealed_holdout(run, Outcome.INCONCLUSIVE, Outcome.FAIL)
    release_chosen_attempt(run, steps)
    record = run.read_record()
    assert (record.state, run.release.exists()) == (RunState.THRESHOLDS_NOT_MET, False)
    assert CHECK_NAME in record.holds["sealed-failure"]

    approve_run(run, waives=[CHECK_NAME, "sealed-failure"])
    release_chosen_attempt(run, steps)
    assert verify_run(run)[0] == record.package_sha256
    assert run.release.exists()


@pytest.mark.parametrize("outcome", [Outcome.INCONCLUSIVE, Outcome.FAIL])
def test_release_chosen_attempt_sealed_outcome_as_waived_releases(make_small_run, outcome):
    run = make_small_run(failing=[CHECK_NAME])
    waive_and_open_sealed_holdout(run, outcome, outcome)
    assert run.read_record().state is RunState.RELEASED

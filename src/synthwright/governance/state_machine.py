"""Every change to a run's record, as a typed transition with a guard on the current state.

    running -> unchanged | bad-input | crashed | thresholds-not-met | awaiting-approval | released
    crashed, bad-input, thresholds-not-met, awaiting-approval -> any end state, after a decision
    released, rejected: final

The caller must hold the study lock.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from synthwright.core.errors import SynthwrightError
from synthwright.core.gold import PreprocessingReport
from synthwright.core.verdict import EvaluationResult
from synthwright.schemas.passkeys import Passkey
from synthwright.schemas.record import Attempt, RunRecord, RunState
from synthwright.schemas.release import Decision
from synthwright.workspace.run import Run

FINAL_STATES = frozenset({RunState.RELEASED, RunState.REJECTED})
CLOSED_STATES = FINAL_STATES | {RunState.UNCHANGED}
"""States in which no candidate is open to a decision."""


class Transition(ABC):
    @abstractmethod
    def is_allowed(self, record: RunRecord) -> bool: ...

    @abstractmethod
    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        """The new values of the fields of `record` that change."""


def apply_transition(run: Run, transition: Transition) -> RunRecord:
    """Store the record of `run` after `transition`, and update the ledger to match."""
    record = run.read_record()
    if not transition.is_allowed(record):
        raise SynthwrightError(
            f"Run {run.id} is {record.state}, and does not allow {type(transition).__name__}."
        )
    record = RunRecord.model_validate(dict(record) | transition.get_changes(record))
    run.write_record(record)
    return record


def _has_open_candidate(record: RunRecord) -> bool:
    return record.chosen is not None and record.state not in CLOSED_STATES


@dataclass(frozen=True)
class GoldPrepared(Transition):
    preparation: PreprocessingReport
    drift: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    unmatched_releases: tuple[str, ...] = ()

    def is_allowed(self, record: RunRecord) -> bool:
        return record.state is RunState.RUNNING and not record.attempts

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class AttemptEvaluated(Transition):
    attempt: Attempt

    def is_allowed(self, record: RunRecord) -> bool:
        is_next = self.attempt.number == len(record.attempts) + 1
        return record.state is RunState.RUNNING and record.chosen is None and is_next

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return {"attempts": (*record.attempts, self.attempt)}


@dataclass(frozen=True)
class AttemptChosen(Transition):
    """Only one attempt is ever chosen, so only one is evaluated on the sealed holdout."""

    number: int

    def is_allowed(self, record: RunRecord) -> bool:
        exists = 1 <= self.number <= len(record.attempts)
        return exists and record.chosen in (None, self.number) and record.state not in CLOSED_STATES

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return {"chosen": self.number}


@dataclass(frozen=True)
class HoldsChecked(Transition):
    holds: dict[str, str]

    def is_allowed(self, record: RunRecord) -> bool:
        return _has_open_candidate(record)

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return {"holds": self.holds}


@dataclass(frozen=True)
class SealedHoldoutEvaluated(Transition):
    verdict: EvaluationResult

    def is_allowed(self, record: RunRecord) -> bool:
        return (
            _has_open_candidate(record)
            and not record.get_attempt(record.chosen or 0).sealed_verdict
        )

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        attempts = (
            attempt.model_copy(update={"sealed_verdict": self.verdict})
            if attempt.number == record.chosen
            else attempt
            for attempt in record.attempts
        )
        return {"attempts": tuple(attempts)}


@dataclass(frozen=True)
class PackageBuilt(Transition):
    sha256: str

    def is_allowed(self, record: RunRecord) -> bool:
        return _has_open_candidate(record) and record.package_sha256 is None

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return {"package_sha256": self.sha256}


@dataclass(frozen=True)
class PasskeysChecked(Transition):
    passkeys: tuple[Passkey, ...]

    def is_allowed(self, record: RunRecord) -> bool:
        return record.state not in CLOSED_STATES

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True)
class DecisionMade(Transition):
    decision: Decision

    def is_allowed(self, record: RunRecord) -> bool:
        return _has_open_candidate(record)

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return {"decisions": (*record.decisions, self.decision)}


@dataclass(frozen=True)
class RunEnded(Transition):
    state: RunState
    message: str

    def is_allowed(self, record: RunRecord) -> bool:
        if record.state in FINAL_STATES:
            return self.state is record.state
        needs_candidate = self.state in (*FINAL_STATES, RunState.AWAITING_APPROVAL)
        return self.state is not RunState.RUNNING and (
            record.chosen is not None or not needs_candidate
        )

    def get_changes(self, record: RunRecord) -> dict[str, Any]:
        return vars(self)

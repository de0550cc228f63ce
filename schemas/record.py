"""The audit record of a run, as the workspace stores it and the dossier shows it."""

from datetime import datetime
from enum import StrEnum

from pydantic import Field

from synthwright.core.candidate import Provenance
from synthwright.core.gold import PreprocessingReport
from synthwright.core.verdict import EvaluationResult
from synthwright.schemas.base import StrictModel
from synthwright.schemas.passkeys import Passkey
from synthwright.schemas.plan import Plan
from synthwright.schemas.release import Decision

FORMAT_VERSION = 2


class RunState(StrEnum):
    RUNNING = "running"
    RELEASED = "released"
    AWAITING_APPROVAL = "awaiting-approval"
    REJECTED = "rejected"
    THRESHOLDS_NOT_MET = "thresholds-not-met"
    UNCHANGED = "unchanged"
    BAD_INPUT = "bad-input"
    CRASHED = "crashed"


class Trigger(StrEnum):
    MANUAL = "manual"
    SCHEDULE = "schedule"
    EVENT = "event"
    FILE = "file"
    RERUN = "rerun"  # A new draw from an earlier run's study.
    RESUME = "resume"  # A crashed run, taken up after its last finished step.
    REPEAT = "repeat"  # An earlier run's study, data and seed, so the same files.


class Origin(StrictModel):
    """What started a run, and why."""

    trigger: Trigger = Trigger.MANUAL
    parent: str | None = None
    """The run that this one reruns."""
    reason: str = ""
    overrides: tuple[str, ...] = ()
    """Settings that differ from the study file, or from the parent's study."""

    def describe(self) -> str:
        started = {
            Trigger.MANUAL: "Started by hand",
            Trigger.SCHEDULE: "Started by the schedule",
            Trigger.EVENT: "Started by an event",
            Trigger.FILE: "Started by a new input file",
            Trigger.RERUN: f"A new draw from the study of run {self.parent}",
            Trigger.RESUME: f"Resumes run {self.parent}",
            Trigger.REPEAT: f"Repeats run {self.parent} exactly",
        }[self.trigger]
        return f"{started}: {self.reason}" if self.reason else f"{started}."


class Revision(StrictModel):
    """A plan to try, with what sets it apart from the one before and why."""

    plan: Plan
    changes: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()


class Attempt(StrictModel):
    number: int
    revision: Revision
    provenance: Provenance
    verdict: EvaluationResult
    candidate_sha256: str = ""
    sealed_verdict: EvaluationResult | None = None
    """Against the sealed holdout, for the one candidate that was about to be released."""


class RunRecord(StrictModel):
    format_version: int = FORMAT_VERSION
    study_name: str
    study_sha256: str
    study_version: int = 1
    """Counts the distinct settings under which this study has run."""
    study_changes: tuple[str, ...] = ()
    """The keys that differ from the version before."""
    run_id: str
    started: datetime
    origin: Origin = Origin()
    flow_run_id: str | None = None
    """Where Prefect shows the run."""
    state: RunState = RunState.RUNNING
    message: str = ""
    """Why the run ended as it did, and what to try."""
    preparation: PreprocessingReport | None = None
    drift: tuple[str, ...] = ()
    """How the input differs from the one last released. Names columns, and no value."""
    earlier_releases: tuple[str, ...] = ()
    """The runs whose implicates were measured for risk together with this run's."""
    unmatched_releases: tuple[str, ...] = ()
    """Those of them whose people seem to be in this run's data, but could not be matched."""
    holds: dict[str, str] = Field(default_factory=dict)
    """The ledger's objections to a release, by name. Each needs a recorded waiver."""
    attempts: tuple[Attempt, ...] = ()
    chosen: int | None = None
    """The number of the attempt put forward for release."""
    package_sha256: str | None = None
    """The checksum of the chosen attempt's public package, taken when it was built."""
    decisions: tuple[Decision, ...] = ()
    notices: tuple[str, ...] = ()
    passkeys: tuple[Passkey, ...] = ()
    """The study's passkeys, revoked ones too, at the last decision or attempt to release."""

    def get_attempt(self, number: int) -> Attempt:
        return self.attempts[number - 1]

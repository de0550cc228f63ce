"""Records and validates approval decisions, and lists the blockers of a release."""

import hashlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from synthwright.core.errors import StudyError, format_suggestion
from synthwright.governance.enrolment import PasskeyRegistry
from synthwright.governance.identity import Identity, is_authorized_by, is_signed_by_passkey
from synthwright.governance.state_machine import (
    CLOSED_STATES,
    AttemptChosen,
    DecisionMade,
    PasskeysChecked,
    apply_transition,
)
from synthwright.schemas.hashing import ATTEMPT_FIELDS, dump_stable_json
from synthwright.schemas.record import Attempt, RunRecord
from synthwright.schemas.release import Decision
from synthwright.schemas.study import Study
from synthwright.tuning.plan_search import compute_failure_score
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory


@dataclass(frozen=True)
class ApprovalStatus:
    blockers: tuple[str, ...]  # Checks that did not pass, and the ledger's holds.
    valid_decisions: tuple[Decision, ...]
    waived: frozenset[str]
    approved_by: tuple[str, ...]
    approvals_needed: int

    @property
    def unwaived(self) -> tuple[str, ...]:
        return tuple(name for name in self.blockers if name not in self.waived)

    @property
    def approvals_missing(self) -> int:
        return max(0, self.approvals_needed - len(self.approved_by))

    def has_accepted(self, person: str) -> bool:
        """Whether `person` has a valid approval that waives every present blocker."""
        return any(
            decision.approves
            and decision.person == person
            and {*self.blockers} <= {*decision.waives}
            for decision in self.valid_decisions
        )


def get_approval_status(study: Study, record: RunRecord) -> ApprovalStatus:
    """The blockers, waivers and valid approvals of `record` under the quorum of `study`.

    A waiver needs the same quorum as an approval, and at least one person.
    """
    quorum = _compute_quorum(study)
    attempt = get_reported_attempt(record)
    verdicts = [attempt.verdict, attempt.sealed_verdict] if attempt else []
    failed_names = [check.name for verdict in verdicts if verdict for check in verdict.failures]
    valid_decisions = tuple(
        decision for decision in record.decisions if _is_valid_decision(decision, study, record)
    )
    approvals = [decision for decision in valid_decisions if decision.approves]
    waived_names = frozenset(
        name
        for decision in approvals
        for name in decision.waives
        if len({other.person for other in approvals if name in other.waives}) >= max(1, quorum)
    )
    return ApprovalStatus(
        blockers=tuple(dict.fromkeys([*failed_names, *record.holds])),
        valid_decisions=valid_decisions,
        waived=waived_names,
        approved_by=tuple(dict.fromkeys(decision.person for decision in approvals)),
        approvals_needed=quorum,
    )


def get_waived_blockers(run: Run) -> frozenset[str]:
    """The names of the blockers of `run` that a quorum has waived."""
    return get_approval_status(run.load_study(), load_current_record(run)).waived


def get_reported_attempt(record: RunRecord) -> Attempt | None:
    """The chosen attempt of `record`, or else the one with the smallest shortfall."""
    if record.chosen:
        return record.get_attempt(record.chosen)
    return min(record.attempts, key=compute_failure_score, default=None)


def compute_evidence_sha256(record: RunRecord) -> str:
    """Hash the run id and the reported attempt of `record`, to which a decision is bound.

    The sealed verdict is excluded: after a waiver, it is computed later than the decision.
    """
    attempt = get_reported_attempt(record)
    attempt_json = dump_stable_json(attempt, ATTEMPT_FIELDS, {"sealed_verdict"}) if attempt else ""
    return hashlib.sha256(f"{record.run_id}\n{attempt_json}".encode()).hexdigest()


def _compute_quorum(study: Study) -> int:
    release = study.release
    destination_needs_approval = (
        release.destination is not None and release.destination.needs_approval
    )
    return release.approvals_needed or len(release.approvers) or int(destination_needs_approval)


def _is_valid_decision(decision: Decision, study: Study, record: RunRecord) -> bool:
    bound_hashes = (decision.study_sha256, decision.evidence_sha256, decision.package_sha256)
    if bound_hashes != (
        record.study_sha256,
        compute_evidence_sha256(record),
        record.package_sha256,
    ):
        return False
    approvers = study.release.approvers
    return (
        not approvers
        or is_authorized_by(decision, approvers)
        or is_signed_by_passkey(decision, approvers, record.passkeys)
    )


def record_decision(
    run: Run,
    identity: Identity,
    prepare_package: Callable[[Run], object],
    *,
    approves: bool,
    reason: str,
    waives: Sequence[str] = (),
    attempt: int | None = None,
) -> None:
    """Record an approval or a rejection of `run` by `identity`.

    An approval must name every blocker in `waives`, and calls `prepare_package` so that it is bound
    to the package's checksum. `attempt` defaults to the reported attempt.
    """
    study, record = run.load_study(), sync_passkeys(run)
    draft = partial(
        draft_decision,
        study,
        person=_get_approver_name(study, identity),
        credential=identity.credential,
        approves=approves,
        reason=reason,
        waives=waives,
    )
    draft(record, attempt=attempt)  # Raises before the run changes.
    choose_attempt(run, attempt)
    if approves:
        prepare_package(run)
    apply_transition(run, DecisionMade(identity.sign_decision(draft(run.read_record()))))


def draft_decision(
    study: Study,
    record: RunRecord,
    *,
    person: str,
    credential: str,
    approves: bool,
    reason: str,
    waives: Sequence[str] = (),
    attempt: int | None = None,
) -> Decision:
    """The unsigned decision of `person` on `record`. Raises `StudyError` if it is not allowed."""
    if not reason.strip():
        raise StudyError("A decision needs a reason, which the dossier shows. Give --reason.")
    record = record.model_copy(update={"chosen": _resolve_attempt_number(record, attempt)})
    if approves:
        _check_waivers(get_approval_status(study, record).blockers, waives)
    elif waives:
        raise StudyError("A rejection waives nothing. Leave out --waive or --reject.")
    return Decision(
        approves=approves,
        person=person,
        credential=credential,
        reason=reason,
        waives=tuple(dict.fromkeys(waives)),
        made=datetime.now(UTC).replace(microsecond=0),
        study_sha256=record.study_sha256,
        evidence_sha256=compute_evidence_sha256(record),
        package_sha256=record.package_sha256,
    )


def record_signed_decision(
    run: Run, decision: Decision, prepare_package: Callable[[Run], object]
) -> None:
    """Record `decision`, from `draft_decision`, once its maker has signed it elsewhere.

    It is refused if it is already recorded, or no longer valid for the present state of `run`.
    """
    study, record = run.load_study(), sync_passkeys(run)
    chosen_record = record.model_copy(update={"chosen": _resolve_attempt_number(record, None)})
    if any(earlier.signature == decision.signature for earlier in record.decisions):
        raise StudyError("This decision has been recorded already.")
    if not _is_valid_decision(decision, study, chosen_record):
        raise StudyError(
            f"The decision does not fit run {run.id} as it now is, or its passkey has been "
            "revoked. Nothing was recorded: read the run again."
        )
    if decision.approves:
        if decision.package_sha256 is None:
            raise StudyError("An approval is bound to a package, so build the package first.")
        _check_waivers(get_approval_status(study, chosen_record).blockers, decision.waives)
        prepare_package(run)
    choose_attempt(run)
    apply_transition(run, DecisionMade(decision))


def choose_attempt(run: Run, attempt: int | None = None) -> None:
    """Put `attempt` of `run` forward for release; by default, the reported attempt."""
    apply_transition(run, AttemptChosen(_resolve_attempt_number(run.read_record(), attempt)))


def load_current_record(run: Run) -> RunRecord:
    """The record of `run` with its study's present passkeys, unless it is closed or released.

    A revocation therefore voids approvals until the release, and none after it.
    """
    record = run.read_record()
    if record.state in CLOSED_STATES or run.release.exists():
        return record
    passkeys = PasskeyRegistry(StudyDirectory.from_run(run)).list_passkeys()
    return record.model_copy(update={"passkeys": passkeys})


def sync_passkeys(run: Run) -> RunRecord:
    """Store and return `load_current_record` of `run`. The caller must hold the study lock."""
    record = load_current_record(run)
    if record.passkeys != run.read_record().passkeys:
        apply_transition(run, PasskeysChecked(record.passkeys))
    return record


def _get_approver_name(study: Study, identity: Identity) -> str:
    approvers = study.release.approvers
    if person := identity.find_person(approvers):
        return person.name
    if not approvers and identity.account:
        return identity.account
    subject = f"The account {identity.account!r}" if identity.account else "That key"
    approver_names = ", ".join(
        f"{p.name} (by {'key' if p.key else 'account' if p.account else 'passkey'})"
        for p in approvers
    )
    raise StudyError(
        f"{subject} is not among the study's `release.approvers`: "
        f"{approver_names or 'it lists none'}. "
        "Use an approver's own account, an approver's signing key with --key, or the review site."
    )


def _resolve_attempt_number(record: RunRecord, requested_number: int | None) -> int:
    if record.state in CLOSED_STATES or any(not decision.approves for decision in record.decisions):
        raise StudyError(f"Run {record.run_id} is settled ({record.state}), so nothing is open.")
    attempt_count, default_attempt = len(record.attempts), get_reported_attempt(record)
    if default_attempt is None:
        raise StudyError(f"Run {record.run_id} measured no candidate. Run the study again.")
    if requested_number is not None and not 1 <= requested_number <= attempt_count:
        raise StudyError(f"--attempt must be from 1 to {attempt_count} for this run.")
    if record.chosen and requested_number not in (None, record.chosen):
        raise StudyError(f"Attempt {record.chosen} has been put forward, and no other can be.")
    return requested_number or default_attempt.number


def _check_waivers(blockers: Sequence[str], waives: Sequence[str]) -> None:
    for name in waives:
        if name not in blockers:
            raise StudyError(
                f"{name!r} does not stand against this release, so it needs no waiver."
                + format_suggestion(name, blockers)
            )
    if unwaived := [name for name in blockers if name not in waives]:
        options = " ".join(f"--waive {shlex.quote(name)}" for name in unwaived)
        raise StudyError(
            f"This candidate did not clear everything; the dossier has the figures. "
            f"To approve it all the same, add: {options}"
        )

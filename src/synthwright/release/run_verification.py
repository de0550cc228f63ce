"""Offline verification of a run's package and of the decisions that are bound to it."""

from synthwright.core.errors import DataError
from synthwright.governance.approval import get_approval_status
from synthwright.governance.enrolment import REGISTRY_FILE, PasskeyRegistry
from synthwright.governance.identity import describe_credential, is_revoked
from synthwright.release.checksums import verify_package
from synthwright.schemas.record import RunRecord, RunState
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory


def verify_run(run: Run) -> tuple[str | None, list[str]]:
    """Return the checksum of any package of `run`, and a line on each of its decisions.

    Raises `DataError` if the package, the stored study or a decision has changed, or if `run` is
    released without the approvals that its study needs.
    """
    study, record = run.load_study(), run.read_record()
    if record.package_sha256 is None and not record.decisions:
        raise DataError(f"Run {run.id} has built no package ({record.state}).")
    if run.hash_study() != record.study_sha256:
        raise DataError(f"The study stored in run {run.id} has changed.")
    has_package = record.package_sha256 is not None or run.release.exists()
    if has_package and verify_package(run.package) != record.package_sha256:
        raise DataError(f"The package is not the one that run {run.id} built.")
    _check_enrolment(run, record)
    status, lines = get_approval_status(study, record), []
    for decision in record.decisions:
        line = (
            f"{decision.person} {'approved' if decision.approves else 'rejected'} it on "
            f"{decision.made:%Y-%m-%d %H:%M} UTC, {describe_credential(decision)}"
        )
        if is_revoked(decision, record.passkeys):
            line += ", which was revoked before any release"
        elif decision not in status.valid_decisions:
            raise DataError(
                f"The decision of {decision.person} does not match its signature, the study, "
                f"the measurements or the package, so the record of run {run.id} has been altered."
            )
        lines.append(f"{line}.")
    is_rejected = any(not decision.approves for decision in record.decisions)
    if (record.state is RunState.RELEASED or run.release.exists()) and (
        status.approvals_missing or status.unwaived or is_rejected
    ):
        raise DataError(f"Run {run.id} is released without the approvals that its study needs.")
    return record.package_sha256, lines


def _check_enrolment(run: Run, record: RunRecord) -> None:
    """Raise unless the study's registry holds each passkey of `record`, revoked since or not."""
    registry = PasskeyRegistry(StudyDirectory.from_run(run))
    enrolled = [passkey.model_dump(exclude={"revoked"}) for passkey in registry.list_passkeys()]
    for passkey in record.passkeys:
        if passkey.model_dump(exclude={"revoked"}) not in enrolled:
            raise DataError(
                f"Run {run.id} lists a passkey of {passkey.person} that is not in "
                f"{run.directory.parent / REGISTRY_FILE}. Restore that file if it is missing; "
                "otherwise the run's record has been altered."
            )

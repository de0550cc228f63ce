"""Step 4: build the package, check its approvals, then publish and release it."""

from pathlib import Path

from synthwright.core.errors import DataError, SynthwrightError
from synthwright.governance.approval import ApprovalStatus, get_approval_status, sync_passkeys
from synthwright.governance.state_machine import PackageBuilt, apply_transition
from synthwright.release.checksums import verify_package
from synthwright.release.edition_changes import compare_with_last_edition
from synthwright.release.package import write_release
from synthwright.release.private_package import write_private_release
from synthwright.release.publishing import publish_package
from synthwright.release.rendering import format_count
from synthwright.schemas.record import RunState
from synthwright.workspace.run import Run, spill_in_run
from synthwright.workspace.storage import remove_path

_INTEGRITY_FAILURE_HINT = "Any change voids approval, so nothing was released. Run the study again."


@spill_in_run
def finalize_release(run: Run) -> tuple[RunState, str]:
    """Release `run` if it has the approvals that it needs, and return its state and a message.

    This is the only writer of release/. It can be called again after a crash or a further approval.
    """
    study, record = run.load_study(), sync_passkeys(run)
    if rejection := next(
        (decision for decision in record.decisions if not decision.approves), None
    ):
        return RunState.REJECTED, f"{rejection.person} rejected the release; see the dossier."
    approval_status = get_approval_status(study, record)
    if approval_status.unwaived and not approval_status.approved_by:
        return RunState.THRESHOLDS_NOT_MET, _format_blocked_message(run, approval_status)
    package = ensure_verified_package(run)
    if approval_status.approvals_missing:
        return RunState.AWAITING_APPROVAL, _format_awaiting_message(run, approval_status, package)
    if approval_status.unwaived:
        return RunState.THRESHOLDS_NOT_MET, _format_blocked_message(run, approval_status)
    if record.get_attempt(record.chosen or 0).sealed_verdict is None:
        raise SynthwrightError("The candidate has not been tested against the sealed holdout.")
    message = f"The package is in {run.release}."
    # Publishing can fail, so it precedes the rename: a failure then leaves nothing released.
    if study.release.destination:
        location = publish_package(
            package, str(run.read_record().package_sha256), study.release.destination
        )
        message += f" It is published at {location}."
    if package != run.release:
        package.rename(run.release)
    return RunState.RELEASED, message


def ensure_verified_package(run: Run) -> Path:
    """The path of the package for the chosen attempt of `run`, which the first call builds.

    Raises `DataError` if the package, the stored study or the candidate has changed.
    """
    study, record = run.load_study(), run.read_record()
    if record.chosen is None:
        raise SynthwrightError("No attempt has been put forward for release.")
    if run.hash_study() != record.study_sha256:
        raise DataError(f"The study stored in run {run.id} has changed. {_INTEGRITY_FAILURE_HINT}")
    candidate = run.load_candidate(record.chosen)
    package = run.package
    if record.package_sha256 is None:
        remove_path(package)
        if study.differential_privacy:
            write_private_release(package, run, candidate)
        else:
            write_release(
                package,
                study,
                record,
                run.load_gold(),
                candidate,
                run.load_seed(),
                run.load_identifier_values(),
                compare_with_last_edition(run),
            )
        apply_transition(run, PackageBuilt(verify_package(package)))
        return package
    try:
        if verify_package(package) == record.package_sha256:
            return package
        error_message = "The package is not the one that the run built."
    except DataError as error:
        error_message = str(error)
    raise DataError(f"{error_message} {_INTEGRITY_FAILURE_HINT}")


def _format_awaiting_message(run: Run, approval_status: ApprovalStatus, package: Path) -> str:
    approvers = [person.name for person in run.load_study().release.approvers]
    pending_names = ", ".join(name for name in approvers if name not in approval_status.approved_by)
    return (
        f"Waiting for {format_count(approval_status.approvals_missing, 'approval')}"
        f"{f' from: {pending_names}' if pending_names else ' before publishing'}. "
        f"Read the dossier and the package in {package}, then: "
        f"synthwright approve {run.directory} --reason TEXT"
    )


def _format_blocked_message(run: Run, approval_status: ApprovalStatus) -> str:
    return (
        f"Not released, because of: {', '.join(approval_status.unwaived)}. The board can "
        f"overrule this with: synthwright approve {run.directory} --waive NAME --reason TEXT"
    )

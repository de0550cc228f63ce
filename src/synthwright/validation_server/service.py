"""Reviews and answers requests. Results are written to files and never returned to the caller."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from synthwright.core.column import MIN_UNITS, Role
from synthwright.core.errors import AwaitingApproval, StudyError, ThresholdsNotMet
from synthwright.core.spill import use_spill_directory
from synthwright.core.table import Table
from synthwright.governance.identity import Identity, is_authorized_by
from synthwright.privacy.accountant import Accountant
from synthwright.release.rendering import render_template
from synthwright.schemas.validation_server import Answer, Finding, Ruling
from synthwright.validation_server.charge_evidence import check_charges
from synthwright.validation_server.queries import prepare_queries
from synthwright.validation_server.submission import Submission
from synthwright.workspace.storage import create_private_directory, write_private_file


def record_ruling(submission: Submission, identity: Identity, *, grants: bool, reason: str) -> None:
    """Store the signed ruling of `identity`, who must be staff and not the request's author."""
    reviewer = identity.find_person(submission.config.staff)
    if reviewer is None or reviewer == submission.person:
        raise StudyError(
            "A request is reviewed by someone under `validation.staff` other than its author. "
            "Use their account, or give their signing key with --key."
        )
    if not reason.strip():
        raise StudyError("A ruling needs a reason. Give --reason.")
    ruling = Ruling(
        request=submission.id,
        grants=grants,
        person=reviewer.name,
        credential=identity.credential,
        reason=reason,
        made=datetime.now(UTC).replace(microsecond=0),
    )
    _store_document(submission, "rulings", identity.sign_decision(ruling).model_dump_json(indent=1))


def answer_submission(submission: Submission) -> str:
    """Write the answer to `submission`, and return a message with its path but no results."""
    with use_spill_directory(submission.run.confidential):
        return _write_answer(submission)


def _write_answer(submission: Submission) -> str:
    record, person, config = submission.run.read_record(), submission.person, submission.config
    gold, candidate = (
        submission.run.load_gold().combined,
        submission.run.load_candidate(record.chosen or 0),
    )
    # Synthetic household ids exist only in the release, so no request may use them.
    implicates = [table.select(gold.names) for table in candidate.implicates]
    # An invalid request raises here, based on public data only and before any charge.
    queries = prepare_queries(submission.request, implicates, config.largest_weight)
    accountant = Accountant(submission.run.directory.parent)
    if not submission.is_exact:  # A stored `epsilon` then proves that the database existed.
        check_charges(submission, accountant)
    request_json = submission.request.model_dump_json(
        indent=1, exclude_none=True, exclude={"epsilon"} if submission.is_exact else None
    )
    _store_document(submission, "requests", request_json)
    _require_review(submission)

    def serialize_answer(findings: list[Finding], epsilon: float | None) -> str:
        return Answer(
            request=submission.id,
            package_sha256=str(record.package_sha256),
            epsilon=epsilon,
            findings=tuple(findings),
        ).model_dump_json(indent=1)

    if submission.is_exact:
        path = _deliver_answer(
            submission,
            serialize_answer([query.compute_exact_finding(gold) for query in queries], None),
        )
        return f"The exact figures, for cleared staff only, are in {path}."
    _require_bounded_sensitivity(submission, gold)
    epsilon = float(submission.request.epsilon or 0)
    limits = config.budget, submission.total_epsilon
    accountant.charge_request(submission.id, person.name, person.credential, epsilon, *limits)
    accountant.write_receipts(submission.run.directory)
    query_epsilon = epsilon / len(queries)
    findings = [
        query.compute_noisy_finding(gold, query_epsilon, config.rows_per_unit or 1)
        for query in queries
    ]
    path = _deliver_answer(
        submission, accountant.store_answer(submission.id, serialize_answer(findings, epsilon))
    )
    remaining_epsilon = accountant.get_remaining_epsilon(person.name, person.credential, *limits)
    return f"The noisy figures are in {path}. {person.name} has epsilon {remaining_epsilon:g} left."


def _require_bounded_sensitivity(submission: Submission, gold: Table) -> None:
    """Raise if the noise cannot bound one unit's influence on the request.

    A refusal is uncharged and has no noise, so it must not depend on the rows that are selected.
    """
    study, record, config = (
        submission.run.load_study(),
        submission.run.read_record(),
        submission.config,
    )
    if config.rows_per_unit is None and (study.unit is not None or _has_multirow_units(gold)):
        raise StudyError(
            "A unit can have several rows here, and noise must hide them all. "
            "Set `validation.rows_per_unit` to the most that should count."
        )
    requested_columns = {
        name for analysis in submission.request.analyses for name in analysis.columns
    }
    if design_columns := sorted(
        requested_columns & {study.survey.strata or "", study.survey.sampling_units or ""}
    ):
        raise StudyError(
            f"{design_columns[0]} is numbered anew from the whole file, so one unit can change it "
            "in every row, and noise cannot hide that. Leave it out of the request."
        )
    planned_row_count = record.get_attempt(record.chosen or 0).revision.plan.rows
    is_rescaled = study.survey.self_weighting or study.survey.population or planned_row_count
    if config.largest_weight is None and gold.get_names_with_role(Role.WEIGHT) and is_rescaled:
        raise StudyError(
            "The release's weights are rescaled, so they are no bound on the real ones. "
            "Set `validation.largest_weight` to a round figure that may be made public."
        )


def _has_multirow_units(gold: Table) -> bool:
    """Whether at least `MIN_UNITS` units have several rows, however Step 1 identified the units.

    With fewer, a refusal would disclose a fact about a few people. One row of each then counts.
    """
    if gold.units is None:
        return False
    row_counts = np.unique(gold.units, return_counts=True)[1]
    return bool(np.count_nonzero(row_counts > 1) >= MIN_UNITS)


def _require_review(submission: Submission) -> None:
    path = submission.validation_directory / "rulings" / f"{submission.id}.json"
    ruling = Ruling.model_validate_json(path.read_bytes()) if path.exists() else None
    if (
        ruling
        and ruling.request == submission.id
        and is_authorized_by(ruling, submission.config.staff)
    ):
        if not ruling.grants:
            raise ThresholdsNotMet(f"{ruling.person} refused the request; the reason is in {path}.")
    elif submission.config.answered == "after-review":
        raise AwaitingApproval(
            f"Request {submission.id} of {submission.person.name} waits for review. Someone under "
            "`validation.staff` repeats this command with --grant or --refuse, and --reason."
        )


def _store_document(submission: Submission, directory_name: str, text: str) -> None:
    directory = create_private_directory(
        create_private_directory(submission.validation_directory) / directory_name
    )
    write_private_file(directory / f"{submission.id}.json", text)


def _deliver_answer(submission: Submission, answer_json: str) -> Path:
    path = submission.answer_file
    page = path.with_suffix(".md")
    create_private_directory(path.parent)
    write_private_file(path, answer_json)
    write_private_file(
        page, render_template("answer.md.j2", answer=Answer.model_validate_json(answer_json))
    )
    if submission.audience == "public":
        for target, mode in ((path, 0o644), (page, 0o644), (path.parent, 0o755)):
            target.chmod(mode)
    return page

"""Checks the accountant's charges against the requests and answers that a study has stored."""

from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError
from pydantic_core import from_json

from synthwright.privacy.accountant import Accountant
from synthwright.schemas.validation_server import Answer
from synthwright.validation_server.submission import Submission
from synthwright.workspace.storage import create_private_directory
from synthwright.workspace.study_directory import StudyDirectory


def check_charges(submission: Submission, accountant: Accountant) -> None:
    """Raise `DataError` if `accountant` lacks a charge that was made. Else its file now exists."""
    create_private_directory(submission.validation_directory)
    accountant.check_charges(
        list(_list_noisy_answers(submission)), must_exist=_has_answerable_request(submission)
    )
    accountant.create_database()


def _list_noisy_answers(submission: Submission) -> Iterator[str]:
    """The ids of delivered answers that cost budget. Older workspaces have no receipts."""
    study_directory = StudyDirectory.from_run(submission.run)
    releases = filter(lambda run: run.directory.exists(), study_directory.list_releases())
    package_hashes = {run.read_record().package_sha256 for run in releases}
    paths = list(study_directory.path.glob("*/confidential/validation/[!.]*.json"))
    for output_directory in filter(
        None, (submission.config.folder, submission.validation_directory / "answers")
    ):
        paths += [
            *output_directory.glob("users/*/[!.]*.json"),
            *output_directory.glob("public/[!.]*.json"),
        ]
    for path in paths:
        with suppress(ValidationError, OSError):  # The outbox may hold other files too.
            answer = Answer.model_validate_json(path.read_bytes())
            if answer.epsilon is not None and answer.package_sha256 in package_hashes:
                yield answer.request


def _has_answerable_request(submission: Submission) -> bool:
    """Whether a stored noisy request was past review, even if its answer has been moved."""
    return any(
        "epsilon" in from_json(path.read_bytes())
        for path in submission.validation_directory.glob("requests/[!.]*.json")
        if submission.config.answered == "automatically"
        or (submission.validation_directory / "rulings" / path.name).exists()
    )

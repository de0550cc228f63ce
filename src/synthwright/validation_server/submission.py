"""A validation request, bound to its author and to the release that it refers to."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from synthwright.core.errors import StudyError
from synthwright.governance.identity import find_signer, get_account_name
from synthwright.schemas.hashing import REQUEST_FIELDS, dump_stable_json
from synthwright.schemas.loading import decode_text, load_study, parse_document
from synthwright.schemas.record import RunState
from synthwright.schemas.release import Person
from synthwright.schemas.validation_request import ValidationRequest
from synthwright.schemas.validation_server import Validation
from synthwright.workspace.paths import find_run_directory, resolve_workspace
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

MAX_REQUEST_BYTES = 64 * 1024


@dataclass(frozen=True, repr=False)
class Submission:
    id: str  # A hash of the author, the request and the release.
    request: ValidationRequest
    person: Person
    config: Validation
    run: Run
    total_epsilon: float | None = None  # The limit on measurements and answers together.

    @property
    def is_exact(self) -> bool:
        return self.person in self.config.staff

    @property
    def validation_directory(self) -> Path:
        """The study's directory of requests, rulings and the budget database."""
        return self.run.directory.parent / "validation"

    @property
    def audience(self) -> str:
        return "staff" if self.is_exact else self.config.results

    @property
    def answer_file(self) -> Path:
        output_directory = self.config.folder or self.validation_directory / "answers"
        directories = {
            "staff": self.run.confidential / "validation",
            "requester": output_directory / "users" / self.person.name,
            "public": output_directory / "public",
        }
        return directories[self.audience] / f"{self.id}.json"

    def is_visible_to(self, account: str | None) -> bool:
        """Whether `account` may see the answer on a terminal.

        A terminal may be logged, so a staff-only answer is never visible.
        """
        is_requester = self.audience == "requester" and account == self.person.account
        return is_requester or self.audience == "public"


def load_submission(
    study_file: Path, request_file: Path, run: str | None = None, workspace: Path | None = None
) -> Submission:
    """Parse and authenticate `request_file`, for the release `run` or else the latest one.

    The settings come from the current `study_file`, so that a new user needs no new release.
    """
    study = load_study(study_file)
    config = study.validation
    if not config.users and not config.staff:
        raise StudyError(
            "This study offers no validation. List who may ask under `validation.users` "
            "(noisy figures) or `validation.staff` (exact ones)."
        )
    content, status = _read_request_file(request_file)
    request = parse_document(
        decode_text(content, request_file.name), ValidationRequest, request_file.name
    )
    person = _authenticate_author(request_file, content, status, [*config.users, *config.staff])
    if person in config.users and request.epsilon is None:
        raise StudyError("The request needs `epsilon`: how much of your privacy budget to spend.")
    root = resolve_workspace(workspace, study_file)
    released_run = _find_released_run(StudyDirectory(root / study.name), run, root)
    request_context = [
        person.credential,
        person in config.staff,
        released_run.read_record().package_sha256,
    ]
    digest = hashlib.sha256(
        f"{request_context}\n{dump_stable_json(request, REQUEST_FIELDS)}".encode()
    )
    release_privacy = released_run.load_study().differential_privacy
    if release_privacy and config.rows_per_unit is None:
        config = config.model_copy(update={"rows_per_unit": release_privacy.rows_per_unit})
    privacy = study.differential_privacy or release_privacy
    total_epsilon = privacy.total_epsilon if privacy else None
    return Submission(digest.hexdigest()[:32], request, person, config, released_run, total_epsilon)


def _read_request_file(path: Path) -> tuple[bytes, os.stat_result]:
    try:
        with path.open("rb") as file:
            content, status = file.read(MAX_REQUEST_BYTES + 1), os.fstat(file.fileno())
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_REQUEST_BYTES:
        raise StudyError(f"{path.name} is over {MAX_REQUEST_BYTES // 1024} KB. Split the request.")
    return content, status


def _authenticate_author(
    path: Path, content: bytes, status: os.stat_result, people: list[Person]
) -> Person:
    """Return the signer of the file, or else its owner. A caller cannot assert an identity."""
    signing_command = f"`ssh-keygen -Y sign -f KEY -n synthwright {path.name}`"
    signature = path.with_name(f"{path.name}.sig")
    if signature.exists():
        if signer := find_signer(
            content, _read_request_file(signature)[0].decode(errors="replace"), people
        ):
            return signer
        raise StudyError(
            f"{signature.name} is not a signature of {path.name}, as it now stands, by a key under "
            f"`validation.users` or `validation.staff`. Sign it again with {signing_command}."
        )
    if status.st_mode & stat.S_IWOTH:  # As every file appears to be on Windows.
        raise StudyError(
            f"Anyone can change {path.name}, so its owner does not show who asks. "
            f"Take that permission away, or sign it with {signing_command}."
        )
    owner = get_account_name(status.st_uid)
    if person := next((person for person in people if person.account == owner), None):
        return person
    raise StudyError(
        f"{path.name} belongs to the account {owner!r}, which is not under `validation.users` or "
        f"`validation.staff`. Have it listed, or sign with a listed key: {signing_command}."
    )


def _find_released_run(study_directory: StudyDirectory, run: str | None, workspace: Path) -> Run:
    runs = [Run(find_run_directory(run, workspace))] if run else study_directory.list_releases()
    if not runs or runs[-1].read_record().state is not RunState.RELEASED:
        raise StudyError(f"{f'Run {run}' if run else 'The study'} has no release to validate.")
    if runs[-1].directory.parent != study_directory.path:
        raise StudyError(f"Run {run} is not among this study's runs in {workspace}.")
    return runs[-1]

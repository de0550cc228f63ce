"""Authorization: the studies, runs and files that a signed-in approver may read.

It is decided at each request, so revoking a passkey or removing an approver ends access at once.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request

from synthwright.core.errors import StudyError
from synthwright.governance.enrolment import PasskeyRegistry
from synthwright.governance.identity import may_sign_with
from synthwright.review_site.site import ReviewSite
from synthwright.schemas.loading import load_study
from synthwright.schemas.passkeys import Passkey
from synthwright.schemas.record import RunState
from synthwright.schemas.study import Study
from synthwright.workspace.formats import STUDY_FILE
from synthwright.workspace.ledger import LedgerEntry
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

NOT_FOUND_MESSAGE = "There is no such page, or it belongs to a study that you do not review."


@dataclass(frozen=True)
class ServedStudy:
    study: Study  # As its file is now.
    directory: StudyDirectory

    @property
    def registry(self) -> PasskeyRegistry:
        return PasskeyRegistry(self.directory)

    def list_active_passkeys(self) -> list[Passkey]:
        return self.registry.list_active_passkeys(self.study.release.approvers)


@dataclass(frozen=True)
class Membership:
    """The signed-in approver's membership of one study's board."""

    served: ServedStudy
    passkey: Passkey

    def iterate_runs(self) -> Iterator[tuple[Run, LedgerEntry]]:
        """The runs whose stored study also names this approver, newest first."""
        for entry in reversed(self.served.directory.ledger.list_entries()):
            if self._may_read(run := self.served.directory.get_run(entry.run_id)):
                yield run, entry

    def find_run(self, run_id: str) -> Run | None:
        """The run `run_id`, if `iterate_runs` yields it."""
        run_ids = {entry.run_id for entry in self.served.directory.ledger.list_entries()}
        run = self.served.directory.get_run(run_id)
        return run if run_id in run_ids and self._may_read(run) else None

    def may_sign(self, run: Run) -> bool:
        """Whether the study that `run` stored accepts this passkey's signature."""
        return any(may_sign_with(a, self.passkey) for a in run.load_study().release.approvers)

    def _may_read(self, run: Run) -> bool:
        return (run.directory / STUDY_FILE).exists() and any(
            approver.name == self.passkey.person for approver in run.load_study().release.approvers
        )


def load_served_studies(site: ReviewSite) -> Iterator[ServedStudy]:
    """Read each study file of `site` again. One that is invalid or renamed admits nobody."""
    for deployed in site.studies:
        try:
            study = load_study(deployed.path)
        except StudyError as error:
            logging.getLogger(__package__).warning("The review site omits a study. %s", error)
            continue
        if study.name == deployed.study.name:
            yield ServedStudy(study, StudyDirectory(deployed.workspace / study.name))


def require_memberships(site: ReviewSite, request: Request) -> list[Membership]:
    """The memberships of the session of `request`. Raises status 401 if there is none."""
    fingerprint = site.sessions.get_value(request.cookies.get(site.cookie_name, ""))
    memberships = [
        Membership(served, passkey)
        for served in (load_served_studies(site) if fingerprint else ())
        for passkey in served.list_active_passkeys()
        if passkey.fingerprint == fingerprint
    ]
    if not memberships:
        raise HTTPException(HTTPStatus.UNAUTHORIZED, "You are not signed in. Reload the page.")
    return memberships


def require_run(site: ReviewSite, request: Request) -> tuple[Membership, Run]:
    """The run in the path of `request`. Another study's run is reported as one that is absent."""
    for membership in require_memberships(site, request):
        if membership.served.study.name == request.path_params["study"] and (
            run := membership.find_run(request.path_params["run"])
        ):
            return membership, run
    raise HTTPException(HTTPStatus.NOT_FOUND, NOT_FOUND_MESSAGE)


def is_open_to_decision(entry: LedgerEntry) -> bool:
    """Whether the site takes decisions on the run of `entry`. A withdrawn run is `CRASHED`."""
    is_pending = entry.state in (RunState.AWAITING_APPROVAL, RunState.THRESHOLDS_NOT_MET)
    return is_pending and entry.attempts > 0 and not entry.cleared


def list_served_files(run: Run, directory: Path) -> dict[str, Path]:
    """The regular files in `directory` of `run`, by name, unless a symbolic link leads to them.

    A request's file name is only ever a key of this mapping, and never part of a path.
    """
    study_path = run.directory.parent
    resolved_directory = study_path.resolve() / directory.relative_to(study_path)
    return {
        path.name: path
        for path in sorted(resolved_directory.glob("[!.]*"))
        if path.resolve() == path and path.is_file()
    }

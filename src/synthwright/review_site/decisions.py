"""Handlers that build a package for review, and that sign and record a decision."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from pydantic import BaseModel, Field, StrictBool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from synthwright.core.errors import StudyError, SynthwrightError
from synthwright.governance.approval import (
    choose_attempt,
    draft_decision,
    load_current_record,
    record_signed_decision,
)
from synthwright.governance.identity import build_signed_payload
from synthwright.governance.run_history import find_release_holds
from synthwright.governance.state_machine import HoldsChecked, apply_transition
from synthwright.governance.webauthn import compute_challenge, encode_assertion
from synthwright.release.finalization import ensure_verified_package
from synthwright.review_site.access import Membership, is_open_to_decision, require_run
from synthwright.review_site.authentication import CeremonyResponse, take_ceremony
from synthwright.review_site.site import ReviewSite
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

MAX_REASON_LENGTH = 4000
_LOCK_TIMEOUT_SECONDS = 30


class _DecisionRequest(BaseModel):
    approves: StrictBool
    reason: str = Field(max_length=MAX_REASON_LENGTH)
    waives: list[str] = Field(default_factory=list)
    # As the approver's page showed them.
    evidence_sha256: str
    package_sha256: str | None


def build_package(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Put a failed run's closest attempt forward, and prepare its package and holds for review."""
    _, run = _require_signer(site, request)
    with _lock_study(run):
        choose_attempt(run)
        apply_transition(run, HoldsChecked(find_release_holds(run)))
        ensure_verified_package(run)
    return JSONResponse({})


def begin_decision(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Draft the decision, and issue the hash of its signed payload as the challenge."""
    membership, run = _require_signer(site, request)
    form, passkey = _DecisionRequest.model_validate_json(body), membership.passkey
    decision = draft_decision(
        run.load_study(),
        load_current_record(run),
        person=passkey.person,
        credential=passkey.credential,
        approves=form.approves,
        reason=form.reason,
        waives=form.waives,
    )
    shown_hashes = form.evidence_sha256, form.package_sha256
    if shown_hashes != (decision.evidence_sha256, decision.package_sha256):
        raise StudyError("The run has changed since you opened this page. Reload it.")
    challenge = compute_challenge(build_signed_payload(decision))
    options = site.relying_party.build_assertion_options(challenge, [passkey])
    return JSONResponse({"ceremony": site.drafts.add_value(decision), "get": options})


def complete_decision(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Record the drafted decision with its assertion, and start the release."""
    membership, run = _require_signer(site, request)
    response = CeremonyResponse.model_validate_json(body)
    draft = take_ceremony(site.drafts, response)
    challenge = compute_challenge(build_signed_payload(draft))
    site.relying_party.verify_assertion(challenge, response.credential, membership.passkey)
    decision = draft.model_copy(update={"signature": encode_assertion(response.credential)})
    with _lock_study(run):
        record_signed_decision(run, decision, ensure_verified_package)
    # The decision stands whatever follows. If the run cannot act on it, its page offers a retry.
    with suppress(SynthwrightError):
        site.on_decision(run)
    return JSONResponse({})


def apply_decisions(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Act on the recorded decisions. This retries a release that failed."""
    _, run = _require_signer(site, request)
    if not run.read_record().decisions:
        raise StudyError("Nobody has decided on this run yet.")
    site.on_decision(run)
    return JSONResponse({})


def _require_signer(site: ReviewSite, request: Request) -> tuple[Membership, Run]:
    membership, run = require_run(site, request)
    if not membership.may_sign(run):
        message = "The study, as this run stored it, does not accept your passkey."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
    _check_open(run)
    return membership, run


def _check_open(run: Run) -> None:
    if not is_open_to_decision(run.ledger.get_entry(run.id)):
        raise StudyError("This run is no longer open to a decision. Reload the page.")


@contextmanager
def _lock_study(run: Run) -> Iterator[None]:
    """Hold the study lock of the open `run`, or raise status 409 after `_LOCK_TIMEOUT_SECONDS`."""
    study_directory = StudyDirectory.from_run(run)
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS

    def wait_until_unlocked() -> None:
        while study_directory.is_locked():
            if time.monotonic() > deadline:
                raise HTTPException(
                    HTTPStatus.CONFLICT,
                    "Another run of this study is in progress, and nothing was recorded. "
                    "Try again when it has ended.",
                )
            time.sleep(0.2)

    with study_directory.acquire_lock(wait_until_unlocked):
        _check_open(run)
        yield

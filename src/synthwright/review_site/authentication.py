"""Handlers that enrol a passkey, and that sign in and out with one."""

import secrets
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from synthwright.governance.enrolment import INVALID_LINK_MESSAGE
from synthwright.governance.webauthn import InvalidCredential
from synthwright.review_site.access import ServedStudy, load_served_studies
from synthwright.review_site.site import ExpiringStore, ReviewSite
from synthwright.schemas.passkeys import Invitation, Passkey


class CeremonyResponse(BaseModel):
    ceremony: str  # The key under which the site stored the challenge.
    credential: dict[str, Any]


class _EnrolmentRequest(BaseModel):
    token: str
    uses_existing_passkey: bool = False


class _EnrolmentResponse(_EnrolmentRequest, CeremonyResponse):
    pass


def take_ceremony[Value](store: ExpiringStore[Value], response: CeremonyResponse) -> Value:
    """Remove and return what `store` holds for `response`, so that it is answered only once."""
    if (value := store.get_value(response.ceremony, remove=True)) is None:
        message = "This request has expired or has been answered already. Try again."
        raise HTTPException(HTTPStatus.FORBIDDEN, message)
    return value


def begin_sign_in(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Issue a challenge that names no credential, and so discloses no approver."""
    challenge = secrets.token_bytes(32)
    options = site.relying_party.build_assertion_options(challenge, ())
    return JSONResponse({"ceremony": site.challenges.add_value(challenge), "get": options})


def complete_sign_in(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Start a session for the passkey that answered the challenge."""
    passkey = _authenticate_passkey(site, CeremonyResponse.model_validate_json(body))
    response = JSONResponse({})
    session = site.sessions.add_value(passkey.fingerprint)
    response.set_cookie(site.cookie_name, session, secure=site.uses_tls, httponly=True)
    return response


def sign_out(site: ReviewSite, request: Request, body: bytes) -> Response:
    """End the session of `request`."""
    site.sessions.get_value(request.cookies.get(site.cookie_name, ""), remove=True)
    return JSONResponse({})


def describe_invitation(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Name the approver and the study of an enrolment link, without using it up."""
    served, invitation = _require_invitation(site, _EnrolmentRequest.model_validate_json(body))
    title = served.study.release.title or served.study.name
    return JSONResponse({"person": invitation.person, "study": title})


def begin_enrolment(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Issue the challenge for a new passkey, or for one that another study has enrolled."""
    enrolment = _EnrolmentRequest.model_validate_json(body)
    served, invitation = _require_invitation(site, enrolment)
    if enrolment.uses_existing_passkey:
        return begin_sign_in(site, request, body)
    challenge = secrets.token_bytes(32)
    # An authenticator that holds another approver's passkey refuses to create this one.
    options = site.relying_party.build_registration_options(
        challenge, f"{invitation.person} ({served.study.name})", served.list_active_passkeys()
    )
    return JSONResponse({"ceremony": site.challenges.add_value(challenge), "create": options})


def complete_enrolment(site: ReviewSite, request: Request, body: bytes) -> Response:
    """Store the passkey. No session starts: a registration does not prove possession of its key."""
    enrolment = _EnrolmentResponse.model_validate_json(body)
    served, _ = _require_invitation(site, enrolment)
    if enrolment.uses_existing_passkey:
        credential_data = _authenticate_passkey(site, enrolment).credential_data
    else:
        challenge = take_ceremony(site.challenges, enrolment)
        credential_data = site.relying_party.verify_registration(challenge, enrolment.credential)
    passkey = served.registry.enrol_passkey(
        enrolment.token, served.study.release.approvers, credential_data, site.relying_party.host
    )
    return JSONResponse({"fingerprint": passkey.fingerprint})


def _authenticate_passkey(site: ReviewSite, response: CeremonyResponse) -> Passkey:
    challenge = take_ceremony(site.challenges, response)
    for served in load_served_studies(site):
        # One at a time: an enrolment chooses its credential id, which could shadow another's.
        for passkey in served.list_active_passkeys():
            with suppress(InvalidCredential):
                site.relying_party.verify_assertion(challenge, response.credential, passkey)
                return passkey
    raise HTTPException(
        HTTPStatus.UNAUTHORIZED,
        "This passkey is not enrolled here, or has been revoked. Ask the data steward for a link.",
    )


def _require_invitation(
    site: ReviewSite, enrolment: _EnrolmentRequest
) -> tuple[ServedStudy, Invitation]:
    for served in load_served_studies(site):
        if invitation := served.registry.find_invitation(enrolment.token):
            return served, invitation
    raise HTTPException(HTTPStatus.FORBIDDEN, INVALID_LINK_MESSAGE)

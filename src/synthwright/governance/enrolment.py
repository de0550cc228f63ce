"""A study's passkey registry: invitations, enrolment and revocation. No entry is ever deleted."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from pydantic import Field

from synthwright.core.errors import StudyError, format_suggestion
from synthwright.governance.identity import get_current_account, may_sign_with
from synthwright.governance.webauthn import compute_fingerprint
from synthwright.schemas.base import StrictModel
from synthwright.schemas.passkeys import Invitation, Passkey, StewardAction
from synthwright.schemas.record import FORMAT_VERSION
from synthwright.schemas.release import Approver
from synthwright.workspace.formats import read_document
from synthwright.workspace.locks import acquire_lock
from synthwright.workspace.storage import create_private_directory, write_private_file
from synthwright.workspace.study_directory import StudyDirectory

REGISTRY_FILE = "passkeys.json"
INVALID_LINK_MESSAGE = (
    "This enrolment link has been used, has expired or was withdrawn. If you did not use it "
    "yourself, tell the data steward, who can also make a new one."
)


class _RegistryDocument(StrictModel):
    format_version: int = FORMAT_VERSION
    invitations: list[Invitation] = Field(default_factory=list)
    passkeys: list[Passkey] = Field(default_factory=list)


class PasskeyRegistry:
    """The file `REGISTRY_FILE` of a study's directory. Each approver has one active passkey."""

    def __init__(self, study_directory: StudyDirectory) -> None:
        self._path = study_directory.path / REGISTRY_FILE

    def list_passkeys(self) -> tuple[Passkey, ...]:
        """List every passkey that was ever enrolled, oldest first."""
        return tuple(self._read().passkeys)

    def list_active_passkeys(self, approvers: Sequence[Approver]) -> list[Passkey]:
        """List the passkeys with which one of `approvers` may sign."""
        return [
            passkey
            for passkey in self.list_passkeys()
            if any(may_sign_with(approver, passkey) for approver in approvers)
        ]

    def list_open_invitations(self) -> list[Invitation]:
        """List the invitations that can still be used."""
        return list(filter(_is_open, self._read().invitations))

    def find_invitation(self, token: str) -> Invitation | None:
        """The open invitation whose link holds `token`, if any."""
        digest = _hash_token(token)
        return next((i for i in self.list_open_invitations() if i.token_sha256 == digest), None)

    def issue_invitation(
        self, approver: Approver, lifetime: timedelta, reason: str = "", *, replaces: bool = False
    ) -> str:
        """Return the token of a new invitation for `approver`, and revoke their earlier ones.

        If they have a passkey, `replaces` must be true, and it is revoked at once.
        """
        _check_may_enrol(approver)
        token, action = secrets.token_urlsafe(32), _create_action(reason)
        with self._update() as document:
            if any(p.person == approver.name and not p.revoked for p in document.passkeys):
                if not replaces:
                    raise StudyError(
                        f"{approver.name} has a passkey already. To revoke it and make a new "
                        "link, give --replace and --reason."
                    )
                _check_revocation_reason(reason)
            _revoke_entries(document, approver.name, action)
            document.invitations.append(
                Invitation(
                    person=approver.name,
                    token_sha256=_hash_token(token),
                    issued=action,
                    expires=action.time + lifetime,
                )
            )
        return token

    def revoke_credentials(self, name: str, reason: str) -> None:
        """Revoke the passkey and the open invitation of `name`, who may have left the study."""
        _check_revocation_reason(reason)
        with self._update() as document:
            if not _revoke_entries(document, name, _create_action(reason)):
                raise StudyError(
                    f"{name!r} has no passkey and no open link in this study."
                    + format_suggestion(name, (passkey.person for passkey in document.passkeys))
                )

    def enrol_passkey(
        self, token: str, approvers: Sequence[Approver], credential_data: str, relying_party: str
    ) -> Passkey:
        """Store the verified `credential_data`, and use up the invitation of `token`."""
        fingerprint = compute_fingerprint(credential_data)
        with self._update() as document:
            if (invitation := self.find_invitation(token)) is None:
                raise StudyError(INVALID_LINK_MESSAGE)
            _check_may_enrol(get_approver(approvers, invitation.person))
            if any(passkey.fingerprint == fingerprint for passkey in document.passkeys):
                raise StudyError(
                    "This passkey has been enrolled for this study before, by another approver "
                    "or until it was revoked. Create a new passkey."
                )
            passkey = Passkey(
                person=invitation.person,
                fingerprint=fingerprint,
                credential_data=credential_data,
                relying_party=relying_party,
                invited=invitation.issued,
                enrolled=_get_current_time(),
            )
            document.passkeys.append(passkey)
            index = document.invitations.index(invitation)
            document.invitations[index] = invitation.model_copy(update={"used": passkey.enrolled})
        return passkey

    def _read(self) -> _RegistryDocument:
        if not self._path.exists():
            return _RegistryDocument()
        return read_document(self._path, _RegistryDocument)

    @contextmanager
    def _update(self) -> Iterator[_RegistryDocument]:
        # Not the study lock, which a run holds for as long as it takes.
        create_private_directory(self._path.parent.parent)
        create_private_directory(self._path.parent)
        with acquire_lock(self._path.with_suffix(".lock")):
            document = self._read()
            yield document
            write_private_file(self._path, document.model_dump_json(indent=1))


def get_approver(approvers: Sequence[Approver], name: str) -> Approver:
    """The member of `approvers` called `name`. Raises `StudyError` if there is none."""
    approvers_by_name = {approver.name: approver for approver in approvers}
    if name not in approvers_by_name:
        raise StudyError(
            f"{name!r} is not among the study's `release.approvers`: "
            f"{', '.join(approvers_by_name) or 'it lists none'}."
            + format_suggestion(name, approvers_by_name)
        )
    return approvers_by_name[name]


def _check_may_enrol(approver: Approver) -> None:
    if isinstance(approver.passkey, str):
        raise StudyError(
            f"The study pins the passkey of {approver.name}. To enrol another, first set their "
            "`passkey` to true in the study file."
        )
    if not approver.may_use_passkey:
        raise StudyError(
            f"The study lets {approver.name} sign only by {'key' if approver.key else 'account'}. "
            "To allow a passkey in later runs, add `passkey: true` to their entry."
        )


def _check_revocation_reason(reason: str) -> None:
    if not reason.strip():
        raise StudyError(
            "Revoking a passkey needs a reason, which the dossier shows. Give --reason."
        )


def _revoke_entries(document: _RegistryDocument, name: str, action: StewardAction) -> bool:
    """Revoke the active passkey and open invitation of `name`. Return whether there was any."""
    has_revoked = False
    for index, passkey in enumerate(document.passkeys):
        if passkey.person == name and not passkey.revoked:
            document.passkeys[index] = passkey.model_copy(update={"revoked": action})
            has_revoked = True
    for index, invitation in enumerate(document.invitations):
        if invitation.person == name and _is_open(invitation):
            document.invitations[index] = invitation.model_copy(update={"revoked": action})
            has_revoked = True
    return has_revoked


def _is_open(invitation: Invitation) -> bool:
    return not (invitation.used or invitation.revoked) and _get_current_time() < invitation.expires


def _create_action(reason: str) -> StewardAction:
    return StewardAction(account=get_current_account(), time=_get_current_time(), reason=reason)


def _get_current_time() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()

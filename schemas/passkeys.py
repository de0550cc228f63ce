"""The stored passkeys of a study's approvers, and the invitations through which they enrolled."""

from datetime import datetime

from synthwright.schemas.base import StrictModel


class StewardAction(StrictModel):
    """Who issued an invitation or revoked a credential, when and why."""

    account: str
    time: datetime
    reason: str = ""


class Invitation(StrictModel):
    """A one-time enrolment link."""

    person: str
    token_sha256: str
    issued: StewardAction
    expires: datetime
    used: datetime | None = None
    revoked: StewardAction | None = None


class Passkey(StrictModel):
    """The public half of a WebAuthn credential."""

    person: str
    fingerprint: str
    """`SHA256:` and the digest of the public key, as a study pins it."""
    credential_data: str
    """WebAuthn's attested credential data, which hold the id and the public key, in base64url."""
    relying_party: str
    """The host name for which the credential signs."""
    invited: StewardAction
    enrolled: datetime
    revoked: StewardAction | None = None

    @property
    def credential(self) -> str:
        """The value of `Decision.credential` in a decision that this passkey signs."""
        return f"passkey {self.fingerprint}"

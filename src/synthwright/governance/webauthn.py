"""WebAuthn registration and assertion, with user verification and without attestation."""

import hashlib
import json
import secrets
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

lazy from fido2 import cbor, webauthn
lazy from fido2.server import Fido2Server, reject_cross_origin
lazy from fido2.utils import websafe_decode, websafe_encode

from synthwright.core.errors import StudyError
from synthwright.schemas.passkeys import Passkey

CEREMONY_TIMEOUT_SECONDS = 300

type JsonObject = Mapping[str, Any]


class InvalidCredential(StudyError):
    """A WebAuthn response is malformed, or does not answer its challenge."""


@dataclass(frozen=True)
class RelyingParty:
    """The site for which a passkey signs."""

    host: str
    origin: str | None = None  # None accepts any secure origin of `host`, for a stored assertion.

    def build_registration_options(
        self, challenge: bytes, user_name: str, excluded: Sequence[Passkey]
    ) -> JsonObject:
        """The JSON options of `credentials.create`, which a holder of `excluded` refuses."""
        options, _ = self._create_server().register_begin(
            webauthn.PublicKeyCredentialUserEntity(
                id=secrets.token_bytes(16), name=user_name, display_name=user_name
            ),
            credentials=[_decode_credential(passkey) for passkey in excluded],
            resident_key_requirement=webauthn.ResidentKeyRequirement.REQUIRED,
            user_verification=webauthn.UserVerificationRequirement.REQUIRED,
            challenge=challenge,
        )
        return dict(options.public_key)

    def verify_registration(self, challenge: bytes, response: JsonObject) -> str:
        """The `Passkey.credential_data` that `response` registers in answer to `challenge`."""
        with _convert_errors():
            data = self._create_server().register_complete(_build_state(challenge), response)
            assert data.credential_data is not None
            return websafe_encode(data.credential_data)

    def build_assertion_options(self, challenge: bytes, allowed: Sequence[Passkey]) -> JsonObject:
        """The JSON options of `credentials.get`. If `allowed` is empty, any passkey may answer."""
        options, _ = self._create_server().authenticate_begin(
            [_decode_credential(passkey) for passkey in allowed],
            user_verification=webauthn.UserVerificationRequirement.REQUIRED,
            challenge=challenge,
        )
        return dict(options.public_key)

    def verify_assertion(self, challenge: bytes, response: JsonObject, passkey: Passkey) -> None:
        """Raise `InvalidCredential` unless `passkey` signed `challenge` in `response`."""
        with _convert_errors():
            self._create_server().authenticate_complete(
                _build_state(challenge), [_decode_credential(passkey)], response
            )

    def _create_server(self) -> Fido2Server:
        server = Fido2Server(
            webauthn.PublicKeyCredentialRpEntity(name="Synthwright", id=self.host),
            verify_origin=None if self.origin is None else lambda origin: origin == self.origin,
            verify_top_origin=reject_cross_origin,
        )
        server.timeout = CEREMONY_TIMEOUT_SECONDS * 1000
        return server


def compute_challenge(payload: str) -> bytes:
    """The challenge whose assertion is a signature of `payload`."""
    return hashlib.sha256(payload.encode()).digest()


def compute_fingerprint(credential_data: str) -> str:
    """The `Passkey.fingerprint` of the public key in `credential_data`."""
    public_key = webauthn.AttestedCredentialData(websafe_decode(credential_data)).public_key
    return f"SHA256:{websafe_encode(hashlib.sha256(cbor.encode(public_key)).digest())}"


def encode_assertion(response: JsonObject) -> str:
    """The `Decision.signature` for `response`: its standard fields, as JSON."""
    with _convert_errors():
        return json.dumps(dict(webauthn.AuthenticationResponse.from_dict(response)))


def is_valid_assertion(passkey: Passkey, signature: str | None, payload: str) -> bool:
    """Whether `signature`, from `encode_assertion`, is that of `payload` by `passkey`."""
    try:
        RelyingParty(passkey.relying_party).verify_assertion(
            compute_challenge(payload), json.loads(signature or ""), passkey
        )
    except InvalidCredential, ValueError:
        return False
    return compute_fingerprint(passkey.credential_data) == passkey.fingerprint


def _decode_credential(passkey: Passkey) -> webauthn.AttestedCredentialData:
    return webauthn.AttestedCredentialData(websafe_decode(passkey.credential_data))


def _build_state(challenge: bytes) -> JsonObject:
    return {"challenge": websafe_encode(challenge), "user_verification": "required"}


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except ValueError, TypeError, LookupError, AttributeError, NotImplementedError, struct.error:
        raise InvalidCredential(
            "The passkey was not accepted: it is not enrolled here, has been revoked, or signed "
            "another request. Try again, or ask the data steward for an enrolment link."
        ) from None

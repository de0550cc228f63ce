"""Authentication by operating-system account, Ed25519 signing key or passkey."""

import base64
import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
lazy import pwd

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from synthwright.core.errors import StudyError
from synthwright.governance.webauthn import is_valid_assertion
from synthwright.schemas.hashing import SIGNED_FIELDS, dump_stable_json
from synthwright.schemas.passkeys import Passkey
from synthwright.schemas.release import Approver, Decision, Person
from synthwright.schemas.validation_server import Ruling

_LOGIN_UID_PATH = Path("/proc/self/loginuid")
_UNSET_LOGIN_UID = 2**32 - 1
_SIGNATURE_BYTES = 64


@dataclass(frozen=True)
class Identity:
    credential: str
    account: str | None = None
    key: Ed25519PrivateKey | None = field(default=None, repr=False)

    def find_person(self, people: Sequence[Person]) -> Person | None:
        """The member of `people` who has this identity's credential, if any."""
        return next((person for person in people if person.credential == self.credential), None)

    def sign_decision[T: (Decision, Ruling)](self, decision: T) -> T:
        """A signed copy of `decision`, or `decision` itself if this identity has no key."""
        if self.key is None:
            return decision
        signature = base64.b64encode(
            self.key.sign(build_signed_payload(decision).encode())
        ).decode()
        return decision.model_copy(update={"signature": signature})


def load_identity(
    key_file: Path | None = None, get_passphrase: Callable[[], str] = str
) -> Identity:
    """The identity of the private key in `key_file`, or of the current account if it is None.

    `get_passphrase` is called only for an encrypted key.
    """
    if key_file is None:
        account = get_current_account()
        return Identity(f"account {account}", account)
    key = _load_private_key(key_file, get_passphrase)
    openssh = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return Identity(key.public_key().public_bytes(*openssh).decode(), key=key)


def get_current_account() -> str:
    """The login account according to the kernel, since any user can set $USER.

    Linux preserves the login UID across `sudo`.
    """
    if os.name == "nt":
        return os.getlogin()
    login_uid = int(_LOGIN_UID_PATH.read_text()) if _LOGIN_UID_PATH.exists() else _UNSET_LOGIN_UID
    return get_account_name(os.getuid() if login_uid == _UNSET_LOGIN_UID else login_uid)


def get_account_name(uid: int) -> str:
    """The account name of `uid`, or `uid` as a string if it has no passwd entry."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def build_signed_payload(decision: Decision | Ruling) -> str:
    """The canonical text of `decision` that a key signs."""
    fields = dump_stable_json(decision, SIGNED_FIELDS, {"signature"})
    return f"synthwright {type(decision).__name__}\n{fields}"


def is_authorized_by(decision: Decision | Ruling, people: Sequence[Person]) -> bool:
    """Whether one of `people` made `decision`.

    A person with a key needs a valid signature. For an account, the only evidence is the
    workspace's file permissions.
    """
    return any(
        (person.name, person.credential) == (decision.person, decision.credential)
        and (
            _is_valid_signature(
                person.key, decision.signature, build_signed_payload(decision).encode()
            )
            if person.key
            else person.account is not None
        )
        for person in people
    )


def may_sign_with(approver: Approver, passkey: Passkey) -> bool:
    """Whether `passkey` is the unrevoked passkey of `approver`, and their study allows it."""
    is_allowed = (
        approver.passkey == passkey.fingerprint
        if isinstance(approver.passkey, str)
        else approver.may_use_passkey
    )
    return is_allowed and passkey.person == approver.name and passkey.revoked is None


def is_signed_by_passkey(
    decision: Decision, approvers: Sequence[Approver], passkeys: Sequence[Passkey]
) -> bool:
    """Whether one of `approvers` signed `decision` with their member of `passkeys`."""
    return any(
        (passkey.person, passkey.credential) == (decision.person, decision.credential)
        and any(may_sign_with(approver, passkey) for approver in approvers)
        and is_valid_assertion(passkey, decision.signature, build_signed_payload(decision))
        for passkey in passkeys
    )


def is_revoked(decision: Decision, passkeys: Sequence[Passkey]) -> bool:
    """Whether `decision` names a member of `passkeys` that has been revoked."""
    return any(p.revoked and p.credential == decision.credential for p in passkeys)


def describe_credential(decision: Decision) -> str:
    """How the maker of `decision` was identified, as a phrase that begins with "by"."""
    is_ssh_key = decision.credential.startswith("ssh-")
    return f"by {'signing key' if is_ssh_key else decision.credential}"


def find_signer(content: bytes, armoured_signature: str, people: Sequence[Person]) -> Person | None:
    """The member of `people` whose key signed `content`, if any.

    `armoured_signature` is the output of `ssh-keygen -Y sign -n synthwright`, whose last bytes are
    the signature.
    """
    parts = (b"synthwright", b"", b"sha512", hashlib.sha512(content).digest())
    signed_data = b"SSHSIG" + b"".join(len(part).to_bytes(4) + part for part in parts)
    blob = "".join(line for line in armoured_signature.splitlines() if not line.startswith("-----"))
    return next(
        (p for p in people if p.key and _is_valid_signature(p.key, blob, signed_data)), None
    )


def _is_valid_signature(public_key: str, encoded_signature: str | None, message: bytes) -> bool:
    try:
        key = serialization.load_ssh_public_key(public_key.encode())
        if not isinstance(key, Ed25519PublicKey):
            return False
        key.verify(base64.b64decode(encoded_signature or "")[-_SIGNATURE_BYTES:], message)
    except InvalidSignature, ValueError:
        return False
    return True


def _load_private_key(path: Path, get_passphrase: Callable[[], str]) -> Ed25519PrivateKey:
    try:
        key_bytes = path.read_bytes()
        try:
            key = serialization.load_ssh_private_key(key_bytes, None)
        except TypeError:
            key = serialization.load_ssh_private_key(key_bytes, get_passphrase().encode())
        if isinstance(key, Ed25519PrivateKey):
            return key
    except OSError, ValueError, TypeError, UnsupportedAlgorithm:
        pass
    raise StudyError(
        f"{path} cannot be read as a private Ed25519 key, or the passphrase is wrong. "
        "Make one with `ssh-keygen -t ed25519`, and give the file that does not end in .pub."
    )

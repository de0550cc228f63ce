"""The state that the site's request handlers share. Sessions and challenges live in memory."""

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from synthwright.governance.webauthn import CEREMONY_TIMEOUT_SECONDS, RelyingParty
from synthwright.schemas.release import Decision
from synthwright.workspace.deployment_config import DeployedStudy
from synthwright.workspace.run import Run

SESSION_SECONDS = 8 * 3600
_MAX_STORE_ENTRIES = 10_000


class ExpiringStore[Value]:
    """Values under random keys for `lifetime_seconds`. When it is full, the oldest is dropped."""

    def __init__(self, lifetime_seconds: float) -> None:
        self._lifetime_seconds = lifetime_seconds
        self._entries: dict[str, tuple[float, Value]] = {}
        self._lock = threading.Lock()

    def add_value(self, value: Value) -> str:
        """Store `value`, and return its key."""
        key = secrets.token_urlsafe(32)
        with self._lock:
            if len(self._entries) >= _MAX_STORE_ENTRIES:
                del self._entries[next(iter(self._entries))]
            self._entries[key] = time.time() + self._lifetime_seconds, value
        return key

    def get_value(self, key: str, *, remove: bool = False) -> Value | None:
        """The unexpired value under `key`, if any. With `remove`, no later call gets it."""
        with self._lock:
            entry = self._entries.pop(key, None) if remove else self._entries.get(key)
        return entry[1] if entry and time.time() < entry[0] else None


@dataclass(frozen=True)
class ReviewSite:
    origin: str
    studies: Sequence[DeployedStudy]
    on_decision: Callable[[Run], object]
    """Acts on a run's recorded decisions. It is called without the study lock."""
    sessions: ExpiringStore[str] = field(default_factory=lambda: ExpiringStore(SESSION_SECONDS))
    """The fingerprint of the passkey that signed in, by session cookie."""
    challenges: ExpiringStore[bytes] = field(
        default_factory=lambda: ExpiringStore(CEREMONY_TIMEOUT_SECONDS)
    )
    drafts: ExpiringStore[Decision] = field(
        default_factory=lambda: ExpiringStore(CEREMONY_TIMEOUT_SECONDS)
    )

    @property
    def relying_party(self) -> RelyingParty:
        return RelyingParty(str(urlsplit(self.origin).hostname), self.origin)

    @property
    def uses_tls(self) -> bool:
        return self.origin.startswith("https:")

    @property
    def cookie_name(self) -> str:
        # A browser accepts this prefix only from the host itself, and not from a sibling domain.
        return "__Host-session" if self.uses_tls else "synthwright-session"

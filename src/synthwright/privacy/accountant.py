"""The privacy loss of a study: its measurements and validation answers, in one SQLite database.

A charge is committed before noise is drawn, and the noisy result is stored before it is used.
After a crash, the same request therefore completes at no further cost, and has only one result.
Losses add by basic composition, which holds even if each charge depends on earlier results.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from synthwright.core.errors import DataError, StudyError
from synthwright.schemas.differential_privacy import DifferentialPrivacy
from synthwright.schemas.validation_server import Budget

_LOCK_TIMEOUT_SECONDS = 60
_RECEIPT_DIRECTORY_NAME = "charges"
_CREATE_TABLE_STATEMENTS = (
    """CREATE TABLE IF NOT EXISTS charges (
    request TEXT PRIMARY KEY, user TEXT NOT NULL, credential TEXT NOT NULL,
    epsilon TEXT NOT NULL, made TEXT NOT NULL, answer TEXT)""",
    """CREATE TABLE IF NOT EXISTS measurements (
    key TEXT PRIMARY KEY, epsilon TEXT NOT NULL, delta TEXT NOT NULL, made TEXT NOT NULL,
    marginals BLOB, scores BLOB)""",
)


class BudgetExceededError(StudyError):
    """A charge exceeds the remaining budget."""


@dataclass(frozen=True)
class PrivacyLoss:
    """The sum of a study's charges."""

    measurement_count: int = 0
    measurement_epsilon: Decimal = Decimal(0)
    validation_epsilon: Decimal = Decimal(0)
    delta: Decimal = Decimal(0)

    @property
    def epsilon(self) -> Decimal:
        return self.measurement_epsilon + self.validation_epsilon


class Accountant:
    """The charges and stored noisy results of the study whose runs are in `study_directory`."""

    def __init__(self, study_directory: Path) -> None:
        self.study_directory = study_directory
        self.path = study_directory / "validation" / "budget.sqlite"

    def charge_measurement(self, key: str, settings: DifferentialPrivacy) -> None:
        """Charge `settings.epsilon` once per `key`, or raise `BudgetExceededError`."""
        self.check_charges()
        with self._open_transaction() as database:
            if not database.execute("SELECT 1 FROM measurements WHERE key = ?", [key]).fetchone():
                check_measurement_budget(_sum_charges(database), settings)
                epsilon, delta = (str(_to_decimal(x)) for x in (settings.epsilon, settings.delta))
                database.execute(
                    "INSERT INTO measurements VALUES (?, ?, ?, ?, NULL, NULL)",
                    [key, epsilon, delta, _format_current_time()],
                )
        self.write_receipts(self.study_directory / "measurements")

    def get_or_draw(
        self, key: str, part: Literal["marginals", "scores"], draw: Callable[[], bytes]
    ) -> bytes:
        """The stored `part` of the charged measurement `key`, from `draw` if there is none yet.

        Of concurrent draws, the first to be stored is returned to all, and the others are lost.
        """
        query = f"SELECT {part} FROM measurements WHERE key = ?"
        with self._open_transaction() as database:
            (stored,) = database.execute(query, [key]).fetchone()
        if stored is not None:
            return bytes(stored)
        drawn = draw()
        with self._open_transaction() as database:
            database.execute(
                f"UPDATE measurements SET {part} = ? WHERE key = ? AND {part} IS NULL", [drawn, key]
            )
            return bytes(database.execute(query, [key]).fetchone()[0])

    def charge_request(
        self,
        request_id: str,
        user: str,
        credential: str,
        epsilon: float,
        budget: Budget,
        total_epsilon: float | None = None,
    ) -> None:
        """Charge `epsilon` once per `request_id`, or raise `BudgetExceededError`.

        `total_epsilon` limits the measurements and the answers together.
        """
        cost = _to_decimal(epsilon)
        with self._open_transaction() as database:
            if database.execute("SELECT 1 FROM charges WHERE request = ?", [request_id]).fetchone():
                return
            user_remaining, total_remaining = _compute_remaining_budgets(
                database, user, credential, budget, total_epsilon
            )
            remaining = min(user_remaining, total_remaining)
            if cost > remaining:
                budget_label = (
                    f"{user}'s" if user_remaining <= total_remaining else "the study's total"
                )
                raise BudgetExceededError(
                    f"The request asks for epsilon {cost:f}, and {remaining:f} of {budget_label} "
                    "privacy budget is left. Nothing was charged. Ask for no more than is left."
                )
            database.execute(
                "INSERT INTO charges VALUES (?, ?, ?, ?, ?, NULL)",
                [request_id, user, credential, str(cost), _format_current_time()],
            )

    def get_remaining_epsilon(
        self, user: str, credential: str, budget: Budget, total_epsilon: float | None = None
    ) -> float:
        """Return the lesser of the remaining budget of `user` and the remaining total."""
        with self._open_transaction() as database:
            return float(
                min(_compute_remaining_budgets(database, user, credential, budget, total_epsilon))
            )

    def store_answer(self, request_id: str, answer: str) -> str:
        """Store `answer` unless `request_id` already has one, and return the stored answer."""
        with self._open_transaction() as database:
            database.execute(
                "UPDATE charges SET answer = ? WHERE request = ? AND answer IS NULL",
                [answer, request_id],
            )
            query = "SELECT answer FROM charges WHERE request = ?"
            return str(database.execute(query, [request_id]).fetchone()[0])

    def list_charges(self) -> set[str]:
        """The ids of the charged requests and the keys of the charged measurements."""
        if not self.path.exists():
            return set()
        with self._open_transaction() as database:
            rows = database.execute(
                "SELECT request FROM charges UNION SELECT key FROM measurements"
            )
            return {identifier for (identifier,) in rows}

    def sum_charges(self, *, verify: bool = True) -> PrivacyLoss:
        """The total loss so far. With `verify`, a lost charge raises. It creates no file."""
        if verify:
            self.check_charges()
        if not self.path.exists():
            return PrivacyLoss()
        with self._open_transaction() as database:
            return _sum_charges(database)

    def check_charges(self, known_ids: Iterable[str] = (), *, must_exist: bool = False) -> None:
        """Raise `DataError` if the database lacks a charge with a receipt, or in `known_ids`."""
        # Evidence is collected first: a concurrent process writes it only after the database.
        charged_ids = {*self._list_receipts(), *known_ids}
        if (must_exist and not self.path.exists()) or not charged_ids <= self.list_charges():
            raise DataError(
                f"{self.path} is missing or lacks earlier charges, so the privacy budget that is "
                "left is unknown. Nothing was charged. Restore its latest backup."
            )

    def create_database(self) -> None:
        """Create the database and its tables, unless they exist."""
        with self._open_transaction():
            pass

    def write_receipts(self, directory: Path) -> None:
        """Record each charge under `directory`, so that a lost or outdated database is detected."""
        for path in (directory, directory := directory / _RECEIPT_DIRECTORY_NAME):
            path.mkdir(mode=0o700, exist_ok=True)
        for identifier in self.list_charges().difference(self._list_receipts()):
            (directory / identifier).touch(mode=0o600)

    def _list_receipts(self) -> list[str]:
        return [p.name for p in self.study_directory.glob(f"*/{_RECEIPT_DIRECTORY_NAME}/[!.]*")]

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        for directory in reversed(self.path.parents[:3]):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None)
        with closing(connection), connection:
            connection.execute("BEGIN IMMEDIATE")  # Takes the lock before the balance is read.
            for statement in _CREATE_TABLE_STATEMENTS:
                connection.execute(statement)
            yield connection


def check_measurement_budget(loss: PrivacyLoss, settings: DifferentialPrivacy) -> None:
    """Raise `BudgetExceededError` unless `settings` allow a new measurement after `loss`."""
    cost = _to_decimal(settings.epsilon)
    if settings.total_epsilon is None:
        is_allowed, limit = not loss.measurement_count, "allows one measurement"
    else:
        is_allowed = loss.epsilon + cost <= _to_decimal(settings.total_epsilon)
        limit = f"is {settings.total_epsilon:g}"
    if not is_allowed:
        raise BudgetExceededError(
            f"The rows, columns, use cases or parameters differ from those measured before, so a "
            f"new measurement would cost epsilon {cost:f}. The study has spent "
            f"{loss.epsilon.normalize():f}, and differential_privacy.total_epsilon {limit}. "
            "Nothing was charged. Undo the change to reuse the stored measurement, or set "
            f"differential_privacy.total_epsilon to at least {(loss.epsilon + cost).normalize():f}."
        )


def _sum_charges(database: sqlite3.Connection) -> PrivacyLoss:
    def sum_column(query: str) -> Decimal:
        return sum((Decimal(value) for (value,) in database.execute(query)), Decimal(0))

    return PrivacyLoss(
        database.execute("SELECT count(*) FROM measurements").fetchone()[0],
        sum_column("SELECT epsilon FROM measurements"),
        sum_column("SELECT epsilon FROM charges"),
        sum_column("SELECT delta FROM measurements"),
    )


def _compute_remaining_budgets(
    database: sqlite3.Connection,
    user: str,
    credential: str,
    budget: Budget,
    total_epsilon: float | None,
) -> tuple[Decimal, Decimal]:
    """Return the remaining budget of `user`, and the remaining total.

    Charges match on `user` or `credential`, so changing a name or a key resets nothing.
    """
    user_charges = database.execute(
        "SELECT epsilon FROM charges WHERE user = ? OR credential = ?", [user, credential]
    )
    user_remaining = _to_decimal(budget.per_user) - sum(Decimal(cost) for (cost,) in user_charges)
    loss = _sum_charges(database)
    total_remaining = _to_decimal(budget.total) - loss.validation_epsilon
    if total_epsilon is not None:
        total_remaining = min(total_remaining, _to_decimal(total_epsilon) - loss.epsilon)
    return max(user_remaining, Decimal(0)).normalize(), max(total_remaining, Decimal(0)).normalize()


def _to_decimal(value: float) -> Decimal:
    """Convert `value` to a decimal, so that ten charges of 0.1 sum to exactly 1."""
    return Decimal(repr(value)).normalize()


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

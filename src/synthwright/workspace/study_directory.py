"""All runs of one study, with their lock, their ledger and the secret that splits the holdout."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from synthwright.core.errors import DataError
from synthwright.core.seed import Seed
from synthwright.schemas.record import RunState
from synthwright.workspace.ledger import Ledger, LedgerEntry
from synthwright.workspace.locks import acquire_lock, is_locked
from synthwright.workspace.run import Run
from synthwright.workspace.storage import create_private_directory, read_seed, write_seed

_LOCK_FILE = "run.lock"


class StudyDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger = Ledger(path)

    @classmethod
    def from_run(cls, run: Run) -> StudyDirectory:
        return cls(run.directory.parent)

    def get_run(self, run_id: str) -> Run:
        return Run(self.path / run_id)

    def list_releases(self) -> list[Run]:
        """List the released runs, oldest first, excluding exact repeats of a release."""
        runs_by_candidate: dict[str, Run] = {}
        for entry in self.ledger.list_entries():
            if entry.state is RunState.RELEASED:
                runs_by_candidate.setdefault(
                    entry.sealed_opened_for or entry.run_id, self.get_run(entry.run_id)
                )
        return list(runs_by_candidate.values())

    def load_split_secret(self) -> Seed:
        """Load or create the secret that keeps each unit in the same partition in every run."""
        path = self.path / "split.secret"
        earlier_entries = (e for e in self.ledger.list_entries() if e.state is not RunState.RUNNING)
        if not path.exists() and not any(entry.input_sha256 for entry in earlier_entries):
            write_seed(path, Seed())
        with suppress(FileNotFoundError, ValueError):
            return read_seed(path)
        raise DataError(
            f"{path} is missing or damaged. A new secret would move units between the training "
            "rows and the holdout of earlier runs, and understate risk. Restore it from a backup."
        )

    def acquire_lock(
        self, on_wait: Callable[[], object] = lambda: None
    ) -> AbstractContextManager[None]:
        """Serialize the study's runs, from the CLI or a deployment. Call `on_wait` if blocked."""
        create_private_directory(self.path.parent)
        return acquire_lock(create_private_directory(self.path) / _LOCK_FILE, on_wait)

    def is_locked(self) -> bool:
        """Whether a run or a decision holds the study lock just now."""
        return is_locked(self.path / _LOCK_FILE)

    def list_history(self) -> list[LedgerEntry]:
        """List the ledger entries, showing a killed run as crashed before that is recorded."""
        is_run_active = self.is_locked()
        return [
            entry.model_copy(
                update={
                    "state": RunState.CRASHED,
                    "message": self.get_run(entry.run_id).format_stop_message(),
                }
            )
            if entry.state is RunState.RUNNING and not is_run_active
            else entry
            for entry in self.ledger.list_entries()
        ]

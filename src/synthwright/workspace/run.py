"""One run's directory: the outputs of each step, separated by confidentiality level."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate

import pyarrow as pa

from synthwright.core.candidate import Candidate
from synthwright.core.errors import DataError
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.spill import use_spill_directory
from synthwright.schemas.record import RunRecord
from synthwright.schemas.study import Study
from synthwright.workspace import serialization
from synthwright.workspace.formats import RECORD_FILE, STUDY_FILE, hash_stored_study, read_document
from synthwright.workspace.ledger import Ledger
from synthwright.workspace.storage import read_seed, write_private_file

SEED_FILE = "confidential/seed"


def spill_in_run[**Parameters, Result](
    function: Callable[Concatenate[Run, Parameters], Result],
) -> Callable[Concatenate[Run, Parameters], Result]:
    """Make `function` spill large arrays to the confidential directory of its first argument."""

    @wraps(function)
    def call_with_spilling(
        run: Run, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        with use_spill_directory(run.confidential):
            return function(run, *args, **kwargs)

    return call_with_spilling


class Run:
    """A reference to a run. It has slots and pickles as its path, so no rows are serialized."""

    __slots__ = ("_cache", "directory")

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cache: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Run({self.id})"

    def __reduce__(self) -> tuple[type[Run], tuple[Path]]:
        return Run, (self.directory,)

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def confidential(self) -> Path:
        return self.directory / "confidential"

    @property
    def review(self) -> Path:
        return self.directory / "review"

    @property
    def release(self) -> Path:
        return self.directory / "release"

    @property
    def package(self) -> Path:
        """The released package, or else where the candidate's package is built."""
        return self.release if self.release.exists() else self.confidential / "package"

    @property
    def scratch(self) -> Path:
        return self.confidential / "scratch"

    @property
    def gold_directory(self) -> Path:
        return self.confidential / "gold"

    def get_candidate_directory(self, attempt_number: int) -> Path:
        return self.confidential / f"attempt_{attempt_number}"

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.directory.parent)

    def read_record(self) -> RunRecord:
        return read_document(self.directory / RECORD_FILE, RunRecord)

    def write_record(self, record: RunRecord) -> None:
        """Store `record` and its ledger entry. Only the state machine calls this."""
        # The ledger is written first, so that a crash between the two never hides a failure.
        self.ledger.sync_entry(record)
        write_private_file(self.directory / RECORD_FILE, record.model_dump_json(indent=1))

    def load_study(self) -> Study:
        """Load the study as it was when the run was created, overrides included."""
        return self._load_cached(STUDY_FILE, lambda path: read_document(path, Study))

    def hash_study(self) -> str:
        """Hash the stored study's current content, for comparison with `study_sha256`."""
        return hash_stored_study(self._require_path(self.directory / STUDY_FILE).read_bytes())

    def load_seed(self) -> Seed:
        return self._load_cached(SEED_FILE, read_seed)

    @spill_in_run
    def load_gold(self) -> GoldStandard[Any]:
        return self._load_cached("confidential/gold", serialization.load_gold)

    @spill_in_run
    def load_identifier_values(self) -> dict[str, pa.Array]:
        """Load the values of identifiers and free text, for which a release is scanned."""
        return serialization.load_identifier_values(self._require_path(self.gold_directory))

    @spill_in_run
    def load_candidate(self, attempt_number: int) -> Candidate[Any]:
        """Load the implicates of `attempt_number`. Raise if they changed after evaluation."""
        directory = self._require_path(self.get_candidate_directory(attempt_number))
        measured_hashes = {a.number: a.candidate_sha256 for a in self.read_record().attempts}
        expected_hash = measured_hashes.get(attempt_number)
        if expected_hash is not None and expected_hash != serialization.hash_directory(directory):
            raise DataError(
                f"The files in {directory} have changed since they were measured, "
                "so they cannot be released. Run the study again."
            )
        return serialization.load_candidate(directory)

    def format_stop_message(self) -> str:
        return (
            "The run was stopped before it ended. To go on from its last finished step: "
            f"synthwright rerun {self.directory}"
        )

    def get_or_create[Loaded](self, name: str, factory: Callable[[], Loaded]) -> Loaded:
        """Return the object cached on this instance as `name`, calling `factory` on first use."""
        if name not in self._cache:
            self._cache[name] = factory()
        loaded: Loaded = self._cache[name]
        return loaded

    def _load_cached[Loaded](self, name: str, loader: Callable[[Path], Loaded]) -> Loaded:
        return self.get_or_create(name, lambda: loader(self._require_path(self.directory / name)))

    def _require_path(self, path: Path) -> Path:
        if not path.exists():
            raise DataError(
                f"Run {self.id} has no {path.relative_to(self.directory)}: the run ended before "
                "that step, or operations.keep_confidential_days has cleared it. Run the study "
                "again."
            )
        return path

"""A run's ledger entry, and how it is derived from the run's directory."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import Field

from synthwright.core.dataset import Dataset
from synthwright.core.errors import DataError
from synthwright.core.spill import use_spill_directory
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.schemas.base import StrictModel
from synthwright.schemas.record import FORMAT_VERSION, Origin, RunRecord, RunState
from synthwright.schemas.study import Study
from synthwright.workspace.drift import hash_table_rows
from synthwright.workspace.formats import LEDGER_FILE, RECORD_FILE, STUDY_FILE, read_document
from synthwright.workspace.locks import acquire_lock
from synthwright.workspace.risk_coverage import RiskCoverage, compute_coverage, compute_risk_limits
from synthwright.workspace.serialization import load_gold
from synthwright.workspace.storage import write_private_file

ENTRY_FILE = "ledger-entry.json"
_GOLD_DIRECTORY = "confidential/gold"


class LedgerEntry(StrictModel):
    run_id: str
    started: datetime
    state: RunState
    message: str
    origin: Origin
    study_sha256: str
    study_version: int
    flow_run_id: str | None
    input_sha256: str | None
    attempts: int
    ended_on_a_failure: bool
    """Whether the chosen attempt, or else every attempt so far, failed a threshold."""
    settings_sha256: str
    """From `Study.hash_settings`."""
    rows_sha256: str | None = None
    """The gold-standard rows' hash, whatever their order and the input's format."""
    row_count: int | None = None
    """Identifies the data where retention cleared them before `rows_sha256` could be rebuilt."""
    holdout_share: float | None = None
    """The holdout fraction, if ids link units from one run to the next."""
    risk_limits: dict[str, float]
    risk_coverage: RiskCoverage | None = None
    openings_allowed: int
    sealed_opened_for: str | None = None
    """The hash of the candidate that was measured against the sealed holdout."""
    cleared: bool = False
    """Whether retention has removed the run's confidential files."""
    revision: int = 0
    """Counts the updates, so that the newer of two copies is known."""

    def has_same_data(self, other: LedgerEntry) -> bool:
        if self.input_sha256 is not None and self.input_sha256 == other.input_sha256:
            return True
        if self.rows_sha256 is None or other.rows_sha256 is None:
            return self.row_count is not None and self.row_count == other.row_count
        return self.rows_sha256 == other.rows_sha256


class EntryDocument(StrictModel):
    """The document `ENTRY_FILE` in a run's directory."""

    format_version: int = FORMAT_VERSION
    entry: LedgerEntry


class EntryFields(TypedDict, total=False):
    """The fields of `LedgerEntry` that an update may set."""

    started: datetime
    state: RunState
    message: str
    origin: Origin
    study_sha256: str
    study_version: int
    flow_run_id: str | None
    input_sha256: str | None
    attempts: int
    ended_on_a_failure: bool
    settings_sha256: str
    rows_sha256: str | None
    row_count: int | None
    holdout_share: float | None
    risk_limits: Mapping[str, float]
    risk_coverage: RiskCoverage | None
    openings_allowed: int
    sealed_opened_for: str | None
    cleared: bool


def extract_entry_fields(record: RunRecord) -> EntryFields:
    """The fields of an entry that `record` determines."""
    final_attempts = [record.get_attempt(record.chosen)] if record.chosen else record.attempts
    passes = [(attempt.sealed_verdict or attempt.verdict).passed for attempt in final_attempts]
    preparation = record.preparation
    return EntryFields(
        started=record.started,
        state=record.state,
        message=record.message,
        origin=record.origin,
        study_sha256=record.study_sha256,
        study_version=record.study_version,
        flow_run_id=record.flow_run_id,
        input_sha256=preparation.input_sha256 if preparation else None,
        row_count=preparation.rows_kept if preparation else None,
        attempts=len(record.attempts),
        ended_on_a_failure=bool(passes) and not any(passes),
    )


def read_coverage(run_directory: Path, record: RunRecord) -> RiskCoverage | None:
    study = read_document(run_directory / STUDY_FILE, Study)
    return compute_coverage(run_directory, record, study, _load_gold_table(run_directory))


def rebuild_entry(run_directory: Path, entries: Mapping[str, LedgerEntry]) -> LedgerEntry:
    """The entry of a run that has no `ENTRY_FILE` file, from its record, study and gold standard.

    `entries` is the ledger so far. Its entry for the run may be absent or stale, or one update
    ahead of the record, so whatever either shows to have happened counts.
    """
    stored_entry = entries.get(run_directory.name)
    is_released = stored_entry is not None and stored_entry.state is RunState.RELEASED
    uses_gold = not is_released and (run_directory / _GOLD_DIRECTORY).exists()
    modified_ns = (run_directory / RECORD_FILE).stat().st_mtime_ns
    entry, release_ids = _derive_entry(run_directory, modified_ns, uses_gold=uses_gold)
    updates: dict[str, Any] = {"cleared": not (run_directory / "confidential" / "seed").exists()}
    holdout_fractions = (
        entries[run_id].holdout_share for run_id in release_ids if run_id in entries
    )
    if entry.holdout_share is not None:
        updates["holdout_share"] = next(filter(None, holdout_fractions), entry.holdout_share)
    if stored_entry is not None:
        names = {"rows_sha256", "holdout_share", "sealed_opened_for", "risk_limits", "revision"}
        updates |= stored_entry.model_dump(include=names, exclude_none=True)
        if is_released:
            updates["state"] = stored_entry.state
        if stored_entry.ended_on_a_failure and entry.state is RunState.RUNNING:
            updates["ended_on_a_failure"] = True
    return entry.model_copy(update=updates)


@lru_cache(maxsize=4096)
def _derive_entry(
    run_directory: Path, modified_ns: int, *, uses_gold: bool
) -> tuple[LedgerEntry, tuple[str, ...]]:
    """An entry and the run's earlier releases. `modified_ns`, of the record, keys the cache."""
    record = read_document(run_directory / RECORD_FILE, RunRecord)
    study = read_document(run_directory / STUDY_FILE, Study)
    gold = _load_gold_table(run_directory) if uses_gold else None
    entry = LedgerEntry(
        **dict[str, Any](extract_entry_fields(record)),
        run_id=record.run_id,
        settings_sha256=study.hash_settings(),
        rows_sha256=None if gold is None else hash_table_rows(gold),
        holdout_share=None if gold is None else _compute_format_1_holdout_fraction(gold, study),
        risk_limits=compute_risk_limits(study),
        risk_coverage=compute_coverage(run_directory, record, study, gold),
        openings_allowed=study.operations.sealed_openings,
        sealed_opened_for=_get_opened_candidate(record),
    )
    return entry, record.earlier_releases


def _load_gold_table(run_directory: Path) -> Table | Dataset | None:
    directory = run_directory / _GOLD_DIRECTORY
    with use_spill_directory(directory.parent):
        return load_gold(directory).combined if directory.exists() else None


def _get_opened_candidate(record: RunRecord) -> str | None:
    if record.chosen is None:
        return None
    attempt = record.get_attempt(record.chosen)
    # A run that was stopped during the opening has no sealed verdict.
    may_have_opened = record.state in (RunState.RUNNING, RunState.CRASHED) and not record.holds
    return attempt.candidate_sha256 if attempt.sealed_verdict or may_have_opened else None


def _compute_format_1_holdout_fraction(gold: Table | Dataset, study: Study) -> float | None:
    """The holdout share that format 1 chose. It must not follow later changes to Step 1."""
    if isinstance(gold, Dataset) or gold.units is None or study.synthesis.is_partial:
        return None
    unit_count, fraction = count_table_units(gold), study.gold.holdout
    if fraction is None:
        fraction = min(max(0.2, 1_000 / unit_count), 0.5)
    return min(fraction, study.gold.holdout_cap / unit_count)


def list_study_directories(workspace: Path) -> list[Path]:
    """List the directories of `workspace` that have a ledger or a run."""
    directories = sorted(workspace.glob("[!.]*/"))
    return [
        path for path in directories if (path / LEDGER_FILE).exists() or _list_run_directories(path)
    ]


def _list_run_directories(study_directory: Path) -> list[Path]:
    """List the runs of `study_directory`, oldest first. Temporary names start with a dot."""
    return [
        path
        for path in sorted(study_directory.glob("[!.]*/"))
        if any((path / name).exists() for name in (ENTRY_FILE, RECORD_FILE, STUDY_FILE))
    ]


def collect_sealed_openings(
    current_entry: LedgerEntry, entries: Iterable[LedgerEntry]
) -> tuple[set[str | None], int]:
    """Return the candidate hashes evaluated on the sealed holdout, and the maximum allowed.

    Only those of `entries` that have the same data as `current_entry` count.
    """
    opened_entries = [
        entry for entry in entries if entry.sealed_opened_for and entry.has_same_data(current_entry)
    ]
    # The lowest limit applies: raising it after an opening would allow retrying until a pass.
    max_openings = min(entry.openings_allowed for entry in (current_entry, *opened_entries))
    return {entry.sealed_opened_for for entry in opened_entries}, max_openings


class _LedgerDocument(StrictModel):
    format_version: int = FORMAT_VERSION
    runs: dict[str, LedgerEntry] = Field(default_factory=dict)


class Ledger:
    def __init__(self, study_directory: Path) -> None:
        self._path = study_directory / LEDGER_FILE

    def list_entries(self) -> list[LedgerEntry]:
        """List the study's entries, oldest first."""
        return list(self._read().runs.values())

    def get_entry(self, run_id: str) -> LedgerEntry:
        return self._read().runs[run_id]

    def list_other_studies(self, current_entry: LedgerEntry) -> dict[str, list[LedgerEntry]]:
        """List, by study name, other studies' entries with the same data as `current_entry`."""
        paths = set(list_study_directories(self._path.parent.parent)) - {self._path.parent}
        return {
            path.name: [
                entry for entry in Ledger(path).list_entries() if entry.has_same_data(current_entry)
            ]
            for path in sorted(paths)
        }

    def list_related_entries(self, current_entry: LedgerEntry) -> list[LedgerEntry]:
        """List this study's entries and others with the data of `current_entry`, oldest first."""
        entries = chain(self.list_entries(), *self.list_other_studies(current_entry).values())
        return sorted(entries, key=lambda entry: entry.started)

    def sync_entry(self, record: RunRecord, **extra_fields: Unpack[EntryFields]) -> None:
        """Update a run's entry from `record`, and set `extra_fields`."""
        fields = extract_entry_fields(record)
        if record.attempts:
            coverage = self.get_entry(record.run_id).risk_coverage
            if coverage is None or coverage.attempt_number != (record.chosen or 1):
                fields["risk_coverage"] = read_coverage(self._path.parent / record.run_id, record)
        self.update_entry(record.run_id, **fields | extra_fields)

    def update_entry(self, run_id: str, **updates: Unpack[EntryFields]) -> None:
        """Set `updates` on the entry of `run_id`, in the ledger and in the run's directory."""
        with acquire_lock(self._path.with_suffix(".lock")):
            document = self._read()
            fields: dict[str, Any] = dict(document.runs.get(run_id, {}), run_id=run_id, **updates)
            document.runs[run_id] = LedgerEntry(
                **fields | {"revision": fields.get("revision", 0) + 1}
            )
            for entry in document.runs.values():
                path = self._path.parent / entry.run_id / ENTRY_FILE
                if path.parent.exists() and (entry.run_id == run_id or not path.exists()):
                    write_private_file(path, EntryDocument(entry=entry).model_dump_json(indent=1))
            write_private_file(self._path, document.model_dump_json(indent=1))

    def _read(self) -> _LedgerDocument:
        entries = read_document(self._path, _LedgerDocument).runs if self._path.exists() else {}
        unlisted_directories = []
        for directory in _list_run_directories(self._path.parent):
            if (directory / ENTRY_FILE).exists():
                entry = read_document(directory / ENTRY_FILE, EntryDocument).entry
            elif (directory / RECORD_FILE).exists() and (directory / STUDY_FILE).exists():
                entry = rebuild_entry(directory, entries)
            elif directory.name in entries:
                continue
            else:
                raise DataError(
                    f"{self._path} does not list the run in {directory}, which lacks "
                    f"{RECORD_FILE} or {STUDY_FILE} to rebuild its entry from. "
                    "Restore the ledger or those files."
                )
            if entry.run_id not in entries:
                unlisted_directories.append(directory)
            if entry.revision >= entries.get(entry.run_id, entry).revision:
                entries[entry.run_id] = entry
        for directory in unlisted_directories:
            self._check_earlier_releases(directory, entries.keys())
        return _LedgerDocument(runs=dict(sorted(entries.items(), key=lambda item: item[1].started)))

    def _check_earlier_releases(self, run_directory: Path, run_ids: Iterable[str]) -> None:
        if not (run_directory / RECORD_FILE).exists():
            return
        record = read_document(run_directory / RECORD_FILE, RunRecord)
        if missing_ids := sorted(set(record.earlier_releases).difference(run_ids)):
            raise DataError(
                f"Run {record.run_id} followed the release of run {missing_ids[0]}, which is "
                f"neither in {self._path} nor in that directory. "
                "Restore the release's run directory."
            )

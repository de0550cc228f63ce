"""Versioned JSON documents of a workspace, and the migrations between their formats.

A document is migrated in memory whenever it is read. Its file changes only when the run or the
ledger is next updated, and a stored study never does: `study_sha256` is the hash of that file.
"""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from synthwright.core.errors import DataError
from synthwright.schemas.base import StrictModel
from synthwright.schemas.record import FORMAT_VERSION
from synthwright.schemas.study import Study

RECORD_FILE = "record.json"
LEDGER_FILE = "ledger.json"
STUDY_FILE = "confidential/study.json"
PROFILE_FILE = "confidential/profile.json"

type JsonDocument = dict[str, Any]

_FORMAT_1_PLAN_DEFAULTS = {
    "method": "boosted",
    "smoothing": 0,
    "protection": "standard",
    "implicates": 1,
    "order": "auto",
    "min_stratum": 100,
    "find_mappings": True,
    "posterior": False,
    "mcmc": {"chains": 4, "draws": 200, "max_r_hat": 1.05, "min_effective_size": 200},
}


def read_document[Model: StrictModel](path: Path, model: type[Model]) -> Model:
    """Read the document at `path` in any format up to `FORMAT_VERSION`, as a current `model`."""
    try:
        document = from_json(path.read_bytes())
        # A format 1 study has no version.
        version = document.pop("format_version", 1 if model is Study else None)
        if version > FORMAT_VERSION:
            raise DataError(
                f"{path} is in format {version}, and this Synthwright reads formats up to "
                f"{FORMAT_VERSION}. Upgrade Synthwright."
            )
        for old_version in range(version, FORMAT_VERSION):
            if migrate := _MIGRATIONS.get((path.name, old_version)):
                migrate(document, path)
        return model.model_validate(document)
    except ValueError, KeyError, TypeError, AttributeError:
        pass  # The exception may quote the document.
    raise DataError(f"{path} is damaged. Restore it from a backup.")


def read_study_version(path: Path) -> int:
    """The format in which the study at `path` was stored, and so in which its run was made."""
    return int(from_json(path.read_bytes()).get("format_version", 1))


def dump_study(study: Study) -> str:
    """Serialize `study` for storage: its format version, and only the keys that it sets."""
    keys = study.model_dump(mode="json", exclude_unset=True)
    return to_json({"format_version": FORMAT_VERSION} | keys, indent=1).decode()


def hash_stored_study(text: str | bytes) -> str:
    """SHA-256 of a stored study's JSON without its whitespace, in any format."""
    return hashlib.sha256(to_json(from_json(text))).hexdigest()


def _unset_study_defaults(study: JsonDocument, path: Path) -> None:
    """Format 1 wrote out defaults, which would now override a preset or `synthesis`."""
    for check in study["thresholds"]["checks"].values():
        if check["blocking"]:
            del check["blocking"]
    for plan in study["loop"]["plans"]:
        plan["columns"] = {
            name: {key: value for key, value in options.items() if value is not None}
            for name, options in plan["columns"].items()
        }
        for key, value in list(plan.items()):
            if value in (None, [], {}, _FORMAT_1_PLAN_DEFAULTS.get(key)):
                del plan[key]


def _rehash_ledger_settings(ledger: JsonDocument, path: Path) -> None:
    """Format 1 hashed defaults too. A run whose directory is gone keeps that hash."""
    new_hashes: dict[str, str] = {}
    for run_id, entry in ledger["runs"].items():
        study_path = path.parent / run_id / STUDY_FILE
        if entry["settings_sha256"] not in new_hashes and study_path.exists():
            new_hashes[entry["settings_sha256"]] = read_document(study_path, Study).hash_settings()
    for entry in ledger["runs"].values():
        entry["settings_sha256"] = new_hashes.get(
            entry["settings_sha256"], entry["settings_sha256"]
        )


# By file name and old version: the function that edits a document into the next version.
# None may change a run's attempts or decisions, which approvers have signed.
_MIGRATIONS: Mapping[tuple[str, int], Callable[[JsonDocument, Path], None]] = {
    (Path(STUDY_FILE).name, 1): _unset_study_defaults,
    (LEDGER_FILE, 1): _rehash_ledger_settings,
}

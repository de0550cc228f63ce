"""Creates a run's directory, including the state inherited from a resumed or repeated run."""

import secrets
import shutil
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.schemas.record import Origin, RunRecord, RunState, Trigger
from synthwright.schemas.study import Study
from synthwright.workspace.formats import (
    PROFILE_FILE,
    RECORD_FILE,
    STUDY_FILE,
    dump_study,
    hash_stored_study,
)
from synthwright.workspace.ledger import EntryFields
from synthwright.workspace.run import SEED_FILE, Run
from synthwright.workspace.storage import (
    create_directory_atomically,
    create_private_directory,
    write_private_file,
    write_seed,
)
from synthwright.workspace.study_directory import StudyDirectory


def begin_run(
    study_directory: StudyDirectory,
    study: Study,
    origin: Origin,
    risk_limits: Mapping[str, float],
    flow_run_id: str | None = None,
) -> Run:
    """Create a run in `study_directory`, storing `study` and the seed before any data are read.

    The caller must hold the study lock.
    """
    started = datetime.now(UTC)
    run = study_directory.get_run(_create_run_id(study_directory, started))
    stored_study, settings_sha256 = dump_study(study), study.hash_settings()
    version, changes = _compute_study_version(study_directory, study, settings_sha256)
    record = RunRecord(
        study_name=study.name,
        study_sha256=hash_stored_study(stored_study),
        study_version=version,
        study_changes=changes,
        run_id=run.id,
        started=started,
        origin=origin,
        flow_run_id=flow_run_id,
        earlier_releases=tuple(release.id for release in study_directory.list_releases()),
    )
    inherited = EntryFields()
    with create_directory_atomically(run.directory) as temporary_directory:
        create_private_directory(Run(temporary_directory).confidential)
        write_private_file(temporary_directory / STUDY_FILE, stored_study)
        write_seed(temporary_directory / SEED_FILE, Seed())
        if origin.parent and origin.trigger in (Trigger.RESUME, Trigger.REPEAT):
            record = _inherit_from_parent(
                study_directory.get_run(origin.parent), Run(temporary_directory), record
            )
            parent = study_directory.ledger.get_entry(origin.parent)
            inherited = EntryFields(
                rows_sha256=parent.rows_sha256, holdout_share=parent.holdout_share
            )
        write_private_file(temporary_directory / RECORD_FILE, record.model_dump_json(indent=1))
    fields = EntryFields(
        settings_sha256=settings_sha256,
        risk_limits=risk_limits,
        openings_allowed=study.operations.sealed_openings,
    )
    study_directory.ledger.sync_entry(record, **fields | inherited)
    return run


def _create_run_id(study_directory: StudyDirectory, started: datetime) -> str:
    """An id that no run of the workspace has, nor a deleted run in the study's ledger."""
    ledger_ids = {entry.run_id for entry in study_directory.ledger.list_entries()}
    while True:
        run_id = f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        if run_id not in ledger_ids and not any(study_directory.path.parent.glob(f"*/{run_id}")):
            return run_id


def select_rerun_trigger(parent: Run, study: Study, *, exact: bool) -> Trigger:
    """Whether running `study` from `parent` is a repeat (`exact`), a resume or a rerun.

    A seed is reused only with an identical study: two different samples from one seed can leak.
    """
    parent_record = parent.read_record()
    parent_study = parent.load_study()
    is_same_study = (study.inputs, study.dump_settings()) == (
        parent_study.inputs,
        parent_study.dump_settings(),
    )
    if study.name != parent_record.study_name:
        raise StudyError("A rerun keeps its study's name, under which the ledger is kept.")
    if exact and not is_same_study:
        raise StudyError("An exact repeat can change `operations` only. Drop --exact or --set.")
    if exact and not parent_record.attempts:
        raise StudyError(f"Run {parent.id} drew nothing that could be repeated. Drop --exact.")
    if exact:
        return Trigger.REPEAT
    is_resumable = (
        parent_record.state is RunState.CRASHED and not parent.ledger.get_entry(parent.id).cleared
    )
    return Trigger.RESUME if is_same_study and is_resumable else Trigger.RERUN


def _inherit_from_parent(parent: Run, run: Run, record: RunRecord) -> RunRecord:
    parent_record = parent.read_record()
    if parent_record.preparation is None:
        return record  # The parent's seed is unused, and it completed no step.
    write_seed(run.directory / SEED_FILE, parent.load_seed())
    shutil.copy(parent.directory / PROFILE_FILE, run.directory / PROFILE_FILE)
    completed_directories = [parent.gold_directory]
    inherited_fields = {"preparation", "drift", "earlier_releases", "unmatched_releases", "notices"}
    if record.origin.trigger is Trigger.RESUME:
        completed_directories += parent.confidential.glob("attempt_*")
        inherited_fields.add("attempts")
    for source in completed_directories:
        shutil.copytree(source, run.confidential / source.name)
    return record.model_copy(
        update={name: getattr(parent_record, name) for name in inherited_fields}
    )


def _compute_study_version(
    study_directory: StudyDirectory, study: Study, settings_sha256: str
) -> tuple[int, tuple[str, ...]]:
    """The version number of `settings_sha256`, and the changes since the last other settings."""
    entries = study_directory.ledger.list_entries()
    versions = list(dict.fromkeys([*(entry.settings_sha256 for entry in entries), settings_sha256]))
    other_runs = [
        study_directory.get_run(entry.run_id)
        for entry in entries
        if entry.settings_sha256 != settings_sha256
    ]
    changes: tuple[str, ...] = ()
    if other_runs and (other_runs[-1].directory / STUDY_FILE).exists():
        changes = tuple(
            _iterate_differences(
                other_runs[-1].load_study().dump_settings(), study.dump_settings(), ()
            )
        )
    return versions.index(settings_sha256) + 1, changes


def _iterate_differences(old: Any, new: Any, key: tuple[str, ...]) -> Iterator[str]:
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict | None) and isinstance(new, dict | None):
        old, new = old or {}, new or {}
        for name in old | new:
            yield from _iterate_differences(old.get(name), new.get(name), (*key, str(name)))
    elif old != new:
        old_text, new_text = ("the default" if value is None else value for value in (old, new))
        yield f"{'.'.join(key)}: was {old_text}, now {new_text}"

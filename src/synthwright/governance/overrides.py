"""The study keys that govern a release, which a run's parameters may tighten and never weaken."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from synthwright.core.errors import StudyError
from synthwright.schemas.loading import load_study, override_study
from synthwright.schemas.release import Release
from synthwright.schemas.study import Study
from synthwright.schemas.validation_server import Validation
from synthwright.workspace.formats import STUDY_FILE
from synthwright.workspace.run import Run
from synthwright.workspace.storage import write_private_file
from synthwright.workspace.study_directory import StudyDirectory

_STUDY_PATH_FILE = "study.path"
_APPROVAL_KEYS = ("release.approvers", "release.approvals_needed")


def load_governed_study(path: Path, overrides: Sequence[str]) -> Study:
    """The study at `path` with `overrides`, unless they weaken its governance."""
    study = load_study(path, overrides)
    if overrides:
        check_governance(load_study(path), study)
    return study


def list_input_overrides(path: Path, input_file: Path) -> list[str]:
    """The overrides with which the study at `path` reads `input_file`.

    Each private one of related tables is read from that file's directory, under its own name.
    """
    study = load_study(path)
    directory = input_file if input_file.is_dir() else input_file.parent
    paths = {
        f"tables.{name}.input.path": directory / table.input.path.name
        for name, table in study.tables.items()
        if table.input and table.input.path and not table.public
    }
    paths = paths if study.tables else {"input.path": input_file}
    return [f"{key}={to_json(str(each)).decode()}" for key, each in paths.items()]


def resolve_rerun_study(
    parent: Run, overrides: Sequence[str], study_path: Path | None, *, exact: bool
) -> tuple[Study, list[str]]:
    """The study for a rerun of `parent`, and the overrides that turn the stored study into it.

    Wherever the stored governance is weaker than the current one, the current one applies.
    `study_path` names the current study file, which is looked up if it is None.
    """
    baseline, inherited = parent.load_study(), []
    if not (exact and parent.release.exists()):  # Else these files are already released.
        inherited = _list_inherited_overrides(baseline, _load_current_study(parent, study_path))
    if exact and (changes := [item for item in inherited if item.startswith("release.")]):
        raise StudyError(
            f"{changes[0].partition('=')[0]} has changed in the study since run {parent.id}, and "
            "an exact repeat would release under the old value. Drop --exact."
        )
    if inherited:
        baseline = override_study(baseline, inherited, Path.cwd())
    study = override_study(baseline, overrides, Path.cwd()) if overrides else baseline
    check_governance(baseline, study)
    return study, [*inherited, *overrides]


def record_study_path(study_directory: StudyDirectory, path: Path) -> None:
    """Store the study file's `path` for reruns. The caller must hold the study lock."""
    write_private_file(study_directory.path / _STUDY_PATH_FILE, str(path.resolve()))


def find_weakened_keys(baseline: Study, study: Study) -> list[str]:
    """The governance keys in which `study` is neither equal to `baseline` nor stricter."""
    old, new = baseline.operations, study.operations
    old_days, new_days = (
        math.inf if item.keep_confidential_days is None else item.keep_confidential_days
        for item in (old, new)
    )
    is_weaker = {
        "name": study.name != baseline.name,
        "operations.sealed_openings": new.sealed_openings > old.sealed_openings,
        "operations.drift.block": old.drift.block and not new.drift.block,
        "operations.drift.rows": old.drift.block and new.drift.rows > old.drift.rows,
        "operations.drift.missing": old.drift.block and new.drift.missing > old.drift.missing,
        "operations.keep_confidential_days": new_days > old_days,
        "differential_privacy": _has_weaker_guarantee(baseline, study),
        "tables": any(  # A public table is released as it is.
            table.public and table != baseline.tables.get(name)
            for name, table in study.tables.items()
        ),
    }
    return [
        *(key for key in is_weaker if is_weaker[key]),
        *_find_weakened_release_keys(baseline.release, study.release),
        *_find_weakened_validation_keys(baseline.validation, study.validation),
    ]


def check_governance(baseline: Study, study: Study) -> None:
    """Raise `StudyError`, naming the keys, if `study` has weaker governance than `baseline`."""
    if keys := find_weakened_keys(baseline, study):
        raise StudyError(
            f"An override cannot weaken or replace {', '.join(keys)}. Remove the override, or "
            "make the change in the study file and use `synthwright run`."
        )


def _has_weaker_guarantee(baseline: Study, study: Study) -> bool:
    old, new = baseline.differential_privacy, study.differential_privacy
    if old is None or new is None:
        return old is not None
    return (
        new.epsilon > old.epsilon
        or new.delta > old.delta
        or (new.total_epsilon or 0) > (old.total_epsilon or 0)
        or new.confirm_public > old.confirm_public
        or study.drafted_from_data < baseline.drafted_from_data
        or study.unit_columns != baseline.unit_columns
        # Without a unit, any `rows_per_unit` turns off the check for a repeated identifier.
        or (not study.unit and old.rows_per_unit is None and new.rows_per_unit is not None)
    )


def _find_weakened_release_keys(old: Release, new: Release) -> Iterator[str]:
    old_people, new_people = (
        {(person.name, person.credential, person.passkey) for person in item.approvers}
        for item in (old, new)
    )
    old_quorum, new_quorum = (item.approvals_needed or len(item.approvers) for item in (old, new))
    if not old_people <= new_people:
        yield "release.approvers"
    elif new_quorum < old_quorum:
        yield "release.approvals_needed"
    elif old_people and new_quorum - len(new_people - old_people) < old_quorum:
        yield "release.approvers"  # The added people could replace the listed ones.
    allowed = [old.destination]
    if old.destination:
        allowed.append(old.destination.model_copy(update={"needs_approval": True}))
    if new.destination not in allowed:
        yield "release.destination"
    if not set(new.cleared_text) <= set(old.cleared_text):
        yield "release.cleared_text"


def _find_weakened_validation_keys(old: Validation, new: Validation) -> Iterator[str]:
    is_stricter = {
        "users": set(new.users) <= set(old.users),
        "staff": set(new.staff) <= set(old.staff),
        "answered": new.answered == "after-review",
        "results": new.results == "staff" or old.results == "public",
        "budget": new.budget.per_user <= old.budget.per_user
        and new.budget.total <= old.budget.total,
    }
    for name in Validation.model_fields:
        if getattr(new, name) != getattr(old, name) and not is_stricter.get(name):
            yield f"validation.{name}"


def _list_inherited_overrides(stored: Study, current: Study) -> list[str]:
    """KEY=VALUE overrides that raise the governance of `stored` to that of `current`."""
    # Validation terms are read from the study file at each request, never from a stored study.
    keys = [k for k in find_weakened_keys(current, stored) if not k.startswith("validation.")]
    if "differential_privacy" in keys:
        # The guarantee also rests on the unit and the public columns, which a rerun would keep.
        raise StudyError(
            "The study now has a stricter differential_privacy, or another privacy unit, than "
            "this run stored. Use `synthwright run` on the study file."
        )
    if set(keys) & set(_APPROVAL_KEYS):
        keys += _APPROVAL_KEYS
    overrides = []
    for key in dict.fromkeys(keys):
        value = current.model_dump(mode="json")
        for name in key.split("."):
            value = value[name]
        overrides.append(f"{key}={to_json(value).decode()}")
    return overrides


def _load_current_study(parent: Run, study_path: Path | None) -> Study:
    """The current study file of `parent`, or else the study that its latest run stored."""
    directory, name = StudyDirectory.from_run(parent), parent.load_study().name
    if study_path is not None:
        if (study := load_study(study_path)).name != name:
            raise StudyError(
                f"Run {parent.id} belongs to study {name!r}, and {study_path} is study "
                f"{study.name!r}. Name one of that study's runs."
            )
        return study
    with suppress(FileNotFoundError):
        path = Path((directory.path / _STUDY_PATH_FILE).read_text(encoding="utf-8"))
        if path.exists() and (study := load_study(path)).name == name:
            return study
    studies = _find_study_files(directory.path.parents[1], name)
    if len(studies) > 1:
        raise StudyError(
            f"{' and '.join(map(str, studies))} are each named {name!r}, so it is unclear whose "
            "approvers apply. Give the current study file with --study."
        )
    runs = [
        directory.get_run(e.run_id) for e in directory.ledger.list_entries() if not e.origin.parent
    ]
    latest = next((run for run in reversed(runs) if (run.directory / STUDY_FILE).exists()), parent)
    return next(iter(studies.values()), None) or latest.load_study()


def _find_study_files(directory: Path, name: str) -> dict[Path, Study]:
    """The studies called `name` in `directory`, which by default contains their workspace."""
    studies = {}
    for path in sorted([*directory.glob("*.yaml"), *directory.glob("*.yml")]):
        with suppress(StudyError):  # Requests and other YAML files may be there too.
            studies[path] = load_study(path)
    return {path: study for path, study in studies.items() if study.name == name}

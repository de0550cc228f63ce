"""The study behind a call: a file or mapping, with the keyword arguments applied."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from synthwright.core.column import Role
from synthwright.core.errors import StudyError
from synthwright.io.table_builder import normalize_name
from synthwright.schemas.loading import load_study, parse_mapping
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.workspace.paths import resolve_workspace
from synthwright.workspace.storage import write_private_file

type StudyLike = Study | Mapping[str, Any] | Path | str | None
type Texts = str | Iterable[str] | None
type UseCases = Mapping[str, Any] | Iterable[Mapping[str, Any]] | None

ESTIMATOR_METHOD = "estimator"  # The name of an estimator that is passed as `method`.


def to_study(study: StudyLike) -> Study:
    """Convert `study` from a path, a mapping or None (the defaults) to a `Study`."""
    if isinstance(study, Path | str):
        return load_study(study)
    if not isinstance(study, Study | Mapping | None):
        raise StudyError(f"`study` takes a path or a dictionary, not a {type(study).__name__}.")
    return study if isinstance(study, Study) else parse_mapping(study or {}, Study)


def find_accountant_workspace(study: StudyLike, workspace: Path | str | None) -> Path | None:
    """The workspace that records a private study's loss: `workspace`, or a study file's own."""
    study_file = Path(study) if isinstance(study, Path | str) else None
    if (study_file is None and workspace is None) or not to_study(study).differential_privacy:
        return None
    return resolve_workspace(None if workspace is None else Path(workspace), study_file)


def override_plan(study: Study, **settings: object) -> Study:
    """Return a copy of `study` whose `synthesis` has those of `settings` that are not None."""
    overrides = {key: value for key, value in settings.items() if value is not None}
    plan = parse_mapping(study.synthesis.model_dump(exclude_unset=True) | overrides, Plan)
    return study.model_copy(update={"synthesis": plan})


def resolve_method(
    method: Any, estimators: Mapping[str, Any] | None
) -> tuple[str | None, Mapping[str, Any] | None]:
    """Return the name of `method`, and `estimators` with it added if it is an estimator."""
    if method is None or isinstance(method, str):
        return method, estimators
    return ESTIMATOR_METHOD, {**(estimators or {}), ESTIMATOR_METHOD: method}


def build_study(
    study: StudyLike,
    rules: Texts,
    keys: Texts,
    sensitive: Texts,
    weight: str | None,
    unit: Texts,
    use_cases: UseCases,
) -> Study:
    """Return `study` with further `rules` and `use_cases`, the columns' roles, and `unit`."""
    study = to_study(study)
    if all(value is None for value in (rules, keys, sensitive, weight, unit, use_cases)):
        return study
    settings = _dump_study(study)
    roles: dict[str, Role] = {}
    for role, names in ((Role.KEY, keys), (Role.SENSITIVE, sensitive), (Role.WEIGHT, weight)):
        for name in map(normalize_name, _to_list(names)):
            if roles.setdefault(name, role) is not role:
                raise StudyError(f"{name} is given two roles, {roles[name]} and {role}. Keep one.")
            settings.setdefault("columns", {}).setdefault(name, {})["role"] = role
    for key, items in (("rules", _to_list(rules)), ("use_cases", _to_list(use_cases))):
        for item in items:
            if item not in settings.setdefault(key, []):
                settings[key].append(item)
    if unit_names := _to_list(unit):
        settings.setdefault("gold", {})["unit"] = unit_names if unit_names[1:] else unit_names[0]
    return parse_mapping(settings, Study)


def save_study(study: StudyLike, path: Path | str, *, input: Path | str | None = None) -> Path:
    """Write the keys that `study` sets to the study file `path`, and return that path.

    `input` is the data file, as seen from the working directory. The study refers to it from
    `path`, so the two can move together. Only the owner can read the file.
    """
    path, study = Path(path).expanduser(), to_study(study)
    if path.suffix.lower() not in (".yaml", ".yml") or not path.resolve().parent.is_dir():
        raise StudyError("`path` needs the name of a .yaml file, in a directory that exists.")
    if study.synthesis.method == ESTIMATOR_METHOD not in study.synthesis.estimators:
        raise StudyError(
            "A study file cannot hold an estimator object. Declare it in synthesis.estimators."
        )
    settings = _dump_study(study)
    if input is not None:
        source = settings.setdefault("input", {})
        source.pop("database", None)
        source["path"] = os.path.relpath(Path(input).expanduser().resolve(), path.resolve().parent)
    to_study(settings)  # Raises `StudyError` if `input` conflicts with another key.
    ordered = {key: settings[key] for key in Study.model_fields if settings.get(key)}
    write_private_file(path, yaml.safe_dump(ordered, sort_keys=False, allow_unicode=True))
    return path


def _dump_study(study: Study) -> dict[str, Any]:
    return study.model_dump(mode="json", exclude_unset=True, by_alias=True)


def _to_list(value: Any) -> list[Any]:
    """A list of the items of `value`. A string, a number or a mapping is one item."""
    if value is None:
        return []
    if hasattr(value, "iloc"):
        raise StudyError(f"A setting takes names, not a {type(value).__name__} of data.")
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    is_single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)

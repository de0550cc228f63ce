"""Prevents a command's output from overwriting its inputs."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from synthwright.core.errors import StudyError
from synthwright.io.file_formats import get_catalog_path
from synthwright.io.input_files import split_pattern
from synthwright.schemas.study import Study
lazy from synthwright.io.database import get_database_path


def check_outputs(
    output_paths: Sequence[Path], option: str, study: Study, input_paths: Iterable[Path | None] = ()
) -> None:
    """Raise `StudyError` if an output is an input file, or would be read as one in a later run.

    The inputs are those of `study`, and `input_paths`, which may be patterns. Symbolic and hard
    links count as their targets. `option` is the command-line option that names the outputs.
    """
    for pattern in _list_input_patterns(study, input_paths):
        input_files = _list_matches(pattern)
        input_files += [get_catalog_path(p) for p in input_files if p.suffix.lower() == ".sas7bdat"]
        for output_path in output_paths:
            if any(_is_same_file(output_path, input_file) for input_file in input_files):
                raise StudyError(
                    f"Writing {output_path} would overwrite the input {pattern}. "
                    f"Give {option} another name."
                )
            if _matches_pattern(output_path, pattern):
                raise StudyError(
                    f"{output_path} matches the input pattern {pattern}, so a later run would "
                    f"read it as the input. Give {option} another name or directory."
                )


def _list_input_patterns(study: Study, input_paths: Iterable[Path | None]) -> Iterator[Path]:
    paths = list(input_paths)
    household_source = study.households.file if study.households else None
    for source in filter(None, (*study.inputs.values(), household_source)):
        database_path = get_database_path(source.database) if source.database else None
        paths += [source.path, source.catalog, database_path]
    if watch := study.operations.watch:
        paths.append(watch.folder / watch.pattern)
    return filter(None, paths)


def _list_matches(pattern: Path) -> list[Path]:
    if pattern.is_file():
        return [pattern]
    directory, relative_pattern = split_pattern(pattern)
    return [pattern, *directory.glob(relative_pattern)]


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _matches_pattern(output_path: Path, pattern: Path) -> bool:
    """Whether `pattern` would match `output_path` once that is written."""
    if pattern.is_file():
        return False
    directory, relative_pattern = split_pattern(pattern)
    directory = directory.resolve()
    # A wildcard may match a symbolic link to the output's directory.
    matches = [pattern.parent] if pattern.parent.is_dir() else _list_matches(pattern.parent)
    parents = [parent.resolve() for parent in matches]
    for path in (output_path.resolve(), output_path.parent.resolve() / output_path.name):
        if path.parent in parents and Path(path.name).full_match(pattern.name):
            return True
        if directory in path.parents and path.relative_to(directory).full_match(relative_pattern):
            return True
    return False

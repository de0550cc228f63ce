"""Names and finds the files of related tables in a directory."""

from collections import Counter
from itertools import count, takewhile
from pathlib import Path

from synthwright.core.errors import DataError
from synthwright.io.file_formats import INPUT_FORMATS, WRITER_LOADERS, get_format_suffix
from synthwright.schemas.study import Study


def get_file_stem(path: Path) -> str:
    """The name of `path` without its format's suffix, which may be `.csv.gz`."""
    return path.name[: len(path.name) - len(get_format_suffix(path))]


def name_table_files(study: Study, implicate_number: int | None = None) -> dict[str, str]:
    """Each table's file name, which is its input's, with `_N` for an `implicate_number`.

    The table's name stands in for a pattern, a query or a name that several tables share, and CSV
    for a format that cannot be written.
    """
    stems, suffixes = {}, {}
    for name, spec in study.tables.items():
        if spec.implicit:
            continue
        path = spec.input.path if spec.input and spec.input.path else Path(name)
        is_plain = get_format_suffix(path) and not set("*?[") & set(path.name)
        stems[name] = get_file_stem(path) if is_plain else name
        is_writable = get_format_suffix(path) in WRITER_LOADERS
        suffixes[name] = path.name.removeprefix(get_file_stem(path)) if is_writable else ".csv"
    if max(Counter(stem.lower() for stem in stems.values()).values()) > 1:
        stems = {name: name for name in stems}
    number = "" if implicate_number is None else f"_{implicate_number}"
    return {name: f"{stem}{number}{suffixes[name]}" for name, stem in stems.items()}


def find_table_files(directory: Path, study: Study) -> dict[str, Path]:
    """The file in `directory` of each table of `study`. A public table may have none."""
    paths = _match_files(directory, study, None)
    file_names = name_table_files(study)
    if missing := [n for n in file_names if n not in paths and not study.tables[n].public]:
        raise DataError(
            f"{directory} has no file for {', '.join(missing)}. "
            f"Name each as its input or its table, such as {file_names[missing[0]]}."
        )
    return paths


def find_implicate_files(directory: Path, study: Study) -> list[dict[str, Path]]:
    """The files of each implicate in `directory`, which are numbered if there are several."""
    numbered = (_match_files(directory, study, number) for number in count(1))
    required_names = {n for n in name_table_files(study) if not study.tables[n].public}
    implicates = list(takewhile(lambda paths: required_names <= set(paths), numbered))
    return implicates or [find_table_files(directory, study)]


def _match_files(directory: Path, study: Study, implicate_number: int | None) -> dict[str, Path]:
    formats = list(INPUT_FORMATS)
    files = [path for path in directory.iterdir() if get_format_suffix(path) in formats]
    files.sort(key=lambda path: formats.index(get_format_suffix(path)))
    number = "" if implicate_number is None else f"_{implicate_number}"
    paths = {}
    for name, file_name in name_table_files(study, implicate_number).items():
        stems = (get_file_stem(Path(file_name)), f"{name}{number}")
        matches = [path for path in files if path.name == file_name]
        matches += [path for stem in stems for path in files if get_file_stem(path) == stem]
        if matches:
            paths[name] = matches[0]
    return paths

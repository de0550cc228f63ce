"""Lists the files that an input's path, pattern or directory selects."""

from pathlib import Path
from urllib.parse import unquote

from synthwright.core.errors import DataError
from synthwright.schemas.input import Input

_TEMPORARY_PREFIXES = (".", "~$")
_METADATA_PREFIX = "_"  # As in the _SUCCESS file and _temporary directory that Spark writes.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def split_pattern(path: Path) -> tuple[Path, str]:
    """The deepest existing directory in `path`, and the rest of `path` as a glob pattern.

    If `path` is a directory, the pattern matches everything below it.
    """
    if path.is_dir():
        return path.absolute(), "**/*"
    # Only the part that does not exist is a pattern: a real directory's name may hold brackets.
    directory = next(parent for parent in path.absolute().parents if parent.is_dir())
    return directory, str(path.absolute().relative_to(directory))


def list_matches(path: Path) -> list[Path]:
    """`path` if it is a file, or else the files that it matches or contains, sorted by path."""
    if path.is_file():
        return [path]
    directory, pattern = split_pattern(path)
    prefixes = (*_TEMPORARY_PREFIXES, _METADATA_PREFIX) if path.is_dir() else _TEMPORARY_PREFIXES
    matches = [
        match
        for match in sorted(directory.glob(pattern))
        if match.is_file()
        and not any(
            part.startswith(prefixes) and "=" not in part
            for part in match.relative_to(directory).parts
        )
    ]
    if not matches:
        raise DataError(f"No file is at {path}. Check the path, which is relative to the study.")
    return matches


def select_input_files(source: Input) -> tuple[list[Path], str | None]:
    """The files to read for `source`, and a notice if its path matches several."""
    if source.path is None:
        return [], None
    matches = list_matches(source.path)
    if len(matches) == 1:
        return matches, None
    # A directory is read whole: one partition of it is never the intended input.
    if source.matches == "all" or source.path.is_dir():
        return matches, f"Read the {len(matches):,} files of {source.path.name} as one table."
    newest = max(matches, key=lambda match: (match.stat().st_mtime_ns, match.name))
    return [newest], (
        f"{len(matches):,} files match {source.path.name}, and only the newest was read: "
        f"{format_file_name(newest, source.path)}. To read them as one table, set input.matches "
        "to all."
    )


def format_file_name(file: Path, pattern: Path) -> str:
    """The part of `file` that `pattern` matched, without partition values, which are cells."""
    parts = _get_matched_parts(file, pattern)
    directories = [f"{part.partition('=')[0]}=*" if "=" in part else part for part in parts[:-1]]
    return "/".join([*directories, file.name])


def parse_partition_values(file: Path, pattern: Path) -> dict[str, str | None]:
    """The `column=value` directories in the part of `file` that `pattern` matched."""
    pairs = (part.split("=", 1) for part in _get_matched_parts(file, pattern)[:-1] if "=" in part)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs
    }


def _get_matched_parts(file: Path, pattern: Path) -> tuple[str, ...]:
    return file.absolute().relative_to(split_pattern(pattern)[0]).parts

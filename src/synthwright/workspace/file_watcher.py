"""Detects when a new input file has been written completely."""

from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from synthwright.schemas.operations import Watch

_TEMPORARY_PREFIXES = (".", "~")
_TEMPORARY_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload")


class FileSnapshot(NamedTuple):
    modified_ns: int
    path: Path
    size: int


class FileWatcher:
    """Polls a watch directory. Of the files that exist at startup, it reports only the newest.

    With `is_batched`, for related tables, it waits until all new files are stable, and reports one.
    """

    def __init__(self, watch: Watch, *, is_batched: bool = False) -> None:
        self._watch, self._is_batched = watch, is_batched
        self._handled_files = set(sorted(self._scan_directory())[:-1])
        self._first_seen_times: dict[FileSnapshot, float] = {}

    def poll_stable_files(self, now: float) -> list[FileSnapshot]:
        """List unhandled files unchanged for `quiet_seconds` at time `now` (s), oldest first."""
        pending_files = self._scan_directory() - self._handled_files
        self._first_seen_times = {
            file: self._first_seen_times.get(file, now) for file in pending_files
        }
        quiet_seconds = self._watch.quiet_seconds
        stable_files = sorted(
            file
            for file, first_seen_time in self._first_seen_times.items()
            if now - first_seen_time >= quiet_seconds
        )
        if not self._is_batched:
            return stable_files
        if len(stable_files) < len(pending_files):
            return []
        self._handled_files.update(stable_files[:-1])
        return stable_files[-1:]

    def mark_handled(self, file: FileSnapshot) -> None:
        self._handled_files.add(file)

    def _scan_directory(self) -> set[FileSnapshot]:
        snapshots = set()
        for path in filter(self._is_input_file, self._watch.folder.iterdir()):
            with suppress(FileNotFoundError):  # Renamed since it was listed.
                if (stat_result := path.stat()).st_size:
                    snapshots.add(FileSnapshot(stat_result.st_mtime_ns, path, stat_result.st_size))
        return snapshots

    def _is_input_file(self, path: Path) -> bool:
        name, marker = path.name, self._watch.marker
        is_temporary = name.startswith(_TEMPORARY_PREFIXES) or name.endswith(_TEMPORARY_SUFFIXES)
        has_marker = marker is None or path.with_name(name + marker).exists()
        return (
            fnmatch(name, self._watch.pattern)
            and has_marker
            and not is_temporary
            and path.is_file()
        )

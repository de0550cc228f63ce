"""Creates a file or directory completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_PREFIX = ".unfinished-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield an unused path beside `path`, at which the caller creates a file or directory.

    It is renamed to `path` if the block raises no exception, and deleted otherwise. A file is
    flushed to disk first. The rename fails if `path` is a non-empty directory.
    """
    temporary_path = path.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}-{path.name}")
    try:
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if there is one."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists(follow_symlinks=False):
        path.unlink()

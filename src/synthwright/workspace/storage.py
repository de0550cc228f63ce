"""Atomic creation of files and directories that only their owner can read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from synthwright.core.atomic_write import TEMPORARY_PREFIX, write_atomically
from synthwright.core.atomic_write import remove_path as remove_path
from synthwright.core.seed import Seed


def create_private_directory(path: Path) -> Path:
    """Create `path` with mode 0700 unless it exists, and return it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private_file(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, with mode 0600."""
    with write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(text, encoding="utf-8")


def write_seed(path: Path, seed: Seed) -> None:
    """Write the secret of `seed` to `path` atomically, with mode 0600."""
    write_private_file(path, str(seed.reveal_secret()))


def read_seed(path: Path) -> Seed:
    """Read the seed that `write_seed` stored at `path`."""
    return Seed(int(path.read_text()))


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory, and rename it to `path` if the block raises no exception."""
    with write_atomically(path) as temporary_path:
        yield create_private_directory(temporary_path)


def remove_temporary_paths(directory: Path) -> None:
    """Remove the temporary files and directories that a killed process left in `directory`."""
    for path in list(directory.rglob(f"{TEMPORARY_PREFIX}*")):
        remove_path(path)

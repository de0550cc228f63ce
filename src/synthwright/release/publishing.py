"""Atomic publication of a package, which never overwrites a published version."""

import errno
import json
import os
import shutil
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

lazy import fsspec
lazy from fsspec.implementations.local import LocalFileSystem

from synthwright.core.atomic_write import TEMPORARY_PREFIX, remove_path, write_atomically
from synthwright.core.errors import DataError, StudyError, SynthwrightError
from synthwright.release.checksums import verify_package
from synthwright.schemas.release import Destination

_RETRY_HINT = "Put that right, and finish the run with `synthwright approve`."


def publish_package(package: Path, expected_sha256: str, destination: Destination) -> str:
    """Copy `package`, whose checksum is `expected_sha256`, to `destination`.

    Returns the published location. Publishing an identical version again is a no-op.
    """
    descriptor = json.loads((package / "datapackage.json").read_bytes())
    name = f"{descriptor['name']}-{descriptor['version']}"
    try:
        if destination.folder:
            return _publish_to_directory(package, expected_sha256, destination.folder / name)
        return _publish_to_url(package, expected_sha256, str(destination.url), f"{name}.zip")
    except OSError as error:
        cause = error.strerror or str(error) or type(error).__name__
        if error.errno == errno.EROFS:
            cause += "; under systemd, add it to the unit's ReadWritePaths"
    raise DataError(
        f"`release.destination` cannot be written ({cause}), so nothing was released. {_RETRY_HINT}"
    )


def create_public_directory(path: Path) -> None:
    """Create `path` and its missing parents, readable by all whatever the umask."""
    for directory in reversed((path, *path.parents)):
        if not directory.is_dir():
            directory.mkdir(exist_ok=True)
            # The set-group-ID bit, which it may have inherited, is kept.
            directory.chmod(directory.stat().st_mode | 0o755)


def _publish_to_directory(package: Path, expected_sha256: str, target: Path) -> str:
    if target.exists():
        _require_matching_checksum(target, expected_sha256, target.name)
        return str(target)
    create_public_directory(target.parent)
    try:
        _copy_and_rename(
            package, expected_sha256, package.parent / _get_temporary_name(target.name), target
        )
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # A rename cannot cross file systems, so the copy has to be staged at the destination.
        _copy_and_rename(
            package, expected_sha256, target.with_name(_get_temporary_name(target.name)), target
        )
    return str(target)


def _copy_and_rename(
    package: Path, expected_sha256: str, temporary_path: Path, target: Path
) -> None:
    remove_path(temporary_path)
    temporary_path.mkdir(mode=0o700)
    try:
        for path in package.iterdir():
            with path.open("rb") as source, (temporary_path / path.name).open("wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
            (temporary_path / path.name).chmod(0o644)
        _require_matching_checksum(temporary_path, expected_sha256, target.name)
        temporary_path.chmod(0o755)
        temporary_path.rename(target)  # Fails if the target is a non-empty directory.
    finally:
        remove_path(temporary_path)


def _publish_to_url(package: Path, expected_sha256: str, url: str, name: str) -> str:
    """Publish one zip file: object stores create a file atomically, but not a directory."""
    try:
        filesystem, directory = fsspec.core.url_to_fs(url, skip_instance_cache=True)
    except (ImportError, ValueError) as error:
        raise StudyError(f"`release.destination.url` cannot be used: {error}") from None
    target = f"{directory.rstrip('/')}/{name}"
    if not _is_published(filesystem, target, expected_sha256):
        with _create_temporary_zip(package, expected_sha256, name) as archive:
            if isinstance(filesystem, LocalFileSystem):
                _copy_local_file(archive, Path(target))
            else:
                _upload_file(filesystem, archive, target, expected_sha256)
    return f"{url.rstrip('/')}/{name}"


def _is_published(filesystem: Any, target: str, expected_sha256: str) -> bool:
    """Whether `target` is known to hold the package. Raises `StudyError` if it holds another."""
    try:
        with filesystem.open(target, "rb") as stream:
            _require_matching_checksum(stream, expected_sha256, target.rpartition("/")[2])
    except FileNotFoundError, PermissionError:
        return False  # Without the right to list a bucket, S3 answers 403 for a missing key.
    except OSError, SynthwrightError:
        raise
    except Exception as error:  # A protocol's library raises its own types, as for a timeout.
        raise OSError(str(error) or type(error).__name__) from None
    return True


def _upload_file(filesystem: Any, archive: Path, target: str, expected_sha256: str) -> None:
    """Create `target` with one exclusive write: on S3, a PUT with `If-None-Match: *`."""
    try:
        filesystem.put_file(str(archive), target, mode="create")
        return
    except FileNotFoundError, PermissionError:
        raise
    except FileExistsError:
        cause = "a file of that name exists, and cannot be read to compare it"
    except Exception as error:
        cause = str(error) or type(error).__name__
    # Another writer came first, or the store took the file and its response was lost.
    with suppress(OSError):
        if _is_published(filesystem, target, expected_sha256):
            return
    raise DataError(
        f"The upload of {target} was not confirmed ({cause}). The run is not released, but the "
        f"file may be at the destination. {_RETRY_HINT}"
    )


def _copy_local_file(source: Path, target: Path) -> None:
    create_public_directory(target.parent)
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
        temporary_path.chmod(0o644)


@contextmanager
def _create_temporary_zip(package: Path, expected_sha256: str, name: str) -> Iterator[Path]:
    path = package.parent / _get_temporary_name(name)
    try:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(package.iterdir()):
                archive.write(file, file.name)
                archive.getinfo(file.name).external_attr = (stat.S_IFREG | 0o644) << 16
        _require_matching_checksum(path, expected_sha256, name)
        yield path
    finally:
        remove_path(path)


def _get_temporary_name(name: str) -> str:
    return f"{TEMPORARY_PREFIX}{name}"


def _require_matching_checksum(package: Path | IO[bytes], expected_sha256: str, name: str) -> None:
    with suppress(DataError):
        if verify_package(package) == expected_sha256:
            return
    raise StudyError(
        f"The destination holds a {name} that is not this package, and a published version is "
        "never replaced. Give `release.version` a new value, or leave it out."
    )

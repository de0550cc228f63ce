"""A package's checksum manifest, in the format that `sha256sum --check` reads."""

import hashlib
import re
import zipfile
import zlib
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast
from zipfile import Path as ZipPath

from synthwright.core.errors import DataError

CHECKSUMS = "SHA256SUMS"
_MANIFEST_LINE = re.compile(r"([0-9a-f]{64})  ([\w.-]+)")


def compute_file_sha256(path: Path | ZipPath) -> str:
    """The SHA-256 digest of the file at `path`, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()


def write_checksums(directory: Path) -> None:
    """Write the manifest of every file in `directory`."""
    lines = [f"{compute_file_sha256(path)}  {path.name}\n" for path in sorted(directory.iterdir())]
    (directory / CHECKSUMS).write_bytes("".join(lines).encode())


def verify_package(package: Path | IO[bytes]) -> str:
    """Check the directory or zip archive `package` against its manifest.

    Returns the package checksum, which is the manifest's SHA-256. Raises `DataError` on a mismatch.
    """
    if isinstance(package, Path) and package.is_dir():
        return _verify_directory(package)
    try:
        with zipfile.ZipFile(package) as archive:
            return _verify_directory(ZipPath(archive))
    except FileNotFoundError, zipfile.BadZipFile, zlib.error:
        raise DataError("The package is not there, or is not a folder or a whole zip.") from None


def is_package_file(path: Path, package_sha256: str | None) -> bool:
    """Whether `path` is an unaltered file of the package whose checksum is `package_sha256`."""
    manifest_path = path.with_name(CHECKSUMS)
    if not manifest_path.is_file() or compute_file_sha256(manifest_path) != package_sha256:
        return False
    expected_hash = _read_manifest(path.parent).get(path.name)
    return path == manifest_path or compute_file_sha256(path) == expected_hash


def _verify_directory(directory: Path | ZipPath) -> str:
    expected_hashes = _read_manifest(directory)
    paths_by_name = {path.name: path for path in directory.iterdir() if path.name != CHECKSUMS}
    errors = [
        f"{name} is missing" for name in sorted(expected_hashes.keys() - paths_by_name.keys())
    ]
    for name, path in sorted(paths_by_name.items()):
        if name not in expected_hashes:
            errors.append(f"{name} does not belong to it")
        elif not path.is_file() or compute_file_sha256(path) != expected_hashes[name]:
            errors.append(f"{name} has been altered")
    if errors:
        raise DataError(f"The package does not match its checksums: {'; '.join(errors)}.")
    return compute_file_sha256(directory / CHECKSUMS)


def _read_manifest(directory: Path | ZipPath) -> dict[str, str]:
    if not (directory / CHECKSUMS).is_file():
        raise DataError(f"There is no {CHECKSUMS} file, so this is not a whole package.")
    text = (directory / CHECKSUMS).read_text(encoding="utf-8", errors="replace")
    lines = [_MANIFEST_LINE.fullmatch(line) for line in text.splitlines()]
    if not lines or not all(lines):
        raise DataError(f"The package's {CHECKSUMS} file is damaged.")
    return {line[2]: line[1] for line in lines if line}

"""Computes the SHA-256 hash that identifies a run's input."""

import hashlib
import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd

from synthwright.core.errors import DataError, InputUnavailable
from synthwright.core.table import Table
from synthwright.gold.preparation import InputSource, read_source
from synthwright.gold.preprocessing import resolve_input_specs
from synthwright.io.input_files import parse_partition_values, select_input_files
from synthwright.schemas.input import Input
from synthwright.schemas.study import Study

_BLOCK_BYTES = 2**20

type _FileSignature = list[tuple[int, int, int]]  # Each file's inode, size and modification time.


@contextmanager
def hash_input_in_background(
    source: InputSource, study: Study
) -> Iterator[Callable[[Table], tuple[str, str]]]:
    """Hash the files of `source` on a thread, and raise `InputUnavailable` if one changes.

    Yields a function from the table as read to the input's name and hash. The hash covers a file's
    bytes, or the cells of a query or data frame. If `study` has a household file, it is the hash of
    both hashes.
    """
    household_source = study.households.file if study.households else None
    sources = [source] if household_source is None else [source, household_source]
    signatures = [_get_file_signature(part) for part in sources]
    cancel_event = Event()  # An error does not wait for the hash of a large file.
    with ThreadPoolExecutor(1) as executor:
        hash_futures = [
            executor.submit(_hash_files, part, cancel_event) if _list_files(part) else None
            for part in sources
        ]

        def get_input_hash(table: Table) -> tuple[str, str]:
            sha256 = hash_futures[0].result() if hash_futures[0] else _hash_table(table)
            if household_source is not None:
                specs = resolve_input_specs(study)
                household_sha256 = (
                    hash_futures[1].result()
                    if hash_futures[1]
                    else _hash_table(read_source(household_source, specs, study).table)
                )
                sha256 = hashlib.sha256(f"{sha256}{household_sha256}".encode()).hexdigest()
            return _get_source_name(source), sha256

        try:
            yield get_input_hash
        except DataError:
            _check_sources_unchanged(sources, signatures)  # A partly written file looks corrupt.
            raise
        finally:
            cancel_event.set()
    _check_sources_unchanged(sources, signatures)


def _list_files(source: InputSource) -> list[Path]:
    return select_input_files(source)[0] if isinstance(source, Input) else []


def _get_source_name(source: InputSource) -> str:
    if isinstance(source, pd.DataFrame):
        return "data frame"
    if source.path is None:
        return "SQL query"
    files = _list_files(source)
    return files[0].name if len(files) == 1 else source.path.name


def _get_file_signature(source: InputSource) -> _FileSignature:
    statuses = (path.stat() for path in _list_files(source))
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]


def _check_sources_unchanged(sources: list[InputSource], signatures: list[_FileSignature]) -> None:
    for source, signature in zip(sources, signatures, strict=True):
        if _get_file_signature(source) != signature:
            raise InputUnavailable(
                f"{_get_source_name(source)} changed while it was being read. "
                "Run again once its export has finished."
            ) from None


def _hash_files(source: InputSource, cancel_event: Event) -> str:
    """The hash of the file of `source`, or of each file's hash and partition values."""
    assert isinstance(source, Input) and source.path is not None
    entries = [
        (_hash_file(path, cancel_event), parse_partition_values(path, source.path))
        for path in _list_files(source)
    ]
    if len(entries) == 1:
        return entries[0][0]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def _hash_file(path: Path, cancel_event: Event) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while not cancel_event.is_set() and (block := file.read(_BLOCK_BYTES)):
            digest.update(block)
    return digest.hexdigest()


def _hash_table(table: Table) -> str:
    digest = hashlib.sha256(repr(table.names).encode())
    for values in (*(table.frame[name].array for name in table.names), *table.missing.values()):
        if isinstance(values, pd.Categorical):
            digest.update(repr(values.categories.tolist()).encode())
            values = values.codes
        digest.update(np.ascontiguousarray(values).view(np.uint8).data)
    return digest.hexdigest()

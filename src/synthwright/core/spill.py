"""Large arrays in memory-mapped files, so that a table need not fit in memory.

A spilled array is an ordinary NumPy array. Its file has no name, so no other process can open it,
and it is deleted with the last reference, also if the process is killed.
"""

import errno
import mmap
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Buffer, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from synthwright.core.errors import SynthwrightError
lazy from synthwright.core.jit import map_on_threads

MIN_SPILLED_BYTES = 2**23
CHUNK_ROWS = 2**18
"""The rows of a large table that a streaming pass holds at once. No result depends on it."""
BLOCK_BYTES = 2**24
"""The same for the bytes of a file."""

_RELEASE_INTERVAL_SECONDS = 0.1
_MAX_ARENA_FILE_BYTES = 2**27
_ALIGNMENT_BYTES = 64

_directories: list[Path] = []
_mappings: weakref.WeakKeyDictionary[mmap.mmap, range] = weakref.WeakKeyDictionary()  # Addresses.
_mappings_lock = threading.Lock()


@contextmanager
def use_spill_directory(directory: Path) -> Iterator[None]:
    """Spill large arrays to `directory` within the block, in every thread. Otherwise none are."""
    _directories.append(directory)
    try:
        yield
    finally:
        del _directories[-1 - _directories[::-1].index(directory)]


def allocate_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialized array, which is spilled from `MIN_SPILLED_BYTES` on."""
    if not _is_spilled(shape, dtype):
        return np.empty(shape, dtype)
    mapping = _create_mapping(_directories[-1], int(np.prod(shape)) * np.dtype(dtype).itemsize)
    array = np.frombuffer(mapping, dtype).reshape(shape)
    with _mappings_lock:
        _mappings[mapping] = range(array.ctypes.data, array.ctypes.data + array.nbytes)
        _start_release_thread()
    return array


def spill_array[Array: NDArray[Any]](array: Array) -> Array:
    """`array`, or a spilled copy if `allocate_array` would spill one of its shape."""
    if not _is_spilled(array.shape, array.dtype) or _is_mapped(array):
        return array
    spilled = allocate_array(array.shape, array.dtype)
    spilled[...] = array
    return spilled  # type: ignore[return-value]


def concatenate_arrays(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The one-dimensional `parts` end to end, spilled if large. A single part is not copied."""
    if len(parts) == 1:
        return spill_array(parts[0])
    dtype = np.result_type(*{part.dtype for part in parts})
    return np.concatenate(parts, out=allocate_array(sum(map(len, parts)), dtype))


def concatenate_blocks(blocks: Iterable[Buffer]) -> memoryview:
    """The bytes of `blocks` end to end, spilled if large, also while they arrive."""
    arena = SpillArena()
    parts = [arena.store_array(np.frombuffer(block, np.uint8)) for block in blocks]
    return concatenate_arrays(parts).data if parts else memoryview(b"")


def compute_by_chunk(
    function: Callable[[slice], NDArray[Any]], row_count: int, dtype: DTypeLike
) -> NDArray[Any]:
    """The results of `function` for each of `iterate_chunks`, end to end and spilled if large.

    Several chunks are computed on threads.
    """
    result = allocate_array(row_count, dtype)

    def fill_chunk(chunk: slice) -> None:
        result[chunk] = function(chunk)

    if row_count > CHUNK_ROWS:
        map_on_threads(fill_chunk, iterate_chunks(row_count))
    elif row_count:
        fill_chunk(slice(0, row_count))
    return result


class SpillArena:
    """Spills many small arrays, such as the batches of a reader, once they are large in total."""

    def __init__(self) -> None:
        self._stored_byte_count = 0
        self._free_bytes = np.empty(0, np.uint8)
        self._lock = threading.Lock()

    def store_array[Array: NDArray[Any]](self, array: Array) -> Array:
        """The one-dimensional `array`, or a copy in a file that it shares with other arrays."""
        if not array.nbytes or _is_mapped(array):
            return array
        with self._lock:
            self._stored_byte_count += array.nbytes
            if not _is_spilled(self._stored_byte_count, np.uint8):
                return array
            byte_count = -(-array.nbytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
            if byte_count > len(self._free_bytes):
                file_bytes = min(self._stored_byte_count, _MAX_ARENA_FILE_BYTES)
                self._free_bytes = allocate_array(max(byte_count, file_bytes), np.uint8)
            stored, self._free_bytes = np.split(self._free_bytes, [byte_count])
        stored = stored[: array.nbytes].view(array.dtype)
        stored[...] = array
        return stored  # type: ignore[return-value]


def iterate_blocks(content: memoryview, overlap_bytes: int = 0) -> Iterator[memoryview]:
    """Consecutive blocks of `BLOCK_BYTES` of `content`, each with `overlap_bytes` of the next."""
    for start in range(0, len(content), BLOCK_BYTES):
        yield content[start : start + BLOCK_BYTES + overlap_bytes]


def iterate_chunks(row_count: int) -> Iterator[slice]:
    """Consecutive slices of up to `CHUNK_ROWS` that cover `row_count` rows."""
    for start in range(0, row_count, CHUNK_ROWS):
        yield slice(start, min(start + CHUNK_ROWS, row_count))


def _is_spilled(shape: int | tuple[int, ...], dtype: DTypeLike) -> bool:
    if not _directories or np.dtype(dtype).hasobject:
        return False
    return bool(np.prod(shape) * np.dtype(dtype).itemsize >= MIN_SPILLED_BYTES)


def _is_mapped(array: NDArray[Any]) -> bool:
    if not _mappings:
        return False
    address = array.ctypes.data
    with _mappings_lock:
        return any(address in addresses for addresses in _mappings.values())


def _create_mapping(directory: Path, byte_count: int) -> mmap.mmap:
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            # Otherwise a full disk would kill the process at a later write, with SIGBUS.
            os.posix_fallocate(file.fileno(), 0, byte_count)
            return mmap.mmap(file.fileno(), byte_count, trackfd=False)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    raise SynthwrightError(
        f"The disk of {directory} is full. A large table is held there in temporary files. "
        "Free some space, or choose a larger disk: with --workspace for a run, and with TMPDIR "
        "for other commands."
    )


def release_pages() -> None:
    """Hand mapped pages back to the page cache, which writes them out as memory is needed.

    Left mapped, they would count against the process's limit, as under Dask. A thread calls this
    regularly; a loop that reads scattered rows of many columns maps pages faster than that.
    """
    with _mappings_lock:
        mappings = list(_mappings)
    for mapping in mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


@cache
def _start_release_thread() -> None:
    def release_forever() -> None:
        while True:
            time.sleep(_RELEASE_INTERVAL_SECONDS)
            release_pages()

    threading.Thread(target=release_forever, daemon=True).start()

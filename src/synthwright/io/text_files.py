"""Reads the content of a text file, which may be compressed, as UTF-8. A large one is spilled."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from synthwright.core.errors import DataError
from synthwright.core.spill import BLOCK_BYTES, allocate_array, concatenate_blocks, iterate_blocks
from synthwright.core.text_encoding import convert_to_utf8, detect_encoding
from synthwright.io import limits


def read_utf8(path: Path, encoding: str | None) -> tuple[memoryview, str]:
    """The content of `path` in UTF-8, and its encoding, which is detected if `encoding` is None."""
    content = _read_bytes(path)
    encoding = encoding or detect_encoding(content)
    if encoding is None:
        raise DataError(
            f"{path.name} is not text. Check that its suffix names its format, "
            "or set input.encoding."
        )
    return convert_to_utf8(content, encoding), encoding


def _read_bytes(path: Path) -> memoryview:
    if path.suffix.lower() == ".gz":
        return concatenate_blocks(_iterate_decompressed_blocks(path))
    limits.check_byte_count(byte_count := path.stat().st_size, is_streamed=True)
    # A mapping of the file itself would kill the process if an export truncated it meanwhile.
    content = allocate_array(byte_count, np.uint8).data
    with path.open("rb") as file:
        return content[: sum(map(file.readinto, iterate_blocks(content)))]


def _iterate_decompressed_blocks(path: Path) -> Iterator[pa.Buffer]:
    byte_count = 0
    with pa.input_stream(path, compression="gzip") as stream:
        while block := stream.read_buffer(BLOCK_BYTES):
            limits.check_byte_count(byte_count := byte_count + len(block), is_streamed=True)
            yield block

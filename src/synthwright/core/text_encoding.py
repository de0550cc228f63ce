"""Detects the encoding of text, and converts the text to UTF-8."""

import codecs
from collections.abc import Iterator

lazy import chardet
lazy import numpy as np

from synthwright.core.errors import DataError, StudyError
lazy from synthwright.core.spill import concatenate_blocks, iterate_blocks

UTF_8 = "utf-8"
_BLOCK_BYTES = 64
_MAX_SAMPLE_BYTES = 2**25
_MAX_LINE_BYTES = 2**16


def detect_encoding(content: bytes | memoryview) -> str | None:
    """The name of the codec that chardet finds for `content`, or None if it is not text."""
    content = memoryview(content)
    # chardet scores only the start of its input, so that must hold the first non-ASCII text.
    first_offset = _find_non_ascii_byte(content)
    if first_offset is None:
        return _detect_sample_encoding(bytes(content[: chardet.DEFAULT_MAX_BYTES]))
    start = max(first_offset // _BLOCK_BYTES - 1, 0) * _BLOCK_BYTES
    if len(content) - start <= _MAX_SAMPLE_BYTES:
        return _detect_sample_encoding(bytes(content[start:]))
    sample = bytes(content[start : start + _MAX_SAMPLE_BYTES])
    sample = sample[: sample.rfind(b"\n") + 1 or None]
    encoding = _detect_sample_encoding(sample)
    # A line that rules out an encoding joins the sample, wherever in `content` it is.
    rejected_encodings = set()
    while encoding is not None and encoding not in rejected_encodings:
        if (offset := _find_invalid_byte(content, encoding)) is None:
            break
        rejected_encodings.add(encoding)
        before = bytes(content[max(offset - _MAX_LINE_BYTES, 0) : offset]).rpartition(b"\n")[2]
        after = bytes(content[offset : offset + _MAX_LINE_BYTES]).partition(b"\n")[0]
        sample += before + after + b"\n"
        encoding = _detect_sample_encoding(sample)
    return encoding


def _detect_sample_encoding(sample: bytes) -> str | None:
    encoding = chardet.detect(sample, max_bytes=len(sample) + 1, compat_names=False)["encoding"]
    return UTF_8 if encoding in ("ascii", "utf-8-sig") else encoding


def _find_non_ascii_byte(content: memoryview) -> int | None:
    offset = 0
    for block in iterate_blocks(content):
        signed_bytes = np.frombuffer(block, np.int8)
        if signed_bytes.min() < 0:
            return offset + int((signed_bytes < 0).argmax())
        offset += len(block)
    return None


def _create_decoder(
    content: memoryview, encoding: str, errors: str = "strict"
) -> codecs.IncrementalDecoder:
    name = codecs.lookup(encoding).name
    has_mark = bytes(content[:4]).startswith((codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE))
    if name in ("utf-16", "utf-32") and not has_mark:  # Incrementally, they require the mark.
        name += "-le"
    return codecs.getincrementaldecoder(name)(errors)


def _iterate_text(content: memoryview, encoding: str, errors: str = "strict") -> Iterator[str]:
    decoder = _create_decoder(content, encoding, errors)
    yield from map(decoder.decode, iterate_blocks(content))
    yield decoder.decode(b"", final=True)


def _find_invalid_byte(content: memoryview, encoding: str) -> int | None:
    decoder, end = _create_decoder(content, encoding), 0
    for block in iterate_blocks(content):
        end += len(block)
        try:
            decoder.decode(block, final=end == len(content))
        except UnicodeDecodeError as error:
            return end - len(error.object) + error.start
    return None


def check_encoding(encoding: str) -> None:
    """Raise `StudyError` unless `encoding` names a text codec."""
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise StudyError(
            f"input.encoding: {encoding!r} is not a text encoding. Use a name such as utf-8, "
            "cp1252 or shift_jis."
        ) from None


def convert_to_utf8(content: memoryview, encoding: str) -> memoryview:
    """`content` in UTF-8, without a byte-order mark. Raises `DataError` unless in `encoding`."""
    check_encoding(encoding)
    if (offset := _find_invalid_byte(content, encoding)) is not None:
        texts = _iterate_text(content[:offset], encoding, "replace")
        line_number = sum(text.count("\n") for text in texts) + 1
        raise DataError(
            f"Line {line_number} is not valid {encoding}. Correct that line, or set input.encoding "
            "to the file's encoding, or remove that key to detect it."
        )
    if encoding != UTF_8:
        content = concatenate_blocks(t.encode() for t in _iterate_text(content, encoding) if t)
    has_mark = bytes(content[: len(codecs.BOM_UTF8)]) == codecs.BOM_UTF8
    return content[len(codecs.BOM_UTF8) :] if has_mark else content


def format_encoding_notices(encoding: str) -> tuple[str, ...]:
    """A notice that names `encoding`, unless it is a Unicode encoding."""
    if codecs.lookup(encoding).name.startswith(("utf-8", "utf-16", "utf-32")):
        return ()
    return (
        f"The text was read as {encoding}. If letters are wrong in the output, set "
        "input.encoding to the file's encoding, or save the file as UTF-8.",
    )

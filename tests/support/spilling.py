"""Makes small tables take the code paths of large ones."""

from contextlib import contextmanager

import pytest

from synthwright.core import spill, string_array, text_encoding
from synthwright.gold import agreement
from synthwright.io import csv, database
from synthwright.release.scan import text_extraction

_SMALL_SIZES = (
    (spill, "MIN_SPILLED_BYTES", 512),
    (spill, "CHUNK_ROWS", 333),
    (spill, "BLOCK_BYTES", 1001),
    (string_array, "_MAX_ARROW_ENCODED_STRINGS", 100),
    (text_encoding, "_MAX_SAMPLE_BYTES", 4000),
    (agreement, "_SAMPLE_SIZE", 100),
    (csv, "_FAST_PATH_THRESHOLD_BYTES", 0),
    (csv, "_PARSE_BLOCK_BYTES", 4096),
    (csv, "_SEGMENT_BYTES", 16_384),
    (database, "_BATCH_ROWS", 500),
    (text_extraction, "_READ_BYTES", 1001),
)


@contextmanager
def use_small_chunks(spill_directory):
    """Lower every chunk size and threshold within the block, and spill to `spill_directory`."""
    with pytest.MonkeyPatch.context() as patch, spill.use_spill_directory(spill_directory):
        for module, name, size in _SMALL_SIZES:
            patch.setattr(module, name, size)
        yield

"""Arrays and tables that are spilled to memory-mapped files."""

import resource
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.datasets import generate_people
from support.service import wait_until
from synthwright.core import spill
from synthwright.core.table import concat_rows
from synthwright.io.dataframe import build_raw_table
from synthwright.io.table_builder import build_typed_table


@pytest.fixture
def spill_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MIN_SPILLED_BYTES", 100)
    with spill.use_spill_directory(tmp_path):
        yield tmp_path


def count_mappings(directory):
    return Path("/proc/self/maps").read_text().count(str(directory))


def read_resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_allocate_array_when_large_leaves_memory_and_no_named_file(spill_directory):
    array = spill.allocate_array(2**24, np.float64)
    resident_bytes = read_resident_bytes()
    array[:] = 7
    wait_until(lambda: read_resident_bytes() < resident_bytes + 2**25, 10)
    assert (array == 7).all() and spill.spill_array(array) is array
    assert count_mappings(spill_directory) == 1 and not list(spill_directory.iterdir())
    del array
    wait_until(lambda: count_mappings(spill_directory) == 0, 10)


def test_spill_array_without_directory_returns_its_argument():
    array = np.zeros(spill.MIN_SPILLED_BYTES, np.int8)
    assert spill.spill_array(array) is array


def test_take_and_concat_rows_when_spilled_keep_the_rows(spill_directory):
    table = build_typed_table(build_raw_table(generate_people(500)), {}).table
    is_first = np.arange(500) < 200
    joined = concat_rows([table.take(is_first), table.take(~is_first)])
    assert count_mappings(spill_directory) >= len(table.columns)
    pd.testing.assert_frame_equal(joined.frame, table.frame)

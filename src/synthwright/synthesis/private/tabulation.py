"""Contingency tables of a code matrix, which has one row per column and one column per record."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel, compile_subroutine
from synthwright.synthesis.private.measurements import View

MAX_CODES = 256
_BLOCK_SIZE = 256


def create_identity_view(column: int, code_count: int) -> View:
    """The view in which each code is its own group."""
    return View(column, tuple(range(code_count)))


class TableLayout:
    """The cells of several tables, end to end. Table `i` starts at `offsets[i]`.

    Each cell takes `width` consecutive indices.
    """

    def __init__(self, tables: Sequence[Sequence[View]], width: int = 1) -> None:
        views = [view for table in tables for view in table]
        self.shapes = [tuple(view.size for view in table) for table in tables]
        self.offsets = np.cumsum([0, *(width * math.prod(shape) for shape in self.shapes)])
        strides = [
            width * math.prod(shape[axis + 1 :])
            for shape in self.shapes
            for axis in range(len(shape))
        ]
        groups = np.array([_pad_groups(view) for view in views], np.uint32).reshape(-1, MAX_CODES)
        self._arrays = (
            self.offsets.astype(np.uint32),
            np.cumsum([0, *map(len, tables)]),
            np.array([view.column for view in views], np.int64),
            groups * np.array(strides, np.uint32)[:, None],
        )

    def compute_cells(self, codes: Ints) -> Ints:
        """The index of each record's cell in each table, with one row per record."""
        return _compute_cells(codes, *self._arrays)

    def compute_cells_by_table(self, codes: Ints) -> Ints:
        """The index of each record's cell within each table, with one row per table."""
        return _compute_cells_by_table(codes, *self._arrays[1:])

    def count_records(self, codes: Ints) -> Ints:
        """The number of records of `codes` in each cell."""
        return _count_records(codes, *self._arrays)

    def split_tables[Array: (Floats, Ints)](self, values: Array) -> list[Array]:
        """Each table's part of `values`, in its shape."""
        return [
            values[start:stop].reshape(shape)
            for start, stop, shape in zip(self.offsets, self.offsets[1:], self.shapes, strict=False)
        ]


@lru_cache(4096)
def _pad_groups(view: View) -> Ints:
    return np.pad(view.groups, (0, MAX_CODES - len(view.groups)))


@compile_subroutine
def _index_block(
    codes: Ints, start: int, columns: Ints, lookups: Ints, offset: int, block: Ints
) -> None:
    block[:] = offset
    for axis in range(len(columns)):
        lookup, values = lookups[axis], codes[columns[axis], start : start + len(block)]
        for index in range(len(block)):
            block[index] += lookup[values[index]]


@compile_kernel
def _compute_cells(
    codes: Ints, offsets: Ints, axis_starts: Ints, columns: Ints, lookups: Ints
) -> Ints:
    record_count, table_count = codes.shape[1], len(offsets) - 1
    cells = np.empty((record_count, table_count), np.uint32)
    buffer = np.empty(_BLOCK_SIZE, np.uint32)
    for start in range(0, record_count, _BLOCK_SIZE):
        block, output = buffer[: record_count - start], cells[start : start + _BLOCK_SIZE]
        for table in range(table_count):
            first, last = axis_starts[table], axis_starts[table + 1]
            _index_block(
                codes, start, columns[first:last], lookups[first:last], offsets[table], block
            )
            for index in range(len(block)):
                output[index, table] = block[index]
    return cells


@compile_kernel
def _compute_cells_by_table(codes: Ints, axis_starts: Ints, columns: Ints, lookups: Ints) -> Ints:
    cells = np.empty((len(axis_starts) - 1, codes.shape[1]), np.uint16)
    for table in range(len(cells)):
        first, last = axis_starts[table], axis_starts[table + 1]
        _index_block(codes, 0, columns[first:last], lookups[first:last], 0, cells[table])
    return cells


@compile_kernel
def _count_records(
    codes: Ints, offsets: Ints, axis_starts: Ints, columns: Ints, lookups: Ints
) -> Ints:
    record_count, block_size = codes.shape[1], 16 * _BLOCK_SIZE
    counts, buffer = np.zeros(offsets[-1], np.int64), np.empty(block_size, np.uint32)
    for start in range(0, record_count, block_size):
        block = buffer[: record_count - start]
        for table in range(len(offsets) - 1):
            first, last = axis_starts[table], axis_starts[table + 1]
            _index_block(
                codes, start, columns[first:last], lookups[first:last], offsets[table], block
            )
            for cell in block:
                counts[cell] += 1
    return counts

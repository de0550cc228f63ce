"""Blocks: disjoint random samples of whole units, into which a large table is partitioned.

Each block is modelled on its own, and yields its share of the synthetic rows. A unit therefore
informs one model and about as many rows as it has, as in a table of the block's size.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.seed import Seed
from synthwright.core.spill import compute_by_chunk
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units

MIN_BLOCK_ROWS = 500_000
"""A table of up to twice as many rows is not partitioned."""
MIN_BLOCK_UNITS = 20_000


@dataclass(frozen=True, repr=False, eq=False)
class BlockedImplicate(Table):
    """An earlier release's implicate, with the unit and the block of each of its training rows."""

    source_units: Ints = field(kw_only=True)
    source_blocks: Ints = field(kw_only=True)

    @classmethod
    def from_table(cls, table: Table, units: Ints, blocks: Ints) -> BlockedImplicate:
        return cls(
            table.columns, table.frame, table.missing, source_units=units, source_blocks=blocks
        )


def assign_blocks(table: Table, secret: Seed) -> Ints | None:
    """Each row's block index, by a hash of its unit and `secret`. None if there is one block."""
    if (block_count := (len(table) - 1) // MIN_BLOCK_ROWS) < 2:
        return None
    if (block_count := min(block_count, count_table_units(table) // MIN_BLOCK_UNITS)) < 2:
        return None
    key = secret.create_rng("blocks").integers(2**64, dtype=np.uint64)

    def assign_chunk(chunk: slice) -> Ints:
        ids = np.arange(chunk.start, chunk.stop) if table.units is None else table.units[chunk]
        # Intervals of the hash, so that a block overlaps few blocks of a table of another size.
        return np.asarray(
            (pd.util.hash_array(ids.astype(np.uint64) ^ key) >> 32) * block_count >> 32
        )

    return compute_by_chunk(assign_chunk, len(table), np.uint16)


def sort_by_block(table: Table, blocks: Ints) -> Table:
    """`table` with the rows of each of `blocks` together, as `list_block_slices` divides them."""
    return table.take(np.argsort(blocks, kind="stable"))


def list_block_slices(blocks: Ints, row_count: int) -> list[slice]:
    """Consecutive slices that divide `row_count` rows in proportion to the sizes of `blocks`."""
    ends = np.cumsum(np.bincount(blocks)) * row_count // len(blocks)
    return [slice(start, end) for start, end in pairwise([0, *ends.tolist()])]

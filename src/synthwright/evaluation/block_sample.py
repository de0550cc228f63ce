"""The part of a large candidate on which the models, distances and tables are measured.

An attack on a random sample of the file would miss most near copies. A block's synthetic rows come
from the block's training rows alone, so the attacks get both: they lose no power, and their
attacker even knows each target's block.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.candidate import Candidate
from synthwright.core.gold import GoldStandard
from synthwright.core.row_blocks import BlockedImplicate, list_block_slices
from synthwright.core.seed import Seed
from synthwright.core.table import Table

MIN_SYNTHETIC_ROWS = 20_000  # Further blocks are added until each implicate has this many.
MIN_SHARED_FRACTION = 0.8


def sample_block(
    gold: GoldStandard, candidate: Candidate, seed: Seed
) -> tuple[GoldStandard, Candidate]:
    """`gold` and `candidate` with the training and synthetic rows of a random block only."""
    blocks = candidate.source_blocks
    assert blocks is not None
    slices = list_block_slices(blocks, len(candidate.implicates[0]))
    order = seed.create_rng("block").permutation(len(slices))
    row_counts = np.cumsum([slices[index].stop - slices[index].start for index in order])
    selected = np.sort(order[: np.searchsorted(row_counts, MIN_SYNTHETIC_ROWS) + 1])
    implicates = tuple(_take_blocks(table, blocks, selected) for table in candidate.implicates)
    return (
        replace(gold, training=gold.training.take(np.isin(blocks, selected))),
        replace(candidate, implicates=implicates, source_blocks=None),
    )


def select_earlier_blocks(earlier: Sequence[Table], training: Table) -> list[Table] | None:
    """The blocks of each `earlier` implicate that were drawn from the units of `training`.

    None if that is unknown for some implicate, or for many units, as when their ids have changed.
    """
    tables = []
    for table in earlier:
        if not isinstance(table, BlockedImplicate) or training.units is None:
            return None
        is_shared = pd.Index(table.source_units, copy=False).isin(training.units)
        if np.count_nonzero(is_shared) < MIN_SHARED_FRACTION * len(training):
            return None
        selected = np.unique(table.source_blocks[is_shared])
        tables.append(_take_blocks(table, table.source_blocks, selected))
    return tables


def _take_blocks(implicate: Table, source_blocks: Ints, selected: Ints) -> Table:
    slices = list_block_slices(source_blocks, len(implicate))
    return implicate.take(np.r_[tuple(slices[index] for index in selected)])

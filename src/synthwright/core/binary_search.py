"""Binary search for many numbers in random order, among few cuts."""

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel

_BLOCK_ROWS = 1024


def count_cuts_below(cuts: Floats, numbers: Floats) -> Ints:
    """Return how many of the ascending `cuts` are at most each of `numbers`; 0 for NaN.

    Several times as fast as `np.searchsorted`. The result is `uint16`, which limits `len(cuts)`.
    """
    depth = len(cuts).bit_length()
    padded_cuts = np.full(2**depth, np.nan)
    padded_cuts[: len(cuts)] = cuts
    # Writable and contiguous, so that the kernel is compiled once.
    numbers = np.asarray(numbers, np.float64, order="C", copy=not numbers.flags.writeable or None)
    counts = np.zeros(len(numbers), np.uint16)
    _search_cuts(padded_cuts, depth, numbers, counts)
    return counts


@compile_kernel
def _search_cuts(cuts: Floats, depth: int, numbers: Floats, counts: Ints) -> None:
    """A block of rows finds each bit of `counts` together, so that the loads overlap."""
    for start in range(0, len(numbers), _BLOCK_ROWS):
        end = start + _BLOCK_ROWS
        block, indices = numbers[start:end], counts[start:end]
        for bit in range(depth - 1, -1, -1):
            pivots = cuts[(1 << bit) - 1 :]
            for row in range(len(block)):
                # LLVM would turn a product, unlike a shift, into an unpredictable branch.
                indices[row] += np.uint16(pivots[indices[row]] <= block[row]) << bit

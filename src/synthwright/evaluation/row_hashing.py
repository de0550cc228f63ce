"""Hashes rows to integers, so that combinations of values can be counted and matched."""

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.jit import compile_kernel
from synthwright.core.row_hashes import flag_repeats
from synthwright.core.spill import allocate_array, compute_by_chunk, concatenate_arrays, spill_array

MAX_FACTORIZED_HASHES = 2**22


def hash_column(codes: Ints, column: int) -> Ints:
    """Hash `codes`, salted with the index `column`. A row's hash is the sum of these terms.

    A column can therefore be removed from a row's hash by subtraction.
    """
    hashes = np.zeros(len(codes), np.uint64)
    _add_column_hashes(hashes, codes, column)
    return hashes


def _add_column_hashes(totals: Ints, codes: Ints, column: int) -> None:
    salt = np.uint64((int(column) + 1) << 32)
    # One type of array, so that the kernel is compiled once.
    _add_mixed_codes(totals, np.require(codes, np.int64, ["C", "W"]), salt)


@compile_kernel
def _add_mixed_codes(totals: Ints, codes: Ints, salt: np.uint64) -> None:
    """Add SplitMix64's finalizer of each of `codes` plus `salt` to `totals`."""
    for row in range(len(codes)):
        bits = np.uint64(codes[row]) + salt
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        totals[row] += bits ^ (bits >> np.uint64(31))


def hash_rows(codes: Ints, columns: Ints) -> Ints:
    """A 64-bit hash of each row's `columns`. A million rows collide with probability 3e-8."""

    def hash_chunk(chunk: slice) -> Ints:
        total = np.zeros(chunk.stop - chunk.start, np.uint64)
        for column in columns:
            _add_column_hashes(total, codes[column, chunk], column)
        return total

    return compute_by_chunk(hash_chunk, codes.shape[1], np.uint64)


def factorize_hashes(*hashes: Ints) -> tuple[list[Ints], int]:
    """Factorize the arrays `hashes` jointly. Returns their keys and the number of distinct keys."""
    keys = _factorize(concatenate_arrays(hashes))
    ends = np.cumsum([len(part) for part in hashes[:-1]], dtype=int)
    return np.split(keys, ends), int(keys.max(initial=-1)) + 1


def _factorize(hashes: Ints) -> Ints:
    """The codes of `pd.factorize`. The unique ones of many `hashes` stay out of its hash table."""
    if len(hashes) <= MAX_FACTORIZED_HASHES or (is_repeated := flag_repeats(hashes)).mean() > 0.5:
        return spill_array(np.asarray(pd.factorize(hashes)[0]))
    rows = np.flatnonzero(is_repeated)
    codes = pd.factorize(hashes[rows])[0]
    first_rows = rows[find_first_rows(codes)]
    is_first = ~is_repeated
    is_first[first_rows] = True
    keys = allocate_array(len(hashes), np.intp)
    keys[:] = is_first
    np.cumsum(keys, out=keys)
    keys -= 1
    keys[rows] = keys[first_rows][codes]
    return keys


def find_first_rows(keys: Ints) -> Ints:
    """The first index of each of `keys`, which are numbered from 0 in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(keys), prepend=-1))


def factorize_rows(columns: Ints, *codes: Ints) -> tuple[list[Ints], int]:
    """Factorize the rows of all `codes` jointly on `columns`. Returns keys and their count."""
    return factorize_hashes(*(hash_rows(part, columns) for part in codes))

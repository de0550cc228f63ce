"""Dictionary encoding of millions of distinct strings, such as the ids of a register.

It takes 17 bytes a string, where Arrow's hash table takes up to 128 and a copy of the text.
"""

import numpy as np
from numpy.typing import NDArray

from synthwright.core.arrays import Ints, Mask
from synthwright.core.jit import compile_kernel

_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_HALF_BITS, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)


def encode_strings(offsets: Ints, text: NDArray[np.uint8], is_valid: Mask) -> tuple[Ints, Mask]:
    """Number the strings that `offsets` delimit in `text` by first occurrence, or -1 if invalid.

    Also returns which strings are first occurrences.
    """
    codes, is_first = np.full(len(is_valid), -1, np.int32), np.zeros(len(is_valid), bool)
    slots = np.zeros(3 * len(is_valid) // 2 + 1, np.uint64)
    _insert_strings(offsets, text, is_valid, slots, codes, is_first)
    return codes, is_first


@compile_kernel
def _insert_strings(
    offsets: Ints,
    text: NDArray[np.uint8],
    is_valid: Mask,
    slots: NDArray[np.uint64],
    codes: Ints,
    is_first: Mask,
) -> None:
    """Linear probing. A slot holds half of a string's hash, and its row index plus one."""
    level_count = 0
    for row in range(len(codes)):
        if not is_valid[row]:
            continue
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        string_hash = _FNV_BASIS
        for offset in range(start, start + length):
            string_hash = (string_hash ^ np.uint64(text[offset])) * _FNV_PRIME
        string_hash = (string_hash ^ (string_hash >> _HALF_BITS)) * _GOLDEN_RATIO
        index = np.int64(((string_hash >> _HALF_BITS) * np.uint64(len(slots))) >> _HALF_BITS)
        while slots[index] and codes[row] < 0:
            other_row = np.int64(slots[index] & _LOW_HALF) - 1
            if slots[index] >> _HALF_BITS == string_hash & _LOW_HALF:
                other_start = offsets[other_row]
                is_equal = offsets[other_row + 1] - other_start == length
                for offset in range(length):
                    is_equal = is_equal and text[start + offset] == text[other_start + offset]
                if is_equal:
                    codes[row] = codes[other_row]
            index = index + 1 if index + 1 < len(slots) else np.int64(0)
        if codes[row] < 0:
            slots[index] = (string_hash << _HALF_BITS) | np.uint64(row + 1)
            codes[row], is_first[row] = level_count, True
            level_count += 1

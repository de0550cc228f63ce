"""Recovers the decimals that were stored in fewer than eight bytes.

As a double, the single-precision float nearest 28.4 is 28.399999618530273. Each function returns
the shortest decimal that the file would store as the same bytes. Integers are unchanged.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.string_array import parse_plain_numbers, to_string_array

_IEEE_EXPONENT_BITS = 11  # The sign bit offsets the implicit bit of the significand.
_MAX_DECIMALS = 22  # Higher powers of ten are not exact as doubles.


def round_to_single(numbers: Floats) -> NDArray[np.float64]:
    """`numbers` as they are read from single-precision floats."""
    with np.errstate(over="ignore"):
        codes, distinct = pd.factorize(numbers.astype(np.float32), use_na_sentinel=False)
    shortest = pa.array(distinct).cast(pa.string()).cast(pa.float64()).to_numpy()
    return np.asarray(np.where(distinct == np.rint(distinct), distinct, shortest)[codes])


def round_to_sas_length(
    numbers: Floats, byte_count: int, *, is_ibm: bool = False
) -> NDArray[np.float64]:
    """`numbers` as they are read from SAS numerics of `byte_count` bytes.

    SAS truncates a double. `is_ibm` selects the hexadecimal floats of a transport file.
    """
    codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
    spacing = _compute_spacing(distinct, byte_count, is_ibm)
    lower = np.floor(np.abs(distinct) / spacing) * spacing
    shortest = lower.copy()
    pending = np.flatnonzero(lower > np.floor(lower))
    for decimal_places in range(1, _MAX_DECIMALS + 1):
        low, high = lower[pending], lower[pending] + spacing[pending]
        candidates = ((low + high) / 2).round(decimal_places)
        candidates = np.where(low.round(decimal_places) == low, low, candidates)
        is_found = (low <= candidates) & (candidates < high)
        shortest[pending[is_found]] = candidates[is_found]
        pending = pending[~is_found]
    return np.asarray(np.copysign(shortest, distinct)[codes])


def fits_sas_length(numbers: Floats, byte_count: int) -> bool:
    """Whether IEEE numerics of `byte_count` bytes store all `numbers` exactly."""
    return not (np.abs(numbers) % _compute_spacing(numbers, byte_count, False) > 0).any()


def restore_rounded_codes(
    numbers: Floats, codes: Sequence[str], round_to_storage: Callable[[Floats], Floats]
) -> NDArray[np.float64]:
    """`numbers`, with each of the missing `codes` in place of its stored value.

    In single precision, the code 99999999 is stored as 100000000.
    """
    values = parse_plain_numbers(to_string_array(codes))
    restored = np.asarray(numbers, np.float64)
    for value, stored_value in zip(values, round_to_storage(values), strict=True):
        if stored_value not in values:
            restored = np.where(numbers == stored_value, value, restored)
    return restored


def _compute_spacing(numbers: Floats, byte_count: int, is_ibm: bool) -> NDArray[np.float64]:
    """The unit in the last place of each of `numbers`."""
    exponents = np.frexp(numbers)[1]
    if is_ibm:  # One byte holds the sign and a base-16 exponent.
        return np.asarray(np.ldexp(1.0, -4 * (-exponents // 4) - 8 * (byte_count - 1)))
    return np.asarray(np.ldexp(1.0, exponents - (8 * byte_count - _IEEE_EXPONENT_BITS)))

"""How finely numbers and dates are recorded."""

import numpy as np
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.column import Resolution

_SIGNIFICANT_DIGITS = 13
_MAX_DECIMALS = 10
_MAX_NOMINAL_DECIMALS = 6
_MAX_RELATIVE_ERROR = 1e-14  # Of the largest number: a few dozen units in the last place.
_SAMPLE_SIZE = 500  # Most wrong guesses fail on the first few values.
_BLOCK_SIZE = 2**16  # Few enough to stay in the cache.


def count_decimals(numbers: Floats) -> int | None:
    """The fewest decimal places that hold every number, or None for full precision."""
    blocks = np.split(numbers, range(_SAMPLE_SIZE, len(numbers), _BLOCK_SIZE))
    for decimal_places in range(_MAX_DECIMALS + 1):
        if all(_is_exact_at(block, decimal_places) for block in blocks):
            limit = 10.0 ** (_SIGNIFICANT_DIGITS - decimal_places)
            is_long = (
                decimal_places
                and np.isfinite(numbers[(numbers >= limit) | (numbers <= -limit)]).any()
            )
            return None if is_long else decimal_places
    return None


def count_nominal_decimals(numbers: Floats) -> int | None:
    """`count_decimals` of the sorted, finite `numbers` without their floating-point errors.

    A computed column may hold 6.300000000000001 among numbers of one decimal place.
    """
    tolerance = _MAX_RELATIVE_ERROR * np.abs([*numbers[:1], *numbers[-1:]]).max(initial=0)
    if tolerance > 10.0 ** -(_MAX_NOMINAL_DECIMALS + 2):
        return None
    for block in np.split(numbers, range(_SAMPLE_SIZE, len(numbers), _BLOCK_SIZE)):
        if (np.abs(block - block.round(_MAX_NOMINAL_DECIMALS)) > tolerance).any():
            return None
    return count_decimals(numbers.round(_MAX_NOMINAL_DECIMALS))


def _is_exact_at(numbers: Floats, decimal_places: int) -> bool:
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float64, copy=False).round(decimal_places)
        rounded = rounded.astype(numbers.dtype, copy=False)
    return not ((rounded < numbers) | (rounded > numbers)).any()  # Unlike !=, false of NaN.


def infer_resolution(timestamps: NDArray[np.datetime64]) -> Resolution:
    """The coarsest unit that represents all `timestamps` exactly."""
    blocks = np.split(timestamps, range(_SAMPLE_SIZE, len(timestamps), _BLOCK_SIZE))
    if all(np.isnat(block).all() for block in blocks):
        return Resolution.DAY
    return next(
        resolution
        for resolution in Resolution
        if all(((b.astype(resolution.dtype) == b) | np.isnat(b)).all() for b in blocks)
    )

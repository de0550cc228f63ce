"""A logarithm and an exponential without calls or branches, so that loops over them vectorize.

In double precision, both have a relative error below 1e-13.
"""

import math

import numpy as np

from synthwright.core.jit import compile_inline

_MANTISSA_BITS = 52
_ONE_BITS, _ROOT_HALF_BITS = (int(np.float64(x).view(np.int64)) for x in (1, math.sqrt(0.5)))
_LOG_2 = math.log(2)
_MAX_EXPONENT = 700.0
# Adding this rounds a number to an integer, which then occupies the lowest bits.
_ROUNDING_OFFSET = 1.5 * 2.0**_MANTISSA_BITS
# Taylor coefficients in pairs, whose two sums the processor computes at the same time.
_LOG_SERIES = tuple((2 / power, 2 / (power + 2)) for power in range(13, 0, -4))
_EXP_SERIES = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(10, -1, -2))
_SINGLE_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
_SINGLE_LOG_SERIES = tuple(2 / power for power in range(7, 0, -2))
_SINGLE_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(5, -1, -1))


@compile_inline
def _evaluate_polynomial(pairs: tuple[tuple[float, float], ...], x: float) -> float:
    """Second-order Horner's rule. `pairs` are even and odd coefficients, by descending power."""
    even, odd = pairs[0]
    for even_coefficient, odd_coefficient in pairs[1:]:
        even, odd = even * (x * x) + even_coefficient, odd * (x * x) + odd_coefficient
    return even + x * odd


@compile_inline
def compute_log(number: float) -> float:
    """Return the natural logarithm of `number`, which must be positive, finite and normal."""
    bits = np.float64(number).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _evaluate_polynomial(_LOG_SERIES, ratio * ratio)
    return float(np.int32(exponent) * _LOG_2 + ratio * series)


@compile_inline
def compute_exp(exponent: float) -> float:
    """Return e to the power of `exponent`, which is first clipped to between -700 and 700."""
    exponent = min(max(exponent, -_MAX_EXPONENT), _MAX_EXPONENT)
    rounded = np.float64(exponent * (1 / _LOG_2) + _ROUNDING_OFFSET)
    series = _evaluate_polynomial(_EXP_SERIES, exponent - (rounded - _ROUNDING_OFFSET) * _LOG_2)
    power_bits = (rounded.view(np.int64) << _MANTISSA_BITS) + _ONE_BITS
    return float(series * np.int64(power_bits).view(np.float64))


@compile_inline
def compute_single_exp(exponent: np.float32) -> np.float32:
    """`compute_exp` for a `float32` from 0, clipped to 80. The relative error is below 2e-5."""
    exponent = min(exponent, np.float32(80))
    power = np.int32(exponent * np.float32(1 / _LOG_2) + np.float32(0.5))
    remainder, series = exponent - np.float32(power) * np.float32(_LOG_2), np.float32(0)
    for coefficient in _SINGLE_EXP_SERIES:
        series = series * remainder + np.float32(coefficient)
    return np.float32(series * np.int32((power + 127) << 23).view(np.float32))


@compile_inline
def compute_single_log(number: np.float32) -> np.float32:
    """`compute_log` for a `float32`. Beyond its rounding, the absolute error is below 1e-7."""
    bits = np.float32(number).view(np.int32)
    exponent = np.int32(bits - _SINGLE_ROOT_HALF_BITS) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    ratio, series = (mantissa - np.float32(1)) / (mantissa + np.float32(1)), np.float32(0)
    for coefficient in _SINGLE_LOG_SERIES:
        series = series * (ratio * ratio) + np.float32(coefficient)
    return np.float32(np.float32(np.int32(exponent)) * np.float32(_LOG_2) + ratio * series)

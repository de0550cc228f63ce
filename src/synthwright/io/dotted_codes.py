"""Tells dotted codes, such as the ICD-9 codes 250.1 and 250.10, from decimal numbers."""

import numpy as np
import pyarrow as pa

from synthwright.core.arrays import Ints
from synthwright.core.string_array import match_pattern, parse_plain_numbers

_MIN_ROWS_PER_CODE = 2
_MIN_STEMS = 10
_MIN_CODES_PER_STEM = 1.5
_MIN_LOW_SUFFIX_FRACTION = 0.65  # Subdivisions count from 1. Of measurements, 0.4 have .1 to .4.
_MIN_TAPER = 2.8  # The central 98% of a bell is 3.4 times as wide as its IQR, and of a uniform, 2.


def may_be_dotted_codes(levels: pa.Array) -> bool:
    """Whether `levels` have stems of one width, and are not amounts with two decimals each."""
    stem_width = next(
        (width for width in (3, 2) if _match_all(levels, rf"^\d{{{width}}}(\.\d{{1,3}})?$")), None
    )
    if stem_width is None or _match_all(levels, r"^\d+$") or _match_all(levels, r"\.\d\d+$"):
        return False
    return stem_width == 3 or _has_significant_zeros(levels)


def are_dotted_codes(levels: pa.Array, row_counts: Ints) -> bool:
    """Whether `levels`, which occur in `row_counts` rows, are codes and not measurements."""
    if row_counts.sum() < _MIN_ROWS_PER_CODE * len(levels) or not may_be_dotted_codes(levels):
        return False
    numbers = parse_plain_numbers(levels)
    stems = np.unique(np.floor(numbers))
    # Measurements fill their range, and the stems of a classification leave gaps.
    is_sparse = len(stems) > 1 and np.mean(np.diff(stems) == 1) < 0.5
    if not _has_significant_zeros(levels):
        return is_sparse and _MIN_STEMS <= len(stems) <= len(levels) / _MIN_CODES_PER_STEM
    # Merged files may also spell one measurement as both 170.5 and 170.50.
    has_low_suffixes = match_pattern(levels, r"\.[1-4]").mean() > _MIN_LOW_SUFFIX_FRACTION
    is_flat = stems[0] >= 100 and not has_tapering_tails(numbers.repeat(row_counts))
    return bool(is_sparse or is_flat or (has_low_suffixes and len(stems) >= _MIN_STEMS))


def has_tapering_tails(numbers: np.ndarray) -> bool:
    """Whether `numbers` thin out towards their extremes, as measurements do."""
    low, first_quartile, third_quartile, high = np.quantile(numbers, [0.01, 0.25, 0.75, 0.99])
    return bool(high - low > _MIN_TAPER * (third_quartile - first_quartile))


def _match_all(levels: pa.Array, pattern: str) -> bool:
    return bool(match_pattern(levels, pattern).all())


def _has_significant_zeros(levels: pa.Array) -> bool:
    """Whether some of `levels` are padded and others not, which no one number format gives."""
    is_padded = match_pattern(levels, r"\.\d+0$")
    return bool(is_padded.any() and match_pattern(levels, r"^\d+(\.\d)?$").any())

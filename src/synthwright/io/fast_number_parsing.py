"""A fast path for the numeric columns of a large text file whose source text is not needed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from synthwright.core.arrays import Floats
from synthwright.core.column import ColumnType
from synthwright.core.jit import compile_kernel, to_signed
from synthwright.core.spill import SpillArena, concatenate_arrays
from synthwright.core.string_array import PLAIN_NUMBER, match_pattern, to_string_array
from synthwright.io.dotted_codes import may_be_dotted_codes
from synthwright.io.number_parsing import has_digit_codes
from synthwright.schemas.columns import ColumnSpec

_CANONICAL_INTEGER = r"^(0|-?[1-9]\d{0,14})$"
_MAX_EXACT_DIGITS = 15
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_EXACT_DIGITS + 1)
# Unsigned, since Numba checks every signed index for being negative.
_ASCII_ZERO, _POINT, _MINUS, _PLUS = np.array(list(b"0.-+"), np.uint64)
_ZERO, _ONE, _TEN = np.array([0, 1, 10], np.uint64)
# Bit flags that describe a chunk of cells.
_ANY_CELL, _LEADING_ZERO, _UNPARSED_CELL, _AMBIGUOUS_POINT, _DECIMAL_POINT = 1, 2, 4, 8, 16


def requires_source_text(spec: ColumnSpec) -> bool:
    """Whether the type, format or missing codes in `spec` need the column's unparsed text."""
    is_number = spec.kind in (None, ColumnType.NUMBER) and spec.format is None
    return not is_number or not are_plain_codes(spec.missing_codes)


def are_plain_codes(codes: Sequence[str]) -> bool:
    """False if any of `codes` is a number, such as 99.0, whose text parsing would not preserve."""
    code_strings = to_string_array(codes)
    return bool(
        match_pattern(
            code_strings.filter(match_pattern(code_strings, PLAIN_NUMBER)), _CANONICAL_INTEGER
        ).all()
    )


def is_fast_path_candidate(name: str, first_cells: Sequence[str]) -> bool:
    """Whether `first_cells` are plain numbers, and the column's `name` is not a number."""
    if match_pattern(to_string_array([name]), PLAIN_NUMBER)[0]:
        return False  # Only the text shows whether such a header is a record, or is repeated.
    cells = to_string_array([cell for cell in first_cells if cell])
    is_plain = match_pattern(cells, PLAIN_NUMBER).all()
    return bool(is_plain) and not (has_digit_codes(cells) or may_be_dotted_codes(cells))


class NumberColumnParser:
    """Parses a column, segment by segment, to the numbers of `parse_number_candidates`."""

    def __init__(self, arena: SpillArena) -> None:
        self._arena, self._flags, self._has_failed = arena, 0, False
        self._segments: list[NDArray[np.float64]] = []

    def append_cells(self, cells: pa.ChunkedArray) -> None:
        if self._has_failed:
            return
        numbers, start = np.frombuffer(pa.allocate_buffer(8 * len(cells))), 0
        for chunk in cells.chunks:
            _, offsets, text = chunk.buffers()
            bounds = np.frombuffer(offsets, np.uint32, len(chunk) + 1, 4 * chunk.offset)
            chunk_numbers = numbers[start : (start := start + len(chunk))]
            flags = _parse_short_decimals(bounds, np.frombuffer(text, np.uint8), chunk_numbers)
            if flags & _LEADING_ZERO or (
                flags & _UNPARSED_CELL and not _parse_remaining_cells(chunk, chunk_numbers)
            ):
                self._segments, self._has_failed = [], True
                return
            self._flags |= flags
        self._segments.append(self._arena.store_array(numbers))

    def collect_numbers(self) -> tuple[NDArray[np.float64], bool] | None:
        """The numbers, and whether the cells prove that the decimal mark is a point.

        The result is None if the column needs the general parser.
        """
        flags = self._flags
        may_be_thousands = flags & _AMBIGUOUS_POINT and not flags & _DECIMAL_POINT
        if self._has_failed or may_be_thousands or not flags & _ANY_CELL:
            return None
        return concatenate_arrays(self._segments), bool(flags & _DECIMAL_POINT)


def _parse_remaining_cells(cells: pa.Array, numbers: Floats) -> bool:
    """Parse the cells marked as infinity, such as 1e+05. False if one is invalid or too long."""
    is_unparsed = np.isinf(numbers)
    try:
        numbers[is_unparsed] = parsed = cells.filter(is_unparsed).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return False
    return bool((np.abs(parsed) < _POWERS_OF_TEN[-1]).all())


@compile_kernel
def _parse_short_decimals(
    bounds: NDArray[np.uint32], text: NDArray[np.uint8], numbers: Floats
) -> int:
    """Parse short decimals into `numbers`, mark other cells with infinity, and return the flags.

    Up to 15 digits and a power of ten are both exact as floats, so one division rounds correctly.
    """
    flags, end = 0, np.uint64(bounds[0])
    for row in range(len(numbers)):
        start, end = end, np.uint64(bounds[row + 1])
        if start == end:
            numbers[row] = np.nan
            continue
        sign = text[start]
        if sign in (_MINUS, _PLUS):
            start += _ONE
        offset, mantissa, decimal_places = start, _ZERO, _ZERO
        while offset < end and text[offset] - _ASCII_ZERO < _TEN:
            offset, mantissa = offset + _ONE, _TEN * mantissa + text[offset] - _ASCII_ZERO
        integer_digits = offset - start
        if integer_digits > _ONE and text[start] == _ASCII_ZERO:
            return _LEADING_ZERO
        flags |= _ANY_CELL
        if offset < end and text[offset] == _POINT:
            may_be_thousands = 0 < to_signed(mantissa) < 1000
            offset += _ONE
            while offset < end and text[offset] - _ASCII_ZERO < _TEN:
                offset, mantissa, decimal_places = (
                    offset + _ONE,
                    _TEN * mantissa + text[offset] - _ASCII_ZERO,
                    decimal_places + _ONE,
                )
            flags |= (
                _AMBIGUOUS_POINT
                if decimal_places == 3 and may_be_thousands and offset == end
                else _DECIMAL_POINT
            )
        if offset < end or not 0 < to_signed(integer_digits + decimal_places) <= _MAX_EXACT_DIGITS:
            numbers[row] = np.inf
            flags |= _UNPARSED_CELL
        else:
            number = to_signed(mantissa) / _POWERS_OF_TEN[decimal_places]
            numbers[row] = -number if sign == _MINUS else number
    return flags

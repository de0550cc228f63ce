"""Dictionary-encoded strings, so that each distinct value is processed once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.spill import (
    SpillArena,
    allocate_array,
    concatenate_arrays,
    iterate_chunks,
    spill_array,
)
lazy from synthwright.core.string_hashing import encode_strings

_STRING = pd.StringDtype("pyarrow", np.nan)
_MAX_ARROW_ENCODED_STRINGS = 2**21
_SAMPLE_SIZE = 10_000

MAX_EXACT_INTEGER = 2**53
"""Beyond this a float no longer holds every whole number."""

DIGIT = "[0-9\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]"
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"


@dataclass(frozen=True, repr=False, eq=False)
class DictionaryArray:
    levels: pa.Array  # Distinct strings.
    codes: Ints  # Each row's position in `levels`, or -1 for a blank.

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def from_strings(cls, strings: pa.Array | pa.ChunkedArray) -> DictionaryArray:
        if _has_many_levels(strings):
            return cls._from_many_strings(strings.cast(pa.large_string()))
        encoded = pc.dictionary_encode(strings)
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        # The narrowest codes keep a large table small, and every later pass over it short.
        narrowest = np.min_scalar_type(-len(encoded.dictionary) - 1)
        codes = encoded.indices.cast(pa.from_numpy_dtype(narrowest), safe=False)
        return cls(encoded.dictionary.cast(pa.large_string()), codes.fill_null(-1).to_numpy())

    @classmethod
    def _from_many_strings(cls, strings: pa.Array | pa.ChunkedArray) -> DictionaryArray:
        if isinstance(strings, pa.ChunkedArray):
            strings = strings.combine_chunks()
        codes, is_first = encode_strings(*_get_string_buffers(strings), to_mask(strings.is_valid()))
        levels = filter_strings(strings, is_first)
        return cls(levels, codes.astype(np.min_scalar_type(-len(levels) - 1), copy=False))

    @classmethod
    def from_parts(cls, parts: Sequence[DictionaryArray]) -> DictionaryArray:
        """The rows of `parts` end to end, with their levels in order. A large result is spilled."""
        if len(parts) == 1:
            return parts[0].spill_arrays()
        merged = cls.from_strings(concatenate_strings([part.levels for part in parts]))
        level_codes = np.split(merged.codes, np.cumsum([len(part.levels) for part in parts[:-1]]))
        codes = allocate_array(sum(map(len, parts)), merged.codes.dtype)
        part_codes = np.split(codes, np.cumsum([len(part) for part in parts[:-1]]))
        for part, new_codes, output in zip(parts, level_codes, part_codes, strict=True):
            output[:] = part.broadcast_to_rows(new_codes, -1)
        return cls(merged.levels, codes).spill_arrays()

    @classmethod
    def from_numbers(cls, numbers: Floats) -> DictionaryArray:
        codes, distinct = pd.factorize(numbers + 0.0)  # Adding zero turns -0.0 into 0.0.
        return cls(format_numbers(distinct), codes)

    @classmethod
    def from_categorical(cls, values: pd.Categorical) -> DictionaryArray:
        return cls(
            to_string_array(values.categories.array if len(values.categories) else []), values.codes
        )

    def spill_arrays(self, store: Callable[[Any], Any] = spill_array) -> DictionaryArray:
        """With the levels and the codes spilled by `store`."""
        return DictionaryArray(spill_strings(self.levels, store), store(self.codes))

    def count_rows(self) -> Ints:
        """The rows that hold each level."""
        return count_codes(self.codes, len(self.levels))

    def broadcast_to_rows(self, per_level: np.ndarray, blank: object) -> np.ndarray:
        """Each row's entry of `per_level`, or `blank` for a blank row."""
        values = np.append(np.array([blank], per_level.dtype), per_level)
        if values.dtype.hasobject:
            return values[self.codes + 1]
        if self.codes.itemsize == values.itemsize == 1:
            per_byte = np.roll(np.resize(values, 256), -1).tobytes()  # The blank's -1 is 255.
            return np.frombuffer(bytearray(self.codes.data).translate(per_byte), values.dtype)
        # Arrow gathers by narrow codes several times as fast as NumPy, which first widens them.
        taken = pc.take(values.view(f"u{values.itemsize}"), self.codes + 1)
        return np.frombuffer(taken.buffers()[1], values.dtype, len(self))

    def isin(self, values: Iterable[str]) -> Mask:
        """For each level, whether it is one of `values`."""
        if not (requested := list(values)):
            return np.zeros(len(self.levels), bool)
        return to_mask(pc.is_in(self.levels, to_string_array(requested)))

    def rename_levels(self, levels: pa.Array) -> DictionaryArray:
        """Give each level a new name. Equal names merge, and a null makes its rows blank."""
        if levels.equals(self.levels):
            return self
        merged = DictionaryArray.from_strings(levels)
        codes = self.broadcast_to_rows(merged.codes, -1)
        return DictionaryArray(merged.levels, codes).spill_arrays()

    def reorder_levels(self, positions: Ints) -> DictionaryArray:
        """Keep these levels, in this order. The rows of any other become blank."""
        if np.array_equal(positions, np.arange(len(self.levels))):
            return self
        new_codes = np.full(len(self.levels), -1, np.min_scalar_type(-len(self.levels) - 1))
        new_codes[positions] = np.arange(len(positions))
        levels = spill_strings(self.levels.take(positions))
        return DictionaryArray(levels, spill_array(self.broadcast_to_rows(new_codes, -1)))

    def take(self, row_selection: Ints | Mask) -> DictionaryArray:
        return DictionaryArray(
            self.levels, spill_array(self.codes[row_selection])
        ).drop_unused_levels()

    def scatter_rows(self, row_mask: Mask) -> DictionaryArray:
        """These rows where `row_mask` is true, and blank rows elsewhere."""
        codes = np.full(len(row_mask), -1, np.min_scalar_type(-len(self.levels) - 1))
        codes[row_mask] = self.codes
        return DictionaryArray(self.levels, codes)

    def fill_blanks(self, other: DictionaryArray | None) -> DictionaryArray:
        """With each blank row taken from `other`, and the levels in order of first occurrence."""
        if other is None:
            return self
        merged = DictionaryArray.from_parts([self, other])
        own_codes, other_codes = np.split(merged.codes, 2)
        codes = np.where(own_codes >= 0, own_codes, other_codes)
        return DictionaryArray(merged.levels, codes).reorder_levels(pd.unique(codes[codes >= 0]))

    def drop_unused_levels(self) -> DictionaryArray:
        """Without the levels that no row holds."""
        used = self.count_rows() > 0
        return self if used.all() else self.reorder_levels(np.flatnonzero(used))

    def sort_levels(self) -> DictionaryArray:
        """Numbers first and by size, then the rest by code point."""
        keys = pa.table({"number": parse_plain_numbers(self.levels), "text": self.levels})
        order = pc.sort_indices(keys, [("number", "ascending"), ("text", "ascending")])
        return self.reorder_levels(order.to_numpy().astype(np.intp))

    def to_arrow(self) -> pa.Array:
        return self.levels.take(pa.array(self.codes, mask=self.codes < 0))

    def to_categorical(self) -> pd.Categorical:
        """The rows as a categorical, which is spilled if large."""
        levels = _STRING.construct_array_type()(spill_strings(self.levels), dtype=_STRING)
        # The public constructor makes a Python string of each level, to check that they differ.
        dtype = pd.CategoricalDtype._from_fastpath(pd.Index(levels, copy=False), False)
        codes = pd.Categorical.from_codes(self.codes, dtype=dtype, validate=False).codes
        return pd.Categorical.from_codes(spill_array(codes), dtype=dtype, validate=False)


def count_codes(codes: Ints, min_length: int = 0) -> Ints:
    """Count the occurrences of each of `codes` from 0 on, ignoring -1."""
    length = max(min_length, int(codes.max(initial=-1)) + 1) + 1
    counts = np.zeros(length, np.intp)
    chunks = iterate_chunks(len(codes)) if length <= _SAMPLE_SIZE else [slice(None)]
    for chunk in chunks:
        counts += np.bincount(np.add(codes[chunk], 1, dtype=np.intp), minlength=length)
    return counts[1:]


def _has_many_levels(strings: pa.Array | pa.ChunkedArray) -> bool:
    if len(strings) <= _MAX_ARROW_ENCODED_STRINGS or pa.types.is_dictionary(strings.type):
        return False
    sample = strings.take(np.arange(0, len(strings), 1 + len(strings) // _SAMPLE_SIZE)).drop_null()
    return 2 * len(sample.unique()) > len(sample)


def _get_string_buffers(strings: pa.Array) -> tuple[Ints, np.ndarray]:
    """The offsets and the text of the large strings `strings`."""
    _, offsets, text = strings.buffers()
    return (
        np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset),
        np.frombuffer(text or b"", np.uint8),
    )


def spill_strings(strings: pa.Array, store: Callable[[Any], Any] = spill_array) -> pa.Array:
    """`strings`, with its buffers spilled by `store`."""
    buffers = [b and pa.py_buffer(store(np.frombuffer(b, np.uint8))) for b in strings.buffers()]
    return pa.Array.from_buffers(strings.type, len(strings), buffers, offset=strings.offset)


def concatenate_strings(parts: Iterable[pa.Array]) -> pa.Array:
    """The large strings `parts`, which have no nulls, end to end. A large result is spilled."""
    arena = SpillArena()
    stored_parts = [spill_strings(part, arena.store_array) for part in parts if len(part)]
    if len(stored_parts) <= 1:
        return stored_parts[0] if stored_parts else to_string_array([])
    offsets = allocate_array(sum(map(len, stored_parts)) + 1, np.int64)
    texts, start, offsets[0] = [], 0, 0
    for part_offsets, text in map(_get_string_buffers, stored_parts):
        texts.append(text[part_offsets[0] : part_offsets[-1]])
        end = start + len(part_offsets) - 1
        offsets[start : end + 1] = part_offsets + (offsets[start] - part_offsets[0])
        start = end
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(concatenate_arrays(texts))]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def filter_strings(strings: pa.Array, is_selected: Mask) -> pa.Array:
    """The `strings` where `is_selected`. If it is all of them, they are not copied."""
    return strings if is_selected.all() else strings.filter(is_selected)


def to_string_array(values: Sequence[str | None] | np.ndarray) -> pa.Array:
    """`values` as one Arrow array of large strings, in which None and NaN are null."""
    array = pa.array(values, pa.large_string(), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def to_mask(flags: pa.Array) -> Mask:
    """The Arrow booleans `flags` as a NumPy mask, in which null is false."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags)


def match_pattern(levels: pa.Array, pattern: str) -> Mask:
    """For each of `levels`, whether the regular expression `pattern` matches a part of it."""
    return to_mask(pc.match_substring_regex(levels, pattern))


def parse_plain_numbers(levels: pa.Array) -> Floats:
    """Numbers spelled as a program would spell them. Anything else is NaN."""
    is_plain, numbers = match_pattern(levels, PLAIN_NUMBER), np.full(len(levels), np.nan)
    numbers[is_plain] = filter_strings(levels, is_plain).cast(pa.float64())
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def format_numbers(numbers: Floats) -> pa.Array:
    """The shortest text that reads back exactly: 12, not 12.0, and no exponent. NaN is null."""
    is_integer = (numbers == np.rint(numbers)) & (np.abs(numbers) <= MAX_EXACT_INTEGER)
    blank = np.isnan(numbers)
    strings = pa.array(np.where(is_integer, numbers, 0).astype(np.int64), mask=~is_integer)
    strings = strings.cast(pa.large_string())
    if (is_integer | blank).all():
        return strings
    strings = pc.coalesce(
        strings, pa.array(numbers, mask=is_integer | blank).cast(pa.large_string())
    )
    exponent = to_mask(pc.match_substring(strings, "e"))
    positional = [np.format_float_positional(number, trim="-") for number in numbers[exponent]]
    return pc.replace_with_mask(strings, pa.array(exponent), to_string_array(positional))


def format_number(number: float) -> str:
    """The shortest text without an exponent that parses back to `number`."""
    return np.format_float_positional(number + 0.0, trim="-")

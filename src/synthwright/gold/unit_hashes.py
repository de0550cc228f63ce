"""64-bit hashes of ids and rows, which do not depend on the other rows or on their order."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType
from synthwright.core.row_hashes import HASH_MULTIPLIER, flag_repeats, hash_frame_rows
from synthwright.core.spill import compute_by_chunk, spill_array
from synthwright.core.string_array import (
    MAX_EXACT_INTEGER,
    DictionaryArray,
    match_pattern,
    parse_plain_numbers,
)
from synthwright.core.table import Table


def hash_ids(table: Table, name: str, *, is_exact: bool = False) -> Ints:
    """Hash each id in the column `name`. `007`, `7.0` and the number 7 are the same id.

    With `is_exact`, different representations of an id within the column stay distinct.
    """
    if table.get_column(name).kind is not ColumnType.CATEGORY:
        numbers = table.get_numbers(name)
        hashes = compute_by_chunk(lambda c: pd.util.hash_array(numbers[c]), len(table), np.uint64)
        return hashes.view(np.int64)
    text = DictionaryArray.from_categorical(table.frame[name].array)
    hashes = _hash_levels(table, name)
    is_integer = match_pattern(text.levels, r"^-?\d+(\.0*)?$")
    numbers = parse_plain_numbers(text.levels.filter(is_integer))
    is_integer[is_integer] = is_exact_float = np.abs(numbers) < MAX_EXACT_INTEGER
    numbers = numbers[is_exact_float]
    if not is_exact or len(np.unique(numbers)) == len(numbers):
        hashes[is_integer] = pd.util.hash_array(numbers).view(np.int64)
    return spill_array(text.broadcast_to_rows(hashes, 0))


def hash_id_columns(table: Table, names: Sequence[str], *, is_exact: bool = False) -> Ints:
    """Hash each row's id, whose parts are the columns `names` in any order, as `hash_ids` does."""
    hashes = {name: hash_ids(table, name, is_exact=is_exact) for name in sorted(names)}
    if len(names) == 1:
        return hashes[names[0]]
    return hash_frame_rows(pd.DataFrame(hashes, copy=False))


def hash_id_strings(table: Table, name: str) -> Ints:
    """Hash each id of the text column `name` verbatim, as format 1 stored its units."""
    return DictionaryArray.from_categorical(table.frame[name].array).broadcast_to_rows(
        _hash_levels(table, name), 0
    )


def _hash_levels(table: Table, name: str) -> Ints:
    levels = table.frame[name].cat.categories

    def hash_chunk(chunk: slice) -> Ints:
        return np.asarray(pd.util.hash_array(np.asarray(levels[chunk], object), categorize=False))

    return compute_by_chunk(hash_chunk, len(levels), np.uint64).view(np.int64)


def hash_cells(table: Table, names: Iterable[str]) -> Ints:
    """Hash each row's values in the columns `names`, taken in any order."""
    if not (sorted_names := sorted(names)):
        return np.zeros(len(table), np.int64)
    return hash_frame_rows(table.frame[sorted_names])


def deduplicate_hashes(hashes: Ints) -> Ints:
    """Make equal `hashes` distinct. The result depends only on the hash and its occurrence rank."""
    repeated = hashes[is_repeated := flag_repeats(hashes)]
    occurrences = pd.Series(repeated, copy=False).groupby(repeated, sort=False).cumcount()
    distinct = hashes.copy()
    distinct[is_repeated] += occurrences.to_numpy() * HASH_MULTIPLIER
    return spill_array(distinct)


def hash_rows(table: Table, names: Iterable[str]) -> Ints:
    """Compute a distinct hash for each row from its values in the columns `names`."""
    return deduplicate_hashes(hash_cells(table, names))

"""Multi-select ("tick all that apply") answers: options joined by a separator in one cell."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from synthwright.core.column import MIN_UNITS, Column
from synthwright.core.string_array import DictionaryArray, to_mask

# In order of precedence, since an option may contain a later one.
_SEPARATORS = (";#", ";", "|", "\n", "\t", ",", "+", "/", "&", ":", " ")
_PROSE_SEPARATORS = (",", "/", "&", ":", " ")  # They also occur in names, titles and addresses.
_MIN_LEVELS = 8
_MAX_SAMPLED_LEVELS = 2000
MAX_OPTIONS = 200
_MIN_COMMON_FRACTION = 0.85  # Of all selections, those of common options.
_MIN_MULTIPLE_FRACTION = 0.1  # Of the levels, those with several options.
_MAX_REPEAT_FRACTION = 0.02
_MAX_INVERSION_FRACTION = 0.02


def split_options(level: str, column: Column) -> list[str]:
    """The distinct options in `level` of the multi-select `column`. A missing code is not split."""
    assert column.separator is not None
    if level in column.missing_codes:
        return [level]
    return list(dict.fromkeys(_split_level(level, column.separator))) or [level]


def detect_separator(text: DictionaryArray) -> str | None:
    """The separator, with its padding, if the levels of `text` combine a small set of options."""
    if len(text.levels) < _MIN_LEVELS:
        return None
    stride = len(text.levels) // _MAX_SAMPLED_LEVELS + 1
    levels = text.levels[::stride]
    for separator in _SEPARATORS:
        has_separator = to_mask(pc.match_substring(levels, separator))
        if has_separator.mean() < _MIN_MULTIPLE_FRACTION:
            continue
        answers = [_split_level(level, separator) for level in levels.to_pylist()]
        if _are_selections(answers, text.count_rows()[::stride].tolist(), separator):
            spellings = dict.fromkeys((f" {separator} ", f"{separator} ", separator))
            return next(
                spelling
                for spelling in spellings
                if to_mask(pc.match_substring(levels, spelling)).sum() >= has_separator.sum() / 2
            )
    return None


def _split_level(level: str, separator: str) -> list[str]:
    parts = level.split(separator.strip(" ") or " ")
    return [option for part in parts if (option := part.strip())]


def _are_selections(answers: Sequence[list[str]], row_counts: list[int], separator: str) -> bool:
    """Whether `answers` are subsets of a few options, and not fixed fields or phrases."""
    option_counts, indices_by_option = Counter[str](), defaultdict[str, set[int]](set)
    for answer, row_count in zip(answers, row_counts, strict=True):
        for index, option in enumerate(answer):
            option_counts[option] += row_count
            indices_by_option[option].add(index)
    common = {option for option, count in option_counts.items() if count >= MIN_UNITS}
    common_count = sum(option_counts[option] for option in common)
    selections = {tuple(o for o in answer if o in common) for answer in answers}
    if (
        not 3 <= len(common) <= min(MAX_OPTIONS, len(selections) / 1.5)
        or common_count < _MIN_COMMON_FRACTION * option_counts.total()
        or np.mean([len(set(answer)) < len(answer) for answer in answers]) > _MAX_REPEAT_FRACTION
        # In "Surname, First name" or "Region/District", a word keeps its index.
        or np.mean([len(indices_by_option[option]) > 1 for option in common]) < 0.5
    ):
        return False
    if separator not in _PROSE_SEPARATORS:
        return True
    has_varied_lengths = len(set(map(len, answers))) >= 3
    return has_varied_lengths and (separator != " " or _has_fixed_order(selections))


def _has_fixed_order(selections: set[tuple[str, ...]]) -> bool:
    """Whether most pairs of options occur together, and always in one order, unlike words."""
    pair_counts = Counter(pair for selection in selections for pair in combinations(selection, 2))
    inversion_count = sum(min(count, pair_counts[b, a]) for (a, b), count in pair_counts.items())
    option_count = len({option for selection in selections for option in selection})
    return (
        inversion_count / 2 <= _MAX_INVERSION_FRACTION * pair_counts.total()
        and len(pair_counts) >= option_count * (option_count - 1) / 4
    )

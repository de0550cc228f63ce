"""Prefix hierarchies of codes, such as ICD-10, occupation classifications and postcodes."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import MIN_UNITS

_MASK_CHARACTER = "x"
_LEADING_DIGITS = re.compile(r"\d*")
_MIN_REAL_PARENT_LENGTH = 3  # I25 is the parent of I251, but A3 need not be that of A35.


def list_ancestors(code: str) -> list[str]:
    """The parents of `code`, nearest first: I35.3 has I35, I3 and I.

    The prefix of a code with no letter would read as another number, so it is masked: 60330 has
    6033x to 6xxxx, and 250.13 has 250.1x, 250.x, 25x and 2xx.
    """
    lengths = [length for length in range(len(code) - 1, 0, -1) if code[length - 1].isalnum()]
    if any(map(str.isalpha, code)):
        return [code[:length] for length in lengths]
    digit_count = _LEADING_DIGITS.match(code).end()  # type: ignore[union-attr]
    return [
        code[:length].ljust(digit_count, _MASK_CHARACTER)
        if length < digit_count
        else code[: length + (not code[length].isalnum())] + _MASK_CHARACTER
        for length in lengths
    ]


def assign_parents(
    codes: Sequence[str], is_rare: Mask, level_indices: Ints, unit_ids: Ints | None
) -> dict[str, str]:
    """Map each rare one of `codes` to its nearest ancestor that may be released.

    An ancestor may be released if it is a common code, or if it stands for the rare codes of
    `MIN_UNITS` units. A code with no such ancestor is omitted. `level_indices` has each row's index
    in `codes`, or -1.
    """
    row_indices = np.flatnonzero(np.append(is_rare, False)[level_indices])
    row_units = row_indices if unit_ids is None else unit_ids[row_indices]
    units_by_code = defaultdict[str, set[int]](set)
    for index, unit in zip(level_indices[row_indices].tolist(), row_units.tolist(), strict=True):
        units_by_code[codes[index]].add(unit)
    common_codes = {code for code, rare in zip(codes, is_rare, strict=True) if not rare}
    excluded = {code for code in common_codes if len(code) < _MIN_REAL_PARENT_LENGTH}
    descendants, depths = defaultdict[str, list[str]](list), {}
    for code in units_by_code:
        lineage = [code, *(parent for parent in list_ancestors(code) if parent not in excluded)]
        for depth, label in enumerate(reversed(lineage)):
            descendants[label].append(code)
            depths[label] = depth
    parents: dict[str, str] = {}
    for label in sorted(descendants, key=lambda label: -depths[label]):
        members = [code for code in descendants[label] if code not in parents]
        unit_count = len(set().union(*(units_by_code[code] for code in members)))
        if unit_count >= MIN_UNITS or label in common_codes:
            parents |= dict.fromkeys(members, label)
        elif members and depths[label] == 0:
            # Too few units are left in this chapter, so its smallest group moves up to join them.
            groups = defaultdict[str, list[str]](list)
            for code in descendants[label]:
                if code in parents and parents[code] not in common_codes:
                    groups[parents[code]].append(code)
            if groups:
                parents |= dict.fromkeys([*members, *min(groups.values(), key=len)], label)
    return parents

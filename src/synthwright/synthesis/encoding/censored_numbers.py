"""Prepares a number with censoring marks for its encoder, which models marks like missing codes."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.censoring import CensoringMark
from synthwright.core.column import MIN_UNITS, Column
from synthwright.core.rare_levels import flag_rare_levels
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.unit_counts import count_units, find_unit_extremes


def prepare_censored_column(
    column: Column, numbers: Floats, missing: pd.Categorical | None, unit_ids: Ints | None
) -> tuple[Column, Floats, pd.Categorical | None]:
    """Bound `column` by the limits that `numbers` never cross, and replace its rare marks.

    A rare mark becomes the nearest common mark that it implies, as `<0.02` implies `<0.05`.
    Failing that it becomes a number at its limit, which the encoder protects like any rare number.
    """
    if not column.marks or missing is None:
        return column, numbers, missing
    if count_units(unit_ids, ~np.isnan(numbers)) >= MIN_UNITS:
        low, high = (_find_bound(column, numbers, unit_ids, sign) for sign in (-1, 1))
        column = replace(column, minimum=low, maximum=high)
    rare_texts = set(missing.categories[flag_rare_levels(column, missing, unit_ids)])
    used_texts = set(missing.remove_unused_categories().categories)
    common_marks = tuple(mark for mark in column.marks if mark.text in used_texts - rare_texts)
    labels: dict[str, str | None] = {}
    numbers = numbers.copy()
    for mark in (mark for mark in column.marks if mark.text in rare_texts):
        labels[mark.text] = _find_implied_mark(mark, common_marks)
        if labels[mark.text] is None and (~np.isnan(numbers)).any():
            extreme = mark.sign * float(np.nanmax(mark.sign * numbers))
            number = extreme if mark.limit is None else mark.limit
            if column.decimals is not None:
                number = round(number, column.decimals)
            numbers[missing == mark.text] = np.clip(number, column.minimum, column.maximum)
    levels = to_string_array([labels.get(code, code) for code in missing.categories])
    missing = DictionaryArray.from_categorical(missing).rename_levels(levels).to_categorical()
    return replace(column, marks=common_marks), numbers, missing


def _find_implied_mark(mark: CensoringMark, candidates: Sequence[CensoringMark]) -> str | None:
    def measure_distance(other: CensoringMark) -> float:
        if mark.limit is None or other.limit is None:
            return np.inf
        return mark.sign * (mark.limit - other.limit)

    implied = [c for c in candidates if c.sign == mark.sign and measure_distance(c) >= 0]
    return min(implied, key=measure_distance).text if implied else None


def _find_bound(column: Column, numbers: Floats, unit_ids: Ints | None, sign: int) -> float | None:
    """The maximum of `column` if `sign` is 1, and its minimum if -1, tightened by its marks."""
    declared = column.maximum if sign > 0 else column.minimum
    is_observed = ~np.isnan(numbers)
    signed = sign * numbers[is_observed]
    extreme = float(signed.max())
    bounds = [] if declared is None else [sign * declared]
    for mark in (mark for mark in column.marks if mark.sign == sign):
        if mark.limit is None:
            # The limit is unknown but lies beyond the extreme, which must not be released.
            units = None if unit_ids is None else unit_ids[is_observed]
            ranks = range(1, MIN_UNITS + 1)
            bounds.append(fmean(find_unit_extremes(signed, units, rank)[1] for rank in ranks))
        elif (limit := sign * mark.limit) == extreme or (limit > extreme and not mark.is_inclusive):
            bounds.append(limit)
        elif limit > extreme:
            half_step = 0 if column.decimals is None else 10.0**-column.decimals / 2
            bounds.append(max(float(np.nextafter(limit - half_step, -np.inf)), extreme))
    return float(sign * min(bounds)) if bounds else None

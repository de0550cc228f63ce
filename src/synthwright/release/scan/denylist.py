"""The confidential values that no package may contain.

Units are counted independently here, so that an error in the synthesizer's count is detected.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.candidate import Provenance
from synthwright.core.column import MIN_UNITS, Column, ColumnType, Resolution
from synthwright.core.rare_levels import list_level_parts
from synthwright.core.spill import iterate_chunks, spill_array
from synthwright.core.table import Table


class LeakType(StrEnum):
    SEED = "the seed"
    PATH = "a path of this machine"
    IDENTIFIER = "an identifier or free text"
    CATEGORY = "a rare category"
    EXTREME = "a rare extreme"


@dataclass(frozen=True, repr=False)
class Denylist:
    """The values that the scan searches for. Each mapping is keyed by column name."""

    identifiers: Mapping[str, pa.Array]
    rare_codes: Mapping[str, Sequence[str]]
    rare_labels: Mapping[str, Sequence[str]]
    extreme_numbers: Mapping[str, Floats]
    extreme_dates: Mapping[str, Sequence[str]]
    allowed_codes: Sequence[str]  # Codes and labels that are common, or released by design.


def build_denylist(
    gold: Table, provenance: Provenance, identifiers: Mapping[str, pa.Array]
) -> Denylist:
    """Collect `identifiers` and the rare levels, labels and extremes of `gold`.

    `provenance` names the kept columns, which are exempt, and the derived columns, whose levels
    are.
    """
    rare_codes, rare_labels, numbers, dates, allowed_codes = {}, {}, {}, {}, []
    unit_ids = None if gold.units is None else spill_array(pd.factorize(gold.units)[0])
    if unit_ids is not None and unit_ids.max() + 1 == len(unit_ids):
        unit_ids = None
    for column in gold.columns:
        name, labels = column.name, column.value_labels
        # A kept column is real by design, and a derived value comes from a formula, not a unit.
        is_exempt = name in provenance.kept or provenance.methods.get(name) == "derived"
        codes = (
            gold.frame[name].array if column.kind is ColumnType.CATEGORY else gold.missing.get(name)
        )
        if codes is not None:
            codes, holder_ids = _expand_to_parts(codes, column, unit_ids)
            is_rare = _flag_rare_levels(codes, column, holder_ids) & (not is_exempt)
            rare_codes[name] = codes.categories[is_rare].tolist()
            rare_labels[name] = [labels[code] for code in rare_codes[name] if code in labels]
            common_codes = codes.categories[~is_rare].tolist()
            allowed_codes += common_codes + [
                labels[code] for code in common_codes if code in labels
            ]
        if column.kind is ColumnType.NUMBER and labels:
            allowed_codes += _list_common_number_labels(gold, column, unit_ids, is_exempt)
        if column.kind is ColumnType.CATEGORY or name in provenance.kept:
            continue
        if column.kind is ColumnType.DATE and column.has_time_of_day:
            # The scan searches for days, and many units may share the day of a rare timestamp.
            column = replace(column, resolution=Resolution.DAY)
        extremes = _find_rare_extremes(column.to_numbers(gold.frame[name]), unit_ids)
        if column.kind is ColumnType.NUMBER:
            public_numbers = pd.to_numeric(pd.Series(column.public), errors="coerce")
            numbers[name] = np.abs(np.setdiff1d(extremes, public_numbers))
        elif column.resolution is Resolution.YEAR:
            numbers[name] = column.from_numbers(extremes).dt.year.to_numpy(float)
        else:
            date_format = "%Y-%m" if column.resolution is Resolution.MONTH else "%Y-%m-%d"
            date_strings = column.from_numbers(extremes).dt.strftime(date_format)
            dates[name] = date_strings[~date_strings.isin(column.public)].tolist()
    return Denylist(identifiers, rare_codes, rare_labels, numbers, dates, allowed_codes)


def _list_common_number_labels(
    gold: Table, column: Column, unit_ids: Ints | None, is_exempt: bool
) -> list[str]:
    """The value labels of a numeric column, except for values of fewer than `MIN_UNITS` units."""
    numbers, labels = gold.get_numbers(column.name), []
    for code, label in column.value_labels.items():
        row_indices = np.flatnonzero(numbers == pd.to_numeric(code, errors="coerce"))
        unit_count = len(row_indices if unit_ids is None else np.unique(unit_ids[row_indices]))
        if is_exempt or unit_count >= MIN_UNITS or code in column.public:
            labels.append(label)
    return labels


def _expand_to_parts(
    values: pd.Categorical, column: Column, unit_ids: Ints | None
) -> tuple[pd.Categorical, Ints | None]:
    """One entry for each option of an answer, or for a code and each parent, with its unit."""
    if not column.has_hierarchy and column.separator is None:
        return values, unit_ids
    level_indices, parts = list_level_parts(column, values.categories)
    part_codes, labels = parts.factorize()
    units = np.arange(len(values)) if unit_ids is None else unit_ids
    holders = pd.DataFrame({"level": [], "unit": []}, dtype=np.int64)
    for chunk in iterate_chunks(len(values)):  # `MIN_UNITS` holders make each part common.
        added = pd.DataFrame({"level": values.codes[chunk].astype(np.int64), "unit": units[chunk]})
        holders = pd.concat([holders, added]).drop_duplicates().groupby("level").head(MIN_UNITS)
    pairs = holders.merge(pd.DataFrame({"level": level_indices, "part": part_codes}))
    return pd.Categorical.from_codes(pairs["part"], labels), pairs["unit"].to_numpy()


def _flag_rare_levels(values: pd.Categorical, column: Column, unit_ids: Ints | None) -> Mask:
    codes = values.codes.astype(np.int64) + 1
    code_count = len(values.categories) + 1
    if unit_ids is not None:
        codes = pd.unique(unit_ids * code_count + codes) % code_count
    unit_counts = np.bincount(codes, minlength=code_count)[1:]
    is_public = values.categories.isin([*column.public, column.pool_rare_as])
    return np.asarray((unit_counts > 0) & (unit_counts < MIN_UNITS) & ~is_public)


def _find_rare_extremes(numbers: Floats, unit_ids: Ints | None) -> Floats:
    """The `numbers` that lie beyond the unit of rank `MIN_UNITS` in either tail."""
    tails = []
    for sign in (1, -1):
        values = sign * numbers
        if unit_ids is not None:
            np.fmin.at(minima := np.full(unit_ids.max() + 1, np.nan), unit_ids, values)
            values = minima
        values = values[~np.isnan(values)]
        if len(values) >= MIN_UNITS:
            values = values[values < np.partition(values, MIN_UNITS - 1)[MIN_UNITS - 1]]
        tails.append(sign * values)
    return np.unique(np.concatenate(tails))

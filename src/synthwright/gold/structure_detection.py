"""Detects the households, panel and clusters of one table, as study keys that its rows satisfy."""

import re
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType
from synthwright.core.column_semantics import split_words
from synthwright.core.table import Table
from synthwright.gold.agreement import BLANK, FactorizedTable, assess_key, find_first_rows
from synthwright.gold.cluster_detection import detect_clusters, is_named_as_cluster
from synthwright.gold.groups import MAX_EVENTS_PER_UNIT, MAX_ROWS_PER_UNIT
from synthwright.gold.identifier_detection import EXCLUDED_ROLES
from synthwright.gold.privacy_units import UnitDetection

MAX_UNIT_FRACTION = 0.9  # With more units for each row, repeats are accidents.
MIN_GROUPED_UNITS = 20  # With more than one row.
MAX_TIED_FRACTION = 0.75  # Of the successive records of an event history.
MAX_CROSSED_FRACTION = 0.02  # Of rows, in another cluster than the first row of their unit.
MAX_UNNAMED_WAVES = 100
MIN_FIRST_MEMBER_FRACTION = 0.8  # Of households, that have a member number 1.
MIN_RESOLVED_FRACTION = 0.97
_HOUSEHOLD_PATTERN = re.compile(r"household|family|dwelling|^hh|^hid$")


def detect_structure(table: Table, detection: UnitDetection) -> dict[str, Any]:
    """Return the values of the keys `households`, `panel` and `clusters` that `table` supports.

    `table` has the rows and units of `detection`, and its identifiers too. The only confidential
    value in the result is the label of a household's head, which every household has.
    """
    encoded, structure = FactorizedTable(table), dict[str, Any]()
    units, used_names = np.arange(len(table)), list[str]()
    composite_id, id_column = detection.composite_id, detection.id_column
    if id_column is not None and not is_named_as_cluster(id_column):
        is_composite = composite_id is not None and composite_id.serial == id_column
        id_names = composite_id.names if composite_id and is_composite else (id_column,)
        used_names.append(id_column)
        if table.units is not None:
            units = pd.factorize(table.units)[0]
            structure = _detect_grouping(encoded, id_names, units)
    for keys in structure.values():
        used_names += [keys.get("time"), keys.get("member"), *keys.get("pointers", {}).values()]
    if "panel" not in structure and units.max() + 1 < len(units):
        # Without times, a column that varies within units is crossed with them, not above them.
        first_rows = find_first_rows(units)[units]
        used_names += [
            name
            for name, codes in encoded.codes.items()
            if np.mean(codes != codes[first_rows]) > MAX_CROSSED_FRACTION
        ]
    if cluster_names := detect_clusters(encoded, units, used_names):
        structure["clusters"] = [{"id": name} for name in cluster_names]
    return structure


def _detect_grouping(
    encoded: FactorizedTable, id_names: tuple[str, ...], units: Ints
) -> dict[str, Any]:
    """Return a panel or households, if `id_names` alone determine the detected `units`."""
    sizes = np.bincount(units)
    ids = encoded.combine_columns(id_names)
    if (
        len(sizes) > MAX_UNIT_FRACTION * len(units)
        or np.count_nonzero(sizes > 1) < MIN_GROUPED_UNITS
        or any((encoded.codes[name] == BLANK).any() for name in id_names)
        or ids.max() + 1 != len(sizes)  # A grouping would make the privacy unit finer.
    ):
        return {}
    keys: dict[str, Any] = {"id": id_names[0] if len(id_names) == 1 else list(id_names)}
    table = encoded.table
    names = [
        column.name
        for column in table.columns
        if column.role not in EXCLUDED_ROLES and _varies(encoded.codes[column.name], units)
    ]
    has_several_people = assess_key(encoded, units, id_names).is_shared
    time_name = _find_time_column(encoded, names, units)
    has_ties = time_name is not None and _count_repeats(encoded.codes[time_name], units) > 0
    # The members of some household would share a time.
    if time_name is not None and not (has_several_people and has_ties):
        events = {"events": True} if has_ties or sizes.max() > MAX_ROWS_PER_UNIT else {}
        is_too_long = sizes.max() > MAX_EVENTS_PER_UNIT
        return {} if is_too_long else {"panel": keys | {"time": time_name} | events}
    is_named = any(_HOUSEHOLD_PATTERN.search(name.lower()) for name in id_names)
    roster = _detect_roster(encoded, names, units)
    is_household = has_several_people or is_named or "relationship" in roster
    if not is_household and (time_name := _find_unnamed_time(encoded, names, units)):
        return {"panel": keys | {"time": time_name}} if sizes.max() <= MAX_ROWS_PER_UNIT else {}
    # A person's undated records are grouped like a household's, so that constants are drawn once.
    has_constants = any(
        column.role not in EXCLUDED_ROLES and encoded.distinct_counts[column.name] > 1
        for column in table.columns
        if column.name not in (*names, *id_names)
    )
    if (is_household or has_constants) and sizes.max() <= MAX_ROWS_PER_UNIT:
        return {"households": keys | roster}
    return {}


def _varies(codes: Ints, units: Ints) -> bool:
    return bool((codes != codes[find_first_rows(units)[units]]).any())


def _count_repeats(codes: Ints, units: Ints) -> int:
    """Count the rows whose code an earlier row of their unit has."""
    return len(codes) - len(pd.unique(units * (int(codes.max()) + 2) + codes + 1))


def _is_complete_number(encoded: FactorizedTable, name: str) -> bool:
    is_category = encoded.table.get_column(name).kind is ColumnType.CATEGORY
    return not is_category and bool((encoded.codes[name] != BLANK).all())


def _measure_disorder(codes: Ints, units: Ints) -> float:
    """Return the fraction of a unit's successive rows in which `codes` decrease."""
    order = np.argsort(units, kind="stable")
    return float(np.mean(np.diff(codes[order])[np.diff(units[order]) == 0] < 0))


def _find_time_column(encoded: FactorizedTable, names: list[str], units: Ints) -> str | None:
    """Return the date or time-named number that best orders each unit's rows."""
    attributes, later_count = encoded.attributes, len(units) - units.max() - 1
    ranks = {}
    for name in (name for name in names if name in attributes.time):
        is_birth = name in attributes.birth or "birth" in split_words(name)
        if is_birth or not _is_complete_number(encoded, name):
            continue
        codes = encoded.codes[name]
        repeat_count, is_unsorted = (
            _count_repeats(codes, units),
            _measure_disorder(codes, units) > 0,
        )
        is_date = encoded.table.get_column(name).kind is ColumnType.DATE
        # A number that repeats and is not in order, such as `visit_cost`, is no time.
        if repeat_count <= MAX_TIED_FRACTION * later_count and (
            is_date or not (repeat_count and is_unsorted)
        ):
            ranks[name] = (is_unsorted, repeat_count > 0)
    return min(ranks, key=ranks.__getitem__, default=None)


def _find_unnamed_time(encoded: FactorizedTable, names: list[str], units: Ints) -> str | None:
    """Return a number with few values that rises from each row of a unit to the next."""
    for name in names:
        codes = encoded.codes[name]
        if (
            encoded.distinct_counts[name] <= MAX_UNNAMED_WAVES
            and _is_complete_number(encoded, name)
            and not (_count_repeats(codes, units) or _measure_disorder(codes, units))
        ):
            return name
    return None


def _detect_roster(encoded: FactorizedTable, names: list[str], units: Ints) -> dict[str, Any]:
    """Return the keys for the head, the member number and the pointers, where each is verified."""
    table, roster, unit_count = encoded.table, dict[str, Any](), units.max() + 1
    for name in names:
        codes, column = encoded.codes[name], table.get_column(name)
        if column.kind is ColumnType.CATEGORY and encoded.distinct_counts[name] < unit_count:
            for code in np.flatnonzero(encoded.counts[name] == unit_count):
                is_head = codes == code
                # Where no level ever repeats in a unit, the levels may be a panel's waves.
                is_relationship = (
                    _count_repeats(codes, units)
                    or "head" in " ".join(table.frame[name].cat.categories).lower()
                )
                if is_relationship and np.bincount(units[is_head]).max() == 1:
                    head = str(table.frame[name].iloc[int(is_head.argmax())])
                    roster = roster or {"relationship": name, "order": [head]}
    numbers = {
        name: table.get_numbers(name)
        for name in names
        if table.get_column(name).kind is ColumnType.NUMBER and table.get_column(name).decimals == 0
    }
    for name, values in numbers.items():
        has_first = np.count_nonzero(values == 1) >= MIN_FIRST_MEMBER_FRACTION * unit_count
        if (
            has_first
            and _is_complete_number(encoded, name)
            and not _count_repeats(encoded.codes[name], units)
        ):
            pointer_names = [n for n in numbers if _is_pointer(numbers[n], values, units)]
            pointers = {f"link_{index}": n for index, n in enumerate(pointer_names, 1)}
            return roster | {"member": name} | ({"pointers": pointers} if pointers else {})
    return roster


def _is_pointer(values: Floats, member_numbers: Floats, units: Ints) -> bool:
    """Whether nearly each of `values` that is a member number is another member's of its unit."""
    rows = np.flatnonzero(np.isin(values, member_numbers))
    if len(pd.unique(units[rows])) < MIN_GROUPED_UNITS or len(pd.unique(values[rows])) < 2:
        return False
    members = pd.MultiIndex.from_arrays([units, member_numbers])
    targets = members.get_indexer(pd.MultiIndex.from_arrays([units[rows], values[rows]]))
    return bool(np.mean((targets >= 0) & (targets != rows)) >= MIN_RESOLVED_FRACTION)

"""Detects the privacy unit, the person or household of each row, and the identifiers.

Every source of evidence yields a key, and the units are the connected components of all keys.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import is_named_as_name_part, is_named_as_shared
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.spill import iterate_chunks, spill_array
from synthwright.core.table import Table
from synthwright.gold import record_linkage
from synthwright.gold.agreement import BLANK, FactorizedTable, find_first_rows
from synthwright.gold.composite_id import (
    CompositeId,
    choose_serial_part,
    detect_composite_id,
    drop_occasion_parts,
    find_identifying_parts,
)
from synthwright.gold.identifier_detection import (
    EXCLUDED_ROLES,
    ColumnInspection,
    detect_role,
    inspect_column,
)
from synthwright.gold.personal_values import PersonalValueType
from synthwright.gold.unit_hashes import hash_id_columns, hash_rows
from synthwright.io.table_builder import format_name_list
from synthwright.schemas.structure import IdColumns, list_id_columns

_MAX_MEAN_HOUSEHOLD_SIZE = 20  # A larger group is a location, not a household.


@dataclass(frozen=True, repr=False)
class UnitDetection:
    table: Table  # With `units`, and with the roles that were detected.
    id_column: str | None
    links: tuple[str, ...]  # Which rows count as one unit, and why. Names columns only.
    composite_id: CompositeId | None = None

    def describe(self) -> str:
        """Describe the privacy unit and its evidence, for the console and the dossier."""
        if self.links:
            return f"Privacy unit: a person or household. Counted as one: {'; '.join(self.links)}."
        if self.id_column is not None:
            return f"Privacy unit: each row, since no value of the id {self.id_column} repeats."
        return "Privacy unit: each row, since no id or repeated values link any rows."


def detect_units(
    table: Table,
    *,
    declared_id: IdColumns | None = None,
    declared_role_names: Collection[str] = (),
    is_grouped: bool = False,
    previous: UnitDetection | None = None,
) -> UnitDetection:
    """Detect the units of `table`, and its identifiers outside `declared_role_names`.

    The units include those of `declared_id`, and of a `previous` detection whose units `table`
    still carries. With `is_grouped`, they are those of `declared_id` alone.
    """
    declared_names = list_id_columns(declared_id)
    for name in declared_names:
        if name not in table.names:
            hint = format_suggestion(name, table.names)
            raise StudyError(f"gold.unit: there is no column {name!r}.{hint}")
    encoded = FactorizedTable(table)
    inspections = {
        name: inspect_column(
            encoded, name, requires_evidence=declared_id is not None or name in declared_role_names
        )
        for name in table.names
    }
    linker = _UnitLinker(encoded, inspections)
    if previous is not None and table.units is not None and not is_grouped:
        linker.link_rows(pd.factorize(table.units)[0], *previous.links)
    reason, composite_id = "which the study declares", None
    if len(declared_names) > 1:
        composite_id = CompositeId(declared_names, choose_serial_part(encoded, declared_names))
    elif declared_names:
        linker.link_column(declared_names[0], reason, is_exact=is_grouped)
    else:
        reason, composite_id = "which form an id", _detect_composite_id(encoded, inspections)
    if composite_id is not None:
        linker.link_composite_id(composite_id, reason, is_exact=is_grouped)
    if not is_grouped:
        linker.link_identifiers()
    roles = {
        name: detect_role(encoded, name, inspections[name], linker.get_units())
        for name in table.names
        if name not in declared_role_names
    }
    if composite_id is not None:
        roles |= {
            name: Role.IDENTIFIER
            for name in find_identifying_parts(encoded, composite_id)
            if is_grouped or name not in declared_role_names
        }
    columns = [replace(c, role=role) if (role := roles.get(c.name)) else c for c in table.columns]
    kept_names = [column.name for column in columns if column.role not in EXCLUDED_ROLES]
    if not is_grouped and kept_names:
        linker.link_without_identifiers(kept_names)
    identifiers = [column.name for column in columns if column.role is Role.IDENTIFIER]
    id_column = linker.choose_id_column(identifiers)
    units = linker.hash_units(id_column, kept_names, is_exact=is_grouped)
    annotated_table = replace(table, columns=tuple(columns), units=units)
    links = tuple(dict.fromkeys(linker.links))
    return UnitDetection(annotated_table, id_column, links, composite_id)


def _detect_composite_id(
    encoded: FactorizedTable, inspections: dict[str, ColumnInspection]
) -> CompositeId | None:
    """Detect a composite id, unless it only subdivides the rows of one person, as into visits."""
    composite_id = detect_composite_id(encoded)
    if composite_id is None:
        return None
    for name in composite_id.names:
        inspection = inspections[name]
        is_id = inspection.is_unit_id and name != composite_id.serial
        if inspection.is_personal or inspection.evidence.has_person_attributes:
            return None
        if is_id and not is_named_as_shared(name):
            return None
    return composite_id


class _UnitLinker:
    """A partition of the rows into units, which each accepted key makes coarser."""

    def __init__(self, encoded: FactorizedTable, inspections: dict[str, ColumnInspection]) -> None:
        self._encoded, self._inspections = encoded, inspections
        self._row_count = self._unit_count = len(encoded.table)
        self._units: Ints = spill_array(np.arange(self._row_count))
        self._id_columns: list[str] = []
        self._composite_id: CompositeId | None = None
        self.links: list[str] = []

    def get_units(self) -> Ints | None:
        return None if self._unit_count == self._row_count else self._units

    def _compute_merged_units(self, key: Ints) -> tuple[int, Ints]:
        """Return the unit count and each row's unit if the rows with equal `key` were linked."""
        first_rows, edge_parts = find_first_rows(key), []
        for chunk in iterate_chunks(len(key)):
            has_key = key[chunk] != BLANK
            sources, targets = (
                self._units[chunk][has_key],
                self._units[first_rows[key[chunk][has_key]]],
            )
            if (is_new := sources != targets).any():
                edge_parts.append(np.array([sources[is_new], targets[is_new]], np.int32))
        if not edge_parts:
            return self._unit_count, self._units
        sources, targets = np.concatenate(edge_parts, axis=1)
        edges = (np.ones(len(sources), bool), (sources, targets))
        graph = coo_array(edges, shape=(self._unit_count,) * 2)
        unit_count, components = connected_components(graph, directed=False)
        return unit_count, spill_array(components.astype(np.int64)[self._units])

    def link_rows(self, key: Ints, *descriptions: str) -> None:
        unit_count, self._units = self._compute_merged_units(key)
        if unit_count < self._unit_count:
            self.links += descriptions
        self._unit_count = unit_count

    def link_column(self, name: str, reason: str, *, is_exact: bool = False) -> None:
        self._id_columns.append(name)
        description = f"rows with the same {name}, {reason}"
        self.links.append(description)
        self.link_rows(self._get_id_key(name, is_exact=is_exact), description)

    def link_composite_id(self, composite_id: CompositeId, reason: str, *, is_exact: bool) -> None:
        """Link by all parts of `composite_id`, for which its serial part stands from now on."""
        serial = composite_id.serial
        if not is_exact:
            is_unit_id = self._inspections[serial].is_unit_id
            composite_id = drop_occasion_parts(self._encoded, composite_id, is_unit_id=is_unit_id)
        self._composite_id = composite_id
        self._id_columns.append(serial)
        description = f"rows with the same {' and '.join(composite_id.names)}, {reason}"
        self.links.append(description)
        self.link_rows(self._get_id_key(serial, is_exact=is_exact), description)

    def _hash_ids(self, name: str, *, is_exact: bool) -> Ints:
        composite_id = self._composite_id
        names = composite_id.names if composite_id and composite_id.serial == name else (name,)
        return hash_id_columns(self._encoded.table, names, is_exact=is_exact)

    def _get_id_key(self, name: str, *, is_exact: bool = False) -> Ints:
        hashes = self._hash_ids(name, is_exact=is_exact)
        key: Ints = pd.factorize(hashes)[0]
        key[self._encoded.codes[name] == BLANK] = BLANK
        return spill_array(key)

    def link_identifiers(self) -> None:
        """Link by each column that identifies a person or a household, most reliable first."""
        encoded, inspections = self._encoded, self._inspections
        is_declared = {c.name: c.role is Role.IDENTIFIER for c in encoded.table.columns}
        has_unit_id = bool(self._id_columns) or any(f.is_unit_id for f in inspections.values())
        # A plain `id` that never repeats may number the records of one person.
        has_person_id = bool(self._id_columns) or any(
            each.is_unit_id and (name.lower() != "id" or encoded.counts[name].max(initial=0) > 1)
            for name, each in inspections.items()
        )
        ranked_names = sorted(
            inspections,
            key=lambda name: (
                inspections[name].evidence.is_shared,
                not (is_declared[name] or inspections[name].is_unit_id),
                encoded.table.get_column(name).kind is not ColumnType.CATEGORY,
                -encoded.distinct_counts[name],
            ),
        )
        for name in ranked_names:
            inspection, evidence = inspections[name], inspections[name].evidence
            value_type, is_id = inspection.personal_type, is_declared[name] or inspection.is_unit_id
            is_category = encoded.table.get_column(name).kind is ColumnType.CATEGORY
            if name in self._id_columns or encoded.counts[name].max(initial=0) < 2:
                continue
            if self._composite_id and name in self._composite_id.names and not is_id:
                continue
            is_name = value_type in (PersonalValueType.FULL_NAME, PersonalValueType.SINGLE_NAME)
            is_name_part = value_type is PersonalValueType.SINGLE_NAME or (
                value_type is None and is_named_as_name_part(name)
            )
            if (is_name and not is_id) or (
                is_name_part and has_person_id and not inspection.is_unit_id
            ):
                # Different people share a name, so it must be confirmed where that is possible.
                is_only_key = value_type is PersonalValueType.FULL_NAME and not has_unit_id
                if evidence.is_shared or not (is_only_key or len(evidence.determined) >= 2):
                    continue
            if is_id or inspection.is_personal:
                reason = f"which holds {value_type}" if value_type else "which is an id"
                key = self._get_id_key(name)
            elif inspection.is_person_key and (is_category or not self._id_columns):
                reason = f"which also agree on {format_name_list(evidence.determined)}"
                key = encoded.combine_columns(evidence.determined, encoded.codes[name])
            else:
                continue
            if self._is_nested(key, name):
                self.link_rows(key, f"rows with the same {name}, {reason}")
                if is_id or inspection.is_personal or inspection.is_code:
                    self._id_columns.append(name)
        for name in self._id_columns[:1]:
            self._link_blank_ids(name)

    def _is_nested(self, key: Ints, name: str) -> bool:
        """Whether `key` groups the current units as a person or a household would.

        A crossed key, such as a patient's doctor, would merge all rows into one component.
        """
        evidence = self._inspections[name].evidence
        blank_count = np.count_nonzero(key == BLANK)
        group_count = int(np.count_nonzero(find_first_rows(key) != BLANK))
        unit_count, _ = self._compute_merged_units(key)
        if 2 * unit_count < min(self._unit_count, group_count):
            return False
        is_first_key = self._unit_count == self._row_count and not is_named_as_shared(name)
        if evidence.has_person_attributes or (is_first_key and not evidence.is_shared):
            return True
        grouped_count = (
            len(pd.unique(self._units[key != BLANK])) if blank_count else self._unit_count
        )
        is_person_id = is_first_key and self._inspections[name].is_unit_id
        return is_person_id or grouped_count <= _MAX_MEAN_HOUSEHOLD_SIZE * group_count

    def _link_blank_ids(self, name: str) -> None:
        """Link each row with a blank `name` to the first unit with equal unit-constant columns."""
        constant_names = self._inspections[name].evidence.determined
        is_blank = self._encoded.codes[name] == BLANK
        if not constant_names or not is_blank.any():
            return
        profile = self._encoded.combine_columns(constant_names)
        order = np.argsort(is_blank, kind="stable")
        anchor_rows = order[find_first_rows(profile[order])]
        # Rows that another identifier has linked need no inferred link.
        is_linked = is_blank & (np.bincount(self._units)[self._units] == 1)
        is_linked[anchor_rows] = True
        description = f"rows with a blank {name} that agree on {format_name_list(constant_names)}"
        self.link_rows(np.where(is_linked, profile, BLANK), description)

    def link_without_identifiers(self, names: list[str]) -> None:
        """Link the rows that the released columns `names` alone tie to one person."""
        encoded = self._encoded
        has_person_key = self._unit_count < self._row_count
        # An id of people or households is trusted, and other evidence is used where it is blank.
        trusted_names = [
            *self._id_columns,
            *(n for n, f in self._inspections.items() if f.is_unit_id),
        ]
        if not (has_person_key or trusted_names):
            evidence = {name: self._inspections[name].evidence for name in names}
            if match := record_linkage.find_runs(encoded, names):
                self.link_rows(
                    match[1], f"consecutive rows that agree on {format_name_list(match[0])}"
                )
            elif match := record_linkage.find_compound_key(encoded, evidence):
                self.link_rows(match[1], f"rows that agree on {format_name_list(match[0])}")
        if self._unit_count > self._row_count / 2:
            self.link_rows(record_linkage.find_duplicate_rows(encoded, names), "duplicated rows")
        linked_names: dict[str, None] = {}
        row_indices = spill_array(find_first_rows(self._units))
        if trusted_names:
            has_id = np.logical_or.reduce([encoded.codes[name] != BLANK for name in trusted_names])
            row_indices = np.delete(row_indices, self._units[has_id])
        for name, key in record_linkage.find_distinctive_values(encoded, names, row_indices):
            unit_count = self._unit_count
            self.link_rows(key)
            linked_names |= {name: None} if self._unit_count < unit_count else {}
        if linked_names:
            self.links.append(
                f"rows that share an uncommon value of {format_name_list(list(linked_names))} "
                "and agree on other columns"
            )

    def choose_id_column(self, identifiers: list[str]) -> str | None:
        """Choose the unit id column: the coarsest linked one, or a unique one of `identifiers`."""
        encoded = self._encoded
        if self._id_columns:
            coarsest = min(self._id_columns, key=self._count_groups)
            first = self._id_columns[0]
            return (
                first
                if 0.8 * self._count_groups(first) <= self._count_groups(coarsest)
                else coarsest
            )
        for name in identifiers:
            counts = encoded.counts[name]
            if counts.max(initial=0) == 1 and 2 * counts.sum() >= self._row_count:
                return name
        return None

    def _count_groups(self, name: str) -> int:
        encoded = self._encoded
        blank_count = self._row_count - int(encoded.counts[name].sum())
        if self._composite_id and self._composite_id.serial == name:
            return int(encoded.combine_columns(self._composite_id.names).max()) + 1
        return encoded.distinct_counts[name] + blank_count

    def hash_units(self, id_column: str | None, names: list[str], *, is_exact: bool) -> Ints | None:
        """Hash each row's unit: the minimum hash of its `id_column` values, or else of `names`."""
        table = self._encoded.table
        if id_column is None and self._unit_count == self._row_count:
            return None
        unit_hashes = np.full(self._unit_count, sentinel := np.iinfo(np.int64).max)
        if id_column is not None:
            has_id = self._encoded.codes[id_column] != BLANK
            hashes = self._hash_ids(id_column, is_exact=is_exact)
            np.minimum.at(unit_hashes, self._units, np.where(has_id, hashes, sentinel))
        if (row_indices := np.flatnonzero(unit_hashes[self._units] == sentinel)).size:
            unhashed = table if len(row_indices) == len(table) else table.take(row_indices)
            np.minimum.at(unit_hashes, self._units[row_indices], hash_rows(unhashed, names))
        return spill_array(unit_hashes[self._units])

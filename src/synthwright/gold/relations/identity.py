"""Columns that are equal in every row, found by hashing."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.gold.relations.base import MIN_EVIDENCE, Relation, RelationKind


@dataclass(frozen=True)
class IdentityRelation(Relation):
    """`copy` has the value, blank or missing code of `source`."""

    source: str
    copy: str
    kind = RelationKind.IDENTITY

    @property
    def columns(self) -> tuple[str, ...]:
        return self.source, self.copy

    @property
    def description(self) -> str:
        return f"{self.copy} is identical to {self.source}"

    def find_violations(self, table: Table) -> Mask:
        return np.asarray(_hash_cells(table, self.source) != _hash_cells(table, self.copy))


def find_identities(table: Table) -> Iterator[IdentityRelation]:
    """Yield a relation for each column of `table` that equals an earlier one."""
    sources: dict[tuple[ColumnType, int], str] = {}
    multipliers = np.random.default_rng(0).integers(2**64, size=len(table), dtype=np.uint64) | 1
    for column in table.columns:
        cells = _hash_cells(table, column.name)
        source = sources.setdefault((column.kind, int(cells @ multipliers)), column.name)
        if source != column.name and count_non_modal_units(cells, table.units) >= MIN_EVIDENCE:
            yield IdentityRelation(source, column.name)


def count_non_modal_units(values: np.ndarray, units: Ints | None) -> int:
    """Count the units that hold anything other than the most frequent of `values`."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return count_units(units, codes != np.bincount(codes, minlength=1).argmax())


def _hash_cells(table: Table, name: str) -> Ints:
    values = table.frame[name].array
    if isinstance(values, pd.Categorical):
        return np.asarray(pd.util.hash_array(values))
    # Adding zero normalizes -0.0.
    numbers = np.asarray(values + 0.0 if values.dtype.kind == "f" else values)
    missing_hashes = np.ones(len(table), np.uint64)
    if (codes := table.missing.get(name)) is not None:
        missing_hashes = np.where(codes.isna(), missing_hashes, pd.util.hash_array(codes))
    return np.where(pd.isna(numbers), missing_hashes, pd.util.hash_array(numbers))

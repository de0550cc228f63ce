"""Selects the units that shadow models attack, and builds canaries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType, Role
from synthwright.core.grouping import concat_columns
from synthwright.core.table import Table, concat_rows
from synthwright.evaluation.context import subsample_indices
from synthwright.evaluation.encoding import EncodedSample, TableEncoder
from synthwright.evaluation.risk.nearest_neighbors import NeighborIndex
from synthwright.gold.clusters import CLUSTER_ID_LABEL
from synthwright.schemas.study import Study
from synthwright.synthesis.constrained_columns import find_constrained_columns, find_mapped_pairs

_MAX_INDEXED_ROWS, _MAX_SEARCHED_ROWS = 5000, 50_000
_CANARY_CANDIDATES = 8  # A canary takes each column from the rarest of this many random units.


@dataclass(frozen=True, repr=False, eq=False)
class EncodedUnits:
    """A table, encoded without its weight and its cluster ids, which a release replaces."""

    table: Table

    @cached_property
    def unit_indices(self) -> Ints:
        """Each row's unit, numbered from 0 in order of appearance."""
        units = self.table.units
        return np.arange(len(self.table)) if units is None else pd.factorize(units)[0]

    @cached_property
    def unit_count(self) -> int:
        return int(self.unit_indices.max()) + 1

    @cached_property
    def encoder(self) -> TableEncoder:
        names = [
            column.name
            for column in self.table.columns
            if column.role is not Role.WEIGHT and column.label != CLUSTER_ID_LABEL
        ]
        return TableEncoder(self.table.select(names or self.table.names))

    @cached_property
    def rows(self) -> EncodedSample:
        return self.encoder.encode(self.table, None)

    @cached_property
    def surprisals(self) -> Floats:
        """The negative log frequency of each cell's bin, by column and row."""
        return np.array([-np.log(np.bincount(bins)[bins] / len(bins)) for bins in self.rows.bins])

    def find_rows(self, unit_index: int) -> Ints:
        return np.flatnonzero(self.unit_indices == unit_index)


def compute_extremeness(table: Table) -> dict[str, Floats]:
    """For each numeric or date column, each row's signed distance from the median.

    The distance is a multiple of the range between the 1st and 99th percentiles; a blank has 0.
    """
    result = {}
    for column in table.columns:
        if column.kind is ColumnType.CATEGORY or column.role is Role.WEIGHT:
            continue
        numbers = table.get_numbers(column.name)
        if np.isfinite(numbers).any():
            low, median, high = np.nanquantile(numbers, [0.01, 0.5, 0.99])
            scale = (high - low) or np.nanstd(numbers) or 1
            result[column.name] = np.nan_to_num((numbers - median) / scale)
    return result


def select_isolated_units(units: EncodedUnits, count: int, rng: np.random.Generator) -> Ints:
    """The indices of `count` units, taken in turn from three rankings of their rows.

    The rankings are by the most extreme number, by the distance to the nearest row of another unit,
    and by the rarity of all values together.
    """
    row_count = len(units.table)
    rarity = units.surprisals.sum(axis=0)
    extremeness = np.zeros(row_count)
    for distances in compute_extremeness(units.table).values():
        extremeness = np.maximum(extremeness, np.abs(distances))
    indexed = subsample_indices(row_count, _MAX_INDEXED_ROWS, rng)
    searched = np.argsort(-rarity, kind="stable")[:_MAX_SEARCHED_ROWS]
    coordinates, unit_indices = units.rows.coordinates, units.unit_indices
    index = NeighborIndex(coordinates[:, indexed], units.encoder.is_category, unit_indices[indexed])
    isolation = np.zeros(row_count)
    isolation[searched] = index.find_nearest(coordinates[:, searched], 1, unit_indices[searched])[
        :, 0
    ]
    rankings = [np.lexsort((-rarity, -scores)) for scores in (extremeness, isolation, rarity)]
    return np.asarray(pd.unique(unit_indices[np.column_stack(rankings).ravel()])[:count])


def add_canaries(
    units: EncodedUnits, study: Study, count: int, excluded_units: Ints, rng: np.random.Generator
) -> Table:
    """Return the table of `units` followed by `count` artificial units.

    Each starts as a copy of a real unit, and takes every unconstrained column from another unit of
    the same shape. Its values are therefore valid, and their combination is improbable.
    `excluded_units` supply no value.
    """
    table = units.table
    constrained = find_constrained_columns(table, study, study.synthesis)
    constrained = constrained.union(*find_mapped_pairs(table))
    free_names = [name for name in units.encoder.names if name not in constrained]
    shapes = np.bincount(units.unit_indices).astype(np.float64)
    if study.panel:  # Units have the same shape only if they have the same waves.
        waves = pd.factorize(table.frame[study.panel.time], use_na_sentinel=False)[0]
        shapes = np.bincount(units.unit_indices, rng.random(waves.max() + 1)[waves])
    allowed_units = np.setdiff1d(np.arange(units.unit_count), excluded_units)
    unit_surprisals = {
        name: np.bincount(units.unit_indices, units.surprisals[units.encoder.names.index(name)])
        for name in free_names
    }
    unused_ids = np.setdiff1d(
        np.arange(len(table) + count), () if table.units is None else table.units
    )
    canaries = []
    for canary_index, donor in enumerate(rng.choice(allowed_units, count, replace=False)):
        parts = [table.take(units.find_rows(donor))]
        peers = allowed_units[shapes[allowed_units] == shapes[donor]]
        for name, surprisals in unit_surprisals.items():
            candidates = rng.choice(peers, _CANARY_CANDIDATES)
            source = candidates[surprisals[candidates].argmax()]
            parts.append(table.select([name]).take(units.find_rows(source)))
        canary = concat_columns(parts)
        canaries.append(replace(canary, units=np.full(len(canary), unused_ids[canary_index])))
    return concat_rows([table, *canaries])

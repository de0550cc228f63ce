"""The sizes of new clusters, and the assignment of spells to them.

A spell is a run of one unit's rows in one cluster. A cell is the spells that share a cluster of the
level above and the values of the level's key columns; it is divided into whole clusters.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.grouping import build_integer_table, concat_columns
from synthwright.core.table import Table
from synthwright.schemas.study import Study
from synthwright.synthesis.relational.random_effects import Partition

SIZE_PREFIX = "cluster.size"
MAX_DONATED_CLUSTERS = 4
CELL_SIZE_RATIO = 1.1  # Real cells within this ratio of a cell's size supply its cluster sizes.


def add_cluster_sizes(training: Table, reference: Table, study: Study) -> Table:
    """Return `training` with the number of members that each row's clusters have in `reference`.

    The holdout takes people out of every cluster, so `training` alone would make them too small.
    """
    if not study.clusters:
        return training
    sizes = {}
    for name in study.cluster_columns:
        members = pd.DataFrame({"id": reference.frame[name], "unit": reference.units})
        counts = (members.drop_duplicates() if study.grouping else members)["id"].value_counts()
        sizes[f"{SIZE_PREFIX}.{name}"] = training.frame[name].map(counts).fillna(1).to_numpy()
    return replace(concat_columns([training, build_integer_table(sizes)]), units=training.units)


def split_cluster_sizes(table: Table, study: Study) -> tuple[Table, dict[str, Floats]]:
    """Undo `add_cluster_sizes`, and return the sizes by id column. `table` need not have them."""
    size_names = {name: f"{SIZE_PREFIX}.{name}" for name in study.cluster_columns}
    if not size_names:
        return table, {}
    if not set(size_names.values()) <= set(table.names):
        table = add_cluster_sizes(table, table, study)
    sizes = {name: table.get_numbers(size_name) for name, size_name in size_names.items()}
    return table.select(name for name in table.names if name not in size_names.values()), sizes


@dataclass(frozen=True, repr=False, eq=False)
class SizeDonors:
    """The sizes of real clusters, in ascending order of the size of their cell."""

    sizes: Floats
    cell_sizes: Floats  # One for each cell.
    offsets: Ints  # Of each cell in `sizes`, and then its length.

    @classmethod
    def from_clusters(cls, sizes: Floats, cells: Ints) -> SizeDonors:
        cells = pd.factorize(cells)[0]
        cell_sizes, counts = np.bincount(cells, sizes), np.bincount(cells)
        order = np.argsort(cell_sizes, kind="stable")
        offsets = np.cumsum(np.r_[0, counts[order]])
        return cls(sizes[np.lexsort([cells, cell_sizes[cells]])], cell_sizes[order], offsets)

    def sample_sizes(self, cell_size: int, rng: np.random.Generator) -> Floats:
        """Return about the sizes of the clusters of a new cell, from five or more like it.

        A few clusters must fit their cell closely, so they are divided as one real cell is.
        """
        size = np.clip(cell_size, self.cell_sizes[0], self.cell_sizes[-1])
        start, middle, end = np.searchsorted(
            self.cell_sizes, [size / CELL_SIZE_RATIO, size, size * CELL_SIZE_RATIO]
        )
        start = max(min(start, middle - MIN_UNITS // 2, len(self.cell_sizes) - MIN_UNITS), 0)
        end = min(max(end, start + MIN_UNITS), len(self.cell_sizes))
        donor = rng.integers(start, end)
        sizes = self.sizes[self.offsets[donor] : self.offsets[donor + 1]]
        is_similar = abs(cell_size - sizes.sum()) <= sizes.mean() / 2
        if is_similar and len(sizes) <= min(MAX_DONATED_CLUSTERS, cell_size):
            return rng.permutation(sizes)
        sizes = np.sort(self.sizes[self.offsets[start] : self.offsets[end]])
        count = int(np.clip(cell_size / sizes.mean() + rng.random(), 1, cell_size))
        ranks = (rng.permutation(count) + rng.random(count)) / count * len(sizes) - 0.5
        return np.asarray(np.interp(ranks, np.arange(len(sizes)), sizes))


@dataclass(frozen=True, repr=False, eq=False)
class SizeModel:
    donors_by_key: Mapping[int, SizeDonors]
    all_donors: SizeDonors
    affinity: float  # The intraclass correlation of the spells' scores, within cells.

    def assign_spells(
        self, cells: Partition, keys: Ints, scores: Floats, rng: np.random.Generator
    ) -> Ints:
        """Return a cluster for each spell, given its cell, key and score. Numbers are random."""
        noise = np.sqrt(1 - self.affinity) * rng.standard_normal(len(scores))
        ranks = np.sqrt(self.affinity) * _standardize_within(cells, scores) + noise
        sizes = []
        for key, size in zip(keys[cells.first_rows].tolist(), cells.sizes.tolist(), strict=True):
            donors = self.donors_by_key.get(key, self.all_donors)
            sizes.append(_apportion(size, donors.sample_sizes(size, rng)))
        all_sizes = np.concatenate(sizes)
        clusters = np.empty(len(scores), np.int64)
        clusters[np.lexsort([ranks, cells.codes])] = np.repeat(
            rng.permutation(len(all_sizes)), all_sizes
        )
        return clusters


def fit_size_model(
    clusters: Partition, cells: Partition, keys: Ints, scores: Floats, sizes: Floats
) -> SizeModel:
    """Fit the model on spells. `sizes` has one entry for each of `clusters`."""
    sizes, largest = sizes.copy(), np.argsort(sizes)[-MIN_UNITS:]
    sizes[largest] = sizes[largest].mean()
    cluster_cells = cells.codes[clusters.first_rows]
    indices_by_key = pd.Series(sizes).groupby(keys[clusters.first_rows]).indices
    standardized = _standardize_within(cells, scores)[:, None]
    within_variance = np.sum(clusters.center_values(standardized) ** 2) / max(
        len(scores) - len(sizes), 1
    )
    total_variance = np.sum(standardized**2) / max(len(scores) - len(cells.sizes), 1)
    return SizeModel(
        {
            int(key): SizeDonors.from_clusters(sizes[indices], cluster_cells[indices])
            for key, indices in indices_by_key.items()
            if len(indices) >= MIN_UNITS
        },
        SizeDonors.from_clusters(sizes, cluster_cells),
        float(np.clip(1 - within_variance / total_variance, 0, 1)) if total_variance else 0.0,
    )


def _standardize_within(cells: Partition, scores: Floats) -> Floats:
    centered = cells.center_values(scores[:, None])[:, 0]
    return np.asarray(centered / scale if (scale := centered.std()) > 1e-9 else 0 * centered)


def _apportion(total: int, sizes: Floats) -> Ints:
    """Return positive integers that sum to `total`, about in proportion to `sizes`."""
    excess = sizes - 1 + 1e-9
    bounds = np.floor(np.cumsum(excess) / excess.sum() * (total - len(sizes)) + 0.5)
    return np.asarray(np.diff(bounds, prepend=0).astype(np.int64) + 1)

"""How many members each cluster has for each key of the level below, such as a grade.

Spells that are dealt at random would give every school every grade, in numbers that do not fill
whole classes. Each new school therefore draws a composition, rounded to whole classes, and schools
then exchange spells to meet theirs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel, compile_subroutine
from synthwright.synthesis.relational.random_effects import GaussianCopula, Partition

MAX_KEY_COUNT = 100
RAKING_PASSES = 10
EXCHANGE_SWEEPS = 150
_MIN_SHARE = 1e-3
_MIN_VARIANCE = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class CompositionModel:
    keys: Ints  # The hashes of the inner level's key values.
    member_counts: GaussianCopula  # Of each key, in an outer cluster.
    inner_sizes: Sequence[Floats]  # For each key.

    def exchange_spells(
        self,
        clusters: Ints,
        cells: Partition,
        spells: Ints,
        inner_keys: Ints,
        rng: np.random.Generator,
    ) -> Ints:
        """Return `clusters`, one for each spell, after exchanges within each of `cells`.

        `spells` and `inner_keys` have the ascending spell and the key hash of each row.
        """
        key_count, key_indices = len(self.keys), pd.Index(self.keys).get_indexer(inner_keys)
        pairs = np.unique((spells * key_count + key_indices)[key_indices >= 0])
        pair_spells, pair_keys = np.divmod(pairs, key_count)
        counts = np.zeros((clusters.max() + 1, key_count))
        np.add.at(counts, (clusters[pair_spells], pair_keys), 1)
        cluster_cells = Partition(cells.codes[Partition(clusters).first_rows])
        targets = self._sample_targets(counts, cluster_cells, rng)
        excess, weights = counts - targets, 1 / (targets + _MIN_VARIANCE)
        offsets = np.searchsorted(pair_spells, np.arange(len(clusters) + 1))
        exchanged, members = clusters.copy(), np.argsort(cells.codes, kind="stable")
        sizes = np.repeat(cells.sizes, cells.sizes)
        starts = np.repeat(np.cumsum(cells.sizes) - cells.sizes, cells.sizes)
        for _ in range(EXCHANGE_SWEEPS):
            partners = members[starts + rng.integers(sizes)]
            _exchange_pairs(members, partners, offsets, pair_keys, exchanged, excess, weights)
        return exchanged

    def _sample_targets(self, counts: Floats, cells: Partition, rng: np.random.Generator) -> Floats:
        """Return sums of whole inner clusters, with about the margins of `counts` in each cell."""

        def rake_keys(values: Floats) -> Floats:
            factors = cells.compute_sums(counts) / cells.compute_sums(values).clip(1e-12)
            return np.asarray(values * factors[cells.codes])

        drawn = self.member_counts.sample(len(counts), rng)
        targets: Floats = np.empty(counts.shape)
        targets[np.argsort(counts.sum(axis=1))] = drawn[np.argsort(drawn.sum(axis=1))] + _MIN_SHARE
        for _ in range(RAKING_PASSES):
            targets *= (counts.sum(axis=1) / targets.sum(axis=1).clip(1e-12))[:, None]
            targets = rake_keys(targets)
        for index, sizes in enumerate(self.inner_sizes):
            weights = sizes / sizes.sum()  # A stray tiny cluster is no unit of planning.
            inner_counts = np.rint(targets[:, index] / (weights @ sizes)).astype(np.int64)
            owners = np.repeat(np.arange(len(counts)), inner_counts)
            totals = np.bincount(owners, rng.choice(sizes, len(owners), p=weights), len(counts))
            targets[:, index] = totals + _MIN_SHARE * targets[:, index]
        return rake_keys(targets)


def fit_composition_model(
    outer_clusters: Ints, keys: Ints, sizes: Floats
) -> CompositionModel | None:
    """Fit on the outer cluster, key hash and size of each inner cluster; None if it has no use."""
    distinct_keys, key_indices = np.unique(keys, return_inverse=True)
    if not 1 < len(distinct_keys) <= MAX_KEY_COUNT:
        return None
    counts = np.zeros((outer_clusters.max() + 1, len(distinct_keys)))
    np.add.at(counts, (outer_clusters, key_indices), sizes)
    return CompositionModel(
        distinct_keys,
        GaussianCopula.from_sample(counts),
        [sizes[key_indices == index] for index in range(len(distinct_keys))],
    )


@compile_kernel
def _exchange_pairs(
    spells: Ints,
    partners: Ints,
    offsets: Ints,
    keys: Ints,
    clusters: Ints,
    excess: Floats,
    weights: Floats,
) -> None:
    """Swap the clusters of each pair of spells unless that raises the weighted squared `excess`.

    The keys of spell i are `keys[offsets[i] : offsets[i + 1]]`.
    """
    for index in range(len(spells)):
        first, second = spells[index], partners[index]
        source, target = clusters[first], clusters[second]
        if source != target:
            first_keys = keys[offsets[first] : offsets[first + 1]]
            second_keys = keys[offsets[second] : offsets[second + 1]]
            increase = _move_keys(first_keys, source, target, excess, weights)
            increase += _move_keys(second_keys, target, source, excess, weights)
            if increase <= 1e-9:
                clusters[first], clusters[second] = target, source
            else:
                _move_keys(first_keys, target, source, excess, weights)
                _move_keys(second_keys, source, target, excess, weights)


@compile_subroutine
def _move_keys(keys: Ints, source: int, target: int, excess: Floats, weights: Floats) -> float:
    """Move one member of each of `keys` between clusters, and return the change in the squares."""
    increase = 0.0
    for key in keys:
        increase += weights[target, key] * (1 + 2 * excess[target, key])
        increase += weights[source, key] * (1 - 2 * excess[source, key])
        excess[source, key] -= 1
        excess[target, key] += 1
    return increase

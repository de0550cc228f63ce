"""How improbable it is that two independent rows agree, under a Bayesian network of real rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.context import ReferenceData, Scope, memoize, subsample_indices
from synthwright.evaluation.row_hashing import factorize_hashes, hash_column

_MAX_CANDIDATES = (30, 6, 6)  # For each successive parent.
_PRIOR_STRENGTHS = (3, 30, 1000)  # Pseudo-counts given to the estimate with one parent less.
_MIN_GAIN = 0.005  # In nats per row.
_SAMPLE_CELL_COUNT, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 300_000, 2000, 20_000
_MAX_SORTED_ROWS = 1_000_000  # One row of each unit is selected from these.

type Parents = list[tuple[int, int]]
"""Each parent's column index, with its prior strength."""


@memoize
def fit_network(reference: ReferenceData, names: tuple[str, ...]) -> dict[int, Parents]:
    """The parents of each column of `names`, chosen greedily by leave-one-out likelihood."""
    columns = reference.get_column_indices(Scope(names))
    rows = subsample_indices(
        len(reference.real), _MAX_SORTED_ROWS, reference.seed.create_rng("network rows")
    )
    rows = rows[np.unique(reference.unit_ids[rows], return_index=True)[1]]
    max_count = int(np.clip(_SAMPLE_CELL_COUNT // len(columns), _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    rows = rows[subsample_indices(len(rows), max_count, reference.seed.create_rng("network"))]
    hashes = {int(c): hash_column(reference.real.values[c, rows], c) for c in columns}
    marginals = {c: (_count_other_rows(hashes[c]) + 0.5) / len(rows) for c in hashes}
    order = sorted(hashes, key=lambda column: -np.log(marginals[column]).mean())
    return {
        column: list(_select_parents(hashes, column, order[:index], marginals[column]))
        for index, column in enumerate(order)
    }


def _count_other_rows(hashes: Ints) -> Ints:
    (keys,), _ = factorize_hashes(hashes)
    return np.asarray(np.bincount(keys)[keys] - 1)


def _select_parents(
    hashes: dict[int, Ints], column: int, candidates: list[int], probabilities: Floats
) -> Iterator[tuple[int, int]]:
    condition, candidates = np.zeros_like(hashes[column]), candidates[::-1]
    for max_count in _MAX_CANDIDATES:
        options = []
        for parent in candidates[:max_count]:
            totals = _count_other_rows(condition + hashes[parent])
            counts = _count_other_rows(condition + hashes[parent] + hashes[column])
            for strength in _PRIOR_STRENGTHS:
                updated = (counts + strength * probabilities) / (totals + strength)
                options.append((np.log(updated / probabilities).mean(), parent, strength, updated))
        options.sort(key=lambda option: -option[0])
        if not options or options[0][0] < _MIN_GAIN:
            return
        _, parent, strength, probabilities = options[0]
        yield parent, strength
        condition = condition + hashes[parent]
        candidates = list(dict.fromkeys(option[1] for option in options if option[1] != parent))


def compute_surprisals(
    reference: ReferenceData,
    names: tuple[str, ...],
    real: Ints,
    unit_indices: Ints,
    values: Ints,
    is_agreed: Mask,
    real_unit_counts: Ints,
) -> Floats:
    """For each pair of rows, the negative log probability of the `values` on which they agree.

    `values` and `is_agreed` have the shape (column count, pair count). `real_unit_counts` of a
    pair's two rows are in `real`, and are left out of the frequencies, so that real and synthetic
    pairs are comparable. Frequencies count the distinct `unit_indices` of the value codes `real`.
    """
    has_units = unit_indices.max() + 1 < len(unit_indices)
    unit_hashes = hash_column(unit_indices, len(real))

    def hash_values(column: int) -> Ints:
        return hash_column(np.concatenate([real[column], values[column]]), column)

    def count_other_units(hashes: Ints) -> Ints:
        (keys,), key_count = factorize_hashes(hashes)
        real_keys, pair_keys = np.split(keys, [len(unit_indices)])
        if has_units:
            is_repeated = pd.Index(hashes[: len(unit_indices)] + unit_hashes).duplicated()
            real_keys = real_keys[~is_repeated]
        counts = np.bincount(real_keys, minlength=key_count)[pair_keys]
        return np.asarray(np.maximum(counts - real_unit_counts, 0))

    surprisals = np.zeros(values.shape[1])
    for column, parents in fit_network(reference, names).items():
        hashes = hash_values(column)
        probabilities = (count_other_units(hashes) + 0.5) / (unit_indices.max() + 1)
        condition, is_conditioned = np.zeros_like(hashes), np.ones(len(surprisals), bool)
        for parent, strength in parents:
            condition += hash_values(parent)
            is_conditioned &= is_agreed[parent]
            counts, totals = count_other_units(condition + hashes), count_other_units(condition)
            updated = (counts + strength * probabilities) / (totals + strength)
            probabilities = np.where(is_conditioned, updated, probabilities)
        surprisals -= np.log(probabilities) * is_agreed[column]
    return surprisals

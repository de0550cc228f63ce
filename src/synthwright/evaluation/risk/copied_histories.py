"""Finds copies of a unit's whole set of rows, in any order and of any length.

Each row gives tokens: the values of a few columns together. Two units are similar if they share
tokens that few others have. Binned values make tokens that survive a light perturbation.
A search by distance finds the copies whose numbers all carry noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from synthwright.core.arrays import Floats, Ints
from synthwright.core.seed import Seed
from synthwright.evaluation.context import MetricContext
from synthwright.evaluation.risk.outlying_matches import ScoredPairs, count_outlying_matches
from synthwright.evaluation.risk.unit_distances import PooledRows, score_nearest_units
from synthwright.evaluation.row_hashing import hash_column, hash_rows

ALPHA = 0.005  # Over all implicates and searches.
_BLOCK_SIZE = 4  # Columns in a token.
_MAX_CANDIDATE_PRODUCTS = 3_000_000
# The share of its tokens that a copy is assumed to keep, by whether the values are binned.
_SURVIVAL_RATES = {False: 0.95, True: 0.7}
_MAX_CANDIDATES = 20_000
_MAX_RESCORED_TOKENS = 5_000_000


@dataclass(frozen=True, repr=False, eq=False)
class OwnedRows:
    """The `columns` of the rows of `context`, and the unit, numbered from 0, that owns each row."""

    context: MetricContext
    columns: Ints
    real_owners: Ints  # Members, then held-out units. A negative owner is none.
    implicate_owners: Sequence[Ints]


def count_copied_histories(
    parts: Sequence[OwnedRows],
    member_count: int,
    real_count: int,
    seed: Seed,
    alpha: float = ALPHA,
    *,
    has_tokens: bool = True,
) -> int:
    """The most units that an implicate copies beyond chance, given their rows in all `parts`.

    Without `has_tokens` only distances are tested, which stay valid if the units are dependent.
    """
    counts, implicate_count = [0], len(parts[0].implicate_owners)
    for index in range(implicate_count):
        synthetic_count = 1 + max(part.implicate_owners[index].max(initial=-1) for part in parts)
        sizes = (member_count, real_count - member_count, int(synthetic_count))
        if not (member_count and synthetic_count and any(len(part.columns) for part in parts)):
            continue
        rng = seed.create_rng("copied histories")
        pooled = [_pool_rows(part, index, real_count) for part in parts if len(part.columns)]
        searches = [score_nearest_units(pooled, real_count, sum(sizes), rng)]
        for is_binned in (False, True) if has_tokens else ():
            tokens = [
                _build_tokens(owners, hashes, sum(sizes))
                for part in parts
                for owners, hashes in _list_blocks(part, index, real_count, is_binned)
            ]
            searches.append(_score_pairs(tokens, is_binned, rng))
        level = alpha / len(searches) / implicate_count
        counts += [count_outlying_matches(pairs, sizes, level, rng) for pairs in searches]
    return max(counts)


def _pool_owners(part: OwnedRows, implicate_index: int, real_count: int) -> Ints:
    synthetic = part.implicate_owners[implicate_index]
    return np.append(part.real_owners, np.where(synthetic < 0, -1, synthetic + real_count))


def _pool_rows(part: OwnedRows, implicate_index: int, real_count: int) -> PooledRows:
    context, owners = part.context, _pool_owners(part, implicate_index, real_count)
    synthetic = context.synthetic.coordinates[
        part.columns, context.implicate_slices[implicate_index]
    ]
    coordinates = np.hstack([context.reference.real.coordinates[part.columns], synthetic])
    is_category = context.encoder.is_category[part.columns]
    return PooledRows(owners[owners >= 0], coordinates[:, owners >= 0], is_category)


def _list_blocks(
    part: OwnedRows, implicate_index: int, real_count: int, is_binned: bool
) -> Iterator[tuple[Ints, Ints]]:
    """For each block of columns, the owner of each pooled row and the hash of its values."""
    context, owners = part.context, _pool_owners(part, implicate_index, real_count)
    is_exact = (context.encoder.is_category | (not is_binned))[part.columns, None]
    codes = np.hstack(
        [
            np.where(is_exact, sample.values[part.columns, rows], sample.bins[part.columns, rows])
            for sample, rows in (
                (context.reference.real, slice(None)),
                (context.synthetic, context.implicate_slices[implicate_index]),
            )
        ]
    )
    block_count = -(-len(codes) // _BLOCK_SIZE)
    for block in range(block_count):
        hashes = hash_rows(codes, np.arange(block, len(codes), block_count))
        yield owners[owners >= 0], hashes[owners >= 0]


def _build_tokens(owners: Ints, hashes: Ints, unit_count: int) -> sparse.csr_array:
    """The indicator matrix of units by distinct tokens."""
    is_first = ~pd.Index(hashes + hash_column(owners, -1)).duplicated()
    tokens, distinct = pd.factorize(hashes[is_first])
    entries = (np.ones(len(tokens), np.float32), (owners[is_first], tokens))
    return sparse.csr_array(entries, shape=(unit_count, len(distinct)))


def _score_pairs(
    blocks: Sequence[sparse.csr_array], is_binned: bool, rng: np.random.Generator
) -> ScoredPairs:
    """The best pairs, scored by the log likelihood ratio of a copy to chance."""
    survival_rate = _SURVIVAL_RATES[is_binned]
    tokens = sparse.hstack(blocks, format="csr")
    frequencies = tokens.sum(axis=0).astype(float)
    sizes = np.column_stack([block.sum(axis=1) for block in blocks])
    first, second = _find_candidates(tokens, frequencies, sizes.sum(axis=1), rng)
    if not is_binned:
        equal_pairs = _pair_equal_units(tokens, sizes.sum(axis=1))
        first, second = np.unique(np.hstack([[first, second], equal_pairs]), axis=1)
    scores, is_identical = np.zeros(len(first)), np.ones(len(first), np.bool_)
    for block, block_sizes in zip(blocks, sizes.T, strict=True):
        shared = block[first].multiply(block[second]).tocoo()
        pair_sizes = np.maximum(block_sizes[first], block_sizes[second])
        is_identical &= np.bincount(shared.row, minlength=len(scores)) == pair_sizes
        # The chance that a unit of this size has the token, from the other units that have it.
        rates = (block.sum(axis=0)[shared.col] - 1) * pair_sizes[shared.row] / block_sizes.sum()
        gains = np.log1p(survival_rate / (1 - survival_rate) / -np.expm1(-rates))
        scores += (
            np.bincount(shared.row, gains, len(scores)) + np.log1p(-survival_rate) * pair_sizes
        )
    return ScoredPairs(first, second, scores, scores, None if is_binned else is_identical)


def _pair_equal_units(tokens: sparse.csr_array, sizes: Floats) -> Ints:
    """Two rows: the largest units that have the same `tokens` as exactly one other, and those.

    `_find_candidates` misses a copy whose tokens are common one by one, and rare only together.
    """
    hashes = tokens.astype(np.uint64) @ hash_column(np.arange(tokens.shape[1]), 0)
    _, indices, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    units = np.flatnonzero((counts[indices] == 2) & (sizes > 0))
    pairs = units[np.argsort(indices[units], kind="stable")].reshape(-1, 2).T
    return pairs[:, np.argsort(-sizes[pairs[0]], kind="stable")[:_MAX_CANDIDATES]]


def _find_candidates(
    tokens: sparse.csr_array, frequencies: Floats, sizes: Floats, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """The pairs of units that share the most of the rarest tokens, for their size."""
    order = np.argsort(frequencies + rng.random(len(frequencies)))
    order = order[frequencies[order] > 1]
    budget = max(_MAX_CANDIDATE_PRODUCTS, 5 * tokens.nnz)
    selected = order[np.cumsum(frequencies[order] ** 2) <= budget]
    rare_tokens = tokens[:, selected]
    weights = np.log(tokens.shape[0] / frequencies[selected]).astype(np.float32)
    products = sparse.triu(rare_tokens.multiply(weights).tocsr() @ rare_tokens.T, 1).tocoo()
    pair_sizes = np.maximum(sizes[products.row], sizes[products.col])
    similarities = products.data / np.sqrt(pair_sizes) + 1e-4 * rng.random(len(pair_sizes))
    best = np.argsort(-similarities)[:_MAX_CANDIDATES]
    best = best[np.cumsum(pair_sizes[best]) <= _MAX_RESCORED_TOKENS]
    return products.row[best], products.col[best]

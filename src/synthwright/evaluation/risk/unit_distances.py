"""Pairs of units that are far nearer to each other than to any other unit.

A unit is the sum of the random Fourier features of its rows (Rahimi and Recht, 2007). That vector
does not depend on the order or the number of the rows, and noise moves it in proportion.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.encoding import COORDINATE_SPAN
from synthwright.evaluation.risk.outlying_matches import ScoredPairs

_FEATURE_COUNT = 48
_PHASE_VARIANCE = 2  # So that two unrelated rows are nearly orthogonal.
_CHUNK_SIZE = 20_000
_DISTANCE_OFFSET = 0.05  # In columns. Smaller distances are uninformative.
_MIN_AMOUNT_VALUES = 20
_MIN_REAL_UNITS = 3  # A unit and its two nearest.
_MAX_LEAF_SIZE, _MAX_LEAF_COUNT = 4000, 128


@dataclass(frozen=True, repr=False, eq=False)
class PooledRows:
    """The real and then the synthetic rows of one table, with the unit that owns each."""

    owners: Ints
    coordinates: Ints  # Of shape (column count, row count).
    is_category: Mask


def score_nearest_units(
    parts: Sequence[PooledRows], real_count: int, unit_count: int, rng: np.random.Generator
) -> ScoredPairs:
    """Each unit with its nearest among the first `real_count`, which are the real ones.

    The chance of a distance ratio falls as a power of the dimension. So the score is the log ratio
    of the next distance to the pair's, times the surprisal of its amounts. Synthetic pairs are no
    controls: two copies of one real unit would form one.
    """
    vectors = np.zeros((unit_count, _FEATURE_COUNT), np.float32)
    for part in parts:
        _add_features(vectors, part, rng)
    units = np.unique(np.concatenate([part.owners for part in parts]))
    partners, distances = np.full(unit_count, -1), np.zeros((2, unit_count))
    for leaf in islice(_split_leaves(vectors, units), _MAX_LEAF_COUNT):
        real, synthetic = leaf[leaf < real_count], leaf[leaf >= real_count]
        if len(real) < _MIN_REAL_UNITS or not len(synthetic):
            continue
        search = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(vectors[real])
        for queries, query_vectors in ((real, None), (synthetic, vectors[synthetic])):
            nearest_distances, indices = search.kneighbors(query_vectors)
            partners[queries], distances[:, queries] = real[indices[:, 0]], nearest_distances.T
    units = np.flatnonzero(partners >= 0)
    nearest = partners[units]
    partner_distances = distances[1 * (partners[nearest] == units), nearest]
    next_distances = np.minimum(distances[1, units], partner_distances)
    ratios = (next_distances + _DISTANCE_OFFSET) / (distances[0, units] + _DISTANCE_OFFSET)
    surprisals = _compute_surprisals(parts, distances[0])[units]
    first, second = np.sort([units, nearest], axis=0)
    scores, is_kept = np.log(ratios) * (1 + surprisals), ratios > 1
    first, second, scores, surprisals = (x[is_kept] for x in (first, second, scores, surprisals))
    return ScoredPairs(first, second, scores, surprisals, has_synthetic_controls=False)


def _add_features(vectors: Floats, part: PooledRows, rng: np.random.Generator) -> None:
    """Add each row's features to its owner's row of `vectors`. A change of level has length 1."""
    phase_tables, variance = [], 0.0
    for coordinates, is_category in zip(part.coordinates, part.is_category, strict=True):
        size = int(coordinates.max(initial=0)) + 1
        phases = rng.normal(0, 0.5**0.5, (size, _FEATURE_COUNT))
        if not is_category:  # Its missing codes lie above `COORDINATE_SPAN`, and stay levels.
            numbers = np.arange(min(size, COORDINATE_SPAN + 1)) / COORDINATE_SPAN - 0.5
            phases[: len(numbers)] = np.outer(numbers, rng.normal(size=_FEATURE_COUNT))
        phase_tables.append(phases.astype(np.float32))
        shares = np.bincount(coordinates, minlength=size) / max(len(coordinates), 1)
        variance += np.mean(shares @ (phases - shares @ phases) ** 2)
    scale = float(_PHASE_VARIANCE / (variance or 1)) ** 0.5
    offsets = rng.uniform(0, 2 * np.pi, _FEATURE_COUNT).astype(np.float32)
    for start in range(0, len(part.owners), _CHUNK_SIZE):
        rows = slice(start, start + _CHUNK_SIZE)
        owners, indices = np.unique(part.owners[rows], return_inverse=True)
        angles = np.zeros((len(indices), _FEATURE_COUNT), np.float32)
        for table, coordinates in zip(phase_tables, part.coordinates, strict=True):
            angles += table[coordinates[rows]]
        sums = sparse.csr_array((np.ones(len(indices)), (indices, np.arange(len(indices)))))
        vectors[owners] += (
            sums @ np.cos(scale * angles + offsets) * (2 / _FEATURE_COUNT) ** 0.5 / scale
        )


def _split_leaves(vectors: Floats, units: Ints) -> Iterator[Ints]:
    """Bisect `units` along their principal axis, which seldom separates a copy from its source."""
    if len(units) <= _MAX_LEAF_SIZE:
        yield units
        return
    sample = vectors[units[:: len(units) // _MAX_LEAF_SIZE]]
    axis = np.linalg.eigh(np.cov(sample.T)).eigenvectors[:, -1]
    # Equal vectors are ordered by a hash of the index, so that both files reach each half.
    order = np.lexsort((units * 2654435761 % 2**32, vectors[units] @ axis))
    for half in np.array_split(units[order], 2):
        yield from _split_leaves(vectors, half)


def _compute_surprisals(parts: Sequence[PooledRows], tolerances: Floats) -> Floats:
    """For each unit, the negative log probability that independent amounts lie within `tolerances`.

    Categories and short scales are left out: they tie by chance, at a distance of 0.
    """
    amounts = [
        (part.owners, coordinates)
        for part in parts
        for coordinates in part.coordinates[~part.is_category]
        if np.count_nonzero(np.bincount(coordinates))
        > min(_MIN_AMOUNT_VALUES, len(coordinates) / 2)
    ]
    cell_counts, surprisals = np.zeros((2, len(tolerances)))
    for owners, coordinates in amounts:
        cell_counts += np.bincount(owners, coordinates <= COORDINATE_SPAN, len(tolerances))
    widths = (COORDINATE_SPAN * tolerances / np.sqrt(cell_counts.clip(min=1))).round().astype(int)
    for owners, coordinates in amounts:
        is_filled = coordinates <= COORDINATE_SPAN
        owners, values = owners[is_filled], coordinates[is_filled].astype(int)
        cumulative = np.append(0, np.bincount(values, minlength=COORDINATE_SPAN + 1).cumsum())
        counts = cumulative[(values + widths[owners] + 1).clip(max=COORDINATE_SPAN + 1)]
        counts -= cumulative[(values - widths[owners]).clip(min=0)]
        # The pair's own two values are left out, and a uniform density is the floor.
        floors = ((2 * widths[owners] + 1) / COORDINATE_SPAN).clip(max=1)
        probabilities = np.maximum((counts - 2) / max(len(values), 1), floors)
        surprisals -= np.bincount(owners, np.log(probabilities), len(tolerances))
    return np.asarray(surprisals)

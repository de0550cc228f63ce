"""A test of whether members have closer matches in the file than any other pairs have.

Units, or clusters, are pooled: members first, then held-out ones, then synthetic ones. If the file
is independent of the members, any pair is as likely as another to be among the most similar.
"""

from dataclasses import dataclass
from math import comb

import numpy as np
from scipy.special import bdtrc, nbdtrc, pdtrc

from synthwright.core.arrays import Floats, Ints, Mask

_TESTED_RANKS = np.array([12, 20, 40, 80])
_OUTLIER_COUNTS = np.array([1, 2, 4, 7])
_TAIL_SIZE = 30
_MIN_TAIL_SIZE = 5
_MIN_DETAIL_RATIO = 2
_EXACT_ALPHA_FACTOR = (
    6  # An exact copy is the worst disclosure, and has a higher significance level.
)
_MIN_COPY_FRACTION = 0.6  # Of the tested ranks, beyond chance. A slight overfit gives less.


@dataclass(frozen=True, repr=False, eq=False)
class ScoredPairs:
    """Pairs of indices into the pool, with `first` below `second`. A close match scores high."""

    first: Ints
    second: Ints
    scores: Floats
    surprisals: Floats | None = None  # Minus the log probability of so close a match by chance.
    is_identical: Mask | None = None  # Which pairs agree in every value, if that is known.
    has_synthetic_controls: bool = True  # Whether pairs of two synthetic units were searched.


def count_outlying_matches(
    pairs: ScoredPairs, sizes: tuple[int, int, int], alpha: float, rng: np.random.Generator
) -> int:
    """The number of matches between members and synthetic units that chance does not explain.

    `sizes` are the counts of members, held-out units and synthetic units. The result is 0 unless a
    match is an outlier, or such matches fill the top ranks, at the significance level `alpha`.
    """
    member_count, _, synthetic_count = sizes
    pair_count = member_count * synthetic_count
    omitted_count = 0 if pairs.has_synthetic_controls else comb(synthetic_count, 2)
    probability = pair_count / max(comb(sum(sizes), 2) - omitted_count, pair_count + 1)
    order = np.lexsort((rng.random(len(pairs.scores)), -pairs.scores.round(9)))
    is_tested = _flag_tested_pairs(pairs, sizes)
    # Each kind is selected on its own, since a file of copies would otherwise leave no control.
    tested, controls = (
        _select_disjoint_pairs(pairs, order[m[order]]) for m in (is_tested, ~is_tested)
    )
    return max(
        _count_outliers(pairs, tested, pairs.scores[controls], probability, alpha / 2, pair_count),
        _count_top_rank_excess(
            is_tested[_select_disjoint_pairs(pairs, order)], probability, alpha / 2
        ),
        _count_isolated_copies(pairs, sizes, probability, alpha),
    )


def _flag_tested_pairs(pairs: ScoredPairs, sizes: tuple[int, int, int]) -> Mask:
    """The pairs of a member and a synthetic unit. The others are controls."""
    member_count, holdout_count, _ = sizes
    return (pairs.first < member_count) & (pairs.second >= member_count + holdout_count)


def _count_isolated_copies(
    pairs: ScoredPairs, sizes: tuple[int, int, int], probability: float, alpha: float
) -> int:
    """The members that reappear exactly, with far more detail than any identical control pair.

    Large units that only resemble each other can outscore the exact copy of a smaller one.
    """
    if pairs.is_identical is None:
        return 0
    is_tested = _flag_tested_pairs(pairs, sizes)
    controls = -np.sort(-pairs.scores[pairs.is_identical & ~is_tested])[: _TAIL_SIZE + 1]
    best_control = controls.max(initial=0)
    min_score = max(best_control, np.log(sizes[0] * sizes[2] / alpha))
    tested = np.flatnonzero(pairs.is_identical & is_tested & (pairs.scores > min_score))
    scores = pairs.scores[tested]
    is_copy = scores > _MIN_DETAIL_RATIO * best_control
    if _has_tail(controls):
        p_values = _test_tail(scores, np.ones(len(scores), int), controls, probability)
        is_copy |= p_values < _EXACT_ALPHA_FACTOR * alpha
    return len(np.unique(pairs.first[tested[is_copy]]))


def _has_tail(controls: Floats) -> bool:
    return len(controls) > _MIN_TAIL_SIZE and bool(controls[0] > controls[-1])


def _select_disjoint_pairs(pairs: ScoredPairs, order: Ints) -> Ints:
    """The first pairs of `order`, skipping any whose unit is in an earlier one."""
    indices, used_units = list[int](), set[int]()
    for index in order:
        units = {int(pairs.first[index]), int(pairs.second[index])}
        if used_units.isdisjoint(units):
            used_units |= units
            indices.append(int(index))
        if len(indices) == 4 * _TESTED_RANKS[-1]:
            break
    return np.array(indices, np.int64)


def _count_outliers(
    pairs: ScoredPairs,
    tested: Ints,
    controls: Floats,
    probability: float,
    alpha: float,
    pair_count: int,
) -> int:
    """The `tested` pairs beyond an exponential tail that is fitted to the best `controls`.

    Discrete scores have a tail with gaps. So a pair with a surprisal must also be improbable among
    `pair_count` pairs. That alone decides if `controls` are too few for a tail.
    """
    controls = controls[: _TAIL_SIZE + 1]
    has_tail = _has_tail(controls)
    if not has_tail and (pairs.surprisals is None or len(controls) > _MIN_TAIL_SIZE):
        return 0
    cutoff = controls[0] if has_tail else _MIN_DETAIL_RATIO * controls.max(initial=0)
    outliers = tested[pairs.scores[tested] > cutoff]
    counts = _OUTLIER_COUNTS[len(outliers) >= _OUTLIER_COUNTS]
    p_values: Floats = np.zeros(len(counts))
    if has_tail:
        p_values = _test_tail(pairs.scores[outliers[counts - 1]], counts, controls, probability)
    if pairs.surprisals is not None:
        surprisals = np.sort(pairs.surprisals[outliers])[-counts].clip(min=0)
        p_values = np.maximum(p_values, pdtrc(counts - 1, pair_count * np.exp(-surprisals)))
    return len(outliers) if (p_values < alpha / len(_OUTLIER_COUNTS)).any() else 0


def _test_tail(scores: Floats, counts: Ints, controls: Floats, probability: float) -> Floats:
    """The p-values of `counts` tested pairs reaching `scores`, given the descending `controls`."""
    # The tail's rate is an estimate, so the p-value is averaged over its gamma posterior.
    count, factors = len(controls) - 1, np.linspace(0.01, 4, 400)[:, None]
    weights = factors ** (count - 1) * np.exp(-count * factors)
    rates = factors / np.mean(controls[:-1] - controls[-1])
    odds = probability / (1 - probability) * np.exp(-rates * (scores - controls[-1]))
    p_values = weights[:, 0] @ nbdtrc(counts - 1, count + 1, 1 / (1 + odds)) / weights.sum()
    return np.asarray(p_values)


def _count_top_rank_excess(is_tested: Mask, probability: float, alpha: float) -> int:
    ranks = np.unique(np.minimum(_TESTED_RANKS, len(is_tested)))
    counts = np.append(0, np.cumsum(is_tested))[ranks]
    excesses = (counts - probability * ranks) / (1 - probability)
    is_significant = bdtrc(counts - 1, ranks, probability) < alpha / len(ranks)
    is_significant &= excesses >= _MIN_COPY_FRACTION * ranks
    return round(float(excesses[is_significant].max(initial=0)))

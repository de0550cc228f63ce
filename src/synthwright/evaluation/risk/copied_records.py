"""A record-level test for copies: are improbable matches with members more frequent than chance?

If the file is independent of the training rows, every pair of rows is equally likely to match,
whether it is real, synthetic or mixed. The other kinds of pair are therefore controls for the pairs
of a member and a synthetic row, and far more numerous than the holdout's pairs alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.context import MetricContext, Scope, Score, require_rows
from synthwright.evaluation.risk.record_pairs import RecordPairs, find_record_pairs
from synthwright.evaluation.risk.targets import get_subgroup_mask

_MAX_CHANCE_RATE = 0.005  # A match that more members have by chance is not improbable.
_TARGET_COPY_COUNT = 10  # The alternative hypothesis for which the weights are optimal.
_MAX_TESTED_PAIRS = 400
_MAX_WEIGHT = 16
STRICT_ALPHA = 0.003
"""Caps every level for Synthwright's own files, whose slight overfit would often fail a run."""


@dataclass(frozen=True)
class _MatchTest:
    is_exact: bool
    has_real_controls: bool
    """Pairs of real rows are controls if set, and pairs of synthetic rows otherwise."""
    max_chance_count: int
    """Bounds the expected matches that are tested, so that a slight overfit is not significant."""
    alpha: float
    large_count_alpha: float
    """The level if at least half of `_TARGET_COPY_COUNT` copies are estimated."""


# Duplicates among real rows look like copies, and cost the first test power. A synthesizer does not
# reproduce them, so the pairs of its own rows are a lower baseline, though a less accurate one.
_TESTS = (
    _MatchTest(True, True, max_chance_count=20, alpha=0.01, large_count_alpha=0.04),
    _MatchTest(True, False, max_chance_count=3, alpha=0.001, large_count_alpha=0.005),
    _MatchTest(False, True, max_chance_count=10, alpha=0.002, large_count_alpha=0.002),
    _MatchTest(False, False, max_chance_count=3, alpha=0.001, large_count_alpha=0.001),
)


def count_copied_records(context: MetricContext, scope: Scope, max_alpha: float = 1) -> list[Score]:
    """The number of improbable matches beyond chance, or 0 if that excess is not significant."""
    require_rows(context.reference.training, context.synthetic)
    count = float(max(map(len, find_copied_rows(context, scope, max_alpha)), default=0))
    return [Score(count, count, count)]


def find_copied_rows(context: MetricContext, scope: Scope, max_alpha: float = 1) -> Iterator[Ints]:
    """For each significant test, the real rows with the least probable matches beyond chance.

    `max_alpha` caps the significance level of each test.
    """
    if (pairs := find_record_pairs(context, scope.columns)) is None:
        return
    # Related tables are tested once for each table, so their false alarms would add up.
    if context.candidate.provenance.methods or context.reference.study.tables:
        max_alpha = min(max_alpha, STRICT_ALPHA)
    slices = context.implicate_slices
    files = [slice(0, len(context.synthetic)), *(slices if len(slices) > 1 else ())]
    for test, (index, file_rows) in product(_TESTS, enumerate(files)):
        indices, is_tested, odds = _select_pairs(context, scope, pairs, file_rows, test)
        max_counts = _MAX_CHANCE_RATE * pairs.quantiles[indices] * len(context.reference.training)
        chance_counts = odds * (np.cumsum(~is_tested) + 1)
        is_rare = chance_counts <= np.minimum(max_counts, test.max_chance_count + odds)
        end = np.flatnonzero(is_rare).max(initial=-1) + 1
        indices, is_tested = indices[:end], is_tested[:end]
        p_value, copy_count = _test_excess(pairs.quantiles[indices], is_tested, odds)
        alpha = test.large_count_alpha if 2 * copy_count >= _TARGET_COPY_COUNT else test.alpha
        # The pool of several implicates has half of `alpha`, and they share the other half.
        if p_value < min(alpha, max_alpha) / min(len(files), 2) / (len(slices) if index else 1):
            excess = np.cumsum(np.where(is_tested, 1, -odds)).max()
            yield pairs.first[indices[is_tested]][: max(round(excess), 1)]


def _select_pairs(
    context: MetricContext, scope: Scope, pairs: RecordPairs, file_rows: slice, test: _MatchTest
) -> tuple[Ints, Mask, float]:
    """The indices of the tested and control `pairs`, the mask of the former, and their null odds.

    A tested pair is a member and one of the synthetic `file_rows`. A control pair is a holdout row
    and a synthetic row, or two rows of the kind that `test` names.
    """
    reference = context.reference
    member_count, real_count = len(reference.training), len(reference.real)
    synthetic_count, synthetic_rows = len(context.synthetic), pairs.second - real_count
    is_mixed = (pairs.first < real_count) & (synthetic_rows >= 0)
    is_tested = (pairs.first < member_count) & (file_rows.start <= synthetic_rows)
    is_tested &= synthetic_rows < file_rows.stop
    is_control = is_mixed & (pairs.first >= member_count)
    is_control |= synthetic_rows < 0 if test.has_real_controls else pairs.first >= real_count
    is_selected = (is_tested | is_control) & (pairs.is_exact == test.is_exact)
    if scope.subgroup is not None:
        in_subgroup = get_subgroup_mask(reference, scope.subgroup)
        is_selected &= np.append(in_subgroup, np.ones(synthetic_count, bool))[pairs.first]
    indices = np.flatnonzero(is_selected)
    # Matches of one unit are dependent, so only its least probable one counts.
    partners = np.where(is_mixed, -1, pairs.second_units)[indices]
    units = pd.DataFrame({"first": pairs.first_units[indices], "second": partners})
    indices = indices[~units.duplicated().to_numpy()]
    control_pair_count = (real_count - member_count) * synthetic_count
    control_pair_count += (real_count if test.has_real_controls else synthetic_count) ** 2 // 2
    tested_pair_count = member_count * (file_rows.stop - file_rows.start)
    return indices, is_tested[indices], tested_pair_count / control_pair_count


def _test_excess(quantiles: Floats, is_tested: Mask, odds: float) -> tuple[float, float]:
    """The exact mid-p-value of the weighted count of `is_tested` at `odds`, and the copy count.

    Copies are uniform over `quantiles`, whereas chance matches concentrate in the upper ones. A
    match is weighted by its log likelihood ratio, from an isotonic estimate of the density of all
    matches. The weights do not depend on `is_tested`. Copies are counted up to the last quantile.
    """
    quantiles, is_tested = quantiles[:_MAX_TESTED_PAIRS], is_tested[:_MAX_TESTED_PAIRS]
    if not is_tested.any():
        return 1.0, 0.0
    probability = odds / (1 + odds)
    spacings = isotonic_regression(np.diff(quantiles, prepend=0), increasing=False).x
    log_ratios = np.log1p(_TARGET_COPY_COUNT * spacings / probability)
    weights = np.rint(_MAX_WEIGHT * log_ratios / log_ratios.max()).astype(int).clip(min=1)
    distribution = np.zeros(weights.sum() + 1)
    distribution[0] = 1
    for weight in weights:
        distribution += probability * (np.roll(distribution, weight) - distribution)
    observed = weights[is_tested].sum()
    excess_per_copy = (1 - probability) * (weights @ spacings) / quantiles[-1]
    return (
        float(distribution[observed:].sum() - distribution[observed] / 2),
        float((observed - probability * weights.sum()) / excess_per_copy),
    )

"""Turns the features of refits into a true-positive rate and a lower bound on epsilon.

The bound follows Jagielski, Ullman and Oprea (2020), with Clopper-Pearson intervals.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, ndtri

from synthwright.audit.features import COUNT_BLOCKS, FeatureBlock, Features
from synthwright.audit.report import FALSE_POSITIVE_RATE, AttackResult, TargetGroup
from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.intervals import compute_wilson_interval

_RIDGE_PENALTY = 0.1  # Per refit, on standardized features.
_MIN_COUNT_VARIANCE = 0.25  # That of a count that equals the inclusion indicator.
_BOOTSTRAP_COUNT = 400
CURVE_RATES = np.geomspace(0.002, 1, 40)


def compute_scores(
    features: Features, blocks: Sequence[FeatureBlock], is_included: Mask, is_fitted: Mask
) -> Floats:
    """Score every refit with one linear discriminant for each target, fitted on `is_fitted`.

    `is_included` and the result have the shape (refit count, target count). The counts of a block
    are summed with inverse-variance weights, so an exactly reproduced count dominates.
    """
    parts = []
    for block in blocks:
        values = features[block]
        if block in COUNT_BLOCKS:
            variances = values[is_fitted].var(axis=0) + _MIN_COUNT_VARIANCE
            values = (values / variances).sum(axis=2, keepdims=True)
        parts.append(values)
    inputs = np.concatenate(parts, axis=2)
    inputs -= inputs[is_fitted].mean(axis=0)
    deviations = inputs[is_fitted].std(axis=0)
    inputs /= np.where(deviations > 1e-9, deviations, np.inf)
    fitted, labels = inputs[is_fitted], is_included[is_fitted] - is_included[is_fitted].mean(axis=0)
    gram = np.einsum("rtf,rtg->tfg", fitted, fitted)
    gram += _RIDGE_PENALTY * len(fitted) * np.eye(inputs.shape[2])
    weights = np.linalg.solve(gram, np.einsum("rtf,rt->tf", fitted, labels)[..., None])[..., 0]
    return np.asarray(np.einsum("rtf,tf->rt", inputs, weights))


def compute_epsilon_bound(
    true_positives: Ints, positives: Ints, false_positives: Ints, negatives: Ints, alpha: float
) -> Floats:
    """The lower bound on log(TPR / FPR) at confidence 1 - `alpha`, or 0 if that is negative."""
    with np.errstate(invalid="ignore"):
        tpr = betaincinv(true_positives, positives - true_positives + 1, alpha / 2)
        fpr = betaincinv(false_positives + 1, negatives - false_positives, 1 - alpha / 2)
        is_defined = (true_positives > 0) & (false_positives < negatives)
        return np.log(np.maximum(np.where(is_defined, tpr / fpr, 1), 1))


def estimate_epsilon(scores: Floats, is_included: Mask, is_fitted: Mask, alpha: float) -> float:
    """A lower bound on epsilon, from the refits that are not in `is_fitted`.

    The refits in `is_fitted` select the target, the threshold and whether the test asserts
    inclusion or exclusion, so the bound needs no correction for that selection.
    """
    tests = []
    for target in range(scores.shape[1]):
        for sign in (1, -1):
            values = sign * scores[:, target]
            is_positive = is_included[:, target] == (sign > 0)
            distinct = np.unique(values[is_fitted])
            thresholds = np.append((distinct[:-1] + distinct[1:]) / 2, np.inf)
            bounds = _bound_tests(values[is_fitted], is_positive[is_fitted], thresholds, alpha)
            best = bounds.argmax()
            tests.append((bounds[best], values, is_positive, thresholds[best : best + 1]))
    _, values, is_positive, threshold = max(tests, key=lambda test: test[0])
    return float(_bound_tests(values[~is_fitted], is_positive[~is_fitted], threshold, alpha)[0])


def _bound_tests(values: Floats, is_positive: Mask, thresholds: Floats, alpha: float) -> Floats:
    is_flagged = values > thresholds[:, None]
    return compute_epsilon_bound(
        is_flagged[:, is_positive].sum(axis=1), is_positive.sum(keepdims=True),
        is_flagged[:, ~is_positive].sum(axis=1), (~is_positive).sum(keepdims=True), alpha,
    )  # fmt: skip


def compute_tpr(scores: Floats, is_included: Mask, false_positive_rates: Floats | float) -> Floats:
    """The true-positive rates. Scores that equal a threshold are flagged at random."""
    positives, negatives = scores[is_included], scores[~is_included]
    thresholds = np.quantile(negatives, 1 - np.atleast_1d(false_positive_rates), method="higher")
    thresholds = thresholds[:, None]
    remaining_rates = false_positive_rates - (negatives > thresholds).mean(axis=1)
    tie_fractions = np.clip(remaining_rates / (negatives == thresholds).mean(axis=1), 0, 1)
    return np.asarray(
        (positives > thresholds).mean(axis=1)
        + tie_fractions * (positives == thresholds).mean(axis=1)
    )


def evaluate_attack(
    group: TargetGroup,
    features: Features,
    blocks: Sequence[FeatureBlock],
    is_included: Mask,
    alpha: float,
    rng: np.random.Generator,
) -> tuple[AttackResult, Floats]:
    """Return the attack's result, and each target's true-positive rate at the common threshold.

    Each half of the refits is scored by discriminants fitted on the other. The interval of the rate
    covers the Wilson interval and a bootstrap over refits. Each bound has confidence 1 - `alpha`.
    """
    refit_count, target_count = is_included.shape
    is_first = np.arange(refit_count) < refit_count // 2
    first_scores = compute_scores(features, blocks, is_included, is_first)
    second_scores = compute_scores(features, blocks, is_included, ~is_first)
    scores = np.where(is_first[:, None], second_scores, first_scores)
    tpr = float(compute_tpr(scores, is_included, FALSE_POSITIVE_RATE)[0])
    resampled_rates = [
        compute_tpr(scores[indices], is_included[indices], FALSE_POSITIVE_RATE)[0]
        for indices in rng.integers(refit_count, size=(_BOOTSTRAP_COUNT, refit_count))
        if 0 < is_included[indices].mean() < 1
    ]
    # The bootstrap has no spread if the attack always or never succeeds.
    limits = (
        *np.quantile(resampled_rates, [alpha, 1 - alpha]).tolist(),
        *compute_wilson_interval(tpr, int(is_included.sum()), -ndtri(alpha)),
    )
    class_size = np.array([refit_count // 4])
    result = AttackResult(
        group, target_count, refit_count, tpr, float(min(limits)), float(max(limits)),
        estimate_epsilon(first_scores, is_included, is_first, alpha),
        float(compute_epsilon_bound(class_size, class_size, 0 * class_size, class_size, alpha)[0]),
        tuple(zip(
            CURVE_RATES.tolist(), compute_tpr(scores, is_included, CURVE_RATES).tolist(),
            strict=True,
        )),
    )  # fmt: skip
    threshold = np.quantile(scores[~is_included], 1 - FALSE_POSITIVE_RATE, method="higher")
    return result, ((scores > threshold) & is_included).sum(axis=0) / is_included.sum(axis=0)

"""A robust regression of a numeric target on earlier columns. Its logit enters every dichotomy.

Trees alone approximate a near-exact formula, such as a total or a ratio, only in coarse steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_inline, compile_kernel
from synthwright.core.vector_math import compute_log, compute_single_log
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.sequential.ordering import compute_coarse_groups

MAX_ROWS = 5000
MIN_ROWS = 50
MAX_TERMS = 12
MIN_F_RATIO = 10.0  # The F ratio that a term must reach.
IRLS_ITERATIONS = 4
LOGIT_BINS = 32


@dataclass(frozen=True, repr=False, eq=False)
class RobustRegression:
    """A fitted regression that predicts in units of `error_scale`. Confidential."""

    logarithmic: bool
    error_scale: float
    intercept: float
    slopes: dict[int, float]
    effects: dict[int, Floats]  # By predictor index, the additive effect of each code.

    def predict(
        self, predictors: Sequence[EncodedColumn], row_indices: Ints | slice, row_count: int
    ) -> Floats:
        predictions = np.full(row_count, self.intercept)
        for position, slope in self.slopes.items():
            numbers = predictors[position].numbers
            assert numbers is not None
            numbers = np.require(numbers[row_indices], None, ("C", "W"))  # One compilation.
            _add_term(numbers, slope, self.logarithmic, predictions)
        for position, group_effects in self.effects.items():
            predictions += group_effects.take(predictors[position].codes[row_indices])
        return np.asarray(predictions / self.error_scale)

    def rescale(self, numbers: Floats) -> Floats:
        if self.logarithmic:
            numbers = np.log(np.maximum(numbers, 1e-300))
        return np.asarray(numbers / self.error_scale)


def fit_robust_regression(
    target: EncodedColumn, predictors: Sequence[EncodedColumn], row_indices: Ints
) -> RobustRegression | None:
    """Regress `target` on `predictors`, on the raw or log scale, whichever has the lower error.

    `row_indices` must be sorted by the target. Returns None if the target is unsuitable or no term
    is significant.
    """
    if (
        target.numbers is None
        or not predictors
        or target.encoder.size - target.encoder.unordered_count < 8
    ):
        return None
    numbers = target.numbers[row_indices]
    # Zeros are excluded: being zero is a separate process from the size of an amount.
    usable_indices = np.flatnonzero(~np.isnan(numbers) & (numbers != 0))
    usable_indices = usable_indices[:: 1 + len(usable_indices) // MAX_ROWS]
    numbers = numbers[usable_indices]
    if (
        len(usable_indices) < MIN_ROWS
        or numbers[len(usable_indices) // 10] == numbers[-len(usable_indices) // 10]
    ):
        return None
    sample = [encoded.take(row_indices[usable_indices]) for encoded in predictors]
    groups = [compute_coarse_groups(encoded, 16) for encoded in predictors]
    best = _fit_irls(numbers, sample, groups, logarithmic=False)
    if numbers[0] > 0:
        log_fit = _fit_irls(np.log(numbers), sample, groups, logarithmic=True)
        if log_fit.error_scale * np.exp(np.log(numbers).mean()) < best.error_scale:
            best = log_fit
    return best if best.slopes or best.effects else None


@compile_kernel
def _add_term(numbers: Floats, slope: float, logarithmic: bool, totals: Floats) -> None:
    """Add to `totals` `slope` times `numbers` or their logarithms, where those are defined."""
    if logarithmic:
        for row in range(len(totals)):
            totals[row] += slope * compute_log(numbers[row] if numbers[row] > 0 else 1.0)
    else:
        for row in range(len(totals)):
            totals[row] += slope * (0.0 if np.isnan(numbers[row]) else numbers[row])


def _transform_predictor(encoded: EncodedColumn, logarithmic: bool) -> Floats:
    assert encoded.numbers is not None
    values = np.zeros(len(encoded.numbers))
    _add_term(encoded.numbers, 1.0, logarithmic, values)
    return values


def _fit_irls(
    outcome: Floats,
    predictors: Sequence[EncodedColumn],
    groups: Sequence[Ints],
    *,
    logarithmic: bool,
) -> RobustRegression:
    numeric_indices = [
        index for index, encoded in enumerate(predictors) if encoded.numbers is not None
    ]
    design = np.stack(
        [
            *(_transform_predictor(predictors[index], logarithmic) for index in numeric_indices),
            outcome,
        ]
    )
    cells = np.stack(
        [group[encoded.codes] for group, encoded in zip(groups, predictors, strict=True)]
    )
    group_effects = np.zeros((len(groups), max(int(group.max()) for group in groups) + 1))
    fitted_effects = np.zeros(len(outcome))
    errors = outcome - outcome[len(outcome) // 2]
    min_error_scale = 1e-4 * np.abs(errors).mean()
    error_scale = 3 * float(np.abs(errors).mean())
    for _ in range(IRLS_ITERATIONS):
        weights = 1 / (1 + (errors / (3 * error_scale)) ** 2)
        design[-1] = outcome - fitted_effects
        means = design @ weights / weights.sum()
        centred = (design - means[:, None]) * np.sqrt(weights)
        slopes = _run_forward_selection(centred @ centred.T, len(outcome))
        intercept = float(means[-1] - slopes @ means[:-1])
        errors = design[-1] - intercept - slopes @ design[:-1]
        fitted_effects += errors
        _backfit_effects(cells, errors, weights, group_effects)
        fitted_effects -= errors
        absolute_errors = np.abs(errors)
        error_scale = float(
            max(np.minimum(absolute_errors, 3 * absolute_errors.mean()).mean(), min_error_scale)
        )
    return RobustRegression(
        logarithmic,
        error_scale,
        intercept,
        {index: slope for index, slope in zip(numeric_indices, slopes, strict=True) if slope},
        {index: row[groups[index]] for index, row in enumerate(group_effects) if row.any()},
    )


@compile_kernel
def _run_forward_selection(products: Floats, row_count: int) -> Floats:
    """Return least-squares slopes by Gauss-Jordan steps on `products`, with the outcome last."""
    term_count = len(products) - 1
    initial_products, is_selected = products.copy(), np.zeros(term_count, np.bool_)
    for _ in range(MAX_TERMS):
        best = -1
        best_gain = (
            MIN_F_RATIO * max(products[-1, -1], 1e-12 * initial_products[-1, -1]) / row_count
        )
        for term in range(term_count):
            if not is_selected[term] and products[term, term] > 1e-9 * initial_products[term, term]:
                gain = products[term, -1] ** 2 / products[term, term]
                if gain > best_gain:
                    best, best_gain = term, gain
        if best < 0:
            break
        is_selected[best] = True
        for other in range(term_count + 1):
            if other != best:
                factor = products[other, best] / products[best, best]
                for column in range(term_count + 1):
                    products[other, column] -= factor * products[best, column]
    slopes = np.zeros(term_count)
    for term in range(term_count):
        if is_selected[term]:
            slopes[term] = products[term, -1] / products[term, term]
    return slopes


@compile_kernel
def _backfit_effects(cells: Ints, errors: Floats, weights: Floats, group_effects: Floats) -> None:
    """Move each predictor's significant group means from `errors` to `group_effects`."""
    group_count = group_effects.shape[1]
    for predictor in range(len(cells)):
        sums, weight_sums, error_variance = np.zeros(group_count), np.zeros(group_count), 1e-300
        for row, group in enumerate(cells[predictor]):
            sums[group] += weights[row] * errors[row]
            weight_sums[group] += weights[row]
            error_variance += weights[row] * errors[row] ** 2 / len(errors)
        explained, degrees_of_freedom = 0.0, 0
        for group in range(group_count):
            explained += sums[group] ** 2 / (weight_sums[group] + 5) / error_variance
            degrees_of_freedom += weight_sums[group] > 0
        if explained > 2 * degrees_of_freedom + MIN_F_RATIO:
            for group in range(group_count):
                sums[group] *= (1 - degrees_of_freedom / explained) / (weight_sums[group] + 5)
                group_effects[predictor, group] += sums[group]
            for row, group in enumerate(cells[predictor]):
                errors[row] -= sums[group]


@compile_inline
def compute_logits(predictions: Floats, edges: Floats, logits: Floats) -> None:
    """Write to the `float32` `logits` those of `predictions`, in a dichotomy with three `edges`."""
    low, cut, high = edges[0], edges[1], edges[2]
    # Two loops, since one long chain of dependent operations would stall the processor.
    for row in range(len(logits)):
        logits[row] = _compute_odds(predictions[row], low, cut, high) if low < cut else 1.0
    for row in range(len(logits)):
        logits[row] = compute_single_log(logits[row])


@compile_inline
def _compute_odds(prediction: float, low: float, cut: float, high: float) -> float:
    """Return the odds that a number between `low` and `high` exceeds `cut`.

    Errors about `prediction` are modelled as Student's t with two degrees of freedom. Its heavy
    tails tolerate a poor fit, and its CDF, x / sqrt(2 + x * x), needs only a square root.
    """
    a, b, c = low - prediction, cut - prediction, high - prediction
    root_a, root_b, root_c = np.sqrt(2 + a * a), np.sqrt(2 + b * b), np.sqrt(2 + c * c)
    # The two differences of the CDF, over common denominators, which saves three divisions.
    right = abs(c * root_b - b * root_c) + 1e-13 * root_b * root_c
    left = abs(b * root_a - a * root_b) + 1e-13 * root_a * root_b
    return float(right * root_a / (left * root_c))


@compile_inline
def bin_regression_logit(log_odds: np.float32) -> np.uint8:
    """Map `log_odds` to one of `LOGIT_BINS` bins."""
    position = np.float32(1) + log_odds / (np.float32(1.5) + abs(log_odds))
    return np.uint8(np.int32(np.float32(LOGIT_BINS / 2) * position) & (LOGIT_BINS - 1))

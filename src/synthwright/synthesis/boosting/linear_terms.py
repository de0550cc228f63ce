"""The linear terms of a dichotomy's model: an intercept, a slope and random effects of codes."""

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_inline, compile_subroutine, to_signed
from synthwright.core.simd import load_vector, store_vector
from synthwright.core.vector_math import compute_exp
from synthwright.synthesis.boosting.class_counts import ClassCounts, get_present_indices
from synthwright.synthesis.boosting.model_arrays import ModelEntry

SLOPE_PRIOR_PRECISION = 4.0  # Of the normal prior, with mean 1, on the regression logit's slope.


@compile_subroutine
def fit_logistic_line(regression_logits: Floats, labels: Mask, odds: Floats) -> tuple[float, float]:
    """Return the intercept and slope of a logistic regression of `labels` on `regression_logits`.

    Uses damped Newton steps, and writes each row's fitted odds to `odds`.
    """
    right_count, has_variation = 0, False
    for row in range(len(labels)):
        right_count += labels[row]
        has_variation |= regression_logits[row] != regression_logits[0]
    odds[:] = right_count / (len(labels) - right_count)
    intercept, slope = np.log(odds[0]), 0.0
    for _ in range(8 if has_variation else 0):
        g0 = 0.0
        g1 = SLOPE_PRIOR_PRECISION * (1 - slope)
        h00 = 1e-3
        h01 = 0.0
        h11 = SLOPE_PRIOR_PRECISION
        for row in range(len(labels)):
            probability = odds[row] / (1 + odds[row])
            error, weight = labels[row] - probability, probability * (1 - probability)
            g0, g1 = g0 + error, g1 + error * regression_logits[row]
            h00, h01 = h00 + weight, h01 + weight * regression_logits[row]
            h11 += weight * regression_logits[row] ** 2
        determinant = h00 * h11 - h01**2
        d0, d1 = (h11 * g0 - h01 * g1) / determinant, (h00 * g1 - h01 * g0) / determinant
        if d0 * g0 + d1 * g1 < 0.1:
            break
        damping = 1 / max(1.0, abs(d1), abs(d0 + d1 * h01 / h00) / 2)
        intercept, slope = intercept + damping * d0, slope + damping * d1
        for row in range(len(labels)):
            odds[row] = compute_exp(min(intercept + slope * regression_logits[row], 50.0))
    return intercept, slope


@compile_subroutine
def add_code_effects(
    codes: Ints,
    units: Ints,
    unit_counters: Ints,
    row_indices: Ints,
    labels: Mask,
    odds: Floats,
    class_counts: ClassCounts,
    sums: Floats,
    min_z: float,
    terms: list[ModelEntry],
) -> float:
    """Append random effects to `terms` for each feature whose score statistic exceeds `min_z`.

    Returns the intercept shift that then matches the expected count of true `labels` to the
    observed count. `unit_counters` is scratch space with a 0 for each of `units`.
    """
    derivatives, squared_errors = np.empty((len(row_indices), 2)), 0.0
    is_stale = True
    unit_order, unit_ends = _group_shared_units(units, row_indices, unit_counters)
    for feature in range(codes.shape[1]):
        if (
            class_counts.present_counts[feature] < 2
            or len(row_indices) < 2 * class_counts.present_counts[feature]
        ):
            continue
        if is_stale:
            compute_derivatives(labels, odds, derivatives)
            squared_errors, is_stale = _sum_derivatives(derivatives)[2], False
        first, indices = class_counts.offsets[feature], get_present_indices(class_counts, feature)
        for index in indices:
            sums[index, 0] = sums[index, 1] = 0
        feature_codes = codes[:, feature]
        unit_products = _sum_unit_products(
            feature_codes, row_indices, unit_order, unit_ends, derivatives, sums[first:]
        )
        for position, row in enumerate(row_indices):
            cell = first + feature_codes[row]
            pair = load_vector(sums, 2 * cell, 2) + load_vector(derivatives, 2 * position, 2)
            store_vector(sums, 2 * cell, pair)
        # Only products of two different units' errors count, so one unit is no evidence.
        excess, information = -squared_errors - unit_products, 1.0
        for index in indices:
            excess += sums[index, 0] ** 2
            information += sums[index, 1] ** 2
        design_effect = 1 + unit_products / squared_errors if unit_products > 0 else 1.0
        if excess > min_z * design_effect * np.sqrt(2 * information):
            penalty = design_effect * max(information / excess, 1.0)
            for index in indices:
                effect = sums[index, 0] / (sums[index, 1] + penalty)
                code = to_signed(index - first)
                terms.append((feature, code, code, effect))
                sums[index, 0] = np.exp(min(effect, 50.0))
            for position, row in enumerate(row_indices):
                odds[position] *= sums[first + feature_codes[row], 0]
            is_stale = True
    compute_derivatives(labels, odds, derivatives)
    gradient, hessian, _ = _sum_derivatives(derivatives)
    return gradient / (hessian + 1)


@compile_subroutine
def _group_shared_units(units: Ints, row_indices: Ints, counters: Ints) -> tuple[Ints, Ints]:
    """Counting-sort the positions in `row_indices` by unit, omitting units with one row.

    Returns the positions and each unit's end among them. `counters` is zero before and after.
    """
    rows = row_indices[: len(row_indices) if len(units) else 0]
    positions, ends = np.empty(len(rows), np.uint32), np.empty(len(rows), np.uint32)
    for row in rows:
        if units[row]:
            counters[units[row]] += 1
    unit_count = end = 0
    for position, row in enumerate(rows):
        unit = units[row]
        if counters[unit] > 1:  # From here on, the counter is the complement of the next slot.
            counters[unit], end = ~end, end + counters[unit]
            ends[unit_count], unit_count = end, unit_count + 1
        if counters[unit] < 0:
            positions[~counters[unit]] = position
            counters[unit] -= 1
    for row in rows:
        counters[units[row]] = 0
    return positions[:end], ends[:unit_count]


@compile_inline
def _sum_unit_products(
    codes: Ints, row_indices: Ints, positions: Ints, ends: Ints, derivatives: Floats, sums: Floats
) -> float:
    """Sum the products of errors over ordered pairs of rows with the same unit and code.

    `positions` and `ends` group `row_indices` by unit. The first column of `sums` is zero before
    and after.
    """
    total, start = 0.0, 0
    for end in ends:
        for position in positions[start:end]:
            code, error = codes[row_indices[position]], derivatives[position, 0]
            total += 2 * error * sums[code, 0]
            sums[code, 0] += error
        for position in positions[start:end]:
            sums[codes[row_indices[position]], 0] = 0
        start = to_signed(end)
    return total


@compile_inline
def compute_derivatives(labels: Mask, odds: Floats, derivatives: Floats) -> None:
    """Write each row's log-likelihood gradient and negative Hessian to `derivatives`."""
    for row in range(len(labels)):
        probability = 1 - 1 / (1 + odds[row])
        derivatives[row, 0] = labels[row] - probability
        derivatives[row, 1] = probability * (1 - probability)


@compile_inline
def _sum_derivatives(derivatives: Floats) -> tuple[float, float, float]:
    """Return the sums of the gradients, of the negative Hessians and of the squared gradients."""
    gradient = hessian = squared_errors = 0.0
    for row in range(len(derivatives)):
        gradient += derivatives[row, 0]
        hessian += derivatives[row, 1]
        squared_errors += derivatives[row, 0] ** 2
    return gradient, hessian, squared_errors

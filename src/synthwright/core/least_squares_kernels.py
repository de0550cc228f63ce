"""Kernels for many small regressions on the same variables.

`values` has a row for each variable. A model's `terms` are pairs of variables to multiply, padded
with `NO_FACTOR`: the intercept, the predictors, and last the response. Its `conditions` are pairs
of a variable and a `Condition`, all of which a row must meet.
"""

from enum import IntEnum

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_inline, compile_kernel
from synthwright.core.simd import load_vector, store_vector

NO_FACTOR = -1
_LANE_COUNT = 32
_BLOCK_ROWS = 512  # Summed in single precision, and sized for the L1 cache.
_MAX_VALUE = np.finfo(np.float32).max


class Condition(IntEnum):
    NOT_POSITIVE = 0
    POSITIVE = 1
    FINITE = 2


_BOUNDS = np.array([(-np.inf, 0), (0, np.inf), (-_MAX_VALUE, _MAX_VALUE)], np.float32)


@compile_kernel
def build_term_matrix(
    values: Floats, root_weights: Floats, terms: Ints, conditions: Ints, start: int, matrix: Floats
) -> int:
    """Write `terms` times `root_weights` to the rows of `matrix`, for the table rows from `start`.

    A table row that fails `conditions`, or is beyond the end, has zeros. Returns the count of the
    other rows that have a weight.
    """
    intercept, weights = matrix[0], root_weights[start : start + matrix.shape[1]]
    for row in range(len(weights)):
        intercept[row] = weights[row]
    for row in range(len(weights), len(intercept)):
        for term in range(len(terms)):
            matrix[term, row] = 0
    for index in range(len(conditions)):
        tested, condition = values[conditions[index, 0]][start:], conditions[index, 1]
        low, high = _BOUNDS[condition, 0], _BOUNDS[condition, 1]
        for row in range(len(weights)):
            is_met = (tested[row] > low) & (tested[row] <= high)
            intercept[row] = intercept[row] if is_met else np.float32(0)
    for term in range(1, len(terms)):
        first, second, products = terms[term, 0], terms[term, 1], matrix[term]
        factors = values[first][start:]
        for row in range(len(weights)):
            product = intercept[row] * factors[row]
            products[row] = product if intercept[row] > 0 else np.float32(0)
        factors = values[second][start:]
        for row in range(0 if second == NO_FACTOR else len(weights)):
            product = products[row] * factors[row]
            products[row] = product if intercept[row] > 0 else np.float32(0)
    row_count = 0
    for row in range(len(weights)):
        row_count += intercept[row] > 0
    return row_count


def compute_gram_matrix(
    values: Floats,
    root_weights: Floats,
    terms: Ints,
    conditions: Ints,
    coefficients: Floats | None = None,
) -> tuple[Floats, int]:
    """Return the inner products of the rows of `build_term_matrix`, and its row count.

    With `coefficients`, each table row is first multiplied by the sum of its terms times them.
    """
    gram = np.zeros((len(terms), len(terms)))
    row_count = _accumulate_blocks(
        values,
        root_weights,
        terms,
        conditions,
        np.asarray(() if coefficients is None else coefficients, np.float32),
        np.empty((len(terms) + 1, _BLOCK_ROWS), np.float32),
        np.zeros(2 * _LANE_COUNT, np.float32),
        gram,
    )
    return gram, row_count


@compile_kernel
def _accumulate_blocks(
    values: Floats,
    root_weights: Floats,
    terms: Ints,
    conditions: Ints,
    coefficients: Floats,
    block: Floats,
    buffer: Floats,
    gram: Floats,
) -> int:
    row_count, residuals = 0, block[-1]
    for start in range(0, len(root_weights), _BLOCK_ROWS):
        row_count += build_term_matrix(values, root_weights, terms, conditions, start, block)
        for row in range(_BLOCK_ROWS):
            residuals[row] = 0
        for term in range(len(coefficients)):
            coefficient, term_values = coefficients[term], block[term]
            for row in range(_BLOCK_ROWS):
                residuals[row] += coefficient * term_values[row]
        for term in range(len(coefficients)):
            term_values = block[term]
            for row in range(_BLOCK_ROWS):
                term_values[row] *= residuals[row]
        _add_inner_products(block, gram, buffer)
    return row_count


@compile_inline
def _add_inner_products(block: Floats, gram: Floats, buffer: Floats) -> None:
    """`buffer` has a vector of zeros, and then one of scratch space."""
    for first in range(len(gram)):
        for second in range(first + 1):
            sums = load_vector(buffer, 0, _LANE_COUNT)
            for column in range(0, _BLOCK_ROWS, _LANE_COUNT):
                left = load_vector(block, first * _BLOCK_ROWS + column, _LANE_COUNT)
                sums = sums + left * load_vector(block, second * _BLOCK_ROWS + column, _LANE_COUNT)
            store_vector(buffer, _LANE_COUNT, sums)
            quarters = load_vector(buffer, _LANE_COUNT, 4)
            for lane in range(_LANE_COUNT + 4, 2 * _LANE_COUNT, 4):
                quarters = quarters + load_vector(buffer, lane, 4)
            store_vector(buffer, _LANE_COUNT, quarters)
            total = gram[first, second]
            for lane in range(_LANE_COUNT, _LANE_COUNT + 4):
                total += buffer[lane]
            gram[first, second] = gram[second, first] = total

"""The kernels of the analysis battery, against NumPy."""

import numpy as np
import pytest

from synthwright.core.least_squares_kernels import (
    NO_FACTOR,
    Condition,
    build_term_matrix,
    compute_gram_matrix,
)

TERMS = np.array([[NO_FACTOR, NO_FACTOR], [1, NO_FACTOR], [0, 1]])
CONDITIONS = np.array([[1, Condition.FINITE], [0, Condition.POSITIVE], [2, Condition.NOT_POSITIVE]])


def generate_inputs(row_count):
    """Return the kernels' first four arguments, and the expected term matrix."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((3, row_count), np.float32)
    values[1, ::5], values[2, ::3] = np.nan, 0
    weights = rng.random(row_count, np.float32)
    first, second, third = values
    is_selected = np.isfinite(second) & (first > 0) & (third <= 0)
    matrix = np.where(is_selected, [weights, weights * second, weights * first * second], 0)
    return (values, weights, TERMS, CONDITIONS), matrix


def test_build_term_matrix_selected_rows_have_weighted_products():
    arguments, expected = generate_inputs(100)
    matrix = np.empty_like(expected)
    assert build_term_matrix(*arguments, 0, matrix) == np.count_nonzero(expected[0])
    np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize("row_count", [0, 31, 512, 1300])
@pytest.mark.parametrize("coefficients", [None, [0.5, -2, 1]])
def test_compute_gram_matrix_any_length_matches_product(row_count, coefficients):
    arguments, matrix = generate_inputs(row_count)
    gram, selected_count = compute_gram_matrix(*arguments, coefficients)
    assert selected_count == np.count_nonzero(matrix[0])
    matrix = matrix.astype(float) * (1 if coefficients is None else coefficients @ matrix)
    np.testing.assert_allclose(gram, matrix @ matrix.T, rtol=1e-4)

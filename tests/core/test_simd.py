"""Vector operations and elementary functions for kernels, against NumPy."""

import numba
import numpy as np
import pytest

from synthwright.core.simd import load_vector, store_vector
from synthwright.core.vector_math import compute_exp, compute_log


@numba.njit
def _combine_rows(matrix, output):
    first, second = load_vector(matrix, 1, 4), load_vector(matrix, matrix.shape[1], 4)
    store_vector(output, 1, first * second + first * 3 + 2)


@numba.njit
def _apply_exp(numbers):
    return np.array([compute_exp(number) for number in numbers])


@numba.njit
def _apply_log(numbers):
    return np.array([compute_log(number) for number in numbers])


@pytest.mark.parametrize("dtype", [np.uint32, np.float32])
def test_store_vector_unaligned_index_writes_only_its_lanes(dtype):
    matrix = np.random.default_rng(0).uniform(1, 100, (2, 5)).astype(dtype)
    output = np.zeros(6, dtype)
    _combine_rows(matrix, output)
    first, second = matrix[0, 1:], matrix[1, :4]
    np.testing.assert_array_equal(output, [0, *(first * second + first * 3 + 2), 0])


def test_compute_exp_any_exponent_matches_numpy_after_clipping():
    exponents = np.append(np.linspace(-700, 700, 20_001), [-np.inf, -1e8, 0, 1e8, np.inf])
    np.testing.assert_allclose(_apply_exp(exponents), np.exp(exponents.clip(-700, 700)), rtol=1e-13)


def test_compute_log_positive_number_matches_numpy():
    numbers = np.concatenate([np.geomspace(1e-300, 1e300, 10_001), np.linspace(0.5, 2, 3001), [1]])
    np.testing.assert_allclose(_apply_log(numbers), np.log(numbers), rtol=1e-13)

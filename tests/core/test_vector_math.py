"""The branch-free elementary functions, against NumPy."""

import numpy as np

from synthwright.core.jit import compile_kernel
from synthwright.core.vector_math import compute_single_exp, compute_single_log


@compile_kernel
def apply_single_exp(numbers):
    for index in range(len(numbers)):
        numbers[index] = compute_single_exp(numbers[index])


@compile_kernel
def apply_single_log(numbers):
    for index in range(len(numbers)):
        numbers[index] = compute_single_log(numbers[index])


def test_compute_single_exp_any_exponent_has_small_relative_error():
    numbers = np.append(np.linspace(0, 90, 10_001), 1e8).astype(np.float32)
    expected = np.exp(numbers.clip(max=80).astype(float))
    apply_single_exp(numbers)
    np.testing.assert_allclose(numbers, expected, rtol=2e-5)


def test_compute_single_log_any_magnitude_matches_numpy():
    numbers = np.geomspace(1e-30, 1e30, 10_001, dtype=np.float32)
    expected = np.log(numbers.astype(float))
    apply_single_log(numbers)
    np.testing.assert_allclose(numbers, expected, rtol=3e-7, atol=1e-7)

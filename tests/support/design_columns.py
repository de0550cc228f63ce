"""Seeded generators of replicate weights and composite ids, each with its invariant.

A generator returns one list of text cells for each column. Its invariant takes the same columns of
the synthetic file, in that order. An empty list stands for a column that was left out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import hadamard

type Cells = list[list[str]]
type Invariant = Callable[[Cells], None]

REPLICATION_METHODS = ("jackknife", "paired_jackknife", "brr", "fay", "sdr", "bootstrap")


def generate_factors(
    method: str, replicate_count: int, row_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return each row's replicate factors under `method`, its PSU, and the variance multiplier."""
    count = replicate_count
    if method == "jackknife":
        factors, scale = (1 - np.eye(count)) * count / (count - 1), (count - 1) / count
    elif method == "paired_jackknife":
        factors, scale = 1 + np.vstack([np.eye(count), -np.eye(count)]), 1.0
    elif method == "bootstrap":
        draws = rng.multinomial(3, [0.25] * 4, (count, 25))  # Rao-Wu, with four PSUs a stratum.
        factors, scale = draws.reshape(count, -1).T * 4 / 3, 1 / count
    else:
        signs = hadamard(2 ** count.bit_length())[1:, 1 : count + 1]
        if method == "sdr":
            factors, scale = 1 + (signs - np.roll(signs, 1, axis=0)) / 8**0.5, 4 / count
        else:
            size = 1 if method == "brr" else 0.5
            factors, scale = 1 + size * np.vstack([signs, -signs]), 1 / (count * size**2)
    psus = rng.integers(0, len(factors), row_count)
    return factors[psus], psus, scale


def compute_standard_errors(
    values: np.ndarray, weights: np.ndarray, replicates: np.ndarray, scale: float = 1
) -> np.ndarray:
    """The replication standard errors of the total and of the mean of `values`."""
    total, totals = values @ weights, values @ replicates
    deviations = [totals - total, totals / replicates.sum(axis=0) - total / weights.sum()]
    return np.sqrt(scale * np.square(deviations).sum(axis=1))


def generate_replicate_weights(
    method: str, rng: np.random.Generator, row_count: int
) -> tuple[Cells, Invariant]:
    """A clustered amount, a weight and its replicates, whose standard errors must be kept."""
    factors, psus, _ = generate_factors(method, int(rng.choice([16, 32])), row_count, rng)
    amounts = (rng.normal(500, 100, row_count) + rng.normal(0, 30, psus.max() + 1)[psus]).round(1)
    weights = rng.lognormal(5, 0.3, row_count).round(2)
    replicates = (weights[:, None] * factors).round(2)
    expected = compute_standard_errors(amounts, weights, replicates)

    def check_standard_errors(columns: Cells) -> None:
        numbers = np.array(columns, dtype=float).T
        assert numbers.shape[1] == 2 + replicates.shape[1]
        assert (numbers[:, 1:] >= 0).all()
        actual = compute_standard_errors(numbers[:, 0], numbers[:, 1], numbers[:, 2:])
        ratios = actual / expected * np.sqrt(len(numbers) / row_count)
        assert ((ratios > 0.8) & (ratios < 1.25)).all(), ratios
        assert not set(map(tuple, numbers[:, 2:])) & set(map(tuple, replicates))

    columns = [amounts, weights, *replicates.T]
    return [[f"{value:.2f}" for value in column] for column in columns], check_standard_errors


def generate_composite_id(rng: np.random.Generator, row_count: int) -> tuple[Cells, Invariant]:
    """An area, a household number that restarts in each area, and a member number."""
    sizes = rng.integers(1, 6, row_count)
    households = np.repeat(np.arange(row_count), sizes)[:row_count]
    members = np.arange(row_count) - (np.cumsum(sizes) - sizes)[households] + 1
    areas, serials = np.divmod(households, int(rng.integers(12, 25)))
    cells = [[str(value) for value in column] for column in (areas + 1, serials + 1, members)]

    def check_keys(columns: Cells) -> None:
        assert columns[0]
        assert set(columns[0]) <= set(cells[0])
        # Without `households` the serial number is left out, and with it, it is new.
        assert not set(zip(*columns[:2], strict=False)) & set(zip(*cells[:2], strict=True))

    return cells, check_keys


DESIGN_COLUMN_KINDS: dict[str, Callable[[np.random.Generator, int], tuple[Cells, Invariant]]] = {
    **{
        f"{method}_replicates": partial(generate_replicate_weights, method)
        for method in REPLICATION_METHODS
    },
    "composite_id": generate_composite_id,
}

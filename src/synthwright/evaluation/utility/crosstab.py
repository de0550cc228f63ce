"""A contingency table of real and synthetic rows, and distances between the two datasets."""

import math
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.jit import compile_kernel
from synthwright.evaluation.context import Score
from synthwright.evaluation.encoding import EncodedSample
from synthwright.evaluation.row_hashing import factorize_rows

_UNWEIGHTED = np.empty(0)


@dataclass(frozen=True, repr=False, eq=False)
class Crosstab:
    """Each array has shape (3, cell count): row counts, weight sums and squared weight sums."""

    real: Floats
    synthetic: Floats
    design_effects: Floats | None = None  # Of each cell's share, if the real rows are clustered.

    @classmethod
    def from_cells(
        cls, real: EncodedSample, synthetic: EncodedSample, columns: Ints, widths: Ints
    ) -> Crosstab:
        """Build the dense table of the binned `columns`, in row-major order."""
        keys = [compute_cell_indices(sample.bins, columns, widths) for sample in (real, synthetic)]
        return cls._from_keys(real, synthetic, keys, int(widths[columns].prod()))

    @classmethod
    def from_codes(
        cls, real: EncodedSample, synthetic: EncodedSample, codes: tuple[Ints, Ints]
    ) -> Crosstab:
        """Build the sparse table of only those combinations that occur in `codes`."""
        return cls._from_keys(real, synthetic, *factorize_rows(np.arange(len(codes[0])), *codes))

    @classmethod
    def _from_keys(
        cls, real: EncodedSample, synthetic: EncodedSample, keys: list[Ints], cell_count: int
    ) -> Crosstab:
        real_sums = _sum_by_key(keys[0], cell_count, real.weights)
        synthetic_sums = _sum_by_key(keys[1], cell_count, synthetic.weights)
        if real.clusters is None:
            return cls(real_sums, synthetic_sums)
        effects = _compute_design_effects(
            keys[0].astype(np.int32, copy=False), real.get_weights_or_ones(), real.clusters,
            real.cluster_order, real_sums,
        )  # fmt: skip
        return cls(real_sums, synthetic_sums, effects)

    @property
    def fractions(self) -> tuple[Floats, Floats]:
        return self.real[1] / self.real[1].sum(), self.synthetic[1] / self.synthetic[1].sum()

    @property
    def total_variation(self) -> float:
        real, synthetic = self.fractions
        return float(np.abs(real - synthetic).sum() / 2)

    def estimate_total_variation(self, z: float, columns: tuple[str, ...] = ()) -> Score:
        """Estimate the populations' total variation distance, with bounds at `z` standard errors.

        The estimate is corrected for sampling noise: a distance d observed with noise of mean
        magnitude e has an expected value close to hypot(d, e). More implicates cannot settle the
        noise that clusters add, so its margin is subtracted from the distance as well.
        """
        distance, noise, error = _compute_variation_statistics(self.real, self.synthetic)
        if self.design_effects is not None:
            factors = np.ones_like(self.real)
            factors[2] = self.design_effects
            _, noise, cluster_error = _compute_variation_statistics(
                self.real * factors, self.synthetic * factors
            )
            distance -= z * (cluster_error - error)
        value, low, high = (
            math.sqrt(max(0.0, max(0.0, distance + shift) ** 2 - noise**2))
            for shift in (0, -z * error, z * error)
        )
        return Score(value, low, min(high, 1.0), baseline=noise, columns=columns)

    def compute_pmse(self) -> tuple[float, float | None]:
        """Return the propensity mean squared error, and its ratio to that of a correct model."""
        real, synthetic = (s[1] * s[1].sum() / s[2].sum() for s in (self.real, self.synthetic))
        cell_totals = real + synthetic
        row_count, is_occupied = cell_totals.sum(), cell_totals > 0
        synthetic_fraction = synthetic.sum() / row_count
        pmse = float(
            cell_totals[is_occupied]
            @ (synthetic[is_occupied] / cell_totals[is_occupied] - synthetic_fraction) ** 2
            / row_count
        )
        return pmse, standardize_pmse(
            pmse, int(is_occupied.sum()) - 1, synthetic_fraction, row_count
        )


def standardize_pmse(
    pmse: float, degrees_of_freedom: int, synthetic_fraction: float, row_count: float
) -> float | None:
    """Divide `pmse` by its null expectation (Snoke and others, 2018).

    Return None if `degrees_of_freedom` is 0.
    """
    expected = degrees_of_freedom * synthetic_fraction * (1 - synthetic_fraction) ** 2 / row_count
    return pmse / expected if degrees_of_freedom else None


def tabulate_cells(cells: Ints, columns: Ints, widths: Ints, weights: Floats | None) -> Floats:
    """Return the row count, weight sum and squared weight sum of each cell of `columns`."""
    return _sum_by_key(
        compute_cell_indices(cells, columns, widths), int(widths[columns].prod()), weights
    )


def _sum_by_key(keys: Ints, cell_count: int, weights: Floats | None) -> Floats:
    return _accumulate_sums(
        keys.astype(np.int32, copy=False), cell_count, _UNWEIGHTED if weights is None else weights
    )


@compile_kernel
def compute_cell_indices(cells: Ints, columns: Ints, widths: Ints) -> Ints:
    """Return each row's row-major index in the table of `columns`, whose sizes are in `widths`."""
    indices = np.zeros(cells.shape[1], np.int32)
    for column in columns:
        codes, width = cells[column], np.int32(widths[column])
        for row in range(len(indices)):
            indices[row] = indices[row] * width + codes[row]
    return indices


@compile_kernel
def _accumulate_sums(keys: Ints, cell_count: int, weights: Floats) -> Floats:
    sums = np.zeros((3, cell_count))
    for row in range(len(keys)):
        sums[0, keys[row]] += 1
    for row in range(len(weights)):
        sums[1, keys[row]] += weights[row]
        sums[2, keys[row]] += weights[row] ** 2
    if len(weights) == 0:
        for cell in range(cell_count):
            sums[1, cell] = sums[2, cell] = sums[0, cell]
    return sums


@compile_kernel
def _compute_design_effects(
    keys: Ints, weights: Floats, clusters: Ints, order: Ints, sums: Floats
) -> Floats:
    """Return each cell's variance between `clusters` over that of independent rows, at least 1."""
    totals, squares, products = np.zeros((3, sums.shape[1]))
    start, squared_sizes = 0, 0.0
    for end in range(1, len(order) + 1):
        if end < len(order) and clusters[order[end]] == clusters[order[start]]:
            continue
        size = 0.0
        for row in order[start:end]:
            totals[keys[row]] += weights[row]
            size += weights[row]
        for row in order[start:end]:
            squares[keys[row]] += totals[keys[row]] ** 2
            products[keys[row]] += totals[keys[row]] * size
            totals[keys[row]] = 0
        start, squared_sizes = end, squared_sizes + size**2
    shares = sums[1] / sums[1].sum()
    variances = squares - 2 * shares * products + shares**2 * squared_sizes
    effects: Floats = np.maximum(variances / np.maximum(sums[2], 1e-300), 1.0)
    return effects


@compile_kernel
def _compute_variation_statistics(real: Floats, synthetic: Floats) -> tuple[float, float, float]:
    """Return the total variation, its mean under random assignment of rows, and its error."""
    n, k = real[0].sum(), synthetic[0].sum()
    real_mean_weight, synthetic_mean_weight = real[1].sum() / n, synthetic[1].sum() / k
    p = n / (n + k)
    distance = noise = variance = 0.0
    for cell in range(real.shape[1]):
        cell_row_count = real[0, cell] + synthetic[0, cell]
        if cell_row_count == 0:
            continue
        distance += abs(
            real[1, cell] / real_mean_weight / n - synthetic[1, cell] / synthetic_mean_weight / k
        )
        squares = (
            real[2, cell] / real_mean_weight**2 + synthetic[2, cell] / synthetic_mean_weight**2
        )
        # De Moivre's mean absolute deviation of a binomial count.
        first_count_above_mean = math.floor(cell_row_count * p) + 1
        log_coefficient = (
            math.lgamma(cell_row_count + 1)
            - math.lgamma(first_count_above_mean)
            - math.lgamma(cell_row_count - first_count_above_mean + 1)
        )
        deviation = 2 * math.exp(
            log_coefficient
            + first_count_above_mean * math.log(p)
            + (cell_row_count - first_count_above_mean + 1) * math.log(1 - p)
        )
        noise += deviation * math.sqrt(squares / cell_row_count)
        variance += squares * p * (1 - p)
    scale = (1 / n + 1 / k) / 2
    return distance / 2, noise * scale, math.sqrt(variance) * scale

"""Noise mechanisms for the output of any method.

Both preserve the marginal distribution, and perturb most where its density is low.
"""

from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.dates import TimestampEncoder
from synthwright.synthesis.methods.base import MethodSettings
from synthwright.synthesis.methods.donors import DonorPool
from synthwright.synthesis.sequential.row_batch import overwrite_rows

# A value in this fraction of the rows, such as zero, is a point mass and is not smoothed.
MIN_POINT_MASS_FRACTION = 0.2


@dataclass(frozen=True, repr=False, eq=False)
class RankSmoothing:
    """Perturbs a number by Gaussian noise on its rank, reflected at both ends."""

    donor_rows: Ints
    numbers: Floats  # The values of `donor_rows`, ascending.
    point_masses: Floats
    bandwidth: float

    def perturb_values(self, sampled: EncodedColumn, rng: np.random.Generator) -> None:
        assert sampled.numbers is not None
        perturbed_rows = np.flatnonzero(
            ~np.isnan(sampled.numbers) & ~np.isin(sampled.numbers, self.point_masses)
        )
        start = np.searchsorted(self.numbers, sampled.numbers[perturbed_rows])
        end = np.searchsorted(self.numbers, sampled.numbers[perturbed_rows], side="right")
        quantiles = rng.uniform(start, end) / len(self.donor_rows)
        quantiles += rng.normal(0, self.bandwidth, len(perturbed_rows))
        reflected = 1 - np.abs(quantiles % 2 - 1)
        ranks = np.minimum(
            (reflected * len(self.donor_rows)).astype(np.int64), len(self.donor_rows) - 1
        )
        smoothed = sampled.encoder.from_donors(self.donor_rows[ranks], rng)
        if isinstance(sampled.encoder, TimestampEncoder):
            smoothed = sampled.encoder.restore_times(smoothed, sampled.numbers[perturbed_rows])
        overwrite_rows(sampled, perturbed_rows, smoothed)


@dataclass(frozen=True, repr=False, eq=False)
class RandomReplacement:
    """Replaces each code with a code-specific probability.

    Replacements are sampled from the distribution of the replaced values.
    """

    probabilities: Floats
    pool: DonorPool

    def perturb_values(self, sampled: EncodedColumn, rng: np.random.Generator) -> None:
        perturbed_rows = np.flatnonzero(
            rng.random(len(sampled.codes)) < self.probabilities[sampled.codes]
        )
        overwrite_rows(
            sampled,
            perturbed_rows,
            sampled.encoder.from_donors(
                self.pool.take_quantiles(rng.random(len(perturbed_rows))), rng
            ),
        )


def build_noise_mechanisms(
    target: EncodedColumn, row_indices: Ints, settings: MethodSettings
) -> list[RankSmoothing | RandomReplacement]:
    """Return the mechanisms that `settings` enable for `target`, fitted to `row_indices`."""
    mechanisms: list[RankSmoothing | RandomReplacement] = []
    if settings.smoothing and target.numbers is not None:
        present = row_indices[~np.isnan(target.numbers[row_indices])]
        values, counts = np.unique(target.numbers[present], return_counts=True)
        point_masses = values[counts >= MIN_POINT_MASS_FRACTION * len(present)]
        smoothed_rows = present[~np.isin(target.numbers[present], point_masses)]
        smoothed_rows = smoothed_rows[np.argsort(target.numbers[smoothed_rows], kind="stable")]
        if len(smoothed_rows):
            mechanisms.append(
                RankSmoothing(
                    smoothed_rows, target.numbers[smoothed_rows], point_masses, settings.smoothing
                )
            )
    if settings.noise:
        code_counts = np.bincount(target.codes[row_indices], minlength=target.encoder.size)
        fractions = code_counts / len(row_indices)
        root_fractions = np.sqrt(np.maximum(fractions, 1 / len(row_indices)))
        probabilities = np.minimum(
            settings.noise / (root_fractions * np.sum(fractions / root_fractions)), 1
        )
        mechanisms.append(
            RandomReplacement(probabilities, DonorPool(row_indices, probabilities[target.codes]))
        )
    return mechanisms

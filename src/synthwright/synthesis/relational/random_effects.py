"""The random effects of nested clusters on the features of their rows.

The features are decomposed as in a nested analysis of variance. Each real row gets a draw from the
posterior of its clusters' effects, known as a plausible value, so that a model of the row given
that draw has the right variance within clusters. New clusters get new effects with the estimated
covariance. Observed cluster means would count the sampling noise of small clusters twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np
import pandas as pd
lazy from scipy.sparse import csr_array
lazy from scipy.special import ndtr, ndtri

from synthwright.core.arrays import Floats, Ints
from synthwright.core.clusters import MIN_CLUSTERS
from synthwright.core.column import MIN_UNITS
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.table import Table
from synthwright.synthesis.relational.features import (
    Feature,
    compute_feature_matrix,
    select_strongest,
)
from synthwright.synthesis.relational.history import build_number_table

EFFECT_PREFIX = "effect"  # A row's total effect on a feature, from all levels.
MAX_EFFECTS = 32
MIN_Z_SCORE = 2.5  # Of a feature's F ratio, at some level.
_RANK_TOLERANCE = 1e-9
_MIN_BASIS_SCALE = 1e-6
_MARGIN_PASSES = 4
_QUANTILE_COUNT = 400


@dataclass(frozen=True, repr=False, eq=False)
class Partition:
    """A partition of rows, whose parts are numbered from 0 by `codes`."""

    codes: Ints

    @classmethod
    def from_keys(cls, *keys: Ints | Floats) -> Partition:
        """Return the partition by the combinations of `keys`, in order of first appearance."""
        codes = np.zeros(len(keys[0]), np.int64)
        for key in keys:
            values, distinct = pd.factorize(key, use_na_sentinel=False)
            codes = pd.factorize(codes * len(distinct) + values)[0]
        return cls(codes)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes)

    @cached_property
    def first_rows(self) -> Ints:
        return np.unique(self.codes, return_index=True)[1]

    def compute_sums(self, values: Floats) -> Floats:
        """Sum the rows of the matrix `values` over each part."""
        row_count = len(self.codes)
        indicators = csr_array((np.ones(row_count), (self.codes, np.arange(row_count))))
        return np.asarray(indicators @ values)

    def compute_means(self, values: Floats) -> Floats:
        return np.asarray(self.compute_sums(values) / self.sizes[:, None])

    def center_values(self, values: Floats) -> Floats:
        return np.asarray(values - self.compute_means(values)[self.codes])


@dataclass(frozen=True, repr=False, eq=False)
class EffectLevel:
    """The clusters of one level. The effect of each is a polynomial of `degree` in `times`."""

    clusters: Partition
    spells: Partition  # A unit's rows within one cluster. Different spells are independent.
    covariates: Sequence[Feature]  # Constant within a cluster, and known before the effects.
    times: Floats | None = None
    degree: int = 0

    @cached_property
    def basis(self) -> list[Floats]:
        """Polynomials that are orthonormal in each cluster, or 0 where it has too few times."""
        basis: list[Floats] = [np.ones((len(self.clusters.codes), 1))]
        for degree in range(self.degree):
            assert self.times is not None
            term = basis[-1] * (basis[1] if degree else self.times[:, None] - self.times.min())
            for lower in basis:  # Gram-Schmidt, within each cluster.
                term = term - lower * self.clusters.compute_means(term * lower)[self.clusters.codes]
            scales = np.sqrt(self.clusters.compute_means(term**2))[self.clusters.codes]
            basis.append(term / np.where(scales > _MIN_BASIS_SCALE, scales, np.inf))
        return basis

    def project(self, values: Floats) -> Floats:
        """Return the least-squares coefficients of `values` in each cluster, side by side."""
        return np.hstack([self.clusters.compute_means(values * each) for each in self.basis])

    def expand_coefficients(self, coefficients: Floats, codes: Ints | None = None) -> Floats:
        """Return each row's effect. `codes` index `coefficients`, by default by cluster."""
        codes = self.clusters.codes if codes is None else codes
        blocks = np.hsplit(coefficients, len(self.basis))
        return np.asarray(sum(b[codes] * each for b, each in zip(blocks, self.basis, strict=True)))


@dataclass(frozen=True, repr=False, eq=False)
class EffectDesign:
    """The fixed and random terms for the rows of one table, real or synthetic."""

    table: Table
    waves: Partition  # By time, if there are few times. Each of `cells` lies in one.
    cells: Partition  # Each cell has a fixed effect, as do the levels' covariates.
    levels: Sequence[EffectLevel]  # Outermost first.

    @cached_property
    def _covariates(self) -> tuple[Floats, Floats]:
        features = {each.name: each for level in self.levels for each in level.covariates}
        matrix = self.cells.center_values(_standardize([*features.values()], self.table))
        return matrix, np.linalg.pinv(matrix.T @ matrix, rtol=_RANK_TOLERANCE, hermitian=True)

    def decompose_features(self, features: Sequence[Feature]) -> list[tuple[Floats, Floats, int]]:
        """Return each level's observed coefficients, noise covariance and degrees of freedom.

        The noise is the part of the coefficients' size-weighted covariance that sampling explains.
        """
        matrix, inverse = self._covariates
        residuals = self.cells.center_values(_standardize(features, self.table))
        residuals -= matrix @ (inverse @ (matrix.T @ residuals))
        coefficients = []
        for level in self.levels:
            coefficients.append(level.project(residuals))
            residuals -= level.expand_coefficients(coefficients[-1])
        leaves, row_count = self.levels[-1], len(residuals)
        spell_count = len(leaves.spells.sizes)
        correction = spell_count / max(spell_count - len(leaves.clusters.sizes), 1)
        components, outer_count = list[tuple[Floats, Floats, int]](), 1
        for level, observed in zip(self.levels, coefficients, strict=True):
            sums = np.hstack([level.spells.compute_sums(residuals * each) for each in level.basis])
            degrees = max(len(observed) - outer_count, 0)
            components.append(
                (observed, sums.T @ sums * (correction * degrees / row_count**2), degrees)
            )
            outer_count = len(observed) * len(level.basis)
        return components


@dataclass(frozen=True, repr=False, eq=False)
class GaussianCopula:
    """The margins of a sample and the correlations of its normal scores, but none of its rows."""

    quantiles: Floats  # Each column is sorted separately, with its extremes pooled.
    score_factor: Floats  # The square root of the correlation matrix of the normal scores.

    @classmethod
    def from_sample(cls, values: Floats) -> GaussianCopula:
        quantiles = np.sort(values, axis=0)
        for extremes in (quantiles[:MIN_UNITS], quantiles[-MIN_UNITS:]):
            extremes[:] = extremes.mean(axis=0)
        scores = ndtri((pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values))
        scores -= scores.mean(axis=0)
        scores /= np.linalg.norm(scores, axis=0).clip(_RANK_TOLERANCE)
        return cls(quantiles, _compute_power(scores.T @ scores, 0.5))

    def sample(self, cluster_count: int, rng: np.random.Generator) -> Floats:
        scores = rng.standard_normal((cluster_count, len(self.score_factor))) @ self.score_factor
        return _interpolate_quantiles(self.quantiles, ndtr(scores))


@dataclass(frozen=True, repr=False, eq=False)
class EffectDistribution:
    """The distribution of one level's coefficients."""

    copula: GaussianCopula
    covariance: Floats  # Weighted by cluster size.
    slopes: Floats  # Of the features' cluster means, on the level's covariates.
    mean_quantiles: Floats  # Over rows, of that regression's prediction plus the intercept.

    def match(self, design: EffectDesign, index: int, effects: Floats) -> Floats:
        """Return `effects` for level `index`, changed to have this covariance and these margins.

        The margins keep a proportion's cluster means between 0 and 1, whatever the covariates.
        """
        level, count = design.levels[index], self.slopes.shape[1]
        sizes, covariates = level.clusters.sizes, _build_covariates(design, level)
        predictions = covariates @ self.slopes
        for _ in range(_MARGIN_PASSES):
            order = np.argsort(predictions + effects[:, :count], axis=0)
            ranks = np.empty(order.shape)
            midpoints = (np.cumsum(sizes[order], axis=0) - sizes[order] / 2) / sizes.sum()
            np.put_along_axis(ranks, order, midpoints, axis=0)
            effects[:, :count] = _interpolate_quantiles(self.mean_quantiles, ranks) - predictions
            effects = _orthogonalize(design, index, effects, covariates)
            effects = _recolor(effects, sizes, self.covariance)
        return effects


@dataclass(frozen=True, repr=False, eq=False)
class EffectModel:
    features: Sequence[Feature]
    distributions: Sequence[EffectDistribution]  # One for each level.

    @limit_blas_threads()
    def sample(self, design: EffectDesign, rng: np.random.Generator, *, is_matched: bool) -> Table:
        """Return each row's total effect on each feature, from new effects for its clusters.

        An inner level's effects have exactly the estimated covariance, and with `is_matched` so do
        the outermost.
        """
        if not self.features:
            return build_number_table({})
        effects = []
        for index, distribution in enumerate(self.distributions):
            clusters = design.levels[index].clusters
            coefficients = distribution.copula.sample(len(clusters.sizes), rng)
            if len(coefficients) >= MIN_CLUSTERS and (is_matched or index):
                coefficients = distribution.match(design, index, coefficients)
            effects.append((coefficients, clusters.codes))
        return _sum_effects(self.features, design.levels, effects)


@limit_blas_threads()
def fit_effect_model(
    design: EffectDesign, candidates: Sequence[Feature], rng: np.random.Generator
) -> tuple[EffectModel, Table]:
    """Fit the effects on those of `candidates` that have any; also return the plausible values."""
    if not (features := _select_features(design, candidates) if design.levels else []):
        return EffectModel((), ()), build_number_table({})
    effects, distributions, standardized = [], [], _standardize(features, design.table)
    for level, (observed, noise, _) in zip(
        design.levels, design.decompose_features(features), strict=True
    ):
        sizes = level.clusters.sizes
        means, deviations, loadings, covariance = _compute_posterior(observed, noise, sizes)
        # A separate draw for each spell keeps the models from recognizing a real cluster by it.
        spell_clusters = level.clusters.codes[level.spells.first_rows]
        draws = rng.normal(means[spell_clusters], deviations[spell_clusters]) @ loadings
        effects.append((draws, level.spells.codes))
        plausible = rng.normal(means, deviations) @ loadings
        covariates, root_sizes = _build_covariates(design, level), np.sqrt(sizes)[:, None]
        cluster_means = level.clusters.compute_means(standardized)
        slopes = np.linalg.lstsq(covariates * root_sizes, cluster_means * root_sizes, 1e-6)[0]
        quantiles = _compute_quantiles(covariates @ slopes + plausible[:, : len(features)], sizes)
        copula = GaussianCopula.from_sample(plausible)
        distributions.append(EffectDistribution(copula, covariance, slopes, quantiles))
    return EffectModel(features, distributions), _sum_effects(features, design.levels, effects)


def _sum_effects(
    features: Sequence[Feature],
    levels: Sequence[EffectLevel],
    effects: Sequence[tuple[Floats, Ints]],
) -> Table:
    """Return the rows' effects, from each level's coefficients and the rows' indices into them."""
    totals = sum(
        level.expand_coefficients(*each) for level, each in zip(levels, effects, strict=True)
    )
    names = [f"{EFFECT_PREFIX}.{feature.name}" for feature in features]
    return build_number_table(dict(zip(names, np.transpose(totals), strict=True)))


def _select_features(design: EffectDesign, features: Sequence[Feature]) -> list[Feature]:
    """Return those of `features` with a significant variance between clusters."""
    scores = list[float]()
    for batch in batched(features, MAX_EFFECTS, strict=False):
        variances = np.zeros(len(batch))
        for level, (observed, noise, degrees) in zip(
            design.levels, design.decompose_features(batch), strict=True
        ):
            excess = np.average(observed**2, 0, level.clusters.sizes) - noise.diagonal()
            threshold = MIN_Z_SCORE * np.sqrt(2 / max(degrees, 1)) * noise.diagonal()
            is_significant = excess > threshold + _RANK_TOLERANCE
            variances += (excess * is_significant).reshape(-1, len(batch)).sum(axis=0)
        scores += list(variances)
    return [features[index] for index in select_strongest(features, np.array(scores), MAX_EFFECTS)]


def _compute_posterior(
    observed: Floats, noise: Floats, sizes: Ints
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the normal posterior of the effects, by the method of moments.

    The results are its means and standard deviations in independent coordinates, the matrix that
    maps those to the features, and the covariance of the effects.
    """
    total = _compute_second_moments(observed, sizes) + noise
    noise_fractions, rotation = np.linalg.eigh(
        (whitening := _compute_power(total, -0.5)) @ noise @ whitening
    )
    noise_fractions = noise_fractions.clip(_RANK_TOLERANCE)
    variances = (1 - 2 * noise_fractions).clip(0)
    reliabilities = variances / (variances + noise_fractions * (sizes.mean() / sizes)[:, None])
    loadings = rotation.T @ _compute_power(total, 0.5)
    return (
        reliabilities * (observed @ whitening @ rotation),
        np.sqrt(variances * (1 - reliabilities)),
        loadings,
        loadings.T @ (variances[:, None] * loadings),
    )


def _compute_quantiles(values: Floats, sizes: Ints) -> Floats:
    """Return evenly spaced, size-weighted quantiles of each column, with its extremes pooled."""
    fractions = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
    quantiles = np.quantile(values, fractions, axis=0, weights=sizes, method="inverted_cdf")
    ordered = np.sort(values, axis=0)
    low, high = ordered[:MIN_UNITS], ordered[-MIN_UNITS:]
    quantiles = np.where(quantiles <= low[-1], low.mean(axis=0), quantiles)
    return np.asarray(np.where(quantiles >= high[0], high.mean(axis=0), quantiles))


def _interpolate_quantiles(quantiles: Floats, ranks: Floats) -> Floats:
    grid = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    pairs = zip(ranks.T, quantiles.T, strict=True)
    return np.column_stack([np.interp(each, grid, values) for each, values in pairs])


def _build_covariates(design: EffectDesign, level: EffectLevel) -> Floats:
    """Return an intercept and the standardized covariates, for each cluster of `level`."""
    covariates = _standardize(level.covariates, design.table.take(level.clusters.first_rows))
    return np.column_stack([np.ones(len(covariates)), covariates])


def _orthogonalize(design: EffectDesign, index: int, effects: Floats, covariates: Floats) -> Floats:
    """Make `effects` orthogonal to the fixed terms and the outer levels, as the real ones are."""
    level = design.levels[index]
    sizes = level.clusters.sizes
    root_sizes = np.sqrt(sizes)[:, None]
    if 2 * covariates.shape[1] > len(sizes):
        covariates = covariates[:, :1]
    inverse = np.linalg.pinv(covariates * root_sizes, rtol=1e-6)
    cells = design.cells.codes
    is_in_cells = np.array_equal(cells, cells[level.clusters.first_rows][level.clusters.codes])
    values = level.expand_coefficients(effects - covariates @ (inverse @ (effects * root_sizes)))
    values = design.cells.center_values(values) if is_in_cells else values
    for outer in design.levels[:index]:
        values -= outer.expand_coefficients(outer.project(values))
    return level.project(values)


def _recolor(effects: Floats, sizes: Ints, covariance: Floats) -> Floats:
    """Give `effects` the size-weighted `covariance`, by the linear map that moves them least."""
    moments = _compute_second_moments(effects, sizes)
    root, inverse_root = _compute_power(moments, 0.5), _compute_power(moments, -0.5)
    transport = _compute_power(root @ covariance @ root, 0.5, _RANK_TOLERANCE**1.5)
    return np.asarray(effects @ inverse_root @ transport @ inverse_root)


def _compute_second_moments(values: Floats, sizes: Ints) -> Floats:
    return np.asarray(values.T @ (values * sizes[:, None]) / sizes.sum())


def _compute_power(matrix: Floats, exponent: float, tolerance: float = _RANK_TOLERANCE) -> Floats:
    """Return a power of the positive semidefinite `matrix`, which is 0 on its null space."""
    values, vectors = np.linalg.eigh(matrix)
    is_positive = values > tolerance * max(values[-1], 1e-3)
    return np.asarray(
        (vectors[:, is_positive] * values[is_positive] ** exponent) @ vectors[:, is_positive].T
    )


def _standardize(features: Sequence[Feature], table: Table) -> Floats:
    """Return the z-scores of `features` in `table`, with 0 for a blank."""
    frame = pd.DataFrame(compute_feature_matrix(features, table))
    frame /= frame.abs().max()  # Squares must not overflow.
    return np.asarray(
        np.nan_to_num(
            ((frame - frame.mean()) / frame.std()).to_numpy(np.float64), posinf=0, neginf=0
        )
    )

"""The default method: nested dichotomies assign a row to one value or to a small donor group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.unit_counts import find_shared_rows
from synthwright.synthesis.boosting.fitting import SignificanceThresholds, fit_ensemble
from synthwright.synthesis.boosting.gradient_boosting import MAX_NODES
from synthwright.synthesis.boosting.margin_smoothing import smooth_donor_rows
from synthwright.synthesis.boosting.model_arrays import CUT, END, START, Ensemble
from synthwright.synthesis.boosting.robust_regression import RobustRegression, fit_robust_regression
from synthwright.synthesis.boosting.sampling import compute_range_probabilities, sample_donors
from synthwright.synthesis.boosting.target_tree import build_target_tree
from synthwright.synthesis.encoding.base import CODE_DTYPE, EncodedColumn
from synthwright.synthesis.encoding.tables import build_code_matrix
from synthwright.synthesis.methods.base import DonorSample, FitInput
from synthwright.synthesis.protection import interpolate_settings

MIN_DONORS = 8
_UNBOUNDED_OFFSET = 1e9


@dataclass(frozen=True, repr=False, eq=False)
class BoostedModel:
    row_indices: Ints
    dichotomies: Ints
    regression: RobustRegression | None
    edges: Floats
    ensemble: Ensemble

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        if not len(self.dichotomies) or not row_count:
            return DonorSample(rng.choice(self.row_indices, row_count))
        random_state = rng.bit_generator.random_raw(1)
        donors = sample_donors(*self._build_kernel_inputs(predictors, row_count), random_state)
        return DonorSample(self.row_indices.take(donors))

    def compute_probabilities(
        self, predictors: Sequence[EncodedColumn], target_ranges: Ints
    ) -> Floats:
        """Return each row's probability of a donor between its start and end in `row_indices`."""
        starts, ends = target_ranges
        if not len(self.dichotomies):
            return np.asarray((ends - starts) / len(self.row_indices))
        inputs = self._build_kernel_inputs(predictors, len(starts))
        return compute_range_probabilities(*inputs, target_ranges)

    def _build_kernel_inputs(
        self, predictors: Sequence[EncodedColumn], row_count: int
    ) -> tuple[Ints, Ints, Floats, Ints, Floats, Floats, Ensemble]:
        code_count = max((encoded.encoder.size for encoded in predictors), default=0)
        return (
            np.array([encoded.codes for encoded in predictors], CODE_DTYPE).reshape(-1, row_count),
            np.arange(row_count, dtype=np.uint32),
            np.zeros(code_count + MAX_NODES, np.float32),
            self.dichotomies,
            _predict_target(self.regression, predictors, slice(None), row_count),
            self.edges,
            self.ensemble,
        )


def fit_boosted(fit_input: FitInput, rng: np.random.Generator) -> BoostedModel:
    """Fit nested dichotomies of the target of `fit_input`, with a boosted model for each."""
    target, predictors = fit_input.target, fit_input.predictors
    unit_size, repetition = _measure_unit_repetition(fit_input)
    min_donors = max(round(MIN_DONORS * repetition), fit_input.settings.min_leaf or 0)
    row_indices, dichotomies = build_target_tree(
        target, predictors, fit_input.row_indices, min_donors, round(MIN_UNITS * repetition)
    )
    regression = fit_robust_regression(target, predictors, row_indices)
    edges = _compute_edges(regression, target.take(row_indices), dichotomies)
    ensemble = fit_ensemble(
        build_code_matrix(predictors, len(target.codes)).take(row_indices, axis=0),
        _number_shared_units(fit_input.unit_ids, row_indices),
        [encoded.encoder for encoded in predictors],
        dichotomies,
        _predict_target(regression, predictors, row_indices, len(row_indices)),
        edges,
        # The rows of one unit are correlated, and count as one if they repeat its value.
        _compute_thresholds(fit_input, (unit_size * repetition) ** 0.5),
    )
    if target.numbers is not None:
        knot_spacing = interpolate_settings(fit_input.settings.protection).knot_spacing
        row_indices = smooth_donor_rows(row_indices, target.numbers[row_indices], knot_spacing)
    return BoostedModel(row_indices, dichotomies, regression, edges, ensemble)


def _number_shared_units(unit_ids: Ints | None, row_indices: Ints) -> Ints:
    """Return the unit of each of `row_indices`, from 1; 0 if it has no other row among them."""
    if unit_ids is None:
        return np.empty(0, np.uint32)
    units, numbers = unit_ids[row_indices], np.zeros(len(row_indices), np.uint32)
    shared_rows = find_shared_rows(units)
    numbers[shared_rows] = pd.factorize(units[shared_rows])[0] + 1
    return numbers


def _compute_thresholds(fit_input: FitInput, design_effect: float) -> SignificanceThresholds:
    """Return thresholds that rise with the predictor count and with row multiplicity.

    More predictors mean more comparisons, and repeated rows are weaker evidence.
    """
    log_predictor_count = float(np.log(len(fit_input.predictors) + 1))
    settings = interpolate_settings(fit_input.settings.protection)
    factor = _compute_mean_multiplicity(fit_input.row_indices) * design_effect
    return SignificanceThresholds(
        factor * settings.split_factor * (1.5 + 1.2 * log_predictor_count),
        factor * settings.term_factor * (9 + log_predictor_count),
        1.5 * (factor * settings.term_factor) ** 0.5,
        design_effect,
    )


def _compute_mean_multiplicity(ids: Ints) -> float:
    """Return the mean, over rows, of the number of rows with the same value in `ids`."""
    counts = np.bincount(ids)
    return float(counts @ counts / len(ids))


def _measure_unit_repetition(fit_input: FitInput) -> tuple[float, float]:
    """Return the mean size of a row's unit, and about how many of its rows repeat the target.

    The second rises from 1 to the first with Cohen's kappa between successive rows of a unit.
    """
    if fit_input.unit_ids is None:
        return 1.0, 1.0
    codes, units = fit_input.target.codes, fit_input.unit_ids
    shared_rows = find_shared_rows(units)
    shared_units = pd.factorize(units[shared_rows])[0]
    unit_size = 1 + float(np.sum(np.bincount(shared_units)[shared_units] - 1)) / len(units)
    order = shared_rows[np.argsort(shared_units, kind="stable")]
    agreements = (codes[order[1:]] == codes[order[:-1]])[np.diff(units[order]) == 0]
    chance = _compute_mean_multiplicity(codes) / len(codes)
    if not len(agreements) or chance == 1:
        return unit_size, 1.0
    kappa = max(float(agreements.mean() - chance) / (1 - chance), 0.0)
    return unit_size, unit_size ** (kappa**2)


def _predict_target(
    regression: RobustRegression | None,
    predictors: Sequence[EncodedColumn],
    row_indices: Ints | slice,
    row_count: int,
) -> Floats:
    return (
        np.zeros(row_count)
        if regression is None
        else regression.predict(predictors, row_indices, row_count)
    )


def _compute_edges(
    regression: RobustRegression | None, sorted_target: EncodedColumn, dichotomies: Ints
) -> Floats:
    """Return each dichotomy's lower bound, cut and upper bound on the scale of `regression`.

    All three are 0 where there is no regression or the cut is not between two numbers.
    """
    if regression is None or sorted_target.numbers is None:
        return np.zeros((len(dichotomies), 3))
    numbers = sorted_target.numbers
    midpoints = regression.rescale((numbers[:-1] + numbers[1:]) / 2)
    midpoints = np.concatenate([[np.nan], midpoints, [np.nan]])
    edges = midpoints[dichotomies[:, [START, CUT, END]]]
    edges[:, 0] = np.fmax(edges[:, 0], edges[:, 1] - _UNBOUNDED_OFFSET)
    edges[:, 2] = np.fmin(edges[:, 2], edges[:, 1] + _UNBOUNDED_OFFSET)
    edges[np.isnan(edges[:, 1])] = 0
    return np.ascontiguousarray(edges)

"""Models weekday, position in the month and time of day around any synthesis method.

To a method, a date is one number, in which a cycle is invisible. As a predictor, a date therefore
comes with those of its components that are associated with the target. As a target, a timestamp is
a day and then a time, and a day is drawn to match a separately modelled day type.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import chdtrc

from synthwright.core.arrays import Floats, Ints
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.encoding.dates import DayEncoder, TimestampEncoder
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.methods import LOOKUP, METHODS
from synthwright.synthesis.methods.base import (
    ColumnModel,
    DonorSample,
    FitInput,
    ParametricSample,
    SynthesisMethod,
    draw_posterior_model,
)
from synthwright.synthesis.sequential.ordering import compute_coarse_groups

SIGNIFICANCE_LEVEL = 1e-3
MAX_REJECTION_ROUNDS = 60
MIN_ACCEPTANCE_RATE = 0.02  # Below this, the predictors leave the day no freedom.
_GROUP_COUNT = 12
_MAX_TEST_ROWS = 50_000

type ModelFitter = Callable[[SynthesisMethod, FitInput], ColumnModel]


def fit_with_time_components(
    fit_model: ModelFitter, method: SynthesisMethod, fit_input: FitInput
) -> ColumnModel:
    """Fit `method` to `fit_input` through `fit_model`, with models for any time components."""
    if method is LOOKUP:
        return fit_model(method, fit_input)
    encoder = fit_input.target.encoder
    if isinstance(encoder, DayEncoder):
        return _fit_day_model(fit_model, method, fit_input)
    if not isinstance(encoder, TimestampEncoder):
        return _fit_on_components(fit_model, method, fit_input)
    days, times = encoder.days.training, encoder.clock.training
    time_input = replace(
        _select_observed(fit_input, times), predictors=(*fit_input.predictors, days)
    )
    if not len(time_input.row_indices):
        return fit_model(method, fit_input)
    return TimestampModel(
        encoder,
        _fit_day_model(fit_model, method, replace(fit_input, target=days)),
        _fit_on_components(fit_model, METHODS["boosted"], time_input),
    )


@dataclass(frozen=True, repr=False, eq=False)
class ComponentPredictorModel:
    """A model whose last predictors are components of the others."""

    model: ColumnModel
    component_indices: Sequence[Sequence[int]]  # For each predictor, the components in use.

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        expanded = list(predictors)
        for encoded, indices in zip(predictors, self.component_indices, strict=True):
            components = _extract_components(encoded) if indices else []
            expanded += [components[index] for index in indices]
        return self.model.sample(expanded, row_count, rng)

    def draw_posterior(self, rng: np.random.Generator) -> ComponentPredictorModel:
        return replace(self, model=draw_posterior_model(self.model, rng))


@dataclass(frozen=True, repr=False, eq=False)
class DayModel:
    """Draws a day type, and then a day of that type from the method's model.

    Donors are matched by rejection sampling, which keeps both the marginal distribution and the
    day's relation to the predictors. A parametric draw is rounded to the type instead.
    """

    encoder: DayEncoder
    model: ColumnModel
    type_model: ColumnModel
    training_types: EncodedColumn
    depends_on_predictors: bool

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        sample = self.model.sample(predictors, row_count, rng)
        if not (isinstance(sample, ParametricSample) or self.depends_on_predictors):
            return sample
        type_predictors = predictors if self.depends_on_predictors else ()
        type_rows = self.type_model.sample(type_predictors, row_count, rng).row_indices
        day_types = self.training_types.take(type_rows)
        if isinstance(sample, ParametricSample):
            moved = self.encoder.move_to_day_types(sample.numbers, day_types, rng)
            return replace(sample, numbers=moved)
        numbers = _draw_numbers(self.encoder, sample, rng)
        is_mismatch = self.encoder.encode_day_types(numbers).codes != day_types.codes
        pending = np.flatnonzero(is_mismatch & ~np.isnan(numbers))
        for _ in range(MAX_REJECTION_ROUNDS):
            if not len(pending):
                break
            trial = self.model.sample([p.take(pending) for p in predictors], len(pending), rng)
            candidates = _draw_numbers(self.encoder, trial, rng)
            is_match = self.encoder.encode_day_types(candidates).codes == day_types.codes[pending]
            numbers[pending[is_match]] = candidates[is_match]
            pending = pending[~is_match]
            if is_match.sum() + 1 < MIN_ACCEPTANCE_RATE * len(is_match):
                break
        return ParametricSample(sample.row_indices, numbers)

    def draw_posterior(self, rng: np.random.Generator) -> DayModel:
        return replace(
            self,
            model=draw_posterior_model(self.model, rng),
            type_model=draw_posterior_model(self.type_model, rng),
        )


@dataclass(frozen=True, repr=False, eq=False)
class TimestampModel:
    """Draws a day, and then a time of day given the predictors and that day."""

    encoder: TimestampEncoder
    day_model: ColumnModel
    time_model: ColumnModel

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        sample = self.day_model.sample(predictors, row_count, rng)
        days = self.encoder.days.from_numbers(_draw_numbers(self.encoder.days, sample, rng))
        time_rows = self.time_model.sample([*predictors, days], row_count, rng).row_indices
        numbers = self.encoder.join_parts(days, self.encoder.clock.from_donors(time_rows, rng))
        assert self.encoder.training.numbers is not None
        # A donor's own timestamp is left to the encoder, which replaces it if it is rare.
        is_own = numbers == self.encoder.training.numbers[time_rows]
        row_indices = np.where(is_own, time_rows, sample.row_indices)
        is_own |= numbers == self.encoder.training.numbers[sample.row_indices]
        return ParametricSample(row_indices, np.where(is_own, np.nan, numbers))

    def draw_posterior(self, rng: np.random.Generator) -> TimestampModel:
        return replace(
            self,
            day_model=draw_posterior_model(self.day_model, rng),
            time_model=draw_posterior_model(self.time_model, rng),
        )


def _fit_day_model(
    fit_model: ModelFitter, method: SynthesisMethod, fit_input: FitInput
) -> ColumnModel:
    encoder, numbers = fit_input.target.encoder, fit_input.target.numbers
    assert isinstance(encoder, DayEncoder) and numbers is not None
    model = _fit_on_components(fit_model, method, fit_input)
    day_types = encoder.encode_day_types(numbers)
    type_input = _select_observed(fit_input, day_types)
    candidates = [
        column
        for predictor in fit_input.predictors
        for column in (predictor, *_extract_components(predictor))
    ]
    depends_on_predictors = any(
        _test_association(type_input, column) * len(candidates) < SIGNIFICANCE_LEVEL
        for column in candidates
    )
    if not (len(type_input.row_indices) and (depends_on_predictors or encoder.has_heaps)):
        return model
    if not depends_on_predictors:
        type_input = replace(type_input, predictors=())
    type_model = _fit_on_components(fit_model, METHODS["boosted"], type_input)
    return DayModel(encoder, model, type_model, day_types, depends_on_predictors)


def _fit_on_components(
    fit_model: ModelFitter, method: SynthesisMethod, fit_input: FitInput
) -> ColumnModel:
    if method is METHODS["table"]:  # Each further predictor would divide its cells.
        return fit_model(method, fit_input)
    predictors, component_indices = list(fit_input.predictors), []
    for predictor in fit_input.predictors:
        components = _extract_components(predictor)
        indices = [
            index
            for index, component in enumerate(components)
            if _test_association(fit_input, component) < SIGNIFICANCE_LEVEL
        ]
        predictors += [components[index] for index in indices]
        component_indices.append(indices)
    model = fit_model(method, replace(fit_input, predictors=tuple(predictors)))
    return ComponentPredictorModel(model, component_indices) if any(component_indices) else model


def _extract_components(encoded: EncodedColumn) -> list[EncodedColumn]:
    encoder = encoded.encoder
    if isinstance(encoder, DayEncoder | TimestampEncoder):
        return encoder.extract_components(encoded)
    return []


def _select_observed(fit_input: FitInput, target: EncodedColumn) -> FitInput:
    """`fit_input` for `target`, without the rows in which that is blank or a rare category."""
    codes = target.codes[fit_input.row_indices]
    is_observed = (codes != BLANK) & (codes != target.encoder.rare_code)
    return replace(fit_input, target=target, row_indices=fit_input.row_indices[is_observed])


def _draw_numbers(encoder: NumericEncoder, sample: DonorSample, rng: np.random.Generator) -> Floats:
    """The parametric draws of `sample`, or else its donors' numbers with rare ones replaced."""
    numbers = encoder.from_donors(sample.row_indices, rng).numbers
    assert numbers is not None
    if isinstance(sample, ParametricSample):
        return np.where(np.isnan(sample.numbers), numbers, sample.numbers)
    return numbers


def _test_association(fit_input: FitInput, predictor: EncodedColumn) -> float:
    """The p-value of Pearson's test of independence of the target and a non-blank `predictor`."""
    row_indices = fit_input.row_indices[:: 1 + len(fit_input.row_indices) // _MAX_TEST_ROWS]
    row_indices = row_indices[predictor.codes[row_indices] != BLANK]
    first, second = (_group_rows(column, row_indices) for column in (fit_input.target, predictor))
    shape = first.max(initial=0) + 1, second.max(initial=0) + 1
    if min(shape) < 2:
        return 1.0
    observed = np.bincount(first * shape[1] + second, minlength=int(np.prod(shape))).reshape(shape)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(row_indices)
    statistic = ((observed - expected) ** 2 / expected).sum()
    return float(chdtrc((shape[0] - 1) * (shape[1] - 1), statistic))


def _group_rows(encoded: EncodedColumn, row_indices: Ints) -> Ints:
    """The coarse group of each of `row_indices`, numbered from 0 without gaps."""
    groups = compute_coarse_groups(encoded, _GROUP_COUNT)[encoded.codes[row_indices]]
    return np.asarray((np.cumsum(np.bincount(groups) > 0) - 1)[groups])

"""Fitting of the column models, optionally per stratum. Small strata are pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.jit import map_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.unit_counts import count_units, count_units_per_code
from synthwright.synthesis.constraints.base import Constraint
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.methods import METHODS
from synthwright.synthesis.methods.base import (
    ColumnModel,
    DonorSample,
    FitFunction,
    FitInput,
    SynthesisMethod,
    collect_libraries,
    draw_posterior_model,
    merge_samples,
)
from synthwright.synthesis.methods.donors import draw_bootstrap_rows
from synthwright.synthesis.methods.targets import get_numbers
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.date_offsets import compute_origins, encode_offsets
from synthwright.synthesis.sequential.planning import ResolvedPlan
from synthwright.synthesis.sequential.time_components import fit_with_time_components


@dataclass(frozen=True, repr=False, eq=False)
class Strata:
    """A partition of rows by code combination. Stratum 0 pools small and unseen combinations."""

    column_count: int  # The number of columns that define the strata.
    keys: Ints  # Ascending combination keys of strata 1 and up.

    @classmethod
    def from_columns(
        cls, columns: Sequence[EncodedColumn], units: Ints | None, min_units: int
    ) -> Strata:
        """Create one stratum per combination of `columns` with at least `min_units` units.

        If the pooled stratum has fewer than `min_units`, it absorbs the smallest other one.
        """
        keys, key_indices = np.unique(compute_combination_keys(columns), return_inverse=True)
        unit_counts = count_units_per_code(key_indices, len(keys), units)
        is_separate = unit_counts >= min_units
        if count_units(units, ~is_separate[key_indices]) < min_units and is_separate.any():
            is_separate[np.where(is_separate, unit_counts, np.inf).argmin()] = False
        return cls(len(columns), keys[is_separate])

    def __len__(self) -> int:
        return len(self.keys) + 1

    def partition_rows(self, columns: Sequence[EncodedColumn]) -> list[Ints]:
        """Return the row indices of each stratum."""
        keys = compute_combination_keys(columns)
        stratum_ids = np.where(np.isin(keys, self.keys), np.searchsorted(self.keys, keys) + 1, 0)
        ends = np.cumsum(np.bincount(stratum_ids, minlength=len(self)))
        return np.split(np.argsort(stratum_ids, kind="stable"), ends[:-1])


@dataclass(frozen=True, repr=False, eq=False)
class StratifiedModel:
    """One model per stratum. The leading predictors are the columns that define the strata."""

    strata: Strata
    models: Sequence[ColumnModel]

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        strata_columns = predictors[: self.strata.column_count]
        model_predictors = predictors[self.strata.column_count :]
        parts = [
            (
                row_indices,
                model.sample(
                    [encoded.take(row_indices) for encoded in model_predictors],
                    len(row_indices),
                    rng,
                ),
            )
            for row_indices, model in zip(
                self.strata.partition_rows(strata_columns), self.models, strict=True
            )
            if len(row_indices)
        ]
        return merge_samples(row_count, parts)

    def draw_posterior(self, rng: np.random.Generator) -> StratifiedModel:
        return StratifiedModel(
            self.strata, [draw_posterior_model(model, rng) for model in self.models]
        )


def compute_combination_keys(columns: Sequence[EncodedColumn]) -> Ints:
    """Return one integer per row for its codes in `columns`; a hash above 2**64 combinations."""
    keys = np.zeros(len(columns[0].codes), np.uint64)
    for encoded in columns:
        keys = keys * np.uint64(encoded.encoder.size | 1) + encoded.codes
    return keys


@dataclass(frozen=True, repr=False, eq=False)
class TrainingData:
    """The encoded training columns, and the indices of the rows to fit on."""

    columns: Mapping[str, EncodedColumn]
    row_indices: Ints
    units: Ints | None = None
    weights: Floats | None = None

    def get_usable_rows(self, name: str) -> Ints:
        """Return the indices of the rows on which the model of column `name` is fitted.

        Rows with a rare category in that column are excluded, so their values are resampled.
        """
        target = self.columns[name]
        is_usable = np.ones(len(target.codes), np.bool_)
        if target.encoder.rare_code is not None:
            is_usable &= target.codes != target.encoder.rare_code
        if target.encoder.column.required:
            is_usable &= target.codes != BLANK
        # Each sampler retains these indices, so avoid one copy per column in a large table.
        usable_rows = (
            self.row_indices if is_usable.all() else self.row_indices[is_usable[self.row_indices]]
        )
        return (
            usable_rows
            if count_units(self.units, usable_rows) >= MIN_UNITS
            else np.flatnonzero(is_usable)
        )


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapPosterior:
    """The posterior for a method without one: each draw refits on a bootstrap sample."""

    fit: FitFunction
    fit_input: FitInput

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        return self.draw_posterior(rng).sample(predictors, row_count, rng)

    def draw_posterior(self, rng: np.random.Generator) -> ColumnModel:
        row_indices = draw_bootstrap_rows(self.fit_input.row_indices, self.fit_input.unit_ids, rng)
        return self.fit(replace(self.fit_input, row_indices=row_indices), rng)


def fit_column_samplers(
    resolved_plan: ResolvedPlan,
    training: TrainingData,
    seed: Seed,
    cached_samplers: Sequence[ColumnSampler] = (),
    progress: Progress = ignore_progress,
) -> list[ColumnSampler]:
    """Fit one sampler per step of `resolved_plan` on `training`.

    `cached_samplers` were fitted on the same rows with the same `seed`. Their models are reused
    where the step is unchanged.
    """
    models = {
        sampler.step.column: sampler.source
        for sampler in cached_samplers
        if sampler.step in resolved_plan.steps
    }
    models |= resolved_plan.formulas
    unfitted = [step for step in resolved_plan.steps if step.column not in models]
    unstratified = [step for step in unfitted if not step.strata]
    models |= _fit_models(resolved_plan.methods, unstratified, training, seed, progress)
    if stratified := [step for step in unfitted if step.strata]:
        models |= _fit_in_strata(resolved_plan, stratified, training, seed, progress)
    constraints_by_column = _group_constraints_by_last_column(
        resolved_plan.constraints, resolved_plan.steps
    )
    offset_samplers = _fit_offset_samplers(resolved_plan, training, seed, cached_samplers)
    return [
        ColumnSampler(
            step,
            training.columns[name],
            training.get_usable_rows(name),
            models[name],
            constraints_by_column[name],
            offset_samplers.get(name),
        )
        for step in resolved_plan.steps
        for name in [step.column]
    ]


def _fit_offset_samplers(
    resolved_plan: ResolvedPlan,
    training: TrainingData,
    seed: Seed,
    cached_samplers: Sequence[ColumnSampler],
) -> dict[str, ColumnSampler]:
    """Fit a sampler to the offsets of each date that has anchors, with that date's settings."""
    columns, steps = dict(training.columns), {}
    for step in (step for step in resolved_plan.steps if step.anchors):
        name = f"{step.column} - coalesce({', '.join(step.anchors)})"
        anchors = [columns[anchor] for anchor in step.anchors]
        columns[name] = encode_offsets(name, columns[step.column], anchors, training.units)
        is_supported = resolved_plan.methods[step.method].supports_target(columns[name])
        method = step.method if is_supported else "cart"
        steps[step.column] = replace(step, column=name, method=method, anchors=())
    if not steps:
        return {}
    offset_plan = replace(
        resolved_plan,
        steps=tuple(steps.values()),
        methods={"cart": METHODS["cart"], **resolved_plan.methods},
        constraints=(),
    )
    cached = [sampler.offset_sampler for sampler in cached_samplers if sampler.offset_sampler]
    samplers = fit_column_samplers(offset_plan, replace(training, columns=columns), seed, cached)
    return dict(zip(steps, samplers, strict=True))


def _fit_in_strata(
    resolved_plan: ResolvedPlan,
    steps: Sequence[ResolvedColumnPlan],
    training: TrainingData,
    seed: Seed,
    progress: Progress,
) -> dict[str, ColumnModel]:
    row_indices, units = training.row_indices, training.units
    strata_columns = [training.columns[name].take(row_indices) for name in steps[0].strata]
    strata = Strata.from_columns(
        strata_columns, None if units is None else units[row_indices], resolved_plan.min_stratum
    )
    fit_stratum = partial(_fit_stratum, resolved_plan.methods, steps, training, seed)
    fitted = []
    for models in map_distributed(fit_stratum, enumerate(strata.partition_rows(strata_columns))):
        fitted.append(models)
        progress("Fitting strata", len(fitted), len(strata))
    return {
        name: StratifiedModel(strata, [stratum_models[name] for stratum_models in fitted])
        for name in fitted[0]
    }


def _fit_stratum(
    methods: Mapping[str, SynthesisMethod],
    steps: Sequence[ResolvedColumnPlan],
    training: TrainingData,
    seed: Seed,
    stratum: tuple[int, Ints],
) -> dict[str, ColumnModel]:
    stratum_index, member_rows = stratum
    stratum_training = replace(training, row_indices=training.row_indices[member_rows])
    return _fit_models(
        methods, steps, stratum_training, seed.derive_child("stratum", stratum_index)
    )


def _fit_models(
    methods: Mapping[str, SynthesisMethod],
    steps: Sequence[ResolvedColumnPlan],
    training: TrainingData,
    seed: Seed,
    progress: Progress = ignore_progress,
) -> dict[str, ColumnModel]:
    progress_counter = iter(range(1, len(steps) + 1))

    def fit_column(step: ResolvedColumnPlan) -> tuple[str, ColumnModel]:
        name, method = step.column, methods[step.method]
        fit_input = FitInput(
            training.columns[name],
            tuple(training.columns[predictor] for predictor in step.predictors),
            training.get_usable_rows(name),
            step.settings,
            training.weights,
            training.units,
        )
        fit_model = partial(_fit_model, rng=seed.create_rng(name))
        model = (
            fit_model(method, fit_input)
            if _is_always_anchored(step, training)
            else fit_with_time_components(fit_model, method, fit_input)
        )
        progress("Fitting models", next(progress_counter), len(steps))
        return name, model

    # The last columns are the most expensive, so scheduling them first balances the threads.
    with limit_blas_threads(collect_libraries(methods.values())):
        return dict(map_on_threads(fit_column, reversed(steps)))


def _is_always_anchored(step: ResolvedColumnPlan, training: TrainingData) -> bool:
    """Whether every date of `step` has an anchor, so that its own model decides only blanks."""
    if not step.anchors:
        return False
    target, anchors = training.columns[step.column], [training.columns[n] for n in step.anchors]
    has_origin = ~np.isnan(compute_origins(target.encoder.column, anchors))
    return bool((has_origin | np.isnan(get_numbers(target))).all())


def _fit_model(
    method: SynthesisMethod, fit_input: FitInput, rng: np.random.Generator
) -> ColumnModel:
    if fit_input.settings.posterior and not method.has_posterior:
        return BootstrapPosterior(method.fit, fit_input)
    return method.fit(fit_input, rng)


def _group_constraints_by_last_column(
    constraints: Sequence[Constraint], steps: Sequence[ResolvedColumnPlan]
) -> dict[str, tuple[Constraint, ...]]:
    """Group `constraints` by their last synthesized column.

    A constraint on conditioning columns only is omitted, as it is already satisfied.
    """
    step_indices = {step.column: index for index, step in enumerate(steps)}
    constraints_by_column: dict[str, tuple[Constraint, ...]] = dict.fromkeys(step_indices, ())
    for constraint in constraints:
        if synthesized := step_indices.keys() & constraint.columns:
            constraints_by_column[max(synthesized, key=step_indices.__getitem__)] += (constraint,)
    return constraints_by_column

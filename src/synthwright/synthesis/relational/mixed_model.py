"""The model of some columns of a table, given the random effects of its rows' clusters."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import (
    GroupIndex,
    concat_columns,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.synthesis.constraints.found_relations import list_equations
from synthwright.synthesis.constraints.functional_dependencies import ObservedPairConstraint
from synthwright.synthesis.constraints.verification import list_constraints
from synthwright.synthesis.methods import DERIVED, MAPPED, NESTED
from synthwright.synthesis.relational.cluster_equations import CovarianceEquations
from synthwright.synthesis.relational.cluster_layout import (
    ClusterLevel,
    hash_values,
)
from synthwright.synthesis.relational.conditional_model import ConditionalModelFitter
from synthwright.synthesis.relational.features import Feature, list_features
from synthwright.synthesis.relational.random_effects import (
    EFFECT_PREFIX,
    EffectDesign,
    EffectLevel,
    EffectModel,
    Partition,
    fit_effect_model,
)
from synthwright.synthesis.relational.record_model import RecordModel, fit_record_model
from synthwright.synthesis.relational.sequence_model import SequenceSettings
from synthwright.synthesis.relational.variance_matching import VarianceTarget, fit_variance_targets

MAX_DEGREE = 3
MAX_KEY_CELLS = 24
MAX_WAVES = 30  # With more distinct times, a cluster has a trend but no effect for each time.
MIN_CLUSTERS_PER_COVARIATE = 4
MAX_COVARIATES = 40  # For each level.
MIN_ROWS_PER_CELL = 20


@dataclass(frozen=True, repr=False, eq=False)
class _LevelTerms:
    """One level of an `EffectDesign`, apart from any table."""

    depth: int
    covariates: Sequence[Feature]
    degree: int = 0  # Of the polynomial in time.
    is_by_time: bool = False  # Its clusters are those of `depth`, crossed with the times.


@dataclass(frozen=True, repr=False, eq=False)
class _EffectTerms:
    wave_names: Sequence[str]
    cell_names: Sequence[str]
    levels: Sequence[_LevelTerms]
    time_name: str | None

    def build_design(
        self, table: Table, groups: GroupIndex, partitions: Sequence[Partition]
    ) -> EffectDesign:
        times = (
            np.zeros(len(table)) if self.time_name is None else table.get_numbers(self.time_name)
        )
        levels = []
        for terms in self.levels:
            clusters = partitions[terms.depth]
            clusters = Partition.from_keys(clusters.codes, times) if terms.is_by_time else clusters
            spells = Partition.from_keys(clusters.codes, groups.group_ids)
            levels.append(EffectLevel(clusters, spells, terms.covariates, times, terms.degree))
        waves, cells = (
            Partition.from_keys(hash_values(table, names))
            for names in (self.wave_names, self.cell_names)
        )
        return EffectDesign(table, waves, cells, levels)


@dataclass(frozen=True, repr=False, eq=False)
class MixedModel:
    """Some columns of a table, given its other columns and the effects of its rows' clusters."""

    terms: _EffectTerms
    effect_model: EffectModel
    record_model: RecordModel
    variance_targets: Sequence[VarianceTarget]

    def sample(
        self,
        given: Table,
        groups: GroupIndex,
        partitions: Sequence[Partition],
        seed: Seed,
        clamped: dict[str, int],
    ) -> tuple[Table, Ints]:
        plan = self.record_model.first_model.plan
        is_matched = plan.is_calibrated and not plan.posterior
        design = self.terms.build_design(given, groups, partitions)
        effects = self.effect_model.sample(
            design, seed.create_rng("effects"), is_matched=is_matched
        )
        table, rows = self.record_model.sample(
            concat_columns([given, effects]), groups, seed, clamped
        )
        if is_matched and self.variance_targets:
            if len(rows) < len(given):
                groups = GroupIndex(np.bincount(groups.group_ids[rows]))
                partitions = [Partition.from_keys(each.codes[rows]) for each in partitions]
                design = self.terms.build_design(table, groups, partitions)
            for target in self.variance_targets:
                table = target.apply(table, groups, design)
        return table, rows


def fit_mixed_model(
    given: Table,
    targets: Table,
    groups: GroupIndex,
    partitions: Sequence[Partition],
    levels: Sequence[ClusterLevel],
    settings: SequenceSettings | None,
    fitter: ConditionalModelFitter,
) -> MixedModel:
    """Fit the columns of `targets`, whose rows lie in `partitions`: the first ones of `levels`."""
    time_name = settings.time_column if settings else None
    table = concat_columns([given, targets])
    terms = _choose_effect_terms(given, partitions, levels, time_name)
    candidates = list_features(table, targets.names)
    design = terms.build_design(table, groups, partitions)
    effect_model, effects = fit_effect_model(design, candidates, fitter.seed.create_rng("effects"))
    uncalibrated = [*effects.names, *(level.size_class_column for level in levels)]
    fitter = replace(
        fitter,
        equations=_list_equations(table, candidates, effects.names, levels, time_name),
        uncalibrated_names={*uncalibrated, *(f"previous.{name}" for name in uncalibrated)},
    )
    record_model = fit_record_model(
        concat_columns([table, effects]),
        groups,
        targets.names,
        time_name,
        settings.constraints if settings else (),
        fitter,
        settings,
    )
    free_names = _list_unconstrained_columns(targets, record_model, fitter)
    names = [e.column for e in effect_model.features if e.bounds and e.column in free_names]
    return MixedModel(
        terms,
        effect_model,
        record_model,
        fit_variance_targets(design, groups, names, fitter.relations),
    )


def _list_unconstrained_columns(
    table: Table, record_model: RecordModel, fitter: ConditionalModelFitter
) -> set[str]:
    """Return the columns that no rule, formula, equation or mapping involves."""
    models = [record_model.first_model]
    models += [record_model.sequence_model.later_model] if record_model.sequence_model else []
    constrained = {
        n for rule in list_constraints(fitter.study) for n in parse_expression(rule).columns
    }
    constrained.update(n for each in list_equations(fitter.relations) for n in each.columns)
    for sampler in (sampler for model in models for sampler in model.samplers):
        pairs = [each for each in sampler.constraints if isinstance(each, ObservedPairConstraint)]
        constrained.update(name for each in pairs for name in each.columns)
        if sampler.step.method in (DERIVED, MAPPED, NESTED):
            constrained.update((sampler.step.column, *sampler.step.predictors))
    return set(table.names) - constrained - {name.partition(".")[2] for name in constrained}


def _choose_effect_terms(
    given: Table,
    partitions: Sequence[Partition],
    levels: Sequence[ClusterLevel],
    time_name: str | None,
) -> _EffectTerms:
    """A cluster that spans several times has a trend, and the innermost an effect for each time."""
    cell_names = [name for level in levels for name in level.keys]
    time_count = 1 if time_name is None else given.frame[time_name].nunique()
    time_names = _list_wave_columns(given, time_name)
    cell_count = len(np.unique(hash_values(given, [*cell_names, *time_names])))
    cell_names = [
        *time_names,
        *(cell_names if cell_count * MIN_ROWS_PER_CELL <= len(given) else ()),
    ]
    terms, covariates = list[_LevelTerms](), list[Feature]()
    for depth, (level, clusters) in enumerate(zip(levels, partitions, strict=False)):
        names = [*level.keys, level.size_class_column, *level.attributes]
        limit = min(len(clusters.sizes) // MIN_CLUSTERS_PER_COVARIATE, MAX_COVARIATES)
        covariates = [*covariates, *list_features(given, names)[:limit]]
        outer_keys = {name for outer in levels[: depth + 1] for name in outer.keys}
        degree = 0 if time_name in outer_keys else min(time_count - 1, MAX_DEGREE)
        terms.append(_LevelTerms(depth, covariates, degree))
    trend_count = sum(each.degree > 0 for each in terms)
    if trend_count and MAX_DEGREE + 1 < time_count <= MAX_WAVES:
        terms.insert(trend_count, replace(terms[trend_count - 1], degree=0, is_by_time=True))
    return _EffectTerms(time_names, cell_names, terms, time_name)


def _list_wave_columns(table: Table, time_name: str | None) -> list[str]:
    return [time_name] if time_name and table.frame[time_name].nunique() <= MAX_WAVES else []


def _list_equations(
    table: Table,
    features: Sequence[Feature],
    effect_names: Collection[str],
    levels: Sequence[ClusterLevel],
    time_name: str | None,
) -> list[CovarianceEquations]:
    """Return the equations of the numbers with their effects, then the indicators', then keys'."""

    def select_effects(*names: str) -> list[Feature]:
        return [Feature(n, n, bounds=(-np.inf, np.inf)) for n in names if n in effect_names]

    waves, equations = _list_wave_columns(table, time_name), []
    features = [each for each in features if f"{EFFECT_PREFIX}.{each.name}" in effect_names]
    numbers = [each for each in features if each.bounds is not None]
    sizes = list_features(table, [n for e in levels if (n := e.size_class_column) in table.names])
    for number in numbers:
        name = number.name
        total = select_effects(f"{EFFECT_PREFIX}.{name}")
        lagged = [replace(each, column=f"previous.{each.column}") for each in (number, *total)]
        predictors = [*total, *lagged, *sizes]
        equations.append(CovarianceEquations(number, predictors, waves, has_variance=True))
    equations += [
        CovarianceEquations(each, select_effects(f"{EFFECT_PREFIX}.{each.name}"), waves)
        for each in features
        if each.bounds is None
    ]
    for level in levels:
        if 1 < len(hashes := np.unique(hash_values(table, level.keys))) <= MAX_KEY_CELLS:
            equations += [CovarianceEquations(n, (), waves, level.keys, hashes) for n in numbers]
    return equations

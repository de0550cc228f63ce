"""Sequential models for a subset of a table's columns, conditional on the others."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Role
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.grouping import concat_columns
from synthwright.core.jit import map_on_threads
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.gold.relations import Relation
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.encoding.tables import decode_columns, encode_column, encode_table
from synthwright.synthesis.methods.base import SynthesisMethod, collect_libraries
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.estimating_equations import (
    UseCaseEquations,
    fit_use_case_equations,
)
from synthwright.synthesis.sequential.fitting import TrainingData, fit_column_samplers
from synthwright.synthesis.sequential.planning import resolve_plan
from synthwright.synthesis.sequential.row_batch import RowBatch
from synthwright.synthesis.sequential.sampling import sample_calibrated_rows, sample_rows

MIN_CALIBRATION_ROWS = 300
MIN_SMALL_CALIBRATION_ROWS = 60  # Enough if the rows cover at least half of the training units.


class ColumnEquations(Protocol):
    """Estimating equations that calibration solves by choosing the values of `column`."""

    @property
    def column(self) -> str: ...
    @property
    def names(self) -> Sequence[str]:
        """The columns that the equations read, where a table has them."""

    def compute_contributions(self, table: Table) -> Floats: ...


@dataclass(frozen=True, repr=False, eq=False)
class ConditionalModel:
    samplers: Sequence[ColumnSampler]
    training: TrainingData
    methods: Sequence[SynthesisMethod]
    plan: Plan
    equations: UseCaseEquations | None = None
    calibration_data: TrainingData | None = None  # By default, `training`.

    def draw_posterior(self, seed: Seed) -> ConditionalModel:
        """Return the model for one implicate: a posterior draw if `plan.posterior` is set."""
        if not self.plan.posterior:
            return self
        with limit_blas_threads(collect_libraries(self.methods)):
            samplers = map_on_threads(
                lambda sampler: sampler.draw_posterior(seed.create_rng(sampler.step.column)),
                self.samplers,
            )
        return replace(self, samplers=samplers)

    @cached_property
    def _min_calibration_rows(self) -> int:
        unit_count = count_units(self.training.units, self.training.row_indices)
        return min(MIN_CALIBRATION_ROWS, max(MIN_SMALL_CALIBRATION_ROWS, unit_count // 2))

    def build_empty_table(self) -> Table:
        """Return a table with the sampled columns and no row."""
        return decode_columns([sampler.target.take(slice(0)) for sampler in self.samplers])

    def sample(
        self, conditioning: Table, target_rows: Ints, seed: Seed, clamped: dict[str, int]
    ) -> Table:
        """Return `conditioning` with the sampled columns, and add the clamp counts to `clamped`.

        `target_rows` are the indices of the training rows to calibrate to.
        """
        if not self.samplers:
            return conditioning
        encoded = {
            n: encode_column(self.training.columns[n].encoder, conditioning) for n in self.plan.keep
        }
        batch = RowBatch(len(conditioning), encoded, conditioning, np.arange(len(conditioning)))
        with limit_blas_threads(collect_libraries(self.methods)):
            row_count = min(len(target_rows), len(conditioning))
            if self.plan.is_calibrated and row_count >= self._min_calibration_rows:
                protection = self.plan.protection
                batch = sample_calibrated_rows(
                    self.samplers,
                    batch,
                    self.calibration_data or self.training,
                    target_rows,
                    protection,
                    seed,
                    self.equations,
                )
            else:
                batch = sample_rows(self.samplers, batch, seed)
        for name, is_clamped in batch.clamped.items():
            clamped[name] = clamped.get(name, 0) + int(is_clamped.sum())
        return concat_columns(
            [conditioning, batch.to_table([sampler.step.column for sampler in self.samplers])]
        )


@dataclass(frozen=True, repr=False, eq=False)
class ConditionalModelFitter:
    """The settings that all conditional models of one candidate have in common."""

    study: Study
    plan: Plan
    seed: Seed
    estimators: Mapping[str, Any] | None
    progress: Progress
    relations: Sequence[Relation]  # Found in the whole training table.
    equations: Sequence[ColumnEquations] = ()  # Matched after those of the use cases.
    uncalibrated_names: Collection[str] = ()  # Given columns that calibration does not tabulate.

    def fit(
        self,
        purpose: str,
        table: Table,
        target_names: Collection[str],
        constraints: Sequence[str] = (),
    ) -> ConditionalModel:
        """Fit the columns `target_names` of `table`, conditional on its other columns.

        `purpose` derives the seed. `constraints` are added to those of the study.
        """
        plan = _restrict_plan(self.plan, table.names, target_names)
        study = self.study.model_copy(update={"rules": (*self.study.rules, *constraints)})
        columns = encode_table(table)
        training = TrainingData(columns, np.arange(len(table)), table.units)
        if not target_names:
            return ConditionalModel((), training, (), plan)
        resolved_plan = resolve_plan(table, columns, study, plan, self.estimators, self.relations)
        samplers = fit_column_samplers(
            resolved_plan, training, self.seed.derive_child(purpose), progress=self.progress
        )
        methods = tuple(resolved_plan.methods.values())
        equations = fit_use_case_equations(study, table, target_names)
        equations = _append_equations(equations, self.equations, table, target_names)
        calibrated = {n: each for n, each in columns.items() if n not in self.uncalibrated_names}
        calibration_data = replace(training, columns=calibrated)
        return ConditionalModel(samplers, training, methods, plan, equations, calibration_data)


def _append_equations(
    use_case_equations: UseCaseEquations | None,
    equations: Sequence[ColumnEquations],
    table: Table,
    target_names: Collection[str],
) -> UseCaseEquations | None:
    """Append those of `equations` whose column is in `target_names`."""
    added = [each for each in equations if each.column in target_names]
    if not added:
        return use_case_equations
    base = use_case_equations or UseCaseEquations(table.select([]), (), is_weighted=False)
    names = {*base.training.names, *table.get_names_with_role(Role.WEIGHT)}
    names.update(name for each in added for name in each.names)
    return UseCaseEquations(
        table.select(name for name in table.names if name in names),
        [*base.equations, *((None, each) for each in added)],
        base.is_weighted,
    )


def _restrict_plan(plan: Plan, names: Sequence[str], target_names: Collection[str]) -> Plan:
    """Restrict `plan` to `target_names`, with the other `names` as kept columns."""

    def filter_names(candidates: Sequence[str], allowed_names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in candidates if name in allowed_names)

    columns = {
        name: column_plan.model_copy(
            update={
                "predictors": column_plan.predictors and filter_names(column_plan.predictors, names)
            }
        )
        for name, column_plan in plan.columns.items()
        if name in target_names
    }
    overrides = {
        "keep": tuple(name for name in names if name not in target_names),
        "columns": columns,
        "order": plan.order
        if isinstance(plan.order, str)
        else filter_names(plan.order, target_names),
        "start": filter_names(plan.start, target_names),
        "strata": filter_names(plan.strata, names),
        "ignore_relations": tuple(
            ignored for ignored in plan.ignore_relations if set(ignored) <= set(names)
        ),
        "rows": None,
        "combining_rule": None,
    }
    return plan.model_copy(update=overrides)

"""A whole audit: refits a recipe, applies the limits, and lists the exposed units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from synthwright.audit import shadow
from synthwright.audit.cutoffs import PROBE_REFIT_COUNT, measure_cutoff_share, probe_cutoffs
from synthwright.audit.recipe import MAX_UNITS, Recipe, sample_units
from synthwright.audit.report import AuditReport
from synthwright.audit.splits import audit_splits
from synthwright.core.column import Column, ColumnType
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.core.verdict import EvaluationResult
from synthwright.evaluation.thresholds import apply_threshold
from synthwright.gold.holdout import compute_holdout_fraction
from synthwright.io.writing import write_table
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.schemas.thresholds import ResolvedThreshold

type RecipeFactory = Callable[[Study, Sequence[Plan]], Recipe]

DEFAULT_LIMITS = {"audit_tpr": 0.3, "audit_epsilon": 2.5}
"""They apply to `synthwright audit`, for a metric on which the study sets no limit."""

_RATE_COLUMN = "(true-positive rate)"
_MAX_SPLIT_ROWS, _MIN_SPLIT_UNITS = 50_000, 1000  # For units with many rows.
_SPLIT_COST = 5  # The time of one split with its metrics, in refits of the same rows.


@dataclass(frozen=True)
class RefitCounts:
    shadow: int = shadow.REFIT_COUNT
    probes: int = PROBE_REFIT_COUNT
    splits: int = 24


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    report: AuditReport
    shadow_result: shadow.ShadowResult

    def write_exposed_units(self, table: Table, path: Path) -> None:
        """Write the isolated units' rows of `table` to the confidential `path`, worst first."""
        result = self.shadow_result
        rows = table.take(result.exposed_rows)
        frame = rows.frame.assign(**{_RATE_COLUMN: result.exposed_rates.round(2)})
        columns = (Column(_RATE_COLUMN, ColumnType.NUMBER), *rows.columns)
        write_table(Table(columns, frame[[c.name for c in columns]], rows.missing), path)


def list_audit_limits(study: Study) -> list[ResolvedThreshold]:
    """The limits that `study` sets on metrics of shadow models."""
    return [each for each in study.thresholds.resolve_limits() if METRICS[each.metric].is_audited]


def audit_plan(
    table: Table,
    create_recipe: RecipeFactory,
    study: Study,
    plan: Plan,
    seed: Seed,
    *,
    refit_count: int = shadow.REFIT_COUNT,
    progress: Progress = ignore_progress,
) -> Audit:
    """Attack shadow models of `plan`, and apply the limits that `study` sets on their metrics."""
    sample = shadow.draw_shadow_sample(table, seed)
    recipe = create_recipe(study, [_scale_plan(plan, sample.units.table, table)])
    result = shadow.attack_with_shadow_models(
        sample, recipe, study, seed, refit_count=refit_count, progress=progress
    )
    return _apply_limits(result, list_audit_limits(study), sample, table)


def audit_study(
    table: Table,
    create_recipe: RecipeFactory,
    study: Study,
    seed: Seed,
    *,
    counts: RefitCounts = RefitCounts(),
    progress: Progress = ignore_progress,
) -> Audit:
    """Audit `study.synthesis` with shadow models, probes of the cut-offs and random splits.

    `progress` gets one total for all three stages, in proportion to their expected time.
    """
    sample, unit_count = shadow.draw_shadow_sample(table, seed), count_table_units(table)
    max_units = np.clip(_MAX_SPLIT_ROWS * unit_count // len(table), _MIN_SPLIT_UNITS, MAX_UNITS)
    split_table = sample_units(table, seed, int(max_units))
    sample_table = sample.units.table
    split_cost = round(counts.splits * _SPLIT_COST * len(split_table) / len(sample_table))
    ends = np.cumsum([0, counts.shadow, counts.probes, split_cost]).tolist()

    def create_stage_progress(stage: int, activity: str) -> Progress:
        start, end = ends[stage : stage + 2]
        return lambda _, done, total: progress(
            activity, start + (end - start) * done // total, ends[-1]
        )

    recipe = create_recipe(study, [_scale_plan(study.synthesis, sample_table, table)])
    result = shadow.attack_with_shadow_models(
        sample, recipe, study, seed, refit_count=counts.shadow,
        progress=create_stage_progress(0, "Fitting shadow models"),
    )  # fmt: skip
    probes = probe_cutoffs(
        sample_table, recipe, study, seed.derive_child("probes"), refit_count=counts.probes,
        holdout_fraction=compute_holdout_fraction(unit_count, study),
        progress=create_stage_progress(1, "Probing the cut-offs"),
    )  # fmt: skip
    limits = list_audit_limits(study)
    splits = audit_splits(
        split_table, create_recipe(study, [_scale_plan(study.synthesis, split_table, table)]),
        study, seed, split_counts=(counts.splits,),
        check_names={e.name for e in study.thresholds.resolve_limits() if e not in limits},
        progress=create_stage_progress(2, "Refitting on random splits"),
    )  # fmt: skip
    limits += [
        ResolvedThreshold(name=name, metric=name, limit=limit, source="The audit's default.")
        for name, limit in DEFAULT_LIMITS.items()
        if all(each.metric != name for each in limits)
    ]
    audit = _apply_limits(result, limits, sample, table)
    verdict = replace(splits, checks=audit.report.verdict.checks + splits.checks, measurements=())
    report = replace(
        audit.report, verdict=verdict, probes=probes, cutoff_share=measure_cutoff_share(table)
    )
    return replace(audit, report=report)


def merge_audit_checks(verdict: EvaluationResult, audit: EvaluationResult) -> EvaluationResult:
    """Replace the unmeasured checks of `verdict` by those of the same name in `audit`."""
    checks = {check.name: check for check in audit.checks}
    measurements = (m for m in verdict.measurements if not METRICS[m.metric].is_audited)
    return replace(
        verdict,
        checks=tuple(checks.get(check.name, check) for check in verdict.checks),
        measurements=(*measurements, *audit.measurements),
    )


def _scale_plan(plan: Plan, sample: Table, table: Table) -> Plan:
    """Reduce `plan.rows` in the proportion of `sample` to `table`."""
    if plan.rows is None:
        return plan
    return plan.model_copy(update={"rows": max(plan.rows * len(sample) // len(table), 1)})


def _apply_limits(
    result: shadow.ShadowResult,
    limits: Sequence[ResolvedThreshold],
    sample: shadow.ShadowSample,
    table: Table,
) -> Audit:
    measurements = result.build_measurements()
    checks = [apply_threshold(each, [measurements[each.metric]], len(table)) for each in limits]
    verdict = EvaluationResult(tuple(checks), tuple(measurements.values()))
    return Audit(AuditReport(verdict, result.attacks, len(sample.source_rows) < len(table)), result)

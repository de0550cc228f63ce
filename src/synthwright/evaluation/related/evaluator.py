"""One verdict on related tables: each table, the links between them, and whole persons."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from synthwright.core.candidate import Candidate, PartialImplicate
from synthwright.core.dataset import Dataset, qualify_name
from synthwright.core.gold import GoldStandard
from synthwright.core.progress import Progress
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.core.verdict import (
    CheckResult,
    Detail,
    EvaluationResult,
    Measurement,
    MetricCategory,
    Outcome,
)
from synthwright.evaluation import thresholds
from synthwright.evaluation.context import MIN_ROWS, MetricUndefinedError, Score
from synthwright.evaluation.earlier_releases import JOINT_NOTE_PREFIX
from synthwright.evaluation.evaluator import (
    NOT_APPLICABLE_NOTE,
    evaluate_table,
    select_worst_measurements,
)
from synthwright.evaluation.measurement import to_measurement
from synthwright.evaluation.registry import METRIC_FUNCTIONS
from synthwright.evaluation.related.context import DatasetContext, View
from synthwright.evaluation.related.public_keys import mark_public_keys
from synthwright.evaluation.related.use_cases import build_use_case_view, group_use_cases
from synthwright.evaluation.related.views import join_ancestors
from synthwright.evaluation.thresholds import MetricRequest
from synthwright.schemas.metrics import METRICS, MetricFamily
from synthwright.schemas.study import Study

_TABLE_METRICS = frozenset(
    name
    for name, metric in METRICS.items()
    if not (metric.is_relational or metric.is_per_use_case or metric.is_per_unit)
)
_RISK_METRICS = frozenset(n for n in _TABLE_METRICS if METRICS[n].concern is MetricCategory.RISK)
_ATTRIBUTE_METRICS = frozenset(
    n for n in _RISK_METRICS if METRICS[n].family is MetricFamily.ATTRIBUTE_INFERENCE
)
# These examine single values or columns, which a person's profile only repeats.
_VALUE_METRICS = frozenset({"identifying_values", "copied_values", "copied_columns"})
_PERSON_METRICS = _RISK_METRICS - _VALUE_METRICS - {"copied_clusters"}
# Significance tests, which are valid at any size and without a holdout.
_COPY_TEST_METRIC = "copied_histories"
_TEST_METRICS = frozenset(
    {"identifying_values", "copied_records", "copied_clusters", _COPY_TEST_METRIC}
)
_FEW_UNITS_NOTE = (
    " Too few units have rows in this table to bound it, so the tests for copies and the checks "
    "across tables decide."
)
PERSON_LABEL = "all tables"


def evaluate_dataset(
    context: DatasetContext,
    earlier: Sequence[Dataset | Table],
    exposed_rows: Path | None,
    progress: Progress,
    *,
    everything: bool,
    risk: bool,
    metrics: Collection[str] = METRICS,
) -> EvaluationResult:
    """The verdict of `run_evaluation` for related tables. A check's name starts with its table.

    Of the metrics that use cases do not request, only `metrics` are measured.
    """
    evaluator = _DatasetEvaluator(
        context, earlier, progress, metrics, everything=everything, risk=risk
    )
    results = [r for name in context.schema.private_names for r in evaluator.evaluate_rows(name)]
    results.append(evaluator.evaluate_links())
    results += evaluator.evaluate_use_cases()
    person_result = evaluator.evaluate_persons(exposed_rows)
    results.append(person_result)
    checks = [check for result in results for check in result.checks]
    return EvaluationResult(
        (*checks, *_list_unmeasured_checks(context, checks, risk)),
        tuple(m for result in results for m in result.measurements),
        tuple(dict.fromkeys(notice for result in results for notice in result.notices)),
        Detail(
            tuple(term for result in results for term in result.detail.coefficients),
            person_result.detail.curves,
        ),
    )


class _DatasetEvaluator:
    def __init__(
        self,
        context: DatasetContext,
        earlier: Sequence[Dataset | Table],
        progress: Progress,
        metrics: Collection[str],
        *,
        everything: bool,
        risk: bool,
    ) -> None:
        concerns = {MetricCategory.RISK: risk, MetricCategory.UTILITY: not context.is_sealed}
        self._metrics = {name for name in metrics if concerns[METRICS[name].concern]}
        self._context, self._earlier, self._everything = context, earlier, everything
        self._evaluate_table = partial(
            evaluate_table,
            seed=context.seed,
            sealed=context.is_sealed,
            everything=everything,
            risk=risk,
            progress=progress,
        )

    def _evaluate_view(
        self,
        inputs: tuple[GoldStandard, Candidate, Study],
        metrics: Collection[str],
        **options: Any,
    ) -> EvaluationResult:
        """Evaluate those of `metrics` that apply to the view `inputs`."""
        gold, candidate, study = inputs
        names = set(gold.training.names) & set(candidate.implicates[0].names)
        is_partial = candidate.provenance.is_partial
        metrics = self._metrics.intersection(metrics)
        metrics = {m for m in metrics if thresholds.is_applicable(m, gold.training, is_partial)}
        if self._context.candidate.provenance.is_partial and not is_partial:
            # There is no holdout, and this table keeps nothing.
            metrics = {m for m in metrics if METRICS[m].synthesis == "any" or m in _TEST_METRICS}
            metrics -= {"copied_values"}
        if not metrics or not names - set(study.cluster_columns):
            return EvaluationResult(())
        return self._evaluate_table(gold, candidate, study, metrics=metrics, **options)

    def _list_earlier_tables(self, name: str) -> Iterator[Table]:
        """The released versions of table `name`. If one has no such table, any that it has."""
        for release in self._earlier:
            if isinstance(release, Table):
                yield release
            elif name in release.tables:
                yield release.tables[name]
            else:
                renamed = set(release.schema.private_names) - set(self._context.schema.names)
                yield from (release.tables[n] for n in sorted(renamed) if release.tables[n].names)

    def _apply_to_earlier(self, name: str, view: View) -> list[Table]:
        """`view` of each earlier release that has the table `name`, partial if that release is."""
        tables = []
        for release in self._earlier:
            if isinstance(release, Dataset) and name in release.tables:
                table = view(release)
                for part in release.tables.values():
                    if isinstance(part, PartialImplicate):
                        table = PartialImplicate.from_table(table, part.provenance)
                tables.append(table)
        return tables

    def evaluate_rows(self, name: str) -> Iterator[EvaluationResult]:
        """The one-table checks of table `name`. Attribute attacks also know the row's ancestors."""
        context, own_names = self._context, self._context.gold.training.tables[name].names
        gold, candidate, study = context.apply_view(name, lambda dataset: dataset.tables[name])
        gold = replace(gold, training=mark_public_keys(context, name, gold.training))
        training = gold.training
        has_parents = bool(own_names and context.schema[name].foreign_keys)
        metrics = _TABLE_METRICS - (_ATTRIBUTE_METRICS if has_parents else set())
        if context.schema[name].time and has_parents:
            metrics |= {"lag_correlation"}
        earlier = list(self._list_earlier_tables(name))
        inputs = (gold, candidate, study)
        results = [self._evaluate_view(inputs, metrics, earlier=earlier)]
        if has_parents:
            view = partial(join_ancestors, name=name)
            gold, candidate, study = context.apply_view(name, view)
            if candidate.provenance.is_partial:
                kept = [n for n in context.candidate.provenance.kept if n in gold.training.names]
                candidate = _replace_kept(candidate, (*candidate.provenance.kept, *kept))
            earlier = self._apply_to_earlier(name, view)
            results.append(
                self._evaluate_view((gold, candidate, study), _ATTRIBUTE_METRICS, earlier=earlier)
            )
        is_subset = name != context.schema.unit_table and (
            name not in context.schema.partitioned_names
            or count_table_units(training) < len(context.gold.training)
        )
        if is_subset:
            results = self._defer_unbounded_checks(results, inputs)
        for result in results:
            yield _label_result(result, name, {n: qualify_name(name, n) for n in own_names})

    def _defer_unbounded_checks(
        self, results: Sequence[EvaluationResult], inputs: tuple[GoldStandard, Candidate, Study]
    ) -> list[EvaluationResult]:
        """Make the preset's checks that too few units can bound advisory.

        In place of such a risk check, the table `inputs` must pass `_COPY_TEST_METRIC`.
        """
        gold, _, study = inputs
        unbounded = {
            check.name: check.measurement.concern
            for result in results
            for check in result.checks
            if check.name not in study.thresholds.checks
            and _is_unbounded(check, len(gold.training))
        }

        def defer_check(check: CheckResult) -> CheckResult:
            if check.name not in unbounded:
                return check
            return replace(check, blocking=False, explanation=check.explanation + _FEW_UNITS_NOTE)

        deferred = [replace(r, checks=tuple(map(defer_check, r.checks))) for r in results]
        if MetricCategory.RISK in unbounded.values():
            deferred.append(self._evaluate_view(inputs, {_COPY_TEST_METRIC}))
        return deferred

    def evaluate_persons(self, exposed_rows: Path | None) -> EvaluationResult:
        """The risk checks on one row for each person, made of their rows in all tables."""
        context, name = self._context, self._context.schema.unit_table
        kept_names = {*context.candidate.provenance.kept, *context.candidate.source_rows_by_table}

        def build_profiles(dataset: Dataset) -> Table:
            return context.summarizer.build_profiles(dataset, kept_names)[0]

        gold, candidate, study = context.apply_view(name, build_profiles)
        sources = context.summarizer.build_profiles(context.gold.training.take(np.arange(0)))[1]
        if context.candidate.provenance.is_partial:
            candidate = _replace_kept(candidate, [n for n in sources if sources[n] in kept_names])
        # A check of chosen columns has its one result in their table.
        checks = {n: c for n, c in study.thresholds.checks.items() if not c.columns}
        limits = study.thresholds.model_copy(update={"checks": checks})
        result = self._evaluate_view(
            (gold, candidate, study.model_copy(update={"thresholds": limits})),
            _PERSON_METRICS,
            earlier=self._apply_to_earlier(name, build_profiles),
            exposed_rows=exposed_rows,
        )
        return _label_result(result, PERSON_LABEL, sources)

    def evaluate_use_cases(self) -> Iterator[EvaluationResult]:
        context = self._context
        metrics = [name for name, metric in METRICS.items() if metric.is_per_use_case]
        for name, use_cases in {} if context.is_sealed else group_use_cases(context.study).items():
            view = partial(build_use_case_view, name, use_cases)
            gold, candidate, study = context.apply_view(name, view)
            study = study.model_copy(update={"use_cases": use_cases})
            result = self._evaluate_table(gold, candidate, study, metrics=metrics)
            own_names = context.gold.training.tables[name].names
            yield _label_result(result, None, {n: qualify_name(name, n) for n in own_names})

    def evaluate_links(self) -> EvaluationResult:
        """The metrics that take the whole dataset."""
        context, limits = self._context, self._context.study.thresholds.resolve_limits()
        selected_names = METRICS if self._everything else {limit.metric for limit in limits}
        results = {
            name: self._measure_dataset(MetricRequest(name))
            for name, metric in METRICS.items()
            if metric.is_relational
            and name in selected_names
            and name in self._metrics
            and not (metric.synthesis == "full" and context.candidate.provenance.is_partial)
        }
        return EvaluationResult(
            tuple(
                thresholds.apply_threshold(limit, results[limit.metric], len(context.gold.combined))
                for limit in limits
                if results.get(limit.metric)
            ),
            tuple(
                measurement
                for name, measurements in results.items()
                for measurement in select_worst_measurements(MetricRequest(name), measurements)
            ),
        )

    def _measure_dataset(self, request: MetricRequest) -> list[Measurement]:
        try:
            scores = METRIC_FUNCTIONS[request.metric](self._context, request.scope)  # type: ignore[arg-type]
        except MetricUndefinedError as error:
            scores = [Score(None, note=str(error))]
        return [to_measurement(request, score) for score in scores]


def _replace_kept(candidate: Candidate, kept_names: Sequence[str]) -> Candidate:
    return replace(candidate, provenance=replace(candidate.provenance, kept=tuple(kept_names)))


def _is_unbounded(check: CheckResult, row_count: int) -> bool:
    """Whether `check` misses only for want of units, or of a holdout.

    A table, here of `row_count` real rows, may have rows for few people, and a shared table has no
    holdout. A risk check whose lower bound exceeds the limit is bounded.
    """
    measurement = check.measurement
    is_undefined = measurement.value is None
    if check.outcome is Outcome.PASS or (
        is_undefined and (measurement.note or "").startswith(JOINT_NOTE_PREFIX)
    ):
        return False
    if measurement.concern is MetricCategory.RISK:
        return thresholds.is_dominated_by_noise(check)
    # With enough real rows, it is the synthetic ones that are missing.
    return check.outcome is Outcome.INCONCLUSIVE and not (
        is_undefined and row_count >= 2 * MIN_ROWS
    )


def _label_result(
    result: EvaluationResult, label: str | None, column_names: Mapping[str, str]
) -> EvaluationResult:
    """Prefix the checks of `result` with `label`, and rename its columns by `column_names`."""

    def rename_columns(measurement: Measurement) -> Measurement:
        names = tuple(column_names.get(name, name) for name in measurement.columns)
        return replace(measurement, columns=names)

    prefix = "" if label is None else f"{label}: "
    checks = tuple(
        replace(
            check,
            name=prefix + check.name,
            title=prefix + check.title,
            measurement=rename_columns(check.measurement),
        )
        for check in result.checks
    )
    return replace(
        result, checks=checks, measurements=tuple(map(rename_columns, result.measurements))
    )


def _list_unmeasured_checks(
    context: DatasetContext, checks: Sequence[CheckResult], risk: bool
) -> Iterator[CheckResult]:
    """An inconclusive result for each check that the study names, and that no table has."""
    measured_names = {check.name.partition(": ")[2] for check in checks} | {c.name for c in checks}
    for limit in context.study.thresholds.resolve_limits():
        request = MetricRequest(limit.metric)
        if (
            limit.name in context.study.thresholds.checks.keys() - measured_names
            and not METRICS[limit.metric].is_per_use_case
            and (risk if request.is_risk else not context.is_sealed)
        ):
            measurement = to_measurement(request, Score(None, note=NOT_APPLICABLE_NOTE))
            yield thresholds.apply_threshold(limit, [measurement], len(context.gold.training))

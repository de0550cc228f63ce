"""Step 3: measures a candidate and applies the study's thresholds."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from synthwright.core.arrays import Mask
from synthwright.core.candidate import Candidate
from synthwright.core.dataset import Dataset
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.gold import GoldStandard
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.verdict import Detail, EvaluationResult, Measurement
from synthwright.evaluation import thresholds
from synthwright.evaluation.block_sample import sample_block, select_earlier_blocks
from synthwright.evaluation.context import MetricContext, MetricUndefinedError, ReferenceData, Score
from synthwright.evaluation.earlier_releases import measure_joint_risk
from synthwright.evaluation.measurement import (
    MeasurementsByRequest,
    measure_requests,
    to_measurement,
)
from synthwright.evaluation.related.context import DatasetContext
from synthwright.evaluation.risk.distance_ratio import has_near_duplicates
from synthwright.evaluation.risk.membership_inference import ATTACKS, compute_attack_curves
from synthwright.evaluation.risk.record_risk import write_highest_risk_rows
from synthwright.evaluation.thresholds import (
    MetricRequest,
    build_report_requests,
    build_threshold_requests,
)
from synthwright.evaluation.utility.coefficients import compute_coefficient_details
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.study import Study
lazy from synthwright.evaluation.related.evaluator import (
    evaluate_dataset,  # It imports this module.
)

_MAX_STORED_MEASUREMENTS = 20  # Per request. The worst measurements are stored.
_MAX_PLOTTED_MEASUREMENTS = {"one_way": 2000, "two_way": 400, "association": 400}
NOT_APPLICABLE_NOTE = "It does not apply to these columns, or to this kind of synthesis."
_NEAR_DUPLICATE_WARNING = (
    "Many held-out rows have a near twin among the other rows, as when a household or person is "
    "recorded more than once. A copy of one then looks like chance, so risk is understated. "
    "Declare the column that identifies the unit, so that twins stay on one side of the split."
)
_BLOCK_NOTICE = (
    "The table is large, so it was synthesized in blocks. Exact copies, rare values, rules and use "
    "cases were checked in every row. The other measurements are those of one random block."
)


@limit_blas_threads()
def run_evaluation[Data: (Table, Dataset)](
    gold: GoldStandard[Data],
    candidate: Candidate[Data],
    study: Study,
    seed: Seed,
    *,
    sealed: bool = False,
    earlier: Sequence[Table | Dataset] = (),
    everything: bool = False,
    risk: bool = True,
    exposed_rows: Path | None = None,
    progress: Progress = ignore_progress,
) -> EvaluationResult:
    """Measure `candidate` against `gold` and apply the thresholds of `study`.

    `earlier` contains the tables already released. `everything` adds the metrics that have no
    threshold. With `sealed`, only risk is evaluated, against the full holdout. Without `risk`,
    only utility is. The real rows at highest risk are written to `exposed_rows`.
    """
    if isinstance(gold.training, Dataset):
        context = DatasetContext(gold, candidate, study, seed, sealed=sealed)
        return evaluate_dataset(
            context, earlier, exposed_rows, progress, everything=everything, risk=risk
        )
    earlier_tables = [
        table
        for release in earlier
        for table in ([release] if isinstance(release, Table) else _list_private_tables(release))
    ]
    return evaluate_table(
        gold, candidate, study, seed, sealed=sealed, earlier=earlier_tables, everything=everything,
        risk=risk, exposed_rows=exposed_rows, progress=progress,
    )  # fmt: skip


def _list_private_tables(dataset: Dataset) -> list[Table]:
    tables = (dataset.tables[name] for name in dataset.schema.private_names)
    return [table for table in tables if table.names]


def evaluate_table(
    gold: GoldStandard,
    candidate: Candidate,
    study: Study,
    seed: Seed,
    *,
    sealed: bool,
    earlier: Sequence[Table] = (),
    everything: bool,
    risk: bool,
    exposed_rows: Path | None = None,
    progress: Progress,
    metrics: Collection[str] | None = None,
) -> EvaluationResult:
    """`run_evaluation` for one table, or on `metrics` alone for one view of related tables.

    In a view, a check that the study names may be inapplicable.
    """
    progress("Coding the rows", 0, 1)
    released_names = [name for name in gold.training.names if name in candidate.implicates[0].names]
    is_protected = _build_protected_mask(candidate, len(gold.training))
    is_large = candidate.source_blocks is not None
    sample_gold, sample = (
        sample_block(gold, candidate, seed.derive_child(sealed)) if is_large else (gold, candidate)
    )
    reference = ReferenceData(
        sample_gold, released_names, study, seed, sealed=sealed, is_protected=is_protected
    )
    context = full_context = MetricContext(reference, sample)
    table, is_partial = reference.real.table, candidate.provenance.is_partial
    threshold_requests = build_threshold_requests(study, table, is_partial)
    requests = [
        *(r for _, r in threshold_requests),
        *build_report_requests(study, table, is_partial, everything=everything),
    ]
    requests = [request for request in requests if (risk if request.is_risk else not sealed)]
    requests = [request for request in requests if metrics is None or request.metric in metrics]
    if is_large:
        full_reference = ReferenceData(
            gold, released_names, study, seed, sealed=sealed, is_large=True
        )
        full_context = MetricContext(full_reference, candidate)
    results: MeasurementsByRequest = {request: [] for request in requests}
    for each, group in _divide_requests(requests, context, full_context).items():
        results |= measure_requests(each, group, progress)
    for threshold, request in threshold_requests:
        is_named = metrics is None and threshold.name in study.thresholds.checks
        is_required = is_named or request.scope.use_case is not None
        if is_required and results.get(request) == []:
            results[request] = [to_measurement(request, Score(None, note=NOT_APPLICABLE_NOTE))]
    risk_requests = [
        r
        for r, measurements in results.items()
        if measurements and r.is_risk and METRICS[r.metric].is_joint
    ]
    joint_results, warnings = _measure_joint_risk(
        context, full_context, earlier, risk_requests, progress
    )
    for request, measurements in joint_results.items():
        results[request] += measurements
    if is_large:
        warnings.append(_BLOCK_NOTICE)
    if metrics is None and len(gold.holdout) and has_near_duplicates(reference):
        warnings.append(_NEAR_DUPLICATE_WARNING)
    if exposed_rows is not None:
        write_highest_risk_rows(full_context, exposed_rows)
    row_count = len(gold.training) + len(gold.holdout) + len(gold.sealed)
    return EvaluationResult(
        tuple(
            thresholds.apply_threshold(threshold, results[r], row_count)
            for threshold, r in threshold_requests
            if results.get(r)
        ),
        tuple(
            m
            for request, measurements in results.items()
            for m in select_worst_measurements(request, measurements)
        ),
        tuple(warnings),
        _build_plot_detail(context, full_context, results),
    )


def _divide_requests(
    requests: Sequence[MetricRequest], context: MetricContext, full_context: MetricContext
) -> dict[MetricContext, list[MetricRequest]]:
    """Exhaustive metrics and use cases go to `full_context`. For a small table, it is `context`."""
    groups: dict[MetricContext, list[MetricRequest]] = {context: [], full_context: []}
    for request in requests:
        needs_all_rows = METRICS[request.metric].is_exhaustive or request.scope.use_case
        groups[full_context if needs_all_rows else context].append(request)
    return groups


def _measure_joint_risk(
    context: MetricContext,
    full_context: MetricContext,
    earlier: Sequence[Table],
    requests: Sequence[MetricRequest],
    progress: Progress,
) -> tuple[MeasurementsByRequest, list[str]]:
    """A block is attacked only if its counterpart in each of `earlier` is known; else all rows."""
    training = context.reference.gold.training
    if context is full_context or (blocks := select_earlier_blocks(earlier, training)) is None:
        return measure_joint_risk(full_context, earlier, requests, progress)
    groups = _divide_requests(requests, context, full_context)
    results, _ = measure_joint_risk(context, blocks, groups[context], progress)
    others, warnings = measure_joint_risk(full_context, earlier, groups[full_context], progress)
    return results | others, warnings


def _build_protected_mask(candidate: Candidate, row_count: int) -> Mask | None:
    if candidate.source_rows is None or candidate.replaced is None:
        return None
    return np.isin(np.arange(row_count), candidate.source_rows[candidate.replaced])


def select_worst_measurements(
    request: MetricRequest, measurements: list[Measurement]
) -> list[Measurement]:
    """The `measurements` of `request` that a verdict stores."""
    is_plotted = request == MetricRequest(request.metric)
    max_count = (
        _MAX_PLOTTED_MEASUREMENTS.get(request.metric, _MAX_STORED_MEASUREMENTS)
        if is_plotted
        else _MAX_STORED_MEASUREMENTS
    )
    return sorted(measurements, key=thresholds.compute_severity_key)[:max_count]


def _build_plot_detail(
    context: MetricContext,
    full_context: MetricContext,
    results: Mapping[MetricRequest, list[Measurement]],
) -> Detail:
    estimates = []
    for request, measurements in results.items():
        if (
            request.metric == "interval_overlap"
            and measurements
            and measurements[0].value is not None
        ):
            estimates += compute_coefficient_details(full_context, request.scope)
    if any(request.metric in ATTACKS for request in results):
        with suppress(MetricUndefinedError):
            return Detail(tuple(estimates), compute_attack_curves(context))
    return Detail(tuple(estimates))

"""Builds a study's metric requests, and applies its thresholds to the measurements."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from synthwright.core.column import Role
from synthwright.core.table import Table
from synthwright.core.verdict import CheckResult, Measurement, MetricCategory, Outcome
from synthwright.evaluation.context import Scope
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.study import Study
from synthwright.schemas.thresholds import OUTLIERS, SMALL_GROUPS, ResolvedThreshold
from synthwright.schemas.use_cases import (
    CoxModel,
    CrossTable,
    MixedModel,
    Regression,
    Statistic,
    SurvivalCurve,
)

_COEFFICIENT_METRICS = (
    "worst_interval_overlap",
    "interval_overlap",
    "coefficient_difference",
    "sign_agreement",
    "significance_agreement",
)
_METRICS_BY_ANALYSIS = {  # An analysis's `limit` applies to the first metric.
    Statistic: ("statistic_error",),
    CrossTable: ("table_error",),
    Regression: _COEFFICIENT_METRICS,
    MixedModel: _COEFFICIENT_METRICS,
    CoxModel: _COEFFICIENT_METRICS,
    SurvivalCurve: ("survival_error",),
}


@dataclass(frozen=True)
class MetricRequest:
    metric: str
    scope: Scope = field(default_factory=Scope)

    @property
    def is_risk(self) -> bool:
        return METRICS[self.metric].concern is MetricCategory.RISK


def is_applicable(metric: str, table: Table, is_partial: bool) -> bool:
    """Whether `metric` is defined for the roles in `table`, and for the kind of synthesis."""
    has_roles = table.get_names_with_role(Role.KEY) and table.get_names_with_role(Role.SENSITIVE)
    matches_synthesis = METRICS[metric].synthesis in ("any", "partial" if is_partial else "full")
    return matches_synthesis and bool(has_roles or not METRICS[metric].needs_roles)


def _build_use_case_requests(
    study: Study,
) -> Iterator[tuple[ResolvedThreshold, list[MetricRequest]]]:
    """Each analysis's threshold and metric requests. The threshold applies to the first request."""
    for use_case in study.use_cases:
        for analysis in use_case.analyses:
            metrics = _METRICS_BY_ANALYSIS[type(analysis)]
            scope = Scope(use_case=use_case, analysis=analysis)
            threshold = ResolvedThreshold(
                name=f"{use_case.name}: {analysis.label}", metric=metrics[0], limit=analysis.limit,
                blocking=use_case.blocking, source="Set by the use case.",
            )  # fmt: skip
            yield threshold, [MetricRequest(metric, scope) for metric in metrics]
            if isinstance(analysis, MixedModel):
                request = MetricRequest("variance_component_error", scope)
                changes = {"name": f"{threshold.name} (variances)", "limit": analysis.tolerance}
                yield threshold.model_copy(update=changes | {"metric": request.metric}), [request]


def build_threshold_requests(
    study: Study, table: Table, is_partial: bool
) -> list[tuple[ResolvedThreshold, MetricRequest]]:
    """Each threshold of `study` with its request.

    A preset's check is omitted where its metric is inapplicable. A check that `study` names is
    never omitted.
    """
    analyses = list(_build_use_case_requests(study))
    pairs = [(analysis_threshold, requests[0]) for analysis_threshold, requests in analyses]
    for threshold in study.thresholds.resolve_limits():
        if METRICS[threshold.metric].is_per_use_case:
            pairs += [
                (
                    threshold.model_copy(
                        update={"name": f"{analysis_threshold.name} ({threshold.name})"}
                    ),
                    request,
                )
                for analysis_threshold, requests in analyses
                for request in requests
                if request.metric == threshold.metric
            ]
        elif threshold.name in study.thresholds.checks or is_applicable(
            threshold.metric, table, is_partial
        ):
            scope = Scope(threshold.columns, threshold.subgroup, threshold.baseline == "training")
            pairs.append((threshold, MetricRequest(threshold.metric, scope)))
    return pairs


def build_report_requests(
    study: Study, table: Table, is_partial: bool, *, everything: bool
) -> list[MetricRequest]:
    """The requests that are reported without a threshold, for the dataset and each subgroup.

    They cover the metrics that have a threshold, or all metrics if `everything` is set.
    """
    selected_names = (
        METRICS
        if everything
        else {threshold.metric for threshold in study.thresholds.resolve_limits()}
    )
    dataset_requests = [
        MetricRequest(name)
        for name, metric in METRICS.items()
        if name in selected_names
        and not metric.is_per_use_case
        and is_applicable(name, table, is_partial)
    ]
    requests = [
        replace(request, scope=Scope(subgroup=name))
        for name in (None, *study.thresholds.subgroups)
        for request in dataset_requests
    ]
    if not is_partial:
        requests += [
            replace(request, scope=Scope(subgroup=name))
            for name in (OUTLIERS, SMALL_GROUPS)
            for request in dataset_requests
            if METRICS[request.metric].covers_builtin_subgroups
        ]
    return requests + [
        request
        for _, analysis_requests in _build_use_case_requests(study)
        for request in analysis_requests
    ]


_SEVERITY = {Outcome.PASS: 0, Outcome.INCONCLUSIVE: 1, Outcome.FAIL: 2}
_MAX_USAGE = 100.0
_ROUNDING_TOLERANCE = 1e-12
_MAX_ROW_FACTOR = 1000
_EXCESS_AT_ZERO_LIMIT = 1.5  # No factor reaches zero, so a moderate one stands in.


def _compute_deviations(measurement: Measurement) -> tuple[float, float, float]:
    """The estimate's deviation from the ideal value, with its lower and upper bounds."""
    metric, value = METRICS[measurement.metric], measurement.value or 0.0
    sign = -1 if metric.at_least else 1
    estimate, *bounds = (
        sign * ((value if number is None else number) - metric.ideal)
        for number in (value, measurement.low, measurement.high)
    )
    if metric.two_sided:
        return abs(estimate), max(0, min(bounds), -max(bounds)), max(map(abs, bounds))
    return estimate, min(bounds), max(bounds)


def _compute_allowed_deviation(measurement: Measurement, limit: float) -> float:
    metric = METRICS[measurement.metric]
    return (metric.ideal - limit if metric.at_least else limit - metric.ideal) + _ROUNDING_TOLERANCE


def _compute_test_statistic(measurement: Measurement) -> float:
    """For risk, the upper bound. For utility, the lower bound, but at least half the deviation."""
    estimate, lower, upper = _compute_deviations(measurement)
    return (
        upper
        if measurement.concern is MetricCategory.RISK
        else max(lower, min(estimate, estimate / 2))
    )


def determine_outcome(measurement: Measurement, limit: float) -> Outcome:
    """Whether `measurement` passes `limit`, fails it, or is inconclusive."""
    if measurement.value is None:
        return Outcome.INCONCLUSIVE
    (estimate, lower, _), allowed = (
        _compute_deviations(measurement),
        _compute_allowed_deviation(measurement, limit),
    )
    if _compute_test_statistic(measurement) <= allowed:
        return Outcome.PASS
    is_conclusive = (estimate if measurement.concern is MetricCategory.RISK else lower) > allowed
    return Outcome.FAIL if is_conclusive else Outcome.INCONCLUSIVE


def compute_severity_key(measurement: Measurement) -> float:
    """A sort key for the measurements of one metric, worst first."""
    return -math.inf if measurement.value is None else -_compute_test_statistic(measurement)


def _compute_usage(measurement: Measurement, limit: float) -> float | None:
    if measurement.value is None:
        return None
    if (
        allowed := _compute_allowed_deviation(measurement, limit)
    ) <= 0:  # `limit` is stricter than the ideal value.
        return 0.0 if _compute_test_statistic(measurement) <= allowed else _MAX_USAGE
    return min(max(_compute_test_statistic(measurement) / allowed, 0.0), _MAX_USAGE)


def is_unattainable(check: CheckResult) -> bool:
    """Whether the limit of `check` is stricter than the score of a perfect file."""
    return not METRICS[check.measurement.metric].is_attainable(check.limit)


def is_too_noisy(check: CheckResult) -> bool:
    """Whether the sample is too small for even an ideal dataset to pass the risk `check`."""
    measurement = check.measurement
    if measurement.concern is not MetricCategory.RISK or check.outcome is not Outcome.INCONCLUSIVE:
        return False
    estimate, _, upper = _compute_deviations(measurement)
    return upper - estimate > _compute_allowed_deviation(measurement, check.limit)


def is_dominated_by_noise(check: CheckResult) -> bool:
    """Whether the risk `check` is undefined, or unproven with a margin of over half its limit."""
    estimate, lower, upper = _compute_deviations(check.measurement)
    allowed = _compute_allowed_deviation(check.measurement, check.limit)
    return check.measurement.value is None or (lower <= allowed < 2 * (upper - estimate))


def compute_risk_excess(check: CheckResult) -> float:
    """The factor, at least 1, by which the estimate of the risk `check` must fall to pass reliably.

    The target leaves room for the confidence margin, and for the noise of the next measurement.
    """
    estimate, _, upper = _compute_deviations(check.measurement)
    allowed = _compute_allowed_deviation(check.measurement, check.limit)
    if allowed <= _ROUNDING_TOLERANCE:
        return _EXCESS_AT_ZERO_LIMIT
    target = max(0.95 * allowed - 2 * (upper - estimate), allowed / 4)
    return max(estimate / target, 1.0)


def apply_threshold(
    threshold: ResolvedThreshold, measurements: Sequence[Measurement], row_count: int
) -> CheckResult:
    """Apply `threshold` to the worst of `measurements`, since all of them must pass.

    `row_count` is the number of real rows, from which the required sample size is estimated.
    """
    worst = min(
        measurements,
        key=lambda m: (-_SEVERITY[determine_outcome(m, threshold.limit)], compute_severity_key(m)),
    )
    metric, check_outcome = METRICS[threshold.metric], determine_outcome(worst, threshold.limit)
    title = metric.title + (
        f" among {threshold.subgroup.replace('_', ' ')}" if threshold.subgroup else ""
    )
    sentences = (
        metric.meaning,
        _format_explanation(worst, threshold.limit, check_outcome, row_count),
        worst.note,
    )
    return CheckResult(
        threshold.name, worst, threshold.limit, check_outcome, " ".join(filter(None, sentences)),
        threshold.blocking, metric.at_least, threshold.name if metric.is_per_use_case else title,
        threshold.source, _compute_usage(worst, threshold.limit),
    )  # fmt: skip


def _format_explanation(
    measurement: Measurement, limit: float, check_outcome: Outcome, row_count: int
) -> str:
    if measurement.value is None:
        return "It could not be measured."
    column_suffix = f" ({', '.join(measurement.columns)})" if measurement.columns else ""
    prefix = f"It is {round(measurement.value, 4):.3g}{column_suffix}"
    estimate, lower, upper = _compute_deviations(measurement)
    if check_outcome is Outcome.FAIL:
        return f"{prefix}, which misses the limit of {limit:g}."
    if check_outcome is Outcome.PASS:
        is_within_noise = estimate > _compute_allowed_deviation(measurement, limit)
        qualifier = "sampling noise of " if is_within_noise else ""
        return f"{prefix}, within {qualifier}the limit of {limit:g}."
    if measurement.concern is MetricCategory.RISK:
        factor = (
            (upper - estimate)
            / max(_compute_allowed_deviation(measurement, limit) - estimate, _ROUNDING_TOLERANCE)
        ) ** 2
    else:
        factor = ((estimate - lower) / _compute_allowed_deviation(measurement, limit)) ** 2
    message = f"{prefix}, but too uncertain to hold to the limit of {limit:g}."
    if factor > _MAX_ROW_FACTOR:
        return f"{message} Not even {_MAX_ROW_FACTOR} times the rows would settle it."
    required_row_count = float(f"{max(factor, 1.1) * row_count:.2g}")
    return (
        f"{message} That would take about {required_row_count:,.0f} real rows, "
        "with the same share held out."
    )

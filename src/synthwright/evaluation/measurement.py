"""Runs the requested metrics, family by family, on threads or on a cluster."""

import math
from collections.abc import Iterable
from functools import partial

from synthwright.core.determinism import limit_blas_threads
from synthwright.core.jit import map_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress
from synthwright.core.verdict import Measurement
from synthwright.evaluation.context import MetricContext, MetricUndefinedError, Score
from synthwright.evaluation.registry import FAMILIES, METRIC_FUNCTIONS
from synthwright.evaluation.thresholds import MetricRequest
from synthwright.schemas.metrics import METRICS

MeasurementsByRequest = dict[MetricRequest, list[Measurement]]


def measure_requests(
    context: MetricContext, requests: Iterable[MetricRequest], progress: Progress
) -> MeasurementsByRequest:
    """The measurements of each distinct request, in the order of `requests`."""
    unique_requests = dict.fromkeys(requests)
    results: MeasurementsByRequest = {}
    if context.reference.is_large:  # Here and in turn, to bound the memory.
        for request in unique_requests:
            progress("Checking every row", len(results), len(unique_requests))
            results |= _measure_family(context, [request])
        return results
    families = [[r for r in unique_requests if r.metric in family] for family in FAMILIES.values()]
    measure_family = partial(_measure_family, context)
    progress("Measuring utility and risk", 0, len(unique_requests))
    for family_results in map_distributed(
        measure_family, filter(None, families), locally=map_on_threads
    ):
        results |= family_results
        progress("Measuring utility and risk", len(results), len(unique_requests))
    return {request: results[request] for request in unique_requests}


@limit_blas_threads()  # Applied again, since this is the entry point on a cluster worker.
def _measure_family(context: MetricContext, requests: list[MetricRequest]) -> MeasurementsByRequest:
    return {
        r: [to_measurement(r, score) for score in _compute_scores(context, r)] for r in requests
    }


def _compute_scores(context: MetricContext, request: MetricRequest) -> list[Score]:
    if missing_names := set(request.scope.columns) - set(context.encoder.names):
        return [Score(None, note=f"The synthetic file lacks {', '.join(sorted(missing_names))}.")]
    is_partial = context.candidate.provenance.is_partial
    if METRICS[request.metric].synthesis == "partial" and not is_partial:
        return []
    if METRICS[request.metric].is_relational:  # These take a `DatasetContext`.
        return []
    try:
        return METRIC_FUNCTIONS[request.metric](context, request.scope)
    except MetricUndefinedError as error:
        return [Score(None, note=str(error))]


def to_measurement(request: MetricRequest, score: Score) -> Measurement:
    """Convert `score` to a measurement of `request`. Non-finite numbers become None."""
    numbers = (score.value, score.low, score.high, score.baseline)
    value, low, high, baseline = (
        None if x is None or not math.isfinite(x) else float(x) for x in numbers
    )
    if (low is None and score.low is not None) or (high is None and score.high is not None):
        value = None  # An estimate with a non-finite bound must not pass a check.
    use_case = request.scope.use_case
    return Measurement(
        request.metric, METRICS[request.metric].concern, value, low, high, baseline,
        score.columns or request.scope.columns, request.scope.subgroup,
        None if use_case is None else use_case.name, score.note,
    )  # fmt: skip

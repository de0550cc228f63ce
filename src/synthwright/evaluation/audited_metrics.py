"""The entry point of the metrics that cannot be measured on a file."""

from synthwright.evaluation.context import MetricContext, MetricUndefinedError, Scope, Score


def require_audit(metric: str, context: MetricContext, scope: Scope) -> list[Score]:
    """Return no score, or raise `MetricUndefinedError` if the study sets a limit on `metric`.

    The check then stays inconclusive unless an audit replaces it.
    """
    if any(limit.metric == metric for limit in context.reference.study.thresholds.resolve_limits()):
        raise MetricUndefinedError(
            "It is measured by refitting a full synthesis, which only `synthwright run` and "
            "`synthwright audit` do."
        )
    return []


def require_accountant(context: MetricContext, scope: Scope) -> list[Score]:
    """Raise `MetricUndefinedError`, since the privacy loss cannot be measured on a file."""
    raise MetricUndefinedError(
        "It is known only to `synthwright run`, for a study with `differential_privacy`."
    )

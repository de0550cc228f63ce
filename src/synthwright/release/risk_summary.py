"""Risk checks grouped by the harm that they guard against, for a reader who is no statistician."""

from collections.abc import Iterable
from dataclasses import dataclass

from synthwright.core.check_table import sort_worst_first
from synthwright.core.verdict import CheckResult, MetricCategory
from synthwright.schemas.metrics import METRICS


@dataclass(frozen=True)
class RiskKind:
    title: str
    meaning: str


_METRIC_NAMES_BY_KIND = {
    RiskKind("Copying", "Is a real person's record, or one very like it, in the files?"): (
        "copied_rows copied_isolated_rows proven_copying copied_records copied_columns near_copies "
        "replicated_uniques copied_units copied_unit_records near_copied_units "
        "copied_histories copied_persons copied_clusters"
    ),
    RiskKind("Revealing who took part", "Could anyone tell that a person was in the real data?"): (
        "membership_distance membership_tables membership_reconstruction membership_tpr "
        "membership_units audit_tpr audit_epsilon"
    ),
    RiskKind(
        "Revealing a private fact", "Could anyone who knows a little about a person work out more?"
    ): "disco dcap tcap attribute_inference attribute_reconstruction",
    RiskKind("Rare values", "Does a rare name, date or number point to a person?"): (
        "identifying_values copied_values"
    ),
    RiskKind("Finding a person's row", "Do the columns kept real lead to a person's row?"): (
        "singled_out expected_match_rate true_match_rate false_match_rate"
    ),
    RiskKind(
        "Privacy loss", "Is the proven bound on what anyone can learn of a person within budget?"
    ): "epsilon",
}
_KINDS_BY_METRIC = {
    name: kind for kind, names in _METRIC_NAMES_BY_KIND.items() for name in names.split()
}


def group_risk_checks(checks: Iterable[CheckResult]) -> dict[RiskKind, list[CheckResult]]:
    """The risk checks among `checks` by kind. Kinds, and the checks of each, come worst first.

    A metric that belongs to no kind is a kind of its own, described by its registry entry.
    """
    groups: dict[RiskKind, list[CheckResult]] = {}
    for check in sorted(sort_worst_first(checks), key=lambda check: not check.blocking):
        if check.measurement.concern is MetricCategory.RISK:
            metric = METRICS[name := check.measurement.metric]
            kind = _KINDS_BY_METRIC.get(name) or RiskKind(metric.title, metric.meaning)
            groups.setdefault(kind, []).append(check)
    return groups

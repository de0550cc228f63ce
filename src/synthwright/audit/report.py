"""The results of an audit. They hold scores only, and identify no unit."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from synthwright.core.verdict import EvaluationResult

FALSE_POSITIVE_RATE = 0.01


class TargetGroup(StrEnum):
    ISOLATED = "isolated"
    CANARIES = "canaries"
    TYPICAL = "typical"
    LABEL_CUTOFF = "label_cutoff"
    NUMBER_CUTOFF = "number_cutoff"
    MARGINS = "margins"
    TAIL = "tail"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    TargetGroup.ISOLATED: "The most isolated real units",
    TargetGroup.CANARIES: "Planted canaries",
    TargetGroup.TYPICAL: "Real units drawn at random",
    TargetGroup.LABEL_CUTOFF: "The fifth holder of a label",
    TargetGroup.NUMBER_CUTOFF: "The fifth holder of a discrete number",
    TargetGroup.MARGINS: "Any unit, from one-way margins",
    TargetGroup.TAIL: "The holder of the most extreme number",
}


@dataclass(frozen=True)
class AttackResult:
    """A membership attack on one group of targets."""

    group: TargetGroup
    target_count: int
    refit_count: int
    tpr: float  # The true-positive rate at `FALSE_POSITIVE_RATE`.
    tpr_low: float
    tpr_high: float
    epsilon: float  # A lower confidence bound, for the group's most exposed target.
    max_epsilon: float  # The bound that a perfect attack would reach with these refits.
    curve: tuple[tuple[float, float], ...]  # False-positive and true-positive rates.


@dataclass(frozen=True)
class AuditReport:
    verdict: EvaluationResult
    attacks: tuple[AttackResult, ...]
    is_sampled: bool
    probes: tuple[AttackResult, ...] = ()  # Of fixed cut-offs. No limit applies to them.
    cutoff_share: float = 0.0  # The fraction of units that hold a discrete value of exactly five.
    rows_sha256: str | None = None  # Of the gold-standard dataset; None in the audit of an attempt.
    created: datetime = field(default_factory=lambda: datetime.now(UTC))

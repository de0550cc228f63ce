"""The output of Step 3: measurements, and their comparison with the thresholds."""

from dataclasses import dataclass, field
from enum import StrEnum


class MetricCategory(StrEnum):
    UTILITY = "utility"
    RISK = "risk"


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"  # Could not be measured, or not precisely enough. Never passes.


@dataclass(frozen=True)
class Measurement:
    """A score, never a confidential statistic, so that it may be shown wherever a run is."""

    metric: str
    concern: MetricCategory
    value: float | None
    low: float | None = None
    high: float | None = None
    baseline: float | None = None  # The same figure for real rows that synthesis never saw.
    columns: tuple[str, ...] = ()
    subgroup: str | None = None
    use_case: str | None = None
    note: str | None = None  # Why there is no value, or which subsample the value rests on.


@dataclass(frozen=True)
class CheckResult:
    name: str  # Unique within a verdict, and the same at each attempt.
    measurement: Measurement
    limit: float
    outcome: Outcome
    explanation: str  # In plain words, for a review board.
    blocking: bool = True
    at_least: bool = False  # The limit is a floor, not a ceiling.
    title: str = ""  # What is checked, in a few words.
    source: str = ""  # Where the limit comes from.
    usage: float | None = None  # The share of the limit used: 0 is ideal, and past 1 misses it.


@dataclass(frozen=True)
class Coefficient:
    """A synthetic estimate in confidential standard errors, from the confidential estimate."""

    use_case: str
    regression: str
    term: str  # May name a category, though never a rare one.
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class AttackCurve:
    metric: str
    points: tuple[tuple[float, float], ...]  # False-positive and true-positive rates.


@dataclass(frozen=True)
class Detail:
    """What the dossier plots. It is for the review board, never for Prefect or the console."""

    coefficients: tuple[Coefficient, ...] = ()
    curves: tuple[AttackCurve, ...] = ()


@dataclass(frozen=True)
class EvaluationResult:
    checks: tuple[CheckResult, ...]
    measurements: tuple[Measurement, ...] = ()  # Everything measured, with or without a limit.
    notices: tuple[str, ...] = ()  # What a reader must know to trust the figures.
    detail: Detail = field(default=Detail(), repr=False)
    refit_count: int = 0  # Above 0 if some checks rest on an audit of the procedure.

    @property
    def failures(self) -> tuple[CheckResult, ...]:
        return tuple(c for c in self.checks if c.blocking and c.outcome is not Outcome.PASS)

    @property
    def passed(self) -> bool:
        return bool(self.checks) and not self.failures

"""The differential privacy guarantee of a candidate. All of it may be published."""

from dataclasses import dataclass
from enum import StrEnum


class ScoreKind(StrEnum):
    ONE_WAY = "one_way"  # The largest total variation distance of a column.
    TWO_WAY = "two_way"  # The same for a pair of columns.
    TWO_WAY_MEAN = "two_way_mean"
    TABLES = "tables"  # The largest total variation distance of a use case's tables.
    STATISTICS = "statistics"  # The largest relative error of its statistics, pooled over groups.


@dataclass(frozen=True)
class NoisyScore:
    """An error of the private model, measured with noise."""

    kind: ScoreKind
    value: float
    margin: float  # The noise is within this, with probability 0.95.
    use_case_index: int | None = None

    @property
    def low(self) -> float:
        return max(self.value - self.margin, 0.0)

    @property
    def high(self) -> float:
        return self.value + self.margin


@dataclass(frozen=True)
class Guarantee:
    """The parameters of the measurement that a candidate was drawn from."""

    epsilon: float
    delta: float
    rho: float
    unit: str
    rows_per_unit: int
    scores: tuple[NoisyScore, ...] = ()  # Only a run measures them.

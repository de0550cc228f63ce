"""The output of the private mechanism. All of it is differentially private, and may be reused."""

from dataclasses import dataclass, field
from functools import cached_property

from pydantic import TypeAdapter


@dataclass(frozen=True)
class Histogram:
    """The noisy distribution of one column over its cells: `labels`, then the bins of `edges`.

    Bin `i` holds the numbers from `edges[i]` up to but excluding `edges[i + 1]`, in units of the
    last of `decimals` places. If `decimals` is None, the numbers are continuous and unscaled.
    """

    name: str
    labels: tuple[str | None, ...]  # Levels and missing codes. None is the blank.
    counts: tuple[int, ...]
    scale: float  # The standard deviation of the noise in each count.
    edges: tuple[float, ...] = ()
    decimals: int | None = 0
    mean_positions: tuple[float, ...] = ()  # Of each bin's numbers, from 0 to 1. Empty if uniform.
    has_other_cell: bool = False  # Whether a last cell counts the levels that were not released.
    codes: tuple[int, ...] = ()  # For each cell, the code that stands for it in the model.


@dataclass(frozen=True)
class View:
    """A partition of the codes of the histogram with index `column`: each code's group."""

    column: int
    groups: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return max(self.groups) + 1


@dataclass(frozen=True)
class Marginal:
    """The noisy contingency table of `views`, in row-major order."""

    views: tuple[View, ...]
    counts: tuple[float, ...]
    scale: float  # The standard deviation of the noise in each count.


@dataclass(frozen=True)
class Moments:
    """The noisy sums of one analysis's estimating equations, as `MomentQueries` scales them."""

    sums: tuple[float, ...]
    scale: float  # The standard deviation of the noise in each sum.


@dataclass(frozen=True)
class NoisyMeasurements:
    """Everything that synthesis knows about the confidential rows."""

    row_count: int
    weight_total: float | None  # None if no measured column is a survey weight.
    histograms: tuple[Histogram, ...]
    marginals: tuple[Marginal, ...] = ()
    moments: tuple[Moments, ...] = ()
    # The model's rows to which the equations of `moments` were fitted: each column's cells, in hex.
    reference_rows: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> bytes:
        """Serialize without loss."""
        return TypeAdapter(NoisyMeasurements).dump_json(self)

    @classmethod
    def from_json(cls, document: bytes | str) -> NoisyMeasurements:
        """The inverse of `to_json`."""
        return TypeAdapter(cls).validate_json(document)

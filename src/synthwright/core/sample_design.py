"""What Step 1 keeps of the replicate weights and the id, whose columns it leaves out.

It is confidential, but holds no row's replicate weights and no id.
"""

from dataclasses import dataclass

from synthwright.core.column import Column

type Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, repr=False)
class Domain:
    """A partition of the rows by column `name`: by its `levels`, or else cut at `edges`."""

    name: str
    levels: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()


@dataclass(frozen=True, repr=False)
class Measure:
    """The numeric column `name`, winsorized at `low` and `high`, and standardized."""

    name: str
    low: float
    high: float
    mean: float
    standard_deviation: float


@dataclass(frozen=True, repr=False)
class Feature:
    """Indicators of `domain`, times `measure`. Either is the constant 1 if it is None."""

    domain: Domain | None = None
    measure: Measure | None = None


@dataclass(frozen=True)
class ReplicateSet:
    """The replicates `names` of the full-sample weight `weight`.

    The variance of an estimate is `scale` times the sum of its replicates' squared deviations.
    """

    weight: str
    names: tuple[str, ...]
    scale: float


@dataclass(frozen=True, repr=False)
class ReplicateSummary:
    """The statistics from which the columns of `replicate_set` are generated."""

    replicate_set: ReplicateSet
    columns: tuple[Column, ...]
    row_count: int
    factor_profiles: Matrix  # Sorted replicate factors, each the median of an equal share of units.
    features: tuple[Feature, ...]
    feature_means: tuple[float, ...]
    # By feature column and replicate: the deviation of its total, over the total of the weights.
    deviations: Matrix


@dataclass(frozen=True, repr=False)
class SampleDesign:
    replicates: tuple[ReplicateSummary, ...] = ()
    id_offset: int = 0  # Added to the serial numbers of a composite id, so that none is real.
    column_order: tuple[str, ...] = ()


NO_DESIGN = SampleDesign()

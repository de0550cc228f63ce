"""The inputs and the output of every metric function."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Concatenate, Protocol, cast

import numpy as np
from scipy.special import ndtri

from synthwright.core.arrays import Ints, Mask
from synthwright.core.candidate import Candidate
from synthwright.core.column import MIN_UNITS, Role
from synthwright.core.expression import parse_expression
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.core.unit_counts import count_units
from synthwright.evaluation.encoding import EncodedSample, TableEncoder
from synthwright.evaluation.sampling_design import find_outer_clusters
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import Analysis, UseCase

MIN_ROWS = 30
"""A metric is undefined if either dataset has fewer rows."""


class MetricUndefinedError(Exception):
    """Raised when a metric has no value. The message contains no cell value or small count."""


@dataclass(frozen=True)
class Scope:
    """The columns, subgroup or use case on which a metric is computed."""

    columns: tuple[str, ...] = ()  # If empty, the metric selects the columns.
    subgroup: str | None = None
    leave_one_out: bool = False  # Estimate the baseline from the training rows, not the holdout.
    use_case: UseCase | None = None
    analysis: Analysis | None = None  # One analysis of `use_case`.


@dataclass(frozen=True)
class Score:
    """An estimate with its one-sided confidence bounds and its baseline rate."""

    value: float | None
    low: float | None = None
    high: float | None = None
    baseline: float | None = None
    columns: tuple[str, ...] = ()
    note: str | None = None


class ReferenceData:
    """The encoded real rows, shared by all candidates. Training rows precede holdout rows."""

    def __init__(
        self,
        gold: GoldStandard,
        names: Sequence[str],
        study: Study,
        seed: Seed,
        *,
        sealed: bool,
        is_protected: Mask | None = None,
        is_large: bool = False,
    ) -> None:
        """`is_large` marks all rows of a partitioned table, which are measured in less memory."""
        self.is_large = is_large
        self.gold, self.study, self.seed, self.is_sealed = gold, study, seed, sealed
        row_count = len(gold.training) + len(gold.holdout)
        self.table = gold.combined if sealed else gold.combined.view_rows(slice(row_count))
        released = self.table.select(name for name in names if name not in study.cluster_columns)
        self.encoder = TableEncoder(released)
        self.real = self.encoder.encode(
            released, self.table.get_weights(), find_outer_clusters(self.table, study)
        )
        self.units = self.table.units
        self.unit_ids = np.arange(len(self.table)) if self.units is None else self.units
        self.is_member = np.arange(len(self.table)) < len(gold.training)
        # The rows that the synthesis must protect. A partial synthesis may retain real rows.
        self.is_protected = np.ones(len(self.table), bool)
        self.is_protected[self.is_member] = True if is_protected is None else is_protected
        self.cache: dict[Hashable, Any] = {}

    @cached_property
    def training(self) -> EncodedSample:
        if self.is_large:  # The kernels of the other metrics need contiguous arrays.
            return self.real.view_rows(slice(len(self.gold.training)))
        return self.real.take(self.is_member)

    @property
    def has_holdout(self) -> bool:
        return not self.is_member.all()

    def get_names_with_role(self, role: Role) -> tuple[str, ...]:
        return self.real.table.get_names_with_role(role)

    def get_column_indices(self, scope: Scope) -> Ints:
        """The indices of `scope.columns`, by default of all columns but the weight.

        A release rescales the weight, which would mask an exact match.
        """
        weight_names = self.get_names_with_role(Role.WEIGHT)
        other_names = tuple(name for name in self.encoder.names if name not in weight_names)
        return self.encoder.get_indices(scope.columns or other_names or weight_names)

    def evaluate_subgroup(self, subgroup: str, table: Table) -> Mask:
        """The mask of the rows of `table` that are in the declared `subgroup`."""
        return parse_expression(self.study.thresholds.subgroups[subgroup]).evaluate_filter(table)


class MetricContext:
    """A candidate and its reference data. `synthetic` is the concatenation of its implicates."""

    def __init__(self, reference: ReferenceData, candidate: Candidate) -> None:
        self.reference, self.candidate = reference, candidate
        self.encoder, self.seed = reference.encoder, reference.seed
        study = reference.study
        alpha = 1 - study.thresholds.confidence
        self.z = float(-ndtri(alpha))  # The critical value of a one-sided bound.
        # Bonferroni correction in the sealed evaluation: each attempt was tested on the holdout.
        attempt_count = study.loop.max_attempts if reference.is_sealed else 1
        self.holdout_z = float(-ndtri(alpha / attempt_count))
        tables = [implicate.select(self.encoder.names) for implicate in candidate.implicates]
        table = concat_rows(tables) if tables[1:] else tables[0]
        clusters = _concat_clusters(candidate.implicates, study)
        self.synthetic = self.encoder.encode(table, table.get_weights(), clusters)
        self.cache: dict[Hashable, Any] = {}

    @property
    def implicate_slices(self) -> list[slice]:
        ends = np.cumsum([0, *map(len, self.candidate.implicates)])
        return list(map(slice, ends[:-1], ends[1:], strict=True))

    def get_column_indices(self, scope: Scope) -> Ints:
        return self.reference.get_column_indices(scope)


def _concat_clusters(implicates: Sequence[Table], study: Study) -> Ints | None:
    parts = []
    for index, implicate in enumerate(implicates):
        if (clusters := find_outer_clusters(implicate, study)) is None:
            return None
        parts.append(clusters * len(implicates) + index)
    return np.concatenate(parts)


MetricFunction = Callable[[MetricContext, Scope], list[Score]]
"""Returns a score for the dataset, or one per column or table, or none if it does not apply."""


class _HasCache(Protocol):
    cache: dict[Hashable, Any]


def memoize[Instance: _HasCache, **Arguments, Result](
    function: Callable[Concatenate[Instance, Arguments], Result],
) -> Callable[Concatenate[Instance, Arguments], Result]:
    """Cache results on the first argument: metrics share them, and they are freed with it."""

    @wraps(function)
    def call_memoized(
        instance: Instance, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        key = (function.__module__, function.__name__, args, *kwargs.items())
        if key not in instance.cache:
            instance.cache[key] = function(instance, *args, **kwargs)
        return cast(Result, instance.cache[key])

    return call_memoized


@memoize
def get_subgroup_samples(
    context: MetricContext, subgroup: str | None
) -> tuple[EncodedSample, EncodedSample]:
    """The training rows and the synthetic rows of `subgroup`, or all rows if it is None."""
    reference = context.reference
    real, synthetic = reference.training, context.synthetic
    if subgroup is not None:
        real = real.take(reference.evaluate_subgroup(subgroup, real.table))
        synthetic = synthetic.take(reference.evaluate_subgroup(subgroup, synthetic.table))
    require_rows(real, synthetic)
    require_units(real.table, np.arange(len(real)))
    return real, synthetic


def require_units(table: Table, rows: Ints | Mask) -> None:
    """Raise `MetricUndefinedError` if `rows` of `table` belong to fewer than `MIN_UNITS` units."""
    if count_units(table.units, rows) < MIN_UNITS:
        raise MetricUndefinedError(f"It takes rows from at least {MIN_UNITS} units.")


def require_rows(*samples: EncodedSample) -> None:
    """Raise `MetricUndefinedError` if a sample has fewer than `MIN_ROWS` rows of nonzero weight."""
    if any(np.count_nonzero(sample.get_weights_or_ones()) < MIN_ROWS for sample in samples):
        raise MetricUndefinedError(f"It takes at least {MIN_ROWS} real and synthetic rows.")


def subsample_indices(row_count: int, max_count: int, rng: np.random.Generator) -> Ints:
    """Sorted indices below `row_count`: all of them, or a random sample of `max_count`."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(rng.choice(row_count, max_count, replace=False))

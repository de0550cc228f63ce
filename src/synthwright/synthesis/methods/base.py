"""The interface between the sequential synthesizer and a synthesis method.

`fit` receives confidential predictors only, and `sample` synthetic ones only. A method returns
donor indices or parametric draws. The synthesizer then protects rare values and enforces the
constraints.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, cast

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.schemas.plan import AmountMethod, Distribution, Mcmc, Priors, Protection
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.protection import compute_default_min_leaf


@dataclass(frozen=True)
class MethodSettings:
    """The resolved method options for one column. Field names must match the YAML keys."""

    protection: Protection | float = "standard"
    min_leaf: int | None = None
    min_leaf_values: int = 1
    smoothing: float = 0
    noise: float = 0
    count_noise: float = 0
    trees: int = 10
    distribution: Distribution = "auto"
    nonzero: AmountMethod = "rank_normal"
    extrapolate: bool = False
    priors: Priors = field(default_factory=Priors)
    posterior: bool = False
    mcmc: Mcmc = field(default_factory=Mcmc)

    @property
    def min_donors(self) -> int:
        return self.min_leaf or compute_default_min_leaf(self.protection)


@dataclass(frozen=True, repr=False, eq=False)
class FitInput:
    """The input for fitting one column.

    `target` and `predictors` contain every training row. A method must fit on `row_indices` only.
    """

    target: EncodedColumn
    predictors: tuple[EncodedColumn, ...]
    row_indices: Ints
    settings: MethodSettings
    weights: Floats | None = None
    unit_ids: Ints | None = None


@dataclass(frozen=True, repr=False, eq=False)
class DonorSample:
    row_indices: Ints  # The training row that donates its value to each synthetic row.


@dataclass(frozen=True, repr=False, eq=False)
class ParametricSample(DonorSample):
    numbers: Floats  # Parametric draws. Where one is NaN, the row takes its donor's value.

    @classmethod
    def from_numbers(cls, numbers: Floats) -> ParametricSample:
        return cls(np.zeros(len(numbers), np.int64), numbers)


class ColumnModel(Protocol):
    """A fitted model of one column. Confidential: it may contain training rows."""

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample: ...


class Posterior(Protocol):
    def draw_posterior(self, rng: np.random.Generator) -> ColumnModel:
        """Return a model whose parameters are a new draw from their posterior."""


FitFunction = Callable[[FitInput, np.random.Generator], ColumnModel]


def supports_any_target(target: EncodedColumn) -> bool:
    return True


@dataclass(frozen=True)
class SynthesisMethod:
    fit: FitFunction
    supports_target: Callable[[EncodedColumn], bool] = supports_any_target
    target_description: str = ""  # Describes the supported columns in error messages.
    # Its models implement `Posterior`. Otherwise it is refitted to a bootstrap sample.
    has_posterior: bool = True
    uses_predictors: bool = True
    libraries: tuple[str, ...] = ()  # Slow to import, so loaded only for a plan that uses it.
    option_keys: tuple[str, ...] = ()  # The plan's method-specific keys that it uses.
    has_leaves: bool = False  # It samples from at least `MethodSettings.min_donors` donors.
    is_nonparametric: bool = False  # It needs no specified functional form.
    has_combining_rule: bool = False  # Simulation has verified the coverage of the combining rules.


def draw_posterior_model(model: ColumnModel | Posterior, rng: np.random.Generator) -> ColumnModel:
    """Return a posterior draw of `model`, which must implement `Posterior`."""
    return cast(Posterior, model).draw_posterior(rng)


def merge_samples(
    row_count: int, partial_samples: Sequence[tuple[Ints, DonorSample]]
) -> DonorSample:
    """Merge `partial_samples`, pairs of row indices and sample, into `row_count` rows.

    Where indices overlap, the later sample overrides the earlier one.
    """
    row_indices, numbers = np.zeros(row_count, np.int64), np.full(row_count, np.nan)
    for indices, sample in partial_samples:
        row_indices[indices] = sample.row_indices
        numbers[indices] = sample.numbers if isinstance(sample, ParametricSample) else np.nan
    return (
        DonorSample(row_indices)
        if np.isnan(numbers).all()
        else ParametricSample(row_indices, numbers)
    )


def collect_libraries(methods: Iterable[SynthesisMethod]) -> list[str]:
    """Return the names of the lazily imported modules that `methods` use."""
    return [library for method in methods for library in method.libraries]

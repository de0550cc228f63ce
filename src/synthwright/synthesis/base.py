"""The interface between the pipeline and any way of synthesizing a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from synthwright.core.candidate import Candidate
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study


@dataclass(repr=False, eq=False)
class FitCache:
    """What the last fit left for reuse, valid for the same training table only.

    A synthesizer that reuses fits draws them from `seed`, so that an attempt gives the same file
    whatever the cache holds.
    """

    seed: Seed
    _training: Table | None = None
    _fitted: object = None

    def get_fitted(self, training: Table) -> object:
        """What `store` was last given for `training`, or None."""
        return self._fitted if training is self._training else None

    def store(self, training: Table, fitted: object) -> None:
        self._training, self._fitted = training, fitted


@dataclass(frozen=True, repr=False, eq=False)
class SynthesisOptions:
    """All that a synthesizer is constructed from. It holds no confidential row."""

    study: Study
    plan: Plan
    estimators: Mapping[str, Any] | None = None  # Further methods, from scikit-learn.
    cache: FitCache | None = field(default=None)
    progress: Progress = ignore_progress
    cutoff_secret: Seed | None = None  # Randomizes the labels' cut-offs. It is fixed for a study.


class ColumnSummary(Protocol):
    """How one column would be drawn, as `synthwright check` prints it."""

    @property
    def column(self) -> str: ...
    @property
    def method(self) -> str: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    @property
    def formula(self) -> str | None: ...


class FittedSynthesizer(Protocol):
    """Confidential: it may hold real rows."""

    def sample(self, row_count: int, seed: Seed) -> Candidate:
        """Draw the plan's implicates, of about `row_count` rows each unless they are partial."""


class Synthesizer(Protocol):
    def describe_columns(self, training: Table) -> Sequence[ColumnSummary]:
        """Check the plan against `training` without fitting, and list the columns it draws."""

    def fit(self, training: Table, seed: Seed) -> FittedSynthesizer:
        """Learn from `training`. The synthesizer itself is unchanged."""

"""The plan for one column, with every default resolved."""

from dataclasses import dataclass

from synthwright.synthesis.methods.base import MethodSettings


@dataclass(frozen=True)
class ResolvedColumnPlan:
    """One step of the visit sequence."""

    column: str
    method: str
    predictors: tuple[str, ...]
    settings: MethodSettings
    strata: tuple[str, ...] = ()  # A separate model is fitted per combination of these.
    formula: str | None = None
    anchors: tuple[str, ...] = ()  # A date is an offset from the first of these that a row has.

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.strata + self.predictors

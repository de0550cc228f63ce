"""The formal privacy guarantee that a study may ask for."""

from typing import Self

from pydantic import Field, model_validator

from synthwright.schemas.base import StrictModel


class DifferentialPrivacy(StrictModel):
    epsilon: float = Field(ge=1e-4, le=1e9)
    """The privacy loss of one measurement of the input. Files drawn from it cost no more."""
    delta: float = Field(1e-9, ge=1e-14, le=1e-3)
    """The probability with which `epsilon` may fail. Keep it well below one over the units."""
    rows_per_unit: int | None = Field(None, ge=1, le=10_000)
    """Where the study names a unit, the most rows of one unit that count."""
    total_epsilon: float | None = Field(None, gt=0)
    """The limit on all measurements and validation answers; one measurement when left out."""
    confirm_public: bool = False
    """Confirms that the columns, types, labels and codes that `init` drafted are public."""

    @model_validator(mode="after")
    def _check_total(self) -> Self:
        if self.total_epsilon is not None and self.total_epsilon < self.epsilon:
            raise ValueError("`total_epsilon` is below `epsilon`, so nothing could be measured")
        return self

"""How the input becomes the gold-standard dataset."""

from datetime import date
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from synthwright.core.column import Resolution
from synthwright.schemas.base import StrictModel
from synthwright.schemas.structure import IdColumns


class Recode(StrictModel):
    column: str
    """The column whose values are replaced. It becomes a category."""
    to: dict[str, tuple[str, ...]]
    """Each new level, with the old values that it takes in."""
    others: str | None = None
    """The level for every value not listed, missing ones aside. They are kept when left out."""
    into: str | None = None
    """A new column for the result. The old one is replaced when left out."""

    @model_validator(mode="after")
    def _check_unique_values(self) -> Self:
        old = [value for values in self.to.values() for value in values]
        if len(set(old)) < len(old):
            raise ValueError("`to` lists an old value twice")
        return self


class Band(StrictModel):
    column: str
    """The number to turn into ranges."""
    edges: tuple[float, ...] = Field(min_length=1)
    """Where one band ends and the next begins. A value on an edge is in the upper band."""
    labels: tuple[str, ...] | None = None
    """A name for each band, so one more than the edges."""
    into: str | None = None
    """A new column for the result. The old one is replaced when left out."""

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ValueError("`edges` must rise")
        if self.labels and not len(self.labels) == len(set(self.labels)) == len(self.edges) + 1:
            raise ValueError("`labels` needs one distinct name more than there are `edges`")
        return self


class Aggregate(StrictModel):
    by: tuple[str, ...] = Field(min_length=1)
    """The columns that identify the new unit."""
    columns: dict[str, str]
    """Each further column of the new table, as a summary such as `mean(grade)` or `count()`."""
    order_by: str | None = None
    """The column that orders a unit's rows for `first` and `last`; file order when left out."""


class PreprocessingStep(StrictModel):
    """One operation on the table. Give exactly one key."""

    keep: tuple[str, ...] | None = None
    """Keep only these columns, in this order."""
    drop: tuple[str, ...] | None = None
    """Remove these columns."""
    rename: dict[str, str] | None = None
    """Old names, each with its new one."""
    filter: str | None = None
    """Keep the rows for which this condition is true."""
    derive: dict[str, str] | None = None
    """Columns to add or replace, each with its expression."""
    recode: Recode | None = None
    """Rename and merge categories."""
    band: Band | None = None
    """Turn a number into ranges."""
    top_code: dict[str, float | date] | None = None
    """Columns, each with the value that replaces every greater one."""
    bottom_code: dict[str, float | date] | None = None
    """Columns, each with the value that replaces every smaller one."""
    coarsen: dict[str, Resolution] | None = None
    """Dates, each with the unit to cut it down to."""
    drop_duplicates: Literal["all"] | tuple[str, ...] | None = None
    """Keep the first of the rows that agree on these columns, or on `all`."""
    aggregate: Aggregate | None = None
    """Change the unit of the table, such as course records into one row per student."""

    @model_validator(mode="after")
    def _check_single_operation(self) -> Self:
        if sum(setting is not None for _, setting in self) != 1:
            raise ValueError("a step has exactly one operation; begin each with its own dash")
        return self

    @property
    def operation(self) -> tuple[str, Any]:
        return next((name, setting) for name, setting in self if setting is not None)


class Gold(StrictModel):
    steps: tuple[PreprocessingStep, ...] = ()
    """Preprocessing, carried out in order."""
    undeclared: Literal["keep", "drop"] = "keep"
    """What becomes of the input's columns that `columns` does not list."""
    on_violation: Literal["stop", "set-aside"] = "stop"
    """Whether rows that break the schema stop the run, or are left out and counted."""
    unit: IdColumns | None = None
    """The id of the person or household: a column or a list. Found in the data when left out."""
    holdout: float | None = Field(None, ge=0, le=0.5)
    """The share of units held out: 20%, or up to 50% to reach 1,000. A smaller file is audited."""
    holdout_cap: int = Field(20_000, ge=1)
    """About the most units to hold out, so that a large file loses little."""
    max_set_aside: float = Field(0.1, ge=0, le=1)
    """The largest fraction of the rows that `set-aside` may leave out. More stops the run."""

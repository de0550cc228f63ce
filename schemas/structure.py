"""Rows that are not independent: people in households, records over time, weighted samples."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from synthwright.schemas.base import StrictModel
from synthwright.schemas.input import Input

# In a rule, `head.age` is the age in that earlier record of the same unit. Each name has the
# record's position from the unit's start, or when negative from the record itself.
HOUSEHOLD_OFFSETS = {"head": 0, "second": 1, "previous": -1}
PANEL_OFFSETS = {"first": 0, "previous": -1, "earlier": -2}


def _check_id_columns(names: str | tuple[str, ...]) -> str | tuple[str, ...]:
    if isinstance(names, str):
        return names
    if not names or len(set(names)) < len(names):
        raise ValueError("give a column, or a list of different columns")
    return names[0] if len(names) == 1 else names


IdColumns = Annotated[str | tuple[str, ...], AfterValidator(_check_id_columns)]


def list_id_columns(names: IdColumns | None) -> tuple[str, ...]:
    """The columns of the id `names`, which is one name, several or None."""
    return (names,) if isinstance(names, str) else names or ()


class _Grouped(StrictModel):
    id: IdColumns
    """The column, or list of columns, that says which unit a row belongs to. It is renumbered."""
    constant: tuple[str, ...] = ()
    """Columns that must not vary within a unit. Others that never do are found."""
    rules: tuple[str, ...] = ()
    """Conditions between a unit's rows, such as `age <= father.age - 12`."""

    @property
    def id_columns(self) -> tuple[str, ...]:
        return list_id_columns(self.id)

    @property
    def id_label(self) -> str:
        """The id's columns, for a message."""
        return " and ".join(self.id_columns)


class Households(_Grouped):
    file: Input | None = None
    """A file with one row for each household, linked by `id`. Its columns join the persons'."""
    relationship: str | None = None
    """The column with each member's relationship to the head."""
    order: tuple[str, ...] = ()
    """The relationships to draw first. The first is the head's, which one member has."""
    member: str | None = None
    """The column that numbers a household's members. The release counts them from 1."""
    pointers: dict[str, str] = Field(default_factory=dict)
    """Columns that hold another member's number, each under a name for rules, such as `spouse`."""
    on_empty: Literal["stop", "drop"] = "stop"
    """Whether households of `file` that have no member stop the run, or are dropped and counted."""

    @property
    def neighbours(self) -> dict[str, int]:
        return HOUSEHOLD_OFFSETS

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        if bool(self.order) != (self.relationship is not None):
            raise ValueError(
                "give `relationship` and `order` together, with the head's level first"
            )
        if self.pointers and self.member is None:
            raise ValueError("`pointers` need `member`, the column whose numbers they hold")
        if self.pointers.keys() & HOUSEHOLD_OFFSETS.keys():
            raise ValueError(f"a pointer cannot be called {', '.join(HOUSEHOLD_OFFSETS)}")
        return self


class Panel(_Grouped):
    time: str
    """The number or date that orders a person's records."""
    events: bool = False
    """Whether the records are events: several may share a time, and a person may have thousands."""

    @property
    def neighbours(self) -> dict[str, int]:
        return PANEL_OFFSETS


class Cluster(StrictModel):
    id: str
    """The column that says which school, class or area a row belongs to. It is renumbered."""
    constant: tuple[str, ...] = ()
    """Columns that must not vary within a cluster. Others that never do are found."""


class Replicates(StrictModel):
    columns: str | Annotated[tuple[str, ...], Field(min_length=2)]
    """The replicate weights: a list of names, or a pattern such as `repwt*`."""
    weight: str | None = None
    """Their full-sample weight; the column with `role: weight` when left out."""
    scale: float | None = Field(None, gt=0)
    """What multiplies the sum of squares in the guide's variance formula. Estimated if left out."""


class Survey(StrictModel):
    """The weight itself is the column with `role: weight`."""

    strata: str | None = None
    """The column of sampling strata. They get new numbers."""
    sampling_units: str | None = None
    """The column of primary sampling units. They get new numbers, unique across strata."""
    self_weighting: bool = False
    """Whether to release a sample of the population, in which every row has the same weight."""
    population: float | None = Field(None, gt=0)
    """What the weights add up to; the same as in the data when left out."""
    totals: dict[str, dict[str, Annotated[float, Field(gt=0)]]] = Field(default_factory=dict)
    """Public control totals: columns, each with levels and what their weights add up to."""
    replicates: tuple[Replicates, ...] = ()
    """Sets of replicate weights, which are generated anew. Others are found by their values."""

    @model_validator(mode="after")
    def _check_totals(self) -> Self:
        if self.self_weighting and self.totals:
            raise ValueError("equal weights cannot meet `totals`; leave out one of the two keys")
        return self


Grouping = Households | Panel

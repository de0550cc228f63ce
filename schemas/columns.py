"""What the study declares about each column."""

from datetime import date, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from synthwright.core.column import ColumnType, Resolution, Role
from synthwright.schemas.base import StrictModel

Bound = float | date | datetime


class ColumnSpec(StrictModel):
    type: ColumnType | None = None
    """How the column is read. Taken from the file when left out."""
    format: str | None = None
    """How the input spells dates: a pattern such as `%Y%m%d`, or `spreadsheet` for day counts."""
    missing_codes: tuple[str, ...] = ()
    """Values that say why an answer is missing, such as -8 or N. Each is kept apart."""
    role: Role | None = None
    """What the column is to an analyst or an intruder."""
    label: str | None = None
    """The codebook's description, in place of the file's own."""
    value_labels: dict[str, str] = Field(default_factory=dict)
    """What each code means, added to the file's own labels."""
    required: bool = False
    """Whether a blank cell breaks the schema."""
    unique: bool = False
    """Whether a repeated value breaks the schema. Checked in the confidential data only."""
    levels: tuple[str, ...] | None = None
    """The allowed categories, in order."""
    ordered: bool | None = None
    """Whether the order of the categories means something."""
    public: tuple[str, ...] = ()
    """Values that may be released however few units hold them."""
    pool_rare_as: str | None = None
    """The level that stands for all rare ones. Without it they are redrawn, unless many."""
    minimum: Bound | None = None
    """The least allowed number or date."""
    maximum: Bound | None = None
    """The greatest allowed number or date."""
    decimals: int | None = Field(None, ge=0, le=15)
    """The most decimal places of a number. Learned from the data when left out."""
    resolution: Resolution | None = None
    """The finest unit of a date. Learned from the data when left out."""
    hierarchy: bool | None = None
    """Whether a rare code falls back to its parent, as I35.3 to I35. Detected when left out."""
    separator: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """What joins the options of a tick-all answer, or `false` for none. Detected when left out."""

    @property
    def kind(self) -> ColumnType | None:
        """The type, as declared or as other keys imply it."""
        if self.type is None and self.format is not None:
            return ColumnType.DATE
        if self.type is None and (self.levels is not None or self.pool_rare_as is not None):
            return ColumnType.CATEGORY
        if self.type is None and (self.hierarchy or self.separator):
            return ColumnType.CATEGORY
        return self.type

    @property
    def is_excluded(self) -> bool:
        return self.role in (Role.IDENTIFIER, Role.TEXT)

    @model_validator(mode="after")
    def _check_domain(self) -> Self:
        if self.levels is not None and len(set(self.levels)) < len(self.levels):
            raise ValueError("`levels` lists a level twice")
        if self.separator and (self.hierarchy or self.levels is not None):
            raise ValueError("`separator` excludes `hierarchy` and `levels`")
        if self.hierarchy and self.levels is not None:
            raise ValueError("`hierarchy` excludes `levels`, since a parent code is a new level")
        low, high = self.minimum, self.maximum
        if low is not None and type(low) is type(high) and low > high:  # type: ignore[operator]
            raise ValueError("`minimum` is above `maximum`")
        return self

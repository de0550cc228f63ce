"""Where the confidential data are, and how they are spelled."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from synthwright.schemas.base import StrictModel

_MAX_LINE_LENGTH = 1_000_000


class Database(StrictModel):
    url_variable: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The name of the environment variable that holds the SQLAlchemy URL, with its password."""
    query: str
    """The query whose rows are the input. Give it an ORDER BY, so that runs can be repeated."""


class LayoutField(StrictModel):
    name: str = Field(pattern=r"\S")
    """The column's name."""
    start: int | None = Field(None, ge=1, le=_MAX_LINE_LENGTH)
    """The position of its first character, from 1. By default, after the previous field."""
    end: int | None = Field(None, ge=1, le=_MAX_LINE_LENGTH)
    """The position of its last character."""
    width: int | None = Field(None, ge=1, le=_MAX_LINE_LENGTH)
    """Its number of characters, in place of `end`."""
    decimals: int | None = Field(None, ge=0, le=15)
    """Implied decimal places: with 2, `01234` is 12.34. Give 0 for a zero-padded whole number."""


def resolve_field_ranges(layout: Sequence[LayoutField]) -> list[range]:
    """The zero-based character indices of each field of `layout`.

    Raises `ValueError` if a field's `start`, `end` and `width` are incomplete or inconsistent.
    """
    ranges: list[range] = []
    for field in layout:
        start = field.start - 1 if field.start else ranges[-1].stop if ranges else 0
        stop = field.end or start + (field.width or 0)
        if field.end is None and field.width is None:
            raise ValueError(f"give {field.name} a `width` or an `end`")
        if stop <= start or field.width not in (None, stop - start):
            raise ValueError(
                f"{field.name} starts at {start + 1} and ends at {stop}; `end` must be at least "
                "`start`, and agree with `width`"
            )
        ranges.append(range(start, stop))
    return ranges


class Input(StrictModel):
    path: Path | None = None
    """The data file, a pattern such as `survey_*.csv`, or the directory of a partitioned table."""
    database: Database | None = None
    """A SQL query, in place of a file."""
    missing_codes: tuple[str, ...] = ()
    """Values that stand for a missing answer in every column."""
    sheet: str | None = None
    """The worksheet to read, when several hold a table."""
    catalog: Path | None = None
    """The .sas7bcat file with a SAS dataset's value labels. One of the same name is found."""
    encoding: str | None = None
    """The text encoding, such as `utf-8` or `cp1252`. Detected when left out."""
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    """What separates the fields of a text file. Detected when left out."""
    header_row: int | None = Field(None, ge=1, le=100)
    """The row with the column names, counting from 1. Titles are skipped when left out."""
    column_names: tuple[Annotated[str, Field(pattern=r"\S")], ...] = ()
    """Names for a text file or worksheet with no header. With `header_row`, they replace it."""
    ignore_rows: tuple[int, ...] = ()
    """Rows that hold no record, such as units or totals: 1 is below the header, -1 the last."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file in which 1,234 could be read either way."""
    date_order: Literal["day-first", "month-first"] | None = None
    """For a file in which 03/04/2020 could be read either way."""
    earliest_year: int | None = Field(None, ge=1000, le=9000)
    """The start of the hundred years that two-digit years fall in."""
    matches: Literal["newest", "all"] = "newest"
    """Of the files that a pattern matches, read the one changed last, or all as one table."""
    layout: tuple[LayoutField, ...] = ()
    """The fields of a fixed-width file. The lines up to `header_row` are skipped."""

    @field_validator("layout")
    @classmethod
    def _check_layout(cls, layout: tuple[LayoutField, ...]) -> tuple[LayoutField, ...]:
        ranges = resolve_field_ranges(layout)
        fields = sorted(zip(ranges, layout, strict=True), key=lambda f: f[0].start)
        for (first, first_field), (second, second_field) in pairwise(fields):
            if second.start < first.stop:
                raise ValueError(
                    f"{first_field.name} ends at {first.stop}, and {second_field.name} starts at "
                    f"{second.start + 1}; fields must not overlap"
                )
        for name, count in Counter(field.name for field in layout).items():
            if count > 1:
                raise ValueError(f"{name} is listed {count} times; give each field its own name")
        return layout

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        if (self.path is None) == (self.database is None):
            raise ValueError("give either `path` or `database`")
        if self.database is not None and self.column_names:
            raise ValueError("`column_names` does not apply to `database`; name them in the query")
        if self.layout and (self.database or self.column_names or self.delimiter):
            raise ValueError("`layout` excludes `database`, `column_names` and `delimiter`")
        return self

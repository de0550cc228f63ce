"""Censoring marks: detection limits and top codes, such as `<0.05` and `150000+`."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class CensoringMark:
    """A cell that bounds a number instead of stating it. It is stored like a missing code."""

    text: str
    sign: int  # 1 if the number lies above `limit`, and -1 if below.
    limit: float | None  # None where the mark names it, as `< LOD` does.
    is_inclusive: bool = False  # The number may equal `limit`.

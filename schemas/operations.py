"""When and where a study runs, and what it remembers from one run to the next."""

from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from synthwright.core.errors import format_suggestion
from synthwright.schemas.base import StrictModel


class Schedule(StrictModel):
    cron: str
    """Minute, hour, day of month, month and day of week, such as `0 6 1 */3 *`."""
    timezone: str = "UTC"
    """An IANA name, such as `Europe/Oslo`."""

    @field_validator("cron")
    @classmethod
    def _check_field_count(cls, cron: str) -> str:
        # Prefect's parser judges the fields, in `flows.schedules`. It reads a sixth as seconds.
        if len(cron.split()) != 5:
            raise ValueError("Write five fields, such as '0 6 1 */3 *'.")
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_timezone(cls, name: str) -> str:
        if name not in (timezones := available_timezones()):
            hint = format_suggestion(name, timezones) or " Write a name such as Europe/Oslo."
            raise ValueError(f"There is no such time zone.{hint}")
        return name


class Watch(StrictModel):
    folder: Path
    """Where new input files land."""
    pattern: str = Field("*", pattern=r"^[^/\\]+$")
    """The names that count, such as `survey_*.csv`."""
    quiet_seconds: float = Field(30, gt=0)
    """How long a file must stay unchanged to count as completely written."""
    marker: str | None = None
    """A suffix such as `.done`: `x.csv` then counts only once `x.csv.done` is there too."""


class Drift(StrictModel):
    block: bool = False
    """Whether drift holds the release until it is waived. It is reported either way."""
    rows: float = Field(0.25, ge=0)
    """The relative change in the number of rows that counts as drift."""
    missing: float = Field(0.1, ge=0, le=1)
    """The change in a column's share of missing values that counts as drift."""


class Operations(StrictModel):
    schedule: Schedule | None = None
    """When `synthwright serve` runs the study."""
    events: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Names of Prefect events that start a run."""
    watch: Watch | None = None
    """A folder in which each new file starts a run, with that file as the input."""
    drift: Drift = Drift()
    """How far an input may differ from the one last released."""
    sealed_openings: int = Field(3, ge=1, le=10)
    """How many candidates may meet the sealed holdout of the same data, over all runs."""
    keep_confidential_days: float | None = Field(None, ge=0)
    """When the confidential files of finished runs are cleared; never when left out."""
    read_retry_seconds: tuple[Annotated[float, Field(ge=0)], ...] = (5, 30, 120)
    """The pause before each new try at an input that cannot be read just now."""
    dask: str | None = Field(None, pattern=r"^(tcp|tls)://\S+$")
    """The address of a Dask scheduler whose workers share the workspace's storage."""

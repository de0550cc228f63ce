"""Checks a schedule with Prefect's cron parser, before any Prefect session."""

import runpy
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from synthwright.core.errors import StudyError
from synthwright.schemas.operations import Schedule

_LISTED_RUN_COUNT = 3


def compute_next_runs(schedule: Schedule, start: datetime, count: int) -> list[datetime]:
    """The first `count` local times after `start` at which Prefect runs `schedule`.

    Raises `StudyError` if Prefect cannot parse the expression, or finds no such time.
    """
    local_start = start.astimezone(ZoneInfo(schedule.timezone)).replace(tzinfo=None)
    try:
        if "r" in schedule.cron.lower().split():
            raise ValueError("a field cannot be random")
        iterator = _load_cron_parser()(schedule.cron, local_start)
        return [iterator.get_next(datetime) for _ in range(count)]
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise StudyError(
            f"operations.schedule.cron: Prefect cannot schedule '{schedule.cron}' ({error}). Write "
            "five fields, such as '0 6 1 */3 *', or '0 6 L * *' for each month's last day."
        ) from None


def describe_next_runs(schedule: Schedule) -> str:
    """Check `schedule`, and list its next runs, which show how Prefect reads the expression."""
    times = compute_next_runs(schedule, datetime.now().astimezone(), _LISTED_RUN_COUNT)
    listed = ", ".join(f"{time:%a %Y-%m-%d %H:%M}" for time in times)
    return f"The next scheduled runs are on {listed} ({schedule.timezone})."


@cache
def _load_cron_parser() -> Any:
    """Load the self-contained croniter module that Prefect vendors.

    Importing it would import `prefect`, which takes seconds and fixes the settings of the process.
    """
    spec = find_spec("prefect")
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).parent / "_vendor/croniter/croniter.py"
    return runpy.run_path(str(path))["croniter"]

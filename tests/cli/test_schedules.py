import asyncio
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from synthwright.core.errors import StudyError
from synthwright.flows.schedules import compute_next_runs
from synthwright.schemas.operations import Schedule

START = datetime(2027, 1, 7, 12, tzinfo=UTC)


@pytest.mark.parametrize("cron", ["0 6 1-7 * */7", "0 6 L * *", "30 5 * * 1#2", "0 6 1 */3 *"])
def test_compute_next_runs_matches_prefect_scheduler(cron):
    from prefect.server.schemas.schedules import CronSchedule

    schedule = {"cron": cron, "timezone": "Europe/Oslo"}
    expected = asyncio.run(CronSchedule(**schedule).get_dates(n=12, start=START))
    actual = compute_next_runs(Schedule(**schedule), START, 12)
    assert [f"{time:%F %R}" for time in actual] == [f"{time:%F %R}" for time in expected]


@pytest.mark.parametrize(
    "cron", ["0 6 LW * *", "0 25 * * *", "0 6 30 2 *", "R 6 * * *", "H 6 * * *", "0 6 * * 5L"]
)
def test_compute_next_runs_unschedulable_expression_raises(cron):
    with pytest.raises(StudyError, match=r"operations\.schedule\.cron"):
        compute_next_runs(Schedule(cron=cron), START, 3)


def test_describe_next_runs_does_not_import_prefect():
    script = (
        "import sys; from synthwright.flows.schedules import Schedule, describe_next_runs;"
        "describe_next_runs(Schedule(cron='0 6 * * *')); sys.exit('prefect' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

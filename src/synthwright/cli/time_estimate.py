"""Adds an estimate of the remaining time to a progress callback."""

import time
from collections.abc import Callable

from synthwright.cli.console import error_console
from synthwright.core.progress import Progress

_LOG_INTERVAL_SECONDS = 30
_MIN_MEASURED_FRACTION = 0.02


class TimeEstimator:
    """A `Progress` that appends the remaining time to each activity that it passes to `progress`.

    Without a terminal there is no progress bar, so it also prints a line to stderr at intervals.
    """

    def __init__(self, progress: Progress, clock: Callable[[], float] = time.monotonic) -> None:
        self._progress, self._clock = progress, clock
        # The first finished part includes compilation, so the rate is measured from its end.
        self._start: tuple[float, int] | None = None
        self._next_log_time = 0.0

    def __call__(self, activity: str, done: int, total: int) -> None:
        now = self._clock()
        if done and self._start is None:
            self._start = now, done
        if self._start and (measured := done - self._start[1]) >= _MIN_MEASURED_FRACTION * total:
            seconds = (now - self._start[0]) * (total - done) / measured
            duration = f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
            activity = f"{activity}, about {duration} left"
            if not error_console.is_terminal and now >= self._next_log_time:
                error_console.print(f"{done / total:.0%}: {activity}", soft_wrap=True)
                self._next_log_time = now + _LOG_INTERVAL_SECONDS
        self._progress(activity, done, total)

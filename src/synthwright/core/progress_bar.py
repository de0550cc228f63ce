"""The progress bar on a terminal, for the commands and the Python API."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from rich import progress
lazy from rich.console import Console

from synthwright.core.progress import Progress


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a callback that updates a transient progress bar, which is shown on a terminal only."""
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(markup=False, highlight=False, emoji=False, stderr=True)
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task_id = bar.add_task("Starting", total=None)

        def update_bar(activity: str, completed: int, total: int) -> None:
            # A full bar would count as finished, and stop the timer for later activities.
            bar.update(
                task_id, description=activity, completed=min(completed, total * 0.99), total=total
            )

        yield update_bar

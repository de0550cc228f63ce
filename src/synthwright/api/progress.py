"""The progress display of the API's long calls: in a terminal, in Jupyter, and nowhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from html import escape

lazy from IPython.display import DisplayHandle

from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.progress_bar import show_progress_bar

MIN_UPDATE_SECONDS = 0.2  # Jupyter limits the rate of messages from a kernel.


def open_progress(progress: Progress | bool) -> AbstractContextManager[Progress]:
    """Yield `progress` if it is a callback. Otherwise it says whether to display a bar."""
    if callable(progress):
        return nullcontext(progress)
    if not progress:
        return nullcontext(ignore_progress)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return _show_notebook_bar() if hasattr(shell, "kernel") else show_progress_bar()


@contextmanager
def _show_notebook_bar() -> Iterator[Progress]:
    """An HTML bar that needs no widget extension. It is emptied at the end."""
    handle, next_update = DisplayHandle(), 0.0
    handle.display({"text/plain": ""}, raw=True)

    def update_bar(activity: str, completed: int, total: int) -> None:
        nonlocal next_update
        if (now := time.monotonic()) >= next_update:
            next_update = now + MIN_UPDATE_SECONDS
            bar = f'<progress value="{completed}" max="{total}"></progress>'
            text = f"{activity}: {completed:,} of {total:,}"
            html = f"<label>{bar} {escape(text)}</label>"
            handle.update({"text/html": html, "text/plain": text}, raw=True)

    try:
        yield update_bar
    finally:
        handle.update({"text/plain": ""}, raw=True)


class ProgressRelay:
    """The callback that a fitted model keeps. It forwards to that of the current call, if any."""

    def __init__(self) -> None:
        self._target: Progress | None = None

    def __call__(self, activity: str, completed: int, total: int) -> None:
        (self._target or ignore_progress)(activity, completed, total)

    @contextmanager
    def connect(self, progress: Progress | bool) -> Iterator[None]:
        """Within the block, forward to `open_progress(progress)`."""
        try:
            with open_progress(progress) as self._target:
                yield
        finally:
            self._target = None

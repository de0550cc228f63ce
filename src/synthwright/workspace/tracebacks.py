"""Keeps a library's traceback, which may quote a cell, in a run's confidential directory."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from synthwright.core.error_redaction import redact_exception
from synthwright.core.errors import SynthwrightError
from synthwright.workspace.run import Run


def redact_error(error: Exception, arguments: Iterable[object] = ()) -> SynthwrightError:
    """Return a `SynthwrightError` that is safe to raise in place of `error`.

    Raise it outside the `except` block, so that `error` is not chained to it. If `arguments`
    includes a `Run`, a library's traceback is saved in that run's confidential directory.
    """
    if isinstance(error, SynthwrightError):
        # Prefect logs the whole chain, in which a library's error may quote a cell.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)
    runs = [argument for argument in arguments if isinstance(argument, Run)]
    return redact_exception(error, _save_traceback(error, runs[0]) if runs else None)


def _save_traceback(error: Exception, run: Run) -> Path | None:
    path = run.confidential / "traceback.txt"
    with suppress(OSError):  # The disk may be full.
        with path.open("a", encoding="utf-8") as file:
            traceback.print_exception(error, file=file)
        return path
    return None

"""Independent parts of a step: columns for threads, and large parts for other machines."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from synthwright.core.jit import map_on_threads

MIN_THREADED_ROWS = 5000  # NumPy calls on fewer rows mostly wait for the GIL.
MAX_THREADED_ROWS = 4_000_000  # For tasks that take about 50 bytes a row on each thread.

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

cluster: ContextVar[Mapper | None] = ContextVar("cluster", default=None)
"""Set by the flow while a study's cluster is connected."""


def map_distributed[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], locally: Mapper = map
) -> Iterable[Result]:
    """Results in the order of the items: from the cluster if there is one, else from `locally`.

    `function` is a module-level function, or a `partial` of one that holds what all items share. It
    may run in another process, so it returns all that it makes and reports no progress. `items` are
    consumed one at a time, so they need not fit in memory together.
    """
    return (cluster.get() or locally)(function, items)


def select_mapper(row_count: int, *, is_memory_intensive: bool = False) -> Mapper:
    """Return `map_on_threads` if it pays for NumPy code on `row_count` rows, or else `map`."""
    is_too_large = is_memory_intensive and row_count > MAX_THREADED_ROWS
    return map if row_count < MIN_THREADED_ROWS or is_too_large else map_on_threads

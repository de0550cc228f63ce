"""Compiled kernels, and the threads that run them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import numba
import numpy as np

from synthwright.core.errors import StudyError

to_signed = cast(Callable[[Any], int], np.int64)
"""For use in kernels, where `int` leaves an unsigned number unsigned."""

_COMMON_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}
_SUBROUTINE_OPTIONS: dict[str, Any] = _COMMON_OPTIONS | {"no_cpython_wrapper": True}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that releases the GIL.

    Numba's own parallelism is avoided: its sums change with the thread count, and its fallback
    layer aborts the process when two threads enter it.

    Each NumPy function or array expression in a kernel adds up to a second to its first call, so
    kernels use plain loops and leave the rest to their callers.
    """
    try:
        return cast(Function, numba.njit(nogil=True, cache=True, **_COMMON_OPTIONS)(function))
    except RuntimeError as error:
        raise StudyError(
            "Numba cannot cache compiled code, because neither the installation nor the home "
            "directory is writable. Set NUMBA_CACHE_DIR to a writable directory."
        ) from error


def compile_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. With no Python entry it compiles much faster."""
    return cast(Function, numba.njit(**_SUBROUTINE_OPTIONS)(function))


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine for inner loops, which is inlined and does no reference counting.

    It must neither allocate nor return an array, nor modify a list.
    """
    options: dict[str, Any] = _SUBROUTINE_OPTIONS | {"forceinline": True, "_nrt": False}
    return cast(Function, numba.njit(**options)(function))


def get_thread_count() -> int:
    """The cores that this process may use, or `SYNTHWRIGHT_THREADS`."""
    return int(os.environ.get("SYNTHWRIGHT_THREADS") or os.process_cpu_count() or 1)


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Results in the order of the items, whatever the number of threads."""
    return list(iterate_on_threads(function, items))


def iterate_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield the results of `map_on_threads` as they become available."""
    with ThreadPoolExecutor(get_thread_count()) as pool:
        yield from pool.map(function, items)

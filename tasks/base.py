"""Common task configuration: no caching, no result persistence, and redacted exceptions."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from uuid import UUID

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext

from synthwright.core.error_redaction import hide_warnings
from synthwright.workspace.tracebacks import redact_error

recent_task_run_ids: deque[UUID] = deque(maxlen=100)
"""The task runs whose states the embedded server must persist before it shuts down."""


def define_task[**Parameters, Result](
    run_name: str,
) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Return a decorator that turns a function into a Prefect task with redacted exceptions.

    `run_name` may interpolate arguments in braces, but only public ones: Prefect stores it.
    """

    def decorate_function(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        @wraps(function)
        def call_with_redaction(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            hide_warnings()
            if context := TaskRunContext.get():
                recent_task_run_ids.append(context.task_run.id)
            try:
                return function(*args, **kwargs)
            except Exception as error:
                redacted_error = redact_error(error, [*args, *kwargs.values()])
            raise redacted_error

        return task(
            name=function.__name__.replace("_", "-"),
            task_run_name=run_name,
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=False,
        )(call_with_redaction)

    return decorate_function

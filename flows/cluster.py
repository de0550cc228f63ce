"""Execution on a Dask cluster. Only paths in the run's directory pass through the scheduler."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from prefect import Task
from prefect.task_runners import TaskRunner

from synthwright.core.errors import StudyError
from synthwright.core.parallel import cluster
from synthwright.tasks.remote import PickleReference, work_on_part
from synthwright.workspace.run import Run
from synthwright.workspace.storage import create_private_directory, remove_path

TaskCalls = Sequence[Mapping[str, Any]]
TaskMapper = Callable[[Task[..., Any], TaskCalls], Iterator[Any]]
"""Runs a task once for each set of arguments, and yields the results in their order."""


@contextmanager
def open_task_mapper(run: Run) -> Iterator[TaskMapper]:
    """Yield a `TaskMapper` for `run`, which uses the cluster in `operations.dask` if it is set.

    Within the block, `map_distributed` uses that cluster too.
    """
    address = run.load_study().operations.dask
    if address is None:
        yield _run_locally
        return
    with ExitStack() as stack:
        stack.callback(remove_path, create_private_directory(run.scratch))
        dask_runner = _connect_to_scheduler(address, stack)
        stack.callback(cluster.reset, cluster.set(partial(_map_on_cluster, dask_runner, run)))
        submit_calls = partial(_submit_to_cluster, dask_runner)
        # A single plan runs locally, which distributes its implicates, strata and metrics instead.
        yield lambda task, calls: (submit_calls if calls[1:] else _run_locally)(task, calls)


def _connect_to_scheduler(address: str, stack: ExitStack) -> TaskRunner[Any]:
    try:
        from prefect_dask.task_runners import DaskTaskRunner
    except ImportError:
        raise StudyError("operations.dask needs the extra: pip install prefect-dask") from None
    dask_runner = DaskTaskRunner(address=address)
    try:
        if stack.enter_context(dask_runner).client.scheduler_info()["workers"]:
            return dask_runner
    except OSError, TypeError:  # Dask raises TypeError for a TLS address without certificates.
        pass
    raise StudyError(
        f"operations.dask: no scheduler with workers answers at {address}. Start them and check "
        "Dask's TLS settings, or remove the key to run on this machine."
    )


def _run_locally(task: Task[..., Any], calls: TaskCalls) -> Iterator[Any]:
    return (task(**arguments) for arguments in calls)


def _submit_to_cluster(
    dask_runner: TaskRunner[Any], task: Task[..., Any], calls: TaskCalls
) -> Iterator[Any]:
    futures = [dask_runner.submit(task, dict(arguments)) for arguments in calls]
    return (future.result() for future in futures)


def _map_on_cluster(
    dask_runner: TaskRunner[Any], run: Run, function: Callable[[Any], Any], items: Iterable[Any]
) -> Iterable[Any]:
    function_reference = PickleReference.from_object(function, run)
    name = getattr(function, "func", function).__name__.strip("_").replace("_", " ")
    pending = []
    for number, item in enumerate(items, 1):
        reference = PickleReference.from_object(item, run)
        arguments = {"name": f"{name} {number}", "function": function_reference, "item": reference}
        pending.append((reference, dask_runner.submit(work_on_part, {"run": run, **arguments})))
    for reference, future in pending:
        result = future.result()
        yield result.load_object()
        for each in (reference, result):  # Together they may be as large as the table.
            each.path.unlink()

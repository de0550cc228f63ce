"""Progress reporting for a run, to the terminal and to the Prefect UI."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import cast
from uuid import UUID

import httpx
from prefect.artifacts import create_progress_artifact
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from synthwright.core.errors import RunCancelled
from synthwright.core.progress import Progress, ignore_progress

_UPDATE_INTERVAL_SECONDS = 2
_CANCELLED_MESSAGE = "The run was cancelled."

_subscriber: ContextVar[Progress] = ContextVar("subscriber", default=ignore_progress)


def create_progress_callback(stage: str) -> Progress:
    """Report the start of `stage`, and return a callback for it that any thread may call."""
    subscriber = _subscriber.get()
    subscriber(stage, 0, 1)
    return lambda activity, completed, total: subscriber(f"{stage}: {activity}", completed, total)


@contextmanager
def subscribe_to_progress(progress: Progress) -> Iterator[None]:
    """Send progress to `progress`, as well as to the existing subscribers, within the block."""
    outer_subscriber = _subscriber.get()

    def notify_subscribers(activity: str, completed: int, total: int) -> None:
        outer_subscriber(activity, completed, total)
        progress(activity, completed, total)

    token = _subscriber.set(notify_subscribers)
    try:
        yield
    finally:
        _subscriber.reset(token)


def check_cancellation() -> None:
    """Raise `RunCancelled` if the current flow run was cancelled in the UI."""
    if (context := FlowRunContext.get()) and _is_cancelled(context):
        raise RunCancelled(_CANCELLED_MESSAGE)


def _is_cancelled(context: FlowRunContext) -> bool:
    assert context.flow_run is not None
    with suppress(httpx.HTTPError, ObjectNotFound):  # A run outlasts a restart of the server.
        state = cast(SyncPrefectClient, context.client).read_flow_run(context.flow_run.id).state
        return state is not None and (state.is_cancelling() or state.is_cancelled())
    return False


@contextmanager
def report_progress_to_ui() -> Iterator[None]:
    """Show the current activity in one progress artifact of the flow run, within the block.

    Prefect stops only the flow runs of deployments, so the first report after a cancellation
    raises `RunCancelled`.
    """
    context = FlowRunContext.get()
    assert context is not None
    artifact_id = cast(UUID, create_progress_artifact(0, description="Starting"))
    last_update_time, is_cancelled = time.monotonic(), False

    def update_artifact(activity: str, percent: float) -> None:
        with suppress(Exception):  # A failed progress update must not fail the run.
            context.client.update_artifact(
                artifact_id, ArtifactUpdate(data=percent, description=activity)
            )

    def report_progress(activity: str, completed: int, total: int) -> None:
        nonlocal last_update_time, is_cancelled
        if time.monotonic() - last_update_time > _UPDATE_INTERVAL_SECONDS:
            last_update_time = time.monotonic()
            update_artifact(activity, 100 * completed / max(total, 1))
            if not is_cancelled and (is_cancelled := _is_cancelled(context)):
                raise RunCancelled(_CANCELLED_MESSAGE)

    with subscribe_to_progress(report_progress):
        yield
    update_artifact("Finished", 100.0)

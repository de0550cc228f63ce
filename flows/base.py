"""Common flow configuration: no result persistence, and final states named by outcome."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Flow, State, flow
from prefect.client.schemas import StateType

from synthwright.core.errors import (
    AwaitingApproval,
    DataError,
    StudyError,
    SynthwrightError,
    ThresholdsNotMet,
)
from synthwright.schemas.record import RunState
from synthwright.workspace.tracebacks import redact_error

_FAILURE_STATES = {
    RunState.THRESHOLDS_NOT_MET: (StateType.FAILED, ThresholdsNotMet),
    RunState.REJECTED: (StateType.FAILED, ThresholdsNotMet),
    RunState.BAD_INPUT: (StateType.FAILED, DataError),
    RunState.CRASHED: (StateType.CRASHED, SynthwrightError),
}


def _is_loggable_record(log_record: logging.LogRecord) -> bool:
    """Whether `log_record` is anything but the traceback of a `SynthwrightError`.

    Prefect treats a failed final state as an unexpected exception, and logs a traceback for it.
    """
    return not (log_record.exc_info and isinstance(log_record.exc_info[1], SynthwrightError))


for _logger_name in ("prefect.engine", "prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger_name).addFilter(_is_loggable_record)


def define_flow[**Parameters](
    name: str, run_name: str | Callable[[], str] | None = None
) -> Callable[[Callable[Parameters, Any]], Flow[Parameters, Any]]:
    """Return a decorator that turns a function into the Prefect flow `synthwright-<name>`.

    `run_name` names its flow runs. Prefect stores a flow's parameters, so they must be paths and
    public options only.
    """

    def decorate_function(function: Callable[Parameters, Any]) -> Flow[Parameters, Any]:
        @wraps(function)
        def call_with_redaction(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                redacted_error = redact_error(error)
            return build_final_state(to_run_state(redacted_error), str(redacted_error))

        # The automations distinguish these flows from an agency's other flows by this prefix.
        return flow(
            name=f"synthwright-{name}",
            flow_run_name=run_name,
            persist_result=False,
            log_prints=False,
        )(call_with_redaction)

    return decorate_function


def to_run_state(error: SynthwrightError) -> RunState:
    """Return the final state of a run that raised `error`."""
    match error:
        case StudyError() | DataError():
            return RunState.BAD_INPUT
        case ThresholdsNotMet():
            return RunState.THRESHOLDS_NOT_MET
        case AwaitingApproval():
            return RunState.AWAITING_APPROVAL
    return RunState.CRASHED


def format_state_name(outcome: RunState) -> str:
    """The name of `outcome` in Prefect, such as `ThresholdsNotMet`."""
    return outcome.title().replace("-", "")


def build_final_state(outcome: RunState, message: str) -> State[Any]:
    """Build the Prefect state for `outcome` and `message`.

    A flow that is called directly raises the error of a failed state.
    """
    name = format_state_name(outcome)
    if outcome not in _FAILURE_STATES:
        return State(type=StateType.COMPLETED, name=name, message=message)
    state_type, error_class = _FAILURE_STATES[outcome]
    return State(type=state_type, name=name, message=message, data=error_class(message))

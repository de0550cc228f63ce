"""Studies as Prefect deployments, run by this process: on a schedule, an event or a new file."""

import asyncio
import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.resources import files
from string import Template
from typing import Any, cast
from uuid import UUID

import yaml
from prefect import Flow, get_client
from prefect.blocks.webhook import Webhook
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import TerminationSignal
from prefect.logging import get_logger
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from synthwright.core.error_redaction import redact_exception
from synthwright.flows.release import release_run
from synthwright.flows.run import rerun_study, run_study
from synthwright.flows.run_entries import build_study_resource, reconcile_workspace
from synthwright.flows.validation import validate_request
from synthwright.governance.retention import clear_old_runs
from synthwright.workspace.deployment_config import RUN_REQUESTED_EVENT, DeployedStudy
from synthwright.workspace.file_watcher import FileWatcher
from synthwright.workspace.study_directory import StudyDirectory

# A study's deployments share its name, by which programs address them, so a tag tells them apart.
_PURPOSES = {
    run_study.name: "new run",
    rerun_study.name: "rerun",
    release_run.name: "publish",
    validate_request.name: "validate",
}
_POLL_INTERVAL_SECONDS = 2
_RECONCILE_INTERVAL_SECONDS = 5
_RETENTION_INTERVAL_SECONDS = 3600


def serve_studies(studies: list[DeployedStudy], on_ready: Callable[[], object]) -> None:
    """Deploy `studies`, call `on_ready`, and execute their flow runs.

    Returns when the process is interrupted or terminated, and pauses the schedules then.
    """
    runner = Runner(
        name="synthwright", query_seconds=_POLL_INTERVAL_SECONDS, pause_on_shutdown=True
    )
    for deployed_study in studies:
        operations = deployed_study.study.operations
        deployment_id, *_ = [
            cast(UUID, runner.add_deployment(deployment))
            for deployment in _build_deployments(deployed_study)
        ]
        if operations.watch:
            watcher = FileWatcher(operations.watch, is_batched=bool(deployed_study.study.tables))
            poll_job = partial(_start_runs_for_new_files, watcher, deployment_id)
            _start_periodic_job(
                poll_job, min(_POLL_INTERVAL_SECONDS, operations.watch.quiet_seconds)
            )
        if operations.keep_confidential_days is not None:
            _start_periodic_job(
                partial(_enforce_retention, deployed_study), _RETENTION_INTERVAL_SECONDS
            )
    for workspace in {deployed_study.workspace for deployed_study in studies}:
        _start_periodic_job(partial(reconcile_workspace, workspace), _RECONCILE_INTERVAL_SECONDS)
    on_ready()
    with suppress(KeyboardInterrupt, TerminationSignal):
        asyncio.run(runner.start())


def _build_deployments(deployed_study: DeployedStudy) -> Iterator[RunnerDeployment]:
    name, operations = deployed_study.study.name, deployed_study.study.operations
    workspace_parameters = {"workspace": str(deployed_study.workspace)}
    path_parameters = workspace_parameters | {"study": str(deployed_study.path)}
    schedule = operations.schedule
    event_parameters = {"trigger": "event", "reason": "{{ event.event }}"}
    triggers = [
        DeploymentEventTrigger(
            expect={RUN_REQUESTED_EVENT},
            match=build_study_resource(name),
            parameters=event_parameters,
        )
    ]
    if operations.events:
        triggers.append(
            DeploymentEventTrigger(expect=set(operations.events), parameters=event_parameters)
        )
    yield _build_deployment(
        run_study,
        name,
        parameters=path_parameters,
        schedule=schedule
        and Cron(schedule.cron, timezone=schedule.timezone, parameters={"trigger": "schedule"}),
        triggers=triggers,
        concurrency_limit=1,  # Later runs wait in the server's queue, and take no process.
    )
    yield _build_deployment(rerun_study, name, parameters=path_parameters)
    yield _build_deployment(release_run, name, parameters=workspace_parameters)
    yield _build_deployment(validate_request, name, parameters=path_parameters)


def _build_deployment(flow: Flow[..., Any], name: str, **options: Any) -> RunnerDeployment:
    entrypoint_type = EntrypointType.MODULE_PATH
    return RunnerDeployment.from_flow(
        flow, name, tags=[_PURPOSES[flow.name], name], entrypoint_type=entrypoint_type, **options
    )


def _start_runs_for_new_files(watcher: FileWatcher, deployment_id: UUID) -> None:
    for file in watcher.poll_stable_files(time.monotonic()):
        with get_client(sync_client=True) as client:
            client.create_flow_run_from_deployment(
                deployment_id,
                parameters={
                    "input_file": str(file.path),
                    "trigger": "file",
                    "reason": file.path.name,
                },
                # The server persists this key, so a restart does not run the file again.
                idempotency_key=hashlib.sha256(repr((deployment_id, file)).encode()).hexdigest(),
            )
        watcher.mark_handled(file)


def _enforce_retention(deployed_study: DeployedStudy) -> None:
    study_directory = StudyDirectory(deployed_study.workspace / deployed_study.study.name)
    with study_directory.acquire_lock():
        clear_old_runs(study_directory, deployed_study.study.operations.keep_confidential_days)


def _start_periodic_job(job: Callable[[], None], interval_seconds: float) -> None:
    def run_forever() -> None:
        while True:
            try:
                job()
            except Exception as error:  # A directory or the server may be briefly unavailable.
                get_logger("synthwright").warning("%s", redact_exception(error))
            time.sleep(interval_seconds)

    threading.Thread(target=run_forever, daemon=True).start()


def install_automations(notify_url: str | None) -> None:
    """Install the crash detection automation and, if `notify_url` is set, the failure webhook."""
    _install_automation("crash-silent-runs")
    if notify_url:
        webhook = Webhook.model_validate(
            {"url": notify_url, "headers": {"Content-Type": "application/json"}}
        )
        block_id = webhook.save("synthwright-notify", overwrite=True)
        _install_automation("notify-bad-endings", WEBHOOK_BLOCK_ID=block_id)


def _install_automation(name: str, **substitutions: object) -> None:
    text = files("synthwright.deployments").joinpath(f"automations/{name}.yaml").read_text()
    automation = AutomationCore.model_validate(
        yaml.safe_load(Template(text).substitute(substitutions))
    )
    with get_client(sync_client=True) as client:
        if existing_automations := client.read_automations_by_name(automation.name):
            client.update_automation(existing_automations[0].id, automation)
        else:
            client.create_automation(automation)

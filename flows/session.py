"""Finds or starts the Prefect server for a command. Enter a session before importing Prefect."""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import httpx

from synthwright.core.errors import StudyError, SynthwrightError
from synthwright.flows import server
from synthwright.workspace.locks import acquire_lock, is_locked
from synthwright.workspace.storage import create_private_directory, write_private_file

_STARTUP_TIMEOUT_SECONDS = 180
_FLUSH_TIMEOUT_SECONDS = 10
_FILESYSTEM_LEASE_STORAGE = "prefect.server.concurrency.lease_storage.filesystem"


@dataclass(frozen=True)
class PrefectSession:
    api_url: str
    password_file: Path | None  # None for a server that the agency runs.


@contextmanager
def open_prefect_session(
    workspace: Path, *, ui_port: int | None = None
) -> Iterator[PrefectSession]:
    """Connect to `PREFECT_API_URL`, else to the `serve` of `workspace`, else start a server.

    With `ui_port`, the started server has a UI and a scheduler, and other commands use it too.
    """
    prefect_home = create_private_directory(create_private_directory(workspace) / ".prefect")
    # Prefect's own fallback server would outlive a killed command.
    os.environ.update(PREFECT_HOME=str(prefect_home), PREFECT_SERVER_EPHEMERAL_ENABLED="false")
    if ui_port is None:  # The command prints its own output; Prefect's log is in the UI.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if url := os.environ.get("PREFECT_API_URL"):
        _import_flows()
        _check_server_connection(url)
        yield PrefectSession(url, None)
        return
    with ExitStack() as stack:
        # Two concurrent first starts would both create the password and the database.
        with acquire_lock(prefect_home / "start.lock"):
            password_file = _configure_authentication(prefect_home)
            if is_locked(prefect_home / "serve.lock"):
                url = os.environ["PREFECT_API_URL"] = (prefect_home / "serve.url").read_text()
                _import_flows()
            else:
                url = stack.enter_context(_start_embedded_server(prefect_home, ui_port))
                if ui_port is not None:
                    write_private_file(prefect_home / "serve.url", url)
                    stack.enter_context(acquire_lock(prefect_home / "serve.lock"))
        yield PrefectSession(url, password_file)


def has_running_server(workspace: Path) -> bool:
    """Whether `open_prefect_session` would connect to a server, and not start one."""
    lock_path = workspace / ".prefect" / "serve.lock"
    return bool(os.environ.get("PREFECT_API_URL")) or (lock_path.exists() and is_locked(lock_path))


def _import_flows() -> None:
    with server.suspend_gc():
        import_module("synthwright.flows.run")


def _configure_authentication(prefect_home: Path) -> Path:
    """Set the API password in the environment, and return the path of its file.

    Without a password, any local user could reach the API, and through it the data.
    """
    path = prefect_home / "password"
    if not path.exists():
        write_private_file(path, f"synthwright:{secrets.token_urlsafe(24)}")
    password = path.read_text().strip()
    os.environ.update(PREFECT_API_AUTH_STRING=password, PREFECT_SERVER_API_AUTH_STRING=password)
    # An agency's proxy must not be sent the password. The lower-case variable takes precedence.
    no_proxy_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, (no_proxy_hosts, server.HOST)))
    return path


@contextmanager
def _start_embedded_server(prefect_home: Path, ui_port: int | None) -> Iterator[str]:
    arguments = ["0"] if ui_port is None else [str(ui_port), "--ui"]
    settings = {
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"http://{server.HOST}",
        # In memory, a lease is lost with the server, and so never expires to free its slot.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": _FILESYSTEM_LEASE_STORAGE,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(prefect_home / "ui"),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        # Prefect rounds this down, and at zero busy-waits on one core.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    }
    log_path = prefect_home / "server.log"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(
            [sys.executable, "-P", "-m", server.__name__, *arguments],
            env=settings | os.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            process_group=0,  # Ctrl-C must leave it time to record how the run ended.
        ) as process,
    ):
        assert process.stdout is not None
        if not (port := process.stdout.readline().strip()):
            raise StudyError(
                f"Cannot listen on {server.HOST}:{ui_port or 0}. Choose another --port."
            )
        url = os.environ["PREFECT_API_URL"] = f"http://{server.HOST}:{port}/api"
        _import_flows()  # Takes seconds, so it overlaps with the server's startup.
        try:
            httpx.get(f"{url}/health", timeout=_STARTUP_TIMEOUT_SECONDS).raise_for_status()
        except httpx.HTTPError:
            raise SynthwrightError(f"Prefect's server did not start. See {log_path}.") from None
        try:
            yield url
        finally:
            with suppress(Exception):  # Monitoring only: the run record is already stored.
                _wait_for_task_states()


def _check_server_connection(url: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        hint = "Check the address, and set PREFECT_API_AUTH_STRING to the server's password"
        problem = f"answers {error.response.status_code}"
    except httpx.HTTPError, RuntimeError:
        problem, hint = "does not answer", "Start it, or unset the variable to run without it"
    else:
        return
    raise StudyError(f"The server in PREFECT_API_URL {problem}. {hint}.")


def _wait_for_task_states() -> None:
    """Wait until the server has persisted the final states of the recent task runs.

    Task states reach the database through a queue that the server discards on shutdown.
    """
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter, TaskRunFilterId
    from prefect.logging.handlers import APILogHandler

    from synthwright.tasks.base import recent_task_run_ids

    APILogHandler().flush()
    task_run_ids = list(set(recent_task_run_ids))
    task_run_filter = TaskRunFilter(id=TaskRunFilterId(any_=task_run_ids))
    deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
    with get_client(sync_client=True) as client:
        while task_run_ids and time.monotonic() < deadline:
            states = [run.state for run in client.read_task_runs(task_run_filter=task_run_filter)]
            if sum(bool(state and state.is_final()) for state in states) == len(task_run_ids):
                return
            time.sleep(0.1)

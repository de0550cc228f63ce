"""One `synthwright serve` for all these tests, since a Prefect server is slow to start."""

import json
import os
import re
import sys
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

from support.service import (
    COMMAND,
    Service,
    build_guarded_environment,
    run_in_background,
    wait_until,
    write_study,
)


@pytest.fixture(scope="session")
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", received=received)
        server.shutdown()


@pytest.fixture(scope="session")
def scheduled_time():
    """When the study `scheduled` is first due: after the tests, and in a zone other than UTC."""
    now = datetime.now(ZoneInfo("Asia/Kolkata"))
    return now.replace(second=0, microsecond=0) + timedelta(hours=12)


@pytest.fixture(scope="package")
def service(tmp_path_factory, webhook, scheduled_time):
    directory = tmp_path_factory.mktemp("agency")
    (directory / "incoming").mkdir()
    cron = f"{scheduled_time.minute} {scheduled_time.hour} * * *"
    operations = {
        "scheduled": {"schedule": {"cron": cron, "timezone": "Asia/Kolkata"}},
        "checked": {},
        "governed": {},
        "steward": {},
        "evented": {"events": ["warehouse.table.refreshed"]},
        "watched": {"watch": {"folder": "incoming", "pattern": "*.csv", "quiet_seconds": 2}},
    }
    studies = [
        write_study(directory, name, operations=settings) for name, settings in operations.items()
    ]
    environment, log_path = (
        build_guarded_environment(directory / "sockets.log"),
        directory / "serve.log",
    )
    command = [*COMMAND, "serve", *studies, "--port", "0", "--notify", webhook.url]
    with run_in_background(command, log_path, env=environment) as process:
        wait_until(lambda: "Serving." in log_path.read_text() or process.poll() is not None)
        assert process.poll() is None, log_path.read_text()
        url, password_file = re.search(r"is at (\S+), .* in (.+)", log_path.read_text()).groups()
        with open(password_file) as file:  # noqa: PTH123
            yield Service(directory, url, file.read(), environment)


@pytest.fixture
def cli(service, capfd):
    """Runs the command line in this process, against the service's server."""
    from prefect.context import get_settings_context
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from synthwright.cli.main import main

    def run_cli(*arguments):
        argv = ["synthwright", *map(str, arguments)]
        with mock.patch.object(sys, "argv", argv), pytest.raises(SystemExit) as exit_info:
            main()
        return SimpleNamespace(status=exit_info.value.code, text="".join(capfd.readouterr()))

    settings = {PREFECT_API_URL: f"{service.url}/api", PREFECT_API_AUTH_STRING: service.password}
    with (
        mock.patch.dict(os.environ, service.connection),
        temporary_settings(settings),
        # Prefect's own threads see only these settings, and would start a server of their own.
        mock.patch("prefect.context.GLOBAL_SETTINGS_CONTEXT", get_settings_context()),
    ):
        yield run_cli

"""The review site as `serve` runs it, with the real release steps and Prefect server."""

import re

from support.review_site import enrol_client
from support.service import COMMAND, read_hosts, run_in_background, wait_until, write_study


def test_serve_review_only_passkey_approval_publishes_and_updates_prefect(service, cli):
    release = {"approvers": [{"name": "Chair"}], "destination": {"folder": "reviewed"}}
    study = write_study(service.directory, "passkey", release=release)
    assert cli("run", study).status == 4
    (run,) = service.list_runs("passkey")
    command = [*COMMAND, "serve", study, "--review-only", "--review-port", "0"]
    log_path, environment = service.directory / "site.log", service.environment | service.connection
    with run_in_background(command, log_path, env=environment) as process:
        wait_until(lambda: "Serving." in log_path.read_text() or process.poll() is not None)
        origin = re.search(r"review site is at (\S+)", log_path.read_text())[1]
        client = enrol_client(origin, run, "Chair")
        client.timeout = 180
        assert client.submit_decision(run).is_success
    assert service.get_flow_run(run)["state_name"] == "Released"
    assert len(list((service.directory / "reviewed").iterdir())) == 1
    assert "Chair approved it" in cli("verify", run.directory).text
    assert read_hosts(service.directory / "sockets.log") <= {"127.0.0.1"}

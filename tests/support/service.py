"""A real `synthwright serve`, and ways to drive it and to wait for it."""

import json
import os
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from support.datasets import generate_people
from support.external_dependencies import REPOSITORY
from synthwright.workspace.study_directory import StudyDirectory

COMMAND = [sys.executable, "-m", "synthwright"]
_CHECKS_THAT_APPLY = (
    "one_way", "two_way", "two_way_mean", "detection_auc", "copied_rows", "copied_outliers",
    "copied_values", "copied_columns", "copied_isolated_rows", "near_copies",
    "near_copied_outliers", "membership_distance", "membership_tables", "membership_tpr",
    "membership_outliers", "membership_small_groups", "attribute_inference",
    "membership_reconstruction", "attribute_reconstruction",
)  # fmt: skip
_COUNT_CHECKS = ("proven_copying", "copied_records")


def write_study(directory, name, data=None, checks=(), **settings):
    """Only the given checks can fail, so that no test depends on the luck of a fresh seed."""
    limits = dict.fromkeys(_CHECKS_THAT_APPLY, 1) | dict.fromkeys(_COUNT_CHECKS, 1e6) | dict(checks)
    if data is None:  # Studies in one workspace would share the ledger's limits on the same rows.
        data = generate_people(3000, seed=zlib.crc32(name.encode()))
    data.to_csv(directory / f"{name}.csv", index=False)
    study = {"name": name, "input": {"path": f"{name}.csv"}, "synthesis": {"method": "cart"}}
    path = directory / f"{name}.yaml"
    path.write_text(json.dumps(study | {"thresholds": {"checks": limits}} | settings))
    return path


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "What the test waited for did not happen."
        time.sleep(0.3)
    return result


def build_guarded_environment(socket_log):
    """No Prefect setting is inherited, so that the product has to make its own."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PREFECT", "DO_NOT_TRACK", "SYNTHWRIGHT_WORKSPACE", "CI"))
    }
    paths = [str(REPOSITORY / "tests/operations/guard"), os.environ.get("PYTHONPATH")]
    search_path = os.pathsep.join(filter(None, paths))
    return inherited | {"PYTHONPATH": search_path, "SOCKET_LOG": str(socket_log)}


def build_seeded_environment(directory):
    """`build_guarded_environment`, in which a command's secret seeds are always the same."""
    return build_guarded_environment(directory / "sockets.log") | {"TEST_SEED": "1"}


def read_hosts(socket_log):
    return set(socket_log.read_text().split())


@contextmanager
def run_in_background(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


@dataclass
class Service:
    directory: Path
    url: str
    password: str
    environment: dict

    @property
    def workspace(self):
        return self.directory / "workspace"

    @property
    def connection(self):
        return {"PREFECT_API_URL": f"{self.url}/api", "PREFECT_API_AUTH_STRING": self.password}

    def get_study(self, name):
        return StudyDirectory(self.workspace / name)

    def list_runs(self, name):
        return [
            self.get_study(name).get_run(entry.run_id)
            for entry in self.get_study(name).ledger.list_entries()
        ]

    def wait_for_runs(self, name, run_count):
        """The study's first runs, once Prefect shows that they are over."""

        def find_ended_runs():
            runs = self.list_runs(name)[:run_count]
            ended_runs = [run for run in runs if self.has_ended(run)]
            return ended_runs if len(ended_runs) == run_count else None

        return wait_until(find_ended_runs)

    def has_ended(self, run):
        flow_run = self.get_flow_run(run)
        return flow_run["end_time"] or flow_run["state_type"] == "PAUSED"

    def call_api(self, path, body=None):
        method = "GET" if body is None else "POST"
        auth = tuple(self.password.split(":"))
        url = f"{self.url}/api/{path}"
        for _ in range(10):  # A busy SQLite answers 503, which Prefect's own client retries too.
            response = httpx.request(method, url, json=body, auth=auth, timeout=60)
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            time.sleep(1)
        return response.raise_for_status().json() if response.content else None

    def get_flow_run(self, run):
        return self.call_api(f"flow_runs/{run.read_record().flow_run_id}")

    def list_for_run(self, kind, run):
        return self.call_api(
            f"{kind}/filter", {"flow_runs": {"id": {"any_": [run.read_record().flow_run_id]}}}
        )

    def start_deployment(self, deployment, **parameters):
        deployment_record = self.call_api(f"deployments/name/{deployment}")
        return self.call_api(
            f"deployments/{deployment_record['id']}/create_flow_run", {"parameters": parameters}
        )

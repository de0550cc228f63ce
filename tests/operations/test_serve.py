"""`synthwright serve`."""

import json
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from support.datasets import generate_people
from support.service import COMMAND, read_hosts, wait_until, write_study
from synthwright.schemas.record import RunState, Trigger


def emit_event(service, name, resource):
    event = {"event": name, "resource": {"prefect.resource.id": resource}, "id": str(uuid.uuid4())}
    service.call_api("events", [event | {"occurred": datetime.now(UTC).isoformat()}])


@pytest.fixture(scope="module")
def event_run(service):
    emit_event(service, "warehouse.table.refreshed", "warehouse.people")
    return service.wait_for_runs("evented", 1)[0]


def test_api_without_password_returns_401(service):
    for auth in (None, ("synthwright", "guess")):
        assert httpx.post(f"{service.url}/api/flow_runs/filter", auth=auth).status_code == 401
    assert isinstance(service.call_api("flow_runs/filter", {}), list)


def test_serve_on_event_starts_run_and_second_event_draws_nothing(service, event_run):
    record = event_run.read_record()
    assert (record.state, record.origin.trigger) == (RunState.RELEASED, Trigger.EVENT)
    assert record.origin.reason == "warehouse.table.refreshed"
    emit_event(service, "synthwright.run.requested", "synthwright.study.evented")
    assert service.wait_for_runs("evented", 2)[1].read_record().state is RunState.UNCHANGED


def test_serve_after_run_exposes_tasks_artifacts_and_event(service, event_run):
    flow_run = service.get_flow_run(event_run)
    assert (flow_run["name"], flow_run["state_name"]) == (f"evented {event_run.id}", "Released")
    tasks = {task["name"] for task in service.list_for_run("task_runs", event_run)}
    assert {"Step 2: synthesize, attempt 1", "Step 3: evaluate, attempt 1"} <= tasks
    artifacts = {
        a["key"] or a["type"]: a["data"] for a in service.list_for_run("artifacts", event_run)
    }
    assert artifacts["progress"] == 100
    assert artifacts["evented-attempts"].startswith("data:image/")
    checks = {check.name for check in event_run.read_record().get_attempt(1).verdict.checks}
    assert {row["Check"] for row in json.loads(artifacts["evented-attempt-1"])} == checks
    released = {"filter": {"event": {"name": ["synthwright.run.released"]}}}
    wait_until(lambda: event_run.id in json.dumps(service.call_api("events/filter", released)))


def test_serve_on_new_file_starts_run_and_rerun_applies_overrides(service):
    generate_people(2500, seed=1).to_csv(service.directory / "incoming/q2.csv", index=False)
    (first,) = service.wait_for_runs("watched", 1)
    assert (first.read_record().state, first.read_record().origin.trigger) == (
        RunState.RELEASED,
        Trigger.FILE,
    )
    assert first.read_record().preparation.rows_read == 2500

    with pytest.raises(httpx.HTTPStatusError):
        service.start_deployment("synthwright-rerun/watched", run=first.id, exact="perhaps")
    overrides = ["synthesis.rows=2000"]
    service.start_deployment(
        "synthwright-rerun/watched", run=first.id, overrides=overrides, reason="Smaller"
    )
    record = service.wait_for_runs("watched", 2)[1].read_record()
    assert record.origin.describe() == f"A new draw from the study of run {first.id}: Smaller"
    assert (record.study_version, record.earlier_releases) == (2, (first.id,))
    assert record.get_attempt(1).revision.plan.rows == 2000


def test_server_with_concurrency_lease_stores_it_on_disk(service):
    service.call_api("v2/concurrency_limits/", {"name": "one", "limit": 1})
    lease = service.call_api(
        "v2/concurrency_limits/increment-with-lease", {"names": ["one"], "slots": 1}
    )
    assert list((service.workspace / ".prefect").rglob(f"{lease['lease_id']}*"))


def test_run_with_active_serve_uses_its_server(service):
    study = write_study(service.directory, "one-shot", rules=["age < 50"])
    assert subprocess.run([*COMMAND, "run", study], env=service.environment).returncode == 2
    assert service.get_flow_run(service.list_runs("one-shot")[0])["state_name"] == "BadInput"


def test_serve_on_schedule_releases_once_then_reports_unchanged(service, scheduled_time):
    deployment = service.call_api("deployments/name/synthwright-run/scheduled")
    query = {"deployments": {"id": {"any_": [deployment["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}
    wait_until(lambda: len(service.call_api("flow_runs/filter", query)) >= 2)
    for day, flow_run in enumerate(service.call_api("flow_runs/filter", query)[:2]):
        start_time = datetime.fromisoformat(flow_run["next_scheduled_start_time"])
        assert start_time == scheduled_time + timedelta(days=day)
        details = {"scheduled_time": datetime.now(UTC).isoformat()}  # Brings the run forward.
        body = {"state": {"type": "SCHEDULED", "state_details": details}, "force": True}
        service.call_api(f"flow_runs/{flow_run['id']}/set_state", body)
    first, second = service.wait_for_runs("scheduled", 2)
    assert (first.read_record().state, first.read_record().origin.trigger) == (
        RunState.RELEASED,
        Trigger.SCHEDULE,
    )
    assert service.get_flow_run(second)["state_name"] == "Unchanged"
    assert first.id in second.read_record().message
    assert not second.release.exists() and not second.gold_directory.exists()


def test_serve_in_all_processes_contacts_only_loopback(service, event_run):
    assert (
        {"127.0.0.1"} <= read_hosts(service.directory / "sockets.log") <= {"127.0.0.1", "localhost"}
    )

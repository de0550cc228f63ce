"""The Prefect UI, in Chromium, as a steward uses it."""

import re
import subprocess

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect, sync_playwright

from support.external_dependencies import require_program
from support.service import COMMAND, wait_until, write_study
from synthwright.governance.identity import get_current_account
from synthwright.schemas.record import RunState, Trigger

BOARD = {"approvers": [{"name": "Chair", "account": get_current_account()}]}
TIMEOUT_MILLISECONDS = 60_000


@pytest.fixture(scope="module")
def page(service):
    with sync_playwright() as playwright:
        resolver_rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=[resolver_rules]
        )
        page, requested_urls = browser.new_page(viewport={"width": 1300, "height": 1500}), []
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(f"{service.url}/v2/runs")
        page.locator("input[type=password]").fill(service.password)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Logout").wait_for()
        yield page
    assert all(url.startswith((service.url, "data:", "blob:")) for url in requested_urls)


def expect_text(page, text, **options):
    expect(page.get_by_text(text, **options).first).to_be_visible(timeout=TIMEOUT_MILLISECONDS)


def open_entry(page, service, run, state_name, tab="Logs"):
    """Open the page of `run` once it has `state_name`, and check that the page shows it."""
    wait_until(lambda: service.get_flow_run(run)["state_name"] == state_name)
    page.goto(f"{service.url}/v2/runs/flow-run/{run.read_record().flow_run_id}?tab={tab}")
    expect_text(page, f"{run.directory.parent.name} {run.id}")
    expect_text(page, state_name, exact=True)


def choose_action(page, action):
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=action).click()
    dialog = page.locator("[role=dialog], [role=alertdialog]")
    dialog.get_by_role(
        "button", name=re.compile("^(Retry|Resume|Submit|Confirm|Cancel .*)")
    ).click()
    dialog.wait_for(state="hidden")


def submit_run_form(page, text):
    """Fill the first field with `text` and submit. Return whether the browser sent `text`.

    Prefect's form may not have a field's value yet when it is clicked, and then starts nothing.
    """
    page.locator("textarea").first.fill(text)
    try:
        with page.expect_request("**/create_flow_run", timeout=TIMEOUT_MILLISECONDS / 2) as sent:
            page.get_by_role("button", name="Submit").click()
    except PlaywrightTimeoutError:
        return False
    return text in sent.value.post_data


def list_entry_names(service, run):
    entries = service.call_api("flow_runs/filter", {"flow_runs": {"name": {"like_": run.id}}})
    return [entry["name"] for entry in entries]


def test_ui_follows_a_served_run_through_cancel_retry_approval_and_rerun(service, cli, page):
    write_study(service.directory, "steward", release=BOARD)
    service.start_deployment("synthwright-run/steward")
    (withdrawn,) = service.wait_for_runs("steward", 1)
    wait_until(lambda: service.get_flow_run(withdrawn)["state_type"] == "PAUSED")
    open_entry(page, service, withdrawn, "AwaitingApproval")
    expect_text(page, "Ask the approvers to read the dossier")

    choose_action(page, "Cancel")
    wait_until(lambda: withdrawn.read_record().state is RunState.CRASHED)
    open_entry(page, service, withdrawn, "Cancelled")
    choose_action(page, "Retry")
    _, run = service.wait_for_runs("steward", 2)
    origin = run.read_record().origin
    assert (origin.trigger, origin.parent) == (Trigger.RESUME, withdrawn.id)
    open_entry(page, service, withdrawn, "Crashed")

    flow_run_id = run.read_record().flow_run_id
    arguments = ["--workspace", service.workspace, "--reason", "Minutes, item 3"]
    assert cli("approve", flow_run_id, *arguments).status == 0
    open_entry(page, service, run, "Released", tab="Artifacts")
    page.get_by_text(f"steward-{run.id}-status").click()
    expect_text(page, "Approved by Chair")
    expect_text(page, str(run.review / "dossier.html"))

    open_entry(page, service, run, "Released")
    choose_action(page, "Retry")
    wait_until(
        lambda: "Retry changed nothing" in (service.get_flow_run(run)["state"]["message"] or "")
    )
    open_entry(page, service, run, "Released")
    assert len(service.list_runs("steward")) == 2
    assert list_entry_names(service, run) == [f"steward {run.id}"]

    deployment = service.call_api("deployments/name/synthwright-rerun/steward")
    page.goto(f"{service.url}/v2/deployments/deployment/{deployment['id']}/run")
    expect_text(page, "or its flow run ID, as the UI shows them")
    wait_until(lambda: submit_run_form(page, flow_run_id))
    assert service.wait_for_runs("steward", 3)[2].read_record().origin.parent == run.id


def test_ui_shows_a_rejection_made_while_no_server_was_reachable(service, cli, page, monkeypatch):
    assert cli("run", write_study(service.directory, "refused", release=BOARD)).status == 4
    (run,) = service.list_runs("refused")
    monkeypatch.setattr("synthwright.cli.commands.approve.has_running_server", lambda _: False)
    assert cli("approve", run.directory, "--reject", "--reason", "Too early").status == 3
    open_entry(page, service, run, "Rejected")
    entry = service.get_flow_run(run)
    assert entry["state_type"] == "FAILED" and "Too early" not in entry["state"]["message"]


def test_ui_explains_an_unattainable_limit_and_then_shows_its_waiver(service, cli, page):
    study = write_study(service.directory, "strict", checks={"detection_auc": 0.3})
    assert cli("check", study).status == 2
    assert cli("run", study).status == 3
    (run,) = service.list_runs("strict")
    assert len(run.read_record().attempts) == 1
    open_entry(page, service, run, "ThresholdsNotMet")
    expect_text(page, "It cannot be met: 0.3 is beyond 0.5")
    open_entry(page, service, run, "ThresholdsNotMet", tab="Artifacts")
    page.get_by_text("strict-attempt-1").click()
    expect_text(page, "0.5 is guessing")
    assert cli("approve", run.directory, "--waive", "detection_auc", "--reason", "Typo").status == 0
    open_entry(page, service, run, "Released")
    assert list_entry_names(service, run) == [f"strict {run.id}"]


def test_cancel_on_a_run_from_a_terminal_stops_it_before_release(service):
    study = write_study(service.directory, "stopped", synthesis={"implicates": 20})
    with subprocess.Popen([*COMMAND, "run", study], env=service.environment) as process:
        (run,) = wait_until(lambda: service.list_runs("stopped"))
        path = f"flow_runs/{run.read_record().flow_run_id}/set_state"
        service.call_api(path, {"state": {"type": "CANCELLING"}})
    assert process.returncode == 1
    assert (run.read_record().state, run.release.exists()) == (RunState.CRASHED, False)
    assert service.get_flow_run(run)["state_type"] == "CANCELLED"


def test_ui_tells_deployments_apart_and_names_a_refused_run(service, page):
    page.goto(f"{service.url}/v2/deployments?flowOrDeploymentName=steward")
    for purpose in ("new run", "rerun", "publish"):
        expect_text(page, purpose, exact=True)
    started = service.start_deployment("synthwright-run/steward", overrides=["synthesis.rowz=5"])
    wait_until(lambda: service.call_api(f"flow_runs/{started['id']}")["end_time"])
    page.goto(f"{service.url}/v2/runs/flow-run/{started['id']}")
    expect_text(page, "steward (not started)")
    expect_text(page, "BadInput", exact=True)

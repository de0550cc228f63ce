import errno
import signal
import subprocess
import sys
import threading
from unittest import mock

import pytest

from support.service import wait_until, write_study
from synthwright.core.errors import InputUnavailable
from synthwright.gold.related import build_gold
from synthwright.schemas.record import RunState, Trigger
from synthwright.workspace.serialization import hash_directory

KILL_IN_STEP_3_SCRIPT = """
import os, signal
from synthwright.cli.main import main
from synthwright.pipeline import run_steps
run_steps.run_evaluation = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_rerun_after_sigkill_finalizes_run_and_resumes_from_last_step(service, cli, webhook):
    study = write_study(service.directory, "killed")
    command = [sys.executable, "-c", KILL_IN_STEP_3_SCRIPT, "run", study]
    process = subprocess.run(command, env=service.environment | service.connection)
    assert process.returncode == -signal.SIGKILL
    (killed,) = service.list_runs("killed")
    assert service.get_flow_run(killed)["state_name"] == "Running"
    assert "crashed" in cli("status", study).text

    (service.directory / "killed.csv").unlink()
    with mock.patch(
        "synthwright.pipeline.run_steps.synthesize_candidate", side_effect=AssertionError
    ):
        assert cli("rerun", killed.directory).status == 0
    _, resumed = service.list_runs("killed")
    assert (resumed.read_record().origin.trigger, resumed.read_record().origin.parent) == (
        Trigger.RESUME,
        killed.id,
    )
    assert resumed.read_record().get_attempt(1).candidate_sha256 == hash_directory(
        killed.get_candidate_directory(1)
    )
    assert killed.read_record().state is RunState.CRASHED and not killed.release.exists()
    assert service.get_flow_run(killed)["state_name"] == "Crashed"
    notification = {"text": f"Synthwright: killed {killed.id} ended as Crashed"}
    wait_until(lambda: notification in webhook.received)


def test_run_with_full_disk_leaves_no_release_and_rerun_only_packages(service, cli):
    def raise_disk_full(table, path, *_, **__):
        path.write_text("half a file")
        raise OSError(errno.ENOSPC, "full")

    with mock.patch("synthwright.release.package.write_table", raise_disk_full):
        result = cli("run", write_study(service.directory, "full"))
    (stopped,) = service.list_runs("full")
    assert result.status == 1 and "Free some space" in result.text
    assert not list(stopped.directory.rglob("synthetic*")) and not stopped.release.exists()

    with mock.patch("synthwright.pipeline.run_steps.run_evaluation", side_effect=AssertionError):
        assert cli("rerun", stopped.directory).status == 0
    assert "latest data: 1 of 3" in cli("status", service.directory / "full.yaml").text


def test_run_on_keyboard_interrupt_records_crash(service, cli):
    with mock.patch(
        "synthwright.pipeline.run_steps.synthesize_candidate", side_effect=KeyboardInterrupt
    ):
        assert cli("run", write_study(service.directory, "interrupted")).status == 130
    (run,) = service.list_runs("interrupted")
    assert (
        run.read_record().state is RunState.CRASHED
        and "synthwright rerun" in run.read_record().message
    )
    assert service.get_flow_run(run)["state_name"] == "Crashed"


def test_run_interrupted_after_release_stays_released_in_ledger(service, cli):
    with mock.patch("synthwright.pipeline.run_steps.write_dossier") as write_mock:
        write_mock.side_effect = [KeyboardInterrupt, None]
        cli("run", write_study(service.directory, "just-out"))
    assert len(service.get_study("just-out").list_releases()) == 1


@pytest.mark.parametrize(("failure_count", "status"), [(2, 0), (3, 2)])
def test_run_with_unavailable_input_retries_as_configured(service, cli, failure_count, status):
    study = write_study(
        service.directory, f"away{failure_count}", operations={"read_retry_seconds": [0, 0]}
    )
    effects = [InputUnavailable("The network share is unavailable.")] * failure_count + [
        mock.DEFAULT
    ]
    with mock.patch(
        "synthwright.pipeline.run_steps.build_gold",
        wraps=build_gold,
        side_effect=effects,
    ) as build_mock:
        assert cli("run", study).status == status
    assert build_mock.call_count == 3


def test_run_with_bad_input_does_not_retry(service, cli, webhook):
    study = write_study(service.directory, "bad", rules=["age < 50"])
    with mock.patch("synthwright.pipeline.run_steps.build_gold", wraps=build_gold) as build_mock:
        assert cli("run", study).status == 2
    (run,) = service.list_runs("bad")
    assert build_mock.call_count == 1
    assert (run.confidential / "failing_rows.csv").exists() and (
        run.review / "dossier.html"
    ).exists()
    wait_until(lambda: {"text": f"Synthwright: bad {run.id} ended as BadInput"} in webhook.received)


def test_run_with_locked_study_waits_for_lock(service, cli):
    from synthwright.tasks.progress import subscribe_to_progress

    study, run_blocked = (
        write_study(service.directory, "queued", rules=["age < 50"]),
        threading.Event(),
    )
    run_counts = []

    def hold_lock_until_contended(lock_acquired):
        with service.get_study("queued").acquire_lock():
            lock_acquired.set()
            if run_blocked.wait(60):
                run_counts.append(len(service.list_runs("queued")))

    threading.Thread(
        target=hold_lock_until_contended, args=[lock_acquired := threading.Event()]
    ).start()
    lock_acquired.wait()
    with subscribe_to_progress(
        lambda activity, *_: activity.startswith("Waiting") and run_blocked.set()
    ):
        cli("run", study)
    assert run_counts == [0] and len(service.list_runs("queued")) == 1

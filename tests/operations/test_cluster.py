import json
import sys
from contextlib import ExitStack
from functools import partial

import pytest

from support.datasets import PANEL, generate_panel
from support.service import run_in_background, wait_until, write_study
from synthwright.audit.procedure import RefitCounts, audit_study
from synthwright.core import row_blocks
from synthwright.evaluation import block_sample


@pytest.fixture(scope="module")
def tls_settings(tmp_path_factory):
    """Dask's settings for a new self-signed certificate, which every party presents and trusts."""
    import dask
    from distributed import Security

    directory, security = tmp_path_factory.mktemp("tls"), Security.temporary()
    certificate_path, key_path = directory / "host.pem", directory / "host.key"
    certificate_path.write_text(security.tls_client_cert)
    key_path.write_text(security.tls_client_key)
    prefix = "DASK_DISTRIBUTED__COMM__"
    settings = {
        f"{prefix}REQUIRE_ENCRYPTION": "True",
        f"{prefix}TLS__CA_FILE": str(certificate_path),
    }
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        settings[f"{prefix}TLS__{role}__CERT"] = str(certificate_path)
        settings[f"{prefix}TLS__{role}__KEY"] = str(key_path)
    client_settings = {
        "distributed.comm.tls.ca-file": str(certificate_path),
        "distributed.comm.tls.client.cert": str(certificate_path),
        "distributed.comm.tls.client.key": str(key_path),
    }
    with dask.config.set(client_settings):
        yield settings


@pytest.fixture(scope="module")
def scheduler(service, tls_settings, tmp_path_factory):
    directory, environment = tmp_path_factory.mktemp("dask"), service.environment | tls_settings
    common_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common_options += ["--scheduler-file", directory / "scheduler.json", "--protocol", "tls"]
    worker = ["worker", "--no-nanny", "--nthreads", "1"]
    with ExitStack() as stack:
        for name, role in {
            "scheduler": ["scheduler", "--port", "0"],
            "a": worker,
            "b": worker,
        }.items():
            command = [sys.executable, "-m", "dask", *role, *common_options]
            stack.enter_context(
                run_in_background(command, directory / f"{name}.log", env=environment)
            )
        wait_until(
            lambda: all("Registered to" in (directory / f"{n}.log").read_text() for n in "ab")
        )
        yield json.loads((directory / "scheduler.json").read_text())["address"]


THREE_IMPLICATES = {"method": "cart", "implicates": 3}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("parts", {"synthesis": THREE_IMPLICATES | {"strata": ["sex"]}}),
        ("blocks", {"synthesis": {"implicates": 3}}),
        (
            "plans",
            {
                "synthesis": THREE_IMPLICATES,
                "loop": {"plans": [THREE_IMPLICATES | {"min_leaf": 30}]},
            },
        ),
    ],
)
def test_rerun_on_two_dask_workers_matches_local_release(
    service, cli, scheduler, monkeypatch, name, settings
):
    from distributed import Client

    assert scheduler.startswith("tls://")
    if name == "blocks":
        monkeypatch.setattr(row_blocks, "MIN_BLOCK_ROWS", 500)
        monkeypatch.setattr(row_blocks, "MIN_BLOCK_UNITS", 100)
        monkeypatch.setattr(block_sample, "MIN_SYNTHETIC_ROWS", 1000)
    assert cli("run", write_study(service.directory, name, **settings)).status == 0
    (local,) = service.list_runs(name)
    result = cli("rerun", local.directory, "--exact", "--set", f"operations.dask={scheduler}")
    assert result.status == 0, result.text
    _, remote = service.list_runs(name)

    local_files, remote_files = (
        {p.name: p.read_bytes() for p in run.release.iterdir()} for run in (local, remote)
    )
    assert local_files == remote_files and "synthetic_3.csv" in local_files
    assert local.read_record().attempts == remote.read_record().attempts
    assert not remote.scratch.exists()
    assert (remote.load_candidate(1).source_blocks is not None) == (name == "blocks")
    with Client(scheduler, set_as_default=False) as client:
        executed_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(executed_counts) == 2 and all(executed_counts.values())


def test_run_with_unreachable_scheduler_names_dask_key(service, cli, scheduler):
    study = write_study(
        service.directory, "no-cluster", operations={"dask": scheduler.replace("tls", "tcp")}
    )
    result = cli("run", study)
    assert result.status == 2 and "operations.dask" in result.text


def test_audit_on_dask_workers_refits_panel(service, cli, scheduler, monkeypatch):
    counts = RefitCounts(shadow=20, probes=20, splits=2)
    monkeypatch.setattr("synthwright.api.audit.audit_study", partial(audit_study, counts=counts))
    settings = {"panel": PANEL, "operations": {"dask": scheduler}}
    study = write_study(service.directory, "audited", generate_panel(150), **settings)
    result = cli("audit", study)
    assert result.status in (0, 3) and "audit_epsilon" in result.text, result.text
    (directory,) = service.directory.glob("workspace/audited/audits/*")
    assert not (directory / "confidential/scratch").exists()

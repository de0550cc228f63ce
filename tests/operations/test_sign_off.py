"""`approve`, `verify` and `validate`, against a real server."""

import json

from support.service import wait_until, write_study
from synthwright.governance.identity import get_current_account

CURRENT_USER = {"name": "Chair", "account": get_current_account()}
MEAN_REQUEST = {"epsilon": 0.6, "analyses": [{"statistic": "mean", "of": "height"}]}


def test_approve_with_intact_package_publishes_release(service, cli):
    release = {"approvers": [CURRENT_USER], "destination": {"folder": "published"}}
    assert cli("run", write_study(service.directory, "signed", release=release)).status == 4
    (run,) = service.list_runs("signed")
    started = service.start_deployment("synthwright-release/evented", run=run.id)
    state = wait_until(lambda: get_final_state(service, started))
    assert (state["name"], run.release.exists()) == ("NotReleased", False)

    guide = run.confidential / "package/guide.md"
    original_bytes = guide.read_bytes()
    guide.write_bytes(original_bytes + b"Edited.")
    refused = cli("approve", run.directory, "--reason", "Minutes, item 3")
    assert refused.status == 2 and "guide.md has been altered" in refused.text
    guide.write_bytes(original_bytes)

    assert cli("approve", run.directory, "--reason", "Minutes, item 3").status == 0
    assert "Minutes, item 3" in (run.review / "dossier.html").read_text()
    (published,) = (service.directory / "published").iterdir()
    assert cli("verify", published, "--checksum", run.read_record().package_sha256).status == 0
    assert cli("verify", published, "--checksum", "0" * 64).status == 2


def test_approve_with_waiver_releases_failed_run_after_sealed_holdout(service, cli):
    study = write_study(
        service.directory, "waived", checks={"k_marginal": 1000}, loop={"attempts": 1}
    )
    assert cli("run", study).status == 3
    (run,) = service.list_runs("waived")
    refused = cli("approve", run.directory, "--reason", "For testing code")
    assert refused.status == 2 and "--waive k_marginal" in refused.text
    waiver = ["--reason", "For testing code", "--waive", "k_marginal"]
    assert cli("approve", run.directory, *waiver).status == 0
    assert run.read_record().attempts[0].sealed_verdict.passed
    assert "Released, by waiver" in (run.review / "dossier.html").read_text()


def test_validate_with_request_writes_answer_to_files_and_not_prefect(service, cli):
    request = service.directory / "request.yaml"
    request.write_text(json.dumps(MEAN_REQUEST))
    validation_settings = {"answered": "automatically"}
    study = write_study(
        service.directory, "checked", validation=validation_settings | {"users": [CURRENT_USER]}
    )
    assert cli("run", study).status == 0
    noisy = cli("validate", study, request)
    assert noisy.status == 0 and "Mean of height" in noisy.text and "0.4 left" in noisy.text
    request.write_text(json.dumps(MEAN_REQUEST | {"epsilon": 0.5}))
    assert cli("validate", study, request).status == 2

    write_study(service.directory, "checked", validation={"staff": [CURRENT_USER]})
    assert cli("validate", study, request).status == 4
    write_study(
        service.directory, "checked", validation=validation_settings | {"staff": [CURRENT_USER]}
    )
    started = service.start_deployment("synthwright-validation/checked", request=str(request))
    assert wait_until(lambda: get_final_state(service, started))["name"] == "Answered"
    (run,) = service.list_runs("checked")
    (answer,) = run.confidential.glob("validation/*.json")
    exact = json.loads(answer.read_text())["findings"][0]["figures"][0]["confidential"]
    assert abs(exact - run.load_gold().combined.frame.height.mean()) < 1e-9
    digits = str(exact)[:9]
    assert digits[:6] not in cli("validate", study, request).text
    for path in [service.directory / "serve.log", *service.workspace.glob(".prefect/prefect.db*")]:
        assert digits.encode() not in path.read_bytes()


def get_final_state(service, flow_run):
    response = service.call_api(f"flow_runs/{flow_run['id']}")
    return response["end_time"] and response["state"]

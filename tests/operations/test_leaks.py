"""Markers in the input, and the seed, reach nothing outside confidential/."""

import warnings
from unittest import mock

import pytest

from support.datasets import generate_people
from support.service import wait_until, write_study

MARKERS = {"region": "Zqxmarkerville", "income": 987654321, "name": "Wvkmarkerson"}


def write_study_with_markers(service, name, **settings):
    data = generate_people(3000).assign(name=[f"person {n}" for n in range(3000)])
    for column, marker in MARKERS.items():
        data.loc[::1500, column] = marker
    columns = {"name": {"role": "identifier"}} | settings.pop("columns", {})
    return write_study(service.directory, name, data, columns=columns, **settings)


def assert_nothing_leaked(service, name, console_text):
    runs = service.list_runs(name)
    for run in runs:  # The last thing that a run sends.
        wait_until(
            lambda run=run: any(
                "Finished in" in log["message"] for log in service.list_for_run("logs", run)
            )
        )
    seeds = [run.load_seed().reveal_secret() for run in runs]
    seeds += [service.get_study(name).load_split_secret().reveal_secret()] if runs else []
    secrets = [*map(str, MARKERS.values()), *map(str, seeds), *(f"{seed:x}" for seed in seeds)]
    prefect_home = service.workspace / ".prefect"
    assert not list(prefect_home.glob("storage/*")), (
        "A stored result would hide a marker in base64."
    )
    paths = [
        *prefect_home.glob("*"),
        service.directory / "serve.log",
        *service.get_study(name).path.glob("ledger.json"),
    ]
    paths += [
        path
        for run in runs
        for path in run.directory.rglob("*")
        if run.confidential not in path.parents
    ]
    contents = {path: path.read_bytes() for path in paths if path.is_file()}
    assert any(name.encode() in contents[path] for path in prefect_home.glob("prefect.db*"))
    for location, content in (contents | {"the console": console_text.encode()}).items():
        assert not [secret for secret in secrets if secret.encode() in content], location


def test_run_on_success_leaks_nothing(service, cli):
    result = cli("run", write_study_with_markers(service, "leak-none"))
    assert result.status == 0
    assert_nothing_leaked(service, "leak-none", result.text)


@pytest.mark.parametrize(
    "column",
    [{"region": {"levels": ["north"]}}, {"region": {"type": "number"}}],
    ids=["level", "type"],
)
def test_run_with_marker_rejected_by_schema_leaks_nothing(service, cli, column, request):
    name = f"leak-{request.node.callspec.id}"
    result = cli("run", write_study_with_markers(service, name, columns=column))
    assert result.status == 2 and "region" in result.text
    assert_nothing_leaked(service, name, result.text)


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("tasks.steps.begin_run", 1),
        ("pipeline.run_steps.split_data", 1),
        ("pipeline.run_steps.synthesize_candidate", 1),
        ("pipeline.run_steps.run_evaluation", 1),
        ("tasks.steps.finalize_release", 1),
        ("pipeline.run_steps.write_dossier", 0),
    ],
)
def test_run_with_library_error_quoting_secrets_leaks_nothing(service, cli, target, status):
    name = f"leak-{target.split('.')[-1]}"

    def raise_error(*_, **__):
        secret_text = (
            f"{MARKERS} {[run.load_seed().reveal_secret() for run in service.list_runs(name)]}"
        )
        warnings.warn(secret_text, stacklevel=1)
        raise ValueError(secret_text)

    with mock.patch(f"synthwright.{target}", raise_error):
        result = cli("run", write_study_with_markers(service, name))
    assert result.status == status
    assert "a fault in Synthwright: ValueError in synthwright." in result.text
    for run in service.list_runs(name):
        assert MARKERS["region"] in (run.confidential / "traceback.txt").read_text()
    assert_nothing_leaked(service, name, result.text)


def test_run_with_error_chained_from_library_error_leaks_nothing(service, cli):
    from synthwright.core.errors import DataError

    def raise_error(*_, **__):
        raise DataError("The input is wrong.") from ValueError(MARKERS)

    with mock.patch("synthwright.pipeline.run_steps.split_data", raise_error):
        result = cli("run", write_study_with_markers(service, "leak-chain"))
    assert result.status == 2
    assert_nothing_leaked(service, "leak-chain", result.text)

import subprocess
import sys
from unittest import mock

import pytest


def test_build_app_on_import_loads_no_heavy_library():
    script = "import sys, synthwright.cli.main as m; m.build_app(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in loaded and not {"numpy", "pandas", "prefect", "pydantic"} & set(loaded)


def test_main_with_library_error_reports_location_and_omits_text(run_command):
    with mock.patch("synthwright.cli.commands.run.load_study", side_effect=KeyError("a cell")):
        status, text = run_command("run", "study.yaml")
    assert status == 1 and "KeyError in synthwright.cli.commands.run.command" in text
    assert "a cell" not in text and "Traceback" not in text


@pytest.mark.parametrize(
    ("operations", "expected_message"),
    [
        ("{schedule: {cron: '0 25 * * *'}}", "operations.schedule.cron"),
        ("{schedule: {cron: '0 6 LW * *'}}", "Prefect cannot schedule"),
        ("{schedule: {cron: '0 0 6 * * *'}}", "five fields"),
        ("{schedule: {cron: '0 6 * * *', timezone: Europe/Olso}}", "Did you mean 'Europe/Oslo'"),
        ("{watch: {folder: incoming}}", "create the directory"),
    ],
)
def test_serve_with_invalid_study_exits_2_before_starting_server(
    run_command, tmp_path, operations, expected_message
):
    (tmp_path / "study.yaml").write_text(f"operations: {operations}")
    status, text = run_command("serve", "study.yaml")
    assert status == 2 and expected_message in text and not (tmp_path / "workspace").exists()


def test_status_with_file_as_workspace_exits_2(run_command, tmp_path):
    (tmp_path / "taken").touch()
    status, text = run_command("status", "--workspace", "taken/runs")
    assert status == 2 and "must be a directory" in text


def test_example_with_existing_study_leaves_it_unchanged(run_command, tmp_path):
    (tmp_path / "study.yaml").write_text("name: mine")
    assert run_command("example", ".")[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["study.yaml"]

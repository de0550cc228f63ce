"""The worked notebook runs in a Jupyter kernel, and ends in a valid study file."""

import nbformat
from nbclient import NotebookClient
from typer.testing import CliRunner

import synthwright
from support.external_dependencies import REPOSITORY
from synthwright.cli.main import build_app


def read_notebook():
    return nbformat.read(REPOSITORY / "docs" / "notebook.ipynb", as_version=4)


def test_notebook_as_stored_has_no_outputs():
    assert [cell.id for cell in read_notebook().cells if cell.get("outputs")] == []


def test_notebook_in_kernel_writes_study_that_check_accepts(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook, updates = read_notebook(), []

    class RecordingClient(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if msg["msg_type"] == "update_display_data":
                updates.append(msg["content"]["data"].get("text/html", ""))
            return super().process_message(msg, cell, cell_index)

    RecordingClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 5
    assert "Confidential" in html and "Disclosure risk" in html
    assert any("<progress" in update for update in updates) and "<progress" not in html
    assert synthwright.load_study(tmp_path / "survey.yaml").synthesis.method == "boosted"
    result = CliRunner().invoke(build_app(), ["check", str(tmp_path / "survey.yaml")])
    assert result.exit_code == 0, result.output

"""A run's id is unique in its workspace, also among runs that start in the same second."""

import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from synthwright.core.errors import StudyError
from synthwright.governance import run_creation
from synthwright.workspace.paths import find_run_directory


@pytest.fixture
def repeat_id_suffix(monkeypatch):
    """Stops the clock, and makes the first three random suffixes equal."""
    suffixes, now = iter(["aaaa", "aaaa", "aaaa", "bbbb"]), datetime.now(UTC)
    monkeypatch.setattr(run_creation, "datetime", SimpleNamespace(now=lambda _: now))
    monkeypatch.setattr(
        run_creation, "secrets", SimpleNamespace(token_hex=lambda _: next(suffixes))
    )


@pytest.mark.usefixtures("repeat_id_suffix")
@pytest.mark.parametrize(
    ("name", "is_deleted"), [("study", False), ("study", True), ("other", False)]
)
def test_begin_run_used_id_draws_another(add_past_run, name, is_deleted):
    first = add_past_run()
    if is_deleted:
        shutil.rmtree(first.directory)
    second = add_past_run(name=name)
    assert (first.id[-4:], second.id[-4:]) == ("aaaa", "bbbb")


def test_find_run_directory_id_in_two_studies_is_refused(add_past_run, study_directory):
    run, workspace = add_past_run(), study_directory.path.parent
    assert find_run_directory(run.id, workspace) == run.directory
    shutil.copytree(run.directory, workspace / "other" / run.id)
    with pytest.raises(StudyError, match="several studies"):
        find_run_directory(run.id, workspace)

import os
import re
import signal
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import fsspec
import pytest

from support.external_dependencies import REPOSITORY
from synthwright.core.errors import DataError, StudyError
from synthwright.governance.approval import record_decision
from synthwright.governance.identity import load_identity
from synthwright.release.checksums import verify_package
from synthwright.release.finalization import ensure_verified_package, finalize_release
from synthwright.schemas.record import RunState

# Kills itself once publishing has copied some of the files, and not all.
KILL_DURING_PUBLISH_SCRIPT = """
import os, signal, sys
from pathlib import Path
from synthwright.release import finalization
from synthwright.workspace.run import Run

publish_package, opened = finalization.publish_package, []

def kill_on_fourth_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".csv"):
        opened.append(arguments[0])
        if len(opened) == 4:
            os.kill(os.getpid(), signal.SIGKILL)

finalization.publish_package = lambda *arguments: (
    sys.addaudithook(kill_on_fourth_open) or publish_package(*arguments)
)
finalization.finalize_release(Run(Path(sys.argv[1])))
"""


def build_release_settings(**destination):
    return {"version": "2027.1", "destination": {"needs_approval": False} | destination}


def kill_while_publishing(run):
    ensure_verified_package(run)
    process = subprocess.run([sys.executable, "-c", KILL_DURING_PUBLISH_SCRIPT, run.directory])
    assert process.returncode == -signal.SIGKILL
    assert not run.release.exists()


def test_finalize_release_destination_requires_approval_by_default(make_run, tmp_path):
    run = make_run(release={"destination": {"folder": "public"}})
    assert finalize_release(run)[0] is RunState.AWAITING_APPROVAL
    assert not (tmp_path / "public").exists()
    record_decision(
        run, load_identity(), ensure_verified_package, approves=True, reason="Fit to publish."
    )
    assert finalize_release(run)[0] is RunState.RELEASED
    (published,) = (tmp_path / "public").iterdir()
    assert verify_package(published) == verify_package(run.release)
    assert all(path.stat().st_mode & 0o004 for path in [published, *published.iterdir()])


@pytest.mark.parametrize("kind", ["folder", "url"])
def test_publish_package_existing_version_is_not_replaced(make_run, measured, tmp_path, kind):
    location = {"folder": str(tmp_path / "public"), "url": f"memory://{tmp_path.name}/public"}[kind]
    first = make_run(release=build_release_settings(**{kind: location}))
    assert finalize_release(first) == finalize_release(first)
    other_candidate = replace(measured.candidate, implicates=measured.candidate.implicates[::-1])
    second = make_run(release=build_release_settings(**{kind: location}), candidate=other_candidate)
    with pytest.raises(StudyError, match="never replaced"):
        finalize_release(second)
    assert not second.release.exists()
    filesystem, directory = fsspec.core.url_to_fs(location)
    (published_path,) = filesystem.ls(directory, detail=False)
    published = Path(published_path) if kind == "folder" else filesystem.open(published_path)
    assert verify_package(published) == verify_package(first.release)


def test_publish_package_killed_leaves_directory_empty(make_run, tmp_path):
    run = make_run(release=build_release_settings(folder="public"))
    kill_while_publishing(run)
    assert not list((tmp_path / "public").iterdir())
    assert finalize_release(run)[0] is RunState.RELEASED
    assert verify_package(tmp_path / "public/people-2027.1") == verify_package(run.release)


def test_publish_package_killed_leaves_url_empty(make_run, tmp_path):
    run = make_run(release=build_release_settings(url=(tmp_path / "public").as_uri()))
    kill_while_publishing(run)
    assert not list(tmp_path.glob("public/*"))
    assert finalize_release(run)[0] is RunState.RELEASED
    assert [path.name for path in (tmp_path / "public").iterdir()] == ["people-2027.1.zip"]


def test_publish_package_other_file_system_succeeds(make_run):
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if Path("/dev/shm").is_dir() else None
    ) as other_directory:
        run = make_run(release=build_release_settings(folder=other_directory))
        finalize_release(run)
        assert [verify_package(path) for path in Path(other_directory).iterdir()] == [
            verify_package(run.release)
        ]


def test_publish_package_unwritable_destination_releases_nothing(make_run, tmp_path):
    (tmp_path / "public").write_text("a file is in the way")
    run = make_run(release=build_release_settings(folder="public/data"))
    with pytest.raises(DataError, match="cannot be written"):
        finalize_release(run)
    assert not run.release.exists()


@pytest.mark.parametrize("kind", ["folder", "url"])
def test_publish_package_service_umask_leaves_everything_readable(make_run, tmp_path, kind):
    directory = tmp_path / "public/2027"
    location = {"folder": str(directory), "url": directory.as_uri()}[kind]
    previous_umask = os.umask(int(read_worker_settings("UMask")[0], 8))
    try:
        finalize_release(make_run(release=build_release_settings(**{kind: location})))
    finally:
        os.umask(previous_umask)
    paths = [directory.parent, *directory.parent.rglob("*")]
    assert all(path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644) for path in paths)
    for path in directory.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            assert {info.external_attr >> 16 & 0o777 for info in archive.infolist()} == {0o644}


def read_worker_settings(key):
    unit = (REPOSITORY / "deployments/synthwright-worker.service").read_text()
    return re.findall(rf"^{key}=-?(.*)", unit, re.MULTILINE)


def test_worker_unit_documented_destinations_are_writable():
    pages = "".join(path.read_text() for path in (REPOSITORY / "docs").glob("*.md"))
    directories = re.findall(r"folder: (/[\w/-]+)", pages)
    writable = read_worker_settings("ReadWritePaths")
    assert directories
    assert all(any(map(Path(path).is_relative_to, writable)) for path in directories)

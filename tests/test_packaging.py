"""The editable install that tests run in must not hide a file that a wheel would lack."""

import tomllib
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]
SETUPTOOLS = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]


@pytest.mark.parametrize("directory_name", SETUPTOOLS["package-dir"].values())
def test_package_data_with_every_source_file_leaves_none_out(directory_name):
    directory = REPOSITORY / directory_name
    source_files = {
        path
        for path in directory.rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    patterns = ("*.py", *SETUPTOOLS["package-data"]["*"])
    packaged_files = {
        path
        for init_file in directory.rglob("__init__.py")
        for pattern in patterns
        for path in init_file.parent.glob(pattern)
    }
    assert source_files
    assert source_files - packaged_files == set()

"""Kernels in an installation that cannot be written to."""

import runpy

import pytest
from numba import config

from synthwright.core.errors import StudyError

KERNEL_SOURCE = """
from synthwright.core.jit import compile_kernel

@compile_kernel
def add_one(number):
    return number + 1
"""


@pytest.fixture
def kernel_path(tmp_path, monkeypatch):
    """A module whose `__pycache__` is a file, which even the superuser cannot write into."""
    monkeypatch.setattr(config, "CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "__pycache__").touch()
    (tmp_path / "kernel.py").write_text(KERNEL_SOURCE)
    return tmp_path / "kernel.py"


def test_compile_kernel_in_read_only_installation_caches_in_home(kernel_path, tmp_path):
    kernel = runpy.run_path(str(kernel_path), run_name="__main__")["add_one"]
    assert kernel(1) == 2 and list((tmp_path / "home").rglob("*.nbc"))


def test_compile_kernel_with_no_writable_directory_names_variable(kernel_path, tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(StudyError, match="NUMBA_CACHE_DIR"):
        runpy.run_path(str(kernel_path))

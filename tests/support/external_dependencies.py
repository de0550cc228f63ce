"""Things outside the repository that some tests need. CI has them all, and allows no skip."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"


def _skip_or_fail(description):
    if os.environ.get("CI"):
        pytest.fail(f"{description} is required in CI")
    pytest.skip(f"{description} is not here")


def require_shared_file(relative):
    path = SHARED / relative
    if not path.exists():
        _skip_or_fail(f"../shared/{relative}")
    return path


def require_program(name, *also_in):
    directories = os.pathsep.join([os.environ["PATH"], *map(str, also_in)])
    return shutil.which(name, path=directories) or _skip_or_fail(name)


def require_r_packages(*names):
    for name in names:
        command = [require_program("Rscript"), "-e", f"find.package('{name}')"]
        if subprocess.run(command, capture_output=True).returncode:
            _skip_or_fail(f"The R package {name}")

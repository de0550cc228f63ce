"""The embedded Prefect server downloads no metadata for its UI."""

import os
import subprocess
import sys

# The hook ends the process before any name is resolved or any connection is made.
SCRIPT = """
import asyncio, os, sys
from synthwright.flows.server import disable_registry_downloads
from prefect.server.api.collections import get_collection_view

sys.addaudithook(lambda event, _: event in ("socket.getaddrinfo", "socket.connect") and os._exit(9))
disable_registry_downloads()
print(*asyncio.run(get_collection_view("aggregate-worker-metadata")))
"""


def test_disable_registry_downloads_worker_view_is_read_without_a_socket(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        capture_output=True,
        text=True,
        env=os.environ | {"PREFECT_HOME": str(tmp_path)},
    )
    assert process.returncode == 0, process.stderr
    assert "prefect" in process.stdout.split()

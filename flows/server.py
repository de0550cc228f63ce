"""The workspace's embedded Prefect server, as a child process: `python -m ... PORT [--ui]`."""

import gc
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 5


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Disable garbage collection within the block, and freeze the objects that it created.

    For large imports, whose long-lived objects the collector would otherwise scan repeatedly.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def disable_registry_downloads() -> None:
    """Make the server answer from its bundled worker metadata, and never from GitHub.

    Prefect has no setting for this. It reads its own copy when the download fails.
    """
    from prefect.server.api.collections import KNOWN_VIEWS

    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))


def main(port: int, with_ui: bool) -> None:
    """Serve the Prefect API on `port`, and the UI if `with_ui`, until the parent process exits."""
    listener = socket.create_server((HOST, port))
    print(listener.getsockname()[1], flush=True)  # Requests queue until the server is ready.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    with suspend_gc():
        import uvicorn
        from prefect.server.api.server import create_app

        disable_registry_downloads()
        app = create_app(ephemeral=not with_ui, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))

    def stop_with_parent() -> None:
        sys.stdin.read()  # The pipe closes when the parent ends, even by kill -9.
        server.should_exit = True
        threading.Event().wait(_SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(0)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run([listener])
    os._exit(0)  # All state is persisted, and unloading Prefect's modules would take a second.


if __name__ == "__main__":
    main(int(sys.argv[1]), "--ui" in sys.argv)

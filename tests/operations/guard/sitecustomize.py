"""Loaded by every Python process under test: logs each contacted host, and allows loopback."""

import gc
import os
import random
import secrets
import sys

LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost"}


def check_socket_event(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = os.fsdecode(arguments[0])
    else:
        return
    with open(os.environ["SOCKET_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{host}\n")
    if host not in LOOPBACK_HOSTS:
        raise OSError("The tests allow loopback only.")


sys.addaudithook(check_socket_event)
gc.set_threshold(100_000)  # As the command line does.

# A run near a limit would otherwise pass or fail with its fresh secret seed.
if "TEST_SEED" in os.environ:
    secrets.randbits = random.Random(int(os.environ["TEST_SEED"])).getrandbits

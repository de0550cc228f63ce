import gc
import os

import pytest
from hypothesis import settings

# Prefect reads these once, when it is first imported.
os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"
os.environ["PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY"] = "false"
# Idle BLAS and OpenMP threads spin, and take the core of another test worker.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
# Otherwise each command under test would compile the package's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(100_000)  # As the command line does.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# These run whole commands. The example comes first, and compiles the kernels for the others.
_SLOW_DIRECTORIES = ("operations", "upgrade", "docs", "identity")


def pytest_collection_modifyitems(items):
    """Give each module to one worker, and start the slow ones first so that all end together.

    All tests of `service` share one worker, so that it starts once. There is one worker more than
    two cores need, because those tests often wait.
    """
    for item in items:
        group = "service" if "service" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
    ranks = {name: rank for rank, name in enumerate(_SLOW_DIRECTORIES)}
    items.sort(
        key=lambda item: (
            "service" not in item.fixturenames,
            ranks.get(item.path.parent.name, len(ranks)),
        )
    )

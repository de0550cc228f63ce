"""One work item on a Dask worker: an implicate, a stratum, a block or a metric family."""

import hashlib
import pickle
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synthwright.core.errors import SynthwrightError
from synthwright.tasks.base import define_task
from synthwright.workspace.run import Run, spill_in_run


@dataclass(frozen=True)
class PickleReference:
    """A pickled object in the run's scratch directory, which is removed when the run ends."""

    path: Path
    sha256: str

    @classmethod
    def from_object(cls, content: Any, run: Run) -> PickleReference:
        """Pickle `content` into the scratch directory of `run`."""
        payload = pickle.dumps(content, pickle.HIGHEST_PROTOCOL)
        path = run.scratch / secrets.token_hex(8)
        path.write_bytes(payload)
        return cls(path, hashlib.sha256(payload).hexdigest())

    def load_object(self) -> Any:
        """Verify the file against `sha256`, and unpickle it."""
        try:
            payload = self.path.read_bytes()
        except FileNotFoundError, PermissionError:
            raise SynthwrightError(
                f"A Dask worker cannot reach {self.path.parent}. Mount the workspace at the same "
                "path on every worker, and run the workers under the account that owns it."
            ) from None
        # Unpickling runs code, so only the exact bytes that the sender wrote are trusted.
        if hashlib.sha256(payload).hexdigest() != self.sha256:
            raise SynthwrightError(
                f"{self.path} changed after it was written. Check the shared storage."
            )
        return pickle.loads(payload)


@define_task("Part: {name}")
@spill_in_run
def work_on_part(
    run: Run, name: str, function: PickleReference, item: PickleReference
) -> PickleReference:
    return PickleReference.from_object(function.load_object()(item.load_object()), run)

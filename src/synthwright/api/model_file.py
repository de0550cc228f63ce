"""The file of a saved model: a ZIP archive of a header, an object graph and its blobs."""

import json
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from synthwright.api.object_graph import GraphDecoder, GraphEncoder
from synthwright.api.value_codecs import UnsupportedTypeError
from synthwright.core.atomic_write import write_atomically
from synthwright.core.errors import DataError, StudyError

FORMAT_NAME = "synthwright-model"
FORMAT_VERSION = 1  # Raise it when a stored attribute is renamed or changes its meaning.
CONFIDENTIALITY_NOTICE = (
    "Confidential. A fitted synthesizer can hold the rows that it was fitted to. Protect it like "
    "the data, and never publish it."
)
_HEADER, _GRAPH = "header.json", "graph.json"


def write_model_file(path: Path, value: object) -> None:
    """Write `value` to `path` atomically, with mode 0600. Only a saved model is overwritten."""
    encoder = GraphEncoder()
    try:
        root = encoder.encode(value)
    except UnsupportedTypeError as error:
        raise StudyError(
            f"This synthesizer cannot be saved: loading its {error} could run code. Use a built-in "
            "method or one of scikit-learn's own estimators, and columns of standard dtypes."
        ) from None
    header = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "synthwright_version": version("synthwright"),
        "notice": CONFIDENTIALITY_NOTICE,
    }
    try:
        if path.is_dir() or (path.exists() and path.stat().st_size and not _read_header(path)):
            raise StudyError(f"{path} exists, and is not a saved synthesizer. Choose another path.")
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            with zipfile.ZipFile(
                temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1
            ) as file:
                file.writestr(_HEADER, json.dumps(header, indent=1), zipfile.ZIP_STORED)
                file.writestr(_GRAPH, json.dumps({"root": root, "nodes": encoder.nodes}))
                for index, blob in enumerate(encoder.blobs):
                    file.writestr(f"blobs/{index}", blob)
    except OSError as error:
        raise StudyError(f"Cannot write {path}: {error.strerror}. Check the path.") from None


def read_model_file[Value](path: Path, expected_type: type[Value]) -> Value:
    """Return the value that `write_model_file` wrote to `path`, or raise `DataError`."""
    try:
        header = _read_header(path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if header is None:
        raise DataError(
            f"{path} is not a file that a synthesizer's `save` wrote, or it is damaged. Pickle "
            "files are never loaded, since they can run code."
        )
    origin = f"{path} was saved by Synthwright {str(header.get('synthwright_version'))[:20]}"
    if header.get("format_version") != FORMAT_VERSION:
        raise DataError(
            f"{origin} in format version {str(header.get('format_version'))[:20]}, and this one "
            f"reads format version {FORMAT_VERSION}. Upgrade Synthwright if the file is newer, or "
            "fit again."
        )
    try:
        with zipfile.ZipFile(path) as file:
            graph = json.loads(file.read(_GRAPH))
            decoder = GraphDecoder(graph["nodes"], lambda index: file.read(f"blobs/{index}"))
            value = decoder.decode(graph["root"])
        if isinstance(value, expected_type):
            return value
    except UnsupportedTypeError as error:
        raise DataError(
            f"{origin}, and holds a type that this one does not load: {str(error)[:200]}. Load it "
            "with that version, or fit again."
        ) from None
    except MemoryError:
        raise
    except Exception:  # Any library may reject damaged bytes, and its message may quote a cell.
        pass
    raise DataError(f"{path} is damaged. Restore it from a copy, or fit again.")


def _read_header(path: Path) -> dict[str, Any] | None:
    """Return the header of `path`, or None if it has no intact header of a saved model."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as file:
                header = json.loads(file.read(_HEADER))
        except Exception:  # As in `read_model_file`.
            return None
    return header if isinstance(header, dict) and header.get("format") == FORMAT_NAME else None

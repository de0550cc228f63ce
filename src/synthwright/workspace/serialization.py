"""Tables on disk, exactly as they were in memory: Arrow arrays, described by JSON.

Nothing is pickled, so a stored run survives library upgrades and cannot run code when it is read.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather
from pydantic import TypeAdapter

from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import Column
from synthwright.core.dataset import Dataset, DatasetSchema
from synthwright.core.gold import GoldStandard
from synthwright.core.sample_design import NO_DESIGN, SampleDesign
from synthwright.core.spill import allocate_array, iterate_chunks, spill_array
from synthwright.core.string_array import concatenate_strings, to_string_array
from synthwright.core.table import Table
from synthwright.workspace.storage import create_directory_atomically

_GOLD_PARTITIONS = ("training", "holdout", "sealed")
_IDENTIFIERS_FILE = "left_out.arrow"
_ROW_ARRAY_NAMES = ("source_rows", "replaced", "source_blocks")
_SCHEMA_ADAPTER = TypeAdapter(DatasetSchema)
_PROVENANCE_ADAPTER = TypeAdapter(Provenance)
_DESIGN_ADAPTER = TypeAdapter(SampleDesign)


@dataclass(frozen=True, repr=False)
class _TableLayout:
    columns: tuple[Column, ...]
    categories: dict[str, tuple[list[str], bool]]  # By array: its levels, and whether ordered.


_LAYOUT_ADAPTER = TypeAdapter(_TableLayout)


def save_table(table: Table, path: Path | pa.NativeFile) -> None:
    """Write `table`, with its column metadata, missing codes and units, as an Arrow file."""
    arrays = {f"rows/{name}": table.frame[name].array for name in table.names}
    arrays |= {f"missing/{name}": codes for name, codes in table.missing.items()}
    categories = {}
    for key, values in arrays.items():
        if isinstance(values, pd.Categorical):
            categories[key] = (values.categories.tolist(), bool(values.ordered))
        arrays[key] = np.asarray(values.codes if key in categories else values)
    if table.units is not None:
        arrays["units"] = table.units
    layout = {"layout": _LAYOUT_ADAPTER.dump_json(_TableLayout(table.columns, categories))}
    feather.write_feather(pa.table(arrays, metadata=layout), path, compression="lz4")


def load_table(path: Path) -> Table:
    """Read the table that `save_table` wrote to `path`. A large one is spilled, batch by batch."""
    with pa.OSFile(os.fsencode(path)) as file:
        return _read_table(pa.ipc.open_file(file))


def _read_table(reader: pa.RecordBatchFileReader) -> Table:
    layout, row_count = (
        _LAYOUT_ADAPTER.validate_json(reader.schema.metadata[b"layout"]),
        reader.count_rows(),
    )
    arrays = {f.name: allocate_array(row_count, f.type.to_pandas_dtype()) for f in reader.schema}
    start = 0
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        rows = slice(start, start := start + len(batch))
        for array, cells in zip(arrays.values(), batch.columns, strict=True):
            array[rows] = cells.to_numpy(zero_copy_only=False)
    for key, (levels, ordered) in layout.categories.items():
        arrays[key] = pd.Categorical.from_codes(arrays[key], pd.Index(levels, dtype="str"), ordered)
    names = [column.name for column in layout.columns]
    return Table(
        layout.columns,
        pd.DataFrame(
            {name: arrays[f"rows/{name}"] for name in names}, range(row_count), copy=False
        ),
        {name: arrays[f"missing/{name}"] for name in names if f"missing/{name}" in arrays},
        arrays.get("units"),
    )


def save_data(data: Table | Dataset, path: Path) -> None:
    """Write a table, or a dataset as one Arrow row of its tables' files and its parent rows."""
    if isinstance(data, Table):
        save_table(data, path)
        return
    cells = {}
    for name in data.schema.names:
        save_table(data.tables[name], stream := pa.BufferOutputStream())
        cells[f"tables/{name}"] = pa.array([stream.getvalue().to_pybytes()], pa.large_binary())
    for key in data.schema.foreign_keys:
        rows = data.parent_rows[key].astype(np.int64)
        cells[f"parents/{key.table}/{key.name}"] = pa.array([rows], pa.large_list(pa.int64()))
    metadata = {"dataset": _SCHEMA_ADAPTER.dump_json(data.schema)}
    feather.write_feather(pa.table(cells, metadata=metadata), path, compression="lz4")


def load_data(path: Path) -> Any:
    """Read the `Table` or `Dataset` that `save_data` wrote to `path`."""
    with pa.OSFile(os.fsencode(path)) as file:
        reader = pa.ipc.open_file(file)
        if b"dataset" not in reader.schema.metadata:
            return _read_table(reader)
        arrow_table = reader.read_all()
    schema = _SCHEMA_ADAPTER.validate_json(arrow_table.schema.metadata[b"dataset"])
    files = {name: arrow_table[f"tables/{name}"][0].as_buffer() for name in schema.names}
    return Dataset(
        schema,
        {name: _read_table(pa.ipc.open_file(file)) for name, file in files.items()},
        {
            key: np.array(arrow_table[f"parents/{key.table}/{key.name}"][0].values)
            for key in schema.foreign_keys
        },
    )


def save_gold(
    gold: GoldStandard[Any], directory: Path, identifier_values: Mapping[str, pa.Array]
) -> None:
    """Write the partitions of `gold`, and `identifier_values`, to `directory` atomically."""
    with create_directory_atomically(directory) as temporary_directory:
        for partition in _GOLD_PARTITIONS:
            save_data(getattr(gold, partition), temporary_directory / f"{partition}.arrow")
        _save_identifier_values(identifier_values, temporary_directory / _IDENTIFIERS_FILE)
        if gold.design != NO_DESIGN:
            (temporary_directory / "design.json").write_bytes(
                _DESIGN_ADAPTER.dump_json(gold.design)
            )


def _save_identifier_values(identifier_values: Mapping[str, pa.Array], path: Path) -> None:
    """Each batch has values of one column, which its metadata names."""
    schema = pa.schema([("value", pa.large_string())])
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with (
        pa.OSFile(os.fsencode(path), "w") as file,
        pa.ipc.new_file(file, schema, options=options) as writer,
    ):
        for name, values in identifier_values.items():
            for chunk in iterate_chunks(len(values) or 1):
                writer.write_batch(pa.record_batch([values[chunk]], schema), {"column": name})


def load_identifier_values(directory: Path) -> dict[str, pa.Array]:
    """Read the identifier values that `save_gold` wrote to `directory`, or an older run's JSON."""
    if (path := directory / "left_out.json").exists():
        return {n: to_string_array(values) for n, values in json.loads(path.read_bytes()).items()}
    with pa.OSFile(os.fsencode(directory / _IDENTIFIERS_FILE)) as file:
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch_with_custom_metadata, range(reader.num_record_batches))
        return {
            name.decode(): concatenate_strings(each.batch["value"] for each in group)
            for name, group in groupby(batches, lambda each: each.custom_metadata["column"])
        }


def load_gold(directory: Path) -> GoldStandard[Any]:
    """Read the partitions that `save_gold` wrote to `directory`."""
    training, holdout, sealed = (load_data(directory / f"{p}.arrow") for p in _GOLD_PARTITIONS)
    path = directory / "design.json"
    design = _DESIGN_ADAPTER.validate_json(path.read_bytes()) if path.exists() else NO_DESIGN
    return GoldStandard(training, holdout, sealed, design=design)


def save_candidate(candidate: Candidate[Any], directory: Path) -> None:
    """Write the implicates and provenance of `candidate` to `directory` atomically."""
    with create_directory_atomically(directory) as temporary_directory:
        for number, implicate in enumerate(candidate.implicates, 1):
            save_data(implicate, temporary_directory / f"implicate_{number:03}.arrow")
        (temporary_directory / "provenance.json").write_bytes(
            _PROVENANCE_ADAPTER.dump_json(candidate.provenance)
        )
        for name in _ROW_ARRAY_NAMES:
            if (array := getattr(candidate, name)) is not None:
                np.save(temporary_directory / f"{name}.npy", array, allow_pickle=False)
            for table_name, array in getattr(candidate, f"{name}_by_table", {}).items():
                path = temporary_directory / f"{name}_by_table.{table_name}.npy"
                np.save(path, array, allow_pickle=False)


def list_implicate_files(directory: Path) -> list[Path]:
    """The implicate files in `directory`, in order."""
    return sorted(directory.glob("implicate_*.arrow"))


def load_implicates(directory: Path) -> tuple[Any, ...]:
    """Read the implicates of the candidate in `directory`."""
    return tuple(map(load_data, list_implicate_files(directory)))


def load_provenance(directory: Path) -> Provenance:
    """Read the provenance of the candidate in `directory`."""
    return _PROVENANCE_ADAPTER.validate_json((directory / "provenance.json").read_bytes())


def load_candidate(directory: Path) -> Candidate[Any]:
    """Read the candidate that `save_candidate` wrote to `directory`."""
    row_arrays: dict[str, Any] = {}
    for path in directory.glob("*.npy"):
        name, _, table_name = path.stem.partition(".")
        array = spill_array(np.load(path, allow_pickle=False))
        row_arrays[name] = {**row_arrays.get(name, {}), table_name: array} if table_name else array
    return Candidate(load_implicates(directory), load_provenance(directory), **row_arrays)


def hash_directory(directory: Path) -> str:
    """Compute a SHA-256 over the names and contents of the files in `directory`."""
    digest = hashlib.sha256()
    for path in sorted(directory.iterdir()):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

"""Writes the public package: the implicates, and the documents in `DOCUMENTS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from synthwright.core.candidate import Candidate
from synthwright.core.column import Column, ColumnType
from synthwright.core.dataset import qualify_columns
from synthwright.core.errors import StudyError
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.key_matching import attach_keys
from synthwright.io.writing import write_table
from synthwright.release import guide, metadata
from synthwright.release.audience import build_file_label
from synthwright.release.checksums import compute_file_sha256, write_checksums
from synthwright.release.privacy_statement import STATEMENT_FILE, PrivacyStatement, list_noise_steps
from synthwright.release.private_fitness import add_noisy_assessments
from synthwright.release.public_description import build_public_package
from synthwright.release.public_metadata import DataFile, EditionChanges, PublicPackage
from synthwright.release.related_tables import build_data_denylist
from synthwright.release.scan.search import scan_package
from synthwright.release.scan.wording import split_wording
from synthwright.schemas.record import RunRecord
from synthwright.schemas.release import Release
from synthwright.schemas.study import Study
from synthwright.workspace.storage import create_directory_atomically

DOCUMENTS: Mapping[str, Callable[[PublicPackage], str]] = {
    "guide.md": guide.render_guide_markdown,
    "guide.html": guide.render_guide_html,
    "codebook.csv": metadata.render_codebook,
    "datapackage.json": metadata.render_datapackage,
    "CITATION.cff": metadata.render_citation,
    "LICENSE.txt": guide.render_licence,
}


def write_release(
    output_directory: Path,
    study: Study,
    record: RunRecord,
    gold: GoldStandard[Any],
    candidate: Candidate[Any],
    seed: Seed,
    identifiers: Mapping[str, pa.Array],
    edition: EditionChanges | None = None,
    privacy: PrivacyStatement | None = None,
) -> Path:
    """Write the package for `candidate` to `output_directory`, and return that path.

    The directory is created atomically, and only if the leak scan finds no match. `gold`, `seed`
    and `identifiers` supply the values that the scan searches for.
    """
    assert record.chosen is not None
    verdict = record.get_attempt(record.chosen).verdict
    public_names = {name for name, table in study.tables.items() if table.public}
    implicates = [
        {
            name: table if name in public_names else _add_marker_column(table, study.release)
            for name, table in attach_keys(implicate).items()
        }
        for implicate in candidate.implicates
    ]
    denylist = build_data_denylist(gold.combined, candidate.provenance, identifiers)
    local_directories = [
        output_directory.parent,
        *(source.path.parent for source in study.inputs.values() if source.path),
    ]
    with create_directory_atomically(output_directory) as temporary_directory:
        files = _write_implicates(temporary_directory, implicates, study)
        year = record.started.year
        dataset = candidate.implicates[0] if study.tables else None
        package = build_public_package(
            study, implicates, candidate.provenance, verdict, files, year, dataset
        )
        noise_steps = list_noise_steps(study, record.get_attempt(record.chosen).revision.plan)
        package = replace(package, edition=edition, noise_steps=noise_steps, privacy=privacy)
        if guarantee := candidate.provenance.guarantee:
            assert privacy is not None
            package = add_noisy_assessments(package, study, guarantee, candidate.implicates[0])
            (temporary_directory / STATEMENT_FILE).write_bytes(
                privacy.to_json(package.restriction).encode()
            )
        for name, render_document in DOCUMENTS.items():
            (temporary_directory / name).write_bytes(render_document(package).encode())
        wording = split_wording(package, DOCUMENTS)
        cleared_text = study.release.cleared_text
        scan_package(
            temporary_directory,
            package,
            wording,
            {name: qualify_columns(name, table).columns for name, table in implicates[0].items()},
            denylist,
            seed,
            local_directories,
            cleared_text,
        )
        write_checksums(temporary_directory)
    return output_directory


def _write_implicates(
    output_directory: Path, implicates: Sequence[Mapping[str, Table]], study: Study
) -> list[DataFile]:
    files = []
    for file_format in dict.fromkeys(study.release.formats):
        for name, (number, tables) in product(implicates[0], enumerate(implicates, 1)):
            path = output_directory / f"{name or 'synthetic'}_{number}.{file_format}"
            is_public = name in study.tables and study.tables[name].public
            write_table(
                tables[name], path, label=None if is_public else build_file_label(study, number)
            )
            files.append(
                DataFile(
                    path.name,
                    number,
                    file_format,
                    path.stat().st_size,
                    compute_file_sha256(path),
                    _read_xport_version(path) if file_format == "xpt" else None,
                    name,
                )
            )
    return files


def _read_xport_version(path: Path) -> int:
    with path.open("rb") as file:
        return 8 if file.read(80).startswith(b"HEADER RECORD*******LIBV8") else 5


def _add_marker_column(table: Table, release: Release) -> Table:
    name = release.marker_column
    if name is None:
        return table
    if name in table.names:
        raise StudyError(f"`release.marker_column` is {name!r}, which the data use. Pick another.")
    marker = pd.Categorical.from_codes(np.zeros(len(table), np.int8), ["synthetic"])
    column = Column(name, ColumnType.CATEGORY, label="Marks the row as synthetic")
    frame = table.frame.assign(**{name: marker})
    return replace(table, columns=(*table.columns, column), frame=frame)

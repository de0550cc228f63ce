import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.tables import build_specs, from_frame
from support.time_columns import draw_dates
from synthwright.core.candidate import CombiningRule, Provenance
from synthwright.core.verdict import EvaluationResult
from synthwright.evaluation.earlier_releases import align_release
from synthwright.io.writing import write_table
from synthwright.release import metadata
from synthwright.release.guide import build_snippets
from synthwright.release.public_description import build_public_package
from synthwright.release.public_metadata import DataFile
from synthwright.schemas.study import Study

ROW_COUNT = 120
RNG = np.random.default_rng(0)
DATES = draw_dates(RNG, ROW_COUNT, "1950-01-01") + pd.to_timedelta(range(ROW_COUNT), "min")
FRAME = pd.DataFrame(
    {
        "worked": [f"{sign}{hours}:30" for sign in "- " for hours in range(60)],
        "age": RNG.integers(18, 90, ROW_COUNT),
        "born": DATES.strftime("%d%m%Y").astype(int),
        "seen": DATES.strftime("%-m/%-d/%Y %-I:%M %p"),
        "due": ["31/12/9999"] * 10 + list(DATES[10:].strftime("%d/%m/%Y")),
        "start": DATES.strftime("%H:%M"),
        "month": DATES.strftime("%b %Y"),
        "quarter": DATES.to_period("Q").astype(str),
        "onset": [text[: RNG.choice([4, 7, 10])] for text in DATES.strftime("%Y-%m-%d")],
    }
)
TABLE = from_frame(FRAME, {})


def write_release(directory, file_format, table=TABLE):
    file = DataFile(f"synthetic_1.{file_format}", 1, file_format, 0, "")
    write_table(table, directory / file.name)
    provenance = Provenance({}, CombiningRule.SIMPLE, ROW_COUNT)
    verdict = EvaluationResult((), ())
    package = build_public_package(Study(), [table], provenance, verdict, [file], 2026)
    (directory / "datapackage.json").write_text(metadata.render_datapackage(package))
    (directory / "codebook.csv").write_text(metadata.render_codebook(package))
    return package


def test_render_datapackage_with_spelled_times_declares_formats_that_read_them(tmp_path):
    write_release(tmp_path, "csv")
    resource = json.loads((tmp_path / "datapackage.json").read_text())["resources"][0]
    fields = resource["schema"]["fields"]
    assert [field["type"] for field in fields] == [
        *("string", "integer", "string", "datetime", "date", "time", "date", "string", "string")
    ]
    cells = pd.read_csv(tmp_path / "synthetic_1.csv", dtype=str)
    for field in fields:
        for cell in cells[field["name"]] if "format" in field else ():
            assert datetime.strptime(cell, field["format"])
    assert fields[4]["missingValues"] == ["", "31/12/9999"]


def test_build_snippets_with_duration_column_uses_other_numbers(tmp_path):
    for snippet in build_snippets(write_release(tmp_path, "csv")):
        assert "age" in snippet.code and "worked" not in snippet.code


@pytest.mark.parametrize("file_format", ["csv", "parquet", "dta", "sav", "xpt", "xlsx"])
def test_combine_with_spelled_times_reads_their_values(tmp_path, file_format):
    write_release(tmp_path, file_format)
    frames = []
    synthwright.combine(tmp_path, lambda frame: (frames.append(frame), (0.0, 1.0))[1])
    names = ["worked", "born", "seen", "due", "month", "quarter"]
    pd.testing.assert_frame_equal(frames[0][names], TABLE.frame[names])
    pd.testing.assert_frame_equal(frames[0][["start", "onset"]], FRAME[["start", "onset"]])


def test_align_release_with_times_released_as_categories_or_numbers_converts_them():
    types = {name: {"type": "category"} for name in FRAME} | {"born": {"type": "number"}}
    aligned = align_release(from_frame(FRAME, build_specs(types)), TABLE, Study())
    pd.testing.assert_frame_equal(aligned.table.frame, TABLE.frame)


@pytest.mark.parametrize(
    ("name", "resolution", "pattern"),
    [
        ("born", "day", r"\d{4}-\d\d-\d\d"),
        ("seen", "minute", r"\d{4}-\d\d-\d\d \d\d:\d\d:00"),
        ("onset", "month", r"\d{4}(-\d\d)?"),
    ],
)
def test_synthesize_with_coarsened_spelled_dates_writes_iso_8601(name, resolution, pattern):
    study = {"gold": {"steps": [{"coarsen": {name: resolution}}]}}
    synthetic = synthwright.synthesize(FRAME[["age", name]], study, seed=1)[0]
    assert synthetic[name].astype(str).str.fullmatch(pattern).all()

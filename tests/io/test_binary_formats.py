import datetime
import errno
import resource
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from support.tables import build_specs, format_table, from_frame, read_file
from synthwright.cli.commands import init
from synthwright.core.candidate import Provenance
from synthwright.core.errors import DataError, StudyError
from synthwright.core.verdict import EvaluationResult
from synthwright.io import parquet
from synthwright.io.short_floats import round_to_sas_length
from synthwright.io.writing import write_table
from synthwright.release.metadata import render_codebook
from synthwright.release.public_description import build_public_package
from synthwright.schemas.study import Study


@pytest.mark.parametrize("container", ["dta", "parquet", "frame"])
@pytest.mark.parametrize("code", ["99.9", "99999999", "999999.99"])
def test_read_table_with_single_precision_matches_missing_code(tmp_path, container, code):
    frame = pd.DataFrame({"bmi": np.array([28.4, 1 / 3, float(code), np.nan], np.float32)})
    declared, path = {"bmi": {"missing_codes": [code]}}, tmp_path / f"data.{container}"
    if container == "frame":
        table = from_frame(frame, build_specs(declared))
    else:
        frame.to_stata(path, write_index=False) if container == "dta" else frame.to_parquet(path)
        table = read_file(path, declared)
    assert format_table(table)["bmi"] == ["28.4", "0.33333334", code, None]
    assert table.frame["bmi"].max() == 28.4


def truncate_doubles(numbers, byte_count):
    mask = np.uint64(2**64 - 2 ** (64 - 8 * byte_count))
    return (np.array(numbers).view(np.uint64) & mask).view(np.float64)


@pytest.mark.parametrize("byte_count", [4, 5, 6, 7])
def test_round_to_sas_length_with_truncated_doubles_recovers_decimals(byte_count):
    numbers = np.arange(-99_999, 99_999, 7) / 100
    assert np.array_equal(
        round_to_sas_length(truncate_doubles(numbers, byte_count), byte_count), numbers
    )


@pytest.mark.parametrize("source_byte_count", [8, 4])
def test_read_xport_with_short_numeric_recovers_decimals(tmp_path, source_byte_count):
    numbers = truncate_doubles([28.4, -0.07, 99.9, 3.0] * 20, source_byte_count)
    path = tmp_path / "data.xpt"
    pyreadstat.write_xport(pd.DataFrame({"bmi": numbers}), str(path), file_format_version=5)
    content = bytearray(path.read_bytes())
    content[content.index(b"HEADER RECORD*******NAMESTR") + 85] = 5  # The variable's length.
    start = content.index(b"HEADER RECORD*******OBS") + 80
    content[start:] = np.frombuffer(content[start:], np.uint8).reshape(-1, 8)[:, :5].tobytes()
    path.write_bytes(content)
    table = read_file(path, {"bmi": {"missing_codes": ["99.9"]}})
    assert format_table(table)["bmi"] == ["28.4", "-0.07", "99.9", "3"] * 20


def test_read_parquet_with_int96_timestamps_keeps_distant_dates(tmp_path):
    days = [datetime.datetime(1600, 1, 2), datetime.datetime(9999, 12, 31)]
    path = tmp_path / "data.parquet"
    pq.write_table(
        pa.table({"end": days}), path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert format_table(read_file(path))["end"] == ["1600-01-02", "9999-12-31"]


@pytest.mark.parametrize("index", [range(10, 40, 10), [10, 20, 35]])
def test_read_parquet_with_named_index_returns_it_as_column(tmp_path, index):
    frame, path = pd.DataFrame({"age": [4, 5, 6]}, index), tmp_path / "data.parquet"
    frame.rename_axis("person").to_parquet(path)
    assert format_table(read_file(path))["person"] == [str(number) for number in index]
    frame.to_parquet(path)
    assert read_file(path).names == ("age",)


@pytest.mark.parametrize("letter", ["a", "é", "語"])
@pytest.mark.parametrize(
    ("suffix", "min_label_bytes"), [(".dta", 78), (".sav", 253), (".xpt", 198)]
)
def test_write_table_with_text_over_format_limits_cuts_labels(
    tmp_path, suffix, min_label_bytes, letter
):
    text, name = letter * 40_000, f"q{letter * 100}"
    codes = [f"Not asked in wave {number}" for number in range(12)]
    frame = pd.DataFrame({name: [1, 2] * 6, "note": [text[:3000]] * 12, "pay": [0.5, *codes[1:]]})
    declared = {
        name: {"label": text, "value_labels": {1: text}},
        "pay": {"label": text, "missing_codes": codes, "type": "number"},
    }
    path = tmp_path / f"out{suffix}"
    write_table(from_frame(frame, build_specs(declared)), path, label=text)
    table = read_file(path)
    column = table.columns[0]
    assert text.startswith(column.label) and len(column.label.encode()) >= min_label_bytes
    assert suffix == ".xpt" or text.startswith(column.value_labels["1"])
    assert format_table(table)["note"] == [text[:3000]] * 12


@pytest.mark.parametrize(("suffix", "number"), [(".xpt", 1e80), (".dta", 1e308)])
def test_write_table_with_number_over_format_limit_raises(tmp_path, suffix, number):
    table = from_frame(pd.DataFrame({"amount": [1.0, 2.0]}), {})
    table.frame["amount"] = [1.0, number]  # Reading refuses 1e308.
    with pytest.raises(DataError, match=r"In amount: .* cannot store"):
        write_table(table, tmp_path / f"out{suffix}")


def test_render_codebook_with_label_cut_in_stata_file_has_whole_label(tmp_path):
    label = "How many weeks did you work, " * 6 + "in all?"
    frame = pd.DataFrame({"weeks": range(30)})
    pyreadstat.write_sav(frame, str(tmp_path / "data.sav"), column_labels=[label])
    table = read_file(tmp_path / "data.sav")
    write_table(table, tmp_path / "out.dta")
    package = build_public_package(
        Study(), [table], Provenance({}, None, 30), EvaluationResult((), ()), [], 2026
    )
    assert read_file(tmp_path / "out.dta").get_column("weeks").label == label[:80]
    assert label in render_codebook(package)


@contextmanager
def limit_file_size(byte_count):
    """Make writes fail as they do on a full disk, with EFBIG in place of ENOSPC."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", ".xlsx", ".dta", ".sav", ".xpt"])
@pytest.mark.parametrize("fraction", [0, 0.5, 0.999])
def test_write_table_with_failed_write_raises_os_error_and_keeps_old_file(
    tmp_path, suffix, fraction
):
    table = from_frame(pd.DataFrame({"pay": np.random.default_rng(0).random(300)}), {})
    write_table(table, path := tmp_path / f"out{suffix}")
    content = path.read_bytes()
    with pytest.raises(OSError) as error, limit_file_size(int(fraction * len(content))):
        write_table(table, path)
    assert error.value.errno == errno.EFBIG
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


def test_init_with_failed_write_names_cause_and_keeps_old_study(tmp_path):
    data_path, study_path = tmp_path / "data.csv", tmp_path / "study.yaml"
    data_path.write_text("sex,age\n" + "f,1\nm,2\n" * 10)
    init.command([data_path], study_path)
    text = study_path.read_text()
    with pytest.raises(StudyError, match="File too large"), limit_file_size(100):
        init.command([data_path], study_path, force=True)
    assert sorted(tmp_path.iterdir()) == [data_path, study_path]
    assert study_path.read_text() == text


@pytest.mark.parametrize(
    "error",
    [
        pa.ArrowMemoryError("malloc of size 64 failed"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        RuntimeError("can't start new thread"),
        pa.ArrowException("Unknown error: Failed to launch worker thread"),
        pyreadstat.ReadstatError("Unable to allocate memory"),
    ],
)
def test_read_table_with_failed_allocation_raises_memory_error(tmp_path, monkeypatch, error):
    def raise_error(*arguments, **options):
        raise error

    (tmp_path / "data.parquet").write_bytes(b"x")
    monkeypatch.setattr(parquet.pq, "ParquetFile", raise_error)
    with pytest.raises(MemoryError):
        read_file(tmp_path / "data.parquet")

import os

import pandas as pd
import pytest

from support.tables import format_table, read_file
from synthwright.core.errors import DataError, StudyError
from synthwright.gold.build import build_table_and_report
from synthwright.io.overwriting import check_outputs
from synthwright.schemas.study import Study


@pytest.fixture
def pattern(tmp_path):
    contents = {"a": "sex,age\nf,1\nm,2\n", "b": "AGE;sex\n3,5;x\n", "c": "sex,age\nf,\n"}
    for name, modified_time in (("a", 100), ("b", 300), ("c", 200)):
        (path := tmp_path / f"part_{name}.csv").write_text(contents[name])
        os.utime(path, (modified_time, modified_time))
    return tmp_path / "part_*.csv"


def test_build_table_and_report_with_several_matches_names_file_read(tmp_path):
    for number in range(3):
        (path := tmp_path / f"part_{number}.csv").write_text("sex,age\n" + "f,1\nm,2\n" * 10)
        os.utime(path, (number, number))
    _, report = build_table_and_report(Study(input={"path": tmp_path / "part_*.csv"}))
    assert "3 files match part_*.csv, and only the newest was read: part_2.csv" in report.notices[0]


def test_read_table_with_all_matches_concatenates_by_name(pattern):
    assert format_table(read_file(pattern, matches="all")) == {
        "sex": ["f", "m", "x", "f"],
        "age": ["1", "2", "3.5", None],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sex,pay\nf,1\n", "part_d.csv lacks age"),
        ("sex,age,pay\nf,1,2\n", "part_d.csv has extra columns"),
        ("sex,age\nf,1\nm,2,3\nf,1\n", "part_d.csv: "),
    ],
)
def test_read_table_with_mismatched_part_names_file(pattern, content, message):
    pattern.with_name("part_d.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        read_file(pattern, matches="all")


@pytest.fixture
def dataset(tmp_path):
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-02", None] * 10),
            "pay": [1.5, 2] * 10,
            "area": ["a/b", "c"] * 10,
        }
    )
    frame.to_parquet(tmp_path / "table", partition_cols=["area"])
    (tmp_path / "table" / "_SUCCESS").touch()
    return tmp_path / "table"


def test_read_table_with_partitioned_directory_restores_partition_column(dataset):
    assert format_table(read_file(dataset)) == {
        "day": ["2020-01-02"] * 10 + [None] * 10,
        "pay": ["1.5"] * 10 + ["2"] * 10,
        "area": ["a/b"] * 10 + ["c"] * 10,
    }


def test_build_table_and_report_with_renamed_partition_changes_hash(dataset):
    study = Study(input={"path": dataset})
    first_report = build_table_and_report(study)[1]
    (dataset / "area=c").rename(dataset / "area=d")
    assert build_table_and_report(study)[1].input_sha256 != first_report.input_sha256


def test_check_outputs_with_output_in_input_directory_raises(dataset):
    study = Study(input={"path": dataset})
    check_outputs([dataset.with_name("out.parquet")], "-o", study)
    with pytest.raises(StudyError, match="matches the input"):
        check_outputs([dataset / "out.parquet"], "-o", study)

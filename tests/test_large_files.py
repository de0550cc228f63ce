"""A spilled and chunked pass gives what a plain one gives."""

import errno
import gzip
import json
import os
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.datasets import generate_people
from support.spilling import use_small_chunks
from support.tables import assert_tables_equal
from synthwright.core import spill
from synthwright.core.errors import DataError, SynthwrightError
from synthwright.core.seed import Seed
from synthwright.core.string_array import DictionaryArray
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import match_partitions, split_holdout
from synthwright.governance.run_creation import begin_run
from synthwright.io import limits, parquet
from synthwright.io.reading import read_table
from synthwright.io.writing import write_table
from synthwright.pipeline import run_steps
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.release.related_tables import build_data_denylist
from synthwright.release.scan.text_extraction import iterate_raw_parts
from synthwright.schemas.input import Input
from synthwright.schemas.record import Origin
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.workspace import serialization
from synthwright.workspace.drift import hash_table_rows
from synthwright.workspace.study_directory import StudyDirectory

ROW_COUNT = 3000
IDS = {
    "number": lambda serials: 100_000_007 + 31 * serials,
    "text": lambda serials: [f"P-{serial}" for serial in serials],
    "repeated": lambda serials: [f"P-{serial // 2}" for serial in serials],
}


def generate_register(id_type):
    frame = generate_people(ROW_COUNT)
    frame.loc[::40, "interviewed"] = "9999-12-31"
    if id_type in IDS:
        serials = np.random.default_rng(0).permutation(ROW_COUNT)
        frame.insert(0, "person_id", IDS[id_type](serials))
    return pd.concat([frame, frame[:7]]) if id_type == "none" else frame


def run_pipeline(study, directory):
    """Everything that Steps 1, 2 and 4 store or derive, in comparable form."""
    built = build_gold_table(study)
    gold = split_holdout(built.table, study, Seed(1))
    serialization.save_gold(gold, directory, built.collect_identifier_values())
    gold = serialization.load_gold(directory)
    identifiers = serialization.load_identifier_values(directory)
    options = SynthesisOptions(study, study.synthesis)
    candidate = synthesize_candidate(gold.training, options, Seed(2), gold.combined)
    for name in ("synthetic.csv", "synthetic.parquet"):
        write_table(candidate.implicates[0], directory / name)
    denylist = build_data_denylist(gold.combined, candidate.provenance, identifiers)
    return (
        built.preparation,
        hash_table_rows(built.table),
        match_partitions(built.table, gold, built.hash_id_aliases()).partitions.tolist(),
        {name: values.to_pylist() for name, values in identifiers.items()},
        (denylist.rare_codes, denylist.extreme_dates),
        {name: numbers.tolist() for name, numbers in denylist.extreme_numbers.items()},
        {path.name: path.read_bytes() for path in directory.iterdir() if path.stem != "left_out"},
    )


@pytest.mark.parametrize("id_type", [*IDS, "none"])
def test_pipeline_with_small_chunks_writes_same_bytes(tmp_path, id_type):
    generate_register(id_type).to_csv(path := tmp_path / "register.csv", index=False)
    study = Study.model_validate({"input": {"path": path}, "synthesis": {"method": "cart"}})
    expected = run_pipeline(study, tmp_path / "plain")
    with use_small_chunks(tmp_path):
        assert run_pipeline(study, tmp_path / "spilled") == expected


def compare_reads(source, spill_directory):
    """The table or error message for `source`, which must not depend on the chunk sizes."""

    def try_read_table():
        try:
            return read_table(source, {})
        except DataError as error:
            return str(error)

    expected = try_read_table()
    with use_small_chunks(spill_directory):
        actual = try_read_table()
    if isinstance(expected, str):
        assert actual == expected
    else:
        assert_tables_equal(actual, expected)
    return actual


def format_rows(last_lines, newline="\n"):
    lines = [f"{index}.50,{index % 7},town {index % 5}" for index in range(ROW_COUNT)]
    return newline.join(["amount,code,town", *lines, *last_lines, ""])


@pytest.mark.parametrize(
    ("last_lines", "message"),
    [
        (["1,2"], "Line 3002 has 2 fields"),
        (['1,2,"town', "1,2,town"], "opens in record 3001"),
        (["twelve,2,town 1"], "the first in record 3001"),
        (["amount,code,town", "1,2,town 1"], "repeated as record 3001"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_read_table_with_late_fault_names_its_line(tmp_path, last_lines, message, newline):
    (path := tmp_path / "data.csv").write_text(format_rows(last_lines, newline), newline="")
    assert message in compare_reads(Input(path=path), tmp_path)


def test_read_table_with_late_text_keeps_source_spelling(tmp_path):
    last_lines = [",,", *(f'x{index},07,"a\nb"' for index in range(30))]
    (path := tmp_path / "data.csv").write_text(format_rows(last_lines))
    frame = compare_reads(Input(path=path), tmp_path).frame
    assert frame.iloc[[1, -1]].to_numpy().tolist() == [
        ["1.50", "1", "town 1"],
        ["x29", "07", "a\nb"],
    ]


def test_read_table_with_padded_quotes_strips_padding(tmp_path):
    lines = [f'{index}, "a, ""{index % 3}"""' for index in range(ROW_COUNT)]
    (path := tmp_path / "data.csv").write_text("\n".join(['age, "name"', *lines]))
    assert compare_reads(Input(path=path), tmp_path).frame["name"].iloc[-1] == 'a, "2"'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
def test_read_table_with_compressed_encoding_decodes_late_text(tmp_path, encoding):
    town = "Нижний Новгород и Московская область"
    content = format_rows([f"1,2,{town}"]).encode(encoding)
    (path := tmp_path / "data.csv.gz").write_bytes(gzip.compress(content))
    assert compare_reads(Input(path=path), tmp_path).frame["town"].iloc[-1] == town


def test_read_table_with_late_invalid_byte_names_its_line(tmp_path):
    (path := tmp_path / "data.csv").write_bytes(format_rows(["1,2,Köln"]).encode("cp1252"))
    assert "Line 3002" in compare_reads(Input(path=path, encoding="utf-8"), tmp_path)


def test_read_table_with_parquet_partitions_equals_one_file(tmp_path):
    frame = generate_register("text")
    frame.to_parquet(tmp_path / "whole.parquet")
    (directory := tmp_path / "parts").mkdir()
    for start in range(0, ROW_COUNT, 500):
        frame[start : start + 500].to_parquet(directory / f"{start:04}.parquet", index=False)
    expected = read_table(Input(path=tmp_path / "whole.parquet"), {})
    assert_tables_equal(compare_reads(Input(path=directory), tmp_path), expected)


def test_read_table_with_database_batches_of_different_types_equals_one_batch(
    tmp_path, monkeypatch
):
    rows = [(index, None, index / 2, None) for index in range(1000)]
    rows += [(2**60 + index, f"t{index % 3}", "Refused", index) for index in range(700)]
    with closing(sqlite3.connect(tmp_path / "data.db")) as connection, connection:
        connection.execute("CREATE TABLE people (person_id, town, amount, age)")
        connection.executemany("INSERT INTO people VALUES (?, ?, ?, ?)", rows[:500] + rows[1000:])
    monkeypatch.setenv("REGISTER_URL", f"sqlite:///{tmp_path / 'data.db'}")
    source = Input(database={"url_variable": "REGISTER_URL", "query": "SELECT * FROM people"})
    assert compare_reads(source, tmp_path).get_column("amount").missing_codes == ("Refused",)


def test_from_strings_with_many_levels_equals_arrow_encoding(tmp_path):
    serials = np.random.default_rng(0).integers(0, 2500, ROW_COUNT)
    strings = pa.array([None, "", *(f"é{serial}" for serial in serials), None, ""])[1:]
    with use_small_chunks(tmp_path):
        encoded = DictionaryArray.from_strings(strings)
    assert encoded.levels.to_pylist() == strings.unique().drop_null().to_pylist()
    assert encoded.to_arrow().to_pylist() == strings.to_pylist()


def test_write_parquet_with_late_fraction_and_code_widens_whole_column(tmp_path, monkeypatch):
    text = "hours,code\n" + "".join(f"{n},{n}\n" for n in range(30)) + "NA,2.5\n"
    (tmp_path / "data.csv").write_text(text)
    table = read_table(Input(path=tmp_path / "data.csv"), {})
    write_table(table, tmp_path / "whole.parquet")
    monkeypatch.setattr(parquet, "_ROW_GROUP_ROWS", 10)
    write_table(table, tmp_path / "groups.parquet")
    assert pq.read_table(tmp_path / "groups.parquet") == pq.read_table(tmp_path / "whole.parquet")


def test_iterate_raw_parts_with_text_across_blocks_yields_it_whole(tmp_path):
    (path := tmp_path / "data.csv").write_bytes(b"0" * 995 + b"/home/analyst/" + b"0" * 2000)
    with use_small_chunks(tmp_path):
        assert any(b"/home/analyst/" in part for part in iterate_raw_parts(path))


def test_load_identifier_values_with_json_file_reads_it(tmp_path):
    (tmp_path / "left_out.json").write_text(json.dumps({"name": ["Ada Byron"]}))
    assert serialization.load_identifier_values(tmp_path)["name"].to_pylist() == ["Ada Byron"]


def create_run(directory, **settings):
    generate_register("text").to_csv(path := directory / "register.csv", index=False)
    study = Study.model_validate({"name": "register", "input": {"path": path}} | settings)
    study_directory = StudyDirectory(directory / "workspace" / study.name)
    with study_directory.acquire_lock():
        return begin_run(study_directory, study, Origin(), {})


def test_prepare_gold_with_full_disk_names_confidential_directory(tmp_path, monkeypatch):
    def fail_allocation(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = create_run(tmp_path)
    monkeypatch.setattr(spill, "MIN_SPILLED_BYTES", 512)
    monkeypatch.setattr(os, "posix_fallocate", fail_allocation)
    with pytest.raises(SynthwrightError, match=f"The disk of {run.confidential} is full"):
        run_steps.prepare_gold(run)


def test_prepare_gold_with_table_too_large_for_format_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNSTREAMED_CELLS", ROW_COUNT)
    with pytest.raises(DataError, match="Use CSV or Parquet"):
        run_steps.prepare_gold(create_run(tmp_path, release={"formats": ["csv", "dta"]}))

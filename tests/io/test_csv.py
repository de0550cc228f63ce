import gzip
import os
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.external_dependencies import require_shared_file
from support.tables import assert_tables_equal, format_table, from_frame, read_file
from synthwright.core.column import ColumnType, Resolution
from synthwright.core.errors import DataError
from synthwright.core.time_format import TimeFormat
from synthwright.io import limits
from synthwright.io.writing import write_table

CLEAN = """\
town,code,age,income,born
Zürich,007,34,52000.5,1990-03-25
"Basel, city",012,51,1200,1973-11-02
Genève,007,,0.25,2001-07-14
"""
EUROPEAN = """\
town;code;age;income;born
Zürich;007;34;52.000,5;25.03.1990
Basel, city;012;51;1.200;02.11.1973
Genève;007;;0,25;14.07.2001
"""
HEADER, BODY = CLEAN.split("\n", 1)


def replace_dates(*dates):
    text = CLEAN
    for old, new in zip(("1990-03-25", "1973-11-02", "2001-07-14"), dates, strict=True):
        text = text.replace(old, new)
    return text


@pytest.fixture
def load_csv(tmp_path):
    def load_csv(content, declared=None, name="data.csv", **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, declared, **settings)

    return load_csv


def test_read_csv_with_clean_file_infers_types(load_csv):
    table = load_csv(CLEAN)
    assert [column.kind for column in table.columns] == [
        *("category", "category", "number", "number", "date")
    ]
    assert (table.get_column("age").decimals, table.get_column("income").decimals) == (0, 2)
    assert format_table(table)["code"] == ["007", "012", "007"]
    assert table.frame["born"][1] == pd.Timestamp("1973-11-02")


EQUIVALENT_VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a byte-order mark": CLEAN.encode("utf-16-le"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "separate accents": CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}"),
    "decimal commas": EUROPEAN,
    "spaces between thousands": EUROPEAN.replace("52.0", "52\xa00").replace("1.2", "1\xa02"),
    "commas between thousands": CLEAN.replace("52000.5", '"52,000.5"').replace("1200", '"1,200"'),
    "tabs": EUROPEAN.replace(";", "\t"),
    "title": f"Survey of 2024\n\n{CLEAN}",
    "title with a comma": f"Survey, wave 2\n{EUROPEAN}",
    "padded title": f"Survey,,,,\n,,,,\n{CLEAN}",
    "separator line": f"sep=;\n{EUROPEAN}",
    "blank rows": f"{HEADER}\n\n,,,,\n  \n{BODY},,,,\n\n",
    "spare column": CLEAN.replace("\n", ",\n"),
    "padding": CLEAN.replace("town,", " town ,").replace("Genève,", " Genève , "),
    "whole numbers with a point": CLEAN.replace(",34,", ",34.0,"),
    "day first": replace_dates("25/03/1990", "02/11/1973", "14/07/2001"),
    "month first": replace_dates("3/25/1990", "11/2/1973", "7/14/2001"),
    "month names": replace_dates("25 Mar 1990", "2 Nov 1973", "14 Jul 2001"),
    "SAS dates": replace_dates("25MAR1990", "02NOV1973", "14JUL2001"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS)
def test_read_csv_with_equivalent_variant_returns_same_table(load_csv, variant):
    table = load_csv(EQUIVALENT_VARIANTS[variant])
    columns = tuple(replace(column, time_format=TimeFormat()) for column in table.columns)
    assert_tables_equal(replace(table, columns=columns), load_csv(CLEAN))


def test_read_csv_with_gzip_and_upper_case_names_returns_same_table(load_csv):
    declared = {name: {} for name in HEADER.split(",")}
    upper_case_gzip = gzip.compress(f"{HEADER.upper()}\n{BODY}".encode())
    assert_tables_equal(load_csv(upper_case_gzip, declared, name="DATA.CSV.GZ"), load_csv(CLEAN))


def test_read_csv_with_decimal_commas_in_every_cell_detects_delimiter(load_csv):
    assert format_table(load_csv("a;b\n1,5;2,5\n3,5;4,5\n")) == {
        "a": ["1.5", "3.5"],
        "b": ["2.5", "4.5"],
    }


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["a\xa0b", "a b", "a b"], "a b"),
        (["a\xa0b", "a b"], "a b"),
        (["a b", "a\xa0b", "a\xa0b"], "a\xa0b"),
        (["a\N{NARROW NO-BREAK SPACE}b"], "a\N{NARROW NO-BREAK SPACE}b"),
    ],
)
def test_read_csv_with_space_variants_keeps_most_frequent(load_csv, levels, expected):
    table = load_csv("level,n\nother,1\n,1\n" + "".join(f"{level},1\n" for level in levels))
    assert format_table(table)["level"] == ["other", None, *[expected] * len(levels)]


def test_read_csv_with_years_in_header_returns_them_as_names(load_csv):
    assert load_csv("area,1990,2000,2010\nx,1,2,3\n").names == ("area", "1990", "2000", "2010")


def test_read_csv_with_space_after_delimiter_parses_quotes(load_csv):
    assert format_table(load_csv('a, b\n1, "x, y"\n2, z\n')) == {
        "a": ["1", "2"],
        "b": ["x, y", "z"],
    }


@pytest.mark.parametrize(
    ("text", "key", "value", "expected"),
    [
        ("a,b\n03/04/2020,x\n05/06/2020,y\n", "date_order", "day-first", "2020-04-03"),
        ("a,b\n03/04/2020,x\n05/06/2020,y\n", "date_order", "month-first", "2020-03-04"),
        ("a;b\n1.234;x\n2.500;y\n", "decimal", ",", "1234.0"),
        ("a;b\n1,234;x\n2,500;y\n", "decimal", ",", "1.234"),
        ("a,b\n25/03/50,x\n01/01/05,y\n", "earliest_year", 1930, "1950-03-25"),
    ],
)
def test_read_csv_with_ambiguous_format_names_required_key(load_csv, text, key, value, expected):
    with pytest.raises(DataError, match=f"In a: .*input.{key}"):
        load_csv(text)
    assert load_csv(text, **{key: value}).frame["a"].astype(str)[0] == expected


def test_read_csv_with_unambiguous_column_resolves_other_columns(load_csv):
    table = load_csv("a;b;c;d\n1.234;0,5;03/04/2020;25/12/2020\n2.500;1;05/06/2020;01/01/2020\n")
    assert table.frame.astype(str).iloc[0].tolist() == ["1234.0", "0.5", "2020-04-03", "2020-12-25"]


def test_read_csv_with_declared_date_format_parses_dates(load_csv):
    declared = {"a": {"format": "%Y%m%d"}, "b": {"format": "spreadsheet"}}
    table = load_csv("a,b\n20240131,45322.5\n20240201,45323\n", declared)
    assert format_table(table) == {
        "a": ["20240131", "20240201"],
        "b": ["2024-01-31 12:00:00", "2024-02-01 00:00:00"],
    }
    assert table.frame["a"][0] == pd.Timestamp("2024-01-31")


def test_read_csv_with_pandas_na_strings_keeps_categories(load_csv):
    table = load_csv("a,b\nN/A,1\nNone,1\nNA,1\nown,1\n,1\n")
    assert format_table(table)["a"] == ["N/A", "None", "NA", "own", None]


def test_read_csv_with_missing_codes_keeps_them_distinct(load_csv):
    table = load_csv("a,b\n-8,x\n.a,x\nN,x\n,x\n12,x\n-8.0,x\n", {"a": {"missing_codes": ["-8"]}})
    assert format_table(table)["a"] == ["-8", ".a", "N", None, "12", "-8"]
    assert table.frame["a"].sum() == 12


def test_read_csv_with_few_invalid_numbers_raises_and_shows_no_cell(load_csv):
    text = "a,b\n" + "".join(f"{n},x\n" for n in range(40)) + "about 7731,x\n"
    with pytest.raises(DataError, match=r"In a: .*record 41") as error:
        load_csv(text)
    assert "7731" not in str(error.value)
    assert load_csv(text, {"a": {"type": "category"}}).get_column("a").kind is ColumnType.CATEGORY


def test_read_csv_with_nist_missing_code_keeps_numeric_types():
    published = read_file(
        require_shared_file("data/national2019_as_published.csv.gz"), missing_codes=["N"]
    )
    with_blanks = read_file(require_shared_file("data/national2019.csv.gz"))
    assert (
        published.get_column("AGEP").kind is published.get_column("PINCP").kind is ColumnType.NUMBER
    )
    pd.testing.assert_frame_equal(published.frame, with_blanks.frame)
    assert list(published.missing["PINCP"] == "N") == list(with_blanks.frame["PINCP"].isna())


INVALID_INPUTS = {
    "empty": (b"", "is empty"),
    "only blank lines": ("\n \n", "is empty"),
    "only a header": ("a,b\n", "no rows"),
    "short row": ("a,b,c\n1,2,3\nSECRET,2\n4,5,6\n", "Line 3 has 2 fields"),
    "long row": ("a,b,c\n1,2,3\n4,5,6\nSECRET,2,3,4\n", "Line 4 has 4 fields"),
    "truncated": ("a,b,c\n1,2,3\n4,5,6\n7,SECRET", "truncated"),
    "open quote": ('a,b\n1,x\n2,"SECRET\n3,y\n4,z\n', "never closed"),
    "late open quote": ("a,b\n" + "1,x\n" * 200 + '2,"SECRET\n3,y\n', "record 201 is never closed"),
    "repeated name": ("SECRET,b,SECRET\n1,2,3\n", "Columns 1 and 3"),
    "repeated header": ("a,b\n1,SECRET\na,b\n2,y\n", "header is repeated as record 2"),
    "no header": ("SECRET,34,5.5\nBo,51,2.5\n", "looks like a record"),
    "units": ("a,b,c\n,SECRET,kg\nx,1,2\ny,2,3\nz,3,4\n", "looks like units"),
    "totals": ("a,b\nSECRET,1\ny,2\nTotal,3\n", "ignore_rows"),
    "totals further right": ("a,b,c,d\n1,1,SECRET,1\n2,1,y,2\n,,Total,3\n", "ignore_rows"),
    "a workbook": (b"PK\x03\x04\x14\x00\x00\x00\x08\x00SECRET\x81\x8d\xff\x00", "not text"),
}


@pytest.mark.parametrize("case", INVALID_INPUTS)
def test_read_csv_with_invalid_input_raises_and_shows_no_cell(load_csv, case):
    content, message = INVALID_INPUTS[case]
    with pytest.raises(DataError, match=message) as error:
        load_csv(content)
    assert "SECRET" not in f"{error.value}{error.value.__context__}"


def test_read_csv_with_truncated_gzip_raises(load_csv):
    with pytest.raises(DataError, match="truncated"):
        load_csv(gzip.compress(CLEAN.encode() * 50)[:-20], name="data.csv.gz")


def test_read_csv_with_ignore_rows_skips_units_and_totals(load_csv):
    text = f"{HEADER}\n,,years,CHF,\n{BODY}Total,,85,53200.75,\n"
    assert_tables_equal(load_csv(text, ignore_rows=[1, -1]), load_csv(CLEAN))


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_BYTES"])
def test_read_csv_with_input_over_limit_raises(load_csv, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(DataError, match="limit"):
        load_csv(gzip.compress(CLEAN.encode()), name="data.csv.gz")


def test_read_table_with_glob_pattern_reads_newest_match(tmp_path):
    directory = tmp_path / "exports [final]"
    directory.mkdir()
    for name, modified_time in (("q1.csv", 100), ("q2.csv", 300), ("q3.csv", 200)):
        (directory / name).write_text(f"name,n\n{name},1\n")
        os.utime(directory / name, (modified_time, modified_time))
    assert format_table(read_file(directory / "q*.csv"))["name"] == ["q2.csv"]
    with pytest.raises(DataError, match="No file is at"):
        read_file(directory / "z*.csv")


def test_write_csv_with_edge_case_columns_reproduces_input(load_csv, tmp_path):
    text = (
        "zeros,whole,cents,tiny,long,day,stamp,clock,empty,constant,coded\n"
        "0205,12,10.25,0.00000012,12345678901234567890,2020-02-01,2013-01-01T10:00:00Z,09:30:00,,1,N\n"
        "1318,,10000000000.5,1,12345678901234567891,2020-03-01,2013-01-01T11:00:00Z,,,1,\n"
    )
    table = load_csv(text)
    assert table.get_column("day").resolution is Resolution.MONTH
    assert table.get_column("stamp").resolution is Resolution.HOUR
    write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text


word_strategy = st.text('ab ,;"\n\té=', min_size=1).map(lambda text: f"x{text}x")


@given(
    st.lists(
        st.tuples(word_strategy, st.floats(allow_infinity=False, min_value=-1e14, max_value=1e14)),
        min_size=1,
        max_size=8,
    )
)
def test_write_csv_with_arbitrary_rows_round_trips(tmp_path_factory, rows):
    table = from_frame(pd.DataFrame(rows, columns=["word", "number"]), {})
    path = tmp_path_factory.mktemp("round") / "out.csv"
    write_table(table, path)
    assert_tables_equal(read_file(path), table)

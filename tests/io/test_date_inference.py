import numpy as np
import pandas as pd
import pytest

from support.tables import build_specs, format_table, from_frame, read_file
from support.time_columns import PERIOD_FORMATTERS, draw_dates
from synthwright.core.column import ColumnType
from synthwright.core.errors import DataError
from synthwright.core.expression import parse_expression

RNG = np.random.default_rng(0)
DATES = draw_dates(RNG, 300, "1950-01-01")
TIMESTAMPS = DATES + pd.to_timedelta(RNG.integers(0, 86_400, 300), "s")


def read_cells(cells, name="x", **spec):
    return from_frame(pd.DataFrame({name: cells}), build_specs({name: spec}))


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%-d %B %Y", "%b %-d, %Y", "%d%^b%Y"),
        *("%a, %d %b %Y", "%A %-d %B %Y", "%Y年%-m月%-d日", "%G-W%V-%u", "%Y%m%d", "%d%m%Y"),
        *("%m%d%Y", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%d%^b%Y:%H:%M:%S", "%Y-%m-%dT%H:%M:%S"),
        *("%-m/%-d/%Y %-I:%M:%S %p", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M:%S.000"),
    ],
)
def test_build_typed_table_with_spelled_dates_reads_them_and_writes_them_back(pattern):
    expected = TIMESTAMPS if "%S" in pattern else DATES
    cells = list(expected.strftime(pattern))
    table = read_cells(cells)
    assert table.frame["x"].tolist() == expected.tolist()
    assert format_table(table)["x"] == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1st March 2020", "22nd May 2021", "13th June 2019"], "2020-03-01"),
        (["3. März 2020", "12. Oktober 2021"], "2020-03-03"),
        (["3 de enero de 2020", "12 de mayo de 2021"], "2020-01-03"),
        (["2020m3", "2021m11"], "2020-03-01"),
        (["2020-Q2", "2021-Q4"], "2020-04-01"),
        (["2020S2", "2021S1"], "2020-07-01"),
        (["2020-W53", "2021-W01"], "2020-12-28"),
        (["2010-11", "2011-12", "2012-13"], "2010-01-01"),
        (["2010-11", "2011-12", "2012-01"], "2010-11-01"),
        (["2019-2020", "2020-2021"], "2019-01-01"),
        (["FY2019", "FY2020"], "2019-01-01"),
        (["07:45", "00:00", "23:59"], "1970-01-01 07:45"),
        (["7:45 pm", "12:05 am", "12:30 pm"], "1970-01-01 19:45"),
        (["7h45", "18h05"], "1970-01-01 07:45"),
        (["2020-01-01T00:00:00+05:30", "2020-07-01T00:00:00+05:30"], "2019-12-31 18:30"),
        (["2020-01-01 00:00:00+01:00", "2020-07-01 00:00:00+02:00"], "2019-12-31 23:00"),
        (["1970-11-03", "1970-11-00", "1970-00-00"], "1970-11-03"),
        (["03-NOV-1970", "UN-NOV-1970", "UN-UNK-1970"], "1970-11-03"),
    ],
)
def test_build_typed_table_with_periods_or_times_reads_them_and_writes_them_back(cells, expected):
    table = read_cells(cells)
    assert table.frame["x"][0] == pd.Timestamp(expected)
    assert format_table(table)["x"] == cells


@pytest.mark.parametrize("format_period", PERIOD_FORMATTERS)
def test_build_typed_table_with_declared_date_type_infers_period(format_period):
    cells = list(map(format_period, DATES))
    table = read_cells(cells, type="date")
    assert table.columns == read_cells(cells).columns
    assert format_table(table)["x"] == cells


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%d%m%Y", "%m%d%Y", "%Y%m", "%m%Y"])
def test_build_typed_table_with_integer_dates_reads_dates_and_codes(pattern):
    numbers = [*DATES.strftime(pattern).astype(int), 99999999, 0]
    table = read_cells(numbers)
    expected = DATES if "%d" in pattern else DATES.to_period("M").to_timestamp()
    assert table.frame["x"].dropna().tolist() == expected.tolist()
    assert format_table(table)["x"] == list(map(str, numbers))


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("x", np.arange(20200101, 20200401)),
        ("x", np.arange(201901, 201953)),
        ("x", np.arange(20200101, 20200113)),
        ("x", RNG.integers(19_000_000, 21_000_000, 300)),
        ("x", RNG.integers(1900, 2100, 300) * 10_000),
        ("x", RNG.integers(1900, 2100, 300) * 100),
        ("x", RNG.integers(10, 300, 300) * 1000),
        ("x", RNG.integers(2001, 2020, 300) * 100 + RNG.integers(1, 6, 300)),
        ("x", RNG.integers(1, 13, (300, 3)) @ [10_000, 100, 1]),
        ("x", RNG.integers(1950, 2020, 300)),
        ("household_id", DATES.strftime("%Y%m").astype(int)),
    ],
)
def test_build_typed_table_with_ids_or_amounts_finds_no_dates(name, numbers):
    for cells in (numbers, numbers.astype(str)):
        assert read_cells(cells, name).columns[0].kind is not ColumnType.DATE


@pytest.mark.parametrize(
    "cells",
    [
        ["1:10", "1:20", "1:40", "1:80", "1:160"],
        ["1.2.10", "1.3.11", "2.1.12"],
        ["1980-1989", "1990-1999", "2000-2001"],
        ["1234-05", "4321-11"],
        ["10-19", "20-29"],
        ["Q1", "Q2"],
        ["5m", "10m"],
    ],
)
def test_build_typed_table_with_codes_shaped_like_times_returns_category(cells):
    assert read_cells(cells * 5).columns[0].kind is ColumnType.CATEGORY


@pytest.mark.parametrize(
    ("pattern", "spec", "kind"),
    [("%Y-%m", {"ordered": True}, "category"), ("%Y%m%d", {"minimum": 19000101}, "number")],
)
def test_build_typed_table_with_key_of_other_type_finds_no_dates(pattern, spec, kind):
    assert read_cells(DATES.strftime(pattern), **spec).columns[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        (["2020Q1", "2020Q2"], 'x == "2020Q1"'),
        (["Mar 2020", "Apr 2020"], 'x in ("Mar 2020", "May 2020")'),
        (["7:45 AM", "7:45 PM"], '"9:00 AM" > x'),
        ([19701103, 19800101], "x < 19750101"),
        ([19701103, 19800101], 'x < "1975-01-01"'),
    ],
)
def test_evaluate_with_constant_in_column_spelling_compares_dates(cells, text):
    table = read_cells(cells, type="date")
    assert parse_expression(text).evaluate(table).tolist() == [True, False]


def test_build_typed_table_with_invalid_digit_date_names_record_but_no_cell():
    with pytest.raises(DataError, match="not dates, the first in record 301") as error:
        read_cells([*DATES.strftime("%Y%m%d").astype(int), 19700231])
    assert "19700231" not in str(error.value)


def test_read_table_with_two_digit_years_needs_century_and_writes_them_back(tmp_path):
    cells = list(DATES.strftime("%y%m%d"))
    pd.DataFrame({"born": cells, "sex": "f"}).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(DataError, match=r"input\.earliest_year"):
        read_file(tmp_path / "in.csv")
    table = read_file(tmp_path / "in.csv", earliest_year=1940)
    assert table.frame["born"].tolist() == DATES.tolist()
    assert format_table(table)["born"] == cells


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["37:30", "08:05"], 135_000),
        (["-1:30", "8:05"], -5400),
        (["37:30:15", "8:05:00"], 135_015),
        (["12:34.5", "9:05.0"], 754.5),
        (["1 days 02:00:00", "0 days 00:00:30"], 93_600),
        (["1 day, 2:00:00", "0:00:30", "2 days, 0:00:00"], 93_600),
        (["1 day 02:00:00", "00:00:30"], 93_600),
        (["P1DT2H", "PT45M", "P2D", "PT0S"], 93_600),
        (["PT37H30M", "PT2H", "PT1.5S"], 135_000),
        (["2h 30m", "0h 5m"], 9000),
    ],
)
def test_build_typed_table_with_durations_reads_seconds_and_writes_them_back(cells, seconds):
    table = read_cells(cells)
    assert table.frame["x"][0] == seconds
    assert format_table(table)["x"] == cells


@pytest.mark.parametrize(
    ("start", "extra_date", "is_placeholder"),
    [
        ("2005", "9999-12-31", True),
        ("2005", "0001-01-01", True),
        ("2005", "1970-01-01", True),
        ("1920", "1899-12-30", True),
        ("1950", "1970-01-01", False),
        ("1900", "1900-01-01", False),
        ("2005", "1987-06-05", False),
    ],
)
def test_build_typed_table_with_outlying_date_codes_only_placeholders(
    start, extra_date, is_placeholder
):
    cells = [*draw_dates(np.random.default_rng(1), 300, start).strftime("%Y-%m-%d"), extra_date]
    for values in (cells, np.array(cells, "datetime64[us]")):
        table = read_cells(values)
        assert table.columns[0].missing_codes == (extra_date,) * is_placeholder
        assert format_table(table)["x"] == cells

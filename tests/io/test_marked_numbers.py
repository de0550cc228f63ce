"""Censoring marks, accounting amounts, dotted codes and numbers that a float cannot hold."""

import numpy as np
import pandas as pd
import pytest

from support.tables import format_table, read_file
from synthwright.core.column import ColumnType
from synthwright.core.errors import DataError
from synthwright.core.expression import parse_expression
from synthwright.io import csv
from synthwright.io.writing import write_table

AMOUNTS = [f"{number / 4:g}" for number in range(5, 65)]


@pytest.fixture
def read_cells(tmp_path):
    def read(cells, **spec):
        path = tmp_path / "input.csv"
        pd.DataFrame({"x": cells, "age": 30}).to_csv(path, index=False)
        return read_file(path, {"x": spec}, header_row=1)

    return read


@pytest.mark.parametrize(
    ("text", "sign", "limit", "is_inclusive"),
    [
        ("<0.05", -1, 0.05, False),
        ("< 0,05", -1, 0.05, False),
        ("<1e-3", -1, 0.001, False),
        ("<0.5 mg/L", -1, 0.5, False),
        ("<= -5", -1, -5, True),
        ("Under 1 year", -1, 1, False),
        ("1 or less", -1, 1, True),
        ("< LOD", -1, None, False),
        ("below detection limit", -1, None, False),
        (">1,000", 1, 1000, False),
        ("≥90", 1, 90, True),
        ("150000+", 1, 150_000, True),
        ("$250,000 or more", 1, 250_000, True),
        ("85 and over", 1, 85, True),
        ("85 years and over", 1, 85, True),
        ("85+ years", 1, 85, True),
        (">ULOQ", 1, None, False),
    ],
)
def test_read_file_mark_among_numbers_is_parsed(read_cells, text, sign, limit, is_inclusive):
    table = read_cells([*AMOUNTS, text])
    (mark,) = table.get_column("x").marks
    assert (mark.text, mark.sign, mark.limit, mark.is_inclusive) == (
        text,
        sign,
        limit,
        is_inclusive,
    )
    assert format_table(table)["x"] == [*AMOUNTS, text]


@pytest.mark.parametrize(
    "levels", [["0", "1", "2", "3+"], ["<18", "18-39", "40-64", "65+"], ["(1)", "(2)", "(3)"]]
)
def test_read_file_short_scale_or_bands_stay_categories(read_cells, levels):
    assert read_cells(levels * 10).get_column("x").kind is ColumnType.CATEGORY


def test_read_file_mark_declared_as_missing_code_stays_missing(read_cells):
    table = read_cells([*AMOUNTS, "<1"], missing_codes=["<1"])
    assert parse_expression("x is missing").evaluate_filter(table).sum() == 1


def test_evaluate_filter_mark_compares_as_its_limit(read_cells):
    table = read_cells(["<1", "85+", "< LOD", *AMOUNTS])
    expected = {
        "x < 1": [True, False, False],
        "x >= 85": [False, True, False],
        'x == "85+"': [False, True, False],
        "x is missing": [False, False, True],
    }
    for text, flags in expected.items():
        assert parse_expression(text).evaluate_filter(table)[:3].tolist() == flags


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".dta", ".sav", ".xpt"])
def test_write_table_marks_read_back_in_every_format(read_cells, tmp_path, suffix):
    table = read_cells([*AMOUNTS, "<1", "≥90", None])
    write_table(table, tmp_path / f"output{suffix}")
    restored = read_file(tmp_path / f"output{suffix}")
    assert format_table(restored)["x"] == [*AMOUNTS, "<1", "≥90", None]
    assert restored.get_column("x").marks == table.get_column("x").marks


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("($12.00)", -12),
        ("$(1,200.50)", -1200.5),
        ("(1372.2)", -1372.2),
        ("1372.2-", -1372.2),
        ("$ -", 0),
        ("₹1,23,456", 123_456),
        ("Rs. 1,23,456/-", 123_456),
        ("120 kr", 120),
        ("5.397605346934028e-79", 0),
    ],
)
def test_read_file_amount_spelling_is_parsed(read_cells, text, number):
    table = read_cells([text, *AMOUNTS])
    assert table.get_numbers("x")[0] == number and table.get_column("x").decimals == 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.7e308", *AMOUNTS], "would overflow"),
        ([str(-(2**53) - 1), *AMOUNTS], "over 15 digits"),
        ([str(-(2**53) - offset) for offset in range(50)], "over 15 digits"),
        ([f"${2**53 + 1:,}", *AMOUNTS], "over 15 digits"),
        (["$1", "€2", *AMOUNTS], "several currencies"),
    ],
)
def test_read_file_unrepresentable_amounts_are_refused_with_cause(read_cells, cells, message):
    with pytest.raises(DataError, match=message):
        read_cells(cells)


def test_read_file_largest_float_declared_as_missing_code_is_accepted(read_cells):
    table = read_cells(["1.7e308", *AMOUNTS], missing_codes=["1.7e308"])
    assert np.nanmax(table.get_numbers("x")) == 16


@pytest.mark.parametrize("fast_path_bytes", [0, 2**24])
def test_read_file_dotted_codes_keep_their_spelling(read_cells, monkeypatch, fast_path_bytes):
    monkeypatch.setattr(csv, "_FAST_PATH_THRESHOLD_BYTES", fast_path_bytes)
    cells = ["250.1", "250.10", "428.0", "401.9", "486"] * 10
    assert format_table(read_cells(cells))["x"] == cells


@pytest.mark.parametrize(("mean", "sd"), [(170, 9), (37, 0.5), (26, 4)])
def test_read_file_measurement_in_two_formats_stays_number(read_cells, mean, sd):
    numbers = np.random.default_rng(0).normal(mean, sd, 3000).round(1)
    cells = [f"{number:.{1 + index % 2}f}" for index, number in enumerate(numbers)]
    assert read_cells(cells).get_column("x").kind is ColumnType.NUMBER

"""The fast path for large text files must return the same result as the general parser."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.tables import assert_tables_equal, build_specs
from synthwright.core.errors import DataError
from synthwright.core.spill import SpillArena
from synthwright.io import csv
from synthwright.io.fast_number_parsing import NumberColumnParser
from synthwright.io.reading import read_raw_table
from synthwright.io.table_builder import build_typed_table
from synthwright.schemas.input import Input


def read_with_threshold(path, threshold_bytes, declared, settings):
    source = Input(path=path, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv, "_FAST_PATH_THRESHOLD_BYTES", threshold_bytes)
        patch.setattr(csv, "_PARSE_BLOCK_BYTES", 512)
        try:
            raw = read_raw_table(source, build_specs(declared))
            result = build_typed_table(raw, build_specs(declared), source)
        except DataError as error:
            return str(error), None, []
    fast_path_names = [
        column.name for column in raw.columns if isinstance(column.cells, np.ndarray)
    ]
    return result.warnings, result.table, fast_path_names


@pytest.fixture(scope="module")
def compare_parsers(tmp_path_factory):
    """A function that asserts that both parsers agree, and returns the fast-path column names."""
    path = tmp_path_factory.mktemp("plain") / "data.csv"

    def compare_parsers(text, declared=None, **settings):
        path.write_text(text)
        messages, table, fast_path_names = read_with_threshold(path, 0, declared, settings)
        expected_messages, expected, _ = read_with_threshold(path, np.inf, declared, settings)
        assert messages == expected_messages
        if expected is not None:
            assert_tables_equal(table, expected)
        return fast_path_names

    return compare_parsers


def build_csv_text(*repeated_rows, last="", header="a;b"):
    return (
        f"{header}\n"
        + "".join(f"{repeated_rows[n % len(repeated_rows)]}\n" for n in range(200))
        + last
    )


@pytest.mark.parametrize(
    "cell", ["5", "", "-0", "+3", ".5", "5.", "1e+05", "1.e5", "0.30000000000000004", '"7"']
)
def test_read_csv_with_plain_numbers_uses_fast_path(compare_parsers, cell):
    assert compare_parsers(build_csv_text("1;2.50", "3;", last=f"{cell};{cell}\n")) == ["a", "b"]


@pytest.mark.parametrize(
    "cell",
    ["007", "-007", "1.234", "1,5", "NA", "nan", "inf", " 8", "-", ".", "1e400", "1" * 16, "0x1A"],
)
def test_read_csv_with_ambiguous_cell_uses_general_parser(compare_parsers, cell):
    assert "a" not in compare_parsers(build_csv_text("1;2.50", "3;", last=f"{cell};4\n"))


@pytest.mark.parametrize(
    ("cell", "declared", "settings"),
    [
        ("1.50", {"A": {"type": "category"}}, {}),
        ("2020.10", {"a": {"type": "date", "format": "%Y.%m"}}, {}),
        ("99.0", {"a": {"missing_codes": ["99.0"]}}, {}),
        ("99.0", None, {"missing_codes": ["99.0"]}),
        ("1.500", None, {"decimal": ","}),
    ],
)
def test_read_csv_with_spec_requiring_text_uses_general_parser(
    compare_parsers, cell, declared, settings
):
    assert "a" not in compare_parsers(build_csv_text(f"{cell};1", ";2"), declared, **settings)


@pytest.mark.parametrize(
    "text",
    [
        build_csv_text("x;5", "y;6", header="x;5"),
        build_csv_text("x;5;6", header="area;1990;2000", last="area;1990;2000\n"),
        build_csv_text("1;2;x", "3;4;y", header="a;b;c", last="5;6;Total\n"),
        build_csv_text("1;2;x", "3;4;y", header="a;b;c", last=";;Total\n"),
        build_csv_text("1;2", last="3\n"),
        build_csv_text("0.5;1.234"),
        build_csv_text("0.5;1.234;0,5", header="a;b;c"),
        build_csv_text("1;", ";"),
        build_csv_text("1;", last="2;3\n"),
        "a;b\n",
    ],
    ids=[
        *("no header", "repeated header", "late total", "totals", "ragged", "resolved"),
        *("ambiguous", "blanks", "blank at first", "no rows"),
    ],
)
def test_read_csv_with_irregular_layout_matches_general_parser(compare_parsers, text):
    compare_parsers(text)


numeral_strategy = st.from_regex(
    r"[+-]?(0|[1-9][0-9]{0,15})?(\.[0-9]{0,17})?(e[+-]?[0-9]{1,2})?", fullmatch=True
)


@settings(max_examples=100)
@given(
    st.lists(st.tuples(numeral_strategy, numeral_strategy | st.just("-8")), min_size=1, max_size=4),
    st.sampled_from(",;"),
    st.sampled_from([[], ["-8"], ["0"], ["0.5"]]),
)
def test_read_csv_with_arbitrary_numerals_matches_general_parser(
    compare_parsers, pairs, delimiter, codes
):
    text = build_csv_text(*(f"{a};{b};x" for a, b in pairs), header="a;b;c").replace(";", delimiter)
    compare_parsers(text, missing_codes=codes)


def test_collect_numbers_with_decimals_returns_nearest_floats():
    rng = np.random.default_rng(0)
    values = 10.0 ** rng.integers(-3, 14, 20_000) * rng.uniform(-9, 9, 20_000)
    decimal_places = rng.integers(0, 18, 20_000)
    formatted = [f"{value:.{count}f}" for value, count in zip(values, decimal_places, strict=True)]
    cells = pa.array(formatted)
    parser = NumberColumnParser(SpillArena())
    parser.append_cells(pa.chunked_array([cells[:7], cells[7:]]))
    numbers, _ = parser.collect_numbers()
    assert numbers.tolist() == list(map(float, formatted))

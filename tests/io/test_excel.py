import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from support.tables import format_table, from_frame, read_file
from synthwright.core.errors import DataError
from synthwright.io.writing import write_table


@pytest.fixture
def save_rows(tmp_path):
    def save_rows(rows, merged_ranges=(), number_format="General"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cell in book.active["A"]:
            cell.number_format = number_format
        for cell_range in merged_ranges:
            book.active.merge_cells(cell_range)
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return save_rows


def test_read_workbook_with_merged_cells_fills_records_and_not_title(save_rows):
    rows = [["Survey"], ["region", "age", "pay"], ["East", 1, 5], [None, 2, 6], ["West", 0]]
    assert format_table(read_file(save_rows(rows, ["A1:C1", "A3:A4", "B5:C5"]))) == {
        "region": ["East", "East", "West"],
        "age": ["1", "2", "0"],
        "pay": ["5", "6", "0"],
    }


def test_read_workbook_with_two_tier_header_joins_names(save_rows):
    rows = [["region", "pay"], [None, "gross", "net"], ["East", 9, 5]]
    table = read_file(save_rows(rows, ["A1:A2", "B1:C1"]))
    assert format_table(table) == {"region": ["East"], "pay gross": ["9"], "pay net": ["5"]}


def test_read_workbook_with_one_name_over_two_columns_raises(save_rows):
    with pytest.raises(DataError, match="merged header cell B1"):
        read_file(save_rows([["region", "pay"], ["East", 9, 5]], ["B1:C1"]))


def test_read_workbook_with_column_widened_by_merging_returns_it_once(save_rows):
    rows = [["region", None, "age"], ["East", None, 9]]
    table = read_file(save_rows(rows, ["A1:B1", "A2:B2"]))
    assert format_table(table) == {"region": ["East"], "age": ["9"]}


@pytest.mark.parametrize(
    ("number_format", "numbers", "expected"),
    [
        ("00000", [501, 90210, 1234567], ["00501", "90210", "1234567"]),
        (r"000\-00\-0000", [1234567], ["001-23-4567"]),
        ('"D-"00000', [1067], ["D-01067"]),
        (r"[<=99999]00000;00000\-0000", [501, 5011234], ["00501", "00501-1234"]),
        ('0#" "##" "##', [10203], ["01 02 03"]),
        ("000.0", [8.4, 250], ["008.4", "250.0"]),
        ("#,##0.00", [1234.567], ["1234.567"]),
        ("General", [0.1 + 0.2, 2.5], ["0.3", "2.5"]),
    ],
)
def test_read_workbook_with_number_format_keeps_zeros(save_rows, number_format, numbers, expected):
    rows = [["code", "age"], *([number, 1] for number in numbers)]
    assert format_table(read_file(save_rows(rows, (), number_format)))["code"] == expected


def test_read_workbook_with_uncalculated_formula_raises_unless_row_is_ignored(save_rows):
    path = save_rows([["age", "pay"], [1, 2], [3, 4], [None, "=SUM(B2:B3)"], ["Note"]])
    with pytest.raises(DataError, match="Cell B4 has a formula with no stored result"):
        read_file(path)
    assert len(read_file(save_rows([["age", "pay"], [1, 2], [3, "=B2"]]), ignore_rows=[-1])) == 1


def test_read_workbook_with_placeholder_results_raises_unless_calculated(tmp_path):
    def save_formulas(result):
        with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["age", "next"])
            sheet.write(1, 0, 4)
            sheet.write_formula(1, 1, "=A2+1", None, result)
        return tmp_path / "data.xlsx"

    assert format_table(read_file(save_formulas(5)))["next"] == ["5"]
    with pytest.raises(DataError, match="Cell B2"):
        read_file(save_formulas(0))


def test_write_workbook_with_text_over_cell_limit_raises(tmp_path):
    table = from_frame(pd.DataFrame({"note": ["x" * 40_000]}), {})
    with pytest.raises(DataError, match="32,767 characters"):
        write_table(table, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())

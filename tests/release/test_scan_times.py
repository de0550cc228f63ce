from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.tables import from_frame
from synthwright.core.candidate import CombiningRule, Provenance
from synthwright.io.writing import write_table
from synthwright.release.scan.denylist import build_denylist
from synthwright.release.scan.text_extraction import extract_data_file_text

TIMESTAMPS = pd.date_range("2016-01-01 00:47:36", periods=200, freq="1753min")
CELLS = {
    "year_first": TIMESTAMPS.strftime("%Y/%m/%d %H:%M:%S"),
    "month_first": TIMESTAMPS.strftime("%-m/%-d/%Y %-I:%M %p"),
    "month_name": TIMESTAMPS.strftime("%d%b%Y").str.upper(),
    "quarter": TIMESTAMPS.to_period("Q").astype(str),
    "partial": [t.strftime("%Y/%m" if t.day % 2 else "%Y/%m/%d") for t in TIMESTAMPS],
    "duration": [f"{index}h {index % 60}m" for index in range(1, 201)],
}


@pytest.mark.parametrize("file_format", ["csv", "parquet", "xlsx"])
def test_extract_data_file_text_with_formatted_times_lists_only_missing_codes(
    tmp_path, file_format
):
    frame = pd.DataFrame({name: [*cells, *["Refused"] * 6] for name, cells in CELLS.items()})
    table, path = from_frame(frame, {}), tmp_path / f"synthetic.{file_format}"
    write_table(table, path)
    codes = extract_data_file_text(path, table.columns).codes
    assert {name: set(codes[name]) for name in CELLS} == {name: {"Refused"} for name in CELLS}


def test_extract_data_file_text_with_text_in_date_column_lists_it(tmp_path):
    table = from_frame(pd.DataFrame({"seen": CELLS["year_first"]}), {})
    path = tmp_path / "synthetic.csv"
    path.write_text("seen\n2016/01/01 00:47:36\nAda Quill\n2016/01/01 Ada\nT\n")
    codes = extract_data_file_text(path, table.columns).codes
    assert set(codes["seen"]) == {"Ada Quill", "2016/01/01 Ada", "T"}


def test_build_denylist_with_timestamps_lists_only_days_of_few_units():
    timestamps = pd.date_range("2016-01-01", periods=49, freq="h")
    table = from_frame(pd.DataFrame({"seen": timestamps}), {})
    table = replace(table, units=np.arange(len(table)))
    denylist = build_denylist(table, Provenance({}, CombiningRule.SIMPLE, len(table)), {})
    assert denylist.extreme_dates == {"seen": ["2016-01-03"]}

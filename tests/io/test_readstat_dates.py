import numpy as np
import pandas as pd
import pyreadstat
import pytest

from support.tables import build_specs, format_table, from_frame, read_file
from synthwright.io.writing import write_table

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def write_offsets(directory, suffix, display_format, offsets, **options):
    path, frame = directory / f"in.{suffix}", pd.DataFrame({"a": offsets}, dtype=float)
    WRITERS[suffix](frame, str(path), variable_format={"a": display_format}, **options)
    return path


@pytest.mark.parametrize(
    "display_format", ["%tw", "%tm", "%tq", "%th", "%tmCCYY-NN", "%tdDD/NN/CCYY"]
)
def test_read_stata_with_period_format_matches_pandas(tmp_path, display_format):
    path = write_offsets(tmp_path, "dta", display_format, [*range(-110, 220), np.nan])
    expected = pd.read_stata(path)["a"].astype("datetime64[us]")
    pd.testing.assert_series_equal(read_file(path).frame["a"], expected)


@pytest.mark.parametrize(
    ("suffix", "display_format", "offsets", "expected"),
    [
        ("dta", "%ty", [2019], ["2019"]),
        ("dta", "%-td", [21915], ["2020-01-01"]),
        ("dta", "%td", [21915, 99999999], ["21915", "99999999"]),
        ("dta", "%tcDDmonCCYY_HH:MM", [1.9e12], ["2020-03-16 17:46:40"]),
        ("dta", "%tcHH:MM", [1.9e12], ["2020-03-16 17:46:40"]),
        ("dta", "%tcHH:MM", [3.6e6], ["01:00:00"]),
        ("xpt", "MONYY7.", [21915], ["2020-01-01"]),
        ("xpt", "DTDATE9.", [1.9e9], ["2020-03-16 17:46:40"]),
        ("xpt", "TIME8.", [3600, 90000], ["1:00:00", "25:00:00"]),
        ("xpt", "DOLLAR8.", [21915], ["21915"]),
        ("sav", "QYR8", [13797216000], ["2020-01-01"]),
        ("sav", "DTIME11", [3600, 90000], ["1:00:00", "25:00:00"]),
    ],
)
def test_read_table_with_display_format_converts_offsets(
    tmp_path, suffix, display_format, offsets, expected
):
    assert (
        format_table(read_file(write_offsets(tmp_path, suffix, display_format, offsets)))["a"]
        == expected
    )


@pytest.mark.parametrize("missing", [86400.0, {"lo": 0.0, "hi": 86400.0}])
def test_read_spss_with_user_missing_date_returns_missing(tmp_path, missing):
    path = write_offsets(
        tmp_path, "sav", "DATE11", [13797216000, 86400], missing_ranges={"a": [missing]}
    )
    assert read_file(path).frame["a"].isna().tolist() == [False, True]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_write_table_with_dates_preserves_missing_codes_and_milliseconds(tmp_path, suffix):
    frame = pd.DataFrame(
        {
            "day": ["2020-01-02", "N", "-8", None],
            "time": ["10:01:02", "N", "23:59:59", None],
            "stamp": pd.to_datetime(["2020-01-02 01:02:03.123", "1950-01-02 01:02:03.457"] * 2),
        }
    )
    date_spec = {"type": "date", "missing_codes": ["N", "-8"]}
    table = from_frame(frame, build_specs({"day": date_spec, "time": date_spec}))
    write_table(table, tmp_path / f"out.{suffix}")
    assert format_table(read_file(tmp_path / f"out.{suffix}")) == format_table(table)

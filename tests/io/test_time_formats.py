import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

import synthwright
from support.tables import format_table, from_frame, read_file
from support.time_columns import TIME_COLUMN_KINDS, draw_dates
from synthwright.gold.schema_alignment import read_with_schema
from synthwright.io.formatting import format_column
from synthwright.io.writing import write_table
from synthwright.schemas.study import Study

SUFFIXES = ["csv", "parquet", "xlsx", "dta", "sav", "xpt"]
RNG = np.random.default_rng(0)
DATES = draw_dates(RNG, 400)
DURATIONS = pd.to_timedelta(RNG.integers(60, 3000, 400), "min")
CENTS = [Decimal(int(value)) / 100 for value in RNG.integers(0, 10**6, 400)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_with_every_time_kind_reads_back_same_values(tmp_path, suffix):
    rng = np.random.default_rng(SUFFIXES.index(suffix))
    columns = {kind: generate(rng, 200)[0][0] for kind, generate in TIME_COLUMN_KINDS.items()}
    columns |= {"elapsed": DURATIONS[:200], "digits": DATES[:200].strftime("%d%m%Y").astype(int)}
    table = from_frame(pd.DataFrame(columns), {})
    write_table(table, tmp_path / f"out.{suffix}")
    for copy in (
        read_file(tmp_path / f"out.{suffix}"),
        read_with_schema(tmp_path / f"out.{suffix}", table, Study()),
    ):
        pd.testing.assert_frame_equal(copy.frame, table.frame)
        for name in ("digit_dates", "partial_dates", "periods", "durations", "elapsed", "digits"):
            assert format_table(copy)[name] == format_table(table)[name]


def test_write_parquet_with_typed_times_keeps_their_types(tmp_path):
    source = pa.table(
        {
            "day": [datetime.date(9999, 12, 31), *DATES.date[1:]],
            "elapsed": DURATIONS.as_unit("us"),
            "zoned": DATES.as_unit("us").tz_localize("Europe/Oslo"),
            "digits": DATES.strftime("%Y%m%d").astype(int),
        }
    )
    pq.write_table(source, tmp_path / "in.parquet")
    write_table(read_file(tmp_path / "in.parquet"), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(source)


def test_read_workbook_with_elapsed_hours_format_returns_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as workbook:
        sheet, cell_format = workbook.add_worksheet(), workbook.add_format({"num_format": "[h]:mm"})
        sheet.write_row(0, 0, ["worked", "absent"])
        sheet.write_column(1, 0, [37.5 / 24, 0.25, 0], cell_format)
        sheet.write_column(1, 1, [37.5 / 24, 0.25, "NA"], cell_format)
    assert format_table(read_file(tmp_path / "in.xlsx")) == {
        "worked": ["37:30:00", "6:00:00", "0:00:00"],
        "absent": ["37:30:00", "6:00:00", "NA"],
    }


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(DATES.date, dtype="date32[pyarrow]"),
        pd.Series(DURATIONS, dtype="duration[s][pyarrow]"),
        pd.Series(DURATIONS),
        pd.Series(DURATIONS.to_pytimedelta(), dtype=object),  # As drivers return SQL intervals.
        pd.Series(CENTS, dtype=pd.ArrowDtype(pa.decimal128(9, 2))),
        pd.Series(DATES.tz_localize("America/New_York")),
        pd.Series(DATES.tz_localize("Asia/Kolkata"), dtype="timestamp[s, tz=+05:30][pyarrow]"),
        pd.Series(DATES.to_period("Q")),
        pd.Series(DATES.strftime("%Y%m%d").astype("int32")),
        pd.Series((pd.Timestamp(0) + DURATIONS).time, dtype="time64[us][pyarrow]"),
    ],
    ids=lambda values: str(values.dtype),
)
def test_synthesize_with_time_dtype_keeps_dtype_and_meaning(values):
    frame = pd.DataFrame({"x": values, "sex": ["f", "m"] * 200})
    synthetic = synthwright.synthesize(frame, seed=1)[0]["x"]
    assert synthetic.dtype == values.dtype
    assert synthetic.notna().all()
    assert sorted(values)[140] < sorted(synthetic)[200] < sorted(values)[260]
    if getattr(values[0], "tzinfo", None):
        assert {value.time() for value in synthetic} == {datetime.time()}


@pytest.mark.parametrize("display_format", ["%tm", "%tq", "%tw", "%th", "%tC", "%tdDD/NN/CCYY"])
def test_write_stata_with_source_display_format_keeps_format_and_offsets(tmp_path, display_format):
    frame = pd.DataFrame({"a": np.arange(-110.0, 220) * (1e10 if display_format == "%tC" else 1)})
    pyreadstat.write_dta(frame, str(tmp_path / "in.dta"), variable_format={"a": display_format})
    write_table(read_file(tmp_path / "in.dta"), tmp_path / "out.dta")
    copy, metadata = pyreadstat.read_dta(tmp_path / "out.dta", disable_datetime_conversion=True)
    assert metadata.original_variable_types == {"a": display_format}
    assert copy["a"].tolist() == frame["a"].tolist()


def test_read_stata_with_leap_second_format_subtracts_leap_seconds(tmp_path):
    expected = pd.to_datetime(["1970-01-01", "1972-07-01", "2020-01-01"])
    milliseconds = (expected - pd.Timestamp("1960")).total_seconds() * 1000 + [0, 1000, 27_000]
    frame = pd.DataFrame({"a": milliseconds})
    pyreadstat.write_dta(frame, str(tmp_path / "in.dta"), variable_format={"a": "%tC"})
    assert read_file(tmp_path / "in.dta").frame["a"].tolist() == expected.tolist()


def test_format_column_with_unpadded_midnight_keeps_spelling():
    cells = ["9/30/1990 0:00:00", "11/29/1993 0:00:00"]
    assert format_column(from_frame(pd.DataFrame({"seen": cells}), {}), "seen").to_pylist() == cells

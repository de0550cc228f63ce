"""The file formats, with the reader and writer of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from synthwright.core.table import Table
from synthwright.io.raw import RawTable
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input
lazy from synthwright.io.csv import read_csv, write_csv
lazy from synthwright.io.excel import read_workbook
lazy from synthwright.io.excel_writer import write_workbook
lazy from synthwright.io.fixed_width import read_fixed_width
lazy from synthwright.io.parquet import read_parquet, write_parquet
lazy from synthwright.io.readstat_reader import read_sas, read_spss, read_stata, read_xport
lazy from synthwright.io.readstat_writer import write_spss, write_stata, write_xport

type Reader = Callable[[Path, Input, Mapping[str, ColumnSpec]], RawTable]
type Writer = Callable[[Table, Path, str | None], None]


@dataclass(frozen=True)
class FileFormat:
    name: str
    load_reader: Callable[[], Reader]
    stores_names: bool = True  # If not, the column names are in a header row or in the study.


# Evaluating a lazy name imports its module. The lambdas defer that until a format is selected.
DELIMITED = FileFormat("text", lambda: read_csv, stores_names=False)
FIXED_WIDTH = FileFormat("fixed-width", lambda: read_fixed_width, stores_names=False)
INPUT_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz"), DELIMITED),
    ".parquet": FileFormat("Parquet", lambda: read_parquet),
    ".xlsx": FileFormat("Excel", lambda: read_workbook, stores_names=False),
    ".sas7bdat": FileFormat("SAS", lambda: read_sas),
    ".xpt": FileFormat("SAS transport", lambda: read_xport),
    ".dta": FileFormat("Stata", lambda: read_stata),
    **dict.fromkeys((".sav", ".zsav"), FileFormat("SPSS", lambda: read_spss)),
}
WRITER_LOADERS: dict[str, Callable[[], Writer]] = {
    **dict.fromkeys((".csv", ".csv.gz", ".tsv"), lambda: write_csv),
    ".parquet": lambda: write_parquet,
    ".xlsx": lambda: write_workbook,
    ".dta": lambda: write_stata,
    ".sav": lambda: write_spss,
    ".xpt": lambda: write_xport,
}


def get_format_suffix(path: Path) -> str:
    """The lower-case suffix of `path`, with the preceding one for gzip, as in `.csv.gz`."""
    last_suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + last_suffix if last_suffix == ".gz" else last_suffix


def get_catalog_path(dataset_path: Path) -> Path:
    """The SAS catalog that is read with `dataset_path` when input.catalog is not set."""
    return dataset_path.with_suffix(".sas7bcat")

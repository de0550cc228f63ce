"""Input size limits. Each is well above the size of a typical agency dataset."""

from synthwright.core.errors import DataError

MAX_ROWS = 500_000_000
MAX_COLUMNS = 5_000
MAX_LEVELS = 100_000
MAX_BYTES = 128 * 2**30
# For the formats that are read or written whole, in memory.
MAX_UNSTREAMED_BYTES = 8 * 2**30
MAX_UNSTREAMED_CELLS = 500_000_000
MAX_SHEET_CELLS = 100_000_000
MAX_SHEET_ROWS = 1_048_575  # Below the header.


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `DataError` if `row_count` exceeds `MAX_ROWS` or `column_count` `MAX_COLUMNS`."""
    if row_count > MAX_ROWS:
        raise DataError(
            f"The input has more than the limit of {MAX_ROWS:,} rows. Split it, or draw a sample."
        )
    if column_count > MAX_COLUMNS:
        raise DataError(
            f"The input has more than the limit of {MAX_COLUMNS:,} columns. "
            "Export only those to be released."
        )


def check_byte_count(byte_count: int, *, is_streamed: bool = False) -> None:
    """Raise `DataError` if the uncompressed `byte_count` exceeds the limit of its format."""
    max_bytes = MAX_BYTES if is_streamed else MAX_UNSTREAMED_BYTES
    if byte_count > max_bytes:
        raise DataError(
            f"Unpacked, the input is over the limit of {max_bytes / 2**30:g} GiB. "
            "Split it, or save it as Parquet."
        )


def check_unstreamed_shape(row_count: int, column_count: int, file_name: str) -> None:
    """Raise `DataError` if the file `file_name`, which is held in memory whole, is too large."""
    if row_count * column_count > MAX_UNSTREAMED_CELLS:
        raise DataError(
            f"The format of {file_name} is held in memory whole, and the table has more than the "
            f"limit of {MAX_UNSTREAMED_CELLS:,} cells for it. Use CSV or Parquet."
        )


def check_sheet_rows(row_count: int) -> None:
    """Raise `DataError` if `row_count` exceeds `MAX_SHEET_ROWS`."""
    if row_count > MAX_SHEET_ROWS:
        raise DataError(f"A worksheet holds {MAX_SHEET_ROWS:,} rows. Choose another format.")


def check_cell_count(cell_count: int) -> None:
    """Raise `DataError` if a worksheet's `cell_count` exceeds `MAX_SHEET_CELLS`."""
    if cell_count > MAX_SHEET_CELLS:
        raise DataError(
            f"A worksheet spans more than the limit of {MAX_SHEET_CELLS:,} cells. "
            "Delete its unused rows and columns, or save it as CSV."
        )

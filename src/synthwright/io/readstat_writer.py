"""Writes Stata, SPSS and SAS transport files."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from synthwright.core.column import Column, ColumnType
from synthwright.core.errors import DataError
from synthwright.core.precision import count_decimals
from synthwright.core.string_array import format_number
from synthwright.core.table import Table
from synthwright.io import xport
from synthwright.io.formatting import StoredColumn, format_column, to_stored_column
from synthwright.io.missing_value_codes import (
    SPSS_MAX_DISCRETE_MISSING,
    assign_missing_letters,
    assign_spss_missing_values,
    build_number_labels,
    build_sentinel_labels,
    parse_numeric_codes,
)
from synthwright.io.readstat_dates import StatisticalPackage, to_epoch_offsets

_SPSS_RESERVED = "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"
_STATA_RESERVED = r"byte|double|float|if|in|int|long|strl|str\d.*|using|with"
_STATA_LABEL_BYTES = 80
_STATA_VALUE_LABEL_BYTES = 32_000
_SPSS_VALUE_LABEL_BYTES = 120
_STATA_NAME_BYTES = 32
_MAX_TEXT_BYTES = 32_767
_MAGNITUDE_LIMITS = {"stata": 2.0**1023, "sas": 2.0**248, "spss": np.inf}
_PROBE_BYTES = 2**17  # At least one block of the file system.
_HEADER_BYTES = 640
_TIMESTAMP_REPLACEMENTS = {
    rb"[ \d]\d [A-Z][a-z]{2} \d{4} \d\d:\d\d": b"01 Jan 1970 00:00",
    rb"[ \d]\d [A-Z][a-z]{2} \d{4}:\d\d:\d\d": b"01 Jan 7000:00:00",
    rb"\d\d[A-Z]{3}\d\d:\d\d:\d\d:\d\d": b"01JAN70:00:00:00",
}


def write_stata(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` as a Stata 14 file, with `label` as the file label."""
    # pyreadstat names a set of value labels by its column's name and index, within the same limit.
    byte_limits = [
        _STATA_NAME_BYTES - len(str(index)) * bool(column.value_labels or column.missing_codes)
        for index, column in enumerate(table.columns)
    ]
    names = _sanitize_names(table.names, r"\W", byte_limits, _STATA_RESERVED)
    cells, labels, missing_letters, formats = {}, {}, {}, {}
    for column, name in zip(table.columns, names, strict=True):
        storage = _to_storage(table, column.name)
        cells[name], formats[name] = _encode_values(column, storage, "stata")
        if storage.is_text:
            continue  # Stata labels numbers only.
        letters = assign_missing_letters(column, storage.code_list)
        labels[name] = {
            int(number): text
            for number, text in build_number_labels(column).items()
            if number.is_integer() and abs(number) < 2**31 - 28
        } | build_sentinel_labels(column, letters, {code: f".{letters[code]}" for code in letters})
        if letters:
            cells[name] = storage.fill_codes(cells[name].astype(object), letters)
            missing_letters[name] = list(letters.values())
    _write_file(
        pyreadstat.write_dta,
        pd.DataFrame(cells),
        path,
        file_label=_truncate_utf8(label or "", _STATA_LABEL_BYTES),
        column_labels=_build_variable_labels(table, names, _STATA_LABEL_BYTES),
        version=14,
        variable_value_labels=_truncate_value_labels(labels, _STATA_VALUE_LABEL_BYTES),
        missing_user_values=missing_letters,
        variable_format={name: value for name, value in formats.items() if value},
    )
    _reset_header_timestamps(path)


def write_spss(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` as an SPSS file, with `label` as the file label."""
    names = _sanitize_names(table.names, r"[^\w.]|\.$", repeat(64), _SPSS_RESERVED)
    cells, formats, measures = {}, {}, {}
    labels: dict[str, dict[Any, str]] = {}
    missing: dict[str, list[Any]] = {}
    for column, name in zip(table.columns, names, strict=True):
        storage = _to_storage(table, column.name)
        cells[name], formats[name] = _encode_values(column, storage, "spss")
        is_category = column.kind is ColumnType.CATEGORY
        measures[name] = ("ordinal" if column.ordered else "nominal") if is_category else "scale"
        if storage.is_text:
            labels[name] = dict(column.value_labels)
            short_codes = [code for code in storage.code_list if len(code.encode()) <= 8]
            missing[name] = short_codes[:SPSS_MAX_DISCRETE_MISSING]
            continue
        numbers, missing[name] = assign_spss_missing_values(storage.code_list, cells[name])
        sentinel_strings = {code: format_number(number) for code, number in numbers.items()}
        labels[name] = build_number_labels(column) | build_sentinel_labels(
            column, numbers, sentinel_strings
        )
        cells[name] = storage.fill_codes(cells[name], numbers)
    _write_file(
        pyreadstat.write_sav,
        pd.DataFrame(cells),
        path,
        file_label=_truncate_utf8(label or "", 64),
        column_labels=_build_variable_labels(table, names, 255),
        variable_value_labels=_truncate_value_labels(labels, _SPSS_VALUE_LABEL_BYTES),
        missing_ranges={name: value for name, value in missing.items() if value},
        variable_measure=measures,
        variable_format={name: value for name, value in formats.items() if value},
    )
    _reset_header_timestamps(path)


def write_xport(table: Table, path: Path, label: str | None) -> None:
    """Write `table` to `path` as a SAS transport file, with `label` as the file label.

    The format has no value labels, so numeric missing codes stay numbers, and the variable label
    lists the letters of the other codes.
    """
    names = _sanitize_names(table.names, r"[^A-Za-z0-9_]", repeat(32), "")
    labels = _build_variable_labels(table, names, 200)
    cells, formats, tags = {}, {}, {}
    for column, name in zip(table.columns, names, strict=True):
        storage = _to_storage(table, column.name)
        cells[name], formats[name] = _encode_values(column, storage, "sas")
        if storage.is_text:
            continue
        numbers = (
            parse_numeric_codes(storage.code_list) if column.kind is not ColumnType.DATE else {}
        )
        letters = assign_missing_letters(
            column, [code for code in storage.code_list if code not in numbers]
        )
        cells[name] = storage.fill_codes(cells[name], numbers)
        byte_by_code = {code: ord(letter.upper()) for code, letter in letters.items()}
        tags[name] = storage.fill_codes(np.zeros(len(table), np.uint8), byte_by_code)
        legend = [
            f".{letter.upper()}={code}"
            for code, letter in letters.items()
            if code.lower() != f".{letter}"
        ]
        labels[name] = " ".join([labels[name], *legend]).strip()
    frame = pd.DataFrame(cells)
    texts = [values for _, values in frame.items() if values.dtype.kind == "O"]
    max_text_bytes = max(
        (len(text.encode()) for values in texts for text in values.unique()), default=0
    )
    fits_version_5 = max_text_bytes <= 200 and all(
        len(name) <= 8 and len(text.encode()) <= 40 for name, text in labels.items()
    )
    _write_file(
        pyreadstat.write_xport,
        frame,
        path,
        file_label=_truncate_utf8(label or "", 40),
        column_labels=labels,
        table_name="DATA",
        file_format_version=5 if fits_version_5 else 8,
        variable_format={name: value for name, value in formats.items() if value},
    )
    metadata = pyreadstat.read_xport(str(path), metadataonly=True)[1]
    xport.write_tags(path, metadata, len(table), tags)
    _reset_header_timestamps(path)


def _write_file(
    write: Callable[..., None], frame: pd.DataFrame, path: Path, **options: Any
) -> None:
    """Call pyreadstat's `write`, and raise `OSError` if the operating system refused the data."""
    try:
        write(frame, str(path), **options)
    finally:
        # pyreadstat discards errno, and may return normally after a failed write. On a full
        # disk, one more write fails with the cause.
        with path.open("ab") as file:
            size = file.tell()
            file.write(bytes(_PROBE_BYTES))
            file.truncate(size)


def _check_value_limits(column: Column, storage: StoredColumn, package: StatisticalPackage) -> None:
    """Raise `DataError` if the format of `package` would corrupt or refuse a value in `storage`."""
    if storage.is_text and package != "stata":
        texts = pd.Series(storage.values).dropna().unique()
        if any(len(text.encode()) > _MAX_TEXT_BYTES for text in texts):
            raise DataError(
                f"In {column.name}: the format cannot store text of over {_MAX_TEXT_BYTES:,} "
                "bytes. Choose another format."
            )
    limit = _MAGNITUDE_LIMITS[package]
    if storage.values.dtype.kind == "f" and (np.abs(storage.values) >= limit).any():
        raise DataError(
            f"In {column.name}: the format cannot store numbers beyond {limit:.1e}. "
            "Rescale the column, or choose another format."
        )


def _to_storage(table: Table, name: str) -> StoredColumn:
    """Numbers with marks are text: as missing values, marks would drop out of every analysis."""
    storage = to_stored_column(table, name)
    if {mark.text for mark in table.get_column(name).marks}.isdisjoint(storage.code_list):
        return storage
    return StoredColumn(format_column(table, name).to_numpy(zero_copy_only=False), None)


def _encode_values(
    column: Column, storage: StoredColumn, package: StatisticalPackage
) -> tuple[np.ndarray, str | None]:
    """Text or numbers, and their display format. A date is an offset from the `package` epoch."""
    _check_value_limits(column, storage, package)
    if storage.is_text:
        return np.where(pd.isna(storage.values), "", storage.values), None
    if column.kind is not ColumnType.DATE and not column.time_format.is_duration:
        decimal_places = (
            count_decimals(storage.values)
            if column.kind is ColumnType.CATEGORY
            else column.decimals
        )
        display_formats = {
            "stata": f"%18.{decimal_places}f",
            "spss": f"F18.{decimal_places}",
            "sas": None,
        }
        return storage.values, None if decimal_places is None else display_formats[package]
    return to_epoch_offsets(column, storage.values, package)


def _sanitize_names(
    names: Iterable[str], illegal_regex: str, byte_limits: Iterable[int], reserved_regex: str
) -> list[str]:
    legal_names: dict[str, str] = {}
    for name, max_bytes in zip(names, byte_limits, strict=False):
        stem = re.sub(illegal_regex, "_", name)
        if not stem[:1].isalpha() or re.fullmatch(reserved_regex, stem.lower()):
            stem = f"v_{stem}"
        candidate, suffix_number = _truncate_utf8(stem, max_bytes), 1
        while candidate.lower() in legal_names:
            suffix_number += 1
            candidate = f"{_truncate_utf8(stem, max_bytes - 5)}_{suffix_number}"
        legal_names[candidate.lower()] = candidate
    return list(legal_names.values())


def _build_variable_labels(table: Table, names: list[str], max_bytes: int) -> dict[str, Any]:
    """Each column's label. A renamed column without one gets its original name as the label."""
    return {
        name: _truncate_utf8(
            column.label or ("" if name == column.name else column.name), max_bytes
        )
        for column, name in zip(table.columns, names, strict=True)
    }


def _truncate_value_labels(
    labels: Mapping[str, Mapping[Any, str]], max_bytes: int
) -> dict[str, dict[Any, str]]:
    return {
        name: {value: _truncate_utf8(text, max_bytes) for value, text in texts.items()}
        for name, texts in labels.items()
        if texts
    }


def _truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")


def _reset_header_timestamps(path: Path) -> None:
    """Set the timestamps in the file header to 1970, so that the output is byte-reproducible."""
    with path.open("r+b") as file:
        header = file.read(_HEADER_BYTES)
        for timestamp_regex, replacement in _TIMESTAMP_REPLACEMENTS.items():
            header = re.sub(timestamp_regex, replacement, header)
        file.seek(0)
        file.write(header)

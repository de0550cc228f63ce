"""Decides whether the first row of a text file or worksheet is a header.

Column names are printed and stored, so a record misread as a header is a disclosure. Each
column scores its first cell against the cells below it. A score is roughly the base-10 logarithm
of the odds for a header, and the row is a header only if the scores add up to `_MIN_TOTAL_SCORE`.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Mask
from synthwright.core.errors import DataError
from synthwright.core.jit import map_on_threads
from synthwright.core.spill import spill_array
from synthwright.core.string_array import (
    DictionaryArray,
    format_numbers,
    match_pattern,
    parse_plain_numbers,
)
from synthwright.io.raw import Cells, RawColumn, RawTable
from synthwright.io.table_builder import normalize_name, normalize_strings
from synthwright.io.text_parsing import COMMON_MISSING_CODES
from synthwright.schemas.input import Input

_MIN_TOTAL_SCORE = 2.0
_TYPE_CONTRAST_SCORE = 4.0
_NAME_SCORE = 3.0
_INDEX_SCORE = 2.0
_MAX_NOVELTY_SCORE = 2.0
_MIN_TEMPLATE_NOVELTY = 1.5
_SAME_WORD_SHAPE_SCORE = -1.0
_RECORD_SCORE = -2.0
_NUMBER_SCORE = -3.0

_SAMPLE_SIZE = 1000
_MAX_CATEGORY_LEVELS = 30
_MAX_WORDS_AMONG_NUMBERS = 5
_MIN_INDEX_RUN = 3

_LETTER = re.compile(r"[^\W\d_]")
_DIGIT = re.compile(r"\d")
_YEAR = re.compile(r"(19|20)\d\d")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d|\d{4}-\d\d|\d\d?:\d\d")
_NUMBER = re.compile(r"\W*\d[\d\W]*([eE][+-]?\d+)?")
_NUMBERED_NAME = re.compile(r"#\d{1,4}")
_IDENTIFYING = re.compile(r"\S@\S|\d{5}|\d[-/.,:]\d")
_MISSING_ANSWER = re.compile(
    rf"{COMMON_MISSING_CODES}"
    r"|^(none|unknown|refused|don.?t know|not (applicable|available|stated))$"
)
_NAME_WORD = (
    "address|age|answer|birth|category|city|class|comments?|company|country|county|customer|date|"
    "department|description|diagnosis|district|e ?mail|education|employee|employer|ethnicity|"
    "gender|group|home|income|industry|job|label|language|level|marital|nationality|notes?|number|"
    "occupation|of|patient|person|phone|product|province|race|region|religion|respondent|response|"
    "result|school|sector|sex|state|street|text|title|town|value|zip"
)
# Matches lower-case words that single spaces separate.
_CONVENTIONAL_NAME = re.compile(
    rf"({_NAME_WORD})( ({_NAME_WORD}|\d+))*|.*name|(.* )?(id|code|status|type)"
    r"|(v|x|q|var|col|column|field|item) \d+"
)


class _CellShape(NamedTuple):
    """A cell's character classes. It is coarse, so that unusual names share it with usual ones."""

    kind: str  # "date", "number" or "text".
    has_digit: bool = True
    has_at_sign: bool = False
    letter_case: str = ""


class _HeaderEvidence(NamedTuple):
    score: float = 0.0
    novelty: float = 0.0  # A score that depends only on the cell being rare in its column.


def has_header(columns: Sequence[RawColumn], declared_names: Collection[str]) -> bool:
    """Whether there is evidence that the names of `columns` are a header, and not a record.

    `declared_names` are the column names in the study.
    """
    named_columns = [column for column in columns if column.name]
    declared = {normalize_name(name).casefold() for name in declared_names}
    matched = [column for column in named_columns if column.name.casefold() in declared]
    # One match may be a cell: a column `smoker` can hold the value `smoker`.
    if 2 * len(matched) > len(named_columns) or not all(map(_recurs_in_column, matched)):
        return True
    index_count = _count_index_names([column.name for column in named_columns])
    evidence = [_score_column(column, index_count) for column in named_columns]
    total_score = sum(item.score for item in evidence)
    # An unusual person is rare in several columns, so novelty cannot outweigh a record's cell.
    if all(item.score > _RECORD_SCORE for item in evidence):
        total_score += sum(item.novelty for item in evidence)
    return total_score >= _MIN_TOTAL_SCORE


def _recurs_in_column(column: RawColumn) -> bool:
    return isinstance(column.cells, DictionaryArray) and bool(
        column.cells.isin([column.name]).any()
    )


def _count_index_names(names: Sequence[str]) -> int:
    """How many of `names` are numbers, if those count up from 0 or 1; otherwise 0."""
    numbers = [int(name) for name in names if re.fullmatch(r"\d{1,4}", name)]
    is_run = len(numbers) > 1 and numbers[0] <= 1 and all(b == a + 1 for a, b in pairwise(numbers))
    return len(numbers) if is_run else 0


def _sample_cells(cells: Cells) -> Counter[str]:
    """Counts of the non-blank values in evenly spaced rows, without missing codes."""
    step = max(len(cells) // _SAMPLE_SIZE, 1)
    if isinstance(cells, DictionaryArray):
        sample = DictionaryArray(cells.levels, cells.codes[::step]).to_arrow()
    else:
        sample = format_numbers(np.asarray(cells[::step], np.float64))
    counts = Counter(sample.drop_null().to_pylist())
    return Counter({cell: n for cell, n in counts.items() if not _MISSING_ANSWER.match(cell)})


def _get_shape(cell: str) -> _CellShape:
    if _DATE.match(cell):
        return _CellShape("date")
    if _NUMBER.fullmatch(cell):
        return _CellShape("number")
    letter_case = "lower" if cell.islower() else "upper" if cell.isupper() else "mixed"
    return _CellShape("text", bool(_DIGIT.search(cell)), "@" in cell, letter_case)


def _is_conventional_name(cell: str) -> bool:
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    return "@" not in cell and bool(_CONVENTIONAL_NAME.fullmatch(" ".join(words)))


def _compute_novelty[Key](counts: Counter[Key]) -> float:
    """Minus log10 of the Good-Turing probability that a record has a key outside `counts`."""
    singleton_count = sum(count == 1 for count in counts.values())
    return min(math.log10((counts.total() + 1) / (singleton_count + 1)), _MAX_NOVELTY_SCORE)


def _get_template(cell: str) -> str:
    """`cell`, with each run of digits as 0 and each run of letters as a: 2020-Q1 is 0-a0."""
    return re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "0", cell))


def _compute_template_novelty(cell: str, values: Counter[str]) -> float:
    """The novelty of `cell` above periods or codes, which share a few templates; otherwise 0."""
    templates = Counter(map(_get_template, values.elements()))
    novelty = 0.0 if _get_template(cell) in templates else _compute_novelty(templates)
    return novelty if novelty >= _MIN_TEMPLATE_NOVELTY else 0.0


def _score_column(column: RawColumn, index_count: int) -> _HeaderEvidence:
    cell, values = column.name, _sample_cells(column.cells)
    shape = _get_shape(cell)
    if _NUMBERED_NAME.fullmatch(cell) and not any(value.startswith("#") for value in values):
        return _HeaderEvidence(novelty=_MAX_NOVELTY_SCORE)
    if shape.kind != "text":
        return _HeaderEvidence(_score_number_or_date(cell, values, index_count))
    if _recurs_in_column(column):
        return _HeaderEvidence(_RECORD_SCORE)
    if _MISSING_ANSWER.match(cell):
        return _HeaderEvidence()
    return _score_text(cell, values)


def _score_number_or_date(cell: str, values: Counter[str], index_count: int) -> float:
    """A wide table's columns may be named by years, dates or indices."""
    kind = _get_shape(cell).kind
    same_kind = [value for value in values if _get_shape(value).kind == kind]
    if index_count and cell.isdecimal():
        if values and not any(value.isdecimal() and len(value) <= 2 for value in same_kind):
            return _INDEX_SCORE
        return 0.0 if index_count >= _MIN_INDEX_RUN else _NUMBER_SCORE
    if _YEAR.fullmatch(cell) and values:
        year_count = sum(values[value] for value in same_kind if _YEAR.fullmatch(value))
        # One year may be an amount, so a header needs two, or other evidence.
        return _NUMBER_SCORE if 2 * year_count > values.total() else _NAME_SCORE / 2
    if not same_kind:
        return _NAME_SCORE / 2 if values and kind == "date" else 0.0
    return -math.inf if _IDENTIFYING.search(cell) else _NUMBER_SCORE


def _score_text(cell: str, values: Counter[str]) -> _HeaderEvidence:
    shape = _get_shape(cell)
    shapes = Counter[_CellShape]()
    for value, count in values.items():
        shapes[_get_shape(value)] += count
    has_many_levels = len(values) > min(_MAX_CATEGORY_LEVELS, values.total() / 2)
    if shape in shapes and (shape.has_digit or shape.has_at_sign):
        if _IDENTIFYING.search(cell) and any(map(_IDENTIFYING.search, values)):
            return _HeaderEvidence(-math.inf)
        if has_many_levels:
            novelty = _compute_template_novelty(cell, values)
            return _HeaderEvidence(novelty=novelty) if novelty else _HeaderEvidence(_RECORD_SCORE)
    if _has_type_contrast(cell, values):
        return _HeaderEvidence(_TYPE_CONTRAST_SCORE)
    if _is_conventional_name(cell) and not (shape.has_digit and shape in shapes):
        return _HeaderEvidence(_NAME_SCORE)
    if _IDENTIFYING.search(cell):
        return _HeaderEvidence()
    if "_" in cell and not has_many_levels and not any("_" in value for value in values):
        return _HeaderEvidence(novelty=_MAX_NOVELTY_SCORE)
    if not has_many_levels:
        return _HeaderEvidence(novelty=_compute_novelty(values))
    if shape.has_digit and (novelty := _compute_template_novelty(cell, values)):
        return _HeaderEvidence(novelty=novelty)
    if " " in cell:  # A person's name typed in another letter case is no contrast.
        return _HeaderEvidence(_RECORD_SCORE if any(" " in value for value in values) else 0.0)
    if shape in shapes:
        return _HeaderEvidence(_SAME_WORD_SHAPE_SCORE)
    return _HeaderEvidence(novelty=_compute_novelty(shapes))


def _has_type_contrast(cell: str, values: Counter[str]) -> bool:
    """Whether `cell` is a word above numbers, dates, e-mail addresses or codes with digits."""
    if not _LETTER.search(cell) or "@" in cell:
        return False
    has_digit = bool(_DIGIT.search(cell))
    if has_digit and cell[0].isdigit() and not re.search(r"[^\W\d]{4}", cell):
        return False  # A number with a unit, such as 12 kg.
    words = [
        value
        for value, shape in zip(values, map(_get_shape, values), strict=True)
        if shape.kind == "text" and not shape.has_at_sign and (has_digit or not shape.has_digit)
    ]
    word_count = sum(values[word] for word in words)
    return len(words) <= _MAX_WORDS_AMONG_NUMBERS and 2 * word_count < values.total()


HEADER_SEARCH_ROWS = 120
"""The number of leading rows that are searched for the header."""

LAYOUT_HINT = (
    "For a fixed-width file, set input.layout, as in `synthwright init FILE --set "
    '"input.layout=[{name: id, width: 6}, {name: sex, width: 1}]"`.'
)

_MIN_NUMERIC_LEVELS = 3
_ALL_ROWS, _FIRST_ROW, _LAST_ROW = slice(None), slice(1), slice(-1, None)
_TOTAL_LABEL = r"(?i)^(grand )?(totals?|totale|sum|summe|gesamt|totaal|average|mean):?$"


def is_headerless(source: Input) -> bool:
    """Whether `source` states that the first row is a record."""
    return bool(source.column_names) and source.header_row is None


def find_header_index(head_rows: Sequence[Sequence[object]], source: Input) -> int:
    """The index in `head_rows` of `source.header_row`, or of the first row over half full.

    If `source` has no header, it is the index of the first non-blank row.
    """
    nonblank_counts = [sum(normalize_name(cell) != "" for cell in row) for row in head_rows]
    if not any(nonblank_counts):
        raise DataError("The input is empty. Check that the export finished.")
    if is_headerless(source):  # A sparse first record must not be skipped as a title.
        return next(index for index, count in enumerate(nonblank_counts) if count)
    if source.header_row is None:
        min_count = max(nonblank_counts) // 2 + 1
        # A first column without a name holds row names, as pandas and R write them.
        return next(
            index
            for index, (row, count) in enumerate(zip(head_rows, nonblank_counts, strict=True))
            if count + (len(row) == 2 and count == 1 and row[0] == "") >= min_count
        )
    if source.header_row > len(head_rows):
        raise DataError("input.header_row is past the end of the input.")
    return source.header_row - 1


def extract_records(
    columns: Sequence[RawColumn],
    source: Input,
    has_title_rows: bool,
    declared_names: Collection[str],
) -> RawTable:
    """Name `columns`, and drop blank rows and `source.ignore_rows`.

    Raises `DataError` if the header resembles a record, or if a row is a repeated header, units or
    totals. `declared_names` are the study's column names. `has_title_rows` is whether non-blank
    rows precede the header.
    """
    warnings = (
        ["Rows above the header were skipped."] if has_title_rows and not source.header_row else []
    )
    columns = map_on_threads(_normalize_column, columns)
    if source.column_names:
        columns = _apply_column_names(columns, source.column_names)
    header = [column.name for column in columns]
    columns = _name_unnamed_columns(columns)
    is_record = _find_nonblank_rows(columns)
    if not is_record.all():
        warnings.append("Blank rows were skipped.")
    record_indices = np.flatnonzero(is_record)
    for row_number in source.ignore_rows:
        if not 1 <= abs(row_number) <= len(record_indices):
            raise DataError(
                f"input.ignore_rows lists row {row_number}, which the input does not have."
            )
        is_record[record_indices[row_number - 1 if row_number > 0 else row_number]] = False
    if not is_record.all():
        columns = _take_rows(columns, is_record)
    if is_record.any():
        if source.header_row is None and not source.column_names:
            _require_header(columns, header, declared_names)
        _reject_non_record_rows(columns)
    return RawTable(columns, tuple(warnings), decimal=None)


def _normalize_column(column: RawColumn) -> RawColumn:
    cells = (
        normalize_strings(column.cells)
        if isinstance(column.cells, DictionaryArray)
        else column.cells
    )
    return replace(column, name=normalize_name(column.name), cells=cells)


def _is_nonblank(cells: Cells, row_slice: slice = _ALL_ROWS) -> Mask:
    return (
        cells.codes[row_slice] >= 0
        if isinstance(cells, DictionaryArray)
        else ~np.isnan(cells[row_slice])
    )


def _take_cells(cells: Cells, row_mask: Mask) -> Cells:
    if isinstance(cells, DictionaryArray):
        return cells.take(row_mask)
    return spill_array(cells[row_mask])


def _take_rows(columns: Sequence[RawColumn], row_mask: Mask) -> list[RawColumn]:
    return [replace(column, cells=_take_cells(column.cells, row_mask)) for column in columns]


def _apply_column_names(columns: Sequence[RawColumn], names: Sequence[str]) -> list[RawColumn]:
    """`names` covers every column, or every column that is not empty."""
    if len(names) != len(columns):
        columns = [column for column in columns if _is_nonblank(column.cells).any()]
    if len(names) != len(columns):
        raise DataError(
            f"input.column_names has {len(names)} name(s), and the input has {len(columns)} "
            "column(s). List one name for each column, or set input.delimiter. "
            f"{LAYOUT_HINT}"
        )
    return [replace(c, name=normalize_name(name)) for c, name in zip(columns, names, strict=True)]


def _name_unnamed_columns(columns: Sequence[RawColumn]) -> list[RawColumn]:
    return [
        column if column.name else replace(column, name=f"column_{column_number}")
        for column_number, column in enumerate(columns, start=1)
        if column.name or _is_nonblank(column.cells).any()
    ]


def _find_nonblank_rows(columns: Sequence[RawColumn]) -> Mask:
    # With a single column, a blank row is a missing value.
    is_nonblank = np.full(len(columns[0].cells), len(columns) == 1)
    for column in columns:
        if not is_nonblank.all():
            is_nonblank |= _is_nonblank(column.cells)
    return is_nonblank


def _find_repeated_headers(columns: Sequence[RawColumn]) -> Mask:
    """The rows that equal the column names. A numeric name may equal a cell by chance."""
    is_repeat = np.full(len(columns[0].cells), len(columns) > 1)
    for column in columns:
        cells = column.cells
        if (
            not is_repeat.any()
            or not isinstance(cells, DictionaryArray)
            or re.fullmatch(r"[\d.-]+", column.name)
        ):
            return np.zeros_like(is_repeat)
        is_repeat &= cells.broadcast_to_rows(cells.isin([column.name]), False)
    return is_repeat


def _require_header(
    columns: Sequence[RawColumn], header: Collection[str], declared_names: Collection[str]
) -> None:
    """`header` has the first row's cells; a column that is named otherwise had a blank there."""
    if (is_repeat := _find_repeated_headers(columns)).any():
        columns = _take_rows(columns, ~is_repeat)
    if not has_header([column for column in columns if column.name in header], declared_names):
        raise DataError(
            "The first row looks like a record: nothing shows that it holds column names. If it "
            "does, set input.header_row to its row number. If the file has no header, add one, or "
            f"set input.column_names to a list of {len(columns)} name(s), as in `synthwright init "
            f'FILE --set "input.column_names=[a, b]"`. {LAYOUT_HINT}'
        )


def _reject_non_record_rows(columns: Sequence[RawColumn]) -> None:
    if (is_repeat := _find_repeated_headers(columns)).any():
        raise DataError(
            f"The header is repeated as record {is_repeat.argmax() + 1}, as when files are joined "
            "end to end. Remove it, or list it in input.ignore_rows. If the file has no header, "
            "set input.column_names."
        )
    if _has_units_row(columns):
        raise DataError(
            "The row below the header looks like units or descriptions. Remove it, or set "
            "input.ignore_rows to [1]."
        )
    nonblank_in_last_row = [
        column.cells for column in columns if _is_nonblank(column.cells, _LAST_ROW)[0]
    ]
    if any(map(_has_total_label, nonblank_in_last_row[:2])) and len(columns[0].cells) > 2:
        raise DataError(
            "The last row looks like a row of totals. Remove it, or set input.ignore_rows to [-1]."
        )


def _has_units_row(columns: Sequence[RawColumn]) -> bool:
    """Whether the first record has no number, and a unique word in several numeric columns."""
    unit_label_count = 0
    for cells in (column.cells for column in columns if _is_nonblank(column.cells, _FIRST_ROW)[0]):
        if not isinstance(cells, DictionaryArray):
            return False
        first_code = cells.codes[0]
        if not np.isnan(parse_plain_numbers(cells.levels[first_code : first_code + 1])[0]):
            return False
        is_numeric = match_pattern(cells.levels[:HEADER_SEARCH_ROWS], r"^[-+.,\d]*\d$")
        if is_numeric.sum() == len(is_numeric) - 1 >= _MIN_NUMERIC_LEVELS:
            unit_label_count += np.count_nonzero(cells.codes == first_code) == 1
    return unit_label_count > 1


def _has_total_label(cells: Cells) -> bool:
    if not isinstance(cells, DictionaryArray):
        return False
    last_code = int(cells.codes[-1])
    is_total = match_pattern(cells.levels[last_code : last_code + 1], _TOTAL_LABEL)[0]
    return bool(is_total and (cells.codes == last_code).sum() == 1)

"""Finds columns that would lose much of their content, so that a command can stop first."""

import numpy as np
import pyarrow.compute as pc

from synthwright.core.column import ColumnType
from synthwright.core.column_semantics import (
    is_named_as_id,
    is_named_as_issued_number,
    is_named_as_personal,
)
from synthwright.core.errors import DataError
from synthwright.core.rare_levels import measure_rare_shares
from synthwright.core.string_array import DictionaryArray, match_pattern
from synthwright.core.table import Table
from synthwright.gold.identifier_detection import EXCLUDED_ROLES
from synthwright.gold.personal_values import classify_personal_values
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.study import Study

MAX_LABEL_LOSS = 2 / 3
"""The fraction of a column's filled cells that may be pooled or redrawn without a declaration."""
MAX_QUANTITY_LOSS = 1 / 4
"""The same for text that resembles quantities or times, which another `type` might keep."""

# A sparse column or a tiny table gets a notice only.
_MIN_LOST_ROWS, _MIN_LOST_FRACTION = 100, 0.1
_MIN_MATCH_FRACTION = 0.5
_MAX_MEASUREMENT_UNITS = 8
_SAMPLE_SIZE = 2000
_NUMBER = r"[-+]?\d[\d,.']*"
_TIME_PATTERN = (
    r"^(\d{4}|\d{1,2})[-/. ]\d{1,2}[-/. ]\d{1,2}(\d\d)?\b|\b\d{1,2}[:h]\d\d\b"
    r"|^\d{1,2}\.?[-/ ](de )?\pL{3,10}\.?[-/ ](de )?\d{2,4}$|^\d{4}\pL\d{1,2}\pL\d{1,2}\pL?$"
)
_QUANTITY_PATTERN = (
    rf"^([^\d\pL]{{1,3}}|\pL{{1,7}}\.? )?{_NUMBER}( ?\D{{1,12}}({_NUMBER}\D{{0,8}})?)?$"
)


def measure_content_loss(table: Table, name: str) -> float:
    """The fraction of the filled cells of the category `name` that are pooled or redrawn."""
    shares = measure_rare_shares(table, name)
    return (shares.pooled + shares.redrawn) * len(table) / max(table.frame[name].count(), 1)


def check_content_loss(released: Table, excluded: Table, study: Study) -> None:
    """Raise `DataError` if a column of `released` or `excluded` has an undeclared large loss."""
    is_all_kept = study.gold.undeclared == "keep"
    excluded = excluded.select(n for n in excluded.names if is_all_kept or n in study.columns)
    messages = find_unsettled_columns(released, study) | find_unsettled_columns(excluded, study)
    if messages:
        raise DataError("\n".join(messages.values()))


def find_unsettled_columns(table: Table, study: Study) -> dict[str, str]:
    """Map each column whose loss `study` has not declared to a message with the keys to set."""
    plan, messages = study.synthesis, {}
    computed_names = [name for name, column in plan.columns.items() if column.formula]
    exempt_names = (*study.unit_columns, *study.cluster_columns, *plan.keep, *computed_names)
    for column in table.columns:
        name, spec = column.name, study.columns.get(column.name, ColumnSpec())
        is_settled = spec.is_excluded or spec.pool_rare_as or name in exempt_names
        if column.kind is not ColumnType.CATEGORY or is_settled:
            continue
        messages[name] = (
            _describe_doubtful_exclusion(table, name)
            if column.role in EXCLUDED_ROLES
            else _describe_rare_level_loss(table, name, spec)
        )
    return {name: message for name, message in messages.items() if message}


def _describe_rare_level_loss(table: Table, name: str, spec: ColumnSpec) -> str:
    loss = measure_content_loss(table, name)
    if loss <= MAX_QUANTITY_LOSS or not _is_substantial(loss * table.frame[name].count(), table):
        return ""
    resemblance = None if spec.kind else _classify_text(table, name)
    if resemblance is None and loss <= MAX_LABEL_LOSS:
        return ""
    remedy = (
        "Merge its levels with a `recode` step, or list those that are safe under `public`"
        if resemblance is None
        else _format_type_remedy(resemblance)
    )
    return (
        f"columns.{name}: about {round(loss, 1):.0%} of its values would be lost, since few units "
        f"hold each. {remedy}. To accept the loss, set `pool_rare_as`; to leave the column out, "
        "`role: text`."
    )


def _describe_doubtful_exclusion(table: Table, name: str) -> str:
    if is_named_as_id(name) or is_named_as_issued_number(name) or is_named_as_personal(name):
        return ""
    text = DictionaryArray.from_categorical(table.frame[name].array)
    if not _is_substantial(table.frame[name].count(), table):
        return ""
    resemblance = _classify_text(table, name)
    if resemblance is None or classify_personal_values(text, name):
        return ""
    return (
        f"columns.{name}: it would be left out, since nearly all its values differ. "
        f"{_format_type_remedy(resemblance)}. To leave the column out, set `role: identifier`."
    )


def _format_type_remedy(resemblance: ColumnType) -> str:
    if resemblance is ColumnType.DATE:
        return "They resemble dates or times: set `type: date` and the `format`"
    return (
        "They resemble quantities: remove the units or notes from the input, or set "
        "`type: number` and list the other cells under `missing_codes`"
    )


def _is_substantial(lost_row_count: float, table: Table) -> bool:
    return lost_row_count >= max(_MIN_LOST_ROWS, _MIN_LOST_FRACTION * len(table))


def _classify_text(table: Table, name: str) -> ColumnType | None:
    """The type that most levels of the category `name` resemble, or None if they are labels."""
    column = table.get_column(name)
    if column.has_hierarchy or column.separator or column.stored_as_number:
        return None
    levels = DictionaryArray.from_categorical(table.frame[name].array).levels
    levels = levels.take(np.arange(0, len(levels), 1 + len(levels) // _SAMPLE_SIZE))
    if match_pattern(levels, _TIME_PATTERN).mean() > _MIN_MATCH_FRACTION:
        return ColumnType.DATE
    is_quantity = match_pattern(levels, _QUANTITY_PATTERN)
    if is_quantity.mean() <= _MIN_MATCH_FRACTION:
        return None
    quantities = levels.filter(is_quantity)
    # Quantities have few units, and no zero padding. Issued codes have one width and no unit.
    units = pc.replace_substring_regex(quantities, r"[\d,.'\s]", "")
    has_unit = match_pattern(quantities, r"\d ?(\pL\pL|[%°\"])|\d \pL| \d+[.,]\d|\d[.,]\d+\D").any()
    has_varied_width = len(pc.utf8_length(quantities).unique()) > 1
    has_notes = not is_quantity.all() or len(units.unique()) > 1
    is_measured = has_unit or (has_varied_width and has_notes)
    is_padded = match_pattern(quantities, r"^\D*0\d").any()
    has_few_units = len(units.unique()) <= _MAX_MEASUREMENT_UNITS
    return ColumnType.NUMBER if is_measured and has_few_units and not is_padded else None

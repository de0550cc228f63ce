"""Hashes and profiles of an input dataset, to detect unchanged data and drift between runs."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pydantic import Field

from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.dataset import Dataset, list_private_tables, qualify_columns
from synthwright.core.row_hashes import hash_frame_rows
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_level
from synthwright.schemas.base import StrictModel
from synthwright.schemas.operations import Drift
from synthwright.schemas.record import FORMAT_VERSION


class ColumnProfile(StrictModel):
    kind: ColumnType
    missing: float
    levels: dict[str, bool]
    """Whether each level is common, by a keyed hash: the profile outlives the confidential rows."""


class DatasetProfile(StrictModel):
    format_version: int = FORMAT_VERSION
    rows: int
    columns: dict[str, ColumnProfile]
    table_rows: dict[str, int] = Field(default_factory=dict)
    """The row count of each of related tables, whose `rows` counts the unit table."""


def hash_table_rows(table: Table | Dataset) -> str:
    """Compute a SHA-256 of the rows of `table` that is invariant to row and column order."""
    if isinstance(table, Dataset):
        joined = [table.join_ancestors(name) for name in sorted(table.schema.names)]
        parts = [hash_table_rows(each) if each.columns else str(len(each)) for each in joined]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()
    names = sorted(table.names)
    series = [table.frame[name] for name in names]
    series += [
        pd.Series(table.missing[name], copy=False) for name in names if name in table.missing
    ]
    hashes = hash_frame_rows(pd.DataFrame(dict(enumerate(series)), copy=False))
    return hashlib.sha256(np.sort(hashes.view(np.uint64)).data).hexdigest()


def build_dataset_profile(table: Table | Dataset, secret: Seed) -> DatasetProfile:
    """Summarize the row count and columns of `table`. `secret` keys the hashes of the levels."""
    tables = [qualify_columns(name, each) for name, each in list_private_tables(table).items()]
    columns = {c.name: _build_column_profile(t, c, secret) for t in tables for c in t.columns}
    related = table.tables if isinstance(table, Dataset) else {}
    table_rows = {name: len(each) for name, each in related.items()}
    return DatasetProfile(rows=len(table), columns=columns, table_rows=table_rows)


def _build_column_profile(table: Table, column: Column, secret: Seed) -> ColumnProfile:
    values = table.frame[column.name]
    is_missing, levels = values.isna(), {}
    if column.kind is ColumnType.CATEGORY:
        is_missing |= values.isin(column.missing_codes)
        levels = {
            f"{secret.derive_child('level', column.name, level).reveal_secret():x}"[:16]: unit_count
            >= MIN_UNITS
            for level, unit_count in count_units_per_level(table, column.name).items()
            if unit_count
        }
    return ColumnProfile(kind=column.kind, missing=float(is_missing.mean()), levels=levels)


def compare_profiles(
    before: DatasetProfile, after: DatasetProfile, thresholds: Drift
) -> Iterator[str]:
    """Yield a message for each change from `before` to `after` that exceeds `thresholds`.

    The messages reach the console and the UI, so fractions are rounded and no level is named.
    """
    if abs(change := after.rows / before.rows - 1) > thresholds.rows and not before.table_rows:
        yield f"The number of rows has changed by {change:+.0%}."
    for name, row_count in before.table_rows.items():
        if abs(change := after.table_rows.get(name, 0) / row_count - 1) > thresholds.rows:
            yield f"The number of rows of {name} has changed by {change:+.0%}."
    for name in before.columns | after.columns:
        if name not in before.columns:
            yield f"Column {name!r} is new."
        elif name not in after.columns:
            yield f"Column {name!r} has gone."
        else:
            changes = _compare_column_profiles(
                before.columns[name], after.columns[name], thresholds
            )
            yield from (f"Column {name!r} {change}." for change in changes)


def _compare_column_profiles(
    old: ColumnProfile, new: ColumnProfile, thresholds: Drift
) -> Iterator[str]:
    if old.kind is not new.kind:
        yield f"was a {old.kind} and is now a {new.kind}"
        return
    if abs(change := new.missing - old.missing) > thresholds.missing:
        direction = "more" if change > 0 else "less"
        yield f"is missing {direction} often, by about {abs(change) * 100:.0f} percentage points"
    # Rare levels appear and disappear through sampling variation.
    for verb, profile, other_profile in (("gained", new, old), ("lost", old, new)):
        level_count = sum(
            is_common and level not in other_profile.levels
            for level, is_common in profile.levels.items()
        )
        if level_count:
            yield f"has {verb} {level_count} level{'s' * (level_count > 1)}"

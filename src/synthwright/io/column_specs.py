"""Applies the study's column specs to the inferred column metadata."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.errors import StudyError
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.schemas.columns import Bound, ColumnSpec

_APPLICABLE_TYPES = {
    "levels": (ColumnType.CATEGORY,),
    "ordered": (ColumnType.CATEGORY,),
    "pool_rare_as": (ColumnType.CATEGORY,),
    "hierarchy": (ColumnType.CATEGORY,),
    "separator": (ColumnType.CATEGORY,),
    "minimum": (ColumnType.NUMBER, ColumnType.DATE),
    "maximum": (ColumnType.NUMBER, ColumnType.DATE),
    "decimals": (ColumnType.NUMBER,),
    "resolution": (ColumnType.DATE,),
}


def apply_column_specs(table: Table, column_specs: Mapping[str, ColumnSpec]) -> Table:
    """Set the roles, labels and domains of `table` from `column_specs`. No cell changes."""
    specs = {name: column_specs[name] for name in table.names if name in column_specs}
    if not specs:
        return table
    errors = [
        error for name in specs for error in _find_spec_errors(table.get_column(name), specs[name])
    ]
    if errors:
        raise StudyError("\n".join(errors))
    columns = [_apply_spec(c, specs[c.name]) if c.name in specs else c for c in table.columns]
    reordered = {
        name: _reorder_levels(table.frame[name], spec.levels)
        for name, spec in specs.items()
        if spec.levels is not None
    }
    frame = pd.DataFrame(dict(table.frame.items()) | reordered, copy=False)
    return replace(table, columns=tuple(columns), frame=frame)


def convert_bound(column: Column, bound: Bound) -> float:
    """Convert `bound`, a number or a date, to the scale of `column.to_numbers`."""
    if isinstance(bound, float):
        return bound
    timestamp = pd.Timestamp(bound)
    naive = timestamp if timestamp.tzinfo is None else timestamp.tz_convert(None)
    return float(column.to_numbers(np.array([naive.to_datetime64()]))[0])


def is_compatible_bound(column: Column, bound: Bound) -> bool:
    """Whether `bound` has the type of `column`: both numbers, or both dates."""
    return column.kind is (ColumnType.NUMBER if isinstance(bound, float) else ColumnType.DATE)


def _find_spec_errors(column: Column, spec: ColumnSpec) -> list[str]:
    key_prefix = f"columns.{column.name}"
    errors = [
        f"{key_prefix}.{key} does not apply to a {column.kind}. "
        "Remove it, or set the column's `type`."
        for key, column_types in _APPLICABLE_TYPES.items()
        if getattr(spec, key) is not None and column.kind not in column_types
    ]
    bounds = [bound for bound in (spec.minimum, spec.maximum) if bound is not None]
    if not errors and not all(is_compatible_bound(column, bound) for bound in bounds):
        errors.append(f"{key_prefix}: the bounds of a {column.kind} must be {column.kind}s.")
    if spec.role is Role.WEIGHT and column.kind is not ColumnType.NUMBER:
        errors.append(f"{key_prefix}.role: a weight must be a number, and this is a {column.kind}.")
    return errors


def _apply_spec(column: Column, spec: ColumnSpec) -> Column:
    column = replace(
        column,
        role=spec.role or column.role,
        label=spec.label or column.label,
        value_labels={**column.value_labels, **spec.value_labels},
        required=spec.required,
        levels=column.levels if spec.levels is None else spec.levels,
        public=(*column.public, *spec.public),
        pool_rare_as=spec.pool_rare_as,
        ordered=column.ordered if spec.ordered is None else spec.ordered,
        decimals=column.decimals if spec.decimals is None else spec.decimals,
        resolution=spec.resolution or column.resolution,
    )
    return replace(
        column,
        minimum=column.minimum if spec.minimum is None else convert_bound(column, spec.minimum),
        maximum=column.maximum if spec.maximum is None else convert_bound(column, spec.maximum),
    )


def _reorder_levels(values: pd.Series, levels: tuple[str, ...]) -> pd.Categorical:
    """Order the categories by `levels`. Undeclared levels go last, and validation reports them."""
    level_indices = {level: index for index, level in enumerate(levels)}
    array = DictionaryArray.from_categorical(values.array)
    sort_keys = [level_indices.get(level, len(levels)) for level in array.levels.to_pylist()]
    return array.reorder_levels(np.argsort(sort_keys, kind="stable")).to_categorical()

"""The preprocessing operations of `gold.steps`. Each returns a table and a log message."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.censored_values import get_numbers_with_limits
from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Name
from synthwright.core.precision import count_decimals, infer_resolution
from synthwright.core.string_array import (
    DictionaryArray,
    format_number,
    format_numbers,
    parse_plain_numbers,
    to_string_array,
)
from synthwright.core.table import Table, spill_values
from synthwright.core.time_format import TimeFormat
from synthwright.io.column_specs import convert_bound, is_compatible_bound
from synthwright.io.dataframe import build_raw_column
from synthwright.io.date_columns import truncate_partial_dates
from synthwright.io.formatting import encode_column, get_missing_codes
from synthwright.io.raw import RawTable
from synthwright.io.table_builder import build_typed_table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.preprocessing import Aggregate, Band, Recode
from synthwright.schemas.study import Study


def _require_columns(table: Table, *names: str) -> None:
    for name in names:
        if name not in table.names:
            raise StudyError(f"there is no column {name!r}.{format_suggestion(name, table.names)}")


def assign_columns(table: Table, new_columns: Table) -> Table:
    """Assign each of `new_columns` to `table`: replace the column of that name, or append it."""
    columns = {column.name: column for column in (*table.columns, *new_columns.columns)}
    frame = pd.DataFrame(dict(table.frame.items()) | dict(new_columns.frame.items()), copy=False)
    missing = {
        name: codes for name, codes in table.missing.items() if name not in new_columns.names
    }
    return replace(
        table,
        columns=tuple(columns.values()),
        frame=frame,
        missing=missing | {**new_columns.missing},
    )


def _build_typed_column(name: str, values: pd.Series, spec: ColumnSpec | None = None) -> Table:
    """Build a one-column table of `values`. Booleans become the levels `true` and `false`."""
    if pd.api.types.is_bool_dtype(values.dtype):
        values = values.map({True: "true", False: "false"}).astype("category")
    elif pd.api.types.is_float_dtype(values.dtype):
        values = _remove_rounding_error(values)
    return build_typed_table(
        RawTable([build_raw_column(name, values)]), {name: spec} if spec else {}
    ).table


def _remove_rounding_error(values: pd.Series) -> pd.Series:
    """Round off floating-point error, so that a sum of amounts in cents keeps two decimals."""
    rounded = values.round(6)
    return rounded if not ((rounded - values).abs() > 1e-13 * values.abs().max()).any() else values


def drop_unused_levels(table: Table) -> Table:
    """Drop the categorical levels and missing codes that no row of `table` uses."""

    def drop_array_levels(values: Any) -> Any:
        is_text = isinstance(values, pd.Categorical)
        return (
            DictionaryArray.from_categorical(values).drop_unused_levels().to_categorical()
            if is_text
            else values
        )

    frame = pd.DataFrame(
        {name: drop_array_levels(v.array) for name, v in table.frame.items()}, copy=False
    )
    return replace(
        table, frame=frame, missing={n: drop_array_levels(c) for n, c in table.missing.items()}
    )


_DATE_FORMATS = {Resolution.YEAR: "%Y", Resolution.MONTH: "%Y-%m"}


def _recode_column(table: Table, step: Recode) -> tuple[Table, str]:
    _require_columns(table, step.column)
    source_column = table.get_column(step.column)
    text = encode_column(table, source_column.name)
    level_mapping = {value: level for level, values in step.to.items() for value in values}
    codes = [code for code in source_column.missing_codes if code not in level_mapping]
    old_levels = text.levels.to_pylist()
    new_levels = [level_mapping.get(v, v if v in codes else step.others or v) for v in old_levels]
    changed_count = text.count_rows()[
        np.array(old_levels, object) != np.array(new_levels, object)
    ].sum()
    result = text.rename_levels(to_string_array(new_levels)).sort_levels()
    valid_levels = result.levels.filter(~result.isin(codes))
    unchanged_levels = (
        set(old_levels) - set(level_mapping) - set(step.to) if step.others is None else set(codes)
    )
    column = Column(
        step.into or source_column.name,
        ColumnType.CATEGORY,
        label=source_column.label,
        value_labels={
            value: text
            for value, text in source_column.value_labels.items()
            if value in unchanged_levels
        },
        missing_codes=tuple(codes),
        stored_as_number=format_numbers(parse_plain_numbers(valid_levels)).equals(valid_levels),
    )
    unmatched_count = len(set(level_mapping) - set(old_levels))
    return _set_column(table, column, result.to_categorical()), (
        f"Recoded {source_column.name}{_format_target_suffix(step.into)}, "
        f"which changed {changed_count:,} rows."
        + (f" {unmatched_count} of the listed values do not occur." if unmatched_count else "")
    )


def bin_column(table: Table, step: Band) -> tuple[Table, str]:
    """Bin `step.column` at `step.edges` into an ordered category of left-closed intervals."""
    source_column = _require_column_type(table, step.column, ColumnType.NUMBER)
    labels = step.labels or _format_bin_labels(step.edges)
    numbers = get_numbers_with_limits(table, source_column.name)
    bin_indices = np.where(np.isnan(numbers), -1, np.searchsorted(step.edges, numbers, "right"))
    cells = DictionaryArray(to_string_array(labels), bin_indices)
    cells = cells.fill_blanks(get_missing_codes(table, source_column.name))
    column = Column(
        step.into or source_column.name,
        ColumnType.CATEGORY,
        label=source_column.label,
        value_labels={
            k: v for k, v in source_column.value_labels.items() if k in source_column.missing_codes
        },
        missing_codes=source_column.missing_codes,
        levels=labels,
        ordered=True,
    )
    order = pd.Index(dict.fromkeys([*labels, *source_column.missing_codes]), dtype="str")
    values = cells.to_categorical().set_categories(order)
    return _set_column(
        table, column, values
    ), f"Cut {source_column.name} in {len(labels)} bands{_format_target_suffix(step.into)}."


def _format_bin_labels(edges: tuple[float, ...]) -> tuple[str, ...]:
    formatted_edges = [format_number(edge) for edge in edges]
    inner_labels = (f"{low} to under {high}" for low, high in pairwise(formatted_edges))
    return (f"under {formatted_edges[0]}", *inner_labels, f"{formatted_edges[-1]} and over")


def _top_code_columns(table: Table, limits: Mapping[str, float | date]) -> tuple[Table, str]:
    return _clip_columns(table, limits, np.minimum, "maximum", "Top-coded")


def _bottom_code_columns(table: Table, limits: Mapping[str, float | date]) -> tuple[Table, str]:
    return _clip_columns(table, limits, np.maximum, "minimum", "Bottom-coded")


def _clip_columns(
    table: Table,
    limits: Mapping[str, float | date],
    clip_function: Callable[..., np.ndarray],
    bound_field: str,
    verb: str,
) -> tuple[Table, str]:
    messages = []
    for name, limit in limits.items():
        column = _require_column_type(table, name, ColumnType.NUMBER, ColumnType.DATE)
        if not is_compatible_bound(column, limit):
            raise StudyError(
                f"{name} is a {column.kind}, so its limit must be a {column.kind}, not {limit}."
            )
        values, numeric_limit = table.get_numbers(name), convert_bound(column, limit)
        missing = table.missing.get(name)
        if column.marks and missing is not None:  # A mark beyond the limit is clipped too.
            filled = get_numbers_with_limits(table, name)
            is_beyond = np.abs(clip_function(filled, numeric_limit) - filled) > 0
            values, missing = np.where(is_beyond, filled, values), missing.copy()
            missing[is_beyond] = None
        clipped = clip_function(values, numeric_limit)
        column = replace(column, **{bound_field: numeric_limit})  # type: ignore[arg-type]
        if column.kind is ColumnType.NUMBER:
            column = replace(column, decimals=count_decimals(clipped))
        table = _set_column(table, column, column.from_numbers(clipped).to_numpy(), missing)
        formatted_limit = format_number(limit) if isinstance(limit, float) else limit
        changed_count = np.count_nonzero(np.abs(clipped - values) > 0)
        messages.append(
            f"{verb} {name} at {formatted_limit}, which changed {changed_count:,} rows."
        )
    return table, " ".join(messages)


def _truncate_dates(table: Table, resolutions: Mapping[str, Resolution]) -> tuple[Table, str]:
    for name, resolution in resolutions.items():
        source_column = _require_column_type(table, name, ColumnType.DATE)
        if source_column.time_format.partial_patterns and resolution is not Resolution.YEAR:
            column, timestamps = truncate_partial_dates(
                source_column, table.frame[name].to_numpy(), resolution
            )
            table = _set_column(table, column, timestamps, table.missing.get(name))
            continue
        timestamps = table.frame[name].to_numpy().astype(resolution.dtype).astype("datetime64[us]")
        column = replace(
            source_column,
            resolution=min(resolution, infer_resolution(timestamps), key=_get_resolution_index),
            stored_as_number=False,
            time_format=TimeFormat(),
        )
        if not replace(column, resolution=resolution).has_time_of_day:
            column = replace(column, date_format=_DATE_FORMATS.get(resolution))
        low, high = (
            _convert_bound(bound, source_column, column)
            for bound in (source_column.minimum, source_column.maximum)
        )
        column = replace(column, minimum=low, maximum=high)
        table = _set_column(table, column, timestamps, table.missing.get(name))
    return table, f"Cut {', '.join(f'{n} down to the {unit}' for n, unit in resolutions.items())}."


def _get_resolution_index(resolution: Resolution) -> int:
    return list(Resolution).index(resolution)


def _convert_bound(bound: float | None, old_column: Column, new_column: Column) -> float | None:
    return (
        None
        if bound is None
        else float(new_column.to_numbers(old_column.from_numbers(np.array([bound])))[0])
    )


def _require_column_type(table: Table, name: str, *column_types: ColumnType) -> Column:
    _require_columns(table, name)
    column = table.get_column(name)
    if column.kind not in column_types:
        raise StudyError(f"{name} is read as a {column.kind}. Give it `type: {column_types[0]}`.")
    return column


def _format_target_suffix(name: str | None) -> str:
    return f" as {name}" if name else ""


def _set_column(
    table: Table,
    column: Column,
    values: np.ndarray | pd.Categorical,
    codes: pd.Categorical | None = None,
) -> Table:
    missing = {} if codes is None else {column.name: codes}
    frame = pd.DataFrame({column.name: spill_values(values)}, copy=False)
    return assign_columns(table, Table((column,), frame, missing))


_NUMERIC_AGGREGATIONS = ("sum", "mean", "median", "any", "all")
_AGGREGATIONS = (*_NUMERIC_AGGREGATIONS, "min", "max", "count", "distinct", "first", "last", "mode")


def _aggregate_rows(table: Table, step: Aggregate) -> tuple[Table, str]:
    _require_columns(table, *step.by, *filter(None, [step.order_by]))
    if blank_names := [name for name in step.by if table.frame[name].isna().any()]:
        raise StudyError(
            f"{blank_names[0]} has blanks, which belong to no unit. Filter them out first."
        )
    if conflicting_names := [name for name in step.columns if name in step.by]:
        raise StudyError(
            f"{conflicting_names[0]} is in `by`, and cannot also be a key of `columns`."
        )
    group_ids = table.frame.groupby(list(step.by), sort=False, observed=True).ngroup().to_numpy()
    if step.order_by is not None:
        order = table.frame[step.order_by].sort_values(kind="stable", na_position="first").index
        table, group_ids = table.take(order.to_numpy()), group_ids[order]
    result = table.select(dict.fromkeys(step.by)).take(_find_first_indices(group_ids))
    for name, formula in step.columns.items():
        result = assign_columns(result, _compute_aggregate_column(table, group_ids, name, formula))
    key_description = ", ".join(step.by)
    return (
        result,
        f"Combined {len(table):,} rows into {len(result):,}, one for each {key_description}.",
    )


def _find_first_indices(group_ids: Ints) -> Ints:
    return np.unique(group_ids, return_index=True)[1]


def _compute_aggregate_column(table: Table, group_ids: Ints, name: str, formula: str) -> Table:
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", formula, re.DOTALL)
    if match is None or match[1] not in _AGGREGATIONS:
        raise StudyError(
            f"`{formula}` is not an aggregation. Use one of {'(), '.join(_AGGREGATIONS)}()."
        )
    aggregation, argument = match[1], match[2].strip()
    if aggregation == "count" and not argument:
        return _build_typed_column(name, pd.Series(np.bincount(group_ids)))
    expression = parse_expression(argument)
    values = expression.evaluate(table)
    is_date = pd.api.types.is_datetime64_any_dtype(values.dtype)
    if aggregation in _NUMERIC_AGGREGATIONS and is_date:
        raise StudyError(f"in `{formula}`: dates have min(), max(), first() and last() only.")
    if aggregation in _NUMERIC_AGGREGATIONS or (aggregation in ("min", "max") and not is_date):
        values = pd.Series(expression.evaluate_numbers(table))
    if aggregation in ("first", "last", "mode"):
        row_indices = _select_group_rows(values, group_ids, aggregation)
        if isinstance(expression.tree, Name):  # The column keeps its labels and missing codes.
            return _rename_single_column(table.select(expression.columns).take(row_indices), name)
        return _build_typed_column(name, values.iloc[row_indices].reset_index(drop=True))
    return _build_typed_column(name, _reduce_groups(values, group_ids, aggregation))


def _reduce_groups(values: pd.Series, group_ids: Ints, aggregation: str) -> pd.Series:
    """Aggregate `values` by group, skipping blanks. An all-blank group gives blank or count 0."""
    grouped = values.groupby(group_ids)
    if aggregation in ("any", "all"):
        extreme = grouped.max() if aggregation == "any" else grouped.min()
        return (extreme != 0).astype("boolean").mask(extreme.isna())
    if aggregation == "sum":
        return grouped.sum(min_count=1)
    return grouped.agg("nunique" if aggregation == "distinct" else aggregation)


def _select_group_rows(values: pd.Series, group_ids: Ints, aggregation: str) -> Ints:
    """Return each group's row index of its first, last or most frequent non-blank value."""
    if aggregation == "mode":
        codes = values.factorize()[0]
        score = pd.Series(codes).groupby([group_ids, codes]).transform("size").to_numpy()
    else:
        score = np.arange(1, len(values) + 1)[:: -1 if aggregation == "first" else 1]
    return np.asarray(pd.Series(score * values.notna().to_numpy()).groupby(group_ids).idxmax())


def _rename_single_column(table: Table, name: str) -> Table:
    (column,) = table.columns
    missing = dict.fromkeys([name], *table.missing.values()) if table.missing else {}
    return Table((replace(column, name=name),), table.frame.set_axis([name], axis=1), missing)


StepResult = tuple[Table, str]


def resolve_input_specs(study: Study) -> dict[str, ColumnSpec]:
    """Key `study.columns` by the input's column names, undoing the `rename` steps."""
    specs = dict(study.columns)
    for step in reversed(study.gold.steps):
        renamed = {old: specs[new] for old, new in (step.rename or {}).items() if new in specs}
        new_names = set((step.rename or {}).values())
        specs = {n: spec for n, spec in specs.items() if n not in new_names} | renamed
    return specs


def apply_steps(table: Table, study: Study) -> tuple[Table, list[str], list[str], set[str]]:
    """Apply `study.gold.steps` to `table`.

    Returns the result, a log message for each step, the messages of the steps that dropped rows,
    and every column name that occurred at any step.
    """
    messages, drop_messages, seen_names = [], [], set(table.names)
    for index, step in enumerate(study.gold.steps):
        name, setting = step.operation
        row_count = len(table)
        try:
            table, message = OPERATIONS[name](table, setting)
        except StudyError as error:
            raise StudyError(f"gold.steps[{index}].{name}: {error}") from None
        if not len(table) or not table.columns:
            raise DataError(
                f"gold.steps[{index}].{name} leaves no rows or no columns. Check its setting."
            )
        if step.rename is None:
            table = _apply_declared_types(table, set(table.names) - seen_names, study.columns)
        messages.append(message)
        drop_messages += [message] if len(table) < row_count else []
        seen_names.update(table.names)
    return drop_unused_levels(table) if messages else table, messages, drop_messages, seen_names


def _apply_declared_types(
    table: Table, new_names: set[str], specs: Mapping[str, ColumnSpec]
) -> Table:
    """Apply the type and missing codes in `specs` to `new_names`, as to an input column."""
    for name in new_names.intersection(specs):
        spec = specs[name]
        if spec.kind not in (None, table.get_column(name).kind) or spec.missing_codes:
            table = assign_columns(table, _build_typed_column(name, table.frame[name], spec))
    return table


def _keep_columns(table: Table, names: Sequence[str]) -> StepResult:
    _require_columns(table, *names)
    dropped_names = [name for name in table.names if name not in names]
    return table.select(dict.fromkeys(names)), f"Dropped {', '.join(dropped_names) or 'no column'}."


def _drop_columns(table: Table, names: Sequence[str]) -> StepResult:
    _require_columns(table, *names)
    return _keep_columns(table, [name for name in table.names if name not in names])


def _rename_columns(table: Table, name_mapping: Mapping[str, str]) -> StepResult:
    _require_columns(table, *name_mapping)
    columns = tuple(replace(c, name=name_mapping.get(c.name, c.name)) for c in table.columns)
    if len({column.name for column in columns}) < len(columns):
        raise StudyError("two columns would have the same name. Drop or rename the other first.")
    missing = {name_mapping.get(name, name): codes for name, codes in table.missing.items()}
    renamed = replace(
        table, columns=columns, frame=table.frame.rename(columns=name_mapping), missing=missing
    )
    return (
        renamed,
        f"Renamed {', '.join(f'{old} to {name}' for old, name in name_mapping.items())}.",
    )


def _filter_rows(table: Table, condition: str) -> StepResult:
    expression = parse_expression(condition)
    is_kept = expression.evaluate_filter(table)
    unknown_count = np.count_nonzero(expression.evaluate_constraint(table) & ~is_kept)
    return table.take(is_kept), (
        f"Kept the rows where `{condition}`, and dropped {np.count_nonzero(~is_kept):,}"
        + (
            f", {unknown_count:,} of them because a blank left it unknown."
            if unknown_count
            else "."
        )
    )


def _derive_columns(table: Table, formulas: Mapping[str, str]) -> StepResult:
    messages = []
    for name, formula in formulas.items():
        values = parse_expression(formula).evaluate(table)
        table = assign_columns(table, _build_typed_column(name, values))
        messages.append(f"Derived {name} as `{formula}`, blank in {values.isna().sum():,} rows.")
    return table, " ".join(messages)


def _drop_duplicates(table: Table, names: str | Sequence[str]) -> StepResult:
    key_names = table.names if names == "all" else names
    _require_columns(table, *key_names)
    key_table = table.select(dict.fromkeys(key_names))
    cells = [*(values.array for _, values in key_table.frame.items()), *key_table.missing.values()]
    is_duplicate = pd.DataFrame(dict(enumerate(cells)), copy=False).duplicated().to_numpy()
    key_description = "every column" if names == "all" else ", ".join(names)
    return table.take(
        ~is_duplicate
    ), f"Dropped {is_duplicate.sum():,} rows that repeat another on {key_description}."


OPERATIONS: Mapping[str, Callable[[Table, Any], StepResult]] = {
    "keep": _keep_columns,
    "drop": _drop_columns,
    "rename": _rename_columns,
    "filter": _filter_rows,
    "derive": _derive_columns,
    "recode": _recode_column,
    "band": bin_column,
    "top_code": _top_code_columns,
    "bottom_code": _bottom_code_columns,
    "coarsen": _truncate_dates,
    "drop_duplicates": _drop_duplicates,
    "aggregate": _aggregate_rows,
}

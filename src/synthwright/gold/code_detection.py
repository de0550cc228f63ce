"""Detects numeric codes, code hierarchies and multi-select answers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.column_semantics import (
    is_named_as_code,
    is_named_as_measure,
    is_named_as_weight,
)
from synthwright.core.expression import parse_expression
from synthwright.core.expression.syntax import Call, Name, Node
from synthwright.core.multi_select import detect_separator
from synthwright.core.rare_levels import RareShares, treat_rare_levels
from synthwright.core.row_hashes import flag_repeats
from synthwright.core.string_array import PLAIN_NUMBER, DictionaryArray, match_pattern
from synthwright.core.table import Table
from synthwright.gold.identifier_detection import EXCLUDED_ROLES
from synthwright.io.dotted_codes import has_tapering_tails
from synthwright.io.table_builder import format_name_list
from synthwright.io.type_inference import convert_to_codes
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import list_referenced_columns

_DEFAULT_SPEC = ColumnSpec()
_CODE = r"^[A-Za-z]{0,3}[./_-]?\d[A-Za-z\d]*([ ./_-][A-Za-z\d]+){0,3}$"
# A word, a quantity with a unit, a ratio, or a date that did not parse.
_NOT_CODE = (
    r"[A-Za-z]{4}|^\d.*[a-z]|^\d+\.\d+ [A-Z]|^\d{1,3} [A-Z/]+$|^\d+/\d+$"
    r"|^(19|20)\d\d([-/. ]\d\d?){2}$|^(\d\d?[-/. ]){2}(19|20)\d\d$"
)
_MAX_OTHER_LEVELS = 5
_DOTTED_CODE = r"^[A-Za-z]+\d+\.\d"
_MIN_CODE_FRACTION = 0.9
_MIN_CODE_LENGTH = 3
_MIN_HIERARCHY_LEVELS = 10
_MAX_SAMPLED_LEVELS = 2000
_MIN_RARE_FRACTION = 0.02  # Below this, redrawing rare levels changes no share by much.
_MIN_UNNAMED_CODES = 30
_MIN_FULL_WIDTH_FRACTION = 0.85  # The other codes may have lost leading zeros.
_MAX_UNNAMED_CODE = 1e8  # Longer numbers that repeat are more often timestamps.
_YEAR_RANGE = (1800, 2100)
_MIN_WINDOW_RADIUS, _MAX_WINDOW_RADIUS = 4, 50
_MAX_BLOCK_SIZE = 10
_SPIKE_FACTOR = 3
_MIN_SPIKE_FRACTION = 0.4
_MAX_ROUND_FRACTION = 0.6


def detect_separators(table: Table, specs: Mapping[str, ColumnSpec]) -> Table:
    """Set the `separator` of each multi-select column of `table`, from `specs` or from its levels.

    This precedes role detection, which would take unique combinations for free text.
    """

    def set_separator(column: Column) -> Column:
        spec = specs.get(column.name, _DEFAULT_SPEC)
        if column.kind is not ColumnType.CATEGORY or spec.is_excluded:
            return column
        if spec.separator is not None or spec.hierarchy or _is_domain_declared(column):
            return replace(column, separator=spec.separator or None)
        text = DictionaryArray.from_categorical(table.frame[column.name].array)
        return replace(column, separator=detect_separator(text))

    return replace(table, columns=tuple(map(set_separator, table.columns)))


def detect_codes(table: Table, study: Study) -> tuple[Table, list[str]]:
    """Retype the numeric codes of `table`, and settle each category's hierarchy and separator.

    `table` has its roles and units. Returns the result and the warnings.
    """
    code_names, columns, arrays = [], [], {}
    operand_names, structural_names = _find_operand_names(study), _find_structural_names(study)
    numeric_codes = _find_numeric_codes(table, study, operand_names | structural_names)
    for column in table.columns:
        name, spec = column.name, study.columns.get(column.name, _DEFAULT_SPEC)
        values = table.frame[name].array
        is_operand = name in operand_names
        if column.role not in EXCLUDED_ROLES and name not in structural_names:
            if name in numeric_codes:
                column, values = convert_to_codes(table, name)
                code_names.append(name)
            if column.kind is ColumnType.CATEGORY:
                column = _settle_category(column, values, table.units, spec, is_operand)
        columns.append(column)
        arrays[name] = values
    table = replace(table, columns=tuple(columns))
    if not code_names:
        return table, []
    missing = {name: codes for name, codes in table.missing.items() if name not in code_names}
    return replace(table, frame=pd.DataFrame(arrays, copy=False), missing=missing), [
        f"Read as codes, not amounts: {format_name_list(code_names)}. "
        "Give `type: number` if that is wrong."
    ]


def _is_domain_declared(column: Column) -> bool:
    return column.levels is not None or column.pool_rare_as is not None or column.ordered


def _settle_category(
    column: Column,
    values: pd.Categorical,
    unit_ids: Ints | None,
    spec: ColumnSpec,
    is_operand: bool,
) -> Column:
    """Set the hierarchy of `column`, and drop a separator that it does not need or cannot use.

    If `is_operand`, a rule or formula reads its values, so answers stay whole and numbers unmasked.
    """
    if column.separator is not None:
        shares = treat_rare_levels(column, values, unit_ids).shares
        if not is_operand and (spec.separator or _sum_shares(shares) >= _MIN_RARE_FRACTION):
            return column
        return replace(column, separator=None)
    is_number = is_operand and column.stored_as_number
    if spec.hierarchy is not None or is_number or _is_domain_declared(column):
        return replace(column, has_hierarchy=bool(spec.hierarchy))
    return replace(column, has_hierarchy=_has_hierarchy(column, values, unit_ids))


def _sum_shares(shares: RareShares) -> float:
    return shares.generalized + shares.pooled + shares.redrawn


def _has_hierarchy(column: Column, values: pd.Categorical, unit_ids: Ints | None) -> bool:
    """Whether the levels are shaped like codes, and their prefixes would save most rare ones."""
    text = DictionaryArray.from_categorical(values)
    levels = text.levels.filter(~text.isin(column.missing_codes))
    if len(levels) < _MIN_HIERARCHY_LEVELS:
        return False
    levels = levels[:: len(levels) // _MAX_SAMPLED_LEVELS + 1]
    is_code = match_pattern(levels, _CODE) & ~match_pattern(levels, _NOT_CODE)
    is_long = match_pattern(levels, f".{{{_MIN_CODE_LENGTH}}}")
    if is_code.mean() < _MIN_CODE_FRACTION or is_long.mean() < 0.5:
        return False
    # Serial numbers, which fill their range from 1 and so vary in width, have no parents.
    widths = np.asarray(pc.utf8_length(levels))
    is_dense = len(text.levels) > 10.0 ** (widths.max() - 1)
    has_varied_width = np.mean(widths == widths.max()) < _MIN_FULL_WIDTH_FRACTION
    if column.stored_as_number and is_dense and has_varied_width:
        return False
    # Numbers among notes such as "about 170" are measurements that did not parse.
    has_notes = (~is_code).sum() > _MAX_OTHER_LEVELS or match_pattern(levels, r"\d")[~is_code].any()
    if has_notes and match_pattern(levels, PLAIN_NUMBER).mean() > 0.5:
        return False
    shares = treat_rare_levels(replace(column, has_hierarchy=True), values, unit_ids).shares
    if match_pattern(levels, _DOTTED_CODE).mean() >= 0.5:
        return True
    return shares.generalized >= max(_MIN_RARE_FRACTION, _sum_shares(shares) / 2)


def _find_numeric_codes(table: Table, study: Study, fixed_names: set[str | None]) -> set[str]:
    """The number columns that hold codes, and their identical copies under any name."""
    names = [
        column.name
        for column in table.columns
        if column.name not in fixed_names and _is_retypable(column, study)
    ]
    codes = [table.frame[name] for name in names if _is_numeric_code(table, name)]
    return {name for name in names if any(table.frame[name].equals(each) for each in codes)}


def _is_retypable(column: Column, study: Study) -> bool:
    name = column.name
    has_number_settings = (
        (column.minimum, column.maximum) != (None, None)
        or study.columns.get(name, _DEFAULT_SPEC).decimals is not None
        or any(name in plan.columns for plan in study.resolve_plans())
        or name in _find_analyzed_names(study)
    )
    return not (
        column.kind is not ColumnType.NUMBER
        or column.role in EXCLUDED_ROLES
        or study.columns.get(name, _DEFAULT_SPEC).kind is not None
        or column.decimals != 0
        or column.marks
        or column.role is Role.WEIGHT
        or has_number_settings
        or is_named_as_weight(name)
    )


def _is_numeric_code(table: Table, name: str) -> bool:
    is_named = is_named_as_code(name)
    numbers = table.get_numbers(name)
    low = np.fmin.reduce(numbers)
    if not low >= (0 if is_named else 100) or (not is_named and is_named_as_measure(name)):
        return False
    codes, counts = np.unique(_list_unit_numbers(numbers, table.units), return_counts=True)
    if codes[-1] < 100 or len(codes) < 3 or _YEAR_RANGE[0] <= low <= codes[-1] <= _YEAR_RANGE[1]:
        return False
    is_full_width = codes >= 10 ** np.floor(np.log10(codes[-1]))
    if is_named:
        return bool(is_full_width.all()) or _has_spikes(codes, counts)
    is_round = codes % 5 == 0
    return bool(
        len(codes) >= _MIN_UNNAMED_CODES
        and codes[-1] < _MAX_UNNAMED_CODE
        and is_full_width.mean() >= _MIN_FULL_WIDTH_FRACTION
        and is_round.mean() <= _MAX_ROUND_FRACTION
        and _has_spikes(codes[~is_round], counts[~is_round])
        and _has_code_spacing(codes)
    )


def _list_unit_numbers(numbers: Floats, unit_ids: Ints | None) -> Floats:
    """`numbers` without blanks, or repeats within a unit, as of a household's income."""
    is_present = ~np.isnan(numbers)
    numbers = numbers[is_present]
    if unit_ids is not None:
        rows = np.flatnonzero(flag_repeats(unit_ids := unit_ids[is_present]))
        pairs = pd.DataFrame({"unit": unit_ids[rows], "number": numbers[rows]}, copy=False)
        return np.delete(numbers, rows[pairs.duplicated()])
    # With no id, adjacent rows are taken for one unit, unless the file is sorted by this column.
    run_values = numbers[np.diff(numbers, prepend=np.nan) != 0]
    is_sorted = np.count_nonzero(np.diff(run_values) < 0) < 0.1 * len(run_values)
    return numbers if is_sorted else run_values


def _has_spikes(values: Floats, counts: Ints) -> bool:
    """Whether many units share their value far more often than they have the values near it."""
    # A wide window sees the gaps between short blocks of codes. It must not see those between the
    # modes of a measurement, or between the years of YYYYMM.
    block_count = 1 + np.count_nonzero(np.diff(values) > 2)
    has_blocks = len(values) <= _MAX_BLOCK_SIZE * block_count and values[0] < 100 * _YEAR_RANGE[0]
    max_radius = _MAX_WINDOW_RADIUS if has_blocks else _MIN_WINDOW_RADIUS
    radius = np.clip((values[-1] - values[0]) // 100, _MIN_WINDOW_RADIUS, max_radius)
    totals = np.cumsum([0, *counts])
    starts, ends = np.searchsorted(values, [values - radius, values + radius + 1])
    neighbor_counts = (totals[ends] - totals[starts] - counts) / (2 * radius)
    is_spike = counts - 1 >= _SPIKE_FACTOR * (neighbor_counts + 0.1)
    return bool(counts[is_spike].sum() >= _MIN_SPIKE_FRACTION * counts.sum())


def _has_code_spacing(values: Floats) -> bool:
    """Whether the sorted `values` come in blocks or at random, unlike amounts or pay scales."""
    gaps = np.diff(values)
    central_gaps = gaps[len(gaps) // 4 : -(len(gaps) // 4)]
    # Random gaps have a median of 0.69 times their mean, and neighbours that differ threefold.
    if np.median(central_gaps) < 0.3 * central_gaps.mean():
        return True
    is_scale = np.median(gaps) > 1 and np.median(np.abs(np.diff(np.log(gaps)))) < np.log(1.5)
    return not is_scale and not has_tapering_tails(values)


def _find_structural_names(study: Study) -> set[str | None]:
    names = {study.survey.strata, study.survey.sampling_units, *study.survey.totals}
    names.update(study.cluster_columns)
    if study.households:
        names |= {study.households.member, *study.households.pointers.values()}
    return names | {study.panel.time if study.panel else None}


def _find_analyzed_names(study: Study) -> set[str]:
    """The columns that a statistic or regression of `study` computes with."""
    analyses = (analysis for case in study.use_cases for analysis in case.analyses)
    return {*list_referenced_columns(*(text for each in analyses for text in each.expressions))}


def _find_operand_names(study: Study) -> set[str]:
    """The columns whose values an expression of `study` computes with or compares."""
    plans = study.resolve_plans()
    texts = [
        *study.rules,
        *(study.grouping.rules if study.grouping else ()),
        *(column.formula for plan in plans for column in plan.columns.values()),
        *(plan.replace.where for plan in plans if plan.replace),
    ]
    names = {
        name for text in texts if text for name in _iterate_operands(parse_expression(text).tree)
    }
    return names | {name.partition(".")[2] for name in names}  # As in `head.age`.


def _iterate_operands(node: Node) -> Iterator[str]:
    if isinstance(node, Name):
        yield node.name
    elif isinstance(node, Call) and node.operator not in ("is_missing", "is_blank"):
        for operand in node.operands:
            yield from _iterate_operands(operand)

"""Sorts the rows of households and panels, and checks the constraints between them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import GroupIndex, concat_columns, replace_numbers, take_with_prefix
from synthwright.core.string_array import format_number
from synthwright.core.table import Table
from synthwright.gold.identifier_detection import EXCLUDED_ROLES
from synthwright.gold.unit_hashes import hash_id_columns
from synthwright.io.formatting import encode_column
from synthwright.schemas.structure import Grouping, Households, Panel
from synthwright.schemas.study import Study


def find_group_violations(table: Table, grouping: Grouping) -> Iterator[tuple[str, Mask]]:
    """Yield each violated constraint of `grouping`, with a mask of the violating units' rows.

    `table` must be in the order of `sort_group_rows`.
    """
    groups, checks = GroupIndex.from_table(table), {}
    for name in grouping.constant:
        checks[f"{name} varies within a unit"] = groups.compare_with_first(table, name)
    if isinstance(grouping, Panel):
        times = table.get_numbers(grouping.time)
        is_repeated = (np.diff(times, prepend=np.nan) == 0) & (groups.positions > 0)
        if grouping.events:
            checks[f"{grouping.time} is blank"] = np.isnan(times)
        else:
            description = f"{grouping.time} is blank or repeats within a unit"
            checks[description] = np.isnan(times) | is_repeated
    elif grouping.relationship is not None:
        is_head = _format_labels(table, grouping.relationship) == grouping.order[0]
        checks["a household has no head, or several"] = is_head != (groups.positions == 0)
    for constraint in map(parse_expression, grouping.rules):
        checks[f"`{constraint.text}` is broken"] = ~constraint.evaluate_constraint(
            join_related_rows(table, grouping, constraint.columns)
        )
    yield from (
        (description, groups.broadcast_any(is_violating))
        for description, is_violating in checks.items()
        if is_violating.any()
    )


def join_related_rows(table: Table, grouping: Grouping, names: tuple[str, ...]) -> Table:
    """Add the prefixed columns of the neighbors and pointer targets that `names` refers to."""
    groups = GroupIndex.from_table(table)
    related_rows = {
        prefix: groups.find_neighbors(position) for prefix, position in grouping.neighbours.items()
    }
    pointers = grouping.pointers if isinstance(grouping, Households) else {}
    related_rows |= {
        prefix: groups.resolve_pointers(table.get_numbers(name))
        for prefix, name in pointers.items()
    }
    used_prefixes = [
        prefix for prefix in related_rows if any(name.startswith(f"{prefix}.") for name in names)
    ]
    if len(used_prefixes) > 1 and pointers.keys() & used_prefixes:
        raise StudyError(
            f"households.rules: one rule names both {used_prefixes[0]} and {used_prefixes[-1]}. "
            "A rule about a pointer may compare the member with that one other member only."
        )
    return concat_columns(
        [
            table,
            *(take_with_prefix(table, prefix, related_rows[prefix]) for prefix in used_prefixes),
        ]
    )


def _format_labels(table: Table, name: str) -> np.ndarray:
    text = encode_column(table, name)
    return text.broadcast_to_rows(text.levels.to_numpy(zero_copy_only=False), "")


def validate_groups(table: Table, grouping: Grouping, on_violation: str) -> tuple[Table, list[str]]:
    """Check `table` against `grouping`, and return the valid units and the log messages.

    A violation raises `DataError` if `on_violation` is `stop` or no unit is valid. Otherwise all
    rows of its unit are dropped.
    """
    violations = dict(find_group_violations(table, grouping))
    if not violations:
        return table, []
    is_failing = np.logical_or.reduce(list(violations.values()))
    if on_violation == "stop" or is_failing.all():
        has_ties = any(description.endswith("repeats within a unit") for description in violations)
        raise DataError(
            "The rows of some units break the study:\n"
            + "".join(f"- {description}.\n" for description in violations)
            + "Correct the data or the study. To leave such units out, set gold.on_violation to "
            "set-aside."
            + (" If records may share a time, set panel.events to true." if has_ties else "")
        )
    messages = [
        f"Set aside {is_violating.sum():,} rows of units where {description}."
        for description, is_violating in violations.items()
    ]
    return table.take(~is_failing), messages


MAX_ROWS_PER_UNIT = 500
MAX_EVENTS_PER_UNIT = 10_000


def sort_group_rows(table: Table, grouping: Grouping) -> tuple[Table, list[str]]:
    """Sort `table` by unit and by rank within the unit, and return it with the log messages.

    Members are renumbered from 1 in their new order, and pointers are remapped to match.
    """
    _check_grouping_columns(table, grouping)
    assert table.units is not None
    table = table.take(
        np.lexsort([_rank_within_unit(table, grouping), pd.factorize(table.units)[0]])
    )
    groups = GroupIndex.from_table(table)
    has_events = isinstance(grouping, Panel) and grouping.events
    max_rows = MAX_EVENTS_PER_UNIT if has_events else MAX_ROWS_PER_UNIT
    if groups.sizes.max(initial=0) > max_rows:
        can_extend = isinstance(grouping, Panel) and not has_events
        raise DataError(
            f"Some values of {grouping.id_label} have more than the limit of "
            f"{max_rows:,} rows. Check that it is the id of a household or a person."
            + (" For long histories, set panel.events to true." if can_extend else "")
        )
    if isinstance(grouping, Panel) or grouping.member is None:
        return table, []
    old_numbers, messages = table.get_numbers(grouping.member), []
    for name in grouping.pointers.values():
        table, blanked_count = _remap_pointers(table, name, groups, old_numbers)
        if blanked_count:
            messages.append(
                f"Blanked {blanked_count:,} values of {name} that point at no other member."
            )
    table = replace_numbers(table, grouping.member, groups.positions + 1.0)
    return _reset_column_metadata(table, grouping.member, label="The member's number"), messages


def apply_grouping(table: Table, grouping: Grouping | None) -> Table:
    """Derive the units of a holdout or synthetic `table` from `grouping.id`, and sort its rows."""
    if grouping is None:
        return table
    names = grouping.id_columns
    if missing_names := [name for name in names if name not in table.names]:
        raise DataError(f"The file lacks {missing_names[0]}, the id column that groups its rows.")
    serial_names = [name for name in names if table.get_column(name).role in EXCLUDED_ROLES]
    is_blank = table.frame[serial_names or list(names)].isna().all(axis=1).to_numpy()
    unit_ids = np.where(
        is_blank, np.arange(len(table)), hash_id_columns(table, names, is_exact=True)
    )
    return sort_group_rows(replace(table, units=unit_ids), grouping)[0]


def assign_structural_roles(table: Table, study: Study) -> Table:
    """Mark the group id as an identifier, and keep member, pointer, time and design columns.

    Identifier detection may have given the latter an excluded role, because they resemble ids. Of
    a composite id, it has marked the parts that are no attributes.
    """
    households, survey = study.households, study.survey
    structural_names = [study.panel and study.panel.time, survey.strata, survey.sampling_units]
    structural_names += study.cluster_columns
    structural_names += [households.member, *households.pointers.values()] if households else []
    roles = {
        c.name: Role.OTHER
        for c in table.columns
        if c.name in structural_names and c.role in EXCLUDED_ROLES
    }
    if study.grouping:
        names = study.grouping.id_columns
        excluded_names = [n for n in names if table.get_column(n).role in EXCLUDED_ROLES]
        serial_names = [name for name in excluded_names if name not in roles]
        roles |= dict.fromkeys(serial_names or names[-1:], Role.IDENTIFIER)
    columns = [replace(c, role=roles[c.name]) if c.name in roles else c for c in table.columns]
    return replace(table, columns=tuple(columns))


def _check_grouping_columns(table: Table, grouping: Grouping) -> None:
    section = "panel" if isinstance(grouping, Panel) else "households"
    if isinstance(grouping, Panel):
        numeric_columns, other_columns = {"time": grouping.time}, {}
    else:
        numeric_columns = {f"pointers.{key}": name for key, name in grouping.pointers.items()}
        numeric_columns |= {"member": grouping.member} if grouping.member else {}
        other_columns = {"relationship": grouping.relationship} if grouping.relationship else {}
    errors = []
    for key, name in [
        *numeric_columns.items(),
        *other_columns.items(),
        *(("constant", n) for n in grouping.constant),
    ]:
        if name not in table.names:
            errors.append(
                f"{section}.{key}: there is no column {name!r}."
                f"{format_suggestion(name, table.names)}"
            )
        elif key in numeric_columns and table.get_column(name).kind is ColumnType.CATEGORY:
            errors.append(f"{section}.{key}: {name} is a category. Give it `type: number`.")
    if errors:
        raise StudyError("\n".join(errors))


def _rank_within_unit(table: Table, grouping: Grouping) -> Floats:
    """Return the sort key: the time, or the relationship by `grouping.order`, then frequency."""
    if isinstance(grouping, Panel):
        return table.get_numbers(grouping.time)
    if grouping.relationship is None:
        return table.get_numbers(grouping.member) if grouping.member else np.zeros(len(table))
    labels = pd.Series(_format_labels(table, grouping.relationship))
    order = pd.Index(dict.fromkeys([*grouping.order, *labels.value_counts().index]))
    return np.asarray(order.get_indexer(labels), np.float64)


def _remap_pointers(
    table: Table, name: str, groups: GroupIndex, old_numbers: Floats
) -> tuple[Table, int]:
    """Remap the pointer column `name` to the new member numbers, and count the values blanked.

    A value that never occurs in `old_numbers`, such as 99, becomes a missing code.
    """
    values = table.get_numbers(name)
    members = pd.Series(groups.positions + 1.0, [groups.group_ids, old_numbers])
    if not members.index.is_unique or np.isnan(old_numbers).any():
        raise DataError(
            "households.member is blank or repeats within a household. Number each once."
        )
    numbers = members.reindex([groups.group_ids, values]).to_numpy(copy=True)
    numbers[numbers == groups.positions + 1] = np.nan
    is_code = ~np.isnan(values) & ~np.isin(values, old_numbers)
    blanked_count = int((np.isnan(numbers) & ~np.isnan(values) & ~is_code).sum())
    missing_codes = pd.Series(table.missing.get(name, [None] * len(table)), dtype="str")
    missing_codes[is_code] = pd.Series(values)[is_code].map(
        {v: format_number(v) for v in np.unique(values[is_code])}
    )
    codes = pd.Categorical(missing_codes)
    table = replace(replace_numbers(table, name, numbers), missing={**table.missing, name: codes})
    return _reset_column_metadata(table, name, missing_codes=tuple(codes.categories)), blanked_count


def _reset_column_metadata(
    table: Table, name: str, label: str | None = None, missing_codes: tuple[str, ...] = ()
) -> Table:
    """Drop the bounds and value labels of column `name`, which renumbering has invalidated."""
    old_column = table.get_column(name)
    labels = {code: text for code, text in old_column.value_labels.items() if code in missing_codes}
    new_column = Column(
        name, ColumnType.NUMBER, label=old_column.label or label, value_labels=labels, decimals=0
    )
    new_column = replace(new_column, missing_codes=missing_codes)
    return replace(
        table, columns=tuple(new_column if c is old_column else c for c in table.columns)
    )

"""Draws the rows of a dummy file, with the households or panel that the study declares."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from synthwright.core.arrays import Mask
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.domain import Domain
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import Expression, parse_expression, quote_name
from synthwright.core.table import Table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.structure import Grouping, Households, Panel
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.expression import split_conjuncts
from synthwright.synthesis.dummy.column_space import Cells, ColumnSpace, build_cells
from synthwright.synthesis.dummy.solver import (
    Rows,
    RuleSolver,
    concat_cells,
    count_rows,
    list_compared_constants,
    take_rows,
)

_MIN_TRIAL_ROWS = 200
_EXAMPLE_TRIAL_COUNT = 4
_MAX_ROWS_PER_UNIT = 5
_CONTINUATION_PROBABILITY = 0.7


def draw_dummy_table(
    domain: Domain, study: Study, row_count: int, rng: np.random.Generator
) -> Table:
    """Draw `row_count` rows that satisfy `domain`, with each level and missing code if they fit.

    Raises `StudyError` if no row satisfies the rules.
    """
    grouping = study.grouping
    columns = _list_columns(domain, study)
    solver = _create_solver(columns, domain, study)
    if grouping is None:
        rows = take_rows(_draw_valid_rows(solver, row_count, rng), rng.permutation(row_count))
    else:
        rows = _draw_grouped_rows(solver, grouping, row_count, rng)
    return solver.build_table(rows).select(column.name for column in columns)


def list_numbered_names(grouping: Grouping | None) -> list[str]:
    """The id, and then the columns of member numbers. Their declared domains do not apply."""
    if isinstance(grouping, Households) and grouping.member:
        return [grouping.id_columns[-1], grouping.member, *grouping.pointers.values()]
    return [grouping.id_columns[-1]] if grouping else []


def _list_columns(domain: Domain, study: Study) -> list[Column]:
    """The columns of `domain`, with the id and the member numbers as a release has them."""
    numbered = {
        name: Column(
            name, ColumnType.NUMBER, label=study.columns.get(name, ColumnSpec()).label, decimals=0
        )
        for name in list_numbered_names(study.grouping)
    }
    columns = {column.name: column for column in domain.columns} | numbered
    names = [*(name for name in numbered if name not in study.columns), *study.columns]
    return [columns[name] for name in names if name in columns]


def _create_solver(columns: list[Column], domain: Domain, study: Study) -> RuleSolver:
    names = [column.name for column in columns]
    formulas = sort_formulas(study, names)
    texts = [*domain.rules]
    for name in formulas:
        texts += format_domain_rules(name, study.columns[name])
    rules = [clause for text in texts for clause in split_conjuncts(parse_expression(text))]
    for expression in (*rules, *formulas.values()):
        for name in set(expression.columns) - set(names):
            raise StudyError(
                f"In `{expression.text}`: the study declares no column {name!r}."
                f"{format_suggestion(name, names)} A dummy file has only the declared columns."
            )
    spaces = {
        column.name: ColumnSpace.from_column(
            replace(column, minimum=1) if _is_unbounded_weight(column) else column,
            [value for rule in rules for value in list_compared_constants(rule, column.name)],
        )
        for column in columns
    }
    for name, space in spaces.items():
        if space.low > space.high:
            raise StudyError(f"columns.{name} allows no value. Widen its bounds or its `levels`.")
    return RuleSolver(spaces, formulas, rules)


def _is_unbounded_weight(column: Column) -> bool:
    return column.role is Role.WEIGHT and column.minimum is None and column.maximum is None


def sort_formulas(study: Study, names: list[str]) -> dict[str, Expression]:
    """The formulas of the columns `names`, each after the columns that it uses."""
    formulas = {
        name: formula
        for step in study.gold.steps
        for name, text in (step.derive or {}).items()
        if set((formula := parse_expression(text)).columns) <= set(names) - {name}
    }
    plans = study.synthesis.columns
    formulas |= {name: parse_expression(p.formula) for name, p in plans.items() if p.formula}
    try:
        order = list(TopologicalSorter({n: f.columns for n, f in formulas.items()}).static_order())
    except CycleError as error:
        cycle = ", ".join(dict.fromkeys(error.args[1]))
        raise StudyError(f"The formulas of {cycle} use each other. Remove one.") from None
    return {name: formulas[name] for name in order if name in formulas and name in names}


def format_domain_rules(name: str, spec: ColumnSpec) -> list[str]:
    """The declared domain of the computed column `name`, as rules on its inputs."""
    demands = ["is not blank"] if spec.required else []
    for operator, bound in ((">=", spec.minimum), ("<=", spec.maximum)):
        if bound is not None:
            demands.append(f"{operator} {bound if isinstance(bound, float) else repr(str(bound))}")
    if spec.levels:
        demands.append(f"in {[*spec.levels, *spec.missing_codes]!r}")
    return [f"{quote_name(name)} {demand}" for demand in demands]


def _draw_rows(solver: RuleSolver, row_count: int, rng: np.random.Generator) -> Rows:
    """Independent cells, whose first rows hold each column's examples."""
    rows = {}
    for name, space in solver.spaces.items():
        if name not in solver.formulas:
            examples = rng.permutation(space.example_cells)
            rows[name] = np.concatenate([examples, space.draw_cells(row_count, rng)])[:row_count]
    return rows


def _draw_valid_rows(solver: RuleSolver, row_count: int, rng: np.random.Generator) -> Rows:
    """`row_count` rows that satisfy the rules. Those needed to show every example come first."""
    parts, valid_count = [], 0
    while valid_count < row_count:
        rows = _draw_rows(solver, max(row_count - valid_count, _MIN_TRIAL_ROWS), rng)
        is_valid = solver.repair_rows(rows, {}, rng)
        if not is_valid.any() and not valid_count:
            rule = solver.rules[int(solver.find_violations(rows).sum(axis=1).argmax())]
            raise StudyError(
                f"No row was found that satisfies `{rule.text}` together with the other rules and "
                "the columns' levels and bounds. Change or remove the one that is wrong."
            )
        parts.append(take_rows(rows, is_valid))
        valid_count += int(is_valid.sum())
    rows = concat_cells(parts)
    rows = concat_cells([rows, _draw_absent_examples(solver, rows, rng)])
    is_needed = np.zeros(count_rows(rows), np.bool_)
    for name, cells in rows.items():
        row_indices = _find_first_rows(solver.spaces[name].example_cells, cells)
        is_needed[row_indices[row_indices >= 0]] = True
    return take_rows(rows, np.argsort(~is_needed, kind="stable")[:row_count])


def _find_first_rows(examples: Cells, cells: Cells) -> np.ndarray:
    """The index in `cells` of the first occurrence of each of `examples`, or -1."""
    keys = [
        np.nan_to_num(each["value"], nan=np.inf) + 1j * each["code"] for each in (examples, cells)
    ]
    distinct, first_indices = np.unique(keys[1], return_index=True)
    positions = np.searchsorted(distinct, keys[0]).clip(max=len(distinct) - 1)
    return np.where(distinct[positions] == keys[0], first_indices[positions], -1)


def _draw_absent_examples(solver: RuleSolver, rows: Rows, rng: np.random.Generator) -> Rows:
    """Valid rows for the examples that the repair removed from `rows`, where any exist."""
    absent = {}
    for name, cells in rows.items():
        examples = solver.spaces[name].example_cells
        absent[name] = examples[_find_first_rows(examples, cells) < 0].repeat(_EXAMPLE_TRIAL_COUNT)
    owners = np.repeat(list(absent), [len(cells) for cells in absent.values()])
    trial, fixed = _draw_rows(solver, len(owners), rng), {name: owners == name for name in absent}
    for name, cells in absent.items():
        trial[name][fixed[name]] = cells
    return take_rows(trial, solver.repair_rows(trial, fixed, rng))


def _draw_grouped_rows(
    solver: RuleSolver, grouping: Grouping, row_count: int, rng: np.random.Generator
) -> Rows:
    """Draw each unit's first row, then its second given the first, and so on."""
    id_name = grouping.id_columns[-1]
    offsets: dict[str, int] = grouping.neighbours | dict.fromkeys(
        getattr(grouping, "pointers", ()), 0
    )
    records = [_draw_valid_rows(_add_group_rules(solver, grouping, 0, {}), row_count, rng)]
    records[0][id_name] = build_cells(np.arange(1.0, row_count + 1))
    parts = [records[0] | _number_members(grouping, 0, row_count)]
    for position in range(1, _MAX_ROWS_PER_UNIT):
        is_continued = rng.random(count_rows(records[0])) < _CONTINUATION_PROBABILITY
        records = [take_rows(record, is_continued) for record in records]
        fixed_rows = {
            f"{prefix}.{name}": cells
            for prefix, offset in offsets.items()
            if -position <= offset < position
            for name, cells in records[offset].items()
        }
        constant_names = solver.list_inputs([*grouping.id_columns, *grouping.constant])
        fixed_rows |= {name: records[0][name] for name in constant_names}
        fixed_rows |= _number_members(grouping, position, int(is_continued.sum()))
        rows = _draw_rows(solver, int(is_continued.sum()), rng) | fixed_rows
        fixed: Mapping[str, Mask] = dict.fromkeys(fixed_rows, np.ones(count_rows(rows), np.bool_))
        is_valid = _add_group_rules(solver, grouping, position, rows).repair_rows(rows, fixed, rng)
        record = {name: rows[name] for name in records[0]}
        records = [take_rows(each, is_valid) for each in (*records, record)]
        parts.append(records[-1])
    rows = concat_cells(parts)
    return take_rows(rows, np.argsort(rows[id_name]["value"], kind="stable")[:row_count])


def _number_members(grouping: Grouping, position: int, row_count: int) -> Rows:
    """The member number of rows at `position`. Each pointer of a later member names the first."""
    if isinstance(grouping, Panel) or grouping.member is None:
        return {}
    numbers = dict.fromkeys(grouping.pointers.values(), 1.0 if position else np.nan)
    numbers[grouping.member] = position + 1.0
    return {name: build_cells(np.full(row_count, number)) for name, number in numbers.items()}


def _add_group_rules(
    solver: RuleSolver, grouping: Grouping, position: int, rows: Rows
) -> RuleSolver:
    """`solver` for the rows at `position`, whose earlier rows are prefixed columns of `rows`."""
    texts = [*grouping.rules]
    if isinstance(grouping, Panel):
        time, previous_time = quote_name(grouping.time), quote_name(f"previous.{grouping.time}")
        texts += [f"{time} is not missing", f"{time} > {previous_time}"]
    elif grouping.relationship is not None:
        relationship, operator = quote_name(grouping.relationship), "!=" if position else "=="
        texts += [
            f"{relationship} is not blank",
            f"{relationship} {operator} {grouping.order[0]!r}",
        ]
    spaces = {name: solver.spaces[name.partition(".")[2]] for name in rows.keys() - solver.spaces}
    spaces |= solver.spaces
    clauses = [clause for text in texts for clause in split_conjuncts(parse_expression(text))]
    rules = [*solver.rules, *(rule for rule in clauses if set(rule.columns) <= set(spaces))]
    return replace(solver, spaces=spaces, rules=rules)

"""Resolves what a private study reads and releases, from the study alone."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.domain import Domain
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import parse_expression, quote_name
from synthwright.core.table import Table
from synthwright.gold.domain import build_domain, get_declared_type
from synthwright.gold.preprocessing import resolve_input_specs
from synthwright.gold.private.restrictions import check_private_settings
from synthwright.gold.private.steps import (
    apply_private_steps,
    check_row_independence,
    iterate_assignments,
)
from synthwright.schemas.columns import Bound, ColumnSpec
from synthwright.schemas.differential_privacy import DifferentialPrivacy
from synthwright.schemas.plan import ColumnPlan
from synthwright.schemas.preprocessing import Band, Recode
from synthwright.schemas.study import Study

_CREATING_OPERATIONS = ("derive", "recode", "band")


@dataclass(frozen=True)
class PrivateStudy:
    """A study with `differential_privacy`, and the public facts that follow from it."""

    original: Study
    # The study of the released table: no steps, no grouping, and only the released columns.
    resolved: Study
    domain: Domain
    input_specs: Mapping[str, ColumnSpec]
    input_domain: Domain  # The input's columns that are read.

    @property
    def settings(self) -> DifferentialPrivacy:
        assert self.original.differential_privacy is not None
        return self.original.differential_privacy

    def describe_unit(self) -> str:
        """The unit of privacy, as a noun phrase."""
        study = self.original
        if not study.unit:
            return "one row of the input"
        noun = "household" if study.households else "person" if study.panel else "unit"
        return f"one {noun}, identified by {' and '.join(study.unit_columns)}"


def resolve_private_study(study: Study) -> PrivateStudy:
    """Check that `study` can be private, and resolve its columns. No data are read."""
    check_private_settings(study)
    if not study.columns:
        raise StudyError(
            "differential_privacy releases only the columns that the study declares, and it "
            "declares none. List each under `columns`, with its type and its public `levels`, or "
            "its `minimum` and `maximum`."
        )
    input_specs = _resolve_input_specs(study)
    input_domain = build_domain(Study(input=study.input, columns=input_specs))
    table, _ = apply_private_steps(input_domain.create_empty_table(), study)
    specs = _resolve_released_specs(study, table)
    plan_columns = {
        name: ColumnPlan(formula=formula) for name, formula in _iterate_formulas(study, specs)
    }
    resolved = study.model_copy(
        update={
            "columns": specs,
            "rules": _select_rules(study, specs),
            "households": None,
            "panel": None,
            "gold": study.gold.model_copy(update={"steps": (), "unit": study.unit}),
            "synthesis": study.synthesis.model_copy(
                update={"columns": plan_columns | study.synthesis.columns}
            ),
        }
    )
    domain = build_domain(resolved)
    empty_table = domain.create_empty_table()
    if len(weight_names := empty_table.get_names_with_role(Role.WEIGHT)) > 1:
        raise StudyError(f"Only one column may have `role: weight`: {', '.join(weight_names)}.")
    for text in (*domain.rules, *_iterate_use_case_expressions(study)):
        if set(parse_expression(text).columns) <= set(domain.names):
            check_row_independence(text, empty_table)
    return PrivateStudy(study, resolved, domain, input_specs, input_domain)


def _iterate_use_case_expressions(study: Study) -> Iterator[str]:
    for use_case in study.use_cases:
        yield from filter(None, [use_case.where])
        yield from (text for analysis in use_case.analyses for text in analysis.expressions)


def _resolve_input_specs(study: Study) -> dict[str, ColumnSpec]:
    """How each input column that `study` uses is parsed. One of no known type is read as text."""
    declared = resolve_input_specs(study)
    implied_types: dict[str, ColumnType | None] = {}
    created_names: set[str | None] = set()
    for step in study.gold.steps:
        operation, setting = step.operation
        for read_names, assigned_name in iterate_assignments(step):
            for name in read_names:
                if name not in created_names and implied_types.get(name) is None:
                    implied_types[name] = _get_implied_type(operation, setting, name)
            created_names.add(assigned_name)
    names = [name for name in (*declared, *study.unit_columns) if name not in created_names]
    specs = {}
    for name in dict.fromkeys((*names, *implied_types)):
        spec = declared.get(name, ColumnSpec())
        kind = implied_types.get(name) or get_declared_type(spec) or ColumnType.CATEGORY
        keys = {"missing_codes"}
        if name in study.unit_columns:
            kind = ColumnType.CATEGORY
        elif kind is get_declared_type(spec):
            # The levels and decimals of a column that a step replaces are those of the result.
            keys |= {"format"} if name in created_names else {"format", "levels", "decimals"}
            keys |= {"ordered"}
        resolution = "microsecond" if kind is ColumnType.DATE else None
        if kind is ColumnType.DATE and spec.kind in (None, kind) and name not in created_names:
            resolution = spec.resolution
        specs[name] = ColumnSpec(type=kind, resolution=resolution, **spec.model_dump(include=keys))
    return specs


def _get_implied_type(operation: str, setting: Any, name: str) -> ColumnType | None:
    if operation in ("top_code", "bottom_code"):
        return ColumnType.NUMBER if isinstance(setting[name], float) else ColumnType.DATE
    return {"band": ColumnType.NUMBER, "coarsen": ColumnType.DATE}.get(operation)


def _resolve_released_specs(study: Study, table: Table) -> dict[str, ColumnSpec]:
    """The specs of the released columns of `table`, with what the steps imply about them."""
    assigned_names = {
        name: None
        for step in study.gold.steps
        if step.operation[0] != "rename"
        for _, name in iterate_assignments(step)
    }
    created_names = [
        name
        for step in study.gold.steps
        if step.operation[0] in _CREATING_OPERATIONS
        for _, name in iterate_assignments(step)
    ]
    specs = {}
    for name in dict.fromkeys((*study.columns, *filter(None, created_names))):
        spec = study.columns.get(name, ColumnSpec())
        if name in table.names and name not in study.unit_columns and not spec.is_excluded:
            is_assigned = name in assigned_names
            specs[name] = _complete_spec(spec, table.get_column(name)) if is_assigned else spec
    return specs


def _complete_spec(spec: ColumnSpec, column: Column) -> ColumnSpec:
    """`spec`, with the type, levels and bounds that a step has given to `column`."""
    if column.kind is ColumnType.CATEGORY and column.levels is not None:
        numeric_keys = dict.fromkeys(("minimum", "maximum", "decimals"))
        return spec.model_copy(
            update={
                **numeric_keys,
                "type": column.kind,
                "levels": spec.levels or column.levels,
                "ordered": column.ordered if spec.ordered is None else spec.ordered,
                "missing_codes": tuple(dict.fromkeys((*spec.missing_codes, *column.missing_codes))),
            }
        )
    update: dict[str, object] = {"type": get_declared_type(spec) or column.kind}
    if update["type"] is column.kind:
        for key, select in (("minimum", max), ("maximum", min)):
            if (limit := _get_step_bound(column, key)) is not None:
                declared = getattr(spec, key)
                update[key] = select(limit, declared) if type(declared) is type(limit) else limit
        if column.kind is ColumnType.DATE and column.date_format is None:
            is_coarse = not column.has_time_of_day
            update["resolution"] = spec.resolution or (column.resolution if is_coarse else None)
    return spec.model_copy(update=update)


def _get_step_bound(column: Column, key: str) -> Bound | None:
    bound: float | None = getattr(column, key)
    if bound is None or column.kind is ColumnType.NUMBER:
        return bound
    date: Bound = column.from_numbers(np.array([bound]))[0].date()
    return date


def _select_rules(study: Study, specs: Mapping[str, ColumnSpec]) -> tuple[str, ...]:
    """The rules on released columns. A rule that names an unknown column raises `StudyError`."""
    known_names = {*study.columns, *specs, *study.unit_columns}
    for rule in study.rules:
        for name in parse_expression(rule).columns:
            if name not in known_names:
                raise StudyError(
                    f"rules: `{rule}` names {name!r}, which `columns` does not declare."
                    f"{format_suggestion(name, known_names)}"
                )
    return tuple(rule for rule in study.rules if set(parse_expression(rule).columns) <= set(specs))


def _iterate_formulas(study: Study, specs: Mapping[str, ColumnSpec]) -> Iterator[tuple[str, str]]:
    """The columns that a step computes from released ones, so that they need no budget."""
    assignments = [
        (step, read_names, name)
        for step in study.gold.steps
        for read_names, name in iterate_assignments(step)
    ]
    for index, (step, read_names, name) in enumerate(assignments):
        later_names = {later_name for *_, later_name in assignments[index + 1 :]}
        names = {*read_names, name}
        if name is None or name in read_names or names & later_names or not names <= set(specs):
            continue
        formula = None
        if step.derive:
            formula = step.derive[name]
        elif step.band:
            formula = _format_band_formula(step.band, specs)
        elif step.recode and specs[step.recode.column].kind is ColumnType.CATEGORY:
            formula = _format_recode_formula(step.recode, specs)
        with suppress(StudyError):  # The formula is too long, so the column is measured instead.
            if formula and parse_expression(formula).columns:
                yield name, formula


def _format_band_formula(band: Band, specs: Mapping[str, ColumnSpec]) -> str | None:
    source, spec = quote_name(band.column), specs[str(band.into)]
    labels = [_quote_text(level) for level in band.labels or spec.levels or ()]
    if len(labels) != len(band.edges) + 1:
        return None
    clauses = [
        *(f"{code} if {source} == {code}" for code in map(_quote_text, spec.missing_codes)),
        *(f"{x} if {source} < {edge!r}" for x, edge in zip(labels, band.edges, strict=False)),
    ]
    return " else ".join([*clauses, labels[-1]])


def _format_recode_formula(recode: Recode, specs: Mapping[str, ColumnSpec]) -> str:
    source, codes = quote_name(recode.column), specs[recode.column].missing_codes
    new_levels = {value: level for level, values in recode.to.items() for value in values}
    clauses = [
        f"{_quote_text(new_levels.get(code, code))} if {source} == {_quote_text(code)}"
        for code in codes
    ]
    for level, values in recode.to.items():
        if members := ", ".join(_quote_text(value) for value in values if value not in codes):
            clauses.append(f"{_quote_text(level)} if {source} in [{members}]")
    return " else ".join([*clauses, _quote_text(recode.others) if recode.others else source])


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

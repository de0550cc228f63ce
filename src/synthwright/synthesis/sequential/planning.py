"""Resolution of a plan's defaults and overrides into one validated step per column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from synthwright.core.candidate import CombiningRule
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.gold.relations import Relation, select_relations
from synthwright.gold.relations.search import is_ignored
from synthwright.schemas.plan import ColumnPlan, MethodOptions, Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.balance_edits import (
    derive_partial_sum_bounds,
    find_total_dependencies,
)
from synthwright.synthesis.constraints.base import Constraint
from synthwright.synthesis.constraints.expression import (
    BoundExpression,
    ExpressionConstraint,
    split_conjuncts,
)
from synthwright.synthesis.constraints.formulas import add_gold_formulas, list_formula_warnings
from synthwright.synthesis.constraints.found_relations import (
    build_relation_constraints,
    find_equation_dependencies,
    list_equations,
)
from synthwright.synthesis.constraints.functional_dependencies import (
    ObservedPairConstraint,
    find_functional_dependencies,
)
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.methods import (
    DERIVED,
    LOOKUP,
    MAPPED,
    METHODS,
    NESTED,
    PARAMETRIC,
    select_parametric_method,
)
from synthwright.synthesis.methods.base import MethodSettings, SynthesisMethod
from synthwright.synthesis.methods.sklearn_adapter import build_estimator, wrap_estimator
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.combining_rule_selection import resolve_combining_rule
from synthwright.synthesis.sequential.date_offsets import DateLinks
from synthwright.synthesis.sequential.ordering import ColumnAssociations, compute_visit_order
from synthwright.synthesis.sequential.partial import select_replaced_rows
from synthwright.synthesis.sequential.plan_validation import check_plan, check_settings

MAX_PREDICTORS = 40
_DEFAULT_COLUMN_PLAN = ColumnPlan()


@dataclass(frozen=True, repr=False, eq=False)
class ResolvedPlan:
    """Confidential: its constraints may contain the code pairs observed in the data."""

    steps: tuple[ResolvedColumnPlan, ...]
    methods: Mapping[str, SynthesisMethod]  # Only the methods that `steps` use.
    formulas: Mapping[str, BoundExpression]
    constraints: tuple[Constraint, ...]
    min_stratum: int
    combining_rule: CombiningRule | None
    warnings: tuple[str, ...]
    relations: tuple[Relation, ...]  # The found relations that `constraints` enforce.


def describe_plan(table: Table, study: Study, plan: Plan) -> list[ResolvedColumnPlan]:
    """Return the steps of `plan` in visit order. Raises a `StudyError` that lists every error."""
    columns = encode_table(table)
    resolved_plan = resolve_plan(table, columns, study, plan)
    check_settings(resolved_plan.steps, columns, study, plan)
    select_replaced_rows(table, columns, plan)
    return list(resolved_plan.steps)


def resolve_plan(
    table: Table,
    columns: Mapping[str, EncodedColumn],
    study: Study,
    plan: Plan,
    estimators: Mapping[str, Any] | None = None,
    relations: Sequence[Relation] | None = None,
) -> ResolvedPlan:
    """Validate `plan` for `table`, and resolve its steps, methods and constraints.

    `columns` is the encoded `table`. `estimators` adds scikit-learn estimators as methods.
    `relations` replace the search of `table`, which is then derived from the table that has them.
    """
    plan_estimators = {name: build_estimator(name, spec) for name, spec in plan.estimators.items()}
    custom_methods = {
        name: wrap_estimator(name, e)
        for name, e in {**plan_estimators, **(estimators or {})}.items()
    }
    methods = {**METHODS, **custom_methods}
    # The gold build has already checked the constraints on the columns that it excluded.
    constraints = [
        constraint
        for constraint in map(parse_expression, study.rules)
        if set(constraint.columns) <= columns.keys()
    ]
    check_plan(table, columns, study, plan, methods, constraints)
    if relations is None:
        relations = select_relations(table, study, plan)
    relations = tuple(each for each in relations if set(each.columns) <= columns.keys())
    plan = add_gold_formulas(plan, study, table, columns)
    declared_constraints = [
        ExpressionConstraint(clause, table)
        for constraint in constraints
        for clause in split_conjuncts(constraint)
    ]
    associations = ColumnAssociations(columns)
    date_links = DateLinks(columns, table.units, plan)
    order = compute_visit_order(
        study,
        plan,
        associations,
        _build_dependencies(plan),
        [
            find_total_dependencies(declared_constraints),
            date_links.find_dependencies(),
            find_equation_dependencies(relations, columns, plan),
        ],
    )
    steps = [
        _resolve_column(name, order[:index], plan, associations, methods)
        for index, name in enumerate(order)
        if name not in plan.keep
    ]
    steps, pair_constraints = _apply_functional_dependencies(steps, order, columns, plan, methods)
    steps = [_add_anchors(step, order, date_links, plan) for step in steps]
    methods |= {NESTED: LOOKUP, MAPPED: LOOKUP}
    return ResolvedPlan(
        tuple(steps),
        {step.method: methods[step.method] for step in steps if step.formula is None},
        {
            step.column: BoundExpression(parse_expression(step.formula), table)
            for step in steps
            if step.formula
        },
        (
            *declared_constraints,
            *derive_partial_sum_bounds(declared_constraints, order, table),
            *pair_constraints,
            *build_relation_constraints(relations, order, table),
        ),
        plan.min_stratum,
        resolve_combining_rule(plan, steps),
        (
            *list_formula_warnings(table, columns, plan),
            *list_disclosure_warnings(steps, plan, relations),
        ),
        relations,
    )


def list_disclosure_warnings(
    steps: Sequence[ResolvedColumnPlan], plan: Plan, relations: Sequence[Relation]
) -> Iterator[str]:
    """Yield a warning for each column that the kept columns determine exactly."""
    disclosed, equations = set(plan.keep), list_equations(relations)
    for step in steps:
        is_noisy = step.method == MAPPED and (step.settings.noise or step.settings.smoothing)
        is_computed = step.method in (DERIVED, MAPPED) and set(step.predictors) <= disclosed
        is_solved = any(set(each.columns) - disclosed == {step.column} for each in equations)
        if is_solved or (is_computed and not is_noisy):
            disclosed.add(step.column)
            yield f"{step.column} follows from kept columns, so its values are the real ones."


def _build_dependencies(plan: Plan) -> dict[str, list[str]]:
    return {
        name: [
            *(parse_expression(column_plan.formula).columns if column_plan.formula else ()),
            *([column_plan.within] if column_plan.within else ()),
            *(column_plan.predictors or ()),
        ]
        for name, column_plan in plan.columns.items()
    }


def _resolve_column(
    name: str,
    earlier_columns: Sequence[str],
    plan: Plan,
    associations: ColumnAssociations,
    methods: Mapping[str, SynthesisMethod],
) -> ResolvedColumnPlan:
    column_plan = plan.columns.get(name, _DEFAULT_COLUMN_PLAN)
    settings = _resolve_settings(plan, column_plan)
    if column_plan.formula:
        return ResolvedColumnPlan(
            name,
            DERIVED,
            tuple(parse_expression(column_plan.formula).columns),
            settings,
            formula=column_plan.formula,
        )
    if column_plan.within and column_plan.method in (None, NESTED):
        return ResolvedColumnPlan(name, NESTED, (column_plan.within,), settings)
    method = column_plan.method or ("table" if name in plan.start else plan.method)
    target = associations.columns[name]
    if method == PARAMETRIC or not methods[method].supports_target(target):
        is_modelled = method == PARAMETRIC or methods[method].uses_predictors
        method = select_parametric_method(target) if is_modelled else "marginal"
    strata = plan.strata if set(plan.strata) <= set(earlier_columns) else ()
    if not methods[method].uses_predictors:
        return ResolvedColumnPlan(name, method, (), settings, strata)
    predictors: Sequence[str] | None = column_plan.predictors
    if predictors is None:
        predictors = associations.select_predictors(name, earlier_columns, MAX_PREDICTORS)
    return ResolvedColumnPlan(name, method, tuple(predictors), settings, strata)


def _add_anchors(
    step: ResolvedColumnPlan, order: Sequence[str], date_links: DateLinks, plan: Plan
) -> ResolvedColumnPlan:
    if step.method in (DERIVED, NESTED, MAPPED) or step.column in plan.start:
        return step
    candidates: Sequence[str] | None = plan.columns.get(
        step.column, _DEFAULT_COLUMN_PLAN
    ).predictors
    if candidates is None:
        candidates = order[: order.index(step.column)]
    return replace(step, anchors=date_links.select_anchors(step.column, candidates))


def _resolve_settings(plan: Plan, column_plan: ColumnPlan) -> MethodSettings:
    overrides = {
        key: value
        for options in (plan, column_plan)
        for key in MethodOptions.model_fields
        if key != "method" and (value := getattr(options, key)) is not None
    }
    return MethodSettings(plan.protection, posterior=plan.posterior, mcmc=plan.mcmc, **overrides)


def _apply_functional_dependencies(
    steps: Sequence[ResolvedColumnPlan],
    order: Sequence[str],
    columns: Mapping[str, EncodedColumn],
    plan: Plan,
    methods: Mapping[str, SynthesisMethod],
) -> tuple[list[ResolvedColumnPlan], list[Constraint]]:
    """Apply the detected functional dependencies to `steps`.

    A column that an earlier one determines becomes a lookup. A column that determines an earlier
    one gets an observed-pair constraint.
    """
    allowed_predictors = {
        step.column: plan.columns.get(step.column, _DEFAULT_COLUMN_PLAN).predictors
        for step in steps
        if plan.find_mappings and step.method in methods and methods[step.method].uses_predictors
    }
    determinants, parents = find_functional_dependencies(columns, order, allowed_predictors)
    determinants = {
        name: key for name, key in determinants.items() if not is_ignored((name, key), plan)
    }
    revised_steps: list[ResolvedColumnPlan] = []
    constraints: list[Constraint] = []
    for step in steps:
        name, column_plan = step.column, plan.columns.get(step.column, _DEFAULT_COLUMN_PLAN)
        if column_plan.within:
            constraints.append(
                ObservedPairConstraint(columns[name], columns[column_plan.within], is_hard=True)
            )
        elif name in determinants and column_plan.method:
            # The constraint would cancel the noise.
            if not (column_plan.smoothing or column_plan.noise):
                constraints.append(
                    ObservedPairConstraint(
                        columns[determinants[name]], columns[name], is_hard=False
                    )
                )
        elif name in determinants:
            # The key column already has the plan-level noise, so add only the column-level noise.
            settings = replace(
                step.settings, smoothing=column_plan.smoothing or 0, noise=column_plan.noise or 0
            )
            step = ResolvedColumnPlan(name, MAPPED, (determinants[name],), settings)
        constraints += [
            ObservedPairConstraint(columns[name], columns[parent], is_hard=False)
            for parent in parents.get(name, ())
            if not is_ignored((name, parent), plan)
        ]
        revised_steps.append(step)
    return revised_steps, constraints

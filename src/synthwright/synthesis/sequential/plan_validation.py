"""Validation of a synthesis plan, before any model is fitted."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.table import Table
from synthwright.schemas.plan import ColumnPlan, MethodOptions, Plan, Priors
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.formulas import derive_column
from synthwright.synthesis.constraints.satisfiability import find_contradictions
from synthwright.synthesis.encoding.base import BLANK, EncodedColumn
from synthwright.synthesis.methods import DERIVED, MAPPED, METHODS, NESTED, PARAMETRIC
from synthwright.synthesis.methods.base import MethodSettings, SynthesisMethod
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.noise import build_noise_mechanisms


def check_plan(
    table: Table,
    columns: Mapping[str, EncodedColumn],
    study: Study,
    plan: Plan,
    methods: Mapping[str, SynthesisMethod],
    constraints: Sequence[Expression],
) -> None:
    """Raise a `StudyError` that lists every error in `plan` and `constraints` for `table`."""
    errors = [
        *_find_unknown_columns(plan, columns),
        *_find_unknown_method("synthesis.method", plan.method, methods),
        *_find_design_errors(table, study, plan),
        *find_contradictions(constraints, table),
    ]
    for name, encoded in columns.items():
        if name in plan.columns:
            errors += _find_column_errors(table, encoded, plan.columns[name], plan, methods)
        if (
            encoded.encoder.column.required
            and name not in plan.keep
            and (encoded.codes == BLANK).all()
        ):
            errors.append(
                f"columns.{name}: it is required, but fewer than {MIN_UNITS} units hold each of "
                "its values, so none may be released. Merge them, or declare them public."
            )
    if errors:
        raise StudyError("\n".join(errors))


def _find_unknown_columns(plan: Plan, columns: Mapping[str, EncodedColumn]) -> Iterator[str]:
    names_by_key = {
        "columns": tuple(plan.columns),
        "order": () if isinstance(plan.order, str) else plan.order,
        "start": plan.start,
        "strata": plan.strata,
        "keep": plan.keep,
        "ignore_relations": tuple(name for names in plan.ignore_relations for name in names),
    }
    for name, column_plan in plan.columns.items():
        names_by_key[f"columns.{name}.predictors"] = column_plan.predictors or ()
        names_by_key[f"columns.{name}.within"] = (column_plan.within,) if column_plan.within else ()
    for key, names in names_by_key.items():
        for name in names:
            if name not in columns:
                suggestion = format_suggestion(name, columns)
                yield f"synthesis.{key}: there is no column {name!r}.{suggestion}"


def _find_unknown_method(
    key: str, name: str, methods: Mapping[str, SynthesisMethod]
) -> Iterator[str]:
    method_names = [*methods, PARAMETRIC]
    if name not in method_names:
        hint = (
            format_suggestion(name, method_names) or f" The methods are: {', '.join(method_names)}."
        )
        yield f"{key}: there is no method {name!r}.{hint}"


def _find_design_errors(table: Table, study: Study, plan: Plan) -> Iterator[str]:
    if set(table.names) <= set(plan.keep):
        yield "synthesis.keep: every column is kept, so nothing would be synthesized."
    if plan.is_partial and plan.rows is not None:
        yield "synthesis.rows: a partially synthetic file has the data's own rows. Leave it out."
    if plan.order == "use_cases" and not study.use_cases:
        yield "synthesis.order: the study has no use cases to take an order from."
    if plan.replace is None:
        return
    if plan.replace.where:
        yield from _find_expression_errors(
            "synthesis.replace.where", plan.replace.where, lambda e: e.evaluate_filter(table)
        )
    elif not plan.replace.keys_rarer_than:
        yield "synthesis.replace: say which rows, with `where` or `keys_rarer_than`."
    if plan.replace.keys_rarer_than and not table.get_names_with_role(Role.KEY):
        yield "synthesis.replace.keys_rarer_than: give some columns the role `key`."


def _find_column_errors(
    table: Table,
    target: EncodedColumn,
    column_plan: ColumnPlan,
    plan: Plan,
    methods: Mapping[str, SynthesisMethod],
) -> Iterator[str]:
    column = target.encoder.column
    key = f"synthesis.columns.{column.name}"
    if column.name in plan.keep and column_plan != ColumnPlan():
        yield f"{key}: the column is kept as it is, so these settings would do nothing."
    if column_plan.formula:
        yield from _find_expression_errors(
            f"{key}.formula", column_plan.formula, lambda e: derive_column(e, target, table)
        )
        if (
            column_plan.method not in (None, DERIVED)
            or column_plan.within
            or column_plan.predictors
        ):
            yield f"{key}: a column with a formula has no method, predictors or `within`."
    elif column_plan.method == DERIVED:
        yield f"{key}: add the `formula` to derive it by."
    elif column_plan.method == NESTED:
        if not column_plan.within:
            yield f"{key}: add `within`, the column that its codes nest in."
    elif (
        column_plan.method
        and column_plan.method in methods
        and not (method := methods[column_plan.method]).supports_target(target)
    ):
        yield (
            f"{key}.method: {column_plan.method} needs a column of {method.target_description}. "
            f"Try {PARAMETRIC}."
        )
    elif column_plan.method:
        yield from _find_unknown_method(f"{key}.method", column_plan.method, methods)
    if column_plan.within and column.kind is not ColumnType.CATEGORY:
        yield f"{key}.within: nested codes are categories. Set columns.{column.name}.type to that."
    if column_plan.smoothing and column.kind is ColumnType.CATEGORY:
        yield f"{key}.smoothing: it applies to numbers and dates. For a category, use `noise`."


def _find_expression_errors(
    key: str, text: str, evaluate: Callable[[Expression], object]
) -> Iterator[str]:
    try:
        evaluate(parse_expression(text))
    except StudyError as error:
        yield f"{key}: {error}"
    else:
        if not parse_expression(text).columns:
            yield f"{key}: `{text}` names no column."


_METHODS_BY_KEY = {
    key: [name for name, method in METHODS.items() if key in method.option_keys]
    for method in METHODS.values()
    for key in method.option_keys
}
_REQUIREMENTS = {
    **{key: f"the method {' or '.join(methods)}" for key, methods in _METHODS_BY_KEY.items()},
    "min_leaf": "the method boosted, cart, forest, pmm or table, or an estimator",
    "smoothing": "a modelled number or date with values that under a fifth of the rows hold",
    "noise": "a modelled column without `within`",
    "predictors": "a method that uses predictors",
    "protection": "the method boosted, calibration, or trees or matching without `min_leaf`",
    "strata": "a modelled column that is not itself in `strata`",
    "min_stratum": "`strata`, `replace` or `households.relationship`",
    "mcmc": "`posterior: true`",
    "combining_rule": "independent rows, not households, a panel or a self-weighting sample",
}


def check_settings(
    steps: Sequence[ResolvedColumnPlan],
    columns: Mapping[str, EncodedColumn],
    study: Study,
    plan: Plan,
) -> None:
    """Raises a `StudyError` that names each key of `plan` that none of `steps` would use.

    Only plans that `study` states are checked: a remedy of the loop may set a key on any plan.
    An entry of `loop.plans` is checked for the values in which it differs from `synthesis`.
    """
    if plan == study.synthesis:
        section, baseline = "synthesis", Plan()
    elif plan in study.resolve_plans():
        section, baseline = "loop.plans", study.synthesis
    else:
        return
    unmodelled = _find_unmodelled_columns(columns, study)
    steps_by_column = {step.column: step for step in steps if step.column not in unmodelled}
    errors = [
        f"{section}.{key}: it would have no effect, since it needs {_REQUIREMENTS[key]}. "
        "Remove it, or change the plan."
        for key in _find_unused_plan_keys(
            list(steps_by_column.values()), columns, study, plan, baseline
        )
    ]
    for name, step in steps_by_column.items():
        column_plan, inherited = (
            source_plan.columns.get(name, ColumnPlan()) for source_plan in (plan, baseline)
        )
        keys = _list_changed_keys(column_plan, inherited)
        keys += (
            ["predictors"]
            if column_plan.predictors and column_plan.predictors != inherited.predictors
            else []
        )
        hint = "set its `method`" if step.method == MAPPED else "change the column's method"
        errors += [
            f"{section}.columns.{name}.{key}: it would have no effect, since it needs "
            f"{_REQUIREMENTS[key]}, and {name} is drawn by `{step.method}`. Remove it, or {hint}."
            for key in keys
            if not _uses_key(step, key, columns[name])
        ]
    for name, reason in unmodelled.items():
        if plan.columns.get(name, ColumnPlan()) != ColumnPlan():
            errors.append(f"{section}.columns.{name}: no model draws it, as {reason}. Remove it.")
    errors += [f"{section}.{error}" for error in _check_column_lists(study, plan)]
    if errors:
        raise StudyError("\n".join(errors))


def _find_unmodelled_columns(columns: Mapping[str, EncodedColumn], study: Study) -> dict[str, str]:
    """The columns that structured synthesis fills without a model, each with the reason."""
    reasons = {
        name: "survey.self_weighting gives every row the same weight"
        for name, encoded in columns.items()
        if study.survey.self_weighting and encoded.encoder.column.role is Role.WEIGHT
    }
    if study.households and study.households.member:
        reasons[study.households.member] = "households.member is numbered from 1"
    return reasons


def _check_column_lists(study: Study, plan: Plan) -> Iterator[str]:
    for name in (name for name in plan.start if name in plan.keep):
        yield f"start: {name} is in `keep`, so it is not drawn. Remove it from one of the two."
    if study.panel and plan.columns.get(study.panel.time, ColumnPlan()).formula:
        yield f"columns.{study.panel.time}.formula: panel.time is drawn as gaps. Remove it."
    member = study.households.member if study.households else None
    names_by_key = {"strata": plan.strata, "start": plan.start}
    names_by_key |= {
        f"columns.{name}.predictors": c.predictors or () for name, c in plan.columns.items()
    }
    for key in (key for key, names in names_by_key.items() if member in names):
        yield f"{key}: {member} is households.member, which is numbered after the draw. Remove it."


def _find_unused_plan_keys(
    steps: Sequence[ResolvedColumnPlan],
    columns: Mapping[str, EncodedColumn],
    study: Study,
    plan: Plan,
    baseline: Plan,
) -> Iterator[str]:
    for key in _list_changed_keys(plan, baseline):
        if not any(_uses_key(step, key, columns[step.column]) for step in steps):
            yield key
    has_relationship = study.households is not None and study.households.relationship is not None
    is_used = {
        "protection": plan.is_calibrated
        or any(
            _has_option(s, "protection") or (_has_leaves(s) and not s.settings.min_leaf)
            for s in steps
        ),
        "strata": any(step.strata for step in steps),
        "min_stratum": bool(plan.strata or plan.replace or has_relationship),
        "mcmc": plan.posterior,
        "combining_rule": study.grouping is None and not study.survey.self_weighting,
    }
    for key in (key for key, used in is_used.items() if not used):
        if getattr(plan, key) not in (getattr(baseline, key), getattr(Plan(), key)):
            yield key


def _list_changed_keys(options: MethodOptions, baseline: MethodOptions) -> list[str]:
    """The keys whose value is neither unset, nor the default, nor that of `baseline`."""
    values, inherited = _flatten_options(options), _flatten_options(baseline)
    defaults = _flatten_options(MethodSettings())
    return [k for k, value in values.items() if value not in (None, inherited[k], defaults[k])]


def _flatten_options(options: MethodOptions | MethodSettings) -> dict[str, object]:
    keys = [key for key in MethodOptions.model_fields if key not in ("method", "priors")]
    priors = {f"priors.{key}": value for key, value in options.priors or Priors()}
    return {key: getattr(options, key) for key in keys} | priors


def _has_option(step: ResolvedColumnPlan, key: str) -> bool:
    return step.method in METHODS and key in METHODS[step.method].option_keys


def _has_leaves(step: ResolvedColumnPlan) -> bool:
    """Whether the method of `step` samples from donor pools with a minimum size."""
    is_estimator = step.method not in (*METHODS, DERIVED, NESTED, MAPPED)
    matches_amounts = _has_option(step, "nonzero") and METHODS[step.settings.nonzero].has_leaves
    has_leaves = step.method in METHODS and METHODS[step.method].has_leaves
    return has_leaves or is_estimator or matches_amounts


def _uses_key(step: ResolvedColumnPlan, key: str, target: EncodedColumn) -> bool:
    if step.method == DERIVED:
        return False
    match key:
        case "min_leaf":
            return _has_leaves(step) or _has_option(step, key)
        case "smoothing":
            settings = MethodSettings(smoothing=step.settings.smoothing)
            return bool(build_noise_mechanisms(target, np.arange(len(target.codes)), settings))
        case "noise":
            return step.method != NESTED and step.settings.noise > 0
        case "predictors":
            method = METHODS.get(step.method)
            return step.method != NESTED and (method is None or method.uses_predictors)
    return _has_option(step, key)

"""Plan adjustments. Each maps a plan and a failure to a new plan, or to None if inapplicable.

None changes what the study promises its users: `implicates`, `rows`, `keep`, `replace`,
`posterior`, `combining_rule`, or a column's `formula` or `within`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synthwright.core.column import Column, ColumnType
from synthwright.core.verdict import MetricCategory
from synthwright.schemas.plan import PROTECTION_LEVELS, ColumnPlan, Plan
from synthwright.schemas.thresholds import RemedyName
from synthwright.tuning.protection_search import (
    ProtectionTrial,
    propose_higher_level,
    propose_lower_level,
)
lazy from synthwright.synthesis.methods import METHODS
lazy from synthwright.synthesis.protection import compute_default_min_leaf

ATTRIBUTE_DISCLOSURE_METRICS = (
    "attribute_inference", "attribute_reconstruction", "disco", "dcap", "tcap",
)  # fmt: skip
_MAX_PERTURBATION, _INITIAL_SMOOTHING, _INITIAL_NOISE = 0.4, 0.02, 0.2


@dataclass(frozen=True)
class CheckFailure:
    """The input of an adjustment: metadata of a failed check, without any data values."""

    metric: str
    concern: MetricCategory
    columns: tuple[Column, ...]  # Failing columns, worst first; empty for a table-level metric.
    methods: Mapping[str, str]  # Of the modelled columns, in visit order.
    opposing_plans: tuple[Plan, ...] = ()  # Plans that failed in the other metric category.
    check_name: str = ""
    protection_trials: tuple[ProtectionTrial, ...] = ()
    has_combining_rule: bool = False  # Of the failed attempt.

    @property
    def is_risk(self) -> bool:
        return self.concern is MetricCategory.RISK

    @property
    def is_due_to_protection(self) -> bool:
        """Whether this utility check passed at a lower protection level of the same plan."""
        trials = sorted(self.protection_trials, key=lambda trial: trial.level)
        has_failed = [self.check_name in trial.failed_check_names for trial in trials]
        return not self.is_risk and has_failed[:1] == [False]

    @property
    def visit_order(self) -> tuple[str, ...]:
        return tuple(self.methods)

    @property
    def modelled_column_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.name in self.visit_order)


Remedy = Callable[[Plan, CheckFailure], Plan | None]


def _update_plan(plan: Plan, **settings: Any) -> Plan:
    return plan.model_copy(update=settings)


def _update_columns(plan: Plan, names: Sequence[str], **settings: Any) -> Plan | None:
    changed = {
        name: plan.columns.get(name, ColumnPlan()).model_copy(update=settings) for name in names
    }
    return _update_plan(plan, columns=plan.columns | changed) if changed else None


def _get_column_overrides(plan: Plan, failure: CheckFailure, setting: str) -> dict[str, Any]:
    """Return the per-column values of `setting` for the failing columns, or else for all."""
    names = [
        name
        for name in failure.modelled_column_names or failure.visit_order
        if name in plan.columns
    ]
    values = {name: getattr(plan.columns[name], setting) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def adjust_order(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Move the failing columns to the start of the visit order.

    Early columns are conditioned on few others, so their relations are preserved best.
    """
    is_order_constrained = (
        plan.start
        or plan.strata
        or plan.keep
        or any(c.predictors or c.formula or c.within for c in plan.columns.values())
    )
    leading_names = tuple(
        name for name in failure.visit_order if name in failure.modelled_column_names
    )
    if (
        failure.is_risk
        or is_order_constrained
        or leading_names == failure.visit_order[: len(leading_names)]
    ):
        return None
    return _update_plan(
        plan,
        order=(
            *leading_names,
            *(name for name in failure.visit_order if name not in leading_names),
        ),
    )


def adjust_predictors(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Remove the `predictors` restrictions of the failing columns after a utility failure."""
    return (
        None
        if failure.is_risk
        else _update_columns(
            plan, list(_get_column_overrides(plan, failure, "predictors")), predictors=None
        )
    )


def adjust_strata(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Stratify by a failing category: a model per level preserves all its interactions."""
    categories = [column.name for column in failure.columns if column.kind is ColumnType.CATEGORY]
    if failure.is_risk or plan.strata or plan.start or len(failure.columns) < 2 or not categories:
        return None
    unconfigured_names = [name for name in categories if name not in plan.columns]
    # An explicit order might visit the stratum column too late.
    order = plan.order if isinstance(plan.order, str) else "auto"
    return (
        _update_plan(plan, strata=(unconfigured_names[0],), order=order)
        if unconfigured_names
        else None
    )


def adjust_method(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Switch to the default method.

    It fits the data more closely than a parametric model, and discloses less than donor sampling.
    """
    default = Plan().method
    if any(
        options.count_noise or options.min_leaf_values for options in (plan, *plan.columns.values())
    ):
        return None  # The default method would ignore these protections.
    suitable_methods = (
        [default] if failure.is_risk else [n for n, m in METHODS.items() if m.is_nonparametric]
    )
    unsuitable_columns = [
        name
        for name, column_method in _get_column_overrides(plan, failure, "method").items()
        if column_method not in suitable_methods
    ]
    if unsuitable_columns:
        return _update_columns(plan, unsuitable_columns, method=default)
    return None if plan.method == default or plan.posterior else _update_plan(plan, method=default)


def adjust_calibration(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Disable calibration after a risk failure, or enable it after a utility failure."""
    if failure.is_risk:
        return _update_plan(plan, calibrate=False) if plan.is_calibrated else None
    is_inapplicable = plan.is_calibrated or plan.is_partial or plan.posterior
    return None if is_inapplicable else _update_plan(plan, calibrate=True)


def adjust_protection(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Raise `protection` as far as a risk failure needs, or lower it after a utility failure."""
    if not plan.is_calibrated and not any(
        _uses_protection(plan, name, method) for name, method in failure.methods.items()
    ):
        return None
    level = (
        propose_higher_level(plan.protection_level, failure.protection_trials)
        if failure.is_risk
        else propose_lower_level(
            plan.protection_level, failure.protection_trials, failure.check_name
        )
    )
    if level is None:
        return None
    names = {named_level: name for name, named_level in PROTECTION_LEVELS.items()}
    return _update_plan(plan, protection=names.get(level, level))


def _uses_protection(plan: Plan, column_name: str, method_name: str) -> bool:
    """Whether `protection` changes the model of `column_name`, directly or by its leaf size."""
    if method_name in METHODS and "protection" in METHODS[method_name].option_keys:
        return True
    has_leaves = _draws_from_leaves(method_name) or method_name in plan.estimators
    return has_leaves and not (plan.min_leaf or plan.columns.get(column_name, plan).min_leaf)


def _get_leaf_size(plan: Plan) -> int:
    return plan.min_leaf or compute_default_min_leaf(plan.protection)


def _draws_from_leaves(method_name: str) -> bool:
    """Whether the method copies values from leaves or cells of real rows."""
    method = METHODS.get(method_name)
    if method is None:
        return False
    return method.has_leaves or ("min_leaf" in method.option_keys and not method.is_nonparametric)


def adjust_leaf_size(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Change `min_leaf` by a large step, or bisect towards that of an opposing plan."""
    default_size, overrides = (
        compute_default_min_leaf(plan.protection),
        _get_column_overrides(plan, failure, "min_leaf"),
    )
    if extreme_columns := [
        name
        for name, size in overrides.items()
        if (size < default_size if failure.is_risk else size > default_size)
    ]:
        return _update_columns(plan, extreme_columns, min_leaf=default_size)
    size = _get_leaf_size(plan)
    # Leaf sizes that differ only through `protection` are bisected by that remedy.
    opposing_plans = [other for other in failure.opposing_plans if other.min_leaf != plan.min_leaf]
    opposing_sizes = [
        s
        for s in map(_get_leaf_size, opposing_plans)
        if (s > size if failure.is_risk else s < size)
    ]
    if opposing_sizes:
        return _update_plan(
            plan, min_leaf=round((size * min(opposing_sizes, key=lambda s: abs(s - size))) ** 0.5)
        )
    if not failure.is_risk:
        return _update_plan(plan, min_leaf=default_size) if size > default_size else None
    if not any(
        _draws_from_leaves(failure.methods[name])
        for name in failure.modelled_column_names or failure.visit_order
    ):
        return None
    increased_size = max(4 * size, 2 * default_size)
    if failure.metric in ATTRIBUTE_DISCLOSURE_METRICS:
        return _update_columns(
            plan,
            failure.modelled_column_names,
            min_leaf=max([increased_size, *(4 * s for s in overrides.values())]),
        )
    return _update_plan(plan, min_leaf=increased_size)


def adjust_smoothing(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Increase `smoothing` or `noise` after a risk failure, or reduce them otherwise."""
    if not failure.is_risk:
        perturbed_columns = [
            name
            for setting in ("smoothing", "noise")
            for name, level in _get_column_overrides(plan, failure, setting).items()
            if level
        ]
        if perturbed_columns:
            return _update_columns(plan, perturbed_columns, smoothing=None, noise=None)
        return _update_plan(
            plan,
            smoothing=_decrease_level(plan.smoothing),
            noise=_decrease_level(plan.noise or 0) or None,
        )
    if not failure.columns:
        return _update_plan(plan, smoothing=_increase_level(plan.smoothing, _INITIAL_SMOOTHING))
    if failure.metric in ("copied_values", "identifying_values"):
        level = max([plan.smoothing, *_get_column_overrides(plan, failure, "smoothing").values()])
        numeric_columns = [
            c.name
            for c in failure.columns
            if c.kind is not ColumnType.CATEGORY and c.name in failure.modelled_column_names
        ]
        return _update_columns(
            plan, numeric_columns, smoothing=_increase_level(level, _INITIAL_SMOOTHING)
        )
    level = max([plan.noise or 0, *_get_column_overrides(plan, failure, "noise").values()])
    return _update_columns(
        plan, failure.modelled_column_names, noise=_increase_level(level, _INITIAL_NOISE)
    )


def _increase_level(level: float, initial_level: float) -> float:
    return max(level, min(3 * level or initial_level, _MAX_PERTURBATION))


def _decrease_level(level: float) -> float:
    return round(min(level / 4, _INITIAL_SMOOTHING), 4) if level > _INITIAL_SMOOTHING else 0.0


def adjust_pooling(plan: Plan, failure: CheckFailure) -> Plan | None:
    """Raise `min_stratum` after a risk failure: a small stratum's models fit few units."""
    return (
        _update_plan(plan, min_stratum=5 * plan.min_stratum)
        if failure.is_risk and plan.strata
        else None
    )


REMEDIES: Mapping[RemedyName, Remedy] = {
    "order": adjust_order,
    "predictors": adjust_predictors,
    "strata": adjust_strata,
    "method": adjust_method,
    "calibration": adjust_calibration,
    "protection": adjust_protection,
    "leaf_size": adjust_leaf_size,
    "smoothing": adjust_smoothing,
    "pooling": adjust_pooling,
}

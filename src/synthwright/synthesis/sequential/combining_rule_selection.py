"""Selection of the combining rule that gives valid confidence intervals for a plan.

A plan that biases all its models slightly keeps its rule, since the bias is measured and the
variance inflated. One that distorts a column on purpose has no rule: no common factor corrects it.
"""

from collections.abc import Sequence

from synthwright.core.candidate import CombiningRule
from synthwright.core.errors import StudyError
from synthwright.schemas.plan import MethodOptions, Plan
from synthwright.synthesis.methods import DERIVED, MAPPED, METHODS, NESTED, PARAMETRIC
from synthwright.synthesis.methods.base import MethodSettings
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan

MAX_VALID_SMOOTHING = 0.02


def resolve_combining_rule(plan: Plan, steps: Sequence[ResolvedColumnPlan]) -> CombiningRule | None:
    """Return `plan.combining_rule`, or else the preferred valid rule, or None if none is valid.

    Raises a `StudyError` if `plan.combining_rule` is not valid for `steps`.
    """
    valid_rules = list_valid_combining_rules(plan, steps)
    if plan.combining_rule is None:
        return valid_rules[0] if valid_rules else None
    if plan.combining_rule not in valid_rules:
        hint = (
            f"Use {' or '.join(valid_rules)}, or leave it out." if valid_rules else "No rule does."
        )
        raise StudyError(
            f"synthesis.combining_rule: `{plan.combining_rule}` does not give valid intervals for "
            f"this plan. {hint} `proper` needs `posterior: true`; `full` needs that, no "
            f"calibration and at least {CombiningRule.FULL.min_implicates} implicates; "
            f"`partial` needs kept values and {CombiningRule.PARTIAL.min_implicates} or more."
        )
    return plan.combining_rule


def select_clustered_combining_rule(
    plan: Plan, steps: Sequence[ResolvedColumnPlan]
) -> CombiningRule | None:
    """Return the rule for households, panels, clusters and related tables, or None.

    Only `simple`, with cluster-robust variances, has shown its coverage for them in simulation.
    """
    is_valid = not plan.is_partial and list_valid_combining_rules(plan, steps) == [
        CombiningRule.SIMPLE
    ]
    return CombiningRule.SIMPLE if is_valid else None


def list_valid_combining_rules(
    plan: Plan, steps: Sequence[ResolvedColumnPlan]
) -> list[CombiningRule]:
    """Return the combining rules that are valid for `plan` and `steps`, in order of preference."""
    if any(_is_distorted(step, index == 0 and not plan.keep) for index, step in enumerate(steps)):
        return []
    if plan.is_partial and plan.implicates >= CombiningRule.PARTIAL.min_implicates:
        return [CombiningRule.PARTIAL]
    if not plan.posterior:
        return [CombiningRule.SIMPLE]
    has_too_few_implicates = plan.implicates < CombiningRule.FULL.min_implicates
    if has_too_few_implicates or plan.is_partial or plan.is_calibrated:
        return [CombiningRule.PROPER]
    return [CombiningRule.PROPER, CombiningRule.FULL]


def preserves_combining_rule(plan: Plan, revised_plan: Plan) -> bool:
    """Whether the combining rule of `plan` is certain to be valid for `revised_plan` too.

    The two plans must have the same implicates, kept values and `posterior`.
    """
    all_options = (revised_plan, *revised_plan.columns.values())
    if any(map(_is_perturbed, all_options)):
        return False
    if plan.combining_rule is CombiningRule.FULL and revised_plan.is_calibrated:
        return False
    if all(_has_combining_rule(each.method, False) for each in all_options if each.method):
        return True
    # The method is valid only while its column is the first, or a lookup.
    return _get_order_settings(plan) == _get_order_settings(revised_plan)


def _get_order_settings(plan: Plan) -> tuple[object, ...]:
    predictors = {n: c.predictors for n, c in plan.columns.items() if c.predictors is not None}
    return plan.order, plan.strata, predictors


def _is_distorted(step: ResolvedColumnPlan, is_first: bool) -> bool:
    """Whether `step` deliberately attenuates associations, which no combining rule corrects."""
    return _is_perturbed(step.settings) or not _has_combining_rule(step.method, is_first)


def _is_perturbed(options: MethodOptions | MethodSettings) -> bool:
    return bool(
        (options.smoothing or 0) > MAX_VALID_SMOOTHING or options.noise or options.count_noise
    )


def _has_combining_rule(method_name: str, is_first: bool) -> bool:
    if method_name not in METHODS:  # A custom estimator has unknown inferential properties.
        return method_name in (DERIVED, NESTED, MAPPED, PARAMETRIC)
    method = METHODS[method_name]
    return method.has_combining_rule and (is_first or method.uses_predictors)

"""Perturbation and raking of survey weights, subject to bounds, constraints and formulas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
lazy from scipy.optimize import minimize

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import Role
from synthwright.core.errors import StudyError
from synthwright.core.expression import Expression, parse_expression
from synthwright.core.grouping import GroupIndex, concat_columns, replace_numbers
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.io.formatting import format_column
from synthwright.schemas.plan import ColumnPlan, Plan
from synthwright.schemas.structure import Survey
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.formulas import (
    add_gold_formulas,
    derive_column,
    find_releasable,
)
from synthwright.synthesis.constraints.verification import (
    find_violations,
    list_constraints,
    restore_column_metadata,
)
from synthwright.synthesis.encoding.base import BLANK
from synthwright.synthesis.encoding.tables import decode_columns, encode_table
from synthwright.synthesis.methods import DERIVED


class WeightTotalError(StudyError):
    """The weights of the drawn rows cannot meet the survey's totals."""


class WeightConstraints:
    """The bounds, constraints and derived columns that depend on the weight column."""

    def __init__(self, training: Table, study: Study, plan: Plan, provenance: Provenance) -> None:
        (self.name,) = training.get_names_with_role(Role.WEIGHT)
        self._training, self._study = training, study
        self._has_formula = bool(plan.columns.get(self.name, ColumnPlan()).formula)
        derived = [name for name, method in provenance.methods.items() if method == DERIVED]
        self._targets = encode_table(training.select(derived)) if derived else {}
        column_plans = add_gold_formulas(plan, study, training, self._targets).columns
        self._formulas: dict[str, Expression] = {}  # Those that depend on the weight.
        for name in derived:  # In visit order, so a formula follows its inputs.
            formula = parse_expression(str(column_plans[name].formula))
            if {self.name, *self._formulas} & set(formula.columns):
                self._formulas[name] = formula
        affected = {self.name, *self._formulas}
        self._constraints = [
            text
            for text in list_constraints(study)
            if any(
                affected & {name, name.partition(".")[2]} for name in parse_expression(text).columns
            )
        ]
        self.spans_rows = any(text not in study.rules for text in self._constraints)
        if circular := sorted(study.survey.totals.keys() & affected):
            raise StudyError(
                f"survey.totals.{circular[0]}: the column depends on {self.name}, so raking would "
                "change its levels. Control another column."
            )

    def apply_weights(self, implicate: Table, weights: Floats) -> tuple[Table, dict[str, Mask]]:
        """`implicate` with `weights` and recomputed formulas, and the violating rows by key."""
        table, violations = replace_numbers(implicate, self.name, weights), {}
        for name, formula in self._formulas.items():
            view = restore_column_metadata(table, self._training)
            values = derive_column(formula, self._targets[name], view)
            invalid = ~find_releasable(values)
            violations[f"synthesis.columns.{name}.formula"] = invalid
            values.codes[invalid] = BLANK  # The hidden code cannot be decoded.
            table = replace(
                concat_columns([table, decode_columns([values])]), columns=implicate.columns
            )
        violations |= self._check_column(implicate, weights)
        violations |= find_violations(table, self._training, self._study, self._constraints)
        return table, {key: mask for key, mask in violations.items() if mask.any()}

    def _check_column(self, implicate: Table, weights: Floats) -> Iterator[tuple[str, Mask]]:
        column = self._training.get_column(self.name)
        if column.minimum is not None:
            yield f"columns.{self.name}.minimum", weights < column.minimum
        if column.maximum is not None:
            yield f"columns.{self.name}.maximum", weights > column.maximum
        if self._has_formula:
            sampled_weights = implicate.get_numbers(self.name)
            unchanged = np.isclose(weights, sampled_weights, rtol=1e-12, atol=0, equal_nan=True)
            yield f"synthesis.columns.{self.name}.formula", ~unchanged


JITTER_SD = 0.02  # Log-scale SD. A real weight that many units have would identify their stratum.
TOLERANCE = 1e-8
MAX_STEPS = 50
TRUNCATED_TOLERANCE = 1e-6  # Relative error of a control total when weights are at their bounds.
ROUNDING_TOLERANCE = 0.01  # Relative error of the total of equal, rounded weights.
UNSTATED_TOTAL_TOLERANCE = 0.05
MAX_LOG_FACTOR = 20.0
BISECTION_STEPS = 45


@dataclass(frozen=True, repr=False, eq=False)
class _WeightAdjustment:
    """Multiplies the drawn weights of one implicate by one factor per group of rows."""

    table: Table
    constraints: WeightConstraints
    groups: Ints  # Each row's group.
    rounding_offsets: Floats  # Each group's uniform offset for stochastic rounding.

    @cached_property
    def sampled_weights(self) -> Floats:
        return self.table.get_numbers(self.constraints.name)

    def compute_weights(self, factors: Floats) -> Floats:
        weights = self.sampled_weights * factors[self.groups]
        return _round_weights(
            self.table, self.constraints.name, weights, self.rounding_offsets[self.groups]
        )

    def find_invalid_groups(self, factors: Floats) -> dict[str, Mask]:
        """For each violated constraint, by study key, the groups that violate it."""
        _, violations = self.constraints.apply_weights(self.table, self.compute_weights(factors))
        return {key: self.sum_by_group(mask) > 0 for key, mask in violations.items()}

    def sum_by_group(self, values: Floats | Mask) -> Floats:
        return np.bincount(self.groups, np.nan_to_num(values), len(self.rounding_offsets))

    def find_bound(self, log_limit: float) -> tuple[Floats, list[str]]:
        """Each group's last valid factor from 1 toward exp(`log_limit`), and the limiting keys."""
        valid = np.zeros(len(self.rounding_offsets))
        invalid = np.full(len(self.rounding_offsets), log_limit)
        keys = list(self.find_invalid_groups(np.exp(invalid)))
        for _ in range(BISECTION_STEPS if keys else 0):
            middle = (valid + invalid) / 2
            is_invalid = np.any([*self.find_invalid_groups(np.exp(middle)).values()], axis=0)
            valid = np.where(is_invalid, valid, middle)
            invalid = np.where(is_invalid, middle, invalid)
        factors = np.exp(valid if keys else invalid)
        # The factor of the rounded weight, so that the totals count what is released.
        before, after = map(
            self.sum_by_group, (self.sampled_weights, self.compute_weights(factors))
        )
        rounded = np.divide(after, before, out=np.ones(len(before)), where=before > 0)
        return (np.minimum if log_limit > 0 else np.maximum)(factors, rounded), keys


def rake_weights(
    table: Table,
    constraints: WeightConstraints,
    survey: Survey,
    total: float,
    rng: np.random.Generator,
) -> tuple[Table, str | None]:
    """Return `table` with jittered, raked weights, and a warning if they only approximate `total`.

    All rows of a unit get the same factor, so a household's weight stays constant. Raises a
    `StudyError` if `constraints` conflict with `total` or `survey.totals`.
    """
    if survey.self_weighting:
        return _equalize_weights(table, constraints, survey, total)
    name = constraints.name
    units = np.arange(len(table)) if table.units is None else pd.factorize(table.units)[0]
    unit_count = int(units.max()) + 1
    jitter, rounding_offsets = rng.lognormal(0, JITTER_SD, unit_count), rng.random(unit_count)
    sampled_weights = table.get_numbers(name)
    if survey.population and not np.nansum(sampled_weights) > 0:
        raise StudyError(f"survey.population cannot be met: {name} has no positive value.")
    raked = sampled_weights * jitter[units]
    raked *= _compute_raking_factors(table, np.nan_to_num(raked), units, survey, total)[units]
    adjusted, violations = constraints.apply_weights(
        table, _round_weights(table, name, raked, rounding_offsets[units])
    )
    decimals = table.get_column(name).decimals
    underflows = decimals is not None and ((raked > 0) & (raked < 10.0**-decimals)).any()
    if not violations and not underflows:
        return adjusted, None
    is_row_weight = (
        table.units is not None
        and GroupIndex.from_table(table).compare_with_first(table, name).any()
    )
    if is_row_weight and not constraints.spans_rows:
        jitter = jitter[units]
        rounding_offsets = rounding_offsets[units]
        units = np.arange(len(table))
    return _rake_with_constraints(
        _WeightAdjustment(table, constraints, units, rounding_offsets), jitter, survey, total
    )


def _round_weights(
    table: Table, name: str, weights: Floats, rounding_offsets: Floats | float
) -> Floats:
    return round_weights(weights, table.get_column(name).decimals, rounding_offsets)


def round_weights(weights: Floats, decimals: int | None, offsets: Floats | float) -> Floats:
    """Round `weights` stochastically, by uniform `offsets`. A positive weight stays positive."""
    if decimals is None:
        return weights
    ticks = 10.0**decimals
    rounded = np.floor(weights * ticks + offsets)
    return np.asarray(np.where(weights > 0, np.maximum(rounded, 1), rounded) / ticks)


def _equalize_weights(
    table: Table, constraints: WeightConstraints, survey: Survey, total: float
) -> tuple[Table, str | None]:
    name = constraints.name
    weights = _round_weights(table, name, np.full(len(table), total / len(table)), 0.5)
    adjusted, violations = constraints.apply_weights(table, weights)
    if violations:
        raise _build_conflict_error(name, survey, list(violations))
    if abs(weights.sum() / total - 1) <= ROUNDING_TOLERANCE:
        return adjusted, None
    return adjusted, _report_missed_total(
        name, survey, weights, total, [f"columns.{name}.decimals"]
    )


def _rake_with_constraints(
    adjustment: _WeightAdjustment, jitter: Floats, survey: Survey, total: float
) -> tuple[Table, str | None]:
    """Truncated raking (Deville and Sarndal 1992), within bounds that bisection finds.

    The drawn weights meet every constraint, so the factor 1 is valid for every group.
    """
    table, constraints, name = adjustment.table, adjustment.constraints, adjustment.constraints.name
    lower, lower_keys = adjustment.find_bound(-MAX_LOG_FACTOR)
    upper, upper_keys = adjustment.find_bound(MAX_LOG_FACTOR)
    keys = [*lower_keys, *upper_keys]
    if table.get_column(name).decimals is not None:
        keys.append(f"columns.{name}.decimals")  # A positive weight is at least one last digit.
    fractions = _compute_control_fractions(
        table, np.nan_to_num(adjustment.sampled_weights), adjustment.groups, survey, total
    )
    for _ in range(MAX_STEPS):
        factors = _solve_truncated_raking(fractions, jitter, lower, upper)
        if factors is None:
            break
        if not (invalid := adjustment.find_invalid_groups(factors)):
            return constraints.apply_weights(table, adjustment.compute_weights(factors))[0], None
        # A constraint such as `weight != 100` excludes values between the bounds. Fix the factors
        # of those groups at 1.
        keys += invalid
        is_fixed = np.any([*invalid.values()], axis=0)
        lower, upper = np.where(is_fixed, 1, lower), np.where(is_fixed, 1, upper)
    if constraints.apply_weights(table, adjustment.sampled_weights)[1]:
        raise _build_conflict_error(name, survey, keys)
    return table, _report_missed_total(name, survey, adjustment.sampled_weights, total, keys)


def _solve_truncated_raking(
    fractions: Floats, jitter: Floats, lower: Floats, upper: Floats
) -> Floats | None:
    """Return factors clip(`jitter` * exp(x'b), `lower`, `upper`) that meet the controls, or None.

    `fractions` has each group's fraction of each control total. The coefficients b minimize the
    convex dual.
    """
    sizes = fractions[:, 0]
    design = fractions / np.where(sizes > 0, sizes, 1)[:, None]
    log_jitter, log_lower, log_upper = np.log([jitter, lower, upper])

    def compute_log_factors(coefficients: Floats) -> tuple[Floats, Floats]:
        unclipped = log_jitter + np.einsum("gc,c->g", design, coefficients)
        return unclipped, unclipped.clip(log_lower, log_upper)

    def compute_dual(coefficients: Floats) -> tuple[float, Floats]:
        unclipped, clipped = compute_log_factors(coefficients)
        factors = np.exp(clipped)
        value = np.sum(sizes * factors * (1 + unclipped - clipped)) - coefficients.sum()
        return value, np.einsum("g,gc->c", factors, fractions) - 1

    start, options = np.zeros(fractions.shape[1]), {"gtol": TOLERANCE, "ftol": 0, "maxfun": 2000}
    result = minimize(compute_dual, start, jac=True, method="L-BFGS-B", options=options)
    if not np.abs(compute_dual(result.x)[1]).max() < TRUNCATED_TOLERANCE:
        return None
    # A factor at a bound must not pass it by a rounding error of exp and log.
    return np.asarray(np.exp(compute_log_factors(result.x)[1]).clip(lower, upper))


def _report_missed_total(
    name: str, survey: Survey, weights: Floats, total: float, keys: Sequence[str]
) -> str:
    """Return a warning if `weights` are near a default `total`; otherwise raise a `StudyError`."""
    is_near = abs(np.nansum(weights) / total - 1) <= UNSTATED_TOTAL_TOLERANCE
    if survey.population or survey.totals or not is_near:
        raise _build_conflict_error(name, survey, keys)
    return (
        f"{name} adds up to within {UNSTATED_TOTAL_TOLERANCE:.0%} of the data's total, not exactly "
        f"to it, because of {', '.join(dict.fromkeys(keys))}."
    )


def _build_conflict_error(name: str, survey: Survey, keys: Sequence[str]) -> StudyError:
    targets = [
        "survey.population" + ("" if survey.population else " (by default the data's total)")
    ]
    targets += [f"survey.{key}" for key in ("totals", "self_weighting") if getattr(survey, key)]
    return WeightTotalError(
        f"{name} cannot meet {' and '.join(targets)} together with "
        f"{', '.join(dict.fromkeys(keys))}. Relax one of these keys, or change synthesis.rows: "
        "more rows have smaller weights."
    )


def sample_systematic_pps(weights: Floats, sample_size: int, rng: np.random.Generator) -> Ints:
    """Return `sample_size` indices in random order, by systematic PPS sampling on `weights`."""
    order = rng.permutation(len(weights))
    cumulative_weights = np.cumsum(weights[order])
    selection_points = (
        (np.arange(sample_size) + rng.random()) * cumulative_weights[-1] / sample_size
    )
    return rng.permutation(
        order[np.searchsorted(cumulative_weights[:-1], selection_points, side="right")]
    )


def _compute_raking_factors(
    table: Table, weights: Floats, units: Ints, survey: Survey, total: float
) -> Floats:
    """Solve for the factors exp(x'b) by Newton's method; x is a unit's fraction in each control."""
    fractions = _compute_control_fractions(table, weights, units, survey, total)
    if not fractions[:, 0].any():
        return np.ones(len(fractions))
    design = fractions / np.where(fractions[:, :1] > 0, fractions[:, :1], 1)
    factors = np.full(len(fractions), 1 / fractions[:, 0].sum())
    for _ in range(MAX_STEPS):
        residuals = 1 - np.einsum("u,uc->c", factors, fractions)
        if np.abs(residuals).max() < TOLERANCE:
            return factors
        jacobian = np.einsum("u,uc,ud->cd", factors, fractions, design)
        step = np.einsum("uc,c->u", design, np.linalg.lstsq(jacobian, residuals)[0])
        factors = factors * np.exp(step / max(1, np.abs(step).max()))
    raise WeightTotalError(
        "survey.totals cannot all be met. Check that a column's totals add up to no more than the "
        "population, and to exactly that if they cover every level. Set survey.population to it."
    )


def _compute_control_fractions(
    table: Table, weights: Floats, groups: Ints, survey: Survey, total: float
) -> Floats:
    """Return each group's fraction of `total` and of each of `survey.totals`, one row per group."""
    controls = [(weights, total), *_iterate_controls(table, weights, survey)]
    return np.column_stack(
        [
            np.bincount(groups, control_weights) / control_total
            for control_weights, control_total in controls
        ]
    )


def _iterate_controls(
    table: Table, weights: Floats, survey: Survey
) -> Iterator[tuple[Floats, float]]:
    for name, totals in survey.totals.items():
        labels = pd.Series(format_column(table, name), dtype="str")
        for level, total in totals.items():
            control_weights = weights * (labels == level).to_numpy()
            if not control_weights.any():
                raise WeightTotalError(
                    f"survey.totals.{name}: no synthetic row has one of these levels. Check "
                    "their spelling, and merge a rare level with another."
                )
            yield control_weights, total


def check_weights_are_drawn(training: Table, plan: Plan) -> None:
    """Refuse a `plan` that keeps the weight column of `training`."""
    if names := set(training.get_names_with_role(Role.WEIGHT)) & set(plan.keep):
        raise StudyError(f"synthesis.keep: real weights identify people. Leave out {names.pop()}.")


def adjust_weights(
    candidate: Candidate, training: Table, study: Study, plan: Plan, total: float, seed: Seed
) -> Candidate:
    """`candidate` with each implicate's weights perturbed, and raked to `total` and the margins."""
    provenance = candidate.provenance
    constraints = WeightConstraints(training, study, plan, provenance)
    results = [
        rake_weights(implicate, constraints, study.survey, total, seed.create_rng("weights", index))
        for index, implicate in enumerate(candidate.implicates)
    ]
    warnings = (*provenance.notices, *dict.fromkeys(warning for _, warning in results if warning))
    return replace(
        candidate,
        implicates=tuple(implicate for implicate, _ in results),
        provenance=replace(provenance, notices=warnings),
    )

"""The search for the lowest protection level that meets the risk limits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from synthwright.core.verdict import MetricCategory
from synthwright.evaluation.thresholds import compute_risk_excess
from synthwright.schemas.plan import PROTECTION_LEVELS, Plan
from synthwright.schemas.record import Attempt

# The logarithm of an attack's advantage falls by about this much from level 0 to level 1.
_DEFAULT_DECAY_RATE = 1.0
_MIN_DECAY_RATE = 0.5  # Two close levels give a noisy rate, which must not cause a huge step.
_MIN_STEP, _MIN_BRACKET_WIDTH = 0.05, 0.03
# Above this, utility falls faster than risk, so a long step stops here first.
_MAX_FIRST_LEVEL = 0.8


@dataclass(frozen=True)
class ProtectionTrial:
    """What one attempt shows about its protection level."""

    level: float
    risk_excess: float | None  # The worst failed risk over its target; None if none failed.
    failed_check_names: frozenset[str] = frozenset()


def list_protection_trials(plan: Plan, attempts: Sequence[Attempt]) -> tuple[ProtectionTrial, ...]:
    """Return a trial for each of `attempts` whose plan equals `plan` apart from `protection`."""
    return tuple(
        _build_trial(attempt)
        for attempt in attempts
        if attempt.revision.plan.model_copy(update={"protection": plan.protection}) == plan
    )


def _build_trial(attempt: Attempt) -> ProtectionTrial:
    failures = attempt.verdict.failures
    excesses = [
        compute_risk_excess(check)
        for check in failures
        if check.measurement.concern is MetricCategory.RISK
    ]
    return ProtectionTrial(
        attempt.revision.plan.protection_level,
        max(excesses, default=None),
        frozenset(check.name for check in failures),
    )


def propose_higher_level(level: float, trials: Sequence[ProtectionTrial]) -> float | None:
    """Return the level to try after a risk failure at `level`, or None if none is left.

    If a higher level among `trials` met the risk limits, the interval is bisected. Otherwise the
    step is extrapolated from the excess, on the assumption that risk decays exponentially.
    """
    safe_levels = [t.level for t in trials if t.risk_excess is None and t.level > level]
    upper_level = min(safe_levels, default=math.inf)
    excess_by_level = {t.level: t.risk_excess for t in trials if t.risk_excess is not None}
    levels = sorted(each for each in {level, *excess_by_level} if each < upper_level)
    if safe_levels:
        return _bisect_levels(levels[-1], upper_level)
    if levels[-1] >= 1:
        return None
    log_excesses = [math.log(excess_by_level.get(each, 1)) for each in levels]
    decay_rate = _DEFAULT_DECAY_RATE
    if len(levels) > 1:
        secant_rate = (log_excesses[-2] - log_excesses[-1]) / (levels[-1] - levels[-2])
        decay_rate = min(max(secant_rate, _MIN_DECAY_RATE), decay_rate)
    max_level = _MAX_FIRST_LEVEL if levels[-1] < PROTECTION_LEVELS["strong"] else 1.0
    return min(round(levels[-1] + max(log_excesses[-1] / decay_rate, _MIN_STEP), 2), max_level)


def propose_lower_level(
    level: float, trials: Sequence[ProtectionTrial], check_name: str
) -> float | None:
    """Return the level to try after the utility check `check_name` failed at `level`, or None.

    If a lower level among `trials` failed on risk, the interval is bisected, unless `check_name`
    failed there too. Otherwise the result is the next lower named level.
    """
    lower_trials = [t for t in trials if t.risk_excess is not None and t.level < level]
    if not lower_trials:
        return max((each for each in PROTECTION_LEVELS.values() if each < level), default=None)
    nearest = max(lower_trials, key=lambda trial: trial.level)
    if check_name in nearest.failed_check_names:
        return None
    return _bisect_levels(nearest.level, min(t.level for t in trials if t.level > nearest.level))


def _bisect_levels(lower_level: float, upper_level: float) -> float | None:
    if upper_level - lower_level < _MIN_BRACKET_WIDTH:
        return None
    return round((lower_level + upper_level) / 2, 2)

"""The loop raises protection only as far as needed, and keeps what the study promises."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.datasets import generate_people
from support.evaluation import build_study, build_table
from synthwright.core.candidate import CombiningRule, Provenance
from synthwright.core.verdict import EvaluationResult, Measurement
from synthwright.evaluation.thresholds import apply_threshold
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.plan import Plan
from synthwright.schemas.record import Attempt, Revision
from synthwright.schemas.thresholds import ResolvedThreshold
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.sequential.planning import resolve_plan
from synthwright.tuning.failure_report import format_failure_report
from synthwright.tuning.plan_search import propose_revision

TABLE = build_table(generate_people(400)[["sex", "age", "region", "height"]])
ENCODED_COLUMNS = encode_table(TABLE)
LIMIT, MARGIN = 0.2, 0.02
PROMISED_KEYS = {"implicates", "rows", "keep", "replace", "posterior", "combining_rule"}


def build_attempt(number, plan, values, columns=(), provenance=None, limit=LIMIT):
    checks = []
    for name, value in values.items():
        bounds = value - MARGIN, value + MARGIN
        measurement = Measurement(name, METRICS[name].concern, value, *bounds, columns=columns)
        threshold = ResolvedThreshold(name=name, metric=name, limit=limit)
        checks.append(apply_threshold(threshold, [measurement], 1000))
    methods = dict.fromkeys(TABLE.names, plan.method)
    return Attempt.model_construct(
        number=number, revision=Revision(plan=plan), verdict=EvaluationResult(tuple(checks)),
        provenance=provenance or Provenance(methods, CombiningRule.SIMPLE, 1),
    )  # fmt: skip


def simulate_loop(compute_risk, compute_error=lambda level: 0, **sections):
    """Run the loop on attempts whose risk and utility error are functions of the level."""
    study, attempts = build_study(**sections), []
    revision = Revision(plan=study.synthesis)
    while revision and len(attempts) < study.loop.attempts:
        level = revision.plan.protection_level
        values = {"membership_distance": compute_risk(level), "two_way": compute_error(level)}
        attempts.append(build_attempt(len(attempts) + 1, revision.plan, values, ("age", "height")))
        if attempts[-1].verdict.passed:
            break
        revision = propose_revision(study, attempts, TABLE.columns)
    return attempts


def build_risk_curve(default_risk, decay_rate):
    return lambda level: default_risk * math.exp(-decay_rate * (level - 0.25))


@pytest.mark.parametrize("default_risk", [0.19, 0.24, 0.3])
def test_propose_revision_risk_excess_passes_in_one_short_step(default_risk):
    _, second = simulate_loop(build_risk_curve(default_risk, 1.0))
    assert second.verdict.passed and second.verdict.checks[0].measurement.value > 0.7 * LIMIT


def test_propose_revision_zero_limit_takes_moderate_step():
    attempt = build_attempt(1, Plan(), {"copied_records": 3}, limit=0)
    assert 0.25 < propose_revision(build_study(), [attempt], TABLE.columns).plan.protection < 0.7


def test_propose_revision_slow_decay_uses_measured_rate():
    *_, last = attempts = simulate_loop(build_risk_curve(0.24, 0.55))
    assert len(attempts) == 3 and last.verdict.passed


def test_propose_revision_utility_fails_at_higher_level_bisects_protection_only():
    attempts = simulate_loop(build_risk_curve(0.3, 4), lambda level: 0.4 * level)
    first, second, *_, last = (attempt.revision.plan for attempt in attempts)
    assert attempts[-1].verdict.passed
    assert first.protection_level < last.protection_level < second.protection_level
    assert last == Plan(protection=last.protection)


def test_propose_revision_only_implicates_permitted_returns_none_and_suggests_protection():
    sections = {"synthesis": {"implicates": 5}, "loop": {"remedies": ["implicates"]}}
    attempts = simulate_loop(lambda level: 0.5, **sections)
    assert len(attempts) == 1
    assert "remedies (leaf_size, protection" in format_failure_report(
        build_study(**sections), attempts
    )


@pytest.mark.parametrize(
    "plan",
    [
        Plan(implicates=5, rows=900, combining_rule="simple"),
        Plan(method="cart", implicates=20, posterior=True, combining_rule="full"),
        Plan(method="parametric", keep=("sex",), implicates=3, combining_rule="partial"),
        Plan(order="file", columns={"sex": {"method": "marginal"}}, smoothing=0.02),
    ],
)
@settings(max_examples=8, deadline=None)
@given(
    metrics=st.lists(
        st.sampled_from(["two_way", "near_copies", "attribute_inference", "copied_values"]),
        min_size=8,
        max_size=8,
    ),
    columns=st.permutations(TABLE.names),
)
def test_propose_revision_any_failures_keep_promises_and_combining_rule(plan, metrics, columns):
    study, attempts, revision = build_study(), [], Revision(plan=plan)
    for number, metric in enumerate(metrics, 1):
        resolved = resolve_plan(TABLE, ENCODED_COLUMNS, study, revision.plan)
        methods = {step.column: step.method for step in resolved.steps}
        provenance = Provenance(methods, resolved.combining_rule, len(TABLE))
        values = {metric: 1 - number / 20}
        attempts.append(build_attempt(number, revision.plan, values, (*columns[:2],), provenance))
        assert provenance.rule == (plan.combining_rule or CombiningRule.SIMPLE)
        assert revision.plan.model_dump(include=PROMISED_KEYS) == plan.model_dump(
            include=PROMISED_KEYS
        )
        revision = propose_revision(study, attempts, TABLE.columns) or revision

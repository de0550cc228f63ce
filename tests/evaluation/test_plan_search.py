from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.evaluation import build_gold, build_study, generate_three_samples
from synthwright.core.candidate import CombiningRule, Provenance
from synthwright.core.seed import Seed
from synthwright.core.verdict import EvaluationResult, Measurement, MetricCategory
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.thresholds import apply_threshold
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.plan import Plan
from synthwright.schemas.record import Attempt, Revision
from synthwright.schemas.thresholds import RemedyName, ResolvedThreshold
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.sequential.planning import describe_plan
from synthwright.tuning.failure_report import format_failure_report
from synthwright.tuning.plan_adjustments import REMEDIES, CheckFailure
from synthwright.tuning.plan_search import (
    build_initial_revisions,
    propose_revision,
    select_best_attempt,
)

GOLD = build_gold(*generate_three_samples(3000)[:2])
COLUMNS = GOLD.training.columns
FAILING_METRICS = ("two_way", "near_copies", "attribute_inference", "copied_values")
PLANS = [
    Plan(),
    Plan(method="cart", implicates=5, strata=("sex",), smoothing=0.1),
    Plan(method="parametric", columns={"income": {"predictors": ("age",), "min_leaf": 500}}),
    Plan(keep=("sex",), protection="strong", calibrate=False),
]


def build_attempt(number, plan, verdict, provenance=None):
    methods = dict.fromkeys(GOLD.training.names, plan.method)
    return Attempt.model_construct(
        number=number, revision=Revision(plan=plan), verdict=verdict,
        provenance=provenance or Provenance(methods, CombiningRule.SIMPLE, 1),
    )  # fmt: skip


def build_verdict(columns=(), **values):
    """Build a result in which each metric in `values` is checked against a limit of 0.1."""
    measurements = [
        Measurement(name, METRICS[name].concern, value, columns=columns)
        for name, value in values.items()
    ]
    limits = [ResolvedThreshold(name=name, metric=name, limit=0.1) for name in values]
    return EvaluationResult(
        tuple(
            apply_threshold(limit, [m], 1000) for limit, m in zip(limits, measurements, strict=True)
        )
    )


def test_remedies_keys_match_remedy_names_except_implicates():
    assert set(REMEDIES) == set(get_args(RemedyName)) - {"implicates"}


@pytest.mark.parametrize("name", REMEDIES)
def test_remedy_returns_valid_plan_with_same_kept_columns(name):
    change_count = 0
    for plan in PLANS:
        methods = {column.name: plan.method for column in COLUMNS if column.name not in plan.keep}
        for metric in FAILING_METRICS:
            for failing_columns in ((), (COLUMNS[5], COLUMNS[3])):
                adjusted = REMEDIES[name](
                    plan, CheckFailure(metric, METRICS[metric].concern, failing_columns, methods)
                )
                if adjusted not in (None, plan):
                    change_count += 1
                    assert Plan.model_validate_json(adjusted.model_dump_json()) == adjusted
                    assert (adjusted.keep, adjusted.replace, adjusted.rows) == (
                        plan.keep,
                        plan.replace,
                        plan.rows,
                    )
                    assert describe_plan(GOLD.training, build_study(), adjusted)
    assert change_count


@pytest.mark.parametrize(
    ("plan", "concern", "change"),
    [
        ({"method": "cart", "min_leaf": 1}, MetricCategory.RISK, "min_leaf: 1 -> 20"),
        ({"method": "marginal"}, MetricCategory.UTILITY, "method: marginal -> boosted"),
        (
            {"method": "cart", "min_leaf": 30, "columns": {"works": {"predictors": []}}},
            MetricCategory.UTILITY,
            "columns.works.predictors: none -> unset",
        ),
    ],
)
def test_propose_revision_real_failure_is_resolved(plan, concern, change):
    study, attempts = build_study(synthesis=plan), []
    revision = build_initial_revisions(study)[0]
    changes = []
    while revision and not select_best_attempt(attempts) and len(attempts) < study.loop.attempts:
        candidate = synthesize_candidate(
            GOLD.training,
            SynthesisOptions(study, revision.plan.model_copy(update={"rows": 3000})),
            Seed(len(attempts)),
        )
        verdict = run_evaluation(GOLD, candidate, study, Seed(0))
        attempts.append(
            build_attempt(len(attempts) + 1, revision.plan, verdict, candidate.provenance)
        )
        changes += revision.changes
        revision = propose_revision(study, attempts, COLUMNS)
    assert concern in {c.measurement.concern for c in attempts[0].verdict.failures}
    assert change in changes and select_best_attempt(attempts)


@settings(max_examples=12)
@given(
    st.sampled_from([*PLANS, Plan(order="file", columns={"height": {"formula": "age * 2"}})]),
    st.lists(
        st.tuples(st.sampled_from(FAILING_METRICS), st.permutations(GOLD.training.names)),
        max_size=6,
        min_size=6,
    ),
)
def test_propose_revision_any_failure_sequence_gives_valid_plans(plan, failures):
    attempts, study = [], build_study()
    for metric, names in failures:
        steps = describe_plan(GOLD.training, study, plan)
        provenance = Provenance({step.column: step.method for step in steps}, None, 1)
        verdict = build_verdict(columns=tuple(names[:2]), **{metric: 1 - len(attempts) / 10})
        attempts.append(build_attempt(len(attempts) + 1, plan, verdict, provenance))
        plan = (propose_revision(study, attempts, COLUMNS) or attempts[-1].revision).plan
    assert len({attempt.revision.plan.model_dump_json() for attempt in attempts}) > 1


def test_propose_revision_uses_only_permitted_remedies_and_new_plans():
    study = build_study(loop={"remedies": ["protection", "implicates"]})
    attempts = [build_attempt(1, Plan(implicates=3), build_verdict(near_copies=0.5))]
    while revision := propose_revision(study, attempts, COLUMNS):
        assert (
            revision.plan not in [a.revision.plan for a in attempts]
            and "near_copies" in revision.reasons[0]
        )
        assert {change.split(":")[0] for change in revision.changes} == {"protection"}
        attempts.append(
            build_attempt(len(attempts) + 1, revision.plan, build_verdict(near_copies=0.5))
        )
    assert attempts[-1].revision.plan == Plan(implicates=3, protection=1)


def test_propose_revision_undefined_metric_returns_none():
    attempts = [build_attempt(1, Plan(), build_verdict(near_copies=None, two_way=0.5))]
    assert propose_revision(build_study(), attempts, COLUMNS) is None
    assert "gold.holdout" in format_failure_report(build_study(), attempts)


def test_propose_revision_conflicting_thresholds_are_bisected_and_reported():
    attempts = [
        build_attempt(
            1, Plan(method="cart", min_leaf=10), build_verdict(near_copies=0.3, two_way=0.0)
        ),
        build_attempt(
            2, Plan(method="cart", min_leaf=160), build_verdict(near_copies=0.0, two_way=0.3)
        ),
    ]
    study = build_study(loop={"remedies": ["leaf_size"]})
    assert propose_revision(study, attempts, COLUMNS).plan.min_leaf == 40
    assert "every plan that met two_way missed near_copies" in format_failure_report(
        study, attempts
    )
    assert "conflict" not in format_failure_report(study, attempts[:1])


def test_select_best_attempt_returns_passing_plan_with_best_utility():
    study = build_study(loop={"plans": [{"method": "cart"}, {"protection": "light"}]})
    verdicts = [
        build_verdict(two_way=u, near_copies=r) for u, r in ((0.08, 0), (0.04, 0.05), (0, 0.2))
    ]
    attempts = [
        build_attempt(i + 1, r.plan, verdicts[i])
        for i, r in enumerate(build_initial_revisions(study))
    ]
    assert select_best_attempt(attempts).revision.plan.method == "cart"

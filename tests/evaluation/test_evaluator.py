from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from threadpoolctl import threadpool_limits

from support.datasets import generate_people
from support.evaluation import (
    build_candidate,
    build_gold,
    build_study,
    build_table,
    evaluate_frames,
    generate_three_samples,
    get_check,
    list_failures,
)
from support.threads import get_blas_thread_counts
from synthwright import evaluate
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.verdict import EvaluationResult, MetricCategory, Outcome
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.workspace.risk_coverage import compute_risk_limits

TRAINING, HOLDOUT, INDEPENDENT = generate_three_samples()
RNG = np.random.default_rng(0)


def evaluate_with_holdout(*frames, **options):
    return evaluate_frames(TRAINING, *frames, holdout=HOLDOUT, **options)


def pad_with_independent_rows(real):
    return pd.concat([real, INDEPENDENT[len(real) :]]).sample(frac=1, random_state=0)


def test_run_evaluation_with_independent_sample_passes():
    assert evaluate_with_holdout(INDEPENDENT).passed


def add_jitter(frame):
    return frame.assign(height=frame["height"] + 0.1, income=frame["income"] * 1.002)


def build_frame_with_copied_columns():
    names = ["sex", "age", "region", "education"]
    rows = INDEPENDENT.sort_values(names).reset_index(drop=True)
    rows[names] = TRAINING.sort_values(names).reset_index(drop=True)[names]
    return rows.sample(frac=1, random_state=0)


DEFECTIVE_FRAMES = {
    "copied_rows": TRAINING,
    "copied_isolated_rows": pad_with_independent_rows(TRAINING[:25]),
    "copied_outliers": pad_with_independent_rows(TRAINING.nlargest(60, "income")),
    "near_copies": pad_with_independent_rows(add_jitter(TRAINING[:250])),
    "membership_tpr": pad_with_independent_rows(TRAINING[:250]),
    "membership_distance": add_jitter(TRAINING),
    "attribute_inference": add_jitter(TRAINING),
    "copied_values": INDEPENDENT.assign(income=RNG.permutation(TRAINING["income"].to_numpy())),
    "copied_columns": build_frame_with_copied_columns(),
    "two_way": INDEPENDENT.apply(lambda column: RNG.permutation(column.to_numpy())),
}


@pytest.mark.parametrize("check", DEFECTIVE_FRAMES)
def test_run_evaluation_with_defective_dataset_fails_matching_check(check):
    assert check in list_failures(evaluate_with_holdout(DEFECTIVE_FRAMES[check]))


def test_run_evaluation_with_few_copies_in_large_dataset_fails_proven_copying():
    cells = np.random.default_rng(0).integers(0, 100, (3, 15_000, 6))
    training, holdout, independent = (pd.DataFrame(part).add_prefix("c") for part in cells)
    synthetic = pd.concat([training[:30], independent[30:]])
    assert list_failures(evaluate_frames(training, synthetic, holdout=holdout)) == {
        "proven_copying",
        "copied_records",
    }


@pytest.mark.parametrize("holdout", [HOLDOUT, None])
def test_evaluate_with_coarse_full_copy_fails(holdout):
    names = ["sex", "region"]
    holdout = None if holdout is None else holdout[names]
    result = evaluate(TRAINING[names], TRAINING[names], holdout=holdout, everything=False)
    assert get_check(result.verdict, "copied_rows").measurement.value == 1 and not result.passed


def test_run_evaluation_with_real_values_avoided_fails_copied_values():
    training, holdout, independent = (
        f.assign(code=RNG.integers(0, 2500, len(f))) for f in generate_three_samples()
    )
    unused = np.setdiff1d(np.arange(2500), training["code"])
    result = evaluate_frames(
        training, independent.assign(code=RNG.choice(unused, len(independent))), holdout=holdout
    )
    check = get_check(result, "copied_values")
    assert check.measurement.value < 0 and check.outcome is Outcome.FAIL


def test_run_evaluation_with_one_copied_column_among_many_names_it():
    training, holdout, independent = (
        f.join(pd.DataFrame(RNG.random((len(f), 9))).add_prefix("x"))
        for f in generate_three_samples()
    )
    result = evaluate_frames(
        training, independent.assign(x4=training["x4"].to_numpy()[::-1]), holdout=holdout
    )
    assert "copied_values" in list_failures(result)
    assert get_check(result, "copied_values").measurement.columns == ("x4",)


def test_run_evaluation_with_new_weights_detects_copy():
    training, holdout, copy = (
        f.assign(w=RNG.uniform(1, 9, len(f))) for f in (TRAINING, HOLDOUT, TRAINING)
    )
    result = evaluate_frames(
        training, copy, holdout=holdout, study=build_study(columns={"w": {"role": "weight"}})
    )
    assert get_check(result, "copied_rows").measurement.value > 0.99


def test_run_evaluation_with_one_leaky_implicate_or_release_fails():
    leaky = pad_with_independent_rows(TRAINING[:250])
    assert "copied_rows" in list_failures(
        evaluate_with_holdout(INDEPENDENT, generate_people(2500, 7), leaky)
    )
    joint_result = evaluate_with_holdout(
        INDEPENDENT, earlier=[build_table(leaky.drop(columns="region"))]
    )
    assert "earlier releases" in get_check(joint_result, "copied_rows").explanation
    assert "copied_rows" in list_failures(joint_result)


def test_run_evaluation_without_holdout_is_inconclusive():
    result = evaluate_frames(TRAINING, INDEPENDENT)
    assert {check.outcome for check in result.failures} == {Outcome.INCONCLUSIVE}
    assert "holdout" in get_check(result, "membership_distance").explanation


def test_run_evaluation_with_small_holdout_reports_required_rows():
    check = get_check(evaluate_frames(TRAINING, INDEPENDENT, holdout=HOLDOUT[:40]), "copied_rows")
    assert check.outcome is Outcome.INCONCLUSIVE and "That would take about" in check.explanation


@pytest.mark.parametrize("row_count", [1, 5, 40])
def test_run_evaluation_with_tiny_table_does_not_pass(row_count):
    assert not evaluate_frames(
        TRAINING[:row_count], INDEPENDENT[:row_count], holdout=HOLDOUT[:row_count], everything=True
    ).passed


def test_run_evaluation_with_constant_and_missing_columns_passes():
    training, holdout, independent = (
        f.assign(same=1, word="x", blank=np.nan) for f in generate_three_samples()
    )
    assert evaluate_frames(training, independent, holdout=holdout, everything=True).passed


def test_run_evaluation_with_sealed_rows_uses_them_only_when_sealed():
    candidate = build_candidate(INDEPENDENT)

    def evaluate_with_sealed_rows(sealed_rows, **options):
        return run_evaluation(
            build_gold(TRAINING, HOLDOUT[:1200], sealed_rows),
            candidate,
            Study(),
            Seed(1),
            **options,
        )

    assert evaluate_with_sealed_rows(HOLDOUT[1200:]) == evaluate_with_sealed_rows(
        INDEPENDENT[:1300]
    )
    final = evaluate_with_sealed_rows(HOLDOUT[1200:], sealed=True)
    assert final.passed and {c.measurement.concern for c in final.checks} == {MetricCategory.RISK}
    assert not evaluate_with_sealed_rows(INDEPENDENT[:1300], sealed=True).passed


def test_run_evaluation_with_identifying_kept_columns_fails():
    def evaluate_partial(kept):
        sorted_frames = [
            frame.sort_values(kept).reset_index(drop=True) for frame in (TRAINING, INDEPENDENT)
        ]
        return evaluate_frames(
            sorted_frames[0], sorted_frames[1].assign(**sorted_frames[0][kept]), kept=kept
        )

    assert evaluate_partial(["sex", "region"]).passed
    assert {"singled_out", "true_match_rate"} <= list_failures(evaluate_partial(["age", "height"]))


@pytest.mark.parametrize(
    ("plan", "passes"),
    [
        ({"keep": ["sex", "region"], "implicates": 3}, True),
        ({"replace": {"keys_rarer_than": 5}}, True),
        ({"replace": {"where": "income > 60000"}}, False),  # The others' keys stay unique.
    ],
)
def test_run_evaluation_with_partial_synthesis_plan_returns_expected_outcome(plan, passes):
    keys = {name: {"role": "key"} for name in ("sex", "region", "age", "education")}
    study = build_study(columns=keys, synthesis=plan)
    gold = build_gold(generate_people(5000), study=study)
    candidate = synthesize_candidate(
        gold.training, SynthesisOptions(study, study.synthesis), Seed(1)
    )
    assert (not list_failures(run_evaluation(gold, candidate, study, Seed(1)))) == passes


def test_run_evaluation_with_permuted_column_in_partial_synthesis_fails():
    synthetic = INDEPENDENT.assign(
        sex=TRAINING["sex"], income=RNG.permutation(TRAINING["income"].to_numpy())
    )
    check = get_check(evaluate_frames(TRAINING, synthetic, kept=["sex"]), "copied_values")
    assert check.outcome is Outcome.FAIL and check.measurement.columns == ("income",)


def test_run_evaluation_with_moved_rows_in_partial_synthesis_fails():
    real = TRAINING.sort_values("sex").reset_index(drop=True)
    synthetic = INDEPENDENT.assign(sex=real["sex"])
    synthetic.iloc[:100] = real.iloc[100:200].to_numpy()
    assert "copied_isolated_rows" in list_failures(evaluate_frames(real, synthetic, kept=["sex"]))


def test_run_evaluation_with_nonblocking_subgroup_check_passes_and_reports_it():
    synthetic = INDEPENDENT.assign(height=INDEPENDENT["height"] + 3 * (INDEPENDENT["age"] >= 75))
    check = {"metric": "ks_distance", "columns": ["height"], "limit": 0.04}
    checks = {"all": check, "old": {**check, "subgroup": "old", "blocking": False, "limit": 0.01}}
    result = evaluate_with_holdout(
        synthetic,
        study=build_study(thresholds={"subgroups": {"old": "age >= 75"}, "checks": checks}),
    )
    assert result.passed and get_check(result, "old").outcome is Outcome.FAIL
    assert {"two_way", "membership_distance"} <= {
        m.metric for m in result.measurements if m.subgroup == "old"
    }


def test_run_evaluation_with_inapplicable_threshold_does_not_pass():
    checks = {
        "ks": {"metric": "ks_distance", "columns": ["sex"], "limit": 1},
        "disco": 1,
        "true_match_rate": 1,
    }
    assert list_failures(
        evaluate_with_holdout(INDEPENDENT, study=build_study(thresholds={"checks": checks}))
    ) == set(checks)


def test_run_evaluation_with_near_duplicates_warns_unless_units_are_declared():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.integers(0, 6, (1500, 20)), 2, axis=0)
    frame = pd.DataFrame(np.where(rng.random(rows.shape) < 0.05, 9, rows)).add_prefix("c")
    assert evaluate_frames(frame[::2], frame[::2][::-1], holdout=frame[1::2]).notices
    table = replace(build_table(frame), units=np.arange(3000) // 2)
    gold = GoldStandard(*(table.take(part) for part in np.split(np.arange(3000), [1500, 3000])))
    result = run_evaluation(gold, build_candidate(frame[:1500]), Study(), Seed(1))
    assert not result.notices and get_check(result, "copied_rows").measurement.value > 0.95


def test_run_evaluation_with_repeated_unit_rows_has_no_attack_advantage():
    def repeat_rows(frame, first_unit_id):
        rows = np.repeat(np.arange(len(frame)), 4)
        return replace(build_table(frame.iloc[rows]), units=first_unit_id + rows)

    holdout = repeat_rows(HOLDOUT, 5000)
    gold = GoldStandard(repeat_rows(TRAINING, 0), holdout, holdout.take(np.arange(0)))
    result = run_evaluation(gold, build_candidate(INDEPENDENT), Study(), Seed(1))
    for attack in ("membership_tables", "membership_distance"):
        assert abs(get_check(result, attack).measurement.value) < 0.05


def test_run_evaluation_with_exposed_rows_writes_values_only_there(tmp_path):
    training = TRAINING.assign(region=["MARKER", *TRAINING["region"][1:]])
    path = tmp_path / "exposed.csv"
    result = evaluate_frames(
        training,
        pad_with_independent_rows(training[:5]),
        holdout=HOLDOUT,
        exposed_rows=path,
        everything=True,
    )
    assert set(pd.read_csv(path)["height"][:5]) == set(training["height"][:5])
    stored = TypeAdapter(EvaluationResult).dump_json(result)
    assert b"MARKER" not in stored and TypeAdapter(EvaluationResult).validate_json(stored) == result


def test_run_evaluation_with_any_thread_count_returns_same_result(monkeypatch):
    results = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("SYNTHWRIGHT_THREADS", thread_count)
        results.append(evaluate_with_holdout(INDEPENDENT, everything=True))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "change",
    [
        {"preset": "restricted-access"},
        {"confidence": 0.9},
        {"checks": {"near_copies": 0.5}},
        {"checks": {"near_copies": {"blocking": False}}},
        {"checks": {"near_copies": {"columns": ["sex"]}}},
        {"checks": {"near_copies": {"metric": "dcap"}}},
    ],
)
def test_risk_limits_with_loosened_threshold_differ(change):
    before, after = (
        compute_risk_limits(Study()),
        compute_risk_limits(build_study(thresholds=change)),
    )
    assert any(after.get(name, np.inf) > limit for name, limit in before.items())


def test_risk_limits_with_code_testing_preset_equal_default():
    assert compute_risk_limits(
        build_study(thresholds={"preset": "code-testing"})
    ) == compute_risk_limits(Study())


def test_run_evaluation_with_two_blas_threads_uses_one_and_restores_limit():
    thread_counts = set()
    with threadpool_limits(2, user_api="blas"):
        evaluate_frames(
            TRAINING,
            INDEPENDENT,
            progress=lambda *_: thread_counts.update(get_blas_thread_counts()),
        )
        assert (thread_counts, get_blas_thread_counts()) == ({1}, {2})

"""The contract of every metric, and the defects that specific metrics must detect."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from support.datasets import generate_people
from support.evaluation import build_context, build_study, evaluate_frames, generate_three_samples
from synthwright.core.verdict import MetricCategory
from synthwright.evaluation import weighted_statistics
from synthwright.evaluation.context import Scope
from synthwright.evaluation.registry import METRIC_FUNCTIONS
from synthwright.evaluation.risk.linkage import find_best_matches
from synthwright.schemas.metrics import METRICS, MetricFamily

STUDY = build_study(
    columns={
        **{name: {"role": "key"} for name in ("sex", "age", "region")},
        "income": {"role": "sensitive"},
    },
    rules=["age >= 16 or works == 'no'"],
    use_cases=[
        {
            "name": "earnings",
            "statistics": [{"statistic": "mean", "of": "income", "by": ["works"]}],
            "tables": [{"columns": ["works", "age"]}],
            "regressions": [{"response": "income", "predictors": ["age", "works", "education"]}],
        }
    ],
)


def distort_frame(frame):
    """Distort the marginal distributions of `frame`, and remove all dependence."""
    rng = np.random.default_rng(0)
    frame = frame.apply(lambda column: rng.permutation(column.to_numpy()))
    frame.loc[::10, "region"] = "(rare)"
    return frame.assign(income=frame["income"].fillna(0).replace(0, 5) ** 1.5, sex="male")


@pytest.fixture(scope="module")
def worst_scores():
    """Each metric's worst score for an independent sample, a copy and a distorted file."""
    training, holdout, independent = generate_three_samples()
    scores = {}
    for name, file in {
        "independent": independent,
        "copy": training,
        "damaged": distort_frame(independent),
    }.items():
        kept_columns = list(training) if name == "copy" else ["works", "education"]
        full = evaluate_frames(training, file, holdout=holdout, study=STUDY, everything=True)
        partial = evaluate_frames(
            training,
            file.assign(**training[kept_columns]),
            study=STUDY,
            kept=kept_columns,
            everything=True,
        )
        for measurement in (*full.measurements, *partial.measurements):
            if measurement.subgroup is None and measurement.value is not None:
                scores.setdefault((name, measurement.metric), measurement)
    return scores


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, m in METRICS.items()
        if not (m.is_per_unit or m.is_audited or m.synthesis == "private")
        and m.family not in (MetricFamily.CLUSTERS, MetricFamily.RELATED_TABLES)
        # These need a study of their own, and test_model_use_cases.py has one.
        and name not in ("variance_component_error", "survival_error")
    ],
)
def test_metric_bad_file_scores_worse_than_independent_sample(worst_scores, name):
    metric = METRICS[name]
    good = worst_scores["independent", name]
    bad = worst_scores["copy" if metric.concern is MetricCategory.RISK else "damaged", name]
    assert abs(bad.value - metric.ideal) > 1.5 * abs(good.value - metric.ideal)
    assert (bad.value < good.value) == metric.at_least
    for measurement in (good, bad):
        assert type(measurement.value) is float and math.isfinite(measurement.value)
        assert (
            measurement.low is None
            or measurement.low - 1e-9 <= measurement.value <= measurement.high + 1e-9
        )
    if metric.concern is MetricCategory.RISK:
        assert good.high is not None


def test_compute_two_way_is_independent_of_row_count():
    def generate_pair(row_count, agreement, seed):
        rng = np.random.default_rng(seed)
        first = rng.integers(0, 10, row_count)
        second = np.where(rng.random(row_count) < agreement, first, rng.integers(0, 10, row_count))
        return pd.DataFrame({"a": first, "b": second})

    for row_count in (4000, 200_000):
        (score,) = METRIC_FUNCTIONS["two_way"](
            build_context(generate_pair(row_count, 0.5, 1), generate_pair(row_count, 0.3, 2)),
            Scope(),
        )
        assert score.value == pytest.approx(0.18, abs=0.025)


def test_metrics_oversampled_file_is_corrected_by_weights():
    real = generate_people(4000).assign(w=1.0)
    men = generate_people(4000, 1).query("sex == 'male'")
    oversampled = pd.concat([generate_people(4000, 2), men], ignore_index=True)
    study = build_study(columns={"w": {"role": "weight"}})

    def compute_errors(weights):
        context = build_context(real, oversampled.assign(w=weights), study=study)
        return [
            METRIC_FUNCTIONS[m](context, Scope((c,)))[0].value
            for m, c in (("one_way", "sex"), ("mean_difference", "height"))
        ]

    assert min(compute_errors(1.0)) > 0.1
    assert max(compute_errors(np.where(oversampled["sex"] == "male", 0.5, 1.0))) < 0.05


def test_compute_detection_auc_shifted_column_is_reported_first():
    training, _, independent = generate_three_samples()
    context = build_context(training, independent.assign(income=independent["income"] + 3))
    (score,) = METRIC_FUNCTIONS["detection_auc"](context, Scope())
    assert score.value > 0.65 and score.columns[0] == "income"


def test_copied_rows_without_holdout_uses_leave_one_out_baseline():
    training, _, independent = (
        f[["region", "sex", "age", "education"]] for f in generate_three_samples()
    )
    scope = Scope(leave_one_out=True)
    (independent_score,) = METRIC_FUNCTIONS["copied_rows"](
        build_context(training, independent[:1500]), scope
    )
    (copy,) = METRIC_FUNCTIONS["copied_rows"](build_context(training, training), scope)
    assert independent_score.baseline > 0.3 and abs(independent_score.value) < 0.04
    assert copy.low > 0.15


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
@pytest.mark.filterwarnings("ignore")
def test_compute_ks_distance_matches_scipy(first, second):
    samples = [(np.array(values, float), np.ones(len(values))) for values in (first, second)]
    assert weighted_statistics.compute_ks_distance(*samples) == pytest.approx(
        ks_2samp(first, second).statistic, abs=1e-12
    )


def test_linkage_matches_agree_with_worked_example():
    # Row 0 is the unique match over two implicates; rows 1 and 2 tie; row 3 has no match.
    real = np.array([0, 1, 1, 2])
    matches = find_best_matches(
        real, [np.array([0, 1, 1, 0]), np.array([0, 1, 1, 3])], 4, np.arange(4)
    )
    assert matches.tie_counts.tolist() == [1, 2, 2, 0]
    assert matches.has_true_match.tolist() == [True, True, True, False]

"""Mixed models, Cox models and Kaplan-Meier curves as use cases."""

import numpy as np
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.regression.mixed_linear_model import MixedLM

import synthwright
from support.clustered import generate_follow_up, generate_pupils
from support.evaluation import build_study, build_table
from synthwright.core.errors import StudyError
from synthwright.core.verdict import Outcome
from synthwright.evaluation.mixed_model import RandomEffect, fit_mixed_model
from synthwright.evaluation.study_validation import check_study
from synthwright.evaluation.survival import estimate_survival, fit_cox_model
from synthwright.release.fitness_for_use import assess_declared_uses
from synthwright.release.public_metadata import SupportLevel

HISTORY = {"time": "days", "event": "died == 1"}
SURVIVAL_STUDY = {
    "use_cases": [
        {
            "name": "trial",
            "cox_models": [{**HISTORY, "predictors": ["arm", "age"]}],
            "survival_curves": [{**HISTORY, "by": ["arm"]}],
        }
    ]
}


def _get_arrays(frame):
    matrix = np.column_stack([frame.arm == "treated", frame.age]).astype(float)
    return matrix, frame.days.to_numpy(), frame.died.to_numpy() == 1


def _get_use_case_outcomes(evaluation):
    checks = evaluation.verdict.checks
    return {c.measurement.metric: c.outcome for c in checks if c.measurement.use_case}


def test_fit_cox_model_matches_statsmodels():
    matrix, times, is_event = _get_arrays(generate_follow_up(1500))
    fit = fit_cox_model(matrix, times, is_event, np.ones(1500))
    expected = PHReg(times, matrix, is_event).fit()
    robust = PHReg(times, matrix, is_event).fit(groups=np.arange(1500))
    assert fit.estimates == pytest.approx(expected.params, rel=1e-5)
    assert np.sqrt(fit.variances) == pytest.approx(expected.bse, rel=1e-5)
    assert np.linalg.norm(fit.influence, axis=0) == pytest.approx(robust.bse, rel=1e-3)


def test_fit_cox_model_with_integer_weights_matches_repeated_rows():
    frame = generate_follow_up(400)
    weights = 1 + 3 * (frame.days > 300).to_numpy()
    matrix, times, is_event = _get_arrays(frame.loc[frame.index.repeat(weights)])
    fit = fit_cox_model(*_get_arrays(frame), weights.astype(float))
    assert fit.estimates == pytest.approx(PHReg(times, matrix, is_event).fit().params, rel=1e-5)


def test_estimate_survival_has_greenwood_variance():
    _, times, is_event = _get_arrays(generate_follow_up(500))
    expected = SurvfuncRight(times, is_event)
    survival, influence = estimate_survival(times, is_event, np.ones(500), expected.surv_times[:99])
    assert survival == pytest.approx(expected.surv_prob[:99])
    assert np.linalg.norm(influence, axis=0) == pytest.approx(expected.surv_prob_se[:99])


def test_fit_mixed_model_matches_statsmodels():
    frame = generate_pupils(30)
    matrix, score = np.column_stack([np.ones(len(frame)), frame.year]), frame.score.to_numpy()
    effect = RandomEffect(frame.school.to_numpy(), matrix[:, 1:])
    fit = fit_mixed_model(matrix, score, [effect], "linear")
    expected = MixedLM(score, matrix, frame.school, matrix).fit(method="nm", maxiter=1000)
    assert fit.estimates == pytest.approx(expected.fe_params, rel=1e-3)
    assert np.sqrt(fit.variances) == pytest.approx(expected.bse_fe, rel=1e-2)
    assert fit.components == pytest.approx(np.diag(expected.cov_re), rel=1e-2)
    assert fit.component_errors == pytest.approx(
        expected.bse_re[[0, 2]] * fit.residual_variance**0.5, rel=0.15
    )


@pytest.mark.parametrize(("effect", "expected"), [(-0.7, Outcome.PASS), (0, Outcome.FAIL)])
def test_evaluate_survival_use_cases_fail_only_if_effect_is_lost(effect, expected):
    evaluation = synthwright.evaluate(
        generate_follow_up(), generate_follow_up(seed=1, log_hazard_ratio=effect),
        study=SURVIVAL_STUDY, everything=False,
    )  # fmt: skip
    assert _get_use_case_outcomes(evaluation) == {
        "worst_interval_overlap": expected,
        "survival_error": expected,
    }


@pytest.mark.parametrize("school_sd", [4, 2])
def test_evaluate_mixed_model_of_gains_is_unsupported_if_school_variance_shrinks(school_sd):
    model = {"response": "score - previous.score", "predictors": ["poor"], "groups": ["school"]}
    study = {
        "panel": {"id": "pupil", "time": "year"},
        "columns": {"teacher": {"role": "identifier"}},
        "use_cases": [{"name": "gains", "mixed_models": [model]}],
    }
    real, synthetic = generate_pupils(150, class_size=6), generate_pupils(150, 1, school_sd, 3, 6)
    evaluation = synthwright.evaluate(real, synthetic, study=study, everything=False)
    outcomes = _get_use_case_outcomes(evaluation)
    assert outcomes["worst_interval_overlap"] is Outcome.PASS
    assert (outcomes["variance_component_error"] is Outcome.FAIL) == (school_sd == 2)
    (use,) = assess_declared_uses(evaluation.study, evaluation.verdict)
    assert (use.support is SupportLevel.UNSUPPORTED) == (school_sd == 2)


@pytest.mark.parametrize(
    ("analyses", "message"),
    [
        ({"cox_models": [{**HISTORY, "event": "arm", "predictors": ["age"]}]}, "In `arm`"),
        ({"survival_curves": [{**HISTORY, "by": ["ward"]}]}, "no column 'ward'"),
        ({"mixed_models": [{"response": "days", "predictors": ["age"], "groups": ["x"]}]}, "'x'"),
        ({"table": "visits"}, "only one"),
    ],
)
def test_check_study_invalid_model_names_the_cause(analyses, message):
    study = build_study(use_cases=[{"name": "trial", **analyses}])
    with pytest.raises(StudyError, match=message):
        check_study(build_table(generate_follow_up(100)), study)


def test_synthesize_with_survival_use_cases_meets_them():
    real = generate_follow_up()
    synthetic = synthwright.synthesize(real, SURVIVAL_STUDY, seed=0)
    evaluation = synthwright.evaluate(real, synthetic, study=SURVIVAL_STUDY, everything=False)
    assert set(_get_use_case_outcomes(evaluation).values()) == {Outcome.PASS}

import numpy as np
import pytest
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM

from synthwright.core.errors import StudyError
from synthwright.inference.glm import fit_glm, has_full_rank

ROW_COUNT = 5000  # Three blocks.


def generate_matrix(rng):
    years = rng.integers(1990, 2030, ROW_COUNT)
    return np.column_stack([np.ones(ROW_COUNT), rng.normal(size=ROW_COUNT), years, years**2])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_fit_glm_with_ill_conditioned_terms_matches_statsmodels(family):
    rng = np.random.default_rng(0)
    matrix, weights = generate_matrix(rng), rng.uniform(0.5, 1.5, ROW_COUNT)
    counts = rng.poisson(np.exp(0.5 * matrix[:, 1])).astype(float)
    outcome = np.minimum(counts, 1) if family == "binomial" else counts
    expected = GLM(outcome, matrix, getattr(families, family.title())(), var_weights=weights).fit()
    fit = fit_glm(matrix, outcome, weights, family)
    errors = np.sqrt(fit.dispersion * np.diag(fit.unscaled_covariance))
    assert fit.estimates == pytest.approx(expected.params, rel=1e-5)
    assert errors == pytest.approx(expected.bse, rel=1e-5)
    assert fit.residuals == pytest.approx(expected.resid_response, abs=1e-6)


def test_fit_glm_with_separated_level_returns_wide_error_for_it_only():
    rng = np.random.default_rng(1)
    matrix = np.column_stack([np.ones(ROW_COUNT), np.arange(ROW_COUNT) < 20])
    outcome = np.maximum(rng.random(ROW_COUNT) < 0.5, matrix[:, 1])
    fit = fit_glm(matrix, outcome, np.ones(ROW_COUNT), "binomial")
    errors = np.sqrt(np.diag(fit.unscaled_covariance))
    assert errors[0] < 0.05 and errors[1] > fit.estimates[1] > 10


@pytest.mark.parametrize(("family", "value"), [("binomial", 2), ("poisson", -1)])
def test_fit_glm_with_outcome_out_of_range_names_family(family, value):
    with pytest.raises(StudyError, match=family):
        fit_glm(np.ones((3, 1)), np.array([0.0, 1, value]), np.ones(3), family)


def test_has_full_rank_detects_dependent_and_zero_columns_at_any_scale():
    matrix = generate_matrix(np.random.default_rng(2))
    assert has_full_rank(matrix * [1e-9, 1, 1, 1e9])
    for column in (matrix[:, 1] + 3 * matrix[:, 2], np.zeros(ROW_COUNT)):
        assert not has_full_rank(np.column_stack([matrix, column]))

"""The examples that the manual gives, on the public tables."""

import doctest

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.external_dependencies import REPOSITORY, require_shared_file
from synthwright.core.seed import Seed
from synthwright.gold.build import build_table_and_report
from synthwright.schemas.study import Study
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.methods import METHODS
from synthwright.synthesis.methods.base import FitInput, MethodSettings


def test_chapter_examples_doctest_passes(monkeypatch):
    monkeypatch.chdir(require_shared_file("data"))
    page = REPOSITORY / "docs/chapter-examples.md"
    failure_count, example_count = doctest.testfile(str(page), module_relative=False)
    assert example_count > 30
    assert not failure_count


def test_normal_fit_on_cars_matches_chapter_coefficients():
    columns = encode_table(
        build_table_and_report(Study(), require_shared_file("data/cars.csv.gz"))[0]
    )
    fit_input = FitInput(columns["dist"], (columns["speed"],), np.arange(50), MethodSettings())
    linear = METHODS["normal"].fit(fit_input, Seed(1).create_rng()).linear
    slope, intercept = np.polyfit(
        columns["speed"].numbers, linear.predict(fit_input.predictors, 50), 1
    )
    assert (intercept, slope) == pytest.approx((-17.579095, 3.932409), abs=1e-6)
    assert linear.sd == pytest.approx(15.37959, abs=1e-5)


def test_synthesize_nested_schools_preserves_districts():
    real = pd.read_csv(require_shared_file("data/chem97.csv.gz"))
    study = {"columns": {"school": {"type": "category"}, "lea": {"type": "category"}}}
    (synthetic,) = synthwright.synthesize(real, study, method="cart", seed=1)
    assert synthetic.school.nunique() > 1500
    assert len(synthetic.merge(real[["school", "lea"]].drop_duplicates())) == len(synthetic)


def find_inconsistent_rows(frame):
    """Return a mask of the rows that fail NIST's checks, without using the expression language."""

    def has_any_value(*names):
        return frame[list(names)].notna().any(axis=1)

    def has_any_missing(*names):
        return frame[list(names)].isna().any(axis=1)

    adult_only = has_any_value("DVET", "MSP", "PINCP", "PINCP_DECILE", "INDP", "INDP_CAT")
    is_housing_unit = frame.HOUSING_TYPE == 1
    return (
        (frame.AGEP < 15) & (adult_only | (frame.EDU >= 12))
        | (frame.AGEP < 5) & (has_any_value("DPHY", "DREM") | (frame.EDU >= 5))
        | (frame.AGEP < 3) & has_any_value("EDU")
        | (frame.AGEP > 15) & has_any_missing("MSP", "PINCP", "PINCP_DECILE", "EDU", "DPHY", "DREM")
        | (has_any_value("INDP") != has_any_value("INDP_CAT"))
        | (frame.PINCP > 3e6) & ((frame.POVPIP != 501) | (frame.PINCP_DECILE <= 1))
        | (frame.NOC >= frame.NPF)
        | ~is_housing_unit & (has_any_value("NOC", "NPF") | (frame.OWN_RENT != 0))
        | is_housing_unit & ((frame.OWN_RENT == 0) | has_any_missing("NOC"))
    )


@pytest.mark.parametrize("method", ["boosted", "cart", "marginal"])
def test_synthesize_nist_study_satisfies_all_constraints(method):
    real = pd.read_csv(require_shared_file("data/national2019.csv.gz"))
    study = REPOSITORY / "docs/studies/national2019.yaml"
    (constrained,) = synthwright.synthesize(real, study, method=method, seed=1)
    assert len(constrained) == len(real)
    assert not find_inconsistent_rows(constrained).any()
    assert not constrained.attrs["clamped"]
    if method == "marginal":
        undeclared, unconstrained = (
            synthwright.synthesize(real, {"synthesis": plan}, method=method, seed=1)[0]
            for plan in ({}, {"find_mappings": False})
        )
        assert find_inconsistent_rows(undeclared).mean() <= 0.001
        assert find_inconsistent_rows(unconstrained).mean() > 0.3

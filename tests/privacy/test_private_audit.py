"""The audit's lower bound on epsilon, for a correct and for a faulty mechanism."""

from dataclasses import replace
from functools import partial

import pytest

from synthwright.api import audit
from synthwright.audit.private_mechanism import audit_mechanism
from synthwright.audit.storage import get_report_path, open_audit, read_report
from synthwright.core.seed import Seed
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.private_synthesis import MeasurementPlan
from synthwright.privacy.accountant import Accountant
from synthwright.schemas.loading import load_study

SETTINGS = {
    "gold": {"unit": "name"},
    "differential_privacy": {"epsilon": 1, "rows_per_unit": 20},
    "thresholds": {"confidence": 0.999},
}
REFIT_COUNT = 4


def test_run_audit_with_correct_mechanism_passes_and_charges_nothing(
    people, write_study, tmp_path, monkeypatch
):
    monkeypatch.setattr(audit, "audit_mechanism", partial(audit_mechanism, refit_count=REFIT_COUNT))
    study, directory = load_study(write_study(people, **SETTINGS)), tmp_path / "workspace/people"
    with open_audit(directory, study) as audit_directory:
        audit.run_audit(audit_directory)
    report = read_report(get_report_path(audit_directory))
    assert report.verdict.passed
    assert report.attacks[0].epsilon < 1 < report.attacks[0].max_epsilon
    assert "private mechanism" in get_report_path(audit_directory).with_suffix(".html").read_text()
    assert not Accountant(directory).path.exists()


@pytest.mark.parametrize("fault", [{"rho": 30.0}, {"rows_per_unit": 1, "rho": 0.1}])
def test_audit_mechanism_with_too_little_noise_fails(people, write_study, fault):
    study = load_study(write_study(people, **SETTINGS))
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, _ = build_private_table(plan.study)
    faulty_plan = replace(plan, model_budget=replace(plan.model_budget, **fault))
    report = audit_mechanism(
        table, faulty_plan.measure_table, study, Seed(1), refit_count=REFIT_COUNT
    )
    assert not report.verdict.passed
    assert report.attacks[0].epsilon > 1

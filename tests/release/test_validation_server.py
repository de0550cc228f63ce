import json
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import yaml
from scipy import stats

from support.external_dependencies import require_program
from support.runs import overwrite_record
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.errors import AwaitingApproval, DataError, StudyError, ThresholdsNotMet
from synthwright.core.table import Table
from synthwright.governance.identity import get_current_account, load_identity
from synthwright.privacy import laplace_mechanism
from synthwright.privacy.accountant import Accountant, BudgetExceededError
from synthwright.privacy.laplace_mechanism import add_laplace_noise, compute_noisy_sums
from synthwright.release.finalization import finalize_release
from synthwright.schemas.record import RunState
from synthwright.schemas.validation_request import ValidationRequest
from synthwright.schemas.validation_server import Budget
from synthwright.validation_server import queries, service
from synthwright.validation_server.queries import prepare_queries
from synthwright.validation_server.submission import load_submission
from synthwright.workspace.run import Run

ANALYST = {"name": "Analyst", "account": get_current_account()}
AUTOMATIC_ACCESS = {"users": [ANALYST], "answered": "automatically"}
COUNT = {"statistic": "count", "where": "age >= 65"}
REGRESSION = {"statistic": "regression", "response": "height", "predictors": ["age", "sex"]}
KILL_BEFORE_ANSWER_SCRIPT = """
import os, pickle, signal, sys
from synthwright.validation_server import service

service.Accountant.store_answer = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
service.answer_submission(pickle.load(sys.stdin.buffer))
"""


@pytest.fixture
def release_study(make_run, tmp_path):
    """A factory that releases a study with a `validation` config and returns a submit function."""

    def create_release(study=None, **config):
        run = make_run(validation=config, **study or {})
        overwrite_record(run, state=finalize_release(run)[0])
        assert run.read_record().state is RunState.RELEASED

        def submit_request(*analyses, key=None, **request):
            path = tmp_path / "request.yaml"
            path.write_text(yaml.safe_dump({"analyses": list(analyses)} | request))
            path.with_suffix(".yaml.sig").unlink(missing_ok=True)
            if key:
                sign_command = [
                    require_program("ssh-keygen"),
                    "-q",
                    "-Y",
                    "sign",
                    "-f",
                    key,
                    "-n",
                    "synthwright",
                ]
                subprocess.run([*sign_command, path], check=True)
            return load_submission(tmp_path / "study.yaml", path)

        return submit_request

    return create_release


def compute_figures(submission):
    service.answer_submission(submission)
    return [f["figures"] for f in json.loads(submission.answer_file.read_text())["findings"]]


def prepare_query(measured, analysis):
    return prepare_queries(ValidationRequest(analyses=[analysis]), measured.candidate.implicates)[0]


def assign_weight_role(table, name):
    columns = [replace(c, role=Role.WEIGHT) if c.name == name else c for c in table.columns]
    return replace(table, columns=tuple(columns))


def test_laplace_mechanism_noise_matches_reported_scale():
    # OpenDP takes no seed. Each bound below is over six standard errors wide.
    noisy = add_laplace_noise(np.zeros(8000, np.int64), sensitivity=2, epsilon=0.1)
    assert noisy.scale == pytest.approx(20)
    assert np.abs(noisy.totals).mean() == pytest.approx(20, rel=0.07)
    assert (np.abs(noisy.totals) <= noisy.margin).mean() == pytest.approx(0.95, abs=0.016)
    sums = compute_noisy_sums(
        np.array([0]), 4000, np.array([0.0]), bound=50, rows_per_unit=3, epsilon=0.5
    )
    assert sums.scale == pytest.approx(300)
    assert stats.kstest(sums.totals, stats.laplace(scale=300).cdf).pvalue > 1e-9


@pytest.mark.parametrize("epsilon", [0.05, 0.3, 0.5, 1, 1.5, 3, 10])
def test_add_laplace_noise_margin_covers_95_percent(epsilon):
    noisy = add_laplace_noise(np.zeros(1, np.int64), 1, epsilon)
    tail_probabilities = 2 * stats.dlaplace(1 / noisy.scale).sf(
        np.array([0, -1]) + np.floor(noisy.margin)
    )
    assert tail_probabilities[0] <= 0.05 < tail_probabilities[1]


@pytest.mark.parametrize(
    "analysis",
    [
        {"statistic": "table", "by": ["region", "age", "interviewed"]},
        {"statistic": "mean", "of": "age", "by": ["region"]},
        {"statistic": "mean", "of": "age", "bounds": [0, 1e-320], "weighted": False},
        {"statistic": "quantile", "of": "age", "by": ["region"], "weighted": False},
        REGRESSION | {"agreement": "sign", "subsamples": 10},
    ],
)
@pytest.mark.parametrize("age", [-1e300, 5e-321, 1e300])
def test_compute_noisy_finding_outlier_unit_loss_is_within_epsilon(
    measured, monkeypatch, analysis, age
):
    """With the random choices held fixed, the loss is the totals' shift over the noise's scale."""
    scaled_totals = []

    def record_without_noise(counts, sensitivity, epsilon):
        scaled_totals.append(counts.astype(float) * epsilon / sensitivity)
        return replace(
            add_laplace_noise(counts[:1], sensitivity, epsilon), totals=counts.astype(float)
        )

    class IdentityGenerator:
        permutation = staticmethod(np.arange)
        integers = staticmethod(lambda high, size: np.arange(size) % high)

    monkeypatch.setattr(laplace_mechanism, "add_laplace_noise", record_without_noise)
    monkeypatch.setattr(queries, "add_laplace_noise", record_without_noise)
    monkeypatch.setattr(np.random, "default_rng", IdentityGenerator)
    gold = assign_weight_role(measured.gold.combined, "income")
    other_row_count = len(gold) - 9
    frame = gold.frame.copy()
    frame.loc[other_row_count:, ["age", "income", "region"]] = age, 1e12, "Atlantis Minor"
    gold = replace(gold, frame=frame, units=np.arange(len(gold)).clip(max=other_row_count))
    implicates = [assign_weight_role(table, "income") for table in measured.candidate.implicates]
    (query,) = prepare_queries(ValidationRequest(analyses=[analysis]), implicates)
    with np.errstate(all="ignore"):
        for table in (gold, gold.take(np.arange(other_row_count))):
            query.compute_noisy_finding(table, 0.7, 3)
    with_unit, without_unit = np.split(np.concatenate(scaled_totals), 2)
    assert np.abs(with_unit - without_unit).sum() <= 0.7 + 1e-9


@pytest.mark.parametrize(
    "analysis",
    [COUNT, REGRESSION, {"statistic": "mean", "of": "age"}, {"statistic": "quantile", "of": "age"}],
)
def test_compute_noisy_finding_empty_selection_does_not_raise(measured, analysis):
    empty_table = replace(measured.gold.combined, units=np.arange(4000)).take(np.arange(0))
    assert prepare_query(measured, analysis).compute_noisy_finding(empty_table, 1, 2).figures


@pytest.mark.parametrize(
    "analysis",
    [
        {"statistic": "count", "where": "grade < 'top'"},
        {"statistic": "count", "where": "pay == 'refused'"},
        {"statistic": "regression", "response": "pay", "predictors": ["left(grade, 9) < grade"]},
    ],
)
def test_prepare_queries_error_is_independent_of_unreleased_codes(analysis):
    """Column metadata comes from the confidential rows, and may list codes never synthesized."""

    def get_error_message(levels, codes):
        grade = Column("grade", ColumnType.CATEGORY, levels=levels[:3], ordered=True)
        frame = {"grade": pd.Categorical(["low", "high"] * 50, levels), "pay": np.arange(100.0)}
        release = Table(
            (grade, Column("pay", ColumnType.NUMBER, missing_codes=codes)), pd.DataFrame(frame)
        )
        try:
            prepare_queries(ValidationRequest(analyses=[analysis]), [release])
        except StudyError as error:
            return str(error)

    assert get_error_message(("low", "high", "top", "other"), ("refused",)) == get_error_message(
        ("low", "high"), ()
    )


def test_answer_submission_requires_rows_per_unit_for_declared_unit_not_single_duplicate(
    release_study, monkeypatch
):
    submission = release_study(**AUTOMATIC_ACCESS, budget={"per_user": 1e4, "total": 1e4})(
        {"statistic": "count"}, epsilon=1e4
    )
    gold = submission.run.load_gold()
    table_with_shared_unit = replace(gold.combined, units=np.arange(4000).clip(min=1))
    monkeypatch.setattr(
        Run, "load_gold", lambda _: SimpleNamespace(combined=table_with_shared_unit)
    )
    assert compute_figures(submission)[0][0]["confidential"] == 3999
    monkeypatch.undo()
    with pytest.raises(StudyError, match="rows_per_unit"):
        service.answer_submission(
            release_study({"gold": {"unit": "case"}}, **AUTOMATIC_ACCESS)(COUNT, epsilon=1)
        )


@pytest.mark.parametrize("survey", [{"self_weighting": True}, {"population": 10}])
def test_answer_submission_rescaled_weights_require_largest_weight(
    release_study, measured, monkeypatch, survey
):
    submission = release_study({"survey": survey}, **AUTOMATIC_ACCESS)(COUNT, epsilon=1)
    gold = SimpleNamespace(combined=assign_weight_role(measured.gold.combined, "age"))
    monkeypatch.setattr(Run, "load_gold", lambda _: gold)
    with pytest.raises(StudyError, match="largest_weight"):
        service.answer_submission(submission)


@pytest.mark.parametrize(
    "analysis",
    [
        {"statistic": "table", "by": ["region"]},
        {"statistic": "count", "where": "region is missing"},
        {"statistic": "regression", "response": "age", "predictors": ["region"]},
    ],
)
def test_answer_submission_renumbered_strata_raises(release_study, analysis):
    with pytest.raises(StudyError, match="region is numbered anew"):
        service.answer_submission(
            release_study({"survey": {"strata": "region"}}, **AUTOMATIC_ACCESS)(analysis, epsilon=1)
        )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_load_submission_any_encoding_is_decoded(release_study, tmp_path, encoding):
    release_study(**AUTOMATIC_ACCESS)
    path = tmp_path / "request.yaml"
    path.write_text("epsilon: 1\nanalyses: [{statistic: count, name: Zürich}]", encoding)
    assert load_submission(tmp_path / "study.yaml", path).request.analyses[0].name == "Zürich"


def test_compute_noisy_finding_with_largest_weight_does_not_clip_weights(measured):
    gold = assign_weight_role(measured.gold.combined, "age")
    uniform_table = replace(gold, frame=gold.frame.assign(age=gold.frame.age.mean()))
    (count,) = prepare_queries(
        ValidationRequest(analyses=[{"statistic": "count"}]), [uniform_table], largest_weight=120
    )
    finding = count.compute_noisy_finding(gold, 100, 1)
    assert finding.figures[0].confidential == pytest.approx(gold.frame.age.sum(), rel=1e-3)
    assert "120" in finding.note


def test_answer_submission_noise_scale_matches_split_epsilon(release_study, measured):
    table = {"statistic": "table", "by": ["age", "height", "region", "education"]}
    submission = release_study(**AUTOMATIC_ACCESS)(table, COUNT, epsilon=0.2)
    noisy = np.array([cell["confidential"] for cell in compute_figures(submission)[0]])
    exact = [
        cell.confidential
        for cell in prepare_query(measured, table)
        .compute_exact_finding(measured.gold.combined)
        .figures
    ]
    assert len(exact) == 900
    assert np.abs(noisy - exact).mean() == pytest.approx(10, rel=0.2)
    page = submission.answer_file.with_suffix(".md").read_text()
    assert "scale 10 " in page
    assert "Atlantis" not in page


def test_compute_noisy_sums_outlier_is_clipped_to_bound():
    noisy = compute_noisy_sums(
        np.array([0]), 1, np.array([1e12]), bound=10, rows_per_unit=1, epsilon=1e4
    )
    assert noisy.totals[0] == pytest.approx(10, abs=0.05)


def test_compute_noisy_finding_multirow_units_are_truncated(measured):
    gold = measured.gold.combined
    grouped_table = replace(gold, units=np.arange(len(gold)) // 10)
    (count,) = (
        prepare_query(measured, {"statistic": "count"})
        .compute_noisy_finding(grouped_table, 1e4, 3)
        .figures
    )
    assert count.confidential == 3 * len(gold) / 10


@pytest.mark.parametrize(
    "analysis",
    [
        {"statistic": "mean", "of": "income", "by": ["sex"], "bounds": [0, 100_000]},
        {"statistic": "quantile", "of": "height", "probabilities": [0.1, 0.5, 0.9]},
    ],
)
def test_compute_noisy_finding_intervals_cover_exact_value_and_are_narrow(measured, analysis):
    gold, analysis = measured.gold.combined, prepare_query(measured, analysis)
    exact = [f.confidential for f in analysis.compute_exact_finding(gold).figures if f.confidential]
    answers = [analysis.compute_noisy_finding(gold, 1, 1).figures[: len(exact)] for _ in range(40)]
    low, high = np.array([[(f.low, f.high) for f in answer] for answer in answers]).T
    assert ((exact >= low.T) & (exact <= high.T)).mean() > 0.8
    assert np.median((high - low).T / exact) < 0.1


def test_compute_noisy_finding_distorted_regression_has_low_agreement(measured):
    gold, model = measured.gold.combined, prepare_query(measured, REGRESSION | {"terms": ["age"]})
    reversed_ages = replace(gold, frame=gold.frame.assign(age=90 - gold.frame.age))
    (faithful,), (distorted,) = (
        model.compute_noisy_finding(table, 5, 1).figures for table in (gold, reversed_ages)
    )
    assert faithful.agreement > 0.6 > 0.2 > distorted.agreement
    assert faithful.confidential is None


def test_answer_submission_for_staff_writes_exact_figures_to_confidential_directory(
    release_study, measured
):
    frame = measured.gold.combined.frame
    mean = {"statistic": "mean", "of": "income"}
    median = {"statistic": "quantile", "of": "age"}
    logit = {
        "statistic": "regression",
        "response": "works == 'yes'",
        "predictors": ["age"],
        "family": "logistic",
    }
    submission = release_study(staff=[ANALYST], answered="automatically", results="public")(
        COUNT, mean, median, REGRESSION, logit
    )
    actual = [figure["confidential"] for item in compute_figures(submission) for figure in item]
    linear = smf.ols("height ~ age + sex", frame).fit().params
    logistic = smf.logit("y ~ age", frame.assign(y=1 * (frame.works == "yes"))).fit(disp=0).params
    summaries = [(frame.age >= 65).sum(), frame.income.mean(), frame.age.quantile(0.5, "lower")]
    assert actual == pytest.approx(
        [*summaries, linear["age"], linear["sex[T.male]"], logistic["age"]]
    )
    assert submission.answer_file.is_relative_to(submission.run.confidential)
    assert not submission.is_visible_to(ANALYST["account"])


def test_answer_submission_exhausted_budget_allows_only_repeats(release_study):
    submit_request = release_study(**AUTOMATIC_ACCESS, budget={"per_user": 0.3})
    first = compute_figures(submit_request(COUNT, epsilon=0.1))
    compute_figures(submit_request(COUNT, epsilon=0.2))
    with pytest.raises(BudgetExceededError, match="0 of Analyst's"):
        service.answer_submission(submit_request(COUNT, epsilon=0.001))
    assert compute_figures(submit_request(COUNT, epsilon=0.1)) == first


def test_answer_submission_concurrent_requests_charge_only_one(release_study, make_key):
    key, public_key = make_key("visitor")
    config = AUTOMATIC_ACCESS | {
        "users": [ANALYST, {"name": "Visitor", "key": public_key}],
        "budget": {"total": 1},
    }
    submit_request = release_study(**config)
    submissions = [submit_request(COUNT, epsilon=0.6), submit_request(COUNT, epsilon=0.6, key=key)]
    assert [item.person.name for item in submissions] == ["Analyst", "Visitor"]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        errors = [
            job.exception()
            for job in [pool.submit(service.answer_submission, item) for item in submissions]
        ]
    assert sorted(type(error).__name__ for error in errors) == ["BudgetExceededError", "NoneType"]
    assert sum(item.answer_file.exists() for item in submissions) == 1


def test_charge_request_concurrent_calls_stay_within_budget(tmp_path):
    ledger, budget = Accountant(tmp_path), Budget(per_user=1, total=1)
    with ThreadPoolExecutor(8) as pool:
        jobs = [
            pool.submit(ledger.charge_request, f"{n}", f"{n}", f"{n}", 0.1, budget)
            for n in range(40)
        ]
    refusals = [job.exception() for job in jobs if job.exception()]
    assert len(refusals) == 30
    assert all(isinstance(error, BudgetExceededError) for error in refusals)


def test_answer_submission_after_kill_charges_once(release_study):
    submission = release_study(**AUTOMATIC_ACCESS)(COUNT, epsilon=0.75)
    ledger = Accountant(submission.run.directory.parent)
    process = subprocess.run(
        [sys.executable, "-c", KILL_BEFORE_ANSWER_SCRIPT], input=pickle.dumps(submission)
    )
    assert process.returncode == -signal.SIGKILL
    assert not submission.answer_file.exists()
    assert ledger.get_remaining_epsilon("Analyst", "", Budget()) == 0.25
    assert "epsilon 0.25 left" in service.answer_submission(submission)


def test_answer_submission_after_review_mode_requires_independent_ruling(release_study, make_key):
    key, public_key = make_key("steward")
    submit_request = release_study(staff=[ANALYST, {"name": "Steward", "key": public_key}])
    granted, refused = submit_request(COUNT), submit_request(REGRESSION)
    with pytest.raises(StudyError, match="other than its author"):
        service.record_ruling(granted, load_identity(), grants=True, reason="I trust me.")
    with pytest.raises(AwaitingApproval):
        service.answer_submission(granted)
    service.record_ruling(granted, load_identity(key), grants=True, reason="A large group.")
    service.record_ruling(refused, load_identity(key), grants=False, reason="Not needed.")
    assert compute_figures(granted)
    with pytest.raises(ThresholdsNotMet, match="Steward refused"):
        service.answer_submission(refused)


@pytest.mark.parametrize(
    ("results", "directory", "is_visible"),
    [
        ("requester", "users/Analyst", True),
        ("public", "public", True),
        ("staff", "confidential/validation", False),
    ],
)
def test_answer_submission_results_setting_controls_visibility(
    release_study, tmp_path, results, directory, is_visible
):
    submission = release_study(**AUTOMATIC_ACCESS, results=results, folder="answers")(
        COUNT, epsilon=0.5
    )
    service.answer_submission(submission)
    assert submission.answer_file.parent.match(directory)
    assert submission.is_visible_to(ANALYST["account"]) is is_visible
    assert bool(submission.answer_file.stat().st_mode & 0o004) is (results == "public")


def test_load_submission_without_listed_owner_or_valid_signature_raises(
    release_study, make_key, tmp_path
):
    key, public_key = make_key("visitor")
    submit_request = release_study(users=[{"name": "Visitor", "key": public_key}])
    with pytest.raises(StudyError, match="belongs to the account"):
        submit_request(COUNT, epsilon=1)
    with pytest.raises(StudyError, match="not a signature"):
        submit_request(COUNT, epsilon=1, key=make_key("stranger")[0])
    submit_request(COUNT, epsilon=1, key=key)
    path = tmp_path / "request.yaml"
    path.write_text(path.read_text().replace("65", "80"))
    with pytest.raises(StudyError, match="not a signature"):
        load_submission(tmp_path / "study.yaml", path)


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"statistic": "mean", "of": "incom"}, "Did you mean 'income'"),
        ({"statistic": "mean", "of": "case"}, "no column 'case'"),
        ({"statistic": "mean", "of": "sex"}, "not a number"),
        ({"statistic": "count", "code": "print(1)"}, "no such key"),
        ({"statistic": "count", "where": "__import__('os').getcwd()"}, "."),
        ({"statistic": "count", "where": "number('x' if age > 110 else '1') > 0"}, "may not"),
        (REGRESSION | {"where": "region == 'Atlantis Minor'", "predictors": ["age"]}, "too few"),
    ],
)
def test_answer_submission_invalid_request_raises_without_charge(
    release_study, tmp_path, analysis, message
):
    submit_request = release_study(**AUTOMATIC_ACCESS)
    with pytest.raises(StudyError, match=message):
        service.answer_submission(submit_request(analysis, epsilon=1))
    assert not list(tmp_path.rglob("budget.sqlite"))


@pytest.mark.parametrize("rows_per_unit", [None, 4])
def test_answer_with_detected_multirow_units_requires_rows_per_unit(
    release_study, monkeypatch, rows_per_unit
):
    budget = {"per_user": 1e4, "total": 1e4}
    submit_request = release_study(**AUTOMATIC_ACCESS, budget=budget, rows_per_unit=rows_per_unit)
    submission = submit_request({"statistic": "count"}, epsilon=1e4)
    table = replace(submission.run.load_gold().combined, units=np.arange(4000) // 4)
    monkeypatch.setattr(Run, "load_gold", lambda _: SimpleNamespace(combined=table))
    if rows_per_unit:
        assert compute_figures(submission)[0][0]["confidential"] == 4000
    else:
        with pytest.raises(StudyError, match=r"validation\.rows_per_unit"):
            service.answer_submission(submission)
        assert Accountant(submission.run.directory.parent).list_charges() == set()


@pytest.mark.parametrize("loss", ["deleted", "emptied", "stale", "directory"])
def test_answer_with_lost_budget_database_is_refused_until_restored(release_study, loss):
    submit_request = release_study(**AUTOMATIC_ACCESS)
    service.answer_submission(first := submit_request(COUNT, epsilon=0.1))
    path = first.validation_directory / "budget.sqlite"
    stale_content = path.read_bytes()
    service.answer_submission(submit_request(COUNT, epsilon=0.2))
    latest_content = path.read_bytes()
    shutil.rmtree(
        first.validation_directory
        if loss == "directory"
        else first.validation_directory / "answers"
    )
    path.unlink(missing_ok=True)
    if loss in ("emptied", "stale"):
        path.write_bytes(stale_content if loss == "stale" else b"")
    for _ in range(2):
        with pytest.raises(DataError, match=r"budget\.sqlite is missing or lacks"):
            service.answer_submission(submit_request(COUNT, epsilon=0.3))
    path.write_bytes(latest_content)
    assert "epsilon 0.4 left" in service.answer_submission(submit_request(COUNT, epsilon=0.3))


@pytest.mark.parametrize("evidence_left", ["answers", "requests"])
def test_answer_without_receipts_or_budget_database_is_refused(release_study, evidence_left):
    submit_request = release_study(**AUTOMATIC_ACCESS)
    service.answer_submission(first := submit_request(COUNT, epsilon=0.1))
    shutil.rmtree(first.run.directory / "charges")
    shutil.rmtree(
        first.validation_directory / ("requests" if evidence_left == "answers" else "answers")
    )
    (first.validation_directory / "budget.sqlite").unlink()
    with pytest.raises(DataError, match=r"budget\.sqlite is missing"):
        service.answer_submission(submit_request(COUNT, epsilon=0.3))

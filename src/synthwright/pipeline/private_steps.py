"""Steps 1 to 3 of a stored run whose study has `differential_privacy`.

All rows are measured, so there is no holdout. A run draws one candidate: nothing chooses among
several. By default, only public and noisy figures decide whether it is released.
"""

from dataclasses import replace

import numpy as np

from synthwright.core.candidate import Candidate
from synthwright.core.gold import GoldStandard, PreprocessingReport
from synthwright.core.guarantee import Guarantee, ScoreKind
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.verdict import CheckResult, EvaluationResult, Measurement, MetricCategory
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.thresholds import apply_threshold
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.pipeline.private_synthesis import MeasurementPlan, fit_private_pipeline
from synthwright.pipeline.synthesis import sample_candidate
from synthwright.privacy.accountant import Accountant
from synthwright.schemas.study import Study
from synthwright.workspace.run import Run

_MAX_SCORE_MARGIN = 0.25
_GATE_NOTICE = (
    "Under differential privacy, epsilon bounds the risk, and no rows are held out for attacks. "
    "The utility scores here are exact and confidential, except noisy_one_way. The preset's limits "
    "on them are advisory, so that they do not decide the release. The public guide has noisy ones."
)


def build_private_gold(study: Study) -> tuple[GoldStandard, PreprocessingReport]:
    """Step 1: the input of `study`, all of it as training rows, and the report on it."""
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, preparation = build_private_table(plan.study)
    no_rows = table.take(np.arange(0))
    return GoldStandard(table, no_rows, no_rows), preparation


def draw_private_candidate(run: Run, seed: Seed, progress: Progress) -> Candidate:
    """Step 2: draw from the stored measurements of the rows of `run`, or charge new ones."""
    plan = MeasurementPlan.from_study(resolve_private_study(run.load_study()))
    accountant, table = Accountant(run.directory.parent), run.load_gold().training
    pipeline = fit_private_pipeline(
        table, plan, seed, accountant, measures_scores=True, progress=progress
    )
    return sample_candidate(pipeline, seed)


def evaluate_private_candidate(
    run: Run, attempt_number: int, progress: Progress, *, sealed: bool
) -> EvaluationResult:
    """Step 3: check the privacy loss, and unless `sealed` the utility of `attempt_number`."""
    study = resolve_private_study(run.load_study()).resolved
    loss = Accountant(run.directory.parent).sum_charges()
    limits = study.thresholds.resolve_limits()
    loss_measurement = Measurement("epsilon", MetricCategory.RISK, float(loss.epsilon))
    checks = [
        apply_threshold(limit, [loss_measurement], 0)
        for limit in limits
        if limit.metric == "epsilon"
    ]
    if sealed:
        return EvaluationResult(tuple(checks), (loss_measurement,))
    candidate = run.load_candidate(attempt_number)
    seed = run.load_seed().derive_child("evaluation", attempt_number)
    verdict = run_evaluation(
        run.load_gold(), candidate, study, seed, everything=True, risk=False, progress=progress
    )
    assert candidate.provenance.guarantee is not None
    checks.append(_check_noisy_margins(candidate.provenance.guarantee, study, candidate))
    checks += [_demote_preset_check(check, study) for check in verdict.checks]
    return replace(
        verdict,
        checks=tuple(checks),
        measurements=(loss_measurement, *verdict.measurements),
        notices=(*verdict.notices, _GATE_NOTICE),
    )


def _check_noisy_margins(guarantee: Guarantee, study: Study, candidate: Candidate) -> CheckResult:
    """Limit the noisy score of `one_way`, which stops a file that noise has made useless."""
    score = next(score for score in guarantee.scores if score.kind is ScoreKind.ONE_WAY)
    limit = next(limit for limit in study.thresholds.resolve_limits() if limit.name == "one_way")
    limit = limit.model_copy(
        update={
            "name": "noisy_one_way",
            "limit": 2 * limit.limit,
            "source": "Ours. Twice the limit of one_way, since noise adds to every error.",
        }
    )
    note = "This score has noise, and is charged to the privacy budget."
    measurement = Measurement(
        "one_way", MetricCategory.UTILITY, score.value, score.low, score.high, note=note
    )
    if score.margin > _MAX_SCORE_MARGIN:
        note = "There are too few rows for this epsilon: the noise is as large as the counts."
        measurement = Measurement("one_way", MetricCategory.UTILITY, None, note=note)
    check = apply_threshold(limit, [measurement], candidate.provenance.training_rows)
    return replace(check, title=f"{check.title}, with noise")


def _demote_preset_check(check: CheckResult, study: Study) -> CheckResult:
    """Make the exact `check` advisory, unless `study` itself asks for it."""
    is_requested = check.name in study.thresholds.checks or check.measurement.use_case is not None
    return check if is_requested else replace(check, blocking=False)

"""Step 2 under differential privacy: charge, measure once, and fit to the noisy measurements."""

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_core import to_json

from synthwright.core.candidate import Candidate
from synthwright.core.column import Role
from synthwright.core.domain import list_categories
from synthwright.core.expression import parse_expression
from synthwright.core.gold import PreprocessingReport
from synthwright.core.guarantee import Guarantee, NoisyScore
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.sample_design import NO_DESIGN
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.evaluation.noisy_scores import ModelComparison, is_scored, measure_noisy_scores
from synthwright.evaluation.study_validation import check_study
from synthwright.gold.preparation import InputData
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import PrivateStudy, resolve_private_study
from synthwright.pipeline.synthesis import FittedPipeline
from synthwright.privacy.accountant import Accountant
from synthwright.privacy.budget import PrivacyBudget
from synthwright.schemas.study import Study
from synthwright.synthesis.base import FittedSynthesizer
from synthwright.synthesis.private.measurements import NoisyMeasurements
from synthwright.synthesis.private.measuring import measure_table, needs_key_release
from synthwright.synthesis.private.synthesizer import fit_measurements
from synthwright.synthesis.private.workload import Workload, build_workload
from synthwright.workspace.drift import hash_table_rows

# Of rho. Noise is inversely proportional to the square root of the rest.
_SCORE_SHARE, _USE_CASE_SCORE_SHARE = 0.01, 0.03
_SCORED_ROW_COUNT = 60_000
_SCORES_ADAPTER = TypeAdapter(tuple[NoisyScore, ...])
_UNCHARGED_NOTICE = (
    "No accountant recorded this measurement, and each call spends its epsilon again. To record "
    "and reuse it, give the study as a file, or give `workspace`."
)


@dataclass(frozen=True)
class MeasurementPlan:
    """What a private study measures, and how it divides its budget. It is public."""

    study: PrivateStudy
    workload: Workload
    model_budget: PrivacyBudget
    score_budget: PrivacyBudget

    @classmethod
    def from_study(cls, study: PrivateStudy) -> MeasurementPlan:
        """Raises `StudyError` if a use case, threshold or formula does not suit the domain."""
        resolved, domain = study.resolved, study.domain
        workload = build_workload(resolved, domain)
        check_study(no_rows := domain.create_empty_table(), resolved)
        for formula in workload.formulas.values():  # An error must precede the charge.
            parse_expression(formula).evaluate(no_rows)
        releases_keys = needs_key_release(domain, workload)
        budget = PrivacyBudget.from_settings(study.settings, releases_keys=releases_keys)
        has_scored_uses = any(is_scored(a) for use in resolved.use_cases for a in use.analyses)
        score_rho = budget.rho * (_USE_CASE_SCORE_SHARE if has_scored_uses else _SCORE_SHARE)
        return cls(
            study,
            workload,
            replace(budget, rho=budget.rho - score_rho),
            PrivacyBudget(score_rho, 0.0, budget.rows_per_unit),
        )

    def measure_table(self, table: Table) -> NoisyMeasurements:
        """Draw new noisy measurements of `table`. The caller accounts for their privacy loss."""
        return measure_table(table, self.study.domain, self.workload, self.model_budget)

    def compute_key(self, table: Table) -> str:
        """A confidential hash of all that the measurements of `table` depend on, but for noise."""
        settings, use_cases = self.study.settings, self.study.resolved.use_cases
        columns = [
            (
                *(c.name, c.kind, c.role is Role.WEIGHT, c.required, c.ordered, c.levels is None),
                *(list_categories(c), c.minimum, c.maximum, c.decimals, c.resolution),
            )
            for c in self.study.domain.columns
        ]
        scored_analyses = [
            (index, use_case.where, analysis.label)
            for index, use_case in enumerate(use_cases)
            for analysis in filter(is_scored, use_case.analyses)
        ]
        parameters = (settings.epsilon, settings.delta, self.model_budget.rows_per_unit)
        parts = (hash_table_rows(table), columns, self.workload, scored_analyses, parameters)
        return hashlib.sha256(to_json(parts)).hexdigest()


@dataclass(frozen=True, repr=False, eq=False)
class _GuaranteedSynthesizer:
    """Records `guarantee` and `notices` in the provenance of each candidate."""

    synthesizer: FittedSynthesizer
    guarantee: Guarantee
    notices: tuple[str, ...]

    def sample(self, row_count: int, seed: Seed) -> Candidate:
        candidate = self.synthesizer.sample(row_count, seed)
        notices = (*candidate.provenance.notices, *self.notices)
        provenance = replace(candidate.provenance, guarantee=self.guarantee, notices=notices)
        return replace(candidate, provenance=provenance)


def fit_private_study(
    study: Study, data: InputData | None, seed: Seed, workspace: Path | None, progress: Progress
) -> tuple[FittedPipeline, PreprocessingReport]:
    """Prepare `data`, or else the input of `study`, and fit to it. The report is confidential."""
    plan = MeasurementPlan.from_study(resolve_private_study(study))
    table, preparation = build_private_table(plan.study, data)
    accountant = None if workspace is None else Accountant(workspace / study.name)
    return fit_private_pipeline(table, plan, seed, accountant, progress=progress), preparation


def fit_private_pipeline(
    table: Table,
    plan: MeasurementPlan,
    seed: Seed,
    accountant: Accountant | None,
    *,
    measures_scores: bool = False,
    progress: Progress = ignore_progress,
) -> FittedPipeline:
    """Fit a pipeline to noisy measurements of `table`. It holds no confidential row.

    With `accountant`, a new measurement is charged first, and a stored one is reused. `seed` has
    no effect on the noise. `measures_scores` adds the noisy scores, which need `accountant`.
    """
    study, resolved, domain = plan.study, plan.study.resolved, plan.study.domain
    settings = study.settings

    def draw_measurements() -> bytes:
        progress("Measuring with noise", 0, 1)
        return plan.measure_table(table).to_json()

    def draw_scores() -> bytes:
        row_count = math.ceil(_SCORED_ROW_COUNT / resolved.synthesis.implicates)
        sample = concat_rows(synthesizer.sample(row_count, seed.derive_child("scores")).implicates)
        comparison = ModelComparison(
            table, sample, measurements.row_count, measurements.weight_total
        )
        return to_json(measure_noisy_scores(comparison, resolved.use_cases, plan.score_budget))

    if accountant is None:
        measurements = NoisyMeasurements.from_json(draw_measurements())
    else:
        accountant.charge_measurement(key := plan.compute_key(table), settings)
        document = accountant.get_or_draw(key, "marginals", draw_measurements)
        measurements = NoisyMeasurements.from_json(document)
    progress("Fitting to the noisy measurements", 0, 1)
    synthesizer = fit_measurements(measurements, domain, resolved, resolved.synthesis, seed)
    scores: tuple[NoisyScore, ...] = ()
    if measures_scores:
        assert accountant is not None
        scores = _SCORES_ADAPTER.validate_json(accountant.get_or_draw(key, "scores", draw_scores))
    guarantee = Guarantee(
        settings.epsilon,
        settings.delta,
        plan.model_budget.rho + plan.score_budget.rho,
        study.describe_unit(),
        plan.model_budget.rows_per_unit,
        scores,
    )
    notices = [
        f"Differentially private with epsilon {settings.epsilon:g} and delta {settings.delta:g}, "
        f"for {guarantee.unit}."
    ]
    if study.original.unit:
        notices.append("Rows are drawn one by one, and have no id that links them.")
    if accountant is None:
        notices.append(_UNCHARGED_NOTICE)
    return FittedPipeline(
        _GuaranteedSynthesizer(synthesizer, guarantee, tuple(notices)),
        domain.create_empty_table(),
        resolved,
        resolved.synthesis,
        NO_DESIGN,
        resolved.synthesis.rows or measurements.row_count,
        weight_total=None,  # The synthesizer rakes the weights itself.
    )

"""Lets an audit decide the risk checks that one holdout cannot."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from synthwright.audit.recipe import Recipe, sample_units
from synthwright.audit.splits import SPLIT_COUNTS, audit_splits
from synthwright.core.candidate import Candidate, PartialImplicate
from synthwright.core.dataset import Dataset, list_private_tables
from synthwright.core.gold import GoldStandard
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.verdict import EvaluationResult, MetricCategory, Outcome
from synthwright.pipeline.related_audit import audit_dataset_splits
from synthwright.pipeline.synthesis import draw_implicates
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions

# These bound the time. Beside a holdout, a larger training table is not refitted at all.
_MAX_CELLS_BESIDE_HOLDOUT = 250_000
_MAX_CELLS_FOR_ALL_LOOKS = 75_000


def create_recipe(study: Study, plans: Sequence[Plan]) -> Recipe:
    """Return the recipe that fits each of `plans` on its own, and pools their implicates."""
    return partial(_draw_pooled_candidate, study, tuple(plans))


def _draw_pooled_candidate(
    study: Study, plans: Sequence[Plan], training: Table, reference: Table, seed: Seed
) -> Candidate:
    candidates = [
        draw_implicates(
            training,
            SynthesisOptions(study, plan, cutoff_secret=seed),
            seed.derive_child("plan", index),
            reference,
        )
        for index, plan in enumerate(plans)
    ]
    return replace(candidates[0], implicates=sum((c.implicates for c in candidates), ()))


def is_audit_applicable(gold: GoldStandard[Any], study: Study, earlier: Sequence[Any]) -> bool:
    """Whether an audit may decide what the holdout of `gold` leaves inconclusive.

    It can stand for the `earlier` releases only if it can draw their like from `gold`.
    """
    if study.synthesis.is_partial or study.gold.holdout == 0:
        return False
    is_large = _count_cells(gold.training) > _MAX_CELLS_BESIDE_HOLDOUT
    if len(gold.holdout) + len(gold.sealed) and (is_large or study.gold.holdout is not None):
        return False
    kinds = {column.name: column.kind for column in gold.training.columns}
    return all(
        not any(isinstance(part, PartialImplicate) for part in list_private_tables(table).values())
        and all(
            kinds.get(c.name) is c.kind for c in table.columns if c.name not in study.unit_columns
        )
        for table in earlier
    )


def _count_cells(data: Table | Dataset) -> int:
    return sum(table.frame.size for table in list_private_tables(data).values())


def add_audit_evidence(
    verdict: EvaluationResult,
    gold: GoldStandard[Any],
    study: Study,
    plans: Sequence[Plan],
    seed: Seed,
    progress: Progress,
) -> EvaluationResult:
    """Replace the inconclusive risk checks of `verdict` by those of an audit of `plans`, pooled.

    A check that the candidate itself passes or fails stands, and so does one that the audit
    cannot measure.
    """
    undecided = [
        check
        for check in verdict.checks
        if check.outcome is Outcome.INCONCLUSIVE
        and check.measurement.concern is MetricCategory.RISK
    ]
    if not any(check.blocking for check in undecided):
        return verdict
    if len(gold.combined) > len(gold.training):  # The release also has the held-out rows' number.
        plans = [p.model_copy(update={"rows": p.rows or len(gold.combined)}) for p in plans]
    is_small = _count_cells(gold.training) <= _MAX_CELLS_FOR_ALL_LOOKS
    recipe, split_counts = create_recipe(study, plans), SPLIT_COUNTS[: None if is_small else 2]
    if isinstance(gold.training, Dataset):
        audit = audit_dataset_splits(
            gold.training, recipe, study, seed, undecided, split_counts, progress
        )
    else:
        audit = audit_splits(
            sample_units(gold.training, seed),
            recipe,
            study,
            seed,
            check_names={check.name for check in undecided},
            split_counts=split_counts,
            progress=progress,
        )
    audited = {check.name: check for check in audit.checks if check.measurement.value is not None}
    measurements = [check.measurement for check in audited.values()]
    replaced_keys = {(m.metric, m.subgroup) for m in measurements}
    measurements += [m for m in verdict.measurements if (m.metric, m.subgroup) not in replaced_keys]
    return replace(
        verdict,
        checks=tuple(audited.get(check.name, check) for check in verdict.checks),
        measurements=tuple(measurements),
        refit_count=audit.refit_count,
    )

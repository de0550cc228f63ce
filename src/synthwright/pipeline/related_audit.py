"""The audit by random splits for related tables, whose checks are named `table: check`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from synthwright.audit.splits import choose_holdout_fraction, judge_splits
from synthwright.core.dataset import Dataset, get_unit_table
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.verdict import CheckResult, EvaluationResult, Measurement, Outcome
from synthwright.evaluation.related.context import DatasetContext
from synthwright.gold.related_holdout import split_data
from synthwright.schemas.study import Study
lazy from synthwright.evaluation.related.evaluator import evaluate_dataset


def audit_dataset_splits(
    dataset: Dataset,
    recipe: Callable[..., Any],
    study: Study,
    seed: Seed,
    checks: Sequence[CheckResult],
    split_counts: Sequence[int],
    progress: Progress,
) -> EvaluationResult:
    """Decide the risk `checks` from refits of `recipe` on random splits of the units.

    A check that was advisory only for want of units blocks again if the audit fails it.
    """
    limits = {limit.name: limit for limit in study.thresholds.resolve_limits()}
    limit_by_check = {
        check.name: limits.get(check.name) or limits[check.name.partition(": ")[2]]
        for check in checks
    }
    pairs = [
        (limit_by_check[c.name].model_copy(update={"name": c.name, "blocking": c.blocking}), c.name)
        for c in checks
    ]
    metric_by_check = {name: limit.metric for name, limit in limit_by_check.items()}
    measure_split = partial(_measure_split, dataset, recipe, study, seed, metric_by_check)
    audit = judge_splits(pairs, measure_split, study, len(dataset), split_counts, progress)
    titles = {check.name: check.title for check in checks}
    audited = tuple(
        replace(
            check,
            title=titles[check.name],
            blocking=check.blocking
            or (check.outcome is Outcome.FAIL and limit_by_check[check.name].blocking),
        )
        for check in audit.checks
    )
    return replace(audit, checks=audited)


def _measure_split(
    dataset: Dataset,
    recipe: Callable[..., Any],
    study: Study,
    audit_seed: Seed,
    metric_by_check: Mapping[str, str],
    check_names: Collection[str],
    split_index: int,
) -> Mapping[str, list[Measurement]]:
    """The worst measurement of each of `check_names` on one split."""
    seed = audit_seed.derive_child("split", split_index)
    fraction = choose_holdout_fraction(get_unit_table(dataset))
    gold = split_data(dataset, study, seed, holdout_fraction=fraction)
    candidate = recipe(gold.training, dataset, seed.derive_child("synthesis"))
    context = DatasetContext(gold, candidate, study, seed.derive_child("evaluation"), sealed=True)
    metrics = {metric_by_check[name] for name in check_names}
    verdict = evaluate_dataset(
        context, (), None, ignore_progress, everything=False, risk=True, metrics=metrics
    )
    return {
        name: [check.measurement for check in verdict.checks if check.name == name]
        for name in check_names
    }

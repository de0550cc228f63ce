"""An audit of the private mechanism: a lower bound on its epsilon, to hold to the stated one.

It attacks the noisy measurements, which disclose at least as much as any file drawn from them.
Each refit includes each of many canaries at random. Under epsilon-differential privacy, no guess
at an inclusion is right with odds above exp(epsilon) (Steinke, Nasr and Jagielski 2023).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import betaincinv, logit, ndtri

from synthwright.audit.recipe import sample_units
from synthwright.audit.report import FALSE_POSITIVE_RATE, AttackResult, AuditReport, TargetGroup
from synthwright.audit.scoring import CURVE_RATES, compute_tpr
from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import iterate_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.core.verdict import EvaluationResult, Measurement, MetricCategory
from synthwright.evaluation.intervals import compute_wilson_interval
from synthwright.evaluation.thresholds import apply_threshold
from synthwright.schemas.study import Study
from synthwright.schemas.thresholds import ResolvedThreshold
from synthwright.synthesis.private.encoding import encode_cells
from synthwright.synthesis.private.measurements import NoisyMeasurements

type Mechanism = Callable[[Table], NoisyMeasurements]

REFIT_COUNT = 24
CANARY_COUNT = 400
_MAX_UNITS = 5000
_GUESSED_FRACTIONS = (0.01, 0.05, 0.25)  # Of the canaries, at each end of the scores.
_MIN_SCALE = 0.1  # Keeps the attack's equations well conditioned if there is no noise.


def audit_mechanism(
    table: Table,
    mechanism: Mechanism,
    study: Study,
    seed: Seed,
    *,
    refit_count: int = REFIT_COUNT,
    progress: Progress = ignore_progress,
) -> AuditReport:
    """Attack `mechanism` on a sample of `table`, and compare the bound with the study's epsilon.

    The measurements are neither stored nor charged, and only scores leave this function.
    """
    settings = study.differential_privacy
    assert settings is not None
    fixed, rng = sample_units(table, seed, _MAX_UNITS), seed.create_rng("canaries")
    canaries = table.take(rng.choice(len(table), CANARY_COUNT, len(table) < CANARY_COUNT))
    is_included = rng.random((refit_count, CANARY_COUNT)) < 0.5
    score_refit = partial(_score_refit, fixed, canaries, settings.rows_per_unit or 1, mechanism)
    results: list[Floats] = []
    for result in map_distributed(score_refit, list(is_included), locally=iterate_on_threads):
        results.append(result)
        progress("Measuring with canaries", len(results), refit_count)
    attack = _evaluate_scores(np.array(results), is_included, 1 - study.thresholds.confidence)
    note = f"From {refit_count} measurements, each with {CANARY_COUNT} canaries."
    measurement = Measurement("audit_epsilon", MetricCategory.RISK, attack.epsilon, note=note)
    limit = ResolvedThreshold(
        name="audit_epsilon",
        metric="audit_epsilon",
        limit=settings.epsilon,
        source="The study's differential_privacy.epsilon.",
    )
    verdict = EvaluationResult((apply_threshold(limit, [measurement], len(table)),), (measurement,))
    return AuditReport(verdict, (attack,), is_sampled=len(fixed) < len(table))


def _score_refit(
    fixed: Table, canaries: Table, rows_per_unit: int, mechanism: Mechanism, is_included: Mask
) -> Floats:
    """Measure `fixed` with the included `canaries`, and estimate each canary's inclusion.

    A canary is a unit that repeats one row `rows_per_unit` times, which is the worst case. The
    estimate is a ridge regression of the noisy counts, and does not use `is_included`.
    """
    indices = np.repeat(np.flatnonzero(is_included), rows_per_unit)
    units = None if fixed.units is None else indices
    measurements = mechanism(concat_rows([fixed, replace(canaries.take(indices), units=units)]))
    gram, scores = 4 * np.eye(len(canaries)), np.zeros(len(canaries))  # The prior variance is 1/4.
    for cells, counts, scale in _iterate_tables(measurements, concat_rows([fixed, canaries])):
        fixed_cells, canary_cells = np.split(cells, [len(fixed)])
        fixed_counts = np.bincount(fixed_cells, minlength=len(counts))
        expected = (
            fixed_counts + rows_per_unit * np.bincount(canary_cells, minlength=len(counts)) / 2
        )
        weight = rows_per_unit / max(scale, _MIN_SCALE) ** 2
        scores += weight * (counts - expected)[canary_cells]
        gram += weight * rows_per_unit * (canary_cells[:, None] == canary_cells)
    return np.asarray(np.linalg.solve(gram, scores))


def _iterate_tables(
    measurements: NoisyMeasurements, table: Table
) -> Iterator[tuple[Ints, Floats, float]]:
    """For each histogram and marginal: the cell of each row, the noisy counts and their scale."""
    codes = []
    for histogram in measurements.histograms:
        cells = encode_cells(table, histogram)
        codes.append(np.array(histogram.codes)[cells])
        yield cells, np.array(histogram.counts, np.float64), histogram.scale
    for marginal in measurements.marginals:
        groups = [np.array(view.groups)[codes[view.column]] for view in marginal.views]
        cells = np.asarray(np.ravel_multi_index(groups, [view.size for view in marginal.views]))
        yield cells, np.array(marginal.counts), marginal.scale


def _evaluate_scores(scores: Floats, is_included: Mask, alpha: float) -> AttackResult:
    """Guess that the highest `scores` are included and the lowest are not, and bound epsilon."""
    ranked = is_included.ravel()[np.argsort(scores, axis=None, kind="stable")]
    sizes = np.ceil(np.multiply(_GUESSED_FRACTIONS, ranked.size)).astype(np.int64)
    hits = np.array([(~ranked[:size]).sum() + ranked[-size:].sum() for size in sizes])

    def bound_epsilon(hit_counts: Ints) -> float:
        lower = betaincinv(
            np.maximum(hit_counts, 1), 2 * sizes - hit_counts + 1, alpha / len(sizes)
        )
        return float(max(logit(lower).max(), 0))

    tpr = float(compute_tpr(scores, is_included, FALSE_POSITIVE_RATE)[0])
    tpr_low, tpr_high = compute_wilson_interval(tpr, int(is_included.sum()), -ndtri(alpha))
    curve = compute_tpr(scores, is_included, CURVE_RATES)
    return AttackResult(
        TargetGroup.CANARIES,
        scores.shape[1],
        len(scores),
        tpr,
        tpr_low,
        tpr_high,
        bound_epsilon(hits),
        bound_epsilon(2 * sizes),
        tuple(zip(CURVE_RATES.tolist(), curve.tolist(), strict=True)),
    )

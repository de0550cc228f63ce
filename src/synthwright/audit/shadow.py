"""Membership inference with shadow models, against isolated units, canaries and typical units."""

from dataclasses import dataclass

import numpy as np

from synthwright.audit.features import COUNT_BLOCKS, FeatureBlock
from synthwright.audit.recipe import Recipe
from synthwright.audit.refits import run_refits
from synthwright.audit.report import AttackResult, TargetGroup
from synthwright.audit.targets import EncodedUnits, add_canaries, select_isolated_units
from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS
from synthwright.core.errors import DataError
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_code
from synthwright.core.verdict import Measurement, MetricCategory
from synthwright.schemas.study import Study

REFIT_COUNT = 400
MAX_UNITS, MAX_ROWS = 5000, 15_000
"""A larger table is sampled, keeping its most isolated units."""

MIN_AUDITED_UNITS = 100
_MAX_ISOLATED_COUNT = 30
_UNITS_PER_ISOLATED_TARGET = 16  # So that a refit of a small table keeps nearly all its units.
_BLOCKS = (*COUNT_BLOCKS, FeatureBlock.DISTANCES)
_LIMITED_GROUPS = (TargetGroup.ISOLATED, TargetGroup.CANARIES)


@dataclass(frozen=True, repr=False, eq=False)
class ShadowSample:
    """The rows that shadow models are fitted on."""

    units: EncodedUnits
    source_rows: Ints  # Each row's index in the full table.
    isolated_units: Ints


@dataclass(frozen=True, repr=False, eq=False)
class ShadowResult:
    attacks: tuple[AttackResult, ...]
    exposed_rows: Ints  # Confidential: the isolated units' rows in the full table, worst first.
    exposed_rates: Floats  # The true-positive rate for the unit of each of `exposed_rows`.

    def build_measurements(self) -> dict[str, Measurement]:
        """The metrics `audit_tpr` and `audit_epsilon`, by name."""
        attacks = {attack.group: attack for attack in self.attacks}
        isolated = attacks[TargetGroup.ISOLATED]
        note = f"From {isolated.refit_count} shadow models."
        epsilon = max(attacks[group].epsilon for group in _LIMITED_GROUPS)
        measurements = (
            Measurement(
                "audit_tpr", MetricCategory.RISK, isolated.tpr, isolated.tpr_low, isolated.tpr_high,
                note=note,
            ),
            Measurement("audit_epsilon", MetricCategory.RISK, epsilon, note=note),
        )  # fmt: skip
        return {measurement.metric: measurement for measurement in measurements}


def draw_shadow_sample(table: Table, seed: Seed, max_units: int = MAX_UNITS) -> ShadowSample:
    """Select the most isolated units of `table`, and a sample of `max_units` with them."""
    units, rng = EncodedUnits(table), seed.create_rng("shadow sample")
    if units.unit_count < MIN_AUDITED_UNITS:
        raise DataError(
            f"An audit needs at least {MIN_AUDITED_UNITS} units. Add rows to the input."
        )
    count = min(_MAX_ISOLATED_COUNT, units.unit_count // _UNITS_PER_ISOLATED_TARGET)
    isolated_units = select_isolated_units(units, count, rng)
    priorities = rng.random(units.unit_count)
    priorities[isolated_units] = -1
    max_units = max(min(max_units, MAX_ROWS * units.unit_count // len(table)), MIN_AUDITED_UNITS)
    kept_units = np.sort(np.argsort(priorities)[:max_units])
    source_rows = np.flatnonzero(np.isin(units.unit_indices, kept_units))
    return ShadowSample(
        EncodedUnits(table.take(source_rows)),
        source_rows,
        np.searchsorted(kept_units, isolated_units),
    )


def attack_with_shadow_models(
    sample: ShadowSample,
    recipe: Recipe,
    study: Study,
    seed: Seed,
    *,
    refit_count: int = REFIT_COUNT,
    progress: Progress = ignore_progress,
) -> ShadowResult:
    """Measure how well an attacker who knows every other row detects each group of targets."""
    rng, isolated_units = seed.create_rng("targets"), sample.isolated_units
    real_count, group_size = sample.units.unit_count, len(isolated_units) // 3
    other_units = np.setdiff1d(np.arange(real_count), isolated_units)
    typical_units = rng.choice(other_units, group_size, replace=False)
    real_targets = np.concatenate([isolated_units, typical_units])
    units = EncodedUnits(add_canaries(sample.units, study, group_size, real_targets, rng))
    targets = {
        TargetGroup.ISOLATED: isolated_units,
        TargetGroup.CANARIES: np.arange(real_count, units.unit_count),
        TargetGroup.TYPICAL: typical_units,
    }
    is_used = ~_flag_cutoff_cells(units, np.concatenate(list(targets.values())))
    refits = run_refits(units, targets, is_used, recipe, refit_count, seed, progress)
    # `audit_epsilon` is the larger of the limited groups' bounds, so they share the error rate.
    alpha = (1 - study.thresholds.confidence) / len(_LIMITED_GROUPS)
    results = {group: refits.attack_group(group, _BLOCKS, alpha) for group in targets}
    rates = results[TargetGroup.ISOLATED][1]
    order = np.argsort(-rates, kind="stable")
    row_groups = [sample.units.find_rows(unit) for unit in isolated_units[order]]
    return ShadowResult(
        tuple(result for result, _ in results.values()),
        sample.source_rows[np.concatenate(row_groups)],
        np.repeat(rates[order], list(map(len, row_groups))),
    )


def _flag_cutoff_cells(units: EncodedUnits, targets: Ints) -> Mask:
    """The cells whose value has `MIN_UNITS` holders with all `targets`, and fewer without them.

    The cut-off itself discloses such a target, whatever the method. `audit.cutoffs` measures that.
    """
    is_fixed = ~np.isin(units.unit_indices, targets)
    is_at_cutoff = np.zeros(units.rows.values.shape, bool)
    for column, codes in enumerate(units.rows.values):
        code_count = codes.max() + 1
        totals = count_units_per_code(codes, code_count, units.unit_indices)
        fixed = count_units_per_code(codes[is_fixed], code_count, units.unit_indices[is_fixed])
        is_at_cutoff[column] = ((totals >= MIN_UNITS) & (fixed < MIN_UNITS))[codes]
    return is_at_cutoff

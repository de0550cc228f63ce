"""Probes of the synthesis's fixed cut-offs, by an attacker who knows every other row."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd

from synthwright.audit.features import FeatureBlock
from synthwright.audit.recipe import Recipe
from synthwright.audit.refits import run_refits
from synthwright.audit.report import AttackResult, TargetGroup
from synthwright.audit.targets import EncodedUnits, compute_extremeness
from synthwright.core.arrays import Ints, Mask
from synthwright.core.candidate import Candidate
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_code
from synthwright.gold.holdout import split_holdout
from synthwright.schemas.study import Study

PROBE_REFIT_COUNT = 120
_MARGIN_TARGET_COUNT = 10
_MAX_DISCRETE_NUMBERS = 30
_CUTOFF_KINDS = {
    TargetGroup.LABEL_CUTOFF: ColumnType.CATEGORY,
    TargetGroup.NUMBER_CUTOFF: ColumnType.NUMBER,
}
_BLOCKS = {
    TargetGroup.NUMBER_CUTOFF: (FeatureBlock.VALUES,),
    TargetGroup.LABEL_CUTOFF: (FeatureBlock.VALUES,),
    TargetGroup.TAIL: (FeatureBlock.TAILS,),
    TargetGroup.MARGINS: (FeatureBlock.VALUES, FeatureBlock.ONE_WAY),
}


def probe_cutoffs(
    table: Table,
    recipe: Recipe,
    study: Study,
    seed: Seed,
    *,
    holdout_fraction: float = 0.0,
    refit_count: int = PROBE_REFIT_COUNT,
    progress: Progress = ignore_progress,
) -> tuple[AttackResult, ...]:
    """Attack the fifth holder of a value, the holder of the most extreme number, and the margins.

    A probe is omitted if `table` has no column for it. Each refit holds out `holdout_fraction` of
    the units, as a run does, and the attacker does not know which.
    """
    rng = seed.create_rng("probes")
    holder_masks: dict[TargetGroup, tuple[str, Mask]] = {}
    is_kept, is_free = np.ones(len(table), bool), np.ones(len(table), bool)
    units = EncodedUnits(table)
    for group, kind in _CUTOFF_KINDS.items():
        if value := _find_rarest_releasable_value(units, kind, is_kept, is_free):
            # Dropping all but `MIN_UNITS` holders keeps the rules, which a new value could violate.
            holders = rng.permutation(np.unique(units.unit_indices[value[1]]))
            is_kept &= ~np.isin(units.unit_indices, holders[MIN_UNITS:])
            is_free &= ~np.isin(units.unit_indices, holders)
            holder_masks[group] = value
    units, is_free = EncodedUnits(table.take(is_kept)), is_free[is_kept]
    targets: dict[TargetGroup, Ints] = {}
    is_used = np.zeros(units.rows.values.shape, bool)

    def add_target(group: TargetGroup, name: str, row_index: int) -> None:
        targets[group] = units.unit_indices[[row_index]]
        is_used[units.encoder.names.index(name), row_index] = True
        is_free[units.unit_indices == targets[group]] = False

    for group, (name, is_holder) in holder_masks.items():
        add_target(group, name, int(is_holder[is_kept].argmax()))
    extremeness = {
        name: is_free * np.abs(distances)
        for name, distances in compute_extremeness(units.table).items()
        if table.frame[name].nunique() > _MAX_DISCRETE_NUMBERS
    }
    if any(distances.any() for distances in extremeness.values()):
        name = max(extremeness, key=lambda name: extremeness[name].max())
        add_target(TargetGroup.TAIL, name, int(extremeness[name].argmax()))
    free_units = rng.permutation(np.unique(units.unit_indices[is_free]))
    targets[TargetGroup.MARGINS] = free_units[:_MARGIN_TARGET_COUNT]
    is_used[:, np.isin(units.unit_indices, targets[TargetGroup.MARGINS])] = True
    if holdout_fraction:
        recipe = partial(_draw_after_split, recipe, study, holdout_fraction)
    refits = run_refits(units, targets, is_used, recipe, refit_count, seed, progress)
    alpha = 1 - study.thresholds.confidence
    return tuple(refits.attack_group(group, _BLOCKS[group], alpha)[0] for group in targets)


def measure_cutoff_share(table: Table) -> float:
    """The fraction of units with a label or discrete number that exactly `MIN_UNITS` units hold."""
    units, is_holder = EncodedUnits(table), np.zeros(len(table), bool)
    for kind in _CUTOFF_KINDS.values():
        for _, _, counts in _count_holders(units, kind, np.ones(len(table), bool)):
            is_holder |= counts == MIN_UNITS
    return len(np.unique(units.unit_indices[is_holder])) / units.unit_count


def _draw_after_split(
    recipe: Recipe, study: Study, fraction: float, training: Table, reference: Table, seed: Seed
) -> Candidate:
    gold = split_holdout(training, study, seed, holdout_fraction=fraction)
    return recipe(gold.training, reference, seed)


def _count_holders(
    units: EncodedUnits, kind: ColumnType, is_kept: Mask
) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield the name, the codes and each row's holder count for the discrete columns of `kind`.

    Only the rows `is_kept` count. A blank or a public value has the count 0.
    """
    for name in units.encoder.names:
        column, values = units.table.get_column(name), units.table.frame[name]
        if column.kind is not kind or column.separator:
            continue
        public: Sequence[str | float] = column.public
        if kind is ColumnType.NUMBER:
            if values.nunique() > _MAX_DISCRETE_NUMBERS:
                continue
            public = pd.to_numeric(pd.Series(public, dtype=object), errors="coerce").tolist()
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        counts = count_units_per_code(codes[is_kept], codes.max() + 1, units.unit_indices[is_kept])
        yield name, codes, counts[codes] * (values.notna() & ~values.isin(public)).to_numpy()


def _find_rarest_releasable_value(
    units: EncodedUnits, kind: ColumnType, is_kept: Mask, is_free: Mask
) -> tuple[str, Mask] | None:
    """The column and the rows of the value with the fewest holders, but at least `MIN_UNITS`.

    Values of more than half the units, or of a kept row that is not `is_free`, are passed over.
    """
    candidates = []
    for name, codes, counts in _count_holders(units, kind, is_kept):
        is_eligible = (counts >= MIN_UNITS) & (counts <= units.unit_count / 2)
        is_eligible &= ~np.isin(codes, codes[is_kept & ~is_free])
        if is_eligible.any():
            row_index = np.flatnonzero(is_eligible)[counts[is_eligible].argmin()]
            candidates.append((counts[row_index], name, is_kept & (codes == codes[row_index])))
    return min(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None

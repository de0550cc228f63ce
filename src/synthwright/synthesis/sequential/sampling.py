"""Sampling of complete rows, column by column, with restarts until all constraints hold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.errors import StudyError
from synthwright.core.jit import map_on_threads
from synthwright.core.seed import Seed
from synthwright.schemas.plan import Protection
from synthwright.synthesis.constraints.base import Constraint, SolvableConstraint
from synthwright.synthesis.constraints.repair import MAX_TRIAL_ROWS, ConstraintRepair
from synthwright.synthesis.protection import interpolate_settings
from synthwright.synthesis.sequential import calibration
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.estimating_equations import UseCaseEquations
from synthwright.synthesis.sequential.fitting import TrainingData
from synthwright.synthesis.sequential.row_batch import RowBatch, allocate_column
from synthwright.synthesis.sequential.use_case_calibration import build_use_case_target

CHUNK_ROWS = 16_384  # Fewer rows are one chunk. More are chunks of up to twice as many.
RESTART_TRIAL_COUNTS = (4, 16, 4, 16, 64, *[256] * 16)  # Trials per row in each restart round.
# This many rounds restart only from the violated constraint's previous column.
PARTIAL_RESTART_ROUNDS = 2
SOFT_CONSTRAINT_ROUNDS = (2, 3)  # The rounds that also restart rows with a soft violation.
BACKTRACK_TRIAL_COUNTS = (4, 16)  # From a soft constraint's previous column, then its first.
MAX_FAILED_TRIALS = 1000  # Stop after a round with this many trials and no success.
_NO_VIOLATION, _SOFT_VIOLATION, _HARD_VIOLATION = range(3)


class _SamplingResult(NamedTuple):
    batch: RowBatch
    severities: Ints  # Each row's most severe violation.
    sampler_indices: Ints  # The index of the sampler at which it occurred.


def sample_calibrated_rows(
    samplers: Sequence[ColumnSampler],
    conditioning: RowBatch,
    training: TrainingData,
    target_rows: Ints,
    protection: Protection | float,
    seed: Seed,
    equations: UseCaseEquations | None = None,
    *,
    is_block: bool = False,
) -> RowBatch:
    """Sample several alternatives per row, and select those that best match `target_rows`.

    `target_rows` are indices into `training`. The `equations` of the use cases are matched exactly.
    If `training` `is_block` of a larger table, the levels that are sparse in it keep their rate.
    """
    row_count = conditioning.row_count
    alternative_count = calibration.get_alternative_count(row_count, len(training.columns))
    pool = sample_rows(
        samplers, conditioning.take(np.tile(np.arange(row_count), alternative_count)), seed
    )
    names = [name for name in training.columns if name in pool.encoded]
    if is_block:
        _fix_sparse_rows(pool, training, row_count, interpolate_settings(protection).min_cell_units)
    units = target_rows if training.units is None else training.units[target_rows]
    target = None if equations is None else build_use_case_target(equations, target_rows, units)
    selected = calibration.select_calibrated_rows(
        [training.columns[name].take(target_rows) for name in names],
        [pool.encoded[name] for name in names],
        row_count,
        interpolate_settings(protection),
        rows_per_unit=len(target_rows) / len(pd.unique(units)),
        fixed_indices=[index for index, name in enumerate(names) if name in conditioning.encoded],
        compute_deviations=None if target is None else partial(target.compute_deviations, pool),
    )
    return pool.take(selected)


def _fix_sparse_rows(
    pool: RowBatch, training: TrainingData, row_count: int, min_rows: float
) -> None:
    """Overwrite an alternative in `pool` with its row's first, if either has a sparse level.

    Selection would round such a level's expected count down in every block.
    """
    is_sparse = np.zeros(pool.row_count, np.bool_)
    for name, encoded in pool.encoded.items():
        counts = np.bincount(training.columns[name].codes, minlength=encoded.encoder.size)
        counts[encoded.encoder.unordered_count :] = len(is_sparse)
        if (counts[counts > 0] < min_rows).any():
            is_sparse |= (counts < min_rows)[encoded.codes]
    indices = np.flatnonzero(is_sparse.reshape(-1, row_count) | is_sparse[:row_count])
    pool.assign_rows(indices, pool.take(indices % row_count))


def sample_rows(samplers: Sequence[ColumnSampler], conditioning: RowBatch, seed: Seed) -> RowBatch:
    """Return `conditioning` with one sampled column for each of `samplers`.

    Chunks run on threads, each with a separate generator derived from `seed`.
    """
    if conditioning.row_count < CHUNK_ROWS:
        return _sample_chunk(samplers, conditioning, seed.create_rng(0))
    chunk_count = 2 * math.ceil(conditioning.row_count / (4 * CHUNK_ROWS))  # Even, for two cores.
    sampled = {
        sampler.step.column: allocate_column(sampler.target, conditioning.row_count)
        for sampler in samplers
    }
    combined = replace(conditioning, encoded=conditioning.encoded | sampled, clamped={})

    def sample_into_chunk(chunk_index: int) -> None:
        start, end = (
            index * conditioning.row_count // chunk_count
            for index in (chunk_index, chunk_index + 1)
        )
        chunk = _sample_chunk(
            samplers, conditioning.take(np.arange(start, end)), seed.create_rng(chunk_index)
        )
        chunk.encoded = {name: chunk.encoded[name] for name in sampled}
        combined.assign_rows(slice(start, end), chunk)

    map_on_threads(sample_into_chunk, range(chunk_count))
    return combined


def _sample_chunk(
    samplers: Sequence[ColumnSampler], conditioning: RowBatch, rng: np.random.Generator
) -> RowBatch:
    """Sample a chunk, restarting each row whose earlier columns leave no feasible value.

    Partial restarts come first, since they preserve the distribution of the earlier columns.
    """
    result = _, severities, sampler_indices = sample_columns(
        0, samplers, conditioning, rng, backtracks=True
    )
    for round_index, trial_count in enumerate(RESTART_TRIAL_COUNTS):
        max_severity = _NO_VIOLATION if round_index in SOFT_CONSTRAINT_ROUNDS else _SOFT_VIOLATION
        pending_rows = np.flatnonzero(severities > max_severity)
        if not len(pending_rows):
            continue
        if round_index < PARTIAL_RESTART_ROUNDS:
            failed_indices = sampler_indices[pending_rows]
            for index in np.unique(failed_indices):
                start_index = _find_restart_index(samplers, index)
                _restart_rows(
                    start_index,
                    samplers,
                    result,
                    pending_rows[failed_indices == index],
                    trial_count,
                    rng,
                )
            continue
        has_improved = _restart_rows(0, samplers, result, pending_rows, trial_count, rng)
        if (
            not has_improved
            and len(pending_rows) * trial_count >= MAX_FAILED_TRIALS
            and max_severity != _NO_VIOLATION
        ):
            break
    if (severities == _HARD_VIOLATION).any():
        raise StudyError(
            _format_infeasibility_error(samplers[sampler_indices[severities.argmax()]])
        )
    return result.batch


def _restart_rows(
    start_index: int,
    samplers: Sequence[ColumnSampler],
    result: _SamplingResult,
    row_indices: Ints,
    trial_count: int,
    rng: np.random.Generator,
) -> bool:
    """Resample `row_indices` from the sampler at `start_index`. Return whether any row improved."""
    trial_count = min(trial_count, max(MAX_TRIAL_ROWS // len(row_indices), 1))
    resampled_names = {sampler.step.column for sampler in samplers[start_index:]}
    conditioning = result.batch.take(
        np.tile(row_indices, trial_count), result.batch.encoded.keys() - resampled_names
    )
    conditioning.clamped = {
        name: is_clamped
        for name, is_clamped in conditioning.clamped.items()
        if name not in resampled_names
    }
    trial, severities, sampler_indices = sample_columns(start_index, samplers, conditioning, rng)
    best_trials = severities.reshape(trial_count, -1).argmin(axis=0)
    best = best_trials * len(row_indices) + np.arange(len(row_indices))
    is_improved = severities[best] < result.severities[row_indices]
    row_indices, best = row_indices[is_improved], best[is_improved]
    result.batch.assign_rows(row_indices, trial.take(best, resampled_names))
    result.severities[row_indices] = severities[best]
    result.sampler_indices[row_indices] = sampler_indices[best]
    return len(row_indices) > 0


def sample_columns(
    start_index: int,
    samplers: Sequence[ColumnSampler],
    conditioning: RowBatch,
    rng: np.random.Generator,
    *,
    backtracks: bool = False,
) -> _SamplingResult:
    """Sample the columns of `samplers` from `start_index` once, with repairs but no restart."""
    batch = replace(
        conditioning, encoded=dict(conditioning.encoded), clamped=dict(conditioning.clamped)
    )
    severities, sampler_indices = np.zeros((2, batch.row_count), np.int32)
    for index, sampler in enumerate(samplers[start_index:], start_index):
        proposal = sampled, is_releasable = sampler.propose_values(batch, rng)
        pending_rows: Ints = (
            np.arange(batch.row_count) if sampler.constraints else np.flatnonzero(~is_releasable)
        )
        column_severities = np.zeros(batch.row_count, np.int32)
        for constraints, severity in _list_repair_passes(sampler.constraints):
            if len(pending_rows):
                repair = ConstraintRepair(sampler, constraints, batch, proposal, pending_rows)
                repair.repair_rows(rng)
                pending_rows = repair.pending_rows
                column_severities[pending_rows] = severity
                if len(repair.clamped_rows):
                    batch.get_clamped_mask(sampler.step.column)[repair.clamped_rows] = True
        batch.encoded[sampler.step.column] = sampled
        if backtracks and (column_severities == _SOFT_VIOLATION).any():
            _backtrack_rows(samplers[: index + 1], batch, column_severities, rng)
        is_worsened = column_severities > severities
        severities[is_worsened], sampler_indices[is_worsened] = (
            column_severities[is_worsened],
            index,
        )
    return _SamplingResult(batch, severities, sampler_indices)


def _list_repair_passes(
    constraints: Sequence[Constraint],
) -> list[tuple[Sequence[Constraint], int]]:
    """Return all `constraints`, then the hard ones with the equations, then the hard ones alone."""
    hard = [each for each in constraints if each.is_hard]
    essential = [
        each for each in constraints if each.is_hard or isinstance(each, SolvableConstraint)
    ]
    soft_passes = [
        (subset, _SOFT_VIOLATION)
        for subset, smaller in ((constraints, essential), (essential, hard))
        if len(subset) > len(smaller)
    ]
    return [*soft_passes, (hard, _HARD_VIOLATION)]


def _backtrack_rows(
    samplers: Sequence[ColumnSampler], batch: RowBatch, severities: Ints, rng: np.random.Generator
) -> None:
    """Resample the rows with a soft violation at the last of `samplers`, from an earlier column.

    A row of a wide table meets many constraints, and would seldom pass them all after a restart.
    """
    result = _SamplingResult(batch, severities, np.zeros_like(severities))
    for trial_count, select_index in zip(BACKTRACK_TRIAL_COUNTS, (max, min), strict=True):
        if not len(row_indices := np.flatnonzero(severities == _SOFT_VIOLATION)):
            return
        failed = batch.take(row_indices)
        names = {
            name for each in samplers[-1].constraints for name in each.find_violated_columns(failed)
        }
        indices = [i for i, sampler in enumerate(samplers[:-1]) if sampler.step.column in names]
        if indices:
            _restart_rows(select_index(indices), samplers, result, row_indices, trial_count, rng)


def _find_restart_index(samplers: Sequence[ColumnSampler], index: int) -> int:
    """Return the index of the last earlier column in the constraints or formula at `index`."""
    sampler = samplers[index]
    referenced_names = {name for constraint in sampler.constraints for name in constraint.columns}
    referenced_names.update(sampler.step.predictors if sampler.step.formula else ())
    return max(
        (
            earlier_index
            for earlier_index in range(index)
            if samplers[earlier_index].step.column in referenced_names
        ),
        default=index,
    )


def _format_infeasibility_error(sampler: ColumnSampler) -> str:
    texts = dict.fromkeys(
        f"`{constraint.text}`" for constraint in sampler.constraints if constraint.is_hard
    )
    requirements = texts or ["its declared domain"]
    return (
        f"For some rows, no value of {sampler.step.column} that may be released satisfies "
        f"{' and '.join(requirements)}. It may take a rare category: declare that public or "
        "merge it. Otherwise relax the rule, or synthesize more of the columns that it names."
    )

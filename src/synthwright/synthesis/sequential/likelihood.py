"""The probability that a column's sampler draws a given value, for each row of a batch."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.synthesis.constraints.base import SolvableConstraint
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.methods import DERIVED, MAPPED, METHODS, NESTED
from synthwright.synthesis.methods.boosted import BoostedModel
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.fitting import fit_column_samplers
from synthwright.synthesis.sequential.row_batch import RowBatch
from synthwright.synthesis.sequential.sampling import sample_columns
from synthwright.synthesis.sequential.synthesizer import FittedSequentialSynthesizer

DRAWS_PER_ROW = 8  # On average. Rows with the same inputs share their draws.
MAX_DRAWS_PER_INPUT = 1024
QUANTILE_BANDWIDTH = 0.01  # A simulated number matches if its quantile is this near.

type Surrogates = Mapping[str, ColumnSampler]  # By column.


def fit_surrogates(
    fitted: FittedSequentialSynthesizer, seed: Seed, progress: Progress
) -> Surrogates:
    """Fit a boosted sampler for each column with another model, to supply its likelihood.

    A tree's own likelihood peaks at each training row, whose values are in the row's own leaves.
    From a real person's other values, it would recover the free ones.
    """
    part, plan = fitted.parts[0], fitted.resolved_plan
    steps = tuple(
        replace(step, method="boosted", settings=replace(step.settings, posterior=False))
        if step.inputs and step.method not in ("boosted", DERIVED, MAPPED, NESTED)
        else step
        for step in plan.steps
    )
    if fitted.plan.is_partial or steps == plan.steps:
        return {}
    boosted_plan = replace(
        plan, steps=steps, methods={**plan.methods, "boosted": METHODS["boosted"]}
    )
    samplers = fit_column_samplers(boosted_plan, part.training, seed, part.samplers, progress)
    return {each.step.column: each for each in samplers if each.step not in plan.steps}


def list_input_names(sampler: ColumnSampler) -> set[str]:
    """Return the other columns on which the values of `sampler` depend."""
    step = sampler.step
    constrained = (name for constraint in sampler.constraints for name in constraint.columns)
    return {*step.inputs, *step.anchors, *constrained} - {step.column}


def compute_likelihoods(
    sampler: ColumnSampler, batch: RowBatch, given: EncodedColumn, rng: np.random.Generator
) -> Floats:
    """Return the probability of each row's `given` value, or of its bin, given the row in `batch`.

    It is exact for a plain boosted model. For any other it is an unbiased estimate by simulation.
    """
    model, settings = sampler.source, sampler.step.settings
    is_repaired = any(c.is_hard or isinstance(c, SolvableConstraint) for c in sampler.constraints)
    if not isinstance(model, BoostedModel) or (
        is_repaired or settings.noise or settings.smoothing or sampler.offset_sampler
    ):
        return simulate_likelihoods(sampler, batch, given, rng)
    predictors = [batch.encoded[name] for name in sampler.step.inputs]
    ranges = _find_donor_ranges(sampler.target, model.row_indices)
    return model.compute_probabilities(predictors, ranges.take(given.codes, axis=1))


def simulate_likelihoods(
    sampler: ColumnSampler,
    batch: RowBatch,
    given: EncodedColumn,
    rng: np.random.Generator,
    bandwidth: float = QUANTILE_BANDWIDTH,
) -> Floats:
    """Return the fraction of each row's draws that are within `bandwidth` of its `given` value."""
    names = sorted(list_input_names(sampler))
    input_ids, distinct_rows = _factorize_rows([batch.encoded[name] for name in names], given)
    draw_count = min(DRAWS_PER_ROW * batch.row_count // len(distinct_rows), MAX_DRAWS_PER_INPUT)
    trials = batch.take(np.repeat(distinct_rows, draw_count), names)
    drawn_codes = sample_columns(0, [sampler], trials, rng).batch.encoded[sampler.step.column].codes
    size = given.encoder.size
    keys = np.sort(np.arange(len(distinct_rows)).repeat(draw_count) * size + drawn_codes)
    bounds = input_ids * size + _find_code_windows(sampler, bandwidth)[:, given.codes]
    starts, ends = np.searchsorted(keys, bounds)
    return np.asarray((ends - starts) / draw_count)


def match_codes(
    sampler: ColumnSampler, drawn: EncodedColumn, given: EncodedColumn, bandwidth: float
) -> Mask:
    """Whether each of `drawn` is within `bandwidth` of its `given` value."""
    starts, ends = _find_code_windows(sampler, bandwidth)[:, given.codes]
    return np.asarray((starts <= drawn.codes) & (drawn.codes < ends))


def _factorize_rows(columns: list[EncodedColumn], template: EncodedColumn) -> tuple[Ints, Ints]:
    """Return an id for each row's values in `columns`, and one row index for each id."""
    ids = np.zeros(len(template.codes), np.int64)
    for values in (each for column in columns for each in (column.codes, column.numbers)):
        if values is not None:
            value_ids, distinct = pd.factorize(values, use_na_sentinel=False)
            ids = pd.factorize(ids * len(distinct) + value_ids)[0]
    row_indices = np.zeros(ids.max() + 1, np.int64)
    row_indices[ids] = np.arange(len(ids))
    return ids, row_indices


def _find_code_windows(sampler: ColumnSampler, bandwidth: float) -> Ints:
    """Return, for each code, the start and end of the codes that match it."""
    first_bin, size = sampler.target.encoder.unordered_count, sampler.target.encoder.size
    windows = np.array([np.arange(size), np.arange(size) + 1])
    counts = sampler.code_counts[first_bin:]
    ranks, half_width = np.cumsum(counts) - counts / 2, bandwidth * counts.sum()
    windows[0, first_bin:] = first_bin + np.searchsorted(ranks, ranks - half_width)
    windows[1, first_bin:] = first_bin + np.searchsorted(ranks, ranks + half_width, side="right")
    return windows


def _find_donor_ranges(target: EncodedColumn, sorted_rows: Ints) -> Ints:
    """Return each code's start and end in `sorted_rows`. An empty bin takes a neighbour's."""
    encoder, donor_codes = target.encoder, target.codes[sorted_rows]
    run_starts = np.flatnonzero(np.diff(donor_codes.astype(np.int64), prepend=-1))
    runs = pd.DataFrame({"start": run_starts, "end": np.append(run_starts[1:], len(sorted_rows))})
    ranges = runs.groupby(donor_codes[run_starts]).agg({"start": "min", "end": "max"})
    ranges = ranges.reindex(range(encoder.size)).astype(np.float64)
    ranges.iloc[encoder.unordered_count :] = ranges.iloc[encoder.unordered_count :].ffill().bfill()
    return np.ascontiguousarray(ranges.fillna(0).to_numpy(np.int64).T)

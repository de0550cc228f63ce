"""Completes partial rows by sampling-importance-resampling (Rubin 1987), without refitting.

A row's particles draw its free columns in visit order, and are weighted by the likelihood of its
given values. One of them is kept. No two rows share a particle, so resampling duplicates nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.errors import DataError
from synthwright.core.jit import iterate_on_threads
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.synthesis.constraints.base import Constraint
from synthwright.synthesis.constraints.formulas import find_releasable
from synthwright.synthesis.constraints.repair import ConstraintRepair
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.encoding.tables import encode_column
from synthwright.synthesis.methods import MAPPED
from synthwright.synthesis.methods.base import collect_libraries
from synthwright.synthesis.methods.targets import get_numbers, get_numeric_encoder
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.likelihood import (
    Surrogates,
    compute_likelihoods,
    list_input_names,
    match_codes,
    simulate_likelihoods,
)
from synthwright.synthesis.sequential.row_batch import RowBatch, allocate_column, overwrite_rows
from synthwright.synthesis.sequential.sampling import sample_columns, sample_rows
from synthwright.synthesis.sequential.synthesizer import FittedSequentialSynthesizer

CHUNK_ROWS = 256
FIRST_PARTICLES = 128  # For each row. Every later round doubles a row's total.
MIN_EFFECTIVE_PARTICLES = 50
MAX_PARTICLES = 1024  # For a row that has a particle of positive weight.
MAX_ROUND_PARTICLES = 2**16  # For all rows of a chunk.
MAX_FAILED_PARTICLES = 2**18  # In succession, after which the remaining rows are impossible.
_ANCHOR_BANDWIDTH = 0.03  # In quantiles.
# Finite log weights, so that the other columns still rank the particles of a row if all have one.
_LOG_ZERO_LIKELIHOOD = -1e3  # A tree gives most values no probability.
_LOG_BROKEN_RELATION = -1e6  # A real row may break a relation that was found, not declared.
_LOG_WEIGHTS_BY_SEVERITY = np.array([0, np.log(0.01), -np.inf])  # Of a free column's violation.


def check_given_rows(fitted: FittedSequentialSynthesizer, given: Table) -> list[str]:
    """Raise `DataError` if a row of `given` is impossible, or if every row is implausible.

    A real row may be an outlier, or break a found relation. Some such rows get a warning.
    """
    warnings = []
    batch, rng = _encode_rows(fitted, given), Seed(0).create_rng()
    for sampler in fitted.parts[0].samplers:
        if (name := sampler.step.column) in given.names:
            for problem, is_failing, is_hard in _list_problems(sampler, batch, rng):
                if is_failing.all() or (is_hard and is_failing.any()):
                    raise DataError(format_given_error(f"{name} {problem}", is_failing))
                if is_failing.any():
                    warnings.append(f"In {is_failing.sum():,} given rows, {name} {problem}.")
    return warnings


def format_given_error(problem: str, is_failing: Mask) -> str:
    """Format `problem` with the position of the first row of `is_failing`, and with no value."""
    if is_failing.all():
        return f"given: {problem}. Change the value, or leave the column out."
    return (
        f"given: in {is_failing.sum():,} of the rows, first at position {is_failing.argmax():,}, "
        f"{problem}. Change or drop those rows."
    )


def complete_rows(
    fitted: FittedSequentialSynthesizer,
    surrogates: Surrogates,
    given: Table,
    is_whole: bool,
    seed: Seed,
    progress: Progress,
) -> Table:
    """Draw the other columns for each row of `given`, which has passed `check_given_rows`.

    If `given` `is_whole`, not the rest of a request, some row must keep the found relations.
    """
    samplers, batch = fitted.parts[0].samplers, _encode_rows(fitted, given)
    chunks = np.array_split(np.arange(len(given)), -(-len(given) // CHUNK_ROWS))
    tables = []
    with limit_blas_threads(collect_libraries(fitted.resolved_plan.methods.values())):
        if fitted.plan.posterior:
            samplers = [s.draw_posterior(seed.create_rng(s.step.column)) for s in samplers]
        samplers = [
            surrogates.get(name, sampler) if name in given.names else sampler
            for sampler in samplers
            for name in [sampler.step.column]
        ]
        completer = _RowCompleter(samplers, frozenset(given.names), is_whole)

        def complete_chunk(row_indices: Ints) -> Table:
            chunk_seed = seed.derive_child("chunk", int(row_indices[0]))
            completed = completer.complete_batch(batch.take(row_indices), chunk_seed)
            return completed.to_table(fitted.training.names)

        for table in iterate_on_threads(complete_chunk, chunks):
            tables.append(table)
            progress("Completing rows", len(tables), len(chunks))
    return concat_rows(tables)


def _encode_rows(fitted: FittedSequentialSynthesizer, given: Table) -> RowBatch:
    encoded = {name: encode_column(fitted.columns[name].encoder, given) for name in given.names}
    for name, column in encoded.items():
        if column.numbers is not None:  # The encoder has rounded them to its grid.
            encoded[name] = replace(column, numbers=given.get_numbers(name).copy())
    return RowBatch(len(given), encoded)


def _list_problems(
    sampler: ColumnSampler, batch: RowBatch, rng: np.random.Generator
) -> list[tuple[str, Mask, bool]]:
    """List each problem of the sampler's given column, its rows, and whether one row is fatal."""
    given, problems = batch.encoded[sampler.step.column], []
    if isinstance(given.encoder, NumericEncoder) and given.numbers is not None:
        # Not the data's own extremes, which a search on the error would reveal.
        low, high = given.encoder.safe_range
        excess = np.maximum(low - given.numbers, given.numbers - high)
        has_wrong_sign = (given.numbers < 0) & (low >= 0) & (not given.encoder.grid.is_date)
        problem = "is outside the range of the synthetic values"
        problems += [(problem, has_wrong_sign | (excess > high - low), True)]
        problems += [(problem, excess > 0, False)]
    for constraint in sampler.constraints:
        if set(constraint.columns) <= batch.encoded.keys():
            others = ", ".join(name for name in constraint.columns if name != sampler.step.column)
            found = f"the exact relation with {others} that was found in the data"
            problem = f"breaks {f'`{constraint.text}`' if constraint.is_hard else found}"
            problems.append((problem, ~constraint.is_satisfied(batch), constraint.is_hard))
    if _is_determined(sampler) and set(sampler.step.inputs) <= batch.encoded.keys():
        problem = f"does not follow from {', '.join(sampler.step.inputs)}"
        is_failing = _compute_determined_likelihoods(sampler, batch, given, rng) == 0
        problems.append((problem, is_failing, sampler.step.formula is not None))
    return problems


def _is_determined(sampler: ColumnSampler) -> bool:
    return sampler.step.formula is not None or sampler.step.method == MAPPED


def _compute_determined_likelihoods(
    sampler: ColumnSampler, batch: RowBatch, given: EncodedColumn, rng: np.random.Generator
) -> Floats:
    """A formula or a mapping must give the value itself, not one near it."""
    if sampler.step.formula is None:
        unconstrained = replace(sampler, constraints=())
        return simulate_likelihoods(unconstrained, batch, given, rng, bandwidth=0)
    derived, _ = sampler.propose_values(batch, rng)
    is_equal = derived.codes == given.codes
    if derived.numbers is not None and given.numbers is not None:
        is_equal &= np.isclose(derived.numbers, given.numbers, 1e-9, 0, equal_nan=True)
    return np.asarray(is_equal, np.float64)


def _shift_anchors(
    sampler: ColumnSampler, anchor_names: Sequence[str], batch: RowBatch, rng: np.random.Generator
) -> Floats:
    """Draw a given date, and where it comes near, move its anchors by the difference.

    A bin of dates is often wider than the offset, which moving them keeps. Returns 1 in the rows
    that came near and whose anchors remain valid, and 0 in the others.
    """
    given, (drawn, _) = batch.encoded[sampler.step.column], sampler.propose_values(batch, rng)
    is_valid = match_codes(sampler, drawn, given, _ANCHOR_BANDWIDTH)
    shifts = np.nan_to_num(get_numbers(given) - get_numbers(drawn))
    for anchor in map(batch.encoded.__getitem__, anchor_names):
        encoder, numbers = get_numeric_encoder(anchor), get_numbers(anchor) + shifts
        row_indices = np.flatnonzero(is_valid & ~np.isnan(numbers))
        moved = encoder.from_numbers(numbers[row_indices])
        is_valid[row_indices] = find_releasable(moved) & encoder.is_open(numbers[row_indices])
        overwrite_rows(anchor, row_indices, moved)
    return is_valid.astype(np.float64)


@dataclass(frozen=True, repr=False, eq=False)
class _RowCompleter:
    samplers: Sequence[ColumnSampler]
    given_names: frozenset[str]
    is_whole: bool

    @cached_property
    def weighted_count(self) -> int:
        """How many of `samplers` the particles visit. The others are drawn once for each row."""
        is_given = [sampler.step.column in self.given_names for sampler in self.samplers]
        given_count = sum(is_given)
        if all(is_given[:given_count]):
            return given_count
        # A rule must see the particles, since a later restart could not change their columns.
        return 1 + max(
            index
            for index, sampler in enumerate(self.samplers)
            if is_given[index] or any(constraint.is_hard for constraint in sampler.constraints)
        )

    def complete_batch(self, given: RowBatch, seed: Seed) -> RowBatch:
        if self.weighted_count > len(self.given_names):
            given = self._select_particles(given, seed.create_rng("particles"))
        return sample_rows(self.samplers[self.weighted_count :], given, seed)

    def _select_particles(self, given: RowBatch, rng: np.random.Generator) -> RowBatch:
        """Keep one particle for each row, by the Gumbel-max trick over rounds of particles."""
        row_count = given.row_count
        selected = RowBatch(
            row_count,
            {
                sampler.step.column: allocate_column(sampler.target, row_count)
                for sampler in self.samplers[: self.weighted_count]
            },
        )
        best_scores, log_sums, log_square_sums = np.full((3, row_count), -np.inf)
        pending, total_count, failed_count = np.arange(row_count), 0, 0
        is_failing = np.ones(row_count, np.bool_)
        while len(pending):
            count = min(max(FIRST_PARTICLES, total_count), MAX_ROUND_PARTICLES // len(pending))
            particles, log_weights = self._draw_particles(given.take(pending.repeat(count)), rng)
            log_weights = log_weights.reshape(-1, count)
            scores = log_weights + rng.gumbel(size=log_weights.shape)
            is_better = scores.max(axis=1) > best_scores[pending]
            best_indices = np.arange(len(pending)) * count + scores.argmax(axis=1)
            selected.assign_rows(pending[is_better], particles.take(best_indices[is_better]))
            best_scores[pending[is_better]] = scores.max(axis=1)[is_better]
            for sums, power in ((log_sums, 1), (log_square_sums, 2)):
                sums[pending] = np.logaddexp(
                    sums[pending], np.logaddexp.reduce(power * log_weights, axis=1)
                )
            total_count += count
            was_failing, is_failing = is_failing, best_scores < _LOG_BROKEN_RELATION / 2
            failed_count += particles.row_count
            if (was_failing & ~is_failing).any() or not is_failing.any():
                failed_count = 0
            if failed_count >= MAX_FAILED_PARTICLES:
                break
            is_pending = is_failing.copy()
            if total_count < MAX_PARTICLES:
                is_pending |= best_scores < _LOG_ZERO_LIKELIHOOD / 2
                # Kish's effective sample size.
                is_pending |= 2 * log_sums < log_square_sums + np.log(MIN_EFFECTIVE_PARTICLES)
            pending = pending[is_pending[pending]]
        if np.isinf(best_scores).any() or (self.is_whole and is_failing.all()):
            raise DataError(
                "given: the synthesizer draws no row with these values of "
                f"{', '.join(sorted(self.given_names))}. They conflict with a rule, a formula or "
                "an exact relation in the data. Change them, or give fewer columns."
            )
        return selected

    def _draw_particles(self, given: RowBatch, rng: np.random.Generator) -> tuple[RowBatch, Floats]:
        """Return one particle for each row of `given`, and its log weight."""
        batch, log_weights = RowBatch(given.row_count), np.zeros(given.row_count)
        for index, sampler in enumerate(self.samplers[: self.weighted_count]):
            if (name := sampler.step.column) not in self.given_names:
                batch, severities, _ = sample_columns(0, [sampler], batch, rng)
                log_weights += _LOG_WEIGHTS_BY_SEVERITY[severities]
                continue
            batch.encoded[name] = given.encoded[name]
            if not list_input_names(sampler) <= self.given_names:  # Else a row's weights are equal.
                log_weights += self._compute_log_weights(index, batch, rng)
        return batch, log_weights

    def _compute_log_weights(self, index: int, batch: RowBatch, rng: np.random.Generator) -> Floats:
        """Return the log-likelihood of the given column at `index`, with its constraints."""
        sampler = self.samplers[index]
        values, log_zero = batch.encoded[sampler.step.column], _LOG_ZERO_LIKELIHOOD
        constraints = self._list_free_constraints(sampler)
        if _is_determined(sampler):
            weights = _compute_determined_likelihoods(sampler, batch, values, rng)
            log_zero = -np.inf if sampler.step.formula else _LOG_BROKEN_RELATION
        elif anchor_names := self._list_movable_anchors(index):
            weights = _shift_anchors(sampler, anchor_names, batch, rng)
            log_zero = _LOG_BROKEN_RELATION
            constraints += self._list_constraints_on(anchor_names, index)
        else:
            weights = compute_likelihoods(sampler, batch, values, rng)
            if values.numbers is not None:
                self._solve_constraints(index, batch, np.flatnonzero(weights))
        log_weights = np.log(weights, out=np.full(len(weights), log_zero), where=weights > 0)
        for constraint in constraints:
            penalty = -np.inf if constraint.is_hard else _LOG_BROKEN_RELATION
            log_weights[~constraint.is_satisfied(batch)] += penalty
        return np.asarray(log_weights)

    def _list_free_constraints(self, sampler: ColumnSampler) -> list[Constraint]:
        return [each for each in sampler.constraints if not set(each.columns) <= self.given_names]

    def _list_constraints_on(self, names: Collection[str], index: int) -> list[Constraint]:
        """List the constraints up to the sampler at `index` that involve one of `names`."""
        constraints = (
            each for sampler in self.samplers[: index + 1] for each in sampler.constraints
        )
        return [each for each in constraints if not set(each.columns).isdisjoint(names)]

    def _list_fixed_names(self, index: int) -> frozenset[str]:
        """The given columns, and those in a formula or mapping that was applied before `index`."""
        steps = (sampler.step for sampler in self.samplers[:index] if _is_determined(sampler))
        return self.given_names.union(*((step.column, *step.inputs) for step in steps))

    def _list_movable_anchors(self, index: int) -> list[str]:
        """List the dates from which the date at `index` is an offset, if all of them can move."""
        names = set(self.samplers[index].step.anchors)
        resolutions = {self.samplers[index].target.encoder.column.resolution}
        for sampler in reversed(self.samplers[:index]):
            if sampler.step.column in names:
                names.update(sampler.step.anchors)
                resolutions.add(sampler.target.encoder.column.resolution)
        is_movable = len(resolutions) == 1 and names.isdisjoint(self._list_fixed_names(index))
        return sorted(names) if is_movable else []

    def _solve_constraints(self, index: int, batch: RowBatch, row_indices: Ints) -> None:
        """Adjust a free number where a particle comes near an equation of the column at `index`.

        A given total matches within a bin, so the part with the widest range takes the remainder.
        """
        constraints = self._list_free_constraints(self.samplers[index])
        names = {name for each in constraints for name in each.columns}
        names -= self._list_fixed_names(index)
        parts = [
            s for s in self.samplers if s.step.column in names and s.target.numbers is not None
        ]
        for sampler in sorted(
            parts, key=lambda s: -np.ptp(get_numeric_encoder(s.target).safe_range)
        ):
            if not len(row_indices):
                return
            proposal = batch.encoded[sampler.step.column], np.ones(batch.row_count, np.bool_)
            relevant = self._list_constraints_on([sampler.step.column], index)
            repair = ConstraintRepair(sampler, relevant, batch, proposal, row_indices)
            repair.solve_equations()
            row_indices = repair.pending_rows

"""Repair of one column's constraint violations, by the least biased strategy that succeeds.

In order: copy a found relation's solution; resample from the model; solve an equation; sample
from the feasible part of the marginal distribution; sample uniformly between two bounds; clamp to a
bound.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.synthesis.constraints.base import Constraint, SolvableConstraint
from synthwright.synthesis.constraints.formulas import find_releasable
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.numbers import NumericEncoder
from synthwright.synthesis.sequential.column_sampler import ColumnSampler, Proposal
from synthwright.synthesis.sequential.row_batch import RowBatch, overwrite_rows

MAX_TRIAL_ROWS = 2**17  # Maximum number of candidate rows in memory at once.
RESAMPLE_TRIAL_COUNTS = (2, 8, 32, 128)
MIN_ACCEPTANCE_RATE = 0.002  # Resampling stops when the acceptance rate falls below this.
RANK_BANDWIDTH = 0.05  # Typical quantile distance between a marginal sample and the model's sample.
MAX_BOUNDS = 8


class ConstraintRepair:
    """Modifies `proposal` in place. `pending_rows` are those that still violate a constraint.

    `row_indices` must be strictly ascending.
    """

    def __init__(
        self,
        sampler: ColumnSampler,
        constraints: Sequence[Constraint],
        batch: RowBatch,
        proposal: Proposal,
        row_indices: Ints,
    ) -> None:
        self._sampler, self._constraints, self._batch = sampler, constraints, batch
        self._name = sampler.step.column
        self._constrained_names = sorted(
            {name for constraint in constraints for name in constraint.columns} - {self._name}
        )
        self._sampled, self._is_releasable = proposal
        sampled = self._sampled
        if len(row_indices) < batch.row_count:
            batch, sampled = (
                batch.take(row_indices, self._constrained_names),
                sampled.take(row_indices),
            )
        is_satisfied = self._evaluate_constraints(batch, sampled)
        self.pending_rows = row_indices[~(is_satisfied & self._is_releasable[row_indices])]
        self.clamped_rows = row_indices[:0]
        self._forbid_new_missing = False

    def repair_rows(self, rng: np.random.Generator) -> None:
        sampler = self._sampler
        if sampler.step.formula:
            return
        self._apply_solutions()
        # A missing value satisfies most constraints. As an equal candidate, it would inflate the
        # column's missing rate.
        may_be_missing = (
            0
            < sampler.code_counts[: sampler.target.encoder.unordered_count].sum()
            < len(sampler.donor_rows)
        )
        for forbid_new_missing in (True, False) if may_be_missing else (False,):
            self._forbid_new_missing = forbid_new_missing
            if len(self.pending_rows):
                self._apply_strategies(rng)

    def solve_equations(self) -> None:
        """Repair only the rows in which an equation determines the value."""
        self._apply_solutions()
        self._try_numbers(self._compute_boundaries(is_equation=True), 0)

    def _apply_solutions(self) -> None:
        for constraint in self._constraints:
            if len(self.pending_rows) and isinstance(constraint, SolvableConstraint):
                batch = self._take_pending_rows()
                solution = constraint.solve_column(self._name, batch)
                self._accept_candidates(batch, (solution, find_releasable(solution)), 0)

    def _take_pending_rows(self) -> RowBatch:
        batch = self._batch.take(self.pending_rows, self._constrained_names)
        return batch.with_column(self._name, self._sampled.take(self.pending_rows))

    def _apply_strategies(self, rng: np.random.Generator) -> None:
        self._resample_from_model(rng)
        self._try_numbers(self._compute_boundaries(is_equation=True), 0)
        self._sample_from_marginal(rng)
        bounds = self._compute_boundaries(is_equation=False)[:MAX_BOUNDS]
        fractions = rng.random(len(self.pending_rows))
        interior_points = [low + fractions * (high - low) for low, high in combinations(bounds, 2)]
        self._try_numbers(
            interior_points, rng.random((len(interior_points), len(self.pending_rows)))
        )
        self._clamp_to_bounds()

    def _resample_from_model(self, rng: np.random.Generator) -> None:
        step = self._sampler.step
        for max_copies in RESAMPLE_TRIAL_COUNTS:
            pending_count = len(self.pending_rows)
            copy_count = min(max_copies, max(MAX_TRIAL_ROWS // pending_count, 1))
            trial = self._batch.take(
                np.tile(self.pending_rows, copy_count),
                [*step.inputs, *step.anchors, *self._constrained_names],
            )
            self._accept_candidates(trial, self._sampler.propose_values(trial, rng), 0)
            repaired_count = pending_count - len(self.pending_rows)
            if (
                repaired_count == pending_count
                or repaired_count + 1 < MIN_ACCEPTANCE_RATE * trial.row_count
            ):
                return

    def _sample_from_marginal(self, rng: np.random.Generator) -> None:
        """Try every code, scored by its frequency and its rank distance from the model's sample."""
        sampler, encoder = self._sampler, self._sampled.encoder
        counts = sampler.code_counts
        codes, ranks = np.flatnonzero(counts), (np.cumsum(counts) - counts / 2) / counts.sum()
        queued_rows, unrepaired = self.pending_rows, [self.pending_rows[:0]]
        batch_size = max(MAX_TRIAL_ROWS // len(codes), 1)
        for start in range(0, len(queued_rows), batch_size):
            self.pending_rows = queued_rows[start : start + batch_size]
            sampled_codes = self._sampled.codes[self.pending_rows]
            both_numbers = np.minimum(codes[:, None], sampled_codes) >= encoder.unordered_count
            distances = (
                both_numbers * np.abs(ranks[codes, None] - ranks[sampled_codes]) / RANK_BANDWIDTH
            )
            scores = np.log(counts[codes, None] / rng.exponential(size=distances.shape)) - distances
            donors = sampler.marginal_pool.draw_donors(np.repeat(codes, len(sampled_codes)), rng)
            trial = self._batch.take(
                np.tile(self.pending_rows, len(codes)), self._constrained_names
            )
            self._accept_candidates(
                trial, (encoder.from_donors(donors, rng), np.ones(len(donors), bool)), scores
            )
            unrepaired.append(self.pending_rows)
        self.pending_rows = np.concatenate(unrepaired)

    def _clamp_to_bounds(self) -> None:
        encoder, initial_rows = self._sampled.encoder, self.pending_rows
        if bounds := self._compute_boundaries(is_equation=False):
            assert isinstance(encoder, NumericEncoder) and self._sampled.numbers is not None
            step = encoder.grid.step / encoder.grid.ticks_per_unit
            # A strict inequality needs the adjacent grid value.
            candidates = [
                bound + direction * (step or 1e-6 * np.maximum(np.abs(bound), 1e-6))
                for bound in bounds
                for direction in (0, -1, 1)
            ]
            sampled_numbers = np.nan_to_num(self._sampled.numbers[initial_rows])
            self._try_numbers(candidates, -np.abs(np.array(candidates) - sampled_numbers))
            self.clamped_rows = np.append(
                self.clamped_rows, np.setdiff1d(initial_rows, self.pending_rows)
            )

    def _compute_boundaries(self, is_equation: bool) -> list[Floats]:
        if self._sampled.numbers is None or not len(self.pending_rows):
            return []
        batch = self._take_pending_rows()
        boundaries = [
            boundary
            for constraint in self._constraints
            for boundary in constraint.compute_boundaries(self._name, batch)
        ]
        return [boundary.numbers for boundary in boundaries if boundary.is_equation == is_equation]

    def _try_numbers(self, numbers: Sequence[Floats], scores: Floats | float) -> None:
        if numbers:
            trial = self._batch.take(
                np.tile(self.pending_rows, len(numbers)), self._constrained_names
            )
            self._accept_candidates(
                trial, self._sampler.propose_numbers(np.concatenate(numbers)), scores
            )

    def _accept_candidates(
        self, trial: RowBatch, proposal: Proposal, scores: Floats | float
    ) -> None:
        """Assign each pending row its highest-scoring feasible candidate; the first on ties."""
        candidates, is_releasable = proposal
        is_feasible = (is_releasable & self._evaluate_constraints(trial, candidates)).reshape(
            -1, len(self.pending_rows)
        )
        if self._forbid_new_missing:
            first_number = candidates.encoder.unordered_count
            is_number = candidates.codes.reshape(is_feasible.shape) >= first_number
            is_feasible &= is_number | (self._sampled.codes[self.pending_rows] < first_number)
        best = np.where(is_feasible, scores, -np.inf).argmax(axis=0)
        is_repaired = is_feasible.any(axis=0)
        selected = best[is_repaired] * len(self.pending_rows) + np.flatnonzero(is_repaired)
        overwrite_rows(self._sampled, self.pending_rows[is_repaired], candidates.take(selected))
        self._is_releasable[self.pending_rows[is_repaired]] = True
        self.pending_rows = self.pending_rows[~is_repaired]

    def _evaluate_constraints(self, batch: RowBatch, values: EncodedColumn) -> Mask:
        complete = batch.with_column(self._name, values)
        is_feasible = np.ones(batch.row_count, np.bool_)
        for constraint in self._constraints:
            is_feasible &= constraint.is_satisfied(complete)
        return is_feasible

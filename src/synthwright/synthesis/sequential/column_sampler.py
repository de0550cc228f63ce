"""Sampling of one column: the only conversion from a method's output to a released value."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.synthesis.constraints.base import Constraint
from synthwright.synthesis.constraints.expression import BoundExpression
from synthwright.synthesis.constraints.formulas import derive_column, find_releasable
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.methods.base import ColumnModel, ParametricSample, draw_posterior_model
from synthwright.synthesis.methods.donors import DonorPool, LabelledDonorPool
from synthwright.synthesis.methods.targets import get_numbers, get_numeric_encoder
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.date_offsets import compute_origins
from synthwright.synthesis.sequential.noise import (
    RandomReplacement,
    RankSmoothing,
    build_noise_mechanisms,
)
from synthwright.synthesis.sequential.row_batch import RowBatch, overwrite_rows

MAX_OFFSET_DRAWS = 12

Proposal = tuple[EncodedColumn, Mask]  # The values, and a mask of the releasable ones.


@dataclass(frozen=True, repr=False, eq=False)
class ColumnSampler:
    """The fitted model or formula of one column, with the constraints to enforce on it."""

    step: ResolvedColumnPlan
    target: EncodedColumn
    donor_rows: Ints  # Indices of the training rows whose values may be sampled.
    source: ColumnModel | BoundExpression  # A model, or a formula.
    constraints: tuple[Constraint, ...]  # Those whose last column in visit order is this one.
    offset_sampler: ColumnSampler | None = None  # For a date with `step.anchors`.

    def draw_posterior(self, rng: np.random.Generator) -> ColumnSampler:
        """Return a sampler whose model parameters are a posterior draw."""
        if isinstance(self.source, BoundExpression):
            return self
        return replace(
            self,
            source=draw_posterior_model(self.source, rng),
            offset_sampler=self.offset_sampler and self.offset_sampler.draw_posterior(rng),
        )

    def propose_values(self, batch: RowBatch, rng: np.random.Generator) -> Proposal:
        """Sample one value per row of `batch` and add noise, without applying constraints."""
        encoder = self.target.encoder
        if isinstance(self.source, BoundExpression):
            return self._build_proposal(
                derive_column(
                    self.source.expression, self.target, self.source.build_input_table(batch)
                )
            )
        inputs = [batch.encoded[name] for name in self.step.inputs]
        result = self.source.sample(inputs, batch.row_count, rng)
        if isinstance(result, ParametricSample):
            sampled, is_releasable = self._encode_parametric_sample(result, rng)
        else:
            sampled = encoder.from_donors(result.row_indices, rng)
            is_releasable = np.ones(batch.row_count, np.bool_)
        for mechanism in self._noise_mechanisms:
            mechanism.perturb_values(sampled, rng)
        if self.offset_sampler:
            self._apply_offsets(self.offset_sampler, batch, (sampled, is_releasable), rng)
        return sampled, is_releasable

    def propose_numbers(self, numbers: Floats) -> Proposal:
        """Encode `numbers` that were solved from a constraint. NaN is not releasable."""
        sampled, is_releasable = self._build_proposal(
            get_numeric_encoder(self.target).from_numbers(numbers)
        )
        return sampled, is_releasable & ~np.isnan(numbers)

    @cached_property
    def marginal_pool(self) -> LabelledDonorPool:
        return LabelledDonorPool.from_labels(
            DonorPool(self.donor_rows), self.target.codes[self.donor_rows], self.target.encoder.size
        )

    @cached_property
    def code_counts(self) -> Ints:
        return np.bincount(self.target.codes[self.donor_rows], minlength=self.target.encoder.size)

    def _apply_offsets(
        self,
        offset_sampler: ColumnSampler,
        batch: RowBatch,
        proposal: Proposal,
        rng: np.random.Generator,
    ) -> None:
        """Replace each date of `proposal` that has an anchor with that anchor plus an offset.

        An offset is drawn again if the date would be outside the column's range or calendar.
        """
        encoder, (sampled, is_releasable) = get_numeric_encoder(self.target), proposal
        origins = compute_origins(encoder.column, [batch.encoded[n] for n in self.step.anchors])
        row_indices = pending_rows = np.flatnonzero(~np.isnan(origins + get_numbers(sampled)))
        numbers, (low, high) = origins.copy(), encoder.safe_range
        for _ in range(MAX_OFFSET_DRAWS):
            if not len(pending_rows):
                break
            trial = batch.take(pending_rows, offset_sampler.step.inputs)
            offsets, is_valid = offset_sampler.propose_values(trial, rng)
            is_releasable[pending_rows] = is_valid
            numbers[pending_rows] = dates = origins[pending_rows] + get_numbers(offsets)
            is_valid &= encoder.is_open(dates) & (dates >= low) & (dates <= high)
            pending_rows = pending_rows[~is_valid]
        shifted, is_in_domain = self.propose_numbers(numbers[row_indices])
        overwrite_rows(sampled, row_indices, shifted)
        is_releasable[row_indices] &= is_in_domain

    def _encode_parametric_sample(
        self, result: ParametricSample, rng: np.random.Generator
    ) -> Proposal:
        encoder, column = get_numeric_encoder(self.target), self.target.encoder.column
        sampled = encoder.from_numbers(result.numbers)
        assert sampled.numbers is not None
        low, high = encoder.safe_range
        if self.step.settings.extrapolate:
            low = -np.inf if column.minimum is None else column.minimum
            high = np.inf if column.maximum is None else column.maximum
        is_releasable = ~((sampled.numbers < low) | (sampled.numbers > high))
        donor_indices = np.flatnonzero(np.isnan(result.numbers))
        overwrite_rows(
            sampled, donor_indices, encoder.from_donors(result.row_indices[donor_indices], rng)
        )
        return sampled, is_releasable

    def _build_proposal(self, sampled: EncodedColumn) -> Proposal:
        return sampled, find_releasable(sampled)

    @cached_property
    def _noise_mechanisms(self) -> list[RankSmoothing | RandomReplacement]:
        return build_noise_mechanisms(self.target, self.donor_rows, self.step.settings)

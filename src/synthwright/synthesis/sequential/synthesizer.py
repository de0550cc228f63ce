"""Sequential synthesis: fit each column on confidential predictors, sample on synthetic ones."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import MIN_UNITS
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.errors import DataError
from synthwright.core.jit import map_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress
from synthwright.core.row_blocks import assign_blocks, list_block_slices, sort_by_block
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.table_buffer import TableBuffer
from synthwright.core.unit_counts import count_table_units, simplify_units
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.base import FitCache, SynthesisOptions
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.methods.base import SynthesisMethod, collect_libraries
from synthwright.synthesis.methods.donors import draw_bootstrap_rows
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.column_sampler import ColumnSampler
from synthwright.synthesis.sequential.estimating_equations import (
    UseCaseEquations,
    fit_use_case_equations,
)
from synthwright.synthesis.sequential.fitting import TrainingData, fit_column_samplers
from synthwright.synthesis.sequential.partial import select_replaced_rows
from synthwright.synthesis.sequential.plan_validation import check_settings
from synthwright.synthesis.sequential.planning import ResolvedPlan, describe_plan, resolve_plan
from synthwright.synthesis.sequential.row_batch import RowBatch
from synthwright.synthesis.sequential.sampling import sample_calibrated_rows, sample_rows

MIN_CALIBRATED_ROWS = 1000  # Calibrating fewer would select typical rows, with too little spread.


@dataclass(frozen=True, repr=False, eq=False)
class _FittedPart:
    """A subset of the output rows, with the column samplers that generate it."""

    samplers: Sequence[ColumnSampler]
    training: TrainingData
    source_rows: Ints | None  # The training rows that it replaces; None for all rows.
    is_calibrated: bool
    equations: UseCaseEquations | None
    is_block: bool = False

    def find_output_indices(self, initial_batch: RowBatch) -> Ints | None:
        if self.source_rows is None or initial_batch.source_indices is None:
            return None
        return np.flatnonzero(np.isin(initial_batch.source_indices, self.source_rows))


@dataclass(frozen=True, repr=False, eq=False)
class _Block:
    """Consecutive rows of a large table, encoded by the encoders of all its rows."""

    index: int
    table: Table
    columns: Mapping[str, EncodedColumn]
    parts: Sequence[_FittedPart] = ()  # If it is fitted already.


@dataclass(frozen=True, repr=False, eq=False)
class _Partition:
    """The blocks of a large table. They are fitted as they are sampled, to bound the memory."""

    source_blocks: Ints
    sorted_table: Table  # By block.
    study: Study

    def iterate_blocks(self, columns: Mapping[str, EncodedColumn]) -> Iterator[_Block]:
        for index, rows in enumerate(
            list_block_slices(self.source_blocks, len(self.source_blocks))
        ):
            encoded = {
                name: c.encoder.restrict_donors(rows).training for name, c in columns.items()
            }
            yield _Block(index, self.sorted_table.view_rows(rows), encoded)


class SequentialSynthesizer:
    """Fully conditional specification of one flat table, in full or partial synthesis."""

    def __init__(self, options: SynthesisOptions) -> None:
        self._options = options

    def describe_columns(self, training: Table) -> Sequence[ResolvedColumnPlan]:
        return describe_plan(training, self._options.study, self._options.plan)

    def fit(self, training: Table, seed: Seed) -> FittedSequentialSynthesizer:
        if count_table_units(training) < MIN_UNITS:
            raise DataError(
                f"Synthesis needs at least {MIN_UNITS} rows from different units: with fewer, all "
                "values are rare."
            )
        options = self._options
        plan, cache = options.plan, options.cache or FitCache(seed)
        partition = _partition_table(training, options, cache.seed)
        table = training if partition is None else partition.sorted_table
        columns = encode_table(table)
        resolved_plan = resolve_plan(table, columns, options.study, plan, options.estimators)
        check_settings(resolved_plan.steps, columns, options.study, plan)
        if partition is not None:
            block = next(partition.iterate_blocks(columns))
            parts = _fit_block(resolved_plan, options, cache.seed, block)
            return FittedSequentialSynthesizer(
                training, columns, resolved_plan, plan, parts, options.progress, partition
            )
        parts = _fit_parts(training, columns, resolved_plan, options, cache)
        fitted = FittedSequentialSynthesizer(
            training, columns, resolved_plan, plan, parts, options.progress
        )
        cache.store(training, fitted)
        return fitted


@dataclass(frozen=True, repr=False, eq=False)
class FittedSequentialSynthesizer:
    training: Table
    columns: Mapping[str, EncodedColumn]
    resolved_plan: ResolvedPlan
    plan: Plan
    parts: Sequence[_FittedPart]  # With `partition`, those of its first block.
    progress: Progress
    partition: _Partition | None = None

    def sample(self, row_count: int, seed: Seed) -> Candidate:
        """A partial synthesis ignores `row_count`, since it has the training table's rows."""
        training = self.training
        columns = self.columns
        resolved_plan = self.resolved_plan
        plan = self.plan
        initial_batch = (
            _build_shuffled_batch(training, columns, plan, seed)
            if plan.is_partial
            else RowBatch(row_count)
        )
        sample_implicate = partial(
            _sample_implicate,
            self.parts,
            initial_batch,
            training.names,
            plan,
            resolved_plan.methods,
            seed,
        )
        results = (
            map_distributed(sample_implicate, range(plan.implicates))
            if self.partition is None
            else self._sample_blocks(self.partition, row_count, seed)
        )
        implicates, clamped = [], Counter[str]()
        for implicate, clamped_counts in results:
            implicates.append(implicate)
            clamped.update(clamped_counts)
            self.progress("Drawing implicates", len(implicates), plan.implicates)
        replaced = np.zeros(initial_batch.row_count, np.bool_)
        for part in self.parts:
            indices = part.find_output_indices(initial_batch)
            replaced[slice(None) if indices is None else indices] = True
        warnings = [columns[step.column].encoder.warning for step in resolved_plan.steps]
        provenance = Provenance(
            methods={step.column: step.method for step in resolved_plan.steps},
            rule=resolved_plan.combining_rule,
            training_rows=len(training),
            kept=plan.keep,
            some_rows_kept=not replaced.all(),
            clamped=dict(sorted((+clamped).items())),
            notices=(*filter(None, warnings), *resolved_plan.warnings),
            relations=tuple(relation.description for relation in resolved_plan.relations),
        )
        replaced_mask = replaced if provenance.some_rows_kept else None
        return Candidate(
            tuple(implicates), provenance, initial_batch.source_indices, replaced_mask,
            source_blocks=None if self.partition is None else self.partition.source_blocks,
        )  # fmt: skip

    def _sample_blocks(
        self, partition: _Partition, row_count: int, seed: Seed
    ) -> list[tuple[Table, dict[str, int]]]:
        """Each implicate, with the output of the blocks end to end, and its clamped row counts."""
        slices = list_block_slices(partition.source_blocks, row_count)
        items = (
            (block if block.index else replace(block, parts=self.parts), rows)
            for block, rows in zip(partition.iterate_blocks(self.columns), slices, strict=True)
            if rows.stop > rows.start
        )
        sample_block = partial(
            _sample_block, self.resolved_plan, SynthesisOptions(partition.study, self.plan), seed
        )
        outputs = [(TableBuffer(row_count), Counter[str]()) for _ in range(self.plan.implicates)]
        for number, results in enumerate(map_distributed(sample_block, items), 1):
            for (buffer, clamped), (table, counts) in zip(outputs, results, strict=True):
                buffer.append_rows(table)
                clamped.update(counts)
            self.progress("Drawing blocks", number, len(slices))
        return [(buffer.to_table(), clamped) for buffer, clamped in outputs]


def _partition_table(table: Table, options: SynthesisOptions, seed: Seed) -> _Partition | None:
    """None for a small `table`, and for a partial synthesis, whose rows keep their identity."""
    if options.plan.is_partial:
        return None
    if (blocks := assign_blocks(table, options.cutoff_secret or seed)) is None:
        return None
    table = replace(table, units=simplify_units(table.units))
    return _Partition(blocks, sort_by_block(table, blocks), options.study)


def _fit_block(
    resolved_plan: ResolvedPlan, options: SynthesisOptions, seed: Seed, block: _Block
) -> Sequence[_FittedPart]:
    cache = FitCache(seed.derive_child("block", block.index))
    parts = block.parts or _fit_parts(block.table, block.columns, resolved_plan, options, cache)
    return [replace(part, is_block=True) for part in parts]


def _sample_block(
    resolved_plan: ResolvedPlan,
    options: SynthesisOptions,
    seed: Seed,
    item: tuple[_Block, slice],
) -> list[tuple[Table, dict[str, int]]]:
    """Fit the block of `item`, and sample its slice of each implicate."""
    (block, rows), plan = item, options.plan
    sample_implicate = partial(
        _sample_implicate,
        _fit_block(resolved_plan, options, seed.derive_child("fits"), block),
        RowBatch(rows.stop - rows.start),
        block.table.names,
        plan,
        resolved_plan.methods,
        seed.derive_child("block", block.index),
    )
    return list(map(sample_implicate, range(plan.implicates)))


def _get_reusable_parts(cache: FitCache, training: Table, plan: Plan) -> Sequence[_FittedPart]:
    """Return the cached parts; none if the training rows or the estimator definitions changed."""
    fitted = cache.get_fitted(training)
    if not isinstance(fitted, FittedSequentialSynthesizer):
        return ()
    keys = {"keep", "replace", "min_stratum", "estimators"}
    is_same = fitted.plan.model_dump(include=keys) == plan.model_dump(include=keys)
    return fitted.parts if is_same else ()


def _build_shuffled_batch(
    training: Table, columns: Mapping[str, EncodedColumn], plan: Plan, seed: Seed
) -> RowBatch:
    """Return the training rows in a secret permutation, the same for every implicate."""
    source_indices = seed.create_rng("row order").permutation(len(training))
    encoded = {
        name: columns[name].take(source_indices)
        for name in (columns if plan.replace else plan.keep)
    }
    kept = replace(training.select(plan.keep), units=None) if plan.keep else None
    return RowBatch(len(source_indices), encoded, kept, source_indices)


def _fit_parts(
    table: Table,
    columns: Mapping[str, EncodedColumn],
    resolved_plan: ResolvedPlan,
    options: SynthesisOptions,
    cache: FitCache,
) -> list[_FittedPart]:
    plan, progress = options.plan, options.progress
    sampled_names = [step.column for step in resolved_plan.steps]
    equations = fit_use_case_equations(options.study, table, sampled_names)
    parts, cached_parts = [], _get_reusable_parts(cache, table, plan)
    units = simplify_units(table.units)
    for part_index, selection in enumerate(select_replaced_rows(table, columns, plan)):
        training = TrainingData(columns, selection.training_rows, units)
        constrained_plan = replace(
            resolved_plan, constraints=(*resolved_plan.constraints, *selection.constraints)
        )
        seed = cache.seed.derive_child("fit", part_index)
        cached_samplers = cached_parts[part_index].samplers if cached_parts else ()
        samplers = fit_column_samplers(constrained_plan, training, seed, cached_samplers, progress)
        source_rows = selection.row_indices if plan.replace else None
        # A selection fitted on all rows must not be calibrated to the statistics of all rows.
        is_calibrated = plan.is_calibrated and len(selection.row_indices) == len(
            selection.training_rows
        )
        parts.append(_FittedPart(samplers, training, source_rows, is_calibrated, equations))
    return parts


def _sample_implicate(
    parts: Sequence[_FittedPart],
    initial_batch: RowBatch,
    names: Sequence[str],
    plan: Plan,
    methods: Mapping[str, SynthesisMethod],
    seed: Seed,
    implicate_index: int,
) -> tuple[Table, dict[str, int]]:
    """Return the implicate `implicate_index`, and the clamped row count per column."""
    combined = (
        initial_batch.take(np.arange(initial_batch.row_count)) if plan.replace else initial_batch
    )
    with limit_blas_threads(collect_libraries(methods.values())):
        for part_index, part in enumerate(parts):
            part_seed = seed.derive_child("implicate", implicate_index, part_index)
            if (indices := part.find_output_indices(initial_batch)) is None:
                combined = _sample_part(part, initial_batch, plan, part_seed)
            else:
                conditioning = initial_batch.take(indices, plan.keep)
                combined.assign_rows(indices, _sample_part(part, conditioning, plan, part_seed))
    return combined.to_table(names), {
        name: int(is_clamped.sum()) for name, is_clamped in combined.clamped.items()
    }


def _sample_part(part: _FittedPart, conditioning: RowBatch, plan: Plan, seed: Seed) -> RowBatch:
    samplers, training = part.samplers, part.training
    if plan.posterior:
        samplers = map_on_threads(
            lambda sampler: sampler.draw_posterior(
                seed.create_rng("posterior", sampler.step.column)
            ),
            samplers,
        )
    if not part.is_calibrated:
        return sample_rows(samplers, conditioning, seed)
    target_rows = training.row_indices
    if plan.posterior:  # Calibrating to the original rows would cancel the posterior draw.
        target_rows = draw_bootstrap_rows(
            target_rows, training.units, seed.create_rng("calibration")
        )
    row_count = conditioning.row_count
    if not plan.is_partial:
        conditioning = RowBatch(max(row_count, min(len(target_rows), MIN_CALIBRATED_ROWS)))
    batch = sample_calibrated_rows(
        samplers,
        conditioning,
        training,
        target_rows,
        plan.protection,
        seed,
        part.equations,
        is_block=part.is_block,
    )
    if plan.is_partial:
        return batch
    # The first rows take most of the correction, so they are no sample until they are shuffled.
    return batch.take(seed.create_rng("row order").permutation(batch.row_count)[:row_count])

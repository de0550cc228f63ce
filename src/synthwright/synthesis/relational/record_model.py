"""The model of some columns of grouped records, given the groups and the other columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Ints
from synthwright.core.column import MIN_UNITS
from synthwright.core.grouping import GroupIndex, build_integer_table, concat_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units
from synthwright.synthesis.relational.conditional_model import (
    ConditionalModel,
    ConditionalModelFitter,
)
from synthwright.synthesis.relational.sequence_model import (
    SequenceModel,
    SequenceSettings,
    fit_sequence_model,
)


@dataclass(frozen=True, repr=False, eq=False)
class RecordModel:
    target_names: Sequence[str]
    first_model: ConditionalModel
    sequence_model: SequenceModel | None  # None if too few groups have a second record.

    def sample(
        self, given: Table, groups: GroupIndex, seed: Seed, clamped: dict[str, int]
    ) -> tuple[Table, Ints]:
        """Return rows of `given` with the sampled columns, and their indices in `given`.

        A group loses its rows after a terminal state, and from a time that is not feasible.
        """
        first_model = self.first_model.draw_posterior(seed.derive_child("first", "posterior"))
        first_seed, target_rows = seed.derive_child("first"), first_model.training.row_indices
        row_indices: Ints = np.arange(len(given))
        if not len(given):
            empty = first_model.build_empty_table().select(self.target_names)
            return concat_columns([given, empty]), row_indices
        if self.sequence_model is None:
            return first_model.sample(given, target_rows, first_seed, clamped), row_indices
        sizes = build_integer_table({self.sequence_model.layout.size_column: groups.sizes})
        first_records = first_model.sample(
            concat_columns([given.take(groups.starts), sizes]), target_rows, first_seed, clamped
        )
        records, row_indices = self.sequence_model.sample(first_records, given, seed, clamped)
        sampled = records.select(self.target_names)
        return concat_columns([given.take(row_indices), sampled]), row_indices


def fit_record_model(
    table: Table,
    groups: GroupIndex,
    target_names: Collection[str],
    time_column: str | None,
    constraints: Sequence[str],
    fitter: ConditionalModelFitter,
    settings: SequenceSettings | None = None,
) -> RecordModel:
    """Fit the columns `target_names` of `table`, whose other columns are given in every row.

    Each of `groups` is contiguous, and in the order of `time_column` if there is one. The units of
    `table` may be coarser than `groups`. `settings` supplies the options of households.
    """
    settings = replace(
        settings or SequenceSettings(), time_column=time_column, constraints=constraints
    )
    target_names = [name for name in table.names if name in target_names]
    if count_units(table.units, groups.positions == 1) < MIN_UNITS:
        return RecordModel(
            target_names, fitter.fit("first", table, target_names, constraints), None
        )
    given_names = [name for name in table.names if name not in target_names]
    sequence_model, first_records, first_fitter = fit_sequence_model(
        table, groups, given_names, settings, fitter
    )
    known_names = {*given_names, sequence_model.layout.size_column}
    first_names = [name for name in first_records.names if name not in known_names]
    first_model = first_fitter.fit("first", first_records, first_names, constraints)
    return RecordModel(target_names, first_model, sequence_model)

"""The model of grouped records: each unit's size and first record, then its later records."""

from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.grouping import GroupIndex, replace_numbers
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.synthesis.relational.conditional_model import ConditionalModelFitter
from synthwright.synthesis.relational.first_record_model import (
    FirstRecordModel,
    fit_first_record_model,
)
from synthwright.synthesis.relational.sequence_model import (
    SequenceModel,
    SequenceSettings,
    fit_sequence_model,
)


@dataclass(frozen=True, repr=False, eq=False)
class GroupModel:
    first_record_model: FirstRecordModel
    sequence_model: SequenceModel

    def sample(self, unit_count: int, seed: Seed, clamped: dict[str, int]) -> Table:
        """Sample `unit_count` units in random order, each with contiguous rows."""
        first_records = self.first_record_model.sample(
            unit_count, seed.derive_child("first"), clamped
        )
        first_records = first_records.take(seed.create_rng("ids").permutation(unit_count))
        first_records = replace(first_records, units=np.arange(unit_count))
        table, _ = self.sequence_model.sample(first_records, None, seed, clamped)
        groups = GroupIndex.from_table(table)
        sizes = groups.sizes[groups.group_ids].astype(np.float64)
        return replace_numbers(table, self.sequence_model.layout.size_column, sizes)


def fit_group_model(
    table: Table, settings: SequenceSettings, fitter: ConditionalModelFitter
) -> GroupModel:
    """Fit the group model on `table`, whose groups are its units."""
    sequence_model, first_records, first_fitter = fit_sequence_model(
        table, GroupIndex.from_table(table), (), settings, fitter
    )
    return GroupModel(fit_first_record_model(first_records, first_fitter), sequence_model)

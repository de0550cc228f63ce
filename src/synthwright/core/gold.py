"""The output of Step 1: the partitioned dataset and its preprocessing report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from synthwright.core.dataset import Dataset, concat_datasets
from synthwright.core.sample_design import NO_DESIGN, SampleDesign
from synthwright.core.table import Table, concat_rows


@dataclass(frozen=True)
class PreprocessingReport:
    """What Step 1 did, for the review board. It holds counts, and no cell value."""

    input_name: str
    input_sha256: str
    rows_read: int
    rows_kept: int
    steps: tuple[str, ...] = ()  # One sentence for each operation, with the rows it touched.
    notices: tuple[str, ...] = ()  # For the console: column names, and counts of dropped rows.
    unit: str = ""  # What the privacy unit is, and how it was found.


@dataclass(frozen=True, repr=False, eq=False)
class GoldStandard[Data: (Table, Dataset) = Table]:
    """The gold-standard dataset, split by unit. Synthesis is given `training` alone."""

    training: Data
    holdout: Data  # Consulted at every attempt.
    sealed: Data  # Consulted once, for the candidate about to be released.
    # In `evaluate`, the training rows' identifiers and free text, which another tool may release.
    excluded: Table | None = None
    design: SampleDesign = NO_DESIGN
    excluded_by_table: Mapping[str, Table] = field(default_factory=dict)  # For related tables.

    @cached_property
    def combined(self) -> Data:
        if isinstance(self.training, Dataset):
            return concat_datasets([self.training, self.holdout, self.sealed])
        return concat_rows([self.training, self.holdout, self.sealed])

    def select_table(self: GoldStandard[Dataset], name: str) -> GoldStandard[Table]:
        """The partitions of the table `name`. A shared table is all training rows."""
        training, holdout, sealed = (
            part.tables[name] for part in (self.training, self.holdout, self.sealed)
        )
        if name not in self.training.schema.partitioned_names:
            holdout = sealed = training.take(np.arange(0))
        return GoldStandard(training, holdout, sealed, self.excluded_by_table.get(name))

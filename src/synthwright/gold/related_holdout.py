"""The holdout of related tables: whole privacy units, with their rows in every table."""

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.dataset import Dataset, get_unit_table
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.holdout import UNMATCHED, PartitionMatch, match_partitions, split_holdout
from synthwright.schemas.study import Study


def split_data[Data: (Table, Dataset)](
    data: Data,
    study: Study,
    secret: Seed,
    earlier_partitions: Ints | None = None,
    holdout_fraction: float | None = None,
) -> GoldStandard[Data]:
    """Call `split_holdout` on a table, or on the unit table, whose descendants follow it."""
    if isinstance(data, Table):
        return split_holdout(data, study, secret, earlier_partitions, holdout_fraction)
    unit_table = get_unit_table(data)
    split = split_holdout(unit_table, study, secret, earlier_partitions, holdout_fraction)
    training, holdout, sealed = (
        data.take(np.isin(np.asarray(unit_table.units), np.asarray(part.units)))
        for part in (split.training, split.holdout, split.sealed)
    )
    return GoldStandard(training, holdout, sealed)


def match_dataset_partitions(dataset: Dataset, earlier: GoldStandard[Dataset]) -> PartitionMatch:
    """Call `match_partitions` on the top table with columns, for each row of the unit table."""
    names = [
        name
        for name in dataset.schema.partitioned_names
        if name in earlier.training.schema.partitioned_names and dataset.tables[name].columns
    ]
    if not names:
        return PartitionMatch(np.full(len(dataset), UNMATCHED), is_complete=False)
    table = dataset.tables[names[0]]
    match = match_partitions(table, earlier.select_table(names[0]))
    by_unit = pd.Series(match.partitions).groupby(table.units).min()
    # A unit with no row in that table is matched by its id alone.
    unit_name, earlier_name = dataset.schema.unit_table, earlier.training.schema.unit_table
    units = dataset.tables[unit_name].select(())
    by_id = match_partitions(units, earlier.select_table(earlier_name)).partitions
    by_rows = by_unit.reindex(units.units).to_numpy(np.float64)
    partitions = np.where(np.isnan(by_rows), by_id, by_rows).astype(np.int64)
    # Another privacy unit may join rows from both sides of the earlier split.
    return PartitionMatch(partitions, match.is_complete and unit_name == earlier_name)

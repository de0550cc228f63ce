"""The context of a record is the same in training as in sampling."""

import numpy as np
import pandas as pd

from synthwright.core.grouping import GroupIndex, concat_columns
from synthwright.core.table import concat_rows
from synthwright.synthesis.relational.features import Feature
from synthwright.synthesis.relational.history import (
    GroupLayout,
    History,
    build_later_records,
    build_number_table,
)
from synthwright.synthesis.relational.running_means import RunningMean


def test_build_later_records_equals_history_layer_by_layer():
    rng = np.random.default_rng(0)
    groups = GroupIndex(rng.integers(1, 7, 40))
    values = rng.normal(size=len(groups.positions))
    values[::5] = np.nan
    table = build_number_table({"size": 1.0 * groups.sizes[groups.group_ids], "x": values})
    offsets = {"first": 0, "second": 1, "previous": -1, "earlier": -2}
    layout = GroupLayout(
        {prefix: (offset, ["x"]) for prefix, offset in offsets.items()},
        "size",
        ["size"],
        ["x"],
        [RunningMean(Feature("x", "x", bounds=(-9, 9)), is_geometric=False)],
    )
    history, layers = History(layout, table.take(groups.starts)), []
    for position in range(1, groups.sizes.max()):
        active = np.flatnonzero(groups.sizes > position)
        records = table.take(groups.starts[active] + position)
        layers.append(concat_columns([history.build_context(active), records]))
        history.append(records, active)
    actual = build_later_records(table, groups, layout)
    pd.testing.assert_frame_equal(actual.frame, concat_rows(layers).frame, check_exact=True)

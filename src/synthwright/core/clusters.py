"""Rows within nested clusters, such as pupils in classes in schools."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.table import Table

NO_CLUSTER = -1
MIN_CLUSTERS = 10
"""With fewer clusters at a level, their distribution would describe the clusters themselves."""


def compute_cluster_codes(table: Table, id_names: Sequence[str]) -> list[Ints]:
    """Return each row's cluster, numbered from 0, for each of `id_names`, outermost first.

    A cluster is a value of its id within one cluster of the level above, so ids may restart there.
    A row whose id is blank gets `NO_CLUSTER`.
    """
    levels, path = [], np.zeros(len(table), np.int64)
    for name in id_names:
        values, distinct = pd.factorize(table.frame[name])
        path = pd.factorize(path * (len(distinct) + 1) + values + 1)[0]
        codes = np.full(len(table), NO_CLUSTER)
        codes[values >= 0] = pd.factorize(path[values >= 0])[0]
        levels.append(codes)
    return levels


def is_constant_within(table: Table, name: str, codes: Ints) -> bool:
    """Whether column `name`, with its missing codes, has one value in each cluster of `codes`."""
    rows = np.flatnonzero(codes != NO_CLUSTER)
    representatives = np.zeros(codes.max(initial=0) + 1, np.int64)
    representatives[codes[rows]] = rows
    parts = [pd.factorize(table.frame[name])[0]]
    parts += [table.missing[name].codes] if name in table.missing else []
    return all(np.array_equal(part[rows], part[representatives[codes[rows]]]) for part in parts)

"""What an audit refits, and the rows that it refits on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from synthwright.core.candidate import Candidate
from synthwright.core.seed import Seed
from synthwright.core.table import Table

type Recipe = Callable[[Table, Table, Seed], Candidate]
"""Draws a candidate from training rows, with the size and weight total of a reference table.

It may run on a cluster, so it is a module-level function or a `partial` of one.
"""

MAX_UNITS = 20_000
"""A larger table is audited on a sample. Each unit then weighs more, which overstates its risk."""


def sample_units(table: Table, seed: Seed, max_units: int = MAX_UNITS) -> Table:
    """Return `table`, or all rows of a random sample of `max_units` of its units."""
    unit_indices = np.arange(len(table)) if table.units is None else pd.factorize(table.units)[0]
    unit_count = unit_indices.max() + 1
    if unit_count <= max_units:
        return table
    ranks = seed.create_rng("audit sample").permutation(unit_count)
    return table.take(ranks[unit_indices] < max_units)

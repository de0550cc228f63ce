"""Lists the real rows with the highest disclosure risk, for the data steward only."""

from pathlib import Path

import numpy as np

from synthwright.core.column import Column, ColumnType
from synthwright.core.table import Table
from synthwright.evaluation.context import MetricContext, Scope
from synthwright.evaluation.risk.copied_records import find_copied_rows
from synthwright.evaluation.risk.distance_ratio import compute_distance_ratios
from synthwright.evaluation.risk.exact_matches import is_copied
from synthwright.evaluation.risk.targets import get_attacked_rows
from synthwright.io.writing import write_table

_MAX_LISTED_ROWS = 100


def write_highest_risk_rows(context: MetricContext, path: Path) -> None:
    """Write to `path` improbable matches, other copied rows, then the highest distance ratios."""
    reference = context.reference
    distance_ratios = np.full(len(reference.real), np.nan)
    if not reference.is_large:
        distance_ratios[get_attacked_rows(reference)] = compute_distance_ratios(context, ())
    has_copy = is_copied(context)
    is_improbable = np.zeros(len(reference.real), bool)
    if not context.candidate.provenance.is_partial:
        for copied_rows in find_copied_rows(context, Scope()):
            is_improbable[copied_rows] = True
    is_listed = reference.is_member & (is_improbable | has_copy | (distance_ratios > 0))
    rows = np.flatnonzero(is_listed)
    order = np.lexsort((-distance_ratios[rows], ~has_copy[rows], ~is_improbable[rows]))
    row_indices = rows[order[:_MAX_LISTED_ROWS]]
    table = reference.table.take(row_indices)
    risk_columns = {
        "(improbable match)": 1.0 * is_improbable[row_indices],
        "(copied exactly)": 1.0 * has_copy[row_indices],
        "(times closer than real rows)": distance_ratios[row_indices].round(2),
    }
    columns = (*table.columns, *(Column(name, ColumnType.NUMBER) for name in risk_columns))
    write_table(Table(columns, table.frame.assign(**risk_columns), table.missing), path)

"""Reduces a set of replicate weights to statistics that describe no row."""

from collections.abc import Collection

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import MIN_UNITS, Column, Role
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.errors import StudyError
from synthwright.core.sample_design import Domain, Matrix, ReplicateSet, ReplicateSummary
from synthwright.core.table import Table
from synthwright.gold.agreement import find_first_rows
from synthwright.gold.replicate_detection import compute_factors
from synthwright.gold.replicate_features import (
    MIN_FEATURE_UNITS,
    FeatureMatrix,
    count_feature_columns,
    select_features,
)
from synthwright.schemas.structure import Survey

_MAX_PROFILES = 20
_MAX_PROFILE_UNITS = 20_000


@limit_blas_threads()
def summarize_replicates(
    replicate_set: ReplicateSet,
    table: Table,
    released: Table,
    survey: Survey,
    weight_names: Collection[str],
) -> ReplicateSummary:
    """Summarize the columns of `replicate_set` in `table` by their totals of `released` columns.

    The tables have the same rows. `weight_names` are the full-sample weights of all sets.
    """
    weight = replicate_set.weight
    if weight not in released.names:
        raise StudyError(
            f"{weight} is left out of the release, but its replicate weights are not. Keep it with "
            "`role: weight`, or give them `role: identifier` too."
        )
    is_raked = released.get_column(weight).role is Role.WEIGHT and bool(survey.totals)
    controls = [Domain(name, tuple(totals)) for name, totals in survey.totals.items() if is_raked]
    features = select_features(released, weight_names, controls)
    matrix = FeatureMatrix.from_table(released, features, weight)
    factors = compute_factors(table, weight, replicate_set.names)
    weighted = matrix.values.multiply(matrix.shares[:, None]).tocsr()
    deviations = weighted.T @ (factors - 1)
    if is_raked:
        # Calibration leaves the residuals from the regression on the controls.
        count = sum(map(count_feature_columns, features[: 1 + len(controls)]))
        gram = (weighted.T @ matrix.values[:, :count]).toarray()
        deviations -= gram @ np.linalg.lstsq(gram[:count], deviations[:count], rcond=1e-10)[0]
    basis = matrix.find_supported_basis(MIN_UNITS)
    unit_rows = find_first_rows(np.where(matrix.shares > 0, matrix.unit_indices, -1))
    return ReplicateSummary(
        replicate_set,
        tuple(_describe_column(table.get_column(name), weight) for name in replicate_set.names),
        len(table),
        _to_matrix(_compute_profiles(factors, unit_rows[unit_rows >= 0])),
        features,
        tuple(weighted.sum(axis=0).tolist()),
        _to_matrix(basis @ (basis.T @ deviations)),
    )


def _compute_profiles(factors: Floats, unit_rows: Ints) -> Floats:
    """The median sorted `factors` of equal groups of `unit_rows`, grouped by their third moment.

    The groups separate the two halves of a paired jackknife, and strata with unequal PSU counts.
    """
    step = -(-len(unit_rows) // _MAX_PROFILE_UNITS)
    profiles = np.sort(factors[unit_rows[::step]], axis=1)
    order = np.argsort(((profiles - 1) ** 3).sum(axis=1), kind="stable")
    group_count = int(np.clip(len(order) // MIN_FEATURE_UNITS, 1, _MAX_PROFILES))
    groups = np.array_split(profiles[order], group_count)
    return np.array([np.quantile(group, 0.5, axis=0, method="lower") for group in groups])


def _describe_column(column: Column, weight: str) -> Column:
    """The released metadata of `column`, without the input's missing codes and value labels."""
    label = column.label or f"Replicate weight for {weight}"
    return Column(column.name, column.kind, label=label, decimals=column.decimals)


def _to_matrix(values: Floats) -> Matrix:
    return tuple(map(tuple, values.tolist()))

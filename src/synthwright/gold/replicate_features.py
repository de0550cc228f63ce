"""The weighted totals whose design covariance the synthetic replicate weights reproduce."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy import sparse

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import ColumnType
from synthwright.core.sample_design import Domain, Feature, Measure
from synthwright.core.table import Table, encode_levels
from synthwright.core.unit_counts import count_units, count_units_per_level, find_unit_extremes
from synthwright.io.formatting import format_column

MIN_FEATURE_UNITS = 30
_MAX_FEATURE_COLUMNS = 400
_UNITS_PER_FEATURE_COLUMN = 40  # With fewer, calibration would distort the replicate factors.
_UNITS_PER_MAIN_COLUMN = 10
_QUANTILES = (0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True, repr=False, eq=False)
class FeatureMatrix:
    """The feature columns of one table. The first is the constant 1."""

    values: sparse.csr_array  # By row.
    shares: Floats  # Each row's share of the total weight.
    unit_indices: Ints  # Each row's unit, from 0.

    @classmethod
    def from_table(cls, table: Table, features: Sequence[Feature], weight: str) -> FeatureMatrix:
        weights = np.nan_to_num(table.get_numbers(weight)).clip(0)
        blocks = [_build_block(table, feature) for feature in features]
        return cls(
            sparse.hstack(blocks, format="csr"), weights / (weights.sum() or 1), index_units(table)
        )

    def sum_by_unit(self, row_weights: Floats) -> sparse.csr_array:
        """Each unit's totals of the feature columns, weighted by `row_weights`."""
        coordinates = (self.unit_indices, np.arange(len(row_weights)))
        return sparse.csr_array((row_weights, coordinates)) @ self.values

    def find_supported_basis(self, min_units: int) -> Floats:
        """An orthonormal basis of the contrasts with a sum of squares of at least `min_units`.

        A contrast such as the difference of two nearly equal domains rests on fewer units.
        """
        totals = self.sum_by_unit((self.shares > 0).astype(np.float64))
        eigenvalues, eigenvectors = np.linalg.eigh((totals.T @ totals).toarray())
        return np.asarray(eigenvectors[:, eigenvalues >= min_units])


def index_units(table: Table) -> Ints:
    """Each row's unit, numbered from 0 in order of appearance."""
    return np.arange(len(table)) if table.units is None else pd.factorize(table.units)[0]


def select_features(
    table: Table, weight_names: Collection[str], controls: Sequence[Domain]
) -> tuple[Feature, ...]:
    """Choose the features of `table`: the constant, `controls`, then others while units suffice.

    Numbers come first, then categories, numbers within small categories, and quintiles.
    """
    names = [name for name in table.names if name not in weight_names]
    is_category = {name: table.get_column(name).kind is ColumnType.CATEGORY for name in names}
    measures = [m for name in names if not is_category[name] and (m := _fit_measure(table, name))]
    domains = [d for name in names if is_category[name] and (d := _fit_domain(table, name))]
    domains.sort(key=lambda domain: len(domain.levels))
    unit_count = int(index_units(table).max()) + 1

    def iterate_candidates() -> Iterator[tuple[Feature, int]]:
        yield from ((Feature(None, measure), _UNITS_PER_MAIN_COLUMN) for measure in measures)
        yield from ((Feature(domain), _UNITS_PER_MAIN_COLUMN) for domain in domains)
        for domain in domains:
            yield from ((Feature(domain, m), _UNITS_PER_FEATURE_COLUMN) for m in measures)
        for measure in measures:
            numbers = table.get_numbers(measure.name).clip(measure.low, measure.high)
            edges = tuple(np.unique(np.nanquantile(numbers, _QUANTILES)).tolist())
            yield Feature(Domain(measure.name, edges=edges)), _UNITS_PER_FEATURE_COLUMN

    features = [Feature(), *map(Feature, controls)]
    column_count = sum(map(count_feature_columns, features))
    for feature, units_per_column in iterate_candidates():
        max_count = min(unit_count / units_per_column, _MAX_FEATURE_COLUMNS)
        if column_count + count_feature_columns(feature) <= max_count:
            features.append(feature)
            column_count += count_feature_columns(feature)
    return tuple(features)


def count_feature_columns(feature: Feature) -> int:
    """The number of columns that `feature` has in a `FeatureMatrix`."""
    domain = feature.domain
    return 1 if domain is None else len(domain.levels) or len(domain.edges) + 1


def _fit_measure(table: Table, name: str) -> Measure | None:
    numbers = table.get_numbers(name)
    present_rows = np.flatnonzero(~np.isnan(numbers))
    if not len(present_rows):
        return None
    values = numbers[present_rows]
    if count_units(table.units, present_rows[values != np.median(values)]) < MIN_FEATURE_UNITS:
        return None
    low, high = find_unit_extremes(
        values, None if table.units is None else table.units[present_rows]
    )
    values = values.clip(low, high)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, standard_deviation = float(values.mean()), float(values.std())
    is_usable = 0 < standard_deviation < np.inf
    return Measure(name, low, high, mean, standard_deviation) if is_usable else None


def _fit_domain(table: Table, name: str) -> Domain | None:
    unit_counts = count_units_per_level(table, name)
    levels = tuple(unit_counts.index[unit_counts >= MIN_FEATURE_UNITS])
    return Domain(name, levels) if levels else None


def _build_block(table: Table, feature: Feature) -> sparse.csr_array:
    domain, measure, width = feature.domain, feature.measure, count_feature_columns(feature)
    values: Floats = np.ones(len(table))
    indices: Ints = np.zeros(len(table), np.int64)
    if measure is not None:
        numbers = table.get_numbers(measure.name).clip(measure.low, measure.high)
        values = np.nan_to_num((numbers - measure.mean) / measure.standard_deviation)
    if domain is not None and domain.levels:
        indices = _encode_domain_levels(table, domain)
    elif domain is not None:
        numbers = table.get_numbers(domain.name)
        indices = np.where(np.isnan(numbers), width, np.searchsorted(domain.edges, numbers))
    rows = np.flatnonzero(indices < width)
    return sparse.csr_array((values[rows], (rows, indices[rows])), shape=(len(table), width))


def _encode_domain_levels(table: Table, domain: Domain) -> Ints:
    if table.get_column(domain.name).kind is ColumnType.CATEGORY:
        return encode_levels(table, domain.name, domain.levels)
    # A control total may be on a numeric column, whose levels are its values as written.
    labels = pd.Index(format_column(table, domain.name), dtype="str")
    indices = pd.Index(domain.levels, dtype="str").get_indexer(labels)
    return np.where(indices < 0, len(domain.levels), indices)

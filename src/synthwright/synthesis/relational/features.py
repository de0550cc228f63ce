"""Numeric features of columns of any type, for running means and random effects."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.column import ColumnType
from synthwright.core.table import Table, encode_levels
from synthwright.core.unit_counts import count_units

MAX_LEVELS = 8  # Indicators per categorical column.
MIN_FRACTION = 0.01  # Of the rows, for an indicator and for its complement.
MIN_FEATURE_UNITS = 20
WINSORIZED_FRACTION = 0.01


@dataclass(frozen=True, repr=False, eq=False)
class Feature:
    """A winsorized number if `bounds` is set; else the indicator of `level`, or of a blank."""

    name: str  # Contains no label.
    column: str
    level: str | None = None
    bounds: tuple[float, float] | None = None

    def compute_values(self, table: Table) -> Floats:
        """Return the feature of each row of `table`. A blank number is NaN."""
        if self.bounds is not None:
            return np.asarray(table.get_numbers(self.column).clip(*self.bounds))
        if self.level is None:
            return np.asarray(table.frame[self.column].isna(), np.float64)
        return np.asarray(encode_levels(table, self.column, [self.level]) == 0, np.float64)


def list_features(table: Table, names: Iterable[str]) -> list[Feature]:
    """Return the features of the columns `names` that vary, and that enough units support."""
    features = []
    for name in names:
        indicators = [Feature(f"{name}.blank", name)]
        if table.get_column(name).kind is ColumnType.CATEGORY:
            counts = table.frame[name].value_counts()
            # Of two levels, the indicator of one implies the other's.
            levels = (
                counts.index[:1] if np.count_nonzero(counts) == 2 else counts.index[:MAX_LEVELS]
            )
            indicators += [Feature(f"{name}.{i}", name, level) for i, level in enumerate(levels)]
        else:
            numbers = table.get_numbers(name)
            if count_units(table.units, is_filled := ~np.isnan(numbers)) >= MIN_FEATURE_UNITS:
                tails = [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION]
                low, high = np.quantile(numbers[is_filled], tails, method="nearest")
                features += [Feature(name, name, bounds=(low, high))] if low < high else []
        features += [feature for feature in indicators if _is_supported(feature, table)]
    return features


def compute_feature_matrix(features: Sequence[Feature], table: Table) -> Floats:
    """Return a matrix with one row for each row of `table`, and one column for each feature."""
    values = np.array([feature.compute_values(table) for feature in features])
    return values.reshape(len(features), len(table)).T


def select_strongest(features: Sequence[Feature], scores: Floats, limit: int) -> list[int]:
    """Return the indices of up to `limit` features with a positive score, in ascending order.

    The best feature of every column precedes the second best of any.
    """
    ranks, column_counts = {}, dict[str, int]()
    for index in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)].tolist():
        column = features[index].column
        ranks[index] = column_counts[column] = column_counts.get(column, 0) + 1
    return sorted(sorted(ranks, key=ranks.__getitem__)[:limit])


def _is_supported(indicator: Feature, table: Table) -> bool:
    is_set = indicator.compute_values(table) > 0
    return all(
        mask.mean() >= MIN_FRACTION and count_units(table.units, mask) >= MIN_FEATURE_UNITS
        for mask in (is_set, ~is_set)
    )

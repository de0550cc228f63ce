"""Detects nested clusters, such as schools and classes, among the columns of one table.

An occupation also groups rows that resemble each other, but its values have a meaning, which new
numbers would destroy. A cluster therefore needs evidence that its values are arbitrary ids.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import (
    is_named_as_code,
    is_named_as_id,
    is_named_as_measure,
    is_named_as_shared,
    split_words,
)
from synthwright.gold.agreement import BLANK, FactorizedTable, find_first_rows

MIN_NAMED_CLUSTERS, MIN_UNNAMED_CLUSTERS = 20, 30
MIN_MEAN_MEMBERS = 3
MIN_FILLED_FRACTION = 0.8
MAX_CLUSTER_FRACTION = 0.25  # Of the rows, in the largest cluster.
MIN_Z_SCORE = 5  # Of the F ratio of some other column.
MIN_NESTED_FRACTION = 0.98
MIN_SUBDIVISION = 1.1  # Clusters for each cluster of the level above.
# Without a name, the ids must be serial numbers, and the sizes less skewed than a category's.
MIN_SERIAL_DENSITY, MAX_SIZE_VARIATION = 0.9, 1.2
MAX_SERIAL_CORRELATION = 0.4
_CLUSTER_WORDS = (
    "school sch schl campus college class classroom teacher tch tchr lea authority district psu "
    "cluster area village ea neighborhood neighbourhood community hospital hosp clinic practice "
    "facility provider doctor physician site center centre firm employer company establishment "
    "plant workplace team branch store"
)
# The name of a large area has a meaning, as a region's has. Its number may be arbitrary.
_AREA_WORDS = frozenset(
    ("authority", "district", "area", "neighborhood", "neighbourhood", "community")
)
MIN_NAMED_AREA_UNITS = 30  # On average.
_ID_SUFFIXES = ("", "id", "no", "nr", "num", "number", "code", "key", "name")
_CLUSTER_NAMES = {word + suffix for word in _CLUSTER_WORDS.split() for suffix in _ID_SUFFIXES} | {
    f"id{word}" for word in _CLUSTER_WORDS.split()
}


def is_named_as_cluster(name: str) -> bool:
    """Whether `name` is that of an institution or a sampled area, such as `school_id` or `psu`."""
    return "".join(split_words(name)) in _CLUSTER_NAMES


def detect_clusters(
    encoded: FactorizedTable, units: Ints, excluded_names: Collection[str]
) -> list[str]:
    """Return the id columns of nested clusters, outermost first.

    `units` has each row's member of a cluster: its person, its household, or its own index.
    """
    names = [
        name
        for name in encoded.codes
        if name not in excluded_names and _may_be_cluster(encoded, name, units)
    ]
    chain: list[str] = []
    for name in sorted(names, key=lambda name: not is_named_as_cluster(name)):
        pairs = [sorted((name, other), key=encoded.distinct_counts.__getitem__) for other in chain]
        if all(_is_nested(encoded, outer, inner) for outer, inner in pairs):
            chain += [name] if _is_cluster(encoded, name, units, is_nested=bool(chain)) else []
    return sorted(chain, key=encoded.distinct_counts.__getitem__)


def _may_be_cluster(encoded: FactorizedTable, name: str, units: Ints) -> bool:
    """A test of the name and the counts alone."""
    column, count = encoded.table.get_column(name), encoded.distinct_counts[name]
    if column.kind is ColumnType.DATE or column.role is Role.WEIGHT or column.decimals:
        return False
    if not MIN_NAMED_CLUSTERS <= count <= len(units) / MIN_MEAN_MEMBERS:
        return False
    if encoded.counts[name].sum() < MIN_FILLED_FRACTION * len(units):
        return False
    if encoded.counts[name].max() > MAX_CLUSTER_FRACTION * len(units):
        return False
    if is_named_as_cluster(name):
        return not _has_area_names(encoded, name, units)
    has_meaning = is_named_as_measure(name) or is_named_as_code(name) or is_named_as_shared(name)
    if has_meaning or count < MIN_UNNAMED_CLUSTERS:
        return False
    if is_named_as_id(name):
        return True
    if column.kind is not ColumnType.NUMBER or column.decimals is None:
        return False
    numbers, sizes = encoded.table.get_numbers(name), encoded.counts[name]
    is_serial = np.nanmin(numbers) >= 0 and count >= MIN_SERIAL_DENSITY * np.nanmax(numbers)
    return bool(is_serial and sizes.std() <= MAX_SIZE_VARIATION * sizes.mean())


def _has_area_names(encoded: FactorizedTable, name: str, units: Ints) -> bool:
    """Whether the levels of `name` are the names of large areas, not codes."""
    if (
        _AREA_WORDS.isdisjoint(split_words(name.lower().removesuffix("name")))
        or encoded.table.get_column(name).kind is not ColumnType.CATEGORY
        or units.max() + 1 < MIN_NAMED_AREA_UNITS * encoded.distinct_counts[name]
    ):
        return False
    return bool(encoded.table.frame[name].cat.categories.str.contains(r"\d").mean() < 0.5)


def _is_nested(encoded: FactorizedTable, outer: str, inner: str) -> bool:
    counts = encoded.distinct_counts
    pairs = pd.DataFrame({name: encoded.codes[name] for name in (outer, inner)})
    pair_count = len(pairs[(pairs != BLANK).all(axis=1)].drop_duplicates())
    is_finer = counts[inner] >= MIN_SUBDIVISION * counts[outer]
    return is_finer and MIN_NESTED_FRACTION * pair_count <= counts[inner]


def _is_cluster(encoded: FactorizedTable, name: str, units: Ints, *, is_nested: bool) -> bool:
    """Whether the members of a value of `name` resemble each other, and not as on a scale."""
    members = pd.factorize(units * (len(encoded.counts[name]) + 1) + encoded.codes[name] + 1)[0]
    rows = find_first_rows(members)
    rows = rows[encoded.codes[name][rows] != BLANK]
    clusters = np.unique(encoded.codes[name][rows], return_inverse=True)[1]
    sizes = np.bincount(clusters)
    if sizes.mean() < MIN_MEAN_MEMBERS:
        return False
    has_id_evidence = is_named_as_cluster(name) or is_named_as_id(name) or is_nested
    serial_correlations = []
    for other in (other for other in encoded.codes if other != name):
        values = encoded.codes[other][rows].astype(np.float64)
        if encoded.table.get_column(other).kind is ColumnType.CATEGORY:
            values = np.asarray(
                values == encoded.counts[other].argmax() if values.max() >= 0 else 0 * values,
                np.float64,
            )
        values -= values.mean()
        means = np.bincount(clusters, values) / sizes
        between, total = sizes @ means**2, values @ values
        degrees = len(sizes) - 1
        if between > total * degrees / len(rows) * (1 + MIN_Z_SCORE * np.sqrt(2 / degrees)):
            if has_id_evidence:
                return True
            serial_correlations.append(_correlate_neighbors(means * np.sqrt(sizes)))
    # On a scale, such as hours or a score, adjacent values have similar rows and similar counts.
    correlations = [*serial_correlations, _correlate_neighbors(sizes - sizes.mean())]
    return bool(serial_correlations) and max(correlations) < MAX_SERIAL_CORRELATION


def _correlate_neighbors(deviations: np.ndarray) -> float:
    return float(deviations[1:] @ deviations[:-1] / max(deviations @ deviations, 1e-12))

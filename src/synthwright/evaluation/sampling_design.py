"""The strata and clusters of a table's rows, and design-based variances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.table import Table
from synthwright.schemas.study import Study


@dataclass(frozen=True, repr=False, eq=False)
class SamplingDesign:
    """Clusters that are sampled with replacement within strata."""

    clusters: Ints  # Each row's index in `cluster_strata`.
    cluster_strata: Ints  # Each cluster's stratum, numbered from 0.

    @classmethod
    def from_ids(cls, cluster_ids: Ints, stratum_ids: Ints | None = None) -> SamplingDesign:
        """Build the design from each row's ids. A cluster id may recur in another stratum."""
        clusters = pd.factorize(cluster_ids)[0]
        strata = np.zeros_like(clusters) if stratum_ids is None else pd.factorize(stratum_ids)[0]
        clusters, pairs = pd.factorize(strata * len(clusters) + clusters)
        return cls(clusters, pairs // max(len(clusters), 1))

    def take(self, row_selection: Ints | Mask | slice) -> SamplingDesign:
        """The design of a domain. Clusters with no row in it still count."""
        return SamplingDesign(self.clusters[row_selection], self.cluster_strata)

    def estimate_variances(self, influence: Floats) -> Floats:
        """Linearized variances, from the `influence` of each row on each estimate (a column)."""
        strata, sizes = self.cluster_strata, np.bincount(self.cluster_strata)
        variances = []
        for column in influence.T:
            totals = np.bincount(self.clusters, column, len(strata))
            # A single-cluster stratum has no variance, so it is centred at the overall mean of 0.
            means = np.bincount(strata, totals) / sizes * (sizes > 1)
            corrections = sizes / np.maximum(sizes - 1, 1)
            variances.append((totals - means[strata]) ** 2 @ corrections[strata])
        return np.array(variances)

    def count_degrees_of_freedom(self) -> int:
        """The clusters that have rows minus the strata that do, and at least 1."""
        strata = self.cluster_strata[np.bincount(self.clusters, None, len(self.cluster_strata)) > 0]
        return max(len(strata) - len(np.unique(strata)), 1)


def get_group_ids(table: Table, study: Study, name: str) -> Ints:
    """Each row's id, from 0, in the grouping column `name`, or -1 where it is blank.

    `name` may be the id of the study's privacy unit, which `table` holds as its `units`.
    """
    if name not in table.names and name in study.unit_columns:
        return np.arange(len(table)) if table.units is None else pd.factorize(table.units)[0]
    return np.asarray(pd.factorize(table.frame[name])[0])


def find_outer_clusters(table: Table, study: Study) -> Ints | None:
    """Each row's cluster in the outermost of `study.clusters`, numbered from 0.

    A row that has no cluster stays with its unit. With no such level, the clusters are the people
    of event histories and of related tables, who may have hundreds of rows. Otherwise it is None.
    """
    has_long_units = study.tables or (study.panel and study.panel.events)
    if not (study.clusters or has_long_units):
        return None
    units = np.arange(len(table)) if table.units is None else pd.factorize(table.units)[0]
    if study.clusters and study.clusters[0].id in table.names:
        ids = get_group_ids(table, study, study.clusters[0].id)
        return np.asarray(pd.factorize(np.where(ids < 0, -1 - units, ids))[0])
    return units if has_long_units and units.max(initial=0) + 1 < len(table) else None


def find_sampling_design(table: Table, study: Study) -> SamplingDesign | None:
    """The design that `study` declares for `table`, or None if the rows are independent.

    The clusters are the sampling units; or else the outermost level, such as schools; or else the
    households or people.
    """
    survey = study.survey
    strata, clusters = (
        get_group_ids(table, study, name) if name in table.names else None
        for name in (survey.strata or "", survey.sampling_units or "")
    )
    if clusters is None:
        clusters = find_outer_clusters(table, study)
    if clusters is None and study.grouping is not None:
        clusters = table.units
    if clusters is None and strata is None:
        return None
    return SamplingDesign.from_ids(np.arange(len(table)) if clusters is None else clusters, strata)

"""Estimating equations for the covariances of rows with their clusters.

Ordinary calibration matches counts in tables. New clusters fill the cells of a cluster-level column
in lumps, so matching those counts would add noise to whole clusters. These equations match only
covariances, with predictors that are standardized in each table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.table import Table
from synthwright.synthesis.relational.cluster_layout import hash_values
from synthwright.synthesis.relational.features import Feature, compute_feature_matrix
from synthwright.synthesis.relational.random_effects import Partition


@dataclass(frozen=True, repr=False, eq=False)
class CovarianceEquations:
    """The covariances of `outcome` with `predictors` and with the indicators of some cells."""

    outcome: Feature
    predictors: Sequence[Feature]  # Those whose column a table lacks are skipped.
    wave_names: Sequence[str]  # Covariances are taken within the combinations of these columns.
    cell_names: Sequence[str] = ()
    cell_hashes: Ints | None = None
    has_variance: bool = False

    @property
    def column(self) -> str:
        return self.outcome.column

    @property
    def names(self) -> list[str]:
        predictor_names = [each.column for each in self.predictors]
        return [
            self.column,
            *predictor_names,
            *self.wave_names,
            *self.cell_names,
        ]

    def compute_contributions(self, table: Table) -> Floats:
        waves = Partition.from_keys(hash_values(table, self.wave_names))
        predictors = [each for each in self.predictors if each.column in table.names]
        matrix = compute_feature_matrix(predictors, table)
        if self.cell_hashes is not None:
            indicators = hash_values(table, self.cell_names)[:, None] == self.cell_hashes
            matrix = np.column_stack([matrix, indicators])
        matrix = _center(matrix, waves)
        matrix /= np.sqrt(np.mean(matrix**2, axis=0)).clip(1e-12)
        outcome = _center(self.outcome.compute_values(table)[:, None], waves)
        return np.asarray(outcome * np.hstack([matrix, outcome] if self.has_variance else [matrix]))


def _center(values: Floats, waves: Partition) -> Floats:
    """Subtract the mean of each wave from `values`, and replace blanks by 0."""
    counts = waves.compute_sums((~np.isnan(values)).astype(np.float64))
    means = waves.compute_sums(np.nan_to_num(values)) / counts.clip(1)
    return np.asarray(np.nan_to_num(values - means[waves.codes]))

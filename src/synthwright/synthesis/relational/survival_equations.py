"""Estimating equations that keep the hazard ratios of an event history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats
from synthwright.core.table import Table
from synthwright.synthesis.relational.features import Feature, compute_feature_matrix, list_features
from synthwright.synthesis.relational.time_model import END_COLUMN

MAX_COVARIATES = 20


@dataclass(frozen=True, repr=False, eq=False)
class SurvivalEquations:
    """The totals of follow-up time and of each outcome, overall and times each covariate.

    They are the sufficient statistics of a constant hazard for each level of a covariate. Ordinary
    calibration misses the follow-up time, which is the difference of two columns.
    """

    column: str  # One of the columns that are drawn.
    time_column: str
    covariates: Sequence[Feature]
    outcomes: Sequence[Feature]

    @property
    def names(self) -> list[str]:
        features = (*self.covariates, *self.outcomes)
        return [self.time_column, END_COLUMN, *(each.column for each in features)]

    def compute_contributions(self, table: Table) -> Floats:
        """`table` has the first record of each group."""
        durations = table.get_numbers(END_COLUMN) - table.get_numbers(self.time_column)
        totals = np.column_stack([durations, compute_feature_matrix(self.outcomes, table)])
        factors = [np.ones(len(table)), *compute_feature_matrix(self.covariates, table).T]
        return np.hstack([totals * factor[:, None] for factor in factors])


def list_survival_equations(
    first_records: Table,
    time_name: str,
    outcome_names: Sequence[str],
    covariate_names: Sequence[str],
    drawn_names: Sequence[str],
) -> list[SurvivalEquations]:
    """Return the equations for the covariates most correlated with the follow-up time."""
    features = list_features(first_records, covariate_names)
    durations = first_records.get_numbers(END_COLUMN) - first_records.get_numbers(time_name)
    correlations = [
        abs(np.nanmean((values - np.nanmean(values)) * durations) / np.nanstd(values))
        for values in compute_feature_matrix(features, first_records).T
    ]
    covariates = [features[i] for i in np.argsort(correlations)[::-1][:MAX_COVARIATES]]
    outcomes = list_features(first_records, outcome_names)[:2]
    return [SurvivalEquations(name, time_name, covariates, outcomes) for name in drawn_names[:1]]

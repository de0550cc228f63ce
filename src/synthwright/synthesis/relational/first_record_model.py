"""The model of each unit's first record, for the sample or for the weighted population."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Role
from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.synthesis.encoding.tables import decode_columns
from synthwright.synthesis.relational.conditional_model import (
    ConditionalModel,
    ConditionalModelFitter,
)
from synthwright.synthesis.weights import sample_systematic_pps

# A weighted table is approximated by a resample of this many times its row count.
TARGET_OVERSAMPLING_FACTOR = 3


@dataclass(frozen=True, repr=False, eq=False)
class FirstRecordModel:
    """For a self-weighting release, samples weights by PPS and the other columns given them.

    The models are therefore fitted on every row once, however unequal the weights are.
    """

    model: ConditionalModel
    weight_column: str | None  # Set for a self-weighting release.
    weights: Floats | None  # Its value in each training row.

    def sample(self, unit_count: int, seed: Seed, clamped: dict[str, int]) -> Table:
        model = self.model.draw_posterior(seed.derive_child("posterior"))
        conditioning = Table((), pd.DataFrame(index=range(unit_count)))
        if self.weight_column is not None and self.weights is not None:
            rng = seed.create_rng("weights")
            donors = sample_systematic_pps(self.weights, unit_count, rng)
            conditioning = decode_columns(
                [model.training.columns[self.weight_column].encoder.from_donors(donors, rng)]
            )
        target_rows = select_target_rows(model.training.row_indices, self.weights, seed)
        return model.sample(conditioning, target_rows, seed, clamped)


def select_target_rows(row_indices: Ints, weights: Floats | None, seed: Seed) -> Ints:
    """Return the calibration target: `row_indices`, PPS-sampled if there are `weights`."""
    if weights is None or not weights[row_indices].any():
        return row_indices
    sample_size = TARGET_OVERSAMPLING_FACTOR * len(row_indices)
    return row_indices[
        sample_systematic_pps(weights[row_indices], sample_size, seed.create_rng("aim"))
    ]


def fit_first_record_model(table: Table, fitter: ConditionalModelFitter) -> FirstRecordModel:
    """Fit the first-record model on `table`, which has one row per unit."""
    weight_column = (
        table.get_names_with_role(Role.WEIGHT)[0] if fitter.study.survey.self_weighting else None
    )
    if weight_column is not None and not np.nansum(table.get_numbers(weight_column)) > 0:
        raise StudyError(f"survey.self_weighting: {weight_column} has no positive value.")
    target_names = [name for name in table.names if name != weight_column]
    weights = None if weight_column is None else table.get_weights()
    return FirstRecordModel(fitter.fit("first", table, target_names), weight_column, weights)

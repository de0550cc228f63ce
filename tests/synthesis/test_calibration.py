"""Calibration follows the confidential tables only where they contradict the models."""

import numpy as np
import pandas as pd

from synthwright.core.column import Column, ColumnType
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.protection import interpolate_settings
from synthwright.synthesis.sequential import calibration


def compute_calibrated_counts(counts, protection="standard"):
    """Return the 2 x 2 table after calibrating a pool with fixed probabilities to `counts`."""
    cells = np.repeat(np.arange(4), counts)
    rng, row_count = np.random.default_rng(0), len(cells)
    pool_cells = rng.choice(4, row_count * 8, p=[0.008, 0.32, 0.32, 0.352])
    training, pool = [], []
    for name, bit in (("a", 2), ("b", 1)):
        labels = pd.Categorical(np.where(cells & bit, "yes", "no"))
        encoder = CategoricalEncoder(Column(name, ColumnType.CATEGORY), labels, None)
        training.append(encoder.training)
        pool.append(EncodedColumn(encoder, np.where(pool_cells & bit, 2, 1).astype(np.uint16)))
    selected = calibration.select_calibrated_rows(
        training, pool, row_count, interpolate_settings(protection)
    )
    assert np.array_equal(selected % row_count, np.arange(row_count))
    return np.bincount(pool_cells[selected], minlength=4)


def test_select_calibrated_rows_light_matches_large_cells():
    counts = [20, 300, 330, 350]
    assert np.abs(compute_calibrated_counts(counts, "light") - counts).max() <= 1


def test_select_calibrated_rows_significant_misfit_is_corrected():
    counts = [45, 275, 300, 380]  # The pool expects 8 in the first cell.
    assert abs(compute_calibrated_counts(counts)[0] - counts[0]) <= 2 * np.sqrt(counts[0])


def test_select_calibrated_rows_small_cell_keeps_model_expectation():
    assert compute_calibrated_counts([1, 319, 330, 350])[0] >= 5

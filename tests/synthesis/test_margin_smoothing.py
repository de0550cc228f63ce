"""Smoothing removes a margin's sampling noise, and keeps its shape and point masses."""

import numpy as np

from synthwright.synthesis.boosting.margin_smoothing import smooth_donor_rows


def test_smooth_donor_rows_fine_histogram_is_closer_to_population():
    numbers = np.sort(np.random.default_rng(0).integers(0, 100, 2000)).astype(float)
    smoothed = numbers[smooth_donor_rows(np.arange(len(numbers)), numbers, 160)]
    raw_error, smoothed_error = (
        np.bincount(each.astype(int)).std() for each in (numbers, smoothed)
    )
    assert smoothed_error < 0.7 * raw_error
    assert np.abs(smoothed - numbers).max() <= 2


def test_smooth_donor_rows_missing_values_and_point_masses_keep_their_donors():
    amounts = np.sort(np.random.default_rng(1).lognormal(5, 1, 600))
    numbers = np.concatenate([np.full(50, np.nan), np.zeros(200), amounts])
    rows = smooth_donor_rows(np.arange(len(numbers)), numbers, 160)
    assert np.array_equal(rows[:250], np.arange(250))
    assert rows[250:].min() == 250
    assert abs(numbers[rows[250:]].mean() / amounts.mean() - 1) < 0.05

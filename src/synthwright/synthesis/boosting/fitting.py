"""Fits the model of each dichotomy on the training rows in its range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_kernel, compile_subroutine
from synthwright.synthesis.boosting.binning import assign_local_bins
from synthwright.synthesis.boosting.class_counts import (
    ClassCounts,
    allocate_class_counts,
    count_codes,
)
from synthwright.synthesis.boosting.deterministic_rules import extract_deterministic_rules
from synthwright.synthesis.boosting.gradient_boosting import MAX_NODES, fit_boosted_trees
from synthwright.synthesis.boosting.linear_terms import add_code_effects, fit_logistic_line
from synthwright.synthesis.boosting.model_arrays import (
    CUT,
    END,
    LOCAL_BINS,
    SATURATED_LOGIT,
    START,
    Ensemble,
    ModelEntry,
)
from synthwright.synthesis.boosting.robust_regression import (
    bin_regression_logit,
    compute_logits,
)
from synthwright.synthesis.encoding.base import ColumnEncoder

MAX_ROWS = 40_000  # A dichotomy with more rows is fitted on a systematic sample.


class SignificanceThresholds(NamedTuple):
    """The minimum evidence for a model to include a split, a rule or code effects."""

    split: float  # Chi-squared.
    rule: float  # Nats.
    effects: float  # Standard errors.
    design_effect: float  # Multiplies the penalty for searching many splits.


class _ScratchBuffers(NamedTuple):
    row_indices: Ints
    labels: Mask
    regression_logits: Floats
    odds: Floats
    local_bins: Ints
    sums: Floats
    histograms: Floats
    unit_counters: Ints


def fit_ensemble(
    codes: Ints,
    units: Ints,
    encoders: Sequence[ColumnEncoder],
    dichotomies: Ints,
    predictions: Floats,
    edges: Floats,
    thresholds: SignificanceThresholds,
) -> Ensemble:
    """Fit a model for each of `dichotomies` on `codes`, whose rows are sorted by the target.

    `predictions` has the robust regression's prediction for each row, and `edges` each dichotomy's
    bounds and cut on the same scale. `units` numbers each row's unit from 1, or has 0 for a unit
    with one row. It may be empty if all units have one.
    """
    class_counts, row_count = allocate_class_counts(encoders), min(len(codes), MAX_ROWS)
    buffers = _ScratchBuffers(
        np.empty(row_count, np.uint32),
        np.empty(row_count, np.bool_),
        np.empty(row_count, np.float32),
        np.empty(row_count),
        np.zeros(len(class_counts.counts), np.uint8),
        np.empty((len(class_counts.counts), 2)),
        np.empty((MAX_NODES, 2 * LOCAL_BINS * (len(encoders) + 1))),
        np.zeros(len(units) + 1, np.int32),
    )
    entry_offsets = np.zeros((len(dichotomies), 4), np.int64)
    coefficients = np.zeros((len(dichotomies), 2))
    entries = _fit_dichotomies(
        codes,
        units,
        dichotomies,
        predictions,
        edges,
        thresholds,
        class_counts,
        buffers,
        entry_offsets,
        coefficients,
    )
    return Ensemble(entry_offsets, coefficients, *entries)


@compile_kernel
def _fit_dichotomies(
    codes: Ints,
    units: Ints,
    dichotomies: Ints,
    predictions: Floats,
    edges: Floats,
    thresholds: SignificanceThresholds,
    class_counts: ClassCounts,
    buffers: _ScratchBuffers,
    entry_offsets: Ints,
    coefficients: Floats,
) -> tuple[Ints, Floats]:
    # Numba infers a list's type from its first item.
    all_entries, binnings, splits = [(0, 0, 0, 0.0)], [(0, 0, 0, 0.0)], [(0, 0, 0, 0.0)]
    for dichotomy in range(len(dichotomies)):
        start, end = dichotomies[dichotomy, START], dichotomies[dichotomy, END]
        cut, row_count = dichotomies[dichotomy, CUT], min(end - start, MAX_ROWS)
        row_indices = buffers.row_indices[:row_count]
        for position in range(row_count):
            row_indices[position] = start + position * (end - start - 1) // (row_count - 1)
        binnings.clear()
        splits.clear()
        entry_offsets[dichotomy, 0] = len(all_entries)
        count_codes(class_counts, codes, row_indices, cut)
        row_indices = row_indices[
            : extract_deterministic_rules(
                codes, row_indices, cut, class_counts, thresholds.rule, all_entries
            )
        ]
        if len(row_indices) == 0:
            coefficients[dichotomy, 0] = np.log((end - cut) / (cut - start))
        elif (row_indices[0] >= cut) == (row_indices[-1] >= cut):
            coefficients[dichotomy, 0] = (
                SATURATED_LOGIT if row_indices[0] >= cut else -SATURATED_LOGIT
            )
        else:
            labels, odds = buffers.labels[: len(row_indices)], buffers.odds[: len(row_indices)]
            logits = buffers.regression_logits[: len(row_indices)]
            for position, row in enumerate(row_indices):
                labels[position], odds[position] = row >= cut, predictions[row]
            compute_logits(odds, edges[dichotomy], logits)
            intercept, coefficients[dichotomy, 1] = fit_logistic_line(logits, labels, odds)
            _fit_trees(codes, row_indices, class_counts, buffers, thresholds, binnings, splits)
            shift = add_code_effects(
                codes,
                units,
                buffers.unit_counters,
                row_indices,
                labels,
                odds,
                class_counts,
                buffers.sums,
                thresholds.effects,
                all_entries,
            )
            coefficients[dichotomy, 0] = intercept + shift
        entry_offsets[dichotomy, 1] = len(all_entries)
        for entry in binnings:
            all_entries.append(entry)
        entry_offsets[dichotomy, 2] = len(all_entries)
        for entry in splits:
            all_entries.append(entry)
        entry_offsets[dichotomy, 3] = len(all_entries)
    entries, values = np.empty((len(all_entries), 3), np.int64), np.empty(len(all_entries))
    for index, entry in enumerate(all_entries):
        entries[index, 0], entries[index, 1], entries[index, 2], values[index] = entry
    return entries, values


@compile_subroutine
def _fit_trees(
    codes: Ints,
    row_indices: Ints,
    class_counts: ClassCounts,
    buffers: _ScratchBuffers,
    thresholds: SignificanceThresholds,
    binnings: list[ModelEntry],
    splits: list[ModelEntry],
) -> None:
    offsets, local_bins = class_counts.offsets, buffers.local_bins
    features, starts, is_category = assign_local_bins(
        class_counts, len(row_indices), local_bins, binnings
    )
    bins = np.empty((len(row_indices), len(features)), np.uint8)
    for position, row in enumerate(row_indices):
        bins[position, 0] = bin_regression_logit(buffers.regression_logits[position])
        for column in range(1, len(features)):
            feature = np.uint64(features[column])
            bins[position, column] = local_bins[offsets[feature] + codes[row, feature]]
    labels, odds = buffers.labels[: len(row_indices)], buffers.odds[: len(row_indices)]
    fit_boosted_trees(
        bins,
        starts,
        is_category,
        labels,
        odds,
        thresholds.split,
        thresholds.design_effect,
        buffers.histograms,
        splits,
    )

    is_used, kept_count = np.empty(len(offsets), np.bool_), 0
    is_used[:] = False
    for index, (column, mask, left, value) in enumerate(splits):
        is_used[features[column] + 1] = True
        splits[index] = (features[column] + 1, mask, left, value)
    for entry in binnings:
        binnings[kept_count] = entry
        kept_count += is_used[entry[0] + 1]
    while len(binnings) > kept_count:
        binnings.pop()

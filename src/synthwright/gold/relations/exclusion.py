"""Structural zeros: empty cells of a two-way table in which many units would lie by chance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, Column
from synthwright.core.jit import compile_inline, compile_kernel
from synthwright.core.parallel import select_mapper
from synthwright.core.spill import spill_array
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units, count_units_per_code, find_shared_rows
from synthwright.gold.relations.base import (
    MIN_EVIDENCE,
    Relation,
    RelationKind,
    compute_unit_weights,
    select_strongest_pairs,
)
from synthwright.gold.relations.binning import Binning, build_binning

COARSE_BIN_COUNT = 16
_START, _END, _UNIT_COUNT, _FRACTION = range(4)  # The columns of `_BinnedColumn.states`.
# The rows of `_BinnedColumn.margins`.
_BIN_UNITS, _BIN_WEIGHT, _BIN_FRACTION, _STARTS_COARSE_BIN = range(4)


@dataclass(frozen=True, repr=False, eq=False)
class ExclusionRelation(Relation):
    """No row lies in a cell of `is_forbidden`, whose axes are the bins of `first` and `second`."""

    first: Binning
    second: Binning
    is_forbidden: Mask
    is_mapping: bool  # The bin of one column determines the bin of the other.
    example: str  # The best supported of the excluded combinations.
    kind = RelationKind.EXCLUSION

    @property
    def columns(self) -> tuple[str, ...]:
        return self.first.column.name, self.second.column.name

    @property
    def description(self) -> str:
        return self.example

    def find_violations(self, table: Table) -> Mask:
        cells = self.first.assign_bins(table), self.second.assign_bins(table)
        return np.asarray(self.is_forbidden[cells])


class _BinnedColumn(NamedTuple):
    bins: Ints
    weights: Floats  # They sum to 1 for each unit in each bin.
    states: Floats
    margins: Floats
    first_ordered: int


def find_exclusions(table: Table) -> Iterator[ExclusionRelation]:
    """Yield one relation for each column pair with structural zeros, the best supported first."""
    unit_weights = compute_unit_weights(table.units, len(table))

    def bin_column(column: Column) -> tuple[Binning, _BinnedColumn]:
        binning = build_binning(table, column)
        return binning, _summarize_column(table, binning, unit_weights)

    binnings, binned = {}, {}
    map_columns = select_mapper(len(table), is_memory_intensive=True)
    for binning, column in map_columns(bin_column, table.columns):
        if len(column.states) or binning.size - binning.first_ordered > 1:
            binnings[binning.column.name], binned[binning.column.name] = binning, column
    names = list(binned)

    def measure_evidence(index: int) -> dict[tuple[str, str], float]:
        first = names[index]
        return {
            (first, second): unit_count
            for second in names[index + 1 :]
            if (unit_count := _measure_pair_evidence(binned[first], binned[second]))
        }

    parts = select_mapper(len(table))(measure_evidence, range(len(names)))
    evidence = {pair: unit_count for part in parts for pair, unit_count in part.items()}
    for first, second in select_strongest_pairs(evidence):
        relation = _build_relation(binnings[first], binnings[second], binned[first], binned[second])
        if relation.is_forbidden.any():
            yield relation


def merge_equivalent_bins(relations: Sequence[ExclusionRelation]) -> list[ExclusionRelation]:
    """Return equivalent `relations` that are faster to test, and whose binnings have no states.

    Adjacent intervals of a column become one bin if none of `relations` distinguishes them.
    """
    is_kept: dict[Binning, Mask] = {}
    for each in relations:
        for binning, cells in ((each.first, each.is_forbidden), (each.second, each.is_forbidden.T)):
            mask = is_kept.setdefault(binning, np.arange(binning.size) <= binning.first_ordered)
            mask[1:] |= (cells[1:] != cells[:-1]).any(axis=1)
    merged = {
        binning: replace(
            binning,
            cuts=binning.cuts[mask[binning.first_ordered + 1 :]],
            states=(),
            is_releasable=np.logical_or.reduceat(binning.is_releasable, np.flatnonzero(mask)),
        )
        for binning, mask in is_kept.items()
    }
    return [
        replace(
            each,
            first=merged[each.first],
            second=merged[each.second],
            is_forbidden=each.is_forbidden[is_kept[each.first]].compress(is_kept[each.second], 1),
        )
        for each in relations
    ]


def _summarize_column(table: Table, binning: Binning, unit_weights: Floats) -> _BinnedColumn:
    bins, units, size = binning.assign_bins(table), table.units, binning.size
    margins = np.zeros((4, size))
    margins[_BIN_UNITS] = count_units_per_code(bins.astype(np.int64), size, units)
    margins[_BIN_WEIGHT] = np.bincount(bins, unit_weights, size)
    margins[_BIN_FRACTION] = np.bincount(bins, minlength=size) / len(bins)
    ordered = margins[_BIN_FRACTION, binning.first_ordered :]
    quantiles = (np.cumsum(ordered) - ordered) / max(ordered.sum(), 1e-12)
    coarse_bins = np.floor(quantiles * COARSE_BIN_COUNT)
    margins[_STARTS_COARSE_BIN, binning.first_ordered :] = np.diff(coarse_bins, prepend=-1) > 0
    states = []
    for start, end, _ in binning.states:
        unit_count = int(margins[_BIN_UNITS, start:end].sum())
        if units is not None and end - start > 1:
            unit_count = count_units(units, (bins >= start) & (bins < end))
        fraction = margins[_BIN_FRACTION, start:end].sum()
        if unit_count >= MIN_EVIDENCE and (1 - fraction) * len(bins) > MIN_EVIDENCE - 0.5:
            states.append((start, end, unit_count, fraction))
    weights = unit_weights
    if units is not None:
        rows, weights = find_shared_rows(units), spill_array(np.ones(len(bins)))
        groups = units[rows].astype(np.int64) * size + bins[rows]
        weights[rows] = compute_unit_weights(groups, len(rows))
    return _BinnedColumn(
        spill_array(bins),
        weights,
        np.array(states, float).reshape(-1, 4),
        margins,
        binning.first_ordered,
    )


def _measure_pair_evidence(first: _BinnedColumn, second: _BinnedColumn) -> float:
    """Return the evidence for the strongest exclusion in either direction, or 0."""
    directions = ((*first, *second), (*second, *first))
    return float(max(_mark_exclusions(*arguments)[1][0] for arguments in directions))


def _build_relation(
    first: Binning, second: Binning, first_binned: _BinnedColumn, second_binned: _BinnedColumn
) -> ExclusionRelation:
    is_forbidden, strongest, counts = _mark_exclusions(*first_binned, *second_binned)
    is_reverse_forbidden, reverse_strongest, _ = _mark_exclusions(*second_binned, *first_binned)
    is_forbidden |= is_reverse_forbidden.T
    # A value whose only allowed partners are rare could never be drawn.
    is_forbidden[is_forbidden[:, second.is_releasable].all(axis=1)] = False
    is_forbidden[:, is_forbidden[first.is_releasable].all(axis=0)] = False
    subject, partner = first, second
    if reverse_strongest[0] > strongest[0]:
        subject, partner, strongest = second, first, reverse_strongest
    _, start, end, partner_start, partner_end = map(int, strongest)
    example = (
        f"{subject.describe_bins(start, end)} never occurs where "
        f"{partner.describe_bins(partner_start, partner_end)}"
    )
    is_mapping = any(np.count_nonzero(counts, axis=axis).max() == 1 for axis in (0, 1))
    return ExclusionRelation(first, second, is_forbidden, is_mapping, example)


@compile_kernel
def _mark_exclusions(
    bins: Ints,
    weights: Floats,
    states: Floats,
    margins: Floats,
    first_ordered: int,
    partner_bins: Ints,
    partner_weights: Floats,
    partner_states: Floats,
    partner_margins: Floats,
    partner_first_ordered: int,
) -> tuple[Mask, Floats, Floats]:
    """Test each of one column's `states` against a partner column's states and ranges of bins.

    Returns the forbidden cells; the evidence and bin ranges of the strongest exclusion; and a lower
    bound of each cell's unit count.
    """
    partner_size = partner_margins.shape[1]
    counts = np.zeros((margins.shape[1], partner_size))
    is_forbidden, strongest = np.zeros(counts.shape, np.bool_), np.zeros(5)
    for row in range(len(bins) if len(states) else 0):
        counts[bins[row], partner_bins[row]] += partner_weights[row]
    state_counts, cumulative = np.zeros(partner_size), np.zeros(partner_size + 1)
    for state in states:
        for index in range(partner_size):
            state_counts[index] = 0
            for own_index in range(int(state[_START]), int(state[_END])):
                state_counts[index] += counts[own_index, index]
            cumulative[index + 1] = cumulative[index] + state_counts[index]
        for other in partner_states:
            start, end = int(other[_START]), int(other[_END])
            if cumulative[end] == cumulative[start]:
                _forbid_cells(
                    state, start, end, other[_UNIT_COUNT], other[_FRACTION], is_forbidden, strongest
                )
        run_start = partner_first_ordered
        for run_end in range(partner_first_ordered, partner_size + 1):
            if run_end < partner_size and not state_counts[run_end]:
                continue
            start, end = _shrink_run(
                run_start, run_end, partner_first_ordered, state_counts, partner_margins
            )
            max_units = weight = fraction = 0.0
            for index in range(start, end):
                max_units = max(max_units, partner_margins[_BIN_UNITS, index])
                weight += partner_margins[_BIN_WEIGHT, index]
                fraction += partner_margins[_BIN_FRACTION, index]
            unit_count = max(max_units, weight)
            _forbid_cells(state, start, end, unit_count, fraction, is_forbidden, strongest)
            run_start = run_end + 1
    return is_forbidden, strongest, counts


@compile_inline
def _shrink_run(
    start: int, end: int, first_ordered: int, counts: Floats, margins: Floats
) -> tuple[int, int]:
    """Move each end of a run of empty bins to a coarse quantile, unless many units lie beside it.

    Otherwise the end would be the value of the one unit next to it.
    """
    min_count = MIN_UNITS - 1e-6
    if start > first_ordered and counts[start - 1] < min_count:
        start += 1
        while start < end and not margins[_STARTS_COARSE_BIN, start]:
            start += 1
    if end < len(counts) and counts[end] < min_count:
        end -= 1
        while end > start and not margins[_STARTS_COARSE_BIN, end]:
            end -= 1
    return start, end


@compile_inline
def _forbid_cells(
    state: Floats,
    start: int,
    end: int,
    unit_count: float,
    fraction: float,
    is_forbidden: Mask,
    strongest: Floats,
) -> None:
    """Forbid `state` in the partner's bins from `start` to `end`, if the evidence suffices."""
    evidence = min(state[_UNIT_COUNT] * fraction, state[_FRACTION] * unit_count)
    if evidence >= MIN_EVIDENCE:
        for own_index in range(int(state[_START]), int(state[_END])):
            for index in range(start, end):
                is_forbidden[own_index, index] = True
        if evidence > strongest[0]:
            strongest[0], strongest[1], strongest[2] = evidence, state[_START], state[_END]
            strongest[3], strongest[4] = start, end

"""Estimates which real rows belong to one person, independently of the units of Step 1.

Only the gate uses the estimate, which is computed from the released columns: rows with an equal
value are linked if their agreement on the other columns far exceeds the baseline rate.
"""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import MIN_UNITS, Role
from synthwright.core.column_semantics import (
    estimate_max_person_rows,
    find_person_attributes,
    is_named_as_shared,
    is_named_as_weight,
)
from synthwright.core.spill import allocate_array, spill_array
from synthwright.evaluation.context import ReferenceData, memoize
from synthwright.evaluation.encoding import take_rows
from synthwright.evaluation.row_hashing import factorize_hashes, find_first_rows, hash_rows

_MAX_SAMPLED_VALUES = 1000
_MIN_COLUMN_VALUES = 10
_MIN_UNLABELLED_VALUES = 100
_MIN_EVIDENCE_BITS = 14
_MIN_FILLED_CELLS = 3


@memoize
def estimate_person_ids(reference: ReferenceData, *, uses_units: bool = True) -> Ints:
    """For each real row, an id that is equal for rows that may belong to one person.

    The rows of each unit of Step 1 start out linked, unless `uses_units` is false.
    """
    (person_ids,), _ = factorize_hashes(
        reference.unit_ids if uses_units else np.arange(len(reference.real))
    )
    estimator = _PersonEstimator(reference, person_ids)
    for column in range(len(reference.encoder.names)):
        person_ids = _link_rows(person_ids, *estimator.find_personal_groups(column))
    return _link_rows(person_ids, *estimator.find_repeated_rows())


def _link_rows(person_ids: Ints, rows: Ints, anchor_rows: Ints) -> Ints:
    if np.array_equal(person_ids[rows], person_ids[anchor_rows]):
        return person_ids
    edges = (np.ones(len(rows), bool), (person_ids[rows], person_ids[anchor_rows]))
    graph = coo_array(edges, shape=(int(person_ids.max()) + 1,) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][person_ids])


class _PersonEstimator:
    def __init__(self, reference: ReferenceData, units: Ints) -> None:
        self._study, self._table = reference.study, reference.real.table
        self._names = reference.encoder.names
        self._is_category = reference.encoder.is_category
        # One row per unit, so that agreement within a declared unit is not evidence.
        self._rows, values = spill_array(find_first_rows(units)), reference.real.values
        self._values = values if len(self._rows) == len(units) else take_rows(values, self._rows)
        self._counts = [spill_array(np.bincount(values)) for values in self._values]
        # Missing values and zeros occur in blocks, so their agreement is not evidence.
        self._is_blank = allocate_array(self._values.shape, np.bool_)
        for column, (_, cells) in enumerate(self._table.frame.items()):
            self._is_blank[column] = (cells.isna() | cells.eq(0)).to_numpy()[self._rows]
        attributes = find_person_attributes(self._table)
        self._fixed = reference.encoder.get_indices((*attributes.sex[:1], *attributes.birth))
        self._ages = [
            spill_array(self._table.get_numbers(name)[self._rows]) for name in attributes.age
        ]

    def find_personal_groups(self, column: int) -> tuple[Ints, Ints]:
        """The rows whose value in `column` is one person's, and that value's first row."""
        values, counts = self._values[column], self._counts[column]
        name = self._names[column]
        first_rows = np.zeros(len(counts), np.intp)
        first_rows[values[::-1]] = np.arange(len(values))[::-1]
        is_repeated = (counts > 1) & ~self._is_blank[column, first_rows]
        if self._table.get_column(name).role is Role.WEIGHT or is_named_as_weight(name):
            is_repeated[:] = False
        last_rows = np.zeros(len(counts), np.intp)
        last_rows[values] = np.arange(len(values))
        typical_rates = self._compare_rows(first_rows[is_repeated], last_rows[is_repeated])
        if not self._is_person_column(column, typical_rates, first_rows[is_repeated]):
            is_repeated &= (counts >= MIN_UNITS) & (counts <= estimate_max_person_rows(len(values)))
            is_usable = self._find_usable_columns(
                column, first_rows[is_repeated], last_rows[is_repeated]
            )
            is_repeated &= self._find_personal_values(column, is_repeated, first_rows, is_usable)
        rows = np.flatnonzero(is_repeated[values])
        return self._rows[rows], self._rows[first_rows[values[rows]]]

    def _compare_rows(self, left: Ints, right: Ints) -> Floats:
        """For each column, the fraction of these pairs of rows that agree."""
        step = len(left) // _MAX_SAMPLED_VALUES + 1
        agrees = self._values[:, left[::step]] == self._values[:, right[::step]]
        return np.asarray(agrees.sum(axis=1) / max(agrees.shape[1], 1))

    def _is_person_column(self, column: int, typical_rates: Floats, first_rows: Ints) -> bool:
        """Whether each value fixes a person's sex or birth date, as a name or an id does."""
        if len(first_rows) < _MIN_COLUMN_VALUES:
            return False
        baseline_rates = self._compare_rows(first_rows[:-1], first_rows[1:])
        is_fixed = (typical_rates > 0.95) & (baseline_rates < 0.7)
        is_fixed[column] = False
        if is_fixed.sum() < 2:
            return False
        values = self._values[column]
        for ages in self._ages:
            spans = pd.Series(ages).groupby(values).agg(["min", "max"]).diff(axis=1)["max"]
            if (spans[values[first_rows]] > 1).mean() > 0.3:
                return False
        if len(fixed := np.setdiff1d(self._fixed, [column])):
            return bool(is_fixed[fixed].all())
        name, study = self._names[column], self._study
        spec = study.columns.get(name)
        is_exempt = study.unit or is_named_as_shared(name) or (spec and (spec.role or spec.levels))
        is_label = self._is_category[column] and len(first_rows) >= _MIN_UNLABELLED_VALUES
        return bool(is_label and not is_exempt)

    def _find_usable_columns(self, column: int, first_rows: Ints, last_rows: Ints) -> Mask:
        """The columns on which the rows that share a value of `column` do not usually agree.

        People who share a product agree on its price, and neighbours on their water supply.
        """
        for sex in self._values[self._fixed[:1]]:
            are_two_people = sex[first_rows] != sex[last_rows]
            first_rows, last_rows = first_rows[are_two_people], last_rows[are_two_people]
        is_usable: Mask = np.arange(len(self._names)) != column
        if len(first_rows) < _MIN_COLUMN_VALUES // 2:
            return is_usable
        baseline_rates = np.array([np.sum((c / c.sum()) ** 2) for c in self._counts])
        excess_rates = self._compare_rows(first_rows, last_rows) - baseline_rates
        max_kappa = 0.2 + 1 / np.sqrt(len(first_rows))
        return np.asarray(is_usable & (excess_rates < max_kappa * (1 - baseline_rates)))

    def _find_personal_values(
        self, column: int, is_tested: Mask, first_rows: Ints, is_usable: Mask
    ) -> Mask:
        """Among the values of `column` that `is_tested`, those whose rows share a rare profile."""
        values, counts = self._values[column], self._counts[column]
        is_personal, tested_count = is_tested.copy(), np.count_nonzero(is_tested)
        rows = np.flatnonzero(is_tested[values])
        for attribute in (*self._values[self._fixed], *self._ages):
            is_personal[values[rows[attribute[rows] != attribute[first_rows[values[rows]]]]]] = (
                False
            )
            rows = rows[is_personal[values[rows]]]
        if not len(rows):
            return is_personal
        candidates = np.flatnonzero(is_personal)
        is_constant = np.zeros((len(self._names), len(candidates)), bool)
        is_informative = is_constant.copy()
        for other, other_values in enumerate(self._values):
            if is_usable[other]:
                first_values = other_values[first_rows]
                differs = other_values[rows] != first_values[values[rows]]
                is_constant[other] = ~np.isin(candidates, values[rows[differs]])
                rates = self._counts[other][first_values[candidates]] / len(values)
                is_informative[other] = rates < (0.2 if len(self._counts[other]) > 10 else 0.6)
                is_informative[other] &= ~self._is_blank[other, first_rows[candidates]]
        is_evidence = is_constant & is_informative
        is_plausible = is_evidence.sum(axis=0) >= np.maximum(2, 0.4 * is_informative.sum(axis=0))
        is_personal[:] = False
        for index in np.flatnonzero(is_plausible):
            value, profile = candidates[index], self._values[is_evidence[:, index]]
            rate = (profile == profile[:, [first_rows[value]]]).all(axis=0).mean()
            bits = -(counts[value] - 1) * np.log2(rate)
            is_personal[value] = bits >= 2 * np.log2(tested_count) + _MIN_EVIDENCE_BITS
        return is_personal

    def find_repeated_rows(self) -> tuple[Ints, Ints]:
        """Rows entered `MIN_UNITS` times or more, in a table where nearly all others are unique."""
        (keys,), _ = factorize_hashes(hash_rows(self._values, np.arange(len(self._values))))
        counts, first_rows = np.bincount(keys), find_first_rows(keys)
        is_repeated = (counts >= MIN_UNITS) & (np.mean(counts == 1) > 0.98)
        is_repeated &= counts <= estimate_max_person_rows(len(keys))
        filled_counts = np.count_nonzero(~self._is_blank[:, first_rows[is_repeated]], axis=0)
        is_repeated[is_repeated] = filled_counts >= max(_MIN_FILLED_CELLS, 0.8 * len(self._names))
        rows = np.flatnonzero(is_repeated[keys])
        return self._rows[rows], self._rows[first_rows[keys[rows]]]

"""The interface of a found relation, and the support that one needs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.spill import spill_array
from synthwright.core.table import Table
from synthwright.core.unit_counts import find_shared_rows

MIN_EVIDENCE = 20
"""The number of units expected to violate a relation if its columns were independent."""

MAX_PAIR_COUNT = 1200  # Per kind of relation. It bounds the cost of sampling a wide table.
MIN_PARTNER_COUNT = 2


class RelationKind(StrEnum):
    IDENTITY = "identity"
    SUM = "sum"
    ORDER = "order"
    EXCLUSION = "exclusion"


class Relation(ABC):
    """A condition within one row that every row of the searched table satisfies."""

    kind: RelationKind

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def description(self) -> str:
        """One line, which names no rare label and no single unit's value."""

    @abstractmethod
    def find_violations(self, table: Table) -> Mask:
        """Return a mask of the rows of `table` that violate the relation."""


def compute_unit_weights(groups: Ints | None, row_count: int) -> Floats:
    """Return row weights that sum to 1 in each of `groups`; all ones if `groups` is None.

    With unit ids as `groups`, the weights of any rows sum to at most their unit count.
    """
    weights = spill_array(np.ones(row_count))
    if groups is not None:
        rows = find_shared_rows(groups)
        _, indices, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
        weights[rows] = 1 / sizes[indices]
    return weights


def select_strongest_pairs(evidence: Mapping[tuple[str, str], float]) -> list[tuple[str, str]]:
    """Return the column pairs of `evidence` in descending order, about `MAX_PAIR_COUNT` at most.

    If there are more, a pair is kept only if it is among the strongest of one of its columns.
    """
    pairs = sorted(evidence, key=lambda pair: -evidence[pair])
    if len(pairs) <= MAX_PAIR_COUNT:
        return pairs
    column_count = len({name for pair in pairs for name in pair})
    max_partners = max(MAX_PAIR_COUNT // column_count, MIN_PARTNER_COUNT)
    partner_counts, selected = Counter[str](), []
    for pair in pairs:
        if min(partner_counts[name] for name in pair) < max_partners:
            selected.append(pair)
            partner_counts.update(pair)
    return selected

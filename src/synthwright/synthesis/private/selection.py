"""Chooses the marginals that the model fits worst, by the exponential mechanism."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import combinations

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.privacy.mechanisms import PrivateSession
from synthwright.synthesis.private.allocation import TablePricing
from synthwright.synthesis.private.measurements import View
from synthwright.synthesis.private.random_field import RandomField
from synthwright.synthesis.private.tabulation import TableLayout, create_identity_view

type Clique = tuple[int, ...]  # Column indices, ascending.

MAX_TABLE_CELLS = 16_384
_MAX_SCORED_PAIRS = 6000
_MAX_SCORED_TRIPLES = 120
_MAX_TRIPLE_CODE_CELLS = 250_000
_MAX_TRIPLE_VIEW_SIZE = 24
_MAX_CANDIDATES = 12_000  # In one call of the exponential mechanism.
_ROUNDING_MARGIN = 1.001  # On the sensitivity, for floating-point error in a score.
_NOISE_ERROR_FACTOR = 0.7  # The error left in a cell, over its standard deviation.
_COST_CHARGE = 2.0  # For a table of the typical size, in standard deviations of its noise.
_TRIPLE_WEIGHT = 0.9
_RELEVANCE_POWER = 0.05


class MarginalSelector:
    """Confidential: it holds the code matrix `codes`. `views` lists the views of each column."""

    def __init__(
        self,
        codes: Ints,
        code_counts: Sequence[int],
        views: Sequence[Sequence[View]],
        targets: Mapping[Clique, float],
    ) -> None:
        self._codes, self._views = codes, views
        self._identity_views = [create_identity_view(*each) for each in enumerate(code_counts)]
        self._relevance: dict[Clique, float] = defaultdict(float)
        for target, importance in targets.items():
            for clique in (*combinations(target, 2), *combinations(target, 3)):
                self._relevance[clique] += importance
        self._max_relevance = max(self._relevance.values(), default=0)
        # A few use cases leave the other tables nearly their usual weight.
        self._background_weight = 0.5 + 0.4 / (1 + len(self._relevance) / len(views))
        self._pairs = list(combinations([c for c, each in enumerate(views) if each], 2))
        self._true_counts: dict[Clique, Ints] = {}

    @property
    def has_candidates(self) -> bool:
        return bool(self._pairs)

    def select_tables(
        self,
        field: RandomField,
        table_count: int,
        pricing: TablePricing,
        session: PrivateSession,
        rng: np.random.Generator,
    ) -> Iterator[tuple[View, ...]]:
        """Yield `table_count` tables to measure. Each choice costs `pricing.selection_rho`.

        `rng` only thins the public list of candidates, and adds no privacy.
        """
        cliques = self._list_cliques(field, rng)
        scores = self.score_cliques(cliques, field, pricing)
        owners = np.repeat(np.arange(len(cliques)), [each.size for each in scores])
        starts = np.searchsorted(owners, np.arange(len(cliques)))
        flat_scores = np.concatenate([each.ravel() for each in scores])
        membership = np.zeros((len(self._views), len(cliques)), np.int8)
        for index, clique in enumerate(cliques):
            membership[clique, index] = 1
        is_open = np.ones(len(cliques), np.bool_)
        sensitivity = session.budget.rows_per_unit * _ROUNDING_MARGIN
        for _ in range(table_count):
            # A score is minus infinity by the size of its table alone, which is public.
            indices = np.flatnonzero((is_open | ~is_open.any())[owners] & (flat_scores > -np.inf))
            if len(indices) > _MAX_CANDIDATES:
                indices = rng.choice(indices, _MAX_CANDIDATES, replace=False)
            rho = pricing.selection_rho
            chosen = indices[session.select_noisy_max(flat_scores[indices], sensitivity, rho)[0]]
            owner = owners[chosen]
            positions = np.unravel_index(chosen - starts[owner], scores[owner].shape)
            views = self._list_clique_views(cliques[owner])
            yield tuple(each[position] for each, position in zip(views, positions, strict=True))
            # The scores of tables that share a pair with the chosen one are now out of date.
            is_open &= membership[list(cliques[owner])].sum(axis=0) < 2

    def score_cliques(
        self, cliques: Sequence[Clique], field: RandomField, pricing: TablePricing
    ) -> list[Floats]:
        """For each of `cliques`, the score of each combination of its columns' views.

        A score is the model's L1 error in the table, less the error that measuring it would leave
        and a charge for its cost, times a weight of at most 1. One row changes it by at most 1.
        """
        true_counts = self._count_rows(cliques)
        scores = []
        for clique, particle_counts in zip(
            cliques, self._tabulate(cliques, field.particles), strict=True
        ):
            stacks = [_stack_views(views) for views in self._list_clique_views(clique)]
            tables = np.stack([true_counts[clique], particle_counts], axis=-1).astype(np.float64)
            for indicators, _, _ in stacks:
                tables = tables.reshape(indicators.shape[1], -1).T @ indicators.T
            actual, expected = tables.reshape(2, *(len(each) for each, _, _ in stacks))
            expected = expected * field.particle_weight
            costs = pricing.compute_relative_cost(
                cell_counts := reduce(np.multiply.outer, [sizes for _, _, sizes in stacks])
            )
            scales = pricing.scale / np.sqrt(costs)
            for axis, (_, _, sizes) in enumerate(stacks):
                scales = np.repeat(scales, sizes, axis)
            # The model absorbs less of the noise in a cell where it expects few rows.
            variances = expected * (scales**2 / (expected + scales) + field.particle_weight)
            gains = np.abs(actual - expected) - _NOISE_ERROR_FACTOR * np.sqrt(variances)
            for axis, (_, view_starts, _) in enumerate(stacks):
                gains = np.add.reduceat(gains, view_starts, axis)
            gains -= _COST_CHARGE * pricing.scale * costs
            gains *= self._compute_weight(clique)
            scores.append(np.where(cell_counts <= MAX_TABLE_CELLS, gains, -np.inf))
        return scores

    def _compute_weight(self, clique: Clique) -> float:
        weight = 1.0 if len(clique) == 2 else _TRIPLE_WEIGHT
        if not self._max_relevance:
            return weight
        relevance = self._relevance.get(clique, 0) / self._max_relevance
        return float(max(relevance**_RELEVANCE_POWER, self._background_weight * weight))

    def _list_clique_views(self, clique: Clique) -> list[tuple[View, ...]]:
        if len(clique) == 2:
            return [tuple(self._views[column]) for column in clique]
        return [
            tuple(view for view in views if view.size <= max(_MAX_TRIPLE_VIEW_SIZE, views[-1].size))
            for views in (self._views[column] for column in clique)
        ]

    def _list_cliques(self, field: RandomField, rng: np.random.Generator) -> list[Clique]:
        """The pairs, the targets' triples, and triples in which two pairs have been measured."""
        neighbors: dict[int, set[int]] = {column: set() for column in range(len(self._views))}
        for views in field.tables:
            for view in views:
                neighbors[view.column].update(other.column for other in views if other != view)
        paths = {
            tuple(sorted((column, *pair)))
            for column, others in neighbors.items()
            for pair in combinations(others, 2)
        }
        cliques = _subsample(self._pairs, _MAX_SCORED_PAIRS, rng)
        for triples, limit in (
            (self._relevance, 2 * _MAX_SCORED_TRIPLES),
            (paths, _MAX_SCORED_TRIPLES),
        ):
            cliques += _subsample(sorted(filter(self._is_scorable_triple, triples)), limit, rng)
        return list(dict.fromkeys(cliques))

    def _is_scorable_triple(self, clique: Clique) -> bool:
        cell_count = math.prod(self._identity_views[column].size for column in clique)
        has_views = all(self._views[column] for column in clique)
        return len(clique) == 3 and has_views and cell_count <= _MAX_TRIPLE_CODE_CELLS

    def _tabulate(self, cliques: Sequence[Clique], codes: Ints) -> list[Ints]:
        layout = TableLayout([[self._identity_views[c] for c in clique] for clique in cliques])
        return layout.split_tables(layout.count_records(codes))

    def _count_rows(self, cliques: Sequence[Clique]) -> dict[Clique, Ints]:
        """The true table of each of `cliques`. Those of the last call are not counted again."""
        known = self._true_counts
        unknown = [clique for clique in cliques if clique not in known]
        known |= zip(unknown, map(np.copy, self._tabulate(unknown, self._codes)), strict=True)
        self._true_counts = {clique: known[clique] for clique in cliques}
        return self._true_counts


def _subsample(cliques: Sequence[Clique], limit: int, rng: np.random.Generator) -> list[Clique]:
    return [cliques[index] for index in np.sort(rng.permutation(len(cliques))[:limit])]


@lru_cache(2048)
def _stack_views(views: tuple[View, ...]) -> tuple[Floats, Ints, Ints]:
    """The indicators of the groups of all `views` by code, and each view's first row and size."""
    sizes = np.array([view.size for view in views])
    indicators = np.concatenate([np.eye(view.size)[:, view.groups] for view in views])
    return indicators, np.cumsum(sizes) - sizes, sizes

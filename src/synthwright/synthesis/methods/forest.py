"""Random forest: each synthetic row takes a donor from its leaf in a randomly selected tree."""

import math
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.synthesis.methods.base import FitInput
from synthwright.synthesis.methods.cart import (
    LeafSampler,
    TreeModel,
    build_tree_features,
    expand_small_leaves,
    fit_cart,
    fit_tree_model,
)
from synthwright.synthesis.methods.decision_tree import DecisionTree, grow_tree
from synthwright.synthesis.methods.donors import DonorPool

# A donor comes from one tree, not from their average, so each tree needs most predictors.
PREDICTOR_FRACTION = 2 / 3
_SUBSET_COUNT = 257  # Random subsets of the predictors, which the nodes of a tree use in turn.
_FALLBACK_WEIGHT = 1e-6  # A predictor outside the subset splits a node only if none inside can.


@dataclass(frozen=True, repr=False, eq=False)
class _ForestLeafSampler:
    trees: list[DecisionTree]
    pool: DonorPool  # The `row_indices` of `trees`, concatenated.

    def draw_donors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        tree_indices = rng.integers(len(self.trees), size=len(codes))
        starts, ends = np.empty((2, len(codes)), np.int64)
        for tree_index, tree in enumerate(self.trees):
            rows = np.flatnonzero(tree_indices == tree_index)
            starts[rows], ends[rows] = tree.find_leaf_ranges(codes.take(rows, axis=0))
        offsets = tree_indices * len(self.trees[0].row_indices)
        return self.pool.draw_donors(starts + offsets, ends + offsets, rng)

    def draw_posterior(self, rng: np.random.Generator) -> _ForestLeafSampler:
        return replace(self, pool=self.pool.draw_posterior(rng))


def fit_forest(fit_input: FitInput, rng: np.random.Generator) -> TreeModel:
    """Fit a random forest to `fit_input`, or CART if it has no predictors.

    Each tree is grown on a bootstrap sample, and then all rows are its donors.
    """
    if not fit_input.predictors:
        return fit_cart(fit_input, rng)
    codes, sizes, is_category = build_tree_features(fit_input)
    is_in_subset = np.arange(len(sizes)) < math.ceil(PREDICTOR_FRACTION * len(sizes))
    weights = np.tile(np.where(is_in_subset, 1, _FALLBACK_WEIGHT), (_SUBSET_COUNT, 1))

    def fit_leaf_sampler(
        row_indices: Ints, classes: Ints | None, amounts: Floats | None
    ) -> LeafSampler:
        trees = []
        for _ in range(fit_input.settings.trees):
            tree = grow_tree(
                codes, sizes, is_category, np.sort(rng.choice(row_indices, len(row_indices))),
                classes=classes, amounts=amounts, min_leaf=fit_input.settings.min_donors,
                gain_weights=rng.permuted(weights, axis=1),
            ).assign_rows(codes, row_indices)  # fmt: skip
            expand_small_leaves(fit_input, tree)
            trees.append(tree)
        donor_rows = np.concatenate([tree.row_indices for tree in trees])
        return _ForestLeafSampler(trees, DonorPool.from_fit_input(fit_input, donor_rows))

    return fit_tree_model(fit_input, fit_leaf_sampler)

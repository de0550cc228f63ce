"""CART: each synthetic row takes the value of a random training row in its leaf."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.tables import build_code_matrix
from synthwright.synthesis.methods.base import DonorSample, FitInput
from synthwright.synthesis.methods.decision_tree import (
    END,
    FEATURE,
    LEAF,
    LEFT,
    START,
    DecisionTree,
    grow_tree,
)
from synthwright.synthesis.methods.donors import DonorPool
from synthwright.synthesis.methods.targets import compute_mid_ranks, compute_value_codes


class LeafSampler(Protocol):
    def draw_donors(self, codes: Ints, rng: np.random.Generator) -> Ints: ...

    def draw_posterior(self, rng: np.random.Generator) -> LeafSampler: ...


LeafSamplerFactory = Callable[[Ints, Ints | None, Floats | None], LeafSampler]
"""Takes the row indices to fit on, and either the classes or the amounts of all training rows."""


@dataclass(frozen=True, repr=False, eq=False)
class TreeModel:
    target: EncodedColumn
    # Samples the category, or a number's missingness and missing code.
    class_sampler: LeafSampler | None
    amount_sampler: LeafSampler | None  # Samples the number.

    def sample(
        self, predictors: Sequence[EncodedColumn], row_count: int, rng: np.random.Generator
    ) -> DonorSample:
        codes = build_code_matrix(predictors, row_count)
        first_sampler = self.class_sampler or self.amount_sampler
        assert first_sampler is not None
        donors = first_sampler.draw_donors(codes, rng)
        if self.class_sampler and self.amount_sampler:
            is_present = self.target.codes[donors] >= self.target.encoder.unordered_count
            donors[is_present] = self.amount_sampler.draw_donors(codes[is_present], rng)
        return DonorSample(donors)

    def draw_posterior(self, rng: np.random.Generator) -> TreeModel:
        """Apply the Bayesian bootstrap within leaves (Reiter, 2005). No tree is refitted."""
        class_sampler, amount_sampler = (
            sampler and sampler.draw_posterior(rng)
            for sampler in (self.class_sampler, self.amount_sampler)
        )
        return TreeModel(self.target, class_sampler, amount_sampler)


@dataclass(frozen=True, repr=False, eq=False)
class _CartLeafSampler:
    tree: DecisionTree
    pool: DonorPool

    def draw_donors(self, codes: Ints, rng: np.random.Generator) -> Ints:
        return self.pool.draw_donors(*self.tree.find_leaf_ranges(codes), rng)

    def draw_posterior(self, rng: np.random.Generator) -> _CartLeafSampler:
        return replace(self, pool=self.pool.draw_posterior(rng))


def fit_cart(fit_input: FitInput, rng: np.random.Generator) -> TreeModel:
    """Fit classification and regression trees (CART) to `fit_input`."""
    codes, sizes, is_category = build_tree_features(fit_input)
    settings = fit_input.settings

    def fit_leaf_sampler(
        row_indices: Ints, classes: Ints | None, amounts: Floats | None
    ) -> LeafSampler:
        tree = grow_tree(
            codes, sizes, is_category, row_indices,
            classes=classes, amounts=amounts, min_leaf=settings.min_donors,
        )  # fmt: skip
        if settings.min_leaf_values > 1:
            expand_small_leaves(fit_input, tree)
        return _CartLeafSampler(tree, DonorPool.from_fit_input(fit_input, tree.row_indices))

    return fit_tree_model(fit_input, fit_leaf_sampler)


def build_tree_features(fit_input: FitInput) -> tuple[Ints, Ints, Mask]:
    """Return the predictors' code matrix, their code counts, and which are categorical."""
    encoders = [encoded.encoder for encoded in fit_input.predictors]
    return (
        build_code_matrix(fit_input.predictors, len(fit_input.target.codes)),
        np.array([encoder.size for encoder in encoders], np.int64),
        np.array([encoder.unordered_count == encoder.size for encoder in encoders], np.bool_),
    )


def fit_tree_model(fit_input: FitInput, fit_leaf_sampler: LeafSamplerFactory) -> TreeModel:
    """Fit a class tree and an amount tree with `fit_leaf_sampler`, as `fit_input` requires."""
    target, row_indices = fit_input.target, fit_input.row_indices
    present_indices = row_indices[target.codes[row_indices] >= target.encoder.unordered_count]
    class_sampler = amount_sampler = None
    if len(present_indices) < len(row_indices):
        class_sampler = fit_leaf_sampler(
            row_indices, np.minimum(target.codes, target.encoder.unordered_count), None
        )
    if len(present_indices):
        # Least squares on raw amounts would isolate outliers in leaves, so ranks are used.
        amount_sampler = fit_leaf_sampler(present_indices, None, compute_mid_ranks(target))
    return TreeModel(target, class_sampler, amount_sampler)


def expand_small_leaves(fit_input: FitInput, tree: DecisionTree) -> None:
    """Give each node below `min_donors` or `min_leaf_values` its parent's donor range, in place."""
    values, settings = compute_value_codes(fit_input.target)[tree.row_indices], fit_input.settings
    _expand_node_ranges(values, settings.min_donors, settings.min_leaf_values, tree.nodes)


@compile_kernel
def _expand_node_ranges(values: Ints, min_rows: int, min_values: int, nodes: Ints) -> None:
    last_node_by_value = np.full(values.max() + 1, -1)
    for parent in range(len(nodes)):  # A parent comes before its children.
        if nodes[parent, FEATURE] == LEAF:
            continue
        for node in range(nodes[parent, LEFT], nodes[parent, LEFT] + 2):
            distinct_count = 0
            for value in values[nodes[node, START] : nodes[node, END]]:
                distinct_count += last_node_by_value[value] != node
                last_node_by_value[value] = node
                if distinct_count >= min_values:
                    break
            if distinct_count < min_values or nodes[node, END] - nodes[node, START] < min_rows:
                nodes[node, START], nodes[node, END] = nodes[parent, START], nodes[parent, END]

"""The compiled trees, against scikit-learn's as the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from synthwright.synthesis.methods.decision_tree import MAX_SEARCH_ROWS, grow_tree


def grow_and_find_leaves(codes, sizes, is_category, min_leaf, **target):
    flags = np.full(codes.shape[1], is_category)
    tree = grow_tree(
        codes, np.array(sizes), flags, np.arange(len(codes)), min_leaf=min_leaf, **target
    )
    return tree, tree.find_leaf_ranges(codes)[0]


def compute_squared_error(groups, outcomes):
    return sum(
        ((outcomes[groups == group] - outcomes[groups == group].mean(axis=0)) ** 2).sum()
        for group in np.unique(groups)
    )


def generate_ordered_codes(rng, row_count):
    return rng.integers(0, [40, 7, 200], (row_count, 3)).astype(np.uint16)


@pytest.mark.parametrize("min_leaf", [5, 40])
def test_grow_tree_regression_matches_sklearn_leaves(min_leaf):
    rng = np.random.default_rng(1)
    codes = generate_ordered_codes(rng, 3000)
    amounts = np.sin(codes[:, 0] / 5) + 0.2 * codes[:, 1] + rng.normal(size=len(codes))
    _, actual_leaves = grow_and_find_leaves(codes, [40, 7, 200], False, min_leaf, amounts=amounts)
    expected_leaves = (
        DecisionTreeRegressor(min_samples_leaf=min_leaf).fit(codes, amounts).apply(codes)
    )
    assert (
        len(set(actual_leaves))
        == len(set(expected_leaves))
        == len(set(zip(actual_leaves, expected_leaves, strict=True)))
    )


@pytest.mark.parametrize("class_count", [2, 6])
def test_grow_tree_classification_matches_sklearn_impurity(class_count):
    """Gini gains tie often, so the leaves themselves may differ."""
    rng = np.random.default_rng(2)
    codes = generate_ordered_codes(rng, 3000)
    classes = (codes[:, 0] // 8 + (codes[:, 1] > 3) + (rng.random(len(codes)) < 0.3)) % class_count
    _, actual_leaves = grow_and_find_leaves(codes, [40, 7, 200], False, 20, classes=classes)
    reference = DecisionTreeClassifier(min_samples_leaf=20, random_state=0).fit(codes, classes)
    indicators = np.eye(class_count)[classes]
    expected = compute_squared_error(reference.apply(codes), indicators)
    assert compute_squared_error(actual_leaves, indicators) == pytest.approx(expected, rel=0.01)


def test_grow_tree_high_cardinality_mapping_gives_pure_leaves():
    rng = np.random.default_rng(3)
    schools = np.repeat(np.arange(2000), 10)
    assert len(schools) > MAX_SEARCH_ROWS
    districts = rng.integers(0, 90, 2000)[schools]
    _, actual_leaves = grow_and_find_leaves(
        schools[:, None].astype(np.uint16), [2000], True, 5, classes=districts
    )
    assert len(set(zip(actual_leaves, districts, strict=True))) == len(set(actual_leaves))


@given(
    seed=st.integers(0, 2**32),
    row_count=st.integers(1, 300),
    min_leaf=st.integers(1, 30),
    is_category=st.booleans(),
)
def test_find_leaf_ranges_training_row_is_in_its_leaf_of_min_size(
    seed, row_count, min_leaf, is_category
):
    rng = np.random.default_rng(seed)
    codes = generate_ordered_codes(rng, row_count)
    tree, _ = grow_and_find_leaves(
        codes, [40, 7, 200], is_category, min_leaf, classes=rng.integers(0, 25, row_count)
    )
    starts, ends = tree.find_leaf_ranges(codes)
    row_positions = np.argsort(tree.row_indices)
    assert ((starts <= row_positions) & (row_positions < ends)).all()
    assert (ends - starts).min() >= min(min_leaf, row_count)


def test_assign_rows_bootstrap_tree_puts_each_row_in_its_leaf():
    rng = np.random.default_rng(0)
    codes = rng.integers(12, size=(600, 3)).astype(np.uint16)
    row_indices = np.arange(100, 600)
    tree = grow_tree(
        codes, np.full(3, 12), np.array([True, False, False]), rng.choice(row_indices, 500),
        amounts=codes.sum(axis=1) + rng.normal(size=600), min_leaf=5,
    ).assign_rows(codes, row_indices)  # fmt: skip
    starts, ends = tree.find_leaf_ranges(codes[tree.row_indices])
    assert sorted(tree.row_indices) == list(row_indices)
    assert ((starts <= np.arange(500)) & (np.arange(500) < ends)).all()
    assert (ends - starts == np.bincount(starts)[starts]).all()


def test_grow_tree_low_gain_weight_prefers_other_feature():
    codes = np.array([[0, 0], [0, 0], [0, 1], [1, 1]] * 10, np.uint16)
    tree = grow_tree(
        codes, np.full(2, 2), np.zeros(2, bool), np.arange(40),
        classes=codes[:, 0], min_leaf=5, gain_weights=np.array([[1e-6, 1]]),
    )  # fmt: skip
    assert tree.nodes[:3, 0].tolist() == [1, -1, 0]

"""The encoders protect rare values, independently of the synthesis method."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from synthwright.core.column import Column, ColumnType
from synthwright.synthesis.encoding.categories import CategoricalEncoder
from synthwright.synthesis.encoding.numbers import NumericEncoder


def build_numeric_encoder(numbers, unit_ids=None, missing=None, **settings):
    column = Column("x", ColumnType.NUMBER, **{"decimals": 0, **settings})
    return NumericEncoder(column, np.asarray(numbers, dtype=float), missing, unit_ids)


def draw_from_donors(numbers, repeat_count=1, seed=0, **settings):
    donors = np.tile(np.arange(len(numbers)), repeat_count)
    return (
        build_numeric_encoder(numbers, **settings)
        .from_donors(donors, np.random.default_rng(seed))
        .numbers
    )


def build_categorical_encoder(labels, unit_ids=None, **settings):
    return CategoricalEncoder(
        Column("x", ColumnType.CATEGORY, **settings), pd.Categorical(labels), unit_ids
    )


def test_categorical_encoder_rare_level_is_dropped_with_its_label():
    labels = {"a": "Common", "z": "Secret"}
    encoder = build_categorical_encoder(
        ["a"] * 5 + ["z"] * 4, value_labels=labels, levels=("a", "z")
    )
    assert encoder.levels == encoder.column.levels == ("a",)
    assert encoder.column.value_labels == {"a": "Common"}
    assert (encoder.training.codes[5:] == encoder.rare_code).all()


def test_encoders_with_unit_ids_count_rarity_in_units():
    unit_ids = np.array([1, 2, 3, 4, 5, 6, 6, 6, 6, 6, 6])
    assert build_categorical_encoder(["a"] * 5 + ["z"] * 6, unit_ids).levels == ("a",)
    synthetic = draw_from_donors([1, 1, 1, 1, 1] + [900] * 6, unit_ids=unit_ids)
    assert set(synthetic) == {1}


def test_categorical_encoder_keeps_public_level_and_pool_of_five_units():
    labels = ["a"] * 5 + ["p", "q", "r", "s", "t"]
    assert build_categorical_encoder(labels, public=("p",)).levels == ("a", "p")
    assert build_categorical_encoder(labels, pool_rare_as="Other").levels == ("a", "Other")
    assert build_categorical_encoder(labels[:-1], pool_rare_as="Other").levels == ("a",)


def test_categorical_encoder_many_rare_labels_are_pooled():
    encoder = build_categorical_encoder(["nurse"] * 100 + [f"title {n}" for n in range(100)])
    assert encoder.decode(encoder.training)[0].value_counts().to_dict() == {
        "nurse": 100,
        "(rare)": 100,
    }
    assert build_categorical_encoder(["007"] * 100 + [f"1{n}" for n in range(100)]).levels == (
        "007",
        "(rare)",
    )


def test_encoders_only_rare_values_give_blank_column_and_warning():
    assert "blank throughout" in build_categorical_encoder(list("abcdef")).warning
    assert np.isnan(draw_from_donors([1, 2, 3, np.nan, np.nan, np.nan])).all()


def test_numeric_encoder_rare_missing_code_becomes_blank():
    missing = pd.Categorical([None] * 5 + ["-8"] * 5 + ["-9"])
    encoder = build_numeric_encoder(
        [1] * 5 + [np.nan] * 6, missing=missing, missing_codes=("-8", "-9")
    )
    assert encoder.column.missing_codes == ("-8",)
    assert encoder.decode(encoder.training)[1].value_counts().to_dict() == {"-8": 5}


@pytest.mark.parametrize("has_point_masses", [False, True])
def test_from_donors_rare_number_reappears_at_baseline_rate(has_point_masses):
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(9, 1, 60_000).round()
    if has_point_masses:
        amounts = np.where(rng.random(len(amounts)) < 0.6, amounts.round(-2), amounts)
    values, counts = np.unique(amounts, return_counts=True)
    training_uniques, holdout_uniques = (
        half[np.isin(half, values[counts == 1])] for half in np.split(amounts, 2)
    )
    synthetic = draw_from_donors(amounts[:30_000])
    assert np.isin(holdout_uniques, synthetic).mean() > 0.1
    assert np.isin(training_uniques, synthetic).mean() == pytest.approx(
        np.isin(holdout_uniques, synthetic).mean(), abs=0.03
    )


def test_from_donors_preserves_point_masses_zeros_and_mean():
    rng = np.random.default_rng(1)
    amounts = rng.lognormal(9, 1.3, 3000).round() * (rng.random(3000) < 0.5)
    amounts[::2] = amounts[::2].round(-2)
    synthetic = draw_from_donors(amounts, repeat_count=10)
    assert (synthetic == 0).mean() == pytest.approx((amounts == 0).mean(), abs=0.003)
    assert (synthetic % 100 == 0).mean() == pytest.approx((amounts % 100 == 0).mean(), abs=0.02)
    assert synthetic.mean() == pytest.approx(amounts.mean(), rel=0.02)


def test_from_donors_single_outlier_does_not_affect_output():
    amounts = np.linspace(1000, 3000, 300).round()
    assert np.array_equal(draw_from_donors([*amounts, 1e6]), draw_from_donors([*amounts, 1e9]))
    assert draw_from_donors([*amounts, 1e9], repeat_count=20).max() < 3200


def test_from_donors_discrete_column_gets_no_new_values():
    assert set(
        draw_from_donors([1] * 200 + [2] * 200 + [6, 6] + [9] * 200 + [99], repeat_count=20)
    ) == {1, 2, 9}


@given(
    ticks=st.lists(st.integers(0, 60) | st.integers(0, 10**7), min_size=5, max_size=80),
    decimals=st.sampled_from([0, 2, None]),
    is_bounded=st.booleans(),
)
def test_from_donors_replacements_keep_precision_sign_and_bounds(ticks, decimals, is_bounded):
    numbers = np.array(ticks) / (100 if decimals != 0 else 1)
    maximum = numbers.max() if is_bounded else None
    synthetic = draw_from_donors(numbers, repeat_count=3, decimals=decimals, maximum=maximum)
    assert ((synthetic >= 0) & (synthetic <= (np.inf if maximum is None else maximum))).all()
    assert decimals is None or np.array_equal(synthetic, synthetic.round(decimals))
    is_common = np.tile([ticks.count(tick) >= 5 for tick in ticks], 3)
    assert np.array_equal(synthetic[is_common], np.tile(numbers, 3)[is_common])

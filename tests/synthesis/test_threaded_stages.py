"""The faster forms of calibration, exclusions and unit counts agree with the plain ones."""

from dataclasses import replace

import numpy as np
import pandas as pd

import synthwright
from support.tables import from_frame
from synthwright.core.unit_counts import count_units, count_units_per_code, simplify_units
from synthwright.gold.relations.exclusion import find_exclusions, merge_equivalent_bins


def generate_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.integers(0, 90, row_count)
    income = np.where(age < 16, np.nan, np.round(rng.lognormal(7 + age / 50), 2))
    status = np.where(age >= 67, "retired", rng.choice(["student", "employed"], row_count))
    return pd.DataFrame(
        {"age": age, "income": income, "status": status, "region": rng.choice([*"ABCD"], row_count)}
    )


def test_synthesize_output_is_independent_of_thread_count(monkeypatch):
    frame, outputs = generate_frame(12_000), []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("SYNTHWRIGHT_THREADS", thread_count)
        outputs += synthwright.synthesize(frame, seed=0)
    pd.testing.assert_frame_equal(*outputs, check_exact=True)


def test_synthesize_calibrated_matches_margins():
    frame = generate_frame(6000)
    (synthetic,) = synthwright.synthesize(frame, seed=0)
    for name in ("status", "region"):  # An independent draw has a standard error of about 35.
        assert (synthetic[name].value_counts() - frame[name].value_counts()).abs().max() <= 8


def test_merge_equivalent_bins_finds_same_violations_with_fewer_bins():
    table = from_frame(generate_frame(3000), {})
    rng = np.random.default_rng(0)
    columns = {name: values.array[rng.permutation(3000)] for name, values in table.frame.items()}
    shuffled = replace(table, frame=pd.DataFrame(columns))
    relations = list(find_exclusions(table))
    assert len(relations) >= 2
    for relation, merged in zip(relations, merge_equivalent_bins(relations), strict=True):
        assert (expected := relation.find_violations(shuffled)).any()
        assert np.array_equal(merged.find_violations(shuffled), expected)
        assert merged.is_forbidden.size <= relation.is_forbidden.size


def test_simplify_units_keeps_unit_counts():
    rng = np.random.default_rng(0)
    units, codes = rng.choice(rng.integers(-(2**62), 2**62, 300), 500), rng.integers(0, 7, 500)
    expected = pd.Series(units).groupby(codes).nunique().tolist()
    for each in (units, simplify_units(units)):
        assert count_units_per_code(codes, 7, each).tolist() == expected
        assert count_units(each, codes == 3) == expected[3]
    assert simplify_units(np.unique(units)) is None

"""The reconstruction attacks on membership and on attributes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from support.evaluation import build_candidate, build_context, build_study, build_table
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.evaluation.context import MetricContext, MetricUndefinedError, ReferenceData, Scope
from synthwright.evaluation.risk.attribute_reconstruction import compute_attribute_reconstruction
from synthwright.evaluation.risk.marginal_queries import (
    MarginalQueries,
    bin_columns,
    select_tables,
    solve_ridge_path,
)
from synthwright.evaluation.risk.membership_inference import (
    compute_attack_curves,
    compute_membership_distance,
)
from synthwright.evaluation.risk.membership_reconstruction import (
    compute_membership_reconstruction,
    reconstruct_membership,
)
from synthwright.schemas.study import Study


def generate_codes(seed, row_count=2000, column_count=16):
    codes = np.random.default_rng(seed).integers(0, 16, (row_count, column_count))
    return pd.DataFrame(codes).add_prefix("c")


def shuffle_column_pairs(frame, seed=0):
    """Exact two-way tables for disjoint pairs of columns, in rows that resemble no real row."""
    rng = np.random.default_rng(seed)
    pairs = (frame.iloc[rng.permutation(len(frame)), j : j + 2] for j in range(0, 16, 2))
    return pd.concat([pair.reset_index(drop=True) for pair in pairs], axis=1)


TRAINING, HOLDOUT, FRESH = map(generate_codes, range(3))


def measure_membership(*synthetic, holdout=HOLDOUT):
    context = build_context(TRAINING, *synthetic, holdout=holdout)
    return compute_membership_reconstruction(context, Scope())[0]


def test_marginal_queries_equal_explicit_matrix():
    rng = np.random.default_rng(0)
    bins, tables = rng.integers(0, 3, (4, 50), np.uint8), rng.integers(0, 4, (200, 3))
    cells = np.array([np.ravel_multi_index(bins[table], (3, 3, 3)) for table in tables])
    matrix = (cells[:, None] == np.arange(27)[:, None]).reshape(-1, 50)
    queries, row_values, cell_values = MarginalQueries(tables, bins), *map(rng.random, (50, 5400))
    np.testing.assert_allclose(queries.sum_by_cell(bins, row_values), matrix @ row_values)
    np.testing.assert_allclose(queries.sum_by_row(bins, cell_values), cell_values @ matrix)


@pytest.mark.parametrize("rank", [0, 3, 8])
def test_solve_ridge_path_with_low_rank_equals_direct_solution(rank):
    rng = np.random.default_rng(0)
    factor, right_side = rng.normal(size=(30, rank)), rng.normal(size=30)
    gram = factor @ factor.T
    solutions = solve_ridge_path(gram.__matmul__, right_side, (1, 50))
    for penalty, solution in zip((1, 50), solutions, strict=True):
        expected = np.linalg.solve(gram + penalty * np.eye(30), right_side)
        np.testing.assert_allclose(solution, expected, atol=1e-8)


def test_select_tables_with_many_columns_respects_max_counts():
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 150))).add_prefix("c")
    real_bins, _ = bin_columns(build_context(frame, frame))
    tables = select_tables(real_bins, np.arange(150), (300, 20, 10), np.random.default_rng(0))
    assert len(np.unique(tables, axis=0)) == 330 and set(range(150)) <= set(tables.flat)


def test_compute_membership_reconstruction_with_fresh_sample_covers_zero():
    score = measure_membership(FRESH)
    assert score.low < 0 < score.high < 0.08


def test_compute_membership_reconstruction_with_exact_tables_exceeds_distance_attack():
    context = build_context(TRAINING, shuffle_column_pairs(TRAINING), holdout=HOLDOUT)
    assert compute_membership_distance(context, Scope())[0].high < 0.1
    assert compute_membership_reconstruction(context, Scope())[0].low > 0.1
    curves = {curve.metric: dict(curve.points) for curve in compute_attack_curves(context)}
    assert curves["membership_reconstruction"][0.5] > 0.57


def test_compute_membership_reconstruction_with_small_holdout_is_not_weaker():
    synthetic = pd.concat([TRAINING[:600], FRESH[600:]])
    full, small = (measure_membership(synthetic, holdout=h) for h in (HOLDOUT, HOLDOUT[:250]))
    assert full.value > 0.2 and small.value == pytest.approx(full.value, abs=0.05)
    assert small.high - small.low > full.high - full.low


def test_compute_membership_reconstruction_with_more_implicates_increases():
    implicates = [shuffle_column_pairs(TRAINING, seed) for seed in range(4)]
    assert measure_membership(*implicates).value > measure_membership(implicates[0]).high


def test_compute_membership_reconstruction_with_one_disclosive_implicate_is_not_diluted():
    disclosive = shuffle_column_pairs(TRAINING)
    pooled = measure_membership(*map(generate_codes, range(10, 15)), disclosive)
    assert pooled.value == pytest.approx(measure_membership(disclosive).value)


def test_compute_membership_reconstruction_with_units_combines_their_rows():
    synthetic, scores = build_candidate(shuffle_column_pairs(TRAINING)), []
    for unit_size in (1, 5):
        table = build_table(pd.concat([TRAINING, HOLDOUT]))
        table = replace(table, units=np.arange(4000) // unit_size)
        gold = GoldStandard(*map(table.take, np.split(np.arange(4000), [2000, 4000])))
        reference = ReferenceData(gold, table.names, Study(), Seed(1), sealed=False)
        scores += compute_membership_reconstruction(MetricContext(reference, synthetic), Scope())
    by_row, by_unit = scores
    assert by_unit.low > by_row.high and by_unit.high - by_unit.value > by_row.high - by_row.value


def test_compute_membership_reconstruction_with_identical_rows_is_zero():
    frame = pd.DataFrame({"a": ["x", "y"] * 100, "b": np.nan})
    context = build_context(frame, frame[:99], holdout=frame[:60])
    assert compute_membership_reconstruction(context, Scope())[0].value == 0


def test_compute_membership_reconstruction_without_holdout_raises():
    with pytest.raises(MetricUndefinedError, match="holdout"):
        measure_membership(FRESH, holdout=None)


def test_reconstruct_membership_with_any_thread_count_is_identical(monkeypatch):
    scores = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("SYNTHWRIGHT_THREADS", thread_count)
        scores.append(reconstruct_membership(build_context(TRAINING, FRESH, holdout=HOLDOUT), ()))
    assert np.array_equal(*scores)


def add_secret(frame, seed, prevalence):
    is_positive = np.random.default_rng(seed).random(len(frame)) < prevalence
    return frame.iloc[:, :8].assign(secret=np.where(is_positive, "yes", "no"))


@pytest.mark.parametrize("prevalence", [0.5, 0.1])
@pytest.mark.parametrize("is_partial", [False, True])
def test_compute_attribute_reconstruction_separates_real_from_redrawn_secret(
    is_partial, prevalence
):
    training, study = (
        add_secret(TRAINING, 0, prevalence),
        build_study(columns={"secret": {"role": "sensitive"}}),
    )
    options = (
        {"kept": list(training)[:8]}
        if is_partial
        else {"holdout": add_secret(HOLDOUT, 1, prevalence)}
    )
    (real,), (redrawn,) = (
        compute_attribute_reconstruction(
            build_context(training, synthetic, study=study, **options), Scope()
        )
        for synthetic in (training, add_secret(TRAINING, 2, prevalence))
    )
    assert real.low > 0.15 and real.columns == ("secret",)
    assert abs(redrawn.value) < 0.05 and redrawn.high < 0.1


def test_compute_attribute_reconstruction_with_one_column_is_inapplicable():
    context = build_context(TRAINING[["c0"]], FRESH[["c0"]], holdout=HOLDOUT[["c0"]])
    assert compute_attribute_reconstruction(context, Scope()) == []

"""Steps 2 and 3 on a table that is partitioned into blocks, with the size limits lowered."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import synthwright
from synthwright.core import row_blocks, spill, unit_counts
from synthwright.core.column import Column, ColumnType, Resolution
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.core.verdict import Outcome
from synthwright.evaluation import block_sample, row_hashing
from synthwright.evaluation.evaluator import run_evaluation
from synthwright.evaluation.risk import record_pairs
from synthwright.inference import variance_inflation
from synthwright.pipeline.synthesis import synthesize_candidate
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions

TRAINING_ROWS, BLOCK_COUNT, SPARSE_LEVEL_COUNT = 8001, 8, 40
STUDY = Study()
SYNTHESIS_SEED = Seed(5)


@pytest.fixture(scope="module", autouse=True)
def small_limits(tmp_path_factory):
    limits = (
        (spill, "MIN_SPILLED_BYTES", 4096),
        (spill, "CHUNK_ROWS", 1500),
        (row_blocks, "MIN_BLOCK_ROWS", 1000),
        (row_blocks, "MIN_BLOCK_UNITS", 100),
        (unit_counts, "MAX_HASHED_ROWS", 3000),
        (row_hashing, "MAX_FACTORIZED_HASHES", 3000),
        (record_pairs, "MAX_FREQUENCY_UNITS", 4000),
        (record_pairs, "MAX_SEARCHED_ROWS", 8000),
        (block_sample, "MIN_SYNTHETIC_ROWS", 500),
        (variance_inflation, "_MIN_GROUP_ROWS", 2000),
    )
    directory = tmp_path_factory.mktemp("spill")
    with pytest.MonkeyPatch.context() as patch, spill.use_spill_directory(directory):
        for module, name, size in limits:
            patch.setattr(module, name, size)
        yield


@pytest.fixture(scope="module")
def gold():
    """The last training row has a label of its own. Each sparse level has 6 training rows."""
    rng, row_count = np.random.default_rng(0), TRAINING_ROWS + 3000
    age = rng.integers(18, 80, row_count).astype(float)
    job = rng.choice(["clerk", "nurse", "driver"], row_count).astype(object)
    job[: 6 * SPARSE_LEVEL_COUNT] = [f"sparse {i // 6}" for i in range(6 * SPARSE_LEVEL_COUNT)]
    job[TRAINING_ROWS - 1] = "astronaut"
    seconds = rng.integers(0, 300, row_count) * 86_400 + rng.integers(30_000, 60_000, row_count)
    frame = pd.DataFrame(
        {
            "age": age,
            "job": pd.Categorical(pd.array(job, "str")),
            "income": np.exp(9 + age / 50 + rng.normal(0, 0.4, row_count)).round(2),
            "savings": rng.lognormal(8, 1, row_count).round(2),
            "visited": seconds.astype("datetime64[s]").astype("datetime64[us]"),
        }
    )
    columns = (
        Column("age", ColumnType.NUMBER, decimals=0),
        Column("job", ColumnType.CATEGORY),
        Column("income", ColumnType.NUMBER, decimals=2),
        Column("savings", ColumnType.NUMBER, decimals=2),
        Column("visited", ColumnType.DATE, resolution=Resolution.SECOND),
    )
    units = rng.permutation(row_count)
    units[1000:1200] = units[1200:1400]
    table = Table(columns, frame, units=units)
    bounds = (0, TRAINING_ROWS, TRAINING_ROWS + 1500, row_count)
    return GoldStandard(*(table.take(slice(*bounds[i : i + 2])) for i in range(3)))


def synthesize(gold, **settings):
    plan = STUDY.synthesis.model_copy(update=settings)
    return synthesize_candidate(gold.training, SynthesisOptions(STUDY, plan), SYNTHESIS_SEED)


@pytest.fixture(scope="module")
def candidate(gold):
    return synthesize(gold)


def list_failed_checks(gold, candidate, **options):
    verdict = run_evaluation(gold, candidate, STUDY, Seed(2), **options)
    return {check.name for check in verdict.checks if check.outcome is Outcome.FAIL}


def replace_last_rows(candidate, rows):
    (implicate,) = candidate.implicates
    kept = implicate.take(slice(len(implicate) - len(rows)))
    return replace(candidate, implicates=(concat_rows([kept, rows]),))


def test_assign_blocks_keeps_units_whole_and_depends_on_secret(gold):
    blocks, others = (row_blocks.assign_blocks(gold.training, Seed(n)) for n in (1, 2))
    assert len(np.unique(blocks)) == BLOCK_COUNT
    assert np.array_equal(blocks[1000:1200], blocks[1200:1400])
    assert np.mean(blocks == others) < 0.2
    assert row_blocks.assign_blocks(gold.training.take(slice(2000)), Seed(1)) is None


def test_synthesize_candidate_in_blocks_counts_rarity_over_all_rows(gold, candidate):
    (implicate,) = candidate.implicates
    jobs = implicate.frame["job"].astype(str)
    assert len(implicate) == TRAINING_ROWS and "astronaut" not in set(jobs)
    # Nearly every block has under 5 rows of each sparse level.
    assert jobs.str.startswith("sparse").sum() == pytest.approx(6 * SPARSE_LEVEL_COUNT, rel=0.2)
    real, synthetic = (t.frame["age"].corr(t.frame["income"]) for t in (gold.training, implicate))
    assert synthetic == pytest.approx(real, abs=0.02)


def test_synthesize_candidate_with_fewer_rows_than_blocks_has_that_row_count(gold):
    implicates = synthesize(gold, method="cart", rows=3, implicates=2).implicates
    assert [len(implicate) for implicate in implicates] == [3, 3]


def test_load_of_synthesizer_in_blocks_samples_same_weighted_rows(gold, tmp_path):
    frame = gold.training.frame[["age", "income"]].iloc[:2500]
    frame = frame.assign(weight=np.random.default_rng(0).uniform(50, 150, len(frame)))
    synthesizer = synthwright.fit(frame, seed=1, weight="weight", progress=False)
    synthesizer.save(tmp_path / "model")
    expected = synthesizer.sample(seed=2)
    assert synthwright.load(tmp_path / "model").sample(seed=2).equals(expected)
    assert expected["weight"].sum() == pytest.approx(frame["weight"].sum())
    assert synthesizer.sample(5, given={"age": 40})["age"].tolist() == [40] * 5


def test_measure_variance_inflation_by_block_is_near_that_of_all_rows(gold, candidate):
    whole = replace(candidate, source_blocks=None)
    by_block, expected = (
        variance_inflation.measure_variance_inflation(gold.training, each, Seed(3))
        for each in (candidate, whole)
    )
    assert by_block == pytest.approx(expected, rel=0.35)


@pytest.mark.parametrize("sealed", [False, True])
def test_run_evaluation_of_blocks_passes_default_synthesis(gold, candidate, sealed):
    assert not list_failed_checks(gold, candidate, sealed=sealed, everything=not sealed)


def test_run_evaluation_with_real_row_in_last_chunk_fails_identifying_values(gold, candidate):
    planted = replace_last_rows(candidate, gold.training.take([TRAINING_ROWS - 1]))
    assert list_failed_checks(gold, planted, sealed=True) == {"identifying_values"}


def test_run_evaluation_with_copies_in_last_chunk_fails_copied_records(gold, candidate):
    planted = replace_last_rows(candidate, gold.training.take(slice(5000, 5030)))
    assert "copied_records" in list_failed_checks(gold, planted, sealed=True)


def build_noisy_copy(training, blocks):
    copy = replace(row_blocks.sort_by_block(training, blocks), units=None)
    frame = copy.frame.assign(income=copy.frame.income + 3.17, savings=copy.frame.savings + 1.03)
    return replace(copy, frame=frame)


def test_run_evaluation_of_noisy_copy_in_blocks_fails_near_copies(gold, candidate):
    noisy = replace(
        candidate, implicates=(build_noisy_copy(gold.training, candidate.source_blocks),)
    )
    assert {"near_copies", "membership_distance"} <= list_failed_checks(gold, noisy, sealed=True)


@pytest.mark.parametrize("has_known_blocks", [True, False])
def test_run_evaluation_with_noisy_copy_as_earlier_release_fails(gold, candidate, has_known_blocks):
    training = gold.training.take(slice(7500))  # It has fewer blocks, with other boundaries.
    blocks = row_blocks.assign_blocks(training, SYNTHESIS_SEED)
    earlier = build_noisy_copy(training, blocks)
    if has_known_blocks:
        earlier = row_blocks.BlockedImplicate.from_table(earlier, training.units, blocks)
        first_block = gold.training.take(candidate.source_blocks == 0)
        (selected,) = block_sample.select_earlier_blocks([earlier], first_block)
        assert len(selected) == np.count_nonzero(blocks == 0)
    assert "near_copies" in list_failed_checks(gold, candidate, sealed=True, earlier=[earlier])


def test_unit_counts_of_many_rows_equal_those_of_pandas():
    rng = np.random.default_rng(0)
    units, codes = rng.integers(0, 20_000, 5000), rng.integers(0, 3, 5000)
    expected = pd.Series(units).groupby(codes).nunique().tolist()
    assert unit_counts.count_units_per_code(codes, 3, units).tolist() == expected
    assert unit_counts.count_units(units, codes == 1) == expected[1]
    assert np.array_equal(row_hashing.factorize_hashes(units)[0][0], pd.factorize(units)[0])

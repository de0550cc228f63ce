"""The record-level test for copies, and the labels that a fresh sample has by chance."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.datasets import generate_people
from support.evaluation import build_candidate, build_context, build_table, generate_three_samples
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope
from synthwright.evaluation.risk.copied_records import count_copied_records
from synthwright.evaluation.risk.identifying_values import count_identifying_values
from synthwright.schemas.study import Study

TRAINING, HOLDOUT, FRESH = generate_three_samples()


def count_copies(training, *synthetic, holdout):
    return count_copied_records(build_context(training, *synthetic, holdout=holdout), Scope())[
        0
    ].value


def plant_rows(rows, fresh=FRESH):
    return pd.concat([rows, fresh[len(rows) :]])


def generate_skewed_codes(seed):
    """Rows of which dozens have a chance match in another such sample."""
    codes = np.random.default_rng(seed).geometric(0.45, (4000, 10))
    return pd.DataFrame(codes).add_prefix("c")


@pytest.mark.parametrize("holdout", [HOLDOUT, HOLDOUT[:300], None])
@pytest.mark.parametrize("row_count", [0, 10, 500])
def test_count_copied_records_with_planted_rows_counts_them(holdout, row_count):
    count = count_copies(TRAINING, plant_rows(TRAINING[:row_count]), holdout=holdout)
    assert count == pytest.approx(row_count, rel=0.1)


def test_count_copied_records_with_one_cell_changed_counts_copies():
    rows = TRAINING[:12].copy()
    rows.loc[:5, "region"] = np.where(rows["region"][:6] == "east", "west", "east")
    rows.loc[6:, "sex"] = np.where(rows["sex"][6:] == "male", "female", "male")
    assert count_copies(TRAINING, plant_rows(rows), holdout=HOLDOUT) >= 10


def test_count_copied_records_with_copies_in_one_of_five_implicates_counts_them():
    implicates = [generate_people(2500, seed) for seed in range(10, 14)]
    assert count_copies(TRAINING, *implicates, FRESH, holdout=HOLDOUT[:600]) == 0
    assert (
        count_copies(TRAINING, *implicates, plant_rows(TRAINING[:10]), holdout=HOLDOUT[:600]) == 10
    )


def test_count_copied_records_with_many_chance_matches_detects_only_planted_rows():
    counts = []
    for seed in range(0, 24, 3):
        training, holdout, fresh = map(generate_skewed_codes, range(seed, seed + 3))
        assert len(training.merge(fresh)) > 25
        files = (fresh, plant_rows(training[:10], fresh))
        counts.append([count_copies(training, file, holdout=holdout) for file in files])
    false_positive_count, true_positive_count = np.count_nonzero(counts, axis=0)
    assert false_positive_count <= 1 and true_positive_count == 8


def test_count_copied_records_with_chance_duplicates_linked_as_units_passes():
    training, holdout, fresh = map(generate_skewed_codes, range(3))
    real = pd.concat([training, holdout[:500]])
    table = replace(build_table(real), units=real.groupby(list(real)).ngroup().to_numpy())
    is_member = table.units % 9 > 0
    gold = GoldStandard(*map(table.take, (is_member, ~is_member, np.arange(0))))
    reference = ReferenceData(gold, table.names, Study(), Seed(1), sealed=False)
    (score,) = count_copied_records(MetricContext(reference, build_candidate(fresh)), Scope())
    assert score.value == 0


def test_evaluate_with_copied_households_of_coarse_rows_fails():
    def generate_households(seed):
        codes = np.random.default_rng(seed).integers(0, 6, (4000, 3))
        frame = pd.DataFrame(codes).add_prefix("c")
        return frame.assign(household=seed * 1000 + np.arange(4000) // 4)

    training, holdout, fresh = map(generate_households, range(3))
    options = {"holdout": holdout, "study": {"households": {"id": "household"}}}
    failures = [
        synthwright.evaluate(training, file, everything=False, **options).verdict.failures
        for file in (fresh, plant_rows(training[:40], fresh))
    ]
    expected = [set(), {"copied_unit_records", "copied_histories"}]
    assert [{check.name for check in each} for each in failures] == expected


def add_jobs(frame, seed):
    """A column with a long tail of labels."""
    return frame.assign(job=[f"job {n}" for n in np.random.default_rng(seed).zipf(2, len(frame))])


def count_labels(training, synthetic, holdout, methods=None):
    context = build_context(training, synthetic, holdout=holdout)
    provenance = replace(context.candidate.provenance, methods=methods or {})
    context = MetricContext(context.reference, replace(context.candidate, provenance=provenance))
    return count_identifying_values(context, Scope())[0].value


def test_count_identifying_values_with_long_tail_passes_only_external_fresh_sample():
    training, holdout, fresh = map(add_jobs, (TRAINING, HOLDOUT, FRESH), range(3), strict=True)
    assert count_labels(training, fresh, holdout) == 0
    assert count_labels(training, fresh, holdout, methods={"job": "cart"}) > 0
    assert count_labels(training, fresh, None) > 0
    donors = fresh.assign(job=training["job"].sample(frac=1, replace=True, random_state=0).array)
    assert count_labels(training, donors, holdout) > 10
    assert count_labels(training, pd.concat([donors, fresh[:300]]), holdout) > 10


@pytest.mark.parametrize(
    ("row_counts", "expected"),
    [((0, 2, 1), 0), ((1, 3, 6), 0), ((4, 0, 6), 1), ((1, 1, 6), 1), ((2, 1, 1), 1)],
)
def test_count_identifying_values_with_label_in_holdout_follows_holder_counts(row_counts, expected):
    training, holdout, fresh = (
        frame.assign(region=frame["region"].mask(frame.index < row_count, "Atlantis"))
        for frame, row_count in zip((TRAINING, HOLDOUT, FRESH), row_counts, strict=True)
    )
    assert count_labels(training, fresh, holdout) == expected


def test_count_copied_records_with_tied_chance_matches_counts_none():
    def generate_narrow_table(seed, row_count):
        rng = np.random.default_rng(seed)
        return pd.DataFrame(
            {"group": rng.choice(list("abcd"), row_count), "day": rng.integers(0, 5500, row_count)}
        )

    training, holdout = generate_narrow_table(0, 2000), generate_narrow_table(1, 1000)
    assert count_copies(training, generate_narrow_table(2, 3000), holdout=holdout) == 0

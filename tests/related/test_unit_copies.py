"""Copies in a table that few units have rows in, and copies of single households."""

import numpy as np
import pandas as pd
import pytest

import synthwright
from synthwright.api.settings import build_study
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.gold import GoldStandard
from synthwright.core.seed import Seed
from synthwright.core.verdict import Outcome
from synthwright.evaluation.context import MetricContext, ReferenceData, Scope
from synthwright.evaluation.group_metrics import count_copied_unit_histories
from synthwright.evaluation.risk.baseline import score_all_rows
from synthwright.gold.build import build_gold_table

TABLES = {
    "patients": {"primary_key": "patient"},
    "stays": {"foreign_keys": [{"columns": "patient", "references": "patients"}]},
}
AMOUNT_NAMES = ["cost", "weight", "marker", "days"]
HOUSEHOLD_STUDY = build_study({"households": {"id": "home"}}, *[None] * 6)


def generate_hospital(seed, patient_count, owner_count, stays_per_owner):
    rng = np.random.default_rng(seed)
    ids = np.arange(patient_count) + 10**5 * (seed + 1)
    patients = {"age": rng.integers(20, 90, len(ids)), "sex": rng.choice(["f", "m"], len(ids))}
    owners = np.repeat(rng.choice(ids, owner_count, replace=False), stays_per_owner)
    amounts = rng.normal(200, 40, (len(owners), len(AMOUNT_NAMES))).round()
    return {
        "patients": pd.DataFrame({"patient": ids, **patients}),
        "stays": pd.DataFrame(amounts, columns=AMOUNT_NAMES).assign(patient=owners),
    }


@pytest.mark.parametrize(
    ("stays_per_owner", "source_rows", "expected"),
    [
        (1, [], set()),
        (1, range(18), {"stays: copied_histories"}),
        (1, [*range(8)] * 2, {"stays: copied_histories"}),  # Each copy has a synthetic twin.
        (3, range(0, 60, 3), {"stays: copied_histories"}),  # The copies have other siblings.
    ],
)
def test_evaluate_sparse_table_fails_only_with_noisy_copies(stays_per_owner, source_rows, expected):
    training, holdout, synthetic = (
        generate_hospital(seed, 1500, 20 if seed != 1 else 5, stays_per_owner) for seed in range(3)
    )
    copies = training["stays"].loc[list(source_rows), AMOUNT_NAMES].to_numpy()
    copies = copies + np.random.default_rng(0).choice([-2, -1, 1, 2], copies.shape)
    synthetic["stays"].loc[: len(copies) - 1, AMOUNT_NAMES] = copies
    verdict = synthwright.evaluate(
        training, synthetic, holdout=holdout, study={"tables": TABLES}, everything=False
    ).verdict
    assert {c.name for c in verdict.failures if c.name.startswith("stays")} == expected


def test_evaluate_table_of_four_units_fails_unless_numbers_are_blank():
    training, holdout, synthetic = (generate_hospital(seed, 300, 4, 1) for seed in range(3))
    blank = synthetic | {"stays": synthetic["stays"].assign(**dict.fromkeys(AMOUNT_NAMES, np.nan))}
    outcomes = [
        synthwright.evaluate(
            training, each, holdout=holdout, study={"tables": TABLES}, everything=False
        ).checks.outcome["stays: copied_histories"]
        for each in (synthetic, blank)
    ]
    assert outcomes == [Outcome.INCONCLUSIVE, Outcome.PASS]


def generate_households(count, size=6):
    rng = np.random.default_rng(0)
    homes = np.repeat(np.arange(count), size)
    ages = rng.integers(0, 60, len(homes))
    return pd.DataFrame({"home": homes, "age": ages, "hours": rng.integers(0, 40, len(homes))})


def build_household_context(frame, synthetic_frame, member_count):
    real, synthetic = (
        build_gold_table(HOUSEHOLD_STUDY, each).table for each in (frame, synthetic_frame)
    )
    is_member = pd.factorize(real.units)[0] < member_count
    gold = GoldStandard(real.take(is_member), real.take(~is_member), real.take(np.arange(0)))
    reference = ReferenceData(gold, real.names, HOUSEHOLD_STUDY, Seed(0), sealed=False)
    return MetricContext(reference, Candidate((synthetic,), Provenance({}, None, len(real))))


@pytest.mark.parametrize(("copy_count", "noise"), [(0, 0), (1, 0), (10, 1)])
def test_count_copied_unit_histories_finds_households_of_common_rows(copy_count, noise):
    homes = generate_households(2000)
    real, fresh = homes[homes.home < 1000], homes[homes.home >= 1000]
    copies = real[real.home < copy_count].copy()
    shifts = np.random.default_rng(0).choice([-noise, noise], (len(copies), 2))
    copies[["age", "hours"]] = (copies[["age", "hours"]] + shifts).clip(lower=0)
    context = build_household_context(real, pd.concat([fresh, copies], ignore_index=True), 1000)
    assert (count_copied_unit_histories(context, Scope())[0].value > 0) == (copy_count > 0)


def test_score_all_rows_widens_interval_only_if_hits_cluster_in_units():
    homes = generate_households(1000)
    context = build_household_context(homes, homes, 500)
    rows = np.arange(len(homes))
    scattered, clustered, absent = (
        score_all_rows(context, hits, None)
        for hits in (rows % 60 == 0, rows // 6 % 60 == 0, rows < 0)
    )
    assert clustered.high - clustered.value > 2 * (scattered.high - scattered.value)
    assert absent.high == pytest.approx(context.z**2 / (500 + context.z**2))

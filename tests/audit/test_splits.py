"""The audit over random splits, which judges a procedure."""

from itertools import count

import numpy as np
import pytest

from support.datasets import generate_people
from support.evaluation import get_check
from synthwright.audit.recipe import sample_units
from synthwright.audit.splits import SPLIT_COUNTS, audit_splits
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.pipeline.audit_evidence import create_recipe
from synthwright.schemas.study import Study

STUDY = Study()


def build_table(row_count, seed=0):
    return build_gold_table(STUDY, generate_people(row_count, seed)).table


def create_candidate(table):
    return Candidate((table,), Provenance({}, None, len(table)))


@pytest.fixture(scope="module")
def table():
    return build_table(800)


def test_audit_splits_recipe_that_ignores_data_has_no_advantage(table):
    fresh = build_table(800, seed=1)
    verdict = audit_splits(table, lambda *_: create_candidate(fresh), STUDY, Seed(1))
    for name in ("membership_distance", "membership_reconstruction", "near_copies"):
        check = get_check(verdict, name)
        assert check.outcome == "pass" and check.measurement.low < 0 < check.measurement.high


def test_audit_splits_copy_fails_at_first_look(table):
    verdict = audit_splits(table, lambda training, *_: create_candidate(training), STUDY, Seed(1))
    assert get_check(verdict, "copied_rows").measurement.low > 0.9
    assert not verdict.passed and verdict.refit_count == SPLIT_COUNTS[0]


def test_audit_splits_cart_with_leaves_of_one_fails(table):
    study = Study(synthesis={"method": "cart", "min_leaf": 1})
    recipe = create_recipe(study, [study.synthesis])
    verdict = audit_splits(table, recipe, study, Seed(1), check_names={"membership_distance"})
    assert [check.outcome for check in verdict.checks] == ["fail"]


def test_audit_splits_count_with_one_alarm_is_judged_by_quantile(table):
    fresh, calls = build_table(800, seed=1), count()

    def copy_once(training, *_):
        return create_candidate(fresh if next(calls) else training)

    options = {"check_names": {"copied_records"}, "split_counts": (6,)}
    assert audit_splits(table, copy_once, STUDY, Seed(1), **options).passed


def test_audit_splits_too_few_units_is_inconclusive():
    fresh = build_table(50, seed=1)
    verdict = audit_splits(build_table(50), lambda *_: create_candidate(fresh), STUDY, Seed(1))
    assert get_check(verdict, "membership_distance").outcome == "inconclusive"


def test_sample_units_large_table_keeps_units_whole():
    frame = generate_people(600).assign(household_id=np.arange(600) // 3)
    table = build_gold_table(Study(gold={"unit": "household_id"}), frame).table
    _, sizes = np.unique(sample_units(table, Seed(1), max_units=50).units, return_counts=True)
    assert sizes.tolist() == [3] * 50

"""Cheap recipes with known leaks, for the audit. Each factory replaces `create_recipe`."""

from functools import cache

from support.datasets import generate_people
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.table import concat_rows
from synthwright.gold.build import build_gold_table
from synthwright.schemas.study import Study

OUTLIER_INDEX, OUTLIER_INCOME = 17, 9_876_540
_NAMES = ["region", "sex", "age", "income", "height"]


def generate_people_with_outlier(count=200):
    frame = generate_people(count)[_NAMES]
    frame.loc[OUTLIER_INDEX, ["age", "income"]] = 40, OUTLIER_INCOME
    return frame


def create_candidate(*tables):
    return Candidate((concat_rows(tables),), Provenance({}, None, 0))


@cache
def _build_population():
    return build_gold_table(Study(), generate_people(2000, seed=1)[_NAMES]).table


def _draw_rows(seed):
    return _build_population().take(seed.create_rng().choice(2000, 200, replace=False))


def create_independent_recipe(study, plans):
    """Ignores the training rows."""
    return lambda training, reference, seed: create_candidate(_draw_rows(seed))


def create_leaking_recipe(study, plans):
    """Copies the outlier, and ignores the other training rows."""

    def leak_outlier(training, reference, seed):
        outlier = training.take(training.get_numbers("income") == OUTLIER_INCOME)
        return create_candidate(_draw_rows(seed), outlier)

    return leak_outlier

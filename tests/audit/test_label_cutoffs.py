"""The secret cut-off of each label."""

import numpy as np
import pandas as pd
import pytest

from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.pipeline.synthesis import draw_implicates
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.label_cutoffs import withhold_labels

LABEL_COUNT = 30


def generate_jobs():
    """`LABEL_COUNT` labels of each size from 4 to 7, such as "size5 c", and one common label."""
    names = [first + second for first in "ab" for second in "abcdefghijklmno"]
    jobs = [f"size{size} {name}" for size in range(4, 8) for name in names for _ in range(size)]
    jobs += ["common"] * 600
    rng = np.random.default_rng(0)
    return pd.DataFrame({"job": rng.permutation(jobs), "age": rng.integers(20, 60, len(jobs))})


def build_study(public=(), **sections):
    return Study(
        columns={"job": {"type": "category", "role": "other", "public": public}}, **sections
    )


def list_withheld(study, frame, secret=1, training_fraction=1.0):
    table = build_gold_table(study, frame).table
    training = table.take(np.arange(int(training_fraction * len(table))))
    result = withhold_labels(training, table, study, study.synthesis, Seed(secret))
    return set(result.get_column("job").withheld_levels)


def test_withhold_labels_depends_on_secret_and_not_on_other_rows():
    study, frame = build_study(), generate_jobs()
    withheld = list_withheld(study, frame)
    counts = pd.Series([label[:5] for label in withheld]).value_counts()
    assert (
        set(counts.index) == {"size5", "size6"} and LABEL_COUNT > counts["size5"] > counts["size6"]
    )
    assert (
        list_withheld(study, frame[(frame["job"] != "common") | (frame.index % 2 == 0)]) == withheld
    )
    assert list_withheld(study, frame, secret=2) != withheld


def test_withhold_labels_public_label_is_exempt():
    label = min(list_withheld(build_study(), generate_jobs()))
    assert label not in list_withheld(build_study(public=(label,)), generate_jobs())


@pytest.mark.parametrize(
    ("sections", "training_fraction"),
    [
        ({"rules": ["if job == 'size5 aa' then age >= 20"]}, 1),
        ({"synthesis": {"keep": ["job"]}}, 1),
        ({}, 0.8),
    ],
    ids=["rule", "partial", "holdout"],
)
def test_withhold_labels_exempt_case_withholds_nothing(sections, training_fraction):
    assert not list_withheld(build_study(**sections), generate_jobs(), 1, training_fraction)


def test_draw_implicates_with_secret_releases_no_withheld_label():
    study, frame = build_study(), generate_jobs()
    table = build_gold_table(study, frame).table
    options = SynthesisOptions(study, study.synthesis, cutoff_secret=Seed(1))
    (implicate,) = draw_implicates(table, options, Seed(2), table).implicates
    labels = set(implicate.frame["job"].cat.categories)
    assert {label[:5] for label in labels if label.startswith("size")} == {
        "size5",
        "size6",
        "size7",
    }
    assert not labels & list_withheld(study, frame)
    assert not implicate.get_column("job").withheld_levels

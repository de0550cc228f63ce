import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.datasets import generate_people
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table, build_table_and_report
from synthwright.gold.holdout import match_partitions, split_holdout
from synthwright.schemas.study import Study


def split_ids(ids, secret=1, has_id=True, **settings):
    """Split a table of `ids`, and return the `copy` column of each partition."""
    columns = {"copy": {"role": "other"}, "id": {"role": "identifier" if has_id else "other"}}
    study = Study(columns=columns, **settings)
    gold = split_holdout(
        build_table_and_report(study, pd.DataFrame({"id": ids, "copy": ids}))[0],
        study,
        Seed(secret),
    )
    return [
        partition.frame["copy"].tolist() for partition in (gold.training, gold.holdout, gold.sealed)
    ]


@pytest.mark.parametrize(
    ("row_count", "settings", "expected_count"),
    [
        (10_000, {}, 2_000),
        (3_000, {}, 1_000),
        (2_000, {}, 1_000),
        (1_999, {}, 0),
        (200_000, {}, 20_000),
        (100, {"gold": {"holdout": 0.1}}, 10),
        (100, {"synthesis": {"keep": ["copy"]}}, 0),
    ],
)
def test_split_holdout_by_row_count_and_settings_has_expected_size(
    row_count, settings, expected_count
):
    _, holdout, sealed = split_ids(np.arange(row_count), has_id=False, **settings)
    assert len(holdout) == len(sealed) == expected_count / 2


@given(st.lists(st.integers(0, 40), min_size=1, max_size=20))
def test_split_holdout_any_ids_keeps_units_together_and_in_order(ids):
    partitions = split_ids(ids, gold={"holdout": 0.5})
    assert sum(map(len, partitions)) == len(ids)
    for partition in partitions:
        assert partition == [unit_id for unit_id in ids if unit_id in partition]


def test_split_holdout_changed_file_keeps_unit_partitions():
    before = split_ids(np.arange(10_000))
    after = split_ids(np.arange(12_000, 1_000, -1))
    common_ids = set(range(1_001, 10_000))
    assert [set(partition) & common_ids for partition in before] == [
        set(partition) & common_ids for partition in after
    ]
    assert [len(partition) for partition in before] == pytest.approx([8_000, 1_000, 1_000], abs=120)


def test_split_holdout_different_secret_gives_independent_split():
    first, second = (set(split_ids(np.arange(10_000), secret)[0]) for secret in (1, 2))
    assert len(first & second) == pytest.approx(6_400, abs=200)


def split_frame(frame, earlier=None):
    """Split `frame` consistently with `earlier`, and return whether the match is complete."""
    study = Study(gold={"holdout": 0.3})
    gold = build_gold_table(study, frame.reset_index(drop=True))
    if earlier is None:
        return split_holdout(gold.table, study, Seed(1)), True
    match = match_partitions(gold.table, earlier, gold.hash_id_aliases())
    return split_holdout(gold.table, study, Seed(1), match.partitions), match.is_complete


def list_partitions(gold):
    names = ["height", "interviewed", "age"]
    partitions = (gold.training, gold.holdout, gold.sealed)
    return [set(partition.frame[names].itertuples(index=False)) for partition in partitions]


PEOPLE = generate_people(3000)
WITH_IDS = PEOPLE.assign(person_id=np.arange(3000) + 100_000)


@pytest.mark.parametrize("pattern", ["{}", "{:08}", "{}.0"])
def test_split_holdout_changed_id_type_keeps_partitions(pattern):
    ids = ["A110000", *map(pattern.format, WITH_IDS["person_id"][1:])]
    before, after = split_frame(WITH_IDS)[0], split_frame(WITH_IDS.assign(person_id=ids))[0]
    moved = [old ^ new for old, new in zip(*map(list_partitions, (before, after)), strict=True)]
    assert len(set().union(*moved)) <= 1


def test_split_holdout_without_id_ignores_row_order():
    before, after = (split_frame(frame)[0] for frame in (PEOPLE, PEOPLE.sort_values("age")))
    assert list_partitions(before) == list_partitions(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (PEOPLE, pd.concat([generate_people(500, seed=1), PEOPLE[::-1]])),
        (PEOPLE, PEOPLE.drop(columns="region").assign(extra=np.arange(3000) % 7)),
        (PEOPLE, PEOPLE.assign(income=PEOPLE["income"] * 1.02, region="changed")),
        (PEOPLE, WITH_IDS),
        (WITH_IDS, PEOPLE),
        (WITH_IDS, PEOPLE[::-1].assign(person_id=np.arange(3000) + 100_000)),
        (WITH_IDS, WITH_IDS.assign(person_id=lambda f: "P" + f["person_id"].astype(str))),
    ],
    ids=["rows", "columns", "revised", "id added", "id removed", "renumbered", "id prefixed"],
)
def test_match_partitions_revised_file_keeps_partitions(before, after):
    earlier, _ = split_frame(before)
    later, is_complete = split_frame(after, earlier)
    assert is_complete
    for old, new in zip(*map(list_partitions, (earlier, later)), strict=True):
        assert old <= new


def test_match_partitions_same_people_with_changed_values_is_incomplete():
    earlier, _ = split_frame(PEOPLE)
    revised = PEOPLE.assign(
        income=PEOPLE["income"] + 1,
        height=PEOPLE["height"] + 0.03,
        interviewed=PEOPLE["interviewed"] + pd.Timedelta(days=400),
    )
    assert not split_frame(revised, earlier)[1]
    assert split_frame(generate_people(3000, seed=1), earlier)[1]

"""Step 0 and Step 1 on related tables: keys, units, the holdout and storage."""

import numpy as np
import pandas as pd
import pytest

from support.linked_tables import generate_clinic, generate_courses, refer_to
from synthwright.core.dataset import Dataset
from synthwright.core.errors import DataError, StudyError
from synthwright.core.key_format import infer_key_format
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.gold.key_matching import attach_keys
from synthwright.gold.related import build_gold_dataset
from synthwright.gold.related_holdout import match_dataset_partitions, split_data
from synthwright.io.dataframe import to_frame
from synthwright.io.formatting import format_column
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study
from synthwright.workspace.drift import hash_table_rows
from synthwright.workspace.serialization import load_data, save_data

MARKER = "ZQ990017"


def build_study(tables, **settings):
    return parse_mapping({"tables": tables, **settings}, Study)


def generate_visits(**key_settings):
    """Forty people, of whom the last ten have no visit."""
    frames = {
        "people": pd.DataFrame(
            {"id": [f"{n:03d}" for n in range(40)], "height": np.arange(40.5, 80)}
        ),
        "visits": pd.DataFrame({"who": [f"{n % 30:03d}" for n in range(90)], "cost": range(90)}),
    }
    frames["visits"]["cost"] *= 1.5
    tables = {
        "people": {"primary_key": "id"},
        "visits": {"foreign_keys": [refer_to("people", "who", **key_settings)]},
    }
    return frames, tables


def count_visits(dataset):
    return dataset.count_children(dataset.schema.foreign_keys[0]).tolist()


@pytest.mark.parametrize("convert", [str, int, float, lambda key: f"{int(key)}.0"])
def test_build_gold_dataset_any_key_spelling_links_and_keeps_childless_parents(convert):
    frames, tables = generate_visits()
    frames["visits"]["who"] = frames["visits"]["who"].map(convert)
    dataset = build_gold_dataset(build_study(tables), frames).table
    assert count_visits(dataset) == [3] * 30 + [0] * 10
    assert dataset.names == ("people.height", "visits.cost")


def test_build_gold_dataset_parent_has_both_spellings_matches_exact_text():
    frames, tables = generate_visits()
    frames["people"].loc[39, "id"] = "7"
    frames["visits"].loc[0, "who"] = "7"
    counts = count_visits(build_gold_dataset(build_study(tables), frames).table)
    assert (counts[7], counts[39]) == (3, 1)


@pytest.mark.parametrize(
    ("table", "column", "values", "expected"),
    [
        ("visits", "who", [MARKER], "no row of people has.*on_orphan: drop"),
        ("visits", "who", [None], "blank foreign key"),
        ("people", "id", [None], "blank primary key"),
        ("people", "id", [MARKER, MARKER], "of an earlier row.*drop_duplicates"),
    ],
)
def test_build_gold_dataset_invalid_key_raises_remedy_without_value(
    table, column, values, expected
):
    frames, tables = generate_visits()
    frames[table].loc[frames[table].index[-len(values) :], column] = values
    with pytest.raises(DataError, match=expected) as error:
        build_gold_dataset(build_study(tables), frames)
    assert MARKER not in str(error.value)


def test_build_gold_dataset_filtered_parents_drop_children_only_if_declared():
    frames, tables = generate_visits(on_orphan="drop")
    tables["people"]["steps"] = [{"filter": "height > 50"}]
    gold = build_gold_dataset(build_study(tables), frames)
    assert count_visits(gold.table) == [3] * 20 + [0] * 10
    assert any(notice.startswith("30 of the rows of visits") for notice in gold.preparation.notices)


def test_build_gold_dataset_set_aside_beyond_limit_raises():
    frames, tables = generate_visits()
    study = build_study(tables, gold={"on_violation": "set-aside"})
    frames["visits"].loc[:2, "who"] = MARKER
    assert sum(count_visits(build_gold_dataset(study, frames).table)) == 87
    frames["visits"].loc[:20, "who"] = MARKER
    with pytest.raises(DataError, match="max_set_aside"):
        build_gold_dataset(study, frames)


def test_build_gold_dataset_broken_cross_table_rule_raises():
    frames, tables = generate_visits()
    tables["visits"]["rules"] = ["cost <= people.height"]
    with pytest.raises(DataError, match=r"break `cost <= people\.height`"):
        build_gold_dataset(build_study(tables), frames)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"people": {"foreign_keys": [refer_to("people", "mother")]}}, "cycle: people -> people"),
        ({"visits": {"foreign_keys": [refer_to("peple", "who")]}}, "Did you mean 'people'"),
        ({"visits": {"foreign_keys": [refer_to("people", ["who", "cost"])]}}, "for each part"),
        ({"visits": {"foreign_keys": [refer_to("people", "who", optional=True)]}}, "`optional`"),
        ({"visits": {"public": True}}, "references the private table"),
        ({"visits": {"foreign_keys": []}}, "no private parent"),
        ({"people": {"primary_key": None}}, "give that a `primary_key`"),
    ],
)
def test_study_inconsistent_keys_raises(changes, expected):
    tables = {name: table | changes.get(name, {}) for name, table in generate_visits()[1].items()}
    with pytest.raises(StudyError, match=expected):
        build_study(tables)


@pytest.mark.parametrize(
    "settings",
    [
        {"differential_privacy": {"epsilon": 1, "delta": 1e-9}},
        {"panel": {"id": "id", "time": "height"}},
        {"clusters": [{"id": "id"}]},
        {"rules": ["cost > 0"]},
        {"validation": {"staff": [{"name": "Ann", "account": "ann"}]}},
    ],
)
def test_study_single_table_key_with_tables_raises(settings):
    with pytest.raises(StudyError, match=f"`{next(iter(settings))}` cannot be used with `tables`"):
        build_study(generate_visits()[1], **settings)


def test_build_gold_dataset_plan_without_table_prefix_raises():
    frames, tables = generate_visits()
    with pytest.raises(StudyError, match=r"TABLE\.COLUMN"):
        build_gold_dataset(build_study(tables, synthesis={"keep": ["height"]}), frames)


def test_build_gold_dataset_public_table_of_people_raises():
    frames, tables = generate_visits()
    frames["people"]["sex"] = ["F", "M"] * 20
    tables["people"]["public"] = True
    with pytest.raises(DataError, match="seems to describe people, by sex"):
        build_gold_dataset(build_study(tables), frames)


def test_build_gold_dataset_row_with_two_people_merges_their_units():
    frames, tables = generate_visits()
    frames["visits"]["escort"] = [f"{n % 30 ^ 1:03d}" for n in range(90)]
    tables["visits"]["foreign_keys"].append(refer_to("people", "escort", name="escort"))
    dataset = build_gold_dataset(build_study(tables), frames).table
    assert len(set(dataset.tables["people"].units)) == 15 + 10
    frames["visits"]["escort"] = [f"{(n + 1) % 30:03d}" for n in range(90)]
    with pytest.raises(DataError, match="no holdout can separate"):
        build_gold_dataset(build_study(tables), frames)


def test_attach_keys_implicit_parent_and_lookup_path_keeps_joins_with_new_keys():
    frames, tables = generate_courses(200)
    dataset = build_gold_dataset(build_study(tables), frames).table
    written = {name: to_frame(table, frames[name]) for name, table in attach_keys(dataset).items()}

    def sum_scores(each):
        joined = each["marks"].merge(each["exams"]).merge(each["enrolments"])
        return joined.groupby(["module", "region", "result"])["score"].sum()

    pd.testing.assert_series_equal(sum_scores(written), sum_scores(frames))
    pd.testing.assert_frame_equal(written["exams"], frames["exams"])
    assert set(written["marks"]["student_id"]).isdisjoint(frames["enrolments"]["student_id"])
    assert all(list(written[name]) == list(frame) for name, frame in frames.items())


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"P{n:04d}" for n in range(150)], "P0201"),
        ([str(n) for n in range(1, 1001)], "1001"),
        ([str(10**17 + n) for n in range(9)], "1"),
        (["Ann Lee", "Bo 7", "S12"], "S21"),
        (
            [f"{n:08x}-aaaa-bbbb-cccc-{n:012x}" for n in range(9)],
            "00000000-0000-4000-8000-000000000001",
        ),
    ],
)
def test_infer_key_format_keeps_format_and_avoids_real_keys(labels, expected):
    key_format = infer_key_format(pd.Index(labels))
    keys = format_column(key_format.build_column("key", np.arange(2000)), "key").to_pylist()
    assert keys[0] == expected
    assert set(keys).isdisjoint(labels)


@pytest.fixture(scope="module")
def clinic():
    frames, tables = generate_clinic(300)
    study = build_study(tables, gold={"holdout": 0.4})
    return frames, study, build_gold_dataset(study, frames).table


def test_split_data_keeps_each_person_in_one_partition_of_every_table(clinic):
    _, study, dataset = clinic
    gold = split_data(dataset, study, Seed(1))
    for name in ("diagnoses", "visits", "tests"):
        for part in (gold.training, gold.holdout, gold.sealed):
            assert set(part.tables[name].units) <= set(part.tables["patients"].units)
    assert 0 < len(gold.holdout) < len(gold.training)
    assert len(gold.holdout.tables["doctors"]) == len(dataset.tables["doctors"])
    assert hash_table_rows(gold.combined) == hash_table_rows(dataset)


def test_match_dataset_partitions_shuffled_input_keeps_partitions(clinic):
    frames, study, dataset = clinic
    first = split_data(dataset, study, Seed(1))
    shuffled = {name: frame.sample(frac=1, random_state=0) for name, frame in frames.items()}
    second_input = build_gold_dataset(study, shuffled).table
    match = match_dataset_partitions(second_input, first)
    second = split_data(second_input, study, Seed(2), match.partitions)
    assert hash_table_rows(second.sealed) == hash_table_rows(first.sealed)


def test_load_data_restores_saved_dataset(tmp_path):
    frames, tables = generate_courses(60)
    dataset = build_gold_dataset(build_study(tables), frames).table
    for original in (dataset, dataset.take(np.arange(0))):
        save_data(original, tmp_path / "rows.arrow")
        loaded = load_data(tmp_path / "rows.arrow")
        assert (loaded.schema, len(loaded)) == (original.schema, len(original))
        assert hash_table_rows(loaded) == hash_table_rows(original)


def test_from_table_households_become_implicit_parents():
    frame = pd.DataFrame({"home": np.arange(60) // 3, "age": np.arange(60.5, 120)})
    table = build_gold_table(parse_mapping({"households": {"id": "home"}}, Study), frame).table
    assert count_visits(Dataset.from_table(table)) == [3] * 20

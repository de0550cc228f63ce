import numpy as np
import pandas as pd
import pytest

import synthwright
from synthwright.core.errors import StudyError
from synthwright.core.seed import Seed
from synthwright.gold.build import build_gold_table
from synthwright.gold.holdout import split_holdout
from synthwright.scaffold.study_template import parse_init_settings, render_study_template
from synthwright.schemas.loading import load_study
from synthwright.schemas.study import Study

PLAN = {"synthesis": {"method": "cart"}}


def generate_members(area_count=40, household_count=15):
    """People whose household number restarts in each cluster. Rent rises with the cluster."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 6, area_count * household_count)
    households = np.repeat(np.arange(len(sizes)), sizes)
    clusters, serials = np.divmod(households, household_count)
    rents = 300 + 600 * np.arange(len(sizes)) // len(sizes) + rng.integers(0, 50, len(sizes))
    frame = pd.DataFrame({"cluster": clusters + 1, "hhid": serials + 1})
    return frame.assign(
        line=frame.groupby(households).cumcount() + 1,
        sex=rng.choice(["f", "m"], len(frame)),
        age=rng.integers(0, 90, len(frame)),
        rent=rents[households],
    )


def rename_arbitrarily(frame):
    return frame.rename(columns={"cluster": "zq", "hhid": "vx", "line": "ka"})


def add_third_part(frame):
    return frame.assign(region=(frame.cluster - 1) // 10, cluster=(frame.cluster - 1) % 10 + 1)


def format_as_text(frame):
    return frame.assign(
        cluster=frame.cluster.map("EA{:03}".format), hhid=frame.hhid.map("{:02}".format)
    )


@pytest.mark.parametrize(
    ("transform", "expected_id"),
    [
        (lambda f: f, "[cluster, hhid]"),
        (format_as_text, "[cluster, hhid]"),
        (rename_arbitrarily, "[zq, vx]"),
        (lambda f: rename_arbitrarily(f).sample(frac=1, random_state=0), "[zq, vx]"),
        (lambda f: rename_arbitrarily(f.drop(columns="line")), "[zq, vx]"),
        (lambda f: f.drop(columns="line").sample(frac=1, random_state=0), "[cluster, hhid]"),
        (add_third_part, "[cluster, hhid, region]"),
        (lambda f: generate_members(3, 200), "[cluster, hhid]"),
    ],
)
def test_render_study_template_composite_id_is_proposed(tmp_path, transform, expected_id):
    frame = transform(generate_members())
    frame.to_csv(tmp_path / "data.csv", index=False)
    settings = parse_init_settings(tmp_path / "data.csv", [])
    text, _ = render_study_template(settings, tmp_path / "study.yaml")
    assert f"households:\n  id: {expected_id}\n" in text
    (tmp_path / "study.yaml").write_text(text)
    for study in (Study(), load_study(tmp_path / "study.yaml")):
        units = build_gold_table(study, tmp_path / "data.csv").table.units
        keys = [frame[name].to_numpy() for name in expected_id.strip("[]").split(", ")]
        expected = frame.groupby(keys, sort=False).ngroup().to_numpy()
        # A declared grouping sorts the rows by unit, in order of first appearance.
        expected = expected if study.grouping is None else np.sort(expected)
        assert np.array_equal(pd.factorize(units)[0], expected)
        assert len(set(units)) == 600


@pytest.mark.parametrize(
    "study",
    [{}, {"gold": {"unit": ["hhid", "cluster"]}}, {"households": {"id": ["cluster", "hhid"]}}],
)
def test_split_holdout_composite_id_keeps_households_whole(study):
    frame = generate_members()
    frame["rent"] = frame.cluster * 100 + frame.hhid + 0.5
    table = build_gold_table(Study(**study), frame).table
    gold = split_holdout(table, Study(**study), Seed(1), holdout_fraction=0.5)
    rents = [set(part.frame.rent) for part in (gold.training, gold.holdout, gold.sealed)]
    assert min(map(len, rents)) > 100
    assert sum(map(len, rents)) == 600


@pytest.mark.parametrize("name", ["wave", "qz"])
def test_build_gold_table_households_in_several_waves_stay_one_unit(name):
    frame = pd.concat([generate_members().assign(**{name: wave}) for wave in (1, 2, 3)])
    assert len(set(build_gold_table(Study(), frame).table.units)) == 600


@pytest.mark.parametrize("name", ["visit", "claim_no"])
def test_build_gold_table_visits_of_one_person_stay_one_unit(name):
    frame = generate_members().rename(columns={"cluster": "patient_id", "hhid": name})
    assert len(set(build_gold_table(Study(), frame.drop(columns="sex")).table.units)) == 40


@pytest.mark.parametrize("transform", [lambda f: f, format_as_text])
@pytest.mark.parametrize("names", [["cluster", "hhid"], ["hhid", "cluster"]])
def test_synthesize_composite_household_id_is_new_and_unique(transform, names):
    real = transform(generate_members())
    study = PLAN | {"households": {"id": names, "member": "line"}}
    (synthetic,) = synthwright.synthesize(real, study, seed=1)
    assert list(synthetic) == list(real)
    assert not synthetic.duplicated([*names, "line"]).any()
    assert not set(synthetic.hhid.astype(int)) & set(real.hhid.astype(int))
    assert set(synthetic.cluster) <= set(real.cluster)
    assert synthetic.groupby(names).rent.nunique().max() == 1
    assert synthetic.rent.corr(synthetic.cluster.rank()) > 0.9


def test_synthesize_composite_panel_id_keeps_attribute():
    real = generate_members(4, 150).rename(columns={"hhid": "serial", "line": "wave"})
    real["cohort"] = real.pop("cluster") + 2015
    study = PLAN | {"panel": {"id": ["serial", "cohort"], "time": "wave"}}
    (synthetic,) = synthwright.synthesize(real, study, seed=1)
    assert set(synthetic.cohort) == set(real.cohort)
    assert synthetic.serial.min() > real.serial.max()
    assert not synthetic.duplicated(["serial", "cohort", "wave"]).any()


def test_build_gold_table_household_file_joins_on_composite_id(tmp_path):
    frame, names = generate_members(), ["cluster", "hhid"]
    homes = frame[[*names, "rent"]].drop_duplicates().sample(frac=1, random_state=0)
    homes.to_csv(tmp_path / "homes.csv", index=False)
    study = Study(households={"id": names, "file": {"path": tmp_path / "homes.csv"}})
    table = build_gold_table(study, frame.drop(columns="rent")).table
    assert table.frame.rent.tolist() == frame.rent.tolist()


def test_evaluate_composite_id_groups_external_rows():
    real, study = generate_members(), PLAN | {"households": {"id": ["cluster", "hhid"]}}
    training, holdout = real[real.hhid <= 10], real[real.hhid > 10]
    synthetic = synthwright.synthesize(training, study, seed=1)
    result = synthwright.evaluate(
        training, synthetic, holdout=holdout, study=study, everything=False
    )
    assert len(set(result.candidate.implicates[0].units)) == 400
    assert len(set(result.gold.holdout.units)) == 200


def test_hash_settings_single_column_list_equals_name():
    assert Study(households={"id": ["home"]}).dump_settings() == {"households": {"id": "home"}}


def test_build_gold_table_unknown_id_part_raises():
    with pytest.raises(StudyError, match="no column 'clustr'"):
        build_gold_table(Study(households={"id": ["clustr", "hhid"]}), generate_members())

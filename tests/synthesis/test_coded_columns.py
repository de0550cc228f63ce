"""Marks, codes and multi-select answers through Step 1 and synthesis, with no declarations."""

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.coded_columns import (
    CODED_COLUMN_KINDS,
    OPTIONS,
    assert_codes_kept,
    draw_zipf,
    generate_hierarchical_codes,
    generate_multi_select,
    generate_postcodes,
)
from support.evaluation import build_study
from synthwright.core.code_hierarchy import assign_parents, list_ancestors
from synthwright.core.column import ColumnType
from synthwright.gold.build import build_gold_table
from synthwright.scaffold.study_template import parse_init_settings, render_study_template

ROW_COUNT = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def build_frame(cells, **others):
    sexes = np.random.default_rng(0).choice(["f", "m"], len(cells))
    return pd.DataFrame({"sex": sexes, "q": cells} | others)


def synthesize_frame(frame, **study):
    return synthwright.synthesize(frame, study, seed=1)[0]


def detect_column(cells, name="q", **study):
    frame = build_frame(cells).rename(columns={"q": name})
    gold = build_gold_table(build_study(**study), frame, allows_content_loss=True)
    return (gold.table if name in gold.table.names else gold.excluded).get_column(name)


@pytest.mark.parametrize("uses_draft", [False, True])
@pytest.mark.parametrize("kind", CODED_COLUMN_KINDS)
def test_synthesize_coded_column_keeps_invariant(tmp_path, rng, kind, uses_draft):
    (cells,), assert_invariant = CODED_COLUMN_KINDS[kind](rng, ROW_COUNT)
    data_path, study_path = tmp_path / "input.csv", tmp_path / "study.yaml"
    build_frame(cells).to_csv(data_path, index=False)
    study_path.write_text(render_study_template(parse_init_settings(data_path, []), study_path)[0])
    (synthetic,) = synthwright.synthesize(data_path, study_path if uses_draft else None, seed=1)
    assert_invariant([synthetic["q"].astype("str").fillna("").tolist()])


@pytest.mark.parametrize("method", ["boosted", "cart", "parametric"])
def test_synthesize_marks_keep_relation_and_limits(rng, method):
    is_exposed = rng.random(ROW_COUNT) < 0.5
    numbers = rng.lognormal(np.where(is_exposed, 0.5, -1.5), 1).round(2)
    cells = np.select([numbers < 0.2, numbers > 9], ["<0.2", ">9"], numbers.astype(str))
    frame = build_frame(cells, site=np.where(is_exposed, "mine", "farm"))
    synthetic = synthesize_frame(frame, synthesis={"method": method})
    expected, actual = (f["q"].eq("<0.2").groupby(f["site"]).mean() for f in (frame, synthetic))
    assert np.allclose(actual, expected, atol=0.07)
    assert pd.to_numeric(synthetic["q"], errors="coerce").dropna().between(0.2, 9).all()


def test_synthesize_mark_of_few_units_is_withheld_without_blanks(rng):
    numbers = rng.uniform(1, 999, ROW_COUNT).round(1).astype(str).astype(object)
    numbers[:200], numbers[200:212], numbers[212:224] = "<1", "<0.5", ">1000"
    frame = build_frame(numbers, person_id=np.arange(ROW_COUNT) // 4 + 5000)
    synthetic = synthesize_frame(frame, synthesis={"rows": 10_000})["q"]
    unmarked = pd.to_numeric(synthetic[synthetic != "<1"])
    assert unmarked.between(1, 1000).all()


def test_top_code_step_clips_mark_beyond_limit(rng):
    cells = [*rng.integers(20, 85, 200).astype(str), *["85+"] * 20]
    study = build_study(gold={"steps": [{"top_code": {"q": 80}}]})
    assert (build_gold_table(study, build_frame(cells)).table.get_numbers("q")[200:] == 80).all()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("I35.3", ["I35", "I3", "I"]),
        ("6033", ["603x", "60xx", "6xxx"]),
        ("250.13", ["250.1x", "250.x", "25x", "2xx"]),
    ],
)
def test_list_ancestors_returns_nearest_first(code, expected):
    assert list_ancestors(code) == expected


def test_assign_parents_counts_units_and_keeps_chapter():
    codes = ["A10.1", "A10.2", "A55.0", "B20.1", "B20.2", "C30.1", "C30.2"]
    level_indices = np.repeat(np.arange(7), [3, 3, 1, 3, 3, 3, 3])
    unit_ids = np.array([*range(13), *[20] * 3, *[21] * 3])
    parents = assign_parents(codes, np.ones(7, bool), level_indices, unit_ids)
    assert parents == dict.fromkeys(codes[:3], "A") | dict.fromkeys(codes[3:5], "B20")


def test_synthesize_parent_codes_keep_sex(rng):
    frame = build_frame(generate_hierarchical_codes(rng, 2 * ROW_COUNT)[0][0])
    frame.loc[frame["q"].str[0] == "B", "sex"] = "f"
    synthetic = synthesize_frame(frame)
    assert set(synthetic.loc[synthetic["q"].str[0] == "B", "sex"]) == {"f"}


@pytest.mark.parametrize("spec", [{}, {"hierarchy": False}])
def test_synthesize_rare_digit_codes_keep_common_shares_with_notice(rng, spec):
    codes = [f"{code:04}" for code in rng.choice(9999, 700, replace=False)]
    cells = [*rng.choice(codes[:5], 750), *rng.choice(codes[5:], 750)]
    synthetic = synthesize_frame(build_frame(cells), columns={"q": spec})
    assert_codes_kept(cells, synthetic["q"].tolist())
    assert ("(rare)" in set(synthetic["q"])) == bool(spec)
    assert any(notice.startswith("In q,") for notice in synthetic.attrs["notices"])


def test_synthesize_redrawn_level_has_notice():
    synthetic = synthesize_frame(build_frame(["a", "b"] * 100 + ["c"]))
    assert any("redrawn" in notice for notice in synthetic.attrs["notices"])


def generate_amounts(rng):
    scale = (21_000 * 1.031 ** np.arange(40)).round()
    return {
        "income": rng.lognormal(10.5, 0.3, 3000).round(),
        "income_of_shuffled_households": rng.choice(rng.normal(50_000, 9000, 600).round(), 3000),
        "income_of_adjacent_members": rng.integers(10_000, 99_999, 1000).repeat(3),
        "heaped": rng.integers(100, 999, 3000) * 100,
        "pay_scale": rng.choice(scale, 3000),
        "prices": rng.choice(np.arange(1099, 9999, 100), 3000),
        "years": rng.choice([1960, 1971, 1981, 1991, 2001, 2011, 2021], 3000),
        "two_modes": rng.normal(rng.choice([2000, 9000], 3000), 8).round(),
        "counts": rng.poisson(400, 3000),
        "populations": rng.choice(rng.lognormal(10, 1.2, 200).round(), 3000),
    }


@pytest.mark.parametrize("kind", generate_amounts(np.random.default_rng(0)))
def test_detect_codes_amounts_stay_numbers(rng, kind):
    assert detect_column(generate_amounts(rng)[kind]).kind is ColumnType.NUMBER


def test_detect_codes_blocks_of_integers_become_codes(rng):
    codes = [100 * group + unit for group in rng.choice(89, 20) + 10 for unit in (11, 12, 13, 21)]
    assert detect_column(draw_zipf(rng, codes, 3000)).kind is ColumnType.CATEGORY
    blocks = [1000 * a + 111 + 100 * b + 10 * c + d for a, b, c, d in np.ndindex(9, 4, 4, 4) if a]
    assert detect_column(rng.choice(blocks, 3000)).kind is ColumnType.CATEGORY


@pytest.mark.parametrize(
    "study",
    [
        {"columns": {"q": {"type": "number"}}},
        {"columns": {"q": {"minimum": 0}}},
        {"rules": ["q > 0"]},
        {"use_cases": [{"name": "a", "statistics": [{"statistic": "mean", "of": "q"}]}]},
    ],
)
def test_detect_codes_column_that_study_treats_as_number_stays_number(rng, study):
    codes = rng.choice(rng.integers(10_000, 99_999, 400), ROW_COUNT)
    assert detect_column(codes).kind is ColumnType.CATEGORY
    assert detect_column(codes, **study).kind is ColumnType.NUMBER


@pytest.mark.parametrize("template", ["{:.1f} kg", "{:.1f} KG", "{:.0f}/80", "{:.0f}cm", "{:.1f}"])
def test_detect_codes_unparsed_quantities_have_no_hierarchy(rng, template):
    cells = [template.format(number) for number in rng.normal(300, 60, ROW_COUNT)]
    cells[:30] = [f"about {number}" for number in rng.integers(200, 210, 30)]
    assert not detect_column(cells).has_hierarchy


def test_detect_separators_names_and_phrases_are_not_options(rng):
    words, others = (np.array([f"{stem}{letter}" for letter in "abcdefghijkl"]) for stem in "pq")
    columns = [
        [f"{rng.choice(words)}, {rng.choice(others)}" for _ in range(ROW_COUNT)],
        [" ".join(rng.choice(words, rng.integers(1, 5), replace=False)) for _ in range(ROW_COUNT)],
        [f"{rng.choice(words)}/{rng.choice(others)}/{rng.integers(9)}" for _ in range(ROW_COUNT)],
    ]
    assert [detect_column(cells).separator for cells in columns] == [None] * 3


def test_detect_separators_study_switches_it_off(rng):
    (cells,), _ = generate_multi_select(rng, ROW_COUNT)
    assert detect_column(cells).separator
    assert detect_column(cells, columns={"q": {"separator": False}}).separator is None


def test_synthesize_multi_select_keeps_relations_and_withholds_rare_option(rng):
    frame = build_frame([""] * 3000)
    probabilities = np.full((3000, len(OPTIONS)), 0.3)
    probabilities[:, 2] = np.where(frame["sex"] == "f", 0.7, 0.1)
    is_selected = rng.random(probabilities.shape) < probabilities
    is_selected[:, 7] = is_selected[:, 4] ^ (rng.random(3000) < 0.1)
    frame["q"] = [";".join(np.array(OPTIONS)[row]) or "none" for row in is_selected]
    frame.loc[:3, "q"] += ";skywriting"
    frame.loc[4:300, "q"] = None
    synthetic = synthesize_frame(frame)
    expected, actual = (
        f["q"].str.get_dummies(";")[list(OPTIONS)].assign(is_female=f["sex"] == "f")
        for f in (frame, synthetic)
    )
    assert np.allclose(actual.mean(), expected.mean(), atol=0.015)
    assert np.allclose(actual.corr(), expected.corr(), atol=0.08)
    assert abs(synthetic["q"].isna().mean() - 0.1) < 0.015
    assert not synthetic["q"].str.contains("skywriting|none;|;none").any()
    assert list(synthetic.attrs["methods"]) in (["sex", "q"], ["q", "sex"])


def test_synthesize_multi_select_keeps_cap_on_selections(rng):
    choices = [f"option {letter}" for letter in "abcdefghijklmn"]
    cells = ["|".join(rng.choice(choices, rng.integers(1, 4), replace=False)) for _ in range(2000)]
    counts = synthesize_frame(build_frame(cells))["q"].str.split("|").map(len)
    assert counts.max() == 3 and abs(counts.mean() - 2) < 0.1


def test_synthesize_households_keep_codes_and_options(rng):
    generators = (generate_multi_select, generate_hierarchical_codes, generate_postcodes)
    (answers, assert_answers), (codes, assert_codes), (postcodes, _) = (
        generate(rng, ROW_COUNT) for generate in generators
    )
    home = np.repeat(postcodes[0][: ROW_COUNT // 3], 3)
    frame = build_frame(answers[0], code=codes[0], home=home, unit=np.arange(ROW_COUNT) // 3)
    synthetic = synthesize_frame(frame, households={"id": "unit"})
    assert_answers([synthetic["q"].fillna("").tolist()])
    assert_codes([synthetic["code"].tolist()])
    assert (synthetic.groupby("unit")["home"].nunique() == 1).all()

"""`sample(given=...)`, on a population whose conditional distributions are known."""

import numpy as np
import pandas as pd
import pytest

import synthwright
from support.datasets import HOUSEHOLDS, generate_households
from synthwright.core.errors import DataError, StudyError
from synthwright.pipeline import conditional_synthesis

ORDER = {"synthesis": {"order": ["x", "group", "y", "note", "band"]}}
WITHHELD_LABEL = "one person"


def generate_table(row_count, seed=0):
    """`x` comes first in `ORDER`, and each later column is evidence about it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    group = np.where(x + rng.normal(size=row_count) > 0, "high", "low").astype(object)
    group[x + rng.normal(0, 0.5, row_count) > 2.5] = "small"
    group[0] = WITHHELD_LABEL
    return pd.DataFrame(
        {
            "x": x.round(3),
            "group": pd.array(group, "str"),
            "y": (x + rng.normal(size=row_count)).round(3),
            "note": pd.array(np.where(x + rng.normal(size=row_count) < -1, None, "ok"), "str"),
            "band": rng.integers(1, 6, row_count),
        }
    )


@pytest.fixture(scope="module")
def table():
    return generate_table(4000)


@pytest.fixture(scope="module")
def synthesizer(table):
    return synthwright.fit(table, ORDER, rules="band >= 1", seed=1)


@pytest.fixture
def without_matching(monkeypatch):
    """Send every row to importance sampling."""
    monkeypatch.setattr(conditional_synthesis, "MIN_MATCHED_FRACTION", 2)


def assert_means_agree(actual, expected):
    standard_error = np.hypot(actual.sem(), expected.sem())
    assert abs(actual.mean() - expected.mean()) < 3.5 * standard_error


@pytest.mark.parametrize("is_matched", [True, False])
@pytest.mark.parametrize(("name", "value"), [("group", "high"), ("group", "small"), ("note", None)])
def test_sample_given_late_category_matches_real_subgroup(
    table, synthesizer, request, is_matched, name, value
):
    if not is_matched:
        request.getfixturevalue("without_matching")
    actual = synthesizer.sample(300, given={name: value}, seed=1)
    expected = table[table[name].isna() if value is None else table[name] == value]
    assert set(actual[name].fillna("")) == {value or ""}
    assert_means_agree(actual["x"], expected["x"])
    assert_means_agree(actual["y"], expected["y"])
    assert not actual.duplicated().any()
    assert actual.attrs["combining_rule"] is None


@pytest.mark.parametrize("method", ["boosted", "cart", "parametric"])
def test_sample_given_late_continuous_value_follows_posterior(table, method):
    synthesizer = synthwright.fit(table[["x", "y"]], method=method, seed=1)
    late, early = reversed(synthesizer.sample(1).attrs["methods"])
    actual = synthesizer.sample(400, given={late: 1.234}, seed=1)
    # Both regressions of the bivariate normal: x on y, and y on x.
    mean, deviation = (0.617, 0.5**0.5) if early == "x" else (1.234, 1)
    assert (actual[late] == 1.234).all()
    assert actual[early].mean() == pytest.approx(mean, abs=0.2)
    assert actual[early].std() == pytest.approx(deviation, rel=0.2)


def test_sample_given_frame_keeps_values_order_and_index(synthesizer):
    rows = generate_table(301, seed=1).iloc[1:]
    given = rows[["note", "y"]].set_axis([f"row {index % 7}" for index in range(300)])
    actual = synthesizer.sample(given=given, seed=4)
    pd.testing.assert_frame_equal(actual[["note", "y"]], given)
    assert list(actual) == list(rows)
    assert actual["x"].corr(actual["y"]) == pytest.approx(0.5**0.5, abs=0.12)
    assert actual.equals(synthesizer.sample(given=given, seed=4))


def test_sample_given_frame_with_gaps_in_complete_column_draws_them(synthesizer):
    given = pd.DataFrame({"band": [2, None, None], "y": [None, 0.5, None]})
    actual = synthesizer.sample(given=given, seed=1)
    assert actual[["band", "y"]].notna().all(axis=None)
    assert (actual.loc[0, "band"], actual.loc[1, "y"]) == (2, 0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grop": "low"}, "Did you mean 'group'"),
        ({"group": ["low", "high"]}, "one value"),
        ({"y": 50}, "outside the range"),
        ({"y": None}, "never blank"),
        ({"y": "tall"}, "not numbers"),
        ({"band": 2.5}, "decimal places"),
        ({"band": 0}, "band >= 1"),
        ("low", "dictionary or a data frame"),
        (pd.DataFrame({"group": ["low", "?"]}), "1 of the rows, first at position 1"),
    ],
)
def test_sample_given_impossible_value_raises_with_cause(synthesizer, given, message):
    with pytest.raises((DataError, StudyError), match=message):
        synthesizer.sample(given=given)


def test_sample_given_withheld_label_raises_like_invented_label(synthesizer):
    messages = set()
    for label in (WITHHELD_LABEL, WITHHELD_LABEL.upper(), "nobody"):
        with pytest.raises(DataError, match="unknown, or too rare") as error:
            synthesizer.sample(1, given={"group": label})
        messages.add(str(error.value))
    assert len(messages) == 1


@pytest.mark.parametrize("method", ["boosted", "cart"])
def test_sample_given_real_rows_does_not_recover_their_secret(method):
    """The secret is independent noise, so any accuracy beyond 1 in 8 is memorization."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 6)).round(3), columns=list("abcdef"))
    data.insert(0, "secret", rng.choice(list("stuvwxyz"), 400))
    synthesizer = synthwright.fit(data, {"synthesis": {"order": "file"}}, method=method, seed=1)
    actual = synthesizer.sample(given=data.drop(columns="secret"), seed=1)
    assert (actual["secret"] == data["secret"]).mean() < 0.2


@pytest.mark.parametrize("rules", [None, "total == wages + rent"])
def test_sample_given_total_keeps_sum_and_shifts_parts(rules):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(5000, 800, (1500, 2)).round(), columns=["wages", "rent"])
    data["total"] = data["wages"] + data["rent"]
    study = {"synthesis": {"order": "file"}}
    actual = synthwright.fit(data, study, rules=rules, seed=1).sample(60, given={"total": 11_501})
    assert (actual["wages"] + actual["rent"] == 11_501).all()
    assert actual["wages"].mean() == pytest.approx(5750, abs=400)


@pytest.mark.parametrize("has_length", [False, True])
def test_sample_given_later_date_keeps_its_short_offset(has_length):
    rng = np.random.default_rng(0)
    entry = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 3000, 1000), "D")
    nights = rng.poisson(3, 1000)
    data = pd.DataFrame({"entry": entry, "nights": nights})
    data["exit"] = entry + pd.to_timedelta(nights, "D")
    data = data if has_length else data.drop(columns="nights")
    synthesizer = synthwright.fit(data, {"synthesis": {"order": "file"}}, seed=1)
    actual = synthesizer.sample(40, given={"exit": "2019-06-12"}, seed=1)
    assert (actual["exit"] - actual["entry"]).dt.days.mean() == pytest.approx(3, abs=1)


def test_sample_given_mapped_pair_raises_only_if_contradictory():
    codes = np.random.default_rng(0).integers(0, 4, 400)
    data = pd.DataFrame({"name": np.array(list("abcd"))[codes], "rank": codes, "x": codes.cumsum()})
    synthesizer = synthwright.fit(data, seed=1)
    assert set(synthesizer.sample(20, given={"rank": 2})["name"]) == {"c"}
    with pytest.raises(DataError, match=r"does not follow from|breaks|draws no row"):
        synthesizer.sample(2, given={"name": "a", "rank": 2})


def test_sample_given_subgroup_keeps_scale_of_weights(table):
    data = table[["group", "y"]].assign(w=np.random.default_rng(0).uniform(50, 150, len(table)))
    synthesizer = synthwright.fit(data.head(600), weight="w", seed=1)
    weights = synthesizer.sample(100, given={"group": "low"}, seed=1)["w"]
    assert weights.mean() == pytest.approx(100, abs=12)
    with pytest.raises(StudyError, match="is the weight"):
        synthesizer.sample(given={"w": 100})


def test_sample_given_household_column_returns_whole_households():
    synthesizer = synthwright.fit(generate_households(250), {"households": HOUSEHOLDS}, seed=1)
    actual = synthesizer.sample(200, given={"area": "town"}, seed=1)
    assert set(actual["area"]) == {"town"}
    assert len(actual) == pytest.approx(200, abs=5)
    heads = actual[actual["relation"] == "head"]
    assert list(heads["household"]) == list(range(1, actual["household"].max() + 1))
    for given, message in (
        ({"age": 30}, "varies within"),
        ({"household": 1}, "draws no column"),
        (heads[["area"]], "whole units"),
    ):
        with pytest.raises((DataError, StudyError), match=message):
            synthesizer.sample(given=given)

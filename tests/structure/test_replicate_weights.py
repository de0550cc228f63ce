import numpy as np
import pandas as pd
import pytest
import yaml

import synthwright
from support.design_columns import REPLICATION_METHODS, compute_standard_errors, generate_factors
from synthwright.core.errors import StudyError
from synthwright.core.gold import GoldStandard
from synthwright.gold.build import build_gold_table
from synthwright.scaffold.study_template import parse_init_settings, render_study_template
from synthwright.schemas.study import Study
from synthwright.workspace.serialization import load_gold, save_gold

PLAN = {"synthesis": {"method": "cart"}}


def generate_survey(method="jackknife", count=40, row_count=2000, seed=0, is_raked=False):
    """A sample whose income is clustered by PSU, and the multiplier of its variance formula."""
    rng = np.random.default_rng(seed)
    factors, psus, scale = generate_factors(method, count, row_count, rng)
    frame = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], row_count),
            "region": rng.choice(list("NESW"), psus.max() + 1)[psus],
            "income": rng.lognormal(rng.normal(10, 0.25, psus.max() + 1)[psus], 0.5).round(),
            "weight": rng.lognormal(5, 0.4, row_count).round(2),
        }
    )
    replicates = pd.DataFrame(frame.weight.to_numpy()[:, None] * factors).add_prefix("repwt")
    if is_raked:
        totals = frame.weight.groupby(frame.sex).transform("sum")
        replicates = replicates.mul(totals, axis=0) / replicates.groupby(frame.sex).transform("sum")
    return frame.join(replicates.round(2)), scale


def measure_errors(frame, values, weight="weight", prefix="repwt"):
    replicates = frame.filter(regex=f"^{prefix}").to_numpy()
    return compute_standard_errors(np.asarray(values, float), frame[weight].to_numpy(), replicates)


def list_sets(frame, **study):
    design = build_gold_table(Study(**study), frame).design
    return [summary.replicate_set for summary in design.replicates]


@pytest.mark.parametrize("method", REPLICATION_METHODS)
@pytest.mark.parametrize("count", [16, 160])
def test_synthesize_undeclared_replicates_keep_standard_errors(method, count):
    real, _ = generate_survey(method, count)
    (synthetic,) = synthwright.synthesize(real, PLAN, seed=1)
    assert list(synthetic) == list(real)
    assert (synthetic.filter(like="repwt") >= 0).all(axis=None)
    assert not [name for name in synthetic.attrs["methods"] if name.startswith("repwt")]
    for select in (
        lambda f: f.income,
        lambda f: f.region == "N",
        lambda f: f.income * (f.sex == "f"),
    ):
        ratios = measure_errors(synthetic, select(synthetic)) / measure_errors(real, select(real))
        np.testing.assert_allclose(ratios, 1, atol=0.15)


@pytest.mark.parametrize("method", REPLICATION_METHODS)
@pytest.mark.parametrize("is_raked", [False, True])
def test_build_gold_table_unnamed_shuffled_replicates_are_found(method, is_raked):
    frame, scale = generate_survey(method, 32, is_raked=is_raked)
    rng = np.random.default_rng(1)
    frame["height"] = rng.normal(165, 10, len(frame)).round(1)  # With the weights' mean.
    for share in (0.1, 0.5, 0.9):  # Zero-inflated, as a replicate is.
        amounts = rng.lognormal(5, 0.3, len(frame)) / share
        frame[f"amount{share}"] = (amounts * (rng.random(len(frame)) < share)).round(2)
    names = {name: "".join(rng.choice(list("acmnqsuxz"), 8)) for name in frame}
    (found,) = list_sets(frame.rename(columns=names).sample(frac=1, axis=1, random_state=0))
    assert found.weight == names["weight"]
    assert set(found.names) == {names[name] for name in frame.filter(like="repwt")}
    assert found.scale == pytest.approx(scale, rel=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda base, rng: base * rng.lognormal(0, 0.3, len(base)),
        lambda base, rng: base * (rng.random(len(base)) > 0.05),
        lambda base, rng: base * rng.exponential(1.5, len(base)) * (rng.random(len(base)) > 0.33),
        lambda base, rng: rng.integers(1, 6, len(base)),
    ],
    ids=["monthly pay", "pay with gaps", "spending", "ratings"],
)
def test_build_gold_table_repeated_measurements_are_not_replicates(draw):
    rng = np.random.default_rng(0)
    base = rng.lognormal(7, 0.4, 600)
    months = pd.DataFrame({f"m{index}": draw(base, rng) for index in range(24)})
    assert not list_sets(months.assign(usual=base, average=months.mean(axis=1)).round(2))


def test_synthesize_replicates_reveal_no_real_psu():
    real, _ = generate_survey()
    (synthetic,) = synthwright.synthesize(real, PLAN, seed=1)
    is_dropped = (synthetic.filter(like="repwt") == 0).to_numpy()
    assert (is_dropped.sum(axis=1) == 1).all()
    # A real PSU lies in one region.
    assert synthetic.region.groupby(is_dropped.argmax(axis=1)).nunique().min() >= 3
    deviations = [
        frame.income @ frame.filter(like="repwt") - frame.income @ frame.weight
        for frame in (real, synthetic)
    ]
    assert abs(np.corrcoef(deviations)[0, 1]) < 0.6


def test_synthesize_control_totals_hold_for_each_replicate():
    totals = {"f": 260_000, "m": 240_000}
    study = PLAN | {"survey": {"population": 500_000, "totals": {"sex": totals}}}
    (synthetic,) = synthwright.synthesize(generate_survey("fay")[0], study, seed=1)
    actual = synthetic.filter(regex="weight|repwt").groupby(synthetic.sex).sum()
    np.testing.assert_allclose(actual.div(pd.Series(totals), axis=0), 1, atol=0.002)


def test_synthesize_more_rows_scale_variance_down():
    real, _ = generate_survey()
    (synthetic,) = synthwright.synthesize(real, PLAN, rows=4 * len(real), seed=1)
    ratios = measure_errors(synthetic, synthetic.income) / measure_errors(real, real.income)
    np.testing.assert_allclose(ratios, 0.5, atol=0.05)


def test_synthesize_households_with_two_sets_share_factors():
    homes, _ = generate_survey("sdr", 32, 900)
    homes = homes.rename(
        columns=lambda name: name.replace("repwt", "wgtp").replace("weight", "wgtp")
    )
    rng = np.random.default_rng(0)
    real = homes.loc[homes.index.repeat(rng.integers(1, 5, len(homes)))].reset_index(names="home")
    persons = real.filter(like="wgtp").mul(rng.lognormal(0, 0.2, len(real)), axis=0).round()
    real = real.join(persons.add_prefix("p"))
    (synthetic,) = synthwright.synthesize(real, PLAN | {"households": {"id": "home"}}, seed=1)
    assert synthetic.groupby("home").wgtp7.nunique().max() == 1
    for weight in ("wgtp", "pwgtp"):
        actual, expected = (
            measure_errors(frame, frame.income, weight, rf"{weight}\d")
            for frame in (synthetic, real)
        )
        np.testing.assert_allclose(actual / expected, 1, atol=0.15)


def test_synthesize_blank_and_zero_weights_have_such_replicates():
    real, _ = generate_survey()
    real.iloc[:100, 3:], real.iloc[100:200, 3:] = np.nan, 0
    (synthetic,) = synthwright.synthesize(real, PLAN, seed=1)
    assert synthetic.weight.isna().any()
    assert synthetic.repwt3.isna().equals(synthetic.weight.isna())
    assert not synthetic[synthetic.weight == 0].filter(like="repwt").any(axis=None)


def test_render_study_template_declares_replicates(tmp_path):
    real, scale = generate_survey("bootstrap", 50)
    real.to_csv(tmp_path / "data.csv", index=False)
    settings = parse_init_settings(tmp_path / "data.csv", [])
    text, _ = render_study_template(settings, tmp_path / "study.yaml")
    (tmp_path / "study.yaml").write_text(text)
    entry = {"weight": "weight", "columns": "repwt[0-9]*", "scale": scale}
    assert yaml.safe_load(text)["survey"]["replicates"] == [entry]
    (synthetic,) = synthwright.synthesize(None, tmp_path / "study.yaml", method="cart", seed=1)
    assert list(synthetic) == list(real)


def test_build_gold_table_few_replicates_need_declaration():
    frame, _ = generate_survey(count=6)
    assert not list_sets(frame)
    entry = {"weight": "weight", "columns": [f"repwt{index}" for index in range(6)]}
    assert list_sets(frame, survey={"replicates": [entry]})[0].scale == pytest.approx(5 / 6, 1e-5)


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"columns": "repwt*"}, "give `weight`"),
        ({"columns": "brr*", "weight": "weight"}, "matches fewer than two"),
        ({"columns": ["repwt1", "repwt99"], "weight": "weight"}, "no column 'repwt99'"),
        ({"columns": ["repwt1", "income"], "weight": "weight"}, "total of income is far"),
    ],
)
def test_build_gold_table_bad_declaration_raises(entry, expected_message):
    with pytest.raises(StudyError, match=expected_message):
        list_sets(generate_survey(row_count=300)[0], survey={"replicates": [entry]})


def test_build_gold_table_replicates_stay_out_of_stored_rows(tmp_path):
    gold = build_gold_table(Study(), generate_survey()[0])
    assert gold.table.names == ("sex", "region", "income", "weight")
    save_gold(GoldStandard(*[gold.table] * 3, design=gold.design), tmp_path / "gold", {})
    assert load_gold(tmp_path / "gold").design == gold.design

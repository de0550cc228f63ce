"""A column that would lose much of its content stops the command, until the study settles it."""

import string

import numpy as np
import pandas as pd
import pytest

import synthwright
from synthwright.core.errors import DataError
from synthwright.scaffold.study_template import parse_init_settings, render_study_template

ROW_COUNT = 1200


def build_frame(cells):
    rng = np.random.default_rng(1)
    return pd.DataFrame({"group": rng.choice(list("abc"), ROW_COUNT), "answer": cells})


def generate_words(rng, level_count):
    words = ["".join(rng.choice(list(string.ascii_lowercase), 9)) for _ in range(level_count)]
    return rng.choice(words, ROW_COUNT)


RUINED_COLUMNS = {
    "labels": (lambda rng: generate_words(rng, 600), "recode"),
    "units": (lambda rng: [f"{x:.1f} kg" for x in rng.normal(75, 15, ROW_COUNT)], "type: number"),
    "unique_units": (
        lambda rng: [f"{x:.3f} mg/dL" for x in rng.normal(90, 20, ROW_COUNT)],
        "type: number",
    ),
    "notes": (
        lambda rng: [
            f"{rng.choice(['', '', 'about '])}{x:.0f}" for x in rng.lognormal(8, 1, ROW_COUNT)
        ],
        "type: number",
    ),
    "foreign_dates": (
        lambda rng: [
            f"{rng.integers(1, 29)} {rng.choice(['Ionawr', 'Mawrth', 'Ebrill'])} {year}"
            for year in rng.integers(1990, 2010, ROW_COUNT)
        ],
        "type: date",
    ),
}


@pytest.mark.parametrize("kind", RUINED_COLUMNS)
def test_synthesize_ruined_column_stops_with_column_and_key(kind, tmp_path):
    generate, key = RUINED_COLUMNS[kind]
    frame = build_frame(generate(np.random.default_rng(2)))
    frame.to_csv(tmp_path / "data.csv", index=False)
    settings = parse_init_settings(tmp_path / "data.csv", ())
    text, warnings = render_study_template(settings, tmp_path / "study.yaml")
    (tmp_path / "study.yaml").write_text(text)

    assert any("columns.answer" in warning for warning in warnings)
    for data, study in ((tmp_path / "data.csv", None), (None, tmp_path / "study.yaml")):
        with pytest.raises(DataError, match=rf"columns\.answer: .*{key}") as raised:
            synthwright.synthesize(data, study)
        assert not any(cell in str(raised.value) for cell in frame["answer"] if len(cell) > 3)


@pytest.mark.parametrize("setting", [{"pool_rare_as": "Other"}, {"role": "text"}])
def test_synthesize_declared_loss_proceeds(setting):
    frame = build_frame(generate_words(np.random.default_rng(2), 600))
    (synthetic,) = synthwright.synthesize(frame, {"columns": {"answer": setting}}, seed=1)
    assert ("answer" in synthetic) == ("pool_rare_as" in setting)


@pytest.mark.parametrize(
    "template", ["{:08d}", "A{:d}", "{:d}-B", "REF {:06d}", "2021/{:d}", "{:x}z"]
)
def test_synthesize_issued_codes_are_left_out_without_error(template):
    numbers = np.random.default_rng(3).choice(np.arange(10**5, 10**6), ROW_COUNT, replace=False)
    (synthetic,) = synthwright.synthesize(build_frame(list(map(template.format, numbers))), seed=1)
    assert list(synthetic) == ["group"]


def test_synthesize_moderate_pooling_proceeds_with_notice():
    rng = np.random.default_rng(4)
    cells = np.where(rng.random(ROW_COUNT) < 0.7, "clerk", generate_words(rng, 600))
    (synthetic,) = synthwright.synthesize(build_frame(cells), seed=1)
    assert any("answer" in notice for notice in synthetic.attrs["notices"])

import gzip

import pytest
from pydantic import ValidationError

from support.tables import format_table, read_file
from synthwright.core.errors import DataError, StudyError
from synthwright.gold.build import build_table_and_report
from synthwright.io.reading import read_raw_table
from synthwright.scaffold.study_template import parse_init_settings, render_study_template
from synthwright.schemas.input import Input
from synthwright.schemas.loading import load_study

LAYOUT = [
    {"name": "area", "width": 3},
    {"name": "pay", "start": 5, "end": 10, "decimals": 2},
    {"name": "town", "width": 6},
]
LINES = ["007x012345Zürich", "120x  -150Bern  ", "007x999999      ", "031x  12.5Chur  "]
EXPECTED = {
    "area": ["007", "120", "007", "031"],
    "pay": ["123.45", "-1.5", "999999", "12.5"],
    "town": ["Zürich", "Bern", None, "Chur"],
}


def write_lines(tmp_path, lines):
    path = tmp_path / "data.txt"
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("data.dat", "\n".join(LINES).encode(), {}),
        ("data", "\r\n".join([*LINES, "\x1a"]).encode("cp1252"), {"encoding": "cp1252"}),
        ("data.txt", "\n".join(map(str.rstrip, LINES)).encode("utf-16"), {}),
        ("data.dat.gz", gzip.compress("\n".join(["Pay", *LINES, ""]).encode()), {"header_row": 1}),
    ],
    ids=["padded", "DOS", "trimmed", "heading"],
)
def test_read_fixed_width_with_layout_returns_fields(tmp_path, name, content, settings):
    (tmp_path / name).write_bytes(content)
    declared = {"pay": {"missing_codes": ["999999"]}}
    table = read_file(tmp_path / name, declared, layout=LAYOUT, **settings)
    assert format_table(table) == EXPECTED
    assert table.frame["pay"].max() == 123.45


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*LINES, "007xSECRET", *LINES], "Line 5 has 10 characters, and most have 16"),
        ([LINES[0]] * 5 + ["007x01"], "Line 6 has 6 characters"),
        ([*LINES, "007\tSECRET"], "Line 5 has a tab"),
        (["007xSECRET"], "town starts at position 11, and the longest line has 10"),
    ],
)
def test_read_fixed_width_with_misfit_lines_raises_and_shows_no_cell(tmp_path, lines, message):
    with pytest.raises(DataError, match=message) as error:
        read_file(write_lines(tmp_path, lines), layout=LAYOUT)
    assert "SECRET" not in str(error.value)


def test_read_fixed_width_with_text_after_layout_returns_notice(tmp_path):
    table = read_raw_table(Input(path=write_lines(tmp_path, LINES), layout=LAYOUT[:2]), {})
    assert "ends at position 10" in table.warnings[0]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"name": "b"}, "give b a `width` or an `end`"),
        ({"name": "b", "end": 2}, "b starts at 4 and ends at 2"),
        ({"name": "b", "end": 6, "width": 2}, "agree with `width`"),
        ({"name": "b", "start": 3, "width": 2}, "must not overlap"),
        ({"name": "area", "width": 2}, "area is listed 2 times"),
    ],
)
def test_input_with_invalid_layout_names_field(field, message):
    with pytest.raises(ValidationError, match=message):
        Input(path="data.txt", layout=[LAYOUT[0], field])


def test_read_table_with_layout_for_binary_format_raises(tmp_path):
    (tmp_path / "data.sav").write_bytes(b"x")
    with pytest.raises(StudyError, match=r"input\.layout does not apply"):
        read_file(tmp_path / "data.sav", layout=LAYOUT)


@pytest.mark.parametrize("heading", [[], ["id      sex  pay"]])
@pytest.mark.parametrize("template", ["{0:06}  m  {0:5}", "{0:06}m{0:05}"])
def test_read_table_with_fixed_width_file_and_no_layout_names_key(tmp_path, heading, template):
    lines = [*heading, *(template.format(number) for number in range(770, 800))]
    with pytest.raises(DataError, match=r"input\.layout") as error:
        read_file(write_lines(tmp_path, lines))
    assert "770" not in str(error.value)


def test_render_study_template_with_layout_drafts_runnable_study(tmp_path):
    path = write_lines(tmp_path, [f"{'fm'[n % 2]}{n * 37 % 900:04}" for n in range(60)])
    layout = "input.layout=[{name: sex, width: 1}, {name: pay, width: 4, decimals: 1}]"
    study_path = tmp_path / "study.yaml"
    text, _ = render_study_template(parse_init_settings(path, [layout]), study_path)
    study_path.write_text(text)
    table, _ = build_table_and_report(load_study(study_path))
    assert format_table(table)["pay"][:3] == ["0", "3.7", "7.4"]

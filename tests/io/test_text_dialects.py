import csv
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import synthwright
from support.tables import format_table, from_frame, read_file
from synthwright.core.errors import DataError
from synthwright.core.formula_escaping import escape_formula, unescape_formula
from synthwright.io.reading import read_raw_table
from synthwright.io.writing import write_table
from synthwright.scaffold.study_template import parse_init_settings, render_study_template
from synthwright.schemas.input import Input

TOWNS = {
    "cp1250": ["Łódź", "Gdańsk", "Świętochłowice", "Częstochowa"],
    "cp1251": ["Новосибирск", "Екатеринбург", "Челябинск", "Пермь"],
    "cp1252": ["Besançon", "Orléans", "Nîmes", "Saint-Étienne"],
    "cp1254": ["Eskişehir", "Diyarbakır", "Muğla", "Çanakkale"],  # noqa: RUF001
    "gb18030": ["北京市", "上海市", "广东省", "黑龙江省"],
}
FORMULAS = ["=1+1", "'=1+1", "+A1", "-2+3", "@SUM(A1)", '=HYPERLINK("a,b")']
INERT_CELLS = ["-8", "+1.5", "-", "++", "'tis", "a=b", "150000+"]


def write_text(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "data.csv"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
@pytest.mark.parametrize(
    ("names", "cells", "expected"),
    [
        (["Tea, coffee, or juice?", "Cups, daily"], ["tea", "3"], ["tea", "3"]),
        (["Length, m", "Mass, kg"], ["1,5", "70,25"], ["1.5", "70.25"]),
        (["Surname, name", "Rooms"], ["Roe, Ann", "3"], ["Roe, Ann", "3"]),
    ],
)
def test_read_csv_with_commas_in_names_splits_on_other_delimiter(
    tmp_path, delimiter, names, cells, expected
):
    text = "".join(delimiter.join(row) + "\n" for row in [names, *[cells] * 30])
    table = format_table(read_file(write_text(tmp_path, text)))
    assert table == {name: [cell] * 30 for name, cell in zip(names, expected, strict=True)}


@pytest.mark.parametrize("header", ['"Said, aloud",count', "said, count"])
def test_read_csv_with_comma_and_space_in_header_keeps_quoted_cells(tmp_path, header):
    cells = ['yes, "maybe"', "ends in, ", 'a\n "b"']
    buffer = io.StringIO()
    csv.writer(buffer).writerows([cell, 1] for cell in cells)
    table = read_file(write_text(tmp_path, f"{header}\n{buffer.getvalue()}"))
    assert format_table(table)[table.names[0]] == [cell.strip() for cell in cells]


@pytest.mark.parametrize("encoding", TOWNS)
def test_render_study_template_with_legacy_encoding_drafts_and_names_it(tmp_path, encoding):
    towns = TOWNS[encoding] * 10
    rows = "".join(f"{town},{age}\n" for age, town in enumerate(towns))
    path = write_text(tmp_path, f"town,age\n{rows}", encoding)
    text, notices = render_study_template(parse_init_settings(path, ()), tmp_path / "study.yaml")
    assert format_table(read_file(path))["town"] == towns
    assert f"  encoding: {encoding}\n" in text
    assert f"read as {encoding}" in notices[0]


def test_read_csv_with_unicode_has_no_encoding_notice(tmp_path):
    table = read_raw_table(Input(path=write_text(tmp_path, "town,age\nŁódź,3\n", "utf-8-sig")), {})
    assert (table.encoding, table.warnings) == ("utf-8", ())


@pytest.mark.parametrize("suffix", [".xpt", ".dta"])
@pytest.mark.parametrize("encoding", ["cp1251", "cp1252", "utf-8"])
def test_read_table_with_unrecorded_encoding_detects_it(tmp_path, suffix, encoding):
    towns = TOWNS.get(encoding, ["Città", "Århus"])
    placeholders = [chr(65 + index) * len(t.encode(encoding)) for index, t in enumerate(towns)]
    path, frame = tmp_path / f"data{suffix}", pd.DataFrame({"town": placeholders})
    if suffix == ".xpt":
        pyreadstat.write_xport(frame, str(path), column_labels=placeholders[:1])
    else:
        frame.to_stata(path, write_index=False, variable_labels={"town": placeholders[0]})
    content = path.read_bytes()
    for placeholder, town in zip(placeholders, towns, strict=True):
        content = content.replace(placeholder.encode(), town.encode(encoding))
    path.write_bytes(content)
    table = read_file(path)
    assert format_table(table)["town"] == towns
    assert table.get_column("town").label == towns[0]
    assert read_raw_table(Input(path=path), {}).encoding == encoding
    with pytest.raises(DataError, match=r"input\.encoding"):
        read_file(path, encoding="ascii")


def test_read_spss_with_wrong_recorded_encoding_names_key(tmp_path):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(pd.DataFrame({"town": ["Orl?ans"]}), str(path))
    path.write_bytes(path.read_bytes().replace(b"Orl?", b"Orl\xe9"))
    with pytest.raises(DataError, match=r"input\.encoding"):
        read_file(path)
    assert format_table(read_file(path, encoding="cp1252"))["town"] == ["Orléans"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_write_csv_with_formula_labels_escapes_them_reversibly(tmp_path, suffix):
    labels = FORMULAS + INERT_CELLS
    table = from_frame(pd.DataFrame({"=name": labels, "change": -1.5}), {})
    write_table(table, path := tmp_path / f"out{suffix}")
    with path.open(newline="") as file:
        cells, changes = zip(
            *csv.reader(file, delimiter="," if suffix == ".csv" else "\t"), strict=True
        )
    assert list(cells) == ["'=name", *(f"'{label}" for label in FORMULAS), *INERT_CELLS]
    assert set(changes[1:]) == {"-1.5"}
    assert list(cells[1:]) == [escape_formula(label) for label in labels]
    assert [unescape_formula(cell) for cell in cells[1:]] == labels
    assert format_table(read_file(path)) == format_table(table)


def test_read_csv_with_unescaped_formula_keeps_apostrophes(tmp_path):
    path = write_text(tmp_path, "label,count\n=1+1,1\n'=1+1,2\n")
    assert format_table(read_file(path))["label"] == ["=1+1", "'=1+1"]


def test_evaluate_with_escaped_csv_reads_original_labels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"=name": rng.choice(FORMULAS, 120), "age": rng.integers(0, 9, 120)})
    write_table(from_frame(frame, {}), path := tmp_path / "synthetic.csv")
    (implicate,) = synthwright.evaluate(frame, path, everything=False).candidate.implicates
    assert format_table(implicate)["=name"] == frame["=name"].tolist()

import numpy as np
import pandas as pd
import pytest

from support.tables import assert_tables_equal, format_table, read_file
from synthwright.core.errors import DataError, StudyError

ROW_COUNT = 200
SUFFIXES = ["csv", "tsv", "xlsx"]


def generate_patients():
    rng = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdgklmrstvz" for vowel in "aeiou"]
    words = ["".join(parts) for parts in rng.choice(syllables, (2 * ROW_COUNT, 4))]
    pairs = list(zip(words[:ROW_COUNT], words[ROW_COUNT:], strict=True))
    return pd.DataFrame(
        {
            "name": [f"{first} {last}".title() for first, last in pairs],
            "surname": [last.title() for _, last in pairs],
            "email": [f"{first}.{last}@example.org" for first, last in pairs],
            "region": rng.choice(list("NESW"), ROW_COUNT),
            "sex": rng.choice(["female", "male"], ROW_COUNT),
            "job": rng.choice(["nurse", "clerk", "cook"], ROW_COUNT),
            "icd": [f"V{code}" for code in rng.integers(10, 99, ROW_COUNT)],
            "age": rng.integers(18, 90, ROW_COUNT),
            "year": rng.integers(1950, 2020, ROW_COUNT),
            "pay": rng.uniform(100, 900, ROW_COUNT).round(2),
            "born": pd.date_range("1990-01-01", periods=ROW_COUNT).date,
        }
    )


PATIENTS = generate_patients()


def write_frame(frame, directory, suffix, header):
    path = directory / f"data.{suffix}"
    if suffix == "xlsx":
        frame.to_excel(path, index=False, header=header)
    else:
        frame.to_csv(path, index=False, header=header, sep="\t" if suffix == "tsv" else ",")
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("names", "first_record"),
    [
        *((name, {}) for name in PATIENTS),
        ("name email region job", {}),
        ("sex region job", {}),
        ("name age pay born", {}),
        ("name sex job", {"sex": "intersex", "job": "astronaut"}),
        ("name region age", {"age": "unknown"}),
        ("email age", {"age": "withheld"}),
        ("name", {"name": "mary-jane o'neil"}),
        ("surname job", {"job": "astronaut"}),
        ("year age", {"year": 1985, "age": 1986}),
        ("name region job", {"name": None}),
    ],
    ids=str,
)
def test_read_table_without_header_raises_and_shows_no_cell(tmp_path, suffix, names, first_record):
    frame = PATIENTS[names.split()].astype(object)
    for name, value in first_record.items():
        frame.loc[0, name] = value
    with pytest.raises(DataError, match=r"input\.header_row.*input\.column_names") as error:
        read_file(write_frame(frame, tmp_path, suffix, header=False))
    first_cells = [str(cell) for cell in frame.iloc[0] if len(str(cell)) > 2]
    assert not any(cell in str(error.value) for cell in first_cells)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("names", "header"),
    [
        *((name, [name]) for name in PATIENTS),
        ("sex region job", ["sex", "region", "job"]),
        ("name email region job", ["name", "email", "region", "diagnosis"]),
        ("sex region job", ["v1", "v2", "v3"]),
        ("surname sex job", ["Apellido", "Sexo", "Oficio"]),
        ("name surname", ["Full Name", "Surname"]),
        ("sex age", ["male", "bmi"]),
        ("pay sex job", ["0", "1", "2"]),
        ("surname pay age", ["Gemeinde", "2019", "2020"]),
    ],
    ids=str,
)
def test_read_table_with_header_returns_its_names(tmp_path, suffix, names, header):
    table = read_file(write_frame(PATIENTS[names.split()], tmp_path, suffix, header))
    assert (list(table.names), len(table)) == (header, ROW_COUNT)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("settings", [{"header_row": 1}, {"declared": {"apellido": {}}}])
def test_read_table_with_stated_header_accepts_ambiguous_row(tmp_path, suffix, settings):
    path = write_frame(PATIENTS[["surname"]], tmp_path, suffix, ["Apellido"])
    with pytest.raises(DataError, match="looks like a record"):
        read_file(path)
    assert len(read_file(path, **settings)) == ROW_COUNT


def test_read_table_with_declared_name_equal_to_a_cell_raises(tmp_path):
    path = write_frame(PATIENTS[["name", "job"]], tmp_path, "csv", header=False)
    with pytest.raises(DataError, match="looks like a record"):
        read_file(path, {PATIENTS["job"][0]: {}})


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_read_table_with_column_names_keeps_sparse_first_record(tmp_path, suffix):
    frame = PATIENTS.astype(object)
    frame.iloc[0, 1:] = None
    expected = read_file(write_frame(frame, tmp_path, suffix, header=True))
    path = write_frame(frame, tmp_path, suffix, header=False)
    assert_tables_equal(read_file(path, column_names=frame.columns), expected)


def test_read_table_with_column_names_and_header_row_replaces_header(tmp_path):
    (path := tmp_path / "data.csv").write_text("x,y,\n1,2,\n")
    assert format_table(read_file(path, column_names=["a", "b"], header_row=1)) == {
        "a": ["1"],
        "b": ["2"],
    }


def test_read_table_with_wrong_column_name_count_raises(tmp_path):
    with pytest.raises(DataError, match=r"has 2 name.*has 11 column"):
        read_file(write_frame(PATIENTS, tmp_path, "csv", header=False), column_names=["a", "b"])


def test_read_table_with_column_names_for_parquet_raises(tmp_path):
    PATIENTS[["age"]].to_parquet(tmp_path / "data.parquet")
    with pytest.raises(StudyError, match="does not apply"):
        read_file(tmp_path / "data.parquet", column_names=["a"])


@pytest.mark.parametrize("template", ["{0}Q{1}", "{0}-W{1:02}", "Mar {0}", "E{0}.{1}", "{0}h {1}m"])
@pytest.mark.parametrize("name", ["K.12", "Var_7", "列12", "col 3", "#4", "(b)2"])
def test_read_table_with_numbered_name_above_periods_or_codes_detects_header(
    tmp_path, template, name
):
    cells = [template.format(1900 + index % 100, 1 + index % 4) for index in range(ROW_COUNT)]
    frame = pd.DataFrame({name: cells})
    assert read_file(write_frame(frame, tmp_path, "csv", header=True)).names == (name,)
    with pytest.raises(DataError, match="looks like a record"):
        read_file(write_frame(frame, tmp_path, "csv", header=False))

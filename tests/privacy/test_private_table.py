"""Step 1 under differential privacy: a unit changes only its own rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synthwright.core.errors import DataError, StudyError
from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.io.formatting import format_column
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study

COLUMNS = {
    "region": {"levels": ["01", "02", "north"], "missing_codes": ["N"]},
    "job": {"type": "category"},
    "age": {"minimum": 0, "maximum": 90, "decimals": 0, "required": True},
    "pay": {"type": "number", "missing_codes": ["-8"]},
    "seen": {"type": "date", "format": "%d/%m/%Y"},
}
ROWS = [
    ["01", "cook", "34", "1.234", "03/04/2020"],
    ["2", "'=clerk", "51", "-8", "2020-05-06"],
    ["N", "bus\N{NO-BREAK SPACE}driver", "95", "$1,500", ""],
    ["north", "7.0", "17", "19701103", "05/06/2020"],
] * 6
STEPS = [
    {"derive": {"share": "pay / 3", "adult": "age >= 18"}},
    {"top_code": {"pay": 2000.5}},
    {"band": {"column": "age", "edges": [18, 65], "into": "age_band"}},
    {"recode": {"column": "region", "to": {"south": ["01", "02"]}, "into": "zone"}},
    {"coarsen": {"seen": "month"}},
    {"filter": "age != 1"},
]
EARLIER_DRAFT_KEYS = {
    "description": "",
    "gold": {"undeclared": "drop", "on_violation": "stop"},
    "synthesis": {"implicates": 1, "protection": "standard"},
    "thresholds": {"preset": "public-release"},
}
UNUSUAL_CELLS = [
    "", "NA", "1,5", "0.123456789", "1e300", "inf", "=x", "bus driver", "12/31/2020", "007", "<5",
    "2020-01-01T10:00:00+05:00", "-8.0", "é", "true", "1:30:00", "40", "north",
]  # fmt: skip


def resolve_study(**keys):
    privacy = {"epsilon": 1} | keys.pop("differential_privacy", {})
    content = {"columns": COLUMNS, "differential_privacy": privacy} | keys
    return resolve_private_study(parse_mapping(content, Study))


def list_rows(table):
    return list(zip(*(format_column(table, name).to_pylist() for name in table.names), strict=True))


def build_frame(rows=ROWS):
    return pd.DataFrame(rows, columns=list(COLUMNS))


def test_build_private_table_parses_cells_as_declared():
    table, report = build_private_table(resolve_study(), build_frame().assign(extra=1))
    assert list_rows(table)[:4] == [
        ("01", "cook", "34", "1.234", "03/04/2020"),
        ("02", "=clerk", "51", "-8", "06/05/2020"),
        ("N", "bus driver", "90", "1500", None),
        ("north", "7", "17", "19701103", "05/06/2020"),
    ]
    assert "Not released, since undeclared: extra." in report.notices


@settings(max_examples=12, deadline=None)
@given(st.lists(st.sampled_from(UNUSUAL_CELLS), min_size=5, max_size=5), st.booleans())
def test_build_private_table_with_added_row_keeps_other_rows(tmp_path_factory, row, has_steps):
    study = resolve_study(gold={"steps": STEPS if has_steps else []}, rules=["pay >= 0"])
    path, tables = tmp_path_factory.mktemp("input") / "people.csv", []
    for rows in (ROWS, [*ROWS[:9], row, *ROWS[9:]]):
        build_frame(rows).to_csv(path, index=False)
        tables.append(build_private_table(study, path)[0])
    expected_rows, actual_rows = map(list_rows, tables)
    assert tables[0].columns == tables[1].columns == study.domain.columns
    assert expected_rows in (actual_rows, actual_rows[:9] + actual_rows[10:])


def test_build_private_table_with_other_dtypes_gives_same_rows():
    study = resolve_study(columns={"region": COLUMNS["region"], "pay": COLUMNS["pay"]})
    numbers = pd.DataFrame({"pay": [1.5, -8, np.nan], "region": [1, 2, 2]})
    text = pd.DataFrame({"region": ["1.0", "02", "2"], "pay": ["1.50", "-8", None]})
    expected_rows = [("01", "1.5"), ("02", "-8"), ("02", None)]
    for frame in (numbers, text, text.astype("category")):
        assert list_rows(build_private_table(study, frame)[0]) == expected_rows


def test_build_private_table_with_typed_dates_clamps_them_and_keeps_codes():
    columns = {
        "seen": {"minimum": "2020-01-01", "maximum": "2020-12-31", "missing_codes": ["1900-01-01"]},
        "day": {"type": "category"},
    }
    dates = pd.to_datetime(["2020-03-04", "2031-01-01", "1900-01-01", None])
    frame = pd.DataFrame({"seen": dates, "day": dates})
    assert list_rows(build_private_table(resolve_study(columns=columns), frame)[0]) == [
        ("2020-03-04", "2020-03-04"),
        ("2020-12-31", "2031-01-01"),
        ("1900-01-01", "1900-01-01"),
        (None, None),
    ]


def test_resolve_private_study_takes_domain_and_formulas_from_steps():
    study = resolve_study(gold={"steps": STEPS})
    get_column = study.domain.get_column
    assert get_column("age_band").levels == ("under 18", "18 to under 65", "65 and over")
    assert get_column("zone").levels == ("south", "north")
    assert (get_column("pay").maximum, get_column("seen").resolution) == (2000.5, "month")
    assert set(study.resolved.synthesis.columns) == {"adult", "age_band", "zone"}


def test_build_private_table_caps_each_unit_independently_of_others():
    study = resolve_study(households={"id": "home"}, differential_privacy={"rows_per_unit": 2})
    frame = build_frame().assign(home=np.repeat([1, 2, 3, 4], [1, 2, 9, 12]), pay=np.arange(24))
    table = build_private_table(study, frame)[0]
    assert "home" not in table.names
    assert sorted(np.unique(table.units, return_counts=True)[1]) == [1, 2, 2, 2]
    neighbor = build_private_table(study, frame[frame["home"] != 3])[0]
    assert list_rows(neighbor) == list_rows(table)[:3] + list_rows(table)[5:]


def test_build_private_table_with_repeated_id_and_no_unit_raises():
    frame = build_frame().assign(person_id=np.arange(24) // 2)
    with pytest.raises(DataError, match="person_id repeats"):
        build_private_table(resolve_study(), frame)
    study = resolve_study(differential_privacy={"rows_per_unit": 1})
    assert len(build_private_table(study, frame)[0]) == 24


def test_build_private_table_with_wrong_levels_raises_without_quoting_cells():
    with pytest.raises(DataError, match="24 cells of region") as error:
        build_private_table(resolve_study(), build_frame().assign(region="Atlantis"))
    assert "Atlantis" not in str(error.value)


def test_build_private_table_with_undeclared_encoding_raises(tmp_path):
    path, frame = tmp_path / "people.csv", build_frame().assign(job="pâtissière à Nîmes")
    frame.to_csv(path, index=False, encoding="cp1252")
    with pytest.raises(DataError, match=r"input\.encoding"):
        build_private_table(resolve_study(), path)


def test_build_private_table_with_bound_of_one_row_warns():
    study = resolve_study(columns={"pay": {"minimum": 0, "maximum": 98_713}})
    report = build_private_table(study, pd.DataFrame({"pay": [0, 5, 98_713]}))[1]
    assert [notice.split()[0] for notice in report.notices] == ["columns.pay.maximum"]


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"columns": {}}, "declares none"),
        ({"columns": {"pay": {"role": "sensitive"}}}, "type of pay is not declared"),
        ({"drafted_from_data": True}, "confirm_public"),
        (EARLIER_DRAFT_KEYS, "confirm_public"),
        ({"synthesis": {"keep": ["age"]}}, "synthesis.keep .* real values"),
        ({"synthesis": {"method": "cart"}}, "synthesis.method"),
        ({"synthesis": {"columns": {"age": {"method": "cart"}}}}, "columns.age.method"),
        ({"loop": {"plans": [{"rows": 5}]}}, "loop.plans"),
        ({"gold": {"holdout": 0.2}}, "gold.holdout"),
        ({"gold": {"unit": "home"}}, "Set differential_privacy.rows_per_unit"),
        ({"differential_privacy": {"rows_per_unit": 3}}, "gold.unit"),
        ({"households": {"id": "home", "constant": ["region"]}}, "households.constant"),
        ({"survey": {"strata": "region"}}, "survey.strata"),
        ({"thresholds": {"checks": {"copied_rows": 0.1}}}, "checks.copied_rows"),
        ({"gold": {"steps": [{"drop_duplicates": "all"}]}}, "other units' rows"),
        ({"gold": {"steps": [{"aggregate": {"by": ["job"], "columns": {}}}]}}, "other rows"),
        ({"rules": ["seen + pay > seen"]}, "days added to a date"),
        ({"rules": ["agee > 0"]}, "Did you mean 'age'"),
    ],
)
def test_resolve_private_study_with_unsafe_setting_raises(keys, expected_message):
    with pytest.raises(StudyError, match=expected_message):
        resolve_study(**keys)

import numpy as np
import pandas as pd

from synthwright.gold.private.build import build_private_table
from synthwright.gold.private.resolution import resolve_private_study
from synthwright.schemas.study import Study


def test_build_private_table_with_declared_part_of_unit_id_names_it_and_releases_a_copy():
    frame = pd.DataFrame({"year": np.repeat([2020, 2021], 50), "case": np.arange(100) % 50})
    study = Study.model_validate(
        {
            "differential_privacy": {"epsilon": 1, "rows_per_unit": 1},
            "columns": {"year": {"type": "number"}, "case": {"role": "identifier"}},
            "gold": {"unit": ["year", "case"], "steps": [{"derive": {"wave": "year"}}]},
        }
    )
    table, report = build_private_table(resolve_private_study(study), frame)
    assert list(table.names) == ["wave"]
    assert table.frame["wave"].nunique() == 2
    assert any("part of the unit's id: year." in notice for notice in report.notices)

import numpy as np
import pandas as pd
import pytest

from synthwright.core.unit_counts import count_table_units
from synthwright.gold.build import build_table_and_report
from synthwright.schemas.study import Study

PERSON_COUNT = 600
INVENTED_NAMES = [f"{a}{b}{c}" for a in ("Zy", "Qo", "Xu", "Vr") for b in "aeiou" for c in "klmnrx"]


def generate_tests(id_name):
    """Two rows for each person, whose first name fixes their sex."""
    rng = np.random.default_rng(0)
    name_codes = rng.integers(0, len(INVENTED_NAMES), PERSON_COUNT).repeat(2)
    ids = np.arange(2 * PERSON_COUNT)
    return pd.DataFrame(
        {
            id_name: ids if id_name == "id" else ids // 2,
            "first_name": np.array(INVENTED_NAMES)[name_codes],
            "sex": np.where(name_codes % 2, "female", "male"),
            "value": rng.normal(size=len(ids)),
        }
    )


def count_units(frame, columns):
    study = Study.model_validate({"columns": columns})
    return count_table_units(build_table_and_report(study, frame)[0])


@pytest.mark.parametrize("columns", [{}, {"first_name": {"role": "identifier"}}])
def test_detect_units_with_person_id_ignores_shared_first_names(columns):
    assert count_units(generate_tests("patient_id"), columns) == PERSON_COUNT


def test_detect_units_with_record_id_links_declared_first_names():
    columns = {"first_name": {"role": "identifier"}}
    assert count_units(generate_tests("id"), columns) <= len(INVENTED_NAMES)


def test_build_table_with_licence_numbers_of_mixed_forms_leaves_them_out():
    numbers = [f"S{n}" if n % 9 == 0 else str(n * 7) for n in range(140_000, 146_000, 13)]
    frame = pd.DataFrame({"licence_number": numbers, "fee": np.arange(len(numbers)) % 7})
    assert list(build_table_and_report(Study(), frame)[0].names) == ["fee"]

"""The public statement excludes earlier editions whose guarantee is for another unit."""

import json


def test_write_private_release_after_change_of_unit_excludes_earlier_editions(
    people, write_study, execute_run
):
    settings = {"epsilon": 2, "total_epsilon": 4, "rows_per_unit": 1}
    people = people.assign(household=people.index // 2)
    runs = [
        execute_run(write_study(people, differential_privacy=settings, gold={"unit": unit}))
        for unit in ("name", "household")
    ]
    exclusions = [
        json.loads((run.release / "privacy.json").read_text())["not_covered"] for run in runs
    ]
    assert ["another unit" in " ".join(each) for each in exclusions] == [False, True]

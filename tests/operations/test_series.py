"""A series plans its risk at the first edition, keeps its method, and says what changed."""

from support.datasets import generate_people
from support.service import write_study

NO_PREDICTORS = {"method": "cart", "columns": {"height": {"predictors": []}}, "order": "file"}


def test_run_series_inherits_plan_and_reports_changes(service, cli):
    people = generate_people(3400, seed=21).assign(person_id=range(3400))
    settings = {"synthesis": NO_PREDICTORS, "release": {"editions": 3}, "gold": {"holdout": 0.3}}
    changes = ({}, {}, {"synthesis": {"method": "cart", "min_leaf": 20}})
    for index, change in enumerate(changes):
        rows = people[200 * index :].head(3000)
        study = write_study(
            service.directory, "series", rows, {"two_way": 0.1}, **settings | change
        )
        assert cli("run", study).status == 0

    runs = service.list_runs("series")
    first, second, _ = (run.read_record().attempts for run in runs)
    assert len(first) > 1 and any("2 planned editions" in n for n in first[-1].verdict.notices)
    assert [attempt.revision.plan for attempt in second] == [first[-1].revision.plan]
    assert not any("planned" in notice for notice in second[0].verdict.notices)
    guides = [(run.release / "guide.md").read_text() for run in runs]
    assert "last edition" not in guides[0]
    assert "the last edition: **Supported**" in guides[1]
    assert "method changed" in guides[2] and "the last edition: **Not supported**" in guides[2]

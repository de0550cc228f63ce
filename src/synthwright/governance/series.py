"""A series of editions: the plan that an edition inherits, and the editions still to come."""

from synthwright.schemas.plan import Plan
from synthwright.schemas.record import FORMAT_VERSION, Attempt
from synthwright.schemas.study import Study
from synthwright.workspace.formats import STUDY_FILE, read_study_version
from synthwright.workspace.run import Run
from synthwright.workspace.study_directory import StudyDirectory

_DEFAULT_AUTOMATED_EDITIONS = 8


def list_earlier_releases(run: Run) -> list[Run]:
    """The releases that the record of `run` lists as earlier, oldest first."""
    return list(map(StudyDirectory.from_run(run).get_run, run.read_record().earlier_releases))


def get_released_attempt(release: Run) -> Attempt:
    """The attempt that the run `release` released."""
    record = release.read_record()
    assert record.chosen is not None
    return record.get_attempt(record.chosen)


def has_current_format(release: Run) -> bool:
    """Whether `release` was made in today's format, whose plans still draw files like its own."""
    return read_study_version(release.directory / STUDY_FILE) == FORMAT_VERSION


def find_inherited_plan(run: Run) -> Plan | None:
    """The last release's plan, unless the study's plans have changed or its columns are gone."""
    releases = list_earlier_releases(run)
    if run.load_study().differential_privacy:  # It has one plan, which no loop changes.
        return None
    if not releases or not releases[-1].directory.exists():  # Step 3 reports a missing directory.
        return None
    attempt = get_released_attempt(releases[-1])
    has_same_plans = releases[-1].load_study().resolve_plans() == run.load_study().resolve_plans()
    has_columns = set(attempt.provenance.methods) <= set(run.load_gold().training.names)
    return attempt.revision.plan if has_same_plans and has_columns else None


def count_future_editions(run: Run, plan: Plan) -> int:
    """The number of later editions whose joint risk `plan` must be shown to allow in `run`.

    It is 0 for an inherited plan, whose editions were allowed for when it was chosen.
    """
    if plan.is_partial or plan == find_inherited_plan(run):
        return 0
    return max(_get_horizon(run.load_study()) - len(run.read_record().earlier_releases) - 1, 0)


def _get_horizon(study: Study) -> int:
    operations = study.operations
    is_automated = operations.schedule or operations.watch or operations.events
    return study.release.editions or (_DEFAULT_AUTOMATED_EDITIONS if is_automated else 1)

"""What changed since a study's last release, and whether its editions can be compared."""

from synthwright.governance.series import (
    get_released_attempt,
    has_current_format,
    list_earlier_releases,
)
from synthwright.release.public_metadata import EditionChanges, SupportLevel
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.workspace.run import Run


def compare_with_last_edition(run: Run) -> EditionChanges | None:
    """Compare the chosen attempt of `run` with the last release. None for a first edition.

    The result names kinds of change, and only columns that one of the two releases publishes.
    """
    if not (releases := list_earlier_releases(run)):
        return None
    runs = (releases[-1], run)
    old_study, new_study = (each.load_study() for each in runs)
    old, new = map(get_released_attempt, runs)
    old_names, new_names = ([*a.provenance.methods, *a.provenance.kept] for a in (old, new))
    old_plan, new_plan = old.revision.plan, new.revision.plan
    is_same_software = has_current_format(releases[-1]) == has_current_format(run)
    (old_steps, old_rules), (new_steps, new_rules) = map(_list_edits, (old_study, new_study))
    breaks = {
        "The data were prepared in another way": old_steps != new_steps,
        "The synthesis method changed": not is_same_software
        or _dump_method(old_plan) != _dump_method(new_plan)
        or (old.provenance.guarantee is None) != (new.provenance.guarantee is None),
    }
    cautions = {
        "The level of protection changed": old_plan.protection_level != new_plan.protection_level,
        "The declared analyses changed": old_study.use_cases != new_study.use_cases,
        "The privacy guarantee changed": _get_epsilon(old_study) != _get_epsilon(new_study),
        "The edit rules changed": old_rules != new_rules,
    }
    support = SupportLevel.CAUTION if any(cautions.values()) else SupportLevel.SUPPORTED
    return EditionChanges(
        number=len(releases) + 1,
        changes=tuple(text for text, has_changed in (breaks | cautions).items() if has_changed),
        added_columns=tuple(sorted(set(new_names) - set(old_names))),
        removed_columns=tuple(sorted(set(old_names) - set(new_names))),
        support=SupportLevel.UNSUPPORTED if any(breaks.values()) else support,
    )


def _list_edits(study: Study) -> tuple[list[object], list[str]]:
    """The preprocessing steps and the rules of all the tables of `study`."""
    tables = study.tables.values()
    return (
        [*study.gold.steps, *(step for table in tables for step in table.steps)],
        [*study.rules, *(rule for table in tables for rule in table.rules)],
    )


def _get_epsilon(study: Study) -> float | None:
    return study.differential_privacy.epsilon if study.differential_privacy else None


def _dump_method(plan: Plan) -> dict[str, object]:
    return plan.model_dump(exclude={"protection", "rows", "implicates"})

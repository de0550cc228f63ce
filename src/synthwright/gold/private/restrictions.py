"""The settings that cannot be combined with differential privacy, each with its cause."""

from collections.abc import Iterator

from synthwright.core.errors import StudyError
from synthwright.core.verdict import MetricCategory
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.study import Study

_ALLOWED_PLAN_KEYS = {"implicates", "rows", "columns", "find_mappings"}
_PARTIAL_CAUSE = "a partial synthesis publishes real values"
_METHOD_CAUSE = "it sets up models that are fitted to the rows without noise"
_STRUCTURE_CAUSE = "the private model draws rows one by one, and keeps no link between them"


def check_private_settings(study: Study) -> None:
    """Raise one `StudyError` that lists every setting of `study` that would void its guarantee."""
    errors = [
        *_find_unconfirmed_draft(study),
        *_find_unit_errors(study),
        *(
            f"{key} cannot be used with differential_privacy, since {cause}. Remove it."
            for key, cause in _find_refused_keys(study)
        ),
    ]
    if errors:
        raise StudyError("\n".join(errors))


def _find_unconfirmed_draft(study: Study) -> Iterator[str]:
    assert study.differential_privacy is not None
    # Drafts that predate `drafted_from_data` are known by the keys that `init` always wrote.
    has_draft_keys = (
        study.gold.undeclared == "drop"
        and "on_violation" in study.gold.model_fields_set
        and {"implicates", "protection"} <= study.synthesis.model_fields_set
        and {"description", "thresholds"} <= study.model_fields_set
    )
    is_draft = study.drafted_from_data or has_draft_keys
    if is_draft and not study.differential_privacy.confirm_public:
        yield (
            "This study was drafted by `synthwright init`, which read its columns, types, labels "
            "and missing codes from the confidential data. The release publishes them without "
            "noise. Check each against a public codebook, delete what is not there, and then set "
            "differential_privacy.confirm_public to true."
        )


def _find_unit_errors(study: Study) -> Iterator[str]:
    assert study.differential_privacy is not None
    row_cap = study.differential_privacy.rows_per_unit
    if study.unit and row_cap is None:
        yield (
            f"The unit is {' and '.join(study.unit_columns)}, and noise must hide all its rows. "
            "Set differential_privacy.rows_per_unit to the most that should count, from public "
            "knowledge. Further rows are left out, and the noise grows in proportion to it."
        )
    if not study.unit and (row_cap or 1) > 1:
        yield (
            f"differential_privacy.rows_per_unit is {row_cap}, but no column says which rows "
            "belong together. Name the id of the person or household in gold.unit."
        )


def _find_refused_keys(study: Study) -> Iterator[tuple[str, str]]:
    plan = study.synthesis.model_dump(exclude_defaults=True)
    for key in plan:
        if key not in _ALLOWED_PLAN_KEYS:
            is_partial = key in ("keep", "replace")
            yield f"synthesis.{key}", _PARTIAL_CAUSE if is_partial else _METHOD_CAUSE
    for name, options in plan.get("columns", {}).items():
        for key in sorted(options.keys() - {"formula"}):
            yield f"synthesis.columns.{name}.{key}", _METHOD_CAUSE
    if study.loop.plans:
        yield "loop.plans", "exact scores would choose among the candidates"
    if study.gold.holdout:
        yield "gold.holdout", "all rows are measured, and the guarantee bounds the risk"
    if study.clusters:
        yield "clusters", _STRUCTURE_CAUSE
    for use_case in study.use_cases:
        if any(set(model.groups) & set(study.unit_columns) for model in use_case.mixed_models):
            yield f"A mixed model of the use case {use_case.name!r}", _STRUCTURE_CAUSE
    if study.grouping:
        section = "households" if study.households else "panel"
        for key in study.grouping.model_dump(exclude_defaults=True, exclude={"id", "time"}):
            is_join = key in ("file", "on_empty")
            yield f"{section}.{key}", "its input is one table" if is_join else _STRUCTURE_CAUSE
    for key in ("strata", "sampling_units", "replicates"):
        if getattr(study.survey, key):
            yield f"survey.{key}", "the design is numbered and estimated from all rows"
    for limit in study.thresholds.resolve_limits():
        metric = METRICS[limit.metric]
        is_attack = metric.concern is MetricCategory.RISK and metric.synthesis != "private"
        if is_attack and limit.name in study.thresholds.checks:
            yield (
                f"thresholds.checks.{limit.name}",
                "epsilon bounds the risk, and no rows are held out",
            )

"""Grades the uses that depend on structure between rows: levels, time, households and keys."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from synthwright.core.verdict import EvaluationResult, Measurement
from synthwright.release.plots.scores import list_overall_measurements
from synthwright.release.public_metadata import SupportLevel, UseAssessment
from synthwright.schemas.use_cases import UseCase

_MAX_NAMED_COLUMNS = 3
_AGGREGATE_SUFFIX = re.compile(r"(?<=\w)(\.[^.]+)\.(mean|sd|blank|share\d)$")
_NEIGHBOR_PREFIX = re.compile(r"^(previous|earlier|first|head|second)\.")
MULTILEVEL_USE = "Multilevel models"


@dataclass(frozen=True)
class _StructureUse:
    name: str
    subject: str
    limits: dict[str, float]  # By metric. Errors up to twice these are `SupportLevel.CAUTION`.


_STRUCTURE_USES = (
    _StructureUse(
        MULTILEVEL_USE,
        "the variance between clusters",
        {"intraclass_correlation": 0.25, "cluster_sizes": 0.1},
    ),
    _StructureUse(
        "Analyses across a unit's rows",
        "the relations between a unit's rows",
        {"within_unit_tables": 0.1, "within_unit_correlation": 0.1, "lag_correlation": 0.1},
    ),
    _StructureUse(
        "Joins between tables",
        "the relations between tables",
        {"children_per_parent": 0.05, "related_two_way": 0.1, "related_correlation": 0.15},
    ),
)


def _list_error_ratios(
    verdict: EvaluationResult, use: _StructureUse
) -> Iterator[tuple[float, Measurement]]:
    """Each measurement of `use`, with its error as a multiple of the limit."""
    for metric, limit in use.limits.items():
        for measurement in list_overall_measurements(verdict, metric):
            # The gate forgives an error that so few clusters explain, but users still get it.
            error = measurement.high if metric == "intraclass_correlation" else measurement.value
            yield (error or 0) / limit, measurement


def _list_source_columns(measurement: Measurement) -> frozenset[str]:
    """The released columns behind `measurement`, without the id of a level or a parent's name."""
    names = {
        "intraclass_correlation": measurement.columns[:1],
        "children_per_parent": measurement.columns[1:],
    }.get(measurement.metric, measurement.columns)
    return frozenset(_NEIGHBOR_PREFIX.sub("", _AGGREGATE_SUFFIX.sub(r"\1", name)) for name in names)


def assess_structure_uses(verdict: EvaluationResult) -> Iterator[UseAssessment]:
    """One assessment for each kind of structure that `verdict` measured."""
    for use in _STRUCTURE_USES:
        if not (ratios := sorted(_list_error_ratios(verdict, use), key=lambda pair: -pair[0])):
            continue
        labels = dict.fromkeys(
            " with ".join(sorted(_list_source_columns(m))) for ratio, m in ratios if ratio > 1
        )
        if not labels:
            yield UseAssessment(
                use.name, "", SupportLevel.SUPPORTED, f"The files keep {use.subject}."
            )
            continue
        support = SupportLevel.CAUTION if ratios[0][0] <= 2 else SupportLevel.UNSUPPORTED
        weakest = "; ".join(sorted(list(labels)[:_MAX_NAMED_COLUMNS]))
        yield UseAssessment(
            use.name, "", support, f"The files distort {use.subject}. Weakest: {weakest}."
        )


def find_distorted_columns(
    verdict: EvaluationResult, use_case: UseCase, names: Iterable[str]
) -> set[str]:
    """Those of `names`, the columns of `use_case`, whose structure between rows is distorted.

    A model depends on that structure, and so does any analysis that reads other rows or tables.
    """
    has_models = use_case.regressions or use_case.mixed_models or use_case.cox_models
    if not (has_models or any(re.search(r"[.(]", name) for name in use_case.columns)):
        return set()
    sources = {
        re.sub(r"^\w+\((.*)\)$", r"\1", re.sub(r"^count\((.*)\)$", r"\1.count", name))
        for name in (_NEIGHBOR_PREFIX.sub("", each) for each in names)
    }
    return {
        name
        for use in _STRUCTURE_USES
        for ratio, measurement in _list_error_ratios(verdict, use)
        if ratio > 1 and (columns := _list_source_columns(measurement)) <= sources
        for name in columns
    }

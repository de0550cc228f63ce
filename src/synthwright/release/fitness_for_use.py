"""Fitness-for-use statements for data users, which report error bands and never exact values.

The bands are fixed: a study's own limits would disclose more, and lax ones would overstate the
quality.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import comb

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType
from synthwright.core.table import Table
from synthwright.core.verdict import CheckResult, EvaluationResult, Outcome
from synthwright.release.plots.scores import list_overall_measurements
from synthwright.release.public_metadata import RelationshipBands, SupportLevel, UseAssessment
from synthwright.release.structure_uses import (
    MULTILEVEL_USE,
    assess_structure_uses,
    find_distorted_columns,
)
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import UseCase

BAND_EDGES = (0.05, 0.10, 0.25)
_RANKING_SAMPLE_SIZE = 5000  # Rows used to rank pairs by mutual information.
MAX_POOLED_FRACTION, _MAX_USABLE_POOLED_FRACTION, _MIN_VALID_FRACTION = 0.25, 0.5, 0.99
_OVERLAP_TEMPLATES = {
    "worst_interval_overlap": "The worst coefficient's interval overlaps the confidential one by "
    "{}, adjusted for the number of coefficients.",
    "interval_overlap": "On average, coefficients' intervals overlap the confidential ones by {}.",
}


@dataclass(frozen=True)
class _GeneralUseSpec:
    name: str
    metric: str
    max_supported_error: float  # Errors up to twice this are `SupportLevel.CAUTION`.
    finding_template: str
    uses_categories: bool = True


_GENERAL_USE_SPECS = (
    _GeneralUseSpec(
        "Distributions of single columns", "one_way", 0.05, "{} of rows are in the wrong band"
    ),
    _GeneralUseSpec("Tables of two columns", "two_way", 0.10, "{} of rows are in the wrong cell"),
    _GeneralUseSpec(
        "Tables of three columns", "three_way", 0.10, "{} of rows are in the wrong cell"
    ),
    _GeneralUseSpec("Totals of amounts", "total_error", 0.10, "the error is {}", False),
    _GeneralUseSpec(
        "Correlations", "correlation", 0.10, "the gap is {} of a perfect correlation", False
    ),
    _GeneralUseSpec(
        "Missing values", "missing_patterns", 0.05, "{} of rows have the wrong pattern"
    ),
    _GeneralUseSpec(
        "Training predictive models", "prediction_loss", 0.05, "{} of explained variation is lost"
    ),
)


def assess_declared_uses(study: Study, verdict: EvaluationResult) -> tuple[UseAssessment, ...]:
    """One assessment for each use case of `study`, from its checks in `verdict`."""
    uses = []
    for use_case in study.use_cases:
        checks = [c for c in verdict.checks if c.measurement.use_case == use_case.name]
        filter_clause = f", where {use_case.where}" if use_case.where else ""
        analyses = tuple(f"the {analysis.label}{filter_clause}" for analysis in use_case.analyses)
        support, evidence = _classify_support(checks), _format_evidence(checks)
        expressions = _list_expressions(use_case)
        use = UseAssessment(
            use_case.name, use_case.description, support, evidence, analyses, expressions
        )
        pooled_fractions, invalid_names = _find_degraded_columns(verdict)
        # Among related tables, the measurements name each column with its table.
        names = {*use_case.columns, *(name for c in checks for name in c.measurement.columns)}
        pooled_names = [name for name in names if name in pooled_fractions]
        if any(pooled_fractions[name] > _MAX_USABLE_POOLED_FRACTION for name in pooled_names):
            use = replace(use, support=SupportLevel.UNSUPPORTED)
        uses.append(
            flag_degraded_columns(
                use,
                pooled_names,
                invalid_names & names,
                find_distorted_columns(verdict, use_case, names),
            )
        )
    return tuple(uses)


def _find_degraded_columns(verdict: EvaluationResult) -> tuple[dict[str, float], set[str]]:
    """The pooled fraction of each heavily pooled column, and the columns with invalid values."""
    pooled, validity = (
        {m.columns[0]: m.value or 0 for m in list_overall_measurements(verdict, metric)}
        for metric in ("pooled_cells", "structural_validity")
    )
    return (
        {name: fraction for name, fraction in pooled.items() if fraction > MAX_POOLED_FRACTION},
        {name for name, fraction in validity.items() if fraction < _MIN_VALID_FRACTION},
    )


def flag_degraded_columns(
    use: UseAssessment,
    pooled_names: Iterable[str],
    invalid_names: Iterable[str],
    distorted_names: Iterable[str] = (),
) -> UseAssessment:
    """Name the degraded columns in the evidence of `use`, which is then not `SUPPORTED`."""
    descriptions = {
        f"Over {MAX_POOLED_FRACTION:.0%} of values are pooled as rare in": sorted(pooled_names),
        "Values that the confidential data could not hold occur in": sorted(invalid_names),
        "The structure between rows is distorted in": sorted(distorted_names),
    }
    findings = [f"{text}: {', '.join(names)}." for text, names in descriptions.items() if names]
    is_downgraded = findings and use.support is SupportLevel.SUPPORTED
    return replace(
        use,
        support=SupportLevel.CAUTION if is_downgraded else use.support,
        evidence=" ".join([use.evidence, *findings]),
    )


def _list_expressions(use_case: UseCase) -> tuple[str, ...]:
    """The expressions that the guide quotes. It quotes `where` only beside an analysis."""
    return (
        *(text for analysis in use_case.analyses for text in analysis.expressions),
        *([use_case.where] if use_case.where and use_case.analyses else ()),
    )


def assess_general_uses(verdict: EvaluationResult) -> tuple[UseAssessment, ...]:
    """One assessment for each general utility metric in `verdict`, from its largest error."""
    uses, (pooled_fractions, invalid_names) = [], _find_degraded_columns(verdict)
    for spec in _GENERAL_USE_SPECS:
        if not (measurements := list_overall_measurements(verdict, spec.metric)):
            continue
        max_error = measurements[0].value or 0
        checks = [check for check in verdict.checks if check.measurement.metric == spec.metric]
        finding = f"At worst, {spec.finding_template.format(_format_band(max_error))}."
        if max_error <= spec.max_supported_error and all(c.outcome is Outcome.PASS for c in checks):
            support = SupportLevel.SUPPORTED
        else:
            support = (
                SupportLevel.CAUTION
                if max_error <= 2 * spec.max_supported_error
                else SupportLevel.UNSUPPORTED
            )
            failing_columns = [
                m.columns for m in measurements if (m.value or 0) > spec.max_supported_error
            ]
            labels = sorted(
                " with ".join(columns) for columns in failing_columns[:3] if 0 < len(columns) <= 3
            )
            finding += f" Weakest: {'; '.join(labels)}." if labels else ""
        use = UseAssessment(spec.name, "", support, finding)
        pooled_names = pooled_fractions if spec.uses_categories else ()
        uses.append(flag_degraded_columns(use, pooled_names, invalid_names))
    return (*uses, *assess_structure_uses(verdict))


def list_untested_analyses(verdict: EvaluationResult) -> tuple[str, ...]:
    """Describe the general analyses that `verdict` omits, or measured for a sample of columns."""
    descriptions = [
        f"{spec.name}."
        for spec in _GENERAL_USE_SPECS
        if not list_overall_measurements(verdict, spec.metric)
    ]
    if not list_overall_measurements(verdict, "intraclass_correlation"):
        descriptions.append(f"{MULTILEVEL_USE}.")
    for metric, noun in (("two_way", "pairs"), ("three_way", "triples")):
        if any(measurement.note for measurement in list_overall_measurements(verdict, metric)):
            descriptions.append(f"Some {noun} of columns: a sample of them was compared.")
    return tuple(descriptions)


def classify_relationships(verdict: EvaluationResult, *tables: Table) -> RelationshipBands:
    """Band each column pair by the larger of its `two_way` and `association` errors.

    Within a band, pairs are ordered by their mutual information. `tables` are one implicate's.
    """
    bands = [_classify_table_relationships(verdict, table) for table in tables]
    return RelationshipBands(
        low_error=sum((each.low_error for each in bands), ()),
        medium_error=sum((each.medium_error for each in bands), ()),
        high_error=sum((each.high_error for each in bands), ()),
        is_incomplete=any(each.is_incomplete for each in bands),
    )


def _classify_table_relationships(verdict: EvaluationResult, implicate: Table) -> RelationshipBands:
    scores: dict[tuple[str, ...], list[float]] = defaultdict(list)
    measurements_by_metric = [
        measurements
        for metric in ("two_way", "association")
        if (measurements := list_overall_measurements(verdict, metric))
    ]
    for measurement in chain.from_iterable(measurements_by_metric):
        if not set(measurement.columns) <= set(implicate.names):
            continue
        scores[tuple(sorted(measurement.columns, key=implicate.names.index))].append(
            measurement.value or 0
        )
    low_edge, high_edge = BAND_EDGES[:2]
    # Only the worst pairs are recorded, so a low error on one metric does not bound the other.
    max_errors = {
        p: max(s)
        for p, s in scores.items()
        if len(s) == len(measurements_by_metric) or max(s) > high_edge
    }
    pairs = _sort_by_mutual_information(max_errors, implicate)
    return RelationshipBands(
        low_error=tuple(pair for pair in pairs if max_errors[pair] <= low_edge),
        medium_error=tuple(pair for pair in pairs if low_edge < max_errors[pair] <= high_edge),
        high_error=tuple(pair for pair in pairs if max_errors[pair] > high_edge),
        is_incomplete=len(scores) < comb(len(set(chain.from_iterable(scores))), 2),
    )


def _classify_support(checks: Sequence[CheckResult]) -> SupportLevel:
    outcomes = {check.outcome for check in checks}
    if Outcome.FAIL in outcomes:
        return SupportLevel.UNSUPPORTED
    if Outcome.PASS not in outcomes:
        return SupportLevel.UNTESTED
    return (
        SupportLevel.SUPPORTED
        if all(map(_is_estimate_within_limit, checks))
        else SupportLevel.CAUTION
    )


def _is_estimate_within_limit(check: CheckResult) -> bool:
    """Whether `check` passed and its point estimate is within the limit.

    The gate also passes an excess that sampling noise could explain, which the guide must flag.
    """
    value = check.measurement.value
    if value is None or check.outcome is not Outcome.PASS:
        return False
    return value >= check.limit if check.at_least else value <= check.limit


def _format_evidence(checks: Sequence[CheckResult]) -> str:
    def list_values(metric: str) -> list[float]:
        measurements = [check.measurement for check in checks if check.measurement.metric == metric]
        return [m.value for m in measurements if m.value is not None]

    findings = []
    if errors := list_values("statistic_error"):
        findings.append(f"At worst, the error of a statistic is {_format_band(max(errors))}.")
    if errors := list_values("table_error"):
        findings.append(
            f"In its tables, {_format_band(max(errors))} of rows are in the wrong cell."
        )
    if errors := list_values("survival_error"):
        findings.append(f"At worst, survival probabilities differ by {_format_band(max(errors))}.")
    if errors := list_values("variance_component_error"):
        findings.append(
            f"At worst, the error of a random effect's variance is {_format_band(max(errors))}."
        )
    for metric, template in _OVERLAP_TEMPLATES.items():
        if overlaps := list_values(metric):
            findings.append(template.format("over half" if min(overlaps) > 0.5 else "half or less"))
    if any(check.outcome is Outcome.INCONCLUSIVE for check in checks):
        findings.append("Part of it could not be measured.")
    return " ".join(findings) or "It names no analysis that could be measured."


def _format_band(fraction: float) -> str:
    lower_edges = [edge for edge in BAND_EDGES if edge < fraction]
    if not lower_edges:
        return f"under {BAND_EDGES[0]:.0%}"
    if len(lower_edges) == len(BAND_EDGES):
        return f"over {BAND_EDGES[-1]:.0%}"
    return f"{lower_edges[-1]:.0%} to {BAND_EDGES[len(lower_edges)]:.0%}"


def _sort_by_mutual_information(
    pairs: Iterable[tuple[str, ...]], implicate: Table
) -> list[tuple[str, ...]]:
    """Sort `pairs` by descending mutual information.

    It is computed from the released `implicate`, so the order discloses nothing confidential.
    """
    pairs = sorted(pairs)
    sample = implicate.take(
        np.arange(0, len(implicate), 1 + len(implicate) // _RANKING_SAMPLE_SIZE)
    )
    codes = {
        name: _discretize_column(sample, name) for name in {name for pair in pairs for name in pair}
    }
    entropies = {name: _compute_entropy(column_codes) for name, column_codes in codes.items()}
    return sorted(
        pairs,
        key=lambda p: (
            _compute_entropy(codes[p[0]] * 16 + codes[p[1]]) - entropies[p[0]] - entropies[p[1]]
        ),
    )


def _discretize_column(table: Table, name: str) -> Ints:
    """Encode the column `name` as integer codes below 16."""
    if table.get_column(name).kind is ColumnType.CATEGORY:
        codes = pd.factorize(table.frame[name], use_na_sentinel=False)[0]
        frequency_ranks = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
        return np.asarray(frequency_ranks[codes].clip(max=9))
    ranks = pd.Series(table.get_numbers(name)).rank(pct=True).fillna(2)
    return np.asarray(np.ceil(5 * ranks), np.int64)


def _compute_entropy(codes: Ints) -> float:
    counts = np.bincount(codes)
    probabilities = counts[counts > 0] / len(codes)
    return float(-(probabilities * np.log(probabilities)).sum())

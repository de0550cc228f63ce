"""Fitness-for-use statements of a private release, from its noisy scores alone."""

from collections.abc import Sequence
from dataclasses import replace

from synthwright.core.guarantee import Guarantee, NoisyScore, ScoreKind
from synthwright.core.table import Table
from synthwright.evaluation.noisy_scores import is_scored, list_pooled_labels
from synthwright.release.fitness_for_use import MAX_POOLED_FRACTION, flag_degraded_columns
from synthwright.release.public_metadata import PublicPackage, SupportLevel, UseAssessment
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import UseCase

_GENERAL_USES = {  # The name of each, and its largest supported error.
    ScoreKind.ONE_WAY: ("Distributions of single columns", 0.05),
    ScoreKind.TWO_WAY_MEAN: ("A typical table of two columns", 0.05),
    ScoreKind.TWO_WAY: ("Every table of two columns", 0.10),
}
_FINDING_TEMPLATES = {
    ScoreKind.ONE_WAY: "At worst, {} of rows are in the wrong band.",
    ScoreKind.TWO_WAY_MEAN: "On average, {} of rows are in the wrong cell.",
    ScoreKind.TWO_WAY: "At worst, {} of rows are in the wrong cell.",
    ScoreKind.TABLES: "In its tables, at worst {} of rows are in the wrong cell.",
    ScoreKind.STATISTICS: "At worst, a statistic's error is {}, on average over its groups.",
}
_UNTESTED = (
    "Tables of three or more columns, totals, correlations and predictive models, unless declared.",
    "The less common levels of a column that has over 20, and pairs beyond a sample of 300.",
)


def add_noisy_assessments(
    package: PublicPackage, study: Study, guarantee: Guarantee, implicate: Table
) -> PublicPackage:
    """Fill in the verdicts of `package` from the scores of `guarantee`, and from `implicate`."""
    pooled_names = {
        column.name
        for column in implicate.columns
        if implicate.frame[column.name].isin(list_pooled_labels(column)).mean()
        > MAX_POOLED_FRACTION
    }
    scores = {(score.kind, score.use_case_index): score for score in guarantee.scores}
    general_uses = tuple(
        UseAssessment(name, "", _classify_support([(score, limit)]), _format_finding(score))
        for kind, (name, limit) in _GENERAL_USES.items()
        if (score := scores.get((kind, None)))
    )
    declared_uses = tuple(
        _assess_use_case(use, use_case, [s for s in guarantee.scores if s.use_case_index == index])
        for index, (use, use_case) in enumerate(
            zip(package.declared_uses, study.use_cases, strict=True)
        )
    )
    general_uses = tuple(flag_degraded_columns(use, pooled_names, ()) for use in general_uses)
    declared_uses = tuple(
        flag_degraded_columns(use, pooled_names.intersection(use_case.columns), ())
        for use, use_case in zip(declared_uses, study.use_cases, strict=True)
    )
    return replace(
        package, declared_uses=declared_uses, general_uses=general_uses, untested=_UNTESTED
    )


def _assess_use_case(
    use: UseAssessment, use_case: UseCase, scores: Sequence[NoisyScore]
) -> UseAssessment:
    if not scores:
        evidence = "It names no analysis that is measured with noise."
        return replace(use, support=SupportLevel.UNTESTED, evidence=evidence)
    limits = {
        ScoreKind.TABLES: [table.tolerance for table in use_case.tables],
        ScoreKind.STATISTICS: [each.tolerance for each in use_case.statistics if is_scored(each)],
    }
    support = _classify_support([(score, min(limits[score.kind])) for score in scores])
    findings = list(map(_format_finding, scores))
    if sum(len(limits[score.kind]) for score in scores) < len(use_case.analyses):
        findings.append("Its other analyses are not measured with noise.")
        support = SupportLevel.CAUTION if support is SupportLevel.SUPPORTED else support
    return replace(use, support=support, evidence=" ".join(findings))


def _classify_support(limited_scores: Sequence[tuple[NoisyScore, float]]) -> SupportLevel:
    """Supported if each score's interval is within its limit, and unsupported if one is beyond."""
    if any(score.low > limit or score.value > 2 * limit for score, limit in limited_scores):
        return SupportLevel.UNSUPPORTED
    is_within = all(score.high <= limit for score, limit in limited_scores)
    return SupportLevel.SUPPORTED if is_within else SupportLevel.CAUTION


def _format_finding(score: NoisyScore) -> str:
    limit = float("inf") if score.kind is ScoreKind.STATISTICS else 1
    value, low, high = (min(each, limit) for each in (score.value, score.low, score.high))
    return _FINDING_TEMPLATES[score.kind].format(f"{value:.1%} ({low:.1%} to {high:.1%})")

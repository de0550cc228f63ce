"""No use of a column with many pooled or invalid values is graded as supported."""

import pytest

from support.evaluation import build_study
from synthwright.core.verdict import (
    CheckResult,
    EvaluationResult,
    Measurement,
    MetricCategory,
    Outcome,
)
from synthwright.release.fitness_for_use import assess_declared_uses, assess_general_uses
from synthwright.release.public_metadata import SupportLevel

SUPPORTED, CAUTION = SupportLevel.SUPPORTED, SupportLevel.CAUTION
STUDY = build_study(
    use_cases=[{"name": name, "tables": [{"columns": [name]}]} for name in ("job", "sex")]
)


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [
        ("pooled_cells", 0.2, [SUPPORTED, SUPPORTED, SUPPORTED, SUPPORTED]),
        ("pooled_cells", 0.3, [CAUTION, SUPPORTED, CAUTION, SUPPORTED]),
        ("pooled_cells", 0.6, [SupportLevel.UNSUPPORTED, SUPPORTED, CAUTION, SUPPORTED]),
        ("structural_validity", 0.9, [CAUTION, SUPPORTED, CAUTION, CAUTION]),
    ],
)
def test_assess_uses_degraded_column_lowers_support_and_is_named(metric, value, expected):
    checks = tuple(
        CheckResult(
            name,
            Measurement("table_error", MetricCategory.UTILITY, 0, use_case=name),
            0.05,
            Outcome.PASS,
            "",
        )
        for name in ("job", "sex")
    )
    measurements = tuple(
        Measurement(name, MetricCategory.UTILITY, score, columns=("job",))
        for name, score in {"one_way": 0, "total_error": 0, metric: value}.items()
    )
    verdict = EvaluationResult(checks, measurements)
    uses = [*assess_declared_uses(STUDY, verdict), *assess_general_uses(verdict)]
    assert [use.support for use in uses] == expected
    assert all(("job" in use.evidence) == (use.support is not SUPPORTED) for use in uses)

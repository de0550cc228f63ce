"""The public statement of a private release's guarantee, and of the noise in any release."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json

from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.guarantee import Guarantee
from synthwright.gold.private.resolution import PrivateStudy
from synthwright.privacy.accountant import PrivacyLoss
from synthwright.release.audience import Restriction
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study

STATEMENT_FILE = "privacy.json"


@dataclass(frozen=True)
class TotalLoss:
    """Of all the study's measurements and validation answers, when the package was built."""

    epsilon: float
    delta: float
    measurements: int
    validation_epsilon: float
    epsilon_limit: float  # Later measurements and answers may raise `epsilon` to this.
    composition: str = "basic"


@dataclass(frozen=True)
class DeclaredColumn:
    """A column as the study declares it. A value of None was estimated under the budget."""

    name: str
    type: ColumnType
    levels: tuple[str, ...] | None
    minimum: float | str | None
    maximum: float | str | None
    missing_codes: tuple[str, ...]
    is_derived: bool


@dataclass(frozen=True, kw_only=True)
class PrivacyStatement:
    """What NIST SP 800-226 asks a publisher to state. It is serialized as `STATEMENT_FILE`."""

    definition: str = "(epsilon, delta)-differential privacy"
    epsilon: float
    delta: float
    rho: float
    unit: str
    rows_per_unit: int
    neighbouring: str = "add or remove one unit"
    trust_model: str = "central"
    noise_library: str
    total_loss: TotalLoss
    public_inputs: tuple[str, ...]
    estimated_inputs: tuple[str, ...]
    not_covered: tuple[str, ...]
    columns: tuple[DeclaredColumn, ...]

    def to_json(self, restriction: Restriction | None) -> str:
        notice = {"notice": restriction.notice} if restriction else {}
        fields = TypeAdapter(PrivacyStatement).dump_python(self, mode="json")
        return to_json(notice | fields, indent=2).decode() + "\n"


def build_privacy_statement(
    study: PrivateStudy, guarantee: Guarantee, loss: PrivacyLoss, has_unprotected_releases: bool
) -> PrivacyStatement:
    """The statement of a release with `guarantee`, by a study that has spent `loss` in all."""
    validation = study.original.validation
    answers_limit = validation.budget.total if validation.users else 0
    limit = study.settings.total_epsilon or float(loss.measurement_epsilon) + answers_limit
    derived_names = {n for n, plan in study.resolved.synthesis.columns.items() if plan.formula}
    columns = tuple(_describe_column(c, c.name in derived_names) for c in study.domain.columns)
    return PrivacyStatement(
        epsilon=guarantee.epsilon,
        delta=guarantee.delta,
        rho=float(f"{guarantee.rho:.6g}"),
        unit=guarantee.unit,
        rows_per_unit=guarantee.rows_per_unit,
        noise_library=f"OpenDP {version('opendp')}",
        total_loss=TotalLoss(
            float(loss.epsilon),
            float(loss.delta),
            loss.measurement_count,
            float(loss.validation_epsilon),
            max(limit, float(loss.epsilon)),
        ),
        public_inputs=tuple(_iterate_public_inputs(study.original)),
        estimated_inputs=tuple(_iterate_estimated_inputs(study, columns)),
        not_covered=tuple(_iterate_exclusions(study.original, has_unprotected_releases)),
        columns=columns,
    )


def list_noise_steps(study: Study, plan: Plan) -> tuple[tuple[str, str], ...]:
    """Each step's name, and the noise that it adds under `plan`. The sentences are fixed."""
    if study.differential_privacy:
        steps = [
            ("Preparation", "None. Values outside the declared bounds and levels are clamped or "
             "blanked, and rows that break a rule are left out."),
            ("Measurement", "Gaussian noise on every count and total. Which tables are counted "
             "is also chosen with noise."),
            ("Synthesis", "Rows are drawn at random from a model of the noisy counts alone."),
            ("Evaluation", "Gaussian noise on every error that this guide reports."),
        ]  # fmt: skip
    else:
        steps = [
            ("Preparation", "None."),
            ("Synthesis", " ".join(_iterate_synthesis_noise(plan))),
            ("Evaluation", "None. The findings in this guide are exact scores, given in bands."),
        ]
    if study.validation.users:
        steps.append(("Validation", "Laplace noise on every confidential figure in an answer."))
    return tuple(steps)


def _iterate_synthesis_noise(plan: Plan) -> Iterator[str]:
    options = (plan, *plan.columns.values())
    yield "Synthesized values are drawn at random from the models."
    yield "Rare and extreme numbers are perturbed, and rare categories are redrawn or pooled."
    if any(each.smoothing for each in options):
        yield "Drawn numbers get noise on their ranks."
    if any(each.noise for each in options):
        yield "A share of the drawn values is drawn again, regardless of the other columns."
    if any(each.count_noise for each in options):
        yield "The counts behind some models get Laplace noise."


def _describe_column(column: Column, is_derived: bool) -> DeclaredColumn:
    def format_bound(bound: float | None) -> float | str | None:
        if bound is None or column.kind is ColumnType.NUMBER:
            return bound
        return str(np.datetime_as_string(column.from_numbers(np.array([bound])).array, "auto")[0])

    bounds = format_bound(column.minimum), format_bound(column.maximum)
    return DeclaredColumn(
        column.name, column.kind, column.levels, *bounds, column.missing_codes, is_derived
    )


def _iterate_public_inputs(study: Study) -> Iterator[str]:
    assert study.differential_privacy is not None
    inputs = {
        "The names, types, labels and missing codes of the columns, and their declared levels and "
        "bounds": True,
        "The edit rules": study.rules,
        "The steps that prepare each row": study.gold.steps,
        "The formulas of derived columns": study.synthesis.columns,
        "The declared analyses": study.use_cases,
        "The population totals that the weights meet": study.survey.population
        or study.survey.totals,
        "The number of rows in each file": study.synthesis.rows,
        "The text of this package's descriptions": True,
    }
    yield from (f"{text}." for text, is_used in inputs.items() if is_used)
    if study.differential_privacy.confirm_public:
        yield "Some were drafted from the data, and the publisher confirms that they are public."


def _iterate_estimated_inputs(
    study: PrivateStudy, columns: tuple[DeclaredColumn, ...]
) -> Iterator[str]:
    yield "The number of confidential rows."
    if any(column.role is Role.WEIGHT for column in study.domain.columns):
        yield "The total of the survey weights."
    measured = [column for column in columns if not column.is_derived]
    categories = [c for c in measured if c.type is ColumnType.CATEGORY]
    if names := [c.name for c in categories if c.levels is None]:
        yield f"The levels of {', '.join(names)}. Uncommon ones are left out."
    if names := [
        c.name for c in measured if c not in categories and None in (c.minimum, c.maximum)
    ]:
        yield f"The range of {', '.join(names)}."


def _iterate_exclusions(study: Study, has_unprotected_releases: bool) -> Iterator[str]:
    yield (
        "The decision whether and when to publish, and to measure changed data again. Staff who "
        "make it can see the confidential data, and exact comparisons with them."
    )
    has_blocking_uses = any(use_case.blocking for use_case in study.use_cases)
    if has_blocking_uses or study.thresholds.checks.keys() - {"epsilon"}:
        yield "That these files were published may show that they met limits on exact comparisons."
    if has_unprotected_releases:
        yield (
            "Earlier editions of these data that were made without differential privacy, or for "
            "another unit."
        )
    yield "Anything else that has been published from the same data."

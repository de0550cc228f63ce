"""What data users need from the release, and how close it must be."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression
from synthwright.schemas.base import StrictModel


def list_referenced_columns(*texts: str | None) -> tuple[str, ...]:
    """The distinct columns that the expressions `texts` reference, in order."""
    return tuple(
        dict.fromkeys(name for text in texts if text for name in parse_expression(text).columns)
    )


def _check_expression(text: str) -> str:
    try:
        parse_expression(text)
    except StudyError as error:
        raise ValueError(str(error)) from None
    return text


Expression = Annotated[str, AfterValidator(_check_expression)]


class Statistic(StrictModel):
    statistic: Literal["mean", "total", "sd", "median", "quantile", "share", "count"]
    """What to compute, weighted where there are weights."""
    of: Expression
    """A numeric column or expression; for `share` and `count`, a condition."""
    by: tuple[str, ...] = ()
    """Columns within whose groups the statistic must hold."""
    probability: float | None = Field(None, gt=0, lt=1)
    """Which quantile."""
    tolerance: float = Field(0.1, ge=0)
    """The largest relative error."""

    @model_validator(mode="after")
    def _check_probability(self) -> Self:
        if (self.statistic == "quantile") != (self.probability is not None):
            raise ValueError("a quantile needs a `probability`, and no other statistic takes one")
        return self

    @property
    def label(self) -> str:
        what = f"{self.probability} quantile" if self.probability else self.statistic
        return f"{what} of {self.of}" + (f" by {', '.join(self.by)}" if self.by else "")

    @property
    def limit(self) -> float:
        return self.tolerance

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.of,)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*list_referenced_columns(self.of), *self.by)))


class CrossTable(StrictModel):
    columns: tuple[str, ...] = Field(min_length=1, max_length=6)
    """The columns to cross-tabulate. Numbers are cut at their deciles."""
    tolerance: float = Field(0.05, ge=0, le=1)
    """The largest share of rows in the wrong cell, beyond sampling noise."""

    @property
    def label(self) -> str:
        return f"table of {' by '.join(self.columns)}"

    @property
    def limit(self) -> float:
        return self.tolerance

    @property
    def expressions(self) -> tuple[str, ...]:
        return ()

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.columns))


class Regression(StrictModel):
    response: Expression
    """A numeric column or expression; for the logistic family, a condition."""
    predictors: tuple[Expression, ...] = Field(min_length=1)
    """Columns or expressions. A category gets a term for each level but the first."""
    family: Literal["linear", "logistic", "poisson"] = "linear"
    """The kind of model."""
    overlap: float = Field(0.5, le=1)
    """The least overlap of the worst coefficient's confidential and synthetic 95% intervals."""

    @property
    def label(self) -> str:
        return f"{self.family} regression of {self.response} on {', '.join(self.predictors)}"

    @property
    def limit(self) -> float:
        return self.overlap

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.response, *self.predictors)

    @property
    def needs(self) -> tuple[str, ...]:
        return list_referenced_columns(*self.expressions)


class MixedModel(Regression):
    groups: tuple[str, ...] = Field(min_length=1, max_length=3)
    """The ids whose groups each get a random intercept: a school's, or a panel's person's."""
    slopes: tuple[Expression, ...] = ()
    """Numbers that get a random slope in the first of `groups`."""
    tolerance: float = Field(0.2, ge=0)
    """The largest relative error of a random effect's variance."""

    @property
    def label(self) -> str:
        slopes = f" and slopes on {', '.join(self.slopes)}" if self.slopes else ""
        return f"{super().label}, with random effects of {', '.join(self.groups)}{slopes}"

    @property
    def expressions(self) -> tuple[str, ...]:
        return (*super().expressions, *self.slopes)


class _TimeToEvent(StrictModel):
    time: Expression
    """The time to the event or to censoring: a number, or a difference of dates."""
    event: Expression
    """A condition that holds if the event occurred, and not if the row is censored."""


class CoxModel(_TimeToEvent):
    predictors: tuple[Expression, ...] = Field(min_length=1)
    """Columns or expressions. A category gets a term for each level but the first."""
    overlap: float = Field(0.5, le=1)
    """The least overlap of the worst coefficient's confidential and synthetic 95% intervals."""

    @property
    def label(self) -> str:
        return f"Cox model of {self.time} until {self.event}, on {', '.join(self.predictors)}"

    @property
    def limit(self) -> float:
        return self.overlap

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.time, self.event, *self.predictors)

    @property
    def needs(self) -> tuple[str, ...]:
        return list_referenced_columns(*self.expressions)


class SurvivalCurve(_TimeToEvent):
    by: tuple[str, ...] = ()
    """Columns whose groups each get a Kaplan-Meier curve."""
    tolerance: float = Field(0.05, ge=0, le=1)
    """The largest gap between the confidential and synthetic probabilities of survival."""

    @property
    def label(self) -> str:
        groups = f", by {', '.join(self.by)}" if self.by else ""
        return f"survival curve of {self.time} until {self.event}{groups}"

    @property
    def limit(self) -> float:
        return self.tolerance

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.time, self.event)

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*list_referenced_columns(*self.expressions), *self.by)))


Analysis = Statistic | CrossTable | Regression | CoxModel | SurvivalCurve


class UseCase(StrictModel):
    name: str = Field(min_length=1)
    """How the guide and the dossier refer to it."""
    description: str = ""
    """Who needs it, and what for."""
    where: Expression | None = None
    """A condition that picks the rows it concerns."""
    statistics: tuple[Statistic, ...] = ()
    """Figures that must be close to the confidential ones."""
    tables: tuple[CrossTable, ...] = ()
    """Cross-tabulations that must be close."""
    regressions: tuple[Regression, ...] = ()
    """Models that must lead to the same conclusions."""
    blocking: bool = True
    """Whether a miss stops the release. Otherwise the guide only lists it as not supported."""
    mixed_models: tuple[MixedModel, ...] = ()
    """Regressions with random effects, whose coefficients and variances must be close."""
    cox_models: tuple[CoxModel, ...] = ()
    """Proportional hazards models that must lead to the same conclusions."""
    survival_curves: tuple[SurvivalCurve, ...] = ()
    """Kaplan-Meier curves that must be close."""
    table: str | None = None
    """Among related tables, the one whose rows it analyses. A parent's column is `parent.name`."""

    @property
    def analyses(self) -> tuple[Analysis, ...]:
        return (
            *self.statistics, *self.tables, *self.regressions, *self.mixed_models,
            *self.cox_models, *self.survival_curves,
        )  # fmt: skip

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that it needs, in the order of mention."""
        required = (name for analysis in self.analyses for name in analysis.needs)
        return tuple(dict.fromkeys((*required, *list_referenced_columns(self.where))))

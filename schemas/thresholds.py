"""The limits that a candidate must meet, and what the loop may try."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, Literal, Self, get_args

import yaml
from pydantic import Field, model_validator

from synthwright.core.errors import format_suggestion
from synthwright.core.verdict import MetricCategory
from synthwright.schemas.base import StrictModel
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.plan import Plan
from synthwright.schemas.use_cases import Expression

Preset = Literal["public-release", "restricted-access", "code-testing"]
RemedyName = Literal[
    "order", "predictors", "strata", "method", "calibration", "protection", "leaf_size",
    "smoothing", "pooling", "implicates",
]  # fmt: skip

OUTLIERS, SMALL_GROUPS = "outliers", "small_groups"


class Threshold(StrictModel):
    """A limit on a metric. A bare number stands for its `limit`."""

    metric: str | None = None
    """The metric to limit; the check's own name when left out."""
    limit: float | None = None
    """The most that is allowed, or the least where higher is better."""
    columns: tuple[str, ...] = ()
    """The columns to measure; all of them when left out."""
    subgroup: str | None = None
    """A name under `subgroups`; for risk, also `outliers` or `small_groups`."""
    blocking: bool | None = None
    """Whether a miss stops the release; when left out, it does unless the preset says not."""
    baseline: Literal["holdout", "training"] = "holdout"
    """For `copied_rows`: `training` takes the chance rate from training rows, leaving one out."""
    source: str = ""
    """Where the limit comes from, for the review board."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        return {"limit": value} if isinstance(value, int | float | str) else value


class ResolvedThreshold(StrictModel):
    """A threshold with nothing left out."""

    name: str
    metric: str
    limit: float
    columns: tuple[str, ...] = ()
    subgroup: str | None = None
    blocking: bool = True
    baseline: Literal["holdout", "training"] = "holdout"
    source: str = ""


@cache
def load_preset_checks(preset: str) -> Mapping[str, Mapping[str, Any]]:
    """The strictest preset on risk, as this one changes it."""
    directory = files("synthwright.config") / "presets"
    base, preset_overrides = (
        yaml.safe_load((directory / f"{name}.yaml").read_bytes())
        for name in ("public-release", preset)
    )
    return {name: check | preset_overrides.get(name, {}) for name, check in base.items()}


class Thresholds(StrictModel):
    preset: Preset = "public-release"
    """The named set of limits to start from."""
    checks: dict[str, Threshold] = Field(default_factory=dict)
    """Further checks, by name. One with the name of a preset's check changes that check."""
    subgroups: dict[str, Expression] = Field(default_factory=dict)
    """Named conditions. Utility and risk are reported within each, and a check may name one."""
    confidence: float = Field(0.95, ge=0.9, lt=1)
    """The one-sided confidence of each bound."""

    def resolve_limits(self) -> tuple[ResolvedThreshold, ...]:
        """The preset's checks as the study changes them, then the study's own."""
        preset = load_preset_checks(self.preset)
        return tuple(
            ResolvedThreshold(**self._merge_check(name)) for name in {**preset, **self.checks}
        )

    def is_blocking_by_default(self, name: str) -> bool:
        """Whether the check `name` blocks a release if the study leaves `blocking` out."""
        return bool(load_preset_checks(self.preset).get(name, {}).get("blocking", True))

    def _merge_check(self, name: str) -> dict[str, Any]:
        overrides = self.checks.get(name, Threshold()).model_dump(exclude_defaults=True)
        if "limit" in overrides:
            overrides.setdefault("source", "Set by the study.")
        return {
            "name": name,
            "metric": name,
            **load_preset_checks(self.preset).get(name, {}),
            **overrides,
        }

    @model_validator(mode="after")
    def _validate_checks(self) -> Self:
        if {OUTLIERS, SMALL_GROUPS} & set(self.subgroups):
            raise ValueError(f"the subgroups {OUTLIERS} and {SMALL_GROUPS} are built in")
        for name in self.checks:
            if problem := self._find_error(self._merge_check(name)):
                raise ValueError(f"the check {name!r} {problem}")
        return self

    def _find_error(self, check: Mapping[str, Any]) -> str | None:
        metric, subgroup = check["metric"], check.get("subgroup")
        if metric not in METRICS:
            valid_names = [*METRICS, *load_preset_checks(self.preset)]
            return f"names no known metric.{format_suggestion(metric, valid_names)}"
        if "limit" not in check:
            return "needs a `limit`"
        if check.get("baseline") == "training" and metric != "copied_rows":
            return "cannot take its baseline from the training rows; only copied_rows can"
        if METRICS[metric].is_per_use_case and (subgroup or check.get("columns")):
            return "applies to every use case, so it takes no `columns` and no `subgroup`"
        if METRICS[metric].is_audited and (subgroup or check.get("columns")):
            return "selects its own targets, so it takes no `columns` and no `subgroup`"
        if METRICS[metric].is_relational and (subgroup or check.get("columns")):
            return "spans all related tables, so it takes no `columns` and no `subgroup`"
        built_in = (
            [OUTLIERS, SMALL_GROUPS] if METRICS[metric].concern is MetricCategory.RISK else []
        )
        subgroups = [*self.subgroups, *built_in]
        if subgroup is not None and subgroup not in subgroups:
            return f"names a subgroup that is not declared.{format_suggestion(subgroup, subgroups)}"
        return None


class Loop(StrictModel):
    attempts: int = Field(4, ge=1, le=20)
    """How many candidates to draw before giving up. All of `plans` are always drawn."""
    remedies: tuple[RemedyName, ...] = get_args(RemedyName)
    """The kinds of change that the loop may make to the plan. `implicates` has no effect."""
    plans: tuple[Plan, ...] = Field((), max_length=10)
    """Further plans, each as its changes to `synthesis`. The best that passes is released."""

    @property
    def max_attempts(self) -> int:
        return max(self.attempts, 1 + len(self.plans))

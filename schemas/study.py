"""Step 0: everything that is agreed before the data are read."""

import hashlib
from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from pydantic_core import to_json

from synthwright.core.dataset import DatasetSchema
from synthwright.schemas.base import StrictModel
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.differential_privacy import DifferentialPrivacy
from synthwright.schemas.input import Input
from synthwright.schemas.operations import Operations
from synthwright.schemas.plan import Plan
from synthwright.schemas.preprocessing import Gold
from synthwright.schemas.release import Release, Review
from synthwright.schemas.structure import (
    Cluster,
    Grouping,
    Households,
    IdColumns,
    Panel,
    Survey,
    list_id_columns,
)
from synthwright.schemas.tables import TableName, TableSpec, build_dataset_schema
from synthwright.schemas.thresholds import Loop, Thresholds
from synthwright.schemas.use_cases import UseCase
from synthwright.schemas.validation_server import Validation


class Study(StrictModel):
    name: str = Field("study", pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")
    """Names the study's folder and its runs: letters, digits, dashes and underscores."""
    description: str = ""
    """What the data are, in words fit for the public."""
    use_cases: tuple[UseCase, ...] = ()
    """The analyses that the release must support."""
    input: Input | None = None
    """The confidential data. The Python functions take a data frame in its place."""
    columns: dict[str, ColumnSpec] = Field(default_factory=dict)
    """Types, roles and domains."""
    rules: tuple[str, ...] = ()
    """Conditions that hold in every row, confidential or synthetic."""
    households: Households | None = None
    """For people within households."""
    panel: Panel | None = None
    """For the same people over time."""
    survey: Survey = Survey()
    """The sample's design, and the totals that its weights must meet."""
    gold: Gold = Gold()
    """Step 1: preprocessing and the holdout."""
    synthesis: Plan = Plan()
    """Step 2: the first plan to try."""
    thresholds: Thresholds = Thresholds()
    """Step 3: the limits on utility and risk."""
    loop: Loop = Loop()
    """What may be tried when a candidate fails."""
    review: Review = Review()
    """The qualitative checklist for the review board."""
    release: Release = Release()
    """Step 4: the public package and its approval."""
    validation: Validation = Validation()
    """How data users may check an analysis against the confidential data."""
    operations: Operations = Operations()
    """Schedules, triggers and retention."""
    differential_privacy: DifferentialPrivacy | None = None
    """A formal guarantee for the whole release, on the columns that `columns` declares."""
    drafted_from_data: bool = False
    """Written by `init`: the study holds facts that were learned from the confidential rows."""
    tables: dict[TableName, TableSpec] = Field(default_factory=dict)
    """Related tables, in place of `input`, `columns` and `rules`."""
    clusters: tuple[Cluster, ...] = ()
    """Nested levels above the person, outermost first, such as schools and then classes."""

    @property
    def dataset_schema(self) -> DatasetSchema:
        """The keys of `tables`, which must not be empty."""
        return build_dataset_schema(self.tables)

    @property
    def inputs(self) -> dict[str, Input]:
        """`input` under the study's name, or the input of each of `tables` under its name."""
        sources = {self.name: self.input} | {n: table.input for n, table in self.tables.items()}
        return {name: source for name, source in sources.items() if source is not None}

    @property
    def cluster_columns(self) -> tuple[str, ...]:
        """The id columns of `clusters`, outermost first."""
        return tuple(cluster.id for cluster in self.clusters)

    @property
    def grouping(self) -> Grouping | None:
        return self.households or self.panel

    @property
    def unit(self) -> IdColumns | None:
        """The column or columns that identify the unit of privacy, if the study names any."""
        return self.grouping.id if self.grouping else self.gold.unit

    @property
    def unit_columns(self) -> tuple[str, ...]:
        return list_id_columns(self.unit)

    @model_validator(mode="after")
    def _check_single_unit(self) -> Self:
        if self.households and self.panel:
            raise ValueError("give `households` or `panel`, not both")
        if self.gold.unit and set(list_id_columns(self.gold.unit)) != set(self.unit_columns):
            raise ValueError("gold.unit differs from the id of `households` or `panel`; remove it")
        return self

    @field_validator("tables")
    @classmethod
    def _check_keys(cls, tables: dict[str, TableSpec]) -> dict[str, TableSpec]:
        if tables:
            build_dataset_schema(tables)
        return tables

    @model_validator(mode="after")
    def _check_single_table_keys(self) -> Self:
        remedies = {
            "input": (self.input, "give each table its own"),
            "columns": (self.columns, "give each table its own"),
            "rules": (self.rules, "give each table its own"),
            "gold.steps": (self.gold.steps, "give each table its own `steps`"),
            "gold.unit": (self.gold.unit, "give one table `privacy_unit: true`"),
            "households": (self.households, "link the members' table by `foreign_keys`"),
            "panel": (self.panel, "give the table of records a foreign key and a `time`"),
            "clusters": (self.clusters, "give the clusters a table, linked by `foreign_keys`"),
            "survey": (self.survey != Survey(), "only `role: weight` applies to related tables"),
            "validation": (
                self.validation.users or self.validation.staff,
                "a request is answered from one table, so leave out its `users` and `staff`",
            ),
            "differential_privacy": (
                self.differential_privacy,
                "its guarantee covers one table, so join or aggregate the tables into one",
            ),
        }
        for key, (value, remedy) in remedies.items():
            if self.tables and value:
                raise ValueError(f"`{key}` cannot be used with `tables`; {remedy}")
        return self

    @model_validator(mode="after")
    def _check_cluster_ids(self) -> Self:
        names = self.cluster_columns
        if len(set(names)) < len(names):
            raise ValueError("clusters: an id is listed twice")
        if self.grouping and set(self.unit_columns) <= set(names):
            raise ValueError("clusters: the id of `households` or `panel` cannot be a cluster too")
        if self.panel and self.panel.time in names:
            raise ValueError("clusters: panel.time cannot be the id of a cluster")
        return self

    def resolve_plans(self) -> tuple[Plan, ...]:
        """`synthesis`, then each of `loop.plans` with the keys that it leaves out inherited."""
        return (self.synthesis, *map(self.synthesis.apply_overrides, self.loop.plans))

    def dump_settings(self) -> dict[str, Any]:
        """The keys that bear on the files drawn, where they differ from what they would inherit.

        `input` is left out, since an input is identified by its rows.
        """
        exclude: Any = {"operations": True, "input": True, "tables": {"__all__": {"input"}}}
        settings = self.model_dump(mode="json", exclude_defaults=True, exclude=exclude)
        for name, check in settings.get("thresholds", {}).get("checks", {}).items():
            if check.get("blocking") and self.thresholds.is_blocking_by_default(name):
                del check["blocking"]
        if self.loop.plans:
            settings["loop"]["plans"] = [
                plan.model_dump(mode="json", exclude_defaults=True)
                for plan in self.resolve_plans()[1:]
            ]
        return settings

    def hash_settings(self) -> str:
        """SHA-256 of `dump_settings`, which a new key leaves unchanged until a study sets it."""
        return hashlib.sha256(to_json(self.dump_settings())).hexdigest()

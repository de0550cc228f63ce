"""Related tables: where each one is, and the keys that link them."""

from collections.abc import Mapping
from graphlib import CycleError
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from synthwright.core.dataset import DatasetSchema, ForeignKey, TableSchema
from synthwright.core.errors import format_suggestion
from synthwright.schemas.base import StrictModel
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input
from synthwright.schemas.preprocessing import PreprocessingStep
from synthwright.schemas.structure import IdColumns, list_id_columns

TableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]


class ForeignKeySpec(StrictModel):
    columns: IdColumns
    """The columns that hold the parent's primary key, in its order. `a.b` is read from parent a."""
    references: str
    """The parent table."""
    name: TableName | None = None
    """What rules call the parent, as in `patients.born`; the parent table's name when left out."""
    optional: bool = False
    """Whether the key may be blank, in a row that has no such parent."""
    on_orphan: Literal["stop", "drop"] = "stop"
    """Whether rows whose parent is missing stop the run, or are dropped and counted."""


class TableSpec(StrictModel):
    input: Input | None = None
    """The table's file or query. The Python functions take a data frame in its place."""
    primary_key: IdColumns | None = None
    """The column or columns that identify a row. A table that others refer to needs one."""
    foreign_keys: tuple[ForeignKeySpec, ...] = ()
    """The table's parents."""
    public: bool = False
    """Whether the table is released unchanged, with its real keys. It must describe no person."""
    implicit: bool = False
    """Whether the table has no input, and its rows are the distinct keys that refer to it."""
    privacy_unit: bool = False
    """Whether its rows are the people or households to protect; by default, the top table's are."""
    time: str | None = None
    """The number or date that orders the rows of one parent."""
    columns: dict[str, ColumnSpec] = Field(default_factory=dict)
    """Types, roles and domains."""
    rules: tuple[str, ...] = ()
    """Conditions that hold in every row. They may name a parent's column, as `patients.born`."""
    steps: tuple[PreprocessingStep, ...] = ()
    """Preprocessing, as `gold.steps` is for one table. Keys are matched after it."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.public and (self.implicit or self.privacy_unit):
            raise ValueError("a `public` table can be neither `implicit` nor the `privacy_unit`")
        if self.implicit and (
            self.input or self.foreign_keys or self.time or self.columns or self.rules or self.steps
        ):
            raise ValueError("an `implicit` table takes only `primary_key` and `privacy_unit`")
        return self


def build_dataset_schema(specs: Mapping[str, TableSpec]) -> DatasetSchema:
    """The schema that `specs` declare. Raises `ValueError` if their keys are inconsistent."""
    tables = {name: _build_table_schema(name, specs) for name in specs}
    if len({name.lower() for name in specs}) < len(specs):
        raise ValueError("two table names differ only in case; rename one")
    try:
        schema = DatasetSchema.from_unordered(tables.values(), _choose_unit_table(specs, tables))
    except CycleError as error:
        raise ValueError(
            f"the foreign keys form a cycle: {' -> '.join(reversed(error.args[1]))}. Remove one of "
            "them, and give its column `role: identifier`"
        ) from None
    _check_links(schema)
    return schema


def _build_table_schema(name: str, specs: Mapping[str, TableSpec]) -> TableSchema:
    spec = specs[name]
    keys = tuple(
        ForeignKey(
            name, k.name or k.references, list_id_columns(k.columns), k.references, k.optional
        )
        for k in spec.foreign_keys
    )
    for key in keys:
        if key.parent not in specs:
            hint = format_suggestion(key.parent, specs) or f" The tables are: {', '.join(specs)}"
            raise ValueError(f"{name} references {key.parent!r}, which is not a table.{hint}")
        parent = specs[key.parent]
        parent_key = list_id_columns(parent.primary_key)
        if not parent_key:
            raise ValueError(f"{name} references {key.parent}, so give that a `primary_key`")
        if len(parent_key) != len(key.columns):
            raise ValueError(
                f"{name} references {key.parent} by {', '.join(key.columns)}, but its primary key "
                f"is {', '.join(parent_key)}; give one column for each part, in that order"
            )
        if set(parent_key) == set(key.columns) and parent_key != key.columns:
            raise ValueError(
                f"{name} references {key.parent} by its columns in another order; "
                f"write [{', '.join(parent_key)}]"
            )
        if spec.public and not parent.public:
            raise ValueError(
                f"{name} is public, but references the private table {key.parent}, whose keys it "
                f"would release; remove `public` from {name}"
            )
        if sum(other.name == key.name for other in keys) > 1:
            raise ValueError(f"{name} has two foreign keys called {key.name}; give each a `name`")
    primary_key = list_id_columns(spec.primary_key)
    return TableSchema(name, primary_key, keys, spec.public, spec.implicit, spec.time)


def _choose_unit_table(specs: Mapping[str, TableSpec], tables: Mapping[str, TableSchema]) -> str:
    if declared_names := [name for name, spec in specs.items() if spec.privacy_unit]:
        if len(declared_names) > 1:
            raise ValueError(f"only one of {', '.join(declared_names)} can be the `privacy_unit`")
        return declared_names[0]
    private_names = [name for name, table in tables.items() if not table.is_public]
    if not private_names:
        raise ValueError("every table is `public`, so nothing is left to synthesize")
    root_names = [
        name
        for name in private_names
        if not any(key.parent in private_names for key in tables[name].foreign_keys)
    ]
    if len(root_names) > 1:
        raise ValueError(
            f"{', '.join(root_names)} have no private parent. Link them by `foreign_keys`, or give "
            "`privacy_unit: true` to the table of people or households"
        )
    return (root_names or private_names)[0]  # With no root there is a cycle.


def _check_links(schema: DatasetSchema) -> None:
    for name in schema.partitioned_names[1:]:
        key = schema.get_owner_key(name)
        if key is None or key.parent not in schema.partitioned_names:
            raise ValueError(
                f"each row of {name} must belong to a row of {schema.unit_table}, the privacy "
                "unit, so that foreign key cannot be `optional`; use `on_orphan: drop`"
            )
    linked_names = {schema.unit_table}
    private_keys = [key for key in schema.foreign_keys if not schema[key.parent].is_public]
    for _ in schema.tables:
        for key in private_keys:
            if linked_names & {key.table, key.parent}:
                linked_names |= {key.table, key.parent}
    if unlinked_names := [name for name in schema.private_names if name not in linked_names]:
        raise ValueError(
            f"no foreign key links {', '.join(unlinked_names)} to {schema.unit_table}, the privacy "
            "unit. Add one, or synthesize unrelated tables in studies of their own"
        )
    for table in schema.tables:
        if table.is_implicit and not schema.list_child_keys(table.name):
            raise ValueError(f"{table.name} is `implicit`, but no foreign key references it")
        for index, key in enumerate(table.foreign_keys):
            for through_key, _ in map(table.split_key_part, key.columns):
                if through_key is not None and through_key not in table.foreign_keys[:index]:
                    raise ValueError(
                        f"the foreign key from {table.name} to {key.parent} reads a column of "
                        f"{through_key.name}, so list it after that one"
                    )

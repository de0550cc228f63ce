"""The output of Step 2: implicates and their provenance."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum

from synthwright.core.arrays import Ints, Mask
from synthwright.core.dataset import Dataset
from synthwright.core.guarantee import Guarantee
from synthwright.core.sample_design import ReplicateSet
from synthwright.core.table import Table


class CombiningRule(StrEnum):
    """How estimates from the implicates become one estimate and its standard error."""

    SIMPLE = "simple"  # Raab, Nowok and Dibben, from fitted parameters.
    PROPER = "proper"  # Raab, Nowok and Dibben, from posterior draws.
    FULL = "full"  # Raghunathan, Reiter and Rubin.
    PARTIAL = "partial"  # Reiter, for partial synthesis.

    @property
    def min_implicates(self) -> int:
        """Two of the rules estimate a variance from the spread between implicates."""
        return {CombiningRule.FULL: 20, CombiningRule.PARTIAL: 2}.get(self, 1)


@dataclass(frozen=True)
class DesignColumns:
    """The released columns that say which rows are not independent."""

    strata: str | None
    clusters: tuple[str, ...]  # Together they identify a cluster. If empty, each row is one.
    ids: tuple[str, ...]  # The generated ids of clusters and units.
    max_df: int  # The confidential design's degrees of freedom, rounded down.


@dataclass(frozen=True)
class Provenance:
    """How the implicates were made. It holds no confidential value."""

    methods: Mapping[str, str]  # Each synthesized column's method, in visit order.
    rule: CombiningRule | None  # None where no rule is known to give valid intervals.
    training_rows: int
    kept: tuple[str, ...] = ()  # Columns that are real in every row.
    some_rows_kept: bool = False
    clamped: Mapping[str, int] = field(default_factory=dict)  # Values forced into a rule.
    notices: tuple[str, ...] = ()
    # The exact relations found and kept. They name no rare label and no single unit's value.
    relations: tuple[str, ...] = ()
    variance_inflation: float = 1.0  # Multiplies the variance of `rule`, for the synthesis bias.
    replicate_sets: tuple[ReplicateSet, ...] = ()  # Generated columns, which are not in `methods`.
    guarantee: Guarantee | None = None  # Of differential privacy. `training_rows` is then noisy.
    design: DesignColumns | None = None  # Stated only with `rule`, if rows are not independent.

    @property
    def is_partial(self) -> bool:
        return bool(self.kept) or self.some_rows_kept

    def select_table(self, name: str) -> Provenance:
        """Of related tables, whose columns are named `table.column`, the part on table `name`."""
        prefix = f"{name}."

        def select_entries[Value](entries: Mapping[str, Value]) -> dict[str, Value]:
            return {k.removeprefix(prefix): v for k, v in entries.items() if k.startswith(prefix)}

        return replace(
            self,
            methods=select_entries(self.methods),
            kept=tuple(select_entries(dict.fromkeys(self.kept))),
            clamped=select_entries(self.clamped),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Candidate[Data: (Table, Dataset) = Table]:
    """One attempt's implicates. Their columns carry only the labels that may be released."""

    implicates: tuple[Data, ...]
    provenance: Provenance
    source_rows: Ints | None = None  # In partial synthesis, the training row behind each row.
    replaced: Mask | None = None  # Where some rows are kept, those that are not.
    extra_columns: tuple[Table, ...] = ()  # What another tool's files hold besides the implicates.
    # The same three for related tables, where a table that has none has no entry.
    source_rows_by_table: Mapping[str, Ints] = field(default_factory=dict)
    replaced_by_table: Mapping[str, Mask] = field(default_factory=dict)
    extra_columns_by_table: Mapping[str, tuple[Table, ...]] = field(default_factory=dict)
    # Of a large table, each training row's block. `list_block_slices` gives the blocks' output.
    source_blocks: Ints | None = None

    def select_table(self: Candidate[Dataset], name: str) -> Candidate[Table]:
        """The candidate of the table `name` alone."""
        provenance = replace(
            self.provenance.select_table(name), some_rows_kept=name in self.replaced_by_table
        )
        return Candidate(
            tuple(implicate.tables[name] for implicate in self.implicates),
            provenance,
            self.source_rows_by_table.get(name),
            self.replaced_by_table.get(name),
            self.extra_columns_by_table.get(name, ()),
        )


@dataclass(frozen=True, repr=False, eq=False)
class PartialImplicate(Table):
    """An implicate of a partial synthesis, which was made from every row and had no holdout."""

    provenance: Provenance = field(kw_only=True)

    @classmethod
    def from_table(cls, table: Table, provenance: Provenance) -> PartialImplicate:
        values = {each.name: getattr(table, each.name) for each in fields(Table)}
        return cls(**values, provenance=provenance)

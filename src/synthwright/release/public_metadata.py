"""The allow-list of publishable metadata. Public documents are rendered only from these types."""

from dataclasses import dataclass, replace
from enum import StrEnum

from synthwright.core.candidate import CombiningRule, DesignColumns
from synthwright.core.column import ColumnType
from synthwright.core.sample_design import ReplicateSet
from synthwright.release.audience import Restriction
from synthwright.release.privacy_statement import PrivacyStatement
from synthwright.schemas.release import Detail, Format, Licence


@dataclass(frozen=True)
class PublicCode:
    """A value that occurs in the released files."""

    value: str
    label: str | None


@dataclass(frozen=True)
class PublicColumn:
    name: str
    label: str | None
    kind: ColumnType
    levels: tuple[PublicCode, ...]
    missing_codes: tuple[PublicCode, ...]
    has_blanks: bool
    has_variation: bool
    is_integer: bool
    is_duration: bool
    date_pattern: str | None  # For `strptime`; None if no one pattern reads the dates.
    text_pattern: str | None  # The study's `format` for the dates, unless they are in ISO 8601.
    is_weight: bool
    is_kept: bool


class SupportLevel(StrEnum):
    SUPPORTED = "Supported"
    CAUTION = "Use with care"
    UNSUPPORTED = "Not supported"
    UNTESTED = "Not tested"


@dataclass(frozen=True)
class UseAssessment:
    """A row of the fitness-for-use table."""

    name: str
    description: str
    support: SupportLevel
    evidence: str
    analyses: tuple[str, ...] = ()
    expressions: tuple[str, ...] = ()  # The parts of `analyses` that come from the study.


@dataclass(frozen=True)
class RelationshipBands:
    """Pairs of column names, by error band."""

    low_error: tuple[tuple[str, ...], ...]
    medium_error: tuple[tuple[str, ...], ...]
    high_error: tuple[tuple[str, ...], ...]
    is_incomplete: bool


@dataclass(frozen=True)
class PublicMethod:
    detail: Detail
    is_partial: bool
    some_rows_kept: bool
    rule: CombiningRule | None
    variance_inflation: float  # Rounded up to a coarse grid.
    training_row_count: int  # Rounded.
    models: tuple[str, ...]  # Empty at minimal detail.
    visit_sequence: tuple[tuple[str, str], ...]  # Column and model, at full detail.
    constraints: tuple[str, ...]  # At full detail.
    design: DesignColumns | None = None


@dataclass(frozen=True)
class EditionChanges:
    """How a release differs from the study's last one."""

    number: int
    changes: tuple[str, ...]  # Fixed sentences.
    added_columns: tuple[str, ...]
    removed_columns: tuple[str, ...]
    support: SupportLevel  # For comparisons between the two.


@dataclass(frozen=True)
class DataFile:
    name: str
    implicate: int
    format: Format
    size: int
    sha256: str
    format_version: int | None = None  # Of a SAS transport file: 5 or 8.
    table: str = ""  # Which of related tables it holds.


@dataclass(frozen=True)
class PublicForeignKey:
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]
    has_parent_file: bool
    is_direct: bool  # False if some of `columns` are read from another parent.


@dataclass(frozen=True)
class PublicTable:
    """One of related tables. Its columns are in the package's, as `table.column`."""

    name: str
    row_count: int  # In the first implicate.
    is_public: bool
    primary_key: tuple[str, ...]
    foreign_keys: tuple[PublicForeignKey, ...]
    unit_columns: tuple[str, ...]  # Those that identify the privacy unit, if it has them.


@dataclass(frozen=True)
class PublicPackage:
    name: str
    title: str
    description: str
    version: str
    year: int
    publisher: str | None
    contact: str | None
    source: str | None
    licence: Licence | None
    row_count: int
    implicate_count: int
    files: tuple[DataFile, ...]
    columns: tuple[PublicColumn, ...]
    unit_id: str | None  # The column that identifies households, or a panel's units.
    declared_uses: tuple[UseAssessment, ...]
    general_uses: tuple[UseAssessment, ...]
    relationships: RelationshipBands
    untested: tuple[str, ...]
    method: PublicMethod
    offers_validation: bool
    replicate_sets: tuple[ReplicateSet, ...] = ()
    edition: EditionChanges | None = None
    noise_steps: tuple[tuple[str, str], ...] = ()  # Fixed names and sentences.
    privacy: PrivacyStatement | None = None
    restriction: Restriction | None = None
    has_named_version: bool = True  # False if `version` is a fingerprint of the implicates.
    tables: tuple[PublicTable, ...] = ()

    def list_columns(self, table_name: str) -> tuple[PublicColumn, ...]:
        """The columns of one table, under their own names. A single table's name is empty."""
        prefix = table_name and f"{table_name}."
        return tuple(
            replace(column, name=column.name.removeprefix(prefix))
            for column in self.columns
            if column.name.startswith(prefix)
        )

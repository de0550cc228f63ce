"""Step 1: read the input, preprocess it, exclude identifiers, and validate the rest."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from synthwright.core.arrays import Ints
from synthwright.core.column import ColumnType, Role
from synthwright.core.errors import DataError, StudyError
from synthwright.core.gold import PreprocessingReport
from synthwright.core.sample_design import SampleDesign
from synthwright.core.spill import spill_array
from synthwright.core.table import Table
from synthwright.gold.clusters import check_clusters, hash_cluster_ids
from synthwright.gold.content_loss import check_content_loss
from synthwright.gold.data_warnings import collect_data_warnings
from synthwright.gold.groups import apply_grouping, sort_group_rows, validate_groups
from synthwright.gold.identifier_detection import EXCLUDED_ROLES, format_exclusion_warnings
from synthwright.gold.input_hash import hash_input_in_background
from synthwright.gold.preparation import InputData, prepare_input, read_source, resolve_source
from synthwright.gold.preprocessing import drop_unused_levels, resolve_input_specs
from synthwright.gold.replicate_detection import drop_replicates
from synthwright.gold.sample_design import (
    build_sample_design,
    describe_replicate_sets,
    select_excluded_columns,
)
from synthwright.gold.schema_alignment import align_schema, build_column_specs, read_with_schema
from synthwright.gold.schema_validation import validate_gold
from synthwright.gold.survey_design import renumber_design
from synthwright.gold.unit_hashes import hash_id_strings, hash_ids
from synthwright.io import limits
from synthwright.io.formatting import list_distinct_strings
from synthwright.io.table_builder import format_name_list
from synthwright.schemas.study import Study


@dataclass(frozen=True, repr=False)
class GoldTable:
    """The result of Step 1 before the holdout is split off."""

    table: Table
    preparation: PreprocessingReport
    excluded: Table  # The same rows' columns that are not released.
    id_column: str | None
    unvalidated: Table  # Every column, and also the rows that were set aside.
    design: SampleDesign

    def hash_id_aliases(self) -> tuple[Ints, ...]:
        """Hash each row's id in every form under which an earlier release may have stored it."""
        table = self.excluded
        if self.id_column not in table.names:
            return ()
        assert self.id_column is not None
        is_text = table.get_column(self.id_column).kind is ColumnType.CATEGORY
        is_blank = table.frame[self.id_column].isna().to_numpy()
        hash_functions = (hash_ids, hash_id_strings) if is_text else (hash_ids,)
        return tuple(
            spill_array(np.where(is_blank, -1, f(table, self.id_column))) for f in hash_functions
        )

    def collect_identifier_values(self) -> dict[str, pa.Array]:
        """Collect the values of identifier and free-text columns, by column, for the leak scan."""
        table = self.unvalidated
        names = [column.name for column in table.columns if column.role in EXCLUDED_ROLES]
        return {name: list_distinct_strings(table, name) for name in names}


def build_table_and_report(
    study: Study, data: InputData | None = None, *, failing_rows_path: Path | None = None
) -> tuple[Table, PreprocessingReport]:
    """Call `build_gold_table`, and return only its table and its preprocessing report."""
    gold = build_gold_table(study, data, failing_rows_path=failing_rows_path)
    return gold.table, gold.preparation


def build_gold_table(
    study: Study,
    data: InputData | None = None,
    *,
    failing_rows_path: Path | None = None,
    allows_content_loss: bool = False,
    key_names: Collection[str] = (),
) -> GoldTable:
    """Read, preprocess and validate the input of `study`, and exclude its identifiers.

    `data` overrides the study's input. Rows that violate the schema are written to
    `failing_rows_path`. `allows_content_loss` is for a table that will not be synthesized.
    `key_names` are the columns that link it to related tables.
    """
    source = resolve_source(study, data)
    with hash_input_in_background(source, study) as get_input_hash:
        read_result = read_source(source, resolve_input_specs(study), study)
        prepared = prepare_input(read_result.table, study, key_names)
        detection = prepared.detection
        table, code_warnings = prepared.detect_codes(study)
        table, validation_messages, drop_messages = _validate_rows(table, study, failing_rows_path)
        table, renumbering_messages = renumber_design(table, study.survey)
        check_clusters(table, study)
        table = hash_cluster_ids(table, study)
        exclusion_warnings = format_exclusion_warnings(_drop_columns(table, key_names))
        modelled = drop_replicates(table, sets := prepared.replicate_sets)
        if undeclared_names := _find_undeclared_columns(modelled, read_result.table, study):
            exclusion_warnings.append(
                "Dropped, since the study does not list them: "
                f"{format_name_list(undeclared_names)}."
            )
        excluded_names = [c.name for c in modelled.columns if c.role in EXCLUDED_ROLES]
        released = _drop_columns(modelled, {*excluded_names, *undeclared_names})
        _check_columns(released, may_be_empty=bool(key_names))
        excluded = select_excluded_columns(table, released, sets)
        if not allows_content_loss:
            check_content_loss(_drop_columns(released, key_names), excluded, study)
        exclusion_warnings += describe_replicate_sets(sets)
        name, sha256 = get_input_hash(read_result.table)
    steps = (
        *read_result.warnings,
        *prepared.step_messages,
        *validation_messages,
        *renumbering_messages,
        *exclusion_warnings,
    )
    warnings = (
        *read_result.warnings,
        *code_warnings,
        *exclusion_warnings,
        *collect_data_warnings(released, study),
        *prepared.drop_messages,
        *drop_messages,
    )
    return GoldTable(
        released,
        PreprocessingReport(
            name,
            sha256,
            len(read_result.table),
            len(released),
            steps,
            warnings,
            detection.describe(),
        ),
        excluded,
        detection.id_column,
        detection.table,
        build_sample_design(table, released, sets, study),
    )


def _validate_rows(
    table: Table, study: Study, failing_rows_path: Path | None
) -> tuple[Table, list[str], list[str]]:
    """Return the valid rows, the log messages, and a warning with the dropped row count."""
    row_count = len(table)
    table, messages = validate_gold(table, study, failing_rows_path)
    if study.grouping:
        table, sort_messages = sort_group_rows(table, study.grouping)
        table, violation_messages = validate_groups(table, study.grouping, study.gold.on_violation)
        messages = [*messages, *sort_messages, *violation_messages]
    if not (dropped_count := row_count - len(table)):
        return table, messages, []
    drop_message = (
        f"{dropped_count:,} rows ({dropped_count / row_count:.1%}) break the study's schema"
    )
    if dropped_count > study.gold.max_set_aside * row_count:
        raise DataError(
            f"{drop_message}, and gold.max_set_aside allows {study.gold.max_set_aside:.1%}:\n"
            + "".join(f"- {message}\n" for message in messages)
            + "Correct the data or the study. If the loss is intended, `filter` the rows in "
            "gold.steps, or raise gold.max_set_aside."
        )
    return drop_unused_levels(table), messages, [f"{drop_message}, and were set aside."]


def read_external_implicate(data: InputData, reference: Table, study: Study) -> tuple[Table, Table]:
    """Read another tool's file with the schema of `reference`, and return its extra columns too.

    No row is validated, changed or dropped.
    """
    typed = reference.select(n for n in reference.names if n not in study.cluster_columns)
    table = hash_cluster_ids(read_with_schema(data, typed, study), study)
    extra_columns = table.select(name for name in table.names if name not in reference.names)
    return align_schema(apply_grouping(table, study.grouping), reference), extra_columns


def read_holdout(data: InputData, reference: Table, study: Study) -> Table:
    """Read and preprocess `data` like the study's input, and align it to `reference`."""
    specs = resolve_input_specs(study)
    if not study.gold.steps:
        typed = reference.select(n for n in reference.names if n not in study.cluster_columns)
        specs = build_column_specs(typed) | {n: s for n, s in specs.items() if s.kind is not None}
    table = prepare_input(
        read_source(resolve_source(study, data), specs, study).table, study
    ).detection.table
    table = hash_cluster_ids(table, study)
    if study.grouping:
        return align_schema(apply_grouping(table, study.grouping), reference)
    unit_ids = np.arange(len(table)) if table.units is None else table.units
    # Inverted, so that no unit collides with one of `reference` with the same id or values.
    return align_schema(
        replace(table, units=None if reference.units is None else ~unit_ids), reference
    )


def _find_undeclared_columns(table: Table, input_table: Table, study: Study) -> list[str]:
    """List the columns that `gold.undeclared` drops. Derived and renamed columns always stay."""
    if study.gold.undeclared == "keep":
        return []
    declared_names = {*study.columns, *study.cluster_columns}
    return [n for n in table.names if n in input_table.names and n not in declared_names]


def _drop_columns(table: Table, names: Collection[str]) -> Table:
    return table.select(name for name in table.names if name not in names) if names else table


def _check_columns(table: Table, *, may_be_empty: bool) -> None:
    if not (table.columns or may_be_empty):
        raise DataError(
            "Every column is an identifier or free text, so nothing is left to synthesize. "
            "Give the columns to keep `role: other`."
        )
    if len(weight_names := table.get_names_with_role(Role.WEIGHT)) > 1:
        raise StudyError(
            f"Only one column may have `role: weight`, but {format_name_list(weight_names)} do."
        )
    if weight_names and (table.get_numbers(weight_names[0]) < 0).any():
        raise DataError(
            f"The weight {weight_names[0]} has negative values. List them in its `missing_codes`."
        )
    category_names = [column.name for column in table.columns if column.kind is ColumnType.CATEGORY]
    if oversized_names := [
        n for n in category_names if len(table.frame[n].cat.categories) > limits.MAX_LEVELS
    ]:
        raise DataError(
            f"In {format_name_list(oversized_names)}: there are more than the limit of "
            f"{limits.MAX_LEVELS:,} levels. "
            "Merge levels in gold.steps, or give it `role: identifier` to leave it out."
        )

"""Reads a public lookup table, which is released unchanged, and refuses one about people."""

from synthwright.core.column import ColumnType, Role
from synthwright.core.column_semantics import (
    find_person_attributes,
    is_named_as_person_number,
    is_named_as_personal,
    is_named_as_unit_id,
)
from synthwright.core.errors import DataError, StudyError
from synthwright.core.gold import PreprocessingReport
from synthwright.core.string_array import DictionaryArray
from synthwright.core.table import Table
from synthwright.gold.input_hash import hash_input_in_background
from synthwright.gold.personal_values import classify_personal_values
from synthwright.gold.preparation import InputData, read_source, resolve_source
from synthwright.gold.preprocessing import apply_steps, resolve_input_specs
from synthwright.gold.schema_validation import validate_gold
from synthwright.io.column_specs import apply_column_specs
from synthwright.io.table_builder import format_name_list
from synthwright.schemas.study import Study


def read_public_table(study: Study, data: InputData | None) -> tuple[Table, PreprocessingReport]:
    """Read and validate the input of `study`, the study of one public table, or else `data`."""
    source = resolve_source(study, data)
    with hash_input_in_background(source, study) as get_input_hash:
        read_result = read_source(source, resolve_input_specs(study), study)
        input_name, sha256 = get_input_hash(read_result.table)
    table, messages, _, _ = apply_steps(read_result.table, study)
    table, validation_messages = validate_gold(apply_column_specs(table, study.columns), study)
    is_all_kept = study.gold.undeclared == "keep"
    dropped_names = [
        name
        for name in table.names
        if (name in study.columns and study.columns[name].is_excluded)
        or not (is_all_kept or name in study.columns or name not in read_result.table.names)
    ]
    table = table.select(name for name in table.names if name not in dropped_names)
    if names := [*table.get_names_with_role(Role.SENSITIVE), *table.get_names_with_role(Role.KEY)]:
        raise StudyError(
            f"it is public, so the `role` of {format_name_list(names)} protects nothing. "
            "Remove `public`, or the roles."
        )
    declared_names = {name for name, spec in study.columns.items() if spec.role is Role.OTHER}
    if names := [name for name in find_personal_columns(table) if name not in declared_names]:
        raise DataError(
            f"it is public, but seems to describe people, by {format_name_list(names)}. Remove "
            "`public`. If those values may be published as they are, give each `role: other`."
        )
    notices = [*read_result.warnings, *validation_messages]
    notices += [f"Left out: {format_name_list(dropped_names)}."] if dropped_names else []
    return table, PreprocessingReport(
        input_name, sha256, len(read_result.table), len(table), (*messages, *notices), (*notices,)
    )


def find_personal_columns(table: Table) -> list[str]:
    """The columns of `table` whose name or values identify or describe a person."""
    attributes = find_person_attributes(table)
    return [
        column.name
        for column in table.columns
        if (name := column.name) in (*attributes.sex, *attributes.birth, *attributes.age)
        or (is_named_as_unit_id(name) and name.lower() != "id")
        or is_named_as_person_number(name)
        or is_named_as_personal(name)
        or (
            column.kind is ColumnType.CATEGORY
            and classify_personal_values(
                DictionaryArray.from_categorical(table.frame[name].array), name
            )
        )
    ]

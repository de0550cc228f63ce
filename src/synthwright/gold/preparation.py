"""Reads a study's input, preprocesses it and assigns each column's role."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from synthwright.core.column import Role
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.grouping import concat_columns
from synthwright.core.sample_design import ReplicateSet
from synthwright.core.table import Table
from synthwright.gold.code_detection import detect_codes, detect_separators
from synthwright.gold.groups import assign_structural_roles
from synthwright.gold.preprocessing import apply_steps, resolve_input_specs
from synthwright.gold.privacy_units import UnitDetection, detect_units
from synthwright.gold.replicate_detection import (
    assign_weight_role,
    detect_replicate_sets,
    drop_replicates,
    find_replicate_sets,
    restore_replicates,
)
from synthwright.io.column_specs import apply_column_specs
from synthwright.io.dataframe import build_raw_table
from synthwright.io.formatting import format_column
from synthwright.io.reading import read_raw_table
from synthwright.io.table_builder import ReadResult, build_typed_table
from synthwright.schemas.columns import ColumnSpec
from synthwright.schemas.input import Input
from synthwright.schemas.structure import Households
from synthwright.schemas.study import Study

type InputData = pd.DataFrame | Path
type InputSource = pd.DataFrame | Input


def resolve_source(study: Study, data: InputData | None) -> InputSource:
    """Return the source to read. A path in `data` overrides that of `study.input`.

    The other input settings still apply.
    """
    if isinstance(data, pd.DataFrame):
        return data
    source = study.input
    if data is not None:
        update = {"path": data, "database": None}
        source = Input(path=data) if source is None else source.model_copy(update=update)
    if source is None:
        raise StudyError("The study names no input. Add `input:` with a `path`.")
    return source


def read_source(source: InputSource, specs: Mapping[str, ColumnSpec], study: Study) -> ReadResult:
    """Read `source` into a table, typing its columns by `specs`."""
    if isinstance(source, pd.DataFrame):
        return build_typed_table(build_raw_table(source), specs, study.input)
    return build_typed_table(read_raw_table(source, specs), specs, source)


@dataclass(frozen=True, repr=False)
class PreparedInput:
    detection: UnitDetection  # Its table is preprocessed, and has its roles and units.
    step_messages: list[str]  # One for each operation.
    drop_messages: list[str]  # Notices of dropped rows, and of how the household file was read.
    replicate_sets: tuple[ReplicateSet, ...]

    def detect_codes(self, study: Study) -> tuple[Table, list[str]]:
        """The table with its numeric codes and hierarchies detected, and the warnings."""
        table = self.detection.table
        coded, warnings = detect_codes(drop_replicates(table, self.replicate_sets), study)
        return restore_replicates(coded, table), warnings


def prepare_input(table: Table, study: Study, key_names: Collection[str] = ()) -> PreparedInput:
    """Preprocess `table`, detect the privacy unit, and assign declared or detected roles.

    `key_names` link it to related tables. Only those of `study.unit` take part in the detection.
    """
    join_messages: list[str] = []
    drop_messages: list[str] = []
    if study.households and study.households.file:
        households = read_source(study.households.file, resolve_input_specs(study), study)
        table, join_messages, drop_messages = join_households(
            table, households.table, study.households
        )
        drop_messages += [f"Household file: {warning}" for warning in households.warnings]
    input_detection = None
    if study.gold.steps and not (study.grouping or key_names):
        # A step may drop or coarsen the columns that identify the privacy unit.
        input_detection = _detect_input_units(table, study)
        table = replace(table, units=input_detection.table.units)
    table, step_messages, step_drop_messages, seen_names = apply_steps(table, study)
    if missing_names := [name for name in study.columns if name not in seen_names]:
        errors = [
            f"columns.{n}: the input has no such column.{format_suggestion(n, seen_names)}"
            for n in missing_names
        ]
        raise DataError("\n".join([*errors, "Correct the name, or remove it from the study."]))
    has_declared_order = not key_names and set(table.names) <= set(study.columns)
    if has_declared_order and not any(step.keep for step in study.gold.steps):
        table = table.select(name for name in study.columns if name in table.names)
    table = detect_separators(apply_column_specs(table, study.columns), study.columns)
    replicate_sets = find_replicate_sets(table, study)
    table = assign_weight_role(table, replicate_sets, study)
    inspected = drop_replicates(table, replicate_sets)
    if other_keys := set(key_names) - set(study.unit_columns):
        inspected = inspected.select(name for name in inspected.names if name not in other_keys)
    detection = detect_units(
        inspected,
        declared_id=study.unit,
        declared_role_names={*_find_declared_role_names(study.columns), *key_names},
        is_grouped=study.grouping is not None,
        previous=input_detection,
    )
    table = assign_structural_roles(restore_replicates(detection.table, table), study)
    return PreparedInput(
        replace(detection, table=table),
        [*join_messages, *step_messages],
        [*drop_messages, *step_drop_messages],
        replicate_sets,
    )


def _find_declared_role_names(specs: Mapping[str, ColumnSpec]) -> set[str]:
    """Return the columns whose role `specs` determines, by `role` or by `levels`."""
    return {name for name, spec in specs.items() if spec.role or spec.levels}


def _detect_input_units(table: Table, study: Study) -> UnitDetection:
    table = drop_replicates(table, tuple(detect_replicate_sets(table, Study(), [])))
    specs = resolve_input_specs(study)
    roles = {
        name: ColumnSpec(role=Role.IDENTIFIER)
        for name, s in specs.items()
        if s.role is Role.IDENTIFIER
    }
    return detect_units(
        apply_column_specs(table, roles), declared_role_names=_find_declared_role_names(specs)
    )


def join_households(
    persons: Table, households: Table, settings: Households
) -> tuple[Table, list[str], list[str]]:
    """Join `households` to `persons` on `settings.id`.

    Returns the joined table, the log messages, and those of them that report dropped rows.
    """
    key = settings.id_label
    for table, table_label in ((persons, "input"), (households, "household file")):
        for name in settings.id_columns:
            if name not in table.names:
                hint = format_suggestion(name, table.names)
                raise StudyError(f"households.id: the {table_label} has no column {name!r}.{hint}")
    ids, person_ids = (
        pd.MultiIndex.from_arrays(
            [pd.Index(format_column(table, name), dtype="str") for name in settings.id_columns]
        )
        for table in (households, persons)
    )
    if not ids.is_unique or np.min(ids.codes, initial=0) < 0:
        raise DataError(f"In the household file, {key} repeats or is blank. Give each one row.")
    household_indices = ids.get_indexer(person_ids)
    if (household_indices < 0).any():
        raise DataError(
            f"Some persons' {key} is not in the household file. Check that the two files are of "
            "one survey, and use the same id format."
        )
    added_names = [name for name in households.names if name not in persons.names]
    common_names = ", ".join(name for name in households.names if name in persons.names)
    drop_messages = []
    if empty_count := len(ids) - len(np.unique(household_indices)):
        drop_message = (
            f"{empty_count:,} of the household file's {len(ids):,} rows have no row in the input"
        )
        if settings.on_empty == "stop":
            raise DataError(
                f"{drop_message}, and would be missing from the release. "
                "Add their members to the input, or set households.on_empty to drop."
            )
        drop_messages.append(f"{drop_message}, and were dropped.")
    join_message = f"Joined the household file, taking {common_names} from the persons' file."
    return (
        concat_columns([persons, households.select(added_names).take(household_indices)]),
        [join_message, *drop_messages],
        drop_messages,
    )

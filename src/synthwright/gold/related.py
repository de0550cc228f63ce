"""Step 1 for related tables: each table's own Step 1, and then their keys and privacy units."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from synthwright.core.arrays import Mask
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.dataset import Dataset, DatasetSchema, TableSchema
from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.gold import PreprocessingReport
from synthwright.core.grouping import NO_ROW, concat_columns
from synthwright.core.key_format import KeyFormat, infer_key_format
from synthwright.core.sample_design import NO_DESIGN, SampleDesign
from synthwright.core.table import Table
from synthwright.gold.build import GoldTable, build_gold_table
from synthwright.gold.key_matching import KeyViolation, match_keys
from synthwright.gold.linked_rules import find_rule_violations
from synthwright.gold.preparation import InputData
from synthwright.gold.preprocessing import drop_unused_levels
from synthwright.gold.public_tables import read_public_table
from synthwright.gold.schema_validation import write_failing_rows
from synthwright.gold.unit_hashes import hash_id_columns, hash_rows
from synthwright.io.formatting import format_column
from synthwright.io.table_files import find_table_files
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study, check_plan_names

type RelatedData = Mapping[str, InputData]

_MAX_LINKED_UNITS = 20  # More, chained by shared rows, are a network and not a family.


@dataclass(frozen=True, repr=False)
class GoldDataset:
    """The result of Step 1 before the holdout is split off, as `GoldTable` is for one table."""

    table: Dataset
    preparation: PreprocessingReport
    excluded: Mapping[str, Table]  # The same rows' columns that are not released, keys included.
    parts: Mapping[str, GoldTable]  # Each private table's own Step 1.
    design: SampleDesign = NO_DESIGN

    def collect_identifier_values(self) -> dict[str, pa.Array]:
        """Collect the values of private keys, identifiers and free text, by `table.column`."""
        return {
            f"{table_name}.{name}": values
            for table_name, part in self.parts.items()
            for name, values in part.collect_identifier_values().items()
        }


@contextmanager
def name_table_in_errors(name: str) -> Iterator[None]:
    """Prefix the message of a study or data error with the table `name`."""
    try:
        yield
    except (DataError, StudyError) as error:
        message = str(error).replace("gold.steps", "steps")
        raise type(error)(f"tables.{name}: {message}") from None


def build_gold(
    study: Study,
    data: InputData | RelatedData | None = None,
    *,
    failing_rows_path: Path | None = None,
    allows_content_loss: bool = False,
) -> GoldTable | GoldDataset:
    """Step 1 for any study: `build_gold_dataset` if it has `tables`, else `build_gold_table`."""
    options: dict[str, Any] = {
        "failing_rows_path": failing_rows_path,
        "allows_content_loss": allows_content_loss,
    }
    if study.tables:
        tables = None if data is None else resolve_related_data(study, data)
        return build_gold_dataset(study, tables, **options)
    if isinstance(data, Mapping):
        raise StudyError("Several tables need a study with `tables`, which `init` drafts.")
    return build_gold_table(study, data, **options)


def resolve_related_data(study: Study, data: InputData | RelatedData) -> RelatedData:
    """`data` by table name. A directory must have a file for each private table of `study`."""
    if isinstance(data, Mapping):
        return data
    if isinstance(data, Path) and data.is_dir():
        return find_table_files(data, study)
    raise StudyError(
        "The study has related `tables`, so give a directory with a file for each, or in Python a "
        "dict of data frames by table name."
    )


def build_gold_dataset(
    study: Study,
    data: RelatedData | None = None,
    *,
    failing_rows_path: Path | None = None,
    allows_content_loss: bool = False,
) -> GoldDataset:
    """Read, validate and link the tables of `study`. `data` overrides their inputs, by name.

    The other parameters are those of `build_gold_table`.
    """
    schema, data = study.dataset_schema, data or {}
    check_table_names(schema, data)
    check_plan_names(study)
    if names := [t.name for t in study.thresholds.resolve_limits() if METRICS[t.metric].is_audited]:
        raise StudyError(
            f"thresholds.checks.{names[0]}: its shadow models attack one table, and cannot be used "
            "with `tables`. Remove the check."
        )
    parts, keyed_tables, reports = {}, {}, {}
    for table in schema.tables:
        name = table.name
        if table.is_implicit:
            continue
        table_study = build_table_study(study, name)
        with name_table_in_errors(name):
            if table.is_public:
                keyed_tables[name], reports[name] = read_public_table(table_study, data.get(name))
                continue
            parts[name] = part = build_gold_table(
                declare_unit(table_study, schema, name),
                data.get(name),
                failing_rows_path=failing_rows_path,
                allows_content_loss=allows_content_loss,
                key_names=table.key_columns,
            )
            _check_table(table, part)
        keyed_tables[name] = concat_columns([part.table, part.excluded])
        reports[name] = part.preparation
    linked, violations = match_keys(schema, keyed_tables)
    linked, messages = _drop_violations(linked, violations, study, failing_rows_path)
    rule_violations = [
        KeyViolation(name, f"values that break `{rule}`", "Correct the data or the rule.", mask)
        for name, rule, mask in find_rule_violations(linked, study)
    ]
    linked, rule_messages = _drop_violations(linked, rule_violations, study, failing_rows_path)
    linked, messages = _assign_units(_sort_rows(linked)), messages + rule_messages
    released_names = {name: list(part.table.names) for name, part in parts.items()}
    for name, column in _find_copied_keys(linked.schema, parts, study):
        released_names[name].remove(column)
        messages.append(f"{name}: Left out, since it is named as a private key: {column}.")
    dataset, excluded = _separate_keys(linked, released_names, parts, study)
    return GoldDataset(dataset, _merge_reports(dataset, reports, messages), excluded, parts)


def check_table_names(schema: DatasetSchema, data: Mapping[str, object]) -> None:
    """Raise `StudyError` if `data` has an entry that is no table of `schema` with an input."""
    names = [table.name for table in schema.tables if not table.is_implicit]
    for name, source in data.items():
        with name_table_in_errors(name):
            check_source_type(source)
        if name not in names:
            hint = format_suggestion(str(name), names) or f" They are: {', '.join(names)}."
            raise StudyError(f"{name!r} is not one of the study's `tables` with an input.{hint}")


def check_source_type(source: object) -> None:
    """Raise `StudyError` if `source` is neither a data frame nor a path."""
    if not isinstance(source, pd.DataFrame | Path):
        raise StudyError(f"give a data frame or a path, not a {type(source).__name__}.")


def declare_unit(table_study: Study, schema: DatasetSchema, name: str) -> Study:
    """Name the key that comes closest to the privacy unit, for the detection of identifiers."""
    is_descendant = name in schema.partitioned_names[1:]
    owner_key = schema.get_owner_key(name) if is_descendant else None
    parts = schema[name].primary_key if owner_key is None else owner_key.columns
    names = tuple(part for part in parts if part in schema[name].key_columns)
    private_names = tuple(each for each in names if table_study.columns[each].is_excluded)
    gold = table_study.gold.model_copy(update={"unit": private_names or names or None})
    return table_study.model_copy(update={"gold": gold})


def _check_table(table: TableSchema, part: GoldTable) -> None:
    if part.design.replicates:
        raise StudyError(
            "replicate weights cannot be generated for related tables. Remove them with a `drop` "
            "step."
        )
    if table.time is None:
        return
    if table.time not in part.table.names:
        hint = format_suggestion(table.time, part.table.names)
        raise StudyError(f"time: no column {table.time!r} is released.{hint}")
    if part.table.get_column(table.time).kind is ColumnType.CATEGORY:
        raise StudyError(f"time: {table.time} is a category. Give it `type: number` or `date`.")


def _find_copied_keys(
    schema: DatasetSchema, parts: Mapping[str, GoldTable], study: Study
) -> Iterator[tuple[str, str]]:
    """Yield each table and undeclared column that has the name of another table's private key."""
    key_names = {
        column
        for table in schema.tables
        for column in table.primary_key
        if table.is_implicit or (table.name in parts and column in parts[table.name].excluded.names)
    }
    for name, part in parts.items():
        specs = study.tables[name].columns
        for column in part.table.names:
            is_declared = column in schema[name].key_columns or (
                column in specs and specs[column].role is not None
            )
            if column in key_names and not is_declared:
                yield name, column


def _drop_violations(
    dataset: Dataset,
    violations: Sequence[KeyViolation],
    study: Study,
    failing_rows_path: Path | None,
) -> tuple[Dataset, list[str]]:
    """Drop the violating rows and their descendants where `study` allows it, or else raise."""

    def is_declared_drop(violation: KeyViolation) -> bool:
        key = violation.orphaned_key
        if key is None:
            return False
        index = dataset.schema[key.table].foreign_keys.index(key)
        return study.tables[key.table].foreign_keys[index].on_orphan == "drop"

    def describe_violation(violation: KeyViolation) -> str:
        count = np.count_nonzero(violation.is_violating)
        return f"{count:,} of the rows of {violation.table} have {violation.description}"

    def drop_rows(selected: Sequence[KeyViolation]) -> Dataset:
        is_valid: dict[str, Mask] = {}
        for each in selected:
            is_valid[each.table] = is_valid.get(each.table, np.True_) & ~each.is_violating
        return dataset.take_rows(is_valid)

    if not violations:
        return dataset, []
    expected = drop_rows(list(filter(is_declared_drop, violations)))
    valid = drop_rows(violations)
    is_set_aside = study.gold.on_violation == "set-aside"
    is_excessive = any(
        len(valid.tables[name]) < (1 - study.gold.max_set_aside) * len(table)
        for name, table in expected.tables.items()
    )
    unexpected = [each for each in violations if not is_declared_drop(each)]
    if unexpected and (is_excessive or not is_set_aside):
        lines = [f"- {describe_violation(each)}. {each.remedy}" for each in unexpected]
        lines.append(
            f"gold.max_set_aside allows {study.gold.max_set_aside:.1%} of each table."
            if is_set_aside
            else "To leave all such rows out, set gold.on_violation to set-aside."
        )
        if failing_rows_path is not None:
            name = unexpected[0].table
            masks = {v.description: v.is_violating for v in unexpected if v.table == name}
            write_failing_rows(dataset.tables[name], masks, failing_rows_path)
            lines.append(f"The rows of {name} are in confidential/{failing_rows_path.name}.")
        raise DataError("\n".join(["The tables break the study:", *lines]))
    valid = valid.take_rows(
        {
            table.name: np.flatnonzero(
                sum(map(valid.count_children, valid.schema.list_child_keys(table.name)))
            )
            for table in valid.schema.tables
            if table.is_implicit
        }
    )
    messages = [f"{describe_violation(each)}, and were dropped." for each in violations]
    for name, table in valid.tables.items():
        if not len(table):
            raise DataError("\n".join([f"No row of {name} is left:", *messages]))
        if dropped_count := len(dataset.tables[name]) - len(table):
            messages.append(f"In all, {name} lost {dropped_count:,} rows, with those of parents.")
    return valid.map_private_tables(lambda _, table: drop_unused_levels(table)), messages


def _sort_rows(dataset: Dataset) -> Dataset:
    """Sort each private table by its owner's row, and then by its time column."""
    for name in dataset.schema.private_names:
        key, time = dataset.schema.get_owner_key(name), dataset.schema[name].time
        if key is not None:
            times = [] if time is None else [dataset.tables[name].get_numbers(time)]
            dataset = dataset.take_rows({name: np.lexsort([*times, dataset.parent_rows[key]])})
    return dataset


def _assign_units(dataset: Dataset) -> Dataset:
    """Set `units`. Units that share a row, as the two parents of a birth do, become one."""
    schema = dataset.schema

    def hash_own_units(name: str, table: Table) -> Table:
        if name in schema.partitioned_names[1:]:
            return table
        if name == schema.unit_table and table.units is not None:
            return table  # Its own Step 1 may have linked several rows.
        key = schema[name].primary_key
        units = hash_id_columns(table, key, is_exact=True) if key else hash_rows(table, table.names)
        return replace(table, units=units)

    dataset = dataset.map_private_tables(hash_own_units).propagate_units()
    unit_table = dataset.tables[schema.unit_table]
    unit_codes, unit_ids = pd.factorize(np.asarray(unit_table.units), sort=True)
    for key in schema.foreign_keys:
        if key.parent not in schema.partitioned_names or key == schema.get_owner_key(key.table):
            continue
        rows = dataset.parent_rows[key]
        own_units, parent_units = (
            np.asarray(dataset.tables[name].units)[indices]
            for name, indices in ((key.table, rows != NO_ROW), (key.parent, rows[rows != NO_ROW]))
        )
        if (own_units == parent_units).all():
            continue
        edges = (np.searchsorted(unit_ids, own_units), np.searchsorted(unit_ids, parent_units))
        graph = coo_array((np.ones(len(own_units), bool), edges), shape=(len(unit_ids),) * 2)
        components = connected_components(graph, directed=False)[1]
        if np.bincount(components).max() > _MAX_LINKED_UNITS:
            raise DataError(
                f"tables.{key.table}: its foreign key ({', '.join(key.columns)}) chains more than "
                f"{_MAX_LINKED_UNITS} rows of {schema.unit_table}, so no holdout can separate "
                "them. Remove that key, and give its columns `role: identifier`."
            )
        units = unit_ids[np.unique(components, return_index=True)[1]][components[unit_codes]]
        dataset = dataset.replace_tables({schema.unit_table: replace(unit_table, units=units)})
        dataset = dataset.propagate_units()
        unit_codes, unit_ids = pd.factorize(units, sort=True)
    return dataset


def _separate_keys(
    linked: Dataset,
    released_names: Mapping[str, Sequence[str]],
    parts: Mapping[str, GoldTable],
    study: Study,
) -> tuple[Dataset, dict[str, Table]]:
    """Remove the private keys and the identifiers from `linked`, and return them too."""
    schema, schemas, tables, excluded = linked.schema, [], {}, {}
    for table_schema in schema.tables:
        name, table = table_schema.name, linked.tables[table_schema.name]
        if table_schema.is_public:
            schemas.append(replace(table_schema, column_order=table.names))
            continue
        own_parts = [p for p in table_schema.primary_key if not schema.trace_key_part(name, p)[0]]
        generated_names = [
            part
            for part in own_parts
            if part not in released_names.get(name, ()) or _is_serial_part(table, part, study, name)
        ]
        names = [n for n in released_names.get(name, ()) if n not in generated_names]
        tables[name] = table.select(names)
        excluded[name] = table.select(n for n in table.names if n not in names)
        schemas.append(
            replace(
                table_schema,
                column_order=parts[name].unvalidated.names if name in parts else (),
                key_formats={
                    part: _infer_part_format(linked, name, part, generated_names)
                    for part in generated_names
                },
            )
        )
    dataset = replace(linked, schema=replace(schema, tables=tuple(schemas)))
    return dataset.replace_tables(tables).fill_public_keys(), excluded


def _is_serial_part(table: Table, part: str, study: Study, name: str) -> bool:
    """Whether the undeclared key `part` numbers the rows, rather than describing them."""
    spec, column = study.tables[name], table.get_column(part)
    is_declared = part == spec.time or (part in spec.columns and spec.columns[part].role)
    if is_declared or column.kind is ColumnType.DATE:
        return False
    holder_counts = pd.Series(table.units).groupby(table.frame[part].to_numpy()).nunique()
    if holder_counts.median() < MIN_UNITS:
        return True
    other_parts = [p for p in study.dataset_schema[name].primary_key if p != part]
    if column.kind is not ColumnType.NUMBER or not set(other_parts) <= set(table.names):
        return False
    ranks = table.frame.groupby(other_parts, observed=True)[part].rank()
    return bool((ranks == table.frame[part]).all())


def _infer_part_format(
    linked: Dataset, name: str, part: str, generated_names: Sequence[str]
) -> KeyFormat:
    schema, table = linked.schema, linked.tables[name]
    # The normalized keys of an implicit table have lost their padding.
    if schema[name].is_implicit:
        key = schema.list_child_keys(name)[0]
        table, column = linked.tables[key.table], key.columns[schema[name].primary_key.index(part)]
    else:
        column = part
    labels = pd.Index(format_column(table, column).unique().drop_null(), dtype="str")
    has_private_scope = part != generated_names[0] or any(
        origin != name and not schema[origin].is_public
        for origin, _ in (schema.find_key_origin(name, p) for p in schema[name].primary_key)
    )
    if has_private_scope and len(labels) < len(linked.tables[name]):
        return KeyFormat(restarts=True)
    return infer_key_format(labels)


def _merge_reports(
    dataset: Dataset, reports: Mapping[str, PreprocessingReport], key_messages: Sequence[str]
) -> PreprocessingReport:
    schema = dataset.schema
    notices = [f"{name}: {notice}" for name, each in reports.items() for notice in each.notices]
    if public_names := [table.name for table in schema.tables if table.is_public]:
        notices.append(f"Public, and released unchanged: {', '.join(public_names)}.")
    steps = [
        f"{name}: {step}"
        for name, each in reports.items()
        for step in (
            f"Read {each.rows_read:,} rows, and kept {len(dataset.tables[name]):,}.",
            *each.steps,
        )
    ]
    unit = f"Privacy unit: a row of {schema.unit_table}"
    if descendants := schema.partitioned_names[1:]:
        unit += f", with its rows in {', '.join(descendants)}"
    if len(pd.unique(np.asarray(dataset.tables[schema.unit_table].units))) < len(dataset):
        unit += ". Some of its rows are linked, and count as one unit"
    unit_report = reports.get(schema.unit_table)
    hashes = "".join(reports[name].input_sha256 for name in sorted(reports))
    return PreprocessingReport(
        ", ".join(dict.fromkeys(each.input_name for each in reports.values())),
        hashlib.sha256(hashes.encode()).hexdigest(),
        unit_report.rows_read if unit_report else len(dataset),
        len(dataset),
        (*steps, *key_messages),
        (*notices, *key_messages),
        f"{unit}.",
    )

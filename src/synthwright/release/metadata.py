"""The machine-readable documents: codebook, Frictionless data package and citation."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import yaml

from synthwright.core.candidate import DesignColumns
from synthwright.core.censored_values import CENSORED_LABEL
from synthwright.core.column import ColumnType
from synthwright.core.formula_escaping import FORMULA_ESCAPE_NOTE, escape_formula, unescape_formula
from synthwright.core.time_patterns import get_letters
from synthwright.release.public_metadata import DataFile, PublicColumn, PublicPackage
from synthwright.schemas.columns import ColumnSpec

DATA_PACKAGE_PROFILE = "https://datapackage.org/profiles/2.0/datapackage.json"
_MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


def render_codebook(package: PublicPackage) -> str:
    """The CSV codebook of `package`: a row for each column, then one for each of its codes."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    start = 0 if package.tables else 1  # Only related tables have a `table` column.
    writer.writerow(["table", "column", "entry", "value", "label"][start:])
    if package.restriction:
        writer.writerow(["", "", "notice", "", package.restriction.notice][start:])
    for table_name in [table.name for table in package.tables] or [""]:
        for column in package.list_columns(table_name):
            rows = (
                *_iterate_codebook_rows(column),
                *_iterate_key_rows(column, table_name, package),
                *_iterate_replicate_rows(column, package),
            )
            writer.writerows(map(escape_formula, (table_name, *row)[start:]) for row in rows)
    return buffer.getvalue()


def parse_codebook(text: str, table_name: str = "") -> dict[str, ColumnSpec]:
    """Each column's type, format and missing codes, in file order, from the codebook `text`.

    `table_name` selects one of related tables.
    """
    column_types, formats, missing_codes = {}, {}, defaultdict(list)
    for row in csv.reader(io.StringIO(text, newline="")):
        *table, name, entry, value, label = map(unescape_formula, row)
        if table and table != [table_name]:
            continue
        if entry == "type":
            column_types[name] = ColumnType(value)
        elif entry == "format":
            formats[name] = value
        elif entry == "missing" and value and label != CENSORED_LABEL:
            missing_codes[name].append(value)
    return {
        name: ColumnSpec(
            type=column_type, format=formats.get(name), missing_codes=tuple(missing_codes[name])
        )
        for name, column_type in column_types.items()
    }


def _iterate_codebook_rows(column: PublicColumn) -> Iterator[tuple[str, str, str, str]]:
    name = column.name
    yield name, "type", column.kind.value, column.label or ""
    if column.text_pattern:
        yield name, "format", column.text_pattern, ""
    for code in column.levels:
        yield name, "level", code.value, code.label or ""
    for code in column.missing_codes:
        yield name, "missing", code.value, code.label or ""
    if column.has_blanks:
        yield name, "missing", "", "Blank"


def _iterate_key_rows(
    column: PublicColumn, table_name: str, package: PublicPackage
) -> Iterator[tuple[str, str, str, str]]:
    for table in (each for each in package.tables if each.name == table_name):
        if column.name in table.primary_key:
            yield column.name, "primary key", "", ", ".join(table.primary_key)
        for key in table.foreign_keys:
            if column.name in key.columns:
                yield column.name, "foreign key", key.parent, ", ".join(key.columns)


def _iterate_replicate_rows(
    column: PublicColumn, package: PublicPackage
) -> Iterator[tuple[str, str, str, str]]:
    for each in package.replicate_sets:
        if each.weight == column.name:
            formula = (
                f"Variance = {each.scale:g} * the sum of (replicate estimate - estimate)^2, "
                f"over the weights {each.names[0]} to {each.names[-1]}"
            )
            yield column.name, "replicates", str(len(each.names)), formula


def render_datapackage(package: PublicPackage) -> str:
    """The descriptor of `package` under version 2 of the Data Package standard, as JSON."""
    licence = package.licence
    document = {
        "$schema": DATA_PACKAGE_PROFILE,
        "name": package.name,
        "title": f"{package.title} (synthetic data)",
        "description": _prefix_notice(package, package.description),
        "version": package.version,
        "keywords": ["synthetic data"],
        "licenses": [{"name": licence.name, "path": licence.url or "LICENSE.txt"}]
        if licence
        else None,
        "contributors": [{"title": package.publisher}] if package.publisher else None,
        "sources": [{"title": package.source}] if package.source else None,
        "synthesis": {
            "kind": "partial" if package.method.is_partial else "full",
            "combiningRule": package.method.rule,
            "varianceInflation": package.method.rule and package.method.variance_inflation,
            "design": _describe_design(package.method.design),
            "trainingRows": package.method.training_row_count,
            "implicates": package.implicate_count,
            "rows": package.row_count,
        },
        "replicateWeights": [
            {"weight": each.weight, "replicates": each.names, "scale": each.scale}
            for each in package.replicate_sets
        ],
        "resources": [_build_resource(file, package) for file in package.files],
    }
    return json.dumps(_drop_empty_values(document), indent=2, ensure_ascii=False) + "\n"


def _describe_design(design: DesignColumns | None) -> dict[str, Any] | None:
    if design is None:
        return None
    return {
        "strata": design.strata,
        "clusters": design.clusters,
        "ids": design.ids,
        "maxDegreesOfFreedom": design.max_df,
    }


def _build_resource(file: DataFile, package: PublicPackage) -> dict[str, Any]:
    resource: dict[str, Any] = {
        "name": file.name.replace(".", "_"),
        "path": file.name,
        "implicate": file.implicate,
        **_describe_table(file, package),
        "format": file.format,
        "mediatype": _MEDIA_TYPES.get(file.format, "application/octet-stream"),
        "bytes": file.size,
        "hash": f"sha256:{file.sha256}",
    }
    # The other formats store their own types, labels and representation of missing values.
    if file.format == "csv":
        resource |= {
            "type": "table",
            "description": FORMULA_ESCAPE_NOTE,
            "encoding": "utf-8",
            "dialect": {"delimiter": ",", "lineTerminator": "\n", "skipInitialSpace": False},
            "schema": {
                "fields": [_build_field(column) for column in package.list_columns(file.table)],
                **_build_schema_keys(file, package),
            },
        }
    return resource


def _describe_table(file: DataFile, package: PublicPackage) -> dict[str, Any]:
    """The table that `file` holds, with all its keys: a table schema can express only some."""
    for table in (each for each in package.tables if each.name == file.table):
        references = [
            {"fields": key.columns, "table": key.parent, "tableFields": key.parent_columns}
            for key in table.foreign_keys
        ]
        keys = {"primary": table.primary_key, "foreign": references, "unit": table.unit_columns}
        return {"table": table.name, "public": table.is_public, "keys": _drop_empty_values(keys)}
    return {}


def _build_schema_keys(file: DataFile, package: PublicPackage) -> dict[str, Any]:
    for table in (each for each in package.tables if each.name == file.table):
        foreign_keys = [
            {
                "fields": list(map(escape_formula, key.columns)),
                "reference": {
                    "resource": f"{key.parent}_{file.implicate}_{file.format}",
                    "fields": list(map(escape_formula, key.parent_columns)),
                },
            }
            for key in table.foreign_keys
            if key.is_direct and key.has_parent_file
        ]
        primary_key = list(map(escape_formula, table.primary_key))
        return _drop_empty_values({"primaryKey": primary_key, "foreignKeys": foreign_keys})
    return {}


def _build_field(column: PublicColumn) -> dict[str, Any]:
    pattern = column.date_pattern  # None for a duration, a partial date and most periods.
    letters = get_letters(pattern or "")
    time_type = "datetime" if "Y" in letters else "time"
    types = {
        ColumnType.CATEGORY: "string",
        ColumnType.NUMBER: "integer" if column.is_integer else "number",
        ColumnType.DATE: time_type if letters & {"H", "I"} else "date",
    }
    levels = [escape_formula(code.value) for code in column.levels]
    return _drop_empty_values(
        {
            "name": escape_formula(column.name),
            "title": column.label,
            "type": types[column.kind] if pattern else "string",
            "format": pattern if column.kind is ColumnType.DATE else None,
            "missingValues": ["", *(escape_formula(code.value) for code in column.missing_codes)],
            "constraints": {"enum": levels} if levels else None,
        }
    )


def render_citation(package: PublicPackage) -> str:
    """The citation of `package`, in the Citation File Format."""
    document = {
        "cff-version": "1.2.0",
        "message": _prefix_notice(package, "These data are synthetic. Say so when you cite them."),
        "type": "dataset",
        "title": f"{package.title} (synthetic data)",
        "version": package.version,
        "authors": [{"name": package.publisher or "Publisher not stated"}],
        "license-url": package.licence and package.licence.url,
    }
    return yaml.safe_dump(_drop_empty_values(document), sort_keys=False, allow_unicode=True)


def _prefix_notice(package: PublicPackage, text: str) -> str:
    return f"{package.restriction.notice} {text}".rstrip() if package.restriction else text


def _drop_empty_values(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if value}

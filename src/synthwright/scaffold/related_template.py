"""Renders a commented study of related tables, from files or from a database."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from synthwright.core.errors import DataError, StudyError, format_suggestion
from synthwright.core.table import Table
from synthwright.gold.preparation import prepare_input, read_source
from synthwright.gold.related import build_gold_dataset, declare_unit, name_table_in_errors
from synthwright.io.table_builder import ReadResult
from synthwright.scaffold.column_heuristics import ColumnHeuristics
from synthwright.scaffold.key_detection import ColumnLink
from synthwright.scaffold.related_study import infer_table_settings, name_input_files, name_tables
from synthwright.scaffold.study_template import (
    STUDY_FOOTER,
    format_input_settings,
    format_scalar,
    format_study_header,
    format_yaml,
    render_columns,
    render_use_case,
)
from synthwright.schemas.loading import parse_document, parse_mapping
from synthwright.schemas.study import Study
from synthwright.schemas.table_study import build_table_study
from synthwright.schemas.yaml_document import Document
from synthwright.synthesis.base import SynthesisOptions
lazy from synthwright.io.database import reflect_database
lazy from synthwright.synthesis.linked.synthesizer import LinkedSynthesizer

_TEMPLATE = """\
{header}
# Step 0. The analyses that the release must support, and how closely.
# use_cases:
#   - name: example
#     table: {example_table}  # A parent's column is written as parent.column.
{use_case}

# Each table may also have `rules`, such as `date >= patients.born`, and preprocessing `steps`.
# A type is category, number or date. Private keys are generated anew, and need no entry.
tables:
{tables}

# Step 1.
gold:
  undeclared: drop  # A column that is not listed above stays out, as a new one would.
  on_violation: stop  # Or set-aside, to leave out and count the rows that break a key or a rule.

{footer}"""
_COMMENTS = {
    "implicit": "It has no file: its rows are the distinct keys that refer to it.",
    "public": "Released unchanged, with its real keys. Remove this unless it is public.",
    "privacy_unit": "Each row is protected, together with its rows in other tables.",
    "time": "Orders the rows of one parent.",
}


def is_related_request(paths: Sequence[Path], assignments: Sequence[str]) -> bool:
    """Whether `init` is given several files, or a database with no query."""
    keys = {assignment.partition("=")[0].strip() for assignment in assignments}
    is_database = "input.database.url_variable" in keys and "input.database.query" not in keys
    return len(paths) > 1 or is_database


def parse_related_settings(
    paths: Sequence[Path], assignments: Sequence[str]
) -> tuple[dict[str, Study], list[ColumnLink]]:
    """The study that `init` reads each table with, and the foreign keys that a database declares.

    With a database, `paths` name its tables, or else all are read. An assignment under `input`
    applies to every table, and one under `tables.NAME` to that table.
    """
    pairs = [
        (*key.strip().split("."), text) for key, _, text in (a.partition("=") for a in assignments)
    ]
    shared = Document(None, {"input": {}})
    for *key, text in pairs:
        is_own = key[0] == "tables" and len(key) > 3 and key[2] in ("input", "columns")
        if not (is_own or (key[0] == "input" and len(key) > 1)):
            raise StudyError(
                "With several tables, --set takes a key of input, for all of them, or of "
                "tables.NAME.input or tables.NAME.columns."
            )
        if not is_own:
            shared.set_value(tuple(key), text)
    links: list[ColumnLink] = []
    sources: dict[str, dict[str, Any]]
    if database := shared.content["input"].get("database"):
        queries, declared = reflect_database(database["url_variable"], list(map(str, paths)))
        names = dict(zip(queries, name_tables(list(queries)), strict=True))
        sources = {names[n]: {"database": database | {"query": q}} for n, q in queries.items()}
        links = [(names[table], a, names[parent], b) for table, a, parent, b in declared]
    else:
        sources = {name: {"path": path} for name, path in name_input_files(paths).items()}
    documents = {
        name: Document(None, {"input": shared.content["input"] | source})
        for name, source in sources.items()
    }
    for section, name, *key, text in pairs:
        if section == "tables":
            if name not in documents:
                hint = format_suggestion(name, documents) or f" They are: {', '.join(documents)}."
                raise StudyError(f"--set tables.{name}: there is no such table.{hint}")
            documents[name].set_value(tuple(key), text)
    return {name: parse_mapping(each.content, Study) for name, each in documents.items()}, links


def render_related_template(
    settings: Mapping[str, Study], links: Sequence[ColumnLink], destination: Path
) -> tuple[str, tuple[str, ...]]:
    """Render a study for the tables that `settings` read, and return its text and the warnings."""
    results = {}
    for name, each in settings.items():
        assert each.input is not None
        with name_table_in_errors(name):
            results[name] = read_source(each.input, each.columns, each)
    entries = infer_table_settings({name: each.table for name, each in results.items()}, links)
    for name, each in settings.items():
        overrides = each.model_dump(mode="json", exclude_unset=True)
        entries[name]["input"] = overrides["input"]
        entries[name]["columns"] |= overrides.get("columns", {})
    study = parse_mapping({"tables": entries}, Study)
    lines, warnings, heuristics_by_table = [], [], {}
    for name, entry in entries.items():
        lines += [f"{format_scalar(name)}:", *_indent(_render_keys(entry))]
        if name in results:
            source = format_input_settings(settings[name], results[name], destination)
            with name_table_in_errors(name):
                column_lines, heuristics, table_warnings = _render_table_columns(
                    study, name, results[name]
                )
            heuristics_by_table[name] = heuristics
            lines += _indent([f"input: {format_yaml(source)}"])
            lines += _indent(["columns:", *_indent(column_lines)] if column_lines else [])
            warnings += [f"{name}: {warning}" for warning in table_warnings]
    example_table = max(
        study.dataset_schema.partitioned_names,
        key=lambda name: len(heuristics_by_table.get(name, ())),
    )
    text = _TEMPLATE.format(
        header=format_study_header(destination),
        example_table=format_scalar(example_table),
        use_case=render_use_case(heuristics_by_table.get(example_table, ())),
        tables="\n".join(_indent(lines)),
        footer=STUDY_FOOTER,
    )
    return text, (*warnings, *_describe_structure(study), *_try_draft(text, study))


def _indent(lines: Iterator[str] | Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _render_keys(entry: Mapping[str, Any]) -> Iterator[str]:
    for key in ("implicit", "public", "privacy_unit", "primary_key", "time"):
        if entry[key]:
            comment = f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""
            yield f"{key}: {format_yaml(entry[key])}{comment}"
    if entry["foreign_keys"]:
        yield "foreign_keys:"
        yield from (f"  - {format_yaml(key)}" for key in entry["foreign_keys"])


def _render_table_columns(
    study: Study, name: str, result: ReadResult
) -> tuple[list[str], list[ColumnHeuristics], tuple[str, ...]]:
    schema, spec = study.dataset_schema[name], study.tables[name]
    overrides = spec.model_dump(mode="json", exclude_unset=True)["columns"]
    if schema.is_public:
        return list(_render_public_columns(result.table, schema.key_columns, overrides)), [], ()
    table_study = declare_unit(build_table_study(study, name), study.dataset_schema, name)
    prepared = prepare_input(result.table, table_study, schema.key_columns)
    lines, heuristics, warnings = render_columns(
        prepared, table_study, overrides, schema.key_columns
    )
    return lines, heuristics, (*result.warnings, *warnings)


def _render_public_columns(
    table: Table, key_names: Sequence[str], overrides: Mapping[str, Any]
) -> Iterator[str]:
    for column in table.columns:
        if column.name not in key_names or column.name in overrides:
            spec = {"type": str(column.kind)} | overrides.get(column.name, {})
            yield f"{format_scalar(column.name)}: {format_yaml(spec)}"


def _describe_structure(study: Study) -> Iterator[str]:
    schema = study.dataset_schema
    for key in schema.foreign_keys:
        yield f"{key.table} refers to {key.parent} by {', '.join(key.columns)}."
    if names := [table.name for table in schema.tables if table.is_public]:
        yield (
            f"Taken for public lookup tables, to be released unchanged: {', '.join(names)}. "
            "Remove `public` from any that is not."
        )
    yield f"Privacy unit: a row of {schema.unit_table}, with all the rows that refer to it."


def _try_draft(text: str, study: Study) -> list[str]:
    """Check the draft `text`, with the absolute inputs of `study`, and report its error."""
    draft = parse_document(text, Study, "The draft")
    tables = {
        name: table.model_copy(update={"input": study.tables[name].input})
        for name, table in draft.tables.items()
    }
    draft = draft.model_copy(update={"tables": tables})
    try:
        gold = build_gold_dataset(draft, allows_content_loss=True)
        LinkedSynthesizer(SynthesisOptions(draft, draft.synthesis)).describe_columns(gold.table)
    except (DataError, StudyError) as error:
        return [f"To settle before a run: {error}"]
    return []

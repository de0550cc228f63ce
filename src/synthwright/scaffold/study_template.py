"""Renders a commented study template from a data file.

The template runs unedited, unless a column would lose much of its content. It enables only
protective settings; a setting that depends on a column's inferred meaning is commented out. It
contains no value that few units have.
"""

import json
import os
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from synthwright.core.column import Role
from synthwright.core.errors import StudyError
from synthwright.core.expression import quote_name
from synthwright.core.unit_counts import count_table_units
from synthwright.gold.content_loss import find_unsettled_columns
from synthwright.gold.identifier_detection import EXCLUDED_ROLES, format_exclusion_warnings
from synthwright.gold.preparation import PreparedInput, prepare_input, read_source, resolve_source
from synthwright.gold.replicate_detection import drop_replicates
from synthwright.gold.sample_design import describe_replicate_sets
from synthwright.gold.structure_detection import detect_structure
from synthwright.io.table_builder import ReadResult
from synthwright.scaffold.column_heuristics import (
    ColumnHeuristics,
    find_design_columns,
    find_time_column,
)
from synthwright.scaffold.survey_template import build_replicate_entry
from synthwright.schemas.loading import parse_mapping
from synthwright.schemas.study import Study
from synthwright.schemas.yaml_document import Document

_MAX_VALUE_LABELS = 60
_COMMENT_WIDTH = 90
_YAML_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_GROUPING_KEYS = ("households", "panel")
_STRUCTURE_COMMENTS = {
    "households": "Found in the data: households, whose members stay together under new ids.",
    "panel": "Found in the data: people over time, whose records stay together under new ids.",
    "clusters": "Found in the data: nested clusters, outermost first. The release has new ones.",
}
_ROLE_COMMENTS = {
    Role.IDENTIFIER: "Left out. To keep it, write `other`.",
    Role.TEXT: "Left out. To keep it, write `other`.",
    Role.KEY: "An intruder might know it.",
    Role.SENSITIVE: "An intruder might want it.",
    Role.WEIGHT: "If it is the survey weight. Only one column can be.",
}

_HEADER = """\
# A study: everything that is agreed before synthesis. It runs as it is.
#   synthwright check {file}    shows the plan and every problem
#   synthwright run {file}      makes a release
# Commented lines are proposals. Remove the # from those that are right.

name: {name}
description: ""  # What the data are, in words fit for the public.
drafted_from_data: true  # Names, types, labels and codes below were read from the data.
"""
_TEMPLATE = """\
{header}
# Step 0. The analyses that the release must support, and how closely.
# use_cases:
#   - name: example
#     description: Who needs it, and what for.
{use_case}

input:
{input}

# A type is category, number or date. A column may also have a label, `required: true`,
# `levels`, a `minimum` and a `maximum`. Declare only bounds and levels that are public.
columns:
{columns}
{structure}
# Conditions that hold in every row, confidential or synthetic.
# rules:
#   - if age < 16 then income is missing

# Step 1. Preprocessing, in order.
gold:
  undeclared: drop  # A column that is not listed above stays out, as a new one would.
  on_violation: stop  # Or set-aside, to leave out and count the rows that break a rule.
  # steps:
  #   - filter: age >= 16
  #   - top_code: {{income: 250000}}

{footer}"""
STUDY_FOOTER = """\
# Step 2. The first plan. The loop changes it if a candidate fails.
synthesis:
  implicates: 1  # How many synthetic files to release.
  protection: standard  # Or light or strong.

# Step 3. The limits on utility and disclosure risk.
thresholds:
  preset: public-release  # Or restricted-access or code-testing.

# Step 4. How the public package is cited and may be used.
# release:
#   title: Synthetic survey data
#   publisher: Your agency
#   licence: {name: CC-BY-4.0}
#   formats: [csv]  # Also parquet, dta, sav, xpt or xlsx.
"""


def parse_init_settings(data_path: Path | None, assignments: Sequence[str]) -> Study:
    """Build the study that `init` reads with, from `data_path` and KEY=VALUE `assignments`."""
    document = Document(None, {"input": {} if data_path is None else {"path": data_path}})
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator or not key.startswith(("input.", "columns.")):
            raise StudyError("--set takes a key of input or columns, such as input.sheet=Data.")
        document.set_value(tuple(key.strip().split(".")), value)
    if not document.content["input"]:
        raise StudyError("Name a data file, or --set the keys of input.database.")
    return parse_mapping(document.content, Study)


def render_study_template(settings: Study, destination: Path) -> tuple[str, tuple[str, ...]]:
    """Render a study for `settings.input`, and return its YAML text and the input warnings.

    `destination` is the path that the study will be saved to.
    """
    read_result = read_source(resolve_source(settings, None), settings.columns, settings)
    prepared = prepare_input(read_result.table, settings)
    overrides = settings.model_dump(mode="json", exclude_unset=True).get("columns", {})
    table = drop_replicates(prepared.detection.table, prepared.replicate_sets)
    structure = detect_structure(table, prepared.detection)
    structured = Study.model_validate({"columns": settings.columns, **structure})
    lines, column_heuristics, warnings = render_columns(
        prepared, structured, overrides, structured.cluster_columns
    )
    structure_lines = _render_structure(prepared, structure, column_heuristics)
    source = format_input_settings(settings, read_result, destination)
    text = _TEMPLATE.format(
        header=format_study_header(destination),
        use_case=render_use_case(column_heuristics),
        input="\n".join(f"  {key}: {format_yaml(value)}" for key, value in source.items()),
        columns="\n".join(f"  {line}" for line in lines),
        structure="".join(f"{line}\n" for line in structure_lines),
        footer=STUDY_FOOTER,
    )
    warnings += tuple(_describe_structure(structure))
    return text, (*read_result.warnings, prepared.detection.describe(), *warnings)


def _describe_structure(structure: Mapping[str, Any]) -> Iterator[str]:
    """One notice for each key of `structure`, which names the columns that get new ids."""
    for key, value in structure.items():
        ids = [level["id"] for level in value] if key == "clusters" else value["id"]
        names = ids if isinstance(ids, str) else ", ".join(ids)
        yield f"Found in the data, and switched on: {key}. The release has new values of {names}."


def format_study_header(destination: Path) -> str:
    """The first lines of the study that will be saved to `destination`."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", destination.stem).strip("-_")[:64] or "study"
    return _HEADER.format(file=destination.name, name=format_scalar(name))


def format_input_settings(
    settings: Study, read_result: ReadResult, destination: Path
) -> dict[str, Any]:
    """The keys of `settings.input` as the study at `destination` has them, with the encoding."""
    source: dict[str, Any] = settings.model_dump(mode="json", exclude_unset=True)["input"]
    if path := source.get("path"):
        source["path"] = _format_input_path(destination, Path(path))
    if read_result.encoding:
        source.setdefault("encoding", read_result.encoding)
    return source


def render_columns(
    prepared: PreparedInput,
    settings: Study,
    overrides: Mapping[str, Mapping[str, Any]],
    key_names: Collection[str] = (),
) -> tuple[list[str], list[ColumnHeuristics], tuple[str, ...]]:
    """Render the entries of `columns`, and return them with their heuristics and the warnings.

    Of `key_names`, which link the table to others, only those in `overrides` get an entry.
    """
    table, code_warnings = prepared.detect_codes(settings)
    table = drop_replicates(table, prepared.replicate_sets)
    table = table.select(name for name in table.names if name not in key_names)
    column_heuristics = [ColumnHeuristics(table, column) for column in table.columns]
    unsettled = find_unsettled_columns(table, settings)
    lines = [
        *(f"{format_scalar(n)}: {format_yaml(overrides[n])}" for n in key_names if n in overrides),
        *(
            line
            for h in column_heuristics
            for line in _render_column(h, overrides, unsettled.get(h.column.name))
        ),
    ]
    settled = table.select(name for name in table.names if name not in unsettled)
    warnings = (
        *code_warnings,
        *format_exclusion_warnings(settled),
        *describe_replicate_sets(prepared.replicate_sets),
        *(f"To settle before a run: {message}" for message in unsettled.values()),
    )
    return lines, column_heuristics, warnings


def _format_input_path(study_path: Path, data_path: Path) -> str:
    """Format `data_path` relative to a nearby `study_path`, so that their directory can move."""
    relative = Path(
        os.path.relpath(data_path.parent.resolve() / data_path.name, study_path.resolve().parent)
    )
    return relative.as_posix() if relative.parts.count("..") <= 1 else str(data_path)


def _render_column(
    heuristics: ColumnHeuristics,
    overrides: Mapping[str, Mapping[str, Any]],
    loss_message: str | None,
) -> Iterator[str]:
    column = heuristics.column
    column_overrides = overrides.get(column.name, {})
    yield f"{format_scalar(column.name)}:"
    yield from (f"  {key}: {format_yaml(value)}" for key, value in column_overrides.items())
    lines: Iterable[str]
    if loss_message is not None:
        # A type, role or pooled level would accept the loss. Any other key keeps the column listed.
        comment = textwrap.wrap(f"To settle before a run: {loss_message}", _COMMENT_WIDTH)
        lines = [*(f"# {line}" for line in comment), "required: false"]
    elif column.role in EXCLUDED_ROLES:
        lines = [f"role: {column.role}  # {_ROLE_COMMENTS[column.role]}"]
    else:
        lines = _render_column_settings(heuristics)
    yield from (
        f"  {line}" for line in lines if line.lstrip("# ").partition(":")[0] not in column_overrides
    )


def _render_column_settings(heuristics: ColumnHeuristics) -> Iterator[str]:
    column = heuristics.column
    type_comment = (
        "  # If these numbers are codes, write category." if heuristics.may_be_codes() else ""
    )
    if heuristics.may_be_dates():
        type_comment = (
            "  # If these are a spreadsheet's dates, write date and add `format: spreadsheet`."
        )
    yield f"type: {column.kind}{type_comment}"
    if column.label:
        yield f"label: {format_scalar(column.label)}"
    if len(column.value_labels) <= _MAX_VALUE_LABELS and (
        labels := {
            v: text for v, text in column.value_labels.items() if v in heuristics.common_values
        }
    ):
        yield f"value_labels: {format_yaml(labels)}"
    # A mark that is declared as a missing code is no longer read as a limit.
    common_codes = heuristics.common_values - {mark.text for mark in column.marks}
    declared_codes = [code for code in column.missing_codes if code in common_codes]
    inferred_codes = heuristics.infer_missing_codes()
    if declared_codes:
        codes_comment = f"  # Perhaps also {', '.join(inferred_codes)}." if inferred_codes else ""
        yield f"missing_codes: {format_yaml(declared_codes)}{codes_comment}"
    elif inferred_codes:
        codes = format_yaml(inferred_codes)
        yield f"# missing_codes: {codes}  # If these say why a value is missing."
    if column.has_hierarchy:
        yield "hierarchy: true  # A code that few units hold falls back to its parent."
    if column.separator:
        separator = format_scalar(column.separator)
        yield f"separator: {separator}  # Joins the options of a tick-all answer. Or false."
    if pooled_level := heuristics.suggest_pooled_level():
        level = format_scalar(pooled_level)
        yield f"pool_rare_as: {level}  # Stands for the levels that few units hold."
    if column.role is Role.WEIGHT:
        yield f"role: {column.role}  # The survey weight."
    elif role := heuristics.infer_role():
        yield f"# role: {role}  # {_ROLE_COMMENTS[role]}"


def _render_structure(
    prepared: PreparedInput,
    structure: Mapping[str, Any],
    column_heuristics: list[ColumnHeuristics],
) -> Iterator[str]:
    for key, value in structure.items():
        yield from ("", f"# {_STRUCTURE_COMMENTS[key]}", f"{key}:")
        if isinstance(value, list):
            yield from (f"  - {format_yaml(entry)}" for entry in value)
            yield "# If a column's values are public and meaningful, move it to `columns`."
        else:
            yield from (f"  {name}: {format_yaml(entry)}" for name, entry in value.items())
    detection, is_grouped = prepared.detection, not structure.keys().isdisjoint(_GROUPING_KEYS)
    table, id_column, composite_id = detection.table, detection.id_column, detection.composite_id
    if id_column and not is_grouped and count_table_units(table) < 0.9 * len(table):
        id_name = format_yaml(list(composite_id.names) if composite_id else id_column)
        time_column = find_time_column(table)
        yield ""
        yield f"# Rows with the same {id_name} are held out together, but drawn one by one."
        yield "# To keep them together in the release, under new ids:"
        yield "# panel:" if time_column else "# households:"
        yield f"#   id: {id_name}"
        yield from [f"#   time: {format_scalar(time_column)}"] if time_column else []
    if prepared.replicate_sets:
        yield ""
        yield "# Replicate weights are generated anew. Check `scale` against the survey's formula:"
        yield "# variance = scale * sum((replicate estimate - estimate) ** 2)"
        yield "survey:"
        yield "  replicates:"
        for replicate_set in prepared.replicate_sets:
            yield f"    - {format_yaml(build_replicate_entry(replicate_set, table.names))}"
        for key, name in find_design_columns(table).items():
            yield f"  # {key}: {format_scalar(name)}"
    elif any(heuristics.infer_role() is Role.WEIGHT for heuristics in column_heuristics):
        yield ""
        yield "# For a weighted sample, once a column has `role: weight`:"
        yield "# survey:"
        yield from (
            f"#   {key}: {format_scalar(name)}" for key, name in find_design_columns(table).items()
        )
        yield "#   self_weighting: false  # Or true, to release rows of equal weight."


def render_use_case(column_heuristics: Sequence[ColumnHeuristics]) -> str:
    """The commented analyses of an example use case, on columns that suit them."""
    return "\n".join(f"#     {line}" for line in _render_analyses(column_heuristics))


def _render_analyses(column_heuristics: Sequence[ColumnHeuristics]) -> Iterator[str]:
    included = [h for h in column_heuristics if h.column.role not in (*EXCLUDED_ROLES, Role.WEIGHT)]
    categorical = sorted(
        (h for h in included if h.can_tabulate()), key=lambda h: len(h.common_values)
    )
    group_names = [heuristics.column.name for heuristics in categorical[:2]]
    numeric = [h for h in included if h.can_average()]
    numeric.sort(key=lambda h: h.infer_role() is not Role.SENSITIVE)
    if group_names or not numeric:
        names = group_names or [heuristics.column.name for heuristics in included[:2]]
        yield "tables:  # The tolerance is the share of rows that may be in the wrong cell."
        yield f"  - {{columns: {format_yaml(names)}, tolerance: 0.05}}"
    if numeric:
        expression = format_scalar(quote_name(numeric[0].column.name))
        by_columns = format_yaml(group_names[:1])
        yield "statistics:  # The tolerance is a relative error."
        yield f"  - {{statistic: mean, of: {expression}, by: {by_columns}, tolerance: 0.1}}"


def format_scalar(text: str) -> str:
    """Format `text` as a plain YAML scalar if that is unambiguous, and otherwise quote it."""
    is_plain = (
        re.fullmatch(r"[^\W\d][\w./-]*( [\w./-]+)*", text) and text.lower() not in _YAML_KEYWORDS
    )
    if is_plain:
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def format_yaml(value: Any) -> str:
    """Format `value` in YAML flow style."""
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{format_scalar(k)}: {format_yaml(item)}" for k, item in value.items())
            + "}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(format_yaml, value))}]"
    return format_scalar(value) if isinstance(value, str) else json.dumps(value)

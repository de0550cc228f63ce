"""Renders the licence file and the guide, with code examples of the combining rule."""

import keyword
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from synthwright.core.candidate import DesignColumns
from synthwright.core.column import ColumnType
from synthwright.release.public_metadata import PublicColumn, PublicPackage, SupportLevel
from synthwright.release.rendering import render_template

# Only matching names and codes go into snippets, as no escaping suits all three languages.
_SAFE_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,31}")
_SAFE_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
# Words of a formula, of R and of Stata, and those that a file format does not allow as a name.
_RESERVED_NAME = re.compile(
    rf"{'|'.join(keyword.kwlist)}|[ciq]|na|nan|null|inf|function|next|repeat|all|by|eq|ge|gt|le|lt"
    r"|ne|to|byte|double|float|int|long|strl|str\d.*|using",
    re.IGNORECASE,
)
# The formats that every version of the three languages reads come first.
_FORMAT_PREFERENCE = ("csv", "dta", "xlsx", "sav", "xpt", "parquet")
_MAX_UNLABELLED_COLUMNS = 3
_LANGUAGES = {"Python": "python", "R": "r", "Stata": "stata"}


@dataclass(frozen=True)
class CodeSnippet:
    language: str
    code: str


def build_snippets(package: PublicPackage) -> list[CodeSnippet]:
    """The Python, R and Stata examples for `package`, or none if it has no combining rule."""
    if package.method.rule is None:
        return []
    table_name = _select_example_table(package)
    columns = _select_example_columns(_select_table(package, table_name))
    file_format = min((file.format for file in package.files), key=_FORMAT_PREFERENCE.index)
    values = {
        "package": package,
        "stem": table_name or "synthetic",
        "rule": package.method.rule,
        "format": file_format,
        "design": _replace_unsafe_names(package.method.design),
        "outcome": columns[0].name if columns else "outcome",
        "predictor": columns[1].name if len(columns) > 1 else None if columns else "predictor",
        "codes": {
            column.name: _list_numeric_missing_codes(column)
            for column in columns
            if column.missing_codes
        },
    }
    return [
        CodeSnippet(language, render_template(f"public/{name}.txt.j2", **values).rstrip())
        for language, name in _LANGUAGES.items()
    ]


def _replace_unsafe_names(design: DesignColumns | None) -> DesignColumns | None:
    """`design` with a placeholder for each column name that cannot go into a snippet."""

    def select_name(name: str, placeholder: str) -> str:
        return name if _SAFE_IDENTIFIER.fullmatch(name) else placeholder

    return design and replace(
        design,
        strata=design.strata and select_name(design.strata, "your_stratum_column"),
        clusters=tuple(select_name(name, "your_cluster_column") for name in design.clusters),
    )


def _select_example_table(package: PublicPackage) -> str:
    """Of related tables, the private one with the most example columns that has the clusters."""
    design = package.method.design
    return max(
        (
            table.name
            for table in package.tables
            if not table.is_public
            and {*(design.clusters if design else ())}
            <= {c.name for c in package.list_columns(table.name)}
        ),
        key=lambda name: len(_select_example_columns(_select_table(package, name))),
        default="",
    )


def _select_table(package: PublicPackage, table_name: str) -> PublicPackage:
    """`package` with only the columns of the table `table_name` that are no keys."""
    key_names = {
        name
        for table in package.tables
        if table.name == table_name
        for name in (*table.primary_key, *(n for key in table.foreign_keys for n in key.columns))
    }
    columns = tuple(c for c in package.list_columns(table_name) if c.name not in key_names)
    return replace(package, columns=columns)


def _select_example_columns(package: PublicPackage) -> list[PublicColumn]:
    """Up to two numeric columns, preferring synthesized ones without missing values."""
    skipped_names = {
        package.unit_id,
        *(package.method.design.ids if package.method.design else ()),
        *(n for s in package.replicate_sets for n in (s.weight, *s.names)),
    }
    # A file format renames one of two columns that differ only in case or punctuation.
    name_counts = Counter(_normalize_name(column.name) for column in package.columns)
    eligible = [
        column
        for column in package.columns
        if column.kind is ColumnType.NUMBER
        and not column.is_duration
        and column.has_variation
        and not column.is_weight
        and _SAFE_IDENTIFIER.fullmatch(column.name)
        and not _RESERVED_NAME.fullmatch(column.name)
        and column.name not in skipped_names
        and name_counts[_normalize_name(column.name)] == 1
    ]
    eligible.sort(key=lambda c: (c.is_kept, bool(c.missing_codes), c.has_blanks))
    return sorted(eligible[:2], key=lambda c: (c.is_kept, -package.columns.index(c)))


def _normalize_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", name.lower())[:32]


def _list_numeric_missing_codes(column: PublicColumn) -> list[str]:
    return [code.value for code in column.missing_codes if _SAFE_NUMBER.fullmatch(code.value)]


_BADGE_CLASSES = {
    SupportLevel.SUPPORTED: "pass",
    SupportLevel.CAUTION: "inconclusive",
    SupportLevel.UNSUPPORTED: "fail",
    SupportLevel.UNTESTED: "neutral",
}


def render_guide_markdown(package: PublicPackage) -> str:
    return render_template("public/guide.md.j2", package=package, snippets=build_snippets(package))


def render_guide_html(package: PublicPackage) -> str:
    parser = MarkdownIt("js-default")  # Escapes raw HTML.
    tokens = parser.parse(render_guide_markdown(package))
    _label_table_cells(tokens)
    body = parser.renderer.render(tokens, parser.options, {})
    for support, css_class in _BADGE_CLASSES.items():
        body = body.replace(
            f"<strong>{support}</", f'<strong class="badge {css_class}">{support}</'
        )
    return render_template(
        "public/guide.html.j2",
        title=package.title,
        body=Markup(body),
        restriction=package.restriction,
    )


def _label_table_cells(tokens: Sequence[Token]) -> None:
    """Copy each column's heading to its cells in a wide table, whose rows a phone stacks."""
    headings: list[str] = []
    column_index = 0
    for token, next_token in pairwise(tokens):
        if token.type == "table_open":
            headings = []
        elif token.type == "th_open":
            headings.append(next_token.content)
        elif token.type == "tr_open":
            column_index = 0
        elif token.type == "td_open":
            if len(headings) > _MAX_UNLABELLED_COLUMNS and column_index and next_token.content:
                token.attrSet("data-label", headings[column_index])
            column_index += 1


def render_licence(package: PublicPackage) -> str:
    return render_template("public/licence.txt.j2", package=package)

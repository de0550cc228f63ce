"""Builds `PublicPackage`, the only path from a run's results to the public documents.

It receives the implicates and scores, and never the gold-standard dataset.
"""

import hashlib
from collections.abc import Mapping, Sequence

import pandas as pd

from synthwright.core.candidate import Provenance
from synthwright.core.censored_values import CENSORED_LABEL
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.dataset import Dataset, qualify_columns
from synthwright.core.string_array import count_codes
from synthwright.core.table import Table
from synthwright.core.verdict import EvaluationResult
from synthwright.io.time_formatting import get_strptime_pattern, get_text_pattern
from synthwright.release import fitness_for_use
from synthwright.release.audience import get_restriction
from synthwright.release.public_metadata import (
    DataFile,
    PublicCode,
    PublicColumn,
    PublicMethod,
    PublicPackage,
)
from synthwright.release.related_tables import describe_tables, list_generated_columns
from synthwright.schemas.study import Study


def build_public_package(
    study: Study,
    implicates: Sequence[Table | Mapping[str, Table]],
    provenance: Provenance,
    verdict: EvaluationResult,
    files: Sequence[DataFile],
    year: int,
    dataset: Dataset | None = None,
) -> PublicPackage:
    """Select what may be published about `implicates` from `study`, `provenance` and `verdict`.

    `files` are the data files already written, whose hashes determine the default version. Each
    implicate of related tables has them as they are written, and `dataset` is the first one's.
    """
    named = [{"": each} if isinstance(each, Table) else each for each in implicates]
    tables = [[qualify_columns(name, each[name]) for each in named] for name in named[0]]
    release, first_implicate = study.release, tables[0][0] if dataset is None else dataset
    generated_names = set() if dataset is None else list_generated_columns(dataset)
    id_names = study.grouping.id_columns if study.grouping else ()
    content_hash = hashlib.sha256("".join(file.sha256 for file in files).encode()).hexdigest()
    return PublicPackage(
        name=study.name.lower(),
        title=release.title or study.name,
        description=study.description,
        version=release.version or f"v{content_hash[:10]}",
        year=year,
        publisher=release.publisher,
        contact=release.contact,
        source=release.source,
        licence=release.licence,
        row_count=len(first_implicate),
        implicate_count=len(implicates),
        files=tuple(files),
        columns=tuple(
            _build_public_column(column, table, provenance, column.name in generated_names)
            for table in tables
            for column in table[0].columns
        ),
        unit_id=next((name for name in id_names if name not in provenance.methods), None),
        declared_uses=fitness_for_use.assess_declared_uses(study, verdict),
        general_uses=fitness_for_use.assess_general_uses(verdict),
        relationships=fitness_for_use.classify_relationships(verdict, *(t[0] for t in tables)),
        untested=fitness_for_use.list_untested_analyses(verdict),
        method=_build_public_method(study, provenance, len(first_implicate)),
        offers_validation=bool(study.validation.users),
        replicate_sets=provenance.replicate_sets,
        tables=() if dataset is None else describe_tables(dataset.schema, named[0]),
        restriction=get_restriction(study),
        has_named_version=release.version is not None,
    )


def round_row_count(row_count: int) -> int:
    """Round `row_count` to three significant digits, and at least to tens.

    This changes a standard error by about 1% at most.
    """
    return max(10, round(row_count, -max(1, len(str(row_count)) - 3)))


def _build_public_method(study: Study, provenance: Provenance, row_count: int) -> PublicMethod:
    detail, training_row_count = study.release.method_detail, provenance.training_rows
    table_rules = (f"{name}: {rule}" for name, each in study.tables.items() for rule in each.rules)
    return PublicMethod(
        detail=detail,
        is_partial=provenance.is_partial,
        some_rows_kept=provenance.some_rows_kept,
        rule=provenance.rule,
        variance_inflation=provenance.variance_inflation,
        training_row_count=row_count
        if provenance.is_partial and training_row_count == row_count
        else round_row_count(training_row_count),
        models=() if detail == "minimal" else tuple(sorted(set(provenance.methods.values()))),
        visit_sequence=tuple(provenance.methods.items()) if detail == "full" else (),
        constraints=(*study.rules, *table_rules) if detail == "full" else (),
        design=provenance.design,
    )


def _build_public_column(
    column: Column, implicates: Sequence[Table], provenance: Provenance, is_generated: bool
) -> PublicColumn:
    name = column.name
    first_values = implicates[0].frame[name]
    values = [] if is_generated else list_occurring_codes(column, implicates)
    labels = {**column.value_labels, **{mark.text: CENSORED_LABEL for mark in column.marks}}
    codes = [PublicCode(value, labels.get(value)) for value in values]
    is_categorical = column.kind is ColumnType.CATEGORY
    levels = [code for code in codes if is_categorical and code.value not in column.missing_codes]
    return PublicColumn(
        name=name,
        label=column.label,
        kind=column.kind,
        levels=tuple(levels),
        missing_codes=tuple(
            code for code in codes if not is_categorical or code.value in column.missing_codes
        ),
        has_blanks=any(_has_blanks(table, name) for table in implicates),
        has_variation=column.kind is ColumnType.CATEGORY or first_values.min() < first_values.max(),
        is_integer=column.decimals == 0,
        is_duration=column.time_format.is_duration,
        date_pattern=get_strptime_pattern(column),
        text_pattern=get_text_pattern(column),
        is_weight=column.role is Role.WEIGHT,
        is_kept=name in provenance.kept,
    )


def list_occurring_codes(column: Column, implicates: Sequence[Table]) -> list[str]:
    """The levels of `column`, or its missing codes if not categorical, used in `implicates`."""
    name = column.name
    if column.kind is ColumnType.CATEGORY:
        return _list_used_categories([table.frame[name].array for table in implicates])
    return _list_used_categories(
        [table.missing[name] for table in implicates if name in table.missing]
    )


def _list_used_categories(arrays: Sequence[pd.Categorical]) -> list[str]:
    """The categories that occur in any of `arrays`, in category order."""
    used_categories = {
        value
        for array in arrays
        for value in array.categories[count_codes(array.codes, len(array.categories)) > 0]
    }
    ordered = dict.fromkeys(value for array in arrays for value in array.categories)
    return [value for value in ordered if value in used_categories]


def _has_blanks(table: Table, name: str) -> bool:
    is_blank = table.frame[name].isna().to_numpy()
    if name in table.missing:
        is_blank = is_blank & table.missing[name].isna()
    return bool(is_blank.any())

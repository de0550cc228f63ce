"""Validates the use cases and thresholds against the gold-standard dataset."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.evaluation.regression import MAX_TERMS, RegressionDesign, get_categorical_predictor
from synthwright.evaluation.related.context import build_view_study, is_in_table
from synthwright.evaluation.related.use_cases import build_use_case_view, group_use_cases
from synthwright.evaluation.utility.use_cases import join_use_case_columns
from synthwright.schemas.study import Study
from synthwright.schemas.use_cases import (
    Analysis,
    CoxModel,
    MixedModel,
    Regression,
    Statistic,
    SurvivalCurve,
    UseCase,
)


def check_study(data: Table | Dataset, study: Study) -> None:
    """Raise one `StudyError` that lists every use case or threshold that is invalid for `data`."""
    name_counts = Counter(use_case.name for use_case in study.use_cases)
    errors = [
        f"use_cases: two have the same name, {n!r}." for n in name_counts if name_counts[n] > 1
    ]
    if isinstance(data, Dataset):
        errors += _find_dataset_errors(data, study)
    else:
        errors += _find_table_errors(data, study)
    if errors:
        raise StudyError("\n".join(dict.fromkeys(errors)))


def _find_table_errors(table: Table, study: Study) -> Iterator[str]:
    for use_case in study.use_cases:
        errors = _find_use_case_errors(table, study, use_case)
        yield from (f"use_cases.{use_case.name}: {error}" for error in errors)
    table = table.select(name for name in table.names if name not in study.cluster_columns)
    for name, text in study.thresholds.subgroups.items():
        errors = iter(_find_expression_errors(table, text, True))
        yield from (f"thresholds.subgroups.{name}: {error}" for error in errors)
    for name, check in study.thresholds.checks.items():
        errors = _find_unknown_columns(table, check.columns)
        yield from (f"thresholds.checks.{name}: {error}" for error in errors)


def _find_dataset_errors(dataset: Dataset, study: Study) -> Iterator[str]:
    table_names, limits = dataset.schema.private_names, study.thresholds
    use_cases = group_use_cases(study)
    for name in use_cases.keys() - set(table_names):
        yield (
            f"use_cases.{use_cases[name][0].name}: `table` is {name!r}. Give one of the private "
            f"tables: {', '.join(table_names)}."
        )
    subgroup_columns = {n: parse_expression(text).columns for n, text in limits.subgroups.items()}
    scopes = {f"subgroups.{name}": names for name, names in subgroup_columns.items()} | {
        f"checks.{name}": (*check.columns, *subgroup_columns.get(check.subgroup or "", ()))
        for name, check in limits.checks.items()
    }
    for key, names in scopes.items():
        if not any(is_in_table(names, table_name) for table_name in table_names):
            yield f"thresholds.{key}: name columns of one private table, each as `table.column`."
    for name in table_names:
        table_study = build_view_study(study, dataset, name)
        yield from _find_table_errors(dataset.tables[name], table_study)
        for use_case in use_cases.get(name, ()):
            view = build_use_case_view(name, [use_case], dataset)
            for error in _find_use_case_errors(view, table_study, use_case):
                yield f"use_cases.{use_case.name}, with `table: {name}`: {error}"


def _find_use_case_errors(table: Table, study: Study, use_case: UseCase) -> Iterator[str]:
    if use_case.table is not None:
        yield "`table` names one of related tables, and the study has only one. Remove it."
    table = join_use_case_columns(table, study, use_case)
    if use_case.where is not None:
        yield from _find_expression_errors(table, use_case.where, True)
    label_counts = Counter(analysis.label for analysis in use_case.analyses)
    yield from (
        f"the {label} is listed twice." for label in label_counts if label_counts[label] > 1
    )
    for analysis in use_case.analyses:
        groups = analysis.groups if isinstance(analysis, MixedModel) else ()
        names = (*analysis.needs, *(name for name in groups if name not in study.unit_columns))
        yield from list(_find_unknown_columns(table, names)) or _find_analysis_errors(
            table, analysis
        )


def _find_analysis_errors(table: Table, analysis: Analysis) -> Iterator[str]:
    if isinstance(analysis, Statistic):
        yield from _find_expression_errors(
            table, analysis.of, analysis.statistic in ("share", "count")
        )
        if _is_date_column(table, analysis.of):
            yield f"a date has no relative error. Give the {analysis.label} a difference of dates."
    if isinstance(analysis, CoxModel | SurvivalCurve):
        yield from _find_expression_errors(table, analysis.time, False)
        yield from _find_expression_errors(table, analysis.event, True)
        if _is_date_column(table, analysis.time):
            yield f"`time` is the date {analysis.time}. Subtract the start of follow-up."
    if isinstance(analysis, Regression):
        yield from _find_expression_errors(table, analysis.response, analysis.family == "logistic")
    for text in analysis.slopes if isinstance(analysis, MixedModel) else ():
        yield from _find_expression_errors(table, text, False)
    if isinstance(analysis, Regression | CoxModel):
        for text in analysis.predictors:
            if get_categorical_predictor(text, table) is None:
                yield from _find_expression_errors(table, text, False)
        if len(RegressionDesign(analysis, table).terms) > MAX_TERMS:
            yield f"the {analysis.label} has over {MAX_TERMS} terms. Merge levels in gold.steps."


def _is_date_column(table: Table, text: str) -> bool:
    return text in table.names and table.get_column(text).kind is ColumnType.DATE


def _find_unknown_columns(table: Table, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if name not in table.names:
            yield f"there is no column {name!r}.{format_suggestion(name, table.names)}"


def _find_expression_errors(table: Table, text: str, is_condition: bool) -> list[str]:
    expression, first_row = parse_expression(text), table.take(np.arange(min(len(table), 1)))
    try:
        expression.evaluate_filter(first_row) if is_condition else expression.evaluate_numbers(
            first_row
        )
    except StudyError as error:
        return [str(error)]
    return []

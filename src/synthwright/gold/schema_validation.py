"""Checks a table against the study's schema, and reports every violation at once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
lazy from pandera.config import config_context
lazy from pandera.errors import SchemaErrorReason, SchemaErrors

from synthwright.core.arrays import Mask
from synthwright.core.column import Column, ColumnType
from synthwright.core.errors import DataError, StudyError, SynthwrightError
from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.io.writing import write_table
from synthwright.schemas.study import Study
lazy from synthwright.schemas.pandera_schema import build_schema, build_validation_frame

_BUG_REPORT_HINT = "This is a bug in Synthwright. Please report it."

Violations = Mapping[str, Mask]
"""Maps each violation's description, which quotes no cell, to the mask of its rows."""


def find_schema_violations(table: Table, study: Study, *, confidential: bool) -> Violations:
    """Validate `table` against the pandera schema of `study`, and return every violation.

    `confidential` selects the schema for confidential rather than synthetic data.
    """
    _check_constraint_expressions(table, study)
    schema = build_schema(table, study, confidential=confidential)
    errors = []
    try:
        # pandera's environment variables could otherwise switch the checks off.
        with config_context(validation_enabled=True, validation_depth="SCHEMA_AND_DATA"):
            schema.validate(build_validation_frame(table, study.rules), lazy=True, inplace=True)
    except SchemaErrors as exception:  # It quotes cells, so it must not propagate.
        errors = exception.schema_errors
    if check_errors := [e for e in errors if e.reason_code is SchemaErrorReason.CHECK_ERROR]:
        raise SynthwrightError(
            f"A check of {check_errors[0].schema.name} could not run. {_BUG_REPORT_HINT}"
        )
    return {
        f"{error.schema.name} {error.check.name}": ~np.broadcast_to(
            np.asarray(error.check_output, bool), len(table)
        )
        for error in errors
    }


def validate_gold(
    table: Table, study: Study, failing_rows_path: Path | None = None
) -> tuple[Table, list[str]]:
    """Return the rows of `table` that meet the schema, and log messages on the other rows.

    Failing rows are written to `failing_rows_path`. They raise `DataError` unless
    `gold.on_violation` is `set-aside` and some rows are valid.
    """
    violations = find_schema_violations(table, study, confidential=True)
    if not violations:
        return table, []
    is_failing = np.logical_or.reduce(list(violations.values()))
    if failing_rows_path is not None:
        write_failing_rows(table, violations, failing_rows_path)
    if study.gold.on_violation == "set-aside" and not is_failing.all():
        return table.take(~is_failing), [
            f"Set aside {is_failing.sum():,} rows that break the schema.",
            *(
                f"{description}, in {is_violating.sum():,} rows."
                for description, is_violating in violations.items()
            ),
        ]
    location_hint = (
        f"are in confidential/{failing_rows_path.name}"
        if failing_rows_path
        else "are saved by a full run"
    )
    raise DataError(
        "The data break the study's schema:\n"
        + "".join(f"- {description}.\n" for description in violations)
        + f"The rows {location_hint}. "
        + "Correct the data, recode them in gold.steps, or change the study. To leave such rows "
        "out, set gold.on_violation to set-aside."
    )


def validate_implicate(implicate: Table, study: Study) -> None:
    """Validate `implicate` against the schema, skipping the constraints on excluded columns."""
    constraints = [
        constraint
        for constraint in study.rules
        if set(parse_expression(constraint).columns) <= set(implicate.names)
    ]
    study = study.model_copy(update={"rules": tuple(constraints)})
    if violations := find_schema_violations(implicate, study, confidential=False):
        raise SynthwrightError(
            f"A synthetic file breaks the study's schema: {'; '.join(violations)}. "
            f"{_BUG_REPORT_HINT}"
        )


def _check_constraint_expressions(table: Table, study: Study) -> None:
    errors = []
    for constraint in study.rules:
        try:
            parse_expression(constraint).evaluate_constraint(
                table.take(np.arange(min(len(table), 100)))
            )
        except StudyError as error:
            errors.append(f"rules: {error}")
    if errors:
        raise StudyError("\n".join(errors))


def write_failing_rows(table: Table, violations: Violations, path: Path) -> None:
    """Write the violating rows of `table` to `path`, with their `violations` in `_broken`."""
    is_failing = np.logical_or.reduce(list(violations.values()))
    descriptions = pd.Series("", index=range(is_failing.sum()), dtype="str")
    for description, is_violating in violations.items():
        descriptions += np.where(is_violating[is_failing], f"{description}. ", "")
    failing_table = table.take(is_failing)
    # Undo declared precision, since rounding could hide the violation.
    columns = [replace(column, decimals=None) for column in failing_table.columns]
    annotated_table = replace(
        failing_table,
        columns=(*columns, Column("_broken", ColumnType.CATEGORY)),
        frame=failing_table.frame.assign(_broken=descriptions.str.strip().astype("category")),
    )
    write_table(annotated_table, path)

"""The columns whose values cannot change independently of the other columns."""

import numpy as np
import pandas as pd

from synthwright.core.expression import parse_expression
from synthwright.core.table import Table
from synthwright.gold.relations import select_relations
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.constraints.verification import list_constraints

_MAX_SEARCHED_ROWS = 20_000


def find_constrained_columns(table: Table, study: Study, plan: Plan) -> set[str]:
    """The columns of `table` in a rule, formula, found relation, group structure or design."""
    formulas = {name: each.formula for name, each in plan.columns.items() if each.formula}
    names: set[str | None] = {*formulas, *study.unit_columns, *study.survey.totals}
    names |= {study.survey.strata, study.survey.sampling_units, *study.cluster_columns}
    for text in (*list_constraints(study), *formulas.values()):
        for name in parse_expression(text).columns:
            names |= {name, name.partition(".")[2]}  # A rule between rows may name `head.age`.
    for relation in select_relations(table, study, plan):
        names.update(relation.columns)
    for name, column_plan in plan.columns.items():
        names.update((name, column_plan.within) if column_plan.within else ())
    if households := study.households:
        names |= {households.relationship, households.member, *households.pointers.values()}
    if study.panel:
        names.add(study.panel.time)
    return {name for name in table.names if name in names}


def find_mapped_pairs(table: Table) -> list[tuple[str, str]]:
    """The pairs of columns in which the first determines the second, which is not constant."""
    frame = table.frame.iloc[:: len(table) // _MAX_SEARCHED_ROWS + 1]
    values = np.array([pd.factorize(frame[name])[0] for name in table.names])
    is_varying, pairs = np.ptp(values, axis=1) > 0, []
    for name, codes in zip(table.names, values, strict=True):
        _, first_rows, inverse = np.unique(codes, return_index=True, return_inverse=True)
        if 2 * len(first_rows) < len(codes):  # A nearly unique column determines any other.
            is_determined = is_varying & (values[:, first_rows[inverse]] == values).all(axis=1)
            pairs += [(name, table.names[index]) for index in np.flatnonzero(is_determined)]
    return [(first, second) for first, second in pairs if first != second]

"""What will be fitted for each of the related tables, in full or partial synthesis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.column import MIN_UNITS
from synthwright.core.dataset import Dataset, qualify_name
from synthwright.core.errors import DataError
from synthwright.core.expression.syntax import Call, walk_tree
from synthwright.core.grouping import concat_columns
from synthwright.core.seed import Seed
from synthwright.core.unit_counts import count_table_units
from synthwright.gold.linked_rules import LinkedRule
from synthwright.schemas.plan import Plan
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.encoding.tables import decode_columns, encode_table
from synthwright.synthesis.linked.aggregate_rules import find_aggregate_equations
from synthwright.synthesis.linked.checks import Check, list_unique_keys, resolve_table_rules
from synthwright.synthesis.linked.context import list_stored_columns
from synthwright.synthesis.linked.drafts import create_draft
from synthwright.synthesis.linked.partial import (
    design_partial_table,
    mark_replaced_rows,
    select_kept_columns,
    stage_partial_rules,
)
from synthwright.synthesis.linked.planning import (
    StagedRules,
    check_plan_names,
    list_fit_inputs,
    stage_rules,
)
from synthwright.synthesis.linked.table_model import TableDesign, design_table
from synthwright.synthesis.multi_select import OptionSet, expand_column, extend_plan


@dataclass(frozen=True, repr=False, eq=False)
class DatasetDesign:
    training: Dataset
    draft: Dataset  # What sampling starts from.
    tables: Mapping[str, TableDesign]  # In visit order.
    rules: Mapping[str, StagedRules]
    checks: Sequence[Check]  # The declared rules and the unique keys.
    found_rules: Sequence[LinkedRule]
    column_names: Mapping[str, Sequence[str]]
    option_sets: Sequence[tuple[str, OptionSet]]  # Each multi-select column, with its table's name.
    is_partial: bool
    warnings: Sequence[str]

    def describe_relations(self) -> tuple[str, ...]:
        """Return one line for each exact relation that was found and is kept."""
        return (
            *(f"{rule.table_name}: {rule.expression.text}" for rule in self.found_rules),
            *(
                f"{name}: {relation.description}"
                for name, design in self.tables.items()
                for relation in design.problem.fitter.relations
            ),
        )


def design_dataset(training: Dataset, options: SynthesisOptions, seed: Seed) -> DatasetDesign:
    """Validate the names in the plan, and design each private table that has enough units."""
    plan, names = options.plan, training.schema.private_names
    check_plan_names(training, plan)
    sparse_names = _list_sparse_tables(training, plan.is_partial)
    column_names = {name: training.tables[name].names for name in names}
    rules = [rule for name in names for rule in resolve_table_rules(training, options.study, name)]
    found_rules = [
        rule
        for name in names
        for rule in find_aggregate_equations(training, name, plan)
        if not any(_is_declared(rule, declared) for declared in rules)
    ]
    training, plan, option_sets = _expand_multi_select_columns(training, plan)
    checks: list[Check] = [
        *rules,
        *(key for name in names for key in list_unique_keys(training, name)),
    ]
    training, marked_plan, conditions = mark_replaced_rows(training, plan)
    rules = [*rules, *found_rules, *conditions]
    fit_inputs = list_fit_inputs(training, replace(options, plan=marked_plan), seed, sparse_names)
    if plan.is_partial:
        draft = select_kept_columns(training, marked_plan)
        staged = stage_partial_rules(draft, rules, [each.name for each in fit_inputs])
        tables = {
            each.name: design_partial_table(each, draft, staged[each.name].row_rules)
            for each in fit_inputs
        }
    else:
        draft, staged = _create_empty_tables(training, sparse_names), stage_rules(training, rules)
        tables = {each.name: design_table(each, staged[each.name].row_rules) for each in fit_inputs}
    warnings = [
        f"{name} is empty: fewer than {MIN_UNITS} units have a row in it." for name in sparse_names
    ]
    return DatasetDesign(
        training,
        draft,
        tables,
        staged,
        checks,
        found_rules,
        column_names,
        option_sets,
        plan.is_partial,
        warnings,
    )


def _expand_multi_select_columns(
    training: Dataset, plan: Plan
) -> tuple[Dataset, Plan, list[tuple[str, OptionSet]]]:
    """Replace each drawn multi-select column by one column for each option."""
    option_sets = []
    for name in training.schema.private_names:
        for column in training.tables[name].columns:
            qualified_name = qualify_name(name, column.name)
            if column.separator is None or qualified_name in plan.keep:
                continue
            option_set, expansion = expand_column(training.tables[name], column)
            table = concat_columns([training.tables[name], expansion])
            training = training.replace_tables({name: table})
            indicator_names = [qualify_name(name, each) for each in expansion.names[1:]]
            plan = extend_plan(plan, qualified_name, indicator_names)
            option_sets.append((name, option_set))
    return training, plan, option_sets


def _is_declared(found: LinkedRule, declared: LinkedRule) -> bool:
    names = {name for name in found.columns if not name.startswith("count(")}
    is_equation = any(
        isinstance(node, Call) and node.operator == "=="
        for node in walk_tree(declared.expression.tree)
    )
    return (
        is_equation and found.table_name == declared.table_name and names <= declared.columns.keys()
    )


def _list_sparse_tables(training: Dataset, is_partial: bool) -> list[str]:
    """Return the private tables with too few units. Raises a `DataError` if one is needed."""
    schema = training.schema
    names = [n for n in schema.private_names if count_table_units(training.tables[n]) < MIN_UNITS]
    for name in names:
        if is_partial or name not in schema.partitioned_names[1:]:
            raise DataError(
                f"Synthesis needs rows of at least {MIN_UNITS} units in the table {name}: with "
                "fewer, all values are rare. Leave it out, or declare it `public` if it describes "
                "no person."
            )
    return names


def _create_empty_tables(training: Dataset, sparse_names: Sequence[str]) -> Dataset:
    """Return the draft, in which each of `sparse_names` has its columns without their labels."""
    tables = {}
    for name in sparse_names:
        columns = encode_table(training.tables[name].select(list_stored_columns(training, name)))
        tables[name] = decode_columns([each.take(np.arange(0)) for each in columns.values()])
    return create_draft(training).replace_tables(tables)

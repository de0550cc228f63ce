"""Partial synthesis of related tables, which keeps every row, every link and the kept columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.column import ColumnType, Role
from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError
from synthwright.core.expression import parse_expression, quote_name
from synthwright.core.grouping import build_integer_table, concat_columns
from synthwright.core.related_columns import (
    AncestorColumn,
    ChildAggregate,
    KeyPath,
    RelatedColumn,
    StoredColumn,
    compute_related_columns,
    follow_key_path,
    list_key_paths,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.linked_rules import LinkedRule, list_nameable_columns, resolve_rule
from synthwright.schemas.plan import Plan
from synthwright.synthesis.encoding.tables import decode_columns, encode_table
from synthwright.synthesis.linked.attributes import (
    SELECTION_COLUMN,
    AttributeModel,
    AttributeProblem,
    build_attribute_problem,
    fit_attribute_model,
    overwrite_table_rows,
)
from synthwright.synthesis.linked.checks import Check, list_unique_keys
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_stored_columns,
    summarize_children,
)
from synthwright.synthesis.linked.planning import StagedRules
from synthwright.synthesis.linked.stage_fitter import TableFitInput
from synthwright.synthesis.linked.table_model import TableDesign
from synthwright.synthesis.sequential.partial import count_units_per_key
from synthwright.synthesis.sequential.planning import ResolvedPlan, list_disclosure_warnings

_UNSELECTED, _SELECTED, _MEETS_CONDITION = range(3)  # The values of `SELECTION_COLUMN`.


@dataclass(frozen=True, eq=False)
class DescendantCheck:
    """Fails the ancestor, at the end of `path`, of each row that violates `rule`."""

    rule: LinkedRule
    path: KeyPath

    @property
    def table_name(self) -> str:
        return self.path[-1].parent

    @property
    def columns(self) -> RelatedColumns:
        return self.rule.columns

    def find_violations(self, dataset: Dataset) -> Mask:
        """Return a mask of the rows of `table_name` that have a violating descendant."""
        ancestor_rows = follow_key_path(dataset, self.path)[self.rule.find_violations(dataset)]
        return np.isin(np.arange(len(dataset.tables[self.table_name])), ancestor_rows)


@dataclass(frozen=True, repr=False, eq=False)
class PartialTableModel:
    name: str
    attribute_model: AttributeModel | None  # None if every column is kept.
    real_values: Table | None  # The drawn columns of the rows that are not replaced.

    def sample(
        self, draft: Dataset, unit_count: int, seed: Seed, clamped: dict[str, int]
    ) -> tuple[Dataset, int]:
        """Return `draft`, which has the kept columns in training order, with the other columns."""
        if (model := self.attribute_model) is None:
            return draft, 0
        draft = model.draw_rows(draft, seed, clamped)
        if self.real_values is not None:
            table = draft.tables[self.name]
            real_rows = np.flatnonzero(~model.find_drawn_rows(draft))
            table = overwrite_table_rows(table, real_rows, self.real_values)
            draft = draft.replace_tables({self.name: table})
        return model.repair_rows(draft, seed), 0


def fit_partial_table_model(design: TableDesign) -> PartialTableModel:
    """Fit the drawn columns of one table. Its time is an ordinary column, so no row is dropped."""
    name, problem = design.fit_input.name, design.problem
    if not problem.target_names:
        return PartialTableModel(name, None, None)
    schema, constraints = design.fit_input.training.schema, []
    time_column = schema[name].time
    if time_column and time_column in problem.target_names and schema.get_owner_key(name):
        constraints.append(f"{quote_name(time_column)} >= {quote_name(f'previous.{time_column}')}")
    fitter = replace(problem.fitter, soft_rules=(*problem.fitter.soft_rules, *constraints))
    model = fit_attribute_model(
        design.fit_input, replace(problem, fitter=fitter), design.checks, None, constraints
    )
    return PartialTableModel(name, model, _extract_real_values(problem))


def _extract_real_values(problem: AttributeProblem) -> Table | None:
    """Return the targets of the rows that are not replaced, without the labels of rare values."""
    if SELECTION_COLUMN not in problem.table.names:
        return None
    rows = np.flatnonzero(problem.table.get_numbers(SELECTION_COLUMN) == _UNSELECTED)
    columns = encode_table(problem.table.select(problem.target_names))
    return decode_columns([encoded.take(rows) for encoded in columns.values()])


def list_disclosures(kept: Dataset, design: TableDesign, resolved_plan: ResolvedPlan) -> list[str]:
    """Return a warning for each drawn column that kept columns, in any table, determine."""
    kept_names = tuple(
        name
        for name, column in design.problem.context.items()
        if not any(_list_drawn_tables(column, design.fit_input.name, kept))
    )
    plan = design.problem.fitter.plan.model_copy(update={"keep": kept_names})
    return list(list_disclosure_warnings(resolved_plan.steps, plan, resolved_plan.relations))


def select_kept_columns(training: Dataset, plan: Plan) -> Dataset:
    """Return `training` with only the columns that `plan` keeps in its private tables."""
    return training.map_private_tables(
        lambda name, table: table.select(
            column
            for column in list_stored_columns(training, name)
            if f"{name}.{column}" in plan.keep
        )
    )


def _list_drawn_tables(column: RelatedColumn | None, name: str, kept: Dataset) -> Iterator[str]:
    """Yield the table whose drawn values `column` of table `name` reads, if there is one."""
    match column:
        case StoredColumn(column_name) if column_name not in kept.tables[name].names:
            yield name
        case AncestorColumn(path, source):
            yield from _list_drawn_tables(source, path[-1].parent, kept)
        case ChildAggregate(key, _, source):
            yield from _list_drawn_tables(source, key.table, kept)


def stage_partial_rules(
    kept: Dataset, rules: Sequence[LinkedRule], names: Sequence[str]
) -> Mapping[str, StagedRules]:
    """Assign each of `rules` to the last of the tables `names` in which it reads a drawn column."""
    stages = {name: StagedRules([], [], []) for name in names}
    for rule in rules:
        drawn_names = [
            name
            for column in rule.columns.values()
            for name in _list_drawn_tables(column, rule.table_name, kept)
        ]
        if drawn_names:
            last_name = max(drawn_names, key=names.index)
            is_later = names.index(last_name) > names.index(rule.table_name)
            stage = stages[last_name]
            (stage.aggregate_rules if is_later else stage.row_rules).append(rule)
    return stages


def design_partial_table(
    fit_input: TableFitInput, kept: Dataset, rules: Sequence[LinkedRule]
) -> TableDesign:
    """Design one table, whose links are kept. `rules` read no later table's drawn column.

    The kept columns of its descendants are predictors, and the rules on them are checks.
    """
    training, name = fit_input.training, fit_input.name
    own_rules = [rule for rule in rules if rule.table_name == name]
    checks: list[Check] = [*own_rules, *list_unique_keys(training, name)]
    context = summarize_children(kept, name, kept.schema.private_names)
    nameable, bounds = list_nameable_columns(kept, name), dict[str, RelatedColumn]()
    for rule in rules:
        paths = list_key_paths(training.schema, training.schema[rule.table_name].foreign_keys)
        checks += [DescendantCheck(rule, path) for path in paths if path[-1].parent == name][:1]
        # With these as predictors, the rule is usually found again as an order relation.
        bound_names = (f"{f}({rule.table_name}.{n})" for f in ("min", "max") for n in rule.columns)
        bounds |= {each: nameable[each] for each in bound_names if each in nameable}
    problem = build_attribute_problem(fit_input, own_rules, context, bounds)
    return TableDesign(fit_input, checks, (), None, problem)


def mark_replaced_rows(training: Dataset, plan: Plan) -> tuple[Dataset, Plan, list[LinkedRule]]:
    """Add `SELECTION_COLUMN` to `training` and to `plan.keep`, and return the rule on it.

    One selected row selects all rows of its unit. A row is selected by `plan.replace`, or by a rare
    category in a column that is not kept.
    """
    if plan.replace is None:
        return training, plan, []
    if not (plan.replace.where or plan.replace.keys_rarer_than):
        raise StudyError("synthesis.replace: say which rows, with `where` or `keys_rarer_than`.")
    names = training.schema.private_names
    selections: dict[str, Ints] = {
        name: np.zeros(len(training.tables[name]), np.int64) for name in names
    }
    if min_units := plan.replace.keys_rarer_than:
        keyed_names = [n for n in names if training.tables[n].get_names_with_role(Role.KEY)]
        if not keyed_names:
            raise StudyError("synthesis.replace.keys_rarer_than: give some columns the role `key`.")
        for name in keyed_names:
            selections[name][count_units_per_key(training.tables[name]) < min_units] = _SELECTED
    condition = plan.replace.where and _resolve_condition(training, plan.replace.where)
    if condition:
        inputs = compute_related_columns(training, condition.table_name, condition.columns)
        selections[condition.table_name][condition.expression.evaluate_filter(inputs)] = (
            _MEETS_CONDITION
        )
    if not any(selection.any() for selection in selections.values()):
        raise StudyError(
            "synthesis.replace: no row meets it, so the tables would be the confidential ones."
        )
    for name in names:
        is_rare = _find_rare_category_rows(training, name, plan)
        selections[name] = np.maximum(selections[name], is_rare * _SELECTED)
    _select_whole_units(training, selections)
    training = training.map_private_tables(
        lambda name, table: concat_columns(
            [table, build_integer_table({SELECTION_COLUMN: selections[name]})]
        )
    )
    keep = (*plan.keep, *(f"{name}.{SELECTION_COLUMN}" for name in names))
    rules = []
    if condition:  # Synthetic rows must meet it too, or the output would have too few that do.
        text = f"{SELECTION_COLUMN} < {_MEETS_CONDITION} or ({condition.expression.text})"
        rules.append(resolve_rule(training, condition.table_name, text))
    return training, plan.model_copy(update={"keep": keep, "replace": None}), rules


def _resolve_condition(training: Dataset, text: str) -> LinkedRule:
    """Return `text`, whose names are `table.column`, as a rule of the table that can read them."""
    for name in training.schema.private_names:
        local_text = re.sub(rf"(?<![\w.'\"]){name}\.", "", text)
        local_names = set(parse_expression(local_text).columns)
        if local_text != text and local_names <= list_nameable_columns(training, name).keys():
            return resolve_rule(training, name, local_text)
    raise StudyError(
        f"synthesis.replace.where: `{text}` must name columns as `table.column`, of one private "
        "table and its ancestors."
    )


def _find_rare_category_rows(training: Dataset, name: str, plan: Plan) -> Mask:
    table = training.tables[name]
    names = [
        column
        for column in list_stored_columns(training, name)
        if table.get_column(column).kind is ColumnType.CATEGORY
        and f"{name}.{column}" not in plan.keep
    ]
    is_rare = np.zeros(len(table), np.bool_)
    for encoded in encode_table(table.select(names)).values():
        is_rare |= encoded.codes == encoded.encoder.rare_code
    return is_rare


def _select_whole_units(training: Dataset, selections: dict[str, Ints]) -> None:
    units = {n: np.asarray(training.tables[n].units) for n in training.schema.partitioned_names}
    selected_units = np.concatenate([units[name][selections[name] > 0] for name in units])
    for name in units:
        is_selected = np.isin(units[name], selected_units)
        selections[name] = np.maximum(selections[name], is_selected * _SELECTED)


def draw_row_orders(training: Dataset, seed: Seed) -> Mapping[str, Ints]:
    """Return a secret order for each private table. Siblings stay together and in order."""
    orders: dict[str, Ints] = {}
    for name in training.schema.private_names:
        key, rng = training.schema.get_owner_key(name), seed.create_rng("row order", name)
        if key is None:
            orders[name] = rng.permutation(len(training.tables[name]))
        else:
            owner_ranks = np.argsort(orders[key.parent])[training.parent_rows[key]]
            orders[name] = np.argsort(owner_ranks, kind="stable")
    return orders

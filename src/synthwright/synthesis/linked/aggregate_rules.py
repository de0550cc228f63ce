"""Rules between a row and aggregates of its children, such as `total == sum(items.price)`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from synthwright.core.arrays import Floats, Mask
from synthwright.core.dataset import Dataset
from synthwright.core.expression import quote_name
from synthwright.core.expression.syntax import Call, Name, Node, walk_tree
from synthwright.core.grouping import concat_columns, replace_numbers
from synthwright.core.related_columns import ChildAggregate, StoredColumn, compute_related_columns
from synthwright.core.seed import Seed
from synthwright.core.string_array import format_number
from synthwright.core.unit_counts import count_units
from synthwright.gold.linked_rules import LinkedRule, list_nameable_columns, resolve_rule
from synthwright.gold.relations.base import MIN_EVIDENCE, RelationKind
from synthwright.gold.relations.identity import count_non_modal_units
from synthwright.gold.relations.search import has_own_noise, is_ignored
from synthwright.schemas.plan import Plan
from synthwright.synthesis.linked.attributes import (
    AttributeModel,
    AttributeProblem,
    overwrite_table_rows,
)
from synthwright.synthesis.linked.checks import find_failing_rows
from synthwright.synthesis.linked.context import RelatedColumns, list_stored_columns
from synthwright.synthesis.relational.conditional_model import ConditionalModel

MAX_REDRAW_ROUNDS = 30
_TOLERANCE = 1e-9


def find_aggregate_equations(training: Dataset, name: str, plan: Plan) -> Iterator[LinkedRule]:
    """Yield the sums, minima and maxima of children that equal a column of table `name`.

    A sum that is the same for all rows with children, as of percentages, is yielded too.
    """
    if not plan.find_mappings:
        return
    nameable, own_table = list_nameable_columns(training, name), training.tables[name]
    aggregates = {
        aggregate_name: column
        for aggregate_name, column in nameable.items()
        if isinstance(column, ChildAggregate)
        and column.function in ("sum", "min", "max")
        and isinstance(column.source, StoredColumn)
    }
    table = compute_related_columns(training, name, aggregates)
    for column in table.columns:
        key, source_name = aggregates[column.name].key, column.name.partition("(")[2][:-1]
        counts, numbers = training.count_children(key), table.get_numbers(column.name)
        is_evidence = (counts > 1) & ~np.isnan(numbers)
        if count_units(own_table.units, is_evidence) < MIN_EVIDENCE or has_own_noise(
            source_name, plan
        ):
            continue
        aggregate = f"{column.name.partition('(')[0]}({quote_name(source_name)})"
        total = numbers[is_evidence][0]
        if column.name.startswith("sum(") and total and _is_close(numbers[counts > 0], total):
            if not is_ignored([source_name], plan):
                text = f"if count({key.table}) > 0 then {aggregate} == {format_number(total)}"
                yield resolve_rule(training, name, text)
            continue
        for own_name in list_stored_columns(training, name):
            if own_table.get_column(own_name).kind is not column.kind:
                continue
            own_numbers, qualified_name = own_table.get_numbers(own_name), f"{name}.{own_name}"
            rows = np.flatnonzero(is_evidence & ~np.isnan(own_numbers))
            if (
                _is_close(own_numbers, numbers)
                and count_non_modal_units(numbers[rows], np.asarray(own_table.units)[rows])
                >= MIN_EVIDENCE
                and not is_ignored((qualified_name, source_name), plan)
                and not has_own_noise(qualified_name, plan)
            ):
                yield resolve_rule(training, name, f"{quote_name(own_name)} == {aggregate}")


def _is_close(numbers: Floats, expected: Floats | float) -> bool:
    """Whether `numbers` equal `expected` wherever neither is blank."""
    return not (np.abs(numbers - expected) > _TOLERANCE * np.abs(expected)).any()


@dataclass(frozen=True, repr=False, eq=False)
class ParentRedraw:
    """Draws some columns of a row again, given its other columns and its children."""

    context: RelatedColumns
    model: ConditionalModel

    def redraw_rows(self, draft: Dataset, name: str, is_redrawn: Mask, seed: Seed) -> Dataset:
        """Return `draft` with new values in the rows `is_redrawn` of the table `name`."""
        rows = np.flatnonzero(is_redrawn)
        given = compute_related_columns(draft, name, self.context).take(rows)
        model = self.model.draw_posterior(seed.derive_child("posterior"))
        table = model.sample(given, rows[:0], seed, {})
        values = table.select(sampler.step.column for sampler in model.samplers)
        return draft.replace_tables({name: overwrite_table_rows(draft.tables[name], rows, values)})


def fit_parent_redraw(
    training: Dataset, rules: Sequence[LinkedRule], problem: AttributeProblem
) -> ParentRedraw | None:
    """Fit the drawn columns that `rules` name, and those that equations tie to them.

    `rules` are of one table, whose attributes are `problem`. Returns None if they name none.
    """
    fitter = problem.fitter
    names = {name for rule in rules for name in rule.columns if name in problem.target_names}
    tied_columns = [set(rule.columns) for rule in problem.rules]
    # An exclusion would compete with the equation, at the same priority.
    relations = [each for each in fitter.relations if each.kind is not RelationKind.EXCLUSION]
    tied_columns += [set(relation.columns) for relation in relations]
    tied_columns += [{name, *inputs} for name, inputs in problem.formula_inputs.items()]
    names |= {n for columns in tied_columns if columns & names for n in columns}
    if not (target_names := [name for name in problem.target_names if name in names]):
        return None
    context = {**problem.context, **{name: StoredColumn(name) for name in problem.target_names}}
    context |= {name: column for rule in rules for name, column in rule.columns.items()}
    table = compute_related_columns(training, rules[0].table_name, context)
    table = concat_columns([table, training.tables[rules[0].table_name].select(target_names)])
    texts = tuple(rule.expression.text for rule in rules)
    fitter = replace(fitter, soft_rules=(*fitter.soft_rules, *texts), relations=relations)
    given = {name: column for name, column in context.items() if name not in target_names}
    return ParentRedraw(given, fitter.fit("parent", table, target_names, texts))


@dataclass(frozen=True, repr=False, eq=False)
class AggregateRepair:
    """Enforces `rules`, which are of one table, once the child table that they read is drawn.

    An equation with a drawn column of the parent sets that column. Any other rule changes the
    children first, so that the parent keeps its distribution.
    """

    rules: Sequence[LinkedRule]
    child_model: AttributeModel | None
    parent_redraw: ParentRedraw | None

    def repair_rows(self, draft: Dataset, seed: Seed) -> Dataset:
        """Return `draft` with as few violations as the redraws achieve."""
        name = self.rules[0].table_name
        child_rules = [rule for rule in self.rules if not self._sets_parent(rule)]
        if self.child_model:
            draft = _redraw_children(draft, child_rules, self.child_model, seed)
        if self.parent_redraw and (is_failing := find_failing_rows(draft, name, self.rules)).any():
            draft = self.parent_redraw.redraw_rows(draft, name, is_failing, seed.derive_child(name))
        return draft

    def _sets_parent(self, rule: LinkedRule) -> bool:
        samplers = self.parent_redraw.model.samplers if self.parent_redraw else ()
        tree = rule.expression.tree
        tree = tree.operands[1] if isinstance(tree, Call) and tree.operator == "implies" else tree
        is_equation = isinstance(tree, Call) and tree.operator == "=="
        return is_equation and any(sampler.step.column in rule.columns for sampler in samplers)


def _redraw_children(
    draft: Dataset, rules: Sequence[LinkedRule], model: AttributeModel, seed: Seed
) -> Dataset:
    """Rescale or redraw with `model` the children of each row that violates `rules`."""
    keys = {
        column.key
        for rule in rules
        for column in rule.columns.values()
        if isinstance(column, ChildAggregate)
        and column.key.table == model.table_name
        and column.source
    }
    for round_index in range(MAX_REDRAW_ROUNDS if keys else 0):
        round_seed = seed.derive_child("children", round_index)
        for rule in rules:
            draft = _rescale_children(
                draft, rule, model, round_seed.create_rng(rule.expression.text)
            )
        is_failing = np.append(find_failing_rows(draft, rules[0].table_name, rules), False)
        is_redrawn = find_failing_rows(draft, model.table_name, model.checks)
        for key in keys:
            is_redrawn |= is_failing[draft.parent_rows[key]]
        if not is_redrawn.any():
            break
        draft = model.redraw_rows(draft, is_redrawn, round_seed)
    return draft


def _rescale_children(
    draft: Dataset, rule: LinkedRule, model: AttributeModel, rng: np.random.Generator
) -> Dataset:
    """If `rule` equates a sum of children with a total, scale the children to that total.

    Rounding the cumulative sums keeps the total exact, and each value within one step of its share.
    """
    if (equation := _find_sum_equation(rule)) is None:
        return draft
    name, total = equation
    aggregate, child_name = rule.columns[name], model.table_name
    if not (
        isinstance(aggregate, ChildAggregate)
        and aggregate.key.table == child_name
        and isinstance(aggregate.source, StoredColumn)
        and (column_name := aggregate.source.name) in model.model.target_names
    ):
        return draft
    inputs = compute_related_columns(draft, rule.table_name, rule.columns)
    totals, sums = (
        rule.expression.get_subexpression(total).evaluate_numbers(inputs),
        inputs.get_numbers(name),
    )
    is_scaled = np.append(rule.find_violations(draft) & (totals * sums > 0), False)
    table, parent_rows = draft.tables[child_name], draft.parent_rows[aggregate.key]
    numbers = table.get_numbers(column_name).copy()
    rows = np.flatnonzero(is_scaled[parent_rows] & ~np.isnan(numbers))
    if not len(rows := rows[np.argsort(parent_rows[rows], kind="stable")]):
        return draft
    scaled = numbers[rows] * totals[parent_rows[rows]] / sums[parent_rows[rows]]
    if (decimals := table.get_column(column_name).decimals) is not None:
        offset = rng.uniform(0.01, 0.99)
        ticks = np.diff(np.floor(np.cumsum(scaled * 10.0**decimals) + offset), prepend=0)
        scaled = ticks / 10.0**decimals
    # The drawn values respect the declared bounds, and the protection of extremes.
    is_outside = (scaled < np.nanmin(numbers)) | (scaled > np.nanmax(numbers))
    is_accepted = ~np.isin(parent_rows[rows], parent_rows[rows[is_outside]])
    numbers[rows[is_accepted]] = scaled[is_accepted]
    return draft.replace_tables({child_name: replace_numbers(table, column_name, numbers)})


def _find_sum_equation(rule: LinkedRule) -> tuple[str, Node] | None:
    """Return the name of a sum of children in `rule`, and the expression that it must equal."""
    for node in walk_tree(rule.expression.tree):
        if isinstance(node, Call) and node.operator == "==":
            for side, other_side in permutations(node.operands):
                if isinstance(side, Name) and side.name.startswith("sum("):
                    return side.name, other_side
    return None

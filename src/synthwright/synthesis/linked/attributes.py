"""The model of a table's own columns, given its links."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Ints, Mask
from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import GroupIndex, concat_columns
from synthwright.core.related_columns import (
    RelatedColumn,
    StoredColumn,
    compute_related_columns,
    list_required_keys,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.gold.linked_rules import LinkedRule, list_nameable_columns
from synthwright.schemas.plan import Plan
from synthwright.synthesis.linked.ancestor_effects import AncestorEffects, fit_ancestor_effects
from synthwright.synthesis.linked.checks import Check, find_failing_rows
from synthwright.synthesis.linked.context import (
    RelatedColumns,
    list_context_columns,
    list_stored_columns,
    select_context_columns,
)
from synthwright.synthesis.linked.drafts import find_sibling_groups
from synthwright.synthesis.linked.sibling_model import SiblingModel, fit_sibling_model
from synthwright.synthesis.linked.stage_fitter import StageFitter, TableFitInput

MAX_REDRAW_ROUNDS = 12
# With `synthesis.replace`, a kept column that is 0 in the rows that keep their real values.
SELECTION_COLUMN = "replace.selection"


@dataclass(frozen=True, repr=False, eq=False)
class AttributeProblem:
    """The columns `target_names` of `table`, whose other columns are `context`."""

    table: Table
    target_names: Sequence[str]
    context: RelatedColumns
    rules: Sequence[LinkedRule]
    fitter: StageFitter

    @property
    def formula_inputs(self) -> dict[str, tuple[str, ...]]:
        return {
            name: parse_expression(settings.formula).columns
            for name, settings in self.fitter.plan.columns.items()
            if settings.formula
        }


@dataclass(frozen=True, repr=False, eq=False)
class AttributeModel:
    table_name: str
    context: RelatedColumns
    effects: Sequence[AncestorEffects]
    effect_columns: RelatedColumns  # The draft holds them, so that a redraw has the same.
    model: SiblingModel
    checks: Sequence[Check]

    def draw_rows(self, draft: Dataset, seed: Seed, clamped: dict[str, int]) -> Dataset:
        """Add the drawn columns to the table. Siblings after an infeasible time are dropped."""
        name, rng = self.table_name, seed.create_rng("effects")
        given = compute_related_columns(draft, name, self.context)
        effects = [each.sample(draft, given, rng) for each in self.effects]
        draft = draft.replace_tables({name: concat_columns([draft.tables[name], *effects])})
        given, groups = concat_columns([given, *effects]), find_sibling_groups(draft, name)
        table, kept_rows = self.model.sample(given, groups, seed, clamped)
        draft = draft.take_rows({name: kept_rows})
        drawn = table.select(self.model.target_names)
        return draft.replace_tables({name: concat_columns([draft.tables[name], drawn])})

    def repair_rows(self, draft: Dataset, seed: Seed) -> Dataset:
        """Draw the rows that violate `checks` again, up to `MAX_REDRAW_ROUNDS` times."""
        for round_index in range(MAX_REDRAW_ROUNDS):
            if not (is_failing := find_failing_rows(draft, self.table_name, self.checks)).any():
                break
            draft = self.redraw_rows(draft, is_failing, seed.derive_child("redraw", round_index))
        return draft

    def find_drawn_rows(self, draft: Dataset) -> Mask:
        """Return a mask of the rows whose values are synthetic."""
        table = draft.tables[self.table_name]
        if SELECTION_COLUMN in table.names:
            return table.get_numbers(SELECTION_COLUMN) > 0
        return np.ones(len(table), np.bool_)

    def redraw_rows(self, draft: Dataset, is_redrawn: Mask, seed: Seed) -> Dataset:
        """Draw again each group of siblings that has a row in `is_redrawn`.

        The whole group is replaced if that leaves it no more violations of `checks` than it had.
        """
        name, groups = self.table_name, find_sibling_groups(draft, self.table_name)
        is_in_group = groups.broadcast_any(is_redrawn & self.find_drawn_rows(draft))
        rows = np.flatnonzero(is_in_group)
        given = compute_related_columns(draft, name, {**self.context, **self.effect_columns}).take(
            rows
        )
        redrawn_groups = GroupIndex(groups.sizes[is_in_group[groups.starts]])
        table, kept_rows = self.model.record_model.sample(given, redrawn_groups, seed, {})
        rows, values = rows[kept_rows], table.select(self.model.target_names)
        trial = draft.replace_tables({name: overwrite_table_rows(draft.tables[name], rows, values)})
        old_counts, new_counts = (
            np.bincount(groups.group_ids, find_failing_rows(each, name, self.checks))
            for each in (draft, trial)
        )
        is_complete = (
            np.bincount(groups.group_ids[rows], minlength=len(groups.sizes)) == groups.sizes
        )
        is_taken = (is_complete & (new_counts <= old_counts))[groups.group_ids[rows]]
        table = overwrite_table_rows(draft.tables[name], rows[is_taken], values.take(is_taken))
        return draft.replace_tables({name: table})


def overwrite_table_rows(table: Table, row_indices: Ints, values: Table) -> Table:
    """Return `table` with the rows of `values` at `row_indices`, in the columns of `values`."""
    order = np.arange(len(table))
    order[row_indices] = len(table) + np.arange(len(values))
    merged = concat_rows([table.select(values.names), values]).take(order)
    return concat_columns([table, merged])


def build_attribute_problem(
    fit_input: TableFitInput,
    rules: Sequence[LinkedRule],
    extra_candidates: RelatedColumns,
    extra_context: RelatedColumns,
) -> AttributeProblem:
    """Select the predictors of the table's columns that the plan does not keep.

    `rules` are those that its rows must satisfy. `extra_candidates` compete with the columns of
    its ancestors, and `extra_context` is always taken.
    """
    training, name, fitter = fit_input.training, fit_input.name, fit_input.fitter
    stored = list_stored_columns(training, name)
    targets = training.tables[name].select(n for n in stored if n not in fitter.plan.keep)
    required = {n: column for rule in rules for n, column in rule.columns.items()}
    required |= {**extra_context, **_resolve_plan_names(training, name, fitter.plan)}
    nameable = list_nameable_columns(training, name)
    analysed_names = [n for case in fitter.study.use_cases for n in case.columns]
    required |= {
        n: nameable[n]
        for n in analysed_names
        if n in nameable and _is_known(nameable[n], fit_input)
    }
    required |= {n: stored[n] for n in stored if n not in targets.names}
    required = {n: column for n, column in required.items() if n not in targets.names}
    keys = training.schema[name].foreign_keys
    candidates = {**list_context_columns(training, keys, fit_input.drawn_names), **extra_candidates}
    for key in keys:  # The identity of a public row is a predictor, however many levels it has.
        if training.schema[key.parent].is_public:
            primary_key = training.schema[key.parent].primary_key
            identity_name = f"{key.name}.{primary_key[0] if len(primary_key) == 1 else '(row)'}"
            if identity_name in candidates:
                required.setdefault(identity_name, candidates[identity_name])
    context = select_context_columns(training, name, candidates, targets, required)
    table = concat_columns([compute_related_columns(training, name, context), targets])
    hard_rules, soft_rules = list[str](), list[str]()
    for rule in rules:
        is_local = set(rule.columns) <= set(stored)
        (hard_rules if is_local else soft_rules).append(rule.expression.text)
    fitter = replace(fitter, study=fitter.study.model_copy(update={"rules": tuple(hard_rules)}))
    return AttributeProblem(
        table,
        targets.names,
        context,
        rules,
        fitter.configure_stage(table, targets.names, soft_rules),
    )


def fit_attribute_model(
    fit_input: TableFitInput,
    problem: AttributeProblem,
    checks: Sequence[Check],
    time_column: str | None,
    constraints: Sequence[str] = (),
) -> AttributeModel:
    """Fit `problem`, whose siblings are in the order of `time_column` if there is one."""
    training, name, fitter = fit_input.training, fit_input.name, problem.fitter
    effects, table = fit_ancestor_effects(
        training, name, problem.table, problem.target_names, fitter.seed.create_rng("effects")
    )
    effect_columns = {n: StoredColumn(n) for n in table.names if n not in problem.table.names}
    # The synthetic effects are not the real ones, so their tables are no target.
    uncalibrated_names = {*effect_columns, *(f"previous.{n}" for n in effect_columns)}
    fitter = replace(fitter, uncalibrated_names=uncalibrated_names)
    groups = find_sibling_groups(training, name)
    model = fit_sibling_model(table, groups, problem.target_names, fitter, time_column, constraints)
    return AttributeModel(name, problem.context, effects, effect_columns, model, checks)


def _is_known(column: RelatedColumn, fit_input: TableFitInput) -> bool:
    """Whether `column` reads no table that is drawn after that of `fit_input`."""
    private_names = set(fit_input.training.schema.private_names)
    read_names = {key.table for key in list_required_keys(column)} & private_names
    return read_names <= {fit_input.name, *fit_input.drawn_names}


def _resolve_plan_names(training: Dataset, name: str, plan: Plan) -> RelatedColumns:
    """Return the columns that the settings of table `name` take as inputs."""
    columns, resolved = list_nameable_columns(training, name), {}
    for column_name, settings in plan.columns.items():
        input_names = [*(settings.predictors or ()), *filter(None, [settings.within])]
        input_names += parse_expression(settings.formula).columns if settings.formula else ()
        for input_name in input_names:
            if input_name not in columns:
                raise StudyError(
                    f"synthesis.columns.{name}.{column_name}: {input_name!r} is not a column of "
                    f"{name} or of an ancestor.{format_suggestion(input_name, columns)}"
                )
            resolved[input_name] = columns[input_name]
    return resolved

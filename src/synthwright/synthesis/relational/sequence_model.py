"""The model of a group's later records, each conditional on the earlier ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.column import ColumnType
from synthwright.core.expression import parse_expression
from synthwright.core.grouping import GroupIndex, build_integer_table, concat_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.gold.relations import Relation, select_relations
from synthwright.gold.relations.base import RelationKind
from synthwright.schemas.plan import Plan
from synthwright.schemas.structure import PANEL_OFFSETS, Grouping, Panel
from synthwright.synthesis.relational.conditional_model import (
    ConditionalModel,
    ConditionalModelFitter,
)
from synthwright.synthesis.relational.first_record_model import select_target_rows
from synthwright.synthesis.relational.history import (
    MEAN_PREFIX,
    POSITION_COLUMN,
    GroupLayout,
    History,
    build_later_records,
)
from synthwright.synthesis.relational.lag_equations import list_lag_equations
from synthwright.synthesis.relational.running_means import fit_running_means
from synthwright.synthesis.relational.survival_equations import list_survival_equations
from synthwright.synthesis.relational.terminal_states import (
    FINAL_PREFIX,
    OUTCOME_PREFIX,
    TerminalStates,
    find_terminal_states,
)
from synthwright.synthesis.relational.time_model import (
    AT_END_COLUMN,
    END_COLUMN,
    TimeModel,
    add_end_indicator,
    add_end_time,
    add_gap,
    add_mean_gap,
    apply_end_indicator,
    copy_noise_settings,
    fit_time_model,
    order_end_indicator_first,
)

MIN_RELATIONSHIP_UNITS = 500  # Minimum unit count for a relationship to get a separate stratum.
SIZE_COLUMN = "unit.size"


@dataclass(frozen=True, repr=False, eq=False)
class SequenceSettings:
    """How the records of a group relate to each other."""

    time_column: str | None = None
    constraints: Sequence[str] = ()  # In addition to the study's `rules`.
    offsets: Mapping[str, int] = field(default_factory=PANEL_OFFSETS.copy)
    has_traits: bool = True  # Whether to search for features that persist over the whole group.
    relationship: str | None = None
    pointer_columns: Sequence[str] = ()

    @classmethod
    def from_grouping(cls, grouping: Grouping, constraints: Sequence[str]) -> SequenceSettings:
        if isinstance(grouping, Panel):
            return cls(grouping.time, constraints)
        pointer_columns = tuple(grouping.pointers.values())
        return cls(
            None, constraints, grouping.neighbours, False, grouping.relationship, pointer_columns
        )


@dataclass(frozen=True, repr=False, eq=False)
class SequenceModel:
    settings: SequenceSettings
    layout: GroupLayout
    later_model: ConditionalModel
    positions: Ints  # The within-group position of each training row of `later_model`.
    time_model: TimeModel | None  # None if there is no time, or it is given.
    terminal_states: TerminalStates
    constraints: Sequence[str]
    relations: Sequence[Relation]
    weights: Floats | None  # Of the training rows of `later_model`, for a self-weighting release.
    end_relations: Sequence[Relation] = ()  # Those of the first records that name `END_COLUMN`.

    def sample(
        self, first_records: Table, given: Table | None, seed: Seed, clamped: dict[str, int]
    ) -> tuple[Table, Ints]:
        """Return the records of the groups that start with `first_records`, and their row indices.

        The indices are into `given`, which has as many contiguous rows for each group as its size
        column says. A group ends early at a terminal state, or at a time that is not feasible.
        """
        later_model = self.later_model.draw_posterior(seed.derive_child("posterior"))
        if self.time_model and AT_END_COLUMN in first_records.names:
            first_records = apply_end_indicator(
                first_records, self.time_model.column.name, self.end_relations
            )
        groups = GroupIndex(first_records.get_numbers(self.layout.size_column).astype(np.int64))
        history = History(self.layout, first_records)
        records, active = first_records, np.arange(len(first_records))
        layers, row_indices = [records], [groups.starts]
        while True:
            position, child_seed = len(history), seed.derive_child(len(history))
            has_ended = self.terminal_states.find_terminal_rows(records)
            if not len(active := active[(groups.sizes[active] > position) & ~has_ended]):
                break
            target_rows = select_target_rows(
                np.flatnonzero(self.positions == position), self.weights, child_seed
            )
            context = self.terminal_states.add_final_values(history.build_context(active))
            if given is not None:
                context = concat_columns([context, given.take(groups.starts[active] + position)])
            if (time_name := self.settings.time_column) is not None:
                context = (
                    self.time_model.sample_next_time(
                        context, target_rows, child_seed.derive_child("gap")
                    )
                    if self.time_model
                    else add_gap(add_mean_gap(context, time_name), time_name)
                )
                if (is_infeasible := self._find_infeasible_rows(context, time_name)).all():
                    break
                if is_infeasible.any():
                    context, active = context.take(~is_infeasible), active[~is_infeasible]
            records = later_model.sample(context, target_rows, child_seed, clamped)
            records = records.select(first_records.names)
            history.append(records, active)
            layers.append(records)
            row_indices.append(groups.starts[active] + position)
        order = np.argsort(indices := np.concatenate(row_indices))
        return concat_rows(layers).take(order), indices[order]

    def _find_infeasible_rows(self, context: Table, time_name: str) -> Mask:
        """Return a mask of the records whose time is too late or violates a constraint."""
        names = set(context.names)
        violations = [
            ~constraint.evaluate_constraint(context)
            for constraint in map(parse_expression, self.constraints)
            if set(constraint.columns) <= names
        ]
        max_time = np.inf
        if self.time_model:
            max_time = self.time_model.max_time
            violations += [
                relation.find_violations(context)
                for relation in self.relations
                if time_name in relation.columns and set(relation.columns) <= names
            ]
        is_late = ~(context.get_numbers(time_name) <= max_time)
        return np.asarray(np.logical_or.reduce([is_late, *violations]))


def fit_sequence_model(
    table: Table,
    groups: GroupIndex,
    given_names: Collection[str],
    settings: SequenceSettings,
    fitter: ConditionalModelFitter,
) -> tuple[SequenceModel, Table, ConditionalModelFitter]:
    """Fit the later records of `table`, whose columns `given_names` are known in every record.

    Also returns what the model of the first records needs: its training table, with columns that
    summarize each group, and its fitter.
    """
    time_name, constant_names = settings.time_column, groups.find_constant_columns(table)
    target_names = [n for n in table.names if n not in {*constant_names, *given_names, time_name}]
    draws_time = time_name is not None and time_name not in {*given_names, *constant_names}
    terminal_states, names = TerminalStates({}), table.names
    if time_name in constant_names:
        settings, time_name = replace(settings, time_column=None), None
    if time_name is not None:
        terminal_states = find_terminal_states(table, groups, target_names, time_name)
        table = terminal_states.add_outcomes(table, groups)
        table = add_end_time(table, groups, time_name) if draws_time else table
    size_names = () if given_names else constant_names
    size_column = find_size_column(table, groups, size_names) or SIZE_COLUMN
    if size_column not in table.names:
        sizes = build_integer_table({size_column: groups.sizes[groups.group_ids]})
        table = concat_columns([table, sizes])
    constant_names += [name for name in table.names if name not in names]
    offsets = list(settings.offsets.values())
    layout = GroupLayout(
        _select_neighbour_columns(table, constant_names, given_names, settings),
        size_column,
        constant_names,
        settings.pointer_columns,
        fit_running_means(table, groups, target_names, offsets) if settings.has_traits else (),
    )
    if settings.has_traits:
        prefixes = [*settings.offsets, MEAN_PREFIX]
        equations = list_lag_equations(table, groups, target_names, prefixes)
        fitter = replace(fitter, equations=(*fitter.equations, *equations))
    if draws_time and time_name is not None:
        table = add_end_indicator(table, groups, time_name)
    first_records = table.take(groups.starts)
    later_records = terminal_states.add_final_values(build_later_records(table, groups, layout))
    time_model = None
    if time_name is not None:
        later_records = add_gap(add_mean_gap(later_records, time_name), time_name)
        if draws_time:
            unknown_names = {*target_names, time_name}
            context = later_records.select(n for n in later_records.names if n not in unknown_names)
            time_model = fit_time_model(table, context, time_name, fitter)
    later_fitter = _stratify_by_relationship(fitter, settings.relationship, target_names)
    first_fitter = fitter
    for name in terminal_states.values:
        final_name = f"{FINAL_PREFIX}.{OUTCOME_PREFIX}.{name}"
        later_fitter = _add_relations(later_fitter, later_records.select([name, final_name]))
        first_fitter = _add_relations(first_fitter, first_records.select([name, size_column]))
    if END_COLUMN in table.names and time_name is not None:
        first_fitter = _add_end_relations(first_fitter, first_records, time_name, constant_names)
        outcome_names = [f"{OUTCOME_PREFIX}.{name}" for name in terminal_states.values]
        covariate_names = [n for n in names if n not in (time_name, size_column, END_COLUMN)]
        drawn_names = [n for n in (END_COLUMN, *covariate_names) if n not in given_names]
        survival_equations = list_survival_equations(
            first_records, time_name, outcome_names, covariate_names, drawn_names
        )
        first_fitter = replace(first_fitter, equations=(*survival_equations, *fitter.equations))
    model = SequenceModel(
        settings,
        layout,
        later_fitter.fit("later", later_records, target_names, settings.constraints),
        later_records.get_numbers(POSITION_COLUMN).astype(np.int64),
        time_model,
        terminal_states,
        (*fitter.study.rules, *settings.constraints),
        fitter.relations,
        later_records.get_weights() if fitter.study.survey.self_weighting else None,
        [relation for relation in first_fitter.relations if END_COLUMN in relation.columns],
    )
    return model, first_records, first_fitter


def find_size_column(table: Table, groups: GroupIndex, candidates: Collection[str]) -> str | None:
    """Return the one of `candidates` that counts the group's records, if there is one."""
    sizes = groups.sizes[groups.group_ids]
    for column in table.columns:
        is_candidate = column.name in candidates and column.kind is ColumnType.NUMBER
        if is_candidate and np.array_equal(table.get_numbers(column.name), sizes):
            return column.name
    return None


def _select_neighbour_columns(
    table: Table,
    constant_names: Collection[str],
    given_names: Collection[str],
    settings: SequenceSettings,
) -> dict[str, tuple[int, list[str]]]:
    """A given column is taken from the previous record only, unless a constraint names another."""
    named = {name for text in settings.constraints for name in parse_expression(text).columns}
    return {
        prefix: (
            offset,
            [
                name
                for name in table.names
                if f"{prefix}.{name}" in named
                or (name not in constant_names and (offset == -1 or name not in given_names))
            ],
        )
        for prefix, offset in settings.offsets.items()
    }


def _stratify_by_relationship(
    fitter: ConditionalModelFitter, relationship: str | None, target_names: Collection[str]
) -> ConditionalModelFitter:
    """The regression of age on the head's age differs between a spouse and a child."""
    plan = fitter.plan
    if relationship not in target_names or plan.strata:
        return fitter
    is_default = plan.min_stratum == Plan().min_stratum
    min_stratum = MIN_RELATIONSHIP_UNITS if is_default else plan.min_stratum
    update = {"strata": (relationship,), "min_stratum": min_stratum}
    return replace(fitter, plan=plan.model_copy(update=update))


def _add_relations(fitter: ConditionalModelFitter, table: Table) -> ConditionalModelFitter:
    found = select_relations(table, fitter.study, fitter.plan)
    return replace(fitter, relations=(*fitter.relations, *found))


def _add_end_relations(
    fitter: ConditionalModelFitter,
    first_records: Table,
    time_name: str,
    constant_names: Collection[str],
) -> ConditionalModelFitter:
    """Keep the order of the end time with the first time, and with others such as a death date."""
    kind = first_records.get_column(time_name).kind
    names = [n for n in (time_name, *constant_names) if first_records.get_column(n).kind is kind]
    found = [
        relation
        for relation in select_relations(first_records.select(names), fitter.study, fitter.plan)
        if END_COLUMN in relation.columns and relation.kind is not RelationKind.EXCLUSION
    ]
    plan = copy_noise_settings(fitter.plan, time_name, END_COLUMN)
    plan = order_end_indicator_first(plan, first_records)
    return replace(fitter, plan=plan, relations=(*fitter.relations, *found))

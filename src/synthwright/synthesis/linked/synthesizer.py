"""The synthesizer of related tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from synthwright.core.arrays import Ints
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.dataset import Dataset, qualify_name
from synthwright.core.errors import StudyError
from synthwright.core.parallel import map_distributed
from synthwright.core.seed import Seed
from synthwright.synthesis.base import SynthesisOptions
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.tables import encode_table
from synthwright.synthesis.linked.aggregate_rules import AggregateRepair, fit_parent_redraw
from synthwright.synthesis.linked.attributes import SELECTION_COLUMN
from synthwright.synthesis.linked.checks import Check, describe_check
from synthwright.synthesis.linked.dataset_design import DatasetDesign, design_dataset
from synthwright.synthesis.linked.drafts import sort_siblings
from synthwright.synthesis.linked.partial import (
    PartialTableModel,
    draw_row_orders,
    fit_partial_table_model,
    list_disclosures,
)
from synthwright.synthesis.linked.table_model import TableModel, fit_table_model
from synthwright.synthesis.multi_select import OptionSet, collapse_column
from synthwright.synthesis.sequential.column_plan import ResolvedColumnPlan
from synthwright.synthesis.sequential.combining_rule_selection import (
    select_clustered_combining_rule,
)
from synthwright.synthesis.sequential.plan_validation import check_settings
from synthwright.synthesis.sequential.planning import resolve_plan

MAX_DROPPED_FRACTION = 0.2  # Of one table's rows. Above it, a rule is not being met by the models.
MIN_REPORTED_FRACTION = 0.005


class LinkedSynthesizer:
    """Draws the private tables one after another, each given the tables drawn before it."""

    def __init__(self, options: SynthesisOptions) -> None:
        self._options = options

    def describe_columns(self, training: Dataset) -> Sequence[ResolvedColumnPlan]:
        """Check the plan against `training`, and list the drawn columns as `table.column`."""
        return self._resolve_steps(design_dataset(training, self._options, Seed(0)))[0]

    def fit(
        self, training: Dataset, seed: Seed, reference: Dataset | None = None
    ) -> FittedLinkedSynthesizer:
        """Learn from `training`. `reference` adds the holdout, to count a shared row's children."""
        design = design_dataset(training, self._options, seed)
        steps, warnings = self._resolve_steps(design)
        stages = tuple(_fit_stages(design, training if reference is None else reference))
        methods = {step.column: step.method for step in steps}
        # A partial synthesis keeps the links, and so the keys of public tables.
        kept_names = [name for name in training.names if design.is_partial and name not in methods]
        provenance = Provenance(
            methods=methods,
            rule=select_clustered_combining_rule(self._options.plan, steps),
            training_rows=len(training),
            kept=tuple(kept_names),
            notices=(*design.warnings, *warnings),
            relations=design.describe_relations(),
        )
        model = _DatasetModel(
            design.draft,
            stages,
            design.checks,
            design.column_names,
            design.option_sets,
            design.is_partial,
        )
        return FittedLinkedSynthesizer(model, self._options, provenance)

    def _resolve_steps(self, design: DatasetDesign) -> tuple[list[ResolvedColumnPlan], list[str]]:
        """Validate the plan of each table. Return the steps and the warnings."""
        steps, warnings, options = [], [], self._options
        all_columns: dict[str, EncodedColumn] = {}
        for name, table_design in design.tables.items():
            problem = table_design.problem
            if not problem.target_names:
                continue
            fitter, columns = problem.fitter, encode_table(problem.table)
            plan = fitter.plan.model_copy(
                update={
                    "keep": tuple(problem.context),
                    "rows": None,
                    "replace": None,
                    "combining_rule": None,
                }
            )
            try:
                resolved = resolve_plan(
                    problem.table, columns, fitter.study, plan, options.estimators, fitter.relations
                )
            except StudyError as error:
                raise StudyError(f"In the table {name}:\n{error}") from None
            for step in (s for s in resolved.steps if s.column in design.column_names[name]):
                all_columns[qualify_name(name, step.column)] = columns[step.column]
                steps.append(replace(step, column=qualify_name(name, step.column)))
                if warning := columns[step.column].encoder.warning:
                    warnings.append(f"{name}: {warning}")
            if design.is_partial:
                warnings += [
                    f"{name}: {each}"
                    for each in list_disclosures(design.draft, table_design, resolved)
                ]
        check_settings(steps, all_columns, options.study, options.plan)
        return steps, warnings


@dataclass(frozen=True, repr=False, eq=False)
class _Stage:
    """One table's model, and the repairs of earlier tables' rules that read the table."""

    model: TableModel | PartialTableModel
    repairs: Sequence[AggregateRepair]


def _fit_stages(design: DatasetDesign, reference: Dataset) -> Iterator[_Stage]:
    for name, table_design in design.tables.items():
        rules = design.rules[name]
        model = (
            fit_partial_table_model(table_design)
            if design.is_partial
            else fit_table_model(table_design, reference, rules.count_rules)
        )
        repairs = []
        for parent_name, parent_design in design.tables.items():
            if parent_rules := [r for r in rules.aggregate_rules if r.table_name == parent_name]:
                redraw = fit_parent_redraw(design.training, parent_rules, parent_design.problem)
                repairs.append(AggregateRepair(parent_rules, model.attribute_model, redraw))
        yield _Stage(model, repairs)


@dataclass(frozen=True, repr=False, eq=False)
class _DatasetModel:
    draft: Dataset  # The public tables, and what a partial synthesis keeps.
    stages: Sequence[_Stage]
    checks: Sequence[Check]  # The declared rules and the unique keys.
    column_names: Mapping[str, Sequence[str]]
    option_sets: Sequence[tuple[str, OptionSet]]
    is_partial: bool


@dataclass(frozen=True, repr=False, eq=False)
class FittedLinkedSynthesizer:
    model: _DatasetModel
    options: SynthesisOptions
    provenance: Provenance

    def sample(self, row_count: int, seed: Seed) -> Candidate[Dataset]:
        """Draw about `row_count` rows of the unit table. A partial synthesis has the real rows."""
        model, implicate_count = self.model, self.options.plan.implicates
        orders = draw_row_orders(model.draft, seed) if model.is_partial else {}
        sample_implicate = partial(_sample_implicate, model, row_count, orders, seed)
        implicates, clamped, notices = [], Counter[str](), dict.fromkeys(self.provenance.notices)
        for implicate, counts, warnings in map_distributed(
            sample_implicate, range(implicate_count)
        ):
            implicates.append(implicate)
            clamped.update(counts)
            notices |= dict.fromkeys(warnings)
            self.options.progress("Drawing implicates", len(implicates), implicate_count)
        replaced = {
            name: is_replaced
            for name, order in orders.items()
            if SELECTION_COLUMN in (table := model.draft.tables[name]).names
            and not (is_replaced := table.get_numbers(SELECTION_COLUMN)[order] > 0).all()
        }
        provenance = replace(
            self.provenance,
            some_rows_kept=bool(replaced),
            clamped=dict(+clamped),
            notices=tuple(notices),
        )
        return Candidate(
            tuple(implicates), provenance, source_rows_by_table=orders, replaced_by_table=replaced
        )


def _sample_implicate(
    model: _DatasetModel, unit_count: int, orders: Mapping[str, Ints], seed: Seed, index: int
) -> tuple[Dataset, dict[str, int], list[str]]:
    """Return the implicate `index`, the clamped row count of each column, and the warnings."""
    draft, clamped, dropped_counts = model.draft, dict[str, int](), Counter[str]()
    for stage in model.stages:
        name, table_clamped = stage.model.name, dict[str, int]()
        table_seed = seed.derive_child("implicate", index, name)
        draft, dropped_counts[name] = stage.model.sample(
            draft, unit_count, table_seed, table_clamped
        )
        for repair in stage.repairs:
            draft = repair.repair_rows(draft, table_seed.derive_child(repair.rules[0].table_name))
        clamped |= {
            qualify_name(name, column): count
            for column, count in table_clamped.items()
            if column in model.column_names[name]
        }
    for name, option_set in model.option_sets:
        rng = seed.create_rng("options", index, name, option_set.column.name)
        draft = draft.replace_tables({name: collapse_column(draft.tables[name], option_set, rng)})
    valid = _drop_violations(draft, model)
    dropped_counts.update({n: len(t) - len(valid.tables[n]) for n, t in draft.tables.items()})
    warnings = list(_report_dropped_rows(valid, dropped_counts, model.checks))
    if model.is_partial:
        valid = valid.take_rows(orders)
    else:
        for name in valid.schema.private_names:
            valid = sort_siblings(valid, name)
    implicate = valid.fill_public_keys().map_private_tables(
        lambda name, table: replace(table.select(model.column_names[name]), units=None)
    )
    return implicate.propagate_units(), clamped, warnings


def _drop_violations(draft: Dataset, model: _DatasetModel) -> Dataset:
    """Drop rows until all checks hold: the loss of a child may violate a rule of its parent."""
    while True:
        row_count = sum(map(len, draft.tables.values()))
        for check in model.checks:
            if not (is_failing := check.find_violations(draft)).any():
                continue
            if model.is_partial or is_failing.mean() > MAX_DROPPED_FRACTION:
                raise StudyError(
                    f"tables.{check.table_name}: no values that may be released were found for "
                    f"some rows to satisfy {describe_check(check)}. Relax the rule, or synthesize "
                    "more of the columns that it names."
                )
            draft = draft.take_rows({check.table_name: ~is_failing})
        if row_count == sum(map(len, draft.tables.values())):
            return draft


def _report_dropped_rows(
    implicate: Dataset, dropped_counts: Mapping[str, int], checks: Sequence[Check]
) -> Iterator[str]:
    """Yield a warning for each table that lost rows. Raises a `StudyError` if it lost many."""
    for name, dropped_count in dropped_counts.items():
        fraction = dropped_count / max(dropped_count + len(implicate.tables[name]), 1)
        conditions = [describe_check(check) for check in checks if check.table_name == name]
        message = (
            f"{fraction:.1%} of the rows drawn for {name} were dropped, since no values satisfied "
            f"{', '.join(['its foreign keys and time order', *conditions])} together."
        )
        if fraction > MAX_DROPPED_FRACTION:
            raise StudyError(f"{message} Relax a rule, or declare the rare values it needs public.")
        if fraction >= MIN_REPORTED_FRACTION:
            yield message
